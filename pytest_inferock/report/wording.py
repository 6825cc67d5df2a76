"""Phrases that every renderer shares, as plain text. Each renderer escapes them in its own way."""

from collections import defaultdict
from decimal import Decimal

from pytest_inferock.core.money import PRICING_UNKNOWN, usd
from pytest_inferock.core.settings import DEFAULT_HOURLY_RATE_USD
from pytest_inferock.core.text import count, duration
from pytest_inferock.ledger.checked import split_reasons
from pytest_inferock.ledger.coverage import NOTHING_DELIVERED
from pytest_inferock.ledger.model import (
    Example,
    Exposure,
    FailedCalls,
    Finding,
    Latency,
    ProviderReceipt,
    Receipt,
    Spend,
    State,
    SurfaceRow,
    Totals,
)
from pytest_inferock.providers.registry import TITLES
from pytest_inferock.records.call import FailureKind
from pytest_inferock.records.run import Mode
from pytest_inferock.records.surfaces import SURFACES, Surface

NOTHING_REAL = "No provider was called and no money was spent. These figures describe no real model."
SIMULATED = f"SIMULATED. {NOTHING_REAL}"
_MODES: dict[Mode, str] = {
    "live": "suite run",
    "offline": "SIMULATED suite run",
    "watch": "watched tests",
    "proxy": "proxied traffic",
    "audit": "audit of recordings",
}
SURFACE_TITLES: dict[Surface, tuple[str, str]] = {
    "output_integrity": ("Output integrity", "Empty, truncated or off-schema replies"),
    "tool_call_validity": ("Tool calls", "Undeclared tools or invalid arguments"),
    "stream_termination": ("Stream termination", "Streams that broke or never ended"),
    "cache_integrity": ("Cache integrity", "Cache hits charged at the wrong rate"),
    "drift_regression": ("Drift", "Reruns that disagree, accuracy that fell"),
    "factuality_known_answer": ("Known answers", "Wrong facts and false citations"),
    "duplicate_request_id": ("Duplicates", "One operation billed twice"),
    "retry_amplification": ("Retries", "Attempts that a provider failure forced"),
    "latency_token_accounting": ("Latency and accounting", "Slow calls, errors, token counts and charges"),
    "served_model": ("Served model", "Another model than the one asked for"),
    "security_governance": ("Security", "Leaked credentials and billed refusals"),
    "openai_content_filter": ("OpenAI content filter", "Filtered replies that were billed"),
    "anthropic_token_crosscheck": ("Anthropic token cross-check", "Output billed beyond the text"),
}
_FAILURES: dict[FailureKind, tuple[str, str]] = {
    "bad_key": ("the key was refused", "Check the key, and that it may use this model."),
    "no_credit": ("the account is out of credit", "Add credit, or raise its spend limit."),
    "rate_limit": ("a rate limit was hit", ""),
    "bad_request": ("the request was rejected", ""),
    "server": ("a server error came back", ""),
    "timeout": ("no reply came in time", ""),
    "connection": ("the connection broke", ""),
    "unreachable": ("the host could not be reached", "Check the network and the base URL."),
    "unreadable": ("the reply was not this API's", "Check the base URL, and any proxy or portal on the way."),
}
_OWNERS = {"provider": "the provider's", "customer": "yours", "unknown": "not known"}
STATE_MARKS: dict[State, str] = {"watched-clean": "✓", "signal": "✗", "not-openable": "–"}


def subject(receipt: Receipt) -> str:
    if receipt.since or receipt.until:
        return "real traffic"
    return " and ".join(dict.fromkeys(_MODES[run.mode] for run in receipt.runs)) or _MODES[receipt.mode]


def title(receipt: Receipt) -> str:
    return f"Inferock receipt: {subject(receipt)}, {receipt.status}"


def failed_heading(totals: Totals) -> str:
    return f"Failed calls: {totals.failed_calls:,} of {totals.calls:,}"


def failed_lines(receipt: Receipt) -> list[str]:
    return [f"{section_name(receipt, part)}: {_failed(cause)}" for part in receipt.providers for cause in part.failures]


def _failed(cause: FailedCalls) -> str:
    what, advice = _FAILURES[cause.kind]
    names = ", ".join(
        dict.fromkeys(filter(None, (f"HTTP {cause.status}" if cause.status else None, cause.type, cause.code)))
    )
    said = f"{count(cause.calls, 'call')}, {what}{names and f' ({names})'}."
    return f"{said} Whose fault: {_OWNERS[cause.owner]}. {advice}".strip()


def spend_groups(receipt: Receipt) -> list[tuple[str, list[Spend]]]:
    return [(name, rows) for name, rows in (("task or test", receipt.tasks), *receipt.labels.items()) if rows]


def cost(row: Spend) -> str:
    return amount(row.spent_usd, lower_bound=row.lower_bound)


def amount(value: Decimal, *, lower_bound: bool) -> str:
    """Never $0.00 for what is unknown."""
    if not lower_bound:
        return usd(value)
    return f"≥ {usd(value)}" if value else "unknown"


def possible_line(totals: Totals) -> str:
    return (
        f"possible loss {usd(totals.possible_loss_usd)}: calls whose fault the evidence puts on nobody. "
        "It is in no other figure."
    )


def checked_line(totals: Totals) -> str:
    """How much of the amount spent was checked. Empty if nothing was spent."""
    split, *largest = [*map(str, split_reasons(totals))] or [""]
    return f"{split}: {', '.join(largest)}" if largest else split


def figures(totals: Totals) -> list[tuple[str, str]]:
    """The four headline figures, which are never added."""
    at_least = "≥ " if totals.lower_bound else ""
    return [
        ("spent", at_least + usd(totals.spent_usd)),
        ("money loss", at_least + usd(totals.money_loss_usd)),
        ("time loss", duration(totals.time_loss_ms)),
        ("invoice-check exposure", at_least + usd(totals.exposure_usd)),
    ]


def headline(totals: Totals) -> str:
    """Its amounts are plain, for tools that read it; a lower bound is said at the end."""
    line = " · ".join(f"{name} {value.removeprefix('≥ ')}" for name, value in figures(totals))
    return f"{line} (lower bounds)" if totals.lower_bound else line


def scope(receipt: Receipt) -> str:
    """Which runs, and when."""
    runs = receipt.runs
    parts = [f"run {runs[0].id}" if len(runs) == 1 else count(len(runs), "run"), count(receipt.totals.calls, "call")]
    parts += [f"since {receipt.since:%Y-%m-%d %H:%M} UTC"] if receipt.since else []
    parts += [f"until {receipt.until:%Y-%m-%d %H:%M} UTC"] if receipt.until else []
    if len(runs) == 1 and runs[0].cap_usd is not None:
        parts.append(f"cap {usd(runs[0].cap_usd)}")
    for suite in (run.suite for run in runs if run.suite):
        parts += [suite.version, f"generator={suite.generator}"]
        if suite.agent:
            parts.append(f"agent {suite.agent.name} {suite.agent.version} ({suite.agent.source})")
    return " · ".join(dict.fromkeys(parts))


def section_name(receipt: Receipt, section: ProviderReceipt) -> str:
    """The provider's name, numbered if the receipt holds several of its runs."""
    same = [other.run_id for other in receipt.providers if other.provider == section.provider]
    return TITLES[section.provider] + (f" {same.index(section.run_id) + 1}" if len(same) > 1 else "")


def watched(section: ProviderReceipt) -> str:
    return f"surfaces watched {section.surfaces_watched}/{len(SURFACES)}"


def section_summary(section: ProviderReceipt) -> str:
    totals, models = section.totals, [model.name for model in section.models]
    planned = f" ({section.planned_calls} planned)" if section.planned_calls not in (None, totals.calls) else ""
    parts = [
        watched(section),
        count(totals.calls, "call") + planned,
        f"spent {figures(totals)[0][1]}",
        ", ".join(models) if len(models) <= 2 else count(len(models), "model"),
        section.hosts and f"via {some(section.hosts)}",
        section.served_hosts and f"served by {some(section.served_hosts)}",
        section.traffic and "traffic: {organic} organic, {fill} fill".format_map(defaultdict(int, section.traffic)),
        section.battery and f"battery {section.battery.correct}/{section.battery.answered}",
    ]
    return " · ".join(part for part in parts if part)


def cell(row: SurfaceRow) -> str:
    return f"signal ({row.signals:,})" if row.state == "signal" else row.state


def booked(finding: Finding) -> str:
    """What a finding adds to the ledgers, and whose doing it is."""
    if finding.grade == "pricing_unknown":
        amount = PRICING_UNKNOWN
    elif finding.time_loss_ms:
        amount = f"time loss {duration(finding.time_loss_ms)}"
    elif finding.possible_loss_usd:
        amount = f"possible loss {usd(finding.possible_loss_usd)}"
    elif finding.grade == "triage_only":
        amount = "triage, no money"
    else:
        amount = f"money loss {usd(finding.money_loss_usd)}, {finding.booking}, {finding.grade.replace('_', ' ')}"
    liability = {"provider": "", "customer": "; the customer's liability", "unknown": "; liability unknown"}
    return amount + liability[finding.liability]


def place(example: Example) -> str:
    return (example.where or example.request_id or f"call {example.call_id}") + (" (mocked)" if example.mocked else "")


def closed_rows(receipt: Receipt) -> list[tuple[str, str]]:
    """Each not-openable row with its reason, said once for all that share it."""
    sections_by_reason: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for section in receipt.providers:
        for row in section.surfaces:
            if row.state == "not-openable":
                # With nothing delivered, one reason closes every row.
                rows = "every other row" if NOTHING_DELIVERED in row.reason_codes else row.id
                sections_by_reason[rows, row.reason].append(section_name(receipt, section))
    return [
        (f"{rows} ({', '.join(dict.fromkeys(names))})", reason) for (rows, reason), names in sections_by_reason.items()
    ]


def exposure_line(exposure: Exposure) -> str:
    return f"{exposure.code} {usd(exposure.usd)} on {exposure.cache_read_tokens:,} cached tokens: verify your invoice"


def latency_line(latency: Latency) -> str:
    parts = [f"median {duration(latency.median_ms)}, p95 {duration(latency.p95_ms)}"]
    if latency.median_first_ms is not None:
        parts.append(
            f"first token {duration(latency.median_first_ms)} "
            f"(good {duration(latency.good_first_ms)}, acceptable {duration(latency.acceptable_first_ms)})"
        )
    if latency.tokens_per_second is not None:
        parts.append(
            f"{latency.tokens_per_second:,} tokens/s "
            f"(good {latency.good_tokens_per_second}, acceptable {latency.acceptable_tokens_per_second})"
        )
    return f"{latency.segment.replace('_', ', ')}: " + " · ".join(parts)


def ledger_lines(receipt: Receipt) -> list[str]:
    """The combined summary below the headline."""
    totals, rate = receipt.totals, receipt.assumptions.hourly_rate_usd
    lines = [
        f"{count(totals.calls, 'call')} · {totals.tokens.input:,} tokens in, {totals.tokens.output:,} out · "
        f"{count(totals.signals, 'signal')}",
        f"money loss {usd(totals.money_loss_usd)} = provider-recognized {usd(totals.provider_recognized_usd)} + "
        f"recognition gap {usd(totals.recognition_gap_usd)}",
    ]
    if totals.time_loss_ms:
        whose = "a default assumption" if rate == DEFAULT_HOURLY_RATE_USD else "your assumption"
        lines.append(
            f"time loss {duration(totals.time_loss_ms)} = recognized {duration(totals.time_recognized_ms)} + time gap "
            f"{duration(totals.time_gap_ms)}; about {usd(totals.time_value_usd)} at {usd(rate)} an hour ({whose})"
        )
    return lines


def credit(receipt: Receipt) -> str:
    return f"Graded by The Inferock Standard, {receipt.standard}."


def some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
