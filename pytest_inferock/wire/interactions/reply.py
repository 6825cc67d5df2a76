"""Reading an interaction. A stream sends its steps piece by piece, and then the interaction without them."""

import json
from collections import defaultdict

import msgspec
from msgspec import Raw

from pytest_inferock.records.billing import Billing, Metered
from pytest_inferock.records.output_limit import falls_short
from pytest_inferock.records.reply import Choice, Finish, ToolCall
from pytest_inferock.records.request import Request
from pytest_inferock.wire.dialect import Dialect
from pytest_inferock.wire.error_body import WireError, as_error
from pytest_inferock.wire.interactions.request import MEDIA
from pytest_inferock.wire.reading import Reading, arguments_text, set_finish
from pytest_inferock.wire.shapes import ABSENT, Count, Shape, given, json_text, listed, parse

# What generateContent gives as a finish reason comes here as an error's code.
_CAUSES: dict[str, Finish] = {
    **dict.fromkeys(("safety", "recitation", "language", "prohibited_content", "spii", "blocklist"), "refusal"),
    **dict.fromkeys(("image_safety", "image_prohibited_content", "image_recitation", "content_blocked"), "refusal"),
    **dict.fromkeys(("malformed_function_call", "malformed_tool_call", "unexpected_tool_call"), "bad_tool_call"),
    "missing_thought_signature": "customer",
}
_FINISHES: dict[str, Finish] = {
    **_CAUSES,
    "completed": "stop",
    "requires_action": "stop",
    "incomplete": "length",
    "requires_continuation": "paused",
    "budget_exceeded": "customer",
    "failed": "error",
}
_RUNNING = (None, "queued", "in_progress")
# A step's error has a gRPC code. These are the ones that the caller brings about.
_HTTP_STATUS: dict[int | str | None, int] = {3: 400, 5: 404, 7: 403, 8: 429, 9: 400, 11: 400, 16: 401}


class _Item(Shape):
    """A step, a piece of its content, or a delta."""

    type: str | None = None
    text: str | None = None
    name: str | None = None
    arguments: Raw = ABSENT
    content: "list[_Item] | _Item | None" = None
    error: WireError | None = None


class _Modality(Shape):
    modality: str | None = None
    tokens: Count | None = None


class _Grounding(Shape):
    type: str | None = None
    count: Count | None = None


class _Usage(Shape):
    total_input_tokens: Count | None = None
    total_cached_tokens: Count | None = None
    total_tool_use_tokens: Count | None = None
    total_output_tokens: Count | None = None
    total_thought_tokens: Count | None = None
    input_tokens_by_modality: list[_Modality] | None = None
    cached_tokens_by_modality: list[_Modality] | None = None
    output_tokens_by_modality: list[_Modality] | None = None
    grounding_tool_count: list[_Grounding] | None = None

    def metered(self) -> Metered:
        lists = (self.input_tokens_by_modality, self.cached_tokens_by_modality, self.output_tokens_by_modality)
        sent, cached, made = ({entry.modality: entry.tokens or 0 for entry in entries or ()} for entries in lists)
        thoughts = self.total_thought_tokens or 0
        return Metered(
            input=(self.total_input_tokens or 0) + (self.total_tool_use_tokens or 0),
            cache_read=self.total_cached_tokens or 0,
            output=(self.total_output_tokens or 0) + thoughts,
            reasoning=thoughts,
            input_audio=sent.get("audio", 0),
            input_image=sent.get("image", 0),
            input_video=sent.get("video", 0),
            cache_audio_read=cached.get("audio", 0),
            output_audio=made.get("audio", 0),
            output_image=made.get("image", 0),
        )


class _Interaction(Shape):
    id: str | None = None
    model: str | None = None
    status: str | None = None
    created: str | None = None
    service_tier: str | None = None
    steps: list[_Item] | None = None
    # The API's first revision has these in place of steps.
    outputs: list[_Item] | None = None
    usage: _Usage | None = None
    errors: list[WireError] | None = None
    error: WireError | str | None = None


class _Metadata(Shape, rename={"usage": "total_usage"}):
    usage: _Usage | None = None


class _Event(_Interaction):
    event_type: str | None = None
    interaction: _Interaction | None = None
    index: Count | None = None
    step: _Item | None = None
    # The first revision's step.
    content: _Item | None = None
    delta: _Item | None = None
    metadata: _Metadata | None = None


class InteractionsReading(Reading):
    def __init__(self, dialect: Dialect, request: Request) -> None:
        super().__init__(dialect, request)
        # Each step, and then its deltas.
        self._steps: defaultdict[int, list[_Item]] = defaultdict(list)
        self._status: str | None = None
        self._cause: str | None = None
        self._tier: str | None = None
        self._usage: _Usage | None = None

    def take_body(self, body: bytes) -> None:
        self._take(parse(body, _Interaction, self.skipped))
        self.queued = self._status in ("queued", "in_progress")

    def take_event(self, data: bytes) -> None:
        event = parse(data, _Event, self.skipped)
        self.recognised |= bool(event.event_type)
        self.ended = event.event_type in ("interaction.completed", "interaction.complete")
        self._usage = (event.metadata and event.metadata.usage) or self._usage
        self._take(event.interaction or event)
        if item := event.step or event.content or event.delta:
            self._steps[event.index or 0].append(item)
            self._take_error(item.error)

    def _take(self, interaction: _Interaction) -> None:
        self.response_id = self.response_id or interaction.id
        self.model = interaction.model.removeprefix("models/") if interaction.model else self.model
        self._status, self._tier = interaction.status or self._status, interaction.service_tier or self._tier
        self._usage = interaction.usage or self._usage
        steps = interaction.steps or interaction.outputs or []
        self.recognised |= bool(steps or (interaction.status and (interaction.id or interaction.usage)))
        self.cancelled = self._status == "cancelled"
        self.created = interaction.created or self.created
        if steps:
            self._steps = defaultdict(list, {index: [step] for index, step in enumerate(steps)})
        # On an interaction that did not fail, `errors` are diagnostics.
        errors = interaction.errors if self._status == "failed" else None
        for error in (as_error(interaction.error), *(errors or ()), *(step.error for step in steps)):
            self._take_error(error)
        if self._status == "failed" and not self._cause:
            self.error = self.error or WireError()

    def _take_error(self, error: WireError | None) -> None:
        if error and error.code in _CAUSES:
            self._cause, self.error, self.recognised = str(error.code), None, True
        elif error and as_error(error) and not as_error(self.error):
            self.error = msgspec.structs.replace(error, code=_HTTP_STATUS.get(error.code, error.code))

    def nothing_is_missing(self) -> bool:
        return self._status not in _RUNNING or self._cause is not None

    def usage_is_partial(self) -> bool:
        return self._status in _RUNNING or (self._usage is not None and self._usage.total_input_tokens is None)

    def choices(self) -> list[Choice]:
        choice = _choice_of([self._steps[index] for index in sorted(self._steps)])
        choice.unseen_tool_use = bool(self._usage and self._usage.grounding_tool_count)
        set_finish(choice, self._cause or self._status, _FINISHES)
        # "incomplete" gives no cause, so far short of the limit it is no evidence that the limit was misapplied.
        limit, output = self.request.max_output_tokens, self._usage.metered().output if self._usage else None
        if choice.finish == "length" and limit and output is not None and falls_short(output, limit):
            choice.finish = "unknown"
        return [choice]

    def billing(self) -> Billing | None:
        if self.queued or self._usage is None or (metered := self._usage.metered()) == _Usage().metered():
            return None
        uses = {use.type or "grounding": use.count or 0 for use in self._usage.grounding_tool_count or ()}
        searches = uses.pop("google_search", None)
        if searches is None and any(step[0].type == "google_search_call" for step in self._steps.values()):
            uses["google_search"] = 1
        fees = tuple(kind for kind in ("google_search", "google_maps", "retrieval") if uses.get(kind))
        # Its total includes "other internal tokens", so it need not be the sum.
        return Billing(parts=(metered,), tier=self._tier, web_searches=max(searches or 0, 0), other_fees=fees)


def _choice_of(steps: list[list[_Item]]) -> Choice:
    choice = Choice()
    for step, *deltas in steps:
        kind = step.type or ""
        if kind in ("user_input", "system_input"):
            # The reply is what follows the input that it repeats.
            choice = Choice()
        elif kind.startswith("thought"):
            choice.reasoned = True
        elif kind == "function_call" and (name := next((item.name for item in (step, *deltas) if item.name), None)):
            choice.tool_calls += (ToolCall(name, _arguments([step, *deltas])),)
        elif kind.endswith(("_call", "_result")):
            choice.builtin_tool_use, choice.answer = True, ""
            if kind == "function_result":
                # A call that has its result is not the caller's to run.
                choice.tool_calls = ()
        else:
            pieces = [*(listed(step.content) if kind == "model_output" else [step]), *deltas]
            text = "".join(piece.text or "" for piece in pieces)
            choice.text, choice.answer = choice.text + text, choice.answer + text
            choice.media |= any(piece.type in MEDIA for piece in pieces)
            others = {piece.type or "text" for piece in pieces}.difference(("text", *MEDIA))
            choice.opaque |= any("annotation" not in other for other in others)
    return choice


def _arguments(items: list[_Item]) -> str:
    """A step holds them as an object. In a stream that may be empty, and their text follows in pieces."""
    values = [json_text(item.arguments) for item in items if given(item.arguments)]
    pieces = [json.loads(value) for value in values if value.startswith('"')]
    return arguments_text("".join(pieces or values[-1:]).encode(errors="replace").decode())
