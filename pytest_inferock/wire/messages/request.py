"""Reading a Messages request."""

from urllib.parse import unquote

from msgspec import Raw

from pytest_inferock.records.request import Document, Request, Tool
from pytest_inferock.wire.bedrock.models import add_url
from pytest_inferock.wire.inputs import Input, schema_of
from pytest_inferock.wire.paths import RAW_PREDICT, bare_path
from pytest_inferock.wire.routing import Routable
from pytest_inferock.wire.shapes import ABSENT, Count, Shape, Skipped, given, listed, parse

# Anthropic defines these, but the caller runs them. A type ends in its version's date.
_CLIENT_TOOLS = ("bash_", "text_editor_", "computer_", "browser_", "memory_")


class _Tool(Shape):
    type: str | None = None
    name: str | None = None
    input_schema: Raw = ABSENT


class _ToolChange(Shape):
    definition: _Tool | None = None


class _Source(Shape):
    type: str | None = None
    data: str | None = None
    content: "list[_Block] | str | None" = None


class _Block(Shape):
    type: str | None = None
    text: str | None = None
    # A search result's is a plain string.
    source: _Source | str | None = None
    # A tool's result.
    content: "list[_Block] | _Block | str | None" = None
    tool: _ToolChange | None = None


class _Message(Shape):
    role: str | None = None
    content: list[_Block] | str | None = None


class _Typed(Shape):
    type: str | None = None
    name: str | None = None


class _Format(Shape):
    schema: Raw = ABSENT


class _OutputConfig(Shape):
    format: _Format | None = None


class _Fallback(Shape):
    model: str | None = None


class _ContextManagement(Shape):
    edits: list[_Typed] | None = None


class _Body(Routable):
    system: list[_Block] | str | None = None
    messages: list[_Message] | None = None
    stream: bool | None = None
    max_tokens: Count | None = None
    stop_sequences: list[str] | None = None
    thinking: _Typed | None = None
    service_tier: str | None = None
    speed: str | None = None
    inference_geo: str | None = None
    output_config: _OutputConfig | None = None
    output_format: _Format | None = None
    tools: list[_Tool] | None = None
    tool_choice: _Typed | None = None
    mcp_servers: list[Raw] | None = None
    fallbacks: list[_Fallback] | str | None = None
    context_management: _ContextManagement | None = None
    compaction: Raw = ABSENT
    thread: _Typed | None = None


def read_request(body: bytes, url: str, skipped: Skipped) -> Request:
    asked = parse(body, _Body, skipped)
    output = (asked.output_config and asked.output_config.format) or asked.output_format
    choice = asked.tool_choice or _Typed()
    stored = asked.thread is not None and asked.thread.type != "create"
    fallbacks = asked.fallbacks if isinstance(asked.fallbacks, list) else []
    request = Request(
        fallbacks=tuple(fallback.model for fallback in fallbacks if fallback.model),
        routed=isinstance(asked.fallbacks, str),
        stream=bool(asked.stream),
        max_output_tokens=asked.max_tokens,
        prewarm=asked.max_tokens == 0,
        stop_sequences=tuple(asked.stop_sequences or ()),
        prefilled=bool(asked.messages and asked.messages[-1].role == "assistant"),
        reasoning=asked.thinking is not None and asked.thinking.type != "disabled",
        tier=asked.service_tier,
        speed=asked.speed,
        geo=asked.inference_geo,
        wants_json=output is not None,
        output_schema=schema_of(output.schema) if output else None,
        tool_choice="required" if choice.type in ("any", "tool") else "none" if choice.type == "none" else "auto",
        allowed_tools=(choice.name,) if choice.type == "tool" and choice.name else (),
        server_tools=_extra_work(asked),
        stored_context=stored,
        hidden_tools=stored,
    )
    if in_path := RAW_PREDICT.search(bare_path(url)):
        asked.model = unquote(in_path[1])
    asked.add_routing(request)
    add_url(request, url)
    for tool in asked.tools or ():
        _add_tool(request, tool)
    found = _Input(request)
    for content in (asked.system, *(message.content for message in asked.messages or ())):
        found.messages += bool(content)
        found.add(content)
    # How documents in tool results or in a stored thread are numbered is not documented.
    request.documents = () if found.nested_documents or stored else tuple(found.documents)
    return found.finish(request, body)


def _extra_work(asked: _Body) -> tuple[str, ...]:
    edits = (asked.context_management and asked.context_management.edits) or ()
    compacts = given(asked.compaction) or any((edit.type or "").startswith("compact") for edit in edits)
    return ("mcp",) * bool(asked.mcp_servers) + ("compaction",) * compacts


def _add_tool(request: Request, tool: _Tool) -> None:
    kind = tool.type or "custom"
    if tool.name:
        request.tools[tool.name] = Tool(schema_of(tool.input_schema))
    else:
        # A toolset, whose tools the request does not name.
        request.hidden_tools = True
    if kind.startswith(_CLIENT_TOOLS):
        request.builtin_tools += (kind,)
    elif kind != "custom" and not given(tool.input_schema):
        request.server_tools += (kind,)


class _Input(Input):
    def __init__(self, request: Request) -> None:
        super().__init__()
        self._request = request
        self.documents: list[Document] = []
        self.nested_documents = False

    def add(self, content: list[_Block] | _Block | str | None, *, nested: bool = False) -> None:
        if isinstance(content, str):
            self.add_text(content)
            return
        for block in listed(content):
            if block.type == "text":
                self.add_text(block.text)
                continue
            self.only_text = False
            if isinstance(block.source, _Source) and block.type == "image":
                self.add_image(len(block.source.data or ""))
            elif isinstance(block.source, _Source):
                text = self._add_source(block.source)
                if block.type == "document":
                    self.documents.append(Document(text))
                    self.nested_documents |= nested
            elif block.tool and block.tool.definition:
                _add_tool(self._request, block.tool.definition)
            elif block.type == "container_upload":
                self.add_media(inline=False)
            self.add(block.content, nested=True)

    def _add_source(self, source: _Source) -> str | None:
        """Its text, where the request holds it."""
        if source.type not in ("text", "content"):
            self.add_media(inline=source.type == "base64")
            return None
        start = len(self.texts)
        self.add(source.data or source.content, nested=True)
        return "".join(self.texts[start:])
