"""Whether a request may be sent: the spend cap, and a stopped run."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from pytest_inferock.core.errors import Refused
from pytest_inferock.proxy.refusals import MOST_REASONS, Refusal
from pytest_inferock.recording.active_run import CallRefused, LocalRun
from pytest_inferock.recording.recorder import Recorder
from pytest_inferock.recording.reservation import Reservation
from pytest_inferock.records.exchange import Exchange
from pytest_inferock.records.reason import Reason, reason


class Admission:
    """Lives on the proxy's event loop."""

    def __init__(self, active_run: LocalRun, recorder: Recorder, hook: Callable[[Exchange], None] | None) -> None:
        self.closing = False
        self._active_run = active_run
        self._recorder = recorder
        self._hook = hook
        # For what would hold up the loop: reading a large request, and taking a call back out of the store.
        self._thread = ThreadPoolExecutor(1, "inferock-journal")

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
        if self._active_run.budget and exchange.ending == "too_large":
            raise self._refusal(reason("cap.too_large"), exchange)
        reservation = await self._ask(exchange)
        try:
            await reservation.wait_async()
            reservation.confirm()
        except CallRefused as refused:
            raise self._refusal(refused.reason, exchange) from None
        except asyncio.CancelledError:
            self._thread.submit(reservation.withdraw)
            raise

    def close(self) -> None:
        self._thread.shutdown()

    async def _ask(self, exchange: Exchange) -> Reservation:
        ask = self._recorder.reserve if self._active_run.budget else self._recorder.journal
        if not exchange.large_body:
            return ask(exchange)
        asking = self._thread.submit(ask, exchange)
        try:
            return await asyncio.wrap_future(asking)
        except asyncio.CancelledError:
            if not asking.cancel():
                self._thread.submit(lambda: asking.result().withdraw())
            raise

    def _refusal(self, why: Reason, exchange: Exchange) -> Refusal:
        if why.code in ("problem.cannot_record", "problem.recorder_fault"):
            return Refusal(402, "cannot_record", f"{why} Then start the proxy again.")
        if len(self._active_run.run.problems) < MOST_REASONS:
            self._active_run.report(why)
        refusal = Refusal(402, "spend_cap", self._recorder.explain(why, exchange))
        refusal.reason = why
        return refusal
