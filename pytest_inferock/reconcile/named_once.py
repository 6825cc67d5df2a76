"""Keeps a letter from naming one request twice, as when a recording is in two files of an audit."""

from pytest_inferock.records.call import Call
from pytest_inferock.store.database import scratch_table


class NamedOnce:
    """The names so far are in a temporary database, so that their number costs no memory."""

    def __init__(self) -> None:
        self._db = scratch_table(self, "named (name TEXT PRIMARY KEY) WITHOUT ROWID")

    def is_new(self, call: Call) -> bool:
        ids = {f"id {name}" for name in (call.response_id, call.request_id) if name}
        when = None if ids else call.started_at
        names = (
            {f"reply {call.response_id} {call.fingerprint} {when}"}
            if call.response_id or (call.fingerprint and when)
            else set()
        )
        # A second billed reply may rightly share an id with the first.
        if not any(found.code == "DUPLICATE_REQUEST_ID" and found.booking == "floor" for found in call.signals):
            names |= ids
        query = "INSERT OR IGNORE INTO named VALUES (?) RETURNING 1"
        added = [self._db.rows(query, (f"{call.provider} {name}",)) for name in names]
        return all(added)
