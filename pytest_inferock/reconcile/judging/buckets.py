"""Recorded calls, summed as the exports sum them: by billing day and model."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal

from pytest_inferock.core.money import ZERO
from pytest_inferock.pricing.rates import Unpriced
from pytest_inferock.providers.registry import TITLES
from pytest_inferock.reconcile.exports.billers import ALL_MODELS, BILLERS, OTHER_CHARGES, Day, Key, model_key
from pytest_inferock.reconcile.judging.day_rates import RateFinder
from pytest_inferock.reconcile.judging.recorded import (
    Expectation,
    Recorded,
    RecordedTotals,
    expectation,
    exposure_of,
    quoted_usd,
    was_rejected,
)
from pytest_inferock.reconcile.model import TokenClass
from pytest_inferock.records.call import Call

# Clocks differ, and a provider may book a call when it ends.
CLOCK_MARGIN = timedelta(minutes=1)
_UNTIMED_CALL = timedelta(minutes=10)


@dataclass
class Bucket(RecordedTotals):
    rejected: int = 0
    # Its own calls that may be billed on a neighbouring day, and a neighbour's that may be billed here.
    may_leave: int = 0
    may_arrive: int = 0
    # Calls that a documented rule makes free, and what they would cost without it.
    waived: RecordedTotals = field(default_factory=RecordedTotals)
    waived_usd: Decimal = ZERO
    cache_discount_usd: Decimal = ZERO
    # The least part of any call's cost that a class makes up, among the calls that have that class.
    least_share: dict[TokenClass, float] = field(default_factory=dict)
    # Calls whose replies stated their charge, and calls whose charge an export has already proven.
    quoted: int = 0
    quoted_usd: Decimal = ZERO
    proven: int = 0
    proven_usd: Decimal = ZERO
    proven_excess_usd: Decimal = ZERO
    # Why a call's rates may not be the invoice's. A stream that was cut has the right rates for what it reported.
    rate_doubt: str | None = None
    # A call may rightly cost more than the user's flat price for it.
    may_pay_a_premium: bool = False
    # One of its calls, to look its rates up by.
    sample: Call | None = None


class Buckets:
    def __init__(self, rates: RateFinder, totalled: set[Day]) -> None:
        """`totalled` are the days for which an export gives only one total for all models."""
        self.by_key: defaultdict[Key, Bucket] = defaultdict(Bucket)
        self._rates = rates
        self._totalled = totalled

    def add(self, key: Key, recorded: Recorded) -> None:
        call, day, bucket = recorded.call, key[0], self.by_key[key]
        if was_rejected(call):
            bucket.rejected += 1
            return
        whole = expectation(call)
        if day in self._totalled and key[1] != ALL_MODELS:
            self.by_key[day, ALL_MODELS].add(call, whole)
        expected = token_part(call, whole)
        bucket.add(call, expected)
        bucket.sample = bucket.sample or call
        self._mark_midnight(key, call)
        if whole is None or expected is None:
            return
        if not call.usage_partial:
            bucket.rate_doubt = bucket.rate_doubt or whole.doubt
        if fees := whole.usd - expected.usd:
            self.by_key[day, OTHER_CHARGES].add(call, Expectation({"other": fees}, fees))
        for name, usd in expected.classes.items():
            if usd:
                bucket.least_share[name] = min(bucket.least_share.get(name, 1), float(usd) / float(whole.usd))
        if call.price and call.price.free_rule:
            bucket.waived.add(call, None)
            bucket.waived_usd += self.waived_usd(call)
        if (tier := day.biller.unlisted_tier) and _is_in_tier(call, tier):
            bucket.doubt = f"{TITLES[day.provider]}'s cost report leaves out the {tier} tier"
        if self._rates.may_pay_a_premium(call):
            bucket.may_pay_a_premium = True
            bucket.doubt = (
                "the list charges more for long prompts, and your own price does not say whether you pay that"
            )
        bucket.cache_discount_usd += exposure_of(call)
        if (quoted := quoted_usd(call)) is not None:
            bucket.quoted += 1
            bucket.quoted_usd += quoted
        if call.charge and call.charge.source != "reply" and all(c.charge == call.charge for c in recorded.copies):
            bucket.proven += 1
            bucket.proven_usd += call.charge.usd - fees
            bucket.proven_excess_usd += call.charge.usd - whole.usd

    def waived_usd(self, call: Call) -> Decimal:
        if call.price and call.price.free_rule and call.usage and call.model and call.started_at:
            with suppress(Unpriced):
                return self._rates.prices.cost(call.provider, call.model, call.usage, call.started_at.date())
        return ZERO

    def _mark_midnight(self, key: Key, call: Call) -> None:
        assert call.started_at
        day, model = key
        length = timedelta(milliseconds=call.timing.elapsed_ms) if call.timing else _UNTIMED_CALL
        for moment in (call.started_at - CLOCK_MARGIN, call.started_at + length + CLOCK_MARGIN):
            if (other := Day.at(day.provider, moment)) != day:
                self.by_key[key].may_leave += 1
                self.by_key[other, model].may_arrive += 1


def key_of(call: Call) -> Key | None:
    """None for a call with no date or no model, which cannot be placed in an export."""
    if call.started_at is None or not call.model:
        return None
    return Day.at(call.provider, call.started_at), model_key(call.provider, call.model, _is_in_tier(call, "batch"))


def _is_in_tier(call: Call, tier: str) -> bool:
    return call.price is not None and tier in (call.price.tier or "")


def token_part(call: Call, whole: Expectation | None) -> Expectation | None:
    """The part of the cost that the export lists under the model."""
    if whole is None or BILLERS[call.provider].fees_in_model_rows or "other" not in whole.classes:
        return whole
    classes: dict[TokenClass, Decimal] = {name: usd for name, usd in whole.classes.items() if name != "other"}
    return Expectation(classes, sum(classes.values(), ZERO), whole.doubt)
