"""The estimate as a person reads it before consenting."""

import textwrap
from collections.abc import Iterator
from decimal import Decimal

from pytest_inferock.core.money import exact_usd, usd
from pytest_inferock.core.names import Provider
from pytest_inferock.core.secrets import redact
from pytest_inferock.core.text import count, duration, printable
from pytest_inferock.providers.registry import BUILT_IN, TITLES, entry_of
from pytest_inferock.providers.routes import is_official
from pytest_inferock.suite.fingerprint import fingerprint_texts
from pytest_inferock.suite.plan.consent import CONFIRMATION
from pytest_inferock.suite.plan.model import Estimate, Plan

_WIDEST = 100
_LABEL_WIDTH = 10
_BOLD, _BOLD_YELLOW, _PLAIN = "\x1b[1m", "\x1b[1;33m", "\x1b[0m"


def render(plan: Plan, *, width: int = _WIDEST, colour: bool = False) -> str:
    """The price tag. Its last line is `estimate hash: sha256:…`."""

    def styled(style: str, lines: list[str]) -> list[str]:
        return [f"{style}{line}{_PLAIN}" for line in lines] if colour else lines

    estimate, width = plan.estimate, min(width, _WIDEST)
    rows, facts = table(estimate), list(details(estimate))
    if len(_aligned(rows)[0]) > width:
        rows = [[provider, "", *figures] for provider, _, *figures in rows]
        facts[:0] = _by_provider("models", {part.provider: part.model for part in estimate.providers})
    blocks = [
        styled(_BOLD_YELLOW, _wrapped(estimate.shortfall or "", width, "! ")),
        styled(_BOLD, _wrapped(headline(estimate), width)),
        _aligned(rows),
        [line for label, text in facts for line in _wrapped(text, width, f"  {label:<{_LABEL_WIDTH}}")],
        styled(_BOLD_YELLOW, [line for caution in cautions(estimate) for line in _wrapped(caution, width, "! ")]),
        [f"estimate hash: {estimate.hash}"],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def question(plan: Plan) -> str:
    return f"Type {CONFIRMATION} to spend up to {exact_usd(plan.estimate.cap_usd)}, or anything else to stop: "


def headline(estimate: Estimate) -> str:
    """Leads with the most it can cost, unless the expected cost was measured on these very models."""
    *others, last = (TITLES[part.provider] for part in estimate.providers)
    providers = f"{', '.join(others)}{' and ' if others else ''}{last}"
    run = f"The complete suite on {providers}"
    # Not the worst case: under a higher cap, retries may use the difference.
    most = exact_usd(estimate.cap_usd)
    if estimate.label:
        return f"{estimate.label}: no provider is called and nothing is spent. Live, this would cost at most {most}."
    if estimate.shortfall:
        return f"The suite on {providers} stops at the cap, so it spends at most {most}."
    if estimate.expected_usd is None:
        return f"{run} will cost at most {most}, and records a token baseline."
    if estimate.rough:
        agent = ", plus the agent's own calls" if estimate.agent_budget else ""
        return f"{run} will cost at most {most}. A rough guess is {usd(estimate.expected_usd)}{agent}."
    return f"{run} will cost about {usd(estimate.expected_usd)}, and at most {most}."


def cautions(estimate: Estimate) -> list[str]:
    """What must not be missed before consenting."""
    hosts = [
        f"{TITLES[part.provider]} calls, and your key, go to {part.base_url}"
        + (f", not to {TITLES[part.provider]}'s own URL." if _is_elsewhere(part.provider, part.base_url) else ".")
        for part in estimate.providers
        if part.base_url and not estimate.label
    ]
    return [*hosts, *(warning for warning in estimate.warnings if warning != estimate.shortfall)]


def table(estimate: Estimate) -> list[list[str]]:
    """Headings, a row for each provider and, if there are several, their total."""
    parts = estimate.providers
    columns = [
        ["provider", *(TITLES[part.provider] for part in parts), "total"],
        ["model", *(_safe(part.model) for part in parts), ""],
        ["calls", *(f"{part.planned_calls:,}" for part in parts), f"{estimate.planned_calls:,}"],
    ]
    if estimate.expected_usd is not None:
        for heading, tokens in (
            ("tokens in", [part.input_tokens or 0 for part in parts]),
            ("tokens out", [part.output_tokens or 0 for part in parts]),
        ):
            columns.append([heading, *(f"{number:,}" for number in (*tokens, sum(tokens)))])
        expected = [*(part.expected_usd or Decimal(0) for part in parts), estimate.expected_usd]
        columns.append(["rough cost" if estimate.rough else "expected", *_amounts(expected)])
    columns.append(["worst case", *_amounts([*(part.worst_case_usd for part in parts), estimate.worst_case_usd])])
    rows = [list(row) for row in zip(*columns, strict=True)]
    return rows if len(parts) > 1 else rows[:-1]


def _aligned(rows: list[list[str]]) -> list[str]:
    padded = [
        [cell.ljust(max(map(len, column))) if number < 2 else cell.rjust(max(map(len, column))) for cell in column]
        for number, column in enumerate(zip(*rows, strict=True))
    ]
    return ["  " + "  ".join(row) for row in zip(*padded, strict=True)]


def _amounts(amounts: list[Decimal]) -> list[str]:
    """To the same number of places, so that the points line up: enough for two digits of the smallest."""
    places = max(2, *(1 - amount.adjusted() if amount else 2 for amount in amounts))
    return [f"${amount:,.{places}f}" for amount in amounts]


def details(estimate: Estimate) -> Iterator[tuple[str, str]]:
    yield "suite", f"{estimate.suite} ({estimate.manifest_hash[:19]}), {estimate.generator} generator"
    if protocol := estimate.terms.get("fingerprint"):
        yield "", f"and the fingerprint ({protocol[:19]}): {len(fingerprint_texts())} short calls to each provider"
    if budget := estimate.agent_budget:
        yield (
            "agent",
            f"{count(budget.exercises, 'exercise')}, each up to {count(budget.calls_per_exercise, 'call')} and "
            f"{duration(budget.seconds_per_exercise * 1000)}; a call up to {budget.input_tokens_per_call:,} tokens in "
            f"and {budget.output_tokens_per_call:,} out",
        )
    parts = estimate.providers
    if not estimate.label:
        yield from _by_provider("hosts", {part.provider: part.base_url or "the provider's own" for part in parts})
        if counters := [TITLES[part.provider] for part in parts if entry_of(part.provider).counts_tokens]:
            yield "counts", f"{', '.join(counters)}: up to 2 free token-count requests a call, to the same host"
    for part in parts:
        if pin := part.pin:
            ceiling = f"{exact_usd(pin.max_input)} in and {exact_usd(pin.max_output)} out per million tokens"
            yield "pin", f"{TITLES[part.provider]} may use only {pin.host}, at up to {ceiling}"
    yield from _by_provider("prices", {part.provider: part.pricing_source for part in parts})
    yield from _by_provider("baseline", {part.provider: part.baseline for part in parts if part.baseline})
    if estimate.rough and not estimate.agent_budget:
        yield "", "Your models will use other amounts: --record-baseline measures them."
    default = estimate.cap_usd == estimate.worst_case_usd
    yield "cap", exact_usd(estimate.cap_usd) + (", the worst case: every call at its output limit" if default else "")


def _by_provider(label: str, facts: dict[Provider, str]) -> Iterator[tuple[str, str]]:
    """One line for each different fact, naming the providers only where they differ."""
    distinct = list(dict.fromkeys(facts.values()))
    for number, fact in enumerate(distinct):
        names = ", ".join(TITLES[provider] for provider in facts if facts[provider] == fact)
        yield "" if number else label, f"{names}: {fact}" if len(distinct) > 1 else fact


def _wrapped(text: str, width: int, lead: str = "") -> list[str]:
    return textwrap.wrap(
        _safe(text),
        width,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _safe(text: str) -> str:
    return printable(redact(text))


def _is_elsewhere(provider: Provider, base_url: str) -> bool:
    return provider in BUILT_IN and not is_official(provider, base_url)
