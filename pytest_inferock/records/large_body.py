"""A large request, kept as the pieces in which it arrived until its call is graded. It is never written to disk."""

import sys
import zlib
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any

# What Python needs to keep a piece, however short it is.
_PIECE_BYTES = 128


class LargeBody:
    """One thread changes it, and any may read it once it is whole."""

    def __init__(self) -> None:
        # Its length, and the memory that it takes.
        self.size = self.held = 0
        self.checksum = 0
        self._pieces: list[tuple[bytes, bool]] = []
        # How many of them compression has seen.
        self._tried = 0

    def add(self, piece: bytes) -> None:
        self.size += len(piece)
        self.held += len(piece) + _PIECE_BYTES
        self.checksum = zlib.crc32(piece, self.checksum)
        self._pieces.append((piece, False))

    def compressed(self) -> list[bytes]:
        """Each new piece, for `shrink_to`. About a third of code or prose is left, at 4 ms a megabyte."""
        return [_zstd().compress(piece, 2) for piece, _ in self._pieces[self._tried :]]

    def shrink_to(self, compressed: list[bytes]) -> None:
        for number, packed in enumerate(compressed, self._tried):
            if (saved := len(self._pieces[number][0]) - len(packed)) > 0:
                # A copy made on this thread reuses the memory of earlier pieces. malloc keeps each thread's apart.
                self._pieces[number] = bytes(memoryview(packed)), True
                self.held -= saved
        self._tried += len(compressed)

    def __iter__(self) -> Iterator[bytes]:
        for piece, compressed in self._pieces:
            yield _zstd().decompress(piece) if compressed else piece


@cache
def _zstd() -> Any:
    try:
        return import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    except ImportError:
        # Python can be built without it. zlib takes the same arguments, and is slower.
        return zlib
