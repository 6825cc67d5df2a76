"""The live tests themselves, run as docs/limits.md says, against simulated providers on loopback."""

import json
import re
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from pytest_inferock.core.home import Home
from pytest_inferock.store.store import Store
from tests.support import exports
from tests.support.billing_api import ADMIN_KEY, ROOTS, BillingApi
from tests.support.calls import store_run
from tests.support.provider import KEYS, LoopbackProvider, reply
from tests.support.suite import Project

HERE = Path(__file__).parent
MODEL_CALLS, BILLING = HERE / "test_model_calls.py", HERE / "test_billing_apis.py"


def names_in(path):
    return set(re.findall(r"^def (test_\w+)", path.read_text(encoding="utf-8"), re.MULTILINE))


def run(folder, path, *options, env, select="live"):
    """Gives the finished run, with `results`: each test's outcome and text."""
    junit = folder / "junit.xml"
    options = (f"-m={select}", f"--junitxml={junit}", "-p", "no:cacheprovider", "--showlocals", *options)
    ran = Project(folder).pytest(path, *options, env=env)
    cases = ElementTree.parse(junit).iter("testcase") if junit.exists() else ()
    ran.results = {case.get("name"): (case[0].tag, case[0].text) if len(case) else ("passed", "") for case in cases}
    return ran


def with_outcome(ran, outcome):
    return {name.partition("[")[0] for name, (found, _) in ran.results.items() if found == outcome}


def accepted(folder, env, *options):
    refused = run(folder, MODEL_CALLS, *options, env=env)
    assert refused.code == 4, refused.output
    return refused, re.search(r"pass (--inferock-accept-estimate sha256:\w+)", refused.output)[1].split()


class Providers:
    """The simulator, with what it lacks: keys that are checked, and OpenRouter's record of a call."""

    def __init__(self):
        self.costs = {}
        self.misbehave = lambda request, answer: answer

    def __call__(self, request):
        if request.key != KEYS[request.provider]:
            answer = request.error("bad_key")
        elif "/generation?" in request.path:
            (name,) = parse_qs(urlsplit(request.path).query)["id"]
            answer = reply(body={"data": {"total_cost": self.costs[name], "created_at": f"{datetime.now(UTC)}"}})
        else:
            answer = request.answered_by(self.server.simulator)
        answer = self.misbehave(request, answer)
        if found := re.search(rb'"(gen-\w+)".*"cost":([^,]+)', answer.body, re.DOTALL):
            self.costs[found[1].decode()] = float(found[2])
        return answer


@pytest.fixture(scope="module")
def providers():
    script = Providers()
    with LoopbackProvider(script=script) as script.server:
        yield script


@pytest.fixture(scope="module")
def consent(providers, tmp_path_factory):
    """A run with every key and no consent, and the options that would accept its estimate."""
    folder = tmp_path_factory.mktemp("estimate")
    refused, options = accepted(folder, providers.server.env() | {"INFEROCK_HOME": str(folder / "home")})
    return refused, options, list(providers.server.requests)


def test_without_consent_the_price_is_shown_and_nothing_is_sent(consent):
    refused, _, requests = consent
    assert "will cost at most $0.40" in refused.output
    assert (requests, refused.results) == ([], {})


@pytest.mark.parametrize(
    ("select", "options", "variables", "code", "said"),
    [
        ("not program", "HASH", "", 0, "only with `-m live`"),
        ("live", "", "HASH", 4, "only on the command line"),
        ("live", "HASH --inferock-spend-cap=5", "", 4, "is not this estimate's"),
        ("live", "HASH -n2", "", 4, "share one cap"),
    ],
    ids=["not asked for", "hash in addopts", "another cap", "workers"],
)
def test_a_hash_alone_sends_nothing(providers, consent, tmp_path, select, options, variables, code, said):
    before, given = len(providers.server.requests), " ".join(consent[1])
    env = providers.server.env() | {"PYTEST_ADDOPTS": variables.replace("HASH", given)}
    ran = run(tmp_path, MODEL_CALLS, "-rs", *options.replace("HASH", given).split(), env=env, select=select)
    assert (ran.code, said in ran.output, len(providers.server.requests)) == (code, True, before), ran.output


def test_the_default_run_leaves_them_out(request):
    assert "not live" in request.config.getini("addopts")[-1]


def test_without_keys_they_are_skipped(providers, tmp_path):
    hosts = {name: value for name, value in providers.server.env().items() if name.endswith("BASE_URL")}
    ran = run(tmp_path, HERE, env=hosts)
    assert (ran.code, {outcome for outcome, _ in ran.results.values()}) == (0, {"skipped"})
    assert with_outcome(ran, "skipped") == names_in(MODEL_CALLS) | names_in(BILLING)


def test_healthy_providers_pass_every_test(providers, consent, tmp_path):
    before = len(providers.server.calls)
    ran = run(tmp_path, MODEL_CALLS, *consent[1], "--inferock-report=report", env=providers.server.env())
    assert (ran.code, with_outcome(ran, "passed")) == (0, names_in(MODEL_CALLS)), ran.output
    estimate = json.loads((tmp_path / "report" / "estimate.json").read_text())
    # Each provider also gets the request with a made-up key.
    assert len(providers.server.calls) - before - len(KEYS) == estimate["planned_calls"] == len(ran.calls)
    assert not (tmp_path / "baselines").exists()


def test_the_cap_stops_the_run(tmp_path):
    # With no usage, each call keeps much of its reservation.
    with LoopbackProvider(["no_usage"]) as server:
        env, cap = server.env("openai"), ("--inferock-spend-cap=0.02", "--inferock-report=report")
        ran = run(tmp_path, MODEL_CALLS, *cap, *accepted(tmp_path, env, *cap)[1], env=env)
    assert len(ran.calls) == sum(call.key == KEYS["openai"] for call in server.calls)
    assert 0 < sum(Decimal(call["reserved_usd"]) for call in ran.calls) <= Decimal("0.02")
    assert "the receipt says why the run stopped" in ran.results["test_every_request_is_accepted[openai]"][1]


def edited(answer, old, new):
    return replace(answer, chunks=tuple(re.sub(old, new, chunk) for chunk in answer.chunks))


FAULTS_BY_TASK = {
    "json_schema_extract": "broken_output",
    "tool_schema_plan": "usage_anomaly",
    "long_stream_review": "stream_termination",
}


def misbehave(request, answer, wait_for_the_rest):
    """Breaks every assumption on at least one provider."""
    if request.key != KEYS[request.provider]:
        return reply(500, "Who are you?")
    if "/generation?" in request.path:
        return edited(answer, rb'"total_cost": [^,]+', b'"total_cost": 7')
    if "count_tokens" in request.path:
        return reply(body={"input_tokens": 900 * (len(request.body) % 2) + 1})
    if request.task == "sdk_retry_idempotent":
        return reply(400, {"error": {"message": f"Unknown parameter. You sent {request.key}."}})
    if request.provider == "gemini":
        answer = edited(answer, rb'"cachedContentTokenCount":\d+,', b"")
        if request.task == "automatic_latency_token":
            answer = edited(answer, rb'"modelVersion":"[^"]+', b'"modelVersion":"nobodys')
        return edited(answer, rb"MAX_TOKENS", b"STOP")
    if request.provider == "openrouter" and "реке" in request.body.decode():
        # A charge past the reservation stops the run, so it comes last.
        wait_for_the_rest()
        return edited(answer, rb'"cost":[^,]+', b'"cost":0.02')
    if request.provider == "openrouter" and request.task == "tool_schema_plan":
        return request.with_faults("output_overcount")
    if request.provider == "openai" and request.task in FAULTS_BY_TASK:
        return replace(request.with_faults(FAULTS_BY_TASK[request.task]), headers=answer.headers)
    if request.provider == "openai" and request.task == "concurrency_wave":
        answer = edited(answer, rb'"prompt_tokens":(\d+)', rb'"prompt_tokens":9\1')
        return replace(edited(answer, rb'"reasoning_tokens":0', b'"reasoning_tokens":7'), headers={})
    return answer


def test_each_test_fails_with_what_differed_and_shows_no_key(providers, consent, tmp_path, monkeypatch):
    planned = int(re.search(r"^  total +(\d+)", consent[0].output, re.MULTILINE)[1])
    wait = partial(providers.server.wait_for_calls, len(providers.server.calls) + planned)
    monkeypatch.setattr(providers, "misbehave", partial(misbehave, wait_for_the_rest=wait))
    ran = run(tmp_path, MODEL_CALLS, *consent[1], env=providers.server.env())
    assert (ran.code, with_outcome(ran, "failure")) == (1, names_in(MODEL_CALLS)), ran.output
    failures = {name: text for name, (outcome, text) in ran.results.items() if outcome == "failure"}
    assert all(re.search(r"\n  expected: .+\n  got: +\S", text) for text in failures.values())
    assert "Unknown parameter. You sent [redacted]" in failures["test_every_request_is_accepted[gemini]"]
    assert "128 tokens, and STOP" in failures["test_a_long_reply_stops_at_its_limit_and_says_so[gemini]"]
    assert not ran.shows_a_key()


@pytest.fixture
def billing():
    """Billing APIs that hold two days' calls of each provider, which the home has recorded too."""
    days = [datetime.combine(datetime.now(UTC) - timedelta(ago), time(12), UTC) for ago in (4, 3)]
    recorded = {name: [exports.priced_call(name, started_at=day, run_id="run") for day in days] for name in ROOTS}
    with Store(Home()) as store:
        store_run(store, [call for calls in recorded.values() for call in calls], id="run", mode="proxy")
    with BillingApi() as api:
        api.recorded, api.calls = recorded, recorded["openai"]
        api.env = {f"{name.upper()}_BASE_URL": api.url + root for name, root in ROOTS.items()}
        api.env |= dict.fromkeys(("OPENAI_ADMIN_KEY", "ANTHROPIC_ADMIN_KEY"), ADMIN_KEY)
        api.env["OPENROUTER_MANAGEMENT_KEY"] = "a-wrong-admin-key-4Tz9Lk"
        yield api


def test_a_healthy_billing_api_passes_and_only_a_named_one_is_asked(billing, tmp_path):
    ran = run(tmp_path, BILLING, "--live-fetch=openai", env=billing.env)
    assert (ran.code, with_outcome(ran, "passed")) == (0, names_in(BILLING)), ran.output
    assert all(request.path.startswith("/v1/organization/") for request in billing.requests)


def test_each_billing_test_fails_with_what_differed(billing, tmp_path):
    def script(request):
        """Anthropic lacks a day. OpenAI's last day starts an hour late."""
        billing.calls = billing.recorded["anthropic" if "analytics" in request.path else "openai"][:1]
        status, headers, page = billing.answer(request)
        if request.path.endswith("/costs"):
            (bucket,) = page["data"]
            page["data"].append(bucket | {name: bucket[name] + 90_000 for name in ("start_time", "end_time")})
        return status, headers, page

    billing.cost, billing.script = lambda _, usd: usd * 10, script
    ran = run(tmp_path, BILLING, f"--live-fetch={','.join(ROOTS)}", env=billing.env)
    assert (ran.code, with_outcome(ran, "failure")) == (1, names_in(BILLING)), ran.output
    assert "was refused" in ran.results["test_the_billing_routes_answer[openrouter]"][1]
    assert "at least the 34,000 tokens" in ran.results["test_a_final_day_holds_the_recorded_tokens[anthropic]"][1]
    assert not any(value in ran.output for name, value in billing.env.items() if name.endswith("KEY"))
