"""The calls behind a figure on Costs. The pass that made the figure finds them, so the two cannot disagree."""

from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal
from heapq import heappush, heappushpop

from pytest_inferock.core.errors import InputError
from pytest_inferock.core.money import ZERO
from pytest_inferock.dashboard import periods
from pytest_inferock.dashboard.call_filter import CallFilter
from pytest_inferock.dashboard.call_queries import PAGE_SIZE, CallPage
from pytest_inferock.dashboard.cost_queries import Sum, dearest
from pytest_inferock.dashboard.review import Reviewed
from pytest_inferock.ledger.build import Observer, build_ledger
from pytest_inferock.ledger.cost_split import PARTS, Cost
from pytest_inferock.ledger.costs import Grouping, Key
from pytest_inferock.ledger.waste.findings import Cause
from pytest_inferock.records.call import Call
from pytest_inferock.store.paging import Position
from pytest_inferock.store.selection import microseconds
from pytest_inferock.store.store import Store


@dataclass(frozen=True)
class CountedCalls:
    page: CallPage
    # Of every page.
    total: Sum


class _Figure:
    def __init__(self) -> None:
        self.total = Sum()
        self.ids: set[str] = set()
        # One more than a page shows that there is another page.
        self.newest: list[tuple[Position, Call]] = []


class _Finder(Observer):
    def __init__(self, wanted: CallFilter, grouping: Grouping, named: set[Key]) -> None:
        # Under None, or for findings of the wanted cause, under each of them.
        self.figures: defaultdict[object, _Figure] = defaultdict(_Figure)
        self._wanted, self._grouping, self._named = wanted, grouping, named
        self._counted = wanted.counted.partition(":")[0]
        self._since, self._until, self._end = microseconds(wanted.start), wanted.past(None).end, wanted.end

    def add(self, calls: list[Call]) -> None:
        for call in calls:
            if self._counted == ("mocked" if call.mocked else "spent") or (
                self._counted == "unknown" and not (call.mocked or call.cost_is_whole)
            ):
                self._count(call, call.cost_usd or ZERO, is_whole=call.cost_is_whole)
            elif self._counted in PARTS and not call.mocked:
                (cost := Cost()).add(call)
                if usd := cost.parts()[self._counted]:
                    self._count(call, usd)

    def add_signals(self, call: Call) -> None:
        usd = sum((signal.money_loss_usd or ZERO for signal in call.signals), ZERO)
        if self._counted == "loss" and usd and not call.mocked:
            self._count(call, usd)

    def add_finding(self, call: Call, cause: Cause, usd: Decimal) -> None:
        if self._counted == "avoidable" and usd:
            self._count(call, usd)
        elif self._counted == cause.what:
            self._count(call, usd, (call.provider, call.model, cause))

    def _count(self, call: Call, usd: Decimal, finding: object = None, *, is_whole: bool = True) -> None:
        position = microseconds(call.started_at), call.id
        if not (self._since <= position[0] and position < self._until and self._wanted.admits(call)):
            return
        if self._named and self._grouping.key_of(call) in self._named:
            return
        figure = self.figures[finding]
        is_new = call.id not in figure.ids
        figure.ids.add(call.id)
        figure.total += Sum(is_new, not is_whole, usd)
        if is_new and position < self._end:
            (heappush if len(figure.newest) <= PAGE_SIZE else heappushpop)(figure.newest, (position, call))


def counted_calls(store: Store, wanted: CallFilter) -> CountedCalls:
    period = wanted.costs_period
    with store.snapshot():
        if periods.narrowed(store, period) != period:
            raise InputError(f"That period has over {periods.MOST_CALLS:,} calls. Choose a figure under Costs again.")
        selection = periods.traffic_of(store, period)
        rank, _, by = wanted.rest.partition(":")
        named = set()
        if wanted.rest:
            groups = Grouping([by]).costs_of(selection).groups
            named = {group.key for group in dearest(groups)[: int(rank)]}
        finder = _Finder(wanted, Grouping([by]), named)
        amended = build_ledger(selection, observer=finder).amended
    # A finding is named by its cause and by one of its calls.
    one_of = wanted.counted.partition(":")[2]
    figure = next((found for found in finder.figures.values() if not one_of or one_of in found.ids), _Figure())
    newest, runs = sorted(figure.newest, reverse=True), {run.id: run for run in selection.runs}
    calls = [Reviewed(amended.get(call.id, call), runs[call.run_id], "run") for _, call in newest[:PAGE_SIZE]]
    last = newest[PAGE_SIZE - 1][0] if len(newest) > PAGE_SIZE else None
    return CountedCalls(CallPage(calls, unreadable=len(selection.damaged), last=last), figure.total)
