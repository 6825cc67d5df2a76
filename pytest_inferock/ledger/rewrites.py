"""A marked prefix that was in the cache, written again inside its lifetime."""

from collections import OrderedDict
from datetime import datetime
from typing import NamedTuple

from pytest_inferock.core.money import MILLION, ZERO, digits
from pytest_inferock.core.text import duration
from pytest_inferock.ledger.derived import MILLISECOND, Derived, Interval
from pytest_inferock.ledger.lifetimes import sure_until, widest_span
from pytest_inferock.records.call import Call, Prefix, Usage
from pytest_inferock.records.signal import Signal, signal

# Past this, the one that was used longest ago is forgotten.
MOST_PREFIXES = 5_000
# No provider caches less.
_LEAST_TOKENS = 512


class _Cached(NamedTuple):
    tokens: int
    # A call that starts before this ran beside the first write, and could not have read it.
    ready: datetime
    last_used: datetime
    expires: datetime
    call_id: str
    response_id: str | None


class Rewrites:
    """Fed in time order."""

    def __init__(self) -> None:
        self._cached: OrderedDict[str, _Cached] = OrderedDict()

    def add(self, calls: list[Call], derived: Derived) -> list[Call]:
        """Give back those that wrote a prefix again."""
        rewrites = []
        for call in [call for call in calls if call.prefix]:
            if call.prefix and call.usage and call.started_at and not call.mocked:
                ran = widest_span(call, call.started_at)
                if found := self._judge(call, call.prefix, call.usage, ran[0], call.started_at):
                    derived.add(call, found)
                    rewrites.append(call)
                self._remember(call, call.prefix, call.usage, ran)
        return rewrites

    def _judge(self, call: Call, prefix: Prefix, usage: Usage, earliest: datetime, latest: datetime) -> Signal | None:
        if usage.cache_read and not prefix.exact:
            return None
        for cached in filter(None, map(self._cached.get, reversed(prefix.hashes))):
            tokens = min(usage.cache_write, cached.tokens - usage.cache_read)
            replayed = call.response_id is not None and call.response_id == cached.response_id
            if tokens >= _LEAST_TOKENS and cached.ready <= earliest and latest < cached.expires and not replayed:
                return _rewritten(call, prefix, tokens, cached, latest)
        return None

    def _remember(self, call: Call, prefix: Prefix, usage: Usage, ran: Interval) -> None:
        tokens = usage.cache_read + (usage.cache_write if prefix.exact else 0)
        if not tokens:
            return
        (start, ready), before = ran, self._cached.pop(prefix.hashes[-1], None)
        if before and ready < before.expires:
            ready = min(ready, before.ready)
        expires = sure_until(start, prefix.seconds)
        self._cached[prefix.hashes[-1]] = _Cached(
            tokens, ready, call.started_at or start, expires, call.id, call.response_id
        )
        if len(self._cached) > MOST_PREFIXES:
            self._cached.popitem(last=False)


def _rewritten(call: Call, prefix: Prefix, tokens: int, cached: _Cached, at: datetime) -> Signal:
    evidence = (
        f"{tokens:,} tokens of a marked prefix were written to the cache again, unchanged, "
        f"{duration((at - cached.last_used) // MILLISECOND)} after call {cached.call_id} had them there. "
        "No provider promises a hit, and a gateway may have used another account or region."
    )
    items = call.price.items if call.price else ()
    write_rate = min((item.rate for item in items if item.kind.startswith("cache_write")), default=None)
    if write_rate is None or prefix.read_rate is None:
        return signal("CACHE_REWRITTEN", "triage", f"{evidence} The rates are not known.", liability="unknown")
    claim = max(ZERO, tokens * (write_rate - prefix.read_rate) / MILLION)
    basis = f"{tokens:,} tokens × (${digits(write_rate)}/M to write − ${digits(prefix.read_rate)}/M to read)"
    return signal("CACHE_REWRITTEN", "possible", evidence, claim_usd=claim, basis=basis)
