"""Tells the watcher which test is running, and holds each test to its marker."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial

import pytest

from pytest_inferock.core.errors import SettingsError
from pytest_inferock.core.text import excerpt
from pytest_inferock.ledger.build import review
from pytest_inferock.plugin.watch_marker import Terms, breach, terms_of
from pytest_inferock.plugin.watch_names import name_of
from pytest_inferock.recording.active_run import LocalRun
from pytest_inferock.records.call import Call
from pytest_inferock.records.exchange import Contract
from pytest_inferock.records.reason import reason
from pytest_inferock.records.run import Run
from pytest_inferock.store.selection import microseconds
from pytest_inferock.store.store import Store
from pytest_inferock.watch.admission import SpendRefused
from pytest_inferock.watch.scope import Calls, Scope
from pytest_inferock.watch.watcher import Watcher

__tracebackhide__ = True

FIXTURE = "inferock_calls"
# Set on the report of a test that failed only because the run's cap refused its call.
CAPPED = "inferock_capped"

_SCOPE = pytest.StashKey[Scope]()
_TERMS = pytest.StashKey[Terms | None]()


class WatchedTests:
    """With `everything` false, only tests that use the marker or the fixture are watched."""

    def __init__(self, watcher: Watcher, run: Run, *, everything: bool) -> None:
        self._watcher = watcher
        self._run = run
        self._everything = everything

    def calls_of(self, item: pytest.Item) -> Calls:
        scope = item.stash.get(_SCOPE, None) or self._begin(item)
        self._watcher.scope = scope
        if scope.calls is None:
            scope.calls = []
        return Calls(partial(self._graded, scope))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, object, object]:
        with self._shared_scope(lambda: excerpt(f"{collector.nodeid} (collection)")):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if session.items and not session.config.option.collectonly:
            self._watcher.warm()
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> Generator[None, object, object]:
        if fixturedef.scope == "function":
            return (yield)
        # Or its calls would fall to whichever test came first.
        with self._shared_scope(lambda: f"{fixturedef.argname} ({fixturedef.scope} fixture)"):
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        self._watcher.children.withheld.clear()
        self._begin(item)
        return (yield)

    @pytest.hookimpl(specname="pytest_runtest_setup", tryfirst=True)
    def pytest_runtest_setup_marker(self, item: pytest.Item) -> None:
        try:
            terms = item.stash[_TERMS] = terms_of(item)
        except SettingsError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        scope = item.stash[_SCOPE]
        scope.labels = terms.labels if terms else {}
        if terms or FIXTURE in getattr(item, "fixturenames", ()):
            self.calls_of(item)
        if terms and terms.budget_usd is not None:
            own_run = Run(mode="watch", id=self._run.id, cap_usd=terms.budget_usd)
            scope.active_run = LocalRun(Store(None, in_memory=True), own_run)
        if self._watcher.blind and (scope.active_run or self._watcher.cap_usd is not None):
            raise SpendRefused(f"This test was not run, because no cap can be held. {self._watcher.blind}")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        scope, terms = item.stash.get(_SCOPE, None), item.stash.get(_TERMS, None)
        if scope is None or terms is None:
            return (yield)
        scope.contract = terms.contract or Contract()
        try:
            yield
        finally:
            scope.contract = Contract()
        calls = self._graded(scope)
        overrun = scope.active_run.stopped if scope.active_run else None
        if failure := overrun or (breach(calls) if terms.contract else None):
            pytest.fail(str(failure), pytrace=False)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            self._watcher.scope = between_tests() if self._everything else None
            if scope := item.stash.get(_SCOPE, None):
                del item.stash[_SCOPE]
                self._watcher.drop_streams(scope)
                # Here grading slows no test, and a later test that kills the process cannot lose these calls.
                self._watcher.flush()
                if scope.active_run:
                    scope.active_run.store.close()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.failed and call.excinfo and (refusal := _refusal_in(call.excinfo.value)):
            # A traceback would list the SDK's frames with their arguments, and so the prompt and perhaps the key.
            report.longrepr = f"SpendRefused: {refusal}"
            setattr(report, CAPPED, refusal.by_cap)
        elif report.failed and (withheld := self._watcher.children.withheld):
            why = reason("watch.withheld_from_test", variables=", ".join(sorted(withheld)))
            report.sections.append(("inferock", str(why)))
        return report

    def _begin(self, item: pytest.Item) -> Scope:
        scope = item.stash[_SCOPE] = Scope(partial(name_of, item))
        if self._everything:
            self._watcher.scope = scope
        return scope

    def _graded(self, scope: Scope) -> list[Call]:
        self._watcher.flush()
        return review(self._run, sorted(scope.calls or (), key=lambda call: microseconds(call.started_at)))

    @contextmanager
    def _shared_scope(self, naming: Callable[[], str]) -> Iterator[None]:
        before, self._watcher.scope = self._watcher.scope, Scope(naming) if self._everything else None
        try:
            yield
        finally:
            self._watcher.scope = before


def between_tests() -> Scope:
    return Scope(lambda: "(outside any test)")


def _refusal_in(error: BaseException) -> SpendRefused | None:
    """The refusal, if nothing else went wrong. A task group wraps it."""
    if isinstance(error, BaseExceptionGroup):
        refusals = [_refusal_in(inner) for inner in error.exceptions]
        return refusals[0] if all(refusals) else None
    return error if isinstance(error, SpendRefused) else None
