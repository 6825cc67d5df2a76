"""How commands name stored calls: by runs, by report folders or by a period, as users type them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from pytest_inferock.core.errors import InputError, SettingsError
from pytest_inferock.core.home import Home
from pytest_inferock.core.moments import parse_moment
from pytest_inferock.core.settings import Assumptions
from pytest_inferock.records.run import Run
from pytest_inferock.store.selection import Selection
from pytest_inferock.store.store import Store

if TYPE_CHECKING:
    from pytest_inferock.cli.options import Command


class Opened(NamedTuple):
    store: Store
    selection: Selection
    # A single report folder's own. Otherwise None, and the ledger takes the latest run's.
    assumptions: Assumptions | None


@dataclass(frozen=True)
class StoredCalls:
    """Runs of the home or report folders, cut to a period. With neither, the period's real traffic or the last run."""

    sources: tuple[str, ...] = ()
    since: datetime | None = None
    until: datetime | None = None

    @contextmanager
    def open(self, *, report_dir: Path | None = None) -> Iterator[Opened]:
        """`report_dir` is where the command will write, which is refused if a folder to read would lose calls."""
        missing = [source for source in self.sources if not Path(source).exists()]
        if self.sources and not missing:
            with Store(None) as store:
                yield self._from_folders(store, report_dir)
            return
        if len(missing) < len(self.sources):
            raise SettingsError(f"There is no folder '{missing[0]}'. Name report folders or stored runs, not both.")
        if missing and not Home().database.exists():
            raise InputError(f"There is no folder '{missing[0]}'. {no_runs()}")
        with open_existing_store() as store:
            yield Opened(store, self._from_home(store), None)

    def _from_home(self, store: Store) -> Selection:
        runs = store.runs()
        if not runs:
            raise no_runs()
        if self.sources:
            named = {run.id: run for run in (find_run(runs, name) for name in self.sources)}
            return store.select(named.values(), self.since, self.until)
        if self.since or self.until:
            return store.real_traffic(self.since, self.until)
        # A proxy that carried nothing is no result. Any other run without calls is one, and so is a problem.
        used = (run for run in reversed(runs) if run.mode != "proxy" or run.problems or store.select([run]).count())
        return store.select([next(used, runs[-1])])

    def _from_folders(self, store: Store, report_dir: Path | None) -> Opened:
        from pytest_inferock.report.merge import find_folders, load_folders

        folders = [folder for source in self.sources for folder in find_folders(Path(source))]
        since, until, assumptions = self.since, self.until, None
        loses_calls = len(folders) > 1 or since or until
        if loses_calls and report_dir and any(folder.path.resolve() == report_dir.resolve() for folder in folders):
            raise SettingsError(f"--report {report_dir} is a folder to read, and would be overwritten. Name another.")
        if len(folders) == 1:
            receipt = folders[0].receipt
            since, until, assumptions = since or receipt.since, until or receipt.until, receipt.assumptions
        return Opened(store, store.select(load_folders(folders, store), since, until), assumptions)


def stored_calls(command: "Command") -> "Command":
    """The runs or folders, --since and --until, which the command gets as one argument, `stored`."""

    @click.argument("sources", nargs=-1, metavar="[RUN…|DIR…]")
    @click.option("--since", metavar="WHEN", help="Use real calls from this date, time or age, such as 7d.")
    @click.option("--until", metavar="WHEN", help="Use real calls up to this time, or through this date.")
    @wraps(command)
    def gathered(sources: tuple[str, ...], since: str | None, until: str | None, **rest: object) -> int:
        start = parse_moment(since, "--since") if since else None
        end = parse_moment(until, "--until", whole_day=True) if until else None
        if start and end and start >= end:
            raise SettingsError("--since is not before --until, so the period is empty. Swap them.")
        return command(stored=StoredCalls(sources, start, end), **rest)

    return gathered


def no_runs() -> InputError:
    return InputError(
        f"No run is stored in {Home().path}. Run the suite, a watch, the proxy or an audit first, or set "
        "INFEROCK_HOME. A simulated run is never stored: name its report folder instead."
    )


def open_existing_store() -> Store:
    """Looking at runs leaves no home behind."""
    home = Home()
    if not home.database.exists():
        raise no_runs()
    return Store(home)


def find_run(runs: list[Run], name: str) -> Run:
    """By its id, a unique start or end of it, or a provider run id."""
    found = [run for run in runs if name.startswith(run.id) or run.id.startswith(name) or run.id.endswith(name)]
    if len(found) != 1:
        problem = f"{len(found)} runs match '{name}'" if found else f"'{name}' is neither a stored run nor a folder"
        raise InputError(f"{problem}. `inferock history` lists the runs.")
    return found[0]
