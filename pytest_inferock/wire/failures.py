"""How a call failed, and whether it was the provider that said so."""

import re

from msgspec import UNSET
from msgspec.structs import replace

from pytest_inferock.core.text import duration
from pytest_inferock.records.call import Failure
from pytest_inferock.records.exchange import Exchange
from pytest_inferock.wire.dialect import Marks
from pytest_inferock.wire.error_body import (
    LONGEST_MESSAGE,
    ErrorBody,
    WireError,
    as_error,
    error_body_of,
    is_status,
)
from pytest_inferock.wire.error_kinds import BEDROCK_EXCEPTIONS, classify, status_of
from pytest_inferock.wire.error_words import described

_FRAMING = frozenset({"content-length", "transfer-encoding"})
_NOT_ITS_OWN = ", with no sign that the provider's API sent it"


# A transport's message can quote a URL or a body, so only these words of it are kept.
_CAUSE = re.compile(
    r"connection refused|connection reset|certificate verify failed|name or service not known|name resolution"
    r"|network is unreachable",
    re.IGNORECASE,
)


def failure_of(exchange: Exchange, marks: Marks) -> Failure | None:
    """The failure that the status or the transport shows. One inside a 200 is in `read_reply(...).failure`."""
    status = exchange.status
    if status is not None and not 200 <= status < 300:
        return _rejection(exchange, marks, status)
    match exchange.ending:
        case "never_connected":
            failure = Failure("unknown", "unreachable", "Could not connect")
        case "timeout":
            failure = Failure("unknown", "timeout", "Timed out")
        case "broken":
            failure = Failure("unknown", "connection", "The connection broke")
        case "abandoned" if exchange.timing and exchange.timing.silent_ms > 0:
            message = f"The client gave up after {duration(exchange.timing.silent_ms)} of silence"
            failure = Failure("unknown", "timeout", message)
        case _:
            return None
    cause = _CAUSE.search(exchange.error or "")
    return described(exchange, failure, WireError(exchange.error), cause[0].lower() if cause else None)


def failure_inside(exchange: Exchange, marks: Marks, error: WireError, *, began: bool) -> Failure:
    """An error that came with status 200. `began` if it is in a stream, or in a reply of the API's shape."""
    failure = classify(status_of(error), error, "Error in the reply")
    if not began:
        failure = _attributed(exchange, marks, failure, _body_of(exchange, marks)[0])
    elif failure.owner == "provider" and not marks.on_own_host:
        # A gateway can add its own error to a stream. The headers came earlier, so they vouch only for a named one.
        body = ErrorBody(type="error", error=error)
        failure = _attributed(exchange, marks, failure, body) if error.names or error.code else _disowned(failure)
    return described(exchange, failure, error)


def unfinished(exchange: Exchange, body: bytes) -> Failure:
    """A stream with no end marker, on a connection that did not seem to break."""
    failure = Failure("provider", "connection", "The stream closed before its end marker")
    headers = exchange.response_headers
    # With no framing, a connection that was lost looks like a body that ended.
    unframed = headers.get("connection", "").lower() == "close" and _FRAMING.isdisjoint(headers)
    page_follows = body.rstrip()[-LONGEST_MESSAGE:].rpartition(b"\n")[2].lstrip().startswith(b"<")
    return _disowned(failure) if unframed or page_follows else failure


def unreadable(exchange: Exchange, marks: Marks, body: bytes) -> Failure:
    """A 200 that holds no reply, such as a Wi-Fi portal's page."""
    message = "The reply is not this API's JSON" if body.strip() else "The reply has no body"
    failure = _attributed(exchange, marks, Failure("provider", "unreadable", message), ErrorBody())
    return described(exchange, failure, WireError(_start_of(body)))


def _rejection(exchange: Exchange, marks: Marks, status: int) -> Failure:
    parsed, body = _body_of(exchange, marks)
    error = as_error(parsed.error) or WireError(_start_of(body))
    failure = classify(status, error, f"HTTP {status}")
    if failure.owner == "customer" and not (
        isinstance(parsed.error, WireError) or _has_header(exchange, marks.request_id)
    ):
        # A page says nothing about the key or the account, even when it is the provider's edge that sends it.
        failure = _disowned(failure)
        if failure.kind in ("bad_key", "no_credit"):
            failure = replace(failure, kind="unreadable" if body else "bad_request")
    elif failure.kind == "timeout" and "x-server-timeout" in exchange.request_headers:
        # google-genai sends the caller's own timeout, and the server then gives up when that has passed.
        failure = replace(failure, owner="unknown")
    return described(exchange, _attributed(exchange, marks, failure, parsed), error)


def _attributed(exchange: Exchange, marks: Marks, failure: Failure, body: ErrorBody) -> Failure:
    """It stays the provider's only if the reply is recognisably the provider's own."""
    marked = _has_header(exchange, marks.request_id) or (marks.on_own_host and _has_header(exchange, marks.edge))
    if failure.owner != "provider" or marked or _has_error_shape(exchange, marks, body):
        return failure
    return _disowned(failure)


def _disowned(failure: Failure) -> Failure:
    return replace(failure, owner="unknown", message=failure.message + _NOT_ITS_OWN)


def _has_error_shape(exchange: Exchange, marks: Marks, body: ErrorBody) -> bool:
    error = body.error
    if not isinstance(error, WireError):
        return False
    if body.type == "error" and exchange.route == "anthropic_messages":
        return bool(error.type)
    if (error.type or "").lower() in BEDROCK_EXCEPTIONS:
        return True
    # A bare code and message is what any gateway might send.
    coded = isinstance(error.code, int) and not error.type
    match marks.error_shape:
        case "openai":
            # Gateways that copy this shape put the HTTP status in `code`.
            named = bool(error.type) and not is_status(error.code)
            return named and (error.param is not UNSET or error.type == "server_error")
        case "google":
            return coded and (marks.on_own_host or str(error.status).isupper())
        case "openrouter":
            return coded and (marks.on_own_host or bool(error.metadata or error.availability))
        case None:
            return marks.on_own_host and bool(error.type)
    return False


def _has_header(exchange: Exchange, starts: dict[str, str]) -> bool:
    headers = exchange.response_headers
    return any(name in headers and headers[name].startswith(start) for name, start in starts.items())


def _body_of(exchange: Exchange, marks: Marks) -> tuple[ErrorBody, bytes]:
    parsed, body = error_body_of(exchange)
    named = exchange.response_headers.get("x-amzn-errortype", "").partition(":")[0]
    # Before a provider with an error shape of its own, this is what a gateway sends.
    if marks.error_shape is None and not isinstance(parsed.error, WireError):
        words = parsed.error or parsed.message or parsed.detail
        if named or (words and marks.on_own_host):
            parsed.error = WireError(str(words) if words else None, named or parsed.type, parsed.original_status)
    return parsed, body


def _start_of(body: bytes) -> str:
    return body[:LONGEST_MESSAGE].decode(errors="replace").strip()
