"""Each command on a small input, where starting up is most of the work."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Figure, medians, run_python
from benchmarks.stores import fill, write_export
from pytest_inferock.core.home import Home
from tests.support.recordings import json_lines, line

COMMANDS = (
    ("--help",),
    ("doctor",),
    ("history",),
    ("receipt", "--report", "report"),
    ("verify", "report"),
    ("costs",),
    ("claim",),
    ("reconcile", "costs.csv"),
    ("run", "--", "true"),
)


def measure(scratch: Path) -> Iterator[Figure]:
    run = fill(Home(), 100)
    write_export(Home(), run, scratch / "costs.csv")
    (scratch / "tiny.jsonl").write_text(json_lines(line()))

    def seconds(*args: str) -> float:
        return run_python("-m", *args, cwd=scratch, env={"OPENAI_API_KEY": "never-sent"}, ok=(0, 5)).seconds

    floor_name, floor = "pytest on an empty folder", partial(seconds, "pytest")

    def figure(work: str, *command: str) -> Figure:
        return Figure(work, floor_name, *medians(3, partial(seconds, *command), floor), "s")

    for command in COMMANDS:
        yield figure(f"`inferock {command[0]}`, 100 stored calls", "pytest_inferock", *command)
    head = fill(Home(), 100)
    yield figure("`inferock history BASE HEAD`, 100 calls each", "pytest_inferock", "history", run.id, head.id)
    yield figure("`inferock audit` of one call", "pytest_inferock", "audit", "tiny.jsonl")
    yield figure("The offline suite, one provider", "pytest", "--inferock-offline", "--providers=openai")
    yield figure("The offline suite", "pytest", "--inferock-offline")
