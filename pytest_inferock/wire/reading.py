"""What every adapter does with a reply: gather it, from one body or many events."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from pytest_inferock.records.billing import Billing
from pytest_inferock.records.exchange import Exchange
from pytest_inferock.records.reply import Choice, Finish
from pytest_inferock.records.request import Request
from pytest_inferock.wire.bodies import decoded
from pytest_inferock.wire.dialect import Dialect
from pytest_inferock.wire.error_body import WireError
from pytest_inferock.wire.errors import OverLimit
from pytest_inferock.wire.shapes import Skipped

# OpenAI allows 128, and Gemini 8.
MAX_CHOICES = 1_000


class Reading(ABC):
    model: str | None = None
    response_id: str | None = None
    served_host: str | None = None
    # Seconds since 1970, or ISO 8601.
    created: float | str | None = None
    error: WireError | None = None
    # Something arrived that only this route sends.
    recognised = False
    # The stream's end marker arrived, so whatever follows is ignored.
    ended = False
    queued = False
    cancelled = False

    def __init__(self, dialect: Dialect, request: Request) -> None:
        self.dialect = dialect
        self.request = request
        self.skipped: Skipped = []
        # The response's.
        self.headers: dict[str, str] = {}

    def body_of(self, exchange: Exchange) -> bytes:
        return decoded(exchange.response_body, exchange.response_headers, exchange.compressed)

    @abstractmethod
    def take_body(self, body: bytes) -> None: ...

    @abstractmethod
    def take_event(self, data: bytes) -> None: ...

    @abstractmethod
    def choices(self) -> list[Choice]: ...

    @abstractmethod
    def billing(self) -> Billing | None: ...

    def nothing_is_missing(self) -> bool:
        """A stream has said all that it had to, even though no end marker came."""
        return False

    def usage_is_partial(self) -> bool:
        return False


def set_finish(choice: Choice, reason: str | None, meanings: Mapping[str, Finish]) -> Choice:
    """A refusal that the choice already holds outranks the reason, which is then often a plain "stop"."""
    choice.finish_reason = reason or None
    choice.finish = "refusal" if choice.refusal else meanings.get(reason, "unknown") if reason else None
    if choice.finish == "refusal":
        choice.refusal = choice.refusal or reason
    return choice


def choice_index(stated: int | None, position: int) -> int:
    index = position if stated is None else stated
    if abs(index) >= MAX_CHOICES:
        raise OverLimit(f"a reply is over the limit of {MAX_CHOICES:,} choices")
    return index


def arguments_text(text: str) -> str:
    return text if text.strip() else "{}"
