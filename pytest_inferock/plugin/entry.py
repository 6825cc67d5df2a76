"""The module that every pytest run loads: it declares the options, and imports the rest only when asked.

PYTEST_DONT_REWRITE
"""

import argparse
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_inferock.watch.scope import Calls


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup(
        "inferock",
        "inferock: what your LLM provider billed, and what it failed to deliver. In a suite run, options marked * "
        "also work without the inferock- prefix",
    )

    def flag(name: str, text: str) -> None:
        group.addoption(name, dest=name[2:].replace("-", "_"), action="store_true", help=text)

    def value(name: str, metavar: str, text: str, **rest: object) -> None:
        group.addoption(name, dest=name[2:].replace("-", "_"), metavar=metavar, help=text, **rest)

    flag("--inferock", "Run the suite on real providers, after consent. It is ignored in addopts.")
    flag("--inferock-estimate", "Print the suite's price and its estimate hash, and send nothing.")
    flag("--inferock-offline", "Run the suite on simulated providers.")
    value("--inferock-fault", "NAME", "Run offline with a fault, such as broken_output. Repeatable.", action="append")
    flag("--inferock-watch", "Run your own tests, and audit the provider calls that they make.")
    value(
        "--inferock-providers",
        "A,B",
        "* Default: each of openai, anthropic, gemini and openrouter that has a key.",
        action="append",
    )
    value(
        "--inferock-model", "PROVIDER:ID", "* The model to measure. Repeatable. Default: a cheap one.", action="append"
    )
    value(
        "--inferock-spend-cap", "USD", "* The most to spend. Default: the suite's worst case, or no cap when watching."
    )
    value("--inferock-accept-estimate", "HASH", "* Give consent without a terminal.")
    value(
        "--inferock-generator",
        "built-in|agent",
        "* Send the built-in tasks (the default), or have a coding agent make the calls.",
        choices=("built-in", "agent"),
    )
    flag("--inferock-record-baseline", "* Measure the tokens of each task, for later estimates.")
    flag("--inferock-fingerprint", "Add 200 short calls for each provider, to notice a swapped model.")
    value("--inferock-agent-cmd", "COMMAND", "Use your own opencode as the agent, and install none.")
    value("--inferock-accept-agent-install", "HASH", "* Agree to install the agent, without a terminal.")
    value("--inferock-report", "DIR", "Write the report here. Default: a folder in the home.")
    value("--inferock-label", "NAME=VALUE", "Put this label on every call. Repeatable.", action="append")
    flag("--inferock-otel", "Send each call, without its text, to an OpenTelemetry collector.")
    value(
        "--inferock-fail-on",
        "signal|loss|never",
        "Fail on any signal, on a money loss, or never. Default: loss, or never when watching.",
        choices=("signal", "loss", "never"),
    )
    value("--inferock-require", "SURFACE,...", "Fail if one of these could not be checked.", action="append")
    value("--inferock-concurrency", "N", "Calls in flight for each provider, up to 64. Default: 4.", type=int)
    value("--inferock-timeout", "SECONDS", "The time limit for each of the suite's calls. Default: 600.", type=float)
    flag("--inferock-yes", argparse.SUPPRESS)
    flag("--inferock-worker", argparse.SUPPRESS)


def _runs_suite(options: argparse.Namespace) -> bool:
    return bool(
        options.inferock
        or options.inferock_offline
        or options.inferock_estimate
        or options.inferock_fault
        or options.inferock_worker
    )


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, object, object]:
    if _runs_suite(early_config.known_args_namespace):
        from pytest_inferock.plugin.arguments import claim_arguments

        with claim_arguments(early_config, parser, args):
            return (yield)
    if early_config.known_args_namespace.inferock_watch:
        from pytest_inferock.plugin.watch import from_the_start

        with from_the_start(early_config):
            return (yield)
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    if config.option.help or config.option.version:
        return None
    if config.option.inferock_worker:
        from pytest_inferock.plugin.worker import start_worker

        start_worker(config)
    elif _runs_suite(config.option):
        from pytest_inferock.plugin.start import start

        return start(config)
    elif config.option.inferock_watch:
        from pytest_inferock.plugin.watch import register

        register(config)
    return None


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "inferock(budget=None, known_answer=None, forbidden=None, labels=None): stop this test's provider calls before "
        "they could cost more than `budget` dollars, fail it if a reply lacks `known_answer` or contains `forbidden`, "
        "and put `labels` on its calls.",
    )


def pytest_collection_finish(session: pytest.Session) -> None:
    # Keywords hold the names of markers, and are the quicker look.
    if any(
        ("inferock" in item.keywords and item.get_closest_marker("inferock"))
        or "inferock_calls" in getattr(item, "fixturenames", ())
        for item in session.items
    ):
        from pytest_inferock.plugin.watch import serve_marked_tests

        serve_marked_tests(session.config)


@pytest.fixture
def inferock_calls(request: pytest.FixtureRequest) -> "Calls":
    """This test's provider calls so far, graded: a sequence that also has `spent_usd` and `signals`."""
    from pytest_inferock.plugin.watch import calls_of

    return calls_of(request)
