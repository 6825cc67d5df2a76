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

    flag("--inferock", "Run the coverage suite on real providers, after consent, and none of your own tests.")
    flag("--inferock-estimate", "Print what a run would cost and its estimate hash, and send nothing.")
    flag("--inferock-offline", "Run the suite on simulated providers: no key, no network, no cost.")
    value("--inferock-fault", "NAME", "Run offline with this simulated fault. Repeatable.", action="append")
    flag("--inferock-watch", "Run your own tests, and audit the provider calls that they make.")
    value("--inferock-providers", "A,B", "* Default: every provider that has a key.", action="append")
    value("--inferock-model", "PROVIDER:ID", "* Repeatable. Default: a current cheap model.", action="append")
    value("--inferock-spend-cap", "USD", "* The most to spend. Default for the suite: its worst case.")
    value("--inferock-accept-estimate", "HASH", "* Consent to the estimate that has this hash.")
    value("--inferock-generator", "built-in|agent", "* What makes the traffic.", choices=("built-in", "agent"))
    flag("--inferock-record-baseline", "* Measure the tokens of each task, for later estimates.")
    flag("--inferock-fingerprint", "Add 200 short calls that show whether the model is served as it was.")
    value("--inferock-agent-cmd", "COMMAND", "With --generator agent: use this opencode, and install none.")
    value("--inferock-accept-agent-install", "HASH", "* Consent to the agent install that has this hash.")
    value("--inferock-report", "DIR", "Where the receipt goes. Default: the run's folder in the home.")
    value("--inferock-label", "NAME=VALUE", "Put this label on every call. Repeatable.", action="append")
    flag("--inferock-otel", "Also send each graded call, without its text, to an OpenTelemetry collector.")
    value(
        "--inferock-fail-on",
        "signal|loss|never",
        "Which signals fail the run. Default: loss, or never when watching.",
        choices=("signal", "loss", "never"),
    )
    value("--inferock-require", "SURFACE,...", "Fail if one of these is not-openable.", action="append")
    value("--inferock-concurrency", "N", "Calls in flight per provider. Default: 4.", type=int)
    value("--inferock-timeout", "SECONDS", "The limit for one whole call.", type=float)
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
