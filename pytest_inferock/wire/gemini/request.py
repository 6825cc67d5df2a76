"""Reading a generateContent request. The model and whether it streams are in the URL."""

from urllib.parse import unquote

from msgspec import Raw

from pytest_inferock.records.request import Request, Schema, Tool
from pytest_inferock.wire.gemini.dialect import camel, either_case, to_json_schema
from pytest_inferock.wire.inputs import Input, schema_of
from pytest_inferock.wire.paths import bare_path
from pytest_inferock.wire.shapes import ABSENT, Count, Shape, Skipped, given, listed, parse


@either_case
class _Media(Shape):
    mime_type: str | None = None
    data: Raw = ABSENT


@either_case
class _MediaPart(Shape):
    inline_data: _Media | None = None
    file_data: _Media | None = None


class _FunctionResponse(Shape):
    parts: list[_MediaPart] | None = None


@either_case
class _Part(Shape):
    text: str | None = None
    inline_data: _Media | None = None
    file_data: _Media | None = None
    function_response: _FunctionResponse | None = None


class _Content(Shape):
    role: str | None = None
    parts: list[_Part] | _Part | None = None


@either_case
class _Function(Shape):
    name: str | None = None
    parameters: Raw = ABSENT
    parameters_json_schema: Raw = ABSENT


@either_case
class _Functions(Shape):
    function_declarations: list[_Function] | _Function | None = None


@either_case
class _Calling(Shape):
    mode: int | str | None = None
    allowed_function_names: list[str] | None = None


@either_case
class _ToolConfig(Shape):
    function_calling_config: _Calling | None = None


@either_case
class _Thinking(Shape):
    thinking_budget: Count | None = None
    thinking_level: str | None = None
    include_thoughts: bool | None = None

    @property
    def asked(self) -> bool:
        level = (self.thinking_level or "minimal").lower()
        return bool(self.thinking_budget or self.include_thoughts or level != "minimal") and self.thinking_budget != 0


@either_case
class _Config(Shape):
    max_output_tokens: Count | None = None
    candidate_count: Count | None = None
    stop_sequences: list[str] | None = None
    response_mime_type: str | None = None
    response_schema: Raw = ABSENT
    response_json_schema: Raw = ABSENT
    response_modalities: list[str] | None = None
    thinking_config: _Thinking | None = None
    continuation_token: Raw = ABSENT


@either_case
class _Body(Shape):
    contents: list[_Content] | _Content | None = None
    system_instruction: _Content | None = None
    generation_config: _Config | None = None
    # Each member of a tool is a kind of tool, and new kinds keep coming.
    tools: list[dict[str, Raw]] | dict[str, Raw] | None = None
    tool_config: _ToolConfig | None = None
    cached_content: str | None = None
    service_tier: str | None = None
    continuation_token: Raw = ABSENT


def model_in(url: str) -> str | None:
    _, found, rest = bare_path(url).rpartition("odels/")
    return unquote(rest.rpartition(":")[0]) or None if found else None


def read_request(body: bytes, url: str, skipped: Skipped) -> Request:
    asked = parse(body, _Body, skipped)
    config, contents = asked.generation_config or _Config(), listed(asked.contents)
    calling = (asked.tool_config and asked.tool_config.function_calling_config) or _Calling()
    # Google's older SDK sends an enum's number.
    mode = str(calling.mode or "AUTO").upper()
    continued = given(asked.continuation_token) or given(config.continuation_token)
    wants_json = config.response_mime_type == "application/json"
    request = Request(
        model=model_in(url),
        stream=bare_path(url).endswith(":streamGenerateContent"),
        max_output_tokens=config.max_output_tokens,
        choices=max(config.candidate_count or 1, 1),
        stop_sequences=tuple(config.stop_sequences or ()),
        prefilled=continued or bool(contents and contents[-1].role == "model"),
        reasoning=config.thinking_config is not None and config.thinking_config.asked,
        tier=asked.service_tier and asked.service_tier.lower(),
        wants_json=wants_json,
        output_schema=_schema(config.response_json_schema, config.response_schema) if wants_json else None,
        tool_choice="required" if mode in ("ANY", "2") else "none" if mode in ("NONE", "3") else "auto",
        allowed_tools=tuple(calling.allowed_function_names or ()),
        media_output=any(modality.upper() != "TEXT" for modality in config.response_modalities or ()),
        stored_context=continued or bool(asked.cached_content),
        hidden_tools=bool(asked.cached_content),
    )
    for tool in listed(asked.tools):
        _add_tool(request, tool, skipped)
    return _input_of([*listed(asked.system_instruction), *contents]).finish(request, body)


def _schema(json_schema: Raw, own_schema: Raw) -> Schema | None:
    return schema_of(json_schema) or (Schema(bytes(own_schema), to_json_schema) if given(own_schema) else None)


def _add_tool(request: Request, tool: dict[str, Raw], skipped: Skipped) -> None:
    for name, member in tool.items():
        kind = camel(name)
        if kind == "functionDeclarations":
            declared = parse(b'{"function_declarations":%b}' % bytes(member), _Functions, skipped)
            for function in listed(declared.function_declarations):
                request.tools[function.name or ""] = Tool(_schema(function.parameters_json_schema, function.parameters))
        elif given(member):
            # These call functions that the request does not declare.
            request.hidden_tools |= kind in ("computerUse", "mcpServers")
            if kind == "computerUse":
                request.builtin_tools += (kind,)
            else:
                request.server_tools += (kind,)


def _input_of(contents: list[_Content]) -> Input:
    found = Input()
    found.messages = len(contents)
    for content in contents:
        for part in listed(content.parts):
            if part.text is not None:
                found.add_text(part.text)
                continue
            found.only_text = False
            holders: tuple[_Part | _MediaPart, ...] = (
                part,
                *((part.function_response or _FunctionResponse()).parts or ()),
            )
            for holder in holders:
                media = holder.file_data or holder.inline_data
                if media and (media.mime_type or "").startswith("image/"):
                    found.add_image(0 if holder.file_data else len(media.data))
                elif media:
                    found.add_media(inline=holder.file_data is None)
    return found
