"""Large requests, and the limits on what the proxy holds at once."""

import hashlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from decimal import Decimal

import pytest

from pytest_inferock.proxy import room
from pytest_inferock.recording import recorder
from tests.support.provider import LoopbackProvider, reply
from tests.support.proxy import chat, proxying, until

# No compression makes it less than half of this.
SIZE = 200_000
LARGE = chat(random.Random(0).randbytes(SIZE // 2).hex())


@pytest.fixture
def no_wait(monkeypatch):
    monkeypatch.setattr(room, "LONGEST_WAIT_S", 0)


def hang_if_large(request):
    return request.with_faults("hang") if len(request.body) > room.SMALL_BYTES else None


def refusal(answer):
    return answer.status, answer.headers["x-inferock-refusal"], answer.headers["x-should-retry"]


@pytest.mark.parametrize(("cap_usd", "turn_s"), [(None, 60), (Decimal(5), 0)])
def test_a_large_request_is_sent_graded_and_retried_alike_however_it_was_kept(monkeypatch, cap_usd, turn_s):
    monkeypatch.setattr(room, "_TURN_S", turn_s)

    def first_fails(request):
        return request.error("server") if request.number == 0 else None

    chunked = [LARGE[start : start + 7000] for start in range(0, len(LARGE), 7000)]
    with LoopbackProvider(script=first_fails) as server, proxying(server.env(), cap_usd) as door:
        assert door.send(body=LARGE, headers={"x-stainless-retry-count": "0"}).status >= 500
        monkeypatch.setattr(room, "PLAIN_BYTES", -1)
        assert door.send(body=iter(chunked), headers={"x-stainless-retry-count": "1"}).status == 200
        monkeypatch.setattr(room, "PLAIN_BYTES", 2**30)
        assert door.send(body=LARGE).status == 200
    assert [(call.body, call.headers["content-length"]) for call in server.calls] == [(LARGE, str(len(LARGE)))] * 3
    failed, compressed, plain = door.stored()
    assert (compressed.operation_id, compressed.attempt) == (failed.id, 1)
    assert compressed.counts[0] == plain.counts[0] == "bounded"
    assert compressed.asked.prompt == plain.asked.prompt


def test_compression_lets_more_text_stay_open_than_the_limit(monkeypatch):
    monkeypatch.setattr(room, "MAX_REQUEST_BYTES", 4 * SIZE)
    monkeypatch.setattr(room, "PLAIN_BYTES", SIZE // 2)
    with LoopbackProvider(script=hang_if_large) as server, proxying(server.env()) as door, ExitStack() as opened:
        for number in range(8):
            body = chat(hashlib.sha256(bytes(number)).hexdigest() * (SIZE // 64))
            opened.enter_context(closing(door.open(body=body)))
            server.wait_for_calls(number + 1)
    assert [call.outcome for call in door.stored()] == ["abandoned"] * 8


def test_when_large_calls_fill_the_memory_another_is_refused_and_a_small_one_passes(monkeypatch, no_wait):
    monkeypatch.setattr(room, "MAX_REQUEST_BYTES", 2 * SIZE)
    with LoopbackProvider(script=lambda call: None if call.number else hang_if_large(call)) as server:
        with proxying(server.env()) as door:
            with closing(door.open(body=LARGE)):
                server.wait_for_calls(1)
                assert refusal(door.send(body=LARGE)) == (503, "busy", "true")
                # With no stated length, it is refused once it has taken the rest.
                assert refusal(door.send(body=iter([LARGE, b" " * SIZE]))) == (503, "busy", "true")
                assert door.send().status == 200
            until(lambda: door.send(body=LARGE).status == 200)
        assert len(server.calls) == 3
    assert [call.outcome for call in door.stored()] == ["abandoned", "delivered", "delivered"]


def test_a_large_request_waits_for_room_that_comes_in_time(monkeypatch):
    monkeypatch.setattr(room, "MAX_REQUEST_BYTES", 2 * SIZE)
    monkeypatch.setattr(room, "LONGEST_WAIT_S", 60)
    with (
        LoopbackProvider(script=lambda call: None if call.number else hang_if_large(call)) as server,
        proxying(server.env()) as door,
        ThreadPoolExecutor(1) as pool,
    ):
        with closing(door.open(body=LARGE)):
            server.wait_for_calls(1)
            answer = pool.submit(door.send, body=LARGE)
            until(lambda: door.proxy.in_flight == 2)
            assert (door.send().status, len(server.calls)) == (200, 2)
        assert answer.result().status == 200


def test_clients_that_stall_in_their_uploads_hold_up_no_other():
    with LoopbackProvider() as server, proxying(server.env()) as door:
        with ExitStack() as stalled:
            for _ in range(6):
                stalled.enter_context(closing(door.open(body=b"{", headers={"content-length": str(SIZE)})))
            until(lambda: door.proxy.in_flight == 6)
            assert door.send(body=LARGE).status == 200
        until(lambda: not door.proxy.in_flight)
    assert [call.body for call in server.calls] == [LARGE]


def test_past_the_limit_on_calls_in_flight_a_call_is_refused(monkeypatch, no_wait):
    monkeypatch.setattr(room, "MAX_IN_FLIGHT", 1)
    with LoopbackProvider(["hang"]) as server, proxying(server.env()) as door, closing(door.open()):
        server.wait_for_calls(1)
        answer = door.send()
    assert refusal(answer) == (503, "busy", "true")
    assert "1 calls in flight" in answer.json["error"]["message"]
    assert len(server.calls) == len(door.stored()) == 1


@pytest.mark.parametrize("body", [chat(), LARGE], ids=["small", "large"])
def test_while_grading_is_held_up_the_backlog_is_bounded_and_no_call_is_lost(monkeypatch, no_wait, body):
    monkeypatch.setattr(room, "MAX_REQUEST_BYTES", 4 * SIZE)
    monkeypatch.setattr(recorder, "MAX_BACKLOG_BYTES", 2**16)
    go_on = threading.Event()
    with LoopbackProvider() as server, proxying(server.env(), on_graded=lambda _: go_on.wait()) as door:
        try:
            statuses = [door.send(body=body).status for _ in range(8)]
            if body is LARGE:
                assert door.send().status == 200
        finally:
            go_on.set()
    assert (statuses[0], statuses[-1]) == (200, 503)
    assert [call.outcome for call in door.stored()] == ["delivered"] * len(server.calls)


def test_large_replies_to_small_requests_cannot_pile_up_ungraded(monkeypatch, no_wait):
    monkeypatch.setattr(room, "MAX_REQUEST_BYTES", 3 * 2**20)
    go_on = threading.Event()
    with (
        LoopbackProvider(script=lambda _: reply(200, b" " * 2**21)) as server,
        proxying(server.env(), on_graded=lambda _: go_on.wait()) as door,
    ):
        try:
            statuses = [door.send().status for _ in range(5)]
        finally:
            go_on.set()
    assert (statuses[0], statuses[-1]) == (200, 503)
    assert len(door.stored()) == len(server.calls)
