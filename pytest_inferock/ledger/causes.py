"""Why the same work costs more or less than it did. The causes add up to the change."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Literal, get_args

from pytest_inferock.core.money import MILLION, ZERO
from pytest_inferock.ledger.cost_split import Cost, Part, sum_costs

# One thing changes at a time, in this order: the number of calls, the input tokens of a call, its output tokens, the
# share of input that is read from or written to a cache, the rates, and last the fees and a provider's own charges.
Cause = Literal["calls", "input", "output", "cache", "price", "other"]
CAUSES: tuple[Cause, ...] = get_args(Cause)
INPUT_PARTS: tuple[Part, ...] = ("input", "cache_read", "cache_write")
OUTPUT_PARTS: tuple[Part, ...] = ("output", "reasoning")

_PLACES = 12
# By provider and model.
ByModel = Mapping[tuple[str | None, ...], Cost]


def causes_of(before: ByModel, after: ByModel) -> dict[Cause, Decimal]:
    exact = dict.fromkeys(CAUSES, Fraction())
    change = ZERO
    for old, new in _pairs(before, after):
        if old != new:
            change += new.usd - old.usd
            for cause, amount in _split(old, new).items():
                exact[cause] += amount
    causes = {cause: Decimal(round(amount * 10**_PLACES)).scaleb(-_PLACES) for cause, amount in exact.items()}
    # What rounding left goes to the largest, so that it never shows as a cause of its own.
    causes[max(causes, key=lambda cause: abs(causes[cause]))] += change - sum(causes.values())
    return causes


def tokens_of(cost: Cost, parts: tuple[Part, ...]) -> int:
    return sum(cost.tokens.get(part, 0) for part in parts)


def _pairs(before: ByModel, after: ByModel) -> Iterator[tuple[Cost, Cost]]:
    """Each model is compared with itself, unless calls moved between models. Those are compared as one."""
    pairs = [(before.get(model, Cost()), after.get(model, Cost())) for model in {*before, *after}]
    if any(new.calls > old.calls for old, new in pairs) and any(new.calls < old.calls for old, new in pairs):
        moved = [(old, new) for old, new in pairs if old.calls != new.calls]
        yield sum_costs(old for old, _ in moved), sum_costs(new for _, new in moved)
        pairs = [(old, new) for old, new in pairs if old.calls == new.calls]
    yield from pairs


def _split(old: Cost, new: Cost) -> dict[Cause, Fraction]:
    if not (old.calls and new.calls):
        return {"calls": Fraction(new.usd - old.usd)}
    scale = Fraction(new.calls, old.calls)
    old_in, new_in = _paid(old, INPUT_PARTS), _paid(new, INPUT_PARTS)
    old_out, new_out = _paid(old, OUTPUT_PARTS), _paid(new, OUTPUT_PARTS)
    # The new tokens at the old average rate, or at their own where there were none before.
    more_in = _rate(old, INPUT_PARTS) * tokens_of(new, INPUT_PARTS) if tokens_of(old, INPUT_PARTS) else new_in
    more_out = _rate(old, OUTPUT_PARTS) * tokens_of(new, OUTPUT_PARTS) if tokens_of(old, OUTPUT_PARTS) else new_out
    cached_anew = sum(_old_rate(old, new, part) * new.tokens.get(part, 0) for part in INPUT_PARTS)
    return {
        "calls": Fraction(old.usd) * (scale - 1),
        "input": more_in - old_in * scale,
        "output": more_out - old_out * scale,
        "cache": cached_anew - more_in,
        "price": new_in + new_out - cached_anew - more_out,
        "other": Fraction(new.parts()["other"]) - Fraction(old.parts()["other"]) * scale,
    }


def _paid(cost: Cost, parts: tuple[Part, ...]) -> Fraction:
    return Fraction(sum((cost.micro_usd.get(part, ZERO) for part in parts), ZERO) / MILLION)


def _rate(cost: Cost, parts: tuple[Part, ...]) -> Fraction:
    return _paid(cost, parts) / (tokens_of(cost, parts) or 1)


def _old_rate(old: Cost, new: Cost, part: Part) -> Fraction:
    """A rate that was not used before is taken to have moved as the plain input rate did."""
    if part in old.tokens:
        return _rate(old, (part,))
    was, now = _rate(old, ("input",)), _rate(new, ("input",))
    return _rate(new, (part,)) * (was / now if "input" in old.tokens and now else 1)
