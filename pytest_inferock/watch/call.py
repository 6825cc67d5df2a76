"""One provider call, from the moment a client hands it over until its reply ends.

A call counts as mocked until it reaches the network, which each library's lowest layer reports. Mocks and cassettes
answer above that layer, so none of them has to be known by name.
"""

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import wraps
from threading import get_ident
from typing import Any, Concatenate, ParamSpec, Protocol

from pytest_inferock.core.settings import Settings
from pytest_inferock.recording.capture import Capture
from pytest_inferock.records.exchange import Ending
from pytest_inferock.records.reason import Reason
from pytest_inferock.watch.scope import Scope

P = ParamSpec("P")
# How a library's own error ends a call. None for any other error.
EndingOf = Callable[[BaseException], Ending | None]

# The call that this thread or task is sending.
SENDING: ContextVar["WatchedCall | None"] = ContextVar("inferock_sending", default=None)


class CallWatcher(Protocol):
    """What a call and its library's hooks need of the Watcher."""

    settings: Settings
    stopped: bool

    def admit(self, watched: "WatchedCall") -> None: ...
    async def admit_async(self, watched: "WatchedCall") -> None: ...
    def forget(self, watched: "WatchedCall") -> bool: ...
    def record(self, watched: "WatchedCall") -> None: ...
    def report(self, what: Reason) -> None: ...
    def fault(self, error: Exception) -> None: ...


def _guarded(method: Callable[Concatenate["WatchedCall", P], None]) -> Callable[Concatenate["WatchedCall", P], None]:
    """A fault of ours goes on the receipt, and never into the user's code."""

    @wraps(method)
    def guarded(self: "WatchedCall", /, *args: P.args, **kwargs: P.kwargs) -> None:
        try:
            method(self, *args, **kwargs)
        except Exception as error:
            self.watcher.fault(error)

    return guarded


class WatchedCall:
    def __init__(self, watcher: CallWatcher, capture: Capture, scope: Scope, ending_of: EndingOf) -> None:
        self.watcher = watcher
        self.capture = capture
        self.exchange = capture.exchange
        self.scope = scope
        self.thread = get_ident()
        # Until the reply's head arrives.
        self.sending = True
        # It has been let onto the network.
        self.real = False
        # A lower layer saw the same call, and watches it instead.
        self.replaced = False
        # The task that sent it, where a budget needs to know.
        self.task: int | None = None
        self._ending_of = ending_of

    def __enter__(self) -> None:
        """Around the sending, up to the reply's head."""
        self._token = SENDING.set(self)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.sending = False
        # A coroutine that was dropped half way is closed from some other context.
        if SENDING.get() is self:
            SENDING.reset(self._token)
        if error:
            self.failed(error)

    @_guarded
    def answered(self, status: int, headers: dict[str, str], *, compressed: bool) -> None:
        if "x-inferock-refusal" in headers:
            # Our own proxy's answer is no provider's, and the proxy records whatever it did send.
            self.end("never_connected", f"the inferock proxy answered {status}")
            return
        self.capture.answered(status, headers, compressed=compressed)
        self.capture.wait_for_caller()

    def reading(self) -> None:
        self.capture.wait_for_provider()

    def received(self, chunk: bytes) -> None:
        self.capture.received(chunk)
        self.capture.wait_for_caller()

    @_guarded
    def failed(self, error: BaseException) -> None:
        if ending := self._ending_of(error):
            self.end(ending, f"{type(error).__name__}: {error}".removesuffix(": "))
        elif self.real or self.exchange.status:
            self.closed(by_client=not isinstance(error, KeyboardInterrupt | SystemExit))
        else:
            # Refused by the cap, or by a mock that did not expect it: there was no call.
            self.watcher.forget(self)

    def closed(self, *, by_client: bool = True) -> None:
        """The caller stopped reading. An error's status is its whole answer, and SDKs retry without reading more."""
        ending: Ending = "complete" if (self.exchange.status or 0) >= 400 else "abandoned"
        self.end(ending, client_left=by_client and not self.watcher.stopped)

    @_guarded
    def end(self, ending: Ending, error: str | None = None, *, client_left: bool = False) -> None:
        """Only the first ending counts."""
        if self.watcher.forget(self):
            self.capture.finish(ending, error, client_left=client_left)
            self.watcher.record(self)


def lowered_raw(headers: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    return {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in headers}


def lowered(headers: Mapping[Any, Any]) -> dict[str, str]:
    return {str(name).lower(): str(value) for name, value in headers.items()}
