"""Whether a request may be sent: the spend cap, and a stopped run."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from pytest_inferock.core.errors import Refused
from pytest_inferock.proxy.refusals import MOST_REASONS, Refusal
from pytest_inferock.recording.active_run import CallRefused, LocalRun
from pytest_inferock.recording.recorder import Recorder
from pytest_inferock.records.exchange import Exchange
from pytest_inferock.records.reason import Reason, reason


class Admission:
    """Lives on the proxy's event loop."""

    def __init__(self, active_run: LocalRun, recorder: Recorder, hook: Callable[[Exchange], None] | None) -> None:
        self.closing = False
        self._active_run = active_run
        self._recorder = recorder
        self._hook = hook
        # A journal entry is written before its call is sent, off the loop. Reading a large request for it takes a
        # while, so those have a thread of their own.
        self._small, self._large = (ThreadPoolExecutor(1, "inferock-journal") for _ in range(2))

    async def admit(self, exchange: Exchange, *, free: bool) -> None:
        """Journal the call, or raise Refusal. Once this returns, it must be recorded. A free request is no call."""
        if self.closing:
            raise Refusal(503, "stopping", "The proxy is stopping.")
        try:
            if self._hook:
                exchange.request_body, exchange.large_body = exchange.whole().request_body, None
                self._hook(exchange)
        except Refused as refused:
            raise Refusal(402, "not_admitted", str(refused)) from None
        if free:
            return
        capped = self._active_run.budget is not None
        if capped and exchange.ending == "too_large":
            raise self._refusal(reason("cap.too_large"), exchange)
        thread = self._large if exchange.large_body else self._small
        asking = thread.submit(self._recorder.reserve if capped else self._recorder.journal, exchange)
        try:
            reservation = await asyncio.wrap_future(asking)
            await reservation.wait_async()
            reservation.confirm()
        except CallRefused as refused:
            raise self._refusal(refused.reason, exchange) from None
        except asyncio.CancelledError:
            thread.submit(lambda: None if asking.cancelled() else asking.result().withdraw())
            raise

    def close(self) -> None:
        self._small.shutdown()
        self._large.shutdown()

    def _refusal(self, why: Reason, exchange: Exchange) -> Refusal:
        if why.code in ("problem.cannot_record", "problem.recorder_fault"):
            return Refusal(402, "cannot_record", f"{why} Then start the proxy again.")
        if len(self._active_run.run.problems) < MOST_REASONS:
            self._active_run.report(why)
        refusal = Refusal(402, "spend_cap", self._recorder.explain(why, exchange))
        refusal.reason = why
        return refusal
