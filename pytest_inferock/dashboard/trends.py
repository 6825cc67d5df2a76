"""Cost, latency and accuracy, run after run. A chart holds only runs that did the same work on the same model."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from pytest_inferock.core.money import usd
from pytest_inferock.core.names import Provider
from pytest_inferock.core.text import count, duration
from pytest_inferock.dashboard.queries import RunRow
from pytest_inferock.ledger.history import ProviderSummary
from pytest_inferock.providers.registry import in_order
from pytest_inferock.records.call import BATTERY_SIZE
from pytest_inferock.records.run import Mode, Run
from pytest_inferock.report import wording
from pytest_inferock.report.charts import Column, ColumnChart, round_top, usd_axis


class Likeness(NamedTuple):
    """What two runs must share to be compared."""

    provider: Provider
    mode: Mode
    model: str
    host: str
    # The suite's version, tasks and driver. Empty for a user's own traffic.
    work: str


class _Figure(NamedTuple):
    name: str
    # None where a run does not have it whole.
    read: Callable[[ProviderSummary], Decimal | None]
    # None for dollars.
    write: Callable[[Decimal], str] | None = None


@dataclass(frozen=True)
class Trend:
    name: str
    latest: str
    change: str
    # None until two runs have this figure.
    chart: ColumnChart | None


@dataclass(frozen=True)
class Series:
    likeness: Likeness
    runs: int
    # How it differs from the provider's run of the same kind that came before its first.
    differences: list[str]
    trends: list[Trend]


def _spend(part: ProviderSummary) -> Decimal | None:
    return None if part.totals.lower_bound else part.totals.spent_usd


def _cost_per_call(part: ProviderSummary) -> Decimal | None:
    totals = part.totals
    whole = totals.usable_calls and not totals.lower_bound and not totals.mocked_calls
    return totals.spent_usd / totals.usable_calls if whole else None


_LATENCY = _Figure(
    "Median latency",
    lambda part: None if part.median_ms is None else Decimal(part.median_ms),
    lambda value: duration(float(value)),
)
_ACCURACY = _Figure(
    f"Right answers, of {BATTERY_SIZE}",
    lambda part: Decimal(part.battery.correct) if part.battery and part.battery.answered == BATTERY_SIZE else None,
    "{:.0f}".format,
)
_OF_THE_SUITE = (_Figure("Spend", _spend), _LATENCY, _ACCURACY)
# Its number of calls differs from run to run.
_OF_OWN_TRAFFIC = (_Figure("Cost per reply", _cost_per_call), _LATENCY)


def is_unfinished_suite(row: RunRow) -> bool:
    return row.run.mode == "live" and row.status != "complete"


def trends(rows: list[RunRow]) -> list[Series]:
    """From rows that are oldest first. An audit is left out: its calls are not of the day on which it ran."""
    alike: defaultdict[Likeness, list[tuple[Run, ProviderSummary]]] = defaultdict(list)
    latest: dict[tuple[Provider, Mode], Likeness] = {}
    differences: dict[Likeness, list[str]] = {}
    for row in rows:
        if row.summary is None or row.run.mode == "audit" or is_unfinished_suite(row):
            continue
        for part in row.summary.providers:
            likeness, kind = _likeness(row.run, part), (part.provider, row.run.mode)
            differences.setdefault(likeness, _differences(latest.get(kind, likeness), likeness))
            latest[kind] = likeness
            alike[likeness].append((row.run, part))
    newest_first = sorted(alike, key=lambda likeness: alike[likeness][-1][0].started_at, reverse=True)
    series = []
    for likeness in sorted(newest_first, key=lambda likeness: in_order(likeness.provider)):
        figures = _OF_THE_SUITE if likeness.mode == "live" else _OF_OWN_TRAFFIC
        if found := [trend for figure in figures if (trend := _trend(figure, alike[likeness]))]:
            series.append(Series(likeness, len(alike[likeness]), differences[likeness], found))
    return series


def _likeness(run: Run, part: ProviderSummary) -> Likeness:
    suite, models, hosts, work = run.suite, sorted(part.models), part.hosts, ""
    if suite and (planned := next((each for each in suite.planned if each.provider == part.provider), None)):
        models, hosts = [planned.model], [*hosts, *filter(None, [planned.pin])]
        work = f"{suite.version} ({suite.manifest_hash[:19]}), {suite.generator}, {count(planned.calls, 'call')}"
    return Likeness(part.provider, run.mode, ", ".join(models), ", ".join(hosts), work)


def _differences(before: Likeness, now: Likeness) -> list[str]:
    return [
        f"The {name} changed from {wording.some(old.split(', '))} to {wording.some(new.split(', '))}."
        for name, old, new in (
            ("model", before.model or "none", now.model or "none"),
            ("host", before.host or "the provider's own", now.host or "the provider's own"),
            ("suite", before.work, now.work),
        )
        if old != new
    ]


def _trend(figure: _Figure, runs: list[tuple[Run, ProviderSummary]]) -> Trend | None:
    write = figure.write or usd
    points = [(run, value) for run, part in runs if (value := figure.read(part)) is not None]
    # An older run's figure would read as the latest.
    if (now := figure.read(runs[-1][1])) is None:
        return Trend(figure.name, "unknown", "The latest run has no whole figure.", None) if points else None
    if len(points) == 1:
        return Trend(figure.name, write(now), "No earlier run to compare with.", None)
    before = points[-2][1]
    if write(now) == write(before):
        change = "The same as in the run before."
    else:
        share = f" {abs(now / before - 1):.1%}" if before else ""
        change = f"{'Up' if now > before else 'Down'}{share} from {write(before)} in the run before."
    return Trend(figure.name, write(now), change, _chart(figure, points))


def _chart(figure: _Figure, points: list[tuple[Run, Decimal]]) -> ColumnChart:
    columns = [
        Column(place, float(value), 0, f"{run.started_at:%F %H:%M} UTC: {(figure.write or usd)(value)}")
        for place, (run, value) in enumerate(points)
    ]
    write = figure.write or usd_axis(round_top(max(column.value for column in columns) or 1, whole=True))
    ends = [f"{run.started_at:%b %d %H:%M}" for run, _ in (points[0], points[-1])]
    return ColumnChart(columns, len(columns), "", ends, lambda value: write(Decimal(value)))
