"""Rows that cannot be read. Each is named and left out, and no claim rests on a day that it may belong to."""

from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

from pytest_inferock.core.errors import InputError
from pytest_inferock.core.text import count
from pytest_inferock.reconcile.exports.formats import Format
from pytest_inferock.reconcile.exports.record import Record

MOST_NAMED = 20
SET_ASIDE = "a row of the export was set aside, and may belong here"


class OddRows:
    """Those of one file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._named: list[str] = []
        self._days: set[date] = set()
        # Read from rows whose cells may be under the wrong columns.
        self._likely_days: set[date] = set()
        self._any_day = False
        self._may_be_cut = False
        self.number = 0

    def add(self, form: Format | None, record: Record, error: InputError, *, doubts_its_day: bool = True) -> None:
        self.number += 1
        if len(self._named) < MOST_NAMED:
            self._named.append(str(error))
        # If this is the last row, the rest of the file is missing, and not every export is in order of date.
        self._may_be_cut = form is None or bool(record.damage) or not record.text(*form.figures)
        if not doubts_its_day:
            return
        if form and (day := _day_of(form, record)):
            (self._likely_days if record.damage else self._days).add(day)
        else:
            self._any_day = True

    def saw_good_row(self) -> None:
        self._may_be_cut = False

    def check(self, good_rows: int) -> None:
        """Where most rows are odd, the fault is the file's."""
        if self.number > good_rows:
            others = f" Most rows cannot be read: {self.number:,} of {self.number + good_rows:,}." * (self.number > 1)
            raise InputError(self._named[0] + others)

    def days_in_doubt(self, days: set[date]) -> set[date]:
        """`days` are those of the file's other rows."""
        if self._any_day or self._may_be_cut or not self._likely_days <= days:
            return days | self._days
        return self._days | self._likely_days

    def notes(self, days: set[date]) -> Iterator[str]:
        if not self.number:
            return
        doubted = sorted(self.days_in_doubt(days))
        if len(doubted) > 1 and days <= set(doubted):
            where = "any of its days"
        else:
            where = ", ".join(map(str, doubted[:MOST_NAMED])) + ", …" * (len(doubted) > MOST_NAMED) or "those calls"
        yield f"{self._path.name}: set aside {count(self.number, 'row')}, so no claim is made for {where}."
        yield from (f"Set aside: {self._path.name}{error.removeprefix(str(self._path))}" for error in self._named)
        if self.number > MOST_NAMED:
            yield f"Set aside: {self.number - MOST_NAMED:,} more in {self._path.name}."


def _day_of(form: Format, record: Record) -> date | None:
    """None if the row's date cannot be read, or it covers several days."""
    try:
        row = form.period(record)
    except InputError:
        return None
    day, last = row.start.date(), row.end - timedelta(minutes=1) if row.end else row.start
    return day if row.is_dated and last.date() == day else None
