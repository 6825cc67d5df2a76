"""The suite against a provider that takes 200 ms a call, the estimate, and the plugin when idle."""

import os
from collections.abc import Iterator
from importlib.metadata import entry_points
from pathlib import Path

from benchmarks.harness import Figure, medians, run_python
from pytest_inferock.core.names import Provider
from pytest_inferock.core.settings import load_settings
from pytest_inferock.providers.registry import PROVIDERS, TITLES
from pytest_inferock.suite.plan.model import Choices
from pytest_inferock.suite.plan.plan import make_plan
from tests.support.provider import LoopbackProvider

CALL_S = 0.2
NO_TESTS = (5,)
INSTALLED_WITH_US = ("pytest-inferock", "pytest-xdist", "anyio", "respx")


def as_installed() -> dict[str, str]:
    """As after `pip install`: the plugins that only our own tests need are absent."""
    others = [plugin.name for plugin in entry_points(group="pytest11") if plugin.dist.name not in INSTALLED_WITH_US]
    return {"PYTEST_ADDOPTS": " ".join(f"-p no:{name}" for name in others)}


def measure(scratch: Path) -> Iterator[Figure]:
    installed = as_installed()

    def pytest(*args: str, env: dict[str, str] | None = None, ok: tuple[int, ...] = (0,)) -> float:
        return run_python("-m", "pytest", *args, cwd=scratch, env=installed | (env or {}), ok=ok).seconds

    def suite(*providers: Provider) -> tuple[float, float]:
        """The run's seconds, and those of its largest provider's calls one after another."""
        with LoopbackProvider(delay=CALL_S) as server:
            env = server.env(*providers)
            plan = make_plan(Choices(), load_settings(scratch), {**os.environ, **env})
            seconds = pytest("--inferock", "--accept-estimate", plan.estimate.hash, env=env)
        return seconds, max(part.calls for part in plan.providers) * CALL_S

    # Each suite is timed once, since it mostly waits. This run compiles the bytecode first.
    pytest("--inferock-offline")
    for provider in PROVIDERS:
        yield Figure(
            f"Suite, {TITLES[provider]} alone, 200 ms a call", "its calls in a row", *suite(provider), "s", 0.35
        )
    yield Figure("Suite, all four providers", "one provider's calls in a row", *suite(*PROVIDERS), "s", 0.45)

    estimate, empty = medians(
        7, lambda: pytest("--inferock-estimate", "--providers", ",".join(PROVIDERS)), lambda: pytest(ok=NO_TESTS)
    )
    yield Figure("Printing the estimate", "pytest on an empty folder", estimate, empty, "s", 2)

    idle, disabled = medians(
        21, lambda: pytest(ok=NO_TESTS), lambda: pytest("-p", "no:pytest_inferock.plugin.entry", ok=NO_TESTS)
    )
    yield Figure("Plain pytest, plugin idle", "with it disabled", idle, disabled, "s", 1.02)
