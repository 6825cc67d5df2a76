"""Reading a Messages reply. A stream is folded into the message that it describes."""

from collections import defaultdict

from msgspec import Raw, field

from pytest_inferock.records.billing import Billing
from pytest_inferock.records.reply import Choice, Citation, Finish, ToolCall
from pytest_inferock.records.request import Request
from pytest_inferock.wire.bedrock.metering import GUARDRAIL_ACTION, GUARDRAIL_FEE, intervened
from pytest_inferock.wire.dialect import Dialect
from pytest_inferock.wire.error_body import WireError, as_error
from pytest_inferock.wire.messages.usage import Usage
from pytest_inferock.wire.reading import Reading, arguments_text, set_finish
from pytest_inferock.wire.routing import Hosted
from pytest_inferock.wire.shapes import ABSENT, Count, Shape, json_text, parse

_FINISHES: dict[str, Finish] = {
    "end_turn": "stop",
    "tool_use": "stop",
    "stop_sequence": "stop_sequence",
    "max_tokens": "length",
    "model_context_window_exceeded": "context_window",
    "refusal": "refusal",
    "pause_turn": "paused",
    "compaction": "paused",
    "server_timeout": "paused",
    "schema_enforcement_failed": "bad_output",
}
_KNOWN_DELTAS = ("thinking_delta", "signature_delta", "compaction_delta")


class _Citation(Shape):
    document_index: Count | None = None
    cited_text: str | None = None


class _Model(Shape):
    model: str | None = None


class _Block(Shape):
    type: str | None = None
    text: str | None = None
    citations: list[_Citation] | None = None
    name: str | None = None
    input: Raw = ABSENT
    # The fallback model that takes over.
    to: _Model | None = None


class _StopDetails(Shape):
    category: str | None = None
    explanation: str | None = None


class _Message(Hosted):
    id: str | None = None
    model: str | None = None
    content: list[_Block] | None = None
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None
    usage: Usage | None = None
    error: WireError | str | None = None
    guardrail: str | None = field(default=None, name=GUARDRAIL_ACTION)


class _Delta(Shape):
    type: str | None = None
    text: str | None = None
    partial_json: str | None = None
    citation: _Citation | None = None
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None


class _Event(Shape):
    type: str | None = None
    index: Count | None = None
    message: _Message | None = None
    content_block: _Block | None = None
    delta: _Delta | None = None
    usage: Usage | None = None
    error: WireError | str | None = None
    guardrail: str | None = field(default=None, name=GUARDRAIL_ACTION)


class MessagesReading(Reading):
    def __init__(self, dialect: Dialect, request: Request) -> None:
        super().__init__(dialect, request)
        self._blocks: dict[int | None, _Block] = {}
        # Of each block's text or tool input.
        self._pieces: defaultdict[int | None, list[str]] = defaultdict(list)
        self._stop = _Delta()
        self._usage = Usage()
        self._final_usage = False
        self._unknown_delta = False
        self._guarded = False

    def take_body(self, body: bytes) -> None:
        message = parse(body, _Message, self.skipped)
        self._take_message(message)
        self._final_usage = self._usage.output_tokens is not None
        self._guarded = intervened(message.guardrail)
        self.recognised = message.content is not None or message.stop_reason is not None or self._guarded

    def _take_message(self, message: _Message) -> None:
        self.response_id, self.model, self.served_host = message.id, message.model, message.served_host
        self.error = self.error or as_error(message.error)
        self._blocks.update(enumerate(message.content or ()))
        self._stop = _Delta(stop_reason=message.stop_reason, stop_details=message.stop_details)
        self._usage = message.usage or Usage()

    def take_event(self, data: bytes) -> None:
        event = parse(data, _Event, self.skipped)
        self._guarded |= intervened(event.guardrail)
        if event.type == "content_block_delta" and event.delta:
            self._take_delta(event.index, event.delta)
        elif event.type == "content_block_start" and event.content_block:
            self._blocks[event.index] = event.content_block
            if event.content_block.to:
                self.model = event.content_block.to.model or self.model
        elif event.type == "message_start" and event.message:
            self._take_message(event.message)
        elif event.type == "message_delta":
            if event.delta and event.delta.stop_reason:
                self._stop = event.delta
            if event.usage:
                self._usage.update(event.usage)
                self._final_usage |= event.usage.output_tokens is not None
        elif event.type == "message_stop":
            self.ended = True
        elif event.type == "error" or as_error(event.error):
            self.error = self.error or as_error(event.error) or WireError()
        elif event.type != "ping":
            return
        self.recognised = True

    def _take_delta(self, index: int | None, delta: _Delta) -> None:
        if delta.text is not None:
            self._pieces[index].append(delta.text)
            if index not in self._blocks:
                self._blocks[index] = _Block("text")
        elif delta.partial_json is not None:
            self._pieces[index].append(delta.partial_json)
        elif delta.citation and (block := self._blocks.get(index)):
            block.citations = block.citations or []
            block.citations.append(delta.citation)
        elif delta.type not in _KNOWN_DELTAS:
            self._unknown_delta = True

    def nothing_is_missing(self) -> bool:
        return self._guarded

    def usage_is_partial(self) -> bool:
        return not self._final_usage or self._usage.input_tokens is None

    def choices(self) -> list[Choice]:
        choice = Choice(opaque=self._unknown_delta)
        texts: list[str] = []
        calls: list[ToolCall] = []
        answer_start = 0
        for index, block in self._blocks.items():
            kind, streamed = block.type or "", "".join(self._pieces.get(index, ()))
            if kind == "text":
                texts.append((block.text or "") + streamed)
            elif kind == "tool_use":
                calls.append(ToolCall(block.name or "", arguments_text(streamed or json_text(block.input))))
            elif kind in ("thinking", "redacted_thinking"):
                choice.reasoned = True
            elif kind.endswith(("_tool_use", "_tool_result", "compaction")):
                choice.builtin_tool_use, answer_start = True, len(texts)
            else:
                choice.opaque = True
                if kind == "fallback":
                    # The model that declined may have stopped in the middle of a call.
                    calls.clear()
        choice.text, choice.answer = "".join(texts), "".join(texts[answer_start:])
        choice.tool_calls, choice.citations = tuple(calls), self._citations()
        if self._stop.stop_reason == "refusal" and (details := self._stop.stop_details):
            choice.refusal, choice.refusal_category = details.explanation, details.category
        set_finish(choice, self._stop.stop_reason, _FINISHES)
        if self._guarded:
            choice.finish, choice.refusal = "customer", None
        return [choice]

    def _citations(self) -> tuple[Citation, ...]:
        blocks = self._blocks.values()
        # A page fetched during the reply is a document too, and we cannot tell its number.
        fetched = any(block.type == "web_fetch_tool_result" for block in blocks)
        if fetched or not (self.request.documents or self.request.plain):
            return ()
        return tuple(
            Citation(citation.document_index, citation.cited_text)
            for block in blocks
            for citation in block.citations or ()
            if citation.document_index is not None and citation.cited_text
        )

    def billing(self) -> Billing | None:
        ran_code = any("code_execution" in (block.type or "") for block in self._blocks.values())
        return self._usage.billing(
            self.request.cache_ttl, ("code_execution",) * ran_code + GUARDRAIL_FEE * self._guarded
        )
