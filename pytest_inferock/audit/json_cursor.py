"""Steps through a JSON text of any size, parsing one value of it at a time."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TextIO

import msgspec

from pytest_inferock.audit.limits import BLOCK, MAX_VALUES, MAX_WITH_EMOJI, TOO_DEEP, TOO_MANY, Length, Unreadable

_FIRST_READ = 2**18
# A value that is only cut off by the end of the buffer fails within this much of that end, or inside a string.
_LONGEST_TOKEN = 32
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_DECODER = json.JSONDecoder(strict=False)


def _check_values(text: str) -> None:
    if len(text) > MAX_VALUES and sum(map(text.count, ",[{")) > MAX_VALUES:
        raise Unreadable(TOO_MANY)


def parse_line(line: str) -> Any:
    _check_values(line)
    # It is quicker, but refuses some of what recorders write, such as half a surrogate pair.
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(line)
    try:
        return _DECODER.decode(line)
    except (ValueError, RecursionError) as error:
        raise Unreadable(_reason(error)) from None


def _reason(error: ValueError | RecursionError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"it is not valid JSON ({error.msg.removesuffix(' at').removesuffix(' starting')})"
    return TOO_DEEP if isinstance(error, RecursionError) else "a number in it is too long"


class JsonCursor:
    def __init__(self, text: TextIO) -> None:
        self._source = text
        self._buffer = ""
        self._at = 0
        self._line = 1

    @property
    def line(self) -> int:
        self._next()
        return self._line

    def documents(self) -> Iterator[None]:
        while self._next():
            yield

    def at_mapping(self) -> bool:
        return self._next() == "{"

    def at_sequence(self) -> bool:
        return self._next() == "["

    def keys(self) -> Iterator[str]:
        for _ in self._members("}"):
            key = self.value()
            self._take(":")
            yield str(key)

    def items(self) -> Iterator[None]:
        return self._members("]")

    def value(self) -> Any:
        self._next()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or len(self._buffer) - error.pos < _LONGEST_TOKEN
                if not (cut and self._fill()):
                    self._move_to(error.pos)
                    raise Unreadable(_reason(error), self._line) from None
            except (ValueError, RecursionError) as error:
                raise Unreadable(_reason(error), self._line) from None
            else:
                # A number may go on past the end of the buffer.
                if not (isinstance(value, int | float) and len(self._buffer) - end < _LONGEST_TOKEN and self._fill()):
                    self._move_to(end)
                    return value

    def _members(self, closing: str) -> Iterator[None]:
        self._at += 1
        while self._next() != closing:
            yield
            if self._next() != closing:
                self._take(",")
        self._at += 1

    def _take(self, mark: str) -> None:
        if (found := self._next()) != mark:
            reason = f"it is not valid JSON (Expecting '{mark}')" if found else "the file is cut short"
            raise Unreadable(reason, self._line)
        self._at += 1

    def _next(self) -> str:
        """Skips white space, and gives the next character, or "" at the end."""
        while not (found := _NOT_SPACE.search(self._buffer, self._at)):
            self._move_to(len(self._buffer))
            if not self._fill():
                return ""
        self._move_to(found.start())
        return found[0]

    def _move_to(self, position: int) -> None:
        self._line += self._buffer.count("\n", self._at, position)
        self._at = position

    def _fill(self) -> bool:
        """Reads in growing steps, so that a long value is parsed only a few times over."""
        held = self._buffer[self._at :]
        _check_values(held)
        more = self._source.read(min(max(_FIRST_READ, len(held)), 2 * BLOCK))
        if len(held) >= MAX_WITH_EMOJI:
            length = Length()
            length.add(held)
            length.add(more)
        if more:
            self._buffer, self._at = held + more, 0
        return bool(more)
