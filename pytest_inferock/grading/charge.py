"""Compares a provider's own charge with the expected one. The charge comes from a reply, or later from an export."""

from decimal import Decimal

from msgspec.structs import replace

from pytest_inferock.core.money import ZERO, exact_usd
from pytest_inferock.records.booking import book, cost_trace
from pytest_inferock.records.call import Call, Charge
from pytest_inferock.records.signal import Signal, signal
from pytest_inferock.records.surfaces import Code

TOLERANCE = Decimal("0.03")
# Exports round to six places.
_ROUNDING_USD = Decimal("0.000001")
CHARGE_CODES: tuple[Code, ...] = ("CACHE_RATE_ANOMALY", "CHARGE_MISMATCH")
# The faults that a no-charge rule can cover.
_FREE_FAULTS: tuple[Code, ...] = ("REFUSAL_BILLED", "BILLED_EMPTY", "STREAM_TERMINATION")
_ONLY_BY_CHARGE = "a loss because it was charged against a no-charge rule"


def overcharge(call: Call, charge: Charge) -> Decimal:
    """How much of this charge was too much, before any credit. Zero where there is nothing sure to compare it with."""
    due = _amount_due(call, charge)
    if due is None:
        return ZERO
    excess = charge.billed_usd - due
    return excess if excess > max(due * TOLERANCE, _ROUNDING_USD) else ZERO


def with_charge(call: Call, charge: Charge) -> Call:
    """The call with this charge as its cost, in place of any earlier one."""
    price = call.price
    free_rule = price.free_rule if price and not price.doubt else None
    signals = [
        _uncharged(found) if free_rule and found.recognized_by == free_rule else found
        for found in call.signals
        if found.code not in CHARGE_CODES
    ]
    if excess := overcharge(call, charge):
        if free_rule and any(map(_takes_the_charge, signals)):
            signals = [_charged(found, free_rule) if _takes_the_charge(found) else found for found in signals]
        else:
            signals.append(_mismatch(call, charge, excess))
    checks = tuple(check for check in call.checks if check != "charge")
    charged = replace(
        call,
        charge=charge,
        cost_usd=charge.usd,
        checks=checks if _amount_due(call, charge) is None else (*checks, "charge"),
        exposure_usd=ZERO,
        reserved_usd=None,
        unpriced_reason=None,
        usage_partial=False,
    )
    return book(charged, signals)


def with_credit(call: Call, usd: Decimal) -> Call:
    """The call with this much of its overcharge given back, in place of any earlier credit."""
    if call.charge is None or call.charge.credited_usd == usd:
        return call
    return with_charge(call, replace(call.charge, usd=call.charge.billed_usd - usd, credited_usd=usd))


def _takes_the_charge(found: Signal) -> bool:
    """The fault that made the call free is the cause. Whoever brought it about, charging for it breaks the rule."""
    return found.booking == "floor" or (found.code in _FREE_FAULTS and found.liability != "customer")


def _charged(found: Signal, rule: str) -> Signal:
    if found.booking != "floor":
        found = replace(found, booking="floor", liability="provider", basis=_ONLY_BY_CHARGE, possible_loss_usd=ZERO)
    return replace(found, recognized_by=rule)


def _uncharged(found: Signal) -> Signal:
    if found.basis == _ONLY_BY_CHARGE:
        found = replace(found, booking="possible", liability="unknown", basis="")
    return replace(found, recognized_by=None)


def _amount_due(call: Call, charge: Charge) -> Decimal | None:
    """The price, where it is beyond doubt, or what the reply itself said that it cost: whichever is less."""
    known = (call.price.expected_usd if call.price and not call.price.doubt else None, charge.quoted_usd)
    return min((amount for amount in known if amount is not None), default=None)


def _mismatch(call: Call, charge: Charge, excess: Decimal) -> Signal:
    cached = call.usage is not None and call.usage.cache_read + call.usage.cache_write > 0
    charged, due = exact_usd(charge.billed_usd), exact_usd(charge.billed_usd - excess)
    if call.price and not call.price.doubt and call.price.expected_usd == charge.billed_usd - excess:
        formula = cost_trace(replace(call, charge=None))
        rule = call.price.free_rule or "the provider's own charge is above the rate that applied"
    else:
        formula, rule = "the cost that the reply stated", "the provider charged more than its own reply stated"
    which = "a call with cache tokens" if cached else "a call"
    left, back = excess - charge.credited_usd, exact_usd(charge.credited_usd)
    since, less = (f", and has since credited {back}", f" − {back} credited") if charge.credited_usd else ("", "")
    return signal(
        "CACHE_RATE_ANOMALY" if cached else "CHARGE_MISMATCH",
        "delta" if left else "triage",
        f"The provider charged {charged} for {which} that should cost {due}{since}.",
        claim_usd=left,
        basis=f"{charged} charged ({charge.source}) − {due} expected{less} = {exact_usd(left)}; expected: {formula}",
        recognized_by=rule if left else None,
    )
