"""Steps through a YAML text of any size, building one value of it at a time.

Values are built from the parser's events, and are only ever plain data: no tag can construct an object.
"""

import binascii
import re
from collections.abc import Iterator
from typing import Any, TextIO

import yaml

from pytest_inferock.audit.limits import (
    MAX_ALIASED,
    MAX_RECORD,
    MAX_VALUES,
    MAX_YAML_DEPTH,
    TOO_MANY,
    Length,
    Unreadable,
)

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# Each value counts as this many characters more than its text, so that one limit bounds both size and number.
_VALUE_WEIGHT = MAX_RECORD // MAX_VALUES
# Only JSON's own scalars: a body that was stored as YAML must not turn "no" into false, or a date into an object.
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False, "True": True, "False": False}
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,30})(\.\d+(?:[eE][-+]?\d+)?|e-\d\d?)?")


class _LimitedReader:
    """The parser holds a whole scalar before it shows any of it, so the limit has to be on what it reads."""

    def __init__(self, text: TextIO) -> None:
        self._text = text
        self.length = Length()

    def read(self, size: int = 2**14, /) -> str:
        return self.length.add(self._text.read(size))


class YamlCursor:
    def __init__(self, text: TextIO) -> None:
        self._source = _LimitedReader(text)
        self._events = yaml.parse(self._source, _LOADER)
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._weight = self._aliased = 0
        self._event: Any = None
        self._step()

    @property
    def line(self) -> int:
        return int(self._event.start_mark.line) + 1

    def documents(self) -> Iterator[None]:
        for _ in self._members(yaml.StreamEndEvent):
            self._step()
            yield
            self._step()

    def at_mapping(self) -> bool:
        return type(self._event) is yaml.MappingStartEvent

    def at_sequence(self) -> bool:
        return type(self._event) is yaml.SequenceStartEvent

    def keys(self) -> Iterator[str]:
        return (self._key(0) for _ in self._members(yaml.MappingEndEvent))

    def items(self) -> Iterator[None]:
        return self._members(yaml.SequenceEndEvent)

    def value(self) -> Any:
        self._weight, self._source.length = 0, Length()
        return self._build(0)

    def _members(self, closing: type) -> Iterator[None]:
        self._step()
        while type(self._event) is not closing:
            yield
        self._step()

    def _step(self) -> Any:
        """Gives the current event, and moves to the next."""
        event = self._event
        try:
            self._event = next(self._events, None)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else None
            # The parser's own message can quote the file.
            raise Unreadable("it is not valid YAML", line) from None
        except yaml.YAMLError:
            raise Unreadable("it holds a control character, which YAML does not allow") from None
        return event

    def _build(self, depth: int) -> Any:
        event, before = self._event, self._weight
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._aliased_value()
        if depth > MAX_YAML_DEPTH:
            raise Unreadable(f"it is nested past the limit of {MAX_YAML_DEPTH} levels", self.line)
        value: Any
        if kind is yaml.ScalarEvent:
            self._weight += len(event.value)
            value = _scalar(self._step())
        elif kind is yaml.SequenceStartEvent:
            value = [self._build(depth + 1) for _ in self.items()]
        else:
            value = {self._key(depth + 1): self._build(depth + 1) for _ in self._members(yaml.MappingEndEvent)}
            if isinstance(value.get("<<"), dict):
                merged = value.pop("<<")
                value = merged | value
        self._weigh(_VALUE_WEIGHT)
        if event.anchor:
            self._anchors[event.anchor] = value, self._weight - before
            self._count_aliased(self._weight - before)
        return value

    def _key(self, depth: int) -> str:
        event = self._event
        key = self._build(depth)
        return key if isinstance(key, str) else event.value if type(event) is yaml.ScalarEvent else ""

    def _aliased_value(self) -> Any:
        if self._event.anchor not in self._anchors:
            raise Unreadable("a YAML alias has no anchor before it, or contains itself", self.line)
        value, weight = self._anchors[self._event.anchor]
        self._count_aliased(weight)
        self._weigh(weight)
        self._step()
        return value

    def _weigh(self, weight: int) -> None:
        self._weight += weight
        if self._weight > MAX_RECORD:
            raise Unreadable(f"{TOO_MANY} or {MAX_RECORD // 2**20} MiB, with its YAML aliases expanded", self.line)

    def _count_aliased(self, weight: int) -> None:
        self._aliased += weight
        if self._aliased > MAX_ALIASED:
            raise Unreadable(f"its YAML aliases expand past the limit of {MAX_ALIASED // 2**20} MiB", self.line)


def _scalar(event: Any) -> Any:
    text, tag = event.value, event.tag or ""
    # Ruby writes !binary, and Python !!binary.
    if tag.endswith("binary"):
        try:
            return binascii.a2b_base64(text)
        except ValueError:
            raise Unreadable("a binary value is not valid base64", event.start_mark.line + 1) from None
    if event.style or tag.endswith(("str", "unicode")):
        return text
    if number := _NUMBER.fullmatch(text):
        return float(text) if number[1] else int(text)
    return _CONSTANTS.get(text, text)
