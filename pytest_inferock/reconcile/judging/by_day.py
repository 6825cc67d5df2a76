"""Reconciles exports that give totals by day and model, and shares each proven total over its calls."""

from collections.abc import Iterator
from copy import deepcopy
from decimal import Decimal

from pytest_inferock.core.money import ZERO
from pytest_inferock.core.settings import Settings
from pytest_inferock.core.text import excerpt
from pytest_inferock.grading.charge import TOLERANCE
from pytest_inferock.pricing.rates import Unpriced
from pytest_inferock.reconcile.exports.billers import ALL_MODELS, OTHER_CHARGES, Day, Key
from pytest_inferock.reconcile.exports.figures import Figures
from pytest_inferock.reconcile.judging.billed import Billed, Bills
from pytest_inferock.reconcile.judging.buckets import Bucket, Buckets, key_of, token_part
from pytest_inferock.reconcile.judging.by_rate import RatedDay, beyond_tokens
from pytest_inferock.reconcile.judging.day_rates import PRICE_CHANGED, RateFinder, price_changes
from pytest_inferock.reconcile.judging.evidence import Evidence
from pytest_inferock.reconcile.judging.judge import UNBILLED, Ruling, compare_classes, judge, make_line, traffic_of
from pytest_inferock.reconcile.judging.recorded import Recorded, expectation, quoted_usd, was_rejected
from pytest_inferock.reconcile.judging.shares import Allocation, allocate
from pytest_inferock.reconcile.model import Line

# Cloud Billing writes "$" for Canadian, Australian and Singapore dollars too. A US dollar buys more than this of each.
_OTHER_DOLLARS = Decimal("1.15")
_WHICH_DOLLAR = "every rate is high, as it would be if '$' meant another country's dollar; if it is USD, pass --usd"


class ByDay:
    def __init__(self, bills: Bills, settings: Settings, evidence: Evidence, *, usd: bool) -> None:
        self._rates = RateFinder(settings)
        self._evidence = evidence
        self._billed = {(day, model): billed for day in bills.days for model, billed in bills.of(day)}
        self._totalled = {day for day, model in self._billed if model == ALL_MODELS}
        self._buckets = Buckets(self._rates, self._totalled)
        # The same sums without the calls that went via another host. None until there is such a call.
        self._direct: Buckets | None = None
        # Where the export's tokens show that it holds none of those calls.
        self._direct_only: set[Key] = set()
        self._usd = usd
        self._allocations: dict[Key, Allocation] = {}
        # Their stored charges came from a total that is now seen to hold other traffic, or that has been replaced.
        self._disproven: set[Key] = set()
        evidence.totals.credits_usd += sum((billed.figures.reductions_usd for billed in self._billed.values()), ZERO)

    @property
    def needs_the_calls_again(self) -> bool:
        return bool(self._allocations or self._disproven)

    def add(self, key: Key, recorded: Recorded) -> None:
        if recorded.call.host and self._direct is None:
            self._direct = Buckets(self._rates, self._totalled)
            self._direct.by_key = deepcopy(self._buckets.by_key)
        elif self._direct and not recorded.call.host:
            self._direct.add(key, recorded)
        self._buckets.add(key, recorded)

    def lines(self, covered: set[Day]) -> Iterator[Line]:
        recorded = self._buckets.by_key
        # Another host may be a gateway to this account, or a server that never calls it. Only the tokens can tell.
        for key, direct in self._direct.by_key.items() if self._direct else ():
            billed = self._billed.get(key)
            if billed and 0 < direct.calls < recorded[key].calls and traffic_of(billed.figures, direct) == "ours":
                recorded[key] = direct
                self._direct_only.add(key)
        self._usd = self._usd or any(map(self._is_at_dollar_rates, self._billed))
        for key, billed in self._billed.items():
            if recorded[key].calls or not _is_empty(billed.figures):
                yield make_line(key, self._rule(key, billed, recorded[key]), billed.figures, recorded[key])
        priced = {day for (day, _), billed in self._billed.items() if billed.figures.amounts}
        for key, bucket in recorded.items():
            # A usage export has no place for fees.
            days = priced if key[1] == OTHER_CHARGES else covered
            if bucket.calls and key not in self._billed and key[0] in days and key[0] not in self._totalled:
                yield make_line(key, Ruling("unbilled", UNBILLED), Figures(), bucket)

    def charge(self, recorded: Recorded) -> None:
        """Gives the call its share of a proven total. Call it once for each added call, after `lines`."""
        call, key = recorded.call, key_of(recorded.call)
        if call.host and key in self._direct_only:
            return
        if key in self._disproven:
            self._evidence.withdraw(recorded)
        if key not in self._allocations or was_rejected(call):
            return
        allocation, whole = self._allocations[key], expectation(call)
        tokens = token_part(call, whole)
        if whole is None or tokens is None:
            return
        if allocation.is_quoted:
            usd = quoted_usd(call) or ZERO
        elif allocation.ruling.is_waiver_ignored:
            usd = whole.usd + allocation.share(self._buckets.waived_usd(call))
        else:
            usd = whole.usd + allocation.share(
                sum((tokens.classes.get(name, ZERO) for name in allocation.classes), ZERO)
            )
        if not allocation.is_recorded:
            self._evidence.prove(recorded, usd, allocation.source)
        if allocation.ruling.verdict == "overcharged" and usd > whole.usd:
            self._evidence.list_overcharge(call, usd, whole.usd, is_share=not allocation.is_quoted)

    def _rule(self, key: Key, billed: Billed, bucket: Bucket) -> Ruling:
        day, model = key
        if model in (ALL_MODELS, OTHER_CHARGES):
            what = "is not grouped by model or line item" if model == ALL_MODELS else "does not count these fees' uses"
            ruling = judge(billed, bucket, f"the export {what}, so it may hold charges of another kind")
            if ruling.verdict == "unseen" and bucket.calls:
                ruling = ruling._replace(reason=f"More than the recorded calls cost, but the export {what}.")
            return ruling._replace(charged_usd=None)
        billed = billed._replace(figures=billed.figures.doubting(self._rates.doubt(key, billed.figures.qualifiers)))
        name = bucket.sample and bucket.sample.model
        doubt = PRICE_CHANGED if name and price_changes(self._rates.prices, day, name) else None
        ruling = judge(billed, bucket, doubt)
        if ruling.verdict == "overcharged" and day.biller.ambiguous_dollar and not self._usd:
            ruling = judge(billed, bucket, _WHICH_DOLLAR)
        total, is_proven = billed.figures.total, 0 < bucket.proven == bucket.calls
        if is_proven and total and total.allows(bucket.proven_usd) and traffic_of(billed.figures, bucket) == "more":
            self._withdraw(key)
        if total and total.usd and ruling.verdict in ("unseen", "unproven"):
            return self._rule_by_rate(key, billed, bucket, ruling)
        if ruling.charged_usd is not None:
            self._evidence.restated.add(key)
            self._evidence.note_proven(bucket.calls, bucket.cache_discount_usd)
            allocation = allocate(ruling, ruling.charged_usd - bucket.expected_usd, billed, bucket)
            if not allocation.is_recorded or ruling.verdict == "overcharged":
                self._allocations[key] = allocation
        return ruling

    def _rule_by_rate(self, key: Key, billed: Billed, bucket: Bucket, earlier: Ruling) -> Ruling:
        try:
            rated = RatedDay(key, billed, bucket, self._rates)
        except Unpriced as why:
            return beyond_tokens(key, billed.figures, bucket, self._rates) or _unchecked(earlier, str(why))
        ruling = rated.rule(earlier)
        is_overcharged = ruling.verdict == "overcharged"
        if is_overcharged and key[0].biller.ambiguous_dollar and not (self._usd or rated.has_a_standard_rate):
            return _unchecked(earlier, _WHICH_DOLLAR)
        # What an earlier export proved of these calls is now claimed for the whole day, or is no longer billed.
        is_too_low = rated.total.high < rated.standard_usd + bucket.proven_excess_usd * (1 - TOLERANCE)
        if bucket.proven_excess_usd > 0 and rated.holds_the_calls and (is_overcharged or is_too_low):
            self._withdraw(key)
        return ruling

    def _withdraw(self, key: Key) -> None:
        self._disproven.add(key)
        self._evidence.restated.add(key)

    def _is_at_dollar_rates(self, key: Key) -> bool:
        figures, bucket = self._billed[key].figures, self._buckets.by_key[key]
        if not key[0].biller.ambiguous_dollar or not bucket.calls or traffic_of(figures, bucket) != "ours":
            return False
        return any(
            row.billed_tokens == row.recorded_tokens
            and (figures.amounts or {})[row.token_class].high < row.expected_usd * _OTHER_DOLLARS
            for row in compare_classes(figures, bucket)
            if row.billed_usd and row.expected_usd and not figures.reductions_usd
        )


def _unchecked(ruling: Ruling, why: str) -> Ruling:
    if why in ruling.reason:
        return ruling
    return ruling._replace(reason=f"{ruling.reason} Its rates were not checked: {excerpt(why, 300)}.")


def _is_empty(figures: Figures) -> bool:
    return not (any((figures.tokens or {}).values()) or figures.usd or figures.reductions_usd or figures.doubt)
