import json
import shutil
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from pytest_inferock.core.files import shipped
from pytest_inferock.core.settings import UserPrice
from pytest_inferock.providers.registry import PROVIDERS
from pytest_inferock.records.call import Usage
from pytest_inferock.suite import baseline
from pytest_inferock.suite.baseline import record_baseline
from pytest_inferock.suite.errors import BaselineNotMeasured
from tests.support.calls import failed_call
from tests.support.plans import KEYS, calls_of, plan_in, record_in


def estimate_of(project, **choices):
    return plan_in(project, **choices).estimate.providers[0]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_the_shipped_baseline_serves_every_provider_and_is_called_rough(tmp_path, provider):
    estimate = estimate_of(tmp_path, providers=(provider,))
    assert estimate.rough
    assert estimate.baseline.startswith("shipped, measured on smollm2-135m-instruct at a local server")
    assert 0 < estimate.expected_usd < estimate.worst_case_usd
    assert estimate.input_tokens > 4 * 4096


def test_your_own_baseline_gives_the_expected_cost(tmp_path):
    record_in(tmp_path, fields={"usage": Usage(input=1000, cache_read=500, output=200)})
    estimate = estimate_of(tmp_path)
    assert not estimate.rough
    assert estimate.baseline.startswith("your own, measured on gpt-6-luna at OpenAI")
    assert (estimate.input_tokens, estimate.output_tokens) == (71_000, 14_200)
    assert estimate.expected_usd == 71 * Decimal("0.000155")


def test_your_own_baseline_wins_only_for_its_provider_and_model(tmp_path):
    others = [{"providers": ("gemini",)}, {"models": {"openai": "gpt-5.6-luna"}}]
    before = [plan_in(tmp_path, **choices).estimate for choices in others]
    record_in(tmp_path)
    assert [plan_in(tmp_path, **choices).estimate for choices in others] == before


def test_recording_changes_the_hash_and_another_checkout_shares_it(tmp_path):
    laptop, ci = tmp_path / "laptop", tmp_path / "ci"
    before = plan_in(laptop).estimate.hash
    record_in(laptop)
    shutil.copytree(laptop, ci)
    assert before != plan_in(laptop).estimate.hash == plan_in(ci).estimate.hash


def test_a_baseline_from_another_host_is_rough_and_names_no_port(tmp_path):
    [path] = record_in(tmp_path, KEYS | {"OPENAI_BASE_URL": "http://127.0.0.1:54321/private/v1"})
    assert json.loads(path.read_text())["host"] == "a local server"
    assert estimate_of(tmp_path).rough


def test_a_model_with_a_slash_gets_a_file_in_the_folder(tmp_path):
    [path] = record_in(tmp_path, providers=("openrouter",))
    assert path.is_file()
    assert not estimate_of(tmp_path, providers=("openrouter",)).rough


def test_claude_on_azure_is_measured_on_the_tasks_that_it_runs(tmp_path):
    environ = {"ANTHROPIC_FOUNDRY_RESOURCE": "acme", "ANTHROPIC_FOUNDRY_API_KEY": "foundry-key-for-tests"}
    choices = {"providers": ("azure",), "models": {"azure": "claude-haiku-4-5"}}
    choices["settings"] = {"prices": {"azure:claude-haiku-4-5": UserPrice(Decimal(1), Decimal(5))}}
    [path] = record_in(tmp_path, environ, **choices)
    assert "openai_responses_structured" not in path.read_text()
    assert not estimate_of(tmp_path, environ=environ, **choices).rough


def test_reformatting_a_baseline_changes_nothing(tmp_path):
    [path] = record_in(tmp_path)
    before = plan_in(tmp_path).estimate
    text = json.dumps(json.loads(path.read_text()), indent="\t", sort_keys=True)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert plan_in(tmp_path).estimate == before


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.update(manifest_hash="sha256:0"), "is stale"),
        (lambda file: file.update(status="bootstrap_required"), "is marked bootstrap_required"),
        (lambda file: file["tasks"]["eval_battery"].update(output=0), "zero usage for eval_battery"),
        (lambda file: file["tasks"]["eval_battery"].update(output=7), "digest does not match"),
        (lambda file: file["tasks"].pop("eval_battery"), "digest does not match"),
        (lambda file: file.update(host="elsewhere"), "digest does not match"),
        (lambda file: file.clear(), "is not a baseline.*suite is missing"),
        (lambda file: file.update(note=""), "unknown key 'note'"),
        (
            lambda file: file["tasks"]["eval_battery"].update(output="many"),
            "output must be a whole number",
        ),
    ],
)
def test_an_unusable_baseline_refuses_and_is_not_passed_over(tmp_path, damage, cause):
    [path] = record_in(tmp_path)
    content = json.loads(path.read_text())
    damage(content)
    path.write_text(json.dumps(content))
    with pytest.raises(BaselineNotMeasured, match=rf"^baseline not measured yet: .*{cause}.*--record-baseline"):
        plan_in(tmp_path)
    assert plan_in(tmp_path, offline=True).estimate.expected_usd is None
    record_in(tmp_path)
    assert not estimate_of(tmp_path).rough


def test_a_baseline_renamed_for_another_model_is_refused(tmp_path):
    [path] = record_in(tmp_path)
    path.rename(path.with_name("openai-gpt-5.6-luna.json"))
    with pytest.raises(BaselineNotMeasured, match="was measured on gpt-6-luna"):
        plan_in(tmp_path, models={"openai": "gpt-5.6-luna"})


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(content=st.binary() | st.sampled_from([b"[" * 100_000, b" " * 2**21, b"<<<<<<< HEAD\n{", b"null"]))
def test_any_other_bytes_are_a_refusal(tmp_path, content):
    path = tmp_path / "baselines" / "tokens" / "openai-gpt-6-luna.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    with pytest.raises(BaselineNotMeasured):
        plan_in(tmp_path)


@pytest.mark.parametrize(("kept", "cause"), [("none", "holds no baseline"), ("anthropic-*", "has no tokens for")])
def test_a_missing_shipped_baseline_refuses(tmp_path, monkeypatch, kept, cause):
    (tmp_path / "shipped").mkdir()
    for path in (shipped("baselines") / "shipped").glob(kept):
        shutil.copy(path, tmp_path / "shipped")
    monkeypatch.setattr(baseline, "shipped", lambda _: tmp_path)
    with pytest.raises(BaselineNotMeasured, match=cause):
        plan_in(tmp_path)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda run, calls: setattr(run, "mode", "offline"),
        lambda run, calls: run.problems.append("Interrupted."),
        lambda run, calls: calls.pop(),
        lambda run, calls: calls.clear(),
        lambda run, calls: setattr(calls[-1], "usage", None),
        lambda run, calls: setattr(calls[0], "usage", Usage()),
        lambda run, calls: setattr(calls[0], "mocked", True),
        lambda run, calls: setattr(calls[0], "outcome", "cut"),
        lambda run, calls: setattr(calls[0], "outcome", "pending"),
    ],
)
def test_only_a_complete_live_run_replaces_a_baseline(tmp_path, spoil):
    [path] = record_in(tmp_path)
    before = path.read_bytes()
    plan = plan_in(tmp_path, providers=("openai", "gemini"), record_baseline=True)
    run, calls = plan.new_run(), calls_of(plan, usage=Usage(input=5, output=5))
    spoil(run, calls)
    [sentence] = record_baseline(plan.settings, run, calls)
    assert sentence.startswith("No baseline was recorded")
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


def test_a_retried_operation_counts_once(tmp_path):
    plan = plan_in(tmp_path, record_baseline=True)
    first, *others = calls_of(plan)
    failure = failed_call(task=first.task)
    record_baseline(plan.settings, plan.new_run(), [failure, replace(first, operation_id=failure.id), *others])
    assert estimate_of(tmp_path).input_tokens == 71_000
