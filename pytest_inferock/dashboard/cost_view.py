"""Costs in words and shapes. Each figure comes with the address of its calls."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from pytest_inferock.core.money import ZERO, usd, usd_column
from pytest_inferock.core.text import count
from pytest_inferock.dashboard import periods
from pytest_inferock.dashboard.call_filter import PART_TITLES, calls_url, label_filter, value_filter
from pytest_inferock.dashboard.cost_queries import ROWS, SERIES, Spending, Sum
from pytest_inferock.dashboard.periods import Period
from pytest_inferock.ledger.cost_split import Cost
from pytest_inferock.ledger.costs import LABEL_PREFIX, Group
from pytest_inferock.providers.registry import TITLES
from pytest_inferock.report import wording
from pytest_inferock.report.charts import round_top, usd_axis
from pytest_inferock.report.costs import avoidable
from pytest_inferock.report.view.figures import Remark, four_figures, possible_loss, spent_meaning
from pytest_inferock.report.view.spending import Saving, savings

SAVINGS_SHOWN = 10
_MOST_AXIS_LABELS = 5


class Link(NamedTuple):
    text: str
    # Empty where no call is behind it.
    url: str = ""


class Row(NamedTuple):
    name: Link
    # The number of its pattern in the chart. None for the total.
    series: int | None
    # Of the dearest row's cost, from 0 to 1.
    share: float
    calls: int
    spent: Link
    loss: Link
    possible_loss: list[Remark]
    avoidable: Link


class Segment(NamedTuple):
    series: int
    # As shares of the chart's height.
    bottom: float
    height: float
    link: Link


class Column(NamedTuple):
    name: Link
    # Empty for most, so that those on the axis do not touch.
    label: str
    calls: int
    spent: str
    segments: list[Segment]
    unknown: Link | None


@dataclass(frozen=True)
class Chart:
    step: str
    # Of the vertical axis, from the top. Empty if no cost is known.
    ticks: list[str]
    columns: list[Column]
    legend: list[Link]


class CostView:
    def __init__(self, spending: Spending, by: str) -> None:
        self.spending, self._by = spending, by
        self.noun = by.removeprefix(LABEL_PREFIX)

    def url(self, counted: str = "spent", within: Period | None = None, **fields: str) -> str:
        since, until = within.bounds if within else ("", "")
        period = "..".join(self.spending.counted.bounds)
        return calls_url(counted=counted, period=period, since=since, until=until, **fields)

    def figures(self) -> list[tuple[str, Link, str, list[Remark]]]:
        total, receipt = self.spending.total, self.spending.receipt
        spent, loss, *_ = four_figures(receipt)
        row = self._row("", None, total, {}, (usd, usd, usd))
        return [
            (spent.name, row.spent, spent_meaning(total.spent.calls, receipt.totals), spent.remarks),
            (loss.name, row.loss, loss.meaning, loss.remarks),
            ("Avoidable spend", row.avoidable, "Yours to save, by asking differently. Not checked in suite runs.", []),
        ]

    def rows(self) -> list[Row]:
        """The last is the total."""
        found = self.spending
        lines: list[tuple[str, int | None, Group, dict[str, str]]] = [
            (self._name(group), min(place, SERIES), group, self._filter(group))
            for place, group in enumerate(found.groups)
        ]
        if found.others:
            lines.append((f"({found.others:,} more)", SERIES, found.rest, {"rest": f"{ROWS}:{self._by}"}))
        lines.append(("Total", None, found.total, {}))
        groups = [group for _, _, group, _ in lines]
        writers = (
            usd_column(group.spent.usd for group in groups),
            usd_column(group.money_loss_usd for group in groups),
            usd_column(group.avoidable_usd for group in groups),
        )
        return [self._row(*line, writers) for line in lines]

    def parts(self) -> list[tuple[Link, float, str]]:
        parts = {part: amount for part, amount in self.spending.total.spent.parts().items() if amount}
        write, most = usd_column(parts.values()), max(map(abs, parts.values()), default=ZERO)
        return [
            (Link(PART_TITLES[part], self.url(part)), float(max(amount, ZERO) / most), write(amount))
            for part, amount in parts.items()
        ]

    def savings(self) -> list[tuple[Saving, Link]]:
        receipt = self.spending.receipt
        links = (
            Link(count(found.calls, "call"), self.url(f"{found.what.code.partition('.')[2]}:{found.call_ids[0]}"))
            for found in receipt.avoidable
        )
        return list(zip(savings(receipt)[:SAVINGS_SHOWN], links, strict=False))

    def chart(self) -> Chart:
        found = self.spending
        step, starts = periods.columns_of(*found.span)
        series = [(self._name(group), self._filter(group)) for group in found.groups[:SERIES]]
        if others := len(found.groups[SERIES:]) + found.others:
            name = f"{others:,} others" if others > 1 else self._name(found.groups[SERIES])
            series.append((name, {"rest": f"{SERIES}:{self._by}"}))
        totals = [sum(sums, Sum()) for _, sums in found.columns]
        most = max(total.usd for total in totals)
        top = Decimal(f"{round_top(float(most or 1)):.1e}")
        write, every = usd_column(total.usd for total in totals), -(-len(starts) // _MOST_AXIS_LABELS)

        def segments(name: str, period: Period, sums: list[Sum]) -> Iterator[Segment]:
            below = ZERO
            for place, ((title, fields), part) in enumerate(zip(series, sums, strict=False)):
                if part.usd > 0:
                    text = f"{name}, {title}: {_amount(part, usd)}, {count(part.calls, 'call')}"
                    link = Link(text, self.url("spent", period, **fields))
                    yield Segment(place, float(below / top), float(part.usd / top), link)
                    below += part.usd

        columns = []
        for place, (start, (period, sums), total) in enumerate(zip(starts, found.columns, totals, strict=True)):
            name = f"{start:{step.full}}"
            unknown = f"{name}: the cost of {count(total.unknown_calls, 'call')} is not known"
            columns.append(
                Column(
                    Link(name, self.url("spent", period)),
                    f"{start:{step.short}}" if place % every == every // 2 else "",
                    total.calls,
                    _amount(total, write),
                    list(segments(name, period, sums)),
                    Link(unknown, self.url("unknown", period)) if total.unknown_calls else None,
                )
            )
        ticks = [top, top / 2, ZERO] if most else []
        return Chart(
            step.name,
            list(map(usd_axis(float(top)), ticks)),
            columns,
            [Link(title, self.url("spent", None, **fields)) for title, fields in series],
        )

    def _row(
        self,
        name: str,
        series: int | None,
        group: Group,
        fields: dict[str, str],
        writers: tuple[Callable[[Decimal], str], ...],
    ) -> Row:
        def found(counted: str, amount: Decimal, text: str) -> Link:
            return Link(text, self.url(counted, None, **fields) if amount else "")

        most = max([self.spending.rest.spent.usd, *(each.spent.usd for each in self.spending.groups)])
        url = self.url("spent", None, **fields)
        return Row(
            Link(name, url),
            series,
            float(group.spent.usd / (most or 1)),
            group.spent.calls,
            Link(_amount(group.spent, writers[0]), url),
            found("loss", group.money_loss_usd, wording.money_loss(group.totals, writers[1])),
            possible_loss(group.totals),
            found("avoidable", group.avoidable_usd, avoidable(group, writers[2])),
        )

    def _name(self, group: Group) -> str:
        (value,) = group.key
        return f"(no {self.noun})" if value is None else TITLES[value] if self._by == "provider" else value

    def _filter(self, group: Group) -> dict[str, str]:
        (value,) = group.key
        if self._by.startswith(LABEL_PREFIX):
            return {"label": label_filter(self.noun, value)}
        return {self._by: value_filter(value)}


def _amount(cost: Cost | Sum, write: Callable[[Decimal], str]) -> str:
    return wording.amount(cost.usd, lower_bound=bool(cost.unknown_calls), write=write)
