"""How every door ends a run: its report, its gates, its exit code and the text to print."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_inferock.core.errors import ExitCode
from pytest_inferock.core.settings import Assumptions
from pytest_inferock.core.text import printable
from pytest_inferock.ledger.gates import FailOn, exit_code, gate_failures
from pytest_inferock.records.surfaces import Surface
from pytest_inferock.store.selection import Selection

if TYPE_CHECKING:
    from pytest_inferock.report.report import Report


@dataclass
class RunResult:
    report: "Report"
    # The report, or a baseline that was asked for, could not be written.
    unwritten: bool
    baseline_notes: list[str] = field(default_factory=list)

    def exit_code(self, fail_on: FailOn, require: tuple[Surface, ...]) -> ExitCode:
        return ExitCode.INCOMPLETE if self.unwritten else exit_code(self.report.receipt, fail_on, require)

    def text(self, fail_on: FailOn, require: tuple[Surface, ...], *, width: int, colour: bool) -> str:
        from pytest_inferock.report import terminal

        failed = "\x1b[31mFailed: {}\x1b[0m" if colour else "Failed: {}"
        failures = [failed.format(printable(each)) for each in gate_failures(self.report.receipt, fail_on, require)]
        receipt = terminal.render(self.report, width=width, colour=colour).rstrip("\n")
        return "\n".join([receipt, *map(printable, self.baseline_notes), *failures])


def finish(selection: Selection, folder: Path, assumptions: Assumptions | None = None) -> RunResult:
    """Write the report folder and, under GitHub Actions, the job's summary."""
    # Slow to import, and a worker never gets here.
    from pytest_inferock.report.report import append_step_summary, publish

    report = publish(selection, folder, assumptions)
    append_step_summary(report)
    return RunResult(report, unwritten=report.error is not None)
