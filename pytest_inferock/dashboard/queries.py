"""What the pages ask of the store about runs. Each may run in another process."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from pytest_inferock.core.errors import InputError, StoreError
from pytest_inferock.core.home import Home
from pytest_inferock.core.names import Provider
from pytest_inferock.core.text import excerpt
from pytest_inferock.dashboard import edits
from pytest_inferock.ledger.build import build_ledger
from pytest_inferock.ledger.history import RunSummary, summarize
from pytest_inferock.ledger.model import Receipt, Totals
from pytest_inferock.records.run import Run
from pytest_inferock.report.folder import ReportFolder
from pytest_inferock.report.report import Report, publish
from pytest_inferock.store.store import Store

RUN_ID = r"[a-zA-Z0-9_-]{1,100}"
RUNS_SHOWN = 60
_OTHER_RUNS = 5


@dataclass(frozen=True)
class RunRow:
    run: Run
    status: str
    totals: Totals
    providers: list[Provider]
    # None for a simulated run, which therefore no trend can hold.
    summary: RunSummary | None = None


def run_version(store: Store, run_id: str) -> object:
    """It changes whenever the run's receipt would."""
    return store.revision(run_id), edits.load(store)


def receipt(store: Store, run_id: str) -> Receipt | None:
    run = store.run(run_id)
    return build_ledger(store.select([run]), edits.applied(edits.load(store), run.assumptions)).receipt if run else None


def other_runs(store: Store, run_id: str) -> list[tuple[Run, int]]:
    """The latest that made calls, those still running first, each with its number of calls."""
    runs = sorted(store.runs(), key=lambda run: (run.state == "running", run.started_at), reverse=True)
    counted = ((run, store.select([run]).count()) for run in runs if run.id != run_id and run.mode != "audit")
    return list(islice(((run, calls) for run, calls in counted if calls), _OTHER_RUNS))


def report(store: Store, home: Home, run_id: str) -> tuple[Report, bool]:
    """A run's report, and whether edited assumptions went into it."""
    run = store.run(run_id)
    if run is None:
        folder = unstored_report(home, run_id)
        return Report(folder.receipt, folder.path), False
    assumptions = edits.applied(edits.load(store), run.assumptions)
    # The run's own report stays as the run wrote it, and a look at a run that is just ending cannot overwrite it.
    published = publish(store.select([run]), home.run_folder(run_id) / "dashboard", assumptions)
    if published.error:
        raise StoreError(published.error)
    return published, assumptions != run.assumptions


def unstored_report(home: Home, run_id: str) -> ReportFolder:
    """A simulated run is in no store. It has only its folder."""
    if not re.fullmatch(RUN_ID, run_id) or not home.run_folder(run_id).is_dir():
        raise InputError(f"There is no run {excerpt(run_id, 80)} in {home.path}. Choose one under Runs.")
    return ReportFolder(home.run_folder(run_id))


def history(store: Store, home: Home) -> list[RunRow]:
    """The latest runs, oldest first. A proxy that carried nothing is left out."""
    stored = store.runs()
    used = (run for run in reversed(stored) if run.mode != "proxy" or run.problems or store.revision(run.id))
    runs = list(islice(used, RUNS_SHOWN))
    rows = [
        RunRow(run, summary.status, summary.totals, [part.provider for part in summary.providers], summary)
        for run, summary in zip(runs, summarize(store, runs), strict=True)
    ]
    rows += _simulated(home, {run.id for run in stored})
    return sorted(rows, key=lambda row: (row.run.started_at, row.run.id))[-RUNS_SHOWN:]


def _simulated(home: Home, stored_ids: set[str]) -> list[RunRow]:
    rows = []
    # An id starts with its date.
    folders = sorted(path for path in home.run_folder("").iterdir() if path.name not in stored_ids)
    for folder in folders[-RUNS_SHOWN:]:
        # One that is under way has no receipt yet.
        with suppress(InputError):
            found = ReportFolder(folder).receipt
            if found.label and [run.id for run in found.runs] == [folder.name]:
                rows.append(RunRow(found.runs[0], found.status, found.totals, [p.provider for p in found.providers]))
    return rows
