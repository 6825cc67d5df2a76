"""Whether to try a failed call again, and when."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime

from pytest_inferock.records.call import Failure
from pytest_inferock.records.exchange import Exchange
from pytest_inferock.wire.dates import http_date
from pytest_inferock.wire.error_body import (
    WireError,
    as_error,
    error_body_of,
)
from pytest_inferock.wire.events import events_of

# OpenAI's SDK gives up rather than wait longer.
LONGEST_WAIT_S = 120


def retry_advice(exchange: Exchange, failure: Failure | None) -> tuple[bool, float | None]:
    """Whether the official SDKs would try again, and after how many seconds if the provider said.

    Unlike them, it never retries when the credit has run out, and it waits out OpenRouter's temporary 402.
    """
    if failure is None or failure.kind == "no_credit" or exchange.ending == "abandoned":
        return False, None
    headers, status = exchange.response_headers, exchange.status
    if status is None:
        return True, None
    told = headers.get("x-should-retry")
    if 200 <= status < 300:
        began = "event-stream" in headers.get("content-type", "") or events_of(exchange.response_body) is not None
        return not began and told != "false", None
    passing = status in (408, 409, 429) or status >= 500 or failure.kind == "rate_limit"
    if told == "false" or not (told == "true" or passing):
        return False, None
    wait = _wait_asked(exchange)
    return wait is None or wait <= LONGEST_WAIT_S, wait


def _wait_asked(exchange: Exchange) -> float | None:
    error = as_error(error_body_of(exchange)[0].error) or WireError()
    return wait_asked(exchange.response_headers, *(detail.retry_delay or "" for detail in error.all_details))


def wait_asked(headers: Mapping[str, str], *delays: str) -> float | None:
    """In seconds. `delays` are those of the reply's body, such as "30s"."""
    hints = [(headers.get("retry-after-ms"), 1000), (headers.get("retry-after"), 1)]
    hints += [(delay.removesuffix("s"), 1) for delay in delays]
    for text, per_second in hints:
        try:
            seconds = float(text or "") / per_second
        except ValueError:
            when = http_date(text)
            seconds = (when - datetime.now(UTC)).total_seconds() if when else -1
        if math.isfinite(seconds) and seconds >= 0:
            return seconds
    return None
