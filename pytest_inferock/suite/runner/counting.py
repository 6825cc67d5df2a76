"""Asks a provider's free token counter about a call's request and its text, so that the bill can be recounted."""

import asyncio
import time
from collections import Counter
from typing import Literal

from pytest_inferock.grading.detectors.recount import text_to_count
from pytest_inferock.providers.adapters import build_input_count, build_token_count
from pytest_inferock.records.exchange import Exchange
from pytest_inferock.suite.plan.model import Choices, PlannedCall
from pytest_inferock.suite.runner.connection import Connection
from pytest_inferock.wire.counts import read_token_count

# The wait for a place in the window is part of it, so a slow counter delays the end of a run by no more than this.
COUNT_TIMEOUT_S = 10.0
# After this many failures in a row we stop asking about that side, and a looser bound is used.
MISSES_ALLOWED = 3

Side = Literal["input", "output"]
Questions = dict[Side, Exchange]


class TokenCounter:
    def __init__(self, connection: Connection, model: str, choices: Choices) -> None:
        self._connection = connection
        self._model = model
        self._timeout_s = min(COUNT_TIMEOUT_S, choices.timeout_s)
        # As wide as that of the calls, for each side.
        self._windows = {side: asyncio.Semaphore(choices.concurrency) for side in ("input", "output")}
        self._misses_in_a_row: Counter[Side] = Counter()

    def questions(self, planned: PlannedCall, delivered: Exchange) -> Questions:
        """Empty if nothing of this call can be counted."""
        access, text = self._connection.access, text_to_count(delivered)
        requests = (
            build_input_count(planned.route, planned.prompt, self._model, access),
            None if text is None else build_token_count(text, self._model, access),
        )
        sides: tuple[Side, Side] = "input", "output"
        return {
            side: request.exchange(delivered.provider, None)
            for side, request in zip(sides, requests, strict=True)
            if request and not self._given_up(side)
        }

    async def count(self, delivered: Exchange, questions: Questions) -> None:
        """Put the answers in the exchange."""
        delivered.counted_input, delivered.counted_tokens = await asyncio.gather(
            self._ask("input", questions), self._ask("output", questions)
        )

    async def _ask(self, side: Side, questions: Questions) -> int | None:
        if (request := questions.get(side)) is None:
            return None
        deadline = time.monotonic() + self._timeout_s
        async with self._windows[side]:
            if self._given_up(side) or (left_s := deadline - time.monotonic()) <= 0:
                return None
            await self._connection.send(request, left_s)
        counted = read_token_count(request.response_body) if request.status == 200 else None
        self._misses_in_a_row[side] = self._misses_in_a_row[side] + 1 if counted is None else 0
        return counted

    def _given_up(self, side: Side) -> bool:
        return self._connection.abandoned or self._misses_in_a_row[side] >= MISSES_ALLOWED
