"""Reading a Responses reply. A stream's last event repeats the whole response."""

from collections import Counter
from typing import Any

import msgspec
from msgspec import Raw

from pytest_inferock.records.billing import Billing, Metered
from pytest_inferock.records.reply import Choice, Finish, ToolCall
from pytest_inferock.records.request import Request
from pytest_inferock.wire.dialect import Dialect
from pytest_inferock.wire.error_body import WireError, as_error
from pytest_inferock.wire.openai_usage import Usage, billing_of, metered
from pytest_inferock.wire.reading import Reading, arguments_text, set_finish
from pytest_inferock.wire.responses.request import DeclaredTool, image_model
from pytest_inferock.wire.routing import Hosted
from pytest_inferock.wire.shapes import ABSENT, Count, Shape, given, json_text, parse

# By the reason for an incomplete response, the code of a failed one, or else the status.
_FINISHES: dict[str, Finish] = {
    "completed": "stop",
    "max_output_tokens": "length",
    "max_tokens": "length",
    "content_filter": "refusal",
    "bio_policy": "refusal",
    "misalignment_policy_violation": "refusal",
    "max_messages": "paused",
    "steered": "paused",
    "reasoning_deadline_exceeded": "paused",
    "failed": "error",
}
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")
_TOOL_ITEM_ENDINGS = ("_call", "_output", "_approval_request", "program", "compaction")
_PAID_ITEMS = ("code_interpreter_call", "image_generation_call", "shell_call_output")


class _Part(Shape):
    type: str | None = None
    text: str | None = None
    refusal: str | None = None
    annotations: list[Raw] | None = None


class _Action(Shape):
    type: str | None = None


class _Item(Shape):
    type: str | None = None
    phase: str | None = None
    content: list[_Part] | None = None
    name: str | None = None
    namespace: str | None = None
    # A string on a function call, and an object on a tool search.
    arguments: Raw = ABSENT
    input: str | None = None
    action: _Action | str | None = None
    result: Raw = ABSENT
    tools: list[DeclaredTool] | None = None


class _Incomplete(Shape):
    reason: str | None = None


class _Searches(Shape):
    num_requests: Count | None = None


class _ToolUsage(Shape):
    web_search: _Searches | None = None
    image_gen: Usage | None = None


class _Response(Hosted):
    id: str | None = None
    model: str | None = None
    created_at: float | None = None
    status: str | None = None
    service_tier: str | None = None
    output: list[_Item] | None = None
    incomplete_details: _Incomplete | None = None
    error: WireError | str | None = None
    usage: Usage | None = None
    tool_usage: _ToolUsage | None = None
    # As declared, with the defaults filled in. Read only when the image tool ran.
    tools: Raw = ABSENT


class _Event(Shape):
    type: str | None = None
    delta: Any = None
    item: _Item | None = None
    response: _Response | None = None
    # An error event has these itself, or inside `error`.
    code: Any = None
    message: Any = None
    error: WireError | str | None = None


class ResponsesReading(Reading):
    def __init__(self, dialect: Dialect, request: Request) -> None:
        super().__init__(dialect, request)
        self._response = _Response()
        self._finished_items: list[_Item] = []
        self._unfinished_text: list[str] = []
        self._refusal_code: str | None = None

    def take_body(self, body: bytes) -> None:
        response = parse(body, _Response, self.skipped)
        self.queued = response.status in ("queued", "in_progress")
        self.recognised = response.output is not None or self.queued or response.usage is not None
        self._take_response(response)

    def take_event(self, data: bytes) -> None:
        event = parse(data, _Event, self.skipped)
        kind = event.type or ""
        if kind == "response.output_text.delta" and isinstance(event.delta, str):
            self._unfinished_text.append(event.delta)
        elif kind == "response.output_item.done" and event.item:
            self._finished_items.append(event.item)
            self._unfinished_text.clear()
        elif kind in _LAST_EVENTS:
            self.ended = True
            response = event.response or self._response
            if response.status in (None, "queued", "in_progress"):
                response.status = kind.removeprefix("response.")
            self._take_response(response)
        elif event.response:
            self._take_response(event.response)
        elif kind in ("error", "response.error") or as_error(event.error):
            self._take_error(as_error(event.error) or WireError(str(event.message or ""), code=str(event.code or "")))
        self.recognised |= kind.startswith("response.")

    def _take_response(self, response: _Response) -> None:
        self._response = response
        self.response_id = response.id or self.response_id
        self.model = response.model or self.model
        self.created = response.created_at or self.created
        self.served_host = response.served_host or self.served_host
        self.cancelled = response.status == "cancelled"
        if error := as_error(response.error):
            self._take_error(error)
        elif response.status == "failed" and not self._refusal_code:
            self._take_error(WireError(message="the response's status is 'failed'"))

    def _take_error(self, error: WireError) -> None:
        if _FINISHES.get(str(error.code)) == "refusal":
            self._refusal_code, self.recognised = str(error.code), True
        else:
            self.error = self.error or error

    def nothing_is_missing(self) -> bool:
        return self._refusal_code is not None

    def usage_is_partial(self) -> bool:
        return self._response.usage is not None and self._response.usage.partial

    def _items(self) -> list[_Item]:
        if self._response.output:
            return self._response.output
        unfinished = _Item("message", content=[_Part("output_text", "".join(self._unfinished_text))])
        return [*self._finished_items, unfinished] if self._unfinished_text else self._finished_items

    def choices(self) -> list[Choice]:
        choice, response, items = Choice(), self._response, self._items()
        texts, calls = [], []
        for item in items:
            kind = item.type or ""
            if kind == "message":
                texts.append(_take_message(choice, item))
            elif kind in ("function_call", "custom_tool_call"):
                calls.append(item)
            elif kind == "reasoning":
                choice.reasoned = True
            elif kind.endswith(_TOOL_ITEM_ENDINGS):
                choice.builtin_tool_use = True
                choice.media |= kind == "image_generation_call" and given(item.result)
            elif kind != "mcp_list_tools":
                choice.opaque = True
        choice.text = "".join(texts)
        self._take_calls(choice, calls, items)
        reason = self._refusal_code or (response.incomplete_details or _Incomplete()).reason or response.status
        return [set_finish(choice, None if reason in ("queued", "in_progress") else reason, _FINISHES)]

    def _take_calls(self, choice: Choice, calls: list[_Item], items: list[_Item]) -> None:
        if not calls:
            return
        declared = self.request.tools
        in_full = {key.rpartition(".")[2]: key for key in declared} | {key: key for key in declared}
        added = {inner.name for item in items for tool in item.tools or () for inner in tool.tools or (tool,)}
        taken = []
        for call in calls:
            name = call.name or ""
            # A deferred tool comes back in a namespace that the request never named.
            key = in_full.get(f"{call.namespace}.{name}") or in_full.get(name)
            if key is None and name in added:
                choice.builtin_tool_use = True
            elif call.type == "custom_tool_call":
                taken.append(ToolCall(key or name, call.input or ""))
            else:
                taken.append(ToolCall(key or name, arguments_text(_as_text(call.arguments))))
        choice.tool_calls = tuple(taken)

    def billing(self) -> Billing | None:
        response, items = self._response, self._items()
        kinds = Counter(item.type for item in items)
        reported = (response.tool_usage and response.tool_usage.web_search) or _Searches()
        if drawn := self._image_tool():
            del kinds["image_generation_call"]
        return billing_of(
            response.usage,
            tier=response.service_tier,
            cache_ttl=self.request.cache_ttl,
            web_searches=sum(map(_is_search, items)) if reported.num_requests is None else reported.num_requests,
            file_searches=kinds["file_search_call"],
            image_tool=drawn,
            other_fees=tuple(kind.partition("_call")[0] for kind in _PAID_ITEMS if kinds[kind]),
        )

    def _image_tool(self) -> Metered | None:
        usage = self._response.tool_usage and self._response.tool_usage.image_gen
        if not (usage and usage.output_tokens):
            return None
        try:
            echoed = image_model(msgspec.json.decode(self._response.tools, type=list[DeclaredTool]))
        except (ValueError, RecursionError):
            echoed = None
        return metered(usage, model=echoed or self.request.image_model)


def _take_message(choice: Choice, message: _Item) -> str:
    texts = []
    for part in message.content or ():
        if part.type == "refusal":
            choice.refusal = part.refusal or "refusal"
        elif part.type == "output_text":
            texts.append(part.text or "")
            # A later turn can cite an earlier one's search. The markers are billed, and taken out of the text.
            choice.unseen_tool_use |= bool(part.annotations)
        else:
            choice.opaque = True
    text = "".join(texts)
    if text and message.phase != "commentary":
        choice.answer = text
    return text


def _as_text(arguments: Raw) -> str:
    try:
        return msgspec.json.decode(arguments, type=str)
    except ValueError:
        return json_text(arguments)


def _is_search(item: _Item) -> bool:
    """Opening a page, or finding in one, carries no fee."""
    return item.type == "web_search_call" and (not isinstance(item.action, _Action) or item.action.type == "search")
