"""Spend by each label's values. A label can have a value for every call, so the sums move to disk when many."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import groupby
from operator import itemgetter

from pytest_inferock.core.labels import LONGEST_NAME, LONGEST_VALUE, MOST_LABELS
from pytest_inferock.core.money import ZERO
from pytest_inferock.ledger.model import Spend
from pytest_inferock.ledger.tally import dearest_of_distinct, sum_spend
from pytest_inferock.records.call import Call
from pytest_inferock.records.reason import Reason, reason
from pytest_inferock.store.database import Database, scratch_table

MOST_LABEL_NAMES = 50
_MOST_IN_MEMORY = 5_000
# Of rows in one statement, under SQLite's oldest limit on parameters.
_ROWS_AT_ONCE = 140


class LabelSpend:
    def __init__(self) -> None:
        self._rows: dict[tuple[str, str], Spend] = {}
        self._scratch: Database | None = None
        self._dropped = 0

    def add(self, calls: list[Call]) -> None:
        """Everything but signals, which may still change."""
        self._dropped += sum([call.labels_dropped for call in calls])
        groups: defaultdict[object, list[Call]] = defaultdict(list)
        for call in calls:
            if call.labels:
                groups[call.mocked, *call.labels.items()].append(call)
        for alike in groups.values():
            mocked = alike[0].mocked
            cost = sum([call.cost_usd for call in alike if call.cost_usd is not None], ZERO)
            inexact = not (mocked or all(call.cost_is_whole for call in alike))
            for row in self._rows_of(alike[0]):
                row.calls += len(alike)
                row.spent_usd += ZERO if mocked else cost
                row.mocked_usd += cost if mocked else ZERO
                row.lower_bound |= inexact

    def add_signals(self, call: Call) -> None:
        for row in self._rows_of(call):
            row.signals += len(call.signals)

    def close(self) -> tuple[dict[str, list[Spend]], list[Reason]]:
        """The rows of each label, dearest first, and what they leave out."""
        names = 0

        def tables() -> Iterator[tuple[str, list[Spend]]]:
            nonlocal names
            for name, parts in groupby(self._in_order(), itemgetter(0)):
                names += 1
                values = groupby((row for _, row in parts), lambda row: row.name)
                yield name, dearest_of_distinct(sum_spend(value, same) for value, same in values)

        shown = heapq.nlargest(MOST_LABEL_NAMES, tables(), key=lambda table: sum(row.calls for row in table[1]))
        notes = [reason("note.label_names", shown=len(shown), names=names)] if names > len(shown) else []
        if self._dropped:
            limits = {"most": MOST_LABELS, "name": LONGEST_NAME, "value": LONGEST_VALUE}
            notes.append(reason("note.labels_dropped", calls=self._dropped, **limits))
        return dict(sorted(shown, key=itemgetter(0))), notes

    def _rows_of(self, call: Call) -> list[Spend]:
        if len(self._rows) >= _MOST_IN_MEMORY:
            self._move_to_disk()
        rows = self._rows
        return [rows.get(key) or rows.setdefault(key, Spend(name=key[1])) for key in call.labels.items() if key[1]]

    def _move_to_disk(self) -> Database:
        if self._scratch is None:
            self._scratch = scratch_table(self, "spend (label, value, calls, spent, mocked, signals, lower_bound)")
        rows = [
            (label, value, row.calls, str(row.spent_usd), str(row.mocked_usd), row.signals, row.lower_bound)
            for (label, value), row in self._rows.items()
        ]
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE]
            places = ",".join(["(?,?,?,?,?,?,?)"] * len(some))
            self._scratch.rows(f"INSERT INTO spend VALUES {places}", tuple(cell for row in some for cell in row))
        self._rows = {}
        return self._scratch

    def _in_order(self) -> Iterable[tuple[str, Spend]]:
        """By label and then value. One value may come in several parts."""
        if self._scratch is None:
            return [(label, self._rows[label, value]) for label, value in sorted(self._rows)]
        stored = self._move_to_disk().stream("SELECT * FROM spend ORDER BY label, value")
        return ((label, _spend(*cells)) for label, *cells in stored)


def _spend(value: str, calls: int, spent: str, mocked: str, signals: int, lower_bound: int) -> Spend:
    return Spend(
        name=value,
        calls=calls,
        spent_usd=Decimal(spent),
        mocked_usd=Decimal(mocked),
        signals=signals,
        lower_bound=bool(lower_bound),
    )
