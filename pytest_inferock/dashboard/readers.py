"""Reading the store for a page. A receipt can take seconds of Python, so other processes work it out, and the
proxy's traffic never waits for the interpreter."""

import asyncio
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Generic, TypeVar, TypeVarTuple

from pytest_inferock.core.errors import StoreError
from pytest_inferock.core.home import Home
from pytest_inferock.store.store import Store

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

# Each part of Live may keep one core busy for a fifth of the time.
_REST_PER_SECOND_OF_WORK = 4
_PATIENCE_S = 2
# So that a list of calls need not wait while Live and a receipt are worked out. Each starts when first needed.
_READERS = 3
_MOST_QUEUED = 3


class Readers:
    def __init__(self, home: Home) -> None:
        self.home = home
        self._pool: ProcessPoolExecutor | None = None
        self._turn = asyncio.Lock()
        # Under way or waiting, in the order in which they were last asked for.
        self._queued: dict[object, asyncio.Task[Any]] = {}

    async def quick(self, query: Callable[[Store, *Arguments], Result], *args: *Arguments) -> Result:
        """For work that does not grow with the store."""
        return await asyncio.to_thread(_with_store, self.home, query, *args)

    async def slow(self, query: Callable[[Store, *Arguments], Result], *args: *Arguments) -> Result:
        self._pool = self._pool or ProcessPoolExecutor(_READERS, multiprocessing.get_context("spawn"), _follow_parent)
        try:
            return await asyncio.wrap_future(self._pool.submit(_with_store, self.home, query, *args))
        except BrokenProcessPool:
            self._pool = None
            raise StoreError("The process that reads the store was stopped. Reload this page.") from None

    async def in_turn(self, query: Callable[[Store, *Arguments], Result], *args: *Arguments) -> Result:
        """For work that reads a whole period: one at a time, and once for all who ask the same meanwhile.

        Whoever clicks on without waiting wants the latest page, so of too many that wait, the oldest is dropped.
        """
        key = query, args

        async def work() -> Result:
            async with self._turn:
                if key not in list(self._queued)[-_MOST_QUEUED:]:
                    raise StoreError("Later requests took this one's place. Reload this page.")
                return await self.slow(query, *args)

        if key not in self._queued:
            self._queued[key] = asyncio.create_task(work())
            self._queued[key].add_done_callback(lambda _: self._queued.pop(key))
        task = self._queued[key] = self._queued.pop(key)
        result: Result = await asyncio.shield(task)
        return result

    def close(self) -> None:
        for task in self._queued.values():
            task.cancel()
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)
            # Exit would otherwise wait for a receipt that nobody will read.
            for reader in multiprocessing.active_children():
                reader.terminate()


class Refreshed(Generic[Result]):
    """Something about a run that is still growing, worked out again when the run has changed and a page asks."""

    def __init__(self, work: Callable[[], Awaitable[Result]]) -> None:
        self._work = work
        self._latest: Result | None = None
        self._version: object = None
        self._working: asyncio.Task[None] | None = None
        self._rest_until = 0.0

    async def get(self, version: object) -> Result | None:
        """The latest that is ready. None while the first of a large run is being worked out."""
        if self._working is None and version != self._version and time.monotonic() >= self._rest_until:
            self._working = asyncio.create_task(self._refresh(version))
        if working := self._working:
            await asyncio.wait([working], timeout=_PATIENCE_S)
            if working.done():
                self._working = None
                working.result()
        return self._latest

    async def _refresh(self, version: object) -> None:
        started, is_first = time.monotonic(), self._version is None
        self._latest, self._version = await self._work(), version
        # The first also waits for a reader to start.
        if not is_first:
            self._rest_until = time.monotonic() + _REST_PER_SECOND_OF_WORK * (time.monotonic() - started)


def _with_store(home: Home, query: Callable[..., Result], *args: object) -> Result:
    with Store(home) as store:
        return query(store, *args)


def _follow_parent() -> None:
    """Ctrl-C is the parent's to handle, and a reader must not outlive even a killed one."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()

    def leave() -> None:
        if parent:
            parent.join()
            os._exit(0)

    threading.Thread(target=leave, daemon=True).start()
