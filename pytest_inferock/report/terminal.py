"""The receipt as a screen or two of text."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.text import Text

from pytest_inferock.core.text import count, printable
from pytest_inferock.ledger.model import State
from pytest_inferock.report import wording
from pytest_inferock.report.report import Report, standalone_name
from pytest_inferock.report.view.figures import Tone
from pytest_inferock.report.view.findings import FindingView
from pytest_inferock.report.view.grid import Grid
from pytest_inferock.report.view.spending import SpendTable
from pytest_inferock.report.view.whole import Heading, View, view_of

_STYLES: dict[State, str] = {"watched-clean": "green", "signal": "bold red", "not-openable": "yellow"}
_TONES: dict[Tone, str] = {"plain": "", "good": "green", "caution": "yellow", "bad": "red"}
# Later findings get a line and one call, and later savings only a line.
_TOLD_IN_FULL = 5
_CALLS_SHOWN = 3
_SPEND_ROWS_SHOWN = 10
_UNWRAPPED = 2000
_FEWEST_COLUMNS = 4
_GRID_LABEL_WIDTH = 27
_GRID_COLUMN_WIDTH = 14


def render(report: Report, *, width: int, colour: bool) -> str:
    return to_text(_blocks(report, width), width=width, colour=colour)


def to_text(blocks: Iterator[RenderableType], *, width: int, colour: bool) -> str:
    """Nothing is read as markup. Only `line`s are wrapped, and only on a terminal: a log must stay searchable."""
    output = io.StringIO()
    console = Console(
        file=output,
        width=max(width, 60) if colour else _UNWRAPPED,
        color_system="standard" if colour else None,
        markup=False,
        emoji=False,
        highlight=False,
        legacy_windows=False,
    )
    for block in blocks:
        console.print(block, soft_wrap=isinstance(block, str | Text))
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def line(text: str, style: str = "", indent: int = 2) -> RenderableType:
    return Padding(Text(printable(text), style), (0, 0, 0, indent), expand=False)


def heading(text: str, style: str = "bold") -> RenderableType:
    return Padding(Text(text, style), (1, 0, 0, 0), expand=False)


def _blocks(report: Report, width: int) -> Iterator[RenderableType]:
    view = view_of(report.receipt, report.losses, report.folder, _SPEND_ROWS_SHOWN)
    yield from _summary(view)
    yield from _heading(view.headings["findings"])
    for found in view.findings:
        yield from _finding(found)
    for notice in view.notices:
        yield heading(notice.title, "bold yellow")
        yield from map(line, notice.lines)
    yield from savings(view)
    for spend in view.spend:
        yield from _spend(spend)
    if view.more_costs:
        yield "\n" + printable(" ".join(view.more_costs))
    if view.providers:
        yield from _checks(view, width)
    yield from _heading(view.headings["notes"])
    yield from map(line, view.notes)
    yield line(view.credit, "dim")
    yield "\n" + printable(report.error or f"Report: {report.folder}")
    if not report.error:
        yield f"To send or print: {standalone_name(report.receipt)}, in that folder"


def savings(view: View) -> Iterator[RenderableType]:
    if view.savings:
        yield from _heading(view.headings["savings"])
    for index, saving in enumerate(view.savings):
        yield line(f"{saving.title}: {saving.amount} ({saving.scope})", "bold")
        if index < _TOLD_IN_FULL:
            yield from (line(saving.what, indent=5), *_pairs(saving.answers, indent=5))


def _summary(view: View) -> Iterator[RenderableType]:
    yield line(view.title, "bold", indent=0)
    if view.label:
        yield line(wording.SIMULATED, "bold magenta", indent=0)
    yield line(wording.in_a_line(view.facts), "dim", indent=0)
    yield Text(f"\n{view.headline}", "bold")
    for figure in view.figures:
        yield line(f"{figure.name}: {figure.value}. {figure.meaning}", "dim")
        yield from (line(str(remark), _TONES[remark.tone], indent=4) for remark in figure.remarks)
    yield from (line(text, "dim") for text in view.small_print)


def _heading(words: Heading) -> Iterator[RenderableType]:
    yield heading(words.title)
    if words.intro:
        yield line(words.intro, "dim")


def _pairs(pairs: Iterable[tuple[str, str]], indent: int = 2) -> Iterator[RenderableType]:
    return (line(f"{name}: {text}", indent=indent) for name, text in pairs)


def _finding(found: FindingView) -> Iterator[RenderableType]:
    in_full = found.number <= _TOLD_IN_FULL
    yield line(f"{found.number}. {found.title}: {found.measure} {found.amount}", f"bold {_TONES[found.tone]}")
    yield line(f"{found.scope} · {found.code}", "dim", indent=5)
    if in_full:
        yield line(found.what, indent=5)
        yield from _pairs(found.answers, indent=5)
        if found.command:
            # Never wrapped, so that it can be copied.
            yield Text(printable(f"       {found.command}"), "bold")
    shown = found.calls[: _CALLS_SHOWN if in_full else 1]
    for text, calls in Counter(f"{call.place}: {call.evidence}" for call in shown).items():
        yield line(text + (f" (×{calls})" if calls > 1 else ""), "dim", indent=5)
    if in_full and (more := found.beyond(len(shown))):
        yield line(more, "dim", indent=5)


def _spend(spend: SpendTable) -> Iterator[RenderableType]:
    yield heading(printable(spend.title))
    cost_width = max(len(row.cost) for row in spend.rows)
    for row in spend.rows:
        remark = row.remark and f"  [{row.remark}]"
        yield printable(f"  {row.cost:>{cost_width}}  {count(row.calls, 'call'):<10} {row.name}{remark}")
    if spend.caption:
        yield line(spend.caption, "dim")


def _checks(view: View, width: int) -> Iterator[RenderableType]:
    yield from _heading(view.headings["grid"])
    columns = max(_FEWEST_COLUMNS, (width - _GRID_LABEL_WIDTH) // _GRID_COLUMN_WIDTH)
    for start in range(0, len(view.grid.columns), columns):
        yield ""
        yield from _grid(view.grid, slice(start, start + columns))
    if view.grid.closed:
        yield from _heading(view.headings["closed"])
        yield from _pairs(view.grid.closed)
    yield from _heading(view.headings["providers"])
    for provider in view.providers:
        yield printable(f"  {provider.name}: spent {provider.spent} · {provider.summary}")
        yield from (line(speed, "dim", indent=4) for speed in provider.speed)


def _grid(grid: Grid, shown: slice) -> Iterator[Text]:
    rows = [
        ("surface", "bold", [(printable(column.name), "") for column in grid.columns[shown]]),
        *((row.id, "", [(str(cell), _STYLES[cell.state]) for cell in row.cells[shown]]) for row in grid.rows),
        ("surfaces watched", "bold", [(column.watched, "") for column in grid.columns[shown]]),
    ]
    columns = zip(*(cells for _, _, cells in rows), strict=True)
    widths = [max(_GRID_COLUMN_WIDTH - 1, *(len(text) for text, _ in column)) for column in columns]
    for label, style, cells in rows:
        padded = [(f"{text:<{width}} ", colour) for (text, colour), width in zip(cells, widths, strict=True)]
        yield Text.assemble(f"{label:<{_GRID_LABEL_WIDTH}}", *padded, style=style)
