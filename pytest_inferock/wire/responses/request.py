"""Reading a Responses request."""

from msgspec import Raw

from pytest_inferock.records.request import Request, Tool
from pytest_inferock.wire.inputs import Input, is_data_url, schema_of
from pytest_inferock.wire.routing import Routable
from pytest_inferock.wire.shapes import ABSENT, Count, Shape, Skipped, given, listed, parse

# OpenAI defines these, but the caller runs them.
_CLIENT_TOOLS = ("computer", "computer_use_preview", "local_shell", "apply_patch")


class _Environment(Shape):
    type: str | None = None


class DeclaredTool(Shape):
    type: str | None = None
    name: str | None = None
    parameters: Raw = ABSENT
    # The image tool's.
    model: str | None = None
    execution: str | None = None
    environment: _Environment | None = None
    # A namespace's.
    tools: "list[DeclaredTool] | None" = None


class _Part(Shape):
    type: str | None = None
    text: str | None = None
    image_url: str | None = None
    file_data: Raw = ABSENT


class _Item(Shape):
    type: str | None = None
    role: str | None = None
    content: list[_Part] | str | None = None
    # A tool's result.
    output: list[_Part] | _Part | str | None = None
    encrypted_content: Raw = ABSENT
    tools: list[DeclaredTool] | None = None


class _ToolChoice(Shape):
    type: str | None = None
    name: str | None = None
    mode: str | None = None
    tools: list[DeclaredTool] | None = None


class _Format(Shape):
    type: str | None = None
    schema: Raw = ABSENT


class _Text(Shape):
    format: _Format | None = None


class _Reasoning(Shape):
    effort: str | None = None
    mode: str | None = None


class _CacheOptions(Shape):
    prewarm: bool | None = None


class _Body(Routable):
    instructions: str | None = None
    input: list[_Item] | str | None = None
    stream: bool | None = None
    background: bool | None = None
    max_output_tokens: Count | None = None
    reasoning: _Reasoning | None = None
    service_tier: str | None = None
    text: _Text | None = None
    tools: list[DeclaredTool] | None = None
    tool_choice: _ToolChoice | str | None = None
    previous_response_id: str | None = None
    conversation: Raw = ABSENT
    prompt: Raw = ABSENT
    context_management: list[Raw] | None = None
    prompt_cache_options: _CacheOptions | None = None


def read_request(body: bytes, url: str, skipped: Skipped) -> Request:
    asked = parse(body, _Body, skipped)
    output, reasoning = (asked.text and asked.text.format) or _Format(), asked.reasoning or _Reasoning()
    stored = bool(asked.previous_response_id) or given(asked.conversation) or given(asked.prompt)
    request = Request(
        stream=bool(asked.stream),
        max_output_tokens=asked.max_output_tokens,
        prewarm=bool(asked.prompt_cache_options and asked.prompt_cache_options.prewarm),
        reasoning=reasoning.effort not in (None, "none") or reasoning.mode == "pro",
        reasoning_mode=reasoning.mode,
        batch=bool(asked.background),
        tier=asked.service_tier,
        wants_json=output.type in ("json_object", "json_schema"),
        output_schema=schema_of(output.schema) if output.type == "json_schema" else None,
        server_tools=("compaction",) if asked.context_management else (),
        stored_context=stored,
        hidden_tools=stored,
    )
    asked.add_routing(request)
    found = Input()
    _add_tools(request, found, asked.tools or [])
    if asked.instructions:
        _add_item(request, found, _Item(role="system", content=asked.instructions))
    for item in [_Item(role="user", content=asked.input)] if isinstance(asked.input, str) else asked.input or ():
        _add_item(request, found, item)
    _add_tool_choice(request, asked.tool_choice)
    request.media_output = "image_generation" in request.server_tools
    return found.finish(request, body)


def _add_tools(request: Request, found: Input, tools: list[DeclaredTool], namespace: str | None = None) -> None:
    for tool in tools:
        found.only_text = False
        if tool.type == "namespace":
            _add_tools(request, found, tool.tools or [], tool.name)
        elif tool.type in ("function", "custom", None) and tool.name:
            declared = Tool(schema_of(tool.parameters), freeform=tool.type == "custom")
            request.tools[f"{namespace}.{tool.name}" if namespace else tool.name] = declared
        elif _runs_on_the_client(tool):
            request.builtin_tools += (tool.type or "unknown",)
        else:
            request.server_tools += (tool.type or "unknown",)
            request.image_model = request.image_model or image_model([tool])


def image_model(tools: list[DeclaredTool]) -> str | None:
    return next((tool.model for tool in tools if tool.type == "image_generation"), None)


def _runs_on_the_client(tool: DeclaredTool) -> bool:
    if tool.type == "shell":
        return tool.environment is None or tool.environment.type == "local"
    return tool.type in _CLIENT_TOOLS or tool.execution == "client"


def _add_item(request: Request, found: Input, item: _Item) -> None:
    if item.role and item.type in (None, "message"):
        found.messages += 1
    else:
        found.only_text = False
    if item.type in ("additional_tools", "tool_search_output"):
        _add_tools(request, found, item.tools or [])
    elif item.type == "compaction":
        request.hidden_tools = True
    elif item.type == "item_reference" or not (item.type or item.role):
        request.stored_context = request.hidden_tools = True
    elif item.type in ("reasoning", "image_generation_call") and not given(item.encrypted_content):
        # OpenAI looks its content up by id.
        request.stored_context = True
    for content in (item.content, item.output):
        if isinstance(content, str):
            found.add_text(content)
            continue
        for part in listed(content):
            if part.text is not None or part.type in (None, "refusal"):
                found.add_text(part.text)
            elif part.type in ("input_image", "computer_screenshot"):
                found.add_image_url(part.image_url)
            else:
                found.add_media(
                    inline=part.type == "input_audio" or given(part.file_data) or is_data_url(part.image_url)
                )


def _add_tool_choice(request: Request, choice: _ToolChoice | str | None) -> None:
    if isinstance(choice, _ToolChoice):
        listed = choice.type == "allowed_tools"
        named = (choice.tools or ()) if listed else (choice,) if choice.type in ("function", "custom") else ()
        names = {tool.name for tool in named}
        # A name may be a tool's, with or without its namespace, or a whole namespace's.
        request.allowed_tools = tuple(
            key for key in request.tools if key in names or names.intersection(key.split("."))
        )
        forces = choice.type in ("function", "custom", *request.server_tools, *request.builtin_tools)
        choice = choice.mode if listed else "required" if forces else "auto"
    if choice == "required":
        request.tool_choice = "required"
    elif choice == "none":
        request.tool_choice = "none"
