"""Judges a model's day from the export's own tokens and dollars, where the recorded calls are not all of it."""

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

from pytest_inferock.core.money import MILLION, PRICING_UNKNOWN, ZERO, digits, exact_usd
from pytest_inferock.core.text import count
from pytest_inferock.grading.charge import TOLERANCE
from pytest_inferock.pricing.rates import Unpriced
from pytest_inferock.reconcile.exports.billers import Key
from pytest_inferock.reconcile.exports.figures import FINEST, NEARLY_ALL, Amount, Figures, Tokens, add_each, sides
from pytest_inferock.reconcile.judging.billed import Billed
from pytest_inferock.reconcile.judging.buckets import Bucket
from pytest_inferock.reconcile.judging.day_rates import ClassRates, DayRates, RateFinder, dearest_of
from pytest_inferock.reconcile.judging.judge import NEAR_MIDNIGHT, PERCENT, Ruling, no_traffic_explains, unproven
from pytest_inferock.reconcile.judging.recorded import RecordedTotals, tokens_like
from pytest_inferock.reconcile.model import CLASS_TITLES, SURCHARGES, RateCheck, TokenClass

# More of a day's calls than this on its edge could move its amount by the tolerance.
_FEW = Decimal("0.01")
# No rate is this far off, but a count in thousands would seem to be.
_WRONG_UNIT = 100
# An amount that is rounded by more than this part of itself cannot show which price it was billed at.
_PRECISE = Decimal("0.001")


class _Excess(NamedTuple):
    usd: Decimal
    reason: str
    arithmetic: list[str]


class RatedDay:
    """Raises Unpriced, with the reason, if the rates cannot be checked."""

    def __init__(self, key: Key, billed: Billed, bucket: Bucket, finder: RateFinder) -> None:
        self._bucket = bucket
        self._tokens, self._amounts = _checkable(billed, bucket)
        self.total = sum(self._amounts.values(), Amount())
        rates = finder.of(key, sides(self._tokens)[0])
        self._rates = rates._replace(dearest=_widened(rates, bucket, self._tokens))
        self._standard = _costs(self._tokens, rates.standard)
        self._most = _costs(self._tokens, self._rates.dearest)
        # What the export holds beyond the recorded calls. None unless it can be taken to hold them.
        self._rest = None if bucket.may_pay_a_premium else _rest(self._tokens, bucket)
        expected = self._standard
        if self._rest is not None:
            expected = add_each(_costs(self._rest, rates.standard), bucket.expected)
        at_standard = RecordedTotals(tokens=self._tokens, expected=expected)
        self.standard_usd, self.holds_the_calls = at_standard.expected_usd, self._rest is not None
        if any(amount.low > self._most[name] * _WRONG_UNIT for name, amount in self._amounts.items()):
            raise Unpriced("an amount is so far from its count that the count may not be of single tokens")
        if billed.gap and not no_traffic_explains(self._amounts, at_standard):
            raise Unpriced(billed.gap)

    @property
    def has_a_standard_rate(self) -> bool:
        """An amount that is rounded too coarsely would fit the same rate in another currency."""
        billed = ((amount, self._standard[name]) for name, amount in self._amounts.items())
        return any(amount.allows(usd) and amount.high <= usd * (1 + TOLERANCE) for amount, usd in billed)

    def rule(self, earlier: Ruling) -> Ruling:
        """`earlier` is what the recorded calls alone showed."""
        found = (self._above_dearest_rates(), self._above_recorded_calls(), self._at_public_prices())
        standard, source = self.standard_usd, self._rates.source
        # These overlap, so only the largest is claimed.
        if excess := max(filter(None, found), default=None):
            most = self.total.usd - excess.usd
            check = RateCheck(standard_usd=standard, most_usd=most, source=source, arithmetic=excess.arithmetic)
            unseen = max(earlier.unseen_usd - excess.usd, ZERO)
            return Ruling("overcharged", excess.reason, excess.usd, unseen, rates=check)
        if self.total.is_over(standard):
            finding = f"It is billed above the standard price, which {SURCHARGES} could explain."
            finding += " If you use none of those, ask the provider."
        else:
            finding = f"It is billed within {PERCENT} of the standard price, or below it."
        check = RateCheck(standard_usd=standard, most_usd=max(sum(self._most.values(), ZERO), standard), source=source)
        why = earlier.reason if self._bucket.calls else "No recorded call matches."
        return earlier._replace(reason=f"{why} {finding}", rates=check)

    def _above_dearest_rates(self) -> _Excess | None:
        over = [name for name, amount in self._amounts.items() if amount.is_over(self._most[name])]
        if not over or self.total.low <= self.standard_usd:
            return None
        usd = sum((self._amounts[name].usd - self._most[name] for name in over), ZERO)
        steps = list(self._steps(over, self._rates.dearest, "at most"))
        # An export may put one class's dollars under another.
        if usd > (net := self.total.usd - self.standard_usd):
            usd = net
            steps.append(f"Other tokens were billed below their price, which leaves {exact_usd(net)}.")
        reason = (
            "The export's own tokens and dollars give a higher rate than any tier, region or prompt length explains. "
            "Only the part above the dearest rate is claimed."
        )
        return _Excess(usd, reason, steps)

    def _above_recorded_calls(self) -> _Excess | None:
        if self._rest is None:
            return None
        known, rest = self._bucket.expected_usd, sum(_costs(self._rest, self._rates.dearest).values(), ZERO)
        if not self.total.is_over(known + rest):
            return None
        usd, rates = self.total.usd - known - rest, self._rates.dearest
        terms = [f"{n:,} {CLASS_TITLES[name]} × ${digits(rates[name])}/M" for name, n in self._rest.items() if n]
        steps = [
            f"The {count(self._bucket.calls, 'recorded call')} should cost {exact_usd(known)}.",
            f"The other tokens cost at most {' + '.join(terms) or 'nothing'} = {exact_usd(rest)}.",
            f"{exact_usd(self.total.usd)} billed − {exact_usd(known)} − {exact_usd(rest)} = {exact_usd(usd)}.",
        ]
        reason = (
            "The amount is above the price of the recorded calls, with the few other tokens at the dearest rate. "
            "Only the part above that is claimed."
        )
        return _Excess(usd, reason, steps)

    def _at_public_prices(self) -> _Excess | None:
        """Amounts that equal the public standard price show that no surcharge is in them."""
        public, due = self._rates.public, sum(self._standard.values(), ZERO)
        if public is None or self.total.high - self.total.low > self.total.usd * _PRECISE:
            return None
        if not all(self._amounts.get(name, Amount()).allows(usd) for name, usd in _costs(self._tokens, public).items()):
            return None
        if not self.total.is_over(due):
            return None
        steps = list(self._steps(list(self._amounts), self._rates.standard, "by contract"))
        return _Excess(self.total.usd - due, "It is billed at the public price, and not at the contract's.", steps)

    def _steps(self, names: list[TokenClass], rates: ClassRates, how: str) -> Iterator[str]:
        for name in names:
            tokens, billed = self._tokens[name], self._amounts[name].usd
            due = tokens * rates[name] / MILLION
            yield (
                f"{CLASS_TITLES[name].capitalize()}: {exact_usd(billed)} billed − {tokens:,} tokens × "
                f"${digits(rates[name])}/M {how} ({exact_usd(due)}) = {exact_usd(billed - due)}."
            )


def beyond_tokens(key: Key, figures: Figures, bucket: Bucket, finder: RateFinder) -> Ruling | None:
    """For a total that may hold fees. No count bounds one request's searches or files, so this claims nothing."""
    tokens, total, is_sure = figures.tokens, figures.total, bucket.is_priced and not (figures.doubt or bucket.doubt)
    with suppress(Unpriced):
        if tokens and total and is_sure and "other" in (figures.amounts or {}) and (rest := _rest(tokens, bucket)):
            dearest = _widened(finder.of(key, sides(tokens)[0]), bucket, tokens)
            if total.is_over(most := sum(_costs(rest, dearest).values(), max(bucket.expected_usd, bucket.quoted_usd))):
                return unproven(
                    f"it is {exact_usd(total.usd - most)} above the recorded calls' cost, with the few other tokens at "
                    "the dearest rate. Fees for searches or files could explain that. To settle it, export by "
                    + ("generation" if key[0].biller.fees_in_model_rows else "line item")
                )
    return None


def _checkable(billed: Billed, bucket: Bucket) -> tuple[Tokens, dict[TokenClass, Amount]]:
    figures = billed.figures
    if doubt := figures.doubt or bucket.rate_doubt or (PRICING_UNKNOWN if bucket.unpriced else None):
        raise Unpriced(doubt)
    if figures.has_media:
        raise Unpriced("audio, images and video have rates of their own")
    if billed.is_paired and _is_on_the_edge(bucket):
        raise Unpriced(NEAR_MIDNIGHT)
    if not figures.tokens:
        raise Unpriced("the costs count no tokens; add the usage export")
    amounts: dict[TokenClass, Amount] = {}
    for name, amount in (figures.amounts or {}).items():
        if name == "other":
            raise Unpriced("the amount is not split into input and output, so it may include fees")
        if amount.usd:
            counted: TokenClass = name if name in figures.tokens else "input"
            add_each(amounts, {counted: amount})
    if not all(figures.tokens[name] for name in amounts):
        raise Unpriced(billed.gap or "an amount has no tokens beside it")
    return figures.tokens, amounts


def _is_on_the_edge(bucket: Bucket) -> bool:
    return bucket.may_leave + bucket.may_arrive > bucket.calls * _FEW


def _costs(tokens: Tokens, rates: ClassRates) -> dict[TokenClass, Decimal]:
    return {name: number * rates[name] / MILLION for name, number in tokens.items()}


def _widened(rates: DayRates, bucket: Bucket, tokens: Tokens) -> ClassRates:
    """A rate that the recorded calls rightly paid explains the same rate in the export."""
    paid: ClassRates = {
        name: (bucket.expected.get(name, ZERO) * MILLION / number).quantize(FINEST)
        for name, number in bucket.tokens.items()
        if number
    }
    dearest = dearest_of(rates.dearest, paid)
    # A cache class that the export does not split off is in its input.
    dearest["input"] = max(rate for name, rate in dearest.items() if name == "input" or name not in tokens)
    return dearest


def _rest(billed: Tokens, bucket: Bucket) -> Tokens | None:
    # A provider may leave free calls out of its counts, so their tokens are among the rest.
    paid = {name: number - bucket.waived.tokens[name] for name, number in bucket.tokens.items()}
    recorded = tokens_like(paid, billed)
    rest = {name: number - recorded[name] for name, number in billed.items()}
    more_input, more_output = sides(rest)
    is_nearly_all = sum(recorded.values()) >= sum(billed.values()) * NEARLY_ALL
    if not bucket.calls or not is_nearly_all or min(more_input, more_output) < 0 or _is_on_the_edge(bucket):
        return None
    if min(rest.values()) < 0:
        # Tokens were billed in another class than they were used in, so nothing shows the class of the rest.
        return {"cache_write" if billed.get("cache_write") else "input": more_input, "output": more_output}
    return rest
