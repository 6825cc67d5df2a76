import copy
import gzip
import json
import sys
import tracemalloc
import zlib

import brotli
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_inferock.records.exchange import MAX_BODY_BYTES
from pytest_inferock.simulator.formats.converse import frame
from pytest_inferock.wire.retrying import retry_advice
from tests.support.wire import BEDROCK_ROUTES, ROUTES, as_bytes, asked, chat, events, exchange, framed, read, sse, whole

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHAT = "openai_chat"
ENCODERS = {
    "gzip": lambda data: gzip.compress(data, 1),
    "x-gzip": lambda data: gzip.compress(data[:50]) + gzip.compress(data[50:]),
    "GZIP": lambda data: gzip.compress(data, 1) + b"stray bytes",
    "deflate": lambda data: zlib.compress(data, 1),
    "Deflate": lambda data: zlib.compress(data, 1, wbits=-15),
    "br": lambda data: brotli.compress(data, quality=1),
    "zstd": lambda data: zstd.compress(data[:50]) + zstd.compress(data[50:]),
    "gzip, br": lambda data: brotli.compress(gzip.compress(data, 1), quality=1),
}


def read_encoded(body, encoding, **fields):
    return read(CHAT, body, compressed=True, response_headers={"content-encoding": encoding}, **fields)


@pytest.mark.parametrize("encoding", ENCODERS)
def test_compressed_bodies(encoding):
    body = as_bytes(chat({"content": "long " * 500_000}))
    assert read_encoded(ENCODERS[encoding](body), encoding) == read(CHAT, body)


def test_a_compressed_request():
    fields = {"compressed": True, "request_headers": {"content-encoding": "gzip"}}
    assert asked(CHAT, gzip.compress(b'{"model": "m"}'), **fields).model == "m"


@pytest.mark.parametrize("encoding", ["gzip", "br", "zstd"])
def test_a_compressed_stream_that_was_cut_gives_what_arrived(encoding):
    body = ENCODERS[encoding](sse(*events(CHAT, [str(number**9) for number in range(5_000)])))
    reply = read_encoded(body[: len(body) // 2], encoding, ending="broken")
    assert (reply.outcome, reply.choices[0].text[:5]) == ("cut", "01512")


@pytest.mark.parametrize("encoding", ["gzip", "br", "zstd"])
def test_a_bomb_meets_the_limit_in_bounded_memory(encoding):
    bomb = ENCODERS[encoding](bytes(4 * MAX_BODY_BYTES))
    tracemalloc.start()
    reply = read_encoded(bomb, encoding)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (reply.outcome, reply.ungraded_reason) == ("ungraded", "a body is over the limit of 64 MiB")
    assert peak < 2.5 * MAX_BODY_BYTES


def test_a_bomb_in_an_outer_layer_meets_the_limit_too():
    padded = gzip.compress(b"{}") + bytes(2 * MAX_BODY_BYTES)
    assert read_encoded(gzip.compress(padded, 1), "gzip, gzip").ungraded_reason == "a body is over the limit of 64 MiB"


def test_an_encoding_that_we_lack_is_not_the_providers_fault():
    reply = read_encoded(b"\x1f\x9d", "compress")
    assert (reply.outcome, reply.failure) == ("ungraded", None)


@pytest.mark.parametrize("encoding", ENCODERS)
def test_a_corrupt_body_is_unreadable(encoding):
    assert read_encoded(b"\xff" * 40, encoding).failure.kind == "unreadable"


@pytest.mark.parametrize(
    ("start", "repeated", "times", "end", "limit"),
    [
        (b'{"a":[', b"[[[[[]]]]],", 200_001, b"0]}", "objects or arrays"),
        (b'{"a":', b"[", 200_000, b"", "recursion limit"),
        (b'data: {"a":', b"[", 200_000, b"", "recursion limit"),
        (b'[{"a":', b"[", 200_000, b"", "recursion limit"),
        (b'{"choices":[', b"{},", 1_100_000, b"{}]}", "1,000,000 JSON objects"),
        (b'{"choices":[', b"{},", 2_000, b"{}]}", "1,000 choices"),
        (b"", b"data: x\n\n", 30_000, b"", "20,000 events that are not JSON"),
        (b":", b"\n", 6_000_000, b"", "5,000,000 values and lines"),
        (b'{"choices":[', b"1,", 5_000, b"1]}", "1,000 values of an unexpected type"),
    ],
)
def test_a_body_past_a_limit_is_ungraded_and_says_which(start, repeated, times, end, limit):
    reply = read(CHAT, start + repeated * times + end)
    assert (reply.outcome, reply.failure) == ("ungraded", None)
    assert limit in reply.ungraded_reason


def test_bytes_that_the_sdks_accept_are_accepted():
    body = rb'{"choices": [{"message": {"content": "a\ud83d"}, "logprobs": {"x": -Infinity}}]}'
    assert read(CHAT, b"\xef\xbb\xbf" + body).choices[0].text == "a?"


def places(document, path=()):
    yield path
    if isinstance(document, dict | list):
        for key in document if isinstance(document, dict) else range(len(document)):
            yield from places(document[key], (*path, key))


def with_value(document, path, value):
    holder = document = copy.deepcopy(document)
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    return document


@pytest.mark.parametrize("route", [*ROUTES, *BEDROCK_ROUTES])
@pytest.mark.parametrize("surprise", [True, 1.5, 10**30, "never_seen", [["a"]]], ids=repr)
def test_a_surprise_in_any_field_keeps_the_text_or_admits_it(route, surprise):
    healthy = json.loads(as_bytes(whole(route, "Hello")))
    for path in list(places(healthy))[1:]:
        reply = read(route, with_value(healthy, path, surprise))
        assert reply.failure is None, path
        admitted = reply.outcome == "ungraded" or reply.choices[0].opaque
        assert admitted or reply.choices[0].text in ("Hello", "never_seen"), path


def damaged(data, edits):
    body = bytearray(data)
    for start, length, junk in edits:
        body[start % len(body) : start % len(body) + length] = junk
    return bytes(body)


def reframed(whole_frame, edits):
    """Damaged inside, under a good checksum."""
    headers = whole_frame[12 : 12 + int.from_bytes(whole_frame[4:8])]
    name = headers[15 : 15 + headers[14]].decode()
    return frame(name, damaged(whole_frame[12 + len(headers) : -4], edits))


@pytest.mark.parametrize(
    ("route", "framing"),
    [(route, None) for route in ROUTES]
    + [(route, framing) for route in (*BEDROCK_ROUTES, "anthropic_messages") for framing in ("outside", "inside")],
)
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    streamed=st.booleans(),
    status=st.sampled_from([200, 200, 429]),
    edits=st.lists(st.tuples(st.integers(0, 999), st.integers(0, 9), st.binary(max_size=4)), max_size=3),
)
def test_damaged_bytes_always_end_in_an_outcome_with_its_cause(route, framing, streamed, status, edits):
    if not streamed:
        body = damaged(as_bytes(whole(route, "ab")), edits)
    elif framing == "inside":
        body = b"".join(reframed(each, edits) for each in framed(route, ["a", "b"]))
    else:
        body = damaged(b"".join(framed(route, ["a", "b"])) if framing else sse(*events(route, ["a", "b"])), edits)
    reply = read(route, body, body, status=status)
    assert (reply.failure is not None) == (reply.outcome in ("failed", "cut"))
    assert (reply.ungraded_reason is not None) == (reply.outcome == "ungraded")
    assert reply.choices or reply.outcome != "delivered"
    retried, _ = retry_advice(exchange(route, body, status=status), reply.failure)
    assert retried if status == 429 else reply.failure or not retried
