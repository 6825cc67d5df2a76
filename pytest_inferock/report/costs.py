"""Grouped costs as a terminal table, CSV or JSON."""

from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import TextIO

from rich.console import RenderableType
from rich.table import Table

from pytest_inferock.core.money import usd_column
from pytest_inferock.core.spreadsheet import Cell, write_csv
from pytest_inferock.core.text import count, printable
from pytest_inferock.ledger.cost_split import PARTS, Cost
from pytest_inferock.ledger.costs import LABEL_PREFIX, MOST_GROUPS, OVERFLOW, Costs, Group, sum_groups
from pytest_inferock.ledger.model import Receipt
from pytest_inferock.report import wording
from pytest_inferock.report.terminal import heading, line, savings
from pytest_inferock.report.view.figures import possible_bill, possible_loss
from pytest_inferock.report.view.whole import view_of

MOST_TABLE_ROWS = 200
# The receipt's notes that bear on an amount or on which calls were counted.
_NOTES = (
    *("note.unpriced", "note.ungraded", "note.underpriced", "note.unasked", "note.no_usage"),
    *("note.seen_twice", "note.serving", "note.unknown_transport", "watch."),
)


def as_json(costs: Costs) -> list[dict[str, object]]:
    return [
        {"group": dict(zip(costs.by, group.key, strict=True)), **_figures(group, costs.receipt)}
        for group in costs.groups
    ]


def as_csv(costs: Costs, file: TextIO) -> None:
    columns = _figures(Group(key=()), costs.receipt)
    write_csv(file, [[*(LABEL_PREFIX + name if name in columns else name for name in costs.by), *columns]])
    write_csv(file, ([*group.key, *_figures(group, costs.receipt).values()] for group in costs.groups))


def caveats(costs: Costs) -> list[str]:
    """What a reader of the figures must know, in any format."""
    receipt = costs.receipt
    said = [f"Incomplete: {problem}" for problem in receipt.problems]
    said += [str(note) for note in receipt.note_codes if note.code.startswith(_NOTES)]
    if unknown := sum(group.mocked.unknown_calls for group in costs.groups):
        said.append(f"{count(unknown, 'mocked call')} had no price or no usage, so the mocked cost is a lower bound.")
    if costs.overflowed:
        said.append(f"There are over {MOST_GROUPS:,} groups. Those that came later are summed as {OVERFLOW}.")
    if not costs.groups:
        said.append("There is no call to show. `inferock history` lists the runs. A period leaves out audits.")
    return said


def avoidable(group: Group, write: Callable[[Decimal], str]) -> str:
    """A zero is put in words, as a money loss is."""
    if group.avoidable_usd:
        return write(group.avoidable_usd)
    if group.spent.is_unknown:
        return "unknown"
    if not group.asked_calls:
        return wording.NOT_CHECKED
    return "none found, part not checked" if group.asked_calls < group.usable_calls else "none found"


def blocks(costs: Costs) -> Iterator[RenderableType]:
    receipt, view = costs.receipt, view_of(costs.receipt)
    yield line(
        f"Costs by {', '.join(costs.by)}: {wording.subject(receipt)}, {wording.status(receipt)}", "bold", indent=0
    )
    if receipt.label:
        yield line(wording.SIMULATED, "bold magenta", indent=0)
    yield line(wording.in_a_line(view.facts), "dim", indent=0)
    if real := [group for group in costs.groups if group.spent.calls]:
        yield ""
        yield _table(costs.by, real, lambda group: group.spent, real=True)
    if mocked := [group for group in costs.groups if group.mocked.calls]:
        yield heading("Mocked or replayed: not spent, but what these calls would have cost")
        yield _table(costs.by, mocked, lambda group: group.mocked, real=False)
    yield from savings(view)
    warnings = possible_bill(receipt.totals, running=wording.is_running(receipt)) + possible_loss(receipt.totals)
    said = [*map(str, warnings), *caveats(costs)]
    if max(len(real), len(mocked)) > MOST_TABLE_ROWS:
        said.append(f"A table shows {MOST_TABLE_ROWS} groups; --format csv or json gives them all.")
    if said:
        yield ""
        yield from (line(caveat, "yellow", indent=0) for caveat in said)


def _figures(group: Group, receipt: Receipt) -> dict[str, Cell]:
    def amounts(cost: Cost, total: str, prefix: str) -> dict[str, Decimal | None]:
        known = {total: cost.usd} | {f"{prefix}{part}_usd": value for part, value in cost.parts().items()}
        return dict.fromkeys(known) if cost.is_unknown else dict(known)

    was_checked = group.asked_calls and not group.spent.is_unknown
    return {
        "calls": group.calls,
        **amounts(group.spent, "spent_usd", ""),
        "money_loss_usd": None if group.spent.is_unknown else group.money_loss_usd,
        "avoidable_usd": group.avoidable_usd if was_checked or group.avoidable_usd else None,
        "unknown_cost_calls": group.spent.unknown_calls,
        "mocked_calls": group.mocked.calls,
        **amounts(group.mocked, "mocked_usd", "mocked_"),
        "mocked_unknown_cost_calls": group.mocked.unknown_calls,
        "simulated": receipt.label is not None,
    }


def _table(by: tuple[str, ...], groups: list[Group], cost_of: Callable[[Group], Cost], *, real: bool) -> Table:
    shown, rest, blank = groups[:MOST_TABLE_ROWS], groups[MOST_TABLE_ROWS:], [""] * (len(by) - 1)
    if rest:
        shown.append(sum_groups(rest, (f"({count(len(rest), 'more group')})", *blank)))
    total = sum_groups(groups, ("total", *blank))
    parts = [part for part in PARTS if part != "other" or any(cost_of(group).parts()[part] for group in shown)]
    table = Table(box=None, pad_edge=False)
    for name in by:
        table.add_column(printable(name), overflow="fold")
    for name in ("calls", "spent" if real else "cost", *parts, *(("money loss", "avoidable") if real else ())):
        table.add_column(name.replace("_", " "), justify="right", no_wrap=True)

    rows = [(group, cost_of(group), cost_of(group).parts()) for group in (*shown, total)]
    writers = {part: usd_column(split[part] for _, _, split in rows) for part in parts}
    write_cost = usd_column(cost.usd for _, cost, _ in rows)
    write_loss = usd_column(group.money_loss_usd for group, _, _ in rows)
    write_saving = usd_column(group.avoidable_usd for group, _, _ in rows)
    for group, cost, split in rows:
        table.add_row(
            *("(none)" if value is None else printable(value) for value in group.key),
            f"{cost.calls:,}",
            wording.amount(cost.usd, lower_bound=bool(cost.unknown_calls), write=write_cost),
            *("–" if cost.is_unknown else write(split[part]) for part, write in writers.items()),
            *((wording.money_loss(group.totals, write_loss), avoidable(group, write_saving)) if real else ()),
            style="bold" if group is total else None,
        )
    return table
