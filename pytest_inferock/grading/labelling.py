"""Gathers a call's labels from every source. What a request brings is dropped if it is wrong, and never refused."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

import msgspec

from pytest_inferock.core.labels import (
    LABELS_HEADER,
    MOST_LABELS,
    Labels,
    label_of,
    labels_of_run,
    name_of_field,
    pairs_in,
)
from pytest_inferock.records.exchange import Exchange
from pytest_inferock.wire.bodies import decoded
from pytest_inferock.wire.contents import members_of
from pytest_inferock.wire.errors import OverLimit

# Room for ten labels of full length in any script, percent-encoded.
LONGEST_HEADER = 16_000

_Found = tuple[str, str] | None


class Labeller:
    """Making one raises SettingsError if the labels for the whole run are wrong."""

    def __init__(self, fields: tuple[str, ...], from_option: Labels) -> None:
        self._fields = fields
        self._of_run = labels_of_run(from_option)

    def labels_of(self, exchange: Exchange) -> tuple[Labels, bool]:
        """Its labels, and whether any was dropped."""
        header = exchange.request_headers.get(LABELS_HEADER, "")
        if not (header or self._fields or exchange.origin.labels):
            return self._of_run, False
        labels, dropped = dict(self._of_run), False
        # A later source replaces a value, but cannot push a name out.
        for found in (*exchange.origin.labels.items(), *self._in_fields(exchange), *_in_header(header)):
            if found and (found[0] in labels or len(labels) < MOST_LABELS):
                labels[found[0]] = found[1]
            else:
                dropped = True
        return labels, dropped

    def _in_fields(self, exchange: Exchange) -> Iterator[_Found]:
        if not self._fields:
            return
        try:
            body = members_of(decoded(exchange.whole().request_body, exchange.request_headers, exchange.compressed))
        except (OverLimit, RecursionError):
            yield None
            return
        except ValueError:
            # An upload or a download has no fields.
            return
        for field in self._fields:
            try:
                value = _value_at(body, field)
            except (ValueError, RecursionError):
                yield None
                continue
            if value not in (None, ""):
                yield label_of(name_of_field(field), value)


def _value_at(members: dict[str, msgspec.Raw], field: str) -> object:
    """A member's own name may have dots in it."""
    while field not in members:
        parent, _, field = field.partition(".")
        try:
            members = members_of(members[parent])
        except (KeyError, msgspec.ValidationError):
            return None
    return msgspec.json.decode(members[field])


def _in_header(header: str) -> tuple[_Found, ...]:
    return (None,) if len(header) > LONGEST_HEADER else _read_header(header)


@lru_cache(maxsize=256)
def _read_header(header: str) -> tuple[_Found, ...]:
    # Clients send UTF-8 or Latin-1. Most libraries read both as Latin-1, and aiohttp escapes what is not UTF-8.
    with suppress(UnicodeError):
        sent = header.encode("latin-1", "surrogateescape")
        header = sent.decode("latin-1")
        header = sent.decode()
    return tuple(label_of(name, value) for name, value in pairs_in(header))
