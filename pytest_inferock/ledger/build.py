"""From stored calls to a receipt, in one pass. Nothing else goes in, so every view of a run agrees."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain

from pytest_inferock.core.names import Provider
from pytest_inferock.core.settings import Assumptions
from pytest_inferock.ledger.derived import LostTime
from pytest_inferock.ledger.labels import LabelSpend
from pytest_inferock.ledger.losses import LargestLosses, Loss
from pytest_inferock.ledger.model import Receipt
from pytest_inferock.ledger.operations import OpenOperations
from pytest_inferock.ledger.problems import notes_of, problems_of
from pytest_inferock.ledger.repeats import DistinctCalls
from pytest_inferock.ledger.scratch import ScratchCalls
from pytest_inferock.ledger.section import Section, Shared
from pytest_inferock.ledger.tally import combine, conclude, dearest_first
from pytest_inferock.ledger.timeline import TimelineBuilder
from pytest_inferock.ledger.waste.finder import WasteFinder
from pytest_inferock.ledger.waste.findings import Cause
from pytest_inferock.providers.registry import in_order
from pytest_inferock.records.call import Call
from pytest_inferock.records.run import Run
from pytest_inferock.store.selection import Selection
from pytest_inferock.store.store import Store

# Over a period, every run of a user's own traffic shares one section per provider.
_POOLED = "period"


@dataclass(frozen=True)
class Ledger:
    receipt: Receipt
    # The calls that gained a derived signal, by id.
    amended: ScratchCalls
    losses: list[Loss]


class Observer:
    """Sums the same calls as the receipt, in its own way. It overrides what it needs to hear."""

    def add(self, calls: list[Call]) -> None:
        """Each call once, in time order. Its signals may still change."""

    def add_signals(self, call: Call) -> None:
        """Each call that has signals, once they are final."""

    def add_avoidable(self, call: Call, usd: Decimal) -> None:
        """In no set order. A call may come twice."""

    def add_finding(self, call: Call, cause: Cause, usd: Decimal) -> None:
        """Each call of each finding of avoidable spend, even if no amount is counted."""
        if usd:
            self.add_avoidable(call, usd)


def build_ledger(
    selection: Selection,
    assumptions: Assumptions | None = None,
    *,
    derive: bool = True,
    observer: Observer | None = None,
) -> Ledger:
    """The assumptions are the latest run's own unless given. Without `derive`, the calls are only summed."""
    with selection.store.snapshot():
        builder = _Builder(selection, assumptions, derive, observer)
        distinct = DistinctCalls(selection)
        for batch in distinct.batches():
            builder.add(batch)
    return builder.close(distinct)


def review(run: Run, calls: list[Call]) -> list[Call]:
    """Calls that are not yet a whole run, with the derived signals that they show so far."""
    with Store(None, in_memory=True) as store:
        store.save(run)
        store.put(calls)
        selection = store.select([run])
        amended = build_ledger(selection).amended
        standing = {call.id: call for batch in DistinctCalls(selection).batches() for call in batch}
    return [amended.get(call.id, standing[call.id]) for call in calls if call.id in standing]


class _Builder:
    def __init__(
        self, selection: Selection, assumptions: Assumptions | None, derive: bool, observer: Observer | None
    ) -> None:
        self._observer = observer
        self._selection = selection
        self._runs = {run.id: run for run in sorted(selection.runs, key=lambda run: (run.started_at, run.id))}
        latest = next(reversed(self._runs.values()), None)
        self._assumptions = assumptions or (latest.assumptions if latest else Assumptions())
        self._shared = Shared(self._assumptions, selection.contested_ids(), LostTime(), derive)
        self._operations = OpenOperations(selection)
        self._names = {run.id: self._name(run) for run in selection.runs}
        self._sections: dict[tuple[str, Provider], Section] = {}
        self._timeline = TimelineBuilder()
        self._labels = LabelSpend()
        self._amended = ScratchCalls()
        self._losses = LargestLosses()
        self._waste = WasteFinder(self._add_finding)
        # What a suite run sends is not the customer's to change.
        self._own_runs = {run.id for run in selection.runs if derive and not run.suite}
        for run in self._runs.values():
            for planned in run.suite.planned if run.suite else ():
                self._section(run.id, planned.provider)

    def add(self, batch: list[Call]) -> None:
        if self._observer:
            self._observer.add(batch)
        self._operations.cover(batch)
        self._timeline.add(batch)
        self._labels.add(batch)
        by_run: defaultdict[tuple[str, Provider], list[Call]] = defaultdict(list)
        for call in batch:
            by_run[self._names[call.run_id], call.provider].append(call)
        for calls in by_run.values():
            self._collect(self._section(calls[0].run_id, calls[0].provider).add(calls, self._operations.last_at))
        self._waste.add([call for call in batch if call.run_id in self._own_runs])

    def close(self, distinct: DistinctCalls) -> Ledger:
        runs = sorted(self._selection.runs_with_damage(), key=lambda run: (run.started_at, run.id))
        order = {self._name(run): index for index, run in enumerate(runs)}
        sections = sorted(self._sections.values(), key=lambda s: (in_order(s.provider), order[s.name]))
        for section in sections:
            self._collect(section.close())
        avoidable = self._waste.close(self._amended)
        providers = [section.receipt() for section in sections]
        totals = conclude(
            combine([provider.totals for provider in providers]),
            self._shared.lost_time.total_ms(section.id for section in sections),
            self._shared.lost_time.total_ms(section.id for section in sections if section.time_is_credited),
            self._assumptions.hourly_rate_usd,
        )
        totals.lower_bound |= any(run.damage for run in runs)
        problems, notes = (
            problems_of(runs, sections),
            notes_of(runs, sections, totals, distinct.left_out, distinct.fetches) + self._waste.notes(),
        )
        labels, label_notes = self._labels.close()
        notes = label_notes + notes
        simulated = any(run.mode == "offline" for run in runs)
        receipt = Receipt(
            mode="offline" if simulated else runs[-1].mode if runs else "proxy",
            label="SIMULATED" if simulated else None,
            status="incomplete" if problems else "complete",
            pricing_status="pricing_unknown" if totals.unpriced_calls else "priced",
            problems=list(map(str, problems)),
            notes=list(map(str, notes)),
            problem_codes=problems,
            note_codes=notes,
            totals=totals,
            providers=providers,
            tasks=dearest_first(chain.from_iterable(section.tally.tasks.values() for section in sections)),
            labels=labels,
            avoidable=avoidable,
            timeline=self._timeline.build(),
            assumptions=self._assumptions,
            since=self._selection.since,
            until=self._selection.until,
            runs=runs,
        )
        return Ledger(receipt, self._amended, self._losses.dearest_first())

    def _add_finding(self, call: Call, cause: Cause, usd: Decimal) -> None:
        if usd:
            self._section(call.run_id, call.provider).tally.totals.avoidable_usd += usd
        if self._observer:
            self._observer.add_finding(call, cause, usd)

    def _name(self, run: Run) -> str:
        over_a_period = self._selection.since or self._selection.until
        return _POOLED if over_a_period and not run.suite else run.id

    def _section(self, run_id: str, provider: Provider) -> Section:
        name = self._names[run_id]
        if (name, provider) not in self._sections:
            runs = [run for run in self._runs.values() if self._names[run.id] == name]
            section = self._sections[name, provider] = Section(name, provider, runs, self._shared)
            if self._is_cut_by_the_period(runs[0]):
                section.planned_calls = None
        return self._sections[name, provider]

    def _is_cut_by_the_period(self, run: Run) -> bool:
        since, until = self._selection.since, self._selection.until
        return bool((since and run.started_at < since) or (until and run.finished_at and run.finished_at >= until))

    def _collect(self, signalled: Iterable[tuple[Call, Call]]) -> None:
        for stored, final in signalled:
            self._timeline.mark_signal(final)
            self._labels.add_signals(final)
            self._losses.add(final)
            if self._observer:
                self._observer.add_signals(final)
            if final is not stored:
                self._amended.add(final)
