"""Made-up calls, and the exports that a faithful provider would give for them.

Each writer takes `cost`, which maps (token class, honest amount) to the amount billed, to plant an overcharge.
"""

import csv
import io
import json
from collections import defaultdict
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

from pytest_inferock.core.encoding import new_id
from pytest_inferock.records.call import Charge, LineItem, Price, Usage
from tests.support.calls import make_call

NOON = datetime(2026, 12, 15, 20, tzinfo=UTC)
RATES = {"input": Decimal(1), "cache_read": Decimal("0.1"), "cache_write": Decimal("1.25"), "output": Decimal(5)}
MODELS = {
    "openai": "gpt-6-luna-2026-09-22",
    "anthropic": "claude-haiku-4-5-20251001",
    "gemini": "gemini-3.1-flash-lite",
    "openrouter": "openai/gpt-6-luna",
}


def priced_call(provider, uncached=30_000, cache_read=0, output=4_000, cache_write=0, doubt=None, **fields):
    counts = {"input": uncached, "cache_read": cache_read, "cache_write": cache_write, "output": output}
    items = tuple(LineItem(kind, n, RATES[kind]) for kind, n in counts.items() if n or kind in ("input", "output"))
    price = Price(source="made up", items=items, doubt=doubt)
    quoted = provider == "openrouter"
    made = {
        "provider": provider,
        "started_at": NOON,
        "requested_model": MODELS[provider],
        "served_model": MODELS[provider],
        "request_id": f"req_{new_id()}",
        "response_id": f"gen-1797364800-{new_id()}",
        "usage": Usage(uncached + cache_read + cache_write, cache_read, cache_write, output),
        "price": price,
        "cost_usd": price.expected_usd,
        "charge": Charge(price.expected_usd) if quoted else None,
        "exposure_usd": Decimal(0) if quoted else cache_read * Decimal("0.9") / 10**6,
    }
    return make_call(**{**made, **fields})


def honest(_token_class, usd):
    return usd


class Group:
    def __init__(self):
        self.requests = 0
        self.tokens = dict.fromkeys(RATES, 0)
        self.usd = dict.fromkeys(RATES, Decimal(0))

    @property
    def prompt(self):
        return sum(self.tokens.values()) - self.tokens["output"]

    def classes(self, cost):
        return [(name, n, cost(name, self.usd[name])) for name, n in self.tokens.items() if n]


def groups(calls, zone=UTC):
    found = defaultdict(Group)
    for call in calls:
        group = found[datetime.combine(call.started_at.astimezone(zone), time(), UTC), call.model]
        group.requests += 1
        for item in call.price.items:
            group.tokens[item.kind] += item.quantity
            group.usd[item.kind] += item.usd
    return [(day, model, group) for (day, model), group in sorted(found.items(), key=lambda pair: pair[0])]


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_page(results, times):
    """`results` are (day, result) pairs."""
    days = defaultdict(list)
    for day, result in results:
        days[day].append(result)
    buckets = [{**times(day), "results": found} for day, found in days.items()]
    return json.dumps(
        {"object": "page", "data": buckets, "has_more": False, "next_page": None}, default=float, indent=1
    )


def _openai_bucket(day):
    return {"object": "bucket", "start_time": int(day.timestamp()), "end_time": int(day.timestamp()) + 86_400}


def _openai_columns(day):
    start, end = day, day + timedelta(1)
    return {
        "start_time": int(start.timestamp()),
        "end_time": int(end.timestamp()),
        "start_time_iso": start.isoformat(),
        "end_time_iso": end.isoformat(),
    }


def _anthropic_bucket(day):
    return {"starting_at": f"{day:%Y-%m-%d}T00:00:00Z", "ending_at": f"{day + timedelta(1):%Y-%m-%d}T00:00:00Z"}


def _openai_usage(calls):
    for day, model, group in groups(calls):
        counts = {
            "num_model_requests": group.requests,
            "input_tokens": group.prompt,
            "output_tokens": group.tokens["output"],
            "input_cached_tokens": group.tokens["cache_read"],
            "input_cache_write_tokens": group.tokens["cache_write"],
        }
        yield day, model, counts


def openai_usage_csv(calls, cost=honest):
    return as_csv(
        [
            {**_openai_columns(day), "model": model, "batch": "", **{name: f"{n}.0" for name, n in counts.items()}}
            for day, model, counts in _openai_usage(calls)
        ]
    )


def openai_usage_json(calls, cost=honest):
    result = {"object": "organization.usage.completions.result", "batch": None}
    return as_page([(day, {**result, "model": m, **counts}) for day, m, counts in _openai_usage(calls)], _openai_bucket)


def _openai_costs(calls, cost):
    words = {"input": "input", "cache_read": "cached input", "cache_write": "cache writes", "output": "output"}
    for day, model, group in groups(calls):
        for name, tokens, usd in group.classes(cost):
            yield day, usd, {"quantity": tokens, "quantity_unit": "tokens", "line_item": f"{model}, {words[name]}"}


def openai_costs_csv(calls, cost=honest):
    return as_csv(
        [
            {**_openai_columns(day), "amount_value": f"{usd:.24f}", "amount_currency": "usd", **rest}
            for day, usd, rest in _openai_costs(calls, cost)
        ]
    )


def openai_costs_json(calls, cost=honest):
    results = [
        (day, {"object": "organization.costs.result", "amount": {"value": usd, "currency": "usd"}, **rest})
        for day, usd, rest in _openai_costs(calls, cost)
    ]
    return as_page(results, _openai_bucket)


def anthropic_usage_csv(calls, cost=honest):
    return as_csv(
        [
            {
                "usage_date_utc": day.date(),
                "model_version": model,
                "api_key": "ci",
                "usage_type": "standard",
                "usage_input_tokens_no_cache": group.tokens["input"],
                "usage_input_tokens_cache_write_5m": group.tokens["cache_write"],
                "usage_input_tokens_cache_write_1h": 0,
                "usage_input_tokens_cache_read": group.tokens["cache_read"],
                "usage_output_tokens": group.tokens["output"],
            }
            for day, model, group in groups(calls)
        ]
    )


def anthropic_usage_json(calls, cost=honest):
    def result(model, tokens):
        return {
            "model": model,
            "uncached_input_tokens": tokens["input"],
            "cache_creation": {"ephemeral_5m_input_tokens": tokens["cache_write"], "ephemeral_1h_input_tokens": 0},
            "cache_read_input_tokens": tokens["cache_read"],
            "output_tokens": tokens["output"],
            "server_tool_use": {"web_search_requests": 0},
        }

    return as_page([(day, result(model, group.tokens)) for day, model, group in groups(calls)], _anthropic_bucket)


def anthropic_costs_csv(calls, cost=honest):
    """In dollars, rounded to the cent, with the console's names for models."""
    words = {"input": "input_no_cache", "cache_read": "input_cache_read", "cache_write": "input_cache_write_5m"}
    return as_csv(
        [
            {
                "usage_date_utc": day.date(),
                "model": "Claude Haiku 4.5" if model == MODELS["anthropic"] else model,
                "api_key": "ci",
                "usage_type": "message",
                "context_window": "≤ 200k",
                "token_type": words.get(name, name),
                "cost_usd": f"{usd:.2f}",
                "cost_type": "token",
            }
            for day, model, group in groups(calls)
            for name, _, usd in group.classes(cost)
        ]
    )


def anthropic_costs_json(calls, cost=honest):
    """In cents."""
    words = {
        "input": "uncached_input_tokens",
        "cache_read": "cache_read_input_tokens",
        "cache_write": "cache_creation.ephemeral_5m_input_tokens",
        "output": "output_tokens",
    }
    fixed = {"currency": "USD", "cost_type": "tokens", "service_tier": "standard"}
    results = [
        (day, {**fixed, "amount": f"{usd * 100:.6f}", "model": model, "token_type": words[name]})
        for day, model, group in groups(calls)
        for name, _, usd in group.classes(cost)
    ]
    return as_page(results, _anthropic_bucket)


def _analytics_page(older_page, lift):
    rows = [
        {"starting_at": bucket["starting_at"], "ending_at": bucket["ending_at"], **lift(result)}
        for bucket in json.loads(older_page)["data"]
        for result in bucket["results"]
    ]
    return json.dumps({"data": rows, "has_more": False, "next_page": None, "data_refreshed_at": "2027-01-01T00:00:00Z"})


def anthropic_analytics_usage(calls, cost=honest):
    totals = iter(group for _, _, group in groups(calls))

    def lift(result):
        group, model = next(totals), result.pop("model")
        counts = {"requests": group.requests, "total_tokens": sum(group.tokens.values())}
        return {"group": {"model": model, "service_tier": "standard"}, "usage": result | counts}

    return _analytics_page(anthropic_usage_json(calls), lift)


def anthropic_analytics_costs(calls, cost=honest):
    def lift(result):
        cents, currency = result.pop("amount"), result.pop("currency")
        return {
            "group": result,
            "cost": {"amount": cents, "list_amount": cents, "currency": currency, "requests": None},
        }

    return _analytics_page(anthropic_costs_json(calls, cost), lift)


def anthropic_costs_by_model_csv(calls, cost=honest):
    words = {"input": "input_no_cache", "cache_read": "input_cache_read", "cache_write": "input_cache_write_5m"}
    rows = []
    for day, _, group in groups(calls):
        amounts = {f"{words.get(name, name)}_usd": cost(name, usd) for name, usd in group.usd.items()}
        amounts["total_usd"] = sum(amounts.values())
        rows.append(
            {"usage_date_utc": day.date(), "model": "Claude Haiku 4.5"} | {n: f"{a:.6f}" for n, a in amounts.items()}
        )
    return as_csv(rows)


def cloud_billing_csv(calls, cost=honest):
    words = {"input": "input", "cache_read": "cached input", "output": "output"}
    rows = [
        {
            "Date": day.date(),
            "Service description": "Gemini API",
            "SKU description": f"Generate content {words[name]} token count {model.replace('-', ' ')} short input text",
            "Usage amount": f"{tokens:,}",
            "Usage unit": "count",
            "Other savings ($)": "0.00",
            "Unrounded subtotal ($)": f"{usd:.6f}",
            "Subtotal ($)": f"{usd:.2f}",
        }
        for day, model, group in groups(calls, ZoneInfo("America/Los_Angeles"))
        for name, tokens, usd in group.classes(cost)
    ]
    return as_csv(rows) + ",,,,,Tax,0.000000,0.00\n,,,,,Filtered total,9.990000,9.99\n"


def _call_usd(call, cost):
    return sum(cost(item.kind, item.usd) for item in call.price.items)


def openrouter_csv(calls, cost=honest):
    return as_csv(
        [
            {
                "generation_id": call.response_id,
                "created_at": f"{call.started_at:%Y-%m-%d %H:%M:%S}.916",
                "cost_total": f"{_call_usd(call, cost):.6f}",
                "cost_web_search": "",
                "byok_usage_inference": 0,
                "tokens_prompt": call.usage.input,
                "tokens_completion": call.usage.output,
                "tokens_cached": call.usage.cache_read,
                "model_permaslug": f"{call.model}-20260922",
            }
            for call in calls
        ]
    )


def openrouter_generations_json(calls, cost=honest):
    def generation(call):
        return {
            "id": call.response_id,
            "created_at": call.started_at.isoformat(),
            "model": call.model,
            "total_cost": _call_usd(call, cost),
            "usage": _call_usd(call, cost),
            "is_byok": False,
            "upstream_inference_cost": 1,
            "native_tokens_prompt": call.usage.input,
            "native_tokens_completion": call.usage.output,
            "native_tokens_cached": call.usage.cache_read,
        }

    return "".join(json.dumps({"data": generation(call)}, default=float) + "\n" for call in calls)


def openrouter_activity_json(calls, cost=honest):
    rows = [
        {
            "date": f"{day:%Y-%m-%d} 00:00:00",
            "model": model,
            "model_permaslug": f"{model}-20260922",
            "usage": sum(usd for _, _, usd in group.classes(cost)),
            "byok_usage_inference": 0,
            "requests": group.requests,
            "prompt_tokens": group.prompt,
            "completion_tokens": group.tokens["output"],
            "cached_tokens": group.tokens["cache_read"],
            "reasoning_tokens": 0,
            "endpoint_id": "made-up",
            "provider_name": "OpenAI",
        }
        for day, model, group in groups(calls)
    ]
    return json.dumps({"data": rows}, default=float, indent=1)


def openrouter_activity_csv(calls, cost=honest):
    columns = {"Date": "date", "Slug": "model_permaslug", "Usage": "usage", "BYOK Usage": "byok_usage_inference"}
    columns |= {"Requests": "requests", "Prompt Tokens": "prompt_tokens", "Completion Tokens": "completion_tokens"}
    rows = json.loads(openrouter_activity_json(calls, cost))["data"]
    return as_csv(
        [{title: row[name] for title, name in columns.items()} | {"Usage": f"{row['usage']:.6f}"} for row in rows]
    )


# The files that together prove a charge, and their provider.
STATEMENTS = {
    "openai-csv": ("openai", (openai_usage_csv, openai_costs_csv)),
    "openai-json": ("openai", (openai_usage_json, openai_costs_json)),
    "openai-costs-alone": ("openai", (openai_costs_csv,)),
    "anthropic-csv": ("anthropic", (anthropic_usage_csv, anthropic_costs_csv)),
    "anthropic-json": ("anthropic", (anthropic_usage_json, anthropic_costs_json)),
    "anthropic-analytics": ("anthropic", (anthropic_analytics_usage, anthropic_analytics_costs)),
    "cloud-billing": ("gemini", (cloud_billing_csv,)),
    "openrouter-csv": ("openrouter", (openrouter_csv,)),
    "openrouter-generations": ("openrouter", (openrouter_generations_json,)),
    "openrouter-activity": ("openrouter", (openrouter_activity_json,)),
}
