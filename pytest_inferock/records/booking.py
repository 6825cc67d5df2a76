"""Turns a call's signals into amounts. The only place that does, so that loss can never pass cost."""

from collections.abc import Iterable
from decimal import Decimal

from msgspec.structs import replace

from pytest_inferock.core.money import PRICING_UNKNOWN, ZERO, digits, exact_usd
from pytest_inferock.records.call import Call
from pytest_inferock.records.signal import Grade, Signal


def book(call: Call, signals: Iterable[Signal]) -> Call:
    """The call with these signals, each given its amount, grade and trace. Booking twice changes nothing."""
    remaining = possible = call.cost_usd
    booked = []
    for item in sorted(signals, key=_precedence):
        if item.booking in ("time", "triage"):
            grade: Grade = "unrecognized_loss" if item.time_loss_ms else "triage_only"
            booked.append(replace(item, grade=grade, money_loss_usd=ZERO, trace=item.basis))
        elif item.booking == "possible":
            # These come last, so they share only what no proven loss has taken.
            share = None
            if possible is not None and remaining is not None:
                possible = min(possible, remaining)
                share = possible if item.claim_usd is None else max(ZERO, min(item.claim_usd, possible))
                possible -= share
            trace = _possible_trace(call, item, share)
            booked.append(replace(item, grade="triage_only", money_loss_usd=ZERO, possible_loss_usd=share, trace=trace))
        elif remaining is None or (item.booking == "delta" and item.claim_usd is None):
            why = PRICING_UNKNOWN if call.usage else "the call reported no usage, so its cost is unknown"
            grade = "pricing_unknown" if call.usage else "triage_only"
            booked.append(replace(item, grade=grade, money_loss_usd=None, trace=why))
        else:
            amount = remaining if item.claim_usd is None else max(ZERO, min(item.claim_usd, remaining))
            remaining -= amount
            booked.append(replace(item, grade=_grade(item), money_loss_usd=amount, trace=_trace(call, item, amount)))
    return replace(call, signals=tuple(booked))


def cost_trace(call: Call) -> str:
    """How a priced call's cost comes about."""
    if call.charge:
        less = f", less {exact_usd(call.charge.credited_usd)} credited" if call.charge.credited_usd else ""
        return f"the provider's own charge ({call.charge.source}){less}"
    if call.price is None:
        return "nothing billed"
    if call.price.free_rule:
        return f"free: {call.price.free_rule}"
    terms = " + ".join(f"{item.quantity:,} {item.kind} × ${digits(item.rate)}/M" for item in call.price.items)
    return f"{terms} ({call.price.source}{', ' + call.price.tier if call.price.tier else ''})"


def _precedence(item: Signal) -> tuple[int, bool, bool, str]:
    # Deltas take their share first; the first floor takes the rest, and any other floor finds nothing left.
    rank = {"delta": 0, "floor": 1}.get(item.booking, 2)
    return (rank, item.recognized_by is None, item.derived, item.code)


def _grade(item: Signal) -> Grade:
    return "refundable_candidate" if item.recognized_by or item.surface == "output_integrity" else "unrecognized_loss"


def _possible_trace(call: Call, item: Signal, share: Decimal | None) -> str:
    if not share:
        return item.basis
    if item.claim_usd is not None:
        return f"possible loss: {exact_usd(share)}, from {item.basis}"
    return f"possible loss: {exact_usd(share)} of the call's cost = {cost_trace(call)}"


def _trace(call: Call, item: Signal, amount: Decimal) -> str:
    cost = call.cost_usd or ZERO
    if item.booking == "delta":
        bound = "" if amount == item.claim_usd else f"; bounded by the call's cost to {exact_usd(amount)}"
        return f"delta: {item.basis}{bound}"
    rest = "" if amount == cost else f"; {exact_usd(cost - amount)} of it is booked under another signal"
    return f"floor: the call's cost of {exact_usd(cost)} = {cost_trace(call)}{rest}"
