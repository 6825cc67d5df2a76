"""What each provider served, how fast, and which of its calls failed."""

from collections import defaultdict
from dataclasses import dataclass

from pytest_inferock.core.money import exact_usd, usd_column
from pytest_inferock.core.text import count, duration
from pytest_inferock.ledger.model import FailedCalls, Latency, ProviderReceipt, Receipt
from pytest_inferock.records.call import FailureKind
from pytest_inferock.records.surfaces import SURFACES
from pytest_inferock.report import wording
from pytest_inferock.report.explanations import OWNERS

_FAILURES: dict[FailureKind, tuple[str, str]] = {
    "bad_key": ("the key was refused", "Check the key, and that it may use this model."),
    "no_credit": ("the account is out of credit", "Add credit, or raise its spend limit."),
    "rate_limit": ("a rate limit was hit", "Send fewer calls at once, or raise the limit."),
    "bad_request": ("the request was rejected", "Check the model's name and the request's fields."),
    "server": ("a server error came back", "Check the provider's status page."),
    "timeout": ("no reply came in time", "Check the timeout, and the provider's status page."),
    "connection": ("the connection broke", "Check the network, and any proxy on the way."),
    "unreachable": ("the host could not be reached", "Check the network and the base URL."),
    "unreadable": ("the reply was not this API's", "Check the base URL, and any proxy or portal on the way."),
}


@dataclass(frozen=True)
class ProviderView:
    name: str
    spent: str
    summary: str
    speed: list[str]
    # Pairs of a name and a fact, for the pages.
    details: list[tuple[str, str]]
    latency: list[Latency]


def providers(receipt: Receipt) -> list[ProviderView]:
    write = usd_column(section.totals.spent_usd for section in receipt.providers)
    return [
        ProviderView(
            wording.section_name(receipt, section),
            wording.cost(section.totals, write),
            _summary(section, several_runs=len(receipt.runs) > 1),
            list(map(_speed, section.latency)),
            _details(section),
            section.latency,
        )
        for section in receipt.providers
    ]


def failed_lines(receipt: Receipt) -> list[str]:
    return [
        f"{wording.section_name(receipt, section)}: {failure_in_words(cause)}"
        for section in receipt.providers
        for cause in section.failures
    ]


def failure_in_words(cause: FailedCalls) -> str:
    what, advice = _FAILURES[cause.kind]
    names = ", ".join(
        dict.fromkeys(filter(None, (f"HTTP {cause.status}" if cause.status else None, cause.type, cause.code)))
    )
    said = f"{count(cause.calls, 'call')}, {what}{names and f' ({names})'}."
    return f"{said} Whose fault: {OWNERS[cause.owner]}. {advice}"


def _summary(section: ProviderReceipt, several_runs: bool) -> str:
    totals, models = section.totals, [model.name for model in section.models]
    planned = f" ({section.planned_calls} planned)" if section.planned_calls not in (None, totals.calls) else ""
    parts = [
        f"surfaces watched {section.surfaces_watched}/{len(SURFACES)}",
        count(totals.calls, "call") + planned,
        wording.some(models),
        section.hosts and f"via {wording.some(section.hosts)}",
        section.served_hosts and f"served by {wording.some(section.served_hosts)}",
        section.traffic and "traffic: {organic} organic, {fill} fill".format_map(defaultdict(int, section.traffic)),
        section.battery and f"{section.battery.correct} of {section.battery.answered} test questions right",
        several_runs and f"run {section.run_id}",
    ]
    return " · ".join(part for part in parts if part)


def _details(section: ProviderReceipt) -> list[tuple[str, str]]:
    details = []
    if exposure := section.exposure:
        details.append(("Cache discount", f"{exposure.trace} = {exact_usd(exposure.usd)}"))
    if section.battery:
        details.append(("Test questions", section.battery.verdict))
    return details


def _speed(latency: Latency) -> str:
    parts = [f"median {duration(latency.median_ms)}, 95% within {duration(latency.p95_ms)}"]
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
    return f"{latency.segment.replace('_', ' ')} calls: " + " · ".join(parts)
