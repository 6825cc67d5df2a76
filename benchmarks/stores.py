"""Large stores of made-up traffic. Each call is a really graded one, under fresh ids and hashes."""

import json
import random
from datetime import timedelta
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from pytest_inferock.core.encoding import new_id
from pytest_inferock.core.home import Home
from pytest_inferock.core.settings import Settings
from pytest_inferock.grading.grader import Grader
from pytest_inferock.records.call import Call, Timing
from pytest_inferock.records.exchange import Exchange, Origin
from pytest_inferock.records.run import Run
from pytest_inferock.simulator import Simulator
from pytest_inferock.store.store import Store
from tests.support.calls import START
from tests.support.exports import openai_costs_csv

_QUESTION = [{"role": "user", "content": "Summarise the release notes for the billing service."}]
_REQUESTS = [
    ("openai", "openai_chat", "https://api.openai.com/v1/chat/completions", "gpt-6-luna"),
    ("openai", "openai_chat", "https://api.openai.com/v1/chat/completions", "gpt-5.4-mini"),
    ("anthropic", "anthropic_messages", "https://api.anthropic.com/v1/messages", "claude-haiku-5-5"),
]
_FAULTY_SHARE = 0.01
_LABELS = [{"team": f"team-{n % 5}", "feature": f"feature-{n}"} for n in range(20)]


def _graded(run: Run, faults: tuple[str, ...]) -> list[Call]:
    grader, simulator, calls = Grader(Settings(), may_download=False), Simulator(faults), []
    for provider, route, url, model in _REQUESTS:
        for stream in (False, True):
            request = {"model": model, "max_tokens": 500, "messages": _QUESTION, "stream": stream}
            if stream and provider == "openai":
                request["stream_options"] = {"include_usage": True}
            headers, body = {"x-stainless-retry-count": "0"}, json.dumps(request).encode()
            reply = simulator.answer(provider, "POST", url, headers, body)
            exchange = Exchange(
                origin=Origin(run_id=run.id),
                provider=provider,
                route=route,
                url=url,
                request_headers=headers,
                request_body=body,
                started_at=START,
                status=reply.status,
                response_headers=reply.headers,
                response_body=reply.body,
                timing=Timing(900, 300 if stream else None),
            )
            calls.append(grader.grade(exchange))
    return calls


def fill(home: Home, calls: int, *, repeated_share: float = 0.02) -> Run:
    """One proxy run of ten calls a second, each with two labels, and one in a hundred with a signal.

    `repeated_share` of them pay again for an earlier request. The others each ask something new.
    """
    home.create()
    chance, run = random.Random(calls), Run(mode="proxy", started_at=START)
    healthy, faulty = _graded(run, ()), _graded(run, ("empty_answers",))

    def made_up(number: int) -> Call:
        call = chance.choice(faulty if chance.random() < _FAULTY_SHARE else healthy)
        asked = call.asked
        assert asked
        if chance.random() >= repeated_share:
            asked = replace(asked, request=f"{chance.getrandbits(64):016x}"[: len(asked.request)])
        return replace(
            call,
            id=new_id(),
            started_at=START + timedelta(seconds=(number + chance.random()) / 10),
            response_id=f"chatcmpl-{chance.getrandbits(116):029x}",
            request_id=f"req_{chance.getrandbits(128):032x}",
            labels=chance.choice(_LABELS),
            asked=asked,
            timing=replace(call.timing, elapsed_ms=300 + int(chance.lognormvariate(6.5, 0.7))),
        )

    with Store(home) as store:
        store.begin(run)
        traffic = map(made_up, range(calls))
        while batch := list(islice(traffic, 5000)):
            store.put(batch)
        store.finish(run)
    return run


def write_export(home: Home, run: Run, path: Path) -> None:
    """OpenAI's export of costs, in agreement with the run."""
    with Store(home) as store:
        path.write_text(openai_costs_csv(call for call in store.select([run]).calls() if call.provider == "openai"))
