"""A run's calls from the newest back, read through the index, so that a page costs the same on any size of run."""

import heapq
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice

from pytest_inferock.store.database import Database
from pytest_inferock.store.selection import microseconds

# A call's `microseconds` and its id, which order all calls.
Position = tuple[int, str]

_OF_RUN = "FROM calls WHERE run = (SELECT number FROM runs WHERE id = ?)"
_IN_PERIOD = f"{_OF_RUN} AND at >= ? AND at < ?"
_LARGEST_BATCH = 500


def newest_first(store: Database, run_id: str, since: int, before: Position) -> Iterator[tuple[int, str, bytes]]:
    """Each call's position and JSON. The first batch is one row, since most of a home's runs are never reached."""
    query = f"""SELECT at, id, CAST(body AS BLOB) {_OF_RUN} AND at >= ? AND (at, id) < (?, ?)
        ORDER BY at DESC, id DESC LIMIT ?"""
    size = 1
    while rows := store.rows(query, (run_id, since, *before, size)):
        yield from rows
        before, size = rows[-1][:2], min(8 * size, _LARGEST_BATCH)


def start_of_neighbour(store: Database, run_id: str, moment: datetime, places: int) -> datetime | None:
    """When the dated call began that is this many places after a moment, or before it if negative."""
    side = "at > ? ORDER BY at" if places > 0 else f"at > {microseconds(None)} AND at < ? ORDER BY at DESC"
    found = store.rows(f"SELECT at {_OF_RUN} AND {side} LIMIT 1 OFFSET ?", (run_id, microseconds(moment), abs(places)))
    return _moment(found[0][0]) if found else None


def span_of(store: Database, run_ids: list[str], since: datetime, until: datetime | None) -> list[datetime]:
    """When the first and the last of these runs' calls in a period began. Empty if there is none."""
    queries = [f"SELECT at {_IN_PERIOD} ORDER BY at {way} LIMIT 1" for way in ("ASC", "DESC")]
    ends = [at for run_id in run_ids for query in queries for (at,) in store.rows(query, _of(run_id, since, until))]
    return [_moment(min(ends)), _moment(max(ends))] if ends else []


def start_of_nth_newest(
    store: Database, run_ids: list[str], since: datetime, until: datetime | None, number: int
) -> datetime | None:
    """Among these runs' calls in a period. None if there are fewer, which counting tells more quickly."""
    counting, missing = f"SELECT count(*) FROM (SELECT 1 {_IN_PERIOD} LIMIT ?)", number
    for run_id in run_ids:
        missing -= store.rows(counting, (*_of(run_id, since, until), missing))[0][0]
    if missing:
        return None
    query = f"SELECT at {_IN_PERIOD} ORDER BY at DESC"
    newest = heapq.merge(*(store.stream(query, _of(run_id, since, until)) for run_id in run_ids), reverse=True)
    return next((_moment(at) for (at,) in islice(newest, number - 1, None)), None)


def _of(run_id: str, since: datetime, until: datetime | None) -> tuple[str, int, int]:
    return run_id, microseconds(since), microseconds(until) if until else 2**62


def _moment(at: int) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=at)
