"""Stored calls as a receipt has them: with fetched results joined, and the signals that take several calls to see."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from pytest_inferock.dashboard import edits
from pytest_inferock.ledger.build import build_ledger
from pytest_inferock.records.call import Call
from pytest_inferock.records.fetches import joined
from pytest_inferock.records.run import Run
from pytest_inferock.store.paging import start_of_neighbour
from pytest_inferock.store.store import Store

# In a run of more calls than this, a call is compared only with those near it.
WHOLE_RUN = 20_000
_STRETCH = 10_000
_MARGIN = 1_000

# Which calls it was compared with. "none" is for a large run whose calls have no dates to tell what is near.
Compared = Literal["run", "nearby", "none"]


@dataclass(frozen=True)
class Reviewed:
    call: Call
    run: Run
    compared: Compared
    # Another run recorded it too, and totals count that record.
    is_copy: bool = False


@dataclass(frozen=True)
class _Stretch:
    compared: Compared
    # It serves the calls from this moment on.
    serves_from: datetime | None = None
    amended: Mapping[str, Call] = field(default_factory=dict)
    # None for a fetch that adds nothing to its request.
    fetched: dict[str, Call | None] = field(default_factory=dict)

    def serves(self, call: Call) -> bool:
        if call.started_at is None:
            return self.compared != "nearby"
        return self.serves_from is None or call.started_at >= self.serves_from


class Review:
    """Give it each run's calls from the newest back."""

    def __init__(self, store: Store, edited: edits.Values) -> None:
        self.calls_read = 0
        self._store, self._edited = store, edited
        self._stretches: dict[str, _Stretch] = {}
        self._sizes: dict[str, int] = {}

    def of(self, run: Run, call: Call) -> Reviewed | None:
        """None for a fetch that is counted under another call."""
        stretch = self._stretches.get(run.id)
        if stretch is None or not stretch.serves(call):
            stretch = self._stretches[run.id] = self._stretch_at(run, call.started_at)
        standing = stretch.fetched.get(call.id, call)
        return Reviewed(stretch.amended.get(call.id, standing), run, stretch.compared) if standing else None

    def _stretch_at(self, run: Run, moment: datetime | None) -> _Stretch:
        selection, serves_from = self._store.select([run]), None
        if run.id not in self._sizes:
            self._sizes[run.id] = selection.count()
        size = self._sizes[run.id]
        if moment and size > WHOLE_RUN:
            since, serves_from, until = (
                start_of_neighbour(self._store, run.id, moment, places)
                for places in (-_STRETCH - _MARGIN, -_STRETCH, _MARGIN)
            )
            selection = self._store.select([run], since, until)
            size = selection.count()
        if size > WHOLE_RUN:
            return _Stretch("none", serves_from)
        self.calls_read += size
        fetched: dict[str, Call | None] = {}
        for records in selection.fetched_replies():
            fetched |= {call.id: None for call in records} | {call.id: call for call in joined(records)}
        amended = dict(build_ledger(selection, edits.applied(self._edited, run.assumptions)).amended)
        return _Stretch("run" if size == self._sizes[run.id] else "nearby", serves_from, amended, fetched)
