"""A long prefix that was sent again with no cache read: plays the cache that a marker would have made."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from pytest_inferock.core.money import MILLION, ZERO
from pytest_inferock.ledger.lifetimes import sure_until, widest_span
from pytest_inferock.ledger.waste.findings import Cause, Claim
from pytest_inferock.ledger.waste.rates import paid_rates
from pytest_inferock.ledger.waste.recent import Recent
from pytest_inferock.records.asked import SYSTEM, TOOLS, Cacheable
from pytest_inferock.records.call import Call

MOST_PREFIXES = 10_000
_PARTS = {TOOLS: "tools", SYSTEM: "system prompt"}


@dataclass(slots=True)
class _Entry:
    tokens: int
    # A call that starts before this ran beside the write, and could not have read it.
    ready: datetime
    expires: datetime
    # What writing it would have cost on top, as far as no read has yet made up for that.
    owed_usd: Decimal
    writer: str


class Uncached:
    """Fed in time order."""

    def __init__(self) -> None:
        self._entries: Recent[_Entry] = Recent(MOST_PREFIXES)

    def add(self, call: Call, cache: Cacheable, at: datetime) -> tuple[Claim | None, str | None]:
        """What it would have saved, and the earlier call whose write it would have needed."""
        if not (cache.rates and call.usage and (rates := paid_rates(call))):
            return None, None
        (read, write), (start, end) = cache.rates, widest_span(call, at)
        expires = sure_until(start, cache.seconds)
        known = [(point, self._entries.get(point.hash)) for point in cache.points]
        live = [(point, entry) for point, entry in known if entry and at < entry.expires]
        hit = next(((point, entry) for point, entry in reversed(live) if entry.ready <= start), None)

        def paid(tokens: int) -> Decimal:
            return rates.write if call.usage and call.usage.cache_write >= tokens else rates.input

        claim, tokens_read = None, 0
        if hit:
            point, entry = hit
            tokens_read = entry.tokens = min(max(entry.tokens, point.tokens), call.usage.input)
            saved = tokens_read * (paid(tokens_read) - read) / MILLION
            premium = min(max(saved, ZERO), entry.owed_usd)
            entry.owed_usd -= premium
            change = "add_breakpoint" if call.provider == "openai" else "add_marker"
            part = _PARTS.get(point.part, "messages")
            cause = Cause("uncached_prefix", "uncached", "uncached", change, part, paid(tokens_read), read)
            claim = Claim(cause, saved - premium, tokens_read, premium) if saved > premium else None

        for point, earlier in known:
            kept = earlier or _Entry(point.tokens, end, at, ZERO, call.id)
            kept.owed_usd += max(0, point.tokens - tokens_read) * max(ZERO, write - paid(point.tokens)) / MILLION
            if at < kept.expires:
                kept.ready = min(kept.ready, end)
            else:
                kept.ready, kept.writer = end, call.id
            kept.expires = expires
            self._entries.put(point.hash, kept)
        return claim, live[-1][1].writer if live else None
