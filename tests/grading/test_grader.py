"""What every graded call must hold, whatever was said."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from pytest_inferock.core.encoding import to_json
from pytest_inferock.core.secrets import MOST_SENT_KEYS, Secret, redact
from pytest_inferock.core.settings import Settings, UserPrice
from pytest_inferock.grading import grader as grader_module
from pytest_inferock.records.call import Timing, decode_call
from pytest_inferock.records.exchange import Contract, Fact, Origin
from tests.support import wire
from tests.support.grading import MODELS, codes, every_route, grade, grader, made_up, reply_events

RESERVED = Decimal("0.25")


def reserved(exchange):
    return grader().grade(replace(exchange, origin=Origin(run_id="run", reserved_usd=RESERVED)))


@every_route
@pytest.mark.parametrize(
    ("details", "outcome", "cost"),
    [
        ({"status": 401, "body": {"error": {"message": "Bad key"}}}, "failed", 0),
        ({"status": 502, "body": b"", "response_headers": {"cf-ray": "1", "server-timing": "gfet4t7"}}, "failed", 0),
        ({"status": 502, "body": b"<html>Bad gateway</html>"}, "failed", None),
        ({"status": 503, "body": b"no healthy upstream"}, "failed", 0),
        ({"body": {"error": "Sign in"}}, "failed", None),
        ({"status": None, "body": b"", "ending": "never_connected"}, "failed", 0),
        ({"status": None, "body": b"", "ending": "timeout"}, "failed", None),
        ({"status": None, "body": b"", "ending": "broken"}, "failed", None),
        ({"status": None, "body": b"", "ending": "abandoned"}, "abandoned", None),
        ({"body": b"<html>Sign in</html>"}, "failed", None),
        ({"body": b"", "ending": "too_large"}, "ungraded", None),
    ],
)
def test_a_call_with_no_reply_checks_nothing_and_keeps_its_reservation_unless_rejected(route, details, outcome, cost):
    call = reserved(made_up(route, **details))
    assert (call.outcome, call.cost_usd, call.checks, call.signals) == (outcome, cost, (), ())
    assert call.reserved_usd == (RESERVED if cost is None else None)


def test_a_reservation_is_kept_only_while_the_cost_is_in_doubt():
    assert reserved(made_up("anthropic_messages")).reserved_usd is None
    assert reserved(made_up("anthropic_messages", model="claude-made-up")).reserved_usd == RESERVED
    start = reply_events("anthropic_messages", "claude-haiku-4-5")[0]
    cut = reserved(made_up("anthropic_messages", stream=True, body=wire.sse(start)))
    assert (cut.usage_partial, cut.cost_usd, cut.reserved_usd) == (True, Decimal("0.000025"), RESERVED)


def test_a_fault_on_an_unpriced_call_has_an_unknown_amount():
    (signal,) = grade("openai_chat", model="gpt-9-made-up", text="", schema={"type": "object"}).signals
    assert (signal.grade, signal.money_loss_usd) == ("pricing_unknown", None)


def test_another_path_is_recorded_and_not_graded():
    exchange = replace(made_up("openai_chat", url="https://me:pw@gateway.example:8443/v1/embeddings?a=b"), route=None)
    call = grader().grade(exchange)
    assert (call.outcome, call.host, call.path) == ("ungraded", "gateway.example:8443", "/v1/embeddings")
    assert call.cost_usd is grader().pending(exchange).reserved_usd is None


@pytest.mark.parametrize(("header", "attempt", "known"), [("2", 2, True), ("0", 0, True), ("many", 0, False)])
def test_attempts_are_told_apart_by_the_sdks_header(header, attempt, known):
    call = grade("openai_chat", request_headers={"x-stainless-retry-count": header})
    assert (call.attempt, "attempts" in call.checks) == (attempt, known)


@pytest.mark.parametrize(
    ("details", "segment"),
    [
        ({}, "interactive"),
        ({"ask": {"reasoning_effort": "high"}}, "interactive_reasoning"),
        ({"ask": {"reasoning_effort": "none"}, "extra": {"service_tier": "flex"}}, "batch"),
        ({"ask": {"reasoning_effort": "low", "service_tier": "flex"}}, "batch_reasoning"),
    ],
)
def test_segments(details, segment):
    assert grade("openai_chat", **details).segment == segment


def test_only_a_copy_has_the_same_fingerprint():
    first, copy, other = (grade("openai_chat", text=text).fingerprint for text in ("Yes", "Yes", "No"))
    assert first == copy != other


def test_a_typical_call_is_small_and_holds_no_text():
    exchange = made_up(
        "openai_responses",
        prompt="private question " * 615,
        text="private answer",
        served="gpt-6-luna-2026-09-30",
        usage=(1234, 5),
        extra={"id": "resp_" + "a7" * 24},
        response_headers={"x-request-id": "req_" + "b3" * 16},
        timing=Timing(1234),
    )
    exchange.origin = Origin(run_id="20270102-120000-a1b2c3", task="json_schema_extract", attempt=0)
    stored = to_json(grader().grade(exchange))
    assert len(stored) < 910
    assert b"private" not in stored


@every_route
def test_what_a_provider_controls_is_stored_short_printable_and_without_the_key(route):
    hostile = "\x1b[2J\u202e an-odd-key-7731 " + "long " * 5000
    call = grade(
        route,
        served=hostile,
        settings=Settings(excerpts=True),
        call=(hostile, {}),
        tool={"type": "object"},
        extra={"id": hostile, "responseId": hostile, "provider": hostile},
        request_headers={"authorization": "Bearer an-odd-key-7731"},
    )
    stored = to_json(call).decode()
    assert sorted(codes(call)) == ["SERVED_MODEL_MISMATCH", "TOOL_CALL_INVALID"]
    assert len(stored) < 2000
    assert not [piece for piece in ("\\u001b", "\u202e", "odd-key") if piece in stored]


def test_a_signed_request_teaches_its_key_and_not_its_signature_which_would_slow_each_later_call():
    sent = "AWS4-HMAC-SHA256 Credential=an-odd-id-4410/20270101/us-east-1/bedrock/aws4_request, Signature=0a1b2c3d"
    grade("openai_chat", request_headers={"authorization": sent})
    assert redact("an-odd-id-4410 Signature=0a1b2c3d") == "[redacted] Signature=0a1b2c3d"


def test_only_the_latest_keys_that_were_sent_are_kept_since_each_slows_every_call():
    Secret("our-own-7731")
    for number in range(MOST_SENT_KEYS + 1):
        for key in (f"token-{number:04}", "steady-7731"):
            grade("openai_chat", request_headers={"authorization": f"Bearer {key}"})
    said = f"token-0000 token-{MOST_SENT_KEYS:04} steady-7731 our-own-7731"
    assert redact(said) == "token-0000 [redacted] [redacted] [redacted]"


def test_a_key_that_holds_another_is_redacted_whole():
    keys = [Secret(f"odd-key-{number:02}{rest}").reveal() for number in range(20) for rest in ("", "-and-more")]
    assert set(redact(" ".join(keys)).split()) == {"[redacted]"}


def test_a_fault_in_a_detector_loses_no_call(monkeypatch):
    monkeypatch.setattr(grader_module, "DETECTORS", ((lambda case: 1 / 0, ("delivered",)),))
    call = reserved(made_up("openai_chat"))
    assert (call.outcome, call.checks, call.reserved_usd) == ("ungraded", (), RESERVED)
    assert "ZeroDivisionError" in call.unpriced_reason


@given(
    route=st.sampled_from(list(MODELS)),
    stream=st.booleans(),
    text=st.text(),
    served=st.sampled_from(["gpt-4o", "claude-opus-5", "gemini-3.8-flash", "openai/gpt-4o"]) | st.text(),
    usage=st.none() | st.tuples(st.integers(-5, 10**10), st.integers(-5, 5000)),
    finish=st.sampled_from(["stop", "length", "refusal", "error", "new"]),
    schema=st.sampled_from([None, {"type": "object"}]),
)
def test_any_reply_is_graded_storable_and_never_loses_more_than_it_cost(route, text, **details):
    facts = (Fact("fact", ("7",)),)
    contract = Contract(known_answer=facts, rerun_facts=facts, reruns=2, battery_item=0, exact_answer=text)
    call = grade(route, text=text, contract=contract, **details)
    assert call.outcome != "ungraded"
    assert decode_call(to_json(call)) == call
    assert 0 <= sum(signal.money_loss_usd or 0 for signal in call.signals) <= (call.cost_usd or 0)


@pytest.mark.parametrize("status", [400, 200])
def test_an_errors_words_are_kept_only_of_the_suite_or_when_asked_for(status):
    error = {"error": {"message": "Cannot parse Zephyr", "type": "invalid_request_error"}}
    body = error if status == 400 else wire.sse(wire.chunk({"content": "a"}), error)
    private = grade("openai_chat", status=status, body=body)
    assert private.failure.message.endswith("(invalid_request_error)")
    assert b"Zephyr" not in to_json(private)
    for allowed in ({"settings": Settings(excerpts=True)}, {"contract": Contract(suite_task=True)}):
        quoted = grade("openai_chat", status=status, body=body, **allowed)
        assert quoted.failure.message == f"{private.failure.message}: Cannot parse Zephyr"


@pytest.mark.parametrize(
    ("model", "kept"),
    [("ft:gpt-4o:acme::9aB", True), (r"C:\models\small.gguf", True), ("Buy Zephyr", False), ("收购", False)],
)
def test_words_in_a_models_place_are_kept_only_if_the_user_priced_them(model, kept):
    assert (grade("openai_chat", model=model).model == model) is kept
    priced = Settings(prices={model: UserPrice(input=Decimal(1), output=Decimal(1))})
    assert grade("openai_chat", model=model, settings=priced).model == model
