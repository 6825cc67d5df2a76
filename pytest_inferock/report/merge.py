"""Several report folders as one selection of calls."""

from datetime import UTC, datetime
from pathlib import Path

from pytest_inferock.core.errors import InputError
from pytest_inferock.records.call import proof_of
from pytest_inferock.records.run import Run
from pytest_inferock.report.folder import ReportFolder
from pytest_inferock.report.integrity import changed_calls, digest_holds
from pytest_inferock.report.report import RECEIPT_FILE
from pytest_inferock.store.store import Store


def find_folders(path: Path) -> list[ReportFolder]:
    """A report folder or, as when CI downloads a matrix's artifacts, every one below a folder."""
    below = [] if (path / RECEIPT_FILE).exists() else sorted(path.rglob(RECEIPT_FILE))
    return [ReportFolder(found) for found in below or [path]]


def load_folders(folders: list[ReportFolder], store: Store) -> list[Run]:
    """Put the folders' calls in a scratch store. A call or a run that is in two folders is kept once."""
    if len({folder.receipt.label for folder in folders}) > 1:
        simulated = next(folder for folder in folders if folder.receipt.label)
        raise InputError(f"{simulated.path} is SIMULATED, and cannot be merged with real traffic. Leave it out.")
    runs: dict[str, Run] = {}
    # The later state of a run or a call replaces the earlier.
    folders = sorted(folders, key=_progress)
    for folder in folders:
        if not digest_holds(folder):
            first = next(changed_calls(folder), f"Its {RECEIPT_FILE} was edited.")
            raise InputError(f"{folder.path} has changed since it was written. {first} `inferock verify` says more.")
        for run in folder.receipt.runs:
            runs[run.id] = run
            store.save(run)
        store.put_all(folder.calls())
    if sum(len(folder.receipt.runs) for folder in folders) > len(runs):
        # Reconciling changes a finished run's calls, so its evidence outranks a report from before.
        for folder in folders:
            proven = (call for call in folder.calls() if any(proof_of(call)))
            store.put_all(call for call in proven if proof_of(call) >= proof_of(store.call(call.id) or call))
    return list(runs.values())


def _progress(folder: ReportFolder) -> tuple[datetime, int, str]:
    never = datetime.min.replace(tzinfo=UTC)
    finished = max((run.finished_at or never for run in folder.receipt.runs), default=never)
    return finished, folder.receipt.totals.calls, folder.receipt.digest or ""
