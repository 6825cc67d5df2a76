"""One row of an export, and its numbers and dates however a spreadsheet has respelled them."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Literal
from unicodedata import normalize

from msgspec import Struct

from pytest_inferock.core.errors import InputError
from pytest_inferock.core.text import excerpt

Mark = Literal[".", ","]

LARGEST_NUMBER = 10**15
NOT_AVAILABLE = frozenset(("n/a", "#n/a", "na"))
_BLANKS = NOT_AVAILABLE | {"", "-", "--", "—", "–", "null", "none", "nan"}
_DECORATION = re.compile(r"(?i)us\$|usd|[$\s'’]")
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(?=[.,]?\d)(?:\d*|[1-9]\d{{0,2}}(?:[{group}]\d\d\d?)*[{group}]\d{{3}})(?:[{mark}]\d*)?{power}"
    )
    for mark, group in (".,", ",.")
    for power in (r"(?:[eE][-+]?\d{1,4})?",)
}
_NUMERIC_DATE = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(?:\d{4}|\d\d)\b")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_YEARS = range(2015, 2200)


class Spelling:
    """How a file writes numbers and dates. It is read through for that only if one of its values is ambiguous."""

    def __init__(self, cells: Callable[[], Iterable[str]], usual_mark: Mark | None, most_places: int = 2) -> None:
        self._cells = cells
        self._most_places = most_places
        self.usual_mark = usual_mark

    @cached_property
    def decimal_mark(self) -> str | None:
        found: set[str] = set()
        for cell in self._cells():
            readings = _readings(cell)
            if len(readings) == 1:
                found.update(readings)
        return found.pop() if len(found) == 1 else None

    @cached_property
    def places(self) -> int:
        """The decimals that amounts were rounded to. A spreadsheet writes 1.50 as 1.5, so the longest one tells."""
        most = 0
        for cell in self._cells():
            exponents = [int(number.as_tuple().exponent) for number in _readings(cell).values()]
            if (most := max(most, -max(exponents, default=0))) >= self._most_places:
                return self._most_places
        return most

    @cached_property
    def day_first(self) -> bool | None:
        found = set()
        for match in filter(None, map(_NUMERIC_DATE.match, self._cells())):
            if max(int(match[1]), int(match[3])) > 12:
                found.add(int(match[1]) > 12)
        return found.pop() if len(found) == 1 else None


class Record(Struct, gc=False):
    # Stripped text by column name.
    cells: dict[str, str]
    where: str
    spelling: Spelling
    # Why its cells may not be under their columns, as the rest of a sentence that starts with `where`.
    damage: str = ""

    def text(self, *columns: str) -> str:
        """The first of these that is filled."""
        for column in columns:
            value = self.cells.get(column)
            if value and value.lower() not in _BLANKS:
                return value if value.isascii() else normalize("NFKC", value)
        return ""

    def amount(self, column: str) -> Decimal | None:
        value = self.text(column)
        if not value:
            return None
        readings = _readings(value)
        if not readings:
            raise self.error(column, "is not a number")
        number = next(iter(readings.values()))
        if len(set(readings.values())) > 1:
            mark = self.spelling.decimal_mark or (self.spelling.usual_mark if "." in value else None)
            if mark is None:
                either = " or ".join(map(str, readings.values()))
                raise self.error(column, f"may mean {either}", "Save numbers with no thousands separator.")
            number = readings[mark]
        if number.copy_abs() >= LARGEST_NUMBER:
            raise self.error(column, "is too large", f"The limit is {LARGEST_NUMBER:,}.")
        return number

    def required_amount(self, column: str) -> Decimal:
        if (number := self.amount(column)) is None:
            raise self.error(column, "is not an amount")
        return number

    def count(self, column: str) -> int | None:
        value = self.cells.get(column, "")
        if value.isascii() and value.isdigit() and len(value) < 16:
            return int(value)
        whole = {number for number in _readings(value).values() if number == number.to_integral_value()}
        number = whole.pop() if len(whole) == 1 else self._grouped(value) or self.amount(column)
        if number is not None and not (0 <= number < LARGEST_NUMBER and number == number.to_integral_value()):
            raise self.error(column, "is not a count")
        return None if number is None else int(number)

    def required_count(self, column: str) -> int:
        if (number := self.count(column)) is None:
            raise self.error(column, "is missing")
        return number

    def moment(self, column: str, zone: tzinfo = UTC) -> datetime:
        """A time that names no zone is in `zone`."""
        value = self.text(column)
        try:
            moment = self._moment(column, value, zone)
            moment = moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)
        except (ValueError, ArithmeticError, OSError):
            moment = None
        if moment is None or moment.year not in _YEARS:
            raise self.error(column, "is not a whole date", "Write dates as 2027-01-31, or download the export again.")
        return moment

    def error(self, column: str, problem: str, fix: str = "Correct it, or download the export again.") -> InputError:
        return InputError(f"{self.where}: {column} '{excerpt(self.cells.get(column, ''), 60)}' {problem}. {fix}")

    def _grouped(self, value: str) -> Decimal | None:
        # No export gives a count three decimals, so "1,000" is a thousand unless the file says otherwise.
        readings = _readings(value)
        return max(readings.values()) if readings and self.spelling.decimal_mark is None else None

    def _moment(self, column: str, value: str, zone: tzinfo) -> datetime:
        if number := next(iter(_readings(value).values()), None):
            if 0 < number < 100_000:
                seconds = round(number * 86_400)
                return (_SPREADSHEET_EPOCH + timedelta(seconds=seconds)).replace(tzinfo=zone)
            if number > 10**9 and "e" not in value.lower():
                return datetime.fromtimestamp(int(number / 1000 if number > 10**12 else number), UTC)
        try:
            return datetime.fromisoformat(value)
        except ValueError:
            return _spelled_out(value, self._day_first(column, value))

    def _day_first(self, column: str, value: str) -> bool:
        match = _NUMERIC_DATE.match(value)
        if not match:
            return False
        first, second = int(match[1]), int(match[3])
        if match[2] == "." or first == second or max(first, second) > 12:
            return second <= 12
        if self.spelling.day_first is None:
            raise self.error(column, "may start with the day or the month", "Write dates as 2027-01-31.")
        return self.spelling.day_first


@lru_cache(maxsize=1024)
def _readings(value: str) -> dict[str, Decimal]:
    """The number that a cell holds, by each decimal mark under which it is well formed."""
    if len(value) > 64:
        return {}
    text = _DECORATION.sub("", normalize("NFKC", value)).replace("−", "-")
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    return {
        mark: Decimal(text.replace(group, "").replace(mark, "."))
        for mark, group in (".,", ",.")
        if _NUMBER[mark].fullmatch(text) and not (group in text and "e" in text.lower())
    }


@lru_cache(maxsize=1024)
def _spelled_out(value: str, day_first: bool) -> datetime:
    from dateutil.parser import parse

    if len(value) > 64:
        raise ValueError(value)
    # dateutil fills in whatever is missing, so two different fillings show whether anything was.
    fillings = (datetime.fromisoformat(day) for day in ("2000-01-01", "2004-03-03"))
    one, other = (parse(value, default=filling, dayfirst=day_first, tzinfos=_zone_offset) for filling in fillings)
    if one != other:
        raise ValueError(value)
    return one


def _zone_offset(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(name)
    return offset
