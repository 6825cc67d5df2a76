"""`pytest --inferock-watch`: the user's own tests run as usual, and their provider calls get a receipt."""

import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

import pytest

from pytest_inferock.core.errors import ExitCode, InferockError
from pytest_inferock.core.home import Home
from pytest_inferock.core.money import parse_usd, usd
from pytest_inferock.core.settings import load_settings
from pytest_inferock.core.text import excerpt
from pytest_inferock.plugin import options
from pytest_inferock.plugin.channel import CHANNEL, RemoteRun, RunServer, wait_for_workers
from pytest_inferock.plugin.interrupts import Termination
from pytest_inferock.plugin.watch_tests import CAPPED, WatchedTests, between_tests
from pytest_inferock.recording.active_run import LocalRun
from pytest_inferock.recording.finishing import finish
from pytest_inferock.records.reason import Reason, reason
from pytest_inferock.records.run import Run
from pytest_inferock.store.store import Store
from pytest_inferock.watch import libraries
from pytest_inferock.watch.admission import SpendRefused
from pytest_inferock.watch.scope import Calls
from pytest_inferock.watch.watcher import Watcher

_WATCHER = pytest.StashKey[Watcher]()
_TESTS = pytest.StashKey[WatchedTests]()
_RUN_ID = "inferock_run_id"
_INTERRUPTED = reason("problem.tests_interrupted")


@contextmanager
def from_the_start(config: pytest.Config) -> Iterator[None]:
    """Around the loading of conftest.py: it may make calls, and a mock that it starts must go on top of our hooks."""
    with options.as_usage_errors():
        typed = config.known_args_namespace.inferock_spend_cap
        watcher = _start_watcher(config, None if typed is None else parse_usd(typed, "--inferock-spend-cap"))
    watcher.scope = between_tests()
    try:
        yield
    except SpendRefused as refusal:
        raise pytest.UsageError(str(refusal)) from None


def register(config: pytest.Config) -> None:
    with options.as_usage_errors():
        watcher = config.stash.get(_WATCHER, None) or _start_watcher(config, options.spend_cap(config))
        watcher.scope = between_tests()
        role = _Worker(config, watcher) if hasattr(config, "workerinput") else _Controller(config, watcher)
    config.pluginmanager.register(role, "inferock-watch")
    _watch_tests(config, watcher, role.run, everything=True)


def serve_marked_tests(config: pytest.Config) -> WatchedTests:
    """Without --inferock-watch, the marker and the fixture work just the same, but nothing is stored or printed."""
    if _TESTS not in config.stash:
        with options.as_usage_errors():
            watcher = _start_watcher(config, None)
        run = Run(mode="watch", assumptions=watcher.settings.assumptions)
        active_run = LocalRun(Store(None, in_memory=True), run)
        with options.as_usage_errors():
            watcher.open(active_run, run.id, labels=options.labels(config))
        config.add_cleanup(active_run.store.close)
        config.add_cleanup(watcher.close)
        _watch_tests(config, watcher, run, everything=False)
    return config.stash[_TESTS]


def calls_of(request: pytest.FixtureRequest) -> Calls:
    return serve_marked_tests(request.config).calls_of(request.node)


def _start_watcher(config: pytest.Config, cap_usd: Decimal | None) -> Watcher:
    watcher = config.stash[_WATCHER] = Watcher(load_settings(config.invocation_params.dir), cap_usd)
    stop = libraries.start(watcher)
    # A thread or an exit handler can outlive the session. If the process ends with it, a cap goes on refusing them.
    whole_process = hasattr(config, "workerinput") or list(config.invocation_params.args) == sys.argv[1:]
    if cap_usd is None or not whole_process:
        config.add_cleanup(stop)
    return watcher


def _watch_tests(config: pytest.Config, watcher: Watcher, run: Run, *, everything: bool) -> None:
    config.stash[_TESTS] = WatchedTests(watcher, run, everything=everything)
    config.pluginmanager.register(config.stash[_TESTS], "inferock-watched-tests")


class _Role:
    """What every watching process does: it ends its session properly, also when it is told to terminate."""

    def __init__(self, config: pytest.Config, watcher: Watcher) -> None:
        self._watcher = watcher
        self._workers: list[RunServer] = []
        self._termination = Termination(self._stop)
        config.add_cleanup(self._termination.uninstall)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        self._termination.install()
        self._termination.allow_interrupts(True)
        return (yield)

    def pytest_runtest_logstart(self) -> None:
        self._termination.install()

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_sessionfinish")
    def pytest_sessionfinish_first(self) -> Generator[None, None, None]:
        self._termination.allow_interrupts(False)
        return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        """Around the last fixtures' teardown and xdist's, and before the summary is printed."""
        if self._watcher.stopped:
            # Before xdist closes the channels that their last calls come through.
            for worker in self._workers:
                worker.abort(_INTERRUPTED)
            wait_for_workers(self._workers)
        try:
            yield
        except SpendRefused:
            if not self._watcher.stopped:
                raise
        finally:
            self._finish(session)

    def _stop(self) -> None:
        self._watcher.stopped = True
        self._watcher.report(_INTERRUPTED)

    def _finish(self, session: pytest.Session) -> None:
        raise NotImplementedError


class _Worker(_Role):
    """An xdist worker: it grades its own calls, and the controller stores them."""

    def __init__(self, config: Any, watcher: Watcher) -> None:
        super().__init__(config, watcher)
        self._finished = False
        self._active_run = RemoteRun(config.workerinput[CHANNEL])
        self._active_run.on_abort(self._abort)
        self.run = Run(mode="watch", id=config.workerinput[_RUN_ID], assumptions=watcher.settings.assumptions)
        watcher.open(self._active_run, self.run.id, shared=True, labels=options.labels(config))

    def _abort(self, _: Reason) -> None:
        # Closing our own end looks the same as losing the controller.
        if not self._finished:
            self._termination.stop()

    def _finish(self, session: pytest.Session) -> None:
        self._watcher.close()
        self._finished = True
        self._active_run.close()


class _Controller(_Role):
    """The process that owns the store and the cap. Without xdist, it runs the tests too."""

    def __init__(self, config: pytest.Config, watcher: Watcher) -> None:
        super().__init__(config, watcher)
        self._config = config
        self._fail_on = options.fail_on(config, "never")
        self._require = options.require(config)
        self._labels = options.labels(config)
        self._export = options.export(config)
        self._home = Home()
        self.run = Run(mode="watch", assumptions=watcher.settings.assumptions, cap_usd=watcher.cap_usd)
        self._active_run: LocalRun | None = None
        self._own_failures = self._capped = False
        self._summary = ""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionstart(self) -> Generator[None, None, None]:
        with options.as_usage_errors():
            self._active_run = LocalRun(Store(self._home), self.run)
            self._active_run.export = self._export
            self._config.add_cleanup(self._active_run.store.close)
            self._watcher.open(self._active_run, self.run.id, labels=self._labels)
        return (yield)

    def pytest_report_header(self) -> str:
        if self.run.cap_usd is None:
            return "inferock: watching provider calls, with no spend cap"
        return (
            f"inferock: watching provider calls, under a spend cap of {usd(self.run.cap_usd)}; a request with no "
            "output limit reserves the most that its model can write"
        )

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        # It starts the workers, which are watched themselves. No test runs in this process.
        self._watcher.children.trusted.add("execnet")

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if self._active_run:
            node.workerinput[_RUN_ID] = self.run.id
            self._workers.append(RunServer(node, self._active_run))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        if error and not self._watcher.stopped:
            self._watcher.report(reason("problem.worker_stopped"))

    def pytest_runtest_logreport(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if report.failed and getattr(report, CAPPED, False):
            self._capped = True
        elif report.failed:
            self._own_failures = True
            self._watcher.report(reason("watch.tests_failed"))

    pytest_collectreport = pytest_runtest_logreport

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # pytest and xdist stop with subclasses of it, for -x and for errors in collection.
        if excinfo.type is KeyboardInterrupt:
            self._watcher.report(_INTERRUPTED)

    def _finish(self, session: pytest.Session) -> None:
        if self._active_run is None:
            return
        try:
            code = self._conclude(self._active_run)
        except Exception as error:
            cause = str(error) if isinstance(error, InferockError) else excerpt(repr(error))
            self._summary, code = f"No receipt could be made: {cause}", ExitCode.INCOMPLETE
        # pytest's own verdict stands, unless every failure was the cap's doing, or the run was stopped.
        capped = session.exitstatus == pytest.ExitCode.TESTS_FAILED and self._capped and not self._own_failures
        if capped or self._watcher.stopped:
            session.exitstatus = ExitCode.INCOMPLETE
        elif session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = code

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._summary:
            terminalreporter.section("inferock")
            terminalreporter.write_line(self._summary)

    def _conclude(self, active_run: LocalRun) -> ExitCode:
        self._watcher.close()
        wait_for_workers(self._workers)
        result = finish(active_run.finish(), options.report_dir(self._config) or self._home.run_folder(self.run.id))
        if self._config.pluginmanager.has_plugin("terminalreporter"):
            screen = self._config.get_terminal_writer()
            self._summary = result.text(self._fail_on, self._require, width=screen.fullwidth, colour=screen.hasmarkup)
        # Unless a gate or a cap was asked for, an incomplete receipt does not fail the user's tests.
        gated = self._fail_on != "never" or self._require or self.run.cap_usd is not None
        return result.exit_code(self._fail_on, self._require) if gated or result.unwritten else ExitCode.PASSED
