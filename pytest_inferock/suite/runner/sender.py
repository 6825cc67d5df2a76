"""One provider's calls: reserve, send, grade, record, and try again."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TypeVar

from pytest_inferock.core.encoding import new_id
from pytest_inferock.grading.grader import Grader
from pytest_inferock.recording.active_run import ActiveRun, CallRefused
from pytest_inferock.recording.reservation import Reservation
from pytest_inferock.records.call import Call
from pytest_inferock.records.exchange import Exchange, Origin
from pytest_inferock.suite.plan.costs import exchange_of
from pytest_inferock.suite.plan.model import Choices, PlannedCall, PlannedTask, ProviderPlan
from pytest_inferock.suite.runner.connection import Connection
from pytest_inferock.suite.runner.counting import Questions, TokenCounter
from pytest_inferock.suite.runner.pace import Pace, Stopped
from pytest_inferock.suite.runner.retries import Retries, is_rate_limited
from pytest_inferock.suite.runner.sampling import SamplingOptions

T = TypeVar("T")


@dataclass
class TaskResult:
    task: PlannedTask
    # Every attempt, once it is recorded.
    calls: list[Call] = field(default_factory=list)
    # Why some of the task's calls were not sent, or not tried again.
    stopped: str | None = None
    done: Future[None] = field(default_factory=Future)


@dataclass(frozen=True)
class SenderContext:
    """What the senders of one process share."""

    run_id: str
    choices: Choices
    active_run: ActiveRun
    grader: Grader
    # One thread. Grading or storing on the event loop would add to the latency of calls in flight.
    executor: Executor

    async def do(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self.executor, work, *arguments)


class ProviderSender:
    def __init__(self, part: ProviderPlan, connection: Connection, context: SenderContext) -> None:
        self.pace = Pace()
        self._part = part
        self.connection = connection
        self._context = context
        self._counter = TokenCounter(connection, part.model, context.choices)
        self._unfinished: dict[str, int] = {}
        self._group = asyncio.TaskGroup()
        self._sampling = SamplingOptions()

    async def run(self, results: Sequence[TaskResult]) -> None:
        """Send these tasks through the window, ending each result's `done` as its last call is recorded."""
        jobs = [(result, calls) for result in results for calls in _sequences(result.task)]
        # The longest sequence takes the longest, however wide the window.
        jobs.sort(key=lambda job: -len(job[1]))
        self._unfinished = {result.task.id: len(_sequences(result.task)) for result in results}
        queue = iter(jobs)
        async with self._group:
            for _ in range(self._context.choices.concurrency):
                self._group.create_task(self._work_through(queue))

    async def _work_through(self, queue: Iterator[tuple[TaskResult, Sequence[PlannedCall]]]) -> None:
        for result, calls in queue:
            try:
                for planned in calls:
                    async with self.pace.operation():
                        last = await self._operate(result, planned)
                    if last.outcome == "failed" and planned is not calls[-1]:
                        result.stopped = "an earlier call of its sequence failed"
                        break
            except Stopped:
                result.stopped = self.pace.reason
            self._part_ended(result)

    async def _operate(self, result: TaskResult, planned: PlannedCall) -> Call:
        """All attempts of one operation. It keeps its place in the window while it waits to try again."""
        operation_id, retries, attempt = new_id(), Retries(), 0
        planned, *plainer = self._sampling.ways_to_ask(planned)
        async with AsyncExitStack() as slowed:
            while True:
                if not retries.refusals:
                    await self.pace.turn()
                origin = Origin(
                    run_id=self._context.run_id,
                    id=new_id() if attempt else operation_id,
                    task=result.task.id,
                    operation_id=operation_id if attempt else None,
                    attempt=attempt,
                    traffic="fill" if self._context.choices.generator == "agent" else None,
                )
                exchange, call = await self._attempt(result, planned, origin)
                self.pace.attempt_ended(call)
                wait_s = retries.wait_after(exchange, call)
                if self._sampling.was_rejected(planned, call) and plainer:
                    planned, wait_s = plainer.pop(0), 0
                if wait_s is None:
                    self.pace.operation_ended(call)
                    return call
                resume_at = time.monotonic() + wait_s
                if is_rate_limited(call) and retries.refusals == 1:
                    await slowed.enter_async_context(self.pace.alone(wait_s))
                await self.pace.sleep(resume_at - time.monotonic())
                attempt += 1

    async def _attempt(self, result: TaskResult, planned: PlannedCall, origin: Origin) -> tuple[Exchange, Call]:
        context = self._context
        exchange, reservation = await context.do(self._ask, planned, origin)
        await self._wait_for(reservation)
        await self.connection.send(exchange, context.choices.timeout_s, streamed=planned.prompt.stream)
        call, questions = await context.do(self._grade, planned, exchange)
        if questions:
            # Outside the window: the count is not a call, and the next call need not wait for it.
            self._in_background(result, self._count_and_record(result, exchange, questions))
        else:
            await self._record(result, call)
        return exchange, call

    def _grade(self, planned: PlannedCall, exchange: Exchange) -> tuple[Call, Questions]:
        call = self._context.grader.grade(exchange)
        return call, self._counter.questions(planned, exchange) if call.outcome == "delivered" else {}

    def _ask(self, planned: PlannedCall, origin: Origin) -> tuple[Exchange, Reservation]:
        exchange = exchange_of(planned, self._part, self.connection.access)
        exchange.origin, exchange.started_at = origin, datetime.now(UTC)
        pending = self._context.grader.pending(exchange)
        origin.reserved_usd = pending.reserved_usd
        return exchange, Reservation(self._context.active_run, pending)

    async def _wait_for(self, reservation: Reservation) -> None:
        """Return only if the call may go now. Otherwise leave nothing reserved."""
        await reservation.wait_async(unless=self.pace.stopped)
        try:
            if reservation.answered:
                reservation.confirm()
        except CallRefused as refused:
            self.pace.stop(str(refused))
            await self._context.do(self._context.active_run.stop, refused.reason)
        if self.pace.reason is not None:
            await self._context.do(reservation.withdraw)
            raise Stopped

    async def _count_and_record(self, result: TaskResult, exchange: Exchange, questions: Questions) -> None:
        await self._counter.count(exchange, questions)
        await self._record(result, await self._context.do(self._context.grader.grade, exchange))

    async def _record(self, result: TaskResult, call: Call) -> None:
        await self._context.do(self._context.active_run.record, [call])
        result.calls.append(call)

    def _in_background(self, result: TaskResult, work: Coroutine[None, None, None]) -> None:
        self._unfinished[result.task.id] += 1
        self._group.create_task(work).add_done_callback(lambda _: self._part_ended(result))

    def _part_ended(self, result: TaskResult) -> None:
        self._unfinished[result.task.id] -= 1
        if not self._unfinished[result.task.id]:
            result.done.set_result(None)


def _sequences(task: PlannedTask) -> list[Sequence[PlannedCall]]:
    return [task.calls] if task.in_sequence else [(call,) for call in task.calls]
