"""The thread on which one process sends its share of a plan."""

import asyncio
import os
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

from pytest_inferock.core.errors import InferockError
from pytest_inferock.core.text import excerpt
from pytest_inferock.grading.grader import Grader
from pytest_inferock.providers.registry import TITLES
from pytest_inferock.recording.active_run import ActiveRun
from pytest_inferock.records.reason import Reason, reason
from pytest_inferock.suite.plan.model import Plan, PlannedTask, ProviderPlan
from pytest_inferock.suite.plan.scope import access_for
from pytest_inferock.suite.runner.connection import Connection
from pytest_inferock.suite.runner.sender import ProviderSender, SenderContext, TaskResult

# Calls in flight are billed whether or not we hang up, so a short wait for their usage is worth it.
ABORT_GRACE_S = 2.0


class Runner:
    """Every method is safe to call from any thread. Nothing is sent without a reservation from `active_run`."""

    def __init__(self, plan: Plan, run_id: str, active_run: ActiveRun, environ: Mapping[str, str] = os.environ) -> None:
        self._plan = plan
        self._environ = environ
        grader = Grader(plan.settings, may_download=not plan.choices.offline, labels=plan.choices.labels)
        self._context = SenderContext(
            run_id, plan.choices, active_run, grader, ThreadPoolExecutor(1, "inferock-grader")
        )
        self._senders: list[ProviderSender] = []
        self._aborted: str | None = None
        self._started: list[Future[None]] = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="inferock-calls", daemon=True)
        self._thread.start()

    def start(self, part: ProviderPlan, tasks: Sequence[PlannedTask]) -> dict[str, TaskResult]:
        """Begin one provider's tasks, all at once, and return their pending results by task id."""
        results = {task.id: TaskResult(task) for task in tasks}
        self._started.append(asyncio.run_coroutine_threadsafe(self._run(part, list(results.values())), self._loop))
        return results

    def abort(self, why: Reason) -> None:
        """Send nothing more, and soon give up the calls in flight."""
        # After `close`, there is nothing left to abort.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._abort, str(why))

    def close(self) -> None:
        """Wait until every call that was sent has been recorded."""
        wait(self._started)
        if not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(self._loop.shutdown_asyncgens(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
            self._context.executor.shutdown()

    def _abort(self, why: str) -> None:
        self._aborted = self._aborted or why
        for sender in self._senders:
            sender.pace.stop(why)
            self._loop.call_later(ABORT_GRACE_S, sender.connection.abandon)

    async def _run(self, part: ProviderPlan, results: list[TaskResult]) -> None:
        context = self._context
        problem = None
        try:
            sender = ProviderSender(part, await context.do(self._prepare, part), context)
            self._senders.append(sender)
            if self._aborted:
                sender.pace.stop(self._aborted)
            try:
                await sender.run(results)
            finally:
                await sender.connection.close()
        except Exception as error:
            problem = reason("problem.sending_failed", provider=TITLES[part.provider], error=explain(error))
            await context.do(context.active_run.stop, problem)
        finally:
            for result in results:
                if not result.done.done():
                    result.stopped = str(problem) if problem else None
                    result.done.set_result(None)

    def _prepare(self, part: ProviderPlan) -> Connection:
        choices = self._plan.choices
        access = access_for(part, choices.offline, self._environ)
        self._context.grader.warm(part.provider, part.model)
        if not choices.offline:
            return Connection(access, choices.timeout_s)
        from pytest_inferock.simulator.transport import transport
        from pytest_inferock.suite.plan.simulated import simulator_for

        simulator = simulator_for(part, choices.faults, self._plan.settings)
        return Connection(access, choices.timeout_s, transport(simulator, part.provider))


def explain(error: BaseException) -> str:
    """A message and no traceback, which could show the key."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, InferockError):
        return excerpt(str(error), 1000)
    return f"sending stopped on an error in this process ({type(error).__name__}: {excerpt(str(error), 300)})."
