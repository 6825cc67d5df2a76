"""How aiohttp is set up, so that it carries bytes and changes none."""

import asyncio
import logging
import ssl
import sys
import traceback
from collections.abc import Coroutine, Iterable

import aiohttp
from aiohttp import web

from pytest_inferock.core.secrets import redact
from pytest_inferock.proxy import relay
from pytest_inferock.proxy.addresses import is_usable
from pytest_inferock.proxy.room import MAX_IN_FLIGHT
from pytest_inferock.proxy.upstream import Upstream

_CONNECT_S = 30
# Below the 5 s after which many servers drop an idle connection: reusing one just then would look like their fault.
_IDLE_S = 4
_LONGEST_HEADER = 2**16


def run(main: Coroutine[object, object, None]) -> None:
    if sys.platform != "win32":
        _allow_many_connections()
    try:
        from uvloop import new_event_loop
    except ImportError:
        # On Windows, or where aiohttp came with another package and not with our extra.
        from asyncio import new_event_loop  # type: ignore[assignment]
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(main)


def _allow_many_connections() -> None:
    """A call takes two descriptors, and macOS allows 256 unless asked."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 4 * MAX_IN_FLIGHT if hard == resource.RLIM_INFINITY else min(hard, 4 * MAX_IN_FLIGHT)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def app_runner(app: web.Application) -> web.AppRunner:
    return web.AppRunner(
        app,
        # A client that hangs up must hang up on the provider too, or the reply goes on being billed.
        handler_cancellation=True,
        auto_decompress=False,
        # An access log would hold the keys that clients put in queries.
        access_log=None,
        logger=_logger,
        shutdown_timeout=1,
        # Each connection may have twice this waiting to be read, and one read more.
        read_bufsize=2**12,
        max_line_size=_LONGEST_HEADER,
        max_field_size=_LONGEST_HEADER,
    )


def client_session(upstreams: Iterable[Upstream]) -> aiohttp.ClientSession:
    # Loading certificates is slow. A cloud may be reached with the client's credentials, in the client's region.
    reachable = (each.access for each in upstreams if is_usable(each.access) or each.access.entry.shared_credentials)
    secure = any(not access.base_url.startswith("http:") for access in reachable)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_S, ssl=_trust() if secure else True),
        timeout=aiohttp.ClientTimeout(total=relay.MAX_CALL_S, sock_connect=_CONNECT_S),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Content-Type", "User-Agent"),
        max_line_size=_LONGEST_HEADER,
        max_field_size=_LONGEST_HEADER,
    )


def _trust() -> ssl.SSLContext:
    """The certificates that the suite's own calls trust, which do not depend on how Python was installed."""
    import httpx

    return httpx.create_ssl_context()


def _without_keys(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    # A malformed request has had its 400, and the complaint would quote it.
    if isinstance(error, aiohttp.http.HttpProcessingError | web.RequestPayloadError | ConnectionError):
        return False
    trace = "".join(traceback.format_exception(error)) if error else ""
    record.msg, record.args, record.exc_info = redact(f"{record.getMessage()}\n{trace}"), None, None
    return True


_logger = logging.getLogger(__name__)
_logger.addFilter(_without_keys)
