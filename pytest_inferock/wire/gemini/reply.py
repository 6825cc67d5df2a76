"""Reading a generateContent reply. A whole reply has the shape of one chunk."""

from collections import defaultdict

from msgspec import Raw

from pytest_inferock.records.billing import Billing, Metered
from pytest_inferock.records.reply import Choice, Finish, ToolCall
from pytest_inferock.records.request import Request
from pytest_inferock.wire.dialect import Dialect
from pytest_inferock.wire.error_body import WireError, as_error
from pytest_inferock.wire.reading import Reading, arguments_text, choice_index, set_finish
from pytest_inferock.wire.shapes import ABSENT, Count, Shape, given, json_text, parse

_FILTERS = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "ESCALATION"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"),
)
_FINISHES: dict[str, Finish] = {
    "STOP": "stop",
    "MAX_TOKENS": "length",
    "CONTINUATION": "paused",
    "MALFORMED_FUNCTION_CALL": "bad_tool_call",
    "UNEXPECTED_TOOL_CALL": "bad_tool_call",
    "TOO_MANY_TOOL_CALLS": "bad_tool_call",
    "MALFORMED_RESPONSE": "bad_output",
    "MISSING_THOUGHT_SIGNATURE": "customer",
    "PUP_LIMITED_DISABLED": "customer",
    # The caller's own guardrail.
    "MODEL_ARMOR": "customer",
    "OTHER": "other",
    "IMAGE_OTHER": "other",
    "NO_IMAGE": "other",
    **dict.fromkeys(_FILTERS, "refusal"),
}
# Protobuf's word for a field that is not set.
_UNSET = ("FINISH_REASON_UNSPECIFIED", "BLOCKED_REASON_UNSPECIFIED", "BLOCK_REASON_UNSPECIFIED", "", None)
# Google's Cloud clients ask for enums as numbers. Later numbers differ between its two APIs.
_NUMBERED_FINISHES = ("", "STOP", "MAX_TOKENS", "SAFETY", "RECITATION", "OTHER")
_MODALITIES = ("", "TEXT", "IMAGE", "VIDEO", "AUDIO")
_TRAFFIC_TYPES = ("", "ON_DEMAND", "PROVISIONED_THROUGHPUT")


def _named(value: int | str | None, names: tuple[str, ...]) -> str | None:
    return value if not isinstance(value, int) else names[value] if 0 <= value < len(names) else str(value)


class _Camel(Shape, rename="camel"):
    pass


class _FunctionCall(_Camel):
    name: str | None = None
    args: Raw = ABSENT
    partial_args: Raw = ABSENT
    will_continue: bool | None = None


class _Queries(_Camel):
    queries: list[str] | None = None


class _ServerCall(_Camel):
    tool_type: str | None = None
    args: _Queries | None = None


class _Part(_Camel):
    text: str | None = None
    thought: bool | None = None
    thought_signature: Raw = ABSENT
    function_call: _FunctionCall | None = None
    inline_data: _Camel | None = None
    file_data: _Camel | None = None
    tool_call: _ServerCall | None = None
    tool_response: _Camel | None = None
    executable_code: _Camel | None = None
    code_execution_result: _Camel | None = None


class _Content(_Camel):
    parts: list[_Part] | None = None


class _Grounding(_Camel):
    web_search_queries: list[str] | None = None


class _Candidate(_Camel):
    index: Count | None = None
    content: _Content | None = None
    finish_reason: int | str | None = None
    grounding_metadata: _Grounding | None = None


class _Feedback(_Camel):
    block_reason: str | None = None


class _Modality(_Camel):
    modality: int | str | None = None
    token_count: Count | None = None


class _Usage(_Camel):
    prompt_token_count: Count | None = None
    cached_content_token_count: Count | None = None
    tool_use_prompt_token_count: Count | None = None
    candidates_token_count: Count | None = None
    thoughts_token_count: Count | None = None
    total_token_count: Count | None = None
    prompt_tokens_details: list[_Modality] | None = None
    cache_tokens_details: list[_Modality] | None = None
    candidates_tokens_details: list[_Modality] | None = None
    service_tier: str | None = None
    traffic_type: int | str | None = None

    @property
    def counted(self) -> bool:
        return (self.prompt_token_count, self.candidates_token_count, self.thoughts_token_count) != (None, None, None)

    def metered(self) -> Metered:
        sent, cached, made = (
            {_named(entry.modality, _MODALITIES): entry.token_count or 0 for entry in details or ()}
            for details in (self.prompt_tokens_details, self.cache_tokens_details, self.candidates_tokens_details)
        )
        thoughts = self.thoughts_token_count or 0
        return Metered(
            input=(self.prompt_token_count or 0) + (self.tool_use_prompt_token_count or 0),
            cache_read=self.cached_content_token_count or 0,
            output=(self.candidates_token_count or 0) + thoughts,
            reasoning=thoughts,
            input_audio=sent.get("AUDIO", 0),
            input_image=sent.get("IMAGE", 0),
            input_video=sent.get("VIDEO", 0),
            cache_audio_read=cached.get("AUDIO", 0),
            output_audio=made.get("AUDIO", 0),
            output_image=made.get("IMAGE", 0),
        )


class _Chunk(_Camel):
    response_id: str | None = None
    model_version: str | None = None
    candidates: list[_Candidate] | None = None
    prompt_feedback: _Feedback | None = None
    usage_metadata: _Usage | None = None
    error: WireError | str | None = None


class GeminiReading(Reading):
    def __init__(self, dialect: Dialect, request: Request) -> None:
        super().__init__(dialect, request)
        self._parts: defaultdict[int, list[_Part]] = defaultdict(list)
        self._reasons: dict[int, str | None] = {}
        self._blocked: str | None = None
        self._usage: _Usage | None = None
        self._queries: set[str] = set()
        self._streamed = False

    def take_event(self, data: bytes) -> None:
        self._streamed = True
        self.take_body(data)

    def take_body(self, body: bytes) -> None:
        chunk = parse(body, _Chunk, self.skipped)
        self.response_id = self.response_id or chunk.response_id
        self.model = chunk.model_version.removeprefix("models/") if chunk.model_version else self.model
        self.error = self.error or as_error(chunk.error)
        self.recognised |= chunk.candidates is not None or bool(chunk.prompt_feedback or chunk.usage_metadata)
        if chunk.usage_metadata and chunk.usage_metadata.counted:
            self._usage = chunk.usage_metadata
        if chunk.prompt_feedback and chunk.prompt_feedback.block_reason not in _UNSET:
            self._blocked = chunk.prompt_feedback.block_reason
        for position, candidate in enumerate(chunk.candidates or ()):
            index = choice_index(candidate.index, position)
            self._parts[index] += (candidate.content and candidate.content.parts) or ()
            if (reason := _named(candidate.finish_reason, _NUMBERED_FINISHES)) not in _UNSET:
                self._reasons[index] = reason
            if candidate.grounding_metadata:
                self._queries.update(candidate.grounding_metadata.web_search_queries or ())

    def nothing_is_missing(self) -> bool:
        # There is no end marker, and usage may follow the finish reason.
        return self._blocked is not None or (bool(self._parts) and self._reasons.keys() == self._parts.keys())

    def usage_is_partial(self) -> bool:
        unfinished = self._streamed and not self.nothing_is_missing()
        return unfinished or (self._usage is not None and self._usage.prompt_token_count is None)

    def choices(self) -> list[Choice]:
        choices = {index: _choice_of(self._parts[index]) for index in sorted(self._parts)}
        if self._blocked:
            choice = next(iter(choices.values()), Choice())
            choice.refusal = None if _FINISHES.get(self._blocked) == "customer" else self._blocked
            return [set_finish(choice, self._blocked, _FINISHES)]
        for index, choice in choices.items():
            choice.unseen_tool_use = bool(self._queries)
            set_finish(choice, self._reasons.get(index), _FINISHES)
        return list(choices.values())

    def billing(self) -> Billing | None:
        if self._usage is None:
            return None
        calls = [part.tool_call for parts in self._parts.values() for part in parts if part.tool_call]
        searches = [call.args for call in calls if call.args and "GOOGLE_SEARCH" in (call.tool_type or "")]
        queries = self._queries.union(*(search.queries or () for search in searches))
        tier = self._usage.service_tier or _named(self._usage.traffic_type, _TRAFFIC_TYPES) or ""
        return Billing(
            parts=(self._usage.metered(),),
            stated_total=self._usage.total_token_count,
            tier=tier.lower().removeprefix("on_demand").strip("_") or None,
            web_searches=len(queries - {""}),
            other_fees=("google_maps",) * ("googleMaps" in self.request.server_tools),
        )


def _choice_of(parts: list[_Part]) -> Choice:
    choice = Choice()
    texts: list[str] = []
    calls = []
    answer_start = 0
    for part in parts:
        if part.thought:
            choice.reasoned = True
        elif call := part.function_call:
            if call.will_continue or given(call.partial_args) or not call.name:
                # Arguments that arrive in pieces, which only Vertex AI sends.
                choice.opaque = True
            else:
                calls.append(ToolCall(call.name, arguments_text(json_text(call.args))))
        elif part.inline_data or part.file_data:
            choice.media = True
        elif part.tool_call or part.tool_response or part.executable_code or part.code_execution_result:
            choice.builtin_tool_use, answer_start = True, len(texts)
        elif part.text is not None:
            texts.append(part.text)
        elif not given(part.thought_signature):
            choice.opaque = True
    choice.text, choice.answer, choice.tool_calls = "".join(texts), "".join(texts[answer_start:]), tuple(calls)
    return choice
