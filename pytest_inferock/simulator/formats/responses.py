"""OpenAI's Responses."""

from collections.abc import Iterator

from pytest_inferock.records.call import Usage
from pytest_inferock.records.request import Request
from pytest_inferock.simulator.model import Answer, Json, deltas, named_event


def whole(answer: Answer, request: Request) -> Json:
    truncated = answer.finish == "length"
    return {
        "id": f"resp_{answer.id}",
        "object": "response",
        "created_at": answer.created,
        "status": "incomplete" if truncated else "completed",
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if truncated else None,
        "max_output_tokens": request.max_output_tokens,
        "model": answer.model,
        "output": [_item(answer)],
        "parallel_tool_calls": True,
        "service_tier": "default",
        "tool_choice": request.tool_choice,
        "tools": [],
        "usage": _usage(answer.usage) if answer.usage else None,
    }


def stream(answer: Answer, request: Request) -> Iterator[bytes]:
    for number, (kind, data) in enumerate(_events(answer, whole(answer, request))):
        yield named_event(f"response.{kind}", **data, sequence_number=number)


def _events(answer: Answer, response: Json) -> Iterator[tuple[str, Json]]:
    begun: Json = response | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    item = response["output"][0]
    unfilled: Json = {"arguments": ""} if answer.tool_call else {"content": []}
    yield "output_item.added", {"output_index": 0, "item": item | unfilled | {"status": "in_progress"}}
    at = {"item_id": item["id"], "output_index": 0}
    if call := answer.tool_call:
        for piece in deltas(call.arguments):
            yield "function_call_arguments.delta", at | {"delta": piece}
        yield "function_call_arguments.done", at | {"arguments": call.arguments}
    else:
        yield from _text_events(answer.text, item["content"][0], at | {"content_index": 0})
    if answer.unfinished:
        error = {"code": "server_error", "message": "Simulated failure partway through the stream."}
        yield "failed", {"response": response | {"status": "failed", "error": error}}
    else:
        yield "output_item.done", {"output_index": 0, "item": item}
        yield response["status"], {"response": response}


def _text_events(text: str, part: Json, at: Json) -> Iterator[tuple[str, Json]]:
    field, extra = ("refusal", {}) if part["type"] == "refusal" else ("text", {"logprobs": ()})
    yield "content_part.added", at | {"part": part | {field: ""}}
    for piece in deltas(text):
        yield f"{part['type']}.delta", at | extra | {"delta": piece}
    yield f"{part['type']}.done", at | extra | {field: text}
    yield "content_part.done", at | {"part": part}


def _item(answer: Answer) -> Json:
    status = "incomplete" if answer.finish == "length" else "completed"
    if call := answer.tool_call:
        ids = {"id": f"fc_{answer.id}", "call_id": f"call_{answer.id}"}
        return {"type": "function_call", **ids, "status": status, "name": call.name, "arguments": call.arguments}
    part: Json = {"type": "output_text", "text": answer.text, "annotations": []}
    if answer.finish == "refusal":
        part = {"type": "refusal", "refusal": answer.text}
    return {"type": "message", "id": f"msg_{answer.id}", "status": status, "role": "assistant", "content": [part]}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input,
        "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.input + usage.output,
    }
