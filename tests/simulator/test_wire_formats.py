"""The official SDKs' ordinary requests are answered, in replies that their own types accept."""

import json
from enum import Enum
from typing import get_args

import anthropic
import httpx
import jsonschema
import openai
import pydantic
import pytest
from google import genai
from msgspec.structs import replace

from pytest_inferock.core.names import SuiteWire
from pytest_inferock.providers.access import access_of
from pytest_inferock.providers.adapters import build
from pytest_inferock.providers.registry import BUILT_IN, entry_of
from pytest_inferock.simulator import FAULTS, Simulator
from pytest_inferock.simulator.samples import sample
from pytest_inferock.suite.manifest import load_suite
from tests.support.provider import KEYS, PROMPTS, LoopbackProvider, reply
from tests.support.sdk_types import check_reply

HELLO = [{"role": "user", "content": "Hello"}]
ANSWER = "This is a simulated answer."


class Colour(Enum):
    RED = "red"


class Tree(pydantic.BaseModel):
    colour: Colour
    height: int = pydantic.Field(gt=3, lt=40)
    parent: "Tree | None"
    children: list["Tree"]


@pytest.fixture(scope="module")
def server():
    with LoopbackProvider() as server:
        yield server


def openai_client(server, provider="openai"):
    return openai.OpenAI(base_url=server.base_url(provider), api_key=KEYS[provider])


def anthropic_client(server):
    return anthropic.Anthropic(base_url=server.base_url("anthropic"), api_key=KEYS["anthropic"])


@pytest.mark.parametrize("route", get_args(SuiteWire))
@pytest.mark.parametrize("stream", [False, True])
def test_every_reply_fits_the_sdk_types(route, stream):
    provider = next(name for name in BUILT_IN if route in entry_of(name).wires)
    prompts = {task.id: replace(task.calls[0].prompt, stream=stream) for task in load_suite().tasks}
    cases = [((), prompt) for prompt in prompts.values()]
    cases += [([name], prompts[fault.task]) for name, fault in FAULTS.items() if fault.task]
    validated = 0
    for faults, prompt in cases:
        sent = build(route, prompt, entry_of(provider).model, access_of(entry_of(provider), {}))
        answer = Simulator(faults, prompts=PROMPTS).answer(provider, "POST", sent.url, sent.headers, sent.body)
        if answer.status == 200:
            check_reply(route, answer.body, stream=stream)
            validated += 1
    assert validated == len(cases) - 3  # Three faults are error replies.


@pytest.mark.parametrize("provider", ["openai", "openrouter"])
def test_chat_sdk(server, provider):
    chat = openai_client(server, provider).chat.completions
    asked = {"model": entry_of(provider).model, "messages": HELLO}
    whole = chat.create(**asked, n=2)
    assert [choice.message.content for choice in whole.choices] == [ANSWER, ANSWER]
    assert chat.parse(**asked, response_format=Tree).choices[0].message.parsed.colour is Colour.RED
    with chat.stream(**asked, tools=[openai.pydantic_function_tool(Tree)]) as stream:
        streamed = stream.get_final_completion()
    assert streamed.choices[0].message.tool_calls[0].function.parsed_arguments.height == 4
    assert streamed.id != whole.id
    assert (getattr(whole.usage, "cost", 0) > 0) == (provider == "openrouter")
    assert chat.create(**asked, max_completion_tokens=2).choices[0].finish_reason == "length"


def test_responses_sdk(server):
    client = openai_client(server)
    assert client.responses.create(model="gpt-6-luna", input="Hello").output_text == ANSWER
    with client.responses.stream(model="gpt-6-luna", input="Hello", text_format=Tree) as stream:
        assert stream.get_final_response().output_parsed.height == 4
    assert [model.id for model in client.models.list()] == ["simulated-model"]
    assert client.embeddings.create(model="e", input=["a", "b"]).data[1].embedding == [0.5, -0.5, 0.25, -0.25]


def test_anthropic_sdk_and_a_tool_loop_that_ends(server):
    messages = anthropic_client(server).messages
    asked = {
        "model": "claude-haiku-5-5",
        "max_tokens": 900,
        "tools": [{"name": "t", "input_schema": {"type": "object"}}],
    }
    with messages.stream(**asked, messages=HELLO) as stream:
        (use,) = stream.get_final_message().content
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": use.id, "content": "done"}]}
    last = messages.create(**asked, messages=[*HELLO, {"role": "assistant", "content": [use]}, result])
    assert (last.content[0].text, last.stop_reason) == (ANSWER, "end_turn")
    counted = messages.count_tokens(model="claude-haiku-5-5", messages=[{"role": "user", "content": "word " * 100}])
    assert 130 <= counted.input_tokens <= 170


def test_gemini_sdk(server):
    client = genai.Client(api_key=KEYS["gemini"], http_options={"base_url": server.base_url("gemini")})
    asked = {"model": "gemini-3.1-flash-lite", "contents": "Hello"}
    assert "".join(chunk.text for chunk in client.models.generate_content_stream(**asked)) == ANSWER
    config = {"response_mime_type": "application/json", "response_schema": list[int]}
    assert client.models.generate_content(**asked, config=config).parsed == [1]
    assert client.models.count_tokens(**asked).total_tokens > 0


@pytest.mark.parametrize("marked", [True, False])
def test_anthropic_caches_only_a_marked_prefix(server, marked):
    prefix = {"type": "text", "text": f"{marked} stable context. " * 900}
    prefix |= {"cache_control": {"type": "ephemeral"}} if marked else {}
    first, second = (
        anthropic_client(server)
        .messages.create(model="m", max_tokens=99, system=[prefix], messages=[{"role": "user", "content": question}])
        .usage
        for question in ("One?", "Two?")
    )
    assert (first.cache_read_input_tokens, second.cache_creation_input_tokens) == (0, 0)
    assert first.cache_creation_input_tokens == second.cache_read_input_tokens
    assert (second.cache_read_input_tokens > 3000) == marked


@pytest.mark.parametrize(
    "schema",
    [
        Tree.model_json_schema(),
        {"type": "array", "minItems": 3, "uniqueItems": True, "items": {"type": "string", "maxLength": 2}},
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.5},
        {"type": "integer", "maximum": -7, "multipleOf": 5},
        {"type": ["null", "string"], "pattern": "^[A-Z]{3}$"},
        {"type": "string", "format": "date-time"},
        {"type": "string", "minLength": 30},
        {"allOf": [{"properties": {"a": {"const": 1}}, "required": ["a"]}, {"type": "object", "required": ["b"]}]},
        {"type": "array", "prefixItems": [{"type": "boolean"}, {"enum": [None]}], "items": False},
        {"type": "object", "properties": {"next": {"$ref": "#"}}},
    ],
    ids=json.dumps,
)
def test_samples_fit_their_schema(schema):
    jsonschema.validate(sample(schema), schema, format_checker=jsonschema.FormatChecker())


@pytest.mark.parametrize(
    ("fault", "error"), [("reset", httpx.ReadError), ("hang", httpx.ReadTimeout), ("cut", httpx.RemoteProtocolError)]
)
def test_loopback_breaks_connections(fault, error):
    with LoopbackProvider([fault]) as server:
        url = f"{server.base_url('openai')}/chat/completions"
        with pytest.raises(error):
            httpx.post(
                url, json={"model": "m", "messages": HELLO, "stream": True}, timeout=0.3 if fault == "hang" else 30
            )
        assert len(server.calls) == 1


def test_a_script_overrides_one_attempt():
    def script(request):
        return {0: request.error("overloaded"), 2: reply(402, {"error": {}})}.get(request.number)

    with LoopbackProvider(script=script) as server:
        chat = openai_client(server).chat.completions
        assert chat.create(model="m", messages=HELLO).choices[0].message.content == ANSWER
        with pytest.raises(openai.APIStatusError, match="402"):
            chat.create(model="m", messages=HELLO)
    assert [call.headers["x-stainless-retry-count"] for call in server.calls] == ["0", "1", "0"]
    assert (server.peak_concurrency, server.calls[0].key) == (1, KEYS["openai"])
