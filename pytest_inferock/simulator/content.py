"""What a healthy model says: the suite's right answers, values that fit a schema, or a stock sentence."""

import re
import zlib
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from pytest_inferock.core.encoding import to_json
from pytest_inferock.records.exchange import Contract, Fact
from pytest_inferock.records.reply import ToolCall
from pytest_inferock.records.request import Request, Schema
from pytest_inferock.simulator.samples import sample

STOCK_ANSWER = "This is a simulated answer."
# A cheap model misses a few.
MISSED_BATTERY_ITEMS = (7, 19, 33, 46)

_TOOL_RESULT = re.compile(rb'"(?:tool_call_id|function_call_output|tool_?[rR]esult|function_?[rR]esponse)"')
_STREAMED_SENTENCES = 24


class KnownPrompt(NamedTuple):
    """A prompt of the suite, with its task and right answer. The default stands for any other request."""

    task: str | None = None
    contract: Contract = Contract()
    text: str = ""


def recognize(request: Request, prompts: Iterable[KnownPrompt]) -> KnownPrompt:
    # An adapter may put a cached prefix or a document before the prompt, in the same text.
    last = request.texts[-1] if request.texts else ""
    return next((known for known in prompts if last.endswith(known.text)), KnownPrompt())


def tool_call_for(request: Request) -> ToolCall | None:
    """With a free choice, it calls one tool and then answers, so that an agent's loop ends."""
    names = request.allowed_tools or tuple(request.tools)
    if not names or request.tool_choice == "none":
        return None
    if request.tool_choice == "auto" and _TOOL_RESULT.search(request.body):
        return None
    name = next((name for name in names if request.texts and name in request.texts[-1]), names[0])
    tool = request.tools.get(name)
    return ToolCall(name, _json_for(tool.schema if tool else None))


def text_for(request: Request, known: KnownPrompt) -> str:
    contract = known.contract
    if request.wants_json or request.output_schema:
        return _json_for(request.output_schema)
    if contract.exact_answer is not None:
        return "unknown" if contract.battery_item in MISSED_BATTERY_ITEMS else contract.exact_answer
    if facts := contract.known_answer or contract.rerun_facts:
        return stating(facts)
    if known.task is None:
        return STOCK_ANSWER
    sentences = _STREAMED_SENTENCES if request.stream else 3
    filler = " It stands in for what a real model would write." * sentences
    return f"This is simulated answer {zlib.crc32(known.text.encode())}.{filler}"


def stating(facts: tuple[Fact, ...]) -> str:
    return "\n".join(f"The {fact.name} is {fact.any_of[0]}" for fact in facts)


def _json_for(schema: Schema | None) -> str:
    declared = schema.load() if schema else None
    try:
        value = sample(declared) if declared else {}
    except (AttributeError, TypeError, ValueError, ArithmeticError, re.error):
        # What was declared is no valid schema, so nothing can be held against the reply.
        value = {}
    return msgspec.json.format(to_json(value), indent=0).decode()
