"""Takes every call past the four findings, and gives each dollar to one of them."""

from collections.abc import Callable, Mapping
from datetime import datetime
from decimal import Decimal

import msgspec

from pytest_inferock.core.encoding import to_json
from pytest_inferock.core.money import ZERO
from pytest_inferock.ledger.model import Avoidable
from pytest_inferock.ledger.waste.findings import Cause, Claim, Findings
from pytest_inferock.ledger.waste.requests import CUTS, CutTexts, Repeats
from pytest_inferock.ledger.waste.uncached import Uncached
from pytest_inferock.ledger.waste.writes import UnreadWrites
from pytest_inferock.records.asked import Asked, Cacheable
from pytest_inferock.records.call import Call
from pytest_inferock.records.reason import Reason, reason
from pytest_inferock.store.database import scratch_table

# Every cache that we know of takes a prompt of this many tokens.
_LONG_PROMPT = 4096
_HELD_IN_MEMORY = 500
_decode_held = msgspec.json.Decoder(list[tuple[Call, Claim]]).decode


class WasteFinder:
    """Fed in time order, with the calls of every run but the suite's."""

    def __init__(self, on_finding: Callable[[Call, Cause, Decimal], None]) -> None:
        self._on_finding = on_finding
        self._findings = Findings()
        self._repeats = Repeats()
        self._cut_texts = CutTexts(self._claim)
        self._uncached = Uncached()
        self._writes = UnreadWrites(self._claim)
        self._held = scratch_table(self, "held (body BLOB)")
        self._holding: list[tuple[Call, Claim]] = []
        self._last_at: datetime | None = None
        self._undated = self._without_rule = 0

    def add(self, calls: list[Call]) -> None:
        for call in calls:
            asked, at = call.asked, call.started_at
            if call.mocked:
                continue
            if at is None:
                self._add_undated(call)
                continue
            self._last_at = at
            repeat = self._repeats.add(call, asked, at) if asked else None
            if repeat == "copy":
                continue
            if asked and (repeat or asked.cut or asked.cache or self._cut_texts.waiting):
                self._add(call, asked, at, repeat)
            if not (asked and asked.cache):
                if self._writes.open:
                    self._writes.note_use(call, None, at)
                if asked and (usage := call.usage) and usage.input >= _LONG_PROMPT and not usage.cache_read:
                    self._without_rule += call.route != "embeddings"

    def close(self, amended: Mapping[str, Call]) -> list[Avoidable]:
        """`amended` has the calls that gained a derived signal, which may have booked a loss."""
        self._cut_texts.close()
        self._writes.close(self._last_at)
        self._move_to_disk()
        for (body,) in self._held.stream("SELECT body FROM held ORDER BY rowid"):
            for call, held in _decode_held(body):
                if claim := self._uncached.net(call, held) if held.cause.kind == "uncached_prefix" else held:
                    self._count(amended.get(call.id, call), claim)
        return self._findings.dearest_first()

    def notes(self) -> list[Reason]:
        # One call alone repeats nothing.
        left_out = {"undated": self._undated, "no_cache_rule": self._without_rule, "writes": self._writes.untracked}
        return [reason(f"note.waste_{name}", calls=calls) for name, calls in left_out.items() if calls > 1]

    def _add_undated(self, call: Call) -> None:
        if asked := call.asked:
            self._undated += 1
            if asked.cut:
                self._claim(call, Claim(CUTS[asked.cut], ZERO if asked.cut == "text" else call.cost_usd or ZERO))

    def _add(self, call: Call, asked: Asked, at: datetime, claim: Claim | None) -> None:
        if asked.cut and asked.cut != "text":
            claim = Claim(CUTS[asked.cut], call.cost_usd or ZERO)
        taken = ZERO
        if claim:
            self._claim(call, claim)
            taken = claim.usd
        # With a higher limit there would have been one call, which cannot read its own write.
        again = self._cut_texts.replaces(asked, at)
        if asked.cache:
            taken += self._add_cacheable(call, asked.cache, at, counts=not (taken or again))
        if asked.cut == "text":
            self._cut_texts.add(call, asked, at, taken)

    def _add_cacheable(self, call: Call, cache: Cacheable, at: datetime, *, counts: bool) -> Decimal:
        """Gives what it claims now. It does not count if its prompt is claimed whole already."""
        resent = self._writes.note_use(call, cache, at)
        claim, shared = self._uncached.add(call, cache, at, resent=resent) if counts else (None, None)
        if claim:
            self._claim(call, claim)
        if cache.outline:
            # A cut text may yet be claimed whole.
            alone = counts and not (call.asked and call.asked.cut)
            self._writes.add(call, cache, at, resent=resent, counts=alone)
        if shared:
            self._writes.spare(shared.tokens, shared.writer, call.id)
        return claim.usd if claim else ZERO

    def _claim(self, call: Call, claim: Claim) -> None:
        # Only these let other calls show a loss, or a possible one, in this call.
        may_lose = call.recount or call.charge or call.prefix or call.failure
        wrote = call.usage and call.usage.cache_write and claim.is_whole
        if claim.cause.kind == "uncached_prefix" or (claim.usd and (may_lose or wrote)):
            self._holding.append((call, claim))
            if len(self._holding) >= _HELD_IN_MEMORY:
                self._move_to_disk()
        else:
            self._count(call, claim)

    def _move_to_disk(self) -> None:
        if self._holding:
            self._held.rows("INSERT INTO held VALUES (?)", (to_json(self._holding),))
            self._holding = []

    def _count(self, call: Call, claim: Claim) -> None:
        left = (call.cost_usd or ZERO) - claim.taken_usd
        # A write that the provider repeated is taken off below, as a possible loss.
        if claim.is_whole and all(found.code != "CACHE_REWRITTEN" for found in call.signals):
            left -= self._writes.needed_usd(call)
        for found in call.signals:
            left -= (found.money_loss_usd or ZERO) + (found.possible_loss_usd or ZERO)
        usd = max(ZERO, min(claim.usd, left))
        if usd or not claim.usd:
            self._findings.add(call, claim, usd)
            self._on_finding(call, claim.cause, usd)
