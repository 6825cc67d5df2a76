"""What goes in comes out: bytes, headers, timing and breaks."""

import asyncio
import gzip
import http.client
import json
import socket
import sys
import threading
from contextlib import closing

import pytest
from aiohttp import web

from pytest_inferock.proxy import relay
from tests.support.provider import LoopbackProvider, reply
from tests.support.proxy import CHAT_PATH, chat, proxying, until

SSE = {"content-type": "text/event-stream"}
EVENT = b'data: {"id":"c1","model":"gpt-6-luna","choices":[{"index":0,"delta":{"content":"Hello"}}]}\n\n'
STREAM = chat(stream=True)


def answering(answer, **options):
    return LoopbackProvider(script=lambda request: answer, **options)


def test_a_request_and_its_reply_arrive_unchanged():
    headers = {"x-request-id": "req_1", "openai-processing-ms": "7"}
    body = chat().replace(b", ", b" ,\n\t")
    with answering(reply(200, b" \xff not json", headers)) as server, proxying(server.env()) as door:
        answer = door.send(f"{CHAT_PATH}?a=%2F+b&a=2&empty", body, {"OpenAI-Beta": "x=1", "cookie": "local=1"})
    (request,) = server.requests
    assert (request.path, request.body) == ("/v1/chat/completions?a=%2F+b&a=2&empty", body)
    expected = {"host", "authorization", "content-type", "content-length", "accept-encoding", "openai-beta"}
    assert set(request.headers) == expected
    assert (answer.status, answer.body) == (200, b" \xff not json")
    assert {name: answer.headers[name] for name in headers} == headers
    assert "content-type" not in answer.headers


def test_a_stream_passes_as_it_arrives_and_a_hang_up_reaches_the_provider_and_is_no_signal():
    with answering(reply(200, [EVENT], SSE, ending="hang")) as server, proxying(server.env()) as door:
        with closing(door.open(body=STREAM)) as connection, connection.getresponse() as response:
            assert response.read(len(EVENT)) == EVENT
        until(lambda: server.calls[0].hung_up)
    (call,) = door.stored()
    assert (call.outcome, call.status, call.cost_usd) == ("abandoned", 200, None)
    assert door.codes() == {}


@pytest.mark.parametrize("events", [0, 3, 3000])
def test_a_cut_stream_stays_cut_after_every_byte_that_came(events):
    with (
        answering(reply(200, [EVENT] * events, SSE, ending="cut")) as server,
        proxying(server.env()) as door,
        pytest.raises(http.client.IncompleteRead) as raised,
    ):
        door.send(body=STREAM)
    assert raised.value.partial == EVENT * events
    assert door.codes() == {"STREAM_TERMINATION" if events else "PROVIDER_ERROR": 1}


def test_bytes_that_came_before_a_cut_reach_a_slow_client(monkeypatch):
    write = web.StreamResponse.write

    # A real full socket would hold the proxy up at a point that depends on the kernel's buffers.
    async def slow_write(response, data):
        await asyncio.sleep(0.4)
        await write(response, data)

    monkeypatch.setattr(web.StreamResponse, "write", slow_write)
    with (
        answering(reply(200, [EVENT] * 3, SSE, ending="cut"), chunk_delay=0.05) as server,
        proxying(server.env()) as door,
        pytest.raises(http.client.IncompleteRead) as raised,
    ):
        door.send(body=STREAM)
    assert raised.value.partial == EVENT * 3


def test_slow_reading_is_the_callers_time():
    body = [b": " + b"x" * 2**20 + b"\n\n"] * 30 + [EVENT, b"data: [DONE]\n\n"]
    with (
        answering(reply(200, body, SSE)) as server,
        proxying(server.env()) as door,
        closing(door.open(body=STREAM)) as connection,
    ):
        response = connection.getresponse()
        threading.Event().wait(1.5)
        assert response.read() == b"".join(body)
    (call,) = door.stored()
    assert call.timing.elapsed_ms >= call.timing.caller_ms > 500


def test_paths_that_are_not_graded_work_and_only_a_billed_one_is_a_call():
    upload = bytes(range(256)) * 4096
    with (
        LoopbackProvider(script=lambda request: reply(200, request.body or b"{}")) as server,
        proxying(server.env()) as door,
    ):
        assert door.send("/openai/v1/models", method="GET").body == b"{}"
        assert door.send("/openai/v1/audio/speech", b'{"input":"x"}').body == b'{"input":"x"}'
        assert door.send("/anthropic/v1/messages/count_tokens").status == 200
        assert door.send("/openai/v1/files", upload).body == upload
        assert door.send("/openai/v1/files", iter([upload, upload])).body == upload * 2
    assert [request.method for request in server.requests] == ["GET", "POST", "POST", "POST", "POST"]
    totals = door.receipt().totals
    assert (totals.calls, totals.unpriced_calls, totals.signals) == (1, 1, 0)
    assert [call.path for call in door.stored()] == ["/openai/v1/audio/speech"]


def test_it_works_where_uvloop_is_not_installed(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvloop", None)
    with LoopbackProvider() as server, proxying(server.env()) as door:
        assert door.send(body=STREAM).body.endswith(b"[DONE]\n\n")


def test_a_chunked_and_a_compressed_request_are_graded():
    def script(request):
        if request.headers.get("content-encoding"):
            request.body = gzip.decompress(request.body)

    with LoopbackProvider(script=script) as server, proxying(server.env()) as door:
        assert door.send(body=iter([chat()[:9], chat()[9:]])).status == 200
        assert door.send(body=gzip.compress(chat()), headers={"content-encoding": "gzip"}).status == 200
    assert [(call.requested_model, call.outcome) for call in door.stored()] == [("gpt-6-luna", "delivered")] * 2


def test_a_compressed_reply_passes_as_it_is_and_is_graded():
    packed = []

    def script(request):
        packed.append(gzip.compress(request.with_faults().body))
        return reply(200, packed[0], {"content-encoding": "gzip", "content-type": "application/json"})

    with LoopbackProvider(script=script) as server, proxying(server.env()) as door:
        assert door.send().body == packed[0]
    assert door.stored()[0].cost_usd > 0


def test_a_redirect_is_not_followed_and_leads_back_through_the_proxy():
    with answering(reply(307, b"", {"location": "/openai/v1/moved?x=1"})) as server, proxying(server.env()) as door:
        answer = door.send()
    assert (answer.status, answer.headers["location"]) == (307, f"{door.url}/openai/v1/moved?x=1")
    assert len(server.requests) == 1


def test_a_base_url_that_ends_in_the_version_is_not_doubled():
    with (
        LoopbackProvider() as server,
        proxying(server.env() | {"ANTHROPIC_BASE_URL": server.base_url("anthropic") + "/v1/"}) as door,
    ):
        door.send("/anthropic/v1/messages/count_tokens")
    assert server.requests[0].path == "/v1/messages/count_tokens"


def test_an_unreachable_provider_is_a_502_that_costs_nothing_and_accuses_nobody():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with proxying({"OPENAI_BASE_URL": f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"}) as door:
            answers = [door.send(), door.send()]
    assert [answer.status for answer in answers] == [502, 502]
    assert "No reply came from OpenAI" in answers[0].json["error"]["message"]
    assert [(call.status, call.cost_usd, call.failure.kind) for call in door.stored()] == [(None, 0, "unreachable")] * 2
    assert door.codes() == {}


def test_a_reset_before_any_reply_is_the_providers_error():
    with LoopbackProvider(["reset"]) as server, proxying(server.env()) as door:
        assert door.send().status == 502
    assert len(server.calls) == 1
    assert door.codes() == {"PROVIDER_ERROR": 1}


def test_a_client_that_breaks_off_its_request_sends_nothing():
    with LoopbackProvider() as server, proxying(server.env()) as door:
        with closing(door.open(body=b"{", headers={"content-length": "100"})):
            until(lambda: door.proxy.in_flight)
        until(lambda: not door.proxy.in_flight)
    assert server.requests == door.stored() == []


def test_a_network_proxy_from_the_environment_is_used(monkeypatch):
    heard = []

    def gateway():
        with listening.accept()[0] as connection:
            heard.append(connection.recv(65536))
            connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}")

    with socket.create_server(("127.0.0.1", 0)) as listening:
        monkeypatch.setenv("http_proxy", f"127.0.0.1:{listening.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "localhost")
        threading.Thread(target=gateway, daemon=True).start()
        with proxying({"OPENAI_BASE_URL": "http://provider.invalid/v1"}) as door:
            assert door.send("/openai/v1/models", method="GET").body == b"{}"
    assert heard[0].startswith(b"GET http://provider.invalid/v1/models ")


class TestLimits:
    @pytest.fixture(autouse=True)
    def _small_limits(self, monkeypatch):
        monkeypatch.setattr(relay, "MAX_BODY_BYTES", 2**18)
        monkeypatch.setattr(relay, "MAX_GENERATED_BYTES", 2**20)

    def test_a_request_or_reply_past_the_limit_passes_whole_and_is_not_graded(self):
        huge = json.dumps({"padding": "x" * 2**19}).encode()
        with (
            LoopbackProvider(script=lambda request: reply(200, huge) if request.number == 0 else None) as server,
            proxying(server.env()) as door,
        ):
            assert door.send().body == huge
            assert door.send(body=chat("x" * 2**19)).status == 200
        assert server.calls[1].body == chat("x" * 2**19)
        assert [call.outcome for call in door.stored()] == ["ungraded", "ungraded"]
        assert door.codes() == {}

    def test_an_endless_stream_is_cut_and_that_is_no_signal(self):
        with (
            answering(reply(200, [EVENT * 100] * 1000, SSE, ending="hang")) as server,
            proxying(server.env()) as door,
            pytest.raises(http.client.IncompleteRead) as raised,
        ):
            door.send(body=STREAM)
        assert 2**20 < len(raised.value.partial) < 2**22
        assert [call.outcome for call in door.stored()] == ["ungraded"]
        assert door.codes() == {}

    @pytest.mark.parametrize("events", [0, 1])
    def test_a_call_that_never_ends_is_given_up_and_that_is_no_signal(self, monkeypatch, events):
        monkeypatch.setattr(relay, "MAX_CALL_S", 0.5)
        with answering(reply(200, [EVENT] * events, SSE, ending="hang")) as server, proxying(server.env()) as door:
            if events:
                with pytest.raises(http.client.IncompleteRead):
                    door.send(body=STREAM)
            else:
                assert "limit of 0.5 s" in door.send(body=STREAM).json["error"]["message"]
        assert [call.outcome for call in door.stored()] == ["abandoned"]


def test_a_compression_bomb_passes_packed_and_is_not_graded():
    bomb = gzip.compress(b" " * 70 * 2**20, 1)
    with answering(reply(200, bomb, {"content-encoding": "gzip"})) as server, proxying(server.env()) as door:
        assert door.send().body == bomb
    (call,) = door.stored()
    assert (call.outcome, "64 MiB" in call.unpriced_reason) == ("ungraded", True)
