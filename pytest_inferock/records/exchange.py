"""One request and its reply as they crossed the wire. Every door makes these; none is ever stored."""

from datetime import datetime
from decimal import Decimal
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from pytest_inferock.core.encoding import new_id
from pytest_inferock.core.names import Provider, Wire
from pytest_inferock.records.call import Fetched, Timing
from pytest_inferock.records.large_body import LargeBody

# The most that a door keeps of a body, and the most that one may decompress to.
MAX_BODY_BYTES = 64 * 2**20

Ending = Literal[
    "complete",  # The HTTP reply ended properly, whatever it said.
    "never_connected",  # Nothing was sent.
    "broken",  # The connection was reset or closed early, from the provider's side.
    "timeout",  # The provider outlasted the caller's timeout.
    "abandoned",  # The client hung up, or we stopped it. Never a provider's fault.
    "too_large",  # A body passed MAX_BODY_BYTES, and was not kept.
]


class Fact(Struct, frozen=True, forbid_unknown_fields=True):
    """One fact that an answer can state, in any of its spellings."""

    name: str
    any_of: tuple[str, ...]


class Contract(Struct, frozen=True, kw_only=True):
    """What the sender knows about the right reply, beyond what the request declares."""

    # The limit is ours and generous, so hitting it is never the customer's doing.
    suite_task: bool = False
    # The reply must state each of these facts, and contain none of `forbidden`.
    known_answer: tuple[Fact, ...] = ()
    forbidden: tuple[str, ...] = ()
    # All `reruns` identical requests should agree on which of these they state.
    rerun_facts: tuple[Fact, ...] = ()
    reruns: int = 0
    # A battery question: a miss is a score, not a signal.
    battery_item: int | None = None
    exact_answer: str | None = None
    # A prompt of the fingerprint: any answer is right.
    fingerprint_item: int | None = None
    # An earlier call sent the same prefix.
    repeated_prefix: bool = False


class Origin(Struct, kw_only=True):
    """Where a call came from. Each field is copied to the Call field of the same name."""

    run_id: str
    id: str = field(default_factory=new_id)
    source_id: str | None = None
    source: str | None = None
    task: str | None = None
    # Those of its test. The grader adds the run's and the request's.
    labels: dict[str, str] = {}
    operation_id: str | None = None
    # None where attempts cannot be told apart; the grader then looks at x-stainless-retry-count.
    attempt: int | None = None
    mocked: bool = False
    traffic: Literal["organic", "fill"] | None = None
    reserved_usd: Decimal | None = None


class Exchange(Struct, kw_only=True):
    """Header names are in lower case."""

    origin: Origin
    provider: Provider
    # None for a path that is passed on but not graded, such as embeddings.
    route: Wire | None
    url: str
    request_headers: dict[str, str]
    request_body: bytes
    # The proxy keeps a large body here instead, and `request_body` is empty. Read it through `whole`.
    large_body: LargeBody | None = None
    started_at: datetime | None
    # As Timing.skew_ms, but known from the start.
    skew_ms: int = 0
    status: int | None = None
    response_headers: dict[str, str] = {}
    response_body: bytes = b""
    # The bodies are still encoded as their content-encoding headers say.
    compressed: bool = False
    ending: Ending = "complete"
    # The transport's own words, when the ending is not "complete".
    error: str | None = None
    timing: Timing | None = None
    contract: Contract = Contract()
    # What Anthropic's count_tokens said of the delivered text, where the door asked.
    counted_tokens: int | None = None
    # The provider's own free count of the request. Only the suite asks for it.
    counted_input: int | None = None
    # It only fetches earlier work, so it is free: a door records it with no route, and reserves nothing.
    fetched: Fetched | None = None

    def whole(self) -> "Exchange":
        """With all of its request in `request_body`. That can be a copy, which should not be kept."""
        return replace(self, request_body=b"".join(self.large_body), large_body=None) if self.large_body else self

    def __repr__(self) -> str:
        # Headers and URLs hold keys, and a repr ends up in tracebacks.
        return f"Exchange({self.origin.id}, {self.route}, {self.status})"
