"""Watches httpx and httpx2, which have the same shape.

A call is seen in the client's private `_send_single_request`: above every transport and mock, and below redirects
and authentication.
"""

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial, wraps
from types import ModuleType
from typing import Any
from weakref import ref

from pytest_inferock.core.labels import LABELS_HEADER
from pytest_inferock.records.exchange import Ending
from pytest_inferock.records.reason import reason
from pytest_inferock.watch.call import WatchedCall, lowered_raw
from pytest_inferock.watch.labels_header import has_labels
from pytest_inferock.watch.libraries import begin_call, withholds_labels
from pytest_inferock.watch.network import HANDED_OVER
from pytest_inferock.watch.tap import CopiedAsync, Tap, copied
from pytest_inferock.watch.watcher import Description

__tracebackhide__ = True

_DEEPEST_WRAPPING = 8


def hook(httpx: ModuleType) -> None:
    send = _hiding_labels(httpx, httpx.Client._send_single_request)
    send_async = _hiding_labels_async(httpx, httpx.AsyncClient._send_single_request)

    def watch(client: Any, request: Any) -> WatchedCall | None:
        describe, ending_of = partial(_describe, httpx, request), partial(_ending_of, httpx, ref(client))
        return begin_call(request.method, describe, ending_of, on_loop=isinstance(client, httpx.AsyncClient))

    def declared_real(client: Any, request: Any, call: WatchedCall) -> bool:
        """Whether the settings say that its transport reaches the network, where no hook of ours would see it."""
        try:
            HANDED_OVER[id(request.stream)] = call
            names = (name.rpartition(".") for name in call.watcher.settings.real_transports)
            kinds = tuple(getattr(sys.modules.get(module), name, ()) for module, _, name in names)
            return bool(kinds) and any(isinstance(each, kinds) for each in _transports(httpx, client, request))
        except Exception as error:
            call.watcher.fault(error)
            return True

    def follow(client: Any, request: Any, response: Any, call: WatchedCall, tap: type[Tap]) -> Any:
        try:
            if not call.real and (kind := _foreign_transport(httpx, client, request)):
                name = f"{kind.__module__}.{kind.__qualname__}"
                call.watcher.report(reason("note.unknown_transport", transport=name))
            # A mock's reply, or one that a transport has read, arrives whole and decoded.
            whole = response.is_stream_consumed
            call.answered(response.status_code, _text_of(response.headers), compressed=not whole)
            if whole:
                call.received(response.content)
                call.end("complete")
            else:
                response.stream = tap(response.stream, call)
        except Exception as error:
            call.watcher.fault(error)
        return response

    @wraps(send)
    def watched(self: Any, request: Any) -> Any:
        call = watch(self, request)
        if call is None:
            return send(self, request)
        with call:
            if declared_real(self, request, call):
                call.watcher.admit(call)
            response = send(self, request)
        return response if call.replaced else follow(self, request, response, call, _SyncTap)

    @wraps(send_async)
    async def watched_async(self: Any, request: Any) -> Any:
        call = watch(self, request)
        if call is None:
            return await send_async(self, request)
        with call:
            if declared_real(self, request, call):
                await call.watcher.admit_async(call)
            response = await send_async(self, request)
        return response if call.replaced else follow(self, request, response, call, _AsyncTap)

    httpx.Client._send_single_request, httpx.AsyncClient._send_single_request = watched, watched_async


def _describe(httpx: ModuleType, request: Any) -> Description:
    # Reading any other kind of stream would use it up.
    in_memory = isinstance(request.stream, httpx.ByteStream)
    return str(request.url), _text_of(request.headers), lambda: b"".join(request.stream) if in_memory else b""


def _text_of(headers: Any) -> dict[str, str]:
    # Quicker than `items`, which first works out an encoding.
    return lowered_raw(headers.raw)


def _hiding_labels(httpx: ModuleType, send: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(send)
    def hiding(self: Any, request: Any) -> Any:
        labelled = _hide_labels(httpx, self, request)
        try:
            return send(self, request)
        finally:
            if labelled:
                request.headers = labelled

    return hiding


def _hiding_labels_async(httpx: ModuleType, send: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(send)
    async def hiding(self: Any, request: Any) -> Any:
        labelled = _hide_labels(httpx, self, request)
        try:
            return await send(self, request)
        finally:
            if labelled:
                request.headers = labelled

    return hiding


def _hide_labels(httpx: ModuleType, client: Any, request: Any) -> Any:
    """From a transport that may pass no lower hook. Gives the headers to put back, since a request can be resent."""
    headers = request.headers
    if not (has_labels(headers.raw) and _foreign_transport(httpx, client, request)):
        return None
    if not withholds_labels(str(request.url), _text_of(headers)):
        return None
    request.headers = headers.copy()
    del request.headers[LABELS_HEADER]
    return headers


def _foreign_transport(httpx: ModuleType, client: Any, request: Any) -> type | None:
    """The class of the innermost transport, unless it is one of the library's own."""
    kind = type(_transports(httpx, client, request)[-1])
    return None if kind.__module__.partition(".")[0] == httpx.__name__ else kind


def _transports(httpx: ModuleType, client: Any, request: Any) -> list[object]:
    """The client's transport, then those that it wraps."""
    found = layer = [client._transport_for_url(request.url)]
    for _ in range(_DEEPEST_WRAPPING):
        held = [value for each in layer for value in getattr(each, "__dict__", {}).values()]
        held += [each for value in held if isinstance(value, list | tuple) for each in value]
        held += [inner._transport for inner in held if isinstance(inner, httpx.Client | httpx.AsyncClient)]
        layer = [each for each in held if isinstance(each, httpx.BaseTransport | httpx.AsyncBaseTransport)]
        found = found + layer
    return found


def _ending_of(httpx: ModuleType, client: ref[Any], error: BaseException) -> Ending | None:
    # Closing a client breaks its open replies, through no fault of the provider.
    if getattr(client(), "is_closed", True):
        return None
    unsent = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError, httpx.LocalProtocolError)
    if isinstance(error, unsent):
        return "never_connected"
    if isinstance(error, httpx.TimeoutException):
        return "timeout"
    return "broken" if isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError) else None


class _SyncTap(Tap):
    def __iter__(self) -> Iterator[bytes]:
        return copied(self.__wrapped__, self._self_call)

    def close(self) -> None:
        self._self_call.closed()
        self.__wrapped__.close()


class _AsyncTap(Tap):
    def __aiter__(self) -> AsyncIterator[bytes]:
        return CopiedAsync(self.__wrapped__, self._self_call)

    async def aclose(self) -> None:
        self._self_call.closed()
        await self.__wrapped__.aclose()
