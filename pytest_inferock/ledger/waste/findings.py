"""Sums the calls' avoidable amounts into findings."""

from collections import defaultdict
from decimal import Decimal
from functools import lru_cache
from heapq import heappush, heappushpop

from msgspec import Struct

from pytest_inferock.core.money import ZERO
from pytest_inferock.core.names import Provider
from pytest_inferock.ledger.model import Avoidable, WasteKind
from pytest_inferock.records.call import Call
from pytest_inferock.records.reason import reason

SHOWN = 5
_MOST_PLACES = 2_000


class Cause(Struct, frozen=True, cache_hash=True, gc=False):
    """Claims with one cause, on one model, are one finding."""

    kind: WasteKind
    # Its words, in the tables `wasted`, `worked_out` and `change` of reasons.toml.
    what: str
    arithmetic: str
    change: str
    part: str = ""
    # Dollars per million tokens: what was paid, and what could have been.
    paid: Decimal = ZERO
    instead: Decimal = ZERO


class Claim(Struct, frozen=True, gc=False):
    cause: Cause
    usd: Decimal
    tokens: int = 0
    # The cost of the cache writes that has been taken off.
    premium_usd: Decimal = ZERO
    # What another finding has already claimed of this call.
    taken_usd: Decimal = ZERO

    @property
    def is_whole(self) -> bool:
        """The call need not have been made."""
        return not self.tokens


def marker_change(words: str, call: Call) -> str:
    """The advice, in the terms of the call's format."""
    return f"{words}_breakpoint" if call.route in ("openai_chat", "openai_responses") else f"{words}_marker"


class _Sum:
    def __init__(self) -> None:
        self.calls = self.tokens = 0
        self.usd = self.claimed = self.cost = self.premium = ZERO
        self.places: defaultdict[str, Decimal] = defaultdict(Decimal)
        self.dearest: list[tuple[Decimal, str]] = []


class Findings:
    def __init__(self) -> None:
        self._sums: defaultdict[tuple[Provider, str | None, Cause], _Sum] = defaultdict(_Sum)

    def add(self, call: Call, claim: Claim, usd: Decimal) -> None:
        found = self._sums[call.provider, call.model, claim.cause]
        found.calls += 1
        found.tokens += claim.tokens
        found.usd += usd
        found.claimed += claim.usd
        found.cost += call.cost_usd or ZERO
        found.premium += claim.premium_usd
        (heappush if len(found.dearest) < SHOWN else heappushpop)(found.dearest, (usd, call.id))
        if place := _place(call):
            found.places[place] += usd
            if len(found.places) > _MOST_PLACES:
                found.places = defaultdict(Decimal, _dearest(found.places)[: _MOST_PLACES // 2])

    def dearest_first(self) -> list[Avoidable]:
        findings = [_finding(*key, found) for key, found in self._sums.items()]
        return sorted(findings, key=lambda finding: (-finding.usd, -finding.calls, finding.call_ids))


def _place(call: Call) -> str:
    return call.task or (call.source or "").rpartition(":")[0] or call.source or _written(*call.labels.items())


@lru_cache(maxsize=_MOST_PLACES)
def _written(*labels: tuple[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in sorted(labels))


def _dearest(places: dict[str, Decimal]) -> list[tuple[str, Decimal]]:
    return sorted(places.items(), key=lambda item: (-item[1], item[0]))


def _finding(provider: Provider, model: str | None, cause: Cause, found: _Sum) -> Avoidable:
    part = {"part": cause.part} if cause.part else {}
    terms: dict[str, int | Decimal] = {"calls": found.calls, "cost_usd": found.cost}
    if found.tokens:
        terms = {"tokens": found.tokens, "paid": cause.paid, "instead": cause.instead, "premium_usd": found.premium}
    arithmetic = cause.arithmetic + ("_less_loss" if found.tokens and found.usd < found.claimed else "")
    return Avoidable(
        kind=cause.kind,
        provider=provider,
        model=model,
        calls=found.calls,
        usd=found.usd,
        what=reason(f"wasted.{cause.what}", calls=found.calls, **part),
        arithmetic=reason(f"worked_out.{arithmetic}", **terms, total_usd=found.usd),
        change=reason(f"change.{cause.change}", **part),
        where=[place for place, _ in _dearest(found.places)[:SHOWN]],
        call_ids=[call_id for _, call_id in sorted(found.dearest, reverse=True)],
    )
