from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from pytest_inferock.providers.adapters import failure_of
from pytest_inferock.records.call import Timing
from pytest_inferock.records.exchange import Contract
from pytest_inferock.wire import retrying
from tests.support.wire import ROUTES, chat, chunk, events, exchange, read, response, sse, whole

CHAT, RESPONSES, MESSAGES, GEMINI, OPENROUTER = ROUTES
SUITE = Contract(suite_task=True)
REQUEST_IDS = {"x-request-id": "req_7f3a", "request-id": "req_7f3a", "x-generation-id": "gen-7f3a"}
EDGE = {"cf-ray": "8f1c-AMS", "server-timing": "gfet4t7; dur=12"}
GATEWAY = "https://llm.example.com/v1"
PAGE = b"<html>Bad gateway</html>"
OWN_ERRORS = {
    CHAT: {"error": {"message": "x", "type": "server_error", "param": None, "code": None}},
    RESPONSES: {"error": {"message": "x", "type": "a_new_error", "param": None, "code": None}},
    MESSAGES: {"type": "error", "error": {"type": "api_error", "message": "x"}},
    GEMINI: {"error": {"code": 500, "message": "x", "status": "INTERNAL"}},
    OPENROUTER: {"error": {"code": 500, "message": "x", "metadata": {"provider_name": "Azure"}}},
}
IN_FLIGHT = {"code": 402, "metadata": {"reason": "in_flight_budget_exhausted", "error_type": "payment_required"}}


def quota(name):
    return {"status": "RESOURCE_EXHAUSTED", "details": [{"violations": [{"quotaId": name}]}]}


@pytest.mark.parametrize(
    ("route", "status", "error", "owner", "kind", "retry"),
    [
        (CHAT, 400, {"code": "invalid_value"}, "customer", "bad_request", False),
        (CHAT, 401, {"code": "invalid_api_key"}, "customer", "bad_key", False),
        (CHAT, 409, {}, "customer", "bad_request", True),
        (CHAT, 429, {"code": "rate_limit_exceeded"}, "customer", "rate_limit", True),
        (CHAT, 429, {"code": "insufficient_quota"}, "customer", "no_credit", False),
        (CHAT, 429, {"code": "credit_balance_exhausted"}, "customer", "no_credit", False),
        (CHAT, 429, {"code": "project_spend_limit_exceeded"}, "customer", "no_credit", False),
        (CHAT, 429, {"code": "organization_usage_limit_exceeded"}, "customer", "no_credit", False),
        (CHAT, 429, {"message": "Resource Unavailable"}, "provider", "rate_limit", True),
        (CHAT, 503, {"code": "server_is_overloaded"}, "provider", "server", True),
        (CHAT, 307, None, "unknown", "bad_request", False),
        (MESSAGES, 400, {"message": "Your credit balance is too low"}, "customer", "no_credit", False),
        (MESSAGES, 429, {"details": {"error_code": "ramp_limit_exceeded"}}, "customer", "rate_limit", True),
        (MESSAGES, 429, {"details": {"error_code": "enforced_spend_limit_reached"}}, "customer", "no_credit", False),
        (MESSAGES, 504, {"type": "timeout_error"}, "provider", "timeout", True),
        (MESSAGES, 529, {"type": "overloaded_error"}, "provider", "server", True),
        (GEMINI, 400, {"details": [{"reason": "API_KEY_INVALID"}]}, "customer", "bad_key", False),
        (GEMINI, 429, quota("RequestsPerMinutePerProject"), "customer", "rate_limit", True),
        (GEMINI, 429, quota("RequestsPerDayPerProject"), "customer", "no_credit", False),
        (OPENROUTER, 402, {"code": 402}, "customer", "no_credit", False),
        (OPENROUTER, 402, IN_FLIGHT, "customer", "rate_limit", True),
        (OPENROUTER, 429, {"code": 429}, "customer", "rate_limit", True),
        (OPENROUTER, 429, {"availability": {"code": "capacity_exhausted"}}, "provider", "rate_limit", True),
        (OPENROUTER, 403, {"metadata": {"reasons": ["violence"]}}, "customer", "bad_request", False),
        (OPENROUTER, 408, {"code": 408}, "unknown", "timeout", True),
        (OPENROUTER, 429, {"metadata": {"provider_code": "rate_limited"}}, "provider", "rate_limit", True),
        (OPENROUTER, 502, {"message": ["odd"], "code": {}}, "provider", "server", True),
    ],
)
def test_owner_kind_and_retry(route, status, error, owner, kind, retry):
    reply = read(route, {"error": error}, status=status, response_headers=REQUEST_IDS)
    assert (reply.outcome, reply.failure.owner, reply.failure.kind) == ("failed", owner, kind)
    assert retry_advice(exchange(route, {"error": error}, status=status))[0] is retry


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("status", [500, 200])
def test_the_providers_error_shape_is_its_own_on_any_host(route, status):
    assert read(route, OWN_ERRORS[route], status=status, url=GATEWAY).failure.owner == "provider"


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("status", [502, 200])
@pytest.mark.parametrize(
    "body",
    [
        PAGE,
        b"",
        b"data: sign in\n\n",
        {"message": "no healthy upstream"},
        {"error": "Sign in to the network"},
        {"error": {"message": "Bad gateway", "type": "gateway_error"}},
        {"error": {"message": "litellm.APIError", "type": "None", "param": "None", "code": "502"}},
    ],
)
def test_any_other_reply_is_the_providers_only_by_its_marks(route, status, body):
    def owner(**fields):
        return read(route, body, {"model": "m", "stream": True}, status=status, **fields).failure.owner

    assert owner() == owner(response_headers={"x-request-id": "0b9c6a52-1f7e"}) == "unknown"
    assert owner(response_headers=EDGE) == "provider"
    assert owner(response_headers=EDGE, url=GATEWAY) == "unknown"
    assert owner(response_headers=REQUEST_IDS, url=GATEWAY) == ("unknown" if route == GEMINI else "provider")


@pytest.mark.parametrize("status", [401, 402, 403])
@pytest.mark.parametrize("headers", [{}, EDGE])
def test_a_page_says_nothing_about_the_key_or_the_credit(status, headers):
    page = read(CHAT, PAGE, status=status, response_headers=headers).failure
    assert (page.owner, page.kind) == ("unknown", "unreadable")
    error = read(CHAT, {"error": {"message": "No"}}, status=status, response_headers=headers).failure
    assert (error.owner, error.kind) == ("customer", "no_credit" if status == 402 else "bad_key")


@pytest.mark.parametrize("route", ROUTES)
def test_a_cut_stream_is_the_providers_unless_the_connection_failed(route):
    start = events(route, ["a"])[0]
    for ending, owner in {"complete": "provider", "broken": "unknown", "timeout": "unknown"}.items():
        cut = read(route, sse(start), ending=ending, response_headers=REQUEST_IDS | EDGE)
        assert (cut.outcome, cut.failure.owner) == ("cut", owner)
        assert read(route, sse(start, OWN_ERRORS[route]), ending=ending).failure.owner == "provider"


@pytest.mark.parametrize("route", ROUTES)
def test_giving_up_on_silence_is_a_timeout_unless_the_reply_had_arrived(route):
    def ended(body, silent_ms=900, status=200):
        reply = read(route, body, status=status, ending="abandoned", timing=Timing(1000, silent_ms=silent_ms))
        return reply.outcome, reply.failure and (reply.failure.kind, reply.failure.owner)

    stream = events(route, ["a"])
    assert ended(b"", status=None) == ended(b'{"id": ') == ("failed", ("timeout", "unknown"))
    assert ended(sse(stream[0])) == ("cut", ("timeout", "unknown"))
    assert ended(b"", 0, None) == ended(sse(stream[0]), 0) == ("abandoned", None)
    assert ended(whole(route, "a")) == ended(sse(*stream)) == ("delivered", None)
    assert ended(sse(*(event for event in stream if event != b"[DONE]"))) == ("delivered", None)


@pytest.mark.parametrize(
    ("route", "error", "kept"),
    [
        (
            CHAT,
            {"type": "invalid_request_error", "code": "model_not_found"},
            ("invalid_request_error", "model_not_found"),
        ),
        (CHAT, {"type": "insufficient_quota", "code": "insufficient_quota"}, ("insufficient_quota",) * 2),
        (CHAT, {"code": "DeploymentNotFound"}, (None, "DeploymentNotFound")),
        (
            GEMINI,
            {"status": "INVALID_ARGUMENT", "details": [{"reason": "API_KEY_INVALID"}]},
            ("INVALID_ARGUMENT", "API_KEY_INVALID"),
        ),
        (OPENROUTER, IN_FLIGHT, ("payment_required", "in_flight_budget_exhausted")),
        (CHAT, {"type": "invalid_zephyr", "code": "ZephyrNotFound"}, (None, None)),
        (CHAT, {"type": "an error in words", "code": "hunter"}, (None, None)),
        (CHAT, {"type": "error_4111111111111111", "code": "ошибка"}, (None, None)),
    ],
)
def test_a_type_and_a_code_are_kept_unless_they_may_be_the_users_words(route, error, kept):
    request = rb'{"model": "m", "input": "Found an invalid request error in \u005aephyr"}'
    failure = read(route, {"error": error | {"message": "Zephyr"}}, request, status=400).failure
    assert (failure.type, failure.code) == kept
    names = ", ".join(dict.fromkeys(filter(None, kept)))
    assert failure.message == (f"HTTP 400 ({names})" if names else "HTTP 400")


def test_only_the_cause_is_kept_of_a_transports_words():
    said = "ConnectError: [Errno 111] Connection refused for /v1/Zephyr"
    failure = read(CHAT, status=None, ending="never_connected", error=said).failure
    assert failure.message == "Could not connect: connection refused"


def test_geminis_streaming_route_wraps_its_error_in_an_array():
    body = [{"error": {"details": [{"reason": "API_KEY_INVALID"}]}}]
    assert read(GEMINI, body, status=400).failure.kind == "bad_key"


@pytest.mark.parametrize(
    ("status", "headers", "error", "advice"),
    [
        (429, {"retry-after": "2", "retry-after-ms": "1500"}, {}, (True, 1.5)),
        (429, {"retry-after": "2"}, {}, (True, 2)),
        (429, {"retry-after": "600"}, {}, (False, 600)),
        (429, {"retry-after": "nan"}, {}, (True, None)),
        (429, {"retry-after": "-1"}, {}, (True, None)),
        (429, {}, {"details": [{"retryDelay": "7s"}]}, (True, 7)),
        (500, {"x-should-retry": "false"}, {}, (False, None)),
        (400, {"x-should-retry": "true"}, {}, (True, None)),
        (429, {"x-should-retry": "true"}, {"code": "insufficient_quota"}, (False, None)),
        (200, {"retry-after": "2"}, {}, (False, None)),
    ],
)
def test_the_providers_advice_is_obeyed(status, headers, error, advice):
    assert retry_advice(exchange(CHAT, {"error": error}, status=status, response_headers=headers)) == advice


def test_retry_after_may_be_a_date():
    headers = {"retry-after": format_datetime(datetime.now(UTC) + timedelta(seconds=100), usegmt=True)}
    assert retry_advice(exchange(CHAT, status=503, response_headers=headers)) == (True, pytest.approx(70, abs=30))


@pytest.mark.parametrize(
    ("ending", "status", "body", "outcome", "kind", "retry"),
    [
        ("never_connected", None, b"", "failed", "unreachable", True),
        ("timeout", None, b"", "failed", "timeout", True),
        ("broken", 200, b'{"choices": [', "failed", "connection", True),
        ("broken", 200, sse(chunk({"content": "a"})), "cut", "connection", False),
        ("abandoned", None, b"", "abandoned", None, False),
        ("abandoned", 200, b'{"choices": [', "abandoned", None, False),
        ("too_large", 200, b"", "ungraded", None, False),
        ("complete", None, b"", "ungraded", None, False),
    ],
)
def test_transport_endings(ending, status, body, outcome, kind, retry):
    reply = read(CHAT, body, status=status, ending=ending)
    assert (reply.outcome, reply.failure and reply.failure.kind) == (outcome, kind)
    assert retry_advice(exchange(CHAT, body, status=status, ending=ending))[0] is retry


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("body", [b"<html>Sign in</html>", b"", b"{}", b"null", b'{"status": "ok"}', b'[{"a": 1}]'])
def test_a_200_that_is_not_the_apis_json_is_unreadable(route, body):
    reply = read(route, body)
    assert (reply.outcome, reply.failure.kind, reply.choices) == ("failed", "unreadable", ())


@pytest.mark.parametrize(
    ("route", "body"),
    [
        (OPENROUTER, {"error": {"code": 502, "message": "x"}}),
        (OPENROUTER, chat(finish="error")),
        (RESPONSES, response(status="failed", error={"code": "server_error"})),
        (MESSAGES, OWN_ERRORS[MESSAGES]),
    ],
)
def test_an_error_with_status_200_is_a_failure(route, body):
    reply = read(route, body)
    assert (reply.outcome, reply.error_in_body, reply.failure.owner) == ("failed", True, "provider")


def test_the_suites_own_failures_are_quoted_with_no_key_and_no_control_code():
    said = "Bad key sk-abcdefgh12345678\x1b[2J at /v1?key=private"
    for reply in (
        read(CHAT, {"error": {"message": said}}, status=401, contract=SUITE),
        read(CHAT, said.encode(), status=502, contract=SUITE),
        read(CHAT, said.encode(), contract=SUITE),
        read(GEMINI, status=None, ending="broken", error=said, contract=SUITE),
    ):
        assert "Bad key" in reply.failure.message
        assert not any(leak in reply.failure.message for leak in ("abcdefgh", "\x1b", "private"))


def test_a_deadline_that_the_caller_set_is_not_blamed_on_the_provider():
    body = {"error": {"code": 504, "status": "DEADLINE_EXCEEDED"}}
    owners = [
        read(GEMINI, body, status=504, request_headers=headers).failure.owner
        for headers in ({}, {"x-server-timeout": "10"})
    ]
    assert owners == ["provider", "unknown"]


def retry_advice(sent):
    return retrying.retry_advice(sent, failure_of(sent))
