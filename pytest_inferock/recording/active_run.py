"""Where a door's calls go: a run's budget and store, behind an interface that can also cross a process."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Protocol, TypeVar

from pytest_inferock.core.errors import Refused, StoreError
from pytest_inferock.core.money import ZERO
from pytest_inferock.recording.budget import Budget
from pytest_inferock.records.call import Call
from pytest_inferock.records.reason import Reason, reason
from pytest_inferock.records.run import Run
from pytest_inferock.store.selection import Selection
from pytest_inferock.store.store import Store

T = TypeVar("T")


class CallRefused(Refused):
    """The call does not fit under the cap, or the run has stopped."""

    def __init__(self, why: Reason) -> None:
        super().__init__(why)
        self.reason = why


class ActiveRun(Protocol):
    """Every method is safe to call from any thread."""

    def reserve(self, pending: Call) -> Future[None]:
        """Ask to send a call, given as its journal entry. Doors do this through a Reservation.

        The future ends once the entry is stored, or raises CallRefused. It waits, in order of asking, while only
        open reservations are in the way.
        """

    def release(self, call_id: str) -> None:
        """Give back the reservation of a call that was never sent, and drop its journal entry."""

    def record(self, calls: Sequence[Call]) -> None:
        """Store graded calls and settle their reservations."""

    def stop(self, why: Reason) -> None:
        """Refuse every waiting and later call, and mark the run incomplete. The first reason stands."""

    def report(self, what: Reason) -> None:
        """Add a note to the run, or a problem, which marks it incomplete. Each is said once, whatever its amounts."""


class Export(Protocol):
    """Somewhere that a run's calls go besides the store. Neither method raises, and `add` never waits."""

    def add(self, calls: Sequence[Call]) -> None: ...

    def finish(self, selection: Selection) -> Reason:
        """Gives a note of how it went."""


class LocalRun:
    """The ActiveRun of the one process that owns the budget and the store. Making one begins the run."""

    def __init__(self, store: Store, run: Run) -> None:
        self.store = store
        self.run = run
        self.budget = None if run.cap_usd is None else Budget(run.cap_usd)
        # Set before the first call.
        self.export: Export | None = None
        # For progress lines.
        self.calls = 0
        self.spent_usd = ZERO
        # Why no further call may be sent, once that is so.
        self.stopped: Reason | None = None
        self.store_failed = False
        # Calls that the store would not take, kept for another try.
        self._unstored: list[Call] = []
        # Calls that were never sent, whose journal entries the store could not drop.
        self._unsent: set[str] = set()
        self._waiting: deque[tuple[Call, Future[None]]] = deque()
        # Two locks, so that a slow write of finished calls does not hold up a stop.
        self._recording = threading.Lock()
        self._answering = threading.RLock()
        store.begin(run)

    def reserve(self, pending: Call) -> Future[None]:
        answer: Future[None] = Future()
        with self._answering:
            self._waiting.append((pending, answer))
            self._answer_waiting()
        # A call that stops waiting may have held up a cheaper one behind it.
        answer.add_done_callback(lambda _: self._answer_waiting() if answer.cancelled() else None)
        return answer

    def release(self, call_id: str) -> None:
        with self._answering:
            held = not self.budget or self.budget.release(call_id) is not None
        # Outside the lock, since it may wait for another process.
        if held and not self._write(self.store.discard, call_id):
            self._unsent.add(call_id)
        self._answer_waiting()

    def record(self, calls: Sequence[Call]) -> None:
        with self._recording:
            self.calls += len(calls)
            self.spent_usd += sum((call.cost_usd or ZERO for call in calls if not call.mocked), ZERO)
            self._unstored += calls
            if self._write(self.store.put, self._unstored):
                self._unstored = []
            if self.export:
                self.export.add(calls)
        self.settle(calls)

    def settle(self, calls: Sequence[Call]) -> None:
        """A call that cost more than its worst case stops the run, since the cap can no longer be held."""
        with self._answering:
            for call in calls:
                if self.budget and (overrun := self.budget.settle(call)):
                    self.report(overrun)
                    self.stopped = self.stopped or overrun
            self._answer_waiting()

    def stop(self, why: Reason) -> None:
        with self._answering:
            if not self.stopped:
                self.stopped = why
                self.report(why)
                self._answer_waiting()

    def report(self, what: Reason) -> None:
        told = self.run.notes if what.code.startswith(("note.", "watch.")) else self.run.problems
        if what.without_amounts() not in map(Reason.without_amounts, told):
            told.append(what)

    def finish(self) -> Selection:
        """End the run, and give its calls for the receipt. If the store is still failing, they come from memory."""
        try:
            self.store.put(self._unstored)
            for call_id in self._unsent:
                self.store.discard(call_id)
            self.store.finish(self.run)
            self._finish_export(self.store)
        except StoreError as error:
            self.report(reason("problem.end_not_stored", error=str(error)))
            rescue = Store(None, in_memory=True)
            rescue.finish(self.run)
            # Later records of a call replace earlier ones. `select` would try to write.
            stored = Selection(self.store, [self.run]).calls()
            calls = (*self.store.journalled(), *stored, *self._unstored)
            rescue.put(call for call in calls if call.id not in self._unsent)
            self._finish_export(rescue)
            return rescue.select([self.run])
        return self.store.select([self.run])

    def _finish_export(self, store: Store) -> None:
        """After the run is stored as finished, so that a kill during the wait loses nothing."""
        export, self.export = self.export, None
        if export:
            self.report(export.finish(store.select([self.run])))
            store.save(self.run)

    def _answer_waiting(self) -> None:
        with self._answering:
            while self._waiting:
                pending, answer = self._waiting[0]
                objection = self.stopped or (self.budget.objection(pending) if self.budget else None)
                if self.budget and not (objection or answer.cancelled() or self.budget.has_room(pending)):
                    return
                self._waiting.popleft()
                if not answer.set_running_or_notify_cancel():
                    continue
                if not objection and self._write(self.store.journal, pending):
                    if self.budget:
                        self.budget.reserve(pending)
                    answer.set_result(None)
                elif why := objection or self.stopped:
                    answer.set_exception(CallRefused(why))

    def _write(self, write: Callable[[T], None], what: T) -> bool:
        """Whether the store took it. If not, the run has stopped."""
        try:
            write(what)
        except StoreError as error:
            self._note_failure(error)
            return False
        return True

    def _note_failure(self, error: StoreError) -> None:
        # An audit spends nothing, and watch mode stops a test's call only under a cap.
        stops_spending = self.budget or self.run.mode == "proxy"
        problem = reason("problem.cannot_record" if stops_spending else "problem.not_stored", error=str(error))
        if not self.store_failed:
            self.store_failed = True
            self.report(problem)
        self.stop(problem)
