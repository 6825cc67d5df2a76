"""Turns the user's choices into a Plan, with its estimate and the hash that consent is given to."""

from collections.abc import Iterator, Mapping
from decimal import Decimal

from msgspec.structs import asdict, replace

from pytest_inferock.core.encoding import digest
from pytest_inferock.core.errors import Refused, SettingsError, StoreError
from pytest_inferock.core.home import Home
from pytest_inferock.core.money import ZERO, digits, exact_usd, rounded_up, usd
from pytest_inferock.core.secrets import redact
from pytest_inferock.core.settings import Pin, Settings
from pytest_inferock.pricing.book import PriceBook, served_as, today
from pytest_inferock.pricing.loading import fetched_tables
from pytest_inferock.providers.access import Access
from pytest_inferock.providers.catalog import on_day, retirement, route_for
from pytest_inferock.providers.registry import PROVIDERS, TITLES, entry_of
from pytest_inferock.records.call import BATTERY_SIZE, Usage
from pytest_inferock.records.serving import FINGERPRINT_TASK
from pytest_inferock.suite.baseline import Baseline, load_baseline
from pytest_inferock.suite.drift import load_drift_baseline
from pytest_inferock.suite.fingerprint import fingerprint_protocol, fingerprint_task, fingerprint_texts
from pytest_inferock.suite.manifest import load_suite
from pytest_inferock.suite.model import Suite
from pytest_inferock.suite.plan.agent import agent_budget
from pytest_inferock.suite.plan.costs import Bound, bound_of, expected_usd
from pytest_inferock.suite.plan.model import (
    Choices,
    Estimate,
    Plan,
    PlannedCall,
    PlannedTask,
    ProviderEstimate,
    ProviderPlan,
)
from pytest_inferock.suite.plan.scope import accesses_in_scope, is_own_host, left_out_keys, model_of, pin_of
from pytest_inferock.suite.serving import load_serving_baseline

_MOST_CONCURRENCY = 64
_LONGEST_TIMEOUT_S = 86_400
_RETIREMENT_NOTICE_DAYS = 90


def make_plan(choices: Choices, settings: Settings, environ: Mapping[str, str]) -> Plan:
    """Makes no call and writes nothing. Raises a Refused of `suite.errors`, or another InferockError."""
    _check(choices)
    suite, book = load_suite(), PriceBook(settings)
    accesses = accesses_in_scope(choices, settings, environ)
    agent = agent_budget(choices, (access.entry for access in accesses))
    parts = [_provider_plan(suite, access, choices, settings, book) for access in accesses]
    warnings = [*_retirements(parts, choices), *_redirects(parts), *_unused_models(parts, choices), *_unread_prices()]
    warnings += left_out_keys(choices, settings, environ)
    bounds = [bound_of(part, access, agent, book) for part, access in zip(parts, accesses, strict=True)]

    terms = {
        "providers": ", ".join(part.provider for part in parts),
        "suite": suite.hash,
        "generator": choices.generator,
    }
    if agent:
        terms["agent budget"] = ", ".join(f"{name} {limit}" for name, limit in asdict(agent).items())
    if choices.fingerprint:
        terms["fingerprint"] = fingerprint_protocol()
    estimates = []
    for part, bound in zip(parts, bounds, strict=True):
        needs_baseline = not (choices.offline or choices.record_baseline)
        baseline = load_baseline(settings, part.provider, part.model, part.base_url) if needs_baseline else None
        if baseline and choices.fingerprint:
            baseline = _with_fingerprint(baseline)
        estimates.append(_provider_estimate(part, bound, baseline, book, agent.calls if agent else 0))
        terms |= _provider_terms(part, bound, baseline, choices.offline)

    worst_case = sum((bound.worst_case_usd for bound in bounds), ZERO)
    cap = worst_case if choices.cap_usd is None else choices.cap_usd
    terms["cap"] = exact_usd(cap)
    expected = [each.expected_usd for each in estimates if each.expected_usd is not None]
    total = sum(expected, ZERO) if expected else None
    shortfall = _shortfall(cap, worst_case, total, bounds)
    warnings += [shortfall] if shortfall else _low_cap(cap, worst_case)
    estimate = Estimate(
        hash=digest(terms),
        label="SIMULATED" if choices.offline else None,
        expected_usd=total,
        rough=any(each.rough for each in estimates),
        worst_case_usd=worst_case,
        cap_usd=cap,
        planned_calls=sum(each.planned_calls for each in estimates),
        suite=suite.version,
        manifest_hash=suite.hash,
        generator=choices.generator,
        agent_budget=agent,
        record_baseline=choices.record_baseline,
        providers=tuple(estimates),
        warnings=tuple(warnings),
        shortfall=shortfall,
        terms=terms,
    )
    return Plan(choices=choices, settings=settings, estimate=estimate, providers=tuple(parts))


def _check(choices: Choices) -> None:
    if choices.offline and choices.record_baseline:
        raise Refused("A baseline comes only from real calls. Drop --inferock-offline or --record-baseline.")
    if choices.faults and not choices.offline:
        raise Refused("Faults are only ever simulated. Add --inferock-offline, or drop --inferock-fault.")
    if choices.fingerprint and choices.generator == "agent":
        raise Refused("The fingerprint is sent by the built-in generator. Drop --generator agent, or run it apart.")
    if not 1 <= choices.concurrency <= _MOST_CONCURRENCY:
        raise SettingsError(f"--inferock-concurrency must be from 1 to {_MOST_CONCURRENCY}.")
    if not 0 < choices.timeout_s <= _LONGEST_TIMEOUT_S:
        raise SettingsError(f"--inferock-timeout must be above 0 and at most {_LONGEST_TIMEOUT_S:,} seconds.")


def _provider_plan(suite: Suite, access: Access, choices: Choices, settings: Settings, book: PriceBook) -> ProviderPlan:
    entry, model = access.entry, model_of(access.entry, choices, settings)
    tasks = []
    for task in suite.tasks_for(entry, model) + ([fingerprint_task(entry, model)] if choices.fingerprint else []):
        calls = tuple(
            PlannedCall(call.prompt, call.contract, task.wire or route_for(entry, model, call.prompt))
            for call in task.calls
        )
        tasks.append(PlannedTask(task.id, task.surfaces, task.in_sequence, calls, task.wire, task.family))
    part = ProviderPlan(
        entry=entry,
        model=model,
        base_url=None if access.base_url == entry_of(entry.id).base_url else redact(access.base_url),
        pin=pin_of(entry.id, model, settings),
        tasks=tuple(tasks),
        prices=book.table(entry.id),
    )
    if not choices.offline:
        serving = load_serving_baseline(settings, part.planned(), fingerprint=choices.fingerprint)
        return replace(part, drift_baseline=load_drift_baseline(settings, part.planned()), serving_baseline=serving)
    if choices.fingerprint or choices.faults:
        from pytest_inferock.suite.plan.simulated import simulated_baseline

        return replace(part, serving_baseline=simulated_baseline(part, access, settings, choices))
    return part


def _with_fingerprint(baseline: Baseline) -> Baseline:
    """No token baseline measures the fingerprint. Its calls are guessed to be like the battery's, also short."""
    battery, calls = baseline.tasks["eval_battery"], len(fingerprint_texts())
    guess = Usage(input=battery.input * calls // BATTERY_SIZE, output=battery.output * calls // BATTERY_SIZE)
    return replace(baseline, tasks=baseline.tasks | {FINGERPRINT_TASK: guess}, rough=True)


def _provider_estimate(
    part: ProviderPlan, bound: Bound, baseline: Baseline | None, book: PriceBook, agent_calls: int
) -> ProviderEstimate:
    return ProviderEstimate(
        provider=part.provider,
        model=part.model,
        base_url=part.base_url,
        pin=part.pin,
        planned_calls=part.calls + agent_calls,
        input_tokens=sum(usage.input for usage in baseline.tasks.values()) if baseline else None,
        output_tokens=sum(usage.output for usage in baseline.tasks.values()) if baseline else None,
        expected_usd=expected_usd(part, baseline, bound, book) if baseline else None,
        worst_case_usd=bound.worst_case_usd,
        pricing_source=bound.source,
        baseline=baseline.provenance if baseline else None,
        # No baseline measures the agent's own traffic.
        rough=baseline is not None and (baseline.rough or agent_calls > 0),
    )


def _provider_terms(part: ProviderPlan, bound: Bound, baseline: Baseline | None, offline: bool) -> dict[str, str]:
    terms = {
        # So that the hash of a simulated run can never start a live one.
        "host": "simulated" if offline else part.base_url or "its own",
        "model": part.model,
        "rates": bound.rates,
        "baseline": baseline.digest if baseline else "none",
    }
    if part.pin:
        terms["pin"] = _pin_in_words(part.pin)
    return {f"{part.provider} {name}": term for name, term in terms.items()}


def _pin_in_words(pin: Pin) -> str:
    ceiling = f"max_input {digits(pin.max_input)}, max_output {digits(pin.max_output)}"
    return ", ".join([pin.host, ceiling, *sorted(pin.quantizations)])


def _retirements(parts: list[ProviderPlan], choices: Choices) -> Iterator[str]:
    for part in parts:
        ends = retirement(part.provider, part.model, part.pin.host if part.pin else None)
        if ends is None or (ends - today()).days > _RETIREMENT_NOTICE_DAYS:
            continue
        retired = ends <= today()
        notice = (
            f"{part.pin.host if part.pin else TITLES[part.provider]} {'retired' if retired else 'retires'} "
            f"{part.model}{on_day(ends)}. "
            f"Choose another with --model {part.provider}:ID."
        )
        # Another host, or the simulator, may serve it still.
        if retired and is_own_host(part.planned()) and not choices.offline:
            raise Refused(notice)
        yield notice


def _redirects(parts: list[ProviderPlan]) -> Iterator[str]:
    for part in parts:
        if (served := served_as(part.provider, part.model)) != part.model:
            yield f"{TITLES[part.provider]} answers {part.model} with {served}, and bills it as that model."


def _unread_prices() -> Iterator[str]:
    try:
        fetched_tables(Home())
    except StoreError as error:
        yield str(error)


def _unused_models(parts: list[ProviderPlan], choices: Choices) -> Iterator[str]:
    for provider in choices.models:
        if all(part.provider != provider for part in parts):
            why = "it has no key" if provider in (choices.providers or PROVIDERS) else "it is not in --providers"
            yield f"--model names a model for {TITLES[provider]}, which will not be run: {why}."


def _shortfall(cap: Decimal, worst_case: Decimal, expected: Decimal | None, bounds: list[Bound]) -> str | None:
    dearest = max(bound.dearest_call_usd for bound in bounds)
    reserve = f"one of its calls must reserve {usd(rounded_up(dearest))}"
    if cap < dearest:
        verdict = f"cannot finish under a cap of {exact_usd(cap)}: {reserve}"
    elif expected is not None and cap < min(expected + dearest, worst_case):
        verdict = f"may not finish under a cap of {exact_usd(cap)}: it should cost about {usd(expected)}, and {reserve}"
    else:
        return None
    return f"This run {verdict}. {_enough(worst_case)}"


def _low_cap(cap: Decimal, worst_case: Decimal) -> Iterator[str]:
    if cap < worst_case:
        yield f"The cap is below the worst case. If it is reached, the run stops incomplete. {_enough(worst_case)}"


def _enough(worst_case: Decimal) -> str:
    return f"A cap of {exact_usd(worst_case)} covers every call."
