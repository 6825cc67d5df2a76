"""What some calls cost, split by the kind of token that it paid for."""

from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from typing import Literal, get_args

from msgspec import Struct

from pytest_inferock.core.money import MILLION, ZERO
from pytest_inferock.records.call import Call, LineItem

# They do not overlap: `input` is uncached, and `output` is without reasoning. `other` is the rest of the cost: fees,
# and the difference between a provider's own charge and the rates, which can be negative.
Part = Literal["input", "cache_read", "cache_write", "output", "reasoning", "other"]
PARTS: tuple[Part, ...] = get_args(Part)

# By how a line item's kind starts. The first that fits decides.
_KINDS: dict[str, Part] = {
    "input": "input",
    "cache_write": "cache_write",
    "cache": "cache_read",
    "output_reasoning": "reasoning",
    "output": "output",
}


class Cost(Struct, kw_only=True):
    calls: int = 0
    # Their cost is unknown or only partly known, so `usd` is a lower bound.
    unknown_calls: int = 0
    usd: Decimal = ZERO
    # Of the tokens that had a rate: how many, and what they cost in millionths of a dollar.
    tokens: dict[Part, int] = {}
    micro_usd: dict[Part, Decimal] = {}

    @property
    def is_unknown(self) -> bool:
        """Nothing is known of it, so it must not be shown as zero."""
        return bool(self.unknown_calls) and not self.usd

    def parts(self) -> dict[Part, Decimal]:
        """They add up to `usd` exactly."""
        parts = {part: self.micro_usd.get(part, ZERO) / MILLION for part in PARTS}
        parts["other"] = self.usd - sum(parts.values())
        return parts

    def add(self, call: Call) -> None:
        self.calls += 1
        self.unknown_calls += not call.cost_is_whole
        if call.cost_usd is None:
            return
        self.usd += call.cost_usd
        if call.price is None or call.price.free_rule:
            return
        items = call.price.items
        if call.usage and call.usage.reasoning > 0:
            items = _with_reasoning(items, call.usage.reasoning)
        tokens, micro_usd = self.tokens, self.micro_usd
        for item in items:
            if item.quantity and (part := _part_of(item.kind)):
                tokens[part] = tokens.get(part, 0) + item.quantity
                micro_usd[part] = micro_usd.get(part, ZERO) + item.quantity * item.rate


def sum_costs(costs: Iterable[Cost]) -> Cost:
    total = Cost()
    for cost in costs:
        total.calls += cost.calls
        total.unknown_calls += cost.unknown_calls
        total.usd += cost.usd
        for part, tokens in cost.tokens.items():
            total.tokens[part] = total.tokens.get(part, 0) + tokens
            total.micro_usd[part] = total.micro_usd.get(part, ZERO) + cost.micro_usd[part]
    return total


@lru_cache(maxsize=256)
def _part_of(kind: str) -> Part | None:
    return next((part for start, part in _KINDS.items() if kind.startswith(start)), None)


def _with_reasoning(items: tuple[LineItem, ...], reasoning: int) -> tuple[LineItem, ...]:
    """Reasoning that has no rate of its own was billed as output."""
    reasoning -= sum([item.quantity for item in items if _part_of(item.kind) == "reasoning"])
    split = []
    for item in items:
        if reasoning > 0 and _part_of(item.kind) == "output":
            share = min(reasoning, item.quantity)
            reasoning -= share
            split += [
                LineItem("output_reasoning", share, item.rate),
                LineItem("output", item.quantity - share, item.rate),
            ]
        else:
            split.append(item)
    return tuple(split)
