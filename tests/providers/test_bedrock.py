import json
import sys
from urllib.parse import quote

import botocore.session
import pytest
from botocore.eventstream import EventStreamBuffer
from botocore.validate import ParamValidator

from pytest_inferock.core.encoding import to_json
from pytest_inferock.providers.routes import route_of
from pytest_inferock.records.call import Usage
from pytest_inferock.records.exchange import Contract
from pytest_inferock.records.prompt import NamedSchema, Prompt
from pytest_inferock.records.reply import ToolCall
from pytest_inferock.records.request import Request
from pytest_inferock.simulator.formats import converse
from pytest_inferock.simulator.formats.converse import chunk, frame
from pytest_inferock.simulator.model import Answer
from pytest_inferock.wire.bedrock.build import build
from pytest_inferock.wire.building import Target
from pytest_inferock.wire.paths import is_free, wire_of
from pytest_inferock.wire.retrying import retry_advice
from tests.support.grading import booked, grader
from tests.support.wire import BEDROCK, as_bytes, asked, conversed, exchange, framed, read

CONVERSE, INVOKE, MESSAGES = "bedrock_converse", "bedrock_invoke", "anthropic_messages"
ARN = "arn:aws:bedrock:us-east-1:123456789012:"
HIDDEN = quote(ARN + "application-inference-profile/a1b2", safe="")
SCHEMA = NamedSchema("city", {"type": "object", "required": ["name"]}, "A city")
SERVICE = botocore.session.get_session().get_service_model("bedrock-runtime")
GUARDED = {"amazon-bedrock-guardrailAction": "INTERVENED"}


def graded(route, response, request=None, *, stream=False, **fields):
    operation = {CONVERSE: "converse-stream", INVOKE: "invoke-with-response-stream"}[route]
    url = {"url": f"{BEDROCK}/amazon.nova-micro-v1:0/{operation}"} if stream else {}
    return grader().grade(exchange(route, response, request, **url | fields))


def faults_in(document, shape):
    return ParamValidator().validate(document, shape).generate_report()


@pytest.mark.parametrize(
    ("path", "body", "wire"),
    [
        ("amazon.nova-micro-v1%3A0/converse", {}, CONVERSE),
        (f"{ARN}inference-profile/us.anthropic.claude-x/converse-stream", {}, CONVERSE),
        ("us.anthropic.claude-x-v1:0/invoke-with-response-stream", {}, MESSAGES),
        ("anthropic.claude-v2/invoke", {"anthropic_version": "v", "messages": []}, MESSAGES),
        ("anthropic.claude-v2/invoke", {"anthropic_version": "v", "prompt": "Hi"}, INVOKE),
        ("cohere.embed-v4:0/invoke", {}, "embeddings"),
        ("meta.llama3/invoke", {"input_type": "x"}, INVOKE),
        (f"{HIDDEN}/invoke", {"anthropic_version": "v", "messages": []}, MESSAGES),
        (f"{HIDDEN}/invoke", {"inputText": "Hi", "normalize": False}, "embeddings"),
        (f"{HIDDEN}/invoke", {"messages": []}, INVOKE),
        (f"{HIDDEN}/invoke", b"\xff", INVOKE),
        (f"{HIDDEN}/count-tokens", {}, None),
    ],
)
def test_the_wire_is_known_before_sending(path, body, wire):
    assert wire_of("POST", f"{BEDROCK}/{path}", body=as_bytes(body)) == wire
    assert is_free("POST", f"{BEDROCK}/{path}") == (wire is None)


@pytest.mark.parametrize(
    ("path", "wire"),
    [
        ("/chain/invoke", None),
        ("/bot/converse", None),
        ("/v1/embeddings", "embeddings"),
        ("/v2/embed", "embeddings"),
        ("/v1/models/m:batchEmbedContents", "embeddings"),
        ("/v1/publishers/google/models/text-embedding-005:predict", "embeddings"),
        ("/v1/projects/embedded/publishers/google/models/imagen-4:predict", None),
        ("/v1beta/interactions", "gemini_interactions"),
    ],
)
def test_other_paths(path, wire):
    assert route_of("other", "POST", f"https://example.com{path}") == wire


@pytest.mark.parametrize(
    ("resource", "model", "routed"),
    [
        ("inference-profile/us.anthropic.claude-x-v1:0", "us.anthropic.claude-x-v1:0", False),
        ("application-inference-profile/a1b2", "application-inference-profile/a1b2", False),
        ("default-prompt-router/meta.llama:1", "default-prompt-router/meta.llama:1", True),
        ("prompt/A1B2:3", "prompt/A1B2:3", True),
    ],
)
def test_an_arn_loses_its_account(resource, model, routed):
    request = asked(CONVERSE, {}, url=f"{BEDROCK}/{quote(ARN + resource, safe='')}/converse")
    assert (request.model, request.routed) == (model, routed)


def test_a_router_names_the_model_that_it_chose():
    trace = {"promptRouter": {"invokedModelId": ARN + "inference-profile/us.meta.llama3"}}
    assert read(CONVERSE, conversed({"text": "Hi"}, trace=trace)).model == "us.meta.llama3"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "more", [{}, {"system": "Be brief"}, {"output_schema": SCHEMA}, {"tool": SCHEMA}, {"cached_prefix": "Long"}]
)
def test_our_requests_fit_the_service_model_and_read_back(more, stream):
    prompt = Prompt(text="Hi", max_output_tokens=50, stream=stream, **more)
    draft = build(prompt, Target("us.vendor.m-v1:0", "low", False, False, None))
    operation = SERVICE.operation_model("ConverseStream" if stream else "Converse")
    assert faults_in(draft.body | {"modelId": "m"}, operation.input_shape) == ""
    assert draft.path == operation.http["requestUri"].format(modelId="us.vendor.m-v1%3A0")
    request = asked(CONVERSE, draft.body, url=f"http://localhost{draft.path}")
    assert (request.model, request.stream, request.max_output_tokens) == ("us.vendor.m-v1:0", stream, 50)
    assert request.texts == tuple(filter(None, (prompt.system, prompt.cached_prefix, "Hi")))
    assert request.cache_ttl == (prompt.cached_prefix and "5m")
    schemas = [request.output_schema, *(tool.schema for tool in request.tools.values())]
    assert [schema.load() for schema in schemas if schema] == [SCHEMA.schema] * (SCHEMA in more.values())


def test_what_a_request_can_cost():
    picture = {"image": {"source": {"s3Location": {"uri": "s3://b/k"}}}}
    content = [{"toolResult": {"content": [picture]}}, {"guardContent": {"text": {"text": "Hi"}}}]
    body = {
        "messages": [{"role": "user", "content": content}],
        "toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}, {"cachePoint": {"ttl": "1h"}}]},
        "inferenceConfig": {"maxTokens": 10},
        "additionalModelRequestFields": {"max_tokens": 99, "thinking": {"type": "adaptive"}},
        "serviceTier": {"type": "priority"},
    }
    request = asked(CONVERSE, body)
    assert (request.remote_media, request.reasoning, request.plain, request.texts) == (True, True, False, ("Hi",))
    assert (request.server_tools, request.cache_ttl) == (("nova_grounding",), "1h")
    assert (request.max_output_tokens, request.tier) == (99, "priority")


@pytest.mark.parametrize(
    "said", [{"text": "One two three four"}, {"tool_call": ToolCall("city", '{"name":"A b c d"}')}]
)
def test_a_stream_reads_as_the_whole_reply_does_and_both_fit_the_service_model(said):
    answer = Answer(id="1", created=0, model="m", usage=Usage(100, 30, 20, 5, 0), **said)
    request = Request(cache_ttl="1h")
    body, stream = converse.whole(answer, request), b"".join(converse.stream(answer, request))
    assert faults_in(body, SERVICE.operation_model("Converse").output_shape) == ""
    frames = EventStreamBuffer()
    frames.add_data(stream)
    shape = SERVICE.operation_model("ConverseStream").output_shape.members["stream"]
    assert {faults_in({each.headers[":event-type"]: json.loads(each.payload)}, shape) for each in frames} == {""}
    whole, streamed = read(CONVERSE, to_json(body)), read(CONVERSE, stream)
    assert (streamed.outcome, streamed.streamed) == ("delivered", True)
    assert (streamed.choices, streamed.billing) == (whole.choices, whole.billing)
    assert (whole.billing.usage, whole.billing.parts[0].cache_write_1h) == (answer.usage, 20)
    assert (whole.choices[0].text, *whole.choices[0].tool_calls) == (answer.text, *filter(None, [answer.tool_call]))


@pytest.mark.parametrize(
    ("content", "stop", "codes"),
    [
        ({"text": "Hi"}, "end_turn", []),
        ({"neverSeen": {}}, "end_turn", []),
        ({"citationsContent": {"content": [{"text": "Hi"}]}}, "end_turn", []),
        ({"toolUse": {"name": "code", "type": "server_tool_use", "input": {}}}, "end_turn", []),
        ({"toolUse": {"name": "undeclared", "input": {}}}, "tool_use", ["TOOL_CALL_INVALID"]),
        ({"reasoningContent": {}}, "end_turn", ["BILLED_EMPTY"]),
        ({"text": "Hi"}, "max_tokens", ["TRUNCATED"]),
        ({"text": ""}, "content_filtered", ["REFUSAL_BILLED"]),
        ({"text": ""}, "malformed_tool_use", ["TOOL_CALL_INVALID"]),
        ({"text": ""}, "malformed_model_output", ["BROKEN_OUTPUT"]),
        ({"text": ""}, "guardrail_intervened", []),
    ],
)
def test_how_a_reply_ends(content, stop, codes):
    assert [code for code, _ in booked(graded(CONVERSE, conversed(content, stop=stop)))] == codes


def test_a_guardrail_that_blocks_the_input_is_no_signal():
    nothing = {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}
    calls = [
        graded(CONVERSE, conversed({"text": "Blocked"}, stop="guardrail_intervened", usage=nothing)),
        graded(INVOKE, chunk({"outputText": "Blocked"} | GUARDED), stream=True),
    ]
    assert [(call.outcome, call.signals) for call in calls] == [("delivered", ())] * 2


@pytest.mark.parametrize(
    ("status", "name", "more", "owner", "kind", "retried"),
    [
        (429, "ThrottlingException", {}, "customer", "rate_limit", True),
        (400, "ServiceQuotaExceededException", {}, "customer", "rate_limit", True),
        (400, "ValidationException", {}, "customer", "bad_request", False),
        (403, "AccessDeniedException", {}, "customer", "bad_key", False),
        (429, "ModelNotReadyException", {}, "unknown", "timeout", True),
        (408, "ModelTimeoutException", {}, "provider", "timeout", True),
        (424, "ModelErrorException", {}, "provider", "server", False),
        (424, "ModelErrorException", {"originalStatusCode": 400}, "customer", "bad_request", False),
        (503, "ServiceUnavailableException", {}, "provider", "server", True),
    ],
)
@pytest.mark.parametrize("host", [BEDROCK, "http://localhost/model"])
def test_whose_failure_an_error_is(host, status, name, more, owner, kind, retried):
    headers = {"x-amzn-errortype": f"{name}:http://internal.example/", "x-amzn-requestid": "7fdbc480-6d28"}
    fields = {"status": status, "response_headers": headers, "url": f"{host}/m/converse"}
    reply = read(CONVERSE, {"message": "Private words"} | more, **fields)
    assert (reply.failure.owner, reply.failure.kind, reply.failure.type) == (owner, kind, name)
    assert (reply.request_id, "Private" in reply.failure.message) == ("7fdbc480-6d28", False)
    assert retry_advice(exchange(CONVERSE, **fields), reply.failure)[0] == retried


def test_a_gateways_error_is_not_bedrocks():
    headers = {"x-amzn-errortype": "InternalServerErrorException", "x-amzn-requestid": "7fdbc480"}
    reply = read(CONVERSE, {"message": "x"}, status=500, response_headers=headers, url="http://gw/model/m/converse")
    assert reply.failure.owner == "unknown"


def test_a_quoted_error_loses_the_account():
    body = {"message": "User arn:aws:iam::123456789012:user/ci may not"}
    assert "iam::*:user" in read(CONVERSE, body, status=403, contract=Contract(suite_task=True)).failure.message


@pytest.mark.parametrize("route", [CONVERSE, INVOKE])
@pytest.mark.parametrize(
    ("name", "owner"),
    [
        ("throttlingException", "customer"),
        ("validationException", "customer"),
        ("modelStreamErrorException", "provider"),
        ("internalServerException", "provider"),
    ],
)
def test_an_exception_inside_a_stream(route, name, owner):
    call = graded(route, framed(route, ["a"])[0] + frame(name, {"message": "No"}, "exception"), stream=True)
    assert (call.outcome, call.failure.owner, call.failure.type) == ("cut", owner, name)
    assert [(found.code, found.liability) for found in call.signals] == [("STREAM_TERMINATION", owner)]


@pytest.mark.parametrize("route", [CONVERSE, INVOKE])
@pytest.mark.parametrize(
    ("ending", "signals"),
    [
        ("complete", [("STREAM_TERMINATION", "triage")]),
        ("broken", [("STREAM_TERMINATION", "possible")]),
        ("abandoned", []),
    ],
)
def test_a_stream_that_stops_before_its_usage(route, ending, signals):
    assert booked(graded(route, b"".join(framed(route, ["a"]))[:-9], stream=True, ending=ending)) == signals


@pytest.mark.parametrize("route", [CONVERSE, INVOKE])
@pytest.mark.parametrize("at", [5, 90, -20])
def test_a_damaged_frame_accuses_nobody(route, at):
    body = bytearray(b"".join(framed(route, ["a"])))
    body[at] ^= 1
    call = graded(route, bytes(body), stream=True, response_headers={"x-amzn-requestid": "7fdbc480"})
    assert (call.failure.owner, booked(call)) == ("unknown", [("STREAM_TERMINATION", "possible")])


def test_a_long_stream_is_read_across_pieces():
    assert read(CONVERSE, b"".join(framed(CONVERSE, ["ab"] * 2_000))).choices[0].text == "ab" * 2_000


def test_without_botocore_a_stream_is_ungraded_and_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.eventstream", None)
    reply = read(CONVERSE, b"".join(framed(CONVERSE, ["a"])))
    assert (reply.outcome, reply.failure) == ("ungraded", None)
    assert "pytest-inferock[bedrock]" in reply.ungraded_reason
    assert read(CONVERSE, conversed({"text": "Hi"})).outcome == "delivered"


@pytest.mark.parametrize("body", [to_json({"generation": ""}), b'[{"generated_text": "Hi"}]', b"\x89PNG"])
def test_another_vendors_reply_is_metered_and_its_output_is_not_judged(body):
    counts = {"input": "10", "output": "5", "cache-read-input": "7"}
    headers = {f"x-amzn-bedrock-{kind}-token-count": count for kind, count in counts.items()}
    call = graded(INVOKE, body, response_headers=headers)
    assert (call.outcome, call.usage) == ("delivered", Usage(17, 7, 0, 5, 0))
    assert not {"output", "schema", "tools", "secrets"} & set(call.checks)
    assert {found.code for found in call.signals} <= {"CACHE_DISCOUNT_AT_RISK"}


def test_another_vendors_stream_is_metered_from_its_last_event():
    call = graded(INVOKE, b"".join(framed(INVOKE, ["a", "b"])), stream=True)
    assert (call.outcome, call.usage, call.signals) == ("delivered", Usage(10, 0, 0, 5, 0), ())


@pytest.mark.parametrize(
    "body", [{"max_gen_len": 7}, {"textGenerationConfig": {"maxTokenCount": 7}}, {"inferenceConfig": {"maxTokens": 7}}]
)
def test_another_vendors_limit_and_tier(body):
    request = asked(INVOKE, body, request_headers={"x-amzn-bedrock-service-tier": "priority"})
    assert (request.max_output_tokens, request.tier, request.plain) == (7, "priority", False)


def test_a_guardrail_that_lets_a_call_pass_still_has_a_fee():
    said = {"output": {"message": {"content": [{"text": "Hi"}]}}, "stopReason": "end_turn"}
    said["usage"] = {"inputTokens": 5, "outputTokens": 1, "totalTokens": 6}
    sent = exchange(CONVERSE, said, {"guardrailConfig": {"guardrailIdentifier": "g", "guardrailVersion": "1"}})
    assert "guardrail" in grader().grade(sent).price.left_out
    assert grader().pending(sent).reserved_usd is None
