from datetime import date
from decimal import Decimal

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_inferock.core.encoding import to_json
from pytest_inferock.core.errors import Refused, SettingsError
from pytest_inferock.core.settings import Pin, Settings, UserPrice
from pytest_inferock.pricing import book
from pytest_inferock.providers.registry import BUILT_IN, PROVIDERS
from pytest_inferock.suite.errors import NoKey, PricingUnknown
from pytest_inferock.suite.plan import plan as planning
from pytest_inferock.suite.plan.model import Plan
from pytest_inferock.suite.plan.scope import access_for, parse_models, parse_providers
from tests.support.plans import KEYS, plan_in

GATEWAY = KEYS | {"OPENAI_BASE_URL": "http://127.0.0.1:9/v1"}


def priced(model, output="2"):
    return {"prices": {model: UserPrice(Decimal(1), Decimal(output))}}


def pinned(host):
    return {"pins": {"openai/gpt-6-luna": Pin(host, Decimal("0.1"), Decimal("0.5"))}}


@pytest.fixture
def travel(monkeypatch):
    def to(day):
        for module in (planning, book):
            monkeypatch.setattr(module, "today", lambda: day)

    to(date(2027, 1, 2))
    return to


def test_the_default_scope_is_every_provider_with_a_key(tmp_path):
    plan = plan_in(tmp_path, {"GEMINI_API_KEY": "g", "OPENAI_API_KEY": "o", "ANTHROPIC_API_KEY": " "}, providers=())
    assert [(part.provider, part.calls) for part in plan.providers] == [("openai", 71), ("gemini", 70)]
    assert plan.estimate.planned_calls == 141
    assert plan.estimate.cap_usd == plan.estimate.worst_case_usd


def test_offline_covers_all_four_and_ignores_keys_and_hosts(tmp_path):
    plan = plan_in(tmp_path, {"OPENAI_BASE_URL": "not a URL"}, providers=(), offline=True)
    assert [(part.provider, part.base_url) for part in plan.providers] == [(name, None) for name in PROVIDERS]
    assert plan.new_run().mode == "offline"


def test_a_plan_crosses_to_a_worker_whole_and_without_keys(tmp_path):
    plan = plan_in(tmp_path, providers=PROVIDERS, settings=priced("other"))
    encoded = to_json(plan)
    assert msgspec.json.decode(encoded, type=Plan) == plan
    assert b"key-for-tests" not in encoded
    assert sum(part.calls for part in plan.providers) == 282


def test_a_model_that_takes_tools_only_on_responses_gets_them_there(tmp_path):
    [part] = plan_in(tmp_path, models={"openai": "gpt-6-astra"}).providers
    on_responses = {task.id for task in part.tasks if task.calls[0].route == "openai_responses"}
    assert on_responses == {"tool_schema_plan", "openai_responses_structured"}


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"environ": {}, "providers": ()}, NoKey, "OPENAI_API_KEY.*--inferock-offline"),
        ({"environ": {}, "providers": (), "estimate_only": True}, NoKey, "providers openai"),
        ({"environ": {"OPENAI_API_KEY": "o"}, "providers": ("openai", "anthropic")}, NoKey, "Set ANTHROPIC_API_KEY"),
        ({"models": {"openai": "gpt-6-madeup"}}, PricingUnknown, "pricing unknown — add model price"),
        ({"providers": ("openrouter",), "models": {"openrouter": "a/b"}}, PricingUnknown, "tool.inferock.pins"),
        ({"models": {"openai": "gpt\x1b[2J"}}, SettingsError, "not a model id"),
        ({"offline": True, "record_baseline": True}, Refused, "only from real calls"),
        ({"faults": ("truncated",)}, Refused, "Add --inferock-offline"),
        ({"concurrency": 0}, SettingsError, "--inferock-concurrency"),
        ({"timeout_s": float("nan")}, SettingsError, "--inferock-timeout"),
        ({"generator": "agent", "providers": ("openai", "gemini")}, Refused, "cannot run on Gemini"),
        ({"generator": "agent", "record_baseline": True}, Refused, "built-in generator"),
    ],
)
def test_a_refusal_gives_the_way_forward(tmp_path, arguments, error, words):
    with pytest.raises(error, match=words):
        plan_in(tmp_path, **arguments)


def test_a_price_of_your_own_bounds_an_unknown_model(tmp_path):
    estimate = plan_in(tmp_path, models={"openai": "mine"}, settings=priced("mine")).estimate
    assert estimate.worst_case_usd > Decimal(71 * 8192 * 2) / 1_000_000
    assert estimate.providers[0].pricing_source == "[tool.inferock.prices]"


def test_the_agents_budget_is_in_the_estimate(tmp_path):
    built_in, agent = (plan_in(tmp_path, generator=name).estimate for name in ("built-in", "agent"))
    assert agent.planned_calls == built_in.planned_calls + agent.agent_budget.calls
    assert agent.worst_case_usd > built_in.worst_case_usd
    assert "agent budget" in agent.terms


@pytest.mark.parametrize(
    "arguments",
    [
        {"environ": {}, "estimate_only": True},
        {"environ": {"OPENAI_API_KEY": "another"}, "providers": ()},
        {"environ": KEYS | {"OPENAI_BASE_URL": "https://api.openai.com/v1/"}},
        {"environ": KEYS | {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}},
        {"settings": priced("another-model") | pinned("azure") | {"hourly_rate_usd": Decimal(1)}},
        {"models": {"openai": "gpt-6-luna", "gemini": "unused"}},
        {"concurrency": 1, "timeout_s": 5},
    ],
)
def test_the_hash_leaves_out_what_does_not_change_the_deal(tmp_path, arguments):
    assert plan_in(tmp_path / "ci", **arguments).estimate.hash == plan_in(tmp_path / "laptop").estimate.hash


@pytest.mark.parametrize(
    "arguments",
    [
        {"providers": ("openai",)},
        {"environ": GATEWAY},
        {"models": {"openai": "gpt-5.6-luna"}},
        {"settings": pinned("azure")},
        {"settings": priced("openai:gpt-6-luna")},
        {"cap_usd": Decimal("5.01")},
        {"record_baseline": True},
    ],
)
def test_the_hash_covers_what_does(tmp_path, arguments):
    deal = {"providers": ("openai", "openrouter"), "cap_usd": Decimal(5)}
    assert plan_in(tmp_path, **deal | arguments).estimate.hash != plan_in(tmp_path, **deal).estimate.hash


def test_a_simulated_runs_hash_starts_no_live_run(tmp_path):
    assert plan_in(tmp_path, offline=True).estimate.hash != plan_in(tmp_path, record_baseline=True).estimate.hash


def test_one_cap_has_one_hash_however_it_is_spelled(tmp_path):
    assert len({plan_in(tmp_path, cap_usd=Decimal(cap)).estimate.hash for cap in ("0.5", "0.500", "5e-1")}) == 1


def test_the_date_changes_the_hash_only_through_the_rates(tmp_path, travel):
    def hashes():
        models = ("gemini-3.1-flash-lite", "gemini-3.8-flash")
        deal = {"providers": ("gemini",), "cap_usd": Decimal(5)}
        return [plan_in(tmp_path, models={"gemini": model}, **deal).estimate.hash for model in models]

    steady, doubled = hashes()
    travel(date(2026, 12, 31))
    steady_before, doubled_before = hashes()
    assert steady == steady_before
    assert doubled != doubled_before


def test_a_model_near_retirement_warns_and_a_retired_one_refuses(tmp_path, travel):
    models = {"openai": "gpt-4o-mini"}
    [warning] = plan_in(tmp_path, models=models).estimate.warnings
    assert "retires gpt-4o-mini on 2027-01-14" in warning
    travel(date(2027, 1, 14))
    with pytest.raises(Refused, match="retired gpt-4o-mini"):
        plan_in(tmp_path, models=models)
    assert "retired" in plan_in(tmp_path, GATEWAY, models=models).estimate.warnings[0]


@pytest.mark.parametrize(
    ("provider", "gone", "alive"),
    [
        ("openai", "gpt-4o-2024-05-13", "gpt-4o-2024-08-06"),
        ("openai", "O3-2025-04-16", "gpt-5.2"),
        ("openai", "gpt-5-pro", "gpt-5.2-pro"),
        ("openai", "gpt-4-0613", "gpt-4.1"),
        ("openai", "gpt-3.5-turbo-0125", "gpt-4o-mini"),
        ("anthropic", "claude-3-5-haiku-latest", "claude-haiku-4-5"),
        ("anthropic", "claude-sonnet-4-5-20250929", "claude-sonnet-4-6"),
        ("anthropic", "claude-opus-4-20250514", "claude-opus-4-5-20251101"),
        ("gemini", "models/gemini-2.0-flash-001", "gemini-2.5-flash"),
        ("gemini", "gemini-1.5-pro", "gemini-3-pro-preview"),
    ],
)
def test_a_model_that_is_gone_is_refused_and_its_neighbour_is_not(tmp_path, travel, provider, gone, alive):
    with pytest.raises(Refused, match=rf"retired {gone}( on 20..-..-..)?\. Choose another"):
        plan_in(tmp_path, providers=(provider,), models={provider: gone})
    assert plan_in(tmp_path, providers=(provider,), models={provider: alive}).providers[0].model == alive


@pytest.mark.parametrize(
    ("model", "maker", "other"),
    [
        ("openai/gpt-5", "openai", "azure"),
        ("anthropic/claude-sonnet-4.5", "anthropic", "amazon-bedrock"),
        ("google/gemini-2.0-flash-001", "google-ai-studio", "google-vertex"),
    ],
)
def test_on_openrouter_a_model_is_surely_gone_only_at_its_maker(tmp_path, travel, model, maker, other):
    def on(host):
        pins = {"pins": {model: Pin(host, Decimal(5), Decimal(20))}}
        return plan_in(tmp_path, settings=pins, providers=("openrouter",), models={"openrouter": model})

    with pytest.raises(Refused, match=f"retired {model}"):
        on(maker)
    assert on(other).estimate.warnings == ()


def test_a_regional_host_is_the_providers_own_and_costs_more(tmp_path, travel):
    in_europe = KEYS | {"OPENAI_BASE_URL": "https://eu.api.openai.com/v1"}
    usual, regional = plan_in(tmp_path).estimate, plan_in(tmp_path, in_europe).estimate
    assert regional.expected_usd == usual.expected_usd * Decimal("1.1")
    assert regional.worst_case_usd > usual.worst_case_usd
    with pytest.raises(Refused, match="retired o3"):
        plan_in(tmp_path, in_europe, models={"openai": "o3"})


def test_a_redirected_name_is_estimated_as_the_model_that_answers(tmp_path, travel):
    def estimate(model):
        # The user's price for the old name does not cover the model that answers.
        cheap = {"prices": {"gemini-3.5-flash": UserPrice(Decimal("0.01"), Decimal("0.01"))}}
        return plan_in(tmp_path, settings=cheap, providers=("gemini",), models={"gemini": model}).estimate

    asked, served = estimate("gemini-3.5-flash"), estimate("gemini-3.6-flash")
    assert (asked.expected_usd, asked.worst_case_usd) == (served.expected_usd, served.worst_case_usd)
    assert ("answers gemini-3.5-flash with gemini-3.6-flash" in asked.warnings[0], served.warnings) == (True, ())


@pytest.mark.parametrize(("cap", "words"), [("0.0001", "cannot finish"), ("0.05", "below the worst case")])
def test_a_low_cap_warns(tmp_path, cap, words):
    [warning] = plan_in(tmp_path, cap_usd=Decimal(cap)).estimate.warnings
    assert words in warning


def test_a_model_for_a_provider_out_of_scope_warns(tmp_path):
    [warning] = plan_in(tmp_path, {"OPENAI_API_KEY": "o"}, providers=(), models={"gemini": "x"}).estimate.warnings
    assert "it has no key" in warning


def test_a_worker_sends_only_to_the_host_that_was_accepted(tmp_path):
    [part] = plan_in(tmp_path, GATEWAY).providers
    assert access_for(part, False, GATEWAY).key.reveal() == KEYS["OPENAI_API_KEY"]
    with pytest.raises(Refused, match="OPENAI_BASE_URL"):
        access_for(part, False, KEYS)
    with pytest.raises(NoKey):
        access_for(part, False, {})


@pytest.mark.parametrize("typed", ["openai,gemini", "Gemini, OpenAI,", "gemini openai gemini", "openai;gemini"])
def test_providers_as_people_type_them(typed):
    assert parse_providers(typed, Settings()) == ("openai", "gemini")


def test_models_as_people_type_them():
    typed = ["OpenAI: ft:gpt-6-luna:acme::1", "openrouter:a/b:free", "openrouter:a/b:free"]
    assert parse_models(typed, Settings()) == {"openai": "ft:gpt-6-luna:acme::1", "openrouter": "a/b:free"}


@pytest.mark.parametrize(
    ("parse", "typed", "words"),
    [
        (parse_providers, "antropic", "Did you mean 'anthropic'"),
        (parse_providers, " , ", "is empty"),
        (parse_models, ["gpt-6-luna"], "needs PROVIDER:ID"),
        (parse_models, ["openai:a", "openai:b"], "two models"),
    ],
)
def test_a_mistyped_scope_names_the_fix(parse, typed, words):
    with pytest.raises(SettingsError, match=words):
        parse(typed, Settings())


@given(st.text() | st.lists(st.sampled_from([*PROVIDERS, ",", ":", " ", "x"])).map("".join))
def test_any_typed_scope_is_known_providers_or_a_clear_error(typed):
    for parse, argument in ((parse_providers, typed), (parse_models, [typed])):
        try:
            providers = set(parse(argument, Settings()))
        except SettingsError:
            continue
        assert providers
        assert providers <= set(BUILT_IN)
