"""Holds a real call back until the test's budget and the run's cap both have room for it, and it is journalled."""

import threading
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal

from pytest_inferock.core.money import ZERO
from pytest_inferock.recording.active_run import ActiveRun, CallRefused
from pytest_inferock.recording.clock import tick
from pytest_inferock.recording.recorder import Recorder
from pytest_inferock.recording.reservation import Reservation
from pytest_inferock.records.reason import Reason, reason
from pytest_inferock.watch.call import WatchedCall

__tracebackhide__ = True

STOPPING = "A call was not sent: the run is being stopped."
# How long a call waits while every open reply of this process lies unread. The short wait is for when the caller
# itself holds them all, and nobody else can make room.
_SHORT_PATIENCE_S = 1
_LONG_PATIENCE_S = 30
# An answer wakes a waiting call at once. This is only how often it looks for such unread replies.
_LOOK_S = 0.6

_Waits = Generator[Reservation, None, None]


class SpendRefused(BaseException):
    """A call was stopped before it was sent.

    Like pytest's own outcomes it is no Exception, which an SDK would retry and report as a connection error, and
    which the code under test might swallow.
    """

    # It was the run's cap that refused, not the test's own budget.
    by_cap = True


class RefusedInChild(SpendRefused, Exception):
    """A worker of multiprocessing.Pool dies of anything but an Exception, and its pool then waits for ever."""


@dataclass
class Admission:
    active_run: ActiveRun
    recorder: Recorder
    cap_usd: Decimal | None
    # Other processes draw on the same cap.
    shared: bool
    # The real calls that this process has in flight.
    holders: set[WatchedCall]

    def admit(self, call: WatchedCall) -> None:
        self.recorder.wait_for_room()
        with closing(self._reserve(call)) as waits:
            for reservation in waits:
                reservation.wait(_LOOK_S)

    async def admit_async(self, call: WatchedCall) -> None:
        # httpx also runs under trio.
        from anyio import get_current_task, to_thread

        if self.recorder.crowded:
            await to_thread.run_sync(self.recorder.wait_for_room)
        if self.cap_usd is not None or call.scope.active_run:
            call.task = get_current_task().id
        with closing(self._reserve(call)) as waits:
            for reservation in waits:
                await reservation.wait_async(_LOOK_S)

    def _reserve(self, call: WatchedCall) -> _Waits:
        """Yields what to wait for. Closing it gives back whatever it has reserved."""
        call.exchange.origin.mocked = False
        if call.exchange.fetched:
            return
        asked: list[Reservation] = []
        by_cap = False
        try:
            if (own := call.scope.active_run) and own.budget:
                asked.append(self.recorder.reserve(call.exchange, own))
                yield from self._await(asked[-1], call, own.budget.cap_usd, shared=False)
            if self.cap_usd is None:
                # Too short a wait to leave an event loop for. A failure is on the receipt, and the call goes ahead.
                asked.append(self.recorder.journal(call.exchange))
                asked[-1].wait()
            else:
                by_cap = True
                asked.append(self.recorder.reserve(call.exchange))
                yield from self._await(asked[-1], call, self.cap_usd, shared=self.shared)
            if call.watcher.stopped:
                raise SpendRefused(STOPPING)
        except BaseException as error:
            for reservation in asked:
                reservation.withdraw()
            if isinstance(error, CallRefused):
                raise self._refusal(call, error.reason, by_cap) from None
            raise

    def _await(self, reservation: Reservation, call: WatchedCall, limit: Decimal, *, shared: bool) -> _Waits:
        moved_at = tick()
        while not reservation.answered:
            holders = list(self.holders)
            if not holders or not all(_stands_still(holder, call, moved_at) for holder in holders):
                moved_at = tick()
            else:
                held = sum((holder.exchange.origin.reserved_usd or ZERO for holder in holders), ZERO)
                own = all((holder.thread, holder.task) == (call.thread, call.task) for holder in holders)
                hopeless = own and (not shared or held + (call.exchange.origin.reserved_usd or ZERO) > limit)
                if tick() - moved_at > (_SHORT_PATIENCE_S if hopeless else _LONG_PATIENCE_S):
                    # Calls that have ended but wait to be graded may be all that is in the way.
                    self.recorder.flush()
                    if not reservation.answered:
                        raise CallRefused(reason("cap.held", held_usd=held, cap_usd=limit))
            yield reservation
        reservation.confirm()

    def _refusal(self, call: WatchedCall, why: Reason, by_cap: bool) -> SpendRefused:
        limit = "--inferock-spend-cap" if by_cap else "this test's own budget"
        words = f"A call was not sent, under {limit}. {self.recorder.explain(why, call.exchange)}"
        if by_cap:
            # One line however many calls are refused: each test's failure has its own figures.
            self.active_run.report(reason("cap.refused_tests", cap_usd=self.cap_usd or ZERO))
        else:
            words += " For this test, the cap is the `budget=` of its marker."
        refusal = SpendRefused(words)
        refusal.by_cap = by_cap
        return refusal


def _stands_still(holder: WatchedCall, waiter: WatchedCall, since: float) -> bool:
    # A blocking call stops everything else on its thread, an event loop included.
    if waiter.task is None and holder.thread == threading.get_ident():
        return True
    idle_since = holder.capture.idle_since
    return idle_since is not None and idle_since <= since
