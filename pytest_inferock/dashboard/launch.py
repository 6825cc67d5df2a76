"""One accepted run on a thread of its own, from the agent's install, if it needs one, to its receipt."""

import asyncio
import threading
import time
from collections.abc import Callable

from pytest_inferock.core.errors import InferockError
from pytest_inferock.recording.finishing import RunResult
from pytest_inferock.records.reason import Reason
from pytest_inferock.suite.runner.session import INTERRUPTED, Session


class Launch:
    def __init__(self, begin: Callable[[threading.Event], Session]) -> None:
        """`begin` may take minutes, and should give up once its event is set."""
        # None until the run has begun.
        self.session: Session | None = None
        # One of these two is set by the time that it is done.
        self.ending: RunResult | None = None
        self.error: InferockError | None = None
        self._began = time.monotonic()
        self._halted = threading.Event()
        self._reason = INTERRUPTED
        self.task = asyncio.create_task(asyncio.to_thread(self._conduct, begin))

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._began

    def abort(self, reason: Reason = INTERRUPTED) -> None:
        self._reason = reason
        self._halted.set()
        if self.session:
            self.session.abort(reason)

    def _conduct(self, begin: Callable[[threading.Event], Session]) -> None:
        try:
            self.session = begin(self._halted)
            if self._halted.is_set():
                self.session.abort(self._reason)
            self.ending = self.session.conduct()
        except InferockError as error:
            self.error = error
