"""Claims for the money loss on a receipt, and for the overcharges that exports alone have shown."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pytest_inferock.core.money import ZERO, exact_usd, usd
from pytest_inferock.core.settings import Assumptions
from pytest_inferock.core.text import count, duration
from pytest_inferock.ledger.build import Observer, build_ledger
from pytest_inferock.ledger.model import Receipt
from pytest_inferock.providers.registry import in_order
from pytest_inferock.reconcile.billers import Day
from pytest_inferock.reconcile.claim import Claim, Claims, Item, collecting, utc_time
from pytest_inferock.reconcile.letter import write_letters
from pytest_inferock.reconcile.model import Line, stored_reconciliations
from pytest_inferock.reconcile.results import SCOPE, sources_of
from pytest_inferock.records.call import Call
from pytest_inferock.report.explanations import arithmetic, explain
from pytest_inferock.store.selection import Selection
from pytest_inferock.store.store import Store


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
    scope, days = _scope(selection), list(_standing_lines(home, selection.since, selection.until)) if home else []
    notes = []
    with collecting(folder, scope) as claims:
        losses = _Losses(selection, claims, home)
        ledger = build_ledger(selection, assumptions, observer=losses)
        for line, sources in days if with_exports else ():
            claims.add_line(line, sources)
    if from_exports := sum((line.overcharge_usd for line, _ in days), ZERO):
        notes.append(
            f"{exact_usd(from_exports)} is from the rates in your exports. It is on no call, and so on no receipt."
            if with_exports
            else f"Left out: {exact_usd(from_exports)} that exports show for whole days. Give only --since to claim it."
        )
    if corrected := losses.corrected:
        notes.append(f"Left out: {count(corrected, 'call')} whose charge has since been corrected. Name the run.")
    if unpriced := losses.unpriced:
        notes.append(f"Left out: the faults of {count(unpriced, 'call')} whose cost is not known.")
    found = sorted(claims.by_provider.values(), key=lambda claim: in_order(claim.provider))
    return Letters(scope, found, write_letters(folder, found), [*notes, *_left_out(ledger.receipt)])


class _Losses(Observer):
    """Takes the calls from the ledger as it sums them, so that the letters agree with the receipt."""

    def __init__(self, selection: Selection, claims: Claims, home: Store | None) -> None:
        self._simulated = {run.id for run in selection.runs if run.mode == "offline"}
        self._claims, self._home = claims, home
        self.unpriced = self.corrected = 0

    def add_signals(self, call: Call) -> None:
        if call.mocked or call.run_id in self._simulated:
            return
        if self._was_corrected(call):
            self.corrected += 1
            return
        self.unpriced += any(found.money_loss_usd is None for found in call.signals)
        for found in call.signals:
            if loss := found.money_loss_usd:
                title, cost = explain(found).title, call.cost_usd or ZERO
                self._claims.add(Item(call, title, loss, cost, found.evidence, arithmetic(found), found.recognized_by))

    def _was_corrected(self, call: Call) -> bool:
        """A report folder keeps the charge that stood when it was written."""
        now = self._home.call(call.id) if self._home and call.charge else None
        return now is not None and now.cost_is_whole and now.cost_usd != call.cost_usd


def _standing_lines(home: Store, since: datetime | None, until: datetime | None) -> Iterator[tuple[Line, list[str]]]:
    """A day belongs to the period in which it starts, so that no two periods share it."""
    for result in reversed(stored_reconciliations(home)):
        for line in result.lines:
            start = Day(line.provider, line.day).midnight(0)
            if line.rates and line.is_claimed and not (since and start < since) and not (until and start >= until):
                yield line, sources_of(result, line.provider)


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
        yield "No recorded call was checked: there is none in that run or period."
    if totals.possible_loss_usd:
        yield f"Left out: {usd(totals.possible_loss_usd)} of possible loss, which is not shown to be the provider's."
    if totals.mocked_calls:
        yield f"Left out: {count(totals.mocked_calls, 'mocked call')}."
    if totals.time_loss_ms:
        yield f"Left out: {duration(totals.time_loss_ms)} of lost time."
    if receipt.problems:
        yield "The receipt for these calls is incomplete. `inferock receipt` says why."
