"""Calls through http.client, and through the clients that bring no provider's SDK: boto3 and LiteLLM."""

import json
import os
import struct
import zlib
from decimal import Decimal

import pytest

from pytest_inferock.core.settings import Settings
from pytest_inferock.recording.operations import Operations
from pytest_inferock.records.exchange import Exchange, Origin
from pytest_inferock.watch.recognition import Recognizer
from scripts import litellm_proxy
from tests.support.provider import KEYS, LoopbackProvider, reply
from tests.support.watch import PRIVATE, PROJECTS, codes, run_project
from tests.support.watch_script import by_header

USAGE = {"inputTokens": 14, "outputTokens": 200, "totalTokens": 214}
CONVERSE_USD = (14 * Decimal("3.3") + 200 * Decimal("16.5")) / 10**6


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with LoopbackProvider(script=by_header()) as server:
        run = run_project(tmp_path_factory.mktemp("low_level"), server, project="low_level", fresh=True)
    assert run.code == 0, run.output
    return run


@pytest.mark.parametrize(
    ("task", "outcomes"),
    [
        ("test_urllib", ["delivered"] * 5),
        ("test_http_client", ["delivered"] * 4),
        ("test_urllib3", ["delivered"] * 2),
        ("test_recorded", ["delivered"]),
        ("test_retries", ["failed", "failed", "delivered"]),
        ("test_redirect", ["failed", "delivered"]),
        ("test_endings", ["abandoned", "cut", "failed"]),
        ("test_unreachable", ["failed"] * 2),
        ("test_unnamed_host", ["delivered"]),
    ],
)
def test_each_request_is_seen_once(run, task, outcomes):
    assert [(call.outcome, call.mocked) for call in run.calls_of(task)] == [(outcome, False) for outcome in outcomes]


def test_nothing_is_blamed_or_charged_without_cause(run):
    assert codes(call for task in ("test_urllib", "test_urllib3", "test_redirect") for call in run.calls_of(task)) == []
    assert [call.cost_usd for call in (*run.calls_of("test_unreachable"), run.calls_of("test_redirect")[0])] == [0] * 3
    assert [private for private in (PRIVATE, KEYS["openai"]) if private.encode() in run.written()] == []


def test_urllib_stays_within_the_cap(tmp_path):
    source = """
from ways import CHAT, SERVER, open_url

def test_spend():
    for _ in range(20):
        open_url(CHAT).read()

def test_ungraded():
    open_url(CHAT, url=SERVER + "/openai/v1/images/generations")
"""
    files = {"test_it.py": source, "ways.py": (PROJECTS / "low_level.py").read_text()}
    # Each call uses all of its limit, which costs over $0.00012.
    choices = [{"index": 0, "finish_reason": "length", "message": {"role": "assistant", "content": "So"}}]
    body = {"model": "gpt-4o-mini", "choices": choices, "usage": {"prompt_tokens": 14, "completion_tokens": 200}}
    with LoopbackProvider(script=lambda request: reply(200, body)) as server:
        run = run_project(tmp_path, server, "--inferock-spend-cap=0.001", files=files)
    assert 0 < len(server.requests) == len(server.calls) == len(run.calls) <= 8, run.output
    assert (run.code, list(run.failures)) == (2, ["test_spend", "test_ungraded"])


def frame(kind, event):
    fields = {":message-type": "event", ":event-type": kind, ":content-type": "application/json"}
    head = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    payload = json.dumps(event).encode()
    prelude = struct.pack(">II", 16 + len(head) + len(payload), len(head))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + payload
    return message + struct.pack(">I", zlib.crc32(message))


def bedrock(request):
    if b"flaky" in request.body and "attempt=1" in request.headers["amz-sdk-request"]:
        return reply(503, {"message": "Try again."}, {"x-amzn-errortype": "ServiceUnavailableException"})
    if request.path.endswith("/converse"):
        message = {"role": "assistant", "content": [{"text": "So"}]}
        return reply(200, {"output": {"message": message}, "stopReason": "max_tokens", "usage": USAGE})
    events = {
        "messageStart": {"role": "assistant"},
        "contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "So"}},
        "messageStop": {"stopReason": "max_tokens"},
        "metadata": {"usage": USAGE},
    }
    frames = [frame(*event) for event in events.items()]
    return reply(200, frames, {"content-type": "application/vnd.amazon.eventstream"})


def run_boto3(folder, *args):
    with LoopbackProvider(script=bedrock) as server:
        env = {
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": f"{server.url}/anthropic/bedrock",
            "AWS_ACCESS_KEY_ID": "made-up-id",
            "AWS_SECRET_ACCESS_KEY": "made-up-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        return run_project(folder, server, *args, project="bedrock", env=env), server.requests


def test_every_boto3_request_is_on_the_receipt(tmp_path):
    run, requests = run_boto3(tmp_path)
    assert (run.code, len(requests), [call.provider for call in run.calls]) == (0, 13, ["bedrock"] * 13), run.output
    assert run.calls_of("test_stream")[0].timing.first_ms is not None
    assert {call.cost_usd for call in run.calls if call.status == 200} == {CONVERSE_USD}
    failed, retry = run.calls_of("test_retried")
    assert (retry.operation_id, retry.attempt) == (failed.operation_id or failed.id, 1)
    assert b"made-up" not in run.written()


def test_ten_boto3_calls_stay_within_the_cap(tmp_path):
    run, requests = run_boto3(tmp_path, "--inferock-spend-cap=0.01", "-k", "ten")
    assert len(requests) * CONVERSE_USD <= Decimal("0.01")
    assert (run.code, len(run.calls)) == (2, len(requests)), run.output
    assert run.failures["test_ten"].startswith("SpendRefused")


def test_botocores_attempts_are_joined():
    operations, origins = Operations(), [Origin(run_id="run", task="task") for _ in range(3)]
    for origin, (invocation, attempt) in zip(origins, [("a", 1), ("a", 2), ("b", 3)], strict=True):
        headers = {"amz-sdk-invocation-id": invocation, "amz-sdk-request": f"ttl=1; attempt={attempt}; max=5"}
        sent = {"url": "http://127.0.0.1/model/m/converse", "request_headers": headers, "request_body": b"{}"}
        operations.begin(Exchange(origin=origin, provider="bedrock", route="bedrock_converse", started_at=None, **sent))
    first, _, third = origins
    assert [(each.operation_id, each.attempt) for each in origins] == [(first.id, 0), (first.id, 1), (third.id, 2)]


@pytest.mark.parametrize(
    ("path", "has_model", "is_call"),
    [("zones/1/dns_records", True, False), ("queues/1/messages", False, False), ("ai/v1/chat/completions", True, True)],
)
def test_a_host_with_other_services_counts_only_known_wires(path, has_model, is_call):
    url, headers = f"https://api.cloudflare.com/client/v4/{path}", {"x-stainless-lang": "python"}
    assert bool(Recognizer(Settings()).destination(url, headers, lambda: has_model)) == is_call


@pytest.mark.program
def test_litellm_is_graded_and_capped(tmp_path):
    source = """
import asyncio, os, litellm, pytest
from asking import MESSAGES

@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("model", ["hosted_vllm/gpt-4o-mini", "groq/gpt-4o-mini", "anthropic/claude-haiku-4-5"])
def test_it(model, stream):
    base = os.environ["ANTHROPIC_BASE_URL" if "claude" in model else "OPENAI_BASE_URL"]
    ask = {"model": model, "messages": MESSAGES, "max_tokens": 200, "api_base": base, "api_key": "k", "stream": stream}

    async def ask_async():
        answer = await litellm.acompletion(**ask)
        return [part async for part in answer] if stream else answer

    assert list(litellm.completion(**ask))
    assert asyncio.run(ask_async())
"""
    litellm_proxy.install()
    # After this environment's own packages, so that only what it lacks comes from there.
    (packages,) = litellm_proxy.FOLDER.glob("lib/*/site-packages")
    files = {"conftest.py": f"import sys\nsys.path.append({os.fspath(packages)!r})\n", "test_it.py": source}
    options = {"files": files, "env": {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}}
    with LoopbackProvider() as server:
        run = run_project(tmp_path, server, **options)
        assert (run.code, len(server.calls)) == (0, 12), run.output
        # It may leave Claude's stream after the usage, and before the end marker.
        assert {call.outcome for call in run.calls} <= {"delivered", "abandoned"}
        assert [call.mocked for call in run.calls] == [False] * 12
        # It does not ask for usage in a stream of Chat.
        assert all(call.cost_usd for call in run.calls if "claude" in call.task or "False" in call.task)
        assert not any("count as mocked" in note for note in run.receipt["notes"])
        run = run_project(tmp_path, server, "--inferock-spend-cap=0.000001", **options)
    assert (run.code, len(run.failures), len(server.calls)) == (2, 6, 12), run.output
