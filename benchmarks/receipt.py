"""Receipts, the dashboard and reconciliation over large stores."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Cost, Figure, medians, run_python
from benchmarks.stores import fill
from pytest_inferock.core.home import Home
from pytest_inferock.store.store import Store
from tests.support.exports import openai_costs_csv

CALLS = 100_000
PARSE = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"
# What the dashboard's reader process does for the live totals and the list of runs.
DASHBOARD = """
from pytest_inferock.core.home import Home
from pytest_inferock.dashboard import queries
from pytest_inferock.store.store import Store
store = Store(Home())
(run,) = queries.history(store)
queries.timed_receipt(store, run.id), queries.recent_calls(store, run.id)
"""


def measure(scratch: Path) -> Iterator[Figure]:
    small = _Stored(scratch / "small", CALLS)
    yield Figure("Store size, a call", "the limit", small.home.database.stat().st_size / CALLS, 1000, "bytes", 1)

    first, parsed = medians(
        3,
        lambda: small.first_receipt().seconds,
        lambda: small.python("-c", PARSE, "report/calls.jsonl").seconds,
    )
    floor = "only parsing their JSON"
    yield Figure(f"Receipt over {CALLS:,} calls", floor, first, parsed, "s", 1)
    yield Figure("Its peak memory", "the limit", small.first_receipt().peak_mb, 150, "MB", 1)
    grouped, receipt = medians(3, lambda: small.costs().seconds, lambda: small.first_receipt().seconds)
    yield Figure(f"Costs of {CALLS:,} calls, by hour and model", "a first receipt", grouped, receipt, "s", 2)
    verified = small.python("-m", "pytest_inferock", "verify", "report")
    yield Figure(f"Verifying {CALLS:,} calls", floor, verified.seconds, parsed, "s")
    merged = small.python("-m", "pytest_inferock", "receipt", "report", "--report", "merged")
    yield Figure(f"Merging {CALLS:,} calls", floor, merged.seconds, parsed, "s")

    large = _Stored(scratch / "large", 10 * CALLS)
    for name, work in (
        ("Receipt", _Stored.first_receipt),
        ("Costs", _Stored.costs),
        ("Dashboard", _Stored.pages),
        ("Reconcile", _Stored.reconcile),
    ):
        tenth, whole = work(small), work(large)
        what = f"{name} over {10 * CALLS:,} calls"
        yield Figure(what, f"ten times {CALLS:,}", whole.seconds, 10 * tenth.seconds, "s", 1.2)
        yield Figure("Its peak memory", f"{CALLS:,} calls", whole.peak_mb, tenth.peak_mb, "MB", 1.2)


class _Stored:
    def __init__(self, folder: Path, calls: int) -> None:
        self.folder, self.home = folder, Home(folder / "home")
        run = fill(self.home, calls)
        with Store(self.home) as store:
            export = openai_costs_csv(call for call in store.select([run]).calls() if call.provider == "openai")
        (folder / "costs.csv").write_text(export)

    def python(self, *args: str) -> Cost:
        return run_python(*args, cwd=self.folder, env={"INFEROCK_HOME": str(self.home.path)})

    def first_receipt(self) -> Cost:
        shutil.rmtree(self.folder / "report", ignore_errors=True)
        return self.python("-m", "pytest_inferock", "receipt", "--report", "report")

    def costs(self) -> Cost:
        return self.python("-m", "pytest_inferock", "costs", "--by", "hour,model")

    def pages(self) -> Cost:
        return self.python("-c", DASHBOARD)

    def reconcile(self) -> Cost:
        return self.python("-m", "pytest_inferock", "reconcile", "costs.csv")
