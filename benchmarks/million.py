"""Whether time stays linear, and memory flat, from 100,000 stored calls to 1,000,000."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure
from benchmarks.receipt import CALLS, Stored


def measure(scratch: Path) -> Iterator[Figure]:
    small = Stored(scratch / "small", CALLS)
    large = Stored(scratch / "large", 10 * CALLS)
    seconds = {}
    for name, work in (
        ("Receipt", Stored.first_receipt),
        ("Costs", Stored.costs),
        ("Dashboard", Stored.pages),
        ("Reconcile", Stored.reconcile),
    ):
        tenth, whole = work(small), work(large)
        seconds[name] = whole.seconds
        what = f"{name} over {10 * CALLS:,} calls"
        yield Figure(what, f"ten times {CALLS:,}", whole.seconds, 10 * tenth.seconds, "s", 1.2)
        yield Figure("Its peak memory", f"{CALLS:,} calls", whole.peak_mb, tenth.peak_mb, "MB", 1.2)
    yield Figure(
        f"Costs over {10 * CALLS:,} calls", "their first receipt", seconds["Costs"], seconds["Receipt"], "s", 2
    )
