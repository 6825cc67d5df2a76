"""Each provider's billing API: what to ask for, with which key, and for which days it has final figures.

Sources: the openai, anthropic and openrouter SDKs, read 2027-01-02.
"""

from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from pytest_inferock.core.names import Provider

Query = dict[str, str | int | list[str]]


class Route(NamedTuple):
    # Part of the saved file's name.
    name: str
    path: str
    query: Query


class Source(NamedTuple):
    key_variables: tuple[str, ...]
    # The kind of key that it takes.
    key_title: str
    # How this provider's keys start, and no other's.
    key_prefixes: tuple[str, ...]
    routes: tuple[Route, ...]
    # The parameters for a span of days, whose end is exclusive.
    span: Callable[[date, date], Query]
    most_days: int = 31
    # The parameter that selects keys. One that ends in "[]" takes several.
    key_filter: str = "api_key_ids[]"
    headers: Mapping[str, str] = {}
    first_day: date = date(2020, 6, 1)
    days_kept: int | None = None
    # How long after its end a day counts as final, unless the reply says. Only Anthropic documents a lag, of
    # usually 4 hours and at most 24.
    lag: timedelta = timedelta(hours=4)
    says_when_refreshed: bool = False


def midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


_OPENAI: Query = {"bucket_width": "1d", "limit": 31}
_ANTHROPIC: Query = {"time_bucket_width": "1d", "limit": 1000, "order_by": "time", "order": "asc"}
# All that changes a rate, which is also as many dimensions as the API allows.
_ANTHROPIC_GROUPS = ["model", "service_tier", "inference_geo", "speed", "context_window"]

SOURCES: dict[Provider, Source] = {
    "openai": Source(
        ("OPENAI_ADMIN_KEY",),
        "an admin key",
        ("sk-admin-", "sk-proj-", "sk-svcacct-"),
        (
            Route(
                "usage",
                "/organization/usage/completions",
                _OPENAI | {"group_by[]": ["model", "batch", "service_tier", "completion_window"]},
            ),
            Route("costs", "/organization/costs", _OPENAI | {"group_by[]": ["line_item", "completion_window"]}),
        ),
        lambda first, end: {"start_time": int(midnight(first).timestamp()), "end_time": int(midnight(end).timestamp())},
    ),
    "anthropic": Source(
        ("ANTHROPIC_ADMIN_KEY", "ANTHROPIC_ADMIN_API_KEY"),
        "an Admin key, or another key that is not tied to a workspace",
        ("sk-ant-",),
        # These routes refuse organizations with HIPAA readiness, which must export from the console.
        (
            Route("usage", "/v1/organizations/analytics/usage", _ANTHROPIC | {"group_by[]": _ANTHROPIC_GROUPS}),
            Route(
                "costs",
                "/v1/organizations/analytics/cost",
                _ANTHROPIC | {"group_by[]": [*_ANTHROPIC_GROUPS, "cost_type", "token_type"]},
            ),
        ),
        lambda first, end: {"starting_at": f"{first}T00:00:00Z", "ending_at": f"{end}T00:00:00Z"},
        headers={"anthropic-version": "2026-10-21", "anthropic-beta": "analytics-usage-cost-2026-08-24"},
        first_day=date(2026, 1, 1),
        days_kept=456,
        lag=timedelta(hours=24),
        says_when_refreshed=True,
    ),
    "openrouter": Source(
        # Its SDK reads a key of either kind from the last.
        ("OPENROUTER_MANAGEMENT_KEY", "OPENROUTER_API_KEY"),
        "a management key",
        ("sk-or-",),
        (Route("activity", "/activity", {}),),
        lambda first, _: {"date": str(first)},
        most_days=1,
        key_filter="api_key_hash",
        days_kept=30,
    ),
}
