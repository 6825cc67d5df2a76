"""Reading a Converse request."""

from msgspec import Raw, field

from pytest_inferock.records.request import Request, Schema, Tool
from pytest_inferock.wire.bedrock.models import add_url
from pytest_inferock.wire.inputs import Input, schema_of
from pytest_inferock.wire.shapes import ABSENT, Count, Shape, Skipped, given, parse


class Setting(Shape):
    """One of the many objects that hold a single word."""

    type: str | None = None
    name: str | None = None
    latency: str | None = None


class _Source(Shape, rename="camel"):
    s3_location: Raw = ABSENT


class _Media(Shape):
    source: _Source | None = None


class _Block(Shape, rename="camel"):
    # Inside `guardContent`, it is an object that holds the text.
    text: "_Block | str | None" = None
    image: _Media | None = None
    document: _Media | None = None
    video: _Media | None = None
    audio: _Media | None = None
    cache_point: Setting | None = None
    guard_content: "_Block | None" = None
    tool_result: "_Message | None" = None
    tool_addition: Raw = ABSENT


class _Message(Shape):
    role: str | None = None
    content: list[_Block] | None = None


class _InputSchema(Shape):
    json: Raw = ABSENT


class _ToolSpec(Shape, rename="camel"):
    name: str | None = None
    input_schema: _InputSchema | None = None


class _Tool(Shape, rename="camel"):
    tool_spec: _ToolSpec | None = None
    system_tool: Setting | None = None


class _ToolChoice(Shape):
    any: Setting | None = None
    tool: Setting | None = None


class _ToolConfig(Shape, rename="camel"):
    tools: list[_Tool] | None = None
    tool_choice: _ToolChoice | None = None


class _JsonSchema(Shape):
    schema: str | None = None


class _Structure(Shape, rename="camel"):
    json_schema: _JsonSchema | None = None


class _TextFormat(Shape):
    structure: _Structure | None = None


class _OutputConfig(Shape, rename="camel"):
    text_format: _TextFormat | None = None


class _Inference(Shape, rename="camel"):
    max_tokens: Count | None = None
    stop_sequences: list[str] | None = None


class _VendorFields(Shape):
    max_tokens: Count | None = None
    stop_sequences: list[str] | None = None
    tools: Raw = ABSENT
    thinking: Setting | None = None
    reasoning_config: Setting | str | None = None
    nova_reasoning: Setting | None = field(default=None, name="reasoningConfig")
    reasoning_effort: str | None = None

    @property
    def reasoning(self) -> bool:
        asked = (self.thinking, self.reasoning_config, self.nova_reasoning, self.reasoning_effort)
        return any(way not in (None, "none", Setting("disabled")) for way in asked)


class _Body(Shape, rename="camel"):
    system: list[_Block] | None = None
    messages: list[_Message] | None = None
    inference_config: _Inference | None = None
    tool_config: _ToolConfig | None = None
    output_config: _OutputConfig | None = None
    additional_model_request_fields: _VendorFields | None = None
    service_tier: Setting | None = None
    performance_config: Setting | None = None
    guardrail_config: Raw = ABSENT


def read_request(body: bytes, url: str, skipped: Skipped) -> Request:
    asked = parse(body, _Body, skipped)
    inference, vendor = asked.inference_config or _Inference(), asked.additional_model_request_fields or _VendorFields()
    config = asked.tool_config or _ToolConfig()
    choice, tools = config.tool_choice or _ToolChoice(), config.tools or []
    output = asked.output_config.text_format if asked.output_config else None
    schema = output.structure.json_schema if output and output.structure else None
    request = Request(
        max_output_tokens=max(filter(None, (inference.max_tokens, vendor.max_tokens)), default=None),
        stop_sequences=(*(inference.stop_sequences or ()), *(vendor.stop_sequences or ())),
        prefilled=bool(asked.messages and asked.messages[-1].role == "assistant"),
        reasoning=vendor.reasoning,
        tier=(asked.service_tier or Setting()).type,
        speed=(asked.performance_config or Setting()).latency,
        wants_json=output is not None,
        output_schema=Schema(schema.schema.encode()) if schema and schema.schema else None,
        tools={
            spec.name: Tool(schema_of((spec.input_schema or _InputSchema()).json))
            for tool in tools
            if (spec := tool.tool_spec) and spec.name
        },
        hidden_tools=given(vendor.tools),
        guarded=given(asked.guardrail_config),
        tool_choice="required" if choice.any or choice.tool else "auto",
        allowed_tools=(choice.tool.name,) if choice.tool and choice.tool.name else (),
        server_tools=tuple(tool.system_tool.name or "system" for tool in tools if tool.system_tool),
    )
    add_url(request, url)
    found = _Input(request)
    for content in (asked.system, *(message.content for message in asked.messages or ())):
        found.messages += bool(content)
        for block in content or ():
            found.add(block)
    return found.finish(request, body)


class _Input(Input):
    def __init__(self, request: Request) -> None:
        super().__init__()
        self._request = request

    def add(self, block: _Block) -> None:
        if isinstance(block.text, str):
            self.add_text(block.text)
        elif media := block.image or block.document or block.video or block.audio:
            self.add_media(inline=not given((media.source or _Source()).s3_location))
        elif not block.cache_point:
            self.only_text = False
            self._request.hidden_tools |= given(block.tool_addition)
            for inner in filter(
                None, (block.text, block.guard_content, *((block.tool_result or _Message()).content or ()))
            ):
                self.add(inner)
