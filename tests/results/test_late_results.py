"""Background responses and batch results count once, in every door."""

import gzip
import json
import tracemalloc
from decimal import Decimal

import anthropic
import openai
import pytest

from pytest_inferock.audit.run import Audit
from pytest_inferock.core.settings import Settings
from pytest_inferock.ledger.build import build_ledger
from pytest_inferock.reconcile.judging.recorded import real_calls
from pytest_inferock.store.store import Store
from tests.support.cli import inferock
from tests.support.provider import OWN_IDS, LoopbackProvider, reply
from tests.support.proxy import LOCAL_KEY, proxying
from tests.support.watch import PRIVATE, run_project

ID = "resp_5c1e9a7b44d2"
RESPONSES = "https://api.openai.com/v1/responses"
ASK = {"model": "gpt-6-luna", "input": PRIVATE, "max_output_tokens": 200, "background": True}
# 1,000 tokens in and 2 out, on gpt-6-luna and on claude-haiku-4-5.
GPT_USD, CLAUDE_USD = Decimal("0.000101"), Decimal("0.00101")


def response(status="completed", background=True, **fields):
    body = {"id": ID, "object": "response", "model": "gpt-6-luna", "status": status, "background": background}
    if status != "completed":
        return body | {"output": [], "usage": None} | fields
    message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi."}]}
    return body | {"output": [message], "usage": {"input_tokens": 1000, "output_tokens": 2}} | fields


def events(*kinds):
    bodies = {"created": response("queued"), "completed": response()}
    return "".join(f"data: {json.dumps({'type': f'response.{k}', 'response': bodies[k]})}\n\n" for k in kinds)


def claude_results(number=2):
    message = {"type": "message", "role": "assistant", "model": "claude-haiku-4-5", "stop_reason": "end_turn"}
    message |= {"content": [{"type": "text", "text": "Hi."}], "usage": {"input_tokens": 1000, "output_tokens": 2}}
    results = [{"type": "succeeded", "message": message | {"id": f"msg_7a6{n}f"}} for n in range(number)]
    results += [{"type": "errored", "error": {"type": "error"}}, {"type": "canceled"}, {"type": "expired"}]
    return "".join(json.dumps({"custom_id": PRIVATE, "result": result}) + "\n" for result in results)


def gpt_results():
    chat = {"id": "chatcmpl-8f2k", "object": "chat.completion", "model": "gpt-6-luna", "service_tier": "default"}
    chat["choices"] = [{"message": {"role": "assistant", "content": "Hi."}, "finish_reason": "stop"}]
    chat["usage"] = {"prompt_tokens": 1000, "completion_tokens": 2}
    replies = [{"status_code": 200, "body": body} for body in (chat, response(background=False, id="resp_91b3e"))]
    replies += [{"status_code": 400, "body": {"error": {"message": PRIVATE}}}, None]
    return "".join(json.dumps({"custom_id": PRIVATE, "response": each}) + "\n" for each in replies)


def line(method, url, answer, asked="", status=200, **headers):
    asked, answer = (each if isinstance(each, str) else json.dumps(each) for each in (asked, answer))
    request = {"method": method, "url": url, "body": asked, "headers": headers}
    return json.dumps({"request": request, "response": {"status": status, "body": answer, "headers": OWN_IDS}}) + "\n"


def poll(answer, **options):
    return line("GET", f"{RESPONSES}/{ID}", answer, **options)


QUEUED = line("POST", RESPONSES, response("queued"), ASK)
FOREGROUND = line("POST", RESPONSES, response(background=False), ASK | {"background": False})


def audited(folder, *texts):
    """The receipt of one run for each text, and the calls that a bill would be compared with."""
    with Store(None) as store:
        runs = []
        for number, text in enumerate(texts):
            (path := folder / f"{number}.jsonl").write_text(text)
            runs += Audit([path], Settings(), print).conduct(store, lambda _: None).runs
        selection = store.select(runs)
        return build_ledger(selection).receipt, list(real_calls(selection, {"openai", "anthropic"}))


ONE_CALL = {
    "polled": [QUEUED + poll(response("in_progress")) + poll(response()) * 2],
    "resumed": [line("POST", RESPONSES, events("created"), ASK | {"stream": True}) + poll(events("completed"))],
    "a failed poll": [QUEUED + poll({"error": {"message": "Busy"}}, status=500) + poll("{") + poll(response())],
    "polled by later runs": [QUEUED, poll(response()), poll(response())],
    "recorded by two runs": [QUEUED + poll(response())] * 2,
    "only polled": [poll(response()) * 2],
    "foreground": [FOREGROUND + poll(response(background=False, output=[]))],
}


@pytest.mark.parametrize("name", ONE_CALL)
def test_a_response_is_one_call(tmp_path, name):
    receipt, billed = audited(tmp_path, *ONE_CALL[name])
    totals = receipt.totals
    assert (totals.calls, totals.spent_usd, totals.lower_bound, receipt.status) == (1, GPT_USD, False, "complete")
    codes = [finding.code for provider in receipt.providers for finding in provider.findings]
    # The made-up usage is far more than the foreground request holds.
    codes = [code for code in codes if not code.endswith("_OVERCOUNT")]
    assert codes == ["STREAM_TERMINATION"] * (name == "resumed")
    assert [(each.call.cost_usd, each.id_is_shared) for each in billed] == [(GPT_USD, False)]


def test_a_foreground_response_that_is_only_fetched_costs_nothing(tmp_path):
    receipt, billed = audited(tmp_path, poll(response(background=False)))
    assert (receipt.totals.calls, billed) == (0, [])
    assert any("1 fetch of a result added no call" in note for note in receipt.notes)


@pytest.mark.parametrize(
    "after", ["", poll(response("in_progress")), line("POST", f"{RESPONSES}/{ID}/cancel", response("cancelled"))]
)
def test_a_response_that_is_not_seen_to_finish_leaves_a_lower_bound(tmp_path, after):
    receipt, _ = audited(tmp_path, QUEUED + after)
    assert (receipt.totals.calls, receipt.totals.lower_bound) == (1, True)
    assert any("queued, and not seen to finish" in note for note in receipt.notes)


def test_a_cancelled_response_costs_the_usage_that_it_reports(tmp_path):
    cancelled = response("cancelled", usage=response()["usage"])
    receipt, _ = audited(tmp_path, QUEUED + line("POST", f"{RESPONSES}/{ID}/cancel", cancelled))
    assert (receipt.totals.calls, receipt.totals.spent_usd) == (1, GPT_USD)


def test_what_needs_the_request_is_not_called_clean(tmp_path):
    receipt, _ = audited(tmp_path, QUEUED + poll(response(), **{"x-stainless-retry-count": "1"}))
    states = {row.id: row.state for row in receipt.providers[0].surfaces}
    assert {states[row] for row in ("served_model", "tool_call_validity", "retry_amplification")} == {"not-openable"}


def test_result_files_count_once_at_the_batch_rate_and_merged_reports_verify(tmp_path):
    failed = response("failed", id="resp_77ac1", error={"code": "server_error", "message": "Failed"})
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "results.jsonl").write_text(claude_results())
    (tmp_path / "a" / "again.jsonl.gz").write_bytes(gzip.compress(claude_results().encode()))
    (tmp_path / "a" / "output.jsonl").write_text(gpt_results())
    (tmp_path / "a" / "log.jsonl").write_text(QUEUED + QUEUED.replace(ID, "resp_77ac1") + poll(failed))
    (tmp_path / "b.jsonl").write_text(
        poll(response()) + line("GET", "https://api.openai.com/v1/files/file-1/content", gpt_results())
    )
    for command in (
        ("audit", "a", "--report", "one"),
        ("audit", "b.jsonl", "--report", "two"),
        ("receipt", "one", "two", "--report", "both"),
        ("verify", "one"),
        ("verify", "both"),
    ):
        done = inferock(*command, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
    totals = json.loads((tmp_path / "both" / "receipt.json").read_text())["totals"]
    assert (totals["calls"], totals["failed_calls"], Decimal(totals["spent_usd"])) == (6, 1, CLAUDE_USD + 2 * GPT_USD)
    assert not any(PRIVATE in path.read_text() for path in (tmp_path / "both").iterdir())


def test_a_file_of_results_that_all_failed_costs_nothing(tmp_path):
    receipt, _ = audited(tmp_path, claude_results(0))
    assert (receipt.totals.calls, receipt.totals.lower_bound, receipt.status) == (0, False, "complete")


def test_a_download_that_is_cut_short_says_so(tmp_path):
    text = claude_results()
    url = "https://api.anthropic.com/v1/messages/batches/msgbatch_1/results"
    receipt, _ = audited(tmp_path, line("GET", url, text[: text.index("\n") + 40]))
    assert (receipt.totals.spent_usd, receipt.totals.lower_bound) == (CLAUDE_USD / 2, True)
    assert any("did not arrive" in note for note in receipt.notes)


def test_a_large_result_file_is_not_held_whole(tmp_path):
    audited(tmp_path, claude_results())
    (path := tmp_path / "large.jsonl").write_text(claude_results(400).replace(PRIVATE, "x" * 50_000))
    with Store(None) as store:
        tracemalloc.start()
        try:
            selection = Audit([path], Settings(), print).conduct(store, lambda _: None)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert selection.count() == 400
    assert peak < path.stat().st_size / 4


def script(request):
    path = request.path.partition("?")[0]
    if "stream=true" in request.path:
        return reply(200, events("completed"), {"content-type": "text/event-stream"})
    if path.endswith("/results"):
        return reply(200, gzip.compress(claude_results().encode()), {"content-encoding": "gzip"})
    if path.endswith("/content"):
        return reply(200, gpt_results() if "file-out" in path else b"\x89PNG\n\x00")
    if "/batches" in path:
        return reply(200, {"id": "batch_1", "results_url": f"http://{request.headers['host']}/anthropic{path}/results"})
    return reply(200, response("queued" if request.method == "POST" else "completed"), OWN_IDS)


CLIENT = f"""
def fetch_everything(gpt, claude):
    queued = gpt.responses.create(**{ASK})
    for _ in range(2):
        assert gpt.responses.retrieve(queued.id).output_text == "Hi."
        assert len(list(gpt.responses.retrieve(queued.id, stream=True))) == 1
        assert len(list(claude.messages.batches.results("batch_1"))) == 5
        assert gpt.files.content("file-out").text.count("custom_id") == 4
    gpt.responses.cancel(queued.id)
    gpt.files.content("file-picture").read()
"""
EVERYTHING_USD = CLAUDE_USD + 2 * GPT_USD


def clients(door):
    options = {"api_key": LOCAL_KEY, "max_retries": 0}
    gpt = openai.OpenAI(base_url=f"{door.url}/openai/v1", **options)
    return gpt, anthropic.Anthropic(base_url=f"{door.url}/anthropic", **options)


@pytest.mark.parametrize("cap", [[], ["--inferock-spend-cap=0.001"]])
def test_watch_mode(tmp_path, cap):
    source = f"import anthropic, openai\n{CLIENT}\ndef test_it():\n"
    source += "    fetch_everything(openai.OpenAI(), anthropic.Anthropic())\n"
    with LoopbackProvider(script=script) as server:
        run = run_project(tmp_path, server, *cap, files={"test_it.py": source})
    assert run.code == 0, run.output
    totals = run.receipt["totals"]
    assert (totals["calls"], totals["signals"], totals["lower_bound"]) == (5, 0, False)
    assert Decimal(totals["spent_usd"]) == EVERYTHING_USD
    assert PRIVATE.encode() not in run.written()


def test_the_proxy_lets_fetches_pass_a_cap_and_holds_the_reservation():
    exec(CLIENT, client := {})
    with LoopbackProvider(script=script) as server, proxying(server.env(), Decimal("0.001")) as door:
        gpt, claude = clients(door)
        with gpt, claude:
            client["fetch_everything"](gpt, claude)
            with pytest.raises(anthropic.APIStatusError, match="cost arrives with its results"):
                claude.messages.batches.create(requests=[])
    totals = door.receipt().totals
    assert (totals.calls, totals.signals, totals.spent_usd) == (5, 0, EVERYTHING_USD)
    (queued,) = (call for call in door.stored() if not call.fetched)
    assert door.proxy.active_run.budget.settled_usd == queued.reserved_usd > GPT_USD
    assert not any(request.method == "POST" and "batches" in request.path for request in server.requests)


def test_a_new_batch_says_that_its_cost_comes_later():
    with LoopbackProvider(script=script) as server, proxying(server.env()) as door:
        gpt, claude = clients(door)
        with gpt, claude:
            gpt.batches.create(completion_window="24h", endpoint="/v1/responses", input_file_id="file-in")
    receipt = door.receipt()
    assert (receipt.totals.lower_bound, receipt.pricing_status) == (True, "priced")
    assert any("cost arrives with its results" in note for note in receipt.notes)
