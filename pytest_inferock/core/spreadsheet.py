"""CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import TextIO

from pytest_inferock.core.money import digits
from pytest_inferock.core.text import printable

# None is an empty cell: unknown, or not set.
Cell = str | int | Decimal | None

# Where a formula could start. In many countries a spreadsheet also starts a new cell at a semicolon.
_FORMULA = re.compile(r'(?:^|(?<=;))(?=[\s"]{0,64}[=+\-@＝＋－＠]|[\s"]{65})')


def write_csv(file: TextIO, rows: Iterable[Iterable[Cell]]) -> None:
    """Text that would be read as a formula gets a leading apostrophe. Numbers stay numbers, with every digit."""
    csv.writer(file, lineterminator="\n").writerows(map(_cell, row) for row in rows)


def _cell(value: Cell) -> str:
    if isinstance(value, str):
        return _FORMULA.sub("'", printable(value))
    if isinstance(value, Decimal):
        return digits(value)
    return "" if value is None else str(value).lower()
