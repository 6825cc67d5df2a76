"""The error object that a provider, a gateway or a local server sends."""

from typing import Any

from msgspec import UNSET, UnsetType, field

from pytest_inferock.records.exchange import Exchange
from pytest_inferock.wire.bodies import decoded
from pytest_inferock.wire.errors import Corrupt, OverLimit
from pytest_inferock.wire.events import events_of
from pytest_inferock.wire.shapes import NotAnObject, Shape, listed, parse

LONGEST_MESSAGE = 2_000


class _Violation(Shape, rename="camel"):
    quota_id: str | None = None


class _Detail(Shape, rename={"retry_delay": "retryDelay"}):
    # Anthropic's.
    error_code: str | None = None
    # Gemini's.
    reason: str | None = None
    retry_delay: str | None = None
    violations: list[_Violation] | None = None


class Upstream(Shape):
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
    metadata: Upstream | None = None
    availability: _Availability | None = None
    # OpenAI always sends it, if only as null.
    param: str | UnsetType | None = UNSET

    @property
    def all_details(self) -> list[_Detail]:
        return listed(self.details)

    @property
    def names(self) -> list[str]:
        """Every name that it gives the error, the most exact first."""
        names: list[int | str | None] = [detail.error_code or detail.reason for detail in self.all_details]
        upstream = self.metadata or Upstream()
        names += [upstream.reason, (self.availability or _Availability()).code]
        names += [upstream.error_type, self.code, self.type, self.status]
        return [name for name in names if name and isinstance(name, str) and not name.isdecimal()]


def as_error(error: WireError | str | None) -> WireError | None:
    """Gateways and local servers send a bare string. An empty value is no error."""
    if isinstance(error, str):
        return WireError(message=error) if error else None
    return None if error == WireError() else error


class ErrorBody(Shape):
    type: str | None = None
    error: WireError | str | None = None
    # Bedrock's error, and some compatible hosts', is the body itself.
    message: str | None = None
    detail: Any = None
    original_status: int | None = field(default=None, name="originalStatusCode")


def is_status(code: int | str | None) -> bool:
    return str(code).isdecimal() and len(str(code)) == 3


def error_body_of(exchange: Exchange) -> tuple[ErrorBody, bytes]:
    try:
        body = decoded(exchange.response_body, exchange.response_headers, exchange.compressed)
        try:
            # Gemini's streaming route wraps its error in an array.
            return parse(next(events_of(body) or iter(()), body), ErrorBody, []), body
        except (NotAnObject, Corrupt):
            return ErrorBody(), body
    except OverLimit:
        return ErrorBody(), b""
