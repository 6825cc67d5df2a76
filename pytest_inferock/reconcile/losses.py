"""Claims for the money loss on a receipt, and for the overcharges that exports alone have shown."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from pytest_inferock.core.errors import InputError
from pytest_inferock.core.money import ZERO, usd
from pytest_inferock.core.settings import Assumptions
from pytest_inferock.core.text import count, duration, excerpt
from pytest_inferock.grading.charge import CHARGE_CODES, with_credit
from pytest_inferock.ledger.build import Observer, build_ledger
from pytest_inferock.ledger.model import Receipt
from pytest_inferock.providers.registry import in_order
from pytest_inferock.reconcile.claim import Claim, Claims, Item, collecting, standing_command, utc_time
from pytest_inferock.reconcile.exports.billers import Day, span_of
from pytest_inferock.reconcile.judging.recorded import real_runs
from pytest_inferock.reconcile.letter import write_letters
from pytest_inferock.reconcile.model import Line, Owed, Place, stored_reconciliations
from pytest_inferock.reconcile.named_once import NamedOnce
from pytest_inferock.reconcile.on_calls import OnCalls, recorded_place
from pytest_inferock.reconcile.results import SCOPE, keep_claim, sources_of
from pytest_inferock.records.call import Call
from pytest_inferock.records.run import Run
from pytest_inferock.records.signal import Signal
from pytest_inferock.report.explanations import arithmetic, explain
from pytest_inferock.store.selection import Selection
from pytest_inferock.store.store import Store

_RUNS_NAMED = 20
# Shares of a day's overcharge that are smaller than this raise no signal.
_ROUNDING = Decimal("0.000001")


@dataclass(frozen=True)
class Letters:
    scope: str
    claims: list[Claim]
    paths: list[Path]
    # For the user, and not for the provider: what was left out, and why.
    notes: list[str]


def write_claims(
    selection: Selection,
    folder: Path,
    home: Store | None,
    *,
    with_exports: bool,
    assumptions: Assumptions | None = None,
) -> Letters:
    """`home` holds the reconciliations. `with_exports` adds their overcharges that are on no call, for the period."""
    scope = _scope(selection)
    results = stored_reconciliations(home)[::-1] if home else []
    overcharges = [(line, result) for result in results for line in result.lines if line.verdict == "overcharged"]
    days = [(line, result) for line, result in overcharges if line.rates and line.is_standing]
    days = [(line, result) for line, result in days if _starts_in(line, selection)]
    on_calls = [line for line, _ in overcharges if not line.rates]
    replaced = {line.place for line in on_calls} - {line.place for line in on_calls if line.is_standing}
    with collecting(folder, scope) as claims:
        losses = _Losses(selection, claims, home, replaced, OnCalls(results, home) if home else None)
        ledger = build_ledger(selection, assumptions, observer=losses)
        for line, result in days if with_exports else ():
            claims.add_line(line, sources_of(result, line.provider))
        missing = list(losses.against([line for line in on_calls if line.is_standing]))
    found, paths = _write(claims, folder, home)
    notes = list(losses.notes())
    if from_exports := sum((line.overcharge_usd for line, _ in days), ZERO):
        commands = "; ".join(dict.fromkeys(standing_command(result.id) for _, result in days))
        notes.append(
            f"{usd(from_exports)} is from the rates in your exports. It is on no call, and so on no receipt."
            if with_exports
            else f"Left out: {usd(from_exports)} that exports show for whole days. To claim it: {commands}"
        )
    if credited := sum((claim.credited_usd for claim in claims.by_provider.values()), losses.credited_usd):
        notes.append(f"Taken off: {usd(credited)} of overcharges that your exports show as already credited.")
    if home:
        notes.extend(_elsewhere(home, selection, missing, is_period=with_exports))
    return Letters(scope, found, paths, [*notes, *_left_out(ledger.receipt)])


def write_standing(result_id: str, folder: Path, home: Store | None) -> Letters:
    """What is left of one reconciliation's claim after corrections and credits, and no other loss of its days."""
    results = stored_reconciliations(home) if home else []
    result = next((result for result in results if result.id == result_id), None)
    if home is None or result is None:
        raise InputError(
            f"This home has no reconciliation {excerpt(result_id, 80)}. Copy its id from Invoices or from "
            "reconciliation.json, and run this where it was reconciled, or set INFEROCK_HOME."
        )
    lines = [line for line in result.lines if line.is_standing]
    with collecting(folder, SCOPE) as claims:
        if owed := set(OnCalls([result], home).credited):
            # A later export may have taken over some of its calls.
            on_calls = OnCalls(results, home)
            build_ledger(on_calls.select(list(owed)), observer=_CallsOfLines(claims, on_calls, owed))
        for line in lines:
            claims.add_line(line, sources_of(result, line.provider))
    found, paths = _write(claims, folder, home)
    notes = [f"This takes the place of any earlier letter for reconciliation {result.id}."] if found else []
    return Letters(SCOPE, found, paths, notes)


def _write(claims: Claims, folder: Path, home: Store | None) -> tuple[list[Claim], list[Path]]:
    found = sorted(claims.owed(), key=lambda claim: in_order(claim.provider))
    paths = write_letters(folder, found)
    for claim, path in zip(found, paths, strict=True):
        if home:
            keep_claim(claim, path, home)
    return found, paths


class _CallsOfLines(Observer):
    """Lists the calls that make up these lines' overcharges, before the credits that the letter takes off."""

    def __init__(self, claims: Claims, on_calls: OnCalls, owed: set[Owed]) -> None:
        self._claims, self._on_calls, self._owed, self._named = claims, on_calls, owed, NamedOnce()

    def add_signals(self, call: Call) -> None:
        call = with_credit(call, ZERO)
        ours = [found for found in call.signals if _is_overcharge(call, found)]
        if ours and self._on_calls.of(call) in self._owed and not call.mocked and self._named.is_new(call):
            for found in ours:
                self._claims.add(_item(call, found, found.money_loss_usd or ZERO), is_of_a_line=True)


class _Losses(Observer):
    """Takes the calls from the ledger as it sums them, so that the letters agree with the receipt."""

    def __init__(
        self, selection: Selection, claims: Claims, home: Store | None, replaced: set[Place], on_calls: OnCalls | None
    ) -> None:
        self._simulated = {run.id for run in selection.runs if run.mode == "offline"}
        self._claims, self._home, self._replaced, self._on_calls = claims, home, replaced, on_calls
        self._named = NamedOnce()
        self._overcharged: defaultdict[Place, Decimal] = defaultdict(Decimal)
        self._unpriced = self._corrected = self._repeats = 0
        self._repeated_usd = self._replaced_usd = self.credited_usd = ZERO

    def add_signals(self, call: Call) -> None:
        if call.mocked or call.run_id in self._simulated:
            return
        # A report folder keeps the charge that stood when it was written.
        if self._home and call.charge and (now := self._home.call(call.id)) and now.cost_is_whole:
            if _billed(now) != _billed(call):
                self._corrected += 1
                return
            call = with_credit(call, now.charge.credited_usd if now.charge else ZERO)
        self._unpriced += any(found.money_loss_usd is None for found in call.signals)
        losses = [(found, found.money_loss_usd) for found in call.signals if found.money_loss_usd]
        if losses and not self._named.is_new(call):
            self._repeats += 1
            self._repeated_usd += sum(loss for _, loss in losses)
            return
        self.credited_usd += call.charge.credited_usd if call.charge else ZERO
        for found, loss in losses:
            place = self._place_of(call) if _is_overcharge(call, found) else None
            if place in self._replaced and call.charge and call.charge.source != "reply":
                self._replaced_usd += loss
                continue
            self._claims.add(_item(call, found, loss))
            if place:
                self._overcharged[place] += loss
                self._claims.by_provider[call.provider].places.add(place)

    def against(self, lines: list[Line]) -> Iterator[tuple[Line, Decimal]]:
        """Yields each line's amount that is on none of the calls."""
        for line in lines:
            here = min(self._overcharged[line.place], line.overcharge_usd)
            self._overcharged[line.place] -= here
            if (rest := line.overcharge_usd - here) > _ROUNDING:
                yield line, rest

    def notes(self) -> Iterator[str]:
        if self._repeats:
            yield (
                f"Left out: {usd(self._repeated_usd)} on {count(self._repeats, 'call')} whose request the letter "
                "already names, as when one recording is in two files. The receipt counts each."
            )
        if self._replaced_usd:
            yield f"Left out: {usd(self._replaced_usd)} of overcharges that another reconciliation has replaced."
        if self._corrected:
            yield f"Left out: {count(self._corrected, 'call')} whose charge has since been corrected. Name the run."
        if self._unpriced:
            yield f"Left out: the faults of {count(self._unpriced, 'call')} whose cost is not known."

    def _place_of(self, call: Call) -> Place | None:
        if self._on_calls and (owed := self._on_calls.of(call)):
            return owed.place
        return recorded_place(call)


def _billed(call: Call) -> Decimal:
    return call.charge.billed_usd if call.charge else call.cost_usd or ZERO


def _is_overcharge(call: Call, found: Signal) -> bool:
    free_rule = call.price and call.price.free_rule
    return found.code in CHARGE_CODES or bool(free_rule and found.recognized_by == free_rule)


def _item(call: Call, found: Signal, loss: Decimal) -> Item:
    return Item(call, explain(found).title, loss, _billed(call), found.evidence, arithmetic(found), found.recognized_by)


def _starts_in(line: Line, period: Selection) -> bool:
    """A day belongs to the period in which it starts, so that no two periods share it."""
    start = Day(line.provider, line.day).midnight(0)
    return not (period.since and start < period.since) and not (period.until and start >= period.until)


def _elsewhere(
    home: Store, selection: Selection, missing: list[tuple[Line, Decimal]], *, is_period: bool
) -> Iterator[str]:
    """What the home could claim for the same time, and these letters lack."""
    runs = real_runs(home)
    if missing := [(line, rest) for line, rest in missing if _starts_in(line, selection)]:
        first, end = span_of(line.place for line, _ in missing)
        yield (
            f"Left out: {usd(sum((rest for _, rest in missing), ZERO))} of proven overcharges. They are on other "
            "calls, or were proven after a report folder was written. To claim them: "
            + _command([run for run in runs if home.select([run], first, end).count()])
        )
    audits = (run for run in runs if is_period and run.mode == "audit")
    if skipped := [run for run in audits if home.select([run], selection.since, selection.until).count()]:
        yield f"Left out: {count(len(skipped), 'audit')} with calls in that period. Name the runs: {_command(skipped)}"


def _command(runs: list[Run]) -> str:
    more = " … (`inferock history` lists the rest)" * (len(runs) > _RUNS_NAMED)
    return f"inferock claim {' '.join(run.id for run in runs[:_RUNS_NAMED])}{more}"


def _scope(selection: Selection) -> str:
    since, until = utc_time(selection.since), utc_time(selection.until)
    if since or until:
        return f"our use{f' from {since}' if since else ''}{f' until {until}' if until else ''} UTC"
    return f"the calls of {count(len(selection.runs), 'recorded run')}" if selection.runs else SCOPE


def _left_out(receipt: Receipt) -> Iterator[str]:
    totals = receipt.totals
    if receipt.label:
        yield "Left out: SIMULATED calls. No provider was called for them, and no money was spent."
        return
    if not totals.calls:
        yield "This claim covers no recorded call."
    if totals.possible_loss_usd:
        yield f"Left out: {usd(totals.possible_loss_usd)} of possible loss, which is not shown to be the provider's."
    if totals.mocked_calls:
        yield f"Left out: {count(totals.mocked_calls, 'mocked call')}."
    if totals.time_loss_ms:
        yield f"Left out: {duration(totals.time_loss_ms)} of lost time."
    if receipt.problems:
        yield "The receipt for these calls is incomplete. `inferock receipt` says why."
