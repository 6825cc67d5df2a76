"""What a run would send and what it could cost. A Plan holds no key, and crosses to workers as JSON."""

from decimal import Decimal
from typing import Literal

from msgspec import Struct

from pytest_inferock.core.names import Provider, Wire
from pytest_inferock.core.settings import Pin, Settings
from pytest_inferock.pricing.table import Table
from pytest_inferock.providers.registry import Entry
from pytest_inferock.records.run import Planned, Run, SuiteRun
from pytest_inferock.records.serving import ServingBaseline
from pytest_inferock.suite.model import SuiteCall, Task

Generator = Literal["built-in", "agent"]

DEFAULT_CONCURRENCY = 4
DEFAULT_TIMEOUT_S = 600.0


class Choices(Struct, frozen=True):
    """What the user asked for, on the command line or in the dashboard."""

    # Empty: each of the usual providers that has a key or, offline, all of them.
    providers: tuple[Provider, ...] = ()
    models: dict[Provider, str] = {}
    # None: the plan's worst case.
    cap_usd: Decimal | None = None
    generator: Generator = "built-in"
    record_baseline: bool = False
    fingerprint: bool = False
    offline: bool = False
    faults: tuple[str, ...] = ()
    concurrency: int = DEFAULT_CONCURRENCY
    timeout_s: float = DEFAULT_TIMEOUT_S
    # They change nothing that is sent, so they are no part of the estimate hash.
    labels: dict[str, str] = {}
    # Only the price tag is wanted: named providers need no key, and the plan cannot be accepted.
    estimate_only: bool = False


class PlannedCall(SuiteCall, frozen=True):
    """One request on a provider's wire, however many attempts it takes."""

    route: Wire


class PlannedTask(Task, frozen=True):
    calls: tuple[PlannedCall, ...]


class ProviderPlan(Struct, frozen=True, kw_only=True):
    entry: Entry
    model: str
    # As consented to, without credentials. None for the URL that we ship.
    base_url: str | None
    pin: Pin | None
    tasks: tuple[PlannedTask, ...]
    # The table that the estimate came from, for a worker to price by.
    prices: Table
    drift_baseline: tuple[str, ...] = ()
    serving_baseline: ServingBaseline | None = None

    @property
    def provider(self) -> Provider:
        return self.entry.id

    @property
    def calls(self) -> int:
        return sum(len(task.calls) for task in self.tasks)

    def planned(self) -> Planned:
        return Planned(
            provider=self.provider,
            model=self.model,
            base_url=self.base_url,
            pin=self.pin.host if self.pin else None,
            calls=self.calls,
            drift_baseline=self.drift_baseline,
            serving_baseline=self.serving_baseline,
        )


class AgentBudget(Struct, frozen=True, kw_only=True):
    """The most that the coding agent may use, on each provider."""

    exercises: int
    calls_per_exercise: int
    input_tokens_per_call: int
    output_tokens_per_call: int
    seconds_per_exercise: int

    @property
    def calls(self) -> int:
        return self.exercises * self.calls_per_exercise


class ProviderEstimate(Struct, frozen=True, kw_only=True):
    provider: Provider
    model: str
    # None for the URL that we ship.
    base_url: str | None
    pin: Pin | None
    planned_calls: int
    # These three are None where no baseline is used: offline, and while recording one.
    input_tokens: int | None
    output_tokens: int | None
    expected_usd: Decimal | None
    worst_case_usd: Decimal
    pricing_source: str
    # What the baseline was measured on.
    baseline: str | None
    # The baseline was not measured on this model at this host.
    rough: bool


class Estimate(Struct, frozen=True, kw_only=True):
    """The shape of estimate.json."""

    hash: str
    # "SIMULATED" offline.
    label: Literal["SIMULATED"] | None
    expected_usd: Decimal | None
    rough: bool
    worst_case_usd: Decimal
    cap_usd: Decimal
    planned_calls: int
    suite: str
    manifest_hash: str
    generator: Generator
    agent_budget: AgentBudget | None
    record_baseline: bool
    providers: tuple[ProviderEstimate, ...]
    warnings: tuple[str, ...]
    # The one of them that says that the cap is too small to finish.
    shortfall: str | None = None
    # Exactly what `hash` is the hash of.
    terms: dict[str, str]


class Plan(Struct, frozen=True, kw_only=True):
    choices: Choices
    # For the grader of a worker, which may have no pyproject.toml.
    settings: Settings
    estimate: Estimate
    providers: tuple[ProviderPlan, ...]

    def new_run(self) -> Run:
        """The record of one run of this plan."""
        estimate = self.estimate
        baselines = dict.fromkeys(part.baseline for part in estimate.providers if part.baseline)
        suite = SuiteRun(
            version=estimate.suite,
            manifest_hash=estimate.manifest_hash,
            estimate_hash=estimate.hash,
            baseline="; ".join(baselines) or "none used",
            generator=estimate.generator,
            planned=[part.planned() for part in self.providers],
        )
        return Run(
            mode="offline" if self.choices.offline else "live",
            assumptions=self.settings.assumptions,
            cap_usd=estimate.cap_usd,
            suite=suite,
        )
