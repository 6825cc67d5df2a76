"""Who gets in, and where each key may go."""

import gzip
import http.client
import socket
import sys
import zlib
from contextlib import closing, suppress
from itertools import pairwise

import brotli
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_inferock.core.errors import SettingsError
from pytest_inferock.core.secrets import Secret
from pytest_inferock.core.settings import Settings
from pytest_inferock.providers.access import accesses_of
from pytest_inferock.proxy.scrub import CompressedScrubber, Scrubber, Unscrubbable, mask
from pytest_inferock.proxy.server import Listener
from tests.support.provider import KEYS, LoopbackProvider, reply
from tests.support.proxy import CHAT_PATH, LOCAL_KEY, proxying

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

KEY = KEYS["openai"].encode()
NO_KEY = {"authorization": None}


@pytest.mark.parametrize(
    ("query", "headers"),
    [
        ("?alt=sse", {"authorization": f"bearer {LOCAL_KEY}"}),
        ("?alt=sse", NO_KEY | {"X-Api-Key": LOCAL_KEY}),
        ("?alt=sse", NO_KEY | {"x-goog-api-key": LOCAL_KEY}),
        ("?alt=sse", NO_KEY | {"api-key": LOCAL_KEY, "x-api-key": "something-else"}),
        (f"?key={LOCAL_KEY}&alt=sse", NO_KEY),
        (f"?alt=sse&%6bey={LOCAL_KEY.replace('-', '%2D')}", NO_KEY),
        (f"?alt=sse&token={LOCAL_KEY}", {"helicone-auth": f"Bearer {LOCAL_KEY}", "cookie": f"k={LOCAL_KEY}"}),
    ],
)
def test_the_local_key_is_taken_from_anywhere_and_never_goes_upstream(query, headers):
    with LoopbackProvider() as server, proxying(server.env()) as door:
        assert door.send(CHAT_PATH + query, headers=headers).status == 200
    (request,) = server.requests
    assert (request.path, request.key) == ("/v1/chat/completions?alt=sse", KEYS["openai"])
    assert LOCAL_KEY not in repr(request)
    assert "something-else" not in repr(request)


@pytest.mark.parametrize(
    ("path", "headers", "status", "words"),
    [
        (CHAT_PATH, NO_KEY, 401, "local key"),
        (CHAT_PATH, {"authorization": "Bearer "}, 401, "local key"),
        (CHAT_PATH, {"authorization": "Bearer cl\xe9"}, 401, "local key"),
        (CHAT_PATH, {"authorization": f"Bearer {KEYS['openai']}"}, 401, "local key"),
        (CHAT_PATH, {"host": "example.test"}, 403, "127.0.0.1"),
        (CHAT_PATH, {"host": "localhost.example.test:80"}, 403, "127.0.0.1"),
        ("/health", {"host": "127.0.0.1.example.test"}, 403, "127.0.0.1"),
        ("/anthropic/v1/messages", {}, 401, "Set ANTHROPIC_API_KEY"),
        ("/openai/chat/completions", {}, 404, "/openai/v1"),
        ("/v1/chat/completions", {}, 404, "/openai/v1"),
        ("/openai/v1/realtime", {"upgrade": "websocket"}, 426, "WebSocket"),
    ],
)
def test_a_refusal_says_what_to_do_and_is_neither_sent_nor_recorded(path, headers, status, words):
    with LoopbackProvider() as server, proxying(server.env("openai")) as door:
        answer = door.send(path, headers=headers)
    assert (answer.status, answer.headers["x-should-retry"]) == (status, "false")
    assert words in answer.json["error"]["message"]
    assert server.requests == door.stored() == []


def test_health_needs_no_key_and_the_socket_is_on_loopback():
    with proxying({}) as door:
        answer = door.send("/health", headers=NO_KEY | {"host": "LocalHost:1"}, method="GET")
    assert (answer.status, answer.json) == (200, {"status": "ok"})
    with closing(Listener([], Secret(LOCAL_KEY))) as listener:
        assert [each.getsockname()[0] for each in listener.sockets] == ["127.0.0.1"]


def test_a_request_repeats_only_one_that_went_with_the_same_key():
    asked = []
    with LoopbackProvider() as server:
        for key in ("made-up-key-one", "made-up-key-one", "made-up-key-two"):
            with proxying(server.env("openai") | {"OPENAI_API_KEY": key}) as door:
                door.send()
            asked += [call.asked.request for call in door.stored()]
    assert asked[0] == asked[1] != asked[2]


def test_a_server_with_no_key_gets_none():
    with LoopbackProvider() as server, proxying({"OPENAI_BASE_URL": server.base_url("openai")}) as door:
        door.send()
    assert server.requests[0].key is None


def test_geminis_openai_paths_get_the_key_as_a_bearer():
    with LoopbackProvider(script=lambda request: reply(200, {})) as server, proxying(server.env()) as door:
        door.send("/gemini/v1beta/openai/chat/completions")
    assert server.requests[0].headers["authorization"] == f"Bearer {KEYS['gemini']}"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "LOCALHOST.", "[::1]", "0.0.0.0"])
def test_it_refuses_to_be_its_own_upstream(host):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with pytest.raises(SettingsError, match="ANTHROPIC_BASE_URL points at this proxy"):
        Listener(
            accesses_of(Settings(), {"ANTHROPIC_BASE_URL": f"http://{host}:{port}/anthropic"}), Secret(LOCAL_KEY), port
        )


def test_the_local_key_may_not_be_a_providers():
    with pytest.raises(SettingsError, match="INFEROCK_LOCAL_KEY is the same as OPENAI_API_KEY"):
        Listener(accesses_of(Settings(), {"OPENAI_API_KEY": LOCAL_KEY}), Secret(LOCAL_KEY))


ERROR = b'{"error":{"message":"Bad key %b."}}' % KEY
ECHOES = {
    "error": reply(401, ERROR, {"x-echo": f"Bearer {KEYS['openai']}"}),
    "compressed error": reply(401, gzip.compress(ERROR), {"content-encoding": "gzip"}),
    "stream": reply(200, [b"data: " + ERROR[:35], ERROR[35:] + b"\n\n"], {"content-type": "text/event-stream"}),
}


@pytest.mark.parametrize("echo", ECHOES)
def test_an_echoed_key_reaches_neither_the_client_nor_the_store(echo):
    with (
        LoopbackProvider(script=lambda request: ECHOES[echo], chunk_delay=0.05) as server,
        proxying(server.env()) as door,
    ):
        answer = door.send()
    assert b'{"error":{"message":"Bad key [redacted]*' in answer.body
    assert KEY[-12:] not in answer.body + answer.headers.as_bytes() + repr(door.stored()).encode()


PACKINGS = {
    "gzip": ("gzip", gzip.compress),
    "gzip in members": ("GZIP", lambda body: gzip.compress(body[:40]) + gzip.compress(body[40:])),
    "deflate": ("deflate", zlib.compress),
    "raw deflate": ("deflate", lambda body: zlib.compress(body, wbits=-15)),
    "br": ("br", lambda body: brotli.compress(body, quality=1)),
    "zstd": ("zstd", zstd.compress),
    "zstd in frames": ("zstd", lambda body: zstd.compress(body[:40]) + zstd.compress(body[40:])),
    "stacked": ("gzip, identity, br", lambda body: brotli.compress(gzip.compress(body))),
}


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize(("padding", "step"), [(0, 1), (0, 7), (3 * 2**20, 2**20)])
def test_the_key_is_found_in_every_encoding_however_it_arrives(packing, padding, step):
    encoding, pack = PACKINGS[packing]

    def passed(body):
        packed, scrubber = pack(b" " * padding + body), CompressedScrubber((KEY,), encoding)
        return b"".join(scrubber.feed(packed[at : at + step]) for at in range(0, len(packed), step)) == packed

    assert passed(ERROR.replace(KEY, KEY[:-1]))
    with pytest.raises(Unscrubbable):
        passed(ERROR)


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_body_that_is_not_in_its_encoding_passes(packing):
    scrubber = CompressedScrubber((KEY,), PACKINGS[packing][0])
    assert [scrubber.feed(chunk) for chunk in (b"", b"\xff" * 99, b"more")] == [b"", b"\xff" * 99, b"more"]


@pytest.mark.parametrize("packing", ["gzip", "br", "zstd"])
def test_a_compressed_answer_that_holds_the_key_is_cut(packing):
    encoding, pack = PACKINGS[packing]
    answer, body = reply(200, pack(ERROR), {"content-encoding": encoding}), b""
    with (
        LoopbackProvider(script=lambda request: answer) as server,
        proxying(server.env()) as door,
        suppress(http.client.IncompleteRead),
    ):
        body = door.send().body
    assert (len(server.calls), body) == (1, b"")


def test_a_placeholder_key_in_an_answer_is_left_alone():
    with (
        LoopbackProvider(script=lambda request: reply(200, b"use lm-studio")) as server,
        proxying(server.env() | {"OPENAI_API_KEY": "lm-studio"}) as door,
    ):
        assert door.send().body == b"use lm-studio"


@given(
    st.lists(st.sampled_from([KEY, KEY[:1], KEY[:-1], KEY[1:], b"\n\n", b"text"]), max_size=8).map(b"".join),
    st.lists(st.integers(0, 200), max_size=8).map(sorted),
)
def test_however_a_body_is_split_only_the_key_changes(body, cuts):
    scrubber = Scrubber((KEY,))
    passed = [scrubber.feed(body[start:end]) for start, end in pairwise([0, *cuts, None])]
    held = scrubber.finish()
    assert b"".join(passed) + held == mask(body, (KEY,))
    assert KEY.startswith(held)
    assert KEY not in b"".join(passed)
