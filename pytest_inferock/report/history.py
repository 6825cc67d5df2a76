"""Run summaries as terminal tables: a list, and a comparison of two."""

from collections.abc import Callable, Iterator
from decimal import Decimal

from rich.console import RenderableType
from rich.table import Table

from pytest_inferock.core.money import usd
from pytest_inferock.core.text import duration, printable
from pytest_inferock.ledger.history import ProviderSummary, RunSummary
from pytest_inferock.ledger.model import Totals
from pytest_inferock.providers.registry import TITLES, in_order
from pytest_inferock.records.surfaces import SURFACES
from pytest_inferock.report import wording
from pytest_inferock.report.terminal import heading, line

_NONE = "–"
# Their zero can also mean unknown, or not checked.
_WORDED: dict[str, Callable[[Totals], str]] = {
    "spent": wording.cost,
    "money loss": wording.money_loss,
    "time loss": wording.time_loss,
}


def listing(summaries: list[RunSummary]) -> Iterator[RenderableType]:
    table = _table("run", "mode", "status", "provider")
    for name in ("calls", *_WORDED, "median", "accuracy"):
        table.add_column(name, justify="right", no_wrap=True)
    for summary in summaries:
        if not summary.providers:
            table.add_row(summary.id, summary.mode, summary.status, _NONE, "0")
        for index, part in enumerate(summary.providers):
            table.add_row(
                *(("", "", "") if index else (summary.id, summary.mode, summary.status)),
                part.provider,
                f"{part.totals.calls:,}",
                *(write(part.totals) for write in _WORDED.values()),
                _NONE if part.median_ms is None else duration(part.median_ms),
                f"{part.battery.correct}/{part.battery.answered}" if part.battery else _NONE,
            )
    yield table


def comparison(before: RunSummary, after: RunSummary) -> Iterator[RenderableType]:
    yield f"before: {before.id} ({before.mode}, {before.status})"
    yield f"after:  {after.id} ({after.mode}, {after.status})"
    if "offline" in (before.mode, after.mode):
        yield line(wording.SIMULATED, "bold magenta", indent=0)
    # Replays spend nothing and take no time, so these figures would all be zero.
    if all(summary.totals.calls == summary.totals.mocked_calls for summary in (before, after)):
        return
    sides = [{part.provider: part for part in summary.providers} for summary in (before, after)]
    if any(len(side) < len(summary.providers) for side, summary in zip(sides, (before, after), strict=True)):
        yield line("A provider has several runs on one side, so only costs are compared.", indent=0)
        return
    for provider in sorted({*sides[0], *sides[1]}, key=in_order):
        old, new = (side.get(provider) for side in sides)
        if old or new:
            yield heading(printable(TITLES[provider]))
            yield _figures(old, new)
        if old and new:
            yield from _changes(old, new)


def _table(*columns: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for name in columns:
        table.add_column(name, no_wrap=True)
    return table


def _whole(value: Decimal) -> str:
    return f"{value:,}"


def _time(value: Decimal) -> str:
    return duration(float(value))


_FIGURES: dict[str, tuple[Callable[[ProviderSummary], Decimal | int | None], Callable[[Decimal], str]]] = {
    "calls": (lambda part: part.totals.calls, _whole),
    "spent": (lambda part: part.totals.spent_usd, usd),
    "money loss": (lambda part: part.totals.money_loss_usd, usd),
    "time loss": (lambda part: part.totals.time_loss_ms, _time),
    "exposure": (lambda part: part.totals.exposure_usd, usd),
    "signals": (lambda part: part.totals.signals, _whole),
    "median latency": (lambda part: part.median_ms, _time),
    "p95 latency": (lambda part: part.p95_ms, _time),
    "battery accuracy": (lambda part: part.battery.correct if part.battery else None, _whole),
    "surfaces watched": (lambda part: part.surfaces_watched, _whole),
}


def _figures(old: ProviderSummary | None, new: ProviderSummary | None) -> Table:
    table = _table("", "before", "after", "change")
    table.add_row("models", *(printable(", ".join(part.models[:2])) if part else _NONE for part in (old, new)))
    is_bounded = any(part and part.totals.lower_bound for part in (old, new))
    for name, (read, show) in _FIGURES.items():
        first, second = values = [read(part) if part else None for part in (old, new)]
        cells = [_NONE if value is None else show(Decimal(value)) for value in values]
        if words := _WORDED.get(name):
            cells = [words(part.totals) if part else _NONE for part in (old, new)]
        change = ""
        # The difference of two lower bounds says nothing.
        if first is not None and second is not None and first != second and not (is_bounded and show is usd):
            change = ("+" if second > first else "−") + show(abs(Decimal(second) - first))
        table.add_row(name, *cells, change)
    return table


def _changes(old: ProviderSummary, new: ProviderSummary) -> Iterator[RenderableType]:
    if old.totals.lower_bound or new.totals.lower_bound:
        yield line("Some calls have no known cost, so amounts are lower bounds.")
    for surface in SURFACES:
        if old.surfaces[surface] != new.surfaces[surface]:
            yield line(f"{surface}: {old.surfaces[surface]} → {new.surfaces[surface]}")
    if old.battery and new.battery:
        marks = list(zip(old.battery.results, new.battery.results, strict=False))
        for change, verdict in ((("1", "0"), "now missed"), (("0", "1"), "now right")):
            if questions := [str(number) for number, pair in enumerate(marks, 1) if pair == change]:
                yield line(f"Battery questions {verdict}: {', '.join(questions)}")
        yield line(f"Drift: {new.battery.verdict}")
