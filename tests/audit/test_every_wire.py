"""A made-up reply in every format, held to the official SDK's types and audited. It needs no recorded traffic."""

import json
from typing import NamedTuple, get_args

import pytest

from pytest_inferock.core.names import Wire
from pytest_inferock.providers.access import access_of
from pytest_inferock.providers.adapters import build
from pytest_inferock.providers.registry import entry_of
from pytest_inferock.records.call import Usage
from pytest_inferock.records.prompt import NamedSchema, Prompt
from pytest_inferock.records.request import Request
from pytest_inferock.simulator.formats import chat, converse, gemini, messages, responses
from pytest_inferock.simulator.model import Answer
from tests.support.recordings import audit_of, b64, json_lines
from tests.support.sdk_types import check_reply
from tests.support.wire import BEDROCK, as_bytes, sse

SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
QUESTION = "Name a port." + " say" * 990
# Long enough for several deltas, so that a stream is valid only once they are joined.
GOOD, BROKEN = (json.dumps({name: "Le Havre, on the coast of Normandy"}) for name in ("port", "town"))
USAGE = Usage(input=1000, cache_read=400, output=15)


class Sample(NamedTuple):
    url: str
    request: bytes
    reply: bytes
    usage: Usage = USAGE
    headers: dict[str, str] | None = None


def simulated(wire, provider, form, **answered):
    def sample(text, stream):
        entry = entry_of(provider)
        prompt = Prompt(text=QUESTION, max_output_tokens=99, stream=stream, output_schema=NamedSchema("port", SCHEMA))
        sent = build(wire, prompt, entry.model, access_of(entry, {"AWS_REGION": "us-east-1"}))
        answer = Answer(id="Bq81xWm2", created=1_798_000_000, model=entry.model, text=text, usage=USAGE, **answered)
        reply = b"".join(form.stream(answer, Request())) if stream else as_bytes(form.whole(answer, Request()))
        return Sample(sent.url, sent.body, reply)

    return sample


def interaction(text, stream):
    model, output = "gemini-3.5-flash-lite", {"type": "text", "mime_type": "application/json", "schema": SCHEMA}
    asked = {"model": model, "input": QUESTION, "stream": stream, "response_format": output}
    usage = {"total_input_tokens": 1000, "total_cached_tokens": 400, "total_output_tokens": 15, "total_tokens": 1015}
    done = {"id": "v1_Bq81xWm2", "model": model, "status": "completed", "usage": usage}
    pieces = [{"type": "text", "text": piece} for piece in (text[:9], text[9:])]
    events = sse(
        {"event_type": "interaction.created", "interaction": {"id": done["id"], "status": "in_progress"}},
        {"event_type": "step.start", "index": 0, "step": {"type": "model_output"}},
        *({"event_type": "step.delta", "index": 0, "delta": piece} for piece in pieces),
        {"event_type": "step.stop", "index": 0},
        {"event_type": "interaction.completed", "interaction": done},
        b"[DONE]",
    )
    whole = as_bytes(done | {"steps": [{"type": "model_output", "content": pieces}]})
    return Sample(f"{entry_of('gemini').base_url}/v1beta/interactions", as_bytes(asked), events if stream else whole)


def invoked(text, stream):
    url, asked = f"{BEDROCK}/meta.llama3-8b-instruct-v1:0/invoke", as_bytes({"prompt": QUESTION, "max_gen_len": 99})
    usage = Usage(input=1000, output=15)
    if stream:
        last = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 1000, "outputTokenCount": 15}}
        frames = converse.chunk({"generation": text}) + converse.chunk(last)
        return Sample(f"{url}-with-response-stream", asked, frames, usage)
    headers = {"x-amzn-bedrock-input-token-count": "1000", "x-amzn-bedrock-output-token-count": "15"}
    return Sample(url, asked, as_bytes({"generation": text}), usage, headers)


def embedding(text, stream):
    model, vector = "text-embedding-3-small", {"object": "embedding", "index": 0, "embedding": [0.25, -0.5]}
    reply = {"object": "list", "model": model, "data": [vector], "usage": {"prompt_tokens": 994, "total_tokens": 994}}
    asked = as_bytes({"model": model, "input": QUESTION})
    return Sample(f"{entry_of('openai').base_url}/embeddings", asked, as_bytes(reply), Usage(input=994))


SAMPLES = {
    "openai_chat": simulated("openai_chat", "openai", chat),
    "openai_responses": simulated("openai_responses", "openai", responses),
    "openrouter_chat": simulated("openrouter_chat", "openrouter", chat, host="OpenAI"),
    "anthropic_messages": simulated("anthropic_messages", "anthropic", messages),
    "gemini_generate": simulated("gemini_generate", "gemini", gemini),
    "bedrock_converse": simulated("bedrock_converse", "bedrock", converse),
    "gemini_interactions": interaction,
    "bedrock_invoke": invoked,
    "embeddings": embedding,
}
NEVER_STREAMED = ("embeddings",)
OUTPUT_NOT_READ = ("embeddings", "bedrock_invoke")


def recorded(sample):
    request = {"method": "POST", "url": sample.url, "body": sample.request.decode()}
    response = {"status": 200, "headers": sample.headers or {}, "body_base64": b64(sample.reply)}
    return json_lines({"request": request, "response": response})


@pytest.mark.parametrize(
    ("wire", "stream"),
    [(wire, stream) for wire in get_args(Wire) for stream in (False, True) if not (stream and wire in NEVER_STREAMED)],
)
def test_a_sample_that_the_sdk_accepts_is_audited(wire, stream):
    assert wire in SAMPLES, f"{wire} has no sample. Add one here, and its SDK's types to tests/support/sdk_types.py."
    for text in [GOOD] if wire in OUTPUT_NOT_READ else [GOOD, BROKEN]:
        sample = SAMPLES[wire](text, stream)
        check_reply(wire, sample.reply, stream=stream)
        audited = audit_of("calls.jsonl", recorded(sample))
        (call,) = audited.calls
        assert (audited.problems, call.route, call.outcome, call.usage) == ([], wire, "delivered", sample.usage)
        assert ("stream" in call.checks, call.cost_usd > 0) == (stream, True)
        assert [signal.code for signal in call.signals] == ["BROKEN_OUTPUT"] * (text == BROKEN)
