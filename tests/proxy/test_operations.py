"""Which requests are attempts of one call."""

import tracemalloc

import pytest

from pytest_inferock.recording.operations import Operations
from pytest_inferock.records.call import Timing
from pytest_inferock.records.exchange import Exchange, Origin
from tests.support.calls import at

GENAI = {"x-goog-api-client": "google-genai-sdk/3.12.0 gl-python/3.11"}
BOTO3 = {"amz-sdk-invocation-id": "one-call"}


def counted(retries, client=None, timeout=None):
    headers = {"x-stainless-retry-count": retries, "user-agent": client, "x-stainless-read-timeout": timeout}
    return {name: str(value) for name, value in headers.items() if value is not None}


def signed(signature, key_id="made-up-id"):
    scope = f"{key_id}/20270101/us-east-1/bedrock/aws4_request"
    return {"authorization": f"AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature={signature}"}


def stream(body=b"data: {}", ending="abandoned", **timing):
    headers = {"content-type": "text/event-stream"}
    return {"ending": ending, "response_headers": headers, "response_body": body, "timing": Timing(100, **timing)}


def after(first, ending, second=1):
    """A first attempt that ended like this, and then a retry."""
    return [(counted(0), first, 0, b"{}", ending), (counted(1), 200, second)]


def sent(operations, headers, status, second, body=b"{}", ending=None, skew_ms=0):
    exchange = Exchange(
        origin=Origin(run_id="run"),
        provider="openai",
        route="openai_chat",
        url="https://api.openai.com/v1/chat/completions",
        request_headers=headers,
        request_body=body,
        started_at=None if second is None else at(second),
        timing=Timing(100),
        skew_ms=skew_ms,
    )
    operations.begin(exchange)
    exchange.status = status
    for name, value in (ending or {}).items():
        setattr(exchange, name, value)
    operations.end(exchange)
    return exchange.origin


CASES = {
    "counted retries": ("a0 a1 a2", [(counted(0), 503, 0), (counted(1), 429, 1), (counted(2), 200, 60)]),
    "undated retries": ("a0 a1", [(counted(0), 503, None), (counted(1), 200, None)]),
    "a rerun after a failure": ("a0 b0", [(counted(0), 503, 0), (counted(0), 200, 1)]),
    "the latest failure is retried": ("a0 b0 b1", [(counted(0), 503, 0), (counted(0), 503, 5), (counted(1), 200, 6)]),
    "a failure before a success": ("a0 b0 a1", [(counted(0), 503, 0), (counted(0), 200, 0), (counted(1), 200, 1)]),
    "a failure before a closed stream": (
        "a0 b0 a1",
        [(counted(0), 503, 0), (counted(0), 200, 0, b"{}", stream()), (counted(1), 200, 1)],
    ),
    "a retry signed anew": ("a0 a1", [(counted(0) | signed("a1"), 503, 0), (counted(1) | signed("b2"), 200, 1)]),
    "a named retry signed anew": ("a0 a1", [(BOTO3 | signed("a1"), 503, 0), (BOTO3 | signed("b2"), 200, 1)]),
    "another signer": ("a0 b1", [(counted(0) | signed("a1"), 503, 0), (counted(1) | signed("b2", "other"), 200, 1)]),
    "a retry of other content": ("a0 b1", [(counted(0), 503, 0), (counted(1), 200, 1, b"[]")]),
    "a retry hours later": ("a0 b1", [(counted(0), 503, 0), (counted(1), 200, 7200)]),
    "a reply that the client missed": ("a0 a1", [(counted(0, "py", 2), 200, 0), (counted(1, "py", 2), 200, 3)]),
    "a reply inside its timeout": ("a0 b1", [(counted(0, "py", 600), 200, 0), (counted(1, "py", 600), 200, 3)]),
    "another client's reply": ("a0 b1", [(counted(0, "js"), 200, 0), (counted(1, "py"), 200, 1)]),
    "another client's failure": ("a0 b1", [(counted(0, "js"), 503, 0), (counted(1, "py"), 200, 1)]),
    "an unnamed client's reply": ("a0 b1", after(200, None)),
    "an unnamed client's whole stream": ("a0 b1", after(200, stream(b"data: [DONE]"))),
    "an old reply is no evidence": ("a0 b1", [(counted(0, "py"), 200, 0), (counted(1, "py"), 200, 60)]),
    "nor is an undated one": ("a0 b1", [(counted(0, "py"), 200, None), (counted(1, "py"), 200, None)]),
    "given up before the reply": ("a0 a1", after(None, {"ending": "abandoned"})),
    "given up in a body": ("a0 a1", after(200, {"ending": "abandoned"})),
    "given up in a stream": ("a0 a1", after(200, stream())),
    "given up on a silent stream": ("a0 a1", after(200, stream(silent_ms=90), 30)),
    "timed out in a stream": ("a0 a1", after(200, stream(ending="timeout"), 30)),
    "a clock step": ("a0 a1", [(counted(0), 503, 0), (counted(1), 200, 7200, b"{}", None, 7_199_000)]),
    "an idempotency key": ("a0 b0 a1", [({"idempotency-key": key}, 200, 0) for key in "xyx"]),
    "one id on other content": ("a0 b0", [({"x-client-request-id": "x"}, 200, 0, body) for body in (b"1", b"2")]),
    "google-genai retries": ("a0 a1 a2 b0", [(GENAI, 503, 0), (GENAI, 429, 2), (GENAI, 200, 9), (GENAI, 200, 10)]),
    "google-genai after a bad request": ("a0 b0", [(GENAI, 400, 0), (GENAI, 400, 1)]),
    "google-genai past its back-off": ("a0 b0", [(GENAI, 503, 0), (GENAI, 503, 30)]),
    "google-genai reconnects": ("a0 a1", [(GENAI, None, 0), (GENAI, 200, 10)]),
    "google-genai rerun at once": ("a0 b0", [(GENAI, 503, 0), (GENAI, 503, 0.103)]),
    "google-genai in parallel": ("a0 b0", [(GENAI, 503, 0), (GENAI, 503, 0.05)]),
    "a client that says nothing": ("aNone bNone", [({}, 503, 0), ({}, 200, 1)]),
    "counts that are none": ("aNone bNone cNone", [(counted(text), 503, 0) for text in ("-1", "x", "9" * 5000)]),
}


@pytest.mark.parametrize("case", CASES)
def test_grouping(case):
    expected, requests = CASES[case]
    operations, letters = Operations(), {}
    origins = [sent(operations, *request) for request in requests]
    found = [
        f"{letters.setdefault(origin.operation_id or origin.id, 'abc'[len(letters) % 3])}{origin.attempt}"
        for origin in origins
    ]
    assert " ".join(found) == expected


def test_memory_is_bounded_and_good_calls_push_out_no_failure():
    operations = Operations()
    failed = sent(operations, counted(0), 503, 0)
    tracemalloc.start()
    sizes = []
    for number in range(36_000):
        sent(operations, counted(0), 200, 0, b"%d" % number)
        if number % 12_000 == 11_999:
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[2] < 1.1 * sizes[1] < 8 * 2**20
    assert sent(operations, counted(1), 200, 1).operation_id == failed.id
