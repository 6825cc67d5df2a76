"""An export, CSV or JSON, as flat records with the same column names."""

import csv
import hashlib
import json
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from itertools import chain, count, islice, repeat
from pathlib import Path
from typing import Any, TextIO
from unicodedata import normalize

from pytest_inferock.core.errors import InputError
from pytest_inferock.core.moments import in_utc
from pytest_inferock.core.text import printable
from pytest_inferock.reconcile.exports.formats import Format, explain_unknown, format_of
from pytest_inferock.reconcile.exports.record import Record, Spelling

MAX_CSV_BYTES = 2 * 2**30
MAX_JSON_BYTES = 64 * 2**20
MAX_LINE_CHARACTERS = 100_000
MAX_ROW_LINES = 100
HEADER_LINES = 100
_SEPARATORS = ",;\t|"
_JSON_START = re.compile(r'\s*(?:\[\s*)*(?:\{\s*["}]|\])')
_NOT_SPACE = re.compile(r"\S")
_LIFTED = dict.fromkeys(("group", "usage", "cost"))
_FINE_NUMBER = re.compile(r"\d\.\d{5,}")


class Export:
    def __init__(self, path: Path) -> None:
        self.path = path
        # The last page in it says that there is another.
        self.has_more = False
        # The page being read says that what it holds after this time is partial.
        self.refreshed_at: datetime | None = None
        # "usage" or "cost", where a page lacks its sequel and one day's rows may be spread over both.
        self.unfinished: set[str] = set()
        self._metrics = ""
        with self._opened() as file:
            if not path.is_file():
                raise InputError(f"{path} is not an ordinary file. Save the export, and name the saved file.")
            self.is_json = bool(_JSON_START.match(file.read(4096)))
            status = path.stat()
            limit = MAX_JSON_BYTES if self.is_json else MAX_CSV_BYTES
            if status.st_size > limit:
                raise InputError(f"{path} is over the limit of {limit // 2**20:,} MiB. Export fewer days at a time.")
            with path.open("rb") as raw:
                self.sha256 = hashlib.file_digest(raw, "sha256").hexdigest()
        # The export holds no traffic from after this time.
        self.saved_at = datetime.fromtimestamp(status.st_mtime, UTC)

    def records(self) -> Iterator[tuple[Format | None, Record]]:
        """A record of no known format has None, and says why in its `damage`."""
        return self._json_records() if self.is_json else self._csv_records()

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        try:
            with self.path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                yield file
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}. Name a downloaded export.") from None

    def _lines(self) -> Iterator[str]:
        with self._opened() as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
                if "\0" in line:
                    raise InputError(f"{self.path} is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'.")
                if len(line) == MAX_LINE_CHARACTERS:
                    raise InputError(f"{self.path}, line {number}: over the limit of {len(line):,} characters a line.")
                yield line

    def _csv_records(self) -> Iterator[tuple[Format, Record]]:
        above, separator, header, form = self._find_header()

        def numbers_and_dates() -> Iterator[str]:
            for _, cells, damage in self._rows(above, separator, header):
                if not damage:
                    yield from (cells.get(column, "") for column in (*form.dates, *form.figures))

        spelling = Spelling(numbers_and_dates, "." if separator == "," else None)
        for where, cells, damage in self._rows(above, separator, header):
            yield form, Record(cells, where, spelling, damage)

    def _find_header(self) -> tuple[int, str, list[str], Format]:
        headers = []
        for above, line in enumerate(islice(self._lines(), HEADER_LINES)):
            for separator in _SEPARATORS:
                header = [column_name(cell) for cell in next(csv.reader([line], delimiter=separator), [])]
                if form := format_of(frozenset(header)):
                    if twice := [name for name in (*form.dates, *form.figures) if header.count(name) > 1]:
                        raise InputError(
                            f"{self.path}, line {above + 1}: two columns are named {twice[0]}. Remove one."
                        )
                    return above, separator, header, form
                headers.append(frozenset(header))
        raise InputError(f"{self.path} {explain_unknown(headers)}")

    def _rows(self, above: int, separator: str, header: list[str]) -> Iterator[tuple[str, dict[str, str], str]]:
        prefix = f"{self.path}, line "
        for number, row, damage in _split(islice(self._lines(), above, None), separator):
            cells = [cell.strip() for cell in row]
            if not any(cells) or (column_name(cells[0]) == header[0] and list(map(column_name, cells)) == header):
                continue
            if not damage and any(cells[len(header) :]):
                damage = f": {len(cells)} cells under {len(header)} columns. Quote values that hold a separator."
            # Spreadsheets drop empty cells at the end of a row.
            yield f"{prefix}{above + number}", dict(zip(header, chain(cells, repeat("")), strict=False)), damage

    def _json_records(self) -> Iterator[tuple[Format | None, Record]]:
        with self._opened() as file:
            text = file.read()
        decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
        # The APIs drop trailing zeros too, but one long fraction shows that they did not round to the cent.
        samples = ["0.50", *(match[0] for match in islice(_FINE_NUMBER.finditer(text), 100))]
        spelling = Spelling(lambda: samples, ".", most_places=6)
        position, numbers = 0, count(1)
        try:
            # Pages may simply follow one another, as when they are appended to one file.
            while start := _NOT_SPACE.search(text, position):
                document, position = decoder.raw_decode(text, start.start())
                for cells in self._flatten(document, {}):
                    where, columns = f"{self.path}, result {next(numbers)}", frozenset(cells)
                    form = format_of(columns, idle="results" in cells)
                    yield form, Record(cells, where, spelling, "" if form else f" {explain_unknown([columns])}")
        except json.JSONDecodeError as error:
            raise InputError(f"{self.path}, line {error.lineno}: not JSON ({error.msg}). Save it again.") from None
        except RecursionError:
            raise InputError(f"{self.path} is nested too deeply to be an export.") from None

    def _flatten(self, node: Any, inherited: dict[str, str]) -> Iterator[dict[str, str]]:
        """Each result of each bucket of each page, with its bucket's times. An idle bucket gives only those."""
        if isinstance(node, list):
            yield from chain.from_iterable(self._flatten(item, inherited) for item in node)
        elif not isinstance(node, dict):
            yield {}
        elif node.get("error"):
            raise InputError(
                f"{self.path} holds the API's error, not an export. Check the admin key, and fetch it again."
            )
        elif "data" in node:
            self.has_more = node.get("has_more") is True
            self.refreshed_at = refreshed_at(node)
            yield from self._flatten(node["data"] or [], {})
            if self._metrics:
                (self.unfinished.add if self.has_more else self.unfinished.discard)(self._metrics)
        elif "results" in node:
            times = dict(_cells(node))
            yield from self._flatten(node["results"], times) if node["results"] else [times | {"results": ""}]
        elif metrics := next((name for name in ("usage", "cost") if isinstance(node.get(name), dict)), None):
            # Anthropic's analytics rows have the fields of its older reports, one level down.
            self._metrics, group = metrics, node.get("group")
            yield dict(_cells(node | (group if isinstance(group, dict) else {}) | node[metrics] | _LIFTED))
        else:
            yield inherited | dict(_cells(node))


def refreshed_at(page: dict[str, Any]) -> datetime | None:
    try:
        return in_utc(datetime.fromisoformat(str(page.get("data_refreshed_at"))))
    except (ValueError, OverflowError):
        return None


def _split(lines: Iterator[str], separator: str) -> Iterator[tuple[int, list[str], str]]:
    """Each row's line number, cells and damage. A stray quote damages its own line, and not those that it took in."""
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while len(taken) < MAX_ROW_LINES and (line := again.popleft() if again else next(lines, "")):
            taken.append(line)
            yield line

    number = 1
    while True:
        try:
            for row in csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True):
                yield number, row, ""
                number += len(taken)
                taken.clear()
            return
        except csv.Error as error:
            cells = taken[0].replace('"', "").split(separator)
            yield number, cells, f": {error}. Check its quotes, or download the export again."
            again.extendleft(reversed(taken[1:]))
            number += 1
            taken.clear()


def _cells(node: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in node.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{name}_")
        elif not isinstance(value, list):
            yield column_name(prefix + name), "" if value is None else printable(str(value)).strip()


@lru_cache(maxsize=1024)
def column_name(title: str) -> str:
    """`Subtotal ($)` becomes `subtotal` and, with any other currency, `subtotal_foreign`."""
    title = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", normalize("NFKC", title)).lower()
    title = re.sub(r"\((?:\$|us\$|usd)\)", "", title)
    title = re.sub(r"(?<=subtotal)[\s_]*\(.+\)", " foreign", title)
    return "_".join(re.findall(r"[^\W_]+", title))
