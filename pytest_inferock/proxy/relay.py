"""Carries one request upstream and its reply back, and fills in the Exchange as they pass."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from pytest_inferock.core.encoding import to_json
from pytest_inferock.core.errors import SettingsError
from pytest_inferock.core.text import excerpt
from pytest_inferock.proxy.refusals import Refusal
from pytest_inferock.proxy.room import MAX_REPLY_BYTES, SMALL_BYTES, Room
from pytest_inferock.proxy.scrub import CompressedScrubber, Scrubber, Unscrubbable, mask
from pytest_inferock.proxy.upstream import Leg
from pytest_inferock.recording.capture import Capture
from pytest_inferock.recording.clock import tick
from pytest_inferock.records.exchange import MAX_BODY_BYTES, Ending, Exchange
from pytest_inferock.records.large_body import LargeBody
from pytest_inferock.wire.bodies import decoded
from pytest_inferock.wire.errors import OverLimit

# A generation that passes either is taken to be endless, and is cut.
MAX_GENERATED_BYTES = 4 * MAX_BODY_BYTES
MAX_CALL_S = 2 * 3600

_ONE_BATCH = re.compile(r"/messages/batches/[^/]+$")
_RESULTS_URL = re.compile(rb'("results_url":\s*)"[^"]*"')

_NEVER_CONNECTED = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    aiohttp.InvalidURL,
)


class Relay:
    """`read`, `start_clock`, `send`, then `finish`, which makes the exchange whole however `send` ended."""

    def __init__(self, request: web.Request, leg: Leg, exchange: Exchange, room: Room) -> None:
        # Set when we are what makes the call end, so that its silence is no hang.
        self.stopped_by_us = False
        self._request = request
        self._leg = leg
        self._exchange = exchange
        self._room = room
        # What the room holds for this request.
        self.kept: LargeBody | None = None
        # What was read of a request that is not kept whole. The rest is passed on as it arrives.
        self._head: Iterable[bytes] | None = None
        self._ending: Ending | None = None

    async def read(self) -> None:
        exchange, content = self._exchange, self._request.content
        start, length = b"", self._request.content_length or 0
        # With no stated length, only reading shows whether it is small.
        while max(length, len(start)) <= SMALL_BYTES and (chunk := await content.readany()):
            start += chunk
        if max(length, len(start)) <= SMALL_BYTES:
            exchange.request_body = start
        elif length > MAX_BODY_BYTES or not (exchange.route or self._leg.access.signer):
            self._head = (start,)
        else:
            body = self.kept = LargeBody()
            await self._room.read(body, self._up_to_the_limit(start), length)
            if body.size <= MAX_BODY_BYTES:
                exchange.large_body = body
            else:
                self._head = body
        await self._leg.prepare(whole=self._head is None)
        if self._head and exchange.route:
            exchange.ending = "too_large"

    async def _up_to_the_limit(self, start: bytes) -> AsyncIterator[bytes]:
        yield start
        size = len(start)
        while size <= MAX_BODY_BYTES and (piece := await self._request.content.readany()):
            size += len(piece)
            yield piece

    def start_clock(self) -> None:
        self._capture, self._started = Capture(self._exchange, on_loop=True), tick()
        if self._exchange.ending == "too_large":
            self._capture.drop_body()

    async def send(self, session: aiohttp.ClientSession) -> web.StreamResponse:
        exchange, leg = self._exchange, self._leg
        try:
            headers = leg.headers(self._request.method, exchange)
        except SettingsError as error:
            # The credentials ran out while the call waited.
            self._end("never_connected")
            raise Refusal(401, "no_provider_key", str(error)) from None
        body: bytes | AsyncIterator[bytes] | None = exchange.request_body or None
        if pieces := exchange.large_body or self._head:
            body = self._whole_request(pieces)
            if length := exchange.large_body.size if exchange.large_body else self._request.content_length:
                headers["content-length"] = str(length)
        try:
            reply = await session.request(
                self._request.method,
                URL(exchange.url, encoded=True),
                headers=headers,
                data=body,
                allow_redirects=False,
                proxy=leg.via,
            )
        except (aiohttp.ClientError, OSError) as error:
            self._end("never_connected" if isinstance(error, _NEVER_CONNECTED) else "broken", error)
            where = f"{leg.access.entry.title} at {leg.access.base_url}"
            raise Refusal(502, "no_reply", f"No reply came from {where}: {exchange.error}") from None
        except ValueError:
            self._end("never_connected")
            raise Refusal(400, "bad_header", "A header holds characters that HTTP does not allow.") from None
        # Leaving early closes the connection, which tells the provider to stop generating.
        async with reply:
            return await self._pass_back(reply)

    def finish(self) -> None:
        if self._ending is None:
            self._end("abandoned")

    async def _whole_request(self, head: Iterable[bytes]) -> AsyncIterator[bytes]:
        for piece in head:
            yield piece
        self._room.uploads.end(self.kept)
        async for chunk in self._request.content.iter_any():
            yield chunk

    async def _pass_back(self, reply: aiohttp.ClientResponse) -> web.StreamResponse:
        capture, content = self._capture, reply.content
        headers = self._leg.reply_headers(reply)
        capture.answered(reply.status, {name.lower(): value for name, value in headers.items()}, compressed=True)
        headers.setdefault("Content-Type", "")
        keys = self._leg.keys_to_mask(in_error=reply.status >= 300)
        encoding = headers.get("content-encoding", "")
        compressed = encoding.lower() not in ("", "identity")

        if reply.status == 200 and _ONE_BATCH.search(self._request.path):
            return await self._rewritten(reply, headers, keys)

        if content.is_eof() and not (capture.streamed or compressed or content.exception()):
            body = content.read_nowait()
            self._keep(body)
            self._end("complete")
            whole = web.Response(status=reply.status, headers=headers, body=mask(body, keys) or None)
            # Now, so that the client does not wait while the call is recorded.
            with suppress(ConnectionError):
                await whole.prepare(self._request)
                await whole.write_eof()
            return whole

        if compressed and reply.status >= 400 and keys:
            return await self._rewritten(reply, headers, keys)

        response = web.StreamResponse(status=reply.status, headers=headers)
        scrubber = CompressedScrubber(keys, encoding) if compressed else Scrubber(keys)
        try:
            await response.prepare(self._request)
            while self._ending is None:
                await self._write(response, scrubber.feed(await self._next_chunk(content)))
            await self._write(response, scrubber.finish())
        except ConnectionError:
            pass  # The client has gone.
        except Unscrubbable:
            self.stopped_by_us = True
            self._cut()
        if self._ending != "complete":
            self._cut()
        return response

    async def _rewritten(
        self, reply: aiohttp.ClientResponse, headers: CIMultiDict[str], keys: tuple[bytes, ...]
    ) -> web.Response:
        """A small reply that must be changed goes on plain: an error may echo a key, and a batch names its host."""
        body = b""
        while self._ending is None and len(body) <= SMALL_BYTES:
            body += await self._next_chunk(reply.content)
        try:
            body = await asyncio.to_thread(decoded, body, self._exchange.response_headers, True)
        except OverLimit as reason:
            body = f"inferock: this reply could not be searched for the provider's key, because {reason}.".encode()
        for name in ("Content-Encoding", "Content-Length"):
            headers.popall(name, None)
        # Anthropic's SDK would follow that link around us, with the local key.
        here = to_json(f"{self._request.url.with_query(None)}/results")
        body = _RESULTS_URL.sub(lambda found: found[1] + here, body)
        return web.Response(status=reply.status, headers=headers, body=mask(body, keys))

    async def _next_chunk(self, content: aiohttp.StreamReader) -> bytes:
        try:
            chunk = await content.readany()
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            # aiohttp raises at once, even over bytes that arrived before the break, and has no public way to them.
            chunk = content._read_nowait(-1)
            self._keep(chunk)
            self._end("broken", error)
            return chunk
        self._keep(chunk)
        if content.at_eof() and not content.exception():
            self._end("complete")
        elif self._exchange.route and self._capture.size > MAX_GENERATED_BYTES:
            self._end("too_large")
        return chunk

    async def _write(self, response: web.StreamResponse, chunk: bytes) -> None:
        if chunk:
            self._capture.wait_for_caller()
            await response.write(chunk)
            self._capture.wait_for_provider()

    def _keep(self, chunk: bytes) -> None:
        capture, room = self._capture, self._room
        has_room = (self._exchange.route or self._exchange.fetched) and room.reply_bytes <= MAX_REPLY_BYTES
        room.reply_bytes -= capture.kept
        capture.received(chunk, MAX_BODY_BYTES if has_room else SMALL_BYTES)
        room.reply_bytes += capture.kept

    def _end(self, ending: Ending, error: Exception | None = None) -> None:
        # The loop's timers are coarser than this clock, and may fire a little early.
        if isinstance(error, TimeoutError) and tick() - self._started >= 0.9 * MAX_CALL_S:
            ending, error = "abandoned", TimeoutError(f"the proxy's limit of {MAX_CALL_S} s on one call was reached")
        elif error and self._request.content.exception():
            # The client broke off its own upload.
            ending = "abandoned"
        self._ending = ending
        self._room.reply_bytes -= self._capture.kept
        words = excerpt(str(error) or type(error).__name__) if error else None
        # While its upload is unfinished, it is not the provider that a client waits for.
        client_left = self._request.content.is_eof() and not (error or self.stopped_by_us)
        self._capture.finish(ending, words, client_left=client_left)

    def _cut(self) -> None:
        """Close the connection after what was written, with no proper end, so that the client sees the break."""
        if transport := self._request.transport:
            transport.close()
