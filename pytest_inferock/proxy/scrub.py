"""Keeps a provider's key out of what a client receives, even when the provider echoes it."""

import re
from functools import lru_cache
from urllib.parse import quote

from pytest_inferock.core.secrets import REDACTED, SHORTEST_KEY, Secret
from pytest_inferock.wire.bodies import ENCODINGS, MAX_ENCODINGS, encodings_of
from pytest_inferock.wire.errors import Corrupt, OverLimit

# A local server's placeholder may be ordinary words, such as "lm-studio", which a model's answer is free to use.
_PLAIN_WORDS = re.compile(r"(?!sk-)[A-Za-z -]{,15}")


class Unscrubbable(Exception):
    """A compressed reply holds the key."""


@lru_cache(maxsize=64)
def spellings(key: Secret | None, *, in_error: bool) -> tuple[bytes, ...]:
    """The key as it is, in a URL and in JSON."""
    value = key.reveal() if key else ""
    if len(value) < SHORTEST_KEY or (not in_error and _PLAIN_WORDS.fullmatch(value)):
        return ()
    return tuple(text.encode() for text in {value, quote(value, safe=""), value.replace("/", "\\/")})


def mask(data: bytes, keys: tuple[bytes, ...]) -> bytes:
    """Of the same length, so that Content-Length stays true."""
    for key in keys:
        if key in data:
            data = data.replace(key, REDACTED.encode().ljust(len(key), b"*")[: len(key)])
    return data


class Scrubber:
    """Masks a body chunk by chunk. It holds back only an ending that could be the start of a key."""

    def __init__(self, keys: tuple[bytes, ...]) -> None:
        self._keys = keys
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        data = mask(self._held + chunk, self._keys)
        safe = min((_start_of_partial(data, key) for key in self._keys), default=len(data))
        self._held = data[safe:]
        return data[:safe]

    def finish(self) -> bytes:
        held, self._held = self._held, b""
        return held


class CompressedScrubber(Scrubber):
    """For a provider that compresses though asked not to. Masking is impossible, so it only searches."""

    def __init__(self, keys: tuple[bytes, ...], content_encoding: str) -> None:
        from pytest_inferock.wire.decompression import Decompressor

        super().__init__(keys)
        # Clients skip a name that they do not know.
        known = [name for name in encodings_of(content_encoding) if name in ENCODINGS]
        self._decompressor = Decompressor(known[-MAX_ENCODINGS:])
        self._tail = b""

    def feed(self, chunk: bytes) -> bytes:
        try:
            for piece in self._decompressor.feed(chunk) if self._keys else ():
                text = self._tail + piece
                if any(key in text for key in self._keys):
                    raise Unscrubbable
                self._tail = text[-max(map(len, self._keys)) :]
        except (Corrupt, OverLimit):
            # The client cannot read a corrupt body either, and a huge one is a download, which echoes no key.
            self._keys = ()
        return chunk


def _start_of_partial(data: bytes, key: bytes) -> int:
    start = data.find(key[0], max(0, len(data) - len(key) + 1))
    while start >= 0 and not key.startswith(data[start:]):
        start = data.find(key[0], start + 1)
    return len(data) if start < 0 else start
