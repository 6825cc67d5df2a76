"""Phrases that every renderer shares, as plain text. Each renderer escapes them in its own way."""

import shlex
from collections.abc import Callable, Iterable
from decimal import Decimal
from pathlib import Path

from pytest_inferock.core.money import usd
from pytest_inferock.core.text import duration
from pytest_inferock.ledger.checked import split_reasons
from pytest_inferock.ledger.model import Example, ProviderReceipt, Receipt, Spend, State, Totals
from pytest_inferock.providers.registry import TITLES
from pytest_inferock.records.run import Mode
from pytest_inferock.records.surfaces import Surface

NOTHING_REAL = "No provider was called and no money was spent. These figures describe no real model."
SIMULATED = f"SIMULATED. {NOTHING_REAL}"
NOT_CHECKED = "not checked"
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
STATE_MARKS: dict[State, str] = {"watched-clean": "✓", "signal": "✗", "not-openable": "–"}


def subject(receipt: Receipt) -> str:
    if receipt.since or receipt.until:
        return "real traffic"
    return " and ".join(dict.fromkeys(_MODES[run.mode] for run in receipt.runs)) or _MODES[receipt.mode]


def is_running(receipt: Receipt) -> bool:
    return any(run.state == "running" for run in receipt.runs)


def status(receipt: Receipt) -> str:
    """For a reader. receipt.json's own status says only whether anything is missing so far."""
    if not is_running(receipt):
        return receipt.status
    return "still running" if receipt.status == "complete" else f"still running, {receipt.status}"


def title(receipt: Receipt) -> str:
    return f"Inferock receipt: {subject(receipt)}, {status(receipt)}"


def in_home(home: Path | None, command: str) -> str:
    """A command that reads the same home from any folder. A file is given no home: it must hold no path."""
    return f"INFEROCK_HOME={shlex.quote(str(home))} {command}" if home else command


def in_a_line(facts: Iterable[tuple[str, str]]) -> str:
    return " · ".join(f"{name.lower()} {fact}" for name, fact in facts)


def cost(row: Spend | Totals, write: Callable[[Decimal], str] = usd) -> str:
    return amount(row.spent_usd, lower_bound=row.lower_bound, write=write)


def amount(value: Decimal, *, lower_bound: bool, write: Callable[[Decimal], str] = usd) -> str:
    """Never $0.00 for what is unknown."""
    if not lower_bound:
        return write(value)
    if not value:
        return "unknown"
    # A column writes an amount that is too small for it as "< $0.01".
    return f"≥ {usd(value) if write(value).startswith('<') else write(value)}"


def money_loss(totals: Totals, write: Callable[[Decimal], str] = usd) -> str:
    """The figure for every page and table. A zero is put in words, since it has several meanings."""
    if totals.money_loss_usd:
        return amount(totals.money_loss_usd, lower_bound=totals.lower_bound, write=write)
    if not totals.usable_calls:
        return NOT_CHECKED
    if totals.lower_bound and not totals.spent_usd:
        return "unknown"
    known = "none proven" if totals.possible_loss_usd else "none found"
    return f"{known}, part unknown" if totals.lower_bound and totals.signals else known


def time_loss(totals: Totals) -> str:
    return duration(totals.time_loss_ms) if totals.time_loss_ms or totals.usable_calls else NOT_CHECKED


def checked_line(totals: Totals) -> str:
    """How much of the amount spent was checked. Empty if nothing was spent."""
    split, *largest = [*map(str, split_reasons(totals))] or [""]
    return f"{split}: {', '.join(largest)}" if largest else split


def headline(totals: Totals) -> str:
    """The four figures, which are never added. Its amounts are plain, for tools that read it."""
    return (
        f"spent {usd(totals.spent_usd)} · money loss {usd(totals.money_loss_usd)} · "
        f"time loss {duration(totals.time_loss_ms)} · invoice-check exposure {usd(totals.exposure_usd)}"
    ) + (" (lower bounds)" if totals.lower_bound else "")


def section_name(receipt: Receipt, section: ProviderReceipt) -> str:
    """The provider's name, numbered if the receipt holds several of its runs."""
    same = [other.run_id for other in receipt.providers if other.provider == section.provider]
    return TITLES[section.provider] + (f" {same.index(section.run_id) + 1}" if len(same) > 1 else "")


def place(example: Example) -> str:
    return (example.where or example.request_id or f"call {example.call_id}") + (" (mocked)" if example.mocked else "")


def some(names: list[str], separator: str = ", ") -> str:
    return separator.join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
