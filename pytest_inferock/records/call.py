"""A graded call: what is stored, and one line of calls.jsonl. It holds no prompt or reply text.

Fields at their default are left out of the JSON, because a stored call has a budget of 1,000 bytes.
"""

from datetime import date, datetime
from decimal import Decimal
from typing import Literal

import msgspec
from msgspec import Struct, field

from pytest_inferock.core.money import MILLION, ZERO
from pytest_inferock.core.names import Provider, Wire
from pytest_inferock.records.asked import Asked
from pytest_inferock.records.counts import Basis
from pytest_inferock.records.serving import Sample
from pytest_inferock.records.signal import Liability, Signal
from pytest_inferock.records.surfaces import Check

Outcome = Literal[
    "delivered",  # A reply arrived whole, good or bad.
    "cut",  # A stream began and did not end properly.
    "failed",  # An error, a timeout or an unreadable reply: see `failure`.
    "abandoned",  # The client hung up, or we stopped it.
    "queued",  # Accepted for background work, with no result yet.
    "ungraded",  # A path that we do not grade, or a body past the size limit.
    "pending",  # Journalled before sending, and never settled: it may have been billed.
]
# The eval battery's questions, and the complete runs that form its drift baseline.
BATTERY_SIZE = 50
BASELINE_RUNS = 3
FailureKind = Literal[
    "bad_key", "no_credit", "rate_limit", "bad_request", "server", "timeout", "connection", "unreachable", "unreadable"
]
# What a request fetched, when it asked for no new work: a stored response, one that was made in the background, or a
# batch's result.
Fetched = Literal["response", "background", "batch"]
Segment = Literal["interactive", "interactive_reasoning", "batch", "batch_reasoning"]


def segment_of(*, batch: bool, reasoning: bool) -> Segment:
    if batch:
        return "batch_reasoning" if reasoning else "batch"
    return "interactive_reasoning" if reasoning else "interactive"


def whole_ms(seconds: float) -> int:
    return round(seconds * 1000)


class Usage(Struct, frozen=True, gc=False):
    """Tokens. On every route, `input` includes both cache counts and `output` includes reasoning."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0


class LineItem(Struct, frozen=True, array_like=True, gc=False):
    """[kind, quantity, dollars per million units]. Kinds do not overlap: `input` is uncached input."""

    kind: str
    quantity: int
    rate: Decimal

    @property
    def usd(self) -> Decimal:
        return self.quantity * self.rate / MILLION


class Price(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """The rates that applied to a call, kept so that its cost can be recomputed after prices change."""

    source: str
    items: tuple[LineItem, ...]
    # Left out for the standard tier.
    tier: str | None = None
    # The documented rule that makes this call free, with its source.
    free_rule: str | None = None
    # Why a charge above these items would prove nothing: an assumed date, an unknown fee, a host's own price.
    doubt: str | None = None
    # The fee, region, tier or rate that could not be priced, which makes the cost a lower bound. It implies a doubt.
    left_out: str | None = None
    # When the table that gave these rates was last checked. None for the user's own prices.
    as_of: date | None = None

    @property
    def expected_usd(self) -> Decimal:
        return ZERO if self.free_rule else sum((item.usd for item in self.items), ZERO)

    def rate(self, kind: str) -> Decimal | None:
        return next((item.rate for item in self.items if item.kind == kind), None)


class Charge(Struct, frozen=True, omit_defaults=True, gc=False):
    """What the provider itself says that it charged."""

    usd: Decimal
    # "reply", or the export that proves it.
    source: str = "reply"
    # What the reply itself said, kept once an export has replaced it.
    quoted_usd: Decimal | None = None
    # What a later credit gave back of an overcharge. It is already taken off `usd`.
    credited_usd: Decimal = ZERO

    @property
    def billed_usd(self) -> Decimal:
        return self.usd + self.credited_usd


def proof_of(call: "Call") -> tuple[bool, Decimal]:
    """Of two records of one call, the one that exports have told more about has the higher."""
    return (call.charge.source != "reply", call.charge.credited_usd) if call.charge else (False, ZERO)


class Timing(Struct, frozen=True, omit_defaults=True, gc=False):
    elapsed_ms: int
    # To the first byte of a stream's body.
    first_ms: int | None = None
    # The part of `elapsed_ms` spent waiting for the caller to read on.
    caller_ms: int = 0
    # The part in which our own process or event loop stood still. It does not overlap `caller_ms`.
    stalled_ms: int = 0
    # Only when the client gave up waiting: for how long nothing had arrived.
    silent_ms: int = 0
    # How far the wall clock had run ahead of this process's own running time when the call started: clock steps,
    # sleep and suspension. The time between two calls of a run is that of `started_at`, less that of this.
    skew_ms: int = 0


class Failure(Struct, frozen=True, omit_defaults=True, gc=False):
    owner: Liability
    kind: FailureKind
    # Our own words, with the status, type and code. The provider's words are added only where they may be quoted.
    message: str
    # The provider's own names for the error.
    type: str | None = None
    code: str | None = None


class Recount(Struct, frozen=True, omit_defaults=True, gc=False):
    """An output recount that only other calls of the same model can validate."""

    # Billed output, less reasoning.
    billed: int
    # The local tokenizer's count of the delivered text.
    local: int
    # Anthropic: what count_tokens said of that text.
    counted: int | None = None
    # OpenAI: how far `billed` may pass `local`.
    tolerance: int | None = None
    # OpenAI: the bound and its tolerance, where `billed` passes even those.
    bound: tuple[int, int] | None = None


class Prefix(Struct, frozen=True, array_like=True, gc=False):
    """[hashes, seconds, exact, read rate]: what a request marked for the cache."""

    # One for each marker, the longest prefix last. Their key is the secret of the home.
    hashes: tuple[str, ...]
    # How long the longest lasts after each use.
    seconds: int
    # The model caches up to the last marker and no further, so the cache counts give that prefix's size.
    exact: bool
    # On a priced write: dollars per million tokens, had they been read.
    read_rate: Decimal | None


class Rerun(Struct, frozen=True, gc=False):
    """Which of its contract's facts one of several identical requests stated."""

    stated: tuple[str, ...]
    of: int


class Score(Struct, frozen=True, gc=False):
    """One answer to the eval battery."""

    item: int
    correct: bool


class Call(Struct, kw_only=True, omit_defaults=True, gc=False):
    id: str
    run_id: str
    # An audited line's own id.
    source_id: str | None
    provider: Provider
    route: Wire | None
    started_at: datetime | None
    response_id: str | None
    requested_model: str | None
    served_model: str | None
    # The HTTP status, if one arrived.
    status: int | None
    # The charge if there is one, else the price's expected cost. None is unknown, never zero.
    cost_usd: Decimal | None
    usage: Usage | None
    signals: tuple[Signal, ...]
    # The user's own, such as a team or a feature. With this factory they are written even when there are none.
    labels: dict[str, str] = field(default_factory=dict)
    # It came with a label that was malformed or over a limit.
    labels_dropped: bool = False

    outcome: Outcome = "delivered"
    failure: Failure | None = None
    # A stream ended early: its usage, and so its cost, is only what was reported by then.
    usage_partial: bool = False
    checks: tuple[Check, ...] = ()
    # How its billed input and its billed output were checked, or why they were not.
    counts: tuple[Basis, Basis] | None = None
    price: Price | None = None
    # Why a call with usage has no price.
    unpriced_reason: str | None = None
    charge: Charge | None = None
    # The cache discount that only an invoice can confirm.
    exposure_usd: Decimal = ZERO
    # The worst case that was set aside. Kept only while the cost is unknown.
    reserved_usd: Decimal | None = None
    # No usage came, and `reserved_usd` is the most that the delivered text can have cost.
    estimated: bool = False
    # A stream that would have reported its usage if its request had asked.
    usage_unasked: bool = False
    timing: Timing | None = None
    segment: Segment = "interactive"

    # Where it went, if not to the provider's own host.
    host: str | None = None
    # The upstream that OpenRouter chose.
    served_host: str | None = None
    # The path of an ungraded call.
    path: str | None = None
    request_id: str | None = None
    # Shared by the attempts of one operation. A first attempt may leave it out: it is then its own `id`.
    operation_id: str | None = None
    attempt: int = 0
    # The name of a key, a hyphen, and a short hash of the reply under that key. Version 1 has only a hash.
    fingerprint: str | None = None
    # The file and line of an audited call.
    source: str | None = None
    # The suite task, agent exercise or test that made it.
    task: str | None = None
    # In an agent run: the agent's own call, or a suite task sent afterwards.
    traffic: Literal["organic", "fill"] | None = None
    # Answered by a mock or a cassette: graded, but not spend.
    mocked: bool = False
    # It records a fetch. A receipt joins all the records of one response id into one call.
    fetched: Fetched | None = None
    prefix: Prefix | None = None
    asked: Asked | None = None

    recount: Recount | None = None
    rerun: Rerun | None = None
    score: Score | None = None
    # A short digest of the request, if it is one of the suite's own.
    fixed_prompt: str | None = None
    sample: Sample | None = None

    @property
    def operation(self) -> str:
        return self.operation_id or self.id

    @property
    def model(self) -> str | None:
        return self.served_model or self.requested_model

    @property
    def cost_is_whole(self) -> bool:
        """False where the cost is unknown, or only a lower bound."""
        if self.cost_usd is None or self.usage_partial:
            return False
        return not (self.price and self.price.left_out and not self.charge)


decode_call = msgspec.json.Decoder(Call).decode
