"""Reconciles exports that name each call. An id shows whose call it was, so other traffic cannot get in the way."""

from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

from pytest_inferock.core.money import PRICING_UNKNOWN, ZERO
from pytest_inferock.grading.charge import TOLERANCE, overcharge
from pytest_inferock.reconcile.exports.billers import ALL_MODELS, Key, place_of
from pytest_inferock.reconcile.exports.figures import Amount, Figures, Row, add_each
from pytest_inferock.reconcile.exports.generations import Generations
from pytest_inferock.reconcile.judging.buckets import key_of
from pytest_inferock.reconcile.judging.evidence import Evidence
from pytest_inferock.reconcile.judging.judge import PERCENT, UNBILLED, UNSEEN, Ruling, make_line, unproven
from pytest_inferock.reconcile.judging.recorded import (
    Expectation,
    Recorded,
    RecordedTotals,
    expectation,
    exposure_of,
    quoted_usd,
    tokens_like,
    tokens_of,
    was_rejected,
)
from pytest_inferock.reconcile.model import Line, Verdict
from pytest_inferock.records.call import Call, Charge

_JOINED = "Joined by generation id"
_Group = tuple[Key, Verdict, str]


class ByCall:
    """Calls with the same day, model, verdict and reason are summed into one line."""

    def __init__(self, generations: Generations, evidence: Evidence) -> None:
        self._generations = generations
        self._evidence = evidence
        self._calls: defaultdict[_Group, RecordedTotals] = defaultdict(RecordedTotals)
        self._figures: dict[_Group, Figures] = {}
        self._excess: defaultdict[_Group, Decimal] = defaultdict(Decimal)

    def take(self, recorded: Recorded) -> bool:
        """Compares the call, if the export lists it or lists the calls of its day. Returns whether it did."""
        if self._generations.is_empty:
            return False
        call = recorded.call
        listed, expected, key = self._generations.join(call), expectation(call), key_of(call)
        if listed is None:
            if key is None or key[0] not in self._generations.days:
                return False
            if not was_rejected(call):
                self._add(key, Ruling("unbilled", UNBILLED), None).add(call, expected)
            return True
        figures = None if recorded.is_later_reply else listed.row.figures
        ruling = _judge(listed.row, recorded, expected)
        if key is None or (listed.row.is_dated and listed.row.model != ALL_MODELS):
            key = listed.day, listed.row.model
        if (usd := ruling.charged_usd) is not None:
            total = figures and figures.total
            stands = call.charge and call.charge.source != "reply" and total and total.allows(call.charge.usd)
            self._evidence.prove(recorded, call.charge.usd if stands and call.charge else usd, listed.source)
            self._evidence.relist(call, key)
            self._evidence.note_proven(1, exposure_of(call))
            if ruling.verdict == "overcharged":
                self._evidence.list_overcharge(call, usd, usd - ruling.overcharge_usd, is_share=False)
                self._evidence.named.setdefault(place_of(key), []).append(call.response_id or "")
        self._add(key, ruling, figures).add(call, expected)
        return True

    def lines(self) -> Iterator[Line]:
        for listed in self._generations.never_joined():
            self._add((listed.day, listed.row.model), Ruling("unseen", UNSEEN), listed.row.figures)
        for group, calls in self._calls.items():
            (key, verdict, reason), figures = group, self._figures.get(group, Figures())
            self._evidence.totals.credits_usd += figures.credit_usd
            unseen = figures.usd if verdict == "unseen" else ZERO
            yield make_line(key, Ruling(verdict, reason, self._excess[group], unseen), figures, calls)

    def _add(self, key: Key, ruling: Ruling, figures: Figures | None) -> RecordedTotals:
        group = key, ruling.verdict, ruling.reason
        self._excess[group] += ruling.overcharge_usd
        if figures:
            add_each(self._figures, {group: figures})
        return self._calls[group]


def _judge(row: Row, recorded: Recorded, expected: Expectation | None) -> Ruling:
    call, figures = recorded.call, row.figures or Figures()
    total, quoted = figures.total, quoted_usd(call)
    if recorded.id_is_shared:
        return unproven("two different replies have this id")
    if total is None or figures.credit_usd:
        return unproven(figures.doubt or "it is a credit")
    # What the reply stated is exact, where the export is rounded.
    usd = quoted if quoted is not None and total.allows(quoted) else total.usd
    if expected is None:
        why = PRICING_UNKNOWN if call.usage else "these calls reported no usage; the export now gives their cost"
        return unproven(why)._replace(charged_usd=None if figures.doubt else usd)
    if usd == expected.usd or (usd != quoted and total.allows(expected.usd)):
        return _agreeing(call, figures, total, expected.usd)
    if doubt := figures.doubt or (_unsure(row, call, expected) if quoted is None else None):
        return unproven(doubt)._replace(charged_usd=usd if expected.doubt and not figures.doubt else None)
    least = usd if usd == quoted else total.low
    excess = overcharge(call, Charge(usd, quoted_usd=quoted))
    if overcharge(call, Charge(least, quoted_usd=quoted)):
        return Ruling("overcharged", f"{_JOINED}, and charged over {PERCENT} too much.", excess, charged_usd=usd)
    if total.is_under(expected.usd):
        return Ruling(
            "undercharged", f"{_JOINED}, and charged less than expected.", usd - expected.usd, charged_usd=usd
        )
    reason = f"{_JOINED}. The amounts are within {PERCENT} and the export's rounding."
    return Ruling("differs", reason, charged_usd=None if excess else usd)


def _unsure(row: Row, call: Call, expected: Expectation) -> str | None:
    if call.usage_partial and not (call.price and call.price.free_rule):
        return "the final counts never came"
    return expected.doubt or ("the amount includes search or file fees" if row.has_fees else None)


def _agreeing(call: Call, figures: Figures, total: Amount, expected: Decimal) -> Ruling:
    is_precise = expected == quoted_usd(call) or total.high <= expected * (1 + TOLERANCE)
    charged = expected if is_precise else None
    if figures.tokens and call.usage and figures.tokens != tokens_like(tokens_of(call.usage), figures.tokens):
        return Ruling("differs", f"{_JOINED}. The amounts agree, but the token counts do not.", charged_usd=charged)
    return Ruling("matched", f"{_JOINED}. The amounts agree.", charged_usd=charged)
