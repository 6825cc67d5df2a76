"""The exports that are read, and the columns that identify each.

Sources, read 2027-01-02: the SDKs' types, Anthropic's guide for its older reports, and third parties' parsers and
fixtures for the CSV files and OpenRouter's /generation. No provider confirms how batch work is named, that Anthropic
rounds to the nearest cent, that Google's input SKUs leave out cached tokens, or that OpenRouter's `created_at` is UTC
and its `cost_total` net of the cache discount. Headers are known only in English.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

from pytest_inferock.core.names import Provider
from pytest_inferock.reconcile.exports import rows
from pytest_inferock.reconcile.exports.figures import Row
from pytest_inferock.reconcile.exports.record import Record


class Format(NamedTuple):
    title: str
    provider: Provider
    # Tokens per period, money per period, or money per call.
    kind: Literal["usage", "costs", "calls"]
    # It needs one name from each "a|b".
    needs: tuple[str, ...]
    dates: tuple[str, ...]
    # The column that says what a row is for.
    subject: tuple[str, ...]
    figures: tuple[str, ...]
    # None for a row of another product.
    read: Callable[[Record], Row | None]
    # The time that a row covers, whether or not its figures can be read.
    period: Callable[[Record], Row] = rows.period
    # What to do when a column is missing.
    fix: str = "Export it again with every column."


_OPENAI_DATES = ("start_time", "start_time_iso", "end_time", "end_time_iso")
_ANTHROPIC_DATES = ("usage_date_utc", "starting_at", "ending_at")

FORMATS = (
    Format(
        "OpenAI costs",
        "openai",
        "costs",
        ("start_time|start_time_iso", "amount_value|amount"),
        _OPENAI_DATES,
        ("line_item",),
        ("amount_value", "quantity", "list_amount_value"),
        rows.openai_costs,
    ),
    Format(
        "OpenAI usage",
        "openai",
        "usage",
        ("start_time|start_time_iso", "input_tokens", "output_tokens"),
        _OPENAI_DATES,
        ("model",),
        ("input_tokens", "output_tokens", "input_cached_tokens", *rows.OPENAI_WRITES, "num_model_requests"),
        rows.openai_usage,
    ),
    Format(
        "Anthropic costs",
        "anthropic",
        "costs",
        ("usage_date_utc|starting_at", "cost_usd|amount"),
        _ANTHROPIC_DATES,
        ("model",),
        ("cost_usd", "amount", "list_price_usd", "list_amount"),
        rows.anthropic_costs,
    ),
    Format(
        "Anthropic costs by model",
        "anthropic",
        "costs",
        ("usage_date_utc", "input_no_cache_usd", "output_usd", "total_usd"),
        _ANTHROPIC_DATES,
        ("model",),
        (*rows.ANTHROPIC_AMOUNTS, "total_usd"),
        rows.anthropic_costs_by_model,
    ),
    Format(
        "Anthropic usage",
        "anthropic",
        "usage",
        (
            "usage_date_utc|starting_at",
            "usage_input_tokens_no_cache|uncached_input_tokens",
            "usage_output_tokens|output_tokens",
        ),
        _ANTHROPIC_DATES,
        ("model_version", "model"),
        (*rows.ANTHROPIC_TOKENS, "requests"),
        rows.anthropic_usage,
    ),
    Format(
        "Google Cloud Billing",
        "gemini",
        "costs",
        ("date", "sku_description", "|".join(rows.GOOGLE_AMOUNTS)),
        ("date",),
        ("sku_description",),
        (*rows.GOOGLE_AMOUNTS, "usage_amount", *rows.GOOGLE_SAVINGS),
        rows.cloud_billing,
        rows.pacific_day,
        "In Reports, group by 'Date > SKU'.",
    ),
    Format(
        "OpenRouter generations",
        "openrouter",
        "calls",
        ("generation_id|id", "cost_total|total_cost"),
        ("generation_id", "id", "created_at"),
        ("model_permaslug", "model"),
        ("cost_total", "total_cost", "byok_usage_inference", "tokens_prompt", "tokens_completion", "tokens_cached"),
        rows.openrouter_call,
        rows.generation_period,
    ),
    Format(
        "OpenRouter daily activity",
        "openrouter",
        "costs",
        ("date", "model|model_permaslug|slug", "usage", "requests|prompt_tokens"),
        ("date",),
        ("model", "model_permaslug", "slug"),
        ("usage", "byok_usage_inference", "byok_usage", "requests", "prompt_tokens", "completion_tokens"),
        rows.openrouter_activity,
        rows.openrouter_day,
    ),
    Format(
        "OpenRouter dashboard totals",
        "openrouter",
        "costs",
        ("|".join(rows.DASHBOARD_DAYS), "total_usage"),
        rows.DASHBOARD_DAYS,
        ("model",),
        ("total_usage", "request_count", "tokens_prompt", "tokens_completion"),
        rows.openrouter_totals,
        rows.openrouter_day,
        "Export spend by day and model.",
    ),
)


@lru_cache(maxsize=256)
def format_of(columns: frozenset[str], *, idle: bool = False) -> Format | None:
    """An idle bucket has only its times, so it stands for the first of its provider's formats."""
    return next((form for form in FORMATS if not _missing(form.needs[:1] if idle else form.needs, columns)), None)


def explain_unknown(headers: Iterable[frozenset[str]]) -> str:
    """Why none of these sets of columns is an export, as the rest of a sentence."""
    near = [(missing, form) for columns in headers for form in FORMATS if (missing := _missing(form.needs, columns))]
    near = [(missing, form) for missing, form in near if len(missing) == 1]
    if not near:
        titles = ", ".join(form.title for form in FORMATS)
        return f"has no header of a known export. These are read, as CSV or JSON: {titles}."
    missing, form = max(near, key=lambda pair: len(pair[1].needs))
    return f"looks like {form.title}, but has no column {missing[0].partition('|')[0]}. {form.fix}"


def _missing(needs: tuple[str, ...], columns: frozenset[str]) -> list[str]:
    return [need for need in needs if columns.isdisjoint(need.split("|"))]
