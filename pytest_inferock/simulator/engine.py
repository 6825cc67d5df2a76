"""Answers a request as its provider would, with no I/O."""

import json
import threading
import time
from collections.abc import Iterable, Mapping
from itertools import count
from urllib.parse import urlsplit

from pytest_inferock.core.encoding import new_id
from pytest_inferock.core.names import Provider, Wire
from pytest_inferock.core.settings import Settings
from pytest_inferock.providers.adapters import WireRequest, read_request
from pytest_inferock.providers.registry import Entry, entry_of, registry
from pytest_inferock.records.call import Usage, segment_of
from pytest_inferock.records.request import Request
from pytest_inferock.simulator import content, damage
from pytest_inferock.simulator.content import KnownPrompt
from pytest_inferock.simulator.counts import counted_call
from pytest_inferock.simulator.errors import error_reply
from pytest_inferock.simulator.faults import FAULTS, REJECTIONS, fault_names
from pytest_inferock.simulator.formats import chat, converse, gemini, messages, responses
from pytest_inferock.simulator.meter import Meter
from pytest_inferock.simulator.model import Answer, SimulatedReply
from pytest_inferock.wire.paths import bare_path, is_token_count, wire_of

_FORMATS = {
    "openai_chat": (chat.whole, chat.stream),
    "openrouter_chat": (chat.whole, chat.stream),
    "openai_responses": (responses.whole, responses.stream),
    "anthropic_messages": (messages.whole, messages.stream),
    "gemini_generate": (gemini.whole, gemini.stream),
    "bedrock_converse": (converse.whole, converse.stream),
}
_WEB_PAGE = b"<!doctype html><title>Sign in</title><p>Sign in to use this network (simulated)."
_SLOWDOWN = 1.4
_HIDDEN_PROMPT_TOKENS = 9


class Simulator:
    """Safe to share between threads. It remembers only cached prefixes, and what a fault needs."""

    def __init__(
        self, faults: Iterable[str] = (), settings: Settings | None = None, prompts: Iterable[KnownPrompt] = ()
    ) -> None:
        self._faults = {name: FAULTS[name] for name in fault_names(faults)}
        self._settings = settings or Settings()
        self._entries, self._prompts = registry(self._settings), tuple(prompts)
        self._meter = Meter(self._settings, _HIDDEN_PROMPT_TOKENS if "serving_changed" in self._faults else 0)
        self._failed_once: set[int] = set()
        self._reruns = count()
        self._mutex = threading.Lock()

    def answer(
        self, provider: Provider, method: str, url: str, headers: Mapping[str, str], body: bytes
    ) -> SimulatedReply:
        """`url` may be only a path. Header names are in lower case."""
        entry = self._entries.get(provider) or entry_of(provider)
        route, count_field = wire_of(method, url, entry.wires, body), None
        if is_token_count(url) and method == "POST":
            route, url, body, count_field = counted_call(url, body)
        if route is None or route not in _FORMATS:
            return error_reply(entry, "not_found")
        request = read_sent(provider, route, url, headers, body)
        if not (request.readable and request.model):
            return error_reply(entry, "bad_request")
        if count_field:
            return SimulatedReply.json({count_field: self._meter.input_tokens(provider, request)})
        with self._mutex:
            reply = self._generate(entry, route, url, request)
        reply.headers |= {name: start + new_id() + new_id() for name, start in entry.marks.request_id.items()}
        return reply

    def _generate(self, entry: Entry, route: Wire, url: str, request: Request) -> SimulatedReply:
        known = content.recognize(request, self._prompts)
        active = frozenset(
            name
            for name, fault in self._faults.items()
            if fault.applies_to(entry, request.model) and (None in (fault.task, known.task) or fault.task == known.task)
        )
        if failure := self._failure(entry, request, active):
            return failure
        answer = self._compose(entry.id, route, request, known, active)
        reply = _on_the_wire(answer, route, url, request)
        if "cut" in active and request.stream:
            reply.chunks, reply.ending = reply.chunks[: max(1, len(reply.chunks) // 2)], "cut"
        if "latency_billed" in active:
            reply.delay_s = self._acceptable_ms(request, answer.usage or Usage()) * _SLOWDOWN / 1000
        return reply

    def _failure(self, entry: Entry, request: Request, active: frozenset[str]) -> SimulatedReply | None:
        for problem in REJECTIONS:
            if problem in active:
                return error_reply(entry, problem)
        for ending in ("reset", "hang"):
            if ending in active:
                return SimulatedReply(ending=ending)
        if "html" in active:
            return SimulatedReply(headers={"content-type": "text/html"}, chunks=(_WEB_PAGE,))
        if "provider_error" in active or "provider_downtime" in active:
            return error_reply(entry, "server", final=True)
        if "retry_amplification" in active:
            operation = hash((entry.id, request.body))
            self._failed_once ^= {operation}
            if operation in self._failed_once:
                return error_reply(entry, "overloaded")
        return None

    def _compose(
        self, provider: Provider, route: Wire, request: Request, known: KnownPrompt, active: frozenset[str]
    ) -> Answer:
        answer = Answer(id=new_id() + new_id(), created=int(time.time()), model=request.model or "")
        answer.tool_call = content.tool_call_for(request)
        answer.text = "" if answer.tool_call else content.text_for(request, known)
        if "drift_regression" in active and (facts := known.contract.rerun_facts) and next(self._reruns) % 5 == 2:
            answer.text = content.stating(facts[:-1])
        if "serving_changed" in active and known.contract.fingerprint_item is not None:
            answer.text = f"Certainly. {answer.text}"
        if route == "openrouter_chat":
            answer.host = _host_of(request)
        if "served_model_mismatch" in active:
            damage.substitute(answer, request)
        damage.damage_words(answer, request, active)

        output = self._output_within_limit(answer, provider, request) * request.choices
        usage = self._meter.usage(provider, route, request, output)
        answer.usage = damage.damage_usage(usage, answer, request, active)
        if answer.host and answer.usage:
            answer.cost = self._meter.cost(provider, answer.model, damage.usage_charged(answer.usage, active))
        return answer

    def _output_within_limit(self, answer: Answer, provider: Provider, request: Request) -> int:
        said = answer.text + "".join((answer.tool_call.name, answer.tool_call.arguments) if answer.tool_call else ())
        tokens = self._meter.output_tokens(provider, answer.model, said)
        limit = request.max_output_tokens
        if limit is None or tokens <= limit:
            return tokens
        answer.text, answer.finish = answer.text[: len(answer.text) * limit // tokens], "length"
        return limit

    def _acceptable_ms(self, request: Request, usage: Usage) -> int:
        thresholds = self._settings.thresholds
        segment = segment_of(batch=request.batch, reasoning=request.reasoning)
        return thresholds.acceptable_ms(segment, usage.output)


def read_sent(provider: Provider, route: Wire, url: str, headers: Mapping[str, str], body: bytes) -> Request:
    exchange = WireRequest(url, dict(headers), body).exchange(provider, route)
    exchange.compressed = True
    return read_request(exchange)


def _host_of(request: Request) -> str:
    """The pinned host, or else the model's own maker, under a display name."""
    slug = (request.pinned_hosts[0] if request.pinned_hosts else request.model or "").partition("/")[0]
    return slug.replace("-", " ").title().replace("ai", "AI")


def _on_the_wire(answer: Answer, route: Wire, url: str, request: Request) -> SimulatedReply:
    whole, stream = _FORMATS[route]
    if not request.stream:
        return SimulatedReply.json(whole(answer, request))
    content_type = "text/event-stream"
    if route == "gemini_generate" and "alt=sse" not in urlsplit(url).query:
        stream, content_type = gemini.array_stream, "application/json"
    chunks = tuple(stream(answer, request))
    if bare_path(url).endswith("-stream"):
        content_type = converse.STREAM_TYPE
        if route == "anthropic_messages":
            chunks = tuple(converse.chunk(json.loads(event.partition(b"data:")[2])) for event in chunks)
    return SimulatedReply(headers={"content-type": content_type}, chunks=chunks)
