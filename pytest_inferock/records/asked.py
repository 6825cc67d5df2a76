"""What a stored call keeps of its request, so that the ledger can find avoidable spend: keyed hashes and sizes.

The provider's caching rules are applied before a call is stored, so a later change in them alters no receipt.
"""

from decimal import Decimal
from typing import Literal

from msgspec import Struct

# A prompt's parts are numbered in the order in which a model reads them. Message N is SYSTEM + N.
TOOLS, SYSTEM = 0, 1
OUTLINED_MESSAGES = 12
OUTLINE_CHARACTERS = 2
OPTIONS_CHARACTERS = 4
NO_PART = ".."

# fixed: it asks for the same reply every time. varied: it asks for different ones. live: it draws on what may have
# changed, such as a search or a stored conversation.
Sampling = Literal["fixed", "varied", "live"]
# What the caller's own limit left of a reply: only reasoning, part of some JSON or of a tool call, or some text.
Cut = Literal["reasoning", "structure", "text"]


class Point(Struct, frozen=True, array_like=True, gc=False):
    """[hash, part, tokens, cached]: a prefix that a marker could have cached."""

    hash: str
    # The part in which it ends.
    part: int
    # A lower estimate of its size, or 0 if it may be too short to cache.
    tokens: int
    # How much of it the request's own markers, which come earlier, did cache.
    cached: int = 0

    @property
    def is_marked(self) -> bool:
        return 0 < self.tokens == self.cached


class Cacheable(Struct, frozen=True, array_like=True, gc=False):
    """A prompt that is long enough for a cache which the caller controls."""

    # Equal for any two prompts of which one could read what the other wrote.
    start: str
    # How long the cache lasts after each use.
    seconds: int
    # The hashes of the longest prefix that it marks, and of the conversation's previous request.
    marked: str | None
    previous: str | None
    # On a write: a tiny hash of its settings and of each of its first parts, and how many parts it marks.
    outline: str = ""
    parts: int = 0
    # The prefixes that it did not read, shortest first, and dollars per million tokens to read and to write them.
    points: tuple[Point, ...] = ()
    rates: tuple[Decimal, Decimal] | None = None


class Asked(Struct, frozen=True, array_like=True, gc=False):
    """[request, reply, sampling, cut, cache]: the first two are keyed hashes."""

    # A hash of the prompt with its account and model, followed by one of the options, such as its limit.
    request: str
    reply: str
    sampling: Sampling | None = None
    cut: Cut | None = None
    cache: Cacheable | None = None

    @property
    def prompt(self) -> str:
        return self.request[:-OPTIONS_CHARACTERS]
