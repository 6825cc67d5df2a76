"""Shares a proven total over its calls."""

from dataclasses import dataclass
from decimal import Decimal

from pytest_inferock.core.money import ZERO
from pytest_inferock.grading.charge import TOLERANCE
from pytest_inferock.reconcile.exports.figures import FINEST, Figures
from pytest_inferock.reconcile.judging.billed import Billed
from pytest_inferock.reconcile.judging.buckets import Bucket
from pytest_inferock.reconcile.judging.judge import Ruling
from pytest_inferock.reconcile.judging.recorded import tokens_like
from pytest_inferock.reconcile.model import TokenClass


@dataclass
class Allocation:
    """Hands out an excess in proportion to weights, so that the shares add up to it exactly."""

    ruling: Ruling
    excess: Decimal
    # The classes whose cost weighs a call's share.
    classes: list[TokenClass]
    weight: Decimal
    source: str
    # The calls' charges already come to this total.
    is_recorded: bool
    # The replies' own charges come to it, and are more exact than any share.
    is_quoted: bool
    weighed: Decimal = ZERO
    given: Decimal = ZERO

    def share(self, weight: Decimal) -> Decimal:
        if not weight:
            return ZERO
        self.weighed += weight
        before, done = self.given, self.weighed == self.weight
        self.given = self.excess if done else (self.excess * self.weighed / self.weight).quantize(FINEST)
        return self.given - before


def allocate(ruling: Ruling, excess: Decimal, billed: Billed, bucket: Bucket) -> Allocation:
    classes = _carrying_classes(excess, billed.figures, bucket) if ruling.verdict == "overcharged" else None
    classes = classes or list(bucket.expected)
    total = billed.figures.total
    assert total
    return Allocation(
        ruling,
        excess,
        classes,
        bucket.waived_usd if ruling.is_waiver_ignored else sum((bucket.expected[name] for name in classes), ZERO),
        f"share of the day's total in {', '.join(billed.sources)}"[:160],
        is_recorded=bucket.proven == bucket.calls and total.allows(bucket.proven_usd),
        is_quoted=bucket.quoted == bucket.calls
        and (total.allows(bucket.quoted_usd) or ruling.charged_usd == bucket.quoted_usd),
    )


def _carrying_classes(excess: Decimal, figures: Figures, bucket: Bucket) -> list[TokenClass] | None:
    """The overbilled classes, unless some call's part would then fall inside the tolerance and go unreported."""
    billed = figures.tokens or {}
    # Where tokens were moved to a dearer class, the calls that had them carry the excess.
    moved = [name for name, number in tokens_like(bucket.tokens, billed).items() if billed[name] < number]
    dear = [name for name, amount in (figures.amounts or {}).items() if amount.low > bucket.expected.get(name, ZERO)]
    classes = moved or dear
    if not classes or not all(name in bucket.least_share for name in classes):
        return None
    markup = excess / sum(bucket.expected[name] for name in classes)
    least = Decimal(min(bucket.least_share[name] for name in classes))
    return classes if round(markup * least, 4) > TOLERANCE else None
