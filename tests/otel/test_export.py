from decimal import Decimal

import pytest
from opentelemetry import trace
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as conventions

from pytest_inferock.core.errors import SettingsError
from pytest_inferock.core.home import Home
from pytest_inferock.providers.registry import BUILT_IN
from pytest_inferock.recording.active_run import LocalRun
from pytest_inferock.recording.otel import export, spans
from pytest_inferock.recording.otel.export import ExportAtEnd, LiveExport
from pytest_inferock.records.call import Timing, Usage
from pytest_inferock.records.run import Run
from pytest_inferock.store.store import Store
from tests.support.calls import START, failed_call, make_call
from tests.support.cli import inferock
from tests.support.collector import LoopbackCollector, dead_port
from tests.support.provider import KEYS, LoopbackProvider
from tests.support.proxy import Served, proxying, until
from tests.support.recordings import ANSWER, json_lines, line
from tests.support.suite import Project
from tests.support.watch import PRIVATE, run_project


@pytest.fixture
def collector(monkeypatch):
    with LoopbackCollector() as collector:
        monkeypatch.setenv(*next(iter(collector.env.items())))
        yield collector


def exported(calls, destination=None):
    """The run's notes, and how many calls the store has."""
    with Store(Home()) as store:
        active_run = LocalRun(store, Run(mode="proxy", id="run"))
        active_run.export = destination or ExportAtEnd()
        active_run.record(calls)
        stored = active_run.finish().count()
        return " ".join(map(str, store.run("run").notes)), stored


def test_an_audit_sends_each_call_with_its_cost_and_no_text(tmp_path, collector):
    asked = {"model": "gpt-6-luna", "messages": [{"role": "user", "content": PRIVATE + " say" * 990}]}
    asked["response_format"] = {"type": "json_object"}
    answer = ANSWER | {"choices": [{"index": 0, "finish_reason": "stop", "message": {"content": PRIVATE}}]}
    (tmp_path / "log.jsonl").write_text(json_lines(line(asked=asked, answer=answer)))
    (tmp_path / "pyproject.toml").write_text("[tool.inferock]\nexcerpts = true")
    standard = {
        "OTEL_EXPORTER_OTLP_HEADERS": "x-token=made-up",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "OTEL_RESOURCE_ATTRIBUTES": "fleet=eu",
        "OTEL_TRACES_SAMPLER": "always_off",
    }
    done = inferock("audit", "log.jsonl", "--otel", "--label", "team=検索", cwd=tmp_path, env=standard)
    cost = (1000 * Decimal("0.10") + 2 * Decimal("0.50")) / 10**6
    (span,), ((path, headers),) = collector.spans, collector.requests
    assert (span.name, span.kind) == ("chat gpt-6-luna", span.SPAN_KIND_CLIENT)
    assert (path, headers["x-token"]) == ("/v1/traces", "made-up")
    assert collector.resource.items() >= {"service.name": "inferock", "fleet": "eu"}.items()
    expected = {
        "gen_ai.provider.name": "openai",
        "gen_ai.response.id": ANSWER["id"],
        "gen_ai.usage.input_tokens": 1000,
        "gen_ai.usage.output_tokens": 2,
        "inferock.cost_usd": float(cost),
        "inferock.cost_usd_exact": "0.000101",
        "inferock.money_loss_usd": float(cost),
        "inferock.signals": ["BROKEN_OUTPUT"],
        "inferock.label.team": "検索",
        "inferock.simulated": False,
        "inferock.mocked": False,
    }
    assert {name: collector.attributes[0][name] for name in expected} == expected
    assert PRIVATE.encode() not in collector.received
    assert ("the collector accepted 1 call." in done.stdout, done.stderr) == (True, "")


def test_names_are_those_of_the_installed_conventions(collector):
    exported([make_call(timing=Timing(800, first_ms=250))])
    used = {name for name in collector.attributes[0] if name.startswith("gen_ai.")}
    assert len(used) == 11
    assert used <= {value for value in vars(conventions).values() if isinstance(value, str)}
    assert set(spans.PROVIDER_NAMES) <= set(BUILT_IN)
    assert set(spans.PROVIDER_NAMES.values()) <= {each.value for each in conventions.GenAiProviderNameValues}
    assert set(spans.OPERATIONS.values()) - {each.value for each in conventions.GenAiOperationNameValues} == {"unknown"}
    (span,) = collector.spans
    assert (span.start_time_unix_nano, span.end_time_unix_nano - span.start_time_unix_nano) == (
        int(START.timestamp()) * 10**9,
        800 * 10**6,
    )
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def test_unknown_is_not_zero_and_odd_calls_do_not_spoil_a_batch(collector):
    calls = [
        make_call(id="unpriced", cost_usd=None, price=None, usage=Usage(input=10**30), started_at=None),
        failed_call(id="failed"),
        make_call(id="slow", timing=Timing(60_000)),
    ]
    exported(calls)
    found = {each["inferock.call_id"]: each for each in collector.attributes}
    assert "inferock.cost_usd" not in found["unpriced"]
    assert found["unpriced"]["inferock.cost_is_whole"] is False
    assert (found["failed"]["error.type"], "gen_ai.usage.input_tokens" in found["failed"]) == ("server", False)
    assert sorted(span.status.code for span in collector.spans) == [0, 0, 2]
    assert found["slow"]["inferock.signals"] == ["LATENCY_BILLED"]


@pytest.mark.parametrize("make", [ExportAtEnd, lambda: LiveExport(print)])
def test_every_batch_goes_out(collector, monkeypatch, make):
    monkeypatch.setattr(export, "BATCH", 4)
    monkeypatch.setattr(export, "LAST_WAIT_S", 60)
    calls = [make_call() for _ in range(9)]
    assert exported(calls, make()) == ("OpenTelemetry: the collector accepted 9 calls.", 9)
    assert sorted(each["inferock.call_id"] for each in collector.attributes) == sorted(call.id for call in calls)


def test_a_dead_collector_is_named_and_loses_nothing(monkeypatch, caplog):
    with dead_port() as env:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.5")
        monkeypatch.setenv(*next(iter(env.items())))
        notes, stored = exported([make_call(), make_call()])
    assert ("the export failed for 2 of 2 calls" in notes, stored, caplog.text) == (True, 2, "")
    assert "not gRPC" in notes


def test_a_refusal_ends_the_export_with_its_status(collector, monkeypatch):
    monkeypatch.setattr(export, "BATCH", 1)
    collector.status = 401
    assert "failed for 3 of 3 calls (HTTP 401)" in exported([make_call() for _ in range(3)])[0]
    assert len(collector.requests) == 1


def test_a_collector_that_hangs_holds_up_no_call_and_no_exit(collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "3600")
    for name in ("_GATHER_S", "LAST_WAIT_S", "BATCH_WAIT_S"):
        monkeypatch.setattr(export, name, 0.05)
    collector.status = None
    with LoopbackProvider() as server, proxying(server.env()) as door:
        door.proxy.active_run.export = LiveExport(print)
        door.send()
        until(lambda: collector.requests)
        assert door.send().status == 200
    assert [call.outcome for call in door.stored()] == ["delivered"] * 2
    assert "failed for 2 of 2 calls (no answer in time)" in " ".join(door.receipt().notes)
    assert "failed for 1 of 1 call (no answer in time)" in exported([make_call()])[0]


def test_a_proxy_says_when_the_export_fails_and_recovers_and_holds_few_calls(collector, monkeypatch):
    monkeypatch.setattr(export, "_GATHER_S", 0.01)
    monkeypatch.setattr(export, "MOST_WAITING", 3)
    collector.status, told = 400, []
    live = LiveExport(told.append)
    live.add([make_call()])
    until(lambda: told)
    collector.status = 200
    live.add([make_call() for _ in range(5)])
    until(lambda: len(told) == 2)
    assert ("is failing (HTTP 400)" in told[0], "works again" in told[1]) == (True, True)
    assert "failed for 3 of 6 calls" in exported([], live)[0]


def test_serve_sends_calls_while_it_runs(collector):
    with LoopbackProvider() as server, Served(server.env(), "--otel", "--label", "region=eu") as served:
        served.send(headers={"x-inferock-labels": "team=search"})
        (found,) = until(lambda: collector.attributes)
    assert (found["inferock.label.region"], found["inferock.label.team"]) == ("eu", "search")
    assert "the collector accepted 1 call." in served.output
    assert KEYS["openai"].encode() not in collector.received


def test_a_simulated_run_is_marked_and_its_workers_label_their_calls(tmp_path, collector):
    options = ("--providers=openai,gemini", "-k", "json_schema", "--inferock-otel", "--inferock-label=env=ci")
    run = Project(tmp_path).offline(*options)
    assert len(collector.spans) == len(run.calls) > 0, run.output
    found = {
        (a["gen_ai.provider.name"], a["inferock.simulated"], a["inferock.label.env"]) for a in collector.attributes
    }
    assert found == {("openai", True, "ci"), ("gcp.gemini", True, "ci")}


WATCHED = """
import sys, httpx, asking

def test_real_and_mocked():
    asking.post()
    transport = httpx.MockTransport(lambda request: httpx.Response(200, json=asking.CANNED))
    httpx.Client(transport=transport).post(asking.URL, json=asking.CHAT)
    assert "opentelemetry" not in sys.modules
"""


def test_watch_mode_marks_mocked_calls_and_a_worker_imports_no_opentelemetry(tmp_path, collector):
    options = ("--inferock-otel", "--inferock-label=env=ci", "-n1")
    with LoopbackProvider() as server:
        run = run_project(tmp_path, server, *options, files={"test_it.py": WATCHED}, plugins=["xdist.plugin"])
    assert run.code == 0, run.output
    found = [(each["inferock.mocked"], each["inferock.label.env"]) for each in collector.attributes]
    assert found == [(False, "ci"), (True, "ci")]
    assert PRIVATE.encode() not in collector.received


def test_without_the_extra_only_the_option_is_refused(tmp_path, collector):
    (tmp_path / "opentelemetry.py").write_text("raise ImportError")
    (tmp_path / "log.jsonl").write_text(json_lines(line()))
    refused = inferock("audit", "log.jsonl", "--otel", cwd=tmp_path)
    assert (refused.returncode, "pytest-inferock[otel]" in refused.stderr) == (4, True)
    assert not Home().path.exists()
    (tmp_path / "opentelemetry.py").write_text("raise SystemExit('imported')")
    assert inferock("audit", "log.jsonl", cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("suffix", "value"), [("PROTOCOL", "grpc"), ("TRACES_ENDPOINT", "no-scheme"), ("HEADERS", "made-up-token")]
)
def test_a_wrong_variable_is_named_and_not_quoted(collector, monkeypatch, caplog, suffix, value):
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{suffix}", value)
    with pytest.raises(SettingsError, match=f"OTEL_EXPORTER_OTLP_{suffix}") as refusal:
        ExportAtEnd()
    assert value not in f"{refusal.value}{caplog.text}"


def test_a_disabled_sdk_is_obeyed_and_said(collector, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    assert ("OTEL_SDK_DISABLED" in exported([make_call()])[0], collector.requests) == (True, [])
