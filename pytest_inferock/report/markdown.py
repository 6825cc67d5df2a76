"""The receipt as Markdown, for a pull request or a CI summary."""

import re
from collections.abc import Collection, Iterable, Iterator

from pytest_inferock.core.text import printable
from pytest_inferock.ledger.losses import Loss
from pytest_inferock.ledger.model import Receipt
from pytest_inferock.report import wording
from pytest_inferock.report.view.findings import FindingView
from pytest_inferock.report.view.spending import SpendTable
from pytest_inferock.report.view.whole import Heading, View, view_of

_CALLS_SHOWN = 5
# An underscore inside a word is no emphasis. The last group would become a link, a mention or a block.
_MARKUP = re.compile(r"[\\`*\[\]|~!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@|^[-+=#]|(?<=^\d)[.)]")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def escape(text: str) -> str:
    """One line that renders as the text it is."""
    return _MARKUP.sub(r"\\\g<0>", printable(text).strip()).translate(_ENTITIES)


def table(header: Iterable[str], rows: Iterable[Iterable[str]], numbers: Collection[int] = ()) -> str:
    """Every cell is escaped. The columns at `numbers` are aligned right."""
    titles = list(header)
    lines = ["| " + " | ".join(map(escape, row)) + " |" for row in (titles, *rows)]
    rule = "".join(" --: |" if index in numbers else " --- |" for index in range(len(titles)))
    return "\n".join([lines[0], f"|{rule}", *lines[1:]])


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {escape(item)}" for item in items)


def render(receipt: Receipt, losses: list[Loss] | None = None) -> str:
    view = view_of(receipt, losses)
    return "\n\n".join(filter(None, (*_blocks(view), f"{view.credit} Digest: `{receipt.digest}`"))) + "\n"


def _blocks(view: View) -> Iterator[str]:
    yield f"# {view.title}"
    if view.label:
        yield f"> **{wording.SIMULATED}**"
    yield escape(wording.in_a_line(view.facts))
    yield f"**{view.headline}**"
    yield "\n".join(
        f"- **{f.name}:** {f.value}. {escape(f.meaning)}" + "".join(f"\n  - {escape(str(r))}" for r in f.remarks)
        for f in view.figures
    )
    yield escape(" ".join(view.small_print))
    yield from _heading(view.headings["findings"])
    for found in view.findings:
        yield from _finding(found)
    for notice in view.notices:
        yield from (f"## {notice.title}", bullets(notice.lines))
    if view.savings:
        yield from _heading(view.headings["savings"])
    for saving in view.savings:
        yield f"### {escape(f'{saving.title}: {saving.amount}')}"
        yield from (escape(f"{saving.what} ({saving.scope})"), _pairs(saving.answers))
    yield from _spend(view.spend)
    if view.more_costs:
        yield "{} `{}`".format(*view.more_costs)
    if view.providers:
        yield from _checks(view)
    yield from _spend(view.further_spend)
    yield from _heading(view.headings["notes"])
    yield bullets(view.notes)


def _heading(heading: Heading) -> tuple[str, str]:
    return f"## {escape(heading.title)}", escape(heading.intro)


def _pairs(pairs: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- **{escape(name)}:** {escape(text)}" for name, text in pairs)


def _finding(found: FindingView) -> Iterator[str]:
    yield f"### {found.number}. {escape(f'{found.title}: {found.measure} {found.amount}')}"
    yield f"{escape(found.what)} ({escape(found.scope)} · `{found.code}`)"
    yield _pairs(found.answers) + (f" `{found.command}`" if found.command else "")
    shown = found.calls[:_CALLS_SHOWN]
    yield table(
        ("Call", "Evidence", "Arithmetic", "Amount"),
        ((f"{call.place} · {call.time}", call.evidence, call.arithmetic, call.amount) for call in shown),
        numbers=(3,),
    )
    yield found.beyond(len(shown))


def _spend(tables: list[SpendTable]) -> Iterator[str]:
    for spend in tables:
        yield f"## {escape(spend.title)}"
        rows = ((row.name, f"{row.calls:,}", row.cost, row.remark) for row in spend.rows)
        yield table((spend.by.capitalize(), "Calls", "Spent", ""), rows, numbers=(1, 2))
        yield spend.caption


def _checks(view: View) -> Iterator[str]:
    grid = view.grid
    yield from _heading(view.headings["grid"])
    rows = [[row.id, *(f"{wording.STATE_MARKS[cell.state]} {cell}" for cell in row.cells)] for row in grid.rows]
    rows.append(["surfaces watched", *(column.watched for column in grid.columns)])
    yield table(["Surface", *(column.name for column in grid.columns)], rows)
    if grid.closed:
        yield from (f"### {view.headings['closed'].title}", _pairs(grid.closed))
    yield "<details><summary>What each row checked</summary>"
    yield _pairs((f"{row.id} ({names})", what) for row in grid.rows for names, what in row.checked)
    yield "</details>"
    yield from _heading(view.headings["providers"])
    for provider in view.providers:
        yield f"**{escape(provider.name)}: spent {escape(provider.spent)}**"
        yield bullets([provider.summary, *provider.speed, *map(": ".join, provider.details)])
