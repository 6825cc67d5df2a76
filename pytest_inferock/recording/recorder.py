"""Grades and stores a door's exchanges on a thread of its own, so that no caller waits for either."""

import threading
from collections import deque
from collections.abc import Callable

from msgspec.structs import replace

from pytest_inferock.core.text import excerpt
from pytest_inferock.grading.grader import Grader
from pytest_inferock.recording.active_run import ActiveRun
from pytest_inferock.recording.reservation import Reservation
from pytest_inferock.records.call import Call
from pytest_inferock.records.exchange import Exchange
from pytest_inferock.records.reason import Reason, reason

# Past this much waiting to be graded, new calls wait. Each counts for its bodies, and the rest at a flat size.
MAX_BACKLOG_BYTES = 32 * 2**20
_FLAT_BYTES = 16 * 2**10

# Grading competes with the caller for the interpreter. In batches it delays few calls, and shares one commit.
# Under a cap they must be short, since calls wait for what grading frees.
CAPPED_GATHER_S = 0.02
_BATCH_BYTES = 256 * _FLAT_BYTES
# With no cap, a larger request is journalled unread: its worst case is not worth delaying it for.
_READ_FOR_JOURNAL_BYTES = 16 * 2**10


class Recorder:
    """Safe to call from any thread. A call is `journal`led or `reserve`d before it is sent, then `record`ed.

    `on_graded` hears each batch of calls once the run has it, on the recorder's thread. A batch gathers for
    `gather_s`, unless someone waits for it. `before_each` may hold that thread back before it grades an exchange.
    """

    def __init__(
        self,
        active_run: ActiveRun,
        grader: Grader,
        on_graded: Callable[[list[Call]], None] | None = None,
        *,
        gather_s: float = CAPPED_GATHER_S,
        before_each: Callable[[], object] = lambda: None,
    ) -> None:
        self._active_run = active_run
        self.grader = grader
        self._on_graded = on_graded
        self._gather_s, self._before_each = gather_s, before_each
        self._backlog: deque[tuple[Exchange, int]] = deque()
        self.backlog_bytes = 0
        self._taken = self._done = 0
        self._closed = False
        self._hurried = False
        # Re-entrant, since the garbage collector records a dropped stream at any point, on any thread.
        self._mutex = threading.RLock()
        self._progress = threading.Condition(self._mutex)
        self._thread = threading.Thread(target=self._keep_grading, name="inferock-grader", daemon=True)
        self._thread.start()

    def journal(self, exchange: Exchange) -> Reservation:
        """With no cap: store a call before it is sent, so that no crash can lose it."""
        if not exchange.large_body and len(exchange.request_body) <= _READ_FOR_JOURNAL_BYTES:
            return Reservation(self._active_run, self.grader.pending(exchange))
        pending = self.grader.pending(replace(exchange, request_body=b"", large_body=None))
        pending.reserved_usd, pending.unpriced_reason = None, "no reply was recorded"
        pending.labels, pending.labels_dropped = self.grader.labeller.labels_of(exchange)
        return Reservation(self._active_run, pending)

    def reserve(self, exchange: Exchange, active_run: ActiveRun | None = None) -> Reservation:
        """Ask for room under this run's cap, or under that of another run which hears of the same calls."""
        pending = self.grader.pending(exchange.whole())
        exchange.origin.reserved_usd = pending.reserved_usd
        reservation = Reservation(active_run or self._active_run, pending)
        if not reservation.answered:
            self._hurry()
        return reservation

    def explain(self, why: Reason, exchange: Exchange) -> str:
        """A refusal in words, for the caller whose request it was."""
        return f"{why} {self.grader.explain_bound(exchange.whole())}" if "next_usd" in why.args else str(why)

    def record(self, exchange: Exchange) -> None:
        """Take an exchange that has ended. This never waits: a door minds `crowded` before it sends."""
        with self._mutex:
            if not self._closed:
                self._backlog.append((exchange, size := _size(exchange)))
                self.backlog_bytes += size
                self._taken += 1
                if len(self._backlog) == 1:
                    self._progress.notify_all()
                return
        self._grade([exchange])

    @property
    def crowded(self) -> bool:
        return self.backlog_bytes > MAX_BACKLOG_BYTES

    def wait_for_room(self) -> None:
        if self.crowded:
            with self._progress:
                self._hurry()
                self._progress.wait_for(lambda: not self.crowded)

    def flush(self) -> None:
        """Wait until the run has every exchange that was recorded before now."""
        with self._progress:
            target = self._taken
            if self._done < target:
                self._hurry()
                self._progress.wait_for(lambda: self._done >= target)

    def close(self) -> None:
        """Store everything, leaving calls still in flight as pending. A later `record` grades on its own thread."""
        with self._progress:
            self._closed = True
            self._hurry()
        self._thread.join()

    def _hurry(self) -> None:
        with self._progress:
            self._hurried = True
            self._progress.notify_all()

    def _next_batch(self) -> tuple[list[Exchange], int]:
        """With the bytes that it counts for. Empty only once closed."""
        with self._progress:
            self._progress.wait_for(lambda: self._backlog or self._closed)
            if not (self._hurried or self._closed):
                self._progress.wait(self._gather_s)
            batch, size = [], 0
            while self._backlog and size < _BATCH_BYTES:
                exchange, counted = self._backlog.popleft()
                batch.append(exchange)
                size += counted
            self._hurried = bool(self._backlog)
            return batch, size

    def _keep_grading(self) -> None:
        while True:
            batch, size = self._next_batch()
            if not batch:
                return
            self._grade(batch)
            with self._progress:
                self.backlog_bytes -= size
                self._done += len(batch)
                self._progress.notify_all()
            # Its bodies would otherwise stay in memory until the next call.
            del batch

    def _grade(self, batch: list[Exchange]) -> None:
        try:
            calls: list[Call] = []
            for exchange in batch:
                self._before_each()
                calls += self.grader.calls_in(exchange.whole())
            if not calls:
                return
            self._active_run.record(calls)
            if self._on_graded:
                self._on_graded(calls)
        except Exception as error:
            # A thread that died instead would leave its callers waiting for ever, and a receipt that looks whole.
            self._active_run.stop(reason("problem.recorder_fault", error=excerpt(repr(error))))


def _size(exchange: Exchange) -> int:
    request = exchange.large_body.held if exchange.large_body else len(exchange.request_body)
    return request + len(exchange.response_body) + _FLAT_BYTES
