import html
import json
import os
import re
import signal
import subprocess
import threading
from contextlib import closing
from decimal import Decimal

import pytest

from pytest_inferock.core.home import Home
from pytest_inferock.core.settings import RESERVED_IDS
from pytest_inferock.providers.registry import BRANCHES, BUILT_IN
from pytest_inferock.store.store import Store
from tests.support.agent import is_alive
from tests.support.calls import make_call, store_run
from tests.support.cli import inferock
from tests.support.dashboard import Dashboard, dashboard_of, text_of
from tests.support.exports import anthropic_usage_csv, openai_costs_csv, priced_call
from tests.support.provider import KEYS, LoopbackProvider, reply
from tests.support.proxy import chat, confined, until
from tests.support.suite import Project

PAGES = ("/", "/calls", "/costs", "/runs", "/invoices", "/connect", "/assumptions", "/test")
EDITS = {
    "hourly_rate_usd": "3600",
    "interactive_ms": "0",
    "interactive_reasoning_ms": "0",
    "batch_ms": "0",
    "batch_reasoning_ms": "0",
    "ms_per_output_token": "0",
}


def test_only_its_own_pages_with_the_local_key_may_read_or_spend(tmp_path):
    with dashboard_of(tmp_path, "openai") as (dashboard, provider):
        assert dashboard.send().status == 200
        form = dashboard.consent_form(openai="on")
        intruders = [
            ({"authorization": None}, 401),
            ({"authorization": f"Bearer {KEYS['openai']}"}, 401),
            ({"origin": "http://127.0.0.1:1"}, 403),
            ({"origin": "null"}, 403),
            ({"sec-fetch-site": "same-site"}, 403),
            ({"sec-fetch-site": "cross-site"}, 403),
            ({"host": "rebound.example"}, 403),
        ]
        for headers, status in intruders:
            answers = [dashboard.get(path, headers) for path in (*PAGES, "/runs/any/calls.jsonl")]
            answers.append(dashboard.post("/test/start", form, headers))
            assert {answer.status for answer in answers} == {status}
            assert not any(b"gpt-6-luna" in answer.body for answer in answers)
        for page in map(dashboard.get, PAGES):
            assert page.status == 200
            assert page.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
            assert KEYS["openai"][-4:].encode() not in page.body
    assert len(provider.calls) == 1


def test_it_takes_the_command_lines_hash_and_nothing_else(tmp_path):
    with dashboard_of(tmp_path, "gemini") as (dashboard, provider):
        form = dashboard.consent_form(gemini="on", cap="$0.50")
        estimate = Project(tmp_path).pytest("--inferock-estimate", "--spend-cap=0.5", env=provider.env("gemini"))
        assert f"estimate hash: {form['hash']}" in estimate.output
        for change in ({"hash": ""}, {"cap": "5"}, {"model_gemini": "gemini-3.1-flash-lite"}):
            assert dashboard.post("/test/start", form | change).status == 409
        assert provider.requests == []

        assert dashboard.post("/test/start", form).status == 303
        receipt = dashboard.get(f"{dashboard.receipt_path()}/receipt.json").json
    assert (receipt["status"], receipt["providers"][0]["surfaces_watched"]) == ("complete", 11)
    assert receipt["totals"]["calls"] == len(provider.calls) == receipt["providers"][0]["planned_calls"]


def test_one_run_at_a_time_and_stopping_the_server_leaves_its_receipt(tmp_path):
    with dashboard_of(tmp_path, "gemini", faults=["hang"]) as (dashboard, provider):
        form = dashboard.consent_form(gemini="on")
        assert [dashboard.post("/test/start", form).status for _ in range(2)] == [303, 409]
        provider.wait_for_calls(4)
    with Store(Home()) as store:
        (run,) = (run for run in store.runs() if run.mode == "live")
    receipt = json.loads((Home().run_folder(run.id) / "receipt.json").read_text())
    assert (receipt["status"], receipt["totals"]["calls"]) == ("incomplete", len(provider.calls))


def test_with_no_key_it_offers_the_simulated_run_and_keeps_it_out_of_real_traffic(tmp_path):
    with dashboard_of(tmp_path) as (dashboard, _):
        assert "No provider key is set" in text_of(dashboard.get("/"))
        assert "Try the SIMULATED run" in text_of(dashboard.get("/test"))
        assert "no_key" in text_of(dashboard.post("/test/estimate", {"openai": "on"}))
        dashboard.post("/test/start", dashboard.consent_form(offline="1"))
        path = dashboard.receipt_path()
        assert "SIMULATED No provider was called" in text_of(dashboard.get(path))
        assert dashboard.get(f"{path}/receipt.json").json["label"] == "SIMULATED"
        assert "No call yet" in text_of(dashboard.get("/calls"))


def test_degraded_states_say_what_to_do(tmp_path):
    with dashboard_of(tmp_path, "openai") as (dashboard, provider):
        unpriced = text_of(dashboard.post("/test/estimate", {"openai": "on", "model_openai": "made-up"}))
        assert "pricing_unknown" in unpriced
        assert "tool.inferock.prices" in unpriced
        assert "needs dollars above 0" in text_of(dashboard.post("/test/estimate", {"openai": "on", "cap": "a lot"}))

        dashboard.post("/test/start", dashboard.consent_form(openai="on", record_baseline="on"))
        assert "Baselines" in text_of(dashboard.get(dashboard.receipt_path()))
        (baseline,) = (path for path in (tmp_path / "baselines").rglob("*.json") if "drift" not in path.parts)
        baseline.write_text(json.dumps(json.loads(baseline.read_text()) | {"status": "bootstrap_required"}))
        calls = len(provider.calls)
        unmeasured = text_of(dashboard.post("/test/estimate", {"openai": "on"}))
        assert "baseline_not_measured" in unmeasured
        assert "--record-baseline" in unmeasured
        assert len(provider.calls) == calls

        dashboard.send(body=chat(model="made-up"))
        until(lambda: "Pricing unknown — add model price" in text_of(dashboard.get("/")))


def test_a_provider_of_the_users_own_is_on_every_page(tmp_path):
    with Store(Home()) as store:
        store_run(store, [make_call(provider="localhost:8080", run_id="past")], id="past", mode="watch")
    with LoopbackProvider() as provider:
        # Its id is also the name of a field of the form.
        (tmp_path / "pyproject.toml").write_text(
            f'[tool.inferock.providers.offline]\nbase_url = "{provider.base_url("anthropic")}"\n'
            'key_variable = "OWN_KEY"\nwire = "anthropic_messages"\nmodel = "small"\n'
            "[tool.inferock.prices]\nsmall = { input = 1, output = 2 }\n"
        )
        with Dashboard({"OWN_KEY": KEYS["anthropic"]}, cwd=tmp_path) as dashboard:
            assert f'Anthropic( base_url="{dashboard.url}/offline/anthropic"' in text_of(dashboard.get("/connect"))
            assert b'name="use_offline" checked' in dashboard.get("/test").body
            refused = dashboard.post("/test/estimate", {"use_offline": "on", "model_offline": "two words"})
            assert "Write it as offline's API does, such as small" in text_of(refused)

            assert dashboard.send("/offline/anthropic/v1/messages", chat(model="small", max_tokens=50)).status == 200
            until(lambda: "offline small" in text_of(dashboard.get("/")))
            runs = text_of(dashboard.get("/runs"))
    assert "offline: small" in runs
    assert "localhost:8080: gpt-6-luna" in runs


def test_no_provider_may_take_the_path_of_a_page():
    assert {page.strip("/") for page in PAGES} - {""} <= set(RESERVED_IDS)


def test_a_wrong_assumption_changes_nothing(tmp_path):
    with dashboard_of(tmp_path) as (dashboard, _):
        for rate in ("-1", "NaN", "", "1e99", "1_000", "٩٢", "9" * 400):
            refused = dashboard.post("/assumptions", EDITS | {"hourly_rate_usd": rate})
            assert (refused.status, "Nothing was changed Value of an hour must be" in text_of(refused)) == (400, True)
        fraction = dashboard.post("/assumptions", EDITS | {"batch_ms": "1.5"})
        assert "Batch must be a whole number" in text_of(fraction)
        assert "hourly_rate_usd = 92" in text_of(dashboard.get("/assumptions"))


def test_edited_thresholds_and_rate_apply_to_calls_already_made(tmp_path):
    with dashboard_of(tmp_path, "openai", delay=0.05) as (dashboard, _):
        dashboard.send()
        (call,) = until(lambda: [call for call in dashboard.stored() if call.outcome == "delivered"])
        download = f"/runs/{call.run_id}/receipt.json"
        dashboard.post("/assumptions", EDITS)
        totals = dashboard.get(download).json["totals"]
        assert totals["time_loss_ms"] == round(float(totals["time_value_usd"]) * 1000) >= 50
        assert f"= {totals['time_loss_ms']:,} ms" in text_of(dashboard.get(f"/calls/{call.id}"))
        dashboard.post("/assumptions", {"reset": "1"})
        assert dashboard.get(download).json["totals"]["time_loss_ms"] == 0


def test_looking_at_a_run_leaves_its_own_report_alone(tmp_path):
    with dashboard_of(tmp_path, "openai") as (dashboard, _):
        with Store(Home()) as store:
            (run,) = store.runs()
        assert dashboard.get(f"/runs/{run.id}/receipt.json").status == 200
        assert run.id in dashboard.get(f"/runs/{run.id}/receipt.html").headers["content-disposition"]
        assert not (Home().run_folder(run.id) / "receipt.json").exists()


def test_a_key_that_the_provider_echoes_reaches_no_page(tmp_path):
    def echo(request):
        if request.number:
            return request.error("bad_key")
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": request.key}}
        usage = {"prompt_tokens": 20, "completion_tokens": 15, "total_tokens": 35}
        body = {"id": request.key, "model": request.key, "choices": [choice], "usage": usage}
        return reply(200, body, {"x-request-id": request.key})

    with dashboard_of(tmp_path, "openai", script=echo) as (dashboard, _):
        assert [dashboard.send(body=chat(response_format={"type": "json_object"})).status for _ in "12"] == [200, 401]
        until(lambda: sum(call.outcome != "pending" for call in dashboard.stored()) == 2)
        run = f"/runs/{dashboard.stored()[0].run_id}"
        files = [f"{run}/{name}" for name in ("receipt.html", "receipt.json", "receipt.md", "calls.jsonl")]
        calls = [f"/calls/{call.id}" for call in dashboard.stored()]
        for answer in map(
            dashboard.get, (*PAGES, "/connect?language=node", "/connect?language=shell", run, *files, *calls)
        ):
            assert (answer.status, KEYS["openai"].encode() in answer.body) == (200, False)


def test_invoices_state_only_the_amounts_that_were_compared(tmp_path):
    openai, anthropic = priced_call("openai", run_id="past"), priced_call("anthropic", run_id="past")

    def page_after(export):
        (tmp_path / "<b>export.csv").write_text(export)
        inferock("reconcile", "<b>export.csv", cwd=tmp_path)
        page = dashboard.get("/invoices")
        assert b"<b>" not in page.body
        return text_of(page).split("<b>export.csv")[1]

    with dashboard_of(tmp_path) as (dashboard, _):
        assert "Nothing has been reconciled yet" in text_of(dashboard.get("/invoices"))
        unrecorded = page_after(openai_costs_csv([priced_call("openai", served_model="gpt-unlisted")]))
        with Store(Home()) as store:
            store_run(store, [openai, anthropic], id="past", mode="proxy")
        tokens_only = page_after(anthropic_usage_csv([anthropic]))
        doubled = page_after(openai_costs_csv([openai], lambda _, usd: 2 * usd))

    assert "Nothing was compared" in unrecorded
    assert "Nothing could be checked: it is not known whether the $0.05 billed is right." in unrecorded
    assert "No dollar amount was compared" in tokens_only
    assert "$0.00" not in tokens_only
    assert "Billed $0.10 · expected $0.05 · overcharged $0.05" in doubled


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_reader_outlives_the_server(tmp_path, number):
    with dashboard_of(tmp_path) as (dashboard, _):
        assert dashboard.get("/runs").status == 200
        family = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid="], text=True).splitlines()
        children = [pid for pid, parent in map(str.split, family) if int(parent) == dashboard.process.pid]
        assert children
        dashboard.process.send_signal(number)
        dashboard.process.wait(60)
        until(lambda: not any(map(is_alive, children)))


def test_what_cannot_be_read_is_explained(tmp_path):
    with dashboard_of(tmp_path, "openai") as (dashboard, _):
        with Store(Home()) as store:
            store.put_document("reconciliation", "later", {"schema_version": 2})
        assert "upgrade pytest-inferock" in text_of(dashboard.get("/invoices"))
        unknown = {"cost_usd": None, "price": None, "usage": None, "timing": None, "started_at": None}
        odd = {
            "It may have been billed": make_call(**unknown, outcome="pending", reserved_usd=Decimal(1), id="a/b ?"),
            "no check could run": make_call(**unknown, checks=(), task="<b>", labels={"team": "<b>"}),
            "no amount here was spent": make_call(mocked=True),
        }
        with Store(Home()) as store:
            store_run(store, odd.values())
        links = re.findall(r'href="(/calls/.+?)"', dashboard.get("/calls").body.decode())
        pages = [dashboard.get(link) for link in links]
        assert [sum(words in text_of(page) for page in pages) for words in odd] == [1, 1, 1]
        assert not any(b"<b>" in page.body for page in pages)
        assert "There is no call" in text_of(dashboard.get("/calls/other"))
        assert "There is no run" in text_of(dashboard.get("/runs/other"))
        assert dashboard.get(f"/runs/{'a' * 400}").status == 404
        pasted = dashboard.post("/test/estimate", {"openai": "on", "model_openai": KEYS["openai"]})
        assert (pasted.status, KEYS["openai"].encode() in pasted.body) == (400, False)


def test_ctrl_c_ends_a_runs_spending_while_the_proxy_still_waits_for_a_call(tmp_path):
    released = threading.Event()

    def hold(request):
        return request.with_faults("hang") if request.provider == "openai" else released.wait(60) and None

    with dashboard_of(tmp_path, "openai", "gemini", script=hold) as (dashboard, provider), closing(dashboard.open()):
        dashboard.post("/test/start", dashboard.consent_form(gemini="on"))
        provider.wait_for_calls(5)
        dashboard.process.send_signal(signal.SIGINT)
        dashboard.read_to("waiting up to")
        released.set()
        until(lambda: list(Home().path.glob("runs/*/receipt.json")))
    assert len(provider.calls) == 5


@pytest.mark.program
def test_the_shell_snippet_of_each_cloud_reaches_it(tmp_path):
    names = ("azure", "foundry", "bedrock", "mantle", "vertex", "groq")
    entries = [entry for entry in (*BUILT_IN.values(), *BRANCHES) if entry.name in names]
    with LoopbackProvider(script=lambda _: reply(200, {})) as provider:
        env = {"GOOGLE_CLOUD_PROJECT": "shop"}
        for entry in entries:
            env[entry.base_url_variable] = f"{provider.url}/{entry.id}"
            env[entry.key_variable] = KEYS["openai"]
        with Dashboard(env, cwd=tmp_path) as dashboard:
            page = dashboard.get("/connect?language=shell").body.decode()
            for snippet in re.findall(r"(?s)<pre.*?>(.*?)</pre>", page)[1:]:
                subprocess.run(
                    ["sh", "-ec", html.unescape(snippet)], env=os.environ | confined(provider, tmp_path), check=True
                )
    assert {request.key for request in provider.requests} == {KEYS["openai"]}
    assert sorted(request.provider + request.path for request in provider.requests) == [
        "azure/openai/v1/chat/completions",
        "azure/v1/messages",
        "bedrock/model/global.anthropic.claude-haiku-5-5/converse",
        "bedrock/v1/chat/completions",
        "groq/openai/v1/chat/completions",
        "vertex/v1/projects/shop/locations/global/publishers/google/models/gemini-3.5-flash-lite:generateContent",
    ]
