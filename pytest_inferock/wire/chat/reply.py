"""Reading a Chat reply. A whole reply has the shape of one chunk, with `message` for `delta`."""

from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Raw

from pytest_inferock.records.billing import Billing
from pytest_inferock.records.reply import Choice, Finish, ToolCall
from pytest_inferock.records.request import Request
from pytest_inferock.wire.dialect import Dialect
from pytest_inferock.wire.error_body import WireError, as_error
from pytest_inferock.wire.openai_usage import ChatUsage, billing_of
from pytest_inferock.wire.reading import Reading, arguments_text, choice_index, set_finish
from pytest_inferock.wire.routing import Hosted
from pytest_inferock.wire.shapes import Count, Shape, parse

_FINISHES: dict[str, Finish] = {
    "stop": "stop",
    "eos": "stop",
    "tool_calls": "stop",
    "function_call": "stop",
    "length": "length",
    "content_filter": "refusal",
    "error": "error",
}
# An upstream's own words for a cut, in lower case. OpenRouter can report half a tool call as "tool_calls".
_NATIVE_CUTS: dict[str, Finish] = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), "length"),
    **dict.fromkeys(("model_length", "model_context_window_exceeded"), "context_window"),
}


class _Function(Shape):
    name: str | None = None
    arguments: str | None = None
    # A custom tool's.
    input: str | None = None


class _ToolCall(Shape):
    index: Count | None = None
    id: str | None = None
    function: _Function | None = None
    custom: _Function | None = None


class _Part(Shape):
    type: str | None = None
    text: str | None = None


class _Message(Shape):
    content: list[_Part] | str | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None
    audio: Any = None
    images: list[Raw] | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    reasoning_details: list[Raw] | None = None


class _Choice(Shape):
    index: Count | None = None
    message: _Message | None = None
    delta: _Message | None = None
    finish_reason: str | None = None
    # Of any type, so that an odd one cannot make the choice unreadable.
    native_finish_reason: Any = None
    error: WireError | str | None = None


class _Groq(Shape):
    usage: ChatUsage | None = None


class _Chunk(Hosted):
    x_groq: _Groq | None = None
    id: str | None = None
    model: str | None = None
    created: float | None = None
    service_tier: str | None = None
    choices: list[_Choice] | None = None
    usage: ChatUsage | None = None
    error: WireError | str | None = None


class _GrowingCall:
    def __init__(self, call_id: str | None) -> None:
        self.id = call_id
        self.name = ""
        self.arguments: list[str] = []
        self.freeform = False

    def is_followed_by(self, call_id: str | None, function: _Function) -> bool:
        """Some hosts give every call the same index, or none. Gemini's may have no id either, and come whole."""
        if not function.name:
            return False
        if call_id and self.id:
            return call_id != self.id
        return "".join(self.arguments[-1:]).endswith("}") and (function.arguments or "").startswith("{")

    def add(self, function: _Function) -> None:
        # Some hosts send the name in pieces, and others repeat it whole in every chunk.
        if function.name and function.name != self.name:
            self.name += function.name
        self.arguments.append(function.arguments or function.input or "")

    def done(self) -> ToolCall:
        arguments = "".join(self.arguments)
        return ToolCall(self.name, arguments if self.freeform else arguments_text(arguments))


class _GrowingChoice:
    def __init__(self) -> None:
        self.choice = Choice()
        self.reason: str | None = None
        self.native_reason = ""
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[_GrowingCall] = []
        self._open_calls: dict[int | None, _GrowingCall] = {}

    def add(self, message: _Message, *, whole: bool) -> None:
        if isinstance(message.content, str):
            self._text.append(message.content)
        elif message.content:
            self._text += [part.text or "" for part in message.content if part.type == "text"]
            self.choice.opaque |= any(part.type != "text" for part in message.content)
        if message.refusal:
            self._refusal.append(message.refusal)
        if message.tool_calls:
            for call in message.tool_calls:
                self._add_call(call, whole)
        elif message.function_call and (message.function_call.name or message.function_call.arguments):
            self._add_call(_ToolCall(function=message.function_call), whole)
        if message.audio or message.images:
            self.choice.media = True
        if message.reasoning or message.reasoning_content or message.reasoning_details:
            self.choice.reasoned = True
            if isinstance(words := message.reasoning or message.reasoning_content, str):
                self._reasoning.append(words)

    def _add_call(self, piece: _ToolCall, whole: bool) -> None:
        call = self._open_calls.get(piece.index)
        function = piece.function or piece.custom
        if call is None or whole or (function and call.is_followed_by(piece.id, function)):
            call = self._open_calls[piece.index] = _GrowingCall(piece.id)
            self._calls.append(call)
        call.freeform |= piece.custom is not None
        if function:
            call.add(function)

    def done(self) -> Choice:
        choice = self.choice
        choice.text = choice.answer = "".join(self._text)
        choice.reasoning = "".join(self._reasoning)
        choice.refusal = "".join(self._refusal) or None
        choice.tool_calls = tuple(call.done() for call in self._calls if call.arguments)
        # A call with neither a function nor a custom tool is of a kind that we do not know.
        choice.opaque |= len(choice.tool_calls) < len(self._calls)
        if self.native_reason in _NATIVE_CUTS and self.reason not in ("content_filter", "error"):
            return set_finish(choice, self.native_reason, _NATIVE_CUTS)
        return set_finish(choice, self.reason, _FINISHES)


class ChatReading(Reading):
    def __init__(self, dialect: Dialect, request: Request) -> None:
        super().__init__(dialect, request)
        self._choices: defaultdict[int, _GrowingChoice] = defaultdict(_GrowingChoice)
        self._usage: ChatUsage | None = None
        self._tier: str | None = None

    def take_body(self, body: bytes) -> None:
        self._take(parse(body, _Chunk, self.skipped), whole=True)

    def take_event(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.ended = self.recognised = True
        else:
            self._take(parse(data, _Chunk, self.skipped), whole=False)

    def _take(self, chunk: _Chunk, *, whole: bool) -> None:
        self.response_id = self.response_id or chunk.id
        self.created = self.created or chunk.created
        self.model = chunk.model or self.model
        self._tier = chunk.service_tier or self._tier
        self._usage = chunk.usage or (chunk.x_groq.usage if chunk.x_groq else None) or self._usage
        if chunk.provider or chunk.openrouter_metadata:
            self.served_host = chunk.served_host
        if chunk.error:
            self.error = self.error or as_error(chunk.error)
        if chunk.choices is not None or chunk.usage:
            self.recognised = True
        for position, choice in enumerate(chunk.choices or ()):
            growing = self._choices[choice_index(None if whole else choice.index, position)]
            # Perplexity sends both.
            if message := (choice.message if whole else None) or choice.delta or choice.message:
                growing.add(message, whole=whole)
            elif whole:
                growing.choice.opaque = True
            growing.reason = choice.finish_reason or growing.reason
            if choice.native_finish_reason:
                growing.native_reason = str(choice.native_finish_reason).lower()
            if choice.error or choice.finish_reason == "error":
                self.error = self.error or as_error(choice.error) or WireError(message="the finish reason is 'error'")

    def nothing_is_missing(self) -> bool:
        finished = sum(choice.reason is not None for choice in self._choices.values())
        return finished >= self.request.choices and (self._usage is not None or not self.request.usage_asked)

    def usage_is_partial(self) -> bool:
        return self._usage is not None and self._usage.partial

    def choices(self) -> list[Choice]:
        choices = [self._choices[index].done() for index in sorted(self._choices)]
        tools = self._usage and self._usage.server_tool_use_details
        for choice in choices:
            choice.unseen_tool_use = bool(tools and (tools.tool_calls_executed or tools.web_search_requests))
        return choices

    def billing(self) -> Billing | None:
        searches = int(self.dialect.searches_unreported and "web_search" in self.request.server_tools)
        billing = billing_of(self._usage, tier=self._tier, cache_ttl=self.request.cache_ttl, web_searches=searches)
        return self._with_reasoning(billing) if billing and billing.parts else billing

    def _with_reasoning(self, billing: Billing) -> Billing:
        """Where a host leaves reasoning out of the output count."""
        part, outside = billing.parts[0], 0
        if self.dialect.reasoning_only_in_total:
            outside = (billing.stated_total or 0) - part.input - part.output
        elif (self.request.model or "").startswith(self.dialect.reasoning_outside):
            outside = part.reasoning or 0
        if outside <= 0:
            return billing
        part = msgspec.structs.replace(part, output=part.output + outside, reasoning=outside)
        return msgspec.structs.replace(billing, parts=(part,), stated_total=part.input + part.output)
