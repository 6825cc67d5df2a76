import re
from decimal import Decimal

from pytest_inferock.core.settings import Pin
from pytest_inferock.providers.registry import PROVIDERS
from pytest_inferock.suite.plan.pricetag import question, render
from tests.support.plans import KEYS, plan_in, record_in


def test_it_shows_the_whole_deal_on_one_screen(tmp_path):
    plan = plan_in(tmp_path, providers=PROVIDERS)
    tag = render(plan)
    lines = tag.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 100
    assert lines[-1] == f"estimate hash: {plan.estimate.hash}"
    shown = ["inferock-coverage-suite-v1", "genai-prices", "smollm2", "tokens in", "the provider's own", "only openai"]
    assert [words for words in [*shown, *(part.model for part in plan.providers)] if words not in tag] == []
    table = tag.split("\n\n")[1].splitlines()
    assert len(table) == 6
    assert len(set(map(len, table))) == 1


def test_it_fits_a_terminal_of_80_columns(tmp_path):
    plan = plan_in(tmp_path, providers=PROVIDERS)
    *lines, _hash = render(plan, width=80).splitlines()
    assert max(map(len, lines)) <= 80
    assert all(any(line.endswith(f": {part.model}") for line in lines) for part in plan.providers)


def test_it_leads_with_the_most_until_you_have_your_own_baseline(tmp_path):
    cap = Decimal("0.4567")
    assert re.search(r"at most \$0.4567. A rough guess is \$0\.0", render(plan_in(tmp_path, cap_usd=cap)))
    record_in(tmp_path)
    tag = render(plan_in(tmp_path, cap_usd=cap))
    assert tag.startswith("The complete suite on OpenAI will cost about $0.0142, and at most $0.4567.")
    assert "rough" not in tag


def test_recording_asks_for_consent_to_the_worst_case(tmp_path):
    plan = plan_in(tmp_path, record_baseline=True)
    assert f"at most ${plan.estimate.worst_case_usd}, and records a token baseline" in render(plan)
    assert f"Type RUN to spend up to ${plan.estimate.worst_case_usd}" in question(plan)


def test_a_foreign_host_stands_out(tmp_path):
    plan = plan_in(tmp_path, KEYS | {"OPENAI_BASE_URL": "http://127.0.0.1:9/v1"})
    assert "\n! OpenAI calls, and your key, go to http://127.0.0.1:9/v1" in render(plan)
    assert "\x1b[1;33m! OpenAI" in render(plan, colour=True)
    assert render(plan, colour=True).endswith(plan.estimate.hash)


def test_a_key_in_a_base_url_is_shown_nowhere(tmp_path):
    url = "http://127.0.0.1:9/" + KEYS["OPENAI_API_KEY"]
    plan = plan_in(tmp_path, KEYS | {"OPENAI_BASE_URL": url})
    assert "key-for-tests" not in render(plan) + repr(plan) + repr(plan.new_run())


def test_settings_cannot_steer_the_terminal(tmp_path):
    pins = {"openai/gpt-6-luna": Pin("openai\x1b[2J", Decimal(1), Decimal(1))}
    assert "\x1b" not in render(plan_in(tmp_path, providers=("openrouter",), settings={"pins": pins}))


def test_offline_says_simulated(tmp_path):
    assert render(plan_in(tmp_path, offline=True)).startswith("SIMULATED: no provider is called")


def test_a_cap_too_small_to_finish_comes_first_with_the_cap_that_would_do(tmp_path):
    usual = plan_in(tmp_path).estimate
    tag = " ".join(render(plan_in(tmp_path, cap_usd=Decimal("0.0001"))).split())
    assert tag.startswith("! This run cannot finish under a cap of $0.0001")
    assert tag.index(f"A cap of ${usual.worst_case_usd} covers every call.") < tag.index("at most $0.0001")
    assert (tag.count("cannot finish"), "complete suite" in tag) == (1, False)

    record_in(tmp_path)
    expected = plan_in(tmp_path).estimate.expected_usd
    assert render(plan_in(tmp_path, cap_usd=expected)).startswith("! This run may not finish")
