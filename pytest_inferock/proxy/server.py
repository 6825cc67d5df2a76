"""The local proxy, on an event loop and a thread of its own."""

import asyncio
import socket
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Literal, Self

from aiohttp import web
from aiohttp.typedefs import Handler

from pytest_inferock.core.errors import Refused
from pytest_inferock.core.names import Provider, Wire
from pytest_inferock.core.secrets import Secret
from pytest_inferock.grading.grader import Grader
from pytest_inferock.providers.access import Access
from pytest_inferock.providers.routes import route_by_body, route_of
from pytest_inferock.proxy import runtime
from pytest_inferock.proxy.addresses import HOST, is_usable
from pytest_inferock.proxy.admission import Admission
from pytest_inferock.proxy.guard import check_connection, check_host
from pytest_inferock.proxy.refusals import Refusal, error_response
from pytest_inferock.proxy.relay import Relay
from pytest_inferock.proxy.room import Room
from pytest_inferock.proxy.uploads import Uploads
from pytest_inferock.proxy.upstream import Leg, Upstream
from pytest_inferock.recording.active_run import LocalRun
from pytest_inferock.recording.operations import Operations
from pytest_inferock.recording.recorder import CAPPED_GATHER_S, Recorder
from pytest_inferock.records.call import Call, Fetched
from pytest_inferock.records.exchange import Exchange, Origin
from pytest_inferock.wire.paths import is_free
from pytest_inferock.wire.results import fetch_of

_POLL_S = 0.01
# Grading in long batches delays fewer calls.
_GATHER_S = 0.1
_LARGE_REPLY_BYTES = 2**20


class Listener:
    """A port, and the providers behind it. Whatever can refuse a start does so here."""

    def __init__(self, accesses: Iterable[Access], key: Secret, port: int = 0, host: str = HOST) -> None:
        """It listens on loopback, and on `host`. Port 0 lets the system pick. Raises Refused, or SettingsError."""
        self.key, self.host = key, host
        with ExitStack() as opened:
            self.sockets = []
            # The address that means "every one" covers loopback.
            for address in [host] if host in (HOST, "0.0.0.0") else [host, HOST]:
                self.sockets.append(opened.enter_context(_listen(address, port)))
                port = self.sockets[0].getsockname()[1]
            self.url = f"http://{HOST}:{port}"
            self.upstreams = {access.entry.name: Upstream(access, key, self.url, host) for access in accesses}
            self.close = opened.pop_all().close


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=1024
        )
    except OSError as error:
        why = (error.strerror or str(error)).partition(" (")[0]
        where, options = ("", "--port") if host == HOST else (f" of {host}", "--port or --host")
        raise Refused(f"Cannot listen on port {port}{where}: {why}. Choose another with {options}.") from None


class Proxy:
    """Serves from `start` to `close`, or as a context manager. The caller finishes the run.

    Further routes go on `app` before the start. They answer only on loopback, and must check the key themselves.

    `admit` sees each request before the cap does, on the loop. It may change the exchange's body or origin, or raise
    Refused. `on_graded` is the Recorder's. `on_refusal` hears each of the proxy's own error answers, on the loop.
    """

    def __init__(
        self,
        listener: Listener,
        active_run: LocalRun,
        grader: Grader,
        *,
        task: str | None = None,
        traffic: Literal["organic", "fill"] | None = None,
        admit: Callable[[Exchange], None] | None = None,
        on_graded: Callable[[list[Call]], None] | None = None,
        on_refusal: Callable[[Refusal], None] | None = None,
    ) -> None:
        self.url = listener.url
        self.key = listener.key
        self.active_run = active_run
        self.recorder = Recorder(
            active_run, grader, on_graded, gather_s=CAPPED_GATHER_S if active_run.budget else _GATHER_S
        )
        # Large calls are graded apart, so that small ones never queue behind them.
        uploads = Uploads()
        self._large_calls = Recorder(active_run, grader, on_graded, before_each=uploads.wait)
        self._room = Room(self.recorder, self._large_calls, uploads)
        self._listener = listener
        self._new_origin = partial(Origin, run_id=active_run.run.id, task=task, traffic=traffic)
        self._on_refusal = on_refusal
        self._operations = Operations()
        self._admission = Admission(active_run, self.recorder, admit)
        self._carrying: dict[asyncio.Task[object], Relay] = {}
        self._started: Future[None] = Future()
        self._stop_asked: Future[None] = Future()
        self._deadline = float("inf")
        self._thread = threading.Thread(target=self._run, name="inferock-proxy", daemon=True)

        self.app = web.Application(middlewares=[self._answer_refusals])
        self.app.on_response_prepare.append(_leave_untyped)
        self.app.router.add_get("/health", self._health)
        for name, upstream in listener.upstreams.items():
            self.app.router.add_route("*", rf"/{name}/{{rest:[\s\S]*}}", partial(self._carry, upstream))

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def in_flight(self) -> int:
        return self._room.in_flight

    def start(self) -> None:
        self._thread.start()
        self._started.result()

    def stop(self, grace_s: float = 0) -> None:
        """Take no new call, and give up those still in flight after the grace. Returns at once; may be repeated."""
        first = self._deadline == float("inf")
        self._deadline = min(self._deadline, time.monotonic() + grace_s)
        if first:
            self._stop_asked.set_result(None)

    def expect_hang_ups(self) -> None:
        """We are ending the calls in flight, or their client, so none of them counts as a hang. Safe in a handler."""
        for relay in list(self._carrying.values()):
            relay.stopped_by_us = True

    def close(self, grace_s: float = 0) -> None:
        """Stop, and wait until every call is recorded. One that was given up is recorded as abandoned."""
        self.stop(grace_s)
        if self._thread.is_alive():
            self._thread.join()
        self._listener.close()
        self._admission.close()
        self.recorder.close()
        self._large_calls.close()

    def _run(self) -> None:
        try:
            runtime.run(self._serve())
        except BaseException as error:
            if self._started.done():
                raise
            self._started.set_exception(error)

    async def _serve(self) -> None:
        runner = runtime.app_runner(self.app)
        async with runtime.client_session(self._listener.upstreams.values()) as self._session:
            await runner.setup()
            try:
                sites = [web.SockSite(runner, each, backlog=1024) for each in self._listener.sockets]
                for site in sites:
                    await site.start()
                self._started.set_result(None)
                await asyncio.wrap_future(self._stop_asked)
                self._admission.closing = True
                for site in sites:
                    await site.stop()
                while self._carrying and time.monotonic() < self._deadline:
                    await asyncio.sleep(_POLL_S)
                self.expect_hang_ups()
                for task in self._carrying:
                    task.cancel()
            finally:
                await runner.cleanup()
                self._room.close()

    @web.middleware
    async def _answer_refusals(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # Told by the route that matched, since a provider of the user's own may be named as a page's path starts.
        public = "rest" in request.match_info or request.path == "/health"
        try:
            if not public:
                check_connection(request)
            # A container has its own name for this machine.
            if not public or self._listener.host == HOST:
                check_host(request)
            if isinstance(request.match_info.http_exception, web.HTTPNotFound):
                known = self._listener.upstreams.values()
                urls = ", ".join(
                    each.local_url for each in known if each.access.entry.by_default or is_usable(each.access)
                )
                raise Refusal(404, "unknown_path", f"Nothing is served at this path. The base URLs are {urls}.")
            return await handler(request)
        except Refusal as refusal:
            # A browser asks for an icon of its own accord.
            if self._on_refusal and request.path != "/favicon.ico":
                self._on_refusal(refusal)
            name, slash, _ = request.path[1:].partition("/")
            upstream = self._listener.upstreams.get(name) if slash else None
            return error_response(upstream.access.entry if upstream else None, refusal)

    async def _health(self, _: web.Request) -> web.Response:
        if self.active_run.stopped:
            return web.json_response({"status": "stopped"}, status=503)
        return web.json_response({"status": "ok"})

    async def _carry(self, upstream: Upstream, request: web.Request) -> web.StreamResponse:
        leg = upstream.leg_for(request)
        route, fetched, free = _kind_of(upstream.billed_by, request.method, leg.url)
        exchange = Exchange(
            origin=self._new_origin(),
            provider=upstream.billed_by,
            route=route,
            url=leg.url,
            request_headers=upstream.keyless_headers(request),
            request_body=b"",
            started_at=datetime.now(UTC),
            compressed=True,
            fetched=fetched,
        )
        await self._room.enter()
        task = asyncio.current_task()
        assert task is not None
        relay = self._carrying[task] = Relay(request, leg, exchange, self._room)
        try:
            await relay.read()
            route_by_body(exchange)
            await self._admission.admit(exchange, free=free)
            return await self._send(relay, leg, exchange, free=free)
        finally:
            del self._carrying[task]
            self._room.leave(relay.kept)

    async def _send(self, relay: Relay, leg: Leg, exchange: Exchange, *, free: bool) -> web.StreamResponse:
        relay.start_clock()
        self._operations.begin(exchange)
        try:
            return await relay.send(self._session)
        finally:
            relay.finish()
            self._operations.end(exchange)
            # Only calls of one account share a cache, or repeat one another.
            exchange.request_headers |= leg.credentials
            if exchange.fetched or not free:
                large = exchange.large_body or len(exchange.response_body) > _LARGE_REPLY_BYTES
                (self._large_calls if large else self.recorder).record(exchange)


@lru_cache(maxsize=256)
def _kind_of(provider: Provider, method: str, url: str) -> tuple[Wire | None, Fetched | None, bool]:
    return route_of(provider, method, url), fetch_of(method, url), is_free(method, url)


async def _leave_untyped(_: web.Request, response: web.StreamResponse) -> None:
    """aiohttp gives a reply with no Content-Type one of its own, so the relay marks such a reply with an empty one."""
    if response.headers.get("Content-Type") == "":
        del response.headers["Content-Type"]
