"""A reconciliation as a screen or two of text."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import groupby

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from pytest_inferock.core.money import usd
from pytest_inferock.core.text import count, printable
from pytest_inferock.providers.registry import TITLES
from pytest_inferock.reconcile.claim import TOO_SMALL, asked_usd
from pytest_inferock.reconcile.compare import Report
from pytest_inferock.reconcile.letter import CLASS_HEADER, class_cells, dollars
from pytest_inferock.reconcile.model import VERDICT_TITLES, Line, Totals, Verdict
from pytest_inferock.reconcile.results import RESULT_FILE
from pytest_inferock.reconcile.summary import coverage, headline, share
from pytest_inferock.report.terminal import heading, line, to_text

_LINES_SHOWN = 12
_STYLES: dict[Verdict, str] = {"overcharged": "bold red", "matched": "bold green", "unseen": "bold"}


def render(report: Report, *, width: int, colour: bool) -> str:
    return to_text(_blocks(report), width=width, colour=colour)


def _blocks(report: Report) -> Iterator[RenderableType]:
    result = report.result
    yield line("Reconciliation", "bold", indent=0)
    for file in result.files:
        yield line(f"{file.name}: {file.format}, {count(file.rows, 'row')}", "dim")
    yield f"\n{headline(result)}"
    yield from (line(sentence, indent=0) for sentence in coverage(result))
    for verdict, group in groupby(result.lines, key=lambda entry: entry.verdict):
        entries = list(group)
        yield heading(f"{VERDICT_TITLES[verdict]} ({len(entries):,})", _STYLES.get(verdict, "bold yellow"))
        yield from _entries(entries[:_LINES_SHOWN])
        if len(entries) > _LINES_SHOWN:
            yield line(f"and {len(entries) - _LINES_SHOWN:,} more, in {RESULT_FILE}", "dim")
    yield ""
    for provider, zone in sorted({(entry.provider, entry.zone) for entry in result.lines if entry.zone != "UTC"}):
        yield line(f"{TITLES[provider]}'s days are its invoice's, in {zone}. Any others are UTC.", indent=0)
    yield from (line(note, indent=0) for note in (*_notes(result.totals), *result.notes, *report.replaced))
    yield from (printable(f"Claim: {path}") for path in report.claims)
    owed = result.claimed_usd.items()
    yield from (printable(f"{TITLES[name]}: {TOO_SMALL}") for name, amount in owed if not asked_usd(amount))
    yield printable(f"Report: {report.folder}")


def _entries(entries: list[Line]) -> Iterator[RenderableType]:
    for reason in dict.fromkeys(entry.reason for entry in entries):
        yield line(reason, "dim")
        for entry in (entry for entry in entries if entry.reason == reason):
            yield line(_summary(entry), indent=4)
            if entry.rates:
                yield from (line(step, "dim", indent=6) for step in entry.rates.arithmetic)
            elif entry.recorded_calls and entry.verdict != "matched" and any(row.differs for row in entry.classes):
                yield _classes(entry)


def _summary(entry: Line) -> str:
    parts = [count(entry.recorded_calls, "call")] if entry.recorded_calls else []
    if 0 < entry.recorded_tokens < entry.billed_tokens:
        parts[0] += f" ({share(Decimal(entry.recorded_tokens) / entry.billed_tokens)} of the tokens)"
    if entry.billed_usd is not None:
        parts.append(f"billed {usd(entry.billed_usd)}")
    elif entry.billed_tokens:
        parts.append(f"billed {count(entry.billed_tokens, 'token')}")
    if entry.rates:
        parts.append(f"standard price {usd(entry.rates.standard_usd)}")
    elif entry.recorded_calls:
        parts.append(f"expected {dollars(entry.expected_usd, usd)}")
    if entry.excess_usd:
        parts.append(f"{usd(abs(entry.excess_usd))} too {'much' if entry.excess_usd > 0 else 'little'}")
    if entry.credited_usd:
        parts.append(f"of which {usd(entry.credited_usd)} is already credited")
    return f"{entry.day}  {TITLES[entry.provider]}  {entry.model}: {', '.join(parts) or 'no amount'}"


def _classes(entry: Line) -> RenderableType:
    table = Table(box=None, header_style="dim", pad_edge=False)
    for place, title in enumerate(CLASS_HEADER):
        table.add_column(title, justify="right" if place else "left", overflow="fold")
    for row in entry.classes:
        table.add_row(*map(Text, class_cells(row, usd)), style="yellow" if row.differs else None)
    return Padding(table, (0, 0, 0, 6), expand=False)


def _notes(totals: Totals) -> Iterator[str]:
    if totals.proven_calls:
        removed = f", which removes {usd(totals.settled_exposure_usd)} of exposure" * bool(totals.settled_exposure_usd)
        yield f"Later receipts use the proven charge of {count(totals.proven_calls, 'call')}{removed}."
    if totals.credits_usd:
        yield f"The exports also show {usd(totals.credits_usd)} of credits and discounts."
