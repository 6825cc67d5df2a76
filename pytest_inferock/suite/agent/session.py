"""A run with the agent generator: on each provider, the exercises in turn and then the fill."""

import os
import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_inferock.core.home import Home
from pytest_inferock.core.names import Provider
from pytest_inferock.providers.registry import TITLES
from pytest_inferock.recording.finishing import RunResult
from pytest_inferock.records.call import Call
from pytest_inferock.records.reason import reason
from pytest_inferock.suite.agent.exercise_run import ExerciseContext, ExerciseRun
from pytest_inferock.suite.agent.exercises import Exercise, load_exercises
from pytest_inferock.suite.agent.fill import still_needed
from pytest_inferock.suite.agent.gate import AgentGrader, Stop
from pytest_inferock.suite.agent.opencode import Program
from pytest_inferock.suite.plan.consent import AcceptedPlan
from pytest_inferock.suite.plan.model import ProviderPlan
from pytest_inferock.suite.plan.scope import access_for
from pytest_inferock.suite.runner.runner import Runner, explain
from pytest_inferock.suite.runner.sender import TaskResult
from pytest_inferock.suite.runner.session import Progress, Session


@dataclass
class ExerciseResult:
    exercise: Exercise
    calls: list[Call] = field(default_factory=list)
    stop: Stop | None = None
    # The agent changed the stub.
    edited: bool = False
    done: Future[None] = field(default_factory=Future)


@dataclass
class ProviderExercises:
    """One provider's exercises and fill, with their results so far."""

    part: ProviderPlan
    exercises: dict[str, ExerciseResult]
    # By id, the tasks that were still needed. It ends once they have been started.
    fill: Future[dict[str, TaskResult]] = field(default_factory=Future)

    @property
    def organic(self) -> list[Call]:
        return [call for result in self.exercises.values() for call in list(result.calls)]


class AgentSession(Session):
    """Everything is sent from this process, since a proxy needs the LocalRun itself."""

    def __init__(self, accepted: AcceptedPlan, program: Program, home: Home, report_dir: Path | None = None) -> None:
        budget = accepted.plan.estimate.agent_budget
        assert budget is not None
        self._budget = budget
        self._program = program
        self._halted = threading.Event()
        self._threads = ThreadPoolExecutor(len(accepted.plan.providers), "inferock-agent")
        self._begun = False
        exercises = load_exercises()[: budget.exercises]
        self.by_provider: dict[Provider, ProviderExercises] = {
            part.provider: ProviderExercises(part, {exercise.id: ExerciseResult(exercise) for exercise in exercises})
            for part in accepted.plan.providers
        }
        super().__init__(accepted, home, report_dir, agent=program.agent)
        self.on_abort.append(lambda _: self._halted.set())

    def conduct(self, environ: Mapping[str, str] = os.environ) -> RunResult:
        self.begin(environ)
        return self.finish()

    def begin(self, environ: Mapping[str, str] = os.environ) -> None:
        """Start every provider's exercises, once, and return."""
        if not self._begun:
            self._begun = True
            runner = self.runner(environ)
            for work in self.by_provider.values():
                self._threads.submit(self._run_provider, work, runner, environ)

    def progress(self) -> Progress:
        """What is planned shrinks, as exercises end under their budget and tasks turn out not to be needed."""
        fill = super().progress()
        planned, done = dict(fill.planned), dict(fill.done)
        for provider, work in self.by_provider.items():
            for result in work.exercises.values():
                planned[provider] += len(result.calls) if result.done.done() else self._budget.calls_per_exercise
                done[provider] += len(result.calls)
        return replace(fill, planned=planned, done=done)

    def finish(self) -> RunResult:
        self._threads.shutdown()
        return super().finish()

    def _run_provider(self, work: ProviderExercises, runner: Runner, environ: Mapping[str, str]) -> None:
        part, needed = work.part, list(work.part.tasks)
        try:
            self._run_exercises(work, environ)
            needed = still_needed(self.run, part, work.organic)
            self.expect(part.provider, needed)
        except Exception as error:
            self.abort(reason("problem.sending_failed", provider=TITLES[part.provider], error=explain(error)))
        finally:
            for result in work.exercises.values():
                if not result.done.done():
                    result.stop = Stop("did not run to its end: see the receipt.")
                    result.done.set_result(None)
            # After a stop this sends nothing, and each task learns why.
            work.fill.set_result(runner.start(part, needed))

    def _run_exercises(self, work: ProviderExercises, environ: Mapping[str, str]) -> None:
        part, title = work.part, TITLES[work.part.provider]
        grader = AgentGrader(self.plan.settings, may_download=True, labels=self.plan.choices.labels)
        grader.warm(part.provider, part.model)
        context = ExerciseContext(
            program=self._program,
            part=part,
            access=access_for(part, False, environ),
            budget=self._budget,
            call_timeout_s=self.plan.choices.timeout_s,
            active_run=self.active_run,
            grader=grader,
            environ=environ,
            halted=self._halted,
        )
        results, report = list(work.exercises.values()), self.active_run.report
        for result in results:
            if self._halted.is_set():
                break
            exercise_run = ExerciseRun(context, result.exercise, result.calls)
            result.stop, result.edited = exercise_run.run(), exercise_run.edited
            if self._halted.is_set():
                break
            if stop := result.stop:
                code = "note.exercise_stopped" if stop.within_plan else "problem.exercise_stopped"
                report(reason(code, provider=title, exercise=result.exercise.id, why=stop.reason))
            result.done.set_result(None)
            # The agent or the provider does not work, and the next exercise would only wait as long to show it.
            if result is not results[-1] and not any(call.outcome == "delivered" for call in result.calls):
                report(reason("problem.exercise_unanswered", provider=title, exercise=result.exercise.id))
                break
        edited = sum(result.edited for result in results)
        report(reason("note.edited", provider=title, edited=edited, exercises=len(results)))
