"""The simulator reads requests with our own parser, so this holds that reading to what each official SDK was told."""

import json
from functools import cache
from typing import NamedTuple, get_args

import anthropic
import boto3
import botocore.config
import botocore.exceptions
import openai
import openrouter
import pytest
from google import genai

from pytest_inferock.core.names import SuiteWire
from pytest_inferock.simulator.engine import read_sent
from pytest_inferock.simulator.errors import Problem
from tests.support.provider import KEYS, LoopbackProvider
from tests.support.sdk_types import fits

SYSTEM, QUESTION, LIMIT = "Be brief.", "Name a port.", 321
SCHEMA = {"type": "object", "properties": {"port": {"type": "string", "enum": ["Brest"]}}, "required": ["port"]}
ANSWER = {"port": "Brest"}
# The simulator calls the first tool, unless it understands that the second is forced.
TOOLS = ("anchor", "sail")
STRICT = {"max_retries": 0, "_strict_response_validation": True}


@pytest.fixture(scope="module")
def server():
    with LoopbackProvider() as server:
        yield server


class Heard(NamedTuple):
    """What the SDK made of the reply."""

    text: str
    tool: str | None = None
    arguments: dict | None = None


@cache
def client_of(server, provider):
    url = server.base_url(provider)
    match provider:
        case "openai":
            return openai.OpenAI(base_url=url, api_key=KEYS[provider], **STRICT)
        case "anthropic":
            return anthropic.Anthropic(base_url=url, api_key=KEYS[provider], **STRICT)
        case "gemini":
            return genai.Client(api_key=KEYS[provider], http_options={"base_url": url})
        case "openrouter":
            return openrouter.OpenRouter(api_key=KEYS[provider], server_url=url, retry_config=None)
    session = boto3.Session("made-up", "made-up", region_name="us-east-1")
    config = botocore.config.Config(retries={"total_max_attempts": 1})
    return session.client("bedrock-runtime", endpoint_url=f"{server.url}/bedrock", config=config)


def chat_request(model, tools, marker):
    functions = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in TOOLS]
    system = {"role": "system", "content": [{"type": "text", "text": SYSTEM, **marker}]}
    asked = {"model": model, "messages": [system, {"role": "user", "content": QUESTION}]}
    if tools:
        return asked | {"tools": functions, "tool_choice": {"type": "function", "function": {"name": "sail"}}}
    return asked | {"response_format": {"type": "json_schema", "json_schema": {"name": "port", "schema": SCHEMA}}}


def chat_reply(answer, stream):
    parts = [c.delta for chunk in answer for c in chunk.choices] if stream else [answer.choices[0].message]
    calls = [call.function for part in parts for call in part.tool_calls or ()]
    text = "".join(part.content or "" for part in parts)
    return Heard(text, calls[0].name, json.loads("".join(call.arguments for call in calls))) if calls else Heard(text)


def chat(client, model, tools, stream):
    asked = chat_request(model, tools, {"prompt_cache_breakpoint": {"mode": "explicit"}})
    return chat_reply(client.chat.completions.create(**asked, max_completion_tokens=LIMIT, stream=stream), stream)


def routed_chat(client, model, tools, stream):
    asked = chat_request(model, tools, {"cache_control": {"type": "ephemeral", "ttl": "1h"}})
    return chat_reply(client.chat.send(**asked, max_tokens=LIMIT, stream=stream), stream)


def responses(client, model, tools, stream):
    question = {"type": "input_text", "text": QUESTION, "prompt_cache_breakpoint": {"mode": "explicit"}}
    asked = {"model": model, "instructions": SYSTEM, "input": [{"role": "user", "content": [question]}]}
    if tools:
        asked["tools"] = [{"type": "function", "name": name, "parameters": SCHEMA, "strict": False} for name in TOOLS]
        asked["tool_choice"] = {"type": "function", "name": "sail"}
    else:
        asked["text"] = {"format": {"type": "json_schema", "name": "port", "schema": SCHEMA}}
    answer = client.responses.create(**asked, max_output_tokens=LIMIT, stream=stream)
    answer = list(answer)[-1].response if stream else answer
    (item,) = answer.output
    return Heard("", item.name, json.loads(item.arguments)) if tools else Heard(answer.output_text)


def messages(client, model, tools, stream):
    system = [{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    asked = {"model": model, "max_tokens": LIMIT, "system": system, "messages": [{"role": "user", "content": QUESTION}]}
    if tools:
        asked["tools"] = [{"name": name, "input_schema": SCHEMA} for name in TOOLS]
        asked["tool_choice"] = {"type": "tool", "name": "sail"}
    else:
        asked["output_config"] = {"format": {"type": "json_schema", "schema": SCHEMA}}
    if stream:
        with client.messages.stream(**asked) as events:
            (block,) = events.get_final_message().content
    else:
        (block,) = client.messages.create(**asked).content
    return Heard("", block.name, block.input) if tools else Heard(block.text)


def generate(client, model, tools, stream):
    # The SDK rewrites both schemas in Gemini's own dialect.
    config = {"system_instruction": SYSTEM, "max_output_tokens": LIMIT}
    if tools:
        config["tools"] = [{"function_declarations": [{"name": name, "parameters": SCHEMA} for name in TOOLS]}]
        config["tool_config"] = {"function_calling_config": {"mode": "ANY", "allowed_function_names": ["sail"]}}
    else:
        config |= {"response_mime_type": "application/json", "response_schema": SCHEMA}
    asked = {"model": model, "contents": QUESTION, "config": config}
    chunks = client.models.generate_content_stream(**asked) if stream else [client.models.generate_content(**asked)]
    parts = [part for chunk in chunks for part in chunk.parts]
    call = parts[0].function_call
    return Heard("", call.name, call.args) if tools else Heard("".join(part.text for part in parts))


BEDROCK_TOOLS = [{"toolSpec": {"name": name, "inputSchema": {"json": SCHEMA}}} for name in TOOLS]
BEDROCK_QUESTION = {"role": "user", "content": [{"text": QUESTION}]}


def converse(client, model, tools, stream):
    system = [{"text": SYSTEM}, {"cachePoint": {"type": "default", "ttl": "1h"}}]
    asked = {
        "modelId": model,
        "system": system,
        "messages": [BEDROCK_QUESTION],
        "inferenceConfig": {"maxTokens": LIMIT},
    }
    if tools:
        asked["toolConfig"] = {"tools": BEDROCK_TOOLS, "toolChoice": {"tool": {"name": "sail"}}}
    else:
        structure = {"jsonSchema": {"schema": json.dumps(SCHEMA)}}
        asked["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": structure}}
    if not stream:
        (block,) = client.converse(**asked)["output"]["message"]["content"]
        return Heard("", block["toolUse"]["name"], block["toolUse"]["input"]) if tools else Heard(block["text"])
    events = list(client.converse_stream(**asked)["stream"])
    deltas = [event["contentBlockDelta"]["delta"] for event in events if "contentBlockDelta" in event]
    if not tools:
        return Heard("".join(delta["text"] for delta in deltas))
    name = events[1]["contentBlockStart"]["start"]["toolUse"]["name"]
    return Heard("", name, json.loads("".join(delta["toolUse"]["input"] for delta in deltas)))


# The provider, how its SDK asks, the model, and the lifetime of the cache marker. Gemini has no marker.
SDKS = {
    "openai_chat": ("openai", chat, "gpt-6-luna", "30m"),
    "openai_responses": ("openai", responses, "gpt-6-luna", "30m"),
    "openrouter_chat": ("openrouter", routed_chat, "anthropic/claude-haiku-5.5", "1h"),
    "anthropic_messages": ("anthropic", messages, "claude-haiku-5-5", "1h"),
    "gemini_generate": ("gemini", generate, "gemini-3.5-flash-lite", None),
    "bedrock_converse": ("bedrock", converse, "us.anthropic.claude-haiku-4-5-20251001-v1:0", "1h"),
}


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("tools", [False, True], ids=["schema", "tools"])
@pytest.mark.parametrize("wire", get_args(SuiteWire))
def test_a_request_is_understood_as_the_sdk_meant_it(server, wire, tools, stream):
    provider, ask, model, lifetime = SDKS[wire]
    heard = ask(client_of(server, provider), model, tools, stream)
    assert heard == (Heard("", "sail", ANSWER) if tools else Heard(json.dumps(ANSWER)))

    sent = server.calls[-1]
    read = read_sent(provider, sent.route, sent.path, sent.headers, sent.body)
    assert (sent.route, read.readable, read.model, read.stream) == (wire, True, model, stream)
    assert (read.max_output_tokens, read.texts, read.cache_ttl) == (LIMIT, (SYSTEM, QUESTION), lifetime)
    assert {name: tool.schema.load() for name, tool in read.tools.items()} == dict.fromkeys(TOOLS * tools, SCHEMA)
    assert (read.output_schema and read.output_schema.load()) == (None if tools else SCHEMA)
    assert (read.tool_choice, read.allowed_tools) == (("required", ("sail",)) if tools else ("auto", ()))


def test_a_tool_loop_on_converse_ends(server):
    asked = {"modelId": "amazon.nova-micro-v1:0", "toolConfig": {"tools": BEDROCK_TOOLS}}
    first = client_of(server, "bedrock").converse(**asked, messages=[BEDROCK_QUESTION])["output"]["message"]
    result = {"toolResult": {"toolUseId": first["content"][0]["toolUse"]["toolUseId"], "content": [{"text": "Done."}]}}
    history = [BEDROCK_QUESTION, first, {"role": "user", "content": [result]}]
    assert client_of(server, "bedrock").converse(**asked, messages=history)["stopReason"] == "end_turn"


@pytest.mark.parametrize("marked", [True, False])
def test_claude_on_converse_caches_only_a_marked_prefix(server, marked):
    system = [{"text": f"{marked} stable context. " * 900}, *[{"cachePoint": {"type": "default"}}] * marked]
    asked = {"modelId": SDKS["bedrock_converse"][2], "system": system, "messages": [BEDROCK_QUESTION]}
    first, second = (client_of(server, "bedrock").converse(**asked)["usage"] for _ in range(2))
    assert first["cacheWriteInputTokens"] == second["cacheReadInputTokens"]
    assert (second["cacheReadInputTokens"] > 3000) == marked


ERROR_WIRES = ("openai_chat", "anthropic_messages", "gemini_generate", "openrouter_chat", "bedrock_converse")
# How the name starts of what each of those SDKs raises.
RAISED = {
    "bad_key": ("Authentication", "Authentication", "Client", "Unauthorized", "AccessDenied"),
    "out_of_credit": ("RateLimit", "EnforcedSpendLimitReached", "Client", "PaymentRequired", "ServiceQuotaExceeded"),
    "rate_limit": ("RateLimit", "RateLimit", "Client", "TooManyRequests", "Throttling"),
    "overloaded": ("InternalServer", "Overloaded", "Server", "ServiceUnavailable", "ServiceUnavailable"),
    "server": ("InternalServer", "InternalServer", "Server", "InternalServer", "InternalServer"),
    "bad_request": ("BadRequest", "BadRequest", "Client", "BadRequest", "Validation"),
    "not_found": ("NotFound", "NotFound", "Client", "NotFound", "ResourceNotFound"),
}
SDK_ERRORS = (
    openai.APIStatusError,
    anthropic.APIStatusError,
    genai.errors.APIError,
    openrouter.errors.OpenRouterError,
    botocore.exceptions.ClientError,
)


@pytest.mark.parametrize("problem", get_args(Problem))
@pytest.mark.parametrize("wire", ERROR_WIRES)
def test_an_error_is_the_sdks_own_kind(server, monkeypatch, wire, problem):
    provider, ask, model, _ = SDKS[wire]
    monkeypatch.setattr(server, "script", lambda request: request.error(problem))
    with pytest.raises(SDK_ERRORS, match="simulated") as raised:
        ask(client_of(server, provider), model, False, False)
    error = raised.value
    assert type(error).__name__.startswith(RAISED[problem][ERROR_WIRES.index(wire)])
    match provider:
        case "openai":
            fits(openai.types.ErrorObject, error.body)
        case "anthropic":
            # The SDK types an error's details on the exception, not on the body.
            fits(anthropic.types.ErrorResponse, error.body, but=["details"])
        case "gemini":
            assert error.status.isupper()
        case "openrouter":
            fits(type(error.data.error), json.loads(error.body)["error"])
