"""Reading a Converse reply. A stream is folded into the message that it describes."""

from collections import defaultdict

from msgspec import Raw

from pytest_inferock.records.billing import Billing, Metered
from pytest_inferock.records.reply import Choice, Finish, ToolCall
from pytest_inferock.records.request import Request
from pytest_inferock.wire.bedrock.metering import GUARDRAIL_FEE
from pytest_inferock.wire.bedrock.models import without_account
from pytest_inferock.wire.bedrock.request import Setting
from pytest_inferock.wire.dialect import Dialect
from pytest_inferock.wire.error_body import WireError, as_error
from pytest_inferock.wire.reading import Reading, arguments_text, set_finish
from pytest_inferock.wire.shapes import ABSENT, Count, Shape, given, json_text, parse

_GUARDED = "guardrail_intervened"
_FINISHES: dict[str, Finish] = {
    "end_turn": "stop",
    "tool_use": "stop",
    "stop_sequence": "stop_sequence",
    "max_tokens": "length",
    "model_context_window_exceeded": "context_window",
    "content_filtered": "refusal",
    "refusal": "refusal",
    "malformed_model_output": "bad_output",
    "malformed_tool_use": "bad_tool_call",
    _GUARDED: "customer",
}


class _ToolUse(Shape):
    name: str | None = None
    type: str | None = None
    input: Raw = ABSENT


class _Block(Shape, rename="camel"):
    text: str | None = None
    tool_use: _ToolUse | None = None
    tool_result: Raw = ABSENT
    reasoning_content: Raw = ABSENT
    citations_content: "_Message | None" = None
    image: Raw = ABSENT


class _Message(Shape):
    content: list[_Block] | None = None


class _Output(Shape):
    message: _Message | None = None


class _Arguments(Shape):
    input: str | None = None


class _Delta(Shape, rename="camel"):
    text: str | None = None
    tool_use: _Arguments | None = None
    tool_result: Raw = ABSENT
    reasoning_content: Raw = ABSENT
    citation: Raw = ABSENT
    image: Raw = ABSENT


class _BlockEvent(Shape, rename="camel"):
    content_block_index: Count | None = None
    start: _Block | None = None
    delta: _Delta | None = None


class _CacheWrite(Shape, rename="camel"):
    ttl: str | None = None
    input_tokens: Count | None = None


class _Usage(Shape, rename="camel"):
    # Without what was read from the cache or written to it.
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    total_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cache_write_input_tokens: Count | None = None
    cache_details: list[_CacheWrite] | None = None


class _Router(Shape, rename="camel"):
    invoked_model_id: str | None = None


class _Trace(Shape, rename="camel"):
    guardrail: Raw = ABSENT
    prompt_router: _Router | None = None


class _Reply(Shape, rename="camel"):
    """A whole reply, or the part of one that an event holds."""

    output: _Output | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None
    trace: _Trace | None = None
    service_tier: Setting | None = None
    performance_config: Setting | None = None
    error: WireError | str | None = None


class _Event(Shape, rename="camel"):
    message_start: Raw = ABSENT
    content_block_start: _BlockEvent | None = None
    content_block_delta: _BlockEvent | None = None
    message_stop: _Reply | None = None
    metadata: _Reply | None = None
    error: WireError | str | None = None


class ConverseReading(Reading):
    def __init__(self, dialect: Dialect, request: Request) -> None:
        super().__init__(dialect, request)
        self._blocks: dict[int | None, _Block] = {}
        # Of each block's text or tool input.
        self._pieces: defaultdict[int | None, list[str]] = defaultdict(list)
        self._stop: _Reply | None = None
        self._metadata: _Reply | None = None

    def take_body(self, body: bytes) -> None:
        reply = self._stop = parse(body, _Reply, self.skipped)
        self._take_metadata(reply)
        message = reply.output.message if reply.output else None
        self._blocks.update(enumerate((message or _Message()).content or ()))
        self.error = as_error(reply.error)
        self.recognised = message is not None or reply.stop_reason is not None

    def _take_metadata(self, metadata: _Reply) -> None:
        self._metadata = metadata
        if metadata.trace and (router := metadata.trace.prompt_router):
            self.model = without_account(router.invoked_model_id or "")

    def take_event(self, data: bytes) -> None:
        event = parse(data, _Event, self.skipped)
        if (change := event.content_block_delta) and (delta := change.delta):
            self._take_delta(change.content_block_index, delta)
        elif (change := event.content_block_start) and change.start and change.start != _Block():
            self._blocks[change.content_block_index] = change.start
        elif event.metadata:
            self._take_metadata(event.metadata)
        self._stop = event.message_stop or self._stop
        self.error = self.error or as_error(event.error)
        self.recognised |= event != _Event()
        # The usage comes after messageStop, so a stream is whole only with both.
        self.ended = bool(self._stop and self._metadata)

    def _take_delta(self, index: int | None, delta: _Delta) -> None:
        # Only tool calls, their results and images are announced by a start.
        if index not in self._blocks:
            self._blocks[index] = _Block(tool_result=delta.tool_result, image=delta.image)
        block = self._blocks[index]
        if delta.tool_use:
            self._pieces[index].append(delta.tool_use.input or "")
        elif delta.text is not None or given(delta.citation):
            block.text = ""
            self._pieces[index].append(delta.text or "")
        elif given(delta.reasoning_content):
            block.reasoning_content = delta.reasoning_content

    @property
    def _guarded(self) -> bool:
        return self._stop is not None and self._stop.stop_reason == _GUARDED

    def nothing_is_missing(self) -> bool:
        return self._guarded

    def choices(self) -> list[Choice]:
        choice = Choice()
        texts: list[str] = []
        calls: list[ToolCall] = []
        answer_start = 0
        for index, block in self._blocks.items():
            streamed, use = "".join(self._pieces.get(index, ())), block.tool_use
            choice.reasoned |= given(block.reasoning_content)
            choice.media |= given(block.image)
            choice.opaque |= block == _Block()
            if given(block.tool_result) or (use and use.type == "server_tool_use"):
                choice.builtin_tool_use, answer_start = True, len(texts)
            elif use:
                calls.append(ToolCall(use.name or "", arguments_text(streamed or json_text(use.input))))
            elif block.text is not None:
                texts.append(block.text + streamed)
            elif block.citations_content:
                texts += [part.text or "" for part in block.citations_content.content or ()]
        choice.text, choice.answer, choice.tool_calls = "".join(texts), "".join(texts[answer_start:]), tuple(calls)
        return [set_finish(choice, (self._stop or _Reply()).stop_reason, _FINISHES)]

    def usage_is_partial(self) -> bool:
        usage = (self._metadata or _Reply()).usage or _Usage()
        return usage.input_tokens is None or usage.output_tokens is None

    def billing(self) -> Billing | None:
        metadata = self._metadata or _Reply()
        usage = metadata.usage or _Usage()
        if usage.input_tokens is None and usage.output_tokens is None:
            return None
        read, written = usage.cache_read_input_tokens or 0, usage.cache_write_input_tokens or 0
        writes = usage.cache_details or [_CacheWrite(self.request.cache_ttl, written)]
        metered = Metered(
            input=(usage.input_tokens or 0) + read + written,
            cache_read=read,
            cache_write=written,
            cache_write_1h=sum(write.input_tokens or 0 for write in writes if write.ttl == "1h"),
            output=usage.output_tokens or 0,
        )
        ran = [use for block in self._blocks.values() if (use := block.tool_use) and use.type == "server_tool_use"]
        guardrail = self._guarded or given((metadata.trace or _Trace()).guardrail)
        return Billing(
            parts=(metered,),
            stated_total=usage.total_tokens,
            tier=(metadata.service_tier or Setting()).type,
            speed=(metadata.performance_config or Setting()).latency,
            other_fees=("system_tool",) * bool(ran) + GUARDRAIL_FEE * guardrail,
        )
