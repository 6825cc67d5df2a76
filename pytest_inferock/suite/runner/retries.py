"""Whether an operation is tried again, and after how long."""

import random
from dataclasses import dataclass

from pytest_inferock.records.call import Call
from pytest_inferock.records.exchange import Exchange
from pytest_inferock.wire.retrying import LONGEST_WAIT_S, retry_advice

# As in the official SDKs.
MAX_RETRIES = 2
FIRST_BACKOFF_S = 0.5

# A rate limit is not a fault, and most are per minute: these outlast one.
MAX_RATE_LIMIT_RETRIES = 7
RATE_LIMIT_PATIENCE_S = 60.0
_SHORTEST_RATE_LIMIT_WAIT_S = 0.05


def is_rate_limited(call: Call) -> bool:
    return call.failure is not None and call.failure.kind == "rate_limit"


@dataclass
class Retries:
    """One operation's allowance."""

    failures: int = 0
    refusals: int = 0
    waited_s: float = 0.0

    def wait_after(self, exchange: Exchange, call: Call) -> float | None:
        """Seconds until the next attempt, or None if this one was the last."""
        if call.outcome != "failed":
            return None
        retry, asked_s = retry_advice(exchange, call.failure)
        if not retry:
            return None
        return self._after_refusal(asked_s) if is_rate_limited(call) else self._after_failure(asked_s)

    def _after_failure(self, asked_s: float | None) -> float | None:
        self.failures += 1
        if self.failures > MAX_RETRIES:
            return None
        return FIRST_BACKOFF_S * 2.0 ** (self.failures - 1) * random.uniform(0.75, 1) if asked_s is None else asked_s

    def _after_refusal(self, asked_s: float | None) -> float | None:
        self.refusals += 1
        out_of_patience = self.refusals > MAX_RETRIES and self.waited_s >= RATE_LIMIT_PATIENCE_S
        if out_of_patience or self.refusals > MAX_RATE_LIMIT_RETRIES:
            return None
        if asked_s is None:
            wait_s = FIRST_BACKOFF_S * 2.0 ** (self.refusals - 1)
        else:
            # Being refused again shows that the provider's own figure was too short.
            wait_s = min(max(asked_s, _SHORTEST_RATE_LIMIT_WAIT_S) * self.refusals, LONGEST_WAIT_S)
        self.waited_s += wait_s
        return wait_s
