"""For Connect: a short program for each official SDK, with blanks to fill in."""

from dataclasses import dataclass

from pytest_inferock.core.names import Wire


@dataclass(frozen=True)
class Sdk:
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
_CHAT = Sdk(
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
_RESPONSES = Sdk(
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
_ANTHROPIC = Sdk(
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
_GEMINI = Sdk(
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
SDKS: dict[Wire, Sdk] = {
    "openai_chat": _CHAT,
    "openrouter_chat": _CHAT,
    "openai_responses": _RESPONSES,
    "anthropic_messages": _ANTHROPIC,
    "gemini_generate": _GEMINI,
}
