"""The receipt: everything that a renderer shows, and the shape of receipt.json."""

from datetime import datetime
from decimal import Decimal
from typing import Literal

from msgspec import Struct

from pytest_inferock.core.money import ZERO
from pytest_inferock.core.names import Provider
from pytest_inferock.core.settings import Assumptions
from pytest_inferock.records.call import FailureKind, Segment, Usage
from pytest_inferock.records.reason import Reason
from pytest_inferock.records.run import RULES_VERSION, Mode, Run
from pytest_inferock.records.signal import Booking, Grade, Liability, Signal
from pytest_inferock.records.surfaces import Code, Surface

SCHEMA_VERSION = 2
STANDARD_VERSION = "sla-defaults-2026-07-20-maintainer-signed"

State = Literal["watched-clean", "signal", "not-openable"]


class Totals(Struct, kw_only=True):
    """Spent, money loss, time loss and exposure are four ledgers, never added. Mocked calls are in none of them."""

    calls: int = 0
    # A reply arrived, whole or cut, and was graded.
    usable_calls: int = 0
    # Real calls that ended in an error, a timeout or an unreadable reply.
    failed_calls: int = 0
    # A fee, region, tier or rate could not be priced, so the cost is a lower bound.
    underpriced_calls: int = 0
    # Usage is known but the price is not, or the path is not graded.
    unpriced_calls: int = 0
    # It may have been billed, but no final usage came back.
    unknown_usage_calls: int = 0
    mocked_calls: int = 0
    # Some calls have no known cost, so the amounts are at least this much.
    lower_bound: bool = False
    spent_usd: Decimal = ZERO
    # These three add up to what was spent. Its tokens were counted again, held to a bound, or out of sight.
    recounted_usd: Decimal = ZERO
    bounded_usd: Decimal = ZERO
    unchecked_usd: Decimal = ZERO
    unchecked_by_reason: dict[str, Decimal] = {}
    money_loss_usd: Decimal = ZERO
    provider_recognized_usd: Decimal = ZERO
    recognition_gap_usd: Decimal = ZERO
    # What calls cost whose fault the evidence puts on nobody. It is part of the spend, and of no other sum.
    possible_loss_usd: Decimal = ZERO
    # What the customer could have saved by asking differently. It is part of the spend, and of no other sum.
    avoidable_usd: Decimal = ZERO
    time_loss_ms: int = 0
    time_recognized_ms: int = 0
    time_gap_ms: int = 0
    # Time loss at the assumed hourly rate. Secondary, and in no other sum.
    time_value_usd: Decimal = ZERO
    exposure_usd: Decimal = ZERO
    # The reservations of calls whose cost never became known.
    may_have_been_billed_usd: Decimal = ZERO
    # What the mocked calls would have cost.
    mocked_usd: Decimal = ZERO
    signals: int = 0
    tokens: Usage = Usage()


class SurfaceRow(Struct, kw_only=True):
    id: Surface
    state: State
    signals: int
    # What was checked or, if it is not-openable, why not and what would open it.
    reason: str
    # The same as codes. Every sentence of a receipt has them, since words change between releases.
    reason_codes: list[Reason] = []

    @property
    def applies(self) -> bool:
        """False for a row that is only about another maker's models."""
        return all(why.code != "closed.other_maker" for why in self.reason_codes)


class FailedCalls(Struct, kw_only=True):
    """The real calls that failed in one way."""

    kind: FailureKind
    owner: Liability
    status: int | None
    type: str | None
    code: str | None
    calls: int


class Example(Struct, kw_only=True):
    call_id: str
    # The task, test, or file and line.
    where: str | None
    model: str | None
    request_id: str | None
    started_at: datetime | None
    mocked: bool
    signal: Signal


class Finding(Struct, kw_only=True):
    """All signals of one code and booking. calls.jsonl holds every one; here are the dearest few."""

    code: Code
    surface: Surface
    booking: Booking
    grade: Grade
    liability: Liability
    count: int = 0
    money_loss_usd: Decimal = ZERO
    provider_recognized_usd: Decimal = ZERO
    possible_loss_usd: Decimal = ZERO
    # Before overlaps are merged, so it can pass the total.
    time_loss_ms: int = 0
    examples: list[Example] = []


WasteKind = Literal["uncached_prefix", "unread_cache_write", "repeated_request", "cut_at_own_limit"]


class Avoidable(Struct, kw_only=True):
    """Spend of one kind, on one model, that the customer could have saved. It fails nothing."""

    kind: WasteKind
    provider: Provider
    model: str | None
    calls: int
    usd: Decimal
    what: Reason
    arithmetic: Reason
    change: Reason
    # The tests, labels or files that it came from, and the ids of its calls: the dearest few of each.
    where: list[str] = []
    call_ids: list[str] = []


class Exposure(Struct, kw_only=True):
    """A working cache's discount, which only an invoice can confirm. It fails nothing."""

    code: Literal["CACHE_DISCOUNT_AT_RISK"] = "CACHE_DISCOUNT_AT_RISK"
    grade: Grade = "exposure"
    calls: int
    cache_read_tokens: int
    usd: Decimal
    trace: str


class Spend(Struct, kw_only=True):
    """The calls of one task, test or model."""

    name: str
    calls: int = 0
    spent_usd: Decimal = ZERO
    mocked_usd: Decimal = ZERO
    signals: int = 0
    # A call's cost is unknown or only partly known, so the amounts are at least this much.
    lower_bound: bool = False


class Latency(Struct, kw_only=True):
    """Delivered, timed calls of one segment."""

    segment: Segment
    calls: int
    median_ms: int
    p95_ms: int
    slowest_ms: int
    # Streams only.
    median_first_ms: int | None
    good_first_ms: int
    acceptable_first_ms: int
    tokens_per_second: int | None
    good_tokens_per_second: int
    acceptable_tokens_per_second: int
    # Calls by elapsed time as a share of their own threshold: a count for each of THRESHOLD_SHARES, then the rest.
    by_threshold_share: list[int]


THRESHOLD_SHARES = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0)


class Battery(Struct, kw_only=True):
    answered: int
    correct: int
    # A "1", "0" or "-" (not answered) for each question.
    results: str
    baseline_runs: int
    # The comparison with the baseline, or why there is none, as a sentence.
    verdict: str


class ProviderReceipt(Struct, kw_only=True):
    provider: Provider
    run_id: str
    # Hosts other than the provider's own.
    hosts: list[str]
    # Upstreams that OpenRouter chose.
    served_hosts: list[str]
    planned_calls: int | None
    totals: Totals
    surfaces_watched: int
    surfaces: list[SurfaceRow]
    findings: list[Finding]
    exposure: Exposure | None
    # Both dearest first.
    models: list[Spend]
    tasks: list[Spend]
    # Calls by origin in an agent run: "organic" and "fill".
    traffic: dict[str, int]
    latency: list[Latency]
    battery: Battery | None
    # Most frequent first.
    failures: list[FailedCalls] = []

    def row(self, surface: Surface) -> SurfaceRow:
        return next(row for row in self.surfaces if row.id == surface)


class Moment(Struct, kw_only=True):
    """The calls that started in one step of the timeline."""

    start: datetime
    calls: int
    failed: int
    with_signals: int
    spent_usd: Decimal
    failed_with_signals: int = 0


class Timeline(Struct, kw_only=True):
    step_ms: int
    # At most 120. Steps with no call are left out.
    moments: list[Moment]
    # When the last call began.
    last_at: datetime | None = None


class Receipt(Struct, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    rules_version: int = RULES_VERSION
    standard: str = STANDARD_VERSION
    mode: Mode
    # "SIMULATED" on an offline run: no provider was called and no money was spent.
    label: Literal["SIMULATED"] | None
    status: Literal["complete", "incomplete"]
    pricing_status: Literal["priced", "pricing_unknown"]
    # Why it is incomplete, each with what to do.
    problems: list[str]
    notes: list[str]
    problem_codes: list[Reason] = []
    note_codes: list[Reason] = []
    totals: Totals
    providers: list[ProviderReceipt]
    # Spend by task or test across providers, dearest first.
    tasks: list[Spend]
    # The same for each label's values.
    labels: dict[str, list[Spend]] = {}
    # Dearest first.
    avoidable: list[Avoidable] = []
    timeline: Timeline
    assumptions: Assumptions
    since: datetime | None
    until: datetime | None
    runs: list[Run]
    # These are set when the report is written. The digest is over calls.jsonl and every other field here.
    # The SHA-256 of each page, by file name.
    pages: dict[str, str] = {}
    written_by: str | None = None
    digest: str | None = None
