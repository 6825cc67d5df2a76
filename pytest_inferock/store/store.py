"""The SQLite store of runs and calls. Several processes may share one."""

from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec

from pytest_inferock.core.encoding import to_json
from pytest_inferock.core.home import Home
from pytest_inferock.records.call import Call, decode_call
from pytest_inferock.records.reason import reason
from pytest_inferock.records.run import Run
from pytest_inferock.store.database import Database
from pytest_inferock.store.journal import Journal, calls_in
from pytest_inferock.store.migrations import migrate
from pytest_inferock.store.selection import Selection, link_keys, microseconds

if TYPE_CHECKING:
    from filelock import BaseFileLock

_CALLS_A_COMMIT = 2000
_RUNS = "SELECT id, CAST(body AS BLOB) FROM runs"
_INTO_CALLS = "INTO calls VALUES (?, (SELECT number FROM runs WHERE id = ?), ?, ?, ?, ?, ?)"
_decode_run = msgspec.json.Decoder(Run).decode
_Row = tuple[str, str, int, int | None, int | None, int | None, bytes]


class Store(Database):
    """Safe to share between threads. A long read should have a Store of its own, so that it blocks no writer."""

    def __init__(self, home: Home | None, *, in_memory: bool = False) -> None:
        """Open the home's store. With no home, a scratch one, as for a Database with no path."""
        self._home = home
        self._journal = home and Journal(home.journal)
        self._run_locks: dict[str, BaseFileLock] = {}
        if home:
            home.create()
        super().__init__(home.database if home else None, in_memory=in_memory)
        with self._reporting_errors():
            migrate(self._db)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        super().close()
        for lock in self._run_locks.values():
            lock.release()

    def begin(self, run: Run) -> None:
        """Store a new run, and hold its lock until it finishes or this process dies."""
        if self._home:
            with self._reporting_errors():
                lock = self._run_locks[run.id] = self._lock_of(self._home, run.id)
                lock.acquire()
        self.save(run)

    def finish(self, run: Run) -> None:
        self.put(())
        run.state, run.finished_at = "finished", datetime.now(UTC)
        self.save(run)
        if lock := self._run_locks.pop(run.id, None):
            lock.release()

    def save(self, run: Run) -> None:
        with self._writing():
            self._db.execute(
                "INSERT INTO runs (id, body) VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET body = excluded.body",
                (run.id, to_json(run)),
            )

    def runs(self) -> list[Run]:
        """Every run, oldest first."""
        self._catch_up()
        runs = [self._with_state(self._read_run(*row)) for row in self.rows(_RUNS)]
        return sorted(runs, key=lambda run: (run.started_at, run.id))

    def run(self, run_id: str) -> Run | None:
        self._catch_up({run_id})
        found = self.rows(f"{_RUNS} WHERE id = ?", (run_id,))
        return self._with_state(self._read_run(*found[0])) if found else None

    def journal(self, pending: Call) -> None:
        """Keep a call that is about to be sent, so that no crash loses it. Where a file takes it, no lock is needed."""
        # The open database still works when the home was deleted, or the process may open no more files.
        if not (self._journal and self._journal.add(pending)):
            self.put([pending])

    def journalled(self) -> list[Call]:
        """This store's own journal entries that the database may not have."""
        return self._journal.close_files()[1] if self._journal else []

    def put(self, calls: Iterable[Call]) -> None:
        """Commit calls of saved runs. One with a stored call's id replaces it, as a reply does its journal entry."""
        rows = [_row(call) for call in calls]
        # Held throughout, so that another thread cannot commit a call which this one goes on to discard.
        with self._mutex:
            files, journalled = self._journal.close_files() if self._journal else ([], [])
            self._commit(rows, journalled)
            if self._journal:
                self._journal.remove(files)

    def put_all(self, calls: Iterable[Call]) -> None:
        """As `put`, for more calls than memory should hold: they are committed some at a time."""
        remaining = iter(calls)
        while batch := list(islice(remaining, _CALLS_A_COMMIT)):
            self.put(batch)

    def revision(self, run_id: str) -> int:
        """A number that grows whenever a run's calls are added to, amended or discarded."""
        self._catch_up({run_id})
        return int(self.rows("SELECT revision FROM runs WHERE id = ?", (run_id,))[0][0])

    def discard(self, call_id: str) -> None:
        """Forget a journal entry whose call was never sent."""
        # First out of the files, or a reader would bring it back from there.
        self.put(())
        with self._writing():
            self._db.execute(
                "UPDATE runs SET revision = revision + 1 WHERE number = (SELECT run FROM calls WHERE id = ?)",
                (call_id,),
            )
            self._db.execute("DELETE FROM calls WHERE id = ?", (call_id,))

    def call(self, call_id: str) -> Call | None:
        found = self.rows("SELECT body FROM calls WHERE id = ?", (call_id,))
        return decode_call(found[0][0]) if found else None

    def select(self, runs: Iterable[Run], since: datetime | None = None, until: datetime | None = None) -> Selection:
        """The calls of these runs, from `since` up to but not including `until`."""
        selection = Selection(self, list(runs), since, until)
        self._catch_up({run.id for run in selection.runs})
        return selection

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        self._catch_up()
        with super().snapshot():
            yield

    def real_traffic(self, since: datetime | None = None, until: datetime | None = None) -> Selection:
        """What the suite, watch mode and the proxy saw in a period. An audit is of other times and keys."""
        runs = [run for run in self.runs() if run.mode != "audit" and Selection(self, [run], since, until).count()]
        return self.select(runs, since, until)

    def put_document(self, kind: str, key: str, value: object) -> None:
        """Keep something small beside the calls, such as an estimate or a reconciliation."""
        with self._writing():
            self._db.execute(
                "INSERT INTO documents VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET body = excluded.body",
                (kind, key, to_json(value)),
            )

    def document(self, kind: str, key: str) -> bytes | None:
        found = self.rows("SELECT body FROM documents WHERE kind = ? AND key = ?", (kind, key))
        return found[0][0] if found else None

    def documents(self, kind: str) -> dict[str, bytes]:
        """JSON by key, oldest first."""
        return dict(self.rows("SELECT key, body FROM documents WHERE kind = ? ORDER BY rowid", (kind,)))

    def _catch_up(self, run_ids: Container[str] | None = None) -> list[Path]:
        """Take in what any writer has journalled, and give its files. A snapshot did so when it began."""
        with self._mutex:
            if files := self._journal.files(run_ids) if self._journal and not self._db.in_transaction else []:
                # They are read under the write lock, so that none holds a call which was discarded since.
                self._commit([], calls_in(files))
            return files

    def _commit(self, rows: list[_Row], journalled: Iterable[Call]) -> None:
        with self._writing():
            self._db.executemany(
                f"INSERT {_INTO_CALLS}"
                " ON CONFLICT (id) DO UPDATE SET (run, at, response_key, request_key, operation_key, body) = ("
                "excluded.run, excluded.at, excluded.response_key, excluded.request_key, excluded.operation_key,"
                " excluded.body)",
                rows,
            )
            ids, changed = {row[0] for row in rows}, {(row[1],) for row in rows}
            for call in journalled:
                if call.id not in ids and self._db.execute(f"INSERT OR IGNORE {_INTO_CALLS}", _row(call)).rowcount:
                    changed.add((call.run_id,))
            self._db.executemany("UPDATE runs SET revision = revision + 1 WHERE id = ?", changed)

    def _read_run(self, run_id: str, body: bytes) -> Run:
        """A damaged run keeps its id and its calls."""
        try:
            return _decode_run(body)
        except (ValueError, RecursionError):
            run = Run(mode="proxy", id=run_id, state="finished", damage=[reason("problem.damaged_run", run=run_id)])
            first = next((call.started_at for call in self.select([run]).calls() if call.started_at), None)
            run.started_at = first or datetime.fromtimestamp(0, UTC)
            return run

    def _with_state(self, run: Run) -> Run:
        if run.state == "running" and self._home and self._journal and run.id not in self._run_locks:
            try:
                with self._lock_of(self._home, run.id):
                    # It may have finished since it was read.
                    run = self._read_run(*self.rows(f"{_RUNS} WHERE id = ?", (run.id,))[0])
                    run.state = "killed" if run.state == "running" else run.state
                    self._journal.remove(map(str, self._catch_up({run.id})))
            except TimeoutError:
                pass
        return run

    @staticmethod
    def _lock_of(home: Home, run_id: str) -> "BaseFileLock":
        from filelock import FileLock

        return FileLock(home.run_folder(run_id) / ".lock", timeout=0, thread_local=False)


def _row(call: Call) -> _Row:
    return call.id, call.run_id, microseconds(call.started_at), *link_keys(call), to_json(call)
