"""When a run's calls are exported, and how long that may take. Sending has a thread of its own, which nothing joins.

The SDK's batch processor is not used: it drops spans uncounted, and its flush has no time limit.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

from pytest_inferock.core.errors import InferockError, Refused, needs_extra
from pytest_inferock.ledger.build import build_ledger
from pytest_inferock.ledger.repeats import DistinctCalls
from pytest_inferock.records.call import Call
from pytest_inferock.records.reason import Reason, reason
from pytest_inferock.store.selection import Selection

BATCH = 512
# For one batch of a run that has ended.
BATCH_WAIT_S = 5
# For all that a proxy still holds when it stops. With its grace for calls, that is under Docker's 10 s.
LAST_WAIT_S = 2
MOST_WAITING = 20_000
_GATHER_S = 1


class _Export:
    """Making one raises Refused or SettingsError, so it comes before any call."""

    def __init__(self, *, simulated: bool = False) -> None:
        try:
            from pytest_inferock.recording.otel.collector import Collector
        except ImportError:
            raise Refused(needs_extra("Exporting to OpenTelemetry", "otel")) from None
        self._collector = Collector()
        self._simulated = simulated
        self._disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
        self._accepted = 0
        self._trouble: str | None = None

    def _send(self, calls: list[Call]) -> bool:
        if sent := self._collector.send(calls, simulated=self._simulated):
            self._accepted += len(calls)
        else:
            self._trouble = self._collector.trouble or "no answer"
        return sent

    def _note(self, calls: int) -> Reason:
        if self._disabled:
            return reason("note.otel_disabled")
        if (missing := calls - self._accepted) <= 0:
            return reason("note.otel_sent", calls=calls)
        why = self._trouble or self._collector.trouble or "no answer in time"
        return reason("note.otel_failed", missing=missing, calls=calls, why=why)


class ExportAtEnd(_Export):
    """Sends the calls as the receipt has them. Sent earlier, they could land in a test's mock or cassette."""

    def add(self, calls: Sequence[Call]) -> None:
        """They are read from the store at the end."""

    def finish(self, selection: Selection) -> Reason:
        total = 0
        try:
            total = selection.count()
            if not self._disabled:
                ledger = build_ledger(selection)
                total = ledger.receipt.totals.calls
                calls = chain.from_iterable(DistinctCalls(selection).batches())
                self._send_until_failure(ledger.amended.get(call.id, call) for call in calls)
        except KeyboardInterrupt:
            self._trouble = "interrupted"
        except InferockError:
            return reason("note.otel_unread")
        return self._note(total)

    def _send_until_failure(self, calls: Iterator[Call]) -> None:
        while batch := list(islice(calls, BATCH)):
            wanted = self._accepted + len(batch)
            _started(self._send, batch).join(BATCH_WAIT_S)
            if self._accepted < wanted:
                return


class LiveExport(_Export):
    """Sends a proxy's calls as they are graded. `tell` hears when the export starts to fail, and when it recovers."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        super().__init__()
        self._tell = tell
        self._given = 0
        # When it is full, the oldest go.
        self._waiting: deque[Call] = deque(maxlen=MOST_WAITING)
        self._ending = threading.Event()
        self._thread = _started(self._keep_sending)

    def add(self, calls: Sequence[Call]) -> None:
        # A foreground response that is fetched again was charged where it was asked for.
        calls = [call for call in calls if call.fetched != "response"]
        self._given += len(calls)
        if not self._disabled:
            if len(self._waiting) + len(calls) > MOST_WAITING:
                self._trouble = "too many calls were waiting"
            self._waiting.extend(calls)

    def finish(self, selection: Selection) -> Reason:
        self._ending.set()
        with suppress(KeyboardInterrupt):
            self._thread.join(LAST_WAIT_S)
        self._waiting.clear()
        return self._note(self._given)

    def _keep_sending(self) -> None:
        working, ending = True, False
        while not ending:
            ending = self._ending.wait(_GATHER_S)
            while batch := list(islice(_taken(self._waiting), BATCH)):
                if self._send(batch) != working and not self._ending.is_set():
                    working = not working
                    state = "works again" if working else f"is failing ({self._trouble}). Calls are still stored"
                    self._tell(f"the OpenTelemetry export {state}.")
                if len(batch) < BATCH:
                    break


def _taken(waiting: deque[Call]) -> Iterable[Call]:
    with suppress(IndexError):
        while True:
            yield waiting.popleft()


def _started(work: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, name="inferock-otel", daemon=True)
    thread.start()
    return thread
