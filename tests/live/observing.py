"""Runs an accepted plan with the suite's own runner and budget, and keeps what each provider sent back."""

import asyncio
import time
from dataclasses import dataclass, field
from unittest import mock

import httpx
from msgspec.structs import replace

from pytest_inferock.core.home import Home
from pytest_inferock.core.secrets import Secret
from pytest_inferock.grading.grader import Grader
from pytest_inferock.providers.access import auth_headers
from pytest_inferock.providers.adapters import build_input_count, read_reply, read_request
from pytest_inferock.records.call import Call
from pytest_inferock.records.exchange import Exchange
from pytest_inferock.records.reply import Reply
from pytest_inferock.records.request import Request
from pytest_inferock.report.folder import ReportFolder
from pytest_inferock.suite.plan.costs import exchange_of
from pytest_inferock.suite.plan.model import ProviderPlan
from pytest_inferock.suite.plan.scope import access_for
from pytest_inferock.suite.runner.connection import Connection
from pytest_inferock.suite.runner.session import Session

MADE_UP_KEY = "made-up-key-for-the-live-tests"
GENERATION_WAIT_S = 60
_TIMEOUT_S = 30


@dataclass(repr=False, eq=False)
class Attempt:
    # As on the receipt, with the signals that need several calls.
    call: Call
    exchange: Exchange
    request: Request
    reply: Reply

    def __str__(self):
        return f"{self.call.task} on {self.call.route}, call {self.call.id}"


@dataclass(repr=False)
class Observed:
    """One provider's part of the run."""

    part: ProviderPlan
    official: bool
    # The tasks whose requests the provider's counter takes.
    countable: set[str]
    # The last attempt of each operation.
    attempts: list[Attempt] = field(default_factory=list)
    with_wrong_key: Exchange | None = None
    # OpenRouter: one call, and the status and text of /generation's answer about it.
    generation: tuple[Call, int | None, str] | None = None


def observe(accepted, environ, report_dir):
    """The run's result, and what was observed by provider. Ctrl-C ends it early, with a receipt."""
    session, exchanges, grade = Session(accepted, Home(), report_dir), {}, Grader.grade

    # The product keeps no reply, and some assumptions are about what a Call leaves out.
    def keep_and_grade(grader, exchange):
        exchanges[exchange.origin.id] = exchange
        return grade(grader, exchange)

    with mock.patch.object(Grader, "grade", keep_and_grade):
        try:
            result = session.conduct(environ)
        except KeyboardInterrupt:
            session.abort()
            return session.finish(), {}
    if result.report.error:
        return result, {}

    calls = sorted(ReportFolder(session.folder).calls(), key=lambda call: call.attempt)
    last = {call.operation: call for call in calls if call.id in exchanges}
    found = {}
    for part in accepted.plan.providers:
        access = access_for(part, False, environ)
        firsts = {task.id: task.calls[0] for task in part.tasks}
        countable = {name for name, c in firsts.items() if build_input_count(c.route, c.prompt, part.model, access)}
        seen = found[part.provider] = Observed(part, access.official, countable)
        for call in (call for call in last.values() if call.provider == part.provider):
            request = read_request(exchanges[call.id])
            seen.attempts.append(Attempt(call, exchanges[call.id], request, read_reply(exchanges[call.id], request)))
        if delivered := [each.call for each in seen.attempts if each.call.outcome == "delivered"]:
            seen.with_wrong_key = asyncio.run(_ask_with_wrong_key(part, access))
            if part.entry.router:
                seen.generation = _generation_of(delivered[0], access)
    return result, found


async def _ask_with_wrong_key(part, access):
    """It is outside the budget, so it names no model: a gateway that ignores keys has nothing to bill."""
    wrong = replace(access, key=Secret(MADE_UP_KEY), signer=None)
    exchange = exchange_of(part.tasks[0].calls[0], replace(part, model="no-such-model"), wrong)
    connection = Connection(wrong, _TIMEOUT_S)
    try:
        await connection.send(exchange, _TIMEOUT_S)
    finally:
        await connection.close()
    return exchange


def _generation_of(call, access):
    deadline = time.monotonic() + GENERATION_WAIT_S
    with httpx.Client(headers=auth_headers(access), timeout=_TIMEOUT_S) as client:
        while True:
            try:
                reply = client.get(f"{access.base_url}/generation", params={"id": call.response_id})
            except httpx.HTTPError as error:
                return call, None, type(error).__name__
            if reply.status_code != 404 or time.monotonic() > deadline:
                return call, reply.status_code, reply.text
            time.sleep(5)
