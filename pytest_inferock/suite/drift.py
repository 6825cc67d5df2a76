"""The drift baseline: a model's first complete battery results, in a small file to commit or keep in CI."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from pytest_inferock.core.encoding import digest, to_pretty_json
from pytest_inferock.core.errors import InputError
from pytest_inferock.core.files import write_file
from pytest_inferock.core.names import Provider
from pytest_inferock.core.settings import Settings
from pytest_inferock.core.validation import validated
from pytest_inferock.providers.registry import TITLES
from pytest_inferock.records.call import BASELINE_RUNS, BATTERY_SIZE
from pytest_inferock.records.run import Planned, Run
from pytest_inferock.suite.battery import battery_protocol

File = TypeVar("File")


@dataclass(frozen=True)
class Subject:
    """Results are comparable only if all of this is the same."""

    provider: Provider
    model: str
    base_url: str | None
    pin: str | None
    # The questions, and how they are asked.
    protocol: str


@dataclass
class DriftBaseline:
    subject: Subject
    # By run id: a "1" or "0" for each question.
    runs: dict[str, str]
    schema_version: int = 1

    def __post_init__(self) -> None:
        if not all(re.fullmatch(f"[01]{{{BATTERY_SIZE}}}", marks) for marks in self.runs.values()):
            raise ValueError(f"should have {BATTERY_SIZE} marks, each 0 or 1, for every run")


def load_drift_baseline(settings: Settings, planned: Planned) -> tuple[str, ...]:
    return tuple(_load(settings, subject_of(planned, battery_protocol())).runs.values())


def extend_drift_baselines(settings: Settings, run: Run, results: dict[Provider, str]) -> list[str]:
    """Add a complete live run to each baseline that is still forming. A full baseline never changes."""
    sentences = []
    for planned in run.suite.planned if run.suite and run.mode == "live" else ():
        marks = results.get(planned.provider, "-")
        baseline = _load(settings, subject_of(planned, battery_protocol()))
        if "-" not in marks and len(baseline.runs) < BASELINE_RUNS:
            baseline.runs[run.id] = marks
            path = baseline_path(settings, baseline.subject)
            write_file(path, to_pretty_json(baseline))
            sentences.append(saved_note(planned.provider, "drift baseline", len(baseline.runs), path))
    return sentences


def subject_of(planned: Planned, protocol: str) -> Subject:
    return Subject(planned.provider, planned.model, planned.base_url, planned.pin, protocol)


def baseline_path(settings: Settings, subject: Subject, folder: str = "") -> Path:
    model = re.sub(r"[^\w.-]+", "-", subject.model)[:80]
    return Path(settings.baselines) / "drift" / folder / f"{subject.provider}-{model}-{digest(subject)[-8:]}.json"


def read_baseline(path: Path, decode: Callable[[str], File]) -> File | None:
    """None if there is none yet."""
    try:
        return decode(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(
            f"Cannot read the drift baseline {path}: {error}. Restore it, or delete it to start a new one."
        ) from None


def saved_note(provider: Provider, what: str, runs: int, path: Path) -> str:
    return (
        f"{TITLES[provider]} {what}: run {runs} of {BASELINE_RUNS} is saved in {path}. "
        "Commit the whole drift folder, or keep it in a CI artifact."
    )


def _load(settings: Settings, subject: Subject) -> DriftBaseline:
    path = baseline_path(settings, subject)
    found = read_baseline(path, lambda text: validated(DriftBaseline, msgspec.json.decode(text)))
    return found or DriftBaseline(subject, {})
