"""Tells which requests are attempts of one SDK call.

Only requests with the same content and client are ever joined, and only on the client's own word: an id that it gave
the call, or its count of retries. google-genai gives neither, so there a request that repeats a failed one within the
SDK's back-off is its retry. Any other client's requests stay apart, with their attempt unknown.
"""

import re
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from pytest_inferock.grading.detectors.identity import retry_count
from pytest_inferock.providers.access import keys_in
from pytest_inferock.records.call import Timing
from pytest_inferock.records.exchange import Exchange

CALL_ID_HEADERS = ("idempotency-key", "x-idempotency-key", "x-client-request-id", "amz-sdk-invocation-id")
_TIMEOUT_HEADERS = ("x-stainless-read-timeout", "x-stainless-timeout")
# The same on every attempt of one client.
_CLIENT_HEADERS = (
    *("user-agent", "x-forwarded-for", "openai-organization", "openai-project"),
    *(f"x-stainless-{name}" for name in ("lang", "package-version", "os", "arch", "runtime-version", "async")),
)
# The SDKs hang up at these, so a stream that holds one was delivered, however its connection ended.
_END_MARKERS = (b"data: [DONE]", b'"message_stop"', b'"response.completed"', b'"response.incomplete"')

# A counted retry may have obeyed a long retry-after. With no advice, those SDKs wait 8 s at most.
_LONGEST_WAIT_S = 900
_LONGEST_BACK_OFF_S = 10
# google-genai waits 1 s, doubling up to a minute, unless told otherwise. A repeat with no wait at all is a rerun.
_GENAI_SHORTEST_WAIT_S = 0.009
_GENAI_FIRST_WAIT_S = 5
# On aiohttp it also retries a lost connection once, unasked, after 1 to 10 s.
_GENAI_RECONNECT_S = 11
_GENAI_LONGEST_WAIT_S = 65

_MOST_REQUESTS = 10_000
_MOST_IDENTICAL = 256


class _Attempt(NamedTuple):
    operation_id: str
    number: int
    # By the wall clock.
    started_at: float | None = None
    elapsed_s: float = 0
    skew_ms: int = 0
    answered: bool = True
    whole: bool = False


class _Recent:
    """The latest attempts, by request. The oldest are forgotten."""

    def __init__(self, per_request: int) -> None:
        self._per_request = per_request
        self._attempts: OrderedDict[int, list[_Attempt]] = OrderedDict()
        self._size = 0

    def add(self, key: int, attempt: _Attempt) -> None:
        attempts = self._attempts.pop(key, [])
        self._attempts[key] = kept = [*attempts, attempt][-self._per_request :]
        self._size += len(kept) - len(attempts)
        while self._size > _MOST_REQUESTS:
            self._size -= len(self._attempts.popitem(last=False)[1])

    def take(self, key: int, fits: Callable[[_Attempt], bool]) -> _Attempt | None:
        """The latest that fits: an earlier one was more likely given up. Each has one retry at most."""
        attempts = self._attempts.get(key, [])
        found = next(filter(fits, reversed(attempts)), None)
        if found:
            attempts.remove(found)
            self._size -= 1
            if not attempts:
                del self._attempts[key]
        return found


class Operations:
    """Safe to call from any thread. Call `begin` before a request is sent, and `end` before its client can retry."""

    def __init__(self) -> None:
        # The garbage collector ends a dropped stream at any point, even while its thread is in here.
        self._mutex = threading.RLock()
        self._named = _Recent(1)
        self._failed = _Recent(_MOST_IDENTICAL)
        # Apart, so that a flood of good calls cannot push out a failure that waits for its retry.
        self._answered = _Recent(1)

    def begin(self, exchange: Exchange) -> None:
        """Set `operation_id` and `attempt` on its origin. An origin that already names its operation is left alone."""
        origin = exchange.origin
        if origin.operation_id or exchange.route is None:
            return
        retries = retry_count(exchange)
        with self._mutex:
            if call_id := _call_id(exchange):
                key = hash((_content(exchange), call_id))
                before = self._named.take(key, lambda _: True)
                origin.operation_id = before.operation_id if before else origin.id
                origin.attempt = before.number + 1 if before else retries or _amazon_retries(exchange)
                self._named.add(key, _Attempt(origin.operation_id, origin.attempt))
            elif retries is not None:
                before = self._counted_before(exchange, retries) if retries else None
                origin.operation_id, origin.attempt = before.operation_id if before else None, retries
            elif _is_genai(exchange) and exchange.started_at:
                before = self._failed.take(_content(exchange), lambda failed: _genai_would_retry(failed, exchange))
                origin.operation_id, origin.attempt = (before.operation_id, before.number + 1) if before else (None, 0)

    def end(self, exchange: Exchange) -> None:
        """Note how it ended, for the retry that may follow."""
        origin = exchange.origin
        if origin.attempt is None or exchange.route is None or _call_id(exchange):
            return
        counted = retry_count(exchange) is not None
        failed = _may_be_retried(exchange, counted)
        if failed:
            origin.operation_id = origin.operation_id or origin.id
        if failed or counted:
            timing = exchange.timing or Timing(0)
            attempt = _Attempt(
                origin.operation_id or origin.id,
                origin.attempt,
                exchange.started_at.timestamp() if exchange.started_at else None,
                timing.elapsed_ms / 1000,
                exchange.skew_ms,
                answered=exchange.status is not None,
                whole=not failed and _arrived_whole(exchange),
            )
            with self._mutex:
                (self._failed if failed else self._answered).add(_content(exchange), attempt)

    def _counted_before(self, exchange: Exchange, retries: int) -> _Attempt | None:
        def failed_before(attempt: _Attempt) -> bool:
            waited = _waited(attempt, exchange)
            return attempt.number == retries - 1 and (waited is None or waited <= _LONGEST_WAIT_S)

        def answered_just_before(attempt: _Attempt) -> bool:
            waited = _waited(attempt, exchange)
            if attempt.number != retries - 1 or waited is None or abs(waited) > _LONGEST_BACK_OFF_S:
                return False
            return not attempt.whole or _may_have_given_up(exchange, waited + attempt.elapsed_s)

        key = _content(exchange)
        return self._failed.take(key, failed_before) or self._answered.take(key, answered_just_before)


def _content(exchange: Exchange) -> int:
    origin = exchange.origin
    client = *map(exchange.request_headers.get, _CLIENT_HEADERS), *keys_in(exchange.request_headers)
    body = (large.size, large.checksum) if (large := exchange.large_body) else exchange.request_body
    return hash((exchange.provider, exchange.url, body, origin.task, origin.mocked, client))


def _may_have_given_up(retry: Exchange, after_s: float) -> bool:
    """Whether a reply that the provider finished can be this client's own, missed and so billed twice.

    It may as well be another's. So the client must name itself, and any timeout that it states must have passed.
    """
    headers = retry.request_headers
    try:
        timeout_s = float(next(filter(None, map(headers.get, _TIMEOUT_HEADERS)), 0))
    except ValueError:
        return False
    return "user-agent" in headers and after_s >= timeout_s


def _arrived_whole(exchange: Exchange) -> bool:
    return exchange.ending in ("complete", "too_large") or any(end in exchange.response_body for end in _END_MARKERS)


def _call_id(exchange: Exchange) -> str | None:
    return next(filter(None, map(exchange.request_headers.get, CALL_ID_HEADERS)), None)


def _amazon_retries(exchange: Exchange) -> int:
    """botocore counts attempts from 1."""
    found = re.search(r"\battempt=([1-9]\d{0,4})\b", exchange.request_headers.get("amz-sdk-request", ""))
    return int(found[1]) - 1 if found else 0


def _is_genai(exchange: Exchange) -> bool:
    headers = exchange.request_headers
    return "google-genai-sdk" in (headers.get("x-goog-api-client") or headers.get("user-agent", ""))


def _may_be_retried(exchange: Exchange, counted: bool) -> bool:
    status = exchange.status
    if counted:
        # x-should-retry can make these SDKs retry any error.
        if status is None or status >= 400:
            return True
        if exchange.ending == "timeout" or (exchange.timing and exchange.timing.silent_ms):
            return not _arrived_whole(exchange)
        # They close each stream at its end marker, so a closed one is the last that a retry is matched with.
        streamed = "event-stream" in exchange.response_headers.get("content-type", "")
        return not streamed and exchange.ending not in ("complete", "too_large")
    return status is None or status in (408, 429) or status >= 500


def _genai_would_retry(failed: _Attempt, exchange: Exchange) -> bool:
    waited = _waited(failed, exchange)
    longest = min(_GENAI_FIRST_WAIT_S << min(failed.number, 8), _GENAI_LONGEST_WAIT_S)
    if not failed.answered:
        longest = max(longest, _GENAI_RECONNECT_S)
    return waited is not None and _GENAI_SHORTEST_WAIT_S <= waited <= longest


def _waited(before: _Attempt, exchange: Exchange) -> float | None:
    """Seconds from the end of one attempt to the start of the next, less any step of the wall clock between them."""
    if before.started_at is None or exchange.started_at is None:
        return None
    step_s = (exchange.skew_ms - before.skew_ms) / 1000
    return exchange.started_at.timestamp() - step_s - before.started_at - before.elapsed_s
