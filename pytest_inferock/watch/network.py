"""The lowest layers of the HTTP libraries. A call that gets this far is real, and must first be admitted."""

from functools import wraps
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

from pytest_inferock.core.labels import LABELS_HEADER
from pytest_inferock.watch.call import SENDING, WatchedCall, lowered, lowered_raw
from pytest_inferock.watch.labels_header import RAW_NAME, has_labels
from pytest_inferock.watch.libraries import withholds_labels

__tracebackhide__ = True

# By the id of a request's body, which httpcore is given as it is. A custom transport may send from another thread.
HANDED_OVER: WeakValueDictionary[int, WatchedCall] = WeakValueDictionary()


def hook_httpcore(httpcore: ModuleType) -> None:
    handle, handle_async = httpcore.ConnectionPool.handle_request, httpcore.AsyncConnectionPool.handle_async_request
    send, send_async = httpcore.HTTPConnection.handle_request, httpcore.AsyncHTTPConnection.handle_async_request

    # respx reads the names of these arguments.
    @wraps(handle)
    def admitted(self: Any, request: Any) -> Any:
        if call := about_to_leave(request.stream):
            call.watcher.admit(call)
        _remove_labels(request)
        return handle(self, request)

    @wraps(handle_async)
    async def admitted_async(self: Any, request: Any) -> Any:
        if call := about_to_leave(request.stream):
            await call.watcher.admit_async(call)
        _remove_labels(request)
        return await handle_async(self, request)

    @wraps(send)
    def timed(self: Any, request: Any) -> Any:
        _got_connection(request.stream)
        return send(self, request)

    @wraps(send_async)
    async def timed_async(self: Any, request: Any) -> Any:
        _got_connection(request.stream)
        return await send_async(self, request)

    httpcore.HTTPConnection.handle_request, httpcore.AsyncHTTPConnection.handle_async_request = timed, timed_async
    httpcore.ConnectionPool.handle_request = admitted
    httpcore.AsyncConnectionPool.handle_async_request = admitted_async


def hook_aiohttp(aiohttp: ModuleType) -> None:
    connect = aiohttp.BaseConnector.connect

    @wraps(connect)
    async def admitted(self: Any, req: Any, *args: Any, **kwargs: Any) -> Any:
        if call := about_to_leave():
            await call.watcher.admit_async(call)
        # Each attempt has headers of its own, so the caller's are not changed.
        if LABELS_HEADER in req.headers and withholds_labels(str(req.url), lowered(req.headers)):
            del req.headers[LABELS_HEADER]
        connection = await connect(self, req, *args, **kwargs)
        _got_connection()
        return connection

    aiohttp.BaseConnector.connect = admitted


def hook_urllib3(urllib3: ModuleType) -> None:
    """It opens a TLS connection before it begins the request. A call that fails there was no mock's."""
    connect = urllib3.connection.HTTPSConnection.connect

    @wraps(connect)
    def noted(self: Any) -> None:
        try:
            connect(self)
        except Exception as error:
            if call := about_to_leave():
                call.exchange.origin.mocked = False
                call.end("never_connected", f"{type(error).__name__}: {error}")
            raise

    urllib3.connection.HTTPSConnection.connect = noted


def about_to_leave(body: object = None) -> WatchedCall | None:
    """The call that is being put on the network, if that is news."""
    call = _being_sent(body)
    return call if call and not call.real else None


def _remove_labels(request: Any) -> None:
    if has_labels(request.headers) and withholds_labels(
        bytes(request.url).decode("latin-1"), lowered_raw(request.headers)
    ):
        request.headers = [(name, value) for name, value in request.headers if name.lower() != RAW_NAME]


def _got_connection(body: object = None) -> None:
    """A wait for a place in the client's own pool is not the provider's."""
    if call := _being_sent(body):
        call.capture.start()


def _being_sent(body: object) -> WatchedCall | None:
    call = SENDING.get()
    if call is None or not call.sending:
        call = HANDED_OVER.get(id(body))
    return call if call and call.sending else None
