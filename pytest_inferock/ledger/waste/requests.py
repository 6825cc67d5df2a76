"""Whole calls that need not have been paid for: identical requests, and replies cut at the caller's own limit."""

from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal

from msgspec import Struct

from pytest_inferock.core.money import ZERO
from pytest_inferock.ledger.derived import MILLISECOND
from pytest_inferock.ledger.waste.findings import Cause, Claim
from pytest_inferock.ledger.waste.recent import Recent
from pytest_inferock.records.asked import Asked
from pytest_inferock.records.call import Call, Timing
from pytest_inferock.records.signal import Signal

MOST_REQUESTS = 10_000
# How long a kept reply is taken to stay good.
_KEPT = timedelta(hours=1)
# A signal in these rows finds no fault with the reply itself.
_ONLY_BILLING = ("latency_token_accounting", "anthropic_token_crosscheck", "cache_integrity")

_REPEATED = Cause("repeated_request", "repeated", "whole_calls", "keep_replies")
_RESAMPLED = Cause("repeated_request", "resampled", "maybe_wanted", "keep_unless_sampling")
_ASKED_AGAIN = Cause("cut_at_own_limit", "cut_and_asked_again", "whole_calls", "raise_limit")
CUTS = {
    "reasoning": Cause("cut_at_own_limit", "cut_in_reasoning", "whole_calls", "raise_limit_or_think_less"),
    "structure": Cause("cut_at_own_limit", "cut_in_structure", "whole_calls", "raise_limit"),
    "text": Cause("cut_at_own_limit", "cut_in_text", "maybe_used", "raise_limit_or_ask_for_less"),
}


class _Answer(Struct, gc=False):
    at: datetime
    timing: Timing | None
    reply: str
    signals: tuple[Signal, ...]
    # What another record of the same call would have.
    identity: object


class Repeats:
    """Fed in time order."""

    def __init__(self) -> None:
        self._answers: Recent[_Answer] = Recent(MOST_REQUESTS)
        self._repeats: Recent[bool] = Recent(MOST_REQUESTS)

    def add(self, call: Call, asked: Asked, at: datetime) -> Claim | Literal["copy"] | None:
        """What it wasted, or that it is only another record of an earlier call."""
        answer = _Answer(at, call.timing, asked.reply, call.signals, call.response_id or call.request_id or at)
        earlier = self._answers.setdefault(asked.request, answer)
        if earlier is answer:
            return None
        known = f"{asked.request}{answer.identity}"
        if answer.identity == earlier.identity or self._repeats.get(known):
            return "copy"
        self._repeats.put(known, True)
        # After a faulty reply, or a failure that only the client saw, asking again is right.
        faulty = call.attempt or (earlier.signals and any(s.surface not in _ONLY_BILLING for s in earlier.signals))
        if faulty or at - earlier.at >= _KEPT or asked.sampling == "live":
            self._repeats.put(f"{asked.request}{earlier.identity}", True)
            self._answers.put(asked.request, answer)
            return None
        if earlier.timing and at < earlier.at + earlier.timing.elapsed_ms * MILLISECOND:
            return None
        if asked.sampling == "fixed" or (asked.sampling is None and earlier.reply == asked.reply):
            return Claim(_REPEATED, call.cost_usd or ZERO)
        return Claim(_RESAMPLED, ZERO)


class CutTexts:
    """Text that was cut may still have been used. It was not if the same prompt then got a whole reply."""

    def __init__(self, claim: Callable[[Call, Claim], None]) -> None:
        self._claim = claim
        # By prompt.
        self.waiting: dict[str, tuple[Call, datetime, Decimal]] = {}

    def replaces(self, asked: Asked, at: datetime) -> bool:
        """Take any call. True if it got the whole reply to a prompt whose text was cut."""
        if earlier := self.waiting.pop(asked.prompt, None):
            cut, cut_at, taken = earlier
            other_limit = cut.asked and cut.asked.request != asked.request
            if other_limit and not asked.cut and at - cut_at < _KEPT:
                self._claim(cut, Claim(_ASKED_AGAIN, cut.cost_usd or ZERO, taken_usd=taken))
                return True
            self._list(cut)
        return False

    def add(self, call: Call, asked: Asked, at: datetime, taken_usd: Decimal) -> None:
        """Take a cut text, after `replaces`."""
        self.waiting[asked.prompt] = call, at, taken_usd
        if len(self.waiting) > MOST_REQUESTS // 10:
            self._list(self.waiting.pop(next(iter(self.waiting)))[0])

    def close(self) -> None:
        for call, _, _ in self.waiting.values():
            self._list(call)

    def _list(self, call: Call) -> None:
        self._claim(call, Claim(CUTS["text"], ZERO))
