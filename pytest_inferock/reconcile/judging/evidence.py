"""Proven charges: written onto the stored calls, and listed for a claim."""

from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import IO, BinaryIO

from msgspec import Struct
from msgspec.structs import replace

from pytest_inferock.core.encoding import to_json
from pytest_inferock.core.money import ZERO, exact_usd
from pytest_inferock.core.names import Provider
from pytest_inferock.grading.charge import overcharge, with_charge, with_credit
from pytest_inferock.reconcile.claim import OVERCHARGE, Claims, Item
from pytest_inferock.reconcile.exports.billers import Key, place_of
from pytest_inferock.reconcile.judging.recorded import Recorded, exposure_of, quoted_usd
from pytest_inferock.reconcile.model import Owed, Place, Relisted, Totals
from pytest_inferock.records.booking import cost_trace
from pytest_inferock.records.call import Call, Charge, decode_call
from pytest_inferock.store.store import Store

LISTING_FILE = "overcharged.jsonl"


class Overcharged(Struct, kw_only=True):
    """One line of overcharged.jsonl."""

    provider: Provider
    call_id: str
    request_id: str | None
    response_id: str | None
    started_at: datetime | None
    model: str | None
    billed_usd: Decimal
    expected_usd: Decimal
    # The export states a day's total, and this call's part of it is worked out.
    is_share: bool


class Evidence:
    def __init__(
        self, listing: BinaryIO, amended: IO[bytes], claims: Claims, owed_on: Callable[[Call], Owed | None]
    ) -> None:
        """Amended calls wait in a file: written during a long read, they would swell the store's log."""
        self.totals = Totals()
        # The days and models whose calls all had their charges proven or withdrawn.
        self.restated: set[Key] = set()
        self.relisted: defaultdict[Owed, Relisted] = defaultdict(Relisted)
        # The ids of the overcharged calls that the export names, under its own days and models.
        self.named: dict[Place, list[str]] = {}
        self._owed_on = owed_on
        self._claims = claims
        self._listing = listing
        self._amended = amended

    def note_proven(self, calls: int, exposure_usd: Decimal) -> None:
        self.totals.proven_calls += calls
        self.totals.settled_exposure_usd += exposure_usd

    def prove(self, recorded: Recorded, usd: Decimal, source: str) -> None:
        for call in (recorded.call, *recorded.copies):
            if call.charge is None or call.charge.usd != usd:
                quoted = quoted_usd(call)
                charge = Charge(usd) if usd == quoted else Charge(usd, source, quoted)
                self._amend(with_charge(call, charge))

    def relist(self, call: Call, key: Key) -> None:
        """Takes one call out of the overcharge that an earlier export proved. The day's other calls stay in it."""
        if call.charge and (excess := overcharge(call, call.charge)):
            part = self.relisted[self._owed_on(call) or Owed(place_of(key))]
            part.calls += 1
            part.billed_usd += call.charge.billed_usd
            part.excess_usd += excess

    def withdraw(self, recorded: Recorded) -> None:
        for call in (recorded.call, *recorded.copies):
            if call.price and call.charge and quoted_usd(call) is None:
                at_its_price = with_charge(call, Charge(call.price.expected_usd))
                checks = tuple(check for check in call.checks if check != "charge")
                restored = replace(at_its_price, charge=None, checks=checks, exposure_usd=exposure_of(call))
                self._amend(restored)

    def credit(self, recorded: Recorded, most: Decimal) -> Decimal:
        """Takes up to this much off the call's overcharge, and returns how much."""
        calls = (recorded.call, *recorded.copies)
        excess = [overcharge(call, call.charge) if call.charge else ZERO for call in calls]
        for call, usd in zip(calls, excess, strict=True):
            if usd:
                self._amend(with_credit(call, min(usd, most)))
        return min(max(excess), most)

    def list_overcharge(self, call: Call, billed: Decimal, expected: Decimal, *, is_share: bool) -> None:
        entry = Overcharged(
            provider=call.provider,
            call_id=call.id,
            request_id=call.request_id,
            response_id=call.response_id,
            started_at=call.started_at,
            model=call.model,
            billed_usd=billed,
            expected_usd=expected,
            is_share=is_share,
        )
        self._listing.write(to_json(entry) + b"\n")
        rule, formula = _basis(call, expected)
        evidence = "Its share of the day's total in the export." if is_share else "The charge stated for this call."
        excess = billed - expected
        arithmetic = f"{exact_usd(billed)} billed − {exact_usd(expected)} expected = {exact_usd(excess)}; {formula}"
        self._claims.add(Item(call, OVERCHARGE, excess, billed, evidence, arithmetic, rule), is_of_a_line=True)

    def save(self, store: Store) -> None:
        """If this is interrupted, importing the same files again completes it."""
        self._amended.seek(0)
        store.put_all(map(decode_call, self._amended))
        self._amended.seek(0)
        self._amended.truncate()

    def _amend(self, call: Call) -> None:
        self._amended.write(to_json(call) + b"\n")


def _basis(call: Call, expected: Decimal) -> tuple[str, str]:
    """The rule that the charge broke, and how the expected amount comes about."""
    price = call.price
    if price is None or price.doubt or expected != price.expected_usd:
        return "a call costs what its own reply stated in usage.cost", "expected: the cost that the reply stated"
    rule = price.free_rule or "a call costs its usage at the rates that applied"
    return rule, f"expected: {cost_trace(replace(call, charge=None))}"
