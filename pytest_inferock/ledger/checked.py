"""Splits what was spent into dollars that were recounted, bounded and left unchecked."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from decimal import ROUND_DOWN, Decimal

from msgspec.structs import replace

from pytest_inferock.core.money import MILLION, ZERO
from pytest_inferock.ledger.model import Totals
from pytest_inferock.records.call import Call
from pytest_inferock.records.counts import Basis
from pytest_inferock.records.reason import Reason, reason

_REASONS_NAMED = 3
# A share of a charge is cut here, so that sums are exact in any order.
_SMALLEST = Decimal("1e-12")


class CheckedDollars:
    def __init__(self) -> None:
        self._usd: defaultdict[tuple[str | None, Basis], Decimal] = defaultdict(Decimal)

    def add_alike(self, calls: list[Call]) -> None:
        """Real calls with one model, outcome and `counts`."""
        first = calls[0]
        whole: Basis = "not_graded" if first.outcome == "delivered" else "unfinished"
        bases = first.counts or (whole, whole)
        paid = [call for call in calls if call.cost_usd]
        splits = [_priced([call for call in paid if not call.charge], *bases)]
        splits += [_charged(call, *bases) for call in paid if call.charge]
        for split in splits:
            for basis, amount in split.items():
                self._usd[first.model, basis] += amount

    def put_in(self, totals: Totals, validated: set[str | None]) -> Totals:
        """`validated` holds the models whose provisional recounts stand."""
        usd: defaultdict[str, Decimal] = defaultdict(Decimal)
        for (model, basis), amount in self._usd.items():
            usd[basis if basis != "provisional" else "recounted" if model in validated else "bounded"] += amount
        recounted, bounded = usd.pop("recounted", ZERO), usd.pop("bounded", ZERO)
        return replace(
            totals,
            recounted_usd=recounted,
            bounded_usd=bounded,
            unchecked_usd=totals.spent_usd - recounted - bounded,
            unchecked_by_reason=largest_first([usd]),
        )


def _priced(calls: list[Call], input_basis: Basis, output_basis: Basis) -> dict[Basis, Decimal]:
    """By the calls' line items."""
    # In millionths of a dollar.
    by_kind: defaultdict[str, Decimal] = defaultdict(Decimal)
    usd: defaultdict[Basis, Decimal] = defaultdict(Decimal)
    for call in calls:
        if not call.price:
            usd["no_rates"] += call.cost_usd or ZERO
            continue
        reasoning = call.usage.reasoning if call.usage else 0
        if reasoning and call.price.rate("output_reasoning") is not None:
            reasoning = 0
        for item in call.price.items:
            by_kind[item.kind] += item.quantity * item.rate
            if reasoning and item.kind == "output":
                moved = min(reasoning, item.quantity)
                reasoning -= moved
                by_kind["output"] -= moved * item.rate
                by_kind["output_reasoning"] += moved * item.rate
    for kind, millionths in by_kind.items():
        basis: Basis = "reasoning" if kind == "output_reasoning" else "fees"
        if kind.startswith(("input", "cache_")):
            basis = input_basis
        elif kind.startswith("output") and basis != "reasoning":
            basis = output_basis
        usd[basis] += millionths / MILLION
    return usd


def _charged(call: Call, input_basis: Basis, output_basis: Basis) -> dict[Basis, Decimal]:
    """A charge is shared out as its price would be."""
    cost, usd = call.cost_usd or ZERO, _priced([call], input_basis, output_basis)
    expected = sum(usd.values(), ZERO)
    if not expected:
        return {"no_rates": cost}
    shares = {basis: (amount * cost / expected).quantize(_SMALLEST, ROUND_DOWN) for basis, amount in usd.items()}
    shares[max(shares, key=shares.__getitem__)] += cost - sum(shares.values())
    return shares


def largest_first(parts: Iterable[Mapping[str, Decimal]]) -> dict[str, Decimal]:
    summed: defaultdict[str, Decimal] = defaultdict(Decimal)
    for part in parts:
        for why, amount in part.items():
            summed[why] += amount
    return {why: amount for why, amount in sorted(summed.items(), key=lambda item: (-item[1], item[0])) if amount}


def split_reasons(totals: Totals) -> list[Reason]:
    """The split, then the largest reasons for what is unchecked. Nothing, if nothing was spent."""
    if not totals.spent_usd:
        return []
    # A receipt from before the split has none of its fields.
    unchecked = totals.spent_usd - totals.recounted_usd - totals.bounded_usd
    split = reason(
        "checked.dollars", recounted_usd=totals.recounted_usd, bounded_usd=totals.bounded_usd, unchecked_usd=unchecked
    )
    largest = list(largest_first([totals.unchecked_by_reason]).items())[:_REASONS_NAMED]
    return [split, *(reason(f"unseen.{why}", amount_usd=amount) for why, amount in largest)]
