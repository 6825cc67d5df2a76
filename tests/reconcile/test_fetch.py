"""`inferock reconcile --fetch`, against billing APIs on loopback."""

import json
import re
import socket
import sys
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from types import SimpleNamespace

import anthropic
import openai
import openrouter
import pytest

from pytest_inferock.cli.admin_key import admin_access
from pytest_inferock.cli.main import main
from pytest_inferock.core.errors import SettingsError
from pytest_inferock.core.home import Home
from pytest_inferock.reconcile import admin_api
from tests.support.billing_api import ADMIN_KEY, ROOTS, BillingApi
from tests.support.exports import priced_call

VARIABLES = {
    "openai": "OPENAI_ADMIN_KEY",
    "anthropic": "ANTHROPIC_ADMIN_KEY",
    "openrouter": "OPENROUTER_MANAGEMENT_KEY",
}
every_provider = pytest.mark.parametrize("provider", VARIABLES)


def ago(days, hour=12):
    return datetime.combine(datetime.now(UTC) - timedelta(days), time(hour), UTC)


def traffic(provider, *days):
    """Each costs 30,000 × $1 + 200,000 × $0.10 + 4,000 × $5 a million tokens: $0.07."""
    return [priced_call(provider, cache_read=200_000, started_at=ago(n)) for n in days]


@pytest.fixture
def api(monkeypatch):
    with BillingApi() as server:
        for provider, variable in VARIABLES.items():
            monkeypatch.setenv(variable, ADMIN_KEY)
            monkeypatch.setenv(f"{provider.upper()}_BASE_URL", server.url + ROOTS[provider])
        server.waits = []
        monkeypatch.setattr(admin_api, "time", SimpleNamespace(sleep=server.waits.append, monotonic=lambda: 0))
        yield server


@pytest.fixture
def fetch(api, monkeypatch, capsys):
    def run(provider, *options):
        monkeypatch.setattr(sys, "argv", ["inferock", "reconcile", "--fetch", provider, "--json", *map(str, options)])
        code = main()
        out, err = capsys.readouterr()
        assert ADMIN_KEY not in out + err
        return SimpleNamespace(code=code, result=out and json.loads(out), err=err)

    return run


@every_provider
def test_an_overcharge_is_found_across_pages_and_ranges(api, fetch, workspace, provider):
    api.calls = workspace.record(traffic(provider, 40, 5, 4, 3, 0))
    api.cost = lambda name, usd: usd * 10 if name == "cache_read" else usd
    days = 3 if provider == "openrouter" else 4

    done = fetch(provider, "--since", "45d", "--report", workspace.folder / "out")

    assert done.code == 1
    assert Decimal(done.result["totals"]["overcharged_usd"]) == days * 200_000 * Decimal("0.9") / 10**6
    assert Decimal(done.result["totals"]["billed_usd"]) == days * Decimal("0.25")
    notes = " ".join(done.result["notes"])
    assert re.search(rf"{ago(0):%F}: \w+'s figures are not final yet", notes)
    assert (f"Left out {ago(45):%F} to {ago(31):%F}" in notes) == (provider == "openrouter")
    kept = [path for folder in (Home().path, workspace.folder) for path in folder.rglob("*") if path.is_file()]
    assert not any(ADMIN_KEY.encode() in path.read_bytes() for path in kept)
    saved = sorted((workspace.folder / "out").glob(f"{provider}-*.json"))
    assert workspace.compare(saved, same_filters=True).totals.billed_usd == days * Decimal("0.25")


def ask_openai(url, start, end):
    usage = openai.OpenAI(
        admin_api_key=ADMIN_KEY, base_url=url, _strict_response_validation=True
    ).admin.organization.usage
    span = {"start_time": int(start.timestamp()), "end_time": int(end.timestamp()), "bucket_width": "1d", "limit": 31}
    routes = {usage.completions: ["model", "batch", "service_tier"], usage.costs: ["line_item"]}
    for route, groups in routes.items():
        query = span | {"group_by": [*groups, "completion_window"], "api_key_ids": ["id1"]}
        page = route(**query)
        while page.has_more:
            page = route(**query, page=page.next_page)


def ask_anthropic(url, start, end):
    client = anthropic.Anthropic(api_key=ADMIN_KEY, base_url=url, _strict_response_validation=True)
    query = {"starting_at": f"{start:%FT%TZ}", "ending_at": f"{end:%FT%TZ}", "time_bucket_width": "1d"}
    query |= {"limit": 1000, "order_by": "time", "order": "asc", "api_key_ids": ["id1"]}
    groups, analytics = (
        ["model", "service_tier", "inference_geo", "speed", "context_window"],
        client.beta.organization.analytics,
    )
    rows = [*analytics.usage.list(**query, group_by=groups)]
    rows += analytics.cost.list(**query, group_by=[*groups, "cost_type", "token_type"])
    assert len(rows) == 3 + 9
    assert not any(row.model_extra or row.group.model_extra for row in rows)


def ask_openrouter(url, start, end):
    analytics = openrouter.OpenRouter(api_key=ADMIN_KEY, server_url=url).analytics
    for day in (start + timedelta(n) for n in range((end - start).days)):
        (row,) = analytics.get_user_activity(request={"date_": f"{day:%F}", "api_key_hash": "id1"}).data
        assert row.usage == 0.07


@pytest.mark.parametrize(
    ("provider", "ask"), [*zip(VARIABLES, (ask_openai, ask_anthropic, ask_openrouter), strict=True)]
)
def test_the_official_sdk_sends_the_same_requests_and_accepts_the_replies(api, fetch, provider, ask):
    api.calls = traffic(provider, 5, 4, 3)
    done = fetch(provider, "--since", f"{ago(5):%F}", "--until", f"{ago(3):%F}", "--key-id", "id1")
    assert Decimal(done.result["totals"]["billed_usd"]) == Decimal("0.21")
    assert "Left out" not in str(done.result["notes"])
    ours, api.requests = api.requests, []

    ask(api.url + ROOTS[provider], ago(5, 0), ago(2, 0))

    assert api.requests == ours


@pytest.mark.parametrize(("refreshed_at", "first_left_out"), [(ago(3, 23), 3), (None, 1)])
def test_anthropics_days_after_its_last_refresh_are_left_out(api, fetch, refreshed_at, first_left_out):
    api.calls, api.refreshed_at = traffic("anthropic", 4, 3, 2, 1), refreshed_at
    result = fetch("anthropic").result
    assert Decimal(result["totals"]["billed_usd"]) == (4 - first_left_out) * Decimal("0.07")
    assert (
        f"Left out {ago(first_left_out):%F} to {ago(0):%F}: Anthropic's figures are not final yet." in result["notes"]
    )


def test_passing_failures_are_retried_after_the_wait_that_was_asked(api, fetch):
    api.calls = traffic("openai", 3)
    failures = [(429, {"retry-after": "7"}, {}), (502, {}, "<html>"), (200, {"content-length": 99}, "{")]
    api.script = lambda request: failures.pop(0) if failures else None
    assert Decimal(fetch("openai").result["totals"]["billed_usd"]) == Decimal("0.07")
    assert api.waits == [7, 1, 2]


@pytest.mark.parametrize(
    ("reply", "requests", "message"),
    [
        ((403, {}, {"error": {"message": f"No scope: {ADMIN_KEY}\x1b[2J"}}), 1, "Set OPENAI_ADMIN_KEY to an admin key"),
        ((400, {}, {"error": {"message": "Not for you"}}), 1, "400 (Not for you). If this account cannot"),
        ((200, {}, "<html>Sign in</html>"), 1, "200 and a web page. That is not the billing API's reply"),
        ((403, {}, "<html>Blocked</html>"), 1, "403 and a web page. That is not the billing API's reply"),
        ((307, {"location": "/elsewhere"}, ""), 1, "an admin key follows none"),
        ((503, {}, "<html>"), 5, "on the last of 5 attempts"),
        ((429, {"retry-after": "3600"}, {}), 1, "asks for a wait of 60.0 min"),
        ((200, {}, {"data": [], "has_more": True, "next_page": "a"}), 2, "in a loop"),
        ((200, {}, {"data": [], "has_more": True}), 1, "has more pages, but names none"),
        ((200, {}, {"data": [{"what": 1}]}), 1, "result 1 has no header of a known export"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_after_the_usage_arrived_is_named_and_records_nothing(api, fetch, reply, requests, message):
    api.calls = traffic("openai", 3)
    api.script = lambda request: None if "usage" in request.path else reply
    done = fetch("openai", "--since", "9d")
    assert (done.code, len(api.requests)) == (2, 1 + requests)
    assert message in done.err
    assert "\x1b" not in done.err
    assert not Home().path.exists()


def test_pages_without_end_stop_at_the_limit(api, fetch, monkeypatch):
    monkeypatch.setattr(admin_api, "MOST_PAGES", 3)
    api.script = lambda _: (200, {}, {"data": [], "has_more": True, "next_page": f"p{len(api.requests)}"})
    assert "over 3 pages" in fetch("openai").err


def test_a_dead_network_is_named(api, fetch):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        done = fetch("openai", "--base-url", f"http://127.0.0.1:{unanswered.getsockname()[1]}")
    assert (done.code, api.waits, api.requests) == (2, [0.5, 1, 2, 4], [])
    assert "on the last of 5 attempts. Check the network" in done.err


def test_the_key_goes_neither_to_an_http_proxy_nor_into_saved_pages(api, fetch, monkeypatch):
    api.script = lambda request: (200, {}, {"data": [], "echo": request.headers})
    with BillingApi() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert (fetch("openai").code, proxy.requests) == (0, [])
    assert ["[redacted]" in path.read_text() for path in Home().path.rglob("openai-*.json")] == [True, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--since", "today"], "no final figures"),
        (["--since", "90d", "--until", "60d"], "goes back only to"),
        (["--since", "3d", "--until", "5d"], "the period is empty"),
        (["--key-id", ADMIN_KEY], "never the key itself"),
        (["--key-id", "a", "--key-id", "b"], "one key at a time"),
        (["export.csv"], "but not both"),
    ],
)
def test_what_cannot_be_fetched_is_refused_before_any_request(api, fetch, options, message):
    done = fetch("openrouter", *options)
    assert (done.code, api.requests) == (4, [])
    assert message in done.err


# `admin_access` only chooses an address, so these tests send nothing.
@pytest.mark.parametrize(
    ("environ", "typed", "message"),
    [
        ({"OPENAI_BASE_URL": "https://gateway.example/v1"}, None, "points at gateway.example, which is not OpenAI"),
        ({"OPENAI_BASE_URL": "https://api.openai.com.example/v1"}, None, "which is not OpenAI"),
        ({"OPENAI_BASE_URL": "https://openrouter.ai/api/v1"}, None, "which is not OpenAI"),
        ({"OPENAI_BASE_URL": "http://api.openai.com/v1"}, None, "plain http to another machine"),
        ({}, "http://gateway.example/v1", "--base-url is plain http"),
        ({}, "gateway.example", "--base-url must be a URL"),
        ({}, "", "--base-url must be a URL"),
        ({"OPENAI_BASE_URL": "http://127.0.0.1:4319/openai/v1"}, None, "inferock's proxy"),
        ({"OPENAI_BASE_URL": "http://localhost:9/openai/v1", "OPENAI_API_KEY": "inferock-1"}, None, "inferock's proxy"),
        ({"OPENAI_ADMIN_KEY": "", "OPENAI_API_KEY": "made-up"}, None, "There is no key"),
        ({"OPENAI_ADMIN_KEY": "sk-ant-made-up"}, None, "holds a key of Anthropic"),
    ],
)
def test_where_an_admin_key_may_not_go(environ, typed, message):
    with pytest.raises(SettingsError, match=message):
        admin_access("openai", typed, {"OPENAI_ADMIN_KEY": ADMIN_KEY} | environ)


@pytest.mark.parametrize(
    ("variable", "typed", "chosen"),
    [
        ("", None, "https://api.openai.com/v1"),
        ("https://eu.api.openai.com/v1/", None, "https://eu.api.openai.com/v1"),
        ("https://gateway.example/v1", "https://api.openai.com/v1", "https://api.openai.com/v1"),
        ("", "https://gateway.example/v1", "https://gateway.example/v1"),
    ],
)
def test_where_it_may(variable, typed, chosen):
    assert (
        admin_access("openai", typed, {"OPENAI_ADMIN_KEY": ADMIN_KEY, "OPENAI_BASE_URL": variable}).base_url == chosen
    )
