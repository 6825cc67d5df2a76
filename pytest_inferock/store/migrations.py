"""The store's schema, as numbered steps. A released step never changes: add another."""

import sqlite3
import time

from pytest_inferock.core.errors import StoreError

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE runs (
            number INTEGER PRIMARY KEY,
            id TEXT NOT NULL UNIQUE,
            revision INTEGER NOT NULL DEFAULT 0,
            body BLOB NOT NULL
        )""",
        """CREATE TABLE calls (
            id TEXT NOT NULL UNIQUE,
            run INTEGER NOT NULL REFERENCES runs,
            at INTEGER NOT NULL,
            response_key INTEGER,
            request_key INTEGER,
            operation_key INTEGER,
            body BLOB NOT NULL
        )""",
        # With the keys in it, calls that share an id are found without reading any body.
        "CREATE INDEX calls_in_order ON calls (run, at, id, response_key, request_key, operation_key)",
        "CREATE TABLE documents (kind TEXT NOT NULL, key TEXT NOT NULL, body BLOB NOT NULL, PRIMARY KEY (kind, key))",
    ),
    (
        """UPDATE runs SET body = CAST(json_set(
                CAST(body AS TEXT), '$.rules_version', 1,
                '$.problems', json((
                    SELECT json_group_array(json_object('code', 'problem.text', 'args', json_object('text', value)))
                    FROM json_each(CAST(body AS TEXT), '$.problems'))),
                '$.notes', json((
                    SELECT json_group_array(json_object('code', 'note.text', 'args', json_object('text', value)))
                    FROM json_each(CAST(body AS TEXT), '$.notes')))
            ) AS BLOB) WHERE json_valid(CAST(body AS TEXT))""",
        # Both only saved work.
        "DELETE FROM documents WHERE kind IN ('report', 'run-summary-2')",
    ),
)


def migrate(db: sqlite3.Connection) -> None:
    # For a new file only. Smaller pages leave much room unused, since a call takes nearly 1 KB.
    db.execute("PRAGMA page_size = 16384")
    _use_write_ahead_log(db)
    # Commits outlive the process without waiting for the disk; only a power cut can lose the last few.
    db.execute("PRAGMA synchronous = NORMAL")
    if _version(db) == len(MIGRATIONS):
        return
    with db:
        db.execute("BEGIN IMMEDIATE")
        for statements in MIGRATIONS[_version(db) :]:
            for statement in statements:
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def _version(db: sqlite3.Connection) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise StoreError(f"This home has store format {version}, from a newer release. Upgrade pytest-inferock.")
    return version


def _use_write_ahead_log(db: sqlite3.Connection) -> None:
    # SQLite skips its busy timeout here, so processes that create a store together must wait by hand.
    for attempts_left in reversed(range(200)):
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or not attempts_left:
                raise
            time.sleep(0.025)
