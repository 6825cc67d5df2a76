"""The limits on what the proxy holds at once. Past one, a request waits a moment and is then refused."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from time import monotonic

from pytest_inferock.proxy.refusals import Refusal
from pytest_inferock.proxy.uploads import Uploads
from pytest_inferock.recording.recorder import Recorder
from pytest_inferock.records.large_body import LargeBody

MAX_IN_FLIGHT = 2048
# A body this small is always kept, on any path and under any load.
SMALL_BYTES = 2**16
# Of larger requests in flight, and their calls that wait to be graded. New ones start only below three quarters of it.
MAX_REQUEST_BYTES = 256 * 2**20
# A new one is compressed once those in flight take this much, or grading falls behind.
PLAIN_BYTES = 4 * 2**20
# Of replies in flight.
MAX_REPLY_BYTES = 256 * 2**20
LONGEST_WAIT_S = 2

_POLL_S = 0.005
# Large requests are read a few at a time: the first are then on their way at once, and few are uncompressed.
_TURNS = 3
# After this, a client that is slow to send no longer keeps others waiting.
_TURN_S = 0.1


class Room:
    """Lives on the proxy's event loop. Small calls never wait for the memory or the turns of large ones."""

    def __init__(self, small_calls: Recorder, large_calls: Recorder, uploads: Uploads) -> None:
        self.in_flight = self.reply_bytes = 0
        self._small_calls, self._large_calls = small_calls, large_calls
        self.uploads = uploads
        self._bodies: set[LargeBody] = set()
        self._entering = asyncio.Lock()
        self._turns = asyncio.Semaphore(_TURNS)
        self._compressing = ThreadPoolExecutor(1, "inferock-compress")

    async def enter(self) -> None:
        """Raises Refusal. Otherwise `leave` must follow."""
        deadline = monotonic() + LONGEST_WAIT_S
        async with self._entering:
            await _wait(self._why_full, deadline)
        self.in_flight += 1

    def leave(self, body: LargeBody | None) -> None:
        self.in_flight -= 1
        self._bodies.discard(body)
        self.uploads.end(body)

    async def read(self, body: LargeBody, pieces: AsyncIterator[bytes], length: int) -> None:
        """Fill a body, once there is a turn and memory for its stated length. Raises Refusal."""
        deadline = monotonic() + LONGEST_WAIT_S
        await self._turns.acquire()
        with ExitStack() as turn:
            turn.callback(self._turns.release)
            await _wait(lambda: self._why_short(MAX_REQUEST_BYTES * 3 // 4 - length), deadline)
            self._bodies.add(body)
            self.uploads.begin(body)
            turn_ends = monotonic() + _TURN_S
            asyncio.get_running_loop().call_later(_TURN_S, turn.close)
            async for piece in pieces:
                # No wait here: requests that each waited with half a body could hold one another up.
                if why := self._why_short(MAX_REQUEST_BYTES - len(piece)):
                    raise _busy(why)
                body.add(piece)
                # Any number can be out of turn, so each keeps pace with compression.
                if monotonic() > turn_ends and (compressing := self._compress(body)):
                    await asyncio.shield(compressing)
            if compressing := self._compress(body):
                # The request is sent meanwhile, and the turn lasts until it is small.
                rest = turn.pop_all()
                compressing.add_done_callback(lambda _: rest.close())

    def _compress(self, body: LargeBody) -> asyncio.Future[list[bytes]] | None:
        if self._in_flight_bytes() <= PLAIN_BYTES and not self._large_calls.crowded:
            return None
        compressing = asyncio.get_running_loop().run_in_executor(self._compressing, body.compressed)
        compressing.add_done_callback(lambda done: body.shrink_to(done.result()))
        return compressing

    def close(self) -> None:
        """Before the loop closes, since the last compressions report to it."""
        self._compressing.shutdown()

    def _in_flight_bytes(self) -> int:
        return sum(body.held for body in self._bodies)

    def _why_full(self) -> str | None:
        if self.in_flight >= MAX_IN_FLIGHT:
            return f"has {MAX_IN_FLIGHT:,} calls in flight, which is its limit"
        # A small request can bring a large reply, and nothing else bounds how many of those wait.
        crowded = self._small_calls.crowded or self._large_calls.backlog_bytes > MAX_REQUEST_BYTES
        return "has too many calls waiting to be graded" if crowded else None

    def _why_short(self, most: int) -> str | None:
        if self._in_flight_bytes() + self._large_calls.backlog_bytes <= most:
            return None
        return f"has no room in the {MAX_REQUEST_BYTES // 2**20} MiB for large calls that are not yet graded"


async def _wait(obstacle: Callable[[], str | None], deadline: float) -> None:
    """Whoever waits ahead of a request came before it, and so gives up before it."""
    while why := obstacle():
        if monotonic() >= deadline:
            raise _busy(why)
        await asyncio.sleep(_POLL_S)


def _busy(why: str) -> Refusal:
    return Refusal(503, "busy", f"The proxy {why}. This request was not sent. Retry it, or send fewer at once.")
