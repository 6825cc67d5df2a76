"""A signal in plain words: what happened, how it is counted, whose fault it is and what to do."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pytest_inferock.ledger.model import Finding
from pytest_inferock.records.signal import Booking, Grade, Liability, Signal

OWNERS: dict[Liability, str] = {"provider": "the provider's", "customer": "yours", "unknown": "not known"}
_COUNTED: dict[Booking, str] = {
    "floor": "The whole cost of each call counts as lost (a “floor”).",
    "delta": "Only the overcharge counts as lost (a “delta”).",
    "time": "The extra wait counts as time lost, and no money.",
    "possible": "It is only a possible loss: it counts as spent, and not as money loss.",
    "triage": "No money or time counts as lost: it is shown for review (“triage”).",
}
_PROSPECTS: dict[Grade, str] = {
    "refundable_candidate": "A refund is worth asking for (a “refundable candidate”).",
    "unrecognized_loss": "No published rule promises a refund (an “unrecognized loss”).",
}


@dataclass(frozen=True)
class Explanation:
    title: str
    what: str
    counted: str
    fault: str
    next_step: str


def explain(found: Signal | Finding) -> Explanation:
    words = _table()[found.code] | _table().get(f"{found.code}-{found.booking}", {})
    counted = words.get("counted", _COUNTED[found.booking])
    if found.money_loss_usd:
        counted += " " + _PROSPECTS.get(found.grade, "")
    elif found.booking in ("floor", "delta", "possible") and not found.possible_loss_usd:
        counted = (
            "The amount is unknown until the model has a price."
            if found.grade == "pricing_unknown"
            else "No money counts as lost: the calls were free, mocked, of unknown cost, or counted in another finding."
        )
    fault = f"{OWNERS[found.liability].capitalize()}. {words.get(found.liability, '')}"
    return Explanation(words["title"], words["what"], counted.strip(), fault.strip(), words["next"])


def arithmetic(signal: Signal) -> str:
    """Its trace, without the name of its booking: `explain` says that in words."""
    return signal.trace.removeprefix(f"{signal.booking}: ")


@cache
def _table() -> dict[str, dict[str, str]]:
    return tomllib.loads((Path(__file__).parent / "data" / "signals.toml").read_text(encoding="utf-8"))
