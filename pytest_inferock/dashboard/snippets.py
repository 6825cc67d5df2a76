"""For Connect: one short call to a provider through the proxy, which works as it is pasted."""

import json
import shlex
from dataclasses import dataclass
from textwrap import dedent
from urllib.parse import quote

from msgspec.structs import replace

from pytest_inferock.core.names import Wire
from pytest_inferock.providers.access import Access
from pytest_inferock.providers.addresses import url_of
from pytest_inferock.providers.registry import BUILT_IN, Entry
from pytest_inferock.proxy.addresses import prefix_of

LANGUAGES = {"python": "Python", "node": "Node", "shell": "Shell"}
_PROMPT = "Say hello."
# A proxy with a cap needs a limit, and a reasoning model needs room under it.
_LIMIT = 1024
_MESSAGES = [{"role": "user", "content": _PROMPT}]


@dataclass(frozen=True)
class _Sdk:
    """Its snippets have `url`, `key`, `model`, `prompt`, `limit` and `limit_name` to fill in."""

    # The provider whose variables it reads, whoever it calls.
    maker: str
    python: str
    node: str


_OPENAI_PYTHON = """
    # pip install openai
    from openai import OpenAI

    client = OpenAI(
        base_url={url},
        api_key={key},
    )"""
_OPENAI_NODE = """
    // npm install openai
    import OpenAI from "openai";

    const client = new OpenAI({{
      baseURL: {url},
      apiKey: {key},
    }});"""
_CHAT = _Sdk(
    "openai",
    _OPENAI_PYTHON
    + """
    reply = client.chat.completions.create(
        model={model},
        messages=[{{"role": "user", "content": {prompt}}}],
        {limit_name}={limit},
    )
    print(reply.choices[0].message.content)""",
    _OPENAI_NODE
    + """
    const reply = await client.chat.completions.create({{
      model: {model},
      messages: [{{ role: "user", content: {prompt} }}],
      {limit_name}: {limit},
    }});
    console.log(reply.choices[0].message.content);""",
)
_RESPONSES = _Sdk(
    "openai",
    _OPENAI_PYTHON
    + """
    reply = client.responses.create(model={model}, input={prompt}, max_output_tokens={limit})
    print(reply.output_text)""",
    _OPENAI_NODE
    + """
    const reply = await client.responses.create({{ model: {model}, input: {prompt}, max_output_tokens: {limit} }});
    console.log(reply.output_text);""",
)
_ANTHROPIC = _Sdk(
    "anthropic",
    """
    # pip install anthropic
    from anthropic import Anthropic

    client = Anthropic(
        base_url={url},
        api_key={key},
    )
    reply = client.messages.create(
        model={model},
        messages=[{{"role": "user", "content": {prompt}}}],
        max_tokens={limit},
    )
    print(reply.content[-1].text)""",
    """
    // npm install @anthropic-ai/sdk
    import Anthropic from "@anthropic-ai/sdk";

    const client = new Anthropic({{
      baseURL: {url},
      apiKey: {key},
    }});
    const reply = await client.messages.create({{
      model: {model},
      messages: [{{ role: "user", content: {prompt} }}],
      max_tokens: {limit},
    }});
    console.log(reply.content.at(-1).text);""",
)
_GEMINI = _Sdk(
    "gemini",
    """
    # pip install google-genai
    from google import genai

    client = genai.Client(
        http_options={{"base_url": {url}}},
        api_key={key},
    )
    reply = client.models.generate_content(
        model={model},
        contents={prompt},
        config={{"max_output_tokens": {limit}}},
    )
    print(reply.text)""",
    """
    // npm install @google/genai
    import {{ GoogleGenAI }} from "@google/genai";

    const client = new GoogleGenAI({{
      httpOptions: {{ baseUrl: {url} }},
      apiKey: {key},
    }});
    const reply = await client.models.generateContent({{
      model: {model},
      contents: {prompt},
      config: {{ maxOutputTokens: {limit} }},
    }});
    console.log(reply.text);""",
)
_SDKS: dict[Wire, _Sdk] = {
    "openai_chat": _CHAT,
    "openrouter_chat": _CHAT,
    "openai_responses": _RESPONSES,
    "anthropic_messages": _ANTHROPIC,
    "gemini_generate": _GEMINI,
}


def snippets(access: Access, origin: str, key: str, model: str) -> dict[str, str]:
    """By language. Bedrock and Vertex have only the shell's, since their SDKs take more than a URL and a key."""
    entry = access.entry
    prefix = origin + prefix_of(entry)
    # Groq's SDK adds this path itself. OpenAI's does not.
    root = prefix if prefix.endswith(entry.base_path) else prefix + entry.base_path
    path, headers, body = _request(entry, model)
    target = url_of(replace(access, base_url=root, api_version=""), path, model)
    sdk = None if entry.addressing == "project" else _SDKS.get(entry.wires[0])
    if sdk is None:
        return {"shell": _curl(shlex.quote(target), shlex.quote(f"Authorization: Bearer {key}"), headers, body)}
    url, maker = target.removesuffix(path), BUILT_IN[sdk.maker]
    shell = [
        f"# {maker.title}'s SDKs read these two.",
        f"export {maker.base_url_variable}={shlex.quote(url)}",
        f"export {maker.key_variable}={shlex.quote(key)}",
        _curl(f'"${maker.base_url_variable}{path}"', f'"Authorization: Bearer ${maker.key_variable}"', headers, body),
    ]
    # A JSON string is a string of both languages.
    texts = {"url": url, "key": key, "model": model, "prompt": _PROMPT}
    values = {name: json.dumps(text) for name, text in texts.items()}
    values |= {"limit": str(_LIMIT), "limit_name": _limit_name(entry)}
    python, node = (dedent(code).strip().format_map(values) for code in (sdk.python, sdk.node))
    return {"python": python, "node": node, "shell": "\n".join(shell)}


def _request(entry: Entry, model: str) -> tuple[str, list[str], dict[str, object]]:
    """The path, further headers and body."""
    name, parts = quote(model, safe=""), [{"text": _PROMPT}]
    match entry.wires[0]:
        case "anthropic_messages":
            version = ["anthropic-version: 2023-06-01"]
            return "/v1/messages", version, {"model": model, "max_tokens": _LIMIT, "messages": _MESSAGES}
        case "gemini_generate":
            contents = [{"role": "user", "parts": parts}]
            path = f"/v1beta/models/{name}:generateContent"
            return path, [], {"contents": contents, "generationConfig": {"maxOutputTokens": _LIMIT}}
        case "bedrock_converse":
            messages = [{"role": "user", "content": parts}]
            return f"/model/{name}/converse", [], {"messages": messages, "inferenceConfig": {"maxTokens": _LIMIT}}
        case "openai_responses":
            return "/responses", [], {"model": model, "max_output_tokens": _LIMIT, "input": _PROMPT}
    return "/chat/completions", [], {"model": model, _limit_name(entry): _LIMIT, "messages": _MESSAGES}


def _limit_name(entry: Entry) -> str:
    return "max_completion_tokens" if entry.openai_extras else "max_tokens"


def _curl(url: str, authorization: str, headers: list[str], body: dict[str, object]) -> str:
    options = [f"-H {shlex.quote(header)}" for header in ("Content-Type: application/json", *headers)]
    return " \\\n  ".join([f"curl -sS {url}", f"-H {authorization}", *options, f"-d {shlex.quote(json.dumps(body))}"])
