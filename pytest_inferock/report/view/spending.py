"""Where the money went, and what the customer could have saved."""

from dataclasses import dataclass
from typing import NamedTuple

from pytest_inferock.core.money import usd, usd_column
from pytest_inferock.core.text import count
from pytest_inferock.ledger.model import Receipt, Spend, Totals, WasteKind
from pytest_inferock.ledger.tally import sum_spend
from pytest_inferock.providers.registry import TITLES
from pytest_inferock.report import wording

ROWS_SHOWN = 15
AVOIDABLE_INTRO = "Yours to save, by asking differently. It is part of what was spent, and no fault of the provider's."
_SAVING_TITLES: dict[WasteKind, str] = {
    "uncached_prefix": "The same text sent again without the cache",
    "unread_cache_write": "Paid to cache text that was never reused",
    "repeated_request": "The same request paid for again",
    "cut_at_own_limit": "Replies cut off by your own limit",
}


class SpendRow(NamedTuple):
    name: str
    calls: int
    cost: str
    # Of the dearest row's cost, from 0 to 1.
    share: float
    # Its mocked cost and its signals, if it has any.
    remark: str


@dataclass(frozen=True)
class SpendTable:
    by: str
    rows: list[SpendRow]
    caption: str

    @property
    def title(self) -> str:
        return f"Cost by {self.by}"


@dataclass(frozen=True)
class Saving:
    title: str
    amount: str
    what: str
    scope: str
    answers: list[tuple[str, str]]


def spend_table(by: str, rows: list[Spend], totals: Totals, most: int = ROWS_SHOWN) -> SpendTable:
    """`rows` are dearest first. The rest, and calls in none, get a row each, so the column adds up."""
    shown = rows if len(rows) <= most + 1 else [*rows[:most], sum_spend("(all others)", rows[most:])]
    if calls := totals.calls - (named := sum_spend("", rows)).calls:
        rest = {key: getattr(totals, key) - getattr(named, key) for key in ("spent_usd", "mocked_usd", "signals")}
        shown = [*shown, Spend(name=f"(no {by})", calls=calls, lower_bound=totals.lower_bound, **rest)]
    write, dearest = usd_column(row.spent_usd for row in shown), max((row.spent_usd for row in shown), default=0)
    return SpendTable(
        by,
        [
            SpendRow(row.name, row.calls, wording.cost(row, write), float(row.spent_usd / (dearest or 1)), _remark(row))
            for row in shown
        ],
        "Calls with no known cost add nothing to these amounts." if any(row.lower_bound for row in shown) else "",
    )


def _remark(row: Spend) -> str:
    said = (row.signals and count(row.signals, "signal"), row.mocked_usd and f"mocked: {usd(row.mocked_usd)}")
    return ", ".join(part for part in said if part)


def savings(receipt: Receipt) -> list[Saving]:
    write = usd_column(item.usd for item in receipt.avoidable)
    return [
        Saving(
            _SAVING_TITLES[item.kind],
            write(item.usd) if item.usd else "not counted",
            str(item.what),
            ", ".join(filter(None, (TITLES[item.provider], item.model, count(item.calls, "call")))),
            [
                ("How much", str(item.arithmetic)),
                *([("Where", wording.some(item.where, "; "))] if item.where else []),
                ("Next step", str(item.change)),
            ],
        )
        for item in receipt.avoidable
    ]
