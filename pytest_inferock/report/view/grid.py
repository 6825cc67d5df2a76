"""The 13 rows by provider, and why any could not be checked."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from pytest_inferock.core.text import count
from pytest_inferock.ledger.coverage import NOTHING_DELIVERED
from pytest_inferock.ledger.model import ProviderReceipt, Receipt, State, SurfaceRow
from pytest_inferock.providers.registry import TITLES
from pytest_inferock.records.surfaces import SURFACES, Surface
from pytest_inferock.report import wording

INTRO = (
    "A surface is one kind of fault. watched-clean: checked, and nothing found. signal: something was found. "
    "not-openable: could not be checked. The last two rows apply only to their maker's models."
)
# Past this, the runs of one provider share a column.
_MOST_COLUMNS = 6
_WORST_FIRST: tuple[State, ...] = ("signal", "watched-clean", "not-openable")


class Column(NamedTuple):
    name: str
    # Such as "12/13".
    watched: str
    # Such as "30 runs", if it holds several.
    runs: str


class Cell(NamedTuple):
    state: State
    label: str
    # Such as "in 29 of 30 runs", if its runs differ.
    share: str

    def __str__(self) -> str:
        return f"{self.label} {self.share}".strip()


@dataclass(frozen=True)
class Row:
    id: Surface
    name: str
    about: str
    cells: list[Cell]
    # Pairs of providers and what was checked for them.
    checked: list[tuple[str, str]]


@dataclass(frozen=True)
class Grid:
    columns: list[Column]
    rows: list[Row]
    # Pairs of a row, with its providers, and why it is not-openable. A row that can never apply has none.
    closed: list[tuple[str, str]]


def grid(receipt: Receipt) -> Grid:
    named = [(wording.section_name(receipt, section), section) for section in receipt.providers]
    if len(named) > _MOST_COLUMNS:
        named = [(TITLES[section.provider], section) for section in receipt.providers]
    columns: defaultdict[str, list[ProviderReceipt]] = defaultdict(list)
    for name, section in named:
        columns[name].append(section)
    rows = [
        Row(
            surface,
            *wording.SURFACE_TITLES[surface],
            [_cell([section.row(surface) for section in sections]) for sections in columns.values()],
            _checked((name, section.row(surface)) for name, section in named),
        )
        for surface in SURFACES
    ]
    heads = [
        Column(
            name,
            f"{sum(row.cells[index].state != 'not-openable' for row in rows)}/{len(SURFACES)}",
            count(len(sections), "run") if len(sections) > 1 else "",
        )
        for index, (name, sections) in enumerate(columns.items())
    ]
    return Grid(heads, rows, _closed(named))


def _full_name(surface: Surface) -> str:
    """The terminal's grid has room only for ids, and a page's only for names."""
    return f"{wording.SURFACE_TITLES[surface][0]} ({surface})"


def _cell(rows: list[SurfaceRow]) -> Cell:
    states = [row.state for row in rows]
    state = min(states, key=_WORST_FIRST.index)
    label = f"signal ({sum(row.signals for row in rows):,})" if state == "signal" else state
    return Cell(state, label, f"in {states.count(state)} of {len(rows)} runs" if len(set(states)) > 1 else "")


def _checked(rows: Iterable[tuple[str, SurfaceRow]]) -> list[tuple[str, str]]:
    names: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for name, row in rows:
        if row.applies:
            names[row.reason][name] = None
    return [(", ".join(same), reason) for reason, same in names.items()]


def _closed(named: list[tuple[str, ProviderReceipt]]) -> list[tuple[str, str]]:
    names: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for name, section in named:
        for row in section.surfaces:
            if row.state == "not-openable" and row.applies:
                # With nothing delivered, one reason closes every row.
                rows = "Every other row" if NOTHING_DELIVERED in row.reason_codes else _full_name(row.id)
                names[rows, row.reason][name] = None
    return [(f"{rows} on {', '.join(same)}", reason) for (rows, reason), same in names.items()]
