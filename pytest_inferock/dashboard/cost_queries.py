"""What Costs asks of the store: the pass of `inferock costs`, which also sums each group over time."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from msgspec import Struct

from pytest_inferock.core.money import ZERO
from pytest_inferock.dashboard import periods
from pytest_inferock.dashboard.periods import EARLIEST, Period
from pytest_inferock.ledger.costs import Group, Grouping, Key, sum_groups
from pytest_inferock.ledger.model import Receipt
from pytest_inferock.records.call import Call
from pytest_inferock.report.costs import caveats
from pytest_inferock.store.paging import span_of
from pytest_inferock.store.store import Store

# The dearest groups have a pattern of their own in the chart, and a row of their own in the table.
SERIES = 5
ROWS = 30
# A longer period's chart leaves out the time before its first call and after its last.
_DRAWN_WHOLE = timedelta(days=92)


class Sum(Struct, gc=False):
    calls: int = 0
    unknown_calls: int = 0
    usd: Decimal = ZERO

    def __add__(self, other: "Sum") -> "Sum":
        return Sum(self.calls + other.calls, self.unknown_calls + other.unknown_calls, self.usd + other.usd)


@dataclass(frozen=True)
class Spending:
    """Small, however many calls and groups it sums, since the proxy's process receives it."""

    receipt: Receipt
    caveats: list[str]
    total: Group
    # Those that spent, dearest first, and the sum of the `others` that are past ROWS.
    groups: list[Group]
    rest: Group
    others: int
    # For each column of the chart: its period, and a sum for each of the SERIES and one for all other groups.
    columns: list[tuple[Period, list[Sum]]]
    # The first and last moments that the chart covers, from which `periods.columns_of` gives its step.
    span: tuple[datetime, datetime]
    # It ends just after the last call, so that a link lists no call that came later.
    counted: Period


@dataclass(frozen=True)
class CostPage:
    period: Period
    spending: Spending | None = None
    # What the home holds that is in no period: audits, and calls with no date.
    audits: int = 0
    undated: int = 0
    # When the home's first and last calls started. Only for a period with none.
    elsewhere: list[datetime] = field(default_factory=list)


class _OverTime(Grouping):
    """Grouping by day too would pass the limit on groups with a few thousand tests."""

    def __init__(self, by: str, starts: list[datetime]) -> None:
        super().__init__([by])
        self.cells: defaultdict[tuple[int, Key], Sum] = defaultdict(Sum)
        self._starts = starts

    def add(self, calls: list[Call]) -> None:
        super().add(calls)
        for call in calls:
            if call.started_at and not call.mocked:
                cell = bisect_right(self._starts, call.started_at) - 1, self.key_of(call)
                self.cells[cell] += Sum(1, not call.cost_is_whole, call.cost_usd or ZERO)


def cost_page(store: Store, asked: Period, by: str) -> CostPage:
    with store.snapshot():
        period, runs = periods.narrowed(store, asked), store.runs()
        real = [run for run in runs if run.mode != "audit"]
        left_out = len(runs) - len(real), store.select(real, until=EARLIEST).count()
        run_ids = [run.id for run in real]
        if span := span_of(store, run_ids, period.since, period.until):
            return CostPage(period, _spending(store, period, by, *span), *left_out)
        return CostPage(period, None, *left_out, span_of(store, run_ids, EARLIEST, None))


def dearest(groups: list[Group]) -> list[Group]:
    """The order of the page's rows. A group of mocked calls alone has none."""
    return [group for group in groups if group.spent.calls]


def _spending(store: Store, period: Period, by: str, first: datetime, last: datetime) -> Spending:
    end = period.until - timedelta.resolution if period.until else max(last, datetime.now(UTC))
    span = (period.since, end) if end - period.since <= _DRAWN_WHOLE else (first, last)
    counted = Period(period.since, period.until or last + timedelta.resolution)
    _, starts = periods.columns_of(*span)
    grouping = _OverTime(by, starts)
    costs = grouping.costs_of(periods.traffic_of(store, period))
    groups = dearest(costs.groups)
    places = {group.key: place for place, group in enumerate(groups[:SERIES])}
    sums = [[Sum() for _ in range(SERIES + 1)] for _ in starts]
    for (column, key), cell in grouping.cells.items():
        sums[column][places.get(key, SERIES)] += cell
    ends = [*starts[1:], period.until]
    columns = [Period(max(start, period.since), until) for start, until in zip(starts, ends, strict=True)]
    unchecked = [str(note) for note in costs.receipt.note_codes if note.code.startswith("note.waste_")]
    return Spending(
        receipt=costs.receipt,
        caveats=caveats(costs) + unchecked,
        total=sum_groups(costs.groups),
        groups=groups[:ROWS],
        rest=sum_groups(groups[ROWS:]),
        others=len(groups[ROWS:]),
        columns=list(zip(columns, sums, strict=True)),
        span=span,
        counted=counted,
    )
