"""Turns one recorded entry, in any recorder's field names, into an Exchange."""

import re
from base64 import b64decode
from datetime import timedelta
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from pytest_inferock.audit.bodies import cassette_body, har_body, headers_of, json_body, plain
from pytest_inferock.audit.limits import TOO_DEEP, Unreadable, check_body
from pytest_inferock.core.names import Provider, Wire
from pytest_inferock.providers.routes import route_of
from pytest_inferock.recording.operations import CALL_ID_HEADERS
from pytest_inferock.records.call import Timing
from pytest_inferock.records.exchange import Ending, Exchange, Origin
from pytest_inferock.wire.dates import real_date
from pytest_inferock.wire.replies import real_id

_LONGEST_CALL_MS = 10**9
_STATUS_LINE = re.compile(r"-?[0-9]{1,3}\b")
_GO_DURATION = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|h|m|s)")
_MILLISECONDS = {"h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_BROKEN_BY_SERVER = re.compile("CONNECTION_(?:RESET|CLOSED)|INCOMPLETE_CHUNKED|PROTOCOL_ERROR")
# The first mark decides: an OpenAI response holds messages too.
_KIND_OF_REPLY = re.compile(rb'"object":\s*"(chat\.completion(?=[".])|response(?="))|"type":\s*"(message)(?:_start)?"')
_PATH_OF_KIND = {b"chat.completion": "/chat/completions", b"response": "/responses", b"message": "/messages"}


class _Message(Struct, kw_only=True):
    headers: Any = None
    body: Any = None
    # pydantic-ai stores a JSON body as data.
    parsed_body: Any = None
    body_base64: str | None = None

    def plain_body(self, har_content: Any) -> bytes:
        try:
            return check_body(plain(self._stored_body(har_content)))
        except (ValueError, TypeError, KeyError):
            raise Unreadable("a body is not in the encoding that the file names for it") from None
        except RecursionError:
            raise Unreadable(TOO_DEEP) from None

    def _stored_body(self, har_content: Any) -> bytes:
        if self.body_base64:
            return b64decode(self.body_base64)
        if self.parsed_body is not None:
            return json_body(self.parsed_body)
        if isinstance(har_content, dict):
            return har_body(har_content)
        return cassette_body(self.body if har_content is None else har_content)


class _Request(_Message, kw_only=True):
    post_data: Any = field(default=None, name="postData")


class _Status(Struct):
    code: int


class _Response(_Message, kw_only=True):
    # go-vcr writes "200 OK" here, and the number in `code`.
    status: int | str | _Status | None = None
    code: int | None = None
    duration: Any = None
    # vcrpy before 6.0 wrote httpx's replies as `status_code` and `content`. A HAR has `content` too.
    status_code: int | None = None
    content: Any = None
    # Why a browser, or Playwright, stopped reading.
    error: Any = field(default=None, name="_error")
    failure: Any = field(default=None, name="_failureText")

    def number(self) -> int:
        """The status."""
        if isinstance(self.status, _Status):
            return self.status.code
        if isinstance(self.status, str) and self.code is None:
            if not (number := _STATUS_LINE.match(self.status)):
                raise Unreadable("a field has the wrong type (`response.status` is no HTTP status)")
            return int(number[0])
        # Logs often keep only the body, which then says by itself whether it is an error.
        return next((code for code in (self.code, self.status, self.status_code) if isinstance(code, int)), 200)


class _Phases(Struct):
    """Milliseconds, or -1 for a phase that did not happen."""

    blocked: float | None = None
    dns: float | None = None
    connect: float | None = None
    receive: float | None = None


class Entry(Struct, kw_only=True):
    request: _Request
    response: _Response | None = None
    id: Any = None
    recorded_at: Any = None
    started: Any = field(default=None, name="startedDateTime")
    time: Any = None
    timings: _Phases | None = None


class Target(NamedTuple):
    method: str
    url: str


def target_of(value: Any) -> Target | None:
    """Where a record's request went, or None if it is no exchange. Other traffic is read no further than this."""
    request: Any = value.get("request") if isinstance(value, dict) else None
    match request:
        case {"url": str(url)} | {"uri": str(url)}:
            pass
        # vcrpy before 1.0.
        case {"protocol": str(protocol), "host": str(host), "port": int(port), "path": str(path)}:
            url = f"{protocol}://{host}:{port}{path}"
        case _:
            return None
    return Target(str(request.get("method") or "POST").strip().upper(), url.strip())


def read_entry(value: Any) -> Entry:
    try:
        return msgspec.convert(value, Entry, strict=False)
    except ValueError as error:
        raise Unreadable(f"a field has the wrong type ({str(error).replace('$.', '')})") from None


def route_by_reply(entry: Entry, provider: Provider) -> Wire | None:
    """For a request whose URL was scrubbed: a reply says what kind of object it is."""
    found = entry.response and _KIND_OF_REPLY.search(entry.response.plain_body(entry.response.content))
    return route_of(provider, "POST", _PATH_OF_KIND[found[1] or found[2]]) if found else None


def exchange_of(entry: Entry, url: str, provider: Provider, route: Wire | None, origin: Origin) -> Exchange:
    response = entry.response or _Response()
    request_body, response_body = (
        entry.request.plain_body(entry.request.post_data),
        response.plain_body(response.content),
    )
    # No provider accepts an empty object, so the recorder scrubbed the request.
    if request_body == b"{}":
        request_body = b""
    request_headers, response_headers = headers_of(entry.request.headers), headers_of(response.headers)
    for name in CALL_ID_HEADERS:
        # A scrubbed id is the same on every call, and would make them all one operation.
        if name in request_headers and not real_id(request_headers[name]):
            del request_headers[name]

    status = response.number()
    # A browser writes status 0 for no reply, and often saves no body. Neither is the provider's doing.
    replied = 100 <= status < 1000 and (status >= 300 or bool(response_body))
    timing, set_up = _timing(entry, response_headers) if replied else (None, timedelta())
    started_at = real_date(entry.started) or real_date(entry.recorded_at) or real_date(response_headers.get("date"))
    # go-vcr stops its clock at the headers, which says nothing of how long a stream took.
    if replied and not timing and response_body.lstrip().startswith(b"{"):
        timing = _go_timing(response.duration)
        # The Date header is from the end of that time.
        set_up = -timedelta(milliseconds=timing.elapsed_ms if timing and not entry.recorded_at else 0)
    return Exchange(
        origin=origin,
        provider=provider,
        route=route,
        url=url,
        request_headers=request_headers,
        request_body=request_body,
        started_at=started_at and started_at + set_up,
        status=status if replied else None,
        response_headers=response_headers,
        response_body=response_body,
        ending=_ending(response) if replied else "complete",
        timing=timing,
    )


def _ending(response: _Response) -> Ending:
    if not (error := response.error or response.failure):
        return "complete"
    return "broken" if isinstance(error, str) and _BROKEN_BY_SERVER.search(error) else "abandoned"


def _timing(entry: Entry, response_headers: dict[str, str]) -> tuple[Timing | None, timedelta]:
    """A HAR entry's time at the provider, and the time that the client spent queueing and connecting before it."""
    try:
        total = msgspec.convert(entry.time, float, strict=False) if entry.started else 0
    except ValueError:
        total = 0
    if not 0 < total < _LONGEST_CALL_MS:
        return None, timedelta()
    phases = entry.timings or _Phases()
    set_up = sum(phase for phase in (phases.blocked, phases.dns, phases.connect) if phase and phase > 0)
    elapsed = total - set_up
    if elapsed <= 0:
        return None, timedelta()
    streamed = "stream" in response_headers.get("content-type", "")
    first = round(elapsed - phases.receive) if streamed and phases.receive and 0 < phases.receive <= elapsed else None
    return Timing(round(elapsed), first), timedelta(milliseconds=set_up)


def _go_timing(duration: Any) -> Timing | None:
    """From a duration as Go writes it, such as 1m2.5s."""
    parts = _GO_DURATION.findall(duration) if isinstance(duration, str) else ()
    elapsed = sum(float(number) * _MILLISECONDS[unit] for number, unit in parts)
    return Timing(round(elapsed)) if 1 <= elapsed < _LONGEST_CALL_MS else None
