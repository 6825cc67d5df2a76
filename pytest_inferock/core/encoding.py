"""The project's JSON, and hashes of it."""

import hashlib
from collections.abc import Iterator
from itertools import count

# By name: a watched test may patch os.urandom, and calls with one id would overwrite each other.
from os import urandom

import msgspec

from pytest_inferock.core.money import digits

to_json = msgspec.json.Encoder(decimal_format=digits).encode
_to_canonical_json = msgspec.json.Encoder(decimal_format=digits, order="sorted").encode


def to_pretty_json(value: object) -> bytes:
    return msgspec.json.format(to_json(value), indent=2) + b"\n"


def digest(value: object) -> str:
    """A hash of a value's content, whatever the order of its keys or the spelling of its amounts."""
    return "sha256:" + hashlib.sha256(_to_canonical_json(value)).hexdigest()


def new_id() -> str:
    return urandom(8).hex()


def ids_in_order() -> Iterator[str]:
    """New ids that sort as they were made."""
    return (f"{number:016x}" for number in count(int(new_id(), 16) // 2))
