"""A page of calls, and one call. The work for either is bounded, however large the home."""

import heapq
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta

from pytest_inferock.core.errors import InputError
from pytest_inferock.core.home import Home
from pytest_inferock.core.text import excerpt
from pytest_inferock.dashboard import edits, queries
from pytest_inferock.dashboard.call_filter import CallFilter
from pytest_inferock.dashboard.review import Review, Reviewed
from pytest_inferock.ledger.repeats import DistinctCalls
from pytest_inferock.records.call import decode_call
from pytest_inferock.store.paging import Position, newest_first
from pytest_inferock.store.selection import microseconds
from pytest_inferock.store.store import Store

PAGE_SIZE = 50
# A page stops once it has read this many calls, and offers to go on.
MOST_READ = 100_000
# Two records of one call start this near each other.
_NEAR = timedelta(seconds=10)


@dataclass
class CallPage:
    calls: list[Reviewed] = field(default_factory=list)
    searched: int = 0
    unreadable: int = 0
    # Where the next page starts. None once every call has been looked at.
    last: Position | None = None


def call_page(home_store: Store, home: Home, wanted: CallFilter, size: int = PAGE_SIZE) -> CallPage:
    """Newest first. With no run named: the suite, watch mode and the proxy, as for a receipt of a period."""
    page = _search(home_store, home, wanted, size)
    if not wanted.run:
        copies = _copies(home_store, page.calls)
        page.calls = [replace(found, is_copy=found.call.id in copies) for found in page.calls]
    return page


def _copies(store: Store, listed: list[Reviewed]) -> set[str]:
    """The ids of those that totals count under another run's record. It reads little more than the page did."""
    starts = {found.call.id: found.call.started_at for found in listed if found.call.started_at}
    # A date at either end of the calendar has no margin.
    with suppress(OverflowError):
        near = store.real_traffic(min(starts.values()) - _NEAR, max(starts.values()) + _NEAR) if starts else None
        if near and len(near.runs) > 1:
            return starts.keys() - (call.id for batch in DistinctCalls(near).batches() for call in batch)
    return set()


def _search(home_store: Store, home: Home, wanted: CallFilter, size: int) -> CallPage:
    page, since, end = CallPage(), microseconds(wanted.start), wanted.end
    with _opened(home_store, home, wanted.run) as (store, review):
        chosen = [store.run(wanted.run)] if wanted.run else [run for run in store.runs() if run.mode != "audit"]
        runs = {run.id: run for run in chosen if run}
        rows = heapq.merge(*(newest_first(store, run_id, since, end) for run_id in runs), reverse=True)
        for at, call_id, body in rows:
            if len(page.calls) == size or page.searched + review.calls_read >= MOST_READ:
                return page
            page.searched, page.last = page.searched + 1, (at, call_id)
            try:
                call = decode_call(body)
                run = runs[call.run_id]
            except (ValueError, KeyError, RecursionError):
                page.unreadable += 1
                continue
            if wanted.admits(call) and (found := review.of(run, call)) and wanted.admits_signals(found.call):
                page.calls.append(found)
    page.last = None
    return page


def one_call(home_store: Store, home: Home, call_id: str, run_id: str) -> Reviewed:
    """Only a simulated call needs its run named."""
    with _opened(home_store, home, run_id) as (store, review):
        call = store.call(call_id)
        if call is None or (run := store.run(call.run_id)) is None:
            raise InputError(f"There is no call {excerpt(call_id, 80)} in {home.path}. Choose one under Calls.")
        if found := review.of(run, call):
            return found
    raise InputError("That request only fetched an earlier call's result. Find that call under Calls.")


@contextmanager
def _opened(store: Store, home: Home, run_id: str) -> Iterator[tuple[Store, Review]]:
    """A simulated run is in no store, so its report is read into a scratch one."""
    if not run_id or store.run(run_id):
        yield store, Review(store, edits.load(store))
        return
    folder = queries.unstored_report(home, run_id)
    with Store(None) as scratch:
        for run in folder.receipt.runs:
            scratch.save(run)
        scratch.put_all(folder.calls())
        yield scratch, Review(scratch, {})
