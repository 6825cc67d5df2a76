"""A long prefix that was sent again with no cache read: plays the cache that a marker would have made."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from pytest_inferock.core.money import MILLION, ZERO
from pytest_inferock.core.names import Provider
from pytest_inferock.ledger.lifetimes import sure_until, widest_span
from pytest_inferock.ledger.waste.findings import Cause, Claim, marker_change
from pytest_inferock.ledger.waste.rates import paid_rates
from pytest_inferock.ledger.waste.recent import Recent
from pytest_inferock.records.asked import SYSTEM, TOOLS, Cacheable, Point
from pytest_inferock.records.call import Call

MOST_PREFIXES = 10_000
_PARTS = {TOOLS: "tools", SYSTEM: "system prompt"}
_CONVERSATION = "conversation"


@dataclass(slots=True)
class _Entry:
    part: str
    tokens: int
    # A call that starts before this ran beside the write, and could not have read it.
    ready: datetime
    expires: datetime
    writer: str
    # What writing it would have cost on top, until it turns out to be worth marking.
    premium_usd: Decimal = ZERO
    worth_marking: bool = False


class Shared(NamedTuple):
    """A prefix that an earlier call sent too. With a marker there, that call's write would have been read."""

    writer: str
    tokens: int


class Uncached:
    """Fed in time order. Only at the end is it known what the writes would have cost, so claims go through `net`."""

    def __init__(self) -> None:
        self._entries: Recent[_Entry] = Recent(MOST_PREFIXES)
        # By provider, model and part: what the writes would have cost on top.
        self._premiums: defaultdict[tuple[Provider, str | None, str], Decimal] = defaultdict(Decimal)

    def add(self, call: Call, cache: Cacheable, at: datetime, *, resent: bool) -> tuple[Claim | None, Shared | None]:
        """What a read would have saved, and the longest prefix that it could have read.

        If a marked prefix was `resent`, only what lies past it can be the caller's waste.
        """
        if not (cache.rates and call.usage and (rates := paid_rates(call))):
            return None, None
        (read, write), (start, end), written = cache.rates, widest_span(call, at), call.usage.cache_write
        known = [(point, self._entries.get(point.hash)) for point in cache.points if point.cached or not resent]
        live = [(point, entry) for point, entry in known if entry and at < entry.expires]
        hit = next(((point, entry) for point, entry in reversed(live) if entry.ready <= start), None)

        def paid(point: Point) -> Decimal:
            return rates.write if written >= point.tokens and not point.cached else rates.input

        claim, tokens_read = None, 0
        if hit and not hit[0].is_marked:
            point, entry = hit
            entry.worth_marking = True
            tokens_read = entry.tokens = min(max(entry.tokens, point.tokens), call.usage.input)
            cause = Cause(
                "uncached_prefix", "uncached", "uncached", marker_change("add", call), entry.part, paid(point), read
            )
            tokens = tokens_read - point.cached
            claim = (
                Claim(cause, tokens * (cause.paid - read) / MILLION, tokens)
                if cause.paid > read and tokens > 0
                else None
            )

        for point, earlier in known:
            if not (earlier or point.tokens):
                continue
            part = _PARTS.get(point.part, _CONVERSATION if point is cache.points[-1] else "messages")
            kept = earlier or _Entry(part, point.tokens, end, at, call.id)
            unread = max(0, point.tokens - max(tokens_read, point.cached))
            kept.premium_usd += unread * max(ZERO, write - paid(point)) / MILLION
            # Nobody knows which conversations will go on, so all of them would have been marked.
            if kept.worth_marking or kept.part == _CONVERSATION:
                self._premiums[call.provider, call.model, kept.part] += kept.premium_usd
                kept.premium_usd = ZERO
            if at < kept.expires:
                kept.ready = min(kept.ready, end)
            else:
                kept.ready, kept.writer = end, call.id
            kept.expires = sure_until(start, cache.seconds)
            self._entries.put(point.hash, kept)
        shared = (entry for point, entry in reversed(live) if point.is_marked or not point.cached)
        return claim, next((Shared(entry.writer, entry.tokens) for entry in shared), None)

    def net(self, call: Call, claim: Claim) -> Claim | None:
        """Once every call is in: the claim, less the writes that no earlier claim has paid for."""
        key = call.provider, call.model, claim.cause.part
        premium = min(claim.usd, self._premiums[key])
        self._premiums[key] -= premium
        return Claim(claim.cause, claim.usd - premium, claim.tokens, premium) if claim.usd > premium else None
