"""A coding agent's conversations. Their text is Python's own library and manual, cut at random places.

No two share a message. They share the system prompt and the tools, as the users of one agent do.
"""

import random
import sysconfig
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

from msgspec.json import encode

# It takes a million tokens, and tiktoken knows its vocabulary.
MODEL = "gpt-4.1-mini"
BYTES = 2_000_000
TOOLS = 60

_PROSE = "\n".join(topics.values())


@cache
def _code() -> str:
    library = Path(sysconfig.get_path("stdlib"))
    files = sorted([*library.glob("*.py"), *library.glob("*/*.py")])
    return "".join(
        file.read_text(errors="replace") for file in files if file.parent.name not in ("test", "site-packages")
    )


def _cut(text: str, chance: random.Random, typical: int) -> str:
    size = min(int(typical * chance.lognormvariate(0, 1)) + 1, 20 * typical)
    start = chance.randrange(len(text) - size)
    return text[start : start + size]


@cache
def _start() -> bytes:
    chance, tools = random.Random(0), []
    for number in range(TOOLS):
        fields = {
            f"field_{n}": {"type": "string", "description": _cut(_PROSE, chance, 60)} for n in range(number % 8 + 1)
        }
        schema = {"type": "object", "properties": fields, "required": ["field_0"], "additionalProperties": False}
        function = {"name": f"tool_{number}", "description": _cut(_PROSE, chance, 400), "parameters": schema}
        tools.append({"type": "function", "function": function})
    asked = {"model": MODEL, "max_completion_tokens": 4000, "stream": True, "stream_options": {"include_usage": True}}
    system = {"role": "system", "content": _PROSE[:12_000]}
    return encode({**asked, "tools": tools, "messages": [system]}).removesuffix(b"]}")


class Conversation:
    def __init__(self, seed: int) -> None:
        self._chance = random.Random(seed)
        turns = [_start()]
        size = len(turns[0])
        while size < BYTES:
            turns.append(self._turn())
            size += len(turns[-1])
        self.body = b"".join((*turns, b"]}"))

    def grow(self) -> None:
        self.body = b"".join((memoryview(self.body)[:-2], self._turn(), b"]}"))

    def _turn(self) -> bytes:
        """A tool call and its result, which is mostly a file. Now and then the user speaks."""
        chance = self._chance
        call_id, kind = f"call_{chance.randbytes(12).hex()}", chance.random()
        if kind < 0.15:
            lines = (f"{chance.randbytes(20).hex()} {_cut(_PROSE, chance, 40)}" for _ in range(chance.randint(1, 40)))
            result = "\n".join(lines)
        else:
            result = _cut(_PROSE if kind < 0.3 else _code(), chance, 3000)
        arguments = encode({"field_0": _cut(_code(), chance, 100)}).decode()
        function = {"name": f"tool_{chance.randrange(TOOLS)}", "arguments": arguments}
        tool_call = {"id": call_id, "type": "function", "function": function}
        messages = [
            {"role": "assistant", "content": _cut(_PROSE, chance, 150), "tool_calls": [tool_call]},
            {"role": "tool", "tool_call_id": call_id, "content": result},
        ]
        if chance.random() < 0.1:
            messages.append({"role": "user", "content": _cut(_PROSE, chance, 300)})
        return b"," + encode(messages)[1:-1]
