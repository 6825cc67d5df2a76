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
from pytest_inferock.pricing.book import PriceBook
from pytest_inferock.reconcile import claim
from pytest_inferock.reconcile.billed import Bills
from pytest_inferock.reconcile.billers import BILLERS
from pytest_inferock.reconcile.buckets import key_of
from pytest_inferock.reconcile.by_call import ByCall
from pytest_inferock.reconcile.by_day import ByDay
from pytest_inferock.reconcile.evidence import Evidence
from pytest_inferock.reconcile.model import (
    DOCUMENT_KIND,
    VERDICT_TITLES,
    Line,
    Reconciliation,
    Totals,
    stored_reconciliations,
)
from pytest_inferock.reconcile.recorded import real_calls, was_rejected
from pytest_inferock.reconcile.statement import Statement
from pytest_inferock.store.store import Store

RESULT_FILE = "reconciliation.json"


@dataclass(frozen=True)
class Report:
    result: Reconciliation
    folder: Path
    claims: list[Path]


def reconcile(
    paths: Sequence[Path],
    home: Home,
    settings: Settings,
    folder: Path | None = None,
    *,
    usd: bool = False,
    same_filters: bool = False,
    notes: Sequence[str] = (),
) -> Report:
    """Every file is read before anything is stored, so a bad one changes nothing.

    `usd` confirms that "$" is the US dollar, and `same_filters` that the usage and the costs are of the same keys.
    """
    statement = Statement(paths)
    name = digest(sorted({file.sha256 for file in statement.files})).partition(":")[2][:12]
    folder = folder or home.path / "reconciliations" / name
    try:
        with Store(home) as store, replacing(folder / claim.LISTING_FILE) as listing, TemporaryFile() as amended:
            evidence, bills = Evidence(listing, amended), Bills(statement, store, same_filters=same_filters)
            lines = _compare(statement, store, evidence, ByDay(bills, PriceBook(settings), evidence, usd=usd))
            evidence.save(store)
            bills.remember(store)
            notes, totals = [*notes, *statement.notes], _add_up(lines, evidence.totals)
            if recalled := sorted(bills.recalled):
                notes.append(f"Joined with {count(len(recalled), 'earlier import')}: {', '.join(recalled)}.")
            result = Reconciliation(
                id=name, reconciled_at=datetime.now(UTC), files=statement.files, totals=totals, lines=lines, notes=notes
            )
            result = _keep(result, store)
        return _write_report(result, evidence, folder)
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
        selection = store.select((run for run in store.runs() if run.mode != "offline"), since, until)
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


def _add_up(lines: list[Line], totals: Totals) -> Totals:
    for line in lines:
        # Expected is summed only where an amount was billed, so that the two can be compared.
        if line.billed_usd is not None:
            totals.billed_usd += line.billed_usd
            totals.expected_usd += line.expected_usd or ZERO
        totals.overcharged_usd += max(line.overcharge_usd, ZERO)
        totals.undercharged_usd += max(-line.overcharge_usd, ZERO)
        totals.unseen_usd += line.unseen_usd
    return replace(totals, lines=dict(Counter(line.verdict for line in lines)))


def _write_report(result: Reconciliation, evidence: Evidence, folder: Path) -> Report:
    write_file(folder / RESULT_FILE, to_pretty_json(result))
    claims = []
    for provider in BILLERS:
        path = folder / f"claim-{provider}.md"
        if provider in evidence.overcharged:
            write_file(path, claim.render(provider, result, evidence).encode())
            claims.append(path)
        else:
            # A claim from an earlier report in this folder may since have been corrected.
            path.unlink(missing_ok=True)
    if not claims:
        (folder / claim.LISTING_FILE).unlink()
    return Report(result, folder, claims)


def _keep(result: Reconciliation, store: Store) -> Reconciliation:
    """The same files with the same outcome leave the stored result as it is."""
    for earlier in stored_reconciliations(store):
        if replace(result, reconciled_at=earlier.reconciled_at) == earlier:
            return earlier
    store.put_document(DOCUMENT_KIND, result.id, result)
    return result
