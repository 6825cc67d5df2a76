"""Reads and writes a provider's calls: the adapter for the wire, in that provider's dialect."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from pytest_inferock.core.encoding import to_json
from pytest_inferock.core.names import Provider, Wire
from pytest_inferock.core.settings import Pin
from pytest_inferock.providers.access import Access
from pytest_inferock.providers.addresses import url_of
from pytest_inferock.providers.catalog import parameters_of
from pytest_inferock.providers.registry import BUILT_IN, entry_of
from pytest_inferock.providers.routes import is_official, region_of
from pytest_inferock.records.call import Failure
from pytest_inferock.records.exchange import Exchange, Origin
from pytest_inferock.records.prompt import Prompt
from pytest_inferock.records.reply import Reply
from pytest_inferock.records.request import Request
from pytest_inferock.wire import embeddings, failures
from pytest_inferock.wire.bedrock import build as converse_build
from pytest_inferock.wire.bedrock import invoke, metering
from pytest_inferock.wire.bedrock import request as converse_request
from pytest_inferock.wire.bedrock.reply import ConverseReading
from pytest_inferock.wire.bodies import decoded
from pytest_inferock.wire.building import Draft, MessagesForm, Target
from pytest_inferock.wire.chat import build as chat_build
from pytest_inferock.wire.chat import request as chat_request
from pytest_inferock.wire.chat.reply import ChatReading
from pytest_inferock.wire.counts import count_of
from pytest_inferock.wire.dialect import Dialect
from pytest_inferock.wire.errors import OverLimit
from pytest_inferock.wire.gemini import build as gemini_build
from pytest_inferock.wire.gemini import request as gemini_request
from pytest_inferock.wire.gemini.reply import GeminiReading
from pytest_inferock.wire.interactions import request as interactions_request
from pytest_inferock.wire.interactions.reply import InteractionsReading
from pytest_inferock.wire.messages import build as messages_build
from pytest_inferock.wire.messages import request as messages_request
from pytest_inferock.wire.messages.reply import MessagesReading
from pytest_inferock.wire.paths import bare_path, deployment_in
from pytest_inferock.wire.reading import Reading
from pytest_inferock.wire.replies import reply_of
from pytest_inferock.wire.responses import build as responses_build
from pytest_inferock.wire.responses import request as responses_request
from pytest_inferock.wire.responses.reply import ResponsesReading
from pytest_inferock.wire.shapes import NotAnObject, Skipped


class _Adapter(NamedTuple):
    read_request: Callable[[bytes, str, Skipped], Request]
    reading: Callable[[Dialect, Request], Reading]
    build: Callable[[Prompt, Target], Draft] | None = None


_ADAPTERS: dict[Wire, _Adapter] = {
    "openai_chat": _Adapter(chat_request.read_request, ChatReading, chat_build.build),
    "openrouter_chat": _Adapter(chat_request.read_openrouter_request, ChatReading, chat_build.build_openrouter),
    "openai_responses": _Adapter(responses_request.read_request, ResponsesReading, responses_build.build),
    "anthropic_messages": _Adapter(messages_request.read_request, MessagesReading, messages_build.build),
    "gemini_generate": _Adapter(gemini_request.read_request, GeminiReading, gemini_build.build),
    "bedrock_converse": _Adapter(converse_request.read_request, ConverseReading, converse_build.build),
    "bedrock_invoke": _Adapter(invoke.read_request, invoke.InvokeReading),
    "gemini_interactions": _Adapter(interactions_request.read_request, InteractionsReading),
    "embeddings": _Adapter(embeddings.read_request, embeddings.EmbeddingsReading),
}


class WireRequest(Struct, frozen=True):
    """To be sent with POST, once `request_headers` has added the key."""

    url: str
    headers: dict[str, str]
    body: bytes

    def exchange(self, provider: Provider, route: Wire | None) -> Exchange:
        """With no reply yet, and of no run."""
        return Exchange(
            origin=Origin(run_id="", id=""),
            provider=provider,
            route=route,
            url=self.url,
            request_headers=self.headers,
            request_body=self.body,
            started_at=None,
        )


def read_request(exchange: Exchange) -> Request:
    """Never raises, whatever the bytes."""
    if exchange.route is None:
        return Request(readable=False)
    request = _read_body(exchange, _ADAPTERS[exchange.route].read_request)
    request.model = deployment_in(exchange.url) or request.model
    request.geo = request.geo or region_of(exchange.url)
    metering.add_headers(request, exchange.request_headers)
    request.path_start = bare_path(exchange.url).partition("://")[2].partition("/")[2].partition("/")[0]
    return request


def _read_body(exchange: Exchange, read: Callable[[bytes, str, Skipped], Request]) -> Request:
    skipped = Skipped()
    try:
        request = read(
            decoded(exchange.request_body, exchange.request_headers, exchange.compressed), exchange.url, skipped
        )
        if not skipped:
            return request
    except (NotAnObject, OverLimit, RecursionError):
        # The URL may still name the model.
        request = read(b"{}", exchange.url, skipped)
        request.body, request.size = exchange.request_body, len(exchange.request_body)
        request.usage_asked = False
    request.readable, request.plain, request.hidden_tools = False, False, True
    return request


def read_reply(exchange: Exchange, request: Request) -> Reply:
    """Never raises, whatever the bytes."""
    if exchange.route is None:
        return Reply(outcome="ungraded", ungraded_reason="its path is not one that generates text")
    return reply_of(exchange, _ADAPTERS[exchange.route].reading(_dialect_of(exchange), request))


def failure_of(exchange: Exchange) -> Failure | None:
    """The failure that the status or the transport shows. One inside a 200 is in `read_reply(...).failure`."""
    return failures.failure_of(exchange, _dialect_of(exchange).marks)


def _dialect_of(exchange: Exchange) -> Dialect:
    provider = exchange.provider
    return _dialect(provider, provider not in BUILT_IN or is_official(provider, exchange.url))


@lru_cache(maxsize=256)
def _dialect(provider: Provider, on_own_host: bool) -> Dialect:
    entry = entry_of(provider)
    return replace(entry, marks=replace(entry.marks, on_own_host=on_own_host))


def build(route: Wire, prompt: Prompt, model: str, access: Access, pin: Pin | None = None) -> WireRequest:
    return _addressed(_draft(route, prompt, _target(model, access, pin)), model, access)


def build_input_count(route: Wire, prompt: Prompt, model: str, access: Access) -> WireRequest | None:
    """The provider's free count of what `build` sends. None where it has none."""
    return _count(route, prompt, _target(model, access), access)


def build_token_count(text: str, model: str, access: Access) -> WireRequest | None:
    """Anthropic's free count of `text`, as the only message of a request."""
    bare = _target(model, access)._replace(effort=None)
    return _count("anthropic_messages", Prompt(text=text, max_output_tokens=1), bare, access)


def _count(route: Wire, prompt: Prompt, target: Target, access: Access) -> WireRequest | None:
    draft = count_of(route, prompt, _draft(route, prompt, target), target) if access.entry.counts_tokens else None
    return _addressed(draft, target.model, access) if draft else None


def _target(model: str, access: Access, pin: Pin | None = None) -> Target:
    takes = parameters_of(model)
    entry = access.entry
    form: MessagesForm = "invoke" if entry.signs_as else "raw_predict" if entry.addressing == "project" else "messages"
    return Target(model, takes.effort, takes.cache_breakpoints, entry.openai_extras, pin, form)


def _draft(route: Wire, prompt: Prompt, target: Target) -> Draft:
    if (write := _ADAPTERS[route].build) is None:
        raise ValueError(f"Requests are not written for {route}.")
    return write(prompt, target)


def _addressed(draft: Draft, model: str, access: Access) -> WireRequest:
    headers = {"content-type": "application/json", **dict(draft.headers)}
    return WireRequest(url_of(access, draft.path, model), headers, to_json(draft.body))
