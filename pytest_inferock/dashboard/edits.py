"""The assumptions that were edited in the dashboard. Only those are kept, so the rest follow pyproject.toml."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal

import msgspec

from pytest_inferock.core.settings import Assumptions
from pytest_inferock.core.validation import WrongValue, validated
from pytest_inferock.store.store import Store

RATE = "hourly_rate_usd"
LABELS = {
    RATE: "Value of an hour",
    "interactive_ms": "Interactive",
    "interactive_reasoning_ms": "Interactive, reasoning",
    "batch_ms": "Batch",
    "batch_reasoning_ms": "Batch, reasoning",
    "ms_per_output_token": "Added per output token",
}
_DOCUMENT = ("dashboard", "assumptions")

# By the names in LABELS.
Values = dict[str, Decimal]


class _Stored(msgspec.Struct, omit_defaults=True):
    """A part of Assumptions. Earlier releases stored the whole."""

    hourly_rate_usd: Decimal | None = None
    thresholds: dict[str, int] = {}


@dataclass(frozen=True)
class _Typed:
    number: str

    def __post_init__(self) -> None:
        # A comma or a leading zero means different amounts to different people.
        if not re.fullmatch(r"(0|[1-9][0-9]*)(\.[0-9]+)?", self.number):
            raise WrongValue("must be a number from 0 up, with no comma and no leading zero, such as 92.50 or 500")


def parse(name: str, typed: str) -> Decimal:
    """Raises a ValueError whose words follow the field's label."""
    try:
        number = validated(_Typed, {"number": typed.removeprefix("$") if name == RATE else typed}).number
        table = {RATE: number} if name == RATE else {"thresholds": {name: number}}
        return values_of(validated(Assumptions, table, strict=False))[name]
    except ValueError as error:
        # It starts with the key's name in pyproject.toml.
        raise ValueError(str(error).partition(" ")[2]) from None


def values_of(assumptions: Assumptions) -> Values:
    return {name: Decimal(getattr(assumptions if name == RATE else assumptions.thresholds, name)) for name in LABELS}


def load(store: Store) -> Values:
    stored = msgspec.json.decode(store.document(*_DOCUMENT) or b"null", type=_Stored | None) or _Stored()
    found = {RATE: stored.hourly_rate_usd, **stored.thresholds}
    return {name: Decimal(value) for name in LABELS if (value := found.get(name)) is not None}


def save(store: Store, edits: Values) -> None:
    store.put_document(*_DOCUMENT, _Stored(edits.get(RATE), _thresholds(edits)))


def applied(edits: Values, own: Assumptions) -> Assumptions:
    thresholds = replace(own.thresholds, **_thresholds(edits))
    return replace(own, hourly_rate_usd=edits.get(RATE, own.hourly_rate_usd), thresholds=thresholds)


def _thresholds(edits: Values) -> dict[str, int]:
    return {name: int(value) for name, value in edits.items() if name != RATE}
