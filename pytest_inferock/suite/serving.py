"""The baselines of SERVING_CHANGED: the fixed prompts' input counts, and the fingerprint. Each has its own file."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from pytest_inferock.core.encoding import to_json
from pytest_inferock.core.files import write_file
from pytest_inferock.core.settings import Settings
from pytest_inferock.records.call import BASELINE_RUNS, Call
from pytest_inferock.records.run import Planned
from pytest_inferock.records.serving import FEWEST_SAMPLES, Sample, ServingBaseline
from pytest_inferock.suite.drift import baseline_path, read_baseline, saved_note, subject_of
from pytest_inferock.suite.fingerprint import fingerprint_protocol


class _Inputs(Struct):
    prompts: dict[str, tuple[int, ...]] = {}
    schema_version: Literal[1] = 1


class _Fingerprints(Struct):
    # By run id.
    runs: dict[str, tuple[Sample, ...]] = {}
    schema_version: Literal[1] = 1


File = TypeVar("File", _Inputs, _Fingerprints)


def load_serving_baseline(settings: Settings, planned: Planned, *, fingerprint: bool) -> ServingBaseline:
    inputs = _read(_inputs_path(settings, planned), _Inputs).prompts
    if not fingerprint:
        return ServingBaseline(inputs)
    return ServingBaseline(inputs, tuple(_read(_fingerprint_path(settings, planned), _Fingerprints).runs.values()))


def input_counts(calls: Iterable[Call]) -> dict[str, tuple[int, ...]]:
    from pytest_inferock.ledger.serving import billed_inputs

    counts: defaultdict[str, tuple[int, ...]] = defaultdict(tuple)
    for _, prompt, tokens in billed_inputs(calls):
        counts[prompt] += (tokens,)
    return dict(counts)


def samples_of(calls: Iterable[Call]) -> tuple[Sample, ...]:
    return tuple(sorted((call.sample for call in calls if call.sample), key=lambda sample: sample.item))


def extend_serving_baselines(settings: Settings, planned: Planned, run_id: str, calls: list[Call]) -> Iterator[str]:
    """Add one provider's calls of a complete live run to what is still forming. Gives lines to print."""
    path = _inputs_path(settings, planned)
    inputs = _read(path, _Inputs)
    known = inputs.prompts
    forming = {prompt: new for prompt, new in input_counts(calls).items() if len(known.get(prompt, ())) < BASELINE_RUNS}
    if forming:
        known |= {prompt: known.get(prompt, ()) + new for prompt, new in forming.items()}
        write_file(path, to_json(inputs) + b"\n")

    if len(samples := samples_of(calls)) >= FEWEST_SAMPLES:
        path = _fingerprint_path(settings, planned)
        fingerprints = _read(path, _Fingerprints)
        if len(fingerprints.runs) < BASELINE_RUNS:
            fingerprints.runs[run_id] = samples
            write_file(path, to_json(fingerprints) + b"\n")
            yield saved_note(planned.provider, "fingerprint", len(fingerprints.runs), path)


def _inputs_path(settings: Settings, planned: Planned) -> Path:
    # Each prompt is filed under its own digest, so no protocol can make the file stale.
    return baseline_path(settings, subject_of(planned, ""), "inputs")


def _fingerprint_path(settings: Settings, planned: Planned) -> Path:
    return baseline_path(settings, subject_of(planned, fingerprint_protocol()), "fingerprint")


def _read(path: Path, kind: type[File]) -> File:
    return read_baseline(path, msgspec.json.Decoder(kind).decode) or kind()
