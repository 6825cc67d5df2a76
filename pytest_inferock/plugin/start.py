"""The start of a suite run, before pytest opens a session: the plan, the price tag and consent."""

import argparse
import os
import sys
from typing import TYPE_CHECKING

import pytest

from pytest_inferock.core.errors import ExitCode, Refused, SettingsError
from pytest_inferock.core.home import Home
from pytest_inferock.core.settings import Settings, load_settings
from pytest_inferock.plugin import options
from pytest_inferock.plugin.arguments import typed_options
from pytest_inferock.plugin.isolation import isolate, pytest_internals, take_selection_from, trimmed_by
from pytest_inferock.plugin.workers import arrange_workers
from pytest_inferock.store.store import Store
from pytest_inferock.suite.plan import consent, pricetag
from pytest_inferock.suite.plan.model import DEFAULT_CONCURRENCY, DEFAULT_TIMEOUT_S, Choices, Plan
from pytest_inferock.suite.plan.plan import make_plan
from pytest_inferock.suite.plan.scope import parse_models, parse_providers
from pytest_inferock.suite.runner.session import Session, write_estimate

if TYPE_CHECKING:
    from pytest_inferock.plugin.agent import AgentStart


def start(config: pytest.Config) -> int | None:
    """An exit code if that is all there is to do; otherwise pytest goes on to run the items."""
    isolate(config)
    with options.as_usage_errors():
        settings = load_settings(config.invocation_params.dir)
        choices = _choices(config, settings)
        typed = typed_options(config)
        _check_command_line(config, choices, typed)
        take_selection_from(typed, config)
        fail_on, require = options.fail_on(config, "loss"), options.require(config)
        plan = make_plan(choices, settings, os.environ)
        if choices.faults:
            from pytest_inferock.simulator.faults import check_faults

            check_faults(choices.faults, [(part.entry, part.model) for part in plan.providers])
        agent = _agent_start(config, plan, typed)
        if config.option.inferock_estimate:
            if agent:
                agent.show_install()
            _estimate(config, plan)
            return ExitCode.PASSED

        from pytest_inferock.plugin.controller import Controller
        from pytest_inferock.plugin.items import Sender, Suite

        arrange_workers(config, plan, typed)
        suite = Suite(plan.providers) if agent is None else agent.suite()
        if _only_lists(config):
            config.option.collectonly = True
        else:
            export = options.export(config, simulated=choices.offline)
            accepted = _accept(config, plan)
            session: Session = (
                agent.begin(accepted, suite, fail_on)
                if agent
                else Session(accepted, Home(), options.report_dir(config))
            )
            session.active_run.export = export
            config.pluginmanager.register(Controller(config, session, fail_on, require), "inferock-controller")
            if not (agent or config.getoption("tx", None)):
                suite.sender = Sender(session.runner(), session.run, fail_on)
        config.pluginmanager.register(suite, "inferock-suite")
    return None


def _agent_start(config: pytest.Config, plan: Plan, typed: argparse.Namespace) -> "AgentStart | None":
    if plan.choices.generator != "agent":
        if typed.inferock_agent_cmd is not None:
            raise SettingsError("--inferock-agent-cmd is for the agent generator. Add --generator agent, or drop it.")
        return None
    from pytest_inferock.plugin.agent import AgentStart

    return AgentStart(config, plan)


def _choices(config: pytest.Config, settings: Settings) -> Choices:
    option = config.option
    providers = parse_providers(",".join(option.inferock_providers), settings) if option.inferock_providers else ()
    return Choices(
        providers=providers,
        models=parse_models(option.inferock_model or [], settings),
        cap_usd=options.spend_cap(config),
        generator=option.inferock_generator or "built-in",
        record_baseline=option.inferock_record_baseline,
        fingerprint=option.inferock_fingerprint,
        offline=bool(option.inferock_offline or option.inferock_fault),
        faults=tuple(option.inferock_fault or ()),
        concurrency=DEFAULT_CONCURRENCY if option.inferock_concurrency is None else option.inferock_concurrency,
        timeout_s=DEFAULT_TIMEOUT_S if option.inferock_timeout is None else option.inferock_timeout,
        labels=options.labels(config),
        estimate_only=option.inferock_estimate or _only_lists(config),
    )


def _only_lists(config: pytest.Config) -> bool:
    """Whether pytest was asked for something that runs no test."""
    names = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test", "markers", "cacheshow")
    return any(config.getoption(name, None) for name in names)


def _check_command_line(config: pytest.Config, choices: Choices, typed: argparse.Namespace) -> None:
    if config.option.inferock_yes:
        raise Refused(consent.YES_IS_REFUSED)
    if config.pluginmanager.is_blocked("terminal"):
        raise SettingsError("The price tag and the receipt need pytest's terminal. Drop -p no:terminal, or use -q.")
    if typed.inferock_watch:
        raise SettingsError(
            "--inferock-watch audits your own tests, and the suite runs none of them. Run pytest once for each."
        )
    if typed.file_or_dir:
        raise SettingsError(
            f"The suite runs whole, and takes no path or test id; got {typed.file_or_dir[0]!r}. "
            "To name several providers, use commas: --providers openai,anthropic."
        )
    for name in ("offline", "fault", "estimate"):
        if typed.inferock and getattr(config.option, f"inferock_{name}") and not getattr(typed, f"inferock_{name}"):
            raise SettingsError(
                f"--inferock-{name} would make this live run pass without calling a provider. "
                "Take it out of addopts and PYTEST_ADDOPTS."
            )
    if choices.offline or choices.estimate_only:
        return
    if not typed.inferock:
        raise Refused(
            "--inferock spends money, so it counts only on the command line. Take it out of addopts and PYTEST_ADDOPTS."
        )
    if option := trimmed_by(typed):
        raise Refused(
            f"{option} would trim the suite, and a live run must be whole. Choose providers with --providers, "
            f"or use {option} with --inferock-offline."
        )


def _estimate(config: pytest.Config, plan: Plan) -> None:
    home = Home()
    if not plan.choices.offline:
        with Store(home) as store:
            consent.remember(plan, store)
    folder = options.report_dir(config)
    if folder is None:
        home.create()
    write_estimate(plan, folder or home.path)
    _show_price_tag(config, plan)


def _accept(config: pytest.Config, plan: Plan) -> consent.AcceptedPlan:
    _show_price_tag(config, plan)
    if plan.choices.offline:
        return consent.accept_offline(plan)
    with Store(Home()) as store:
        if (accepted := config.option.inferock_accept_estimate) is not None:
            return consent.accept_hash(plan, accepted, store)
        consent.remember(plan, store)
    if not (sys.stdin and sys.stdin.isatty()):
        # Refuses, naming the hash to pass.
        return consent.accept_offline(plan)
    try:
        answer = input(pricetag.question(plan))
    except (EOFError, KeyboardInterrupt):
        print()
        answer = ""
    return consent.accept_typed(plan, answer)


def _show_price_tag(config: pytest.Config, plan: Plan) -> None:
    with pytest_internals():
        from _pytest.config import create_terminal_writer

        screen = create_terminal_writer(config)
    screen.line(pricetag.render(plan, width=screen.fullwidth, colour=screen.hasmarkup).rstrip("\n"))
    screen.flush()
