"""Token baselines: what each task really used on one model, from which the expected cost is worked out.

The user's own are in `<baselines>/tokens/`, one file for each provider and model. The shipped ones are files of the
same kind, and stand in for any model.
"""

import ipaddress
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Literal
from urllib.parse import quote, urlsplit

from msgspec import Struct, convert, json, to_builtins
from msgspec.structs import astuple

from pytest_inferock.core.encoding import digest, to_pretty_json
from pytest_inferock.core.files import shipped, write_file
from pytest_inferock.core.names import Provider
from pytest_inferock.core.settings import Settings
from pytest_inferock.core.validation import NO_OTHER_KEYS, validated
from pytest_inferock.providers.catalog import for_model
from pytest_inferock.providers.registry import TITLES, registry
from pytest_inferock.records.call import Call, Usage
from pytest_inferock.records.run import Run
from pytest_inferock.suite.errors import BaselineNotMeasured
from pytest_inferock.suite.manifest import load_suite
from pytest_inferock.suite.model import Task

_RECORD = "Run `pytest --inferock --record-baseline`, which asks for consent to the worst case, to measure your own"
_LARGEST_FILE_BYTES = 2**20


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """One baseline file."""

    __pydantic_config__ = NO_OTHER_KEYS
    status: Literal["measured"] = "measured"
    suite: str
    manifest_hash: str
    provider: Provider
    model: str
    host: str
    recorded_on: date
    # Summed over each task's calls.
    tasks: dict[str, dict[Literal["input", "cache_read", "cache_write", "output", "reasoning"], int]]
    # Over every other field.
    digest: str = ""

    def with_digest(self) -> "Measurement":
        return replace(self, digest=digest(replace(self, digest="")))


class Baseline(Struct, frozen=True, kw_only=True):
    """The tokens to expect of each task that one provider runs."""

    tasks: dict[str, Usage]
    digest: str
    # Whose it is and what it was measured on.
    provenance: str
    # It was not measured on this model at this host.
    rough: bool


def load_baseline(settings: Settings, provider: Provider, model: str, base_url: str | None) -> Baseline:
    """The user's own for this model if there is one, else the shipped one. Raises if that one is unusable."""
    needed = [task.id for task in _tasks_of(settings, provider, model)]
    path = _own_path(settings, provider, model)
    if own := path.exists():
        remedy = f"{_RECORD} again, or delete that file to use the shipped baseline."
        measurements = [_read(path, remedy)]
        if (measurements[0].provider, measurements[0].model.lower()) != (provider, model.lower()):
            raise _not_measured(path, f"was measured on {measurements[0].model}, not {model}", remedy)
    else:
        path, remedy = shipped("baselines") / "shipped", f"{_RECORD}, or reinstall pytest-inferock."
        measurements = [_read(file, remedy) for file in sorted(path.glob("*.json"))]
        if not measurements:
            raise _not_measured(path, "holds no baseline", remedy)

    # Where two files have a task, this provider's wins.
    ordered = sorted(measurements, key=lambda each: each.provider == provider)
    tasks = {task: tokens for each in ordered for task, tokens in each.tasks.items()}
    if absent := [task for task in needed if task not in tasks]:
        raise _not_measured(path, f"has no tokens for {absent[0]}", remedy)
    sources = dict.fromkeys(f"{each.model} at {each.host}, {each.recorded_on}" for each in measurements)
    return Baseline(
        tasks={task: convert(tasks[task], Usage) for task in needed},
        digest=measurements[0].digest if own else digest([each.digest for each in measurements]),
        provenance=f"{'your own' if own else 'shipped'}, measured on {' and '.join(sources)}",
        rough=not own or measurements[0].host != _host_name(provider, base_url),
    )


def record_baseline(settings: Settings, run: Run, calls: Iterable[Call]) -> list[str]:
    """Write each provider's baseline, if every call of a live run came back with usage. Returns lines to print."""
    if run.mode != "live" or run.suite is None or run.suite.generator != "built-in":
        return ["No baseline was recorded: one comes only from a live run of the built-in suite."]
    answered: dict[tuple[Provider, str | None], dict[str, Usage]] = defaultdict(dict)
    for call in calls:
        if call.usage and call.outcome == "delivered" and not call.mocked:
            answered[call.provider, call.task][call.operation] = call.usage

    suite, measurements = load_suite(), []
    for planned in run.suite.planned:
        measurement = Measurement(
            suite=suite.version,
            manifest_hash=suite.hash,
            provider=planned.provider,
            model=planned.model,
            host=_host_name(planned.provider, planned.base_url),
            recorded_on=run.started_at.date(),
            tasks={},
        )
        for task in _tasks_of(settings, planned.provider, planned.model):
            usages = answered[planned.provider, task.id].values()
            total = Usage(*map(sum, zip(*map(astuple, usages), strict=True)))
            if len(usages) != len(task.calls) or min(total.input, total.output) <= 0:
                return [f"No baseline was recorded: {task.id} lacks usage on {TITLES[planned.provider]}. Try again."]
            measurement.tasks[task.id] = to_builtins(total)
        measurements.append(measurement.with_digest())
    if run.problems:
        return ["No baseline was recorded, because the run is incomplete. Try again."]

    sentences = []
    for measurement in measurements:
        path = _own_path(settings, measurement.provider, measurement.model)
        write_file(path, to_pretty_json(measurement))
        sentences.append(
            f"Recorded the token baseline {Path(*path.parts[-3:]).as_posix()}. "
            "Commit it: the estimate hash depends on it."
        )
    return sentences


def _tasks_of(settings: Settings, provider: Provider, model: str) -> list[Task]:
    return load_suite().tasks_for(for_model(registry(settings)[provider], model), model)


def _own_path(settings: Settings, provider: Provider, model: str) -> Path:
    # Lower case, so that file systems that ignore case and those that do not find the same file.
    return Path(settings.baselines) / "tokens" / quote(f"{provider}-{model.lower()}.json", safe="")


def _host_name(provider: Provider, base_url: str | None) -> str:
    """Where a baseline was measured, safe to commit: no port, path or credentials."""
    if base_url is None:
        return TITLES[provider]
    host = urlsplit(base_url).hostname or ""
    try:
        local = ipaddress.ip_address(host).is_loopback
    except ValueError:
        local = host == "localhost"
    return "a local server" if local else host


def _read(path: Path, remedy: str) -> Measurement:
    suite = load_suite()
    try:
        if path.stat().st_size > _LARGEST_FILE_BYTES:
            raise _not_measured(path, "is over 1 MB, which no baseline is", remedy)
        document = json.decode(path.read_text(encoding="utf-8-sig"))
        if isinstance(document, dict) and document.get("status") == "bootstrap_required":
            raise _not_measured(path, "is marked bootstrap_required", remedy)
        measurement = validated(Measurement, document)
    except OSError as error:
        raise _not_measured(path, f"cannot be read ({error.strerror})", remedy) from None
    except (ValueError, RecursionError) as error:
        raise _not_measured(path, f"is not a baseline in UTF-8 JSON ({error})", remedy) from None
    if (measurement.suite, measurement.manifest_hash) != (suite.version, suite.hash):
        raise _not_measured(path, "is stale: it was measured on another version of the suite", remedy)
    if unused := [task for task, n in measurement.tasks.items() if min(n.get("input", 0), n.get("output", 0)) <= 0]:
        raise _not_measured(path, f"has zero usage for {unused[0]}", remedy)
    if measurement != measurement.with_digest():
        raise _not_measured(path, "was changed after it was recorded: its digest does not match", remedy)
    return measurement


def _not_measured(path: Path, problem: str, remedy: str) -> BaselineNotMeasured:
    return BaselineNotMeasured(f"baseline not measured yet: {path} {problem}. {remedy}")
