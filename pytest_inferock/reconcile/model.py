"""The result of a reconciliation: what the store keeps, every renderer shows, and reconciliation.json holds."""

from datetime import date, datetime
from decimal import Decimal
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from pytest_inferock.core.money import ZERO
from pytest_inferock.core.names import Provider
from pytest_inferock.store.store import Store

SCHEMA_VERSION = 1
DOCUMENT_KIND = "reconciliation"

Verdict = Literal["overcharged", "undercharged", "differs", "unproven", "unseen", "unbilled", "matched"]
# In the order of showing.
VERDICT_TITLES: dict[Verdict, str] = {
    "overcharged": "Overcharged",
    "undercharged": "Undercharged",
    "differs": "Differs, no claim",
    "unproven": "Proves nothing",
    "unseen": "Billed, not seen here",
    "unbilled": "Recorded, not in the export",
    "matched": "Matched",
}
_SETTLED: tuple[Verdict, ...] = ("overcharged", "undercharged", "differs", "matched")

# The classes do not overlap: `input` is uncached input. `other` holds fees, and amounts that an export does not split.
TokenClass = Literal["input", "cache_read", "cache_write", "output", "other"]
CLASS_TITLES: dict[TokenClass, str] = {
    "input": "uncached input",
    "cache_read": "cache read",
    "cache_write": "cache write",
    "output": "output",
    "other": "other",
}
SURCHARGES = "a faster tier, a region, long prompts or a longer cache lifetime"

# A provider, its billing day and a model.
Place = tuple[Provider, date, str]


class Owed(NamedTuple):
    place: Place
    # The reconciliation that names the calls. None where they are all of that day and model.
    named_by: str | None = None


class Relisted(Struct):
    """The calls of an overcharge that a later export names, as they were charged before it."""

    calls: int = 0
    billed_usd: Decimal = ZERO
    excess_usd: Decimal = ZERO


class ClassFigures(Struct, kw_only=True):
    """One token class, as billed and as recorded. None is unknown, never zero."""

    token_class: TokenClass
    billed_tokens: int | None
    recorded_tokens: int | None
    billed_usd: Decimal | None
    expected_usd: Decimal | None
    # By more than the export's rounding.
    differs: bool


class RateCheck(Struct, kw_only=True):
    """The export's own tokens at the dated price, against its own dollars."""

    # At the standard rates, and the most that any tier, region or context length explains.
    standard_usd: Decimal
    most_usd: Decimal
    # Where the rates are from.
    source: str
    # How any excess comes about, a sentence for each part of it.
    arithmetic: list[str] = []


class Line(Struct, kw_only=True):
    """One model's day or, where the export names calls, those of its calls that share a verdict and a reason."""

    provider: Provider
    # In `zone`. The first day, where an export's rows span several.
    day: date
    zone: str
    model: str
    verdict: Verdict
    # Why, as a sentence.
    reason: str
    billed_requests: int | None
    recorded_calls: int
    # None where the export holds no cost, or a recorded call has no price.
    billed_usd: Decimal | None
    expected_usd: Decimal | None
    # Proven and not yet credited, and so zero on most verdicts. Negative for an undercharge.
    overcharge_usd: Decimal = ZERO
    # The rest of the overcharge, which credits of that day or later have made good.
    credited_usd: Decimal = ZERO
    # The later reconciliation that changed that amount.
    credited_by: str | None = None
    # The credits that the export lists for this day and model.
    credit_usd: Decimal = ZERO
    # Billed beyond the recorded calls. Not a loss: other traffic may share the key.
    unseen_usd: Decimal = ZERO
    classes: list[ClassFigures] = []
    # Set where the recorded calls could not settle the amount, and its rates were checked instead.
    rates: RateCheck | None = None
    # The keys, projects and workspaces that the rows name, as "column=hash".
    scopes: list[str] = []
    # The reconciliation that took this line's place. Its amount is then no longer claimed.
    replaced_by: str | None = None

    @property
    def is_checked(self) -> bool:
        return self.billed_usd is not None and (self.rates is not None or self.verdict in _SETTLED)

    @property
    def is_claimed(self) -> bool:
        return self.is_standing and self.overcharge_usd > 0

    @property
    def is_standing(self) -> bool:
        """An overcharge that was not replaced. It may have been credited."""
        return self.verdict == "overcharged" and not self.replaced_by

    @property
    def excess_usd(self) -> Decimal:
        """The overcharge before credits."""
        return self.overcharge_usd + self.credited_usd

    @property
    def place(self) -> Place:
        return self.provider, self.day, self.model

    @property
    def billed_tokens(self) -> int:
        return sum(row.billed_tokens or 0 for row in self.classes)

    @property
    def recorded_tokens(self) -> int:
        return sum(row.recorded_tokens or 0 for row in self.classes)


class Totals(Struct, kw_only=True):
    billed_usd: Decimal = ZERO
    expected_usd: Decimal = ZERO
    overcharged_usd: Decimal = ZERO
    undercharged_usd: Decimal = ZERO
    unseen_usd: Decimal = ZERO
    # All credits and discounts in the exports.
    credits_usd: Decimal = ZERO
    recorded_calls: int = 0
    # Recorded calls whose charge the export proves, and the cache exposure that this removes.
    proven_calls: int = 0
    settled_exposure_usd: Decimal = ZERO
    lines: dict[Verdict, int] = {}


class ExportFile(Struct, kw_only=True):
    name: str
    # Such as "OpenAI costs (CSV)".
    format: str
    provider: Provider
    rows: int
    sha256: str


class Reconciliation(Struct, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    # The same for the same files, so that importing them again replaces this one.
    id: str
    reconciled_at: datetime
    files: list[ExportFile]
    totals: Totals
    # By verdict, then day and model.
    lines: list[Line]
    notes: list[str]

    @property
    def replaced_by(self) -> list[str]:
        """The later reconciliations that took the place of any of its lines."""
        return sorted({line.replaced_by for line in self.lines if line.replaced_by})

    @property
    def claimed_usd(self) -> dict[Provider, Decimal]:
        """What still stands, for each provider that owes any."""
        owed: dict[Provider, Decimal] = {}
        for line in (line for line in self.lines if line.is_claimed):
            owed[line.provider] = owed.get(line.provider, ZERO) + line.overcharge_usd
        return owed

    @property
    def checked_usd(self) -> Decimal | None:
        """The part of the billed amount that was checked. None if no amount was."""
        checked = [line.billed_usd or ZERO for line in self.lines if line.is_checked]
        return sum(checked, ZERO) if checked else None

    @property
    def recorded_share(self) -> Decimal | None:
        """The part of the exports' tokens that the recorded calls make up. None if they count no tokens."""
        billed = sum(line.billed_tokens for line in self.lines)
        recorded = sum(min(line.recorded_tokens, line.billed_tokens) for line in self.lines)
        return Decimal(recorded) / billed if billed else None


def stored_reconciliations(store: Store) -> list[Reconciliation]:
    """Newest first. Their files may overlap, so their totals must not be added."""
    found = [msgspec.json.decode(body, type=Reconciliation) for body in store.documents(DOCUMENT_KIND).values()]
    return sorted(found, key=lambda result: result.reconciled_at, reverse=True)
