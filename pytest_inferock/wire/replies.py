"""From an exchange to a Reply: how the call ended, whatever the route."""

import re
from collections.abc import Iterator

import msgspec

from pytest_inferock.records.call import Failure
from pytest_inferock.records.exchange import Exchange
from pytest_inferock.records.reply import Choice, Reply
from pytest_inferock.wire.bedrock.metering import with_headers
from pytest_inferock.wire.dates import real_date
from pytest_inferock.wire.errors import TOO_LARGE, Corrupt, OverLimit
from pytest_inferock.wire.events import events_of
from pytest_inferock.wire.failures import failure_inside, failure_of, unfinished, unreadable
from pytest_inferock.wire.reading import Reading
from pytest_inferock.wire.shapes import NotAnObject

MAX_UNPARSED_EVENTS = 20_000

_USAGE_FIELDS = {"usage", "usage_metadata"}
# A surprise in one of these says nothing about the output.
_ENVELOPE_FIELDS = _USAGE_FIELDS | {
    *("id", "response_id", "model", "model_version", "created", "created_at", "service_tier"),
    *("provider", "openrouter_metadata", "tool_usage", "grounding_metadata", "trace", "performance_config"),
}
_CACHE_STATUS_HEADERS = ("x-openrouter-cache-status", "cf-aig-cache-status", "helicone-cache")
_LONGEST_NAME = 200
# Such as "Google AI Studio" or "Weights & Biases".
_HOST_NAME = re.compile(r"[\w.&()/-]+(?: [\w.&()/-]+){0,2}", re.ASCII)
_PLACEHOLDER = re.compile(
    r"(?:[a-z]+[-_])*(?:id|test|(?:abc)?123(?:4567890?|456|45)?|([0x])(?:\1|-)*)"
    # Ollama draws its ids from a thousand numbers.
    r"|chatcmpl-\d{1,3}"
)
# Apart, because `re` skips ahead only to plain characters.
_SCRUBBED = re.compile(r"redacted|filtered|scrubbed|sanitized|normalized|placeholder|\.\.\.")
_FAKED = re.compile(r"[-_](?:masked|removed|dummy|fake|mock|stub|example)[-_]")
_NEVER_IN_AN_ID = re.compile(r"[<>\[\]{}*\s]")


def reply_of(exchange: Exchange, reading: Reading) -> Reply:
    headers = reading.headers = exchange.response_headers
    try:
        reply = _read(exchange, reading)
    except OverLimit as limit:
        reply = Reply(outcome="ungraded", ungraded_reason=str(limit))
    reply.model = _name(reading.model)
    reply.served_host = _name(reading.served_host) if _HOST_NAME.fullmatch(reading.served_host or "") else None
    reply.response_id = real_id(reading.response_id or headers.get("x-generation-id"))
    reply.request_id = real_id(
        headers.get("x-request-id") or headers.get("request-id") or headers.get("x-amzn-requestid")
    )
    reply.cache_hit = any(headers[name].upper() == "HIT" for name in _CACHE_STATUS_HEADERS if name in headers)
    reply.date = real_date(reading.created) or real_date(headers.get("date"))
    return reply


def _read(exchange: Exchange, reading: Reading) -> Reply:
    failure, status = failure_of(exchange, reading.dialect.marks), exchange.status
    if status is not None and not 200 <= status < 300:
        return Reply(outcome="failed", failure=failure)
    if exchange.ending == "too_large":
        raise OverLimit(TOO_LARGE)
    if status is None and exchange.ending == "complete":
        return Reply(outcome="ungraded", ungraded_reason="no reply was recorded")

    body = reading.body_of(exchange)
    events = events_of(body)
    try:
        reply = _from_body(exchange, body, reading) if events is None else _from_stream(exchange, body, events, reading)
    except Corrupt:
        # Anything on the way may have changed the bytes, a recorder included.
        damaged = Failure("unknown", "unreadable", "A frame of the stream is damaged")
        reply = Reply(outcome="cut", failure=damaged, streamed=True)
    if reply.outcome == "cut" and not (reading.recognised or reading.error):
        # Nothing of this API arrived, so it is the provider's only by its headers.
        foreign = unreadable(exchange, reading.dialect.marks, body)
        if not reading.request.stream:
            reply = Reply(outcome="failed", failure=foreign)
        elif foreign.owner != "provider":
            reply.failure = foreign
    if reply.outcome in ("failed", "cut") and not reply.error_in_body:
        # Where the transport explains what is missing, the body is not to blame.
        if failure:
            reply.failure = failure
        elif exchange.ending == "abandoned":
            reply.outcome, reply.failure = "abandoned", None
    if reading.recognised:
        _add_content(reply, reading)
    return reply


def _from_body(exchange: Exchange, body: bytes, reading: Reading) -> Reply:
    try:
        reading.take_body(body)
    except NotAnObject:
        return Reply(outcome="failed", failure=unreadable(exchange, reading.dialect.marks, body))
    if reading.error:
        failure = failure_inside(exchange, reading.dialect.marks, reading.error, began=reading.recognised)
        # A portal's error is not the provider's, whose rules would make the call free.
        return Reply(outcome="failed", failure=failure, error_in_body=reading.recognised or failure.owner != "unknown")
    if not reading.recognised:
        if _skipped_output(reading):
            return Reply(outcome="ungraded", ungraded_reason="the reply has a shape that we do not know")
        return Reply(outcome="failed", failure=unreadable(exchange, reading.dialect.marks, body))
    return Reply(outcome="queued" if reading.queued else "abandoned" if reading.cancelled else "delivered")


def _from_stream(exchange: Exchange, body: bytes, events: Iterator[bytes], reading: Reading) -> Reply:
    garbled = garbled_last = False
    unparsed = 0
    for data in events:
        try:
            reading.take_event(data)
            garbled_last = False
        except NotAnObject:
            # Gateways send keep-alives that are not JSON.
            garbled_last = data.startswith(b"{")
            garbled |= garbled_last
            if (unparsed := unparsed + 1) > MAX_UNPARSED_EVENTS:
                raise OverLimit(
                    f"a stream is over the limit of {MAX_UNPARSED_EVENTS:,} events that are not JSON"
                ) from None
        if reading.ended:
            break
    if reading.error:
        failure = failure_inside(exchange, reading.dialect.marks, reading.error, began=True)
        return Reply(outcome="cut", failure=failure, error_in_body=True, streamed=True)
    if garbled and not garbled_last:
        failure = Failure("provider", "unreadable", "An event in the stream is not valid JSON")
        return Reply(outcome="cut", failure=failure, streamed=True)
    intact = exchange.ending not in ("broken", "timeout")
    if reading.ended or (reading.nothing_is_missing() and intact):
        return Reply(outcome="abandoned" if reading.cancelled else "delivered", streamed=True)
    if intact and _skipped_output(reading):
        # The end marker may be in what we could not read.
        return Reply(outcome="ungraded", ungraded_reason="the stream has a shape that we do not know")
    return Reply(outcome="cut", failure=unfinished(exchange, body), streamed=True)


def _skipped_output(reading: Reading) -> bool:
    return any(_ENVELOPE_FIELDS.isdisjoint(path) for path in reading.skipped)


def _add_content(reply: Reply, reading: Reading) -> None:
    if reply.outcome == "ungraded":
        return
    delivered, opaque = reply.outcome == "delivered", _skipped_output(reading)
    reply.choices = tuple(reading.choices() or [Choice()] * delivered)
    reply.billing = with_headers(reading.billing(), reading.headers)
    # The caller's own guardrail can answer before any model runs. Its words are then no output, and nothing is due.
    blocked = any(choice.finish == "customer" for choice in reply.choices) and not (
        reply.billing and any(part.input or part.output for part in reply.billing.parts)
    )
    for choice in reply.choices:
        if blocked:
            choice.text, choice.answer, choice.opaque = "", "", False
        if opaque:
            # What we skipped may have been a call's name or arguments.
            choice.opaque, choice.tool_calls = True, ()
        if reading.request.prewarm and choice.finish != "refusal":
            choice.finish = "customer"
    reply.usage_due = delivered and reading.request.usage_asked and not blocked
    if any(not _USAGE_FIELDS.isdisjoint(path) for path in reading.skipped):
        # A count that we could not read would otherwise pass for zero.
        reply.billing = reply.billing and msgspec.structs.replace(reply.billing, parts=(), stated_total=None)
        reply.usage_due = False
    reply.usage_partial = bool(reply.billing and reply.billing.parts) and reading.usage_is_partial()


def _name(text: str | None) -> str | None:
    return text[:_LONGEST_NAME] if text else None


def real_id(text: str | None) -> str | None:
    """None for a placeholder, which many calls share without being duplicates."""
    if not text or len(text) > _LONGEST_NAME or _NEVER_IN_AN_ID.search(text):
        return None
    lower = text.lower()
    return None if _SCRUBBED.search(lower) or _FAKED.search(f"-{lower}-") or _PLACEHOLDER.fullmatch(lower) else text
