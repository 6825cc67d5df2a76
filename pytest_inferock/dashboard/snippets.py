"""For Connect: one short call to a provider through the proxy, which works as it is pasted."""

import json
import shlex
from textwrap import dedent
from urllib.parse import quote

from msgspec.structs import replace

from pytest_inferock.dashboard.sdk_programs import SDKS
from pytest_inferock.providers.access import Access
from pytest_inferock.providers.addresses import url_of
from pytest_inferock.providers.registry import BUILT_IN, Entry
from pytest_inferock.proxy.addresses import prefix_of

LANGUAGES = {"python": "Python", "node": "Node", "shell": "Shell"}
_PROMPT = "Say hello."
# A proxy with a cap needs a limit, and a reasoning model needs room under it.
_LIMIT = 1024
_MESSAGES = [{"role": "user", "content": _PROMPT}]


def snippets(access: Access, origin: str, key: str, model: str) -> dict[str, str]:
    """By language. Bedrock and Vertex have only the shell's, since their SDKs take more than a URL and a key."""
    entry = access.entry
    prefix = origin + prefix_of(entry)
    # Groq's SDK adds this path itself. OpenAI's does not.
    root = prefix if prefix.endswith(entry.base_path) else prefix + entry.base_path
    path, headers, body = _request(entry, model)
    target = url_of(replace(access, base_url=root, api_version=""), path, model)
    sdk = None if entry.addressing == "project" else SDKS.get(entry.wires[0])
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
