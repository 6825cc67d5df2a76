"""What a row of each provider's exports means."""

import re
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache, lru_cache

from pytest_inferock.core.errors import InputError
from pytest_inferock.core.money import ZERO
from pytest_inferock.core.names import Provider
from pytest_inferock.pricing.book import tier_name
from pytest_inferock.pricing.loading import load_table
from pytest_inferock.reconcile.exports.billers import ALL_MODELS, BILLERS, OTHER_CHARGES, model_key, token_class
from pytest_inferock.reconcile.exports.figures import LONG_RATE, MEDIA, OVER_200K, SCOPES, Amount, Figures, Row, Tokens
from pytest_inferock.reconcile.exports.record import Record
from pytest_inferock.reconcile.exports.skus import is_shared
from pytest_inferock.reconcile.model import TokenClass

_FOREIGN = "the export is not in US dollars"
_OWN_KEY = "your own upstream key paid for part of it, and OpenRouter only estimates that part"
_ADJUSTMENT = "a row has an amount and no tokens, so it may be an adjustment"
_SHARED_SKU = "Google bills more than one model under this SKU"
_DASHBOARD = "the dashboard's totals may be in another time zone, and may include what your own upstream keys paid"
_OVERLAPPING_GROUPS = "rows that are grouped by RBAC group count some usage more than once"
_QUALIFYING = ("service_tier", "usage_type", "speed", "inference_geo", "region", "context_window", "completion_window")
# These say which tokens a row is for, or that nothing about them is special. Any other word may change the price.
_PLAIN = frozenset(
    (
        *("input", "output", "total", "token", "tokens", "text", "reasoning", "thinking", "short", "context"),
        *("cache", "cached", "uncached", "no", "read", "reads", "write", "writes", "creation", "ephemeral"),
        *("5m", "30m", "1h", "12h", "message", "global", "not_available", "unlabeled"),
    )
)
_GEMINI_SERVICES = ("gemini api", "generative language")
_BARE_MODEL = re.compile(r"(?i)(?:gpt-|o\d)[\w.-]*")
_TOKEN_UNITS = {"count": 1, "token": 1, "tokens": 1, "1000_tokens": 1000}
_NO_TOKENS: Tokens = {"input": 0, "cache_read": 0, "cache_write": 0, "output": 0}


def period(record: Record) -> Row:
    """The time that a row of OpenAI's or Anthropic's covers."""
    if "usage_date_utc" in record.cells:
        return Row(start=record.moment("usage_date_utc"))
    if "starting_at" in record.cells:
        end = record.moment("ending_at") if record.text("ending_at") else None
        return Row(start=record.moment("starting_at"), end=end)
    end = _openai_time(record, "end_time") if record.text("end_time", "end_time_iso") else None
    return Row(start=_openai_time(record, "start_time"), end=end)


def _openai_time(record: Record, column: str) -> datetime:
    # A spreadsheet can respell the ISO time or shorten the seconds to 1.8E+09, but seldom does both.
    seconds, iso = record.text(column), record.text(f"{column}_iso")
    return record.moment(f"{column}_iso" if iso and (not seconds or "e" in seconds.lower()) else column)


def _in_period(record: Record, model: str, figures: Figures) -> Row:
    row = period(record)
    figures.scopes = frozenset(f"{name}={value.lower()}" for name in SCOPES if (value := record.text(name)))
    stated = (record.text(column).lower().replace(" ", "") for column in _QUALIFYING)
    figures.qualifiers |= _qualifiers(record.text("token_type"), *stated)
    if record.text("rbac_group_id"):
        figures.doubt = _OVERLAPPING_GROUPS
    row.model, row.figures = model, figures
    return row


@lru_cache(maxsize=1024)
def _qualifiers(words: str, *values: str) -> frozenset[str]:
    found = {*re.findall(r"[^\W_]+", words.lower()), *map(_one_spelling, values)}
    return frozenset(tier for word in found - _PLAIN if (tier := tier_name(word)) and not MEDIA.search(word))


def _one_spelling(value: str) -> str:
    # A spreadsheet may garble the sign in "≤ 200k".
    if value.endswith("200k"):
        return OVER_200K if ">" in value else "short"
    return value


def _model(provider: Provider, name: str, *tier_words: str) -> str:
    return model_key(provider, name, "batch" in " ".join(tier_words).lower()) if name else ALL_MODELS


def _priced(record: Record, usd: Decimal, name: TokenClass, tokens: int | None = None, currency: str = "") -> Figures:
    counts = None if tokens is None or name == "other" else _NO_TOKENS | {name: tokens}
    if currency.lower().rstrip(".") not in ("", "usd", "$", "us$"):
        return Figures(tokens=counts, doubt=_FOREIGN)
    if usd < 0:
        return Figures(tokens=dict(_NO_TOKENS), amounts={}, credit_usd=-usd)
    doubt = _ADJUSTMENT if usd and tokens == 0 else None
    return Figures(tokens=counts, amounts={name: Amount.stated(usd, record.spelling.places)}, doubt=doubt)


def _quantity(record: Record, column: str, unit_column: str) -> int | None:
    # An empty unit is unknown. Older exports have no such column, and count tokens.
    factor = _TOKEN_UNITS.get(record.text(unit_column).lower().rstrip(".")) if unit_column in record.cells else 1
    if factor is None or record.text(column).startswith("-"):
        return None
    if factor == 1:
        return record.count(column)
    thousands = record.amount(column)
    return None if thousands is None else round(thousands * factor)


def _split_input(record: Record, total: str, output: str, read: str = "", *writes: str) -> Tokens | None:
    """For exports whose input includes the cache counts."""
    if not (record.text(total) and record.text(output)):
        return None
    tokens: Tokens = {"input": record.required_count(total), "output": record.required_count(output)}
    for column in (read, *writes):
        if (count := record.count(column)) is not None:
            name: TokenClass = "cache_read" if column == read else "cache_write"
            tokens[name] = tokens.get(name, 0) + count
            tokens["input"] -= count
    if tokens["input"] < 0:
        raise record.error(total, "is less than the cached tokens that it includes", "Download the export again.")
    return tokens


# The sum, and then its parts.
OPENAI_WRITES = ("input_cache_write_tokens", "input_cache_write_30m_tokens", "input_cache_write_12h_tokens")


def openai_usage(record: Record) -> Row:
    for column in ("input_tokens", "output_tokens"):
        record.required_count(column)
    writes = OPENAI_WRITES[:1] if record.text(OPENAI_WRITES[0]) else OPENAI_WRITES[1:]
    tokens = _split_input(record, "input_tokens", "output_tokens", "input_cached_tokens", *writes)
    batch = "batch" if record.text("batch").lower() in ("true", "1", "yes") else ""
    model = _model("openai", record.text("model"), batch, record.text("service_tier"))
    return _in_period(record, model, Figures(requests=record.count("num_model_requests"), tokens=tokens))


def openai_costs(record: Record) -> Row:
    # Such as "priority | gpt-6-luna, cached input, long context".
    line_item = record.text("line_item")
    tier, _, rest = line_item.rpartition("|")
    model, _, kind = rest.partition(",")
    # Scale Tier's token types describe capacity that was bought, and not tokens that were used.
    is_capacity = re.search(r"(?i)scale.?tier", line_item)
    name = "other" if is_capacity else token_class(record.text("token_type") or kind)
    tokens = None if name == "other" else _quantity(record, "quantity", "quantity_unit")
    usd = record.required_amount("amount_value")
    figures = _priced(record, usd, name, tokens, record.text("amount_currency"))
    figures.qualifiers = _qualifiers(f"{tier} {kind}")
    model = re.sub(r"(?i)\s+(?:text|audio|image)$", "", model.strip())
    is_fee = line_item and name == "other" and not _BARE_MODEL.fullmatch(rest.strip())
    return _in_period(record, OTHER_CHARGES if is_fee else _model("openai", model, tier, kind), figures)


# The console's columns, and then the API's. `token_class` tells the class from each name.
ANTHROPIC_TOKENS = (
    *(f"usage_input_tokens_{kind}" for kind in ("no_cache", "cache_read", "cache_write")),
    *(f"usage_input_tokens_cache_write_{life}" for life in ("5m", "1h")),
    "usage_output_tokens",
    *(f"{kind}_input_tokens" for kind in ("uncached", "cache_read")),
    *(f"cache_creation_ephemeral_{life}_input_tokens" for life in ("5m", "1h")),
    "output_tokens",
)


def _anthropic_model(record: Record) -> str:
    return _model("anthropic", record.text("model_version", "model"), record.text("usage_type", "service_tier"))


def anthropic_usage(record: Record) -> Row:
    tokens = dict(_NO_TOKENS)
    for column in filter(record.cells.__contains__, ANTHROPIC_TOKENS):
        name = token_class(column)
        tokens[name] += record.required_count(column) if name in ("input", "output") else record.count(column) or 0
    return _in_period(record, _anthropic_model(record), Figures(requests=record.count("requests"), tokens=tokens))


def anthropic_costs(record: Record) -> Row:
    in_dollars = "cost_usd" in record.cells
    usd = record.required_amount("cost_usd") if in_dollars else record.required_amount("amount").scaleb(-2)
    name, cost_type = token_class(record.text("token_type")), record.text("cost_type").lower()
    is_fee = name == "other" and cost_type and not cost_type.startswith("token")
    figures = _priced(record, usd, name, currency=record.text("currency"))
    figures.tokens = None
    return _in_period(record, OTHER_CHARGES if is_fee else _anthropic_model(record), figures)


ANTHROPIC_AMOUNTS = (
    *(f"input_{kind}_usd" for kind in ("no_cache", "cache_read", "cache_write_5m", "cache_write_1h")),
    "output_usd",
)


def anthropic_costs_by_model(record: Record) -> Row:
    """One column for each token class."""
    figures, columns = Figures(), list(filter(record.cells.__contains__, ANTHROPIC_AMOUNTS))
    for column in columns:
        figures += _priced(record, record.amount(column) or ZERO, token_class(column))
    total, parts = _priced(record, record.required_amount("total_usd"), "other").total, figures.total
    if not (total and parts and parts.low <= total.high and total.low <= parts.high):
        # An empty part is zero only where the total shows that.
        for column in columns:
            record.required_amount(column)
        figures.doubt = "a row's total is not the sum of its token amounts"
    return _in_period(record, _anthropic_model(record), figures)


GOOGLE_AMOUNTS = ("unrounded_subtotal", "subtotal", "unrounded_subtotal_foreign", "subtotal_foreign")
GOOGLE_SAVINGS = (
    "negotiated_savings",
    "savings_programs",
    "savings_programmes",
    "other_savings",
    "discounts",
    "promotions_and_others",
)


def pacific_day(record: Record) -> Row:
    return Row(start=record.moment("date", BILLERS["gemini"].zone))


def cloud_billing(record: Record) -> Row | None:
    sku, service = record.text("sku_description").lower(), record.text("service_description").lower()
    if not service.startswith(_GEMINI_SERVICES) and (service or "gemini" not in sku):
        return None
    name = token_class(sku) if "gemini" in sku else "other"
    tokens = None if name == "other" else _quantity(record, "usage_amount", "usage_unit")
    column = next(column for column in GOOGLE_AMOUNTS if column in record.cells)
    if column.endswith("foreign"):
        figures = _priced(record, ZERO, name, tokens, currency="foreign")
    else:
        figures = _priced(record, record.required_amount(column), name, tokens, record.text("currency"))
    # The subtotal is already net of savings.
    if figures.amounts is not None and (saved := sum(abs(record.amount(c) or ZERO) for c in GOOGLE_SAVINGS)):
        figures.discount_usd += saved
    # Any other word that may change the price stays in the model's name.
    figures.qualifiers = _qualifiers(sku) & {LONG_RATE, "priority"}
    start = pacific_day(record).start
    if name != "other" and is_shared(_model("gemini", sku), start.date()):
        figures.doubt = figures.doubt or _SHARED_SKU
    return Row(start=start, model=OTHER_CHARGES if name == "other" else _model("gemini", sku, sku), figures=figures)


def _openrouter_amount(record: Record, fee: str, upstream: str) -> Figures:
    upstream_usd = record.amount(upstream)
    if not upstream_usd:
        return _priced(record, record.required_amount(fee), "other")
    figures = _priced(record, (record.required_amount(fee) if record.cells[fee] else ZERO) + upstream_usd, "other")
    figures.doubt = _OWN_KEY
    return figures


DASHBOARD_DAYS = ("date_day", "created_at_day")


def openrouter_day(record: Record) -> Row:
    return Row(start=record.moment(next(column for column in (*DASHBOARD_DAYS, "date") if column in record.cells)))


def openrouter_activity(record: Record) -> Row:
    own_key = "byok_usage" if "byok_usage" in record.cells else "byok_usage_inference"
    figures = _openrouter_amount(record, "usage", own_key)
    figures.requests = record.count("requests")
    # After a hit in OpenRouter's response cache, the cached tokens need not be among the prompt's.
    is_part = (record.count("cached_tokens") or 0) <= (record.count("prompt_tokens") or 0)
    figures.tokens = _split_input(record, "prompt_tokens", "completion_tokens", "cached_tokens" if is_part else "")
    model = _model("openrouter", record.text("model", "model_permaslug", "slug"))
    return Row(start=openrouter_day(record).start, model=model, figures=figures)


def openrouter_totals(record: Record) -> Row:
    figures = _priced(record, record.required_amount("total_usage"), "other")
    figures.requests = record.count("request_count")
    figures.tokens = _split_input(record, "tokens_prompt", "tokens_completion")
    figures.doubt = _DASHBOARD
    model = _model("openrouter", record.text("model"))
    return Row(start=openrouter_day(record).start, model=_slugs().get(model, model), figures=figures)


@cache
def _slugs() -> dict[str, str]:
    """The dashboard shows titles, such as "Claude Opus 5.5". One stands for a slug if only one author has it."""
    slugs = {_model("openrouter", name) for name in load_table("openrouter").names if re.match(r"\w.*/", name)}
    titles = Counter(slug.partition("/")[2] for slug in slugs)
    return {title: slug for slug in slugs if titles[title := slug.partition("/")[2]] == 1}


def generation_period(record: Record) -> Row:
    start = _generation_time(record, record.text("generation_id", "id"))
    return Row(start=start or datetime.now(UTC), is_dated=start is not None)


def openrouter_call(record: Record) -> Row:
    call_id = record.text("generation_id", "id")
    if not call_id:
        raise record.error("generation_id", "is empty")
    if "cost_total" in record.cells:
        figures = _openrouter_amount(record, "cost_total", "byok_usage_inference")
        figures.tokens = _split_input(record, "tokens_prompt", "tokens_completion", "tokens_cached")
    else:
        own_key = record.text("is_byok").lower() == "true"
        figures = _openrouter_amount(record, "total_cost", "upstream_inference_cost" if own_key else "")
        figures.tokens = _split_input(
            record, "native_tokens_prompt", "native_tokens_completion", "native_tokens_cached"
        )
    figures.requests = 1
    when = generation_period(record)
    return Row(
        start=when.start,
        is_dated=when.is_dated,
        model=_model("openrouter", record.text("model_permaslug", "model")),
        figures=figures,
        call_id=call_id,
        has_fees=any(record.amount(column) for column in ("cost_web_search", "cost_file_processing")),
    )


def _generation_time(record: Record, call_id: str) -> datetime | None:
    try:
        return record.moment("created_at")
    except InputError:
        # Excel saves a time with milliseconds as "04:04.9". The id holds the second too.
        if stamp := re.match(r"(?i)gen-(\d{10})-", call_id):
            return datetime.fromtimestamp(int(stamp[1]), UTC)
        if record.text("created_at"):
            raise
        return None
