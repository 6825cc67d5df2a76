"""An SQLite connection that threads may share, and whose errors say what to do."""

import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from pytest_inferock.core.errors import StoreError

Row = Any

_BUSY_TIMEOUT_S = 60
# Few enough that their decoded calls stay in the processor's cache, which halves the time to decode them.
_BATCH_ROWS = 250


class Database:
    def __init__(self, path: Path | None = None, *, in_memory: bool = False) -> None:
        """With no path, a scratch one that moves to disk once it is large, and vanishes when closed."""
        self._path = path
        self._mutex = threading.RLock()
        with self._reporting_errors():
            self._db = sqlite3.connect(
                path or (":memory:" if in_memory else ""),
                timeout=_BUSY_TIMEOUT_S,
                isolation_level=None,
                check_same_thread=False,
            )

    def close(self) -> None:
        with self._mutex:
            self._db.close()

    def rows(self, query: str, parameters: tuple[object, ...] = ()) -> list[Row]:
        with self._mutex, self._reporting_errors():
            return self._db.execute(query, parameters).fetchall()

    def batches(self, query: str, parameters: tuple[object, ...] = ()) -> Iterator[list[Row]]:
        with self._mutex, self._reporting_errors():
            cursor = self._db.execute(query, parameters)
        while True:
            with self._mutex, self._reporting_errors():
                batch = cursor.fetchmany(_BATCH_ROWS)
            if not batch:
                return
            yield batch

    def stream(self, query: str, parameters: tuple[object, ...] = ()) -> Iterator[Row]:
        return chain.from_iterable(self.batches(query, parameters))

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Make several reads see the same rows, whatever other processes write meanwhile."""
        with self._mutex:
            self.rows("SAVEPOINT reading")
            try:
                yield
            finally:
                self.rows("RELEASE reading")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._mutex, self._reporting_errors(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if self._path is None:
                raise StoreError(f"Cannot write a working file: {error}. Free some space, or set TMPDIR.") from None
            raise StoreError(
                f"Cannot use {self._path}: {error}. Free disk space if it is full; otherwise move that file aside, "
                "or set INFEROCK_HOME to another folder."
            ) from None


def scratch_table(owner: object, definition: str) -> Database:
    """A scratch database with one table. It lasts as long as its owner."""
    scratch = Database()
    weakref.finalize(owner, scratch.close)
    for statement in ("PRAGMA journal_mode = OFF", f"CREATE TABLE {definition}", "BEGIN"):
        scratch.rows(statement)
    return scratch
