"""What a Bedrock URL says: the model, and so the wire."""

import re
from urllib.parse import quote, unquote

from msgspec import Raw

from pytest_inferock.core.names import Wire
from pytest_inferock.records.request import Request
from pytest_inferock.wire.errors import OverLimit
from pytest_inferock.wire.shapes import ABSENT, NotAnObject, Shape, given, parse

# Only an ARN has slashes. Other APIs have an /invoke too, but not under /model/.
_PATH = re.compile(
    r"/model/(arn[:%][^?]{1,2048}|[^/?]+)/(converse|invoke|count-tokens)(-stream|-with-response-stream)?/?$"
)
_ARN = re.compile(r"arn:(?:[^:]*:){4}(?:(?:foundation-model|inference-profile)/)?")
# The first Claude models also take a plain prompt.
_TWO_FORMATS = ("claude-v", "claude-instant")


class _Telling(Shape):
    """The fields that show a body's format."""

    anthropic_version: Raw = ABSENT
    messages: Raw = ABSENT
    # Only embedding models take these: Titan, Cohere and Nova.
    dimensions: Raw = ABSENT
    normalize: Raw = ABSENT
    embeddingTypes: Raw = ABSENT
    embeddingConfig: Raw = ABSENT
    input_type: Raw = ABSENT
    singleEmbeddingParams: Raw = ABSENT


def _parts(url: str) -> re.Match[str] | None:
    return _PATH.search(url.partition("?")[0])


def path_of(model: str, operation: str) -> str:
    return f"/model/{quote(model, safe='')}/{operation}"


def without_account(model: str) -> str:
    """Of an ARN, the model that it names, or else the resource, such as "application-inference-profile/a1b2"."""
    return _ARN.sub("", model)


def counts_tokens(url: str) -> bool:
    return (parts := _parts(url)) is not None and parts[2] == "count-tokens"


def add_url(request: Request, url: str) -> None:
    if parts := _parts(url):
        model = request.model = without_account(unquote(parts[1]))
        request.stream = bool(parts[3])
        stored = model.startswith("prompt/")
        request.routed = stored or "prompt-router/" in model
        request.stored_context |= stored
        request.hidden_tools |= stored


def bedrock_wire(url: str, body: bytes) -> Wire | None:
    """Where neither the URL nor the body tells, it is `bedrock_invoke`, which meters any format."""
    if not (parts := _parts(url)) or parts[2] == "count-tokens":
        return None
    if parts[2] == "converse":
        return "bedrock_converse"
    model = without_account(unquote(parts[1]))
    # A resource's name is its owner's choice, and a model's id starts with its vendor and a dot.
    if "/" in model or "." not in model or any(name in model for name in _TWO_FORMATS):
        return _wire_of_body(body)
    return "embeddings" if "embed" in model else "anthropic_messages" if "anthropic." in model else "bedrock_invoke"


def _wire_of_body(body: bytes) -> Wire:
    try:
        fields = parse(body, _Telling, [])
    except (NotAnObject, OverLimit):
        return "bedrock_invoke"
    found = {name for name in fields.__struct_fields__ if given(getattr(fields, name))}
    if "messages" in found:
        return "anthropic_messages" if "anthropic_version" in found else "bedrock_invoke"
    return "embeddings" if found - {"anthropic_version"} else "bedrock_invoke"
