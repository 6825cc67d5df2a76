"""Finds the exchanges in a file, wherever its layout keeps them, without holding more than one."""

import pickle
import re
import tempfile
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple, TextIO

from pytest_inferock.audit.json_cursor import JsonCursor, parse_line
from pytest_inferock.audit.limits import BLOCK, TOO_DEEP, Length, Unreadable
from pytest_inferock.audit.yaml_cursor import YamlCursor

Cursor = JsonCursor | YamlCursor

# vcrpy; Ruby VCR and Betamax; a HAR, inside its "log".
_LISTS = ("interactions", "http_interactions", "entries")
# The fields to keep when a whole document is one exchange.
_OWN_FIELDS = ("id", "request", "response", "recorded_at")
_JSON_OPENING = re.compile(r'\s*(?:\[\s*)?\{\s*(?:["}]|$)')
_SPANS_LINES = re.compile(r"\s*(?:\[|\{\s*\n)")
_MOST_HELD_IN_MEMORY = 2**22


class Record(NamedTuple):
    line: int
    # Its place in the file's list, from 1, if it is in one.
    number: int | None
    # Parsed data, or why this one line could not be parsed.
    value: Any


def records_of(head: str, text: TextIO, suffix: str) -> Iterator[Record]:
    """Raises Unreadable where the rest of the file cannot be reached."""
    if suffix in (".jsonl", ".ndjson") and not _SPANS_LINES.match(head):
        yield from _lines(text)
        return
    # YAML would read JSON too, but ten times more slowly.
    cursor = JsonCursor(text) if _JSON_OPENING.match(head) else YamlCursor(text)
    for _ in cursor.documents():
        yield from _listed(cursor) if cursor.at_sequence() else _in_document(cursor)


def _lines(text: TextIO) -> Iterator[Record]:
    for number in count(1):
        if not (start := text.readline(BLOCK)):
            return
        line = start if len(start) < BLOCK else _long_line(start, text)
        if isinstance(line, str) and line.isspace():
            continue
        try:
            # Joining files can leave a byte order mark at the start of any line.
            value = parse_line(line.lstrip("\ufeff")) if isinstance(line, str) else line
        except Unreadable as error:
            value = error
        del line
        yield Record(number, None, value)


def _long_line(block: str, text: TextIO) -> str | Unreadable:
    """The whole line, or why it was passed over."""
    blocks, length, refusal = [], Length(), None
    while block:
        try:
            blocks.append(length.add(block))
        except Unreadable as error:
            blocks, refusal = [], error
        block = "" if block.endswith("\n") else text.readline(BLOCK)
    return refusal or "".join(blocks)


def _listed(cursor: Cursor) -> Iterator[Record]:
    for number, _ in enumerate(cursor.items(), 1):
        yield Record(cursor.line, number, cursor.value())


def _in_document(cursor: Cursor, *, nested: bool = False) -> Iterator[Record]:
    line = cursor.line
    if not cursor.at_mapping():
        cursor.value()
        return
    own: dict[str, Any] = {}
    keys = cursor.keys()
    for key in keys:
        if key in _LISTS and cursor.at_sequence():
            yield from _listed(cursor)
        elif key == "log" and not nested:
            yield from _in_document(cursor, nested=True)
        elif key == "requests" and cursor.at_sequence():
            yield from _paired(cursor, keys)
        elif key in _OWN_FIELDS:
            own[key] = cursor.value()
        else:
            cursor.value()
    if "request" in own:
        yield Record(line, None, own)


def _paired(cursor: Cursor, keys: Iterator[str]) -> Iterator[Record]:
    """LangChain's cassettes list every request, and then every response."""
    with tempfile.SpooledTemporaryFile(_MOST_HELD_IN_MEMORY) as requests:
        total = 0
        for record in _listed(cursor):
            try:
                pickle.dump(record.value, requests)
            except RecursionError:
                raise Unreadable(TOO_DEEP, record.line) from None
            total += 1
        requests.seek(0)
        for key in keys:
            if key != "responses" or not cursor.at_sequence():
                cursor.value()
                continue
            for line, number, response in _listed(cursor):
                total -= 1
                request = pickle.load(requests) if total >= 0 else None
                yield Record(line, number, {"request": request, "response": response})
        if total > 0:
            raise Unreadable("it has more requests than responses")
