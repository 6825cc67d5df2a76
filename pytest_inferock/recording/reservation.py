"""One call's claim on a run, from asking to send it until it is sent or given up. Every door waits through this."""

import asyncio
from concurrent.futures import wait
from contextlib import suppress

from pytest_inferock.recording.active_run import ActiveRun
from pytest_inferock.recording.clock import running_loop
from pytest_inferock.records.call import Call


class Reservation:
    """Making one asks, and may write to the store. A call that is then not sent must `withdraw`."""

    def __init__(self, active_run: ActiveRun, pending: Call) -> None:
        self._active_run = active_run
        self._call_id = pending.id
        self._answer = active_run.reserve(pending)

    @property
    def answered(self) -> bool:
        return self._answer.done()

    def confirm(self) -> None:
        """Wait for the answer, and raise CallRefused if it is no."""
        self._answer.result()

    def wait(self, timeout_s: float | None = None) -> None:
        if not self.answered:
            wait([self._answer], timeout_s)

    async def wait_async(self, timeout_s: float | None = None, *, unless: asyncio.Future[None] | None = None) -> None:
        """Under asyncio or trio. The end of `unless` also ends the wait."""
        if self.answered:
            return
        import anyio

        woken, call_soon = anyio.Event(), running_loop()
        assert call_soon is not None

        def wake(_: object) -> None:
            # The loop may have closed since.
            with suppress(RuntimeError):
                call_soon(woken.set)

        self._answer.add_done_callback(wake)
        if unless:
            unless.add_done_callback(wake)
        with anyio.move_on_after(timeout_s):
            await woken.wait()

    def withdraw(self) -> None:
        """Stop waiting, or give back what was granted."""
        if not self._answer.cancel() and not self._answer.exception():
            self._active_run.release(self._call_id)
