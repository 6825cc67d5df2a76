from datetime import UTC, datetime
from decimal import Decimal

import pytest

from pytest_inferock.records.call import Usage
from pytest_inferock.records.reply import Citation, ToolCall
from tests.support.wire import ROUTES, chat, chunk, events, generated, message, output_text, read, response, sse, whole

CHAT, RESPONSES, MESSAGES, GEMINI, OPENROUTER = ROUTES


def text(words, **fields):
    return {"type": "text", "text": words} | fields


@pytest.mark.parametrize(
    ("route", "body", "usage"),
    [
        (
            CHAT,
            chat(
                usage={
                    "prompt_tokens": 4000,
                    "completion_tokens": 2000,
                    "prompt_tokens_details": {"cached_tokens": 2000, "cache_write_tokens": 1600},
                    "completion_tokens_details": {"reasoning_tokens": 1500},
                }
            ),
            Usage(4000, 2000, 1600, 2000, 1500),
        ),
        (CHAT, chat(usage={"prompt_tokens": 9.0, "completion_tokens": "2"}), Usage(9, output=2)),
        (
            MESSAGES,
            message(usage={"input_tokens": 10, "cache_read_input_tokens": 1000, "output_tokens": 50}),
            Usage(1010, 1000, 0, 50),
        ),
        (
            GEMINI,
            generated(
                usageMetadata={
                    "promptTokenCount": 8000,
                    "cachedContentTokenCount": 5000,
                    "toolUsePromptTokenCount": 7,
                    "candidatesTokenCount": 2500,
                    "thoughtsTokenCount": 1500,
                }
            ),
            Usage(8007, 5000, 0, 4000, 1500),
        ),
    ],
)
def test_input_includes_the_cache_and_output_includes_reasoning(route, body, usage):
    assert read(route, body).billing.usage == usage


def test_geminis_chat_endpoint_bills_thoughts_that_only_the_total_shows():
    body = chat(usage={"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 45})
    assert read(CHAT, body, provider="gemini").billing.usage == Usage(10, output=35, reasoning=30)


@pytest.mark.parametrize("usage", [None, {}])
@pytest.mark.parametrize("route", ROUTES)
def test_missing_usage_is_unknown_and_due(route, usage):
    reply = read(route, whole(route, "a") | {"usage": usage, "usageMetadata": usage})
    assert (reply.outcome, reply.billing, reply.usage_due) == ("delivered", None, True)


def test_usage_is_not_due_from_a_stream_that_did_not_ask():
    reply = read(CHAT, sse(chunk({"content": "a"}), b"[DONE]"), {"stream": True})
    assert (reply.outcome, reply.billing, reply.usage_due) == ("delivered", None, False)


def test_a_count_that_cannot_be_read_is_neither_zero_nor_a_fault():
    reply = read(CHAT, chat(usage={"prompt_tokens": {"text": 3}, "completion_tokens": 5}))
    assert (reply.billing.usage, reply.usage_due, reply.choices[0].opaque) == (None, False, False)


def test_long_lived_cache_writes():
    split = {"ephemeral_5m_input_tokens": 1, "ephemeral_1h_input_tokens": 9}
    usage = {"input_tokens": 1, "output_tokens": 1, "cache_creation_input_tokens": 10, "cache_creation": split}
    assert read(MESSAGES, message(usage=usage)).billing.parts[0].cache_write_1h == 9
    details = {"cache_write_tokens": 10, "cache_write_tokens_details": {"ttl_12h_tokens": 4, "ttl_30m_tokens": 6}}
    usage = {"input_tokens": 11, "output_tokens": 1, "input_tokens_details": details}
    assert read(RESPONSES, response(usage=usage)).billing.parts[0].cache_write_12h == 4


@pytest.mark.parametrize(
    ("iterations", "parts"),
    [
        ([("message", None, 10)], [(None, 10)]),
        ([("compaction", None, 70), ("message", None, 10)], [(None, 10), (None, 70)]),
        ([("message", None, 10), ("advisor_message", "wise", 30)], [(None, 10), ("wise", 30)]),
        ([("message", "first", 8), ("fallback_message", "second", 10)], [("second", 10), ("first", 8)]),
    ],
)
def test_anthropics_iterations_are_each_billed_once(iterations, parts):
    entries = [{"type": kind, "model": model, "input_tokens": tokens} for kind, model, tokens in iterations]
    reply = read(MESSAGES, message(usage={"input_tokens": 10, "output_tokens": 5, "iterations": entries}))
    assert [(part.model, part.input) for part in reply.billing.parts] == parts


@pytest.mark.parametrize(
    ("cost", "own_key", "upstream", "charge"),
    [
        (0.0001, False, 0.5, Decimal("0.0001")),
        (0.025, True, 0.5, Decimal("0.525")),
        (0, True, None, None),
        (0, None, None, 0),
        (-1, None, None, None),
        ("NaN", None, None, None),
    ],
)
def test_openrouters_charge(cost, own_key, upstream, charge):
    usage = {
        "prompt_tokens": 1,
        "cost": cost,
        "is_byok": own_key,
        "cost_details": {"upstream_inference_cost": upstream},
    }
    assert read(OPENROUTER, chat(usage=usage)).billing.charge_usd == charge


def test_openrouters_host_and_response_cache():
    available = [{"provider": "Azure", "selected": False}, {"provider": "OpenAI", "selected": True}]
    assert read(OPENROUTER, chat(openrouter_metadata={"endpoints": {"available": available}})).served_host == "OpenAI"
    assert read(OPENROUTER, chat(provider="Novita")).served_host == "Novita"
    assert read(OPENROUTER, chat(), response_headers={"x-openrouter-cache-status": "HIT"}).cache_hit
    assert not read(OPENROUTER, chat(), response_headers={"x-openrouter-cache-status": "MISS"}).cache_hit


def test_only_searches_that_carry_a_fee_are_counted():
    calls = [{"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page")]
    assert read(RESPONSES, response(*calls)).billing.web_searches == 1
    assert read(RESPONSES, response(*calls, tool_usage={"web_search": {"num_requests": 3}})).billing.web_searches == 3
    grounded = generated(candidates=[{"finishReason": "STOP", "groundingMetadata": {"webSearchQueries": ["a", "b"]}}])
    assert read(GEMINI, sse(grounded, grounded)).billing.web_searches == 2


@pytest.mark.parametrize(
    ("route", "body", "finish"),
    [
        (CHAT, chat(finish="length"), "length"),
        (CHAT, chat(finish="content_filter"), "refusal"),
        (CHAT, chat({"refusal": "No."}), "refusal"),
        (CHAT, chat(finish="never_seen"), "unknown"),
        (CHAT, chat(finish=None), None),
        (RESPONSES, response(status="incomplete", incomplete_details={"reason": "max_output_tokens"}), "length"),
        (RESPONSES, response(status="incomplete", incomplete_details={"reason": "steered"}), "paused"),
        (RESPONSES, response(status="incomplete"), "unknown"),
        (RESPONSES, response({"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}), "refusal"),
        (RESPONSES, response(status="failed", error={"code": "bio_policy"}), "refusal"),
        (RESPONSES, sse(events(RESPONSES, [])[0], {"type": "error", "code": "bio_policy"}), "refusal"),
        (MESSAGES, message(stop="model_context_window_exceeded"), "context_window"),
        (MESSAGES, message(stop="schema_enforcement_failed"), "bad_output"),
        (MESSAGES, message(stop="pause_turn"), "paused"),
        (MESSAGES, message(stop="refusal"), "refusal"),
        (GEMINI, generated(finish="RECITATION"), "refusal"),
        (GEMINI, generated(finish="MALFORMED_FUNCTION_CALL"), "bad_tool_call"),
        (GEMINI, generated(finish="MISSING_THOUGHT_SIGNATURE"), "customer"),
        (GEMINI, generated(finish="CONTINUATION"), "paused"),
        (GEMINI, generated(candidates=[{"finishReason": "OTHER"}]), "other"),
        (GEMINI, {"promptFeedback": {"blockReason": "OTHER"}}, "refusal"),
        (GEMINI, sse({"promptFeedback": {"blockReason": "SAFETY"}}), "refusal"),
    ],
)
def test_finish_reasons(route, body, finish):
    reply = read(route, body)
    (choice,) = reply.choices
    assert (reply.outcome, choice.finish, bool(choice.refusal)) == ("delivered", finish, finish == "refusal")


def test_a_search_that_leaves_nothing_in_the_reply_is_no_output():
    grounded = generated(candidates=[{"finishReason": "STOP", "groundingMetadata": {"webSearchQueries": ["a"]}}])
    searched = chat(usage={"prompt_tokens": 1, "server_tool_use_details": {"web_search_requests": 1}})
    for reply in (read(GEMINI, grounded), read(OPENROUTER, searched)):
        assert (reply.choices[0].unseen_tool_use, reply.choices[0].builtin_tool_use) == (True, False)


def test_anthropics_refusal_category():
    assert (
        read(MESSAGES, message(stop="refusal", stop_details={"category": "bio"})).choices[0].refusal_category == "bio"
    )


def test_a_request_that_only_fills_the_cache_explains_its_empty_reply():
    assert read(MESSAGES, message(stop="max_tokens"), {"max_tokens": 0}).choices[0].finish == "customer"


@pytest.mark.parametrize(("status", "outcome"), [("queued", "queued"), ("cancelled", "abandoned")])
def test_background_responses_owe_no_usage(status, outcome):
    reply = read(RESPONSES, response(status=status, usage=None))
    assert (reply.outcome, reply.usage_due, reply.failure) == (outcome, False, None)


@pytest.mark.parametrize(
    ("route", "body"),
    [
        (RESPONSES, response({"type": "reasoning"}, output_text("Wait.", phase="commentary"), output_text("{}"))),
        (MESSAGES, message({"type": "thinking"}, text("Wait."), {"type": "server_tool_use"}, text("{"), text("}"))),
        (GEMINI, generated({"text": "Hm", "thought": True}, {"text": "Wait."}, {"executableCode": {}}, {"text": "{}"})),
    ],
)
def test_the_answer_is_neither_thought_nor_commentary(route, body):
    (choice,) = read(route, body).choices
    assert (choice.text, choice.answer, choice.reasoned, choice.opaque) == ("Wait.{}", "{}", True, False)


@pytest.mark.parametrize(
    ("route", "body"),
    [
        (CHAT, chat({"content": 7})),
        (CHAT, chat({"content": {"text": "a"}})),
        (CHAT, chat(choices=[{"text": "a"}])),
        (CHAT, chat({"content": [{"type": "hologram"}]})),
        (CHAT, chat({"tool_calls": [{"type": "hologram"}]})),
        (CHAT, chat({"tool_calls": [{"function": {"name": "f", "arguments": ["a"]}}]})),
        (RESPONSES, response({"type": "hologram"})),
        (MESSAGES, message({"type": "hologram"})),
        (MESSAGES, message({"type": "tool_use", "name": "f"}, {"type": "fallback"})),
        (GEMINI, generated({"hologram": {}})),
    ],
)
def test_output_that_we_cannot_read_is_marked(route, body):
    reply = read(route, body)
    assert (reply.outcome, reply.choices[0].opaque, reply.billing.usage.output) == ("delivered", True, 5)
    assert reply.choices[0].tool_calls == ()


@pytest.mark.parametrize("second", [{"index": 1}, {"index": 0}, {}])
def test_streamed_tool_calls_are_put_together(second):
    pieces = [
        {"index": 0, "id": "a", "function": {"name": "f", "arguments": '{"x"'}},
        {"index": 0, "function": {"name": "f", "arguments": ":1}"}},
        {"id": "b", "function": {"name": "g", "arguments": ""}} | second,
    ]
    reply = read(CHAT, sse(*(chunk({"tool_calls": [piece]}) for piece in pieces), b"[DONE]"))
    assert reply.choices[0].tool_calls == (ToolCall("f", '{"x":1}'), ToolCall("g", "{}"))


def test_interleaved_choices_stay_apart():
    body = sse(chunk({"content": "b"}, index=1), chunk({"content": "a"}), chunk({"content": "b"}, index=1), b"[DONE]")
    assert [choice.text for choice in read(CHAT, body).choices] == ["a", "bb"]


@pytest.mark.parametrize(
    ("namespace", "name", "key"), [("n", "f", "n.f"), (None, "f", "n.f"), ("g", "g", "g"), ("n", "h", "h")]
)
def test_a_namespaced_call_is_named_as_it_was_declared(namespace, name, key):
    tools = [{"type": "namespace", "name": "n", "tools": [{"type": "function", "name": "f"}]}, {"name": "g"}]
    call = {"type": "function_call", "namespace": namespace, "name": name, "arguments": "{}"}
    assert read(RESPONSES, response(call), {"tools": tools}).choices[0].tool_calls == (ToolCall(key, "{}"),)


def test_citations_are_kept_only_where_the_source_is_certain():
    request = {"messages": [{"content": [{"type": "document", "source": {"type": "text", "data": "source"}}]}]}
    cited = {"type": "char_location", "document_index": 0, "cited_text": "sour"}
    block = text("a", citations=[cited, {"type": "web_search_result_location", "cited_text": "web"}])
    stream = events(MESSAGES, ["a"])
    stream.insert(2, {"type": "content_block_delta", "index": 0, "delta": {"citation": cited}})
    for body in (message(block), sse(*stream)):
        assert read(MESSAGES, body, request).choices[0].citations == (Citation(0, "sour"),)
    assert read(MESSAGES, message(block), {"messages": [{"content": "No source."}]}).choices[0].citations
    assert read(MESSAGES, message(block), {"thread": {"type": "continue"}}).choices[0].citations == ()
    assert read(MESSAGES, message({"type": "web_fetch_tool_result"}, block), request).choices[0].citations == ()


@pytest.mark.parametrize(
    "scrubbed",
    ["REDACTED", "<X_REQUEST_ID>", "req_xxxxxxxx", "chatcmpl-123", "test_request_id", "0000-0000", "req_..."],
)
def test_a_placeholder_is_no_id(scrubbed):
    reply = read(CHAT, chat(id=scrubbed), response_headers={"x-request-id": scrubbed})
    assert (reply.response_id, reply.request_id) == (None, None)


@pytest.mark.parametrize("real", ["req_000000000001", "chatcmpl-AtestXid", "Bho4aenTIZKq4-EPkd-w8QU"])
def test_a_real_id_is_kept(real):
    reply = read(CHAT, chat(id=real), response_headers={"request-id": real})
    assert (reply.response_id, reply.request_id) == (real, real)


@pytest.mark.parametrize(
    ("created", "header", "date"),
    [
        (1798761600, "Sun, 26 Oct 2025 00:00:00 GMT", datetime(2027, 1, 1, tzinfo=UTC)),
        (1234567890, "Sun, 26 Oct 2025 00:00:00 GMT", datetime(2025, 10, 26, tzinfo=UTC)),
        (1e300, "FILTERED", None),
        (0, "Sat, 01 Jan 2000 00:00:00 GMT", None),
    ],
)
def test_the_replys_own_date(created, header, date):
    assert read(CHAT, chat(created=created), response_headers={"date": header}).date == date
