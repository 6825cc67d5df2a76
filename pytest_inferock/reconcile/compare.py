"""Reconciles exports with a home's calls, from reading the files to writing the report."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryFile

from msgspec.structs import replace

from pytest_inferock.core.encoding import digest, to_pretty_json
from pytest_inferock.core.errors import StoreError
from pytest_inferock.core.files import replacing, write_file
from pytest_inferock.core.home import Home
from pytest_inferock.core.money import ZERO
from pytest_inferock.core.settings import Settings
from pytest_inferock.core.text import count
from pytest_inferock.reconcile.claim import collecting
from pytest_inferock.reconcile.exports.statement import Statement
from pytest_inferock.reconcile.judging.billed import Bills
from pytest_inferock.reconcile.judging.buckets import key_of
from pytest_inferock.reconcile.judging.by_call import ByCall
from pytest_inferock.reconcile.judging.by_day import ByDay
from pytest_inferock.reconcile.judging.evidence import LISTING_FILE, Evidence
from pytest_inferock.reconcile.judging.recorded import real_calls, real_runs, was_rejected
from pytest_inferock.reconcile.letter import write_letters
from pytest_inferock.reconcile.model import VERDICT_TITLES, Line, Reconciliation, Totals, stored_reconciliations
from pytest_inferock.reconcile.on_calls import OnCalls, keep_named
from pytest_inferock.reconcile.results import RESULT_FILE, SCOPE, default_folder, keep, settle, sources_of
from pytest_inferock.store.store import Store


@dataclass(frozen=True)
class Report:
    result: Reconciliation
    folder: Path
    claims: list[Path]
    # What it took the place of, in sentences.
    replaced: list[str]


def reconcile(
    paths: Sequence[Path],
    home: Home,
    settings: Settings,
    folder: Path | None = None,
    *,
    usd: bool = False,
    same_filters: bool = False,
    key_ids: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> Report:
    """Every file is read before anything is stored, so a bad one changes nothing.

    `usd` confirms that "$" is the US dollar, and `same_filters` that the usage and the costs are of the same keys.
    """
    statement = Statement(paths, key_ids)
    name = digest(sorted({file.sha256 for file in statement.files})).partition(":")[2][:12]
    folder = folder or default_folder(home, name)
    try:
        with (
            Store(home) as store,
            replacing(folder / LISTING_FILE) as listing,
            collecting(folder, SCOPE) as claims,
            TemporaryFile() as amended,
        ):
            before = OnCalls(stored_reconciliations(store), store)
            evidence = Evidence(listing, amended, claims, before.of)
            bills = Bills(statement, store, same_filters=same_filters)
            lines = _compare(statement, store, evidence, ByDay(bills, settings, evidence, usd=usd))
            evidence.save(store)
            bills.remember(store)
            notes, totals = [*notes, *statement.notes], _add_up(lines, evidence.totals)
            if recalled := sorted(bills.recalled):
                notes.append(f"Joined with {count(len(recalled), 'earlier import')}: {', '.join(recalled)}.")
            result = Reconciliation(
                id=name, reconciled_at=datetime.now(UTC), files=statement.files, totals=totals, lines=lines, notes=notes
            )
            replaced = list(settle(result, evidence.restated, evidence.relisted, store, home))
            for line in lines:
                if line.is_standing:
                    claims.add_line(line, sources_of(result, line.provider))
                elif line.replaced_by and not line.rates:
                    claims.take_back(line)
            found = claims.owed()
            keep_named(name, evidence.named, store)
            result = keep(result, found, folder, store)
            _credit(before, OnCalls(stored_reconciliations(store), store), store, evidence)
        write_file(folder / RESULT_FILE, to_pretty_json(result))
        if not any(claim.calls_of_lines.items for claim in found):
            (folder / LISTING_FILE).unlink()
        return Report(result, folder, write_letters(folder, found), replaced)
    except OSError as error:
        raise StoreError(f"Cannot write a working file: {error}. Free some space, or set TMPDIR.") from None


def _compare(statement: Statement, store: Store, evidence: Evidence, by_day: ByDay) -> list[Line]:
    days, generations = statement.days, statement.generations
    by_call = ByCall(generations, evidence)
    # An id finds its call whatever its date; a day also needs its neighbours' calls near midnight.
    since = until = None
    if days and generations.is_empty:
        since, until = min(day.midnight(-1) for day in days), max(day.midnight(2) for day in days)
    providers = {day.provider for day in days} | {file.provider for file in statement.files}
    with store.snapshot():
        selection = store.select(real_runs(store), since, until)
        for recorded in real_calls(selection, providers):
            compared = by_call.take(recorded)
            if not compared and (key := key_of(recorded.call)):
                by_day.add(key, recorded)
                compared = key[0] in days
            evidence.totals.recorded_calls += compared and not was_rejected(recorded.call)
        lines = [*by_call.lines(), *by_day.lines(days)]
        if by_day.needs_the_calls_again:
            for recorded in real_calls(selection, providers):
                if not generations.join(recorded.call):
                    by_day.charge(recorded)
    order = list(VERDICT_TITLES)
    return sorted(lines, key=lambda line: (order.index(line.verdict), line.day, line.provider, line.model, line.reason))


def _credit(before: OnCalls, now: OnCalls, store: Store, evidence: Evidence) -> None:
    """Takes the credits off the overcharged calls, so that neither a receipt nor a claim asks for that money."""
    # A credit may have moved, so the calls that had one are gone through too.
    if credited := [owed for each in (before, now) for owed, usd in each.credited.items() if usd]:
        left = dict(now.credited)
        for recorded in real_calls(now.select(credited), {owed.place[0] for owed in credited}):
            if (owed := now.of(recorded.call)) and now.credited[owed]:
                left[owed] -= evidence.credit(recorded, left[owed])
            elif (owed := before.of(recorded.call)) and before.credited[owed]:
                evidence.credit(recorded, ZERO)
        evidence.save(store)


def _add_up(lines: list[Line], totals: Totals) -> Totals:
    for line in lines:
        # Expected is summed only where an amount was billed, so that the two can be compared.
        if line.billed_usd is not None:
            totals.billed_usd += line.billed_usd
            totals.expected_usd += line.expected_usd or ZERO
        totals.undercharged_usd += max(-line.overcharge_usd, ZERO)
        totals.unseen_usd += line.unseen_usd
    return replace(totals, lines=dict(Counter(line.verdict for line in lines)))
