"""Decodes a provider's JSON into typed shapes. A value of an unexpected type is skipped, and the rest is kept."""

import json
from functools import cache
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, cast, get_args, get_origin

import msgspec
from msgspec import Meta, Raw, Struct

from pytest_inferock.wire.bodies import TOO_DEEP
from pytest_inferock.wire.errors import OverLimit

MAX_SKIPPED_VALUES = 1_000

# Absurd counts are kept as reported, up to what JSON and SQLite can carry exactly.
Count = Annotated[int, Meta(ge=-(2**53), le=2**53)]
ABSENT = Raw()

# Where each skipped value was, as the names of the fields above it.
Skipped = list[tuple[str, ...]]
_SKIP = object()


class Shape(Struct, gc=False):
    """Some fields of a provider's JSON object. Every field needs a default."""


S = TypeVar("S", bound=Shape)
T = TypeVar("T")


class NotAnObject(Exception):
    """The bytes are not a JSON object."""


def given(raw: Raw) -> bool:
    return len(raw) > 0 and (len(raw) != 4 or bytes(raw) != b"null")


def json_text(raw: Raw) -> str:
    """As it was written. Empty if it was not given."""
    return bytes(raw).decode(errors="replace") if given(raw) else ""


def listed(value: list[T] | T | None) -> list[T]:
    """Where a format lets one item stand for a list of it."""
    return value if isinstance(value, list) else [] if value is None else [value]


def parse(data: bytes, shape: type[S], skipped: Skipped) -> S:
    """Values of an unexpected type are left at their defaults, and noted in `skipped`."""
    try:
        try:
            return cast(S, _decoder(shape).decode(data))
        except ValueError:
            return _parse_leniently(data, shape, skipped)
    except RecursionError:
        raise OverLimit(TOO_DEEP) from None


@cache
def _decoder(annotation: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(annotation, strict=False)


_fields = cache(msgspec.structs.fields)


def _parse_leniently(data: bytes, shape: type[S], skipped: Skipped) -> S:
    try:
        # The SDKs parse with the standard library, which takes half a surrogate pair and NaN.
        document = json.loads(data.decode("utf-8-sig", "replace"), parse_constant=lambda _: None)
        data = json.dumps(document, ensure_ascii=False, allow_nan=False).encode(errors="replace")
    except ValueError:
        raise NotAnObject from None
    if not isinstance(document, dict):
        raise NotAnObject
    here: Skipped = []
    value = _salvage(data, shape, (), here)
    skipped.extend(set(here).difference(skipped))
    return cast(S, value)


def _salvage(data: bytes, annotation: Any, path: tuple[str, ...], skipped: Skipped) -> object:
    try:
        return _decoder(annotation).decode(data)
    except msgspec.ValidationError:
        pass
    for option in get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,):
        if get_origin(option) is list and data.startswith(b"["):
            items = _decoder(list[Raw]).decode(data)
            values = (_salvage(bytes(item), get_args(option)[0], path, skipped) for item in items)
            return [value for value in values if value is not _SKIP]
        if isinstance(option, type) and issubclass(option, Shape) and data.startswith(b"{"):
            members = _decoder(dict[str, Raw]).decode(data)
            named = (
                (field.name, _salvage(bytes(members[field.encode_name]), field.type, (*path, field.name), skipped))
                for field in _fields(option)
                if field.encode_name in members
            )
            return option(**{name: value for name, value in named if value is not _SKIP})
    skipped.append(path)
    if len(skipped) > MAX_SKIPPED_VALUES:
        raise OverLimit(f"a body is over the limit of {MAX_SKIPPED_VALUES:,} values of an unexpected type")
    return _SKIP
