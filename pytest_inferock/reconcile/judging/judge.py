"""Judges one model's day. An amount is evidence only if the token counts show that it is for the recorded calls."""

from decimal import Decimal
from math import gcd
from typing import Literal, NamedTuple

from pytest_inferock.core.encoding import digest
from pytest_inferock.core.money import PRICING_UNKNOWN, ZERO, exact_usd
from pytest_inferock.core.text import count
from pytest_inferock.grading.charge import TOLERANCE
from pytest_inferock.reconcile.exports.billers import OTHER_CHARGES, Key, place_of
from pytest_inferock.reconcile.exports.figures import Amount, Figures, sides
from pytest_inferock.reconcile.judging.billed import Billed
from pytest_inferock.reconcile.judging.buckets import Bucket
from pytest_inferock.reconcile.judging.recorded import RecordedTotals, tokens_like
from pytest_inferock.reconcile.model import CLASS_TITLES, ClassFigures, Line, RateCheck, TokenClass, Verdict

# Whose traffic the export's tokens are: exactly the recorded calls', more than theirs, less, or not stated.
Traffic = Literal["ours", "more", "less", "unknown"]

PERCENT = f"{TOLERANCE:.0%}"
UNSEEN = "No recorded call matches. Other traffic may share the key, so this is not a loss."
UNBILLED = "The export has no row for these calls: another account, a free tier, or an export that is not yet complete."
NEAR_MIDNIGHT = "calls near midnight may be billed on either day"
# Less than the input or the output of a call costs.
_EXACT = Decimal("0.000001")
_IN_EVERY_CALL: tuple[TokenClass, ...] = ("input", "output")


class Ruling(NamedTuple):
    verdict: Verdict
    reason: str
    overcharge_usd: Decimal = ZERO
    unseen_usd: Decimal = ZERO
    # What the export proves that the recorded calls were charged in all.
    charged_usd: Decimal | None = None
    # The excess is the price of calls that should have been free.
    is_waiver_ignored: bool = False
    rates: RateCheck | None = None


def judge(billed: Billed, bucket: Bucket, doubt: str | None) -> Ruling:
    """`doubt` is the caller's own reason, if any, why a difference would prove nothing."""
    figures, total = billed.figures, billed.figures.total
    if not bucket.calls:
        if bucket.may_arrive:
            return unproven(NEAR_MIDNIGHT)
        if figures.credit_usd and not figures.usd:
            return unproven("it is a credit")
        return Ruling("unseen", UNSEEN, unseen_usd=figures.usd)
    traffic = traffic_of(figures, bucket)
    doubt = _doubt(billed, bucket) or doubt
    if traffic == "more" and total and not doubt and _replies_overcharge(bucket, total):
        excess, rest = bucket.quoted_usd - bucket.expected_usd, max(total.usd - bucket.quoted_usd, ZERO)
        reason = f"The recorded calls' own replies state charges over {PERCENT} above their price."
        return Ruling("overcharged", reason, excess, rest, charged_usd=bucket.quoted_usd)
    if traffic == "more" and doubt and bucket.unknown_usage:
        return unproven(doubt)
    if traffic in ("more", "less"):
        return _other_traffic(figures, bucket, traffic)
    if total is None:
        return _tokens_only(figures, bucket, traffic)
    if not bucket.is_priced:
        return unproven(doubt or PRICING_UNKNOWN)
    if total.allows(bucket.expected_usd):
        return _agreeing(billed, bucket, total, traffic)
    if traffic == "unknown":
        return _amount_only(total.usd - bucket.expected_usd, figures)
    if doubt:
        return unproven(doubt)
    return _disagreeing(billed, bucket, total)


def make_line(key: Key, ruling: Ruling, figures: Figures, summed: RecordedTotals) -> Line:
    provider, day, model = place_of(key)
    return Line(
        provider=provider,
        day=day,
        zone=key[0].biller.zone_title,
        model=model,
        verdict=ruling.verdict,
        reason=ruling.reason,
        billed_requests=figures.requests,
        recorded_calls=summed.calls,
        billed_usd=None if figures.amounts is None else figures.usd,
        expected_usd=summed.expected_usd if summed.is_priced else None,
        overcharge_usd=ruling.overcharge_usd,
        unseen_usd=ruling.unseen_usd,
        classes=[] if model == OTHER_CHARGES else compare_classes(figures, summed),
        rates=ruling.rates,
        credit_usd=figures.credit_usd,
        scopes=sorted(f"{scope.partition('=')[0]}={digest(scope)[-12:]}" for scope in figures.scopes),
    )


def traffic_of(figures: Figures, bucket: Bucket) -> Traffic:
    if figures.tokens is None:
        return "unknown"
    billed, recorded, waived = sides(figures.tokens), sides(bucket.tokens), sides(bucket.waived.tokens)
    if figures.requests is not None and figures.requests > bucket.calls + bucket.rejected:
        return "more"
    # A provider may leave the calls that it does not charge for out of its counts.
    if billed in (recorded, (recorded[0] - waived[0], recorded[1] - waived[1])):
        return "ours"
    complete = not (bucket.may_leave or bucket.may_arrive or bucket.unknown_usage)
    # As many requests, and one side equal to the token: the other side is miscounted, not someone else's.
    if complete and figures.requests == bucket.calls and (billed[0] == recorded[0] or billed[1] == recorded[1]):
        return "ours"
    return "more" if billed[0] >= recorded[0] and billed[1] >= recorded[1] else "less"


def compare_classes(figures: Figures, summed: RecordedTotals) -> list[ClassFigures]:
    """Every class that either side has something in."""
    tokens = figures.tokens or {}
    recorded = tokens_like(summed.tokens, tokens) if tokens else summed.tokens
    amounts = figures.amounts if figures.amounts and "other" not in figures.amounts else None
    compared = []
    for name in CLASS_TITLES:
        amount = None if amounts is None else amounts.get(name, Amount())
        expected = summed.expected.get(name, ZERO) if summed.is_priced and "other" not in summed.expected else None
        if tokens.get(name) or recorded.get(name) or (amount and amount.usd):
            miscounted = name in tokens and tokens[name] != recorded[name]
            mispriced = amount is not None and expected is not None and not amount.allows(expected)
            compared.append(
                ClassFigures(
                    token_class=name,
                    billed_tokens=tokens.get(name),
                    recorded_tokens=recorded.get(name),
                    billed_usd=amount.usd if amount else None,
                    expected_usd=expected,
                    differs=miscounted or (mispriced and not figures.reductions_usd),
                )
            )
    return compared


def unproven(why: str) -> Ruling:
    return Ruling("unproven", f"No claim either way: {why}.")


def _doubt(billed: Billed, bucket: Bucket) -> str | None:
    if bucket.unknown_usage:
        return f"the usage of {count(bucket.unknown_usage, 'call')} is unknown"
    if bucket.unpriced:
        return PRICING_UNKNOWN
    if billed.figures.reductions_usd:
        return f"credits or discounts of {exact_usd(billed.figures.reductions_usd)} apply"
    if billed.may_be_credited:
        return "a credit that day names no model"
    if billed.is_paired and (bucket.may_leave or bucket.may_arrive):
        return f"{NEAR_MIDNIGHT}, and the two exports need not agree on which"
    return billed.figures.doubt or bucket.doubt


def _replies_overcharge(bucket: Bucket, total: Amount) -> bool:
    """No other traffic can explain that. What an export has proven of the same calls outranks it."""
    is_stated = bucket.quoted == bucket.calls and not bucket.proven
    return is_stated and total.high >= bucket.quoted_usd > bucket.expected_usd * (1 + TOLERANCE)


def _other_traffic(figures: Figures, bucket: Bucket, traffic: Traffic) -> Ruling:
    if traffic == "less":
        fewer = "the export has fewer tokens than were recorded, so it lacks some of these calls"
        return unproven(NEAR_MIDNIGHT if bucket.may_leave else fewer)
    if bucket.may_arrive:
        return unproven(NEAR_MIDNIGHT)
    unseen = max(figures.usd - bucket.expected_usd, ZERO) if bucket.is_priced else ZERO
    reason = "The export holds more than was recorded, as when other traffic shares the key."
    return Ruling("unseen", reason, unseen_usd=unseen)


def _tokens_only(figures: Figures, bucket: Bucket, traffic: Traffic) -> Ruling:
    if traffic == "unknown":
        return unproven(figures.doubt or "the export states neither tokens nor amounts")
    rest = f"No amount was compared: {figures.doubt or 'that needs costs grouped by model or line item'}."
    if _differs(figures, bucket):
        return Ruling("differs", f"The calls are the recorded ones, but their tokens are counted otherwise. {rest}")
    return Ruling("matched", f"The token counts agree. {rest}")


def _amount_only(excess: Decimal, figures: Figures) -> Ruling:
    missing = "with no token counts beside it, the amount shows nothing about whose calls it paid for"
    if excess < 0 or figures.doubt or figures.reductions_usd:
        return unproven(figures.doubt or missing)
    reason = f"More than the recorded calls cost, but {missing}. A usage export grouped by model would."
    return Ruling("unseen", reason, unseen_usd=excess)


def _differs(figures: Figures, bucket: Bucket) -> bool:
    return not bucket.waived.calls and any(row.differs for row in compare_classes(figures, bucket))


def _agreeing(billed: Billed, bucket: Bucket, total: Amount, traffic: Traffic) -> Ruling:
    figures, expected = billed.figures, bucket.expected_usd
    if _differs(figures, bucket):
        if traffic == "unknown":
            return unproven("the total agrees but its classes do not, and there are no token counts beside it")
        return Ruling("differs", "The total agrees, but not every token class does.")
    # A bill that could hide the whole cache discount in its rounding proves nothing, unless it corrects a proof.
    margin = total.high - expected
    is_precise = margin <= expected * TOLERANCE or margin < bucket.cache_discount_usd or bucket.quoted == bucket.calls
    corrects = bucket.proven == bucket.calls and not total.allows(bucket.proven_usd)
    agree = "The amounts agree." if total.usd == expected else "The amounts agree, up to the export's rounding."
    if figures.doubt or figures.reductions_usd or billed.may_be_credited:
        return Ruling("matched", agree)
    if is_precise or corrects:
        return Ruling("matched", agree, charged_usd=expected)
    return Ruling(
        "matched", "The amounts agree as far as the export's rounding shows, which is too coarse to prove it."
    )


def _disagreeing(billed: Billed, bucket: Bucket, total: Amount) -> Ruling:
    expected = bucket.expected_usd
    excess = total.usd - expected
    same = "The export's tokens are exactly the recorded calls'"
    if billed.figures.tokens and sides(billed.figures.tokens) != sides(bucket.tokens) and not bucket.waived.calls:
        same = "The export's requests are the recorded calls, with other token counts than their replies gave"
    if excess > 0 and bucket.waived_usd and total.allows(expected + bucket.waived_usd):
        reason = f"{same}, and {count(bucket.waived.calls, 'call')} that should be free cost the list price."
        return Ruling("overcharged", reason, excess, charged_usd=total.usd, is_waiver_ignored=True)
    if billed.gap and not no_traffic_explains(billed.figures.amounts or {}, bucket):
        return unproven(billed.gap)
    if not expected:
        return unproven("the recorded calls should be free, and the amount is not their list price")
    if total.is_over(expected):
        reason = f"{same}, and the amount is {excess / expected:.1%} above their price."
        return Ruling("overcharged", reason, excess, charged_usd=total.usd)
    if excess < 0 and billed.is_early:
        return unproven("the costs were saved before that day ended, and may lag the usage")
    if total.is_under(expected):
        reason = f"{same}, and the amount is {-excess / expected:.1%} below their price. A discount may apply."
        return Ruling("undercharged", reason, excess, charged_usd=total.usd)
    reason = f"The amount is {exact_usd(abs(excess))} {'above' if excess > 0 else 'below'} the price, within {PERCENT}"
    if total.usd > expected * (1 + TOLERANCE):
        return Ruling("differs", f"{reason} once the export's rounding is allowed for.")
    return Ruling("differs", f"{reason}.", charged_usd=total.usd)


def no_traffic_explains(amounts: dict[TokenClass, Amount], recorded: RecordedTotals) -> bool:
    """Whether other traffic is ruled out: it would change both the input and the output amount, by unlike factors."""
    if not all(name in amounts and recorded.expected.get(name) for name in _IN_EVERY_CALL):
        return False
    if any(abs(amounts[name].usd - recorded.expected[name]) <= _EXACT for name in _IN_EVERY_CALL):
        return True
    billed = sum(amount.usd for amount in amounts.values())
    factor = billed / recorded.expected_usd
    if any(abs(amount.usd - factor * recorded.expected.get(name, 0)) > _EXACT for name, amount in amounts.items()):
        return False
    # Except for repeats of one workload, such as a health check that another key sends too.
    workload = recorded.expected_usd / gcd(recorded.calls, *recorded.tokens.values())
    return abs(billed - round(billed / workload) * workload) > _EXACT
