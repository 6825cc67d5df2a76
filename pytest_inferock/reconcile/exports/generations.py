"""The rows of per-call exports, kept in a temporary database so that their number costs no memory."""

from collections.abc import Iterator
from datetime import date

import msgspec
from msgspec import Struct

from pytest_inferock.reconcile.exports.billers import Day
from pytest_inferock.reconcile.exports.figures import Figures, Row
from pytest_inferock.reconcile.exports.odd_rows import SET_ASIDE
from pytest_inferock.records.call import Call
from pytest_inferock.store.database import scratch_table


class Generation(Struct, array_like=True):
    day: Day
    row: Row
    source: str


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Generation).decode


class Generations:
    def __init__(self) -> None:
        self.days: set[Day] = set()
        self.is_empty = True
        # The days on which a row that names no call was set aside. None stands for calls with no date.
        self.doubted: set[date | None] = set()
        self._db = scratch_table(self, "listed (id TEXT PRIMARY KEY COLLATE NOCASE, high REAL, joined INT, body BLOB)")

    def add(self, day: Day, row: Row, source: str) -> None:
        """Of two rows for one call, the more exact or the lower counts. One that was set aside may be the lower."""
        total = row.figures and row.figures.total
        is_odd = row.figures and row.figures.doubt == SET_ASIDE
        self.days.update([day] if row.is_dated else ())
        self.is_empty = False
        self._db.rows(
            "INSERT INTO listed VALUES (?, ?, 0, ?)"
            " ON CONFLICT DO UPDATE SET high = excluded.high, body = excluded.body WHERE excluded.high < high",
            (
                f"{day.provider} {row.call_id}",
                -1 if is_odd else float(total.high if total else "inf"),
                _encode(Generation(day, row, source)),
            ),
        )

    def join(self, call: Call) -> Generation | None:
        if self.is_empty or not call.response_id:
            return None
        name = f"{call.provider} {call.response_id}"
        found = self._db.rows("UPDATE listed SET joined = 1 WHERE id = ? RETURNING body", (name,))
        if not found:
            return None
        listed = _decode(found[0][0])
        if listed.row.figures and (listed.day.date if listed.row.is_dated else None) in self.doubted:
            # With its amount gone, nothing about the call can be taken as proven.
            listed.row.figures = Figures(requests=1, tokens=listed.row.figures.tokens, doubt=SET_ASIDE)
        return listed

    def never_joined(self) -> Iterator[Generation]:
        return (_decode(body) for (body,) in self._db.stream("SELECT body FROM listed WHERE NOT joined"))
