"""Which recorded calls a standing overcharge is on."""

from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

import msgspec

from pytest_inferock.reconcile.exports.billers import BILLERS, place_of, span_of
from pytest_inferock.reconcile.judging.buckets import key_of
from pytest_inferock.reconcile.judging.recorded import real_runs
from pytest_inferock.reconcile.model import Owed, Place, Reconciliation
from pytest_inferock.records.call import Call
from pytest_inferock.store.selection import Selection
from pytest_inferock.store.store import Store

# The ids of a reconciliation's overcharged generations. An export may give one another day or model name than its
# reply did, and two exports may each hold a part of one day.
_NAMED = "reconciliation generations"
_Named = list[tuple[Place, list[str]]]


def recorded_place(call: Call) -> Place | None:
    """By the call's own day and model, which an export may give otherwise."""
    key = key_of(call) if call.provider in BILLERS else None
    return place_of(key) if key else None


def keep_named(result_id: str, named: dict[Place, list[str]], store: Store) -> None:
    store.put_document(_NAMED, result_id, list(named.items()))


class OnCalls:
    def __init__(self, results: Iterable[Reconciliation], store: Store) -> None:
        self._store = store
        self._by_id: dict[str | None, Owed] = {}
        # What credits have made good of each overcharge, if anything.
        self.credited: defaultdict[Owed, Decimal] = defaultdict(Decimal)
        # A generation belongs to the latest export that names it.
        for result in sorted(results, key=lambda result: result.reconciled_at):
            if lines := [line for line in result.lines if line.is_standing and not line.rates]:
                named = dict(msgspec.json.decode(store.document(_NAMED, result.id) or b"[]", type=_Named))
                for line in lines:
                    owed = Owed(line.place, result.id if line.place in named else None)
                    self.credited[owed] += line.credited_usd
                    self._by_id |= dict.fromkeys(named.get(line.place, ()), owed)

    def of(self, call: Call) -> Owed | None:
        owed = self._by_id.get(call.response_id) or (Owed(place) if (place := recorded_place(call)) else None)
        return owed if owed in self.credited else None

    def select(self, some: list[Owed]) -> Selection:
        """Their calls, among others. An id finds its call whatever its date."""
        period = (None, None) if any(owed.named_by for owed in some) else span_of(owed.place for owed in some)
        return self._store.select(real_runs(self._store), *period)
