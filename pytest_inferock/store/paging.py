"""A run's calls from the newest back, read through the index, so that a page costs the same on any size of run."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from pytest_inferock.store.database import Database
from pytest_inferock.store.selection import microseconds

# A call's `microseconds` and its id, which order all calls.
Position = tuple[int, str]

_OF_RUN = "FROM calls WHERE run = (SELECT number FROM runs WHERE id = ?)"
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
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=found[0][0]) if found else None
