"""What an export says was used and billed."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from decimal import Context, Decimal
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from pytest_inferock.core.money import ZERO
from pytest_inferock.grading.charge import TOLERANCE
from pytest_inferock.reconcile.model import TokenClass

Tokens = dict[TokenClass, int]

MEDIA = re.compile(r"(?i)audio|image|video|speech|tts|transcri|realtime|live|banana|omni")
SCOPES = ("api_key", "api_key_id", "project_id", "workspace", "workspace_id")
# Qualifiers: a row with a rate of its own for long prompts, and one that only says how long they were.
LONG_RATE = "long"
OVER_200K = "200k-1m"
# One count that is this much of another is taken to be of the same traffic.
NEARLY_ALL = Decimal("0.9")
FINEST = Decimal("1e-12")
# A spreadsheet keeps 15 digits. Anything after them is binary noise, as in 0.30000000000000004.
_SPREADSHEET = Context(prec=15)


class Amount(Struct, frozen=True, gc=False):
    """Dollars as stated, and the least and most that they can have been before the export rounded them."""

    usd: Decimal = ZERO
    low: Decimal = ZERO
    high: Decimal = ZERO

    @classmethod
    def stated(cls, usd: Decimal, places: int) -> "Amount":
        """Rounded to its last digit, or to `places` decimals if it has fewer."""
        if int(usd.as_tuple().exponent) < -12:
            if (short := _SPREADSHEET.plus(usd)) != usd and int(short.normalize().as_tuple().exponent) > -12:
                return cls.stated(short.normalize(), places)
            usd = Decimal(f"{usd:.12f}")
        last = int(usd.as_tuple().exponent)
        half = Decimal(5).scaleb((last if last > 0 and usd else min(last, -places)) - 1)
        return cls(usd, max(usd - half, ZERO), usd + half)

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.usd + other.usd, self.low + other.low, self.high + other.high)

    def allows(self, usd: Decimal) -> bool:
        return self.low <= usd <= self.high

    def is_over(self, due: Decimal) -> bool:
        """By more than the tolerance, however it was rounded."""
        return self.low > due * (1 + TOLERANCE)

    def is_under(self, due: Decimal) -> bool:
        return self.high < due * (1 - TOLERANCE)


class Figures(Struct, kw_only=True, omit_defaults=True):
    requests: int | None = None
    # A cache class that the export does not split off is left out, and counted in `input`.
    tokens: Tokens | None = None
    # Under "other" where the export gives no class.
    amounts: dict[TokenClass, Amount] | None = None
    # Given back in rows of their own, and already taken off the amounts.
    credit_usd: Decimal = ZERO
    discount_usd: Decimal = ZERO
    # Why the amounts can support no claim.
    doubt: str | None = None
    # The keys, projects and workspaces that the rows name, as "column=value".
    scopes: frozenset[str] = frozenset()
    # The tiers, regions and other words in the rows that may change the price.
    qualifiers: frozenset[str] = frozenset()
    # A row is of audio, images or video, whose rates are not the model's rates for text.
    has_media: bool = False

    @property
    def total(self) -> Amount | None:
        return None if self.amounts is None else sum(self.amounts.values(), Amount())

    @property
    def usd(self) -> Decimal:
        """Zero where the export states no amount."""
        return (self.total or Amount()).usd

    @property
    def reductions_usd(self) -> Decimal:
        return self.credit_usd + self.discount_usd

    def doubting(self, doubt: str | None) -> "Figures":
        return replace(self, doubt=self.doubt or doubt)

    def __iadd__(self, other: "Figures") -> "Figures":
        """A count that either side lacks is unknown for the sum."""
        self.requests = None if self.requests is None or other.requests is None else self.requests + other.requests
        if self.tokens is None or other.tokens is None:
            self.tokens = None
        else:
            add_each(self.tokens, other.tokens)
        if other.amounts is not None:
            self.amounts = add_each(self.amounts or {}, other.amounts)
        self.credit_usd += other.credit_usd
        self.discount_usd += other.discount_usd
        self.qualifiers |= other.qualifiers
        self.doubt = self.doubt or other.doubt
        self.scopes |= other.scopes
        self.has_media |= other.has_media
        return self


def sides(tokens: Tokens) -> tuple[int, int]:
    """All input, and all output."""
    return sum(tokens.values()) - tokens["output"], tokens["output"]


def name_the_same_keys(one: Iterable[str], other: Iterable[str]) -> bool:
    """Of two exports' `scopes`. As many keys need not be the same ones."""
    return any(column.startswith("api_key") and these == those for column, these, those in _by_column(one, other))


def name_other_traffic(one: Iterable[str], other: Iterable[str]) -> bool:
    """Whether two exports' `scopes` have no key, or no project or workspace, in common."""
    return any(these.isdisjoint(those) for _, these, those in _by_column(one, other))


def _by_column(*scopes: Iterable[str]) -> Iterator[tuple[str, set[str], set[str]]]:
    for column in SCOPES:
        these, those = ({scope for scope in each if scope.startswith(f"{column}=")} for each in scopes)
        if these and those:
            yield column, these, those


Name = TypeVar("Name")
Value = TypeVar("Value", int, Decimal, Amount, Figures)


def add_each(totals: dict[Name, Value], more: dict[Name, Value]) -> dict[Name, Value]:
    for name, value in more.items():
        if name in totals:
            totals[name] += value
        else:
            totals[name] = value
    return totals


class Row(Struct, kw_only=True):
    # In the provider's billing time zone.
    start: datetime
    # None where rows are whole days.
    end: datetime | None = None
    model: str = ""
    # None for an idle period, which only shows what the export covers.
    figures: Figures | None = None
    # The provider's id, where the row is one call.
    call_id: str | None = None
    # Part of the call's amount is a fee that its recorded price may lack.
    has_fees: bool = False
    # A row that names its call needs no date. It is shown on its call's day, or else on the day it was read.
    is_dated: bool = True
