"""Watches http.client, and so urllib, urllib3, requests and botocore.

They all write through the connection's `send` and read from the response's `fp`, and share little above that. So a
call is seen as the bytes that pass there, and each retry or redirect is seen by itself.
"""

import re
from collections.abc import Callable
from functools import partial, wraps
from http.client import HTTPException
from types import ModuleType
from typing import Any

from pytest_inferock.core.labels import LABELS_HEADER
from pytest_inferock.records.exchange import MAX_BODY_BYTES, Ending
from pytest_inferock.watch.call import WatchedCall, lowered
from pytest_inferock.watch.labels_header import head_without_labels
from pytest_inferock.watch.libraries import begin_call, may_be_call, withholds_labels
from pytest_inferock.watch.network import about_to_leave
from pytest_inferock.watch.tap import Tap

__tracebackhide__ = True

_HEAD = re.compile(
    rb"(?P<method>POST|GET|PUT|PATCH|DELETE|HEAD) (?P<target>\S+) HTTP/1\.\d\r\n(?P<fields>.*?)\r\n\r\n", re.DOTALL
)
_BYTES = (bytes, bytearray, memoryview)
# On a connection: the request that is being held, and then the call that waits for its reply.
_HELD, _SENT = "_inferock_held", "_inferock_sent"

_Send = Callable[[Any, Any], None]


class _Body:
    """Takes a body out of its framing, piece by piece. With no length and no chunks, it ends with the connection."""

    def __init__(self, length: int | None, *, chunked: bool) -> None:
        self.open_ended = length is None and not chunked
        self.done = length == 0 and not chunked
        self._chunked = chunked
        # Of the whole body, or of the current chunk.
        self._left = 0 if chunked else length or 0
        self._line = b""

    def feed(self, data: bytes) -> bytes:
        if not self._chunked:
            self._left -= len(data)
            self.done = not self.open_ended and self._left <= 0
            return data
        pieces = []
        while data and not self.done:
            if self._left:
                pieces.append(data[: self._left])
                data, self._left = data[self._left :], self._left - len(pieces[-1])
                continue
            line, ended, data = (self._line + data).partition(b"\n")
            self._line = b"" if ended else line
            if ended and (size := re.match(rb"[0-9a-fA-F]+", line)):
                self._left = int(size[0], 16)
                self.done = not self._left
        return b"".join(pieces)


class _Held:
    """A request that may be a call. None of it is sent until its body is whole, since the cap needs to read that."""

    def __init__(self, method: str, url: str, headers: dict[str, str]) -> None:
        self.method, self.url, self.headers = method, url, headers
        self.writes: list[Any] = []
        self.body = bytearray()
        length = headers.get("content-length", "")
        chunked = "chunked" in headers.get("transfer-encoding", "").lower()
        self._framing = _Body(int(length) if length.isdecimal() else 0, chunked=chunked)

    def add(self, data: Any, start: int = 0) -> bool:
        """Whether to wait for more."""
        if not isinstance(data, _BYTES):
            # Reading a file or an iterator would use it up.
            self.writes.append(data)
            return False
        self.writes.append(bytes(data))
        self.body += self._framing.feed(self.writes[-1][start:])
        return not self._framing.done and len(self.body) <= MAX_BODY_BYTES


def hook(client: ModuleType) -> None:
    kind = client.HTTPConnection
    send, getresponse, close = kind.send, kind.getresponse, kind.close

    @wraps(send)
    def watched_send(self: Any, data: Any) -> None:
        held, start = vars(self).get(_HELD), 0
        if held is None and isinstance(data, bytes) and (head := _HEAD.match(data)):
            method, url, headers = _describe(self, head)
            start = head.end()
            if LABELS_HEADER in headers and withholds_labels(url, headers):
                shorter = head_without_labels(head[0])
                data, start = shorter + data[start:], len(shorter)
            if may_be_call(method, url, headers):
                held = vars(self)[_HELD] = _Held(method, url, headers)
        if held is None:
            _pass_on(self, send, data)
        elif not held.add(data, start):
            _release(self, send)

    @wraps(getresponse)
    def watched_getresponse(self: Any) -> Any:
        if _HELD in vars(self):
            _release(self, send)
        call = vars(self).pop(_SENT, None)
        if call is None:
            return getresponse(self)
        with call:
            response = getresponse(self)
        return _follow(response, call)

    @wraps(close)
    def watched_close(self: Any) -> None:
        vars(self).pop(_HELD, None)
        if call := vars(self).pop(_SENT, None):
            call.closed()
        close(self)

    kind.send, kind.getresponse, kind.close = watched_send, watched_getresponse, watched_close


def _release(connection: Any, send: _Send) -> None:
    held: _Held = vars(connection).pop(_HELD)
    call = begin_call(held.method, lambda: (held.url, held.headers, partial(bytes, held.body)), _ending_of)
    if call is None:
        for data in held.writes:
            _pass_on(connection, send, data)
        return
    with call:
        _admit_and_connect(connection, call)
        for data in held.writes:
            send(connection, data)
    vars(connection)[_SENT] = call


def _pass_on(connection: Any, send: _Send, data: Any) -> None:
    # A transport may send a call from a higher layer in a form that is not known here. A tunnel is not yet that.
    if (call := about_to_leave()) and not (isinstance(data, bytes) and data.startswith(b"CONNECT ")):
        call.watcher.admit(call)
    send(connection, data)


def _describe(connection: Any, head: re.Match[bytes]) -> tuple[str, str, dict[str, str]]:
    url = head["target"].decode("latin-1")
    # Only a request to a proxy names its host.
    if url.startswith("/"):
        tunnel = connection._tunnel_host
        host, port = (tunnel, connection._tunnel_port) if tunnel else (connection.host, connection.port)
        host = f"[{host.strip('[]')}]" if ":" in host else host
        scheme, usual = ("https", 443) if 443 in (port, connection.default_port) else ("http", 80)
        url = f"{scheme}://{host}{'' if port in (usual, None) else f':{port}'}{url}"
    lines = (line.partition(":") for line in head["fields"].decode("latin-1").split("\r\n"))
    return head["method"].decode(), url, {name.lower(): value.strip() for name, _, value in lines}


def _admit_and_connect(connection: Any, call: WatchedCall) -> None:
    try:
        call.watcher.admit(call)
        if connection.sock is None and connection.auto_open:
            connection.connect()
    except BaseException as error:
        if isinstance(error, Exception) and call.real:
            call.end("never_connected", f"{type(error).__name__}: {error}")
        # It would otherwise wait for the reply to a request that never left.
        connection.close()
        raise


def _follow(response: Any, call: WatchedCall) -> Any:
    try:
        call.answered(response.status, lowered(response.headers), compressed=True)
        body = _Body(response.length, chunked=response.chunked)
        if body.done:
            call.end("complete")
        else:
            response.fp = _FileTap(response.fp, call, body)
    except Exception as error:
        call.watcher.fault(error)
    return response


def _ending_of(error: BaseException) -> Ending | None:
    if isinstance(error, TimeoutError):
        return "timeout"
    return "broken" if isinstance(error, OSError | HTTPException) else None


def _copying(name: str) -> Callable[..., Any]:
    def read(self: "_FileTap", wanted: Any = -1, /) -> Any:
        call, body = self._self_call, self._self_body
        call.reading()
        try:
            result = getattr(self.__wrapped__, name)(wanted)
        except BaseException as error:
            call.failed(error)
            raise
        data = result
        if name == "readinto":
            with memoryview(wanted).cast("B") as view:
                data, wanted = bytes(view[:result]), len(view)
        call.received(body.feed(data))
        # These two come back short only at the end of the connection, and the others then come back empty.
        short = name in ("read", "readinto") and (wanted in (None, -1) or len(data) < wanted)
        hung_up = short or (not data and wanted != 0)
        if body.done or (hung_up and body.open_ended):
            call.end("complete")
        elif hung_up:
            call.end("broken", "the connection was closed before the reply's end")
        return result

    return read


class _FileTap(Tap):
    def __init__(self, file: object, call: WatchedCall, body: _Body) -> None:
        super().__init__(file, call)
        self._self_body = body

    read = _copying("read")
    read1 = _copying("read1")
    readinto = _copying("readinto")
    readline = _copying("readline")

    def close(self) -> None:
        self._self_call.closed()
        self.__wrapped__.close()
