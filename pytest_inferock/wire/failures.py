"""Whose fault a failed call is, what may be kept of it, and whether to try it again."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import unquote

from msgspec import UNSET, UnsetType, field
from msgspec.structs import replace

from pytest_inferock.core.secrets import redact
from pytest_inferock.core.text import duration, excerpt
from pytest_inferock.records.call import Failure
from pytest_inferock.records.exchange import Exchange
from pytest_inferock.records.signal import Liability
from pytest_inferock.wire.bodies import decoded
from pytest_inferock.wire.dialect import Marks
from pytest_inferock.wire.errors import Corrupt, OverLimit
from pytest_inferock.wire.events import events_of
from pytest_inferock.wire.shapes import NotAnObject, Shape, parse

# OpenAI's SDK gives up rather than wait longer.
LONGEST_WAIT_S = 120
_LONGEST_MESSAGE = 2_000
_MOST_NAMES = 8
_FRAMING = frozenset({"content-length", "transfer-encoding"})
_NOT_ITS_OWN = ", with no sign that the provider's API sent it"


class _Violation(Shape, rename="camel"):
    quota_id: str | None = None


class _Detail(Shape, rename={"retry_delay": "retryDelay"}):
    # Anthropic's.
    error_code: str | None = None
    # Gemini's.
    reason: str | None = None
    retry_delay: str | None = None
    violations: list[_Violation] | None = None


class _Upstream(Shape):
    error_type: str | None = None
    provider_code: int | str | None = None
    provider_name: str | None = None
    reason: str | None = None
    reasons: list[str] | None = None


class _Availability(Shape):
    code: str | None = None


class WireError(Shape):
    """The error object of any provider."""

    message: str | None = None
    type: str | None = None
    code: int | str | None = None
    status: int | str | None = None
    details: list[_Detail] | _Detail | None = None
    metadata: _Upstream | None = None
    availability: _Availability | None = None
    # OpenAI always sends it, if only as null.
    param: str | UnsetType | None = UNSET

    @property
    def all_details(self) -> list[_Detail]:
        return [self.details] if isinstance(self.details, _Detail) else self.details or []

    @property
    def names(self) -> list[str]:
        """Every name that it gives the error, the most exact first."""
        names: list[int | str | None] = [detail.error_code or detail.reason for detail in self.all_details]
        upstream = self.metadata or _Upstream()
        names += [upstream.reason, (self.availability or _Availability()).code]
        names += [upstream.error_type, self.code, self.type, self.status]
        return [name for name in names if name and isinstance(name, str) and not name.isdecimal()]


def as_error(error: WireError | str | None) -> WireError | None:
    """Gateways and local servers send a bare string. An empty value is no error."""
    if isinstance(error, str):
        return WireError(message=error) if error else None
    return None if error == WireError() else error


class _ErrorBody(Shape):
    type: str | None = None
    error: WireError | str | None = None
    # Bedrock's error, and some compatible hosts', is the body itself.
    message: str | None = None
    detail: Any = None
    original_status: int | None = field(default=None, name="originalStatusCode")


_NO_CREDIT_NAMES = re.compile(
    r"insufficient_(quota|credits|funds)|credit_balance|billing_|payment_required|(spend|usage|budget)_limit"
)
# Where a provider has no code for it: Anthropic's 400, Gemini's 429 and OpenRouter's 403.
_NO_CREDIT_WORDS = re.compile(
    r"credit balance is too low|specified (workspace )?api usage limits|credits are depleted|spend(ing)? cap"
    r"|key limit exceeded"
)
_BAD_KEY_NAMES = re.compile(r"api_key_invalid|invalid_api_key|authenticat")
_NO_CAPACITY = re.compile(r"resource[ _]unavailable|capacity_exhausted")
# OpenRouter's 402 while other calls hold the balance. It clears by itself.
_BUDGET_IN_FLIGHT = "in_flight_budget_exhausted"
# The status that an error inside a reply would have had on its own, by its name. Any other is the provider's.
_STATUS_BY_NAME = (
    (re.compile(r"overloaded|server_error|^api_error|unavailable|^internal"), 500),
    (re.compile(r"timeout|deadline"), 504),
    (re.compile(r"rate_limit|ramp_limit|slow_down|resource_exhausted|too_many_requests"), 429),
    (re.compile(r"permission"), 403),
    (re.compile(r"invalid|unsupported|image|not_found|too_l(arge|ong)|_exceeded|mismatch|policy|precondition"), 400),
)
# Bedrock's exceptions, by the status that means the same elsewhere. It sends a model's own failure as a 4xx.
_EXCEPTIONS = {
    "validationexception": 400,
    "throttlingexception": 429,
    "servicequotaexceededexception": 429,
    "modelnotreadyexception": 408,
    "modeltimeoutexception": 504,
    "modelerrorexception": 500,
    "modelstreamerrorexception": 500,
    "internalserverexception": 500,
    "serviceunavailableexception": 503,
}
_ACCOUNT = re.compile(r"(?<=:)\d{12}(?=:)")

_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z_.-]{1,63}")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# What errors' names are made of. A prompt may hold these words too, and that makes no name an echo of it.
_ERROR_WORD = re.compile(
    r"access|api|argument|auth(entication)?|bad|balance|billing|budget|capacity|content|context|credits?|deadline"
    r"|denied|down|enforced|error|exceeded|exception|exhausted|failed|filter|flight|for|format|found|gateway|image|in"
    r"|insufficient|internal|invalid|is|json|key|large|length|limit(ed)?|long|many|max|missing|model|not|of|output"
    r"|overloaded|parameter|payment|permission|policy|precondition|prompt|provider|quota|ramp|rate|reached|requests?"
    r"|required|resource|response|schema|server|service|slow|spend|timeout|tokens?|too|tool|type|unauthenticated"
    r"|unavailable|unknown|unsupported|usage|value|violation|validation|throttling|stream|ready"
    r"|above|account|below|country|deactivated|empty|encrypted|hard|integer|min|organization|project|region|string"
    r"|territory|array|decimal|active|mismatch|deployment|file|url|parse|function|call|use|generation"
)
_ESCAPED_ASCII = re.compile(r"\\+u00([0-7][0-9a-f])|&#x([0-7][0-9a-f]);|&#(\d{2,3});", re.IGNORECASE)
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
    return _described(exchange, failure, WireError(exchange.error), cause[0].lower() if cause else None)


def failure_inside(exchange: Exchange, marks: Marks, error: WireError, *, began: bool) -> Failure:
    """An error that came with status 200. `began` if it is in a stream, or in a reply of the API's shape."""
    if _is_status(error.code) and int(str(error.code)) >= 400:
        status = int(str(error.code))
    else:
        names = [name.lower() for name in error.names]
        status = next((code for name in names for pattern, code in _STATUS_BY_NAME if pattern.search(name)), 500)
    failure = _classify(status, error, "Error in the reply")
    if not began:
        failure = _attributed(exchange, marks, failure, _body_of(exchange, marks)[0])
    elif failure.owner == "provider" and not marks.on_own_host:
        # A gateway can add its own error to a stream. The headers came earlier, so they vouch only for a named one.
        body = _ErrorBody(type="error", error=error)
        failure = _attributed(exchange, marks, failure, body) if error.names or error.code else _disowned(failure)
    return _described(exchange, failure, error)


def unfinished(exchange: Exchange, body: bytes) -> Failure:
    """A stream with no end marker, on a connection that did not seem to break."""
    failure = Failure("provider", "connection", "The stream closed before its end marker")
    headers = exchange.response_headers
    # With no framing, a connection that was lost looks like a body that ended.
    unframed = headers.get("connection", "").lower() == "close" and _FRAMING.isdisjoint(headers)
    page_follows = body.rstrip()[-_LONGEST_MESSAGE:].rpartition(b"\n")[2].lstrip().startswith(b"<")
    return _disowned(failure) if unframed or page_follows else failure


def unreadable(exchange: Exchange, marks: Marks, body: bytes) -> Failure:
    """A 200 that holds no reply, such as a Wi-Fi portal's page."""
    message = "The reply is not this API's JSON" if body.strip() else "The reply has no body"
    failure = _attributed(exchange, marks, Failure("provider", "unreadable", message), _ErrorBody())
    return _described(exchange, failure, WireError(_start_of(body)))


def _rejection(exchange: Exchange, marks: Marks, status: int) -> Failure:
    parsed, body = _body_of(exchange, marks)
    error = as_error(parsed.error) or WireError(_start_of(body))
    failure = _classify(status, error, f"HTTP {status}")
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
    return _described(exchange, _attributed(exchange, marks, failure, parsed), error)


def _classify(status: int, error: WireError, message: str) -> Failure:
    """As if the provider itself had said it."""
    names = " ".join(error.names).lower()
    words = (error.message or "")[:_LONGEST_MESSAGE].lower()
    upstream = error.metadata or _Upstream()
    if meant := _EXCEPTIONS.get((error.type or "").lower()):
        # A model that turned the request down has not failed.
        status = error.code if error.code in (400, 413, 422, 429) and isinstance(error.code, int) else meant

    if _BUDGET_IN_FLIGHT in names:
        return Failure("customer", "rate_limit", message)
    if status == 402 or _NO_CREDIT_NAMES.search(names) or _out_for_the_day(error):
        return Failure("customer", "no_credit", message)
    if status < 500 and _NO_CREDIT_WORDS.search(words):
        return Failure("customer", "no_credit", message)
    if status == 401 or _BAD_KEY_NAMES.search(names) or (status == 403 and not upstream.reasons):
        return Failure("customer", "bad_key", message)
    if status == 429:
        if upstream.provider_code or _NO_CAPACITY.search(f"{names} {words}"):
            return Failure("provider", "rate_limit", message)
        # An upstream's limit with no code may be a free model's shared one, or that of the caller's own key.
        return Failure("unknown" if upstream.provider_name else "customer", "rate_limit", message)
    if status == 408:
        return Failure("unknown", "timeout", message)
    if status >= 500:
        # OpenRouter says this both of a pin that no host can meet and of a pinned host that is down.
        owner: Liability = "unknown" if "routing requirements" in words else "provider"
        return Failure(owner, "timeout" if status == 504 else "server", message)
    return Failure("customer" if status >= 400 else "unknown", "bad_request", message)


def _out_for_the_day(error: WireError) -> bool:
    return any("PerDay" in (quota.quota_id or "") for detail in error.all_details for quota in detail.violations or ())


def _attributed(exchange: Exchange, marks: Marks, failure: Failure, body: _ErrorBody) -> Failure:
    """It stays the provider's only if the reply is recognisably the provider's own."""
    marked = _has_header(exchange, marks.request_id) or (marks.on_own_host and _has_header(exchange, marks.edge))
    if failure.owner != "provider" or marked or _has_error_shape(exchange, marks, body):
        return failure
    return _disowned(failure)


def _disowned(failure: Failure) -> Failure:
    return replace(failure, owner="unknown", message=failure.message + _NOT_ITS_OWN)


def _has_error_shape(exchange: Exchange, marks: Marks, body: _ErrorBody) -> bool:
    error = body.error
    if not isinstance(error, WireError):
        return False
    if body.type == "error" and exchange.route == "anthropic_messages":
        return bool(error.type)
    if (error.type or "").lower() in _EXCEPTIONS:
        return True
    # A bare code and message is what any gateway might send.
    coded = isinstance(error.code, int) and not error.type
    match marks.error_shape:
        case "openai":
            # Gateways that copy this shape put the HTTP status in `code`.
            named = bool(error.type) and not _is_status(error.code)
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


def _is_status(code: int | str | None) -> bool:
    return str(code).isdecimal() and len(str(code)) == 3


def _described(exchange: Exchange, failure: Failure, error: WireError, cause: str | None = None) -> Failure:
    """With the error's type and code. Its words can repeat the prompt, so they are kept only of the suite's own."""
    names = list(dict.fromkeys(name for name in error.names[:_MOST_NAMES] if _may_keep(name, exchange)))
    general = (error.type, error.status, (error.metadata or _Upstream()).error_type)
    kind = next((name for name in general if isinstance(name, str) and name in names), None)
    code = next((name for name in names if name != kind or name == error.code), None)
    if code is None and _is_status(error.code) and str(error.code) != str(exchange.status):
        code = str(error.code)
    message = failure.message
    if shown := ", ".join(dict.fromkeys(filter(None, (kind, code)))):
        message += f" ({shown})"
    if words := (exchange.contract.suite_task and error.message) or cause:
        message = excerpt(f"{message}: {_ACCOUNT.sub('*', words)}", 240)
    return replace(failure, message=message, type=kind, code=code)


def _may_keep(name: str, exchange: Exchange) -> bool:
    """Whether it reads as an error's name, and takes no word from the request."""
    if not _IDENTIFIER.fullmatch(name) or redact(name) != name:
        return False
    words = [word.lower() for word in _WORD.findall(name)]
    new = [word for word in words if not _ERROR_WORD.fullmatch(word)]
    if not new or new == words:
        return not new
    try:
        body = decoded(exchange.request_body, exchange.request_headers, exchange.compressed).decode(errors="replace")
    except OverLimit:
        return False
    sent = _ESCAPED_ASCII.sub(lambda code: chr(int(code[3]) if code[3] else int(code[1] or code[2], 16)), body)
    sent = unquote(sent).lower()
    return not any(word in sent for word in new)


def _body_of(exchange: Exchange, marks: Marks) -> tuple[_ErrorBody, bytes]:
    parsed, body = _parsed_body(exchange)
    named = exchange.response_headers.get("x-amzn-errortype", "").partition(":")[0]
    # Before a provider with an error shape of its own, this is what a gateway sends.
    if marks.error_shape is None and not isinstance(parsed.error, WireError):
        words = parsed.error or parsed.message or parsed.detail
        if named or (words and marks.on_own_host):
            parsed.error = WireError(str(words) if words else None, named or parsed.type, parsed.original_status)
    return parsed, body


def _parsed_body(exchange: Exchange) -> tuple[_ErrorBody, bytes]:
    try:
        body = decoded(exchange.response_body, exchange.response_headers, exchange.compressed)
        try:
            # Gemini's streaming route wraps its error in an array.
            return parse(next(events_of(body) or iter(()), body), _ErrorBody, []), body
        except (NotAnObject, Corrupt):
            return _ErrorBody(), body
    except OverLimit:
        return _ErrorBody(), b""


def _start_of(body: bytes) -> str:
    return body[:_LONGEST_MESSAGE].decode(errors="replace").strip()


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
    error = as_error(_parsed_body(exchange)[0].error) or WireError()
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


def http_date(text: str | None) -> datetime | None:
    try:
        when = parsedate_to_datetime(text or "")
        return when.astimezone(UTC) if when.tzinfo else when.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None
