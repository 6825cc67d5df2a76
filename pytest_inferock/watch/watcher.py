"""Turns what the HTTP libraries report into recorded calls. One per process."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from mmap import mmap
from threading import get_ident
from typing import Any

from pytest_inferock.core.labels import LABELS_HEADER, Labels
from pytest_inferock.core.names import Provider
from pytest_inferock.core.settings import Settings
from pytest_inferock.core.text import excerpt
from pytest_inferock.grading.grader import Grader
from pytest_inferock.providers.routes import route_by_body
from pytest_inferock.recording.active_run import ActiveRun
from pytest_inferock.recording.capture import Capture
from pytest_inferock.recording.operations import Operations
from pytest_inferock.recording.recorder import CAPPED_GATHER_S, Recorder
from pytest_inferock.records.call import Call
from pytest_inferock.records.exchange import Exchange, Origin
from pytest_inferock.records.reason import Reason, reason, words_by_code
from pytest_inferock.watch.admission import STOPPING, Admission, RefusedInChild, SpendRefused
from pytest_inferock.watch.call import SENDING, EndingOf, WatchedCall
from pytest_inferock.watch.children import Changes, Children
from pytest_inferock.watch.labels_header import is_signed
from pytest_inferock.watch.recognition import Recognizer, names_model
from pytest_inferock.watch.scope import Scope
from pytest_inferock.wire.results import fetch_of

__tracebackhide__ = True

# Grading in long batches takes far less from the tests.
_GATHER_S = 0.25
# Between them, these need every price table and tokenizer.
_WARMING: tuple[tuple[Provider, str], ...] = (
    ("openai", "gpt-4o"),
    ("openai", "gpt-4"),
    ("anthropic", "claude-haiku-4-5"),
    ("gemini", "gemini-2.5-flash"),
    ("openrouter", "openai/gpt-4o"),
)
# Clients that reach the network through none of the layers that are hooked.
_UNSEEN = ("grpc", "curl_cffi", "pycurl", "pyreqwest", "primp", "awscrt.http", "websockets", "websocket")

# A POST's URL, its headers with their names in lower case, and a way to get its body.
Description = tuple[str, dict[str, str], Callable[[], bytes]]


class Watcher:
    """It sees calls from the start, and keeps those that end before `open` until then."""

    def __init__(self, settings: Settings, cap_usd: Decimal | None) -> None:
        self.settings = settings
        self.cap_usd = cap_usd
        # Whose calls are being made, on every thread. With none, nothing is watched.
        self.scope: Scope | None = None
        # Why the cap cannot be held, once a library has turned out to be unwatchable.
        self.blind: Reason | None = None
        # The run is being ended from outside, so a call that left now might be on no receipt.
        self.stopped = False
        self._recognizer = Recognizer(settings)
        self.children = Children(settings)
        self._operations = Operations()
        self._forked = False
        # Two bytes that a forked process shares with this one, to say that it made a call, or may not make one.
        self._called_from_fork = mmap(-1, 2)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.leave_run_to_parent)
        self._run_id = ""
        self._admission: Admission | None = None
        self._in_flight: dict[WatchedCall, bool] = {}
        self._real: set[WatchedCall] = set()
        self._unreported: dict[Reason, None] = {}
        self._early: list[Exchange] = []
        self._listeners: dict[str, Scope] = {}

    def open(self, active_run: ActiveRun, run_id: str, *, shared: bool = False, labels: Labels | None = None) -> None:
        """`shared` says that other processes draw on the same cap."""
        # A download in the middle of a test would land in its cassette, or trip its mocks.
        grader = Grader(self.settings, may_download=False, labels=labels)
        gather_s = _GATHER_S if self.cap_usd is None else CAPPED_GATHER_S
        recorder = Recorder(active_run, grader, self._hand_out, gather_s=gather_s)
        self._run_id = run_id
        self._admission = Admission(active_run, recorder, self.cap_usd, shared, self._real)
        for exchange in self._early:
            exchange.origin.run_id = run_id
            recorder.record(exchange)
        self._early.clear()

    def warm(self) -> None:
        """Load what grading needs, ahead of the tests: one of them may mock the file system, or time its call."""
        try:
            words_by_code()
            for provider, model in _WARMING:
                if self._admission:
                    self._admission.recorder.grader.warm(provider, model)
        except Exception as error:
            self.fault(error)

    def flush(self) -> None:
        """Wait until the run has every call that has ended, and every problem so far."""
        if admission := self._admission:
            admission.recorder.flush()
            for what in list(self._unreported):
                self._unreported.pop(what, None)
                admission.active_run.report(what)

    def close(self) -> None:
        for watched in list(self._in_flight):
            watched.closed(by_client=False)
        if self._called_from_fork[0]:
            self.report(reason("problem.forked"))
        notes = [reason(code) for code in self.children.notes()]
        notes += [reason("watch.refused_in_child")] if self._called_from_fork[1] else []
        notes += [reason("watch.unseen_client", library=name) for name in _UNSEEN if name in sys.modules]
        for note in notes:
            self.report(note)
        self.flush()
        if admission := self._admission:
            self._admission = None
            admission.recorder.close()

    def drop_streams(self, scope: Scope) -> None:
        """End the replies that a finished test left open, which would otherwise keep their part of the cap."""
        for watched in list(self._in_flight):
            if watched.scope is scope and watched.capture.idle_since and watched.thread == get_ident():
                watched.closed()

    def child_changes(self, environ: Mapping[Any, Any], command: str) -> Changes:
        """What to change in the environment of a child process that is about to start."""
        scope = self.scope
        return self.children.changes(environ, command, limited=self._limited(scope)) if scope else {}

    def limits_new_worker(self) -> bool:
        """Whether a Python process that is about to be spawned must refuse its calls."""
        if self.scope and self._limited(self.scope):
            self._called_from_fork[1] = True
            return True
        self.child_changes(os.environ, "")
        return False

    def may_be_call(self, method: str, url: str, headers: dict[str, str]) -> bool:
        """Whether a request could be a provider's, before its body is known."""
        try:
            wanted = self.scope and (method == "POST" or fetch_of(method, url))
            return bool(wanted and self._recognizer.destination(url, headers, lambda: True))
        except Exception:
            # `begin` meets the same fault, and deals with it.
            return True

    def withholds_labels(self, url: str, headers: dict[str, str]) -> bool:
        """Whether to remove a request's labels header. One for the user's own service may be meant to be passed on."""
        try:
            if not (self.scope and self._recognizer.is_provider(url, headers)):
                return False
        except Exception as error:
            self.fault(error)
            return False
        if signed := is_signed(url, headers):
            self.report(reason("watch.labels_signed"))
        return not signed

    def begin(
        self, method: str, describe: Callable[[], Description], ending_of: EndingOf, on_loop: bool
    ) -> WatchedCall | None:
        """Begin to watch a request, if it is a provider's."""
        scope = self.scope
        if scope is None:
            return None
        try:
            return self._begin(scope, method, describe(), ending_of, on_loop)
        except Exception as error:
            if method == "POST":
                self._fault_before_sending(error, scope)
            return None

    def _begin(
        self, scope: Scope, method: str, request: Description, ending_of: EndingOf, on_loop: bool
    ) -> WatchedCall | None:
        url, headers, read_body = request
        fetched = fetch_of(method, url)
        if not fetched and method != "POST":
            return None
        destination = self._recognizer.destination(url, headers, lambda: names_model(read_body()))
        if destination is None:
            return None
        body = read_body()
        # Where one client rides on another, the inner one sees the call best.
        if (outer := SENDING.get()) and outer.sending:
            if not outer.real:
                outer.sending, outer.replaced = False, True
                self.forget(outer)
                # The outer one may have removed it.
                if labels := outer.exchange.request_headers.get(LABELS_HEADER):
                    headers = {LABELS_HEADER: labels, **headers}
            elif outer.exchange.request_body == body:
                return None
        provider, route = destination
        exchange = Exchange(
            origin=Origin(run_id=self._run_id, task=scope.name, labels=scope.labels, mocked=True),
            provider=provider,
            route=route,
            url=url,
            request_headers=headers,
            request_body=body,
            started_at=None,
            contract=scope.contract,
            fetched=fetched,
        )
        route_by_body(exchange)
        watched = WatchedCall(self, Capture(exchange, on_loop=on_loop), scope, ending_of)
        self._in_flight[watched] = True
        return watched

    def admit(self, watched: WatchedCall) -> None:
        """Let a call onto the network, or raise SpendRefused."""
        with self._admitting(watched):
            if self._admission:
                self._admission.admit(watched)

    async def admit_async(self, watched: WatchedCall) -> None:
        with self._admitting(watched):
            if self._admission:
                await self._admission.admit_async(watched)

    def forget(self, watched: WatchedCall) -> bool:
        """Whether it was still in flight. It takes no lock, since the garbage collector closes streams too."""
        self._real.discard(watched)
        return self._in_flight.pop(watched, False)

    def record(self, watched: WatchedCall) -> None:
        exchange = watched.exchange
        if self._forked:
            self._called_from_fork[0] |= watched.real
            return
        # A real call found its operation as it left.
        if not watched.real:
            self._operations.begin(exchange)
        self._operations.end(exchange)
        if watched.scope.calls is not None:
            self._listeners[exchange.origin.id] = watched.scope
        if self._admission:
            exchange.origin.run_id = self._run_id
            self._admission.recorder.record(exchange)
        else:
            self._early.append(exchange)

    def fault(self, error: Exception) -> None:
        self.report(reason("problem.watcher_fault", error=excerpt(repr(error))))

    def report(self, what: Reason) -> None:
        """The run hears at the next `flush`, so this is safe in a signal handler and before `open`."""
        self._unreported[what] = None

    def leave_run_to_parent(self) -> None:
        """The recorder's threads do not survive a fork, so a wait for them would never end."""
        self._forked, self._admission = True, None
        self._operations = Operations()
        self._in_flight.clear()

    def _limited(self, scope: Scope) -> bool:
        return self.cap_usd is not None or scope.active_run is not None

    @contextmanager
    def _admitting(self, watched: WatchedCall) -> Iterator[None]:
        if self.stopped:
            raise SpendRefused(STOPPING)
        if not (self._admission or watched.exchange.fetched) and self._limited(watched.scope):
            self._called_from_fork[1] |= self._forked
            where = "in a child process" if self._forked else "before or after the test session"
            refusal = RefusedInChild if self._forked else SpendRefused
            raise refusal(f"A call was not sent: no cap can be held {where}. Make it in a test or a fixture.")
        try:
            yield
        except Exception as error:
            self._fault_before_sending(error, watched.scope)
        watched.real, watched.exchange.origin.mocked = True, False
        if watched in self._in_flight:
            self._real.add(watched)
        # The clock starts again, so that a wait for the cap is not the provider's.
        watched.capture.start()
        try:
            self._operations.begin(watched.exchange)
        except Exception as error:
            self.fault(error)

    def _fault_before_sending(self, error: Exception, scope: Scope) -> None:
        self.fault(error)
        if self._limited(scope):
            cause = excerpt(repr(error))
            raise SpendRefused(f"A call was not sent: it could not be checked against the cap ({cause}).") from None

    def _hand_out(self, calls: list[Call]) -> None:
        for call in calls:
            scope = self._listeners.pop(call.id, None)
            if scope and scope.calls is not None:
                scope.calls.append(call)
                if scope.active_run:
                    scope.active_run.record([call])
