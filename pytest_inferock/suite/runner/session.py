"""One run of an accepted plan, from its first reservation to its published receipt.

The dashboard calls `conduct`. The pytest plugin starts the tasks itself, here or in workers, and calls `finish`.
"""

import os
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_inferock.core.encoding import to_pretty_json
from pytest_inferock.core.errors import InferockError
from pytest_inferock.core.files import write_file
from pytest_inferock.core.home import Home
from pytest_inferock.core.names import Provider
from pytest_inferock.recording.active_run import LocalRun
from pytest_inferock.recording.finishing import RunResult, finish
from pytest_inferock.records.call import Call
from pytest_inferock.records.reason import Reason, reason
from pytest_inferock.records.run import Agent, Run
from pytest_inferock.store.selection import Selection
from pytest_inferock.store.store import Store
from pytest_inferock.suite.plan.consent import AcceptedPlan
from pytest_inferock.suite.plan.model import Plan, PlannedTask

if TYPE_CHECKING:
    from pytest_inferock.ledger.model import Receipt
    from pytest_inferock.suite.runner.runner import Runner

ESTIMATE_FILE = "estimate.json"
INTERRUPTED = reason("problem.interrupted")


@dataclass(frozen=True)
class Progress:
    # Operations by provider: a retry adds to neither.
    planned: dict[Provider, int]
    done: dict[Provider, int]
    spent_usd: Decimal
    cap_usd: Decimal
    simulated: bool
    # Why the run is winding down early, once it is.
    stopping: str | None
    # Since the last call ended, beside the limit for one call.
    silent_s: float
    timeout_s: float
    in_flight: int


class SessionRun(LocalRun):
    def __init__(self, store: Store, run: Run) -> None:
        super().__init__(store, run)
        self.operations: Counter[Provider] = Counter()
        self.last_heard = time.monotonic()

    def record(self, calls: Sequence[Call]) -> None:
        super().record(calls)
        with self._recording:
            self.last_heard = time.monotonic()
            self.operations.update(
                call.provider
                for call in calls
                if call.outcome != "pending" and not call.attempt and call.traffic != "organic"
            )


def write_estimate(plan: Plan, folder: Path) -> None:
    write_file(folder / ESTIMATE_FILE, to_pretty_json(plan.estimate))


class Session:
    """Making one begins the run, or raises StoreError before any call. `progress` and `abort` suit any thread."""

    def __init__(
        self, accepted: AcceptedPlan, home: Home, report_dir: Path | None = None, agent: Agent | None = None
    ) -> None:
        self.plan = accepted.plan
        if (self.plan.choices.generator == "agent") != (agent is not None):
            raise TypeError("A plan for the agent generator, and no other, is run by an AgentSession.")
        self.run = self.plan.new_run()
        if self.run.suite:
            self.run.suite.agent = agent
        self.folder = report_dir or home.run_folder(self.run.id)
        # Each hears the reason of an abort.
        self.on_abort: list[Callable[[Reason], None]] = []
        self._aborted: Reason | None = None
        self._runner: Runner | None = None
        if report_dir is None:
            home.create()
        # This also shows, before any money is spent, that the receipt will have somewhere to go.
        write_estimate(self.plan, self.folder)
        # Nothing simulated enters the history.
        self._store = Store(None, in_memory=True) if self.plan.choices.offline else Store(home)
        self.active_run = SessionRun(self._store, self.run)

    def conduct(self, environ: Mapping[str, str] = os.environ) -> RunResult:
        """Send the whole plan from this process, and block until its receipt is written."""
        runner = self.runner(environ)
        for part in self.plan.providers:
            runner.start(part, part.tasks)
        return self.finish()

    def runner(self, environ: Mapping[str, str] = os.environ) -> "Runner":
        """This process's runner. A controller whose workers do the sending never loads one."""
        from pytest_inferock.suite.runner.runner import Runner

        if self._runner is None:
            self._runner = Runner(self.plan, self.run.id, self.active_run, environ)
            self.on_abort.append(self._runner.abort)
            if self._aborted:
                self._runner.abort(self._aborted)
        return self._runner

    def expect(self, provider: Provider, tasks: Sequence[PlannedTask]) -> None:
        """Count the provider's part as complete once these tasks are, rather than all that were planned."""
        for planned in self.run.suite.planned if self.run.suite else ():
            if planned.provider == provider:
                planned.calls = sum(len(task.calls) for task in tasks)

    def progress(self) -> Progress:
        planned = {part.provider: part.calls for part in (self.run.suite.planned if self.run.suite else ())}
        return Progress(
            planned=planned,
            done={provider: self.active_run.operations[provider] for provider in planned},
            spent_usd=self.active_run.spent_usd,
            cap_usd=self.plan.estimate.cap_usd,
            simulated=self.plan.choices.offline,
            stopping=str(self.active_run.stopped) if self.active_run.stopped else None,
            silent_s=time.monotonic() - self.active_run.last_heard,
            timeout_s=self.plan.choices.timeout_s,
            in_flight=self.active_run.budget.open_calls if self.active_run.budget else 0,
        )

    def abort(self, why: Reason = INTERRUPTED) -> None:
        """Spend nothing more. It returns at once; the run still ends with a receipt, marked incomplete."""
        if self.run.state == "running":
            self._aborted = self._aborted or why
            self.active_run.stop(why)
            for listener in self.on_abort:
                listener(why)

    def finish(self) -> RunResult:
        """Wait for this process's calls, publish the receipt, and update the baselines."""
        if self._runner:
            self._runner.close()
        with self._store:
            selection = self.active_run.finish()
            result = finish(selection, self.folder)
            result.baseline_notes = notes = self._extend_drift_baselines(result.report.receipt, selection)
            try:
                notes += self._record_baseline(selection)
            except InferockError as error:
                notes.append(f"No baseline was recorded. {error}")
                result.unwritten = True
        return result

    def _extend_drift_baselines(self, receipt: "Receipt", selection: Selection) -> list[str]:
        from pytest_inferock.suite.drift import extend_drift_baselines
        from pytest_inferock.suite.serving import extend_serving_baselines

        if self.run.mode != "live" or receipt.status != "complete":
            return []
        results = {section.provider: section.battery.results for section in receipt.providers if section.battery}
        try:
            notes = extend_drift_baselines(self.plan.settings, self.run, results)
            calls = list(selection.calls())
            for part in self.plan.providers:
                own = [call for call in calls if call.provider == part.provider]
                notes += extend_serving_baselines(self.plan.settings, part.planned(), self.run.id, own)
            return notes
        except InferockError as error:
            return [f"The drift baseline was not extended. {error}"]

    def _record_baseline(self, selection: Selection) -> list[str]:
        from pytest_inferock.suite.baseline import record_baseline

        asked = self.plan.choices.record_baseline
        return record_baseline(self.plan.settings, self.run, selection.calls()) if asked else []
