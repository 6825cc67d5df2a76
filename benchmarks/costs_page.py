"""The dashboard's Costs page over HTTP, against the command that gives the same figures."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Figure, medians, run_python
from benchmarks.stores import fill
from pytest_inferock.core.home import Home
from tests.support.proxy import Served

SIZES = (1_000, 100_000)
_SINCE = "1970-01-01"


def measure(scratch: Path) -> Iterator[Figure]:
    for calls in SIZES:
        home = Home(scratch / str(calls))
        fill(home, calls)
        env = {"INFEROCK_HOME": str(home.path)}
        with Served(env, cwd=scratch) as server:
            page = partial(_page_seconds, server, calls)
            # The first starts a reader.
            page()
            figures = medians(3, page, partial(_command_seconds, scratch, env))
        yield Figure(f"The Costs page over HTTP, {calls:,} calls", "`inferock costs`", *figures, "s")


def _page_seconds(server: Served, calls: int) -> float:
    started = time.perf_counter()
    answer = server.send(f"/costs?since={_SINCE}", None, None, "GET")
    seconds = time.perf_counter() - started
    if f"The cost of {calls:,} calls".encode() not in answer.body:
        raise RuntimeError(f"The page did not count every call:\n{answer.body.decode()[-3000:]}")
    return seconds


def _command_seconds(scratch: Path, env: dict[str, str]) -> float:
    return run_python("-m", "pytest_inferock", "costs", "--since", _SINCE, cwd=scratch, env=env).seconds
