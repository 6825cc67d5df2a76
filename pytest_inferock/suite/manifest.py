"""Reads the shipped manifest into a Suite and checks it against its pinned hash."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Struct
from pydantic import Field

from pytest_inferock.core.encoding import digest
from pytest_inferock.core.errors import Refused
from pytest_inferock.core.files import shipped
from pytest_inferock.core.names import Family, Wire
from pytest_inferock.core.validation import NO_OTHER_KEYS, sentence_of, validated
from pytest_inferock.records.surfaces import Surface
from pytest_inferock.suite.battery import battery_task
from pytest_inferock.suite.model import Suite, SuiteCall, Task

VERSION = "inferock-coverage-suite-v1"
# Changing any prompt changes this, and makes every baseline stale.
# After such a change, run tests/suite/test_manifest.py and record the shipped baseline with scripts/llama.py.
PINNED_HASH = "sha256:3a31c40768b190c5d8bac2f6d01be94c8f34455a2b573feaba77c276f2484a7c"
# How the hash spells "needs no particular wire". Users' baselines hold the hash, so a new wire is not added here.
_ANY_WIRE = ("openai_chat", "anthropic_messages", "gemini_generate", "openrouter_chat")


@dataclass(kw_only=True)
class _TaskEntry:
    __pydantic_config__ = NO_OTHER_KEYS
    id: str
    # Why this is ordinary model work.
    purpose: str
    surfaces: tuple[Surface, ...]
    wire: Wire | None = None
    family: Family | None = None
    max_output_tokens: int
    system: str | None = None
    # A file beside the manifest. Its text goes before each prompt, behind the cache marker.
    prefix_file: str | None = None
    # One call each.
    prompts: tuple[str, ...]
    stream: bool = False
    output_schema: dict[str, Any] | None = None
    tool: dict[str, Any] | None = None
    known_answer: tuple[dict[str, Any], ...] = ()
    reruns: Annotated[int, Field(ge=0, le=100)] = 0
    rerun_facts: tuple[dict[str, Any], ...] = ()


@dataclass
class _Manifest:
    __pydantic_config__ = NO_OTHER_KEYS
    version: str
    tasks: tuple[_TaskEntry, ...]


@cache
def load_suite(folder: Path | None = None) -> Suite:
    """The pinned suite, which is the only one that can be run."""
    folder = folder or shipped("suites") / VERSION
    suite = read_suite(folder)
    if suite.hash != PINNED_HASH:
        raise Refused(
            f"The suite in {folder} has been changed: its hash is {suite.hash}, not the pinned {PINNED_HASH}. "
            "Restore it, or reinstall pytest-inferock."
        )
    return suite


def read_suite(folder: Path) -> Suite:
    """Whatever its hash. tests/suite/rules.py holds the rules that a suite must keep to be pinned."""
    try:
        manifest = validated(_Manifest, tomllib.loads((folder / "manifest.toml").read_text(encoding="utf-8-sig")))
        tasks = (*(_task(entry, folder) for entry in manifest.tasks), battery_task())
    except (OSError, ValueError) as error:
        raise Refused(f"Cannot read the suite in {folder}: {sentence_of(error)} Reinstall pytest-inferock.") from None
    return Suite(manifest.version, _hash(manifest.version, tasks), tasks)


def _task(entry: _TaskEntry, folder: Path) -> Task:
    prefix = (folder / entry.prefix_file).read_text(encoding="utf-8-sig") if entry.prefix_file else None
    calls = []
    for number, text in enumerate(entry.prompts * (entry.reruns or 1)):
        # A Prompt and a Contract each take the entry's keys that they have a field for.
        fields = vars(entry) | {"text": text.strip(), "cached_prefix": prefix, "suite_task": True}
        fields["repeated_prefix"] = prefix is not None and number > 0
        calls.append(msgspec.convert({"prompt": fields, "contract": fields}, SuiteCall))
    return Task(
        id=entry.id,
        surfaces=entry.surfaces,
        wire=entry.wire,
        family=entry.family,
        # A prefix can be read from the cache only after an earlier call has written it.
        in_sequence=prefix is not None,
        calls=tuple(calls),
    )


def _hash(version: str, tasks: tuple[Task, ...]) -> str:
    """Over what is sent and how it is judged. Unset fields are left out, so a new one makes no baseline stale."""

    def set_fields(value: Struct) -> dict[str, object]:
        return {name: field for name, field in msgspec.structs.asdict(value).items() if field}

    content = []
    for task in tasks:
        calls = [(set_fields(call.prompt), set_fields(call.contract)) for call in task.calls]
        content.append((task.id, (task.wire,) if task.wire else _ANY_WIRE, calls))
    return digest((version, content))
