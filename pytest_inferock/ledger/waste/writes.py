"""Cache writes that no recorded call read, and which part of the prompt changed."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from heapq import heappop, heappush
from operator import eq
from sys import maxsize

from pytest_inferock.core.money import MILLION, ZERO
from pytest_inferock.ledger.lifetimes import widest_span
from pytest_inferock.ledger.waste.findings import Cause, Claim, marker_change
from pytest_inferock.ledger.waste.rates import paid_rates
from pytest_inferock.ledger.waste.recent import Recent
from pytest_inferock.records.asked import NO_PART, OUTLINE_CHARACTERS, OUTLINED_MESSAGES, SYSTEM, Cacheable
from pytest_inferock.records.call import Call, Usage

MOST_WRITES = 10_000
# How many of the latest writes a new one is compared with.
_COMPARED = 8
_MOST_READS = 64
_SAME_SIZE = 0.02
# A shared prefix's size is an estimate, and may be short by this share of it.
_ESTIMATE_SHORT_BY = 0.25
# OpenAI's lifetime is only the least that it keeps a prefix for.
_LONGER = {"openai": timedelta(hours=24)}
# As in an outline.
_NAMES = (
    "the key or settings",
    "the tools",
    "the system prompt",
    *(f"message {n + 1}" for n in range(OUTLINED_MESSAGES)),
)
_FIRST_MESSAGE = SYSTEM + 2


@dataclass(slots=True)
class _Write:
    call: Call
    usage: Usage
    cache: Cacheable
    outline: list[str]
    number: int
    expires: datetime
    # It added a turn to a conversation whose cache worked. Nobody knows which turn will be the last.
    continued: bool
    changed: str = ""
    likeness: int = -1
    # Its first tokens, which a marker in the right place would have let other calls share.
    spared: int = 0


class UnreadWrites:
    """Fed in time order. A read whose source is not certain counts as a read of every write that it could be."""

    def __init__(self, claim: Callable[[Call, Claim], None]) -> None:
        self._claim = claim
        self.untracked = 0
        self.open: dict[str, _Write] = {}
        self._due: list[tuple[datetime, int, str]] = []
        self._latest: deque[_Write] = deque(maxlen=_COMPARED)
        self._number = 0
        # By marked prefix: the tokens that are cached up to there, until when, and the call that last sent it.
        self._marked: Recent[tuple[int, datetime, str]] = Recent(MOST_WRITES)
        # By marked prefix: when the call that began to cache it ended. One that starts before then cannot count on it.
        self._ready: Recent[datetime] = Recent(MOST_WRITES)
        # By model and start: the number and size of each uncertain read that no later one has passed.
        self._reads: Recent[list[tuple[int, int]]] = Recent(MOST_WRITES)
        # By model and start: the time of the latest read of any kind, the size of the largest, and its rate.
        self._last_read: Recent[tuple[datetime, int, Decimal]] = Recent(MOST_WRITES)

    def note_use(self, call: Call, cache: Cacheable | None, at: datetime) -> bool:
        """Take any call that may have read. True if it sent a marked prefix again within its lifetime."""
        read = call.usage.cache_read if call.usage else 0 if call.outcome == "failed" else maxsize
        if not (cache or read):
            return False
        self._settle(at)
        resent = certain = False
        for known in filter(None, (cache.marked, cache.previous) if cache else ()):
            if earlier := self._marked.get(known):
                tokens, expires, sender = earlier
                if read or at < expires:
                    resent, certain = True, certain or read == tokens
                    self.open.pop(sender, None)
        if cache and cache.marked and call.usage and (tokens := read + call.usage.cache_write):
            self._marked.put(cache.marked, (tokens, _expiry(call, cache, at), call.id))
        if read and cache and call.price:
            key = _key(call, cache.start)
            most = max(read, last[1]) if (last := self._last_read.get(key)) else read
            self._last_read.put(key, (at, most, call.price.rate("cache_read") or ZERO))
        if read and not certain and self.open:
            self._note_read(_key(call, cache.start if cache else ""), read)
        return resent

    def add(self, call: Call, cache: Cacheable, at: datetime, *, resent: bool, counts: bool) -> None:
        """Take a write, after `note_use`. One that does not count can still show what changed in an earlier one."""
        if not call.usage:
            return
        self._number += 1
        outline = [cache.outline[n : n + OUTLINE_CHARACTERS] for n in range(0, len(cache.outline), OUTLINE_CHARACTERS)]
        write = _Write(call, call.usage, cache, outline, self._number, _expiry(call, cache, at), resent)
        for earlier in self._latest:
            if at < earlier.expires and earlier.call.id in self.open and earlier.call.model == call.model:
                _compare(earlier, write)
        if cache.marked and call.timing and not call.usage.cache_read:
            if not resent:
                self._ready.put(cache.marked, widest_span(call, at)[1])
            elif counts and at < (self._ready.get(cache.marked) or at):
                self._charge(call, call.usage.cache_write, "parallel", "warm_first")
        # A prefix that was there to be read, and was written again, is not the caller's doing.
        if not counts or (resent and not call.usage.cache_read):
            return
        if len(self._due) >= MOST_WRITES and not self._make_room(at):
            self.untracked += 1
            return
        self.open[call.id] = write
        self._latest.append(write)
        heappush(self._due, (write.expires + _LONGER.get(call.provider, timedelta()), write.number, call.id))

    def spare(self, tokens: int, *call_ids: str) -> None:
        for write in filter(None, map(self.open.get, call_ids)):
            write.spared = max(write.spared, tokens)

    def close(self, last_at: datetime | None) -> None:
        """A write that outlasts the recording may yet be read, unless its prompt was seen to change."""
        for write in self.open.values():
            if write.changed or (last_at and write.expires <= last_at):
                self._judge(write)

    def needed_usd(self, call: Call) -> Decimal:
        """Once every call is in: what a later one would have paid on top to write what this one wrote for it."""
        cache, usage, at = call.asked and call.asked.cache, call.usage, call.started_at
        if not (cache and usage and at and (last := self._last_read.get(_key(call, cache.start)))):
            return ZERO
        (read_at, most, rate), rates = last, paid_rates(call)
        tokens = min(usage.cache_write, most - usage.cache_read)
        return tokens * (rates.write - rate) / MILLION if rates and read_at > at and tokens > 0 else ZERO

    def _settle(self, now: datetime) -> None:
        while self._due and self._due[0][0] <= now:
            if write := self.open.pop(heappop(self._due)[2], None):
                self._judge(write)

    def _make_room(self, now: datetime) -> bool:
        write = self.open.get(self._due[0][2])
        if write and now < write.expires:
            return False
        self._settle(self._due[0][0])
        return True

    def _note_read(self, key: str, tokens: int) -> None:
        reads = self._reads.get(key) or []
        while reads and reads[-1][1] <= tokens:
            reads.pop()
        reads.append((self._number, tokens))
        if len(reads) > _MOST_READS:
            reads[:2] = [(reads[1][0], reads[0][1])]
        self._reads.put(key, reads)

    def _most_read_since(self, write: _Write) -> int:
        lists = (self._reads.get(_key(write.call, start)) or [] for start in (write.cache.start, ""))
        since = (reads[bisect_right(reads, (write.number, 0)) :] for reads in lists)
        return max((reads[0][1] for reads in since if reads), default=0)

    def _judge(self, write: _Write) -> None:
        usage = write.usage
        unread = usage.cache_write - max(write.spared, self._most_read_since(write) - usage.cache_read)
        if unread > write.spared * _ESTIMATE_SHORT_BY and (write.changed or not write.continued):
            words = "changed" if write.changed else "unread"
            self._charge(write.call, unread, words, marker_change(words, write.call), write.changed)

    def _charge(self, call: Call, tokens: int, what: str, change: str, part: str = "") -> None:
        if (rates := paid_rates(call)) and rates.write > rates.input:
            cause = Cause("unread_cache_write", what, "unread", change, part, rates.write, rates.input)
            self._claim(call, Claim(cause, tokens * (rates.write - rates.input) / MILLION, tokens))


def _key(call: Call, start: str) -> str:
    return f"{call.provider} {start and call.model} {start}"


def _expiry(call: Call, cache: Cacheable, at: datetime) -> datetime:
    return widest_span(call, at)[1] + timedelta(seconds=cache.seconds)


def _is_related(one: _Write, other: _Write) -> bool:
    """They share a part, or differ too little in size to be two different prompts."""
    shares = any(a == b != NO_PART for a, b in zip(one.outline[1:], other.outline[1:], strict=False))
    first, second = (write.usage.cache_read + write.usage.cache_write for write in (one, other))
    return shares or abs(first - second) <= first * _SAME_SIZE


def _compare(earlier: _Write, later: _Write) -> None:
    """Name the first part that differs, from the later prompt that is most like the earlier one."""
    same = list(map(eq, earlier.outline, later.outline))
    goes_on = same[_FIRST_MESSAGE : _FIRST_MESSAGE + 1] == [True] and later.cache.parts > earlier.cache.parts
    if sum(same) <= earlier.likeness or not (goes_on if earlier.continued else _is_related(earlier, later)):
        return
    if not all(same[: earlier.cache.parts + 1]):
        earlier.likeness, earlier.changed = sum(same), _NAMES[same.index(False)]
    elif min(earlier.cache.parts, later.cache.parts) >= len(_NAMES):
        earlier.likeness, earlier.changed = sum(same), f"the messages after message {OUTLINED_MESSAGES}"
