"""Measures a request's input. An agent resends its conversation on each turn, so each piece is measured only once."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from msgspec import Raw

from pytest_inferock.grading.tokens.bounds import most_tokens
from pytest_inferock.grading.tokens.counting import Counter
from pytest_inferock.records.counts import Unseen
from pytest_inferock.wire.contents import Contents, Piece, Source, digest_of

# Of runs of pieces, with half as many single pieces: about 9 MB of hashes and numbers. No text is kept.
MOST_REMEMBERED = 2**14
# The usual length of a run, so that some 300 conversations of 700 messages fit.
_RUN = 16
# Quotes, a colon or a comma, and an indent, where a provider writes a tool's schema as JSON.
_MOST_PUNCTUATION = 2


class Size(NamedTuple):
    # By the given tokenizer, or 0 with none.
    tokens: int = 0
    # By any tokenizer.
    most: int = 0
    # Why the provider may rightly count more.
    unseen: Unseen | None = None


class _Memory:
    """The sizes that were last used."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._sizes: OrderedDict[object, Size] = OrderedDict()
        self._mutex = threading.Lock()

    def size(self, key: object, measure: Callable[[], Size]) -> Size:
        with self._mutex:
            if (size := self._sizes.get(key)) is not None:
                self._sizes.move_to_end(key)
                return size
        size = measure()
        with self._mutex:
            self._sizes[key] = size
            if len(self._sizes) > self._most:
                self._sizes.popitem(last=False)
        return size


_pieces, _runs = _Memory(MOST_REMEMBERED // 2), _Memory(MOST_REMEMBERED)


def prompt_size(contents: Contents, count: Counter | None, *, without_images: bool = False) -> Size:
    try:
        if contents.unseen:
            return Size(unseen=contents.unseen)
        return _total(_sizes_of(contents.sources(), count, without_images))
    except (ValueError, RecursionError):
        return Size(unseen="unreadable")


def _sizes_of(sources: Iterable[Source], count: Counter | None, without_images: bool) -> Iterator[Size]:
    """A piece's own hash says whether it ends a run, so an edit or a dropped message changes only one run."""

    def size_of(source: Source) -> Size:
        return _pieces.size((source[1], count, without_images), partial(_measure, source[0], count, without_images))

    run: list[Source] = []
    for source in sources:
        run.append(source)
        if source[1][0] % _RUN == 0:
            key = (digest_of(b"".join([digest for _, digest in run])), count, without_images)
            yield _runs.size(key, partial(_total, map(size_of, run)))
            run = []
    yield from map(size_of, run)


def _total(sizes: Iterable[Size]) -> Size:
    tokens = most = 0
    for size in sizes:
        if size.unseen:
            return size
        tokens, most = tokens + size.tokens, most + size.most
    return Size(tokens, most)


def _measure(source: Raw, count: Counter | None, without_images: bool) -> Size:
    piece = Piece(source, without_images=without_images)
    if piece.unseen:
        return Size(unseen=piece.unseen)
    text = "\n".join(piece.strings)
    most = most_tokens(text) + most_tokens("\n".join(piece.optional)) + piece.marks
    most += _MOST_PUNCTUATION * (len(piece.strings) + len(piece.optional))
    return Size(count(text) + piece.marks if count else 0, most)
