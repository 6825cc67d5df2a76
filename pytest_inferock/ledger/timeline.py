"""Calls over time, in a bounded number of steps."""

from bisect import bisect_left
from datetime import datetime
from operator import attrgetter

from pytest_inferock.core.money import ZERO
from pytest_inferock.ledger.derived import MILLISECOND
from pytest_inferock.ledger.model import Moment, Timeline
from pytest_inferock.records.call import Call

MOST_STEPS = 120
_FAILED = ("failed", "cut")
_started_at = attrgetter("started_at")


class TimelineBuilder:
    """Fed in time order. Its step doubles whenever the calls outgrow it."""

    def __init__(self) -> None:
        self._step_ms = 125
        self._first: datetime | None = None
        self._last: datetime | None = None
        self._moments: dict[int, Moment] = {}

    def add(self, calls: list[Call]) -> None:
        # Undated calls come first, and have no place here.
        position = bisect_left(calls, True, key=lambda call: call.started_at is not None)
        if position == len(calls):
            return
        self._first, self._last = self._first or calls[position].started_at, calls[-1].started_at
        while self._index(calls[-1]) >= MOST_STEPS:
            self._double_step()
        while position < len(calls):
            index = self._index(calls[position])
            moment, end = self._moment(index), bisect_left(calls, index + 1, lo=position, key=self._index)
            within = calls[position:end]
            moment.calls += len(within)
            moment.failed += len([call for call in within if call.outcome in _FAILED])
            moment.spent_usd += sum([call.cost_usd for call in within if call.cost_usd and not call.mocked], ZERO)
            position = end

    def mark_signal(self, call: Call) -> None:
        if call.started_at:
            moment = self._moment(self._index(call))
            moment.with_signals += 1
            moment.failed_with_signals += call.outcome in _FAILED

    def build(self) -> Timeline:
        moments = [moment for _, moment in sorted(self._moments.items())]
        return Timeline(step_ms=self._step_ms, moments=moments, last_at=self._last)

    def _index(self, call: Call) -> int:
        return int((_started_at(call) - self._first) // (self._step_ms * MILLISECOND))

    def _moment(self, index: int) -> Moment:
        if index not in self._moments:
            assert self._first
            start = self._first + index * self._step_ms * MILLISECOND
            self._moments[index] = Moment(start=start, calls=0, failed=0, with_signals=0, spent_usd=ZERO)
        return self._moments[index]

    def _double_step(self) -> None:
        finer, self._moments = self._moments, {}
        self._step_ms *= 2
        for index, part in finer.items():
            whole = self._moment(index // 2)
            whole.calls += part.calls
            whole.failed += part.failed
            whole.with_signals += part.with_signals
            whole.failed_with_signals += part.failed_with_signals
            whole.spent_usd += part.spent_usd
