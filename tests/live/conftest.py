"""Consent for the live tests, and their one run. docs/limits.md has the commands.

Everything is sent before the first test starts, since the project's conftest.py then takes the keys away.
"""

import os
import re
from dataclasses import dataclass, field

import pytest

from pytest_inferock.core.errors import Refused
from pytest_inferock.core.settings import load_settings
from pytest_inferock.plugin import options
from pytest_inferock.plugin.arguments import typed_options
from pytest_inferock.providers.access import typed_value
from pytest_inferock.providers.registry import PROVIDERS, entry_of
from pytest_inferock.reconcile.sources import SOURCES
from pytest_inferock.suite.errors import NoKey
from pytest_inferock.suite.plan.scope import parse_providers


@dataclass(repr=False)
class _Run:
    observed: dict = field(default_factory=dict)
    fetched: dict = field(default_factory=dict)
    receipt: str = ""


_RUN = pytest.StashKey[_Run]()


def pytest_addoption(parser):
    parser.addoption("--live-fetch", metavar="A,B", help="Let the live tests read these providers' billing APIs.")


def _asked_for(config):
    """Only by name, on the command line: `-m "not program"` selects these tests too."""
    return config.option.markexpr == "live" and typed_options(config).markexpr == "live"


def pytest_configure(config):
    # Each worker would make the whole run, under a cap of its own.
    if _asked_for(config) and (config.getoption("tx", None) or hasattr(config, "workerinput")):
        raise pytest.UsageError("The live tests share one cap, so they run in one process. Drop -n and --tx.")


def _with_keys():
    return [name for name in PROVIDERS if any(typed_value(os.environ, key) for key in entry_of(name).key_variables)]


def pytest_generate_tests(metafunc):
    if "observed" in metafunc.fixturenames:
        named = metafunc.config.option.inferock_providers
        with options.as_usage_errors():
            settings = load_settings(metafunc.config.invocation_params.dir) if named else None
            providers = parse_providers(",".join(named), settings) if named else _with_keys()
        metafunc.parametrize("observed", providers or PROVIDERS, indirect=True)
    if "fetched" in metafunc.fixturenames:
        metafunc.parametrize("fetched", SOURCES, indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    config = session.config
    if not _asked_for(config) or session.testsfailed:
        return
    from pytest_inferock.plugin.start import _only_lists

    if _only_lists(config):
        return
    run = config.stash[_RUN] = _Run()
    needed = {name for item in session.items for name in item.fixturenames}
    with options.as_usage_errors():
        to_fetch = re.findall(r"[^,\s]+", getattr(typed_options(config), "live_fetch", None) or "")
        if unknown := set(to_fetch) - SOURCES.keys():
            raise Refused(f"--live-fetch takes {', '.join(SOURCES)}; got {', '.join(sorted(unknown))}.")
        if "observed" in needed:
            _call_models(config, run)
        if "fetched" in needed:
            from tests.live.fetching import fetch

            run.fetched = {provider: fetch(provider) for provider in to_fetch}


def _call_models(config, run):
    from pytest_inferock.plugin.start import _accept, _choices
    from tests.live.observing import observe
    from tests.live.plan import live_plan

    if typed_options(config).inferock_accept_estimate != config.option.inferock_accept_estimate:
        raise Refused("The hash counts only on the command line. Take it out of addopts and PYTEST_ADDOPTS.")
    settings = load_settings(config.invocation_params.dir)
    choices = _choices(config, settings)
    if choices.generator != "built-in":
        raise Refused("The live tests use the built-in generator. Drop --inferock-generator.")
    try:
        plan = live_plan(choices, settings, os.environ)
    except NoKey:
        if choices.providers:
            raise
        return
    capture = config.pluginmanager.getplugin("capturemanager")
    capture.suspend_global_capture(in_=True)
    try:
        print()
        accepted = _accept(config, plan)
    except Refused as refused:
        # The short name exists only in a suite run.
        raise Refused(str(refused).replace("--accept-estimate", "--inferock-accept-estimate")) from None
    finally:
        capture.resume_global_capture()
        capture.suspend_global_capture()
    print("\nCalling the providers. This can take a few minutes.", flush=True)
    result, run.observed = observe(accepted, os.environ, options.report_dir(config))
    result.baseline_notes.clear()
    run.receipt = result.text("never", (), width=config.get_terminal_writer().fullwidth, colour=False)
    if not run.observed:
        pytest.exit(f"The run did not finish, so no assumption was checked.\n{run.receipt}", returncode=2)


def pytest_terminal_summary(terminalreporter, config):
    if (run := config.stash.get(_RUN, None)) and run.observed:
        terminalreporter.section("the live run's receipt")
        terminalreporter.line(run.receipt)


def _of_run(request, kind, why_not):
    if not (run := request.config.stash.get(_RUN, None)):
        pytest.skip("live tests run only with `-m live` on the command line")
    return getattr(run, kind).get(request.param) or pytest.skip(why_not)


@pytest.fixture
def observed(request):
    return _of_run(request, "observed", f"no key for {request.param}")


@pytest.fixture
def fetched(request):
    return _of_run(request, "fetched", f"needs an admin key and --live-fetch {request.param}")
