"""Receipts and the other commands over a large store."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Cost, Figure, medians, run_python
from benchmarks.stores import fill, write_export
from pytest_inferock.core.home import Home

CALLS = 100_000
PARSE = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"
# What the dashboard's reader process does for the live totals and the list of runs.
DASHBOARD = """
from pytest_inferock.core.home import Home
from pytest_inferock.dashboard import queries
from pytest_inferock.store.store import Store
store = Store(Home())
(row,) = queries.history(store, Home())
queries.receipt(store, row.run.id)
"""


def measure(scratch: Path) -> Iterator[Figure]:
    small = Stored(scratch / "small", CALLS)
    yield Figure("Store size, a call", "the limit", small.home.database.stat().st_size / CALLS, 1000, "bytes", 1)

    first, parsed = medians(
        3,
        lambda: small.first_receipt().seconds,
        lambda: small.python("-c", PARSE, "report/calls.jsonl").seconds,
    )
    floor = "only parsing their JSON"
    yield Figure(f"Receipt over {CALLS:,} calls", floor, first, parsed, "s", 1.5)
    yield Figure("Its peak memory", "the limit", small.first_receipt().peak_mb, 150, "MB", 1)
    wasteful = Stored(scratch / "wasteful", CALLS, repeated_share=1)
    repeats, grouped, claim = medians(
        3,
        lambda: wasteful.first_receipt().seconds,
        lambda: small.costs().seconds,
        lambda: small.inferock("claim").seconds,
    )
    yield Figure("The same when every call repeats a request", "a first receipt", repeats, first, "s")
    yield Figure(f"Costs of {CALLS:,} calls, by hour and model", "a first receipt", grouped, first, "s", 2)
    yield Figure(f"`inferock claim`, {CALLS:,} stored calls", "a first receipt", claim, first, "s")
    verified = small.inferock("verify", "report")
    yield Figure(f"Verifying {CALLS:,} calls", floor, verified.seconds, parsed, "s")
    merged = small.inferock("receipt", "report", "--report", "merged")
    yield Figure(f"Merging {CALLS:,} calls", floor, merged.seconds, parsed, "s")
    compared = small.inferock("history", small.run.id, fill(small.home, CALLS).id)
    yield Figure(
        f"`inferock history BASE HEAD`, {CALLS:,} calls each", "two receipts", compared.seconds, 2 * first, "s"
    )


class Stored:
    def __init__(self, folder: Path, calls: int, **traffic: float) -> None:
        self.folder, self.home = folder, Home(folder / "home")
        self.run = fill(self.home, calls, **traffic)

    def python(self, *args: str) -> Cost:
        return run_python(*args, cwd=self.folder, env={"INFEROCK_HOME": str(self.home.path)})

    def inferock(self, *args: str) -> Cost:
        return self.python("-m", "pytest_inferock", *args)

    def first_receipt(self) -> Cost:
        shutil.rmtree(self.folder / "report", ignore_errors=True)
        return self.inferock("receipt", "--report", "report")

    def costs(self) -> Cost:
        return self.inferock("costs", "--by", "hour,model")

    def pages(self) -> Cost:
        return self.python("-c", DASHBOARD)

    def reconcile(self) -> Cost:
        write_export(self.home, self.run, self.folder / "costs.csv")
        return self.inferock("reconcile", "costs.csv")
