"""OpenAI's Chat Completions, with OpenRouter's additions when the answer names a host."""

from collections.abc import Iterator

from pytest_inferock.records.request import Request
from pytest_inferock.simulator.model import Answer, Json, data_event, deltas


def whole(answer: Answer, request: Request) -> Json:
    message: Json = {"role": "assistant", "content": None, "refusal": None}
    if answer.tool_call:
        message["tool_calls"] = [_tool_call(answer, answer.tool_call.name, answer.tool_call.arguments)]
    else:
        message[_text_field(answer)] = answer.text
    choices = [{"index": n, "message": message, "logprobs": None, **_finish(answer)} for n in range(request.choices)]
    return {**_head(answer, "chat.completion"), "choices": choices, **_totals(answer, request)}


def stream(answer: Answer, request: Request) -> Iterator[bytes]:
    head = _head(answer, "chat.completion.chunk")

    def chunks(delta: Json, **finish: object) -> Iterator[bytes]:
        for n in range(request.choices):
            yield data_event({**head, "choices": [{"index": n, "delta": delta, "finish_reason": None, **finish}]})

    if answer.host:
        yield b": OPENROUTER PROCESSING\n\n"
    yield from chunks({"role": "assistant", "content": ""})
    if answer.tool_call:
        yield from chunks({"tool_calls": [{"index": 0, **_tool_call(answer, answer.tool_call.name, "")}]})
        for piece in deltas(answer.tool_call.arguments):
            yield from chunks({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]})
    for piece in deltas(answer.text):
        yield from chunks({_text_field(answer): piece})
    if not answer.unfinished:
        yield from chunks({}, **_finish(answer))
    if answer.host or request.usage_asked:
        yield data_event({**head, "choices": [], **_totals(answer, request)})
    if not answer.unfinished:
        yield b"data: [DONE]\n\n"


def _head(answer: Answer, kind: str) -> Json:
    head = {"object": kind, "created": answer.created, "model": answer.model}
    if answer.host:
        return {"id": f"gen-{answer.id}", **head, "provider": answer.host, "system_fingerprint": "fp_simulated"}
    return {"id": f"chatcmpl-{answer.id}", **head, "service_tier": "default"}


def _text_field(answer: Answer) -> str:
    return "refusal" if answer.finish == "refusal" else "content"


def _tool_call(answer: Answer, name: str, arguments: str) -> Json:
    return {"id": f"call_{answer.id}", "type": "function", "function": {"name": name, "arguments": arguments}}


def _finish(answer: Answer) -> Json:
    reason = "length" if answer.finish == "length" else "tool_calls" if answer.tool_call else "stop"
    return {"finish_reason": reason, "native_finish_reason": reason} if answer.host else {"finish_reason": reason}


def _totals(answer: Answer, request: Request) -> Json:
    totals: Json = {}
    if usage := answer.usage:
        totals["usage"] = {
            "prompt_tokens": usage.input,
            "completion_tokens": usage.output,
            "total_tokens": usage.input + usage.output,
            "prompt_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
        }
        if answer.cost is not None:
            totals["usage"] |= {"cost": answer.cost, "is_byok": False}
    if answer.host:
        endpoint = {"provider": answer.host, "model": answer.model, "selected": True}
        totals["openrouter_metadata"] = {
            "requested": request.model or answer.model,
            "strategy": "direct",
            "summary": f"Served by {answer.host} (simulated).",
            "attempt": 1,
            "is_byok": False,
            "region": None,
            "endpoints": {"total": 1, "available": [endpoint]},
        }
    return totals
