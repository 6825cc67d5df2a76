"""Strict checks of a reply against the official SDK's own type for it."""

import base64
import json
from functools import cache

import botocore.session
import pydantic
from anthropic.types import Message, RawMessageStreamEvent
from botocore.eventstream import EventStreamBuffer
from botocore.validate import ParamValidator
from google.genai import interactions
from google.genai.types import GenerateContentResponse
from openai.types import CreateEmbeddingResponse
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from openrouter.components import ChatResult, ChatStreamChunk

_INTERACTION_EVENT = (
    interactions.InteractionCreatedEvent
    | interactions.InteractionCompletedEvent
    | interactions.StepStart
    | interactions.StepDelta
    | interactions.StepStop
)
# For a whole reply, and for each event of a stream. botocore's types are the operations of a service model.
_TYPES = {
    "openai_chat": (ChatCompletion, ChatCompletionChunk),
    "openrouter_chat": (ChatResult, ChatStreamChunk),
    "openai_responses": (Response, ResponseStreamEvent),
    "anthropic_messages": (Message, RawMessageStreamEvent),
    "gemini_generate": (GenerateContentResponse, GenerateContentResponse),
    "gemini_interactions": (interactions.Interaction, _INTERACTION_EVENT),
    "embeddings": (CreateEmbeddingResponse, None),
    "bedrock_converse": ("Converse", "ConverseStream"),
    "bedrock_invoke": ("InvokeModel", "InvokeModelWithResponseStream"),
}
# They are in recorded traffic, and not in the SDK's types.
_UNTYPED = {"openrouter_chat": ("provider", "native_finish_reason")}
_adapter = cache(pydantic.TypeAdapter)


def check_reply(wire, body, *, stream):
    kind = _TYPES[wire][stream]
    if isinstance(kind, str):
        return _check_bedrock(kind, body, stream)
    lines = [line[6:] for line in body.splitlines() if line.startswith(b"data: {")] if stream else [body]
    assert lines
    for document in map(json.loads, lines):
        # Anthropic's SDK drops a ping before it parses anything.
        if document != {"type": "ping"}:
            fits(kind, document, but=_UNTYPED.get(wire, ()))
    return None


def fits(kind, document, *, but=()):
    """With no coercion, and no field that the type lacks, except those in `but`."""
    parsed = _adapter(kind).validate_json(json.dumps(document), strict=True)
    unknown = set(_unknown_fields(parsed, document)) - set(but)
    assert not unknown, f"{type(parsed).__name__} has no field {sorted(unknown)}"


def _unknown_fields(parsed, sent):
    if isinstance(parsed, pydantic.BaseModel) and isinstance(sent, dict):
        names = {field.alias or name: name for name, field in type(parsed).model_fields.items()}
        for key, value in sent.items():
            yield from _unknown_fields(getattr(parsed, names[key]), value) if key in names else [key]
    elif isinstance(parsed, list):
        for one, value in zip(parsed, sent, strict=True):
            yield from _unknown_fields(one, value)


@cache
def _bedrock():
    return botocore.session.get_session().get_service_model("bedrock-runtime")


def _check_bedrock(operation, body, stream):
    """To the SDK, what InvokeModel carries is only bytes."""
    shape = _bedrock().operation_model(operation).output_shape
    if stream:
        shape, frames = shape.members[shape.serialization["payload"]], EventStreamBuffer()
        frames.add_data(body)
        documents = [{frame.headers[":event-type"]: json.loads(frame.payload)} for frame in frames]
        for chunk in (document["chunk"] for document in documents if "chunk" in document):
            chunk["bytes"] = base64.b64decode(chunk["bytes"], validate=True)
    else:
        documents = [json.loads(body) if operation == "Converse" else {"body": body, "contentType": "application/json"}]
    assert documents
    for document in documents:
        faults = ParamValidator().validate(document, shape).generate_report()
        assert not faults, faults
