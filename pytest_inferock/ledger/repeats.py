"""Each call once, though it was fetched again, or several runs recorded it, as a watched test and the proxy do."""

from collections import deque
from collections.abc import Iterator
from datetime import timedelta

from pytest_inferock.ledger.scratch import ScratchCalls
from pytest_inferock.records.call import Call, decode_call, proof_of
from pytest_inferock.records.fetches import joined
from pytest_inferock.store.selection import Selection

# The most that a request takes from a watched test to the proxy.
_HOP = timedelta(seconds=1)


class DistinctCalls:
    def __init__(self, selection: Selection) -> None:
        self.left_out = self.fetches = 0
        self._selection = selection
        self._runs = {run.id: run for run in selection.runs}
        self._nameless: deque[Call] = deque()

    def batches(self) -> Iterator[list[Call]]:
        if len(self._runs) == 1:
            yield from filter(None, self._joined())
            return
        repeats = ScratchCalls()
        for calls in self._selection.repeated_replies():
            # A run that was recorded after a reconciliation lacks its charge.
            best = calls[0] if self._runs[calls[0].run_id].suite else max(calls, key=proof_of)
            for call in calls:
                # A suite run makes its own calls, and must account for each.
                if call.run_id != best.run_id and not self._runs[call.run_id].suite:
                    repeats.add(call)
        for batch, again in repeats.alongside({call.id: call for call in calls} for calls in self._joined()):
            kept = [call for call in batch.values() if call.id not in again and not self._is_relayed_failure(call)]
            self.left_out += len(batch) - len(kept)
            if kept:
                yield kept

    def _joined(self) -> Iterator[list[Call]]:
        """The batches, with each result in its request's place, and without the fetches that add nothing."""
        changed = ScratchCalls()
        for records in self._selection.fetched_replies():
            standing = {call.id: call for call in joined(records)}
            self.fetches += len(records) - len(standing)
            for call in records:
                if standing.get(call.id) is not call:
                    changed.add(standing.get(call.id, call))
        if not self.fetches:
            yield from self._selection.batches()
            return
        for batch, found in changed.alongside({call.id: call for call in calls} for calls in self._selection.batches()):
            batch |= {call_id: decode_call(body) for call_id, body in found.items()}
            yield [call for call in batch.values() if not (call.fetched and call.id in found)]

    def _is_relayed_failure(self, call: Call) -> bool:
        """An error with no id is known by its time: the proxy saw it just after a test or the suite sent it."""
        if call.failure is None or call.started_at is None or call.response_id or call.request_id or call.mocked:
            return False
        while self._nameless and (self._nameless[0].started_at or call.started_at) < call.started_at - _HOP:
            self._nameless.popleft()
        if self._runs[call.run_id].mode != "proxy":
            self._nameless.extend([call] if call.host else ())
            return False
        for sent in self._nameless:
            if (sent.provider, sent.requested_model) == (call.provider, call.requested_model):
                self._nameless.remove(sent)
                return True
        return False
