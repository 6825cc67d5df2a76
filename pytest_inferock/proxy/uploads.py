"""Tells the grader of large calls when a large request is passing through, so that it can wait for that first.

The loop gives up the interpreter lock dozens of times for one such request, and the grader keeps it for milliseconds.
"""

import asyncio
import threading

from pytest_inferock.records.large_body import LargeBody

# A slower upload waits for a network, and leaves the interpreter free.
_LONGEST_S = 0.1
# For each call that is graded, so that grading goes on under any traffic.
_LONGEST_WAIT_S = 0.5


class Uploads:
    def __init__(self) -> None:
        self._timers: dict[LargeBody, asyncio.TimerHandle] = {}
        self._none = threading.Event()
        self._none.set()

    def begin(self, body: LargeBody) -> None:
        self._timers[body] = asyncio.get_running_loop().call_later(_LONGEST_S, self.end, body)
        self._none.clear()

    def end(self, body: LargeBody | None) -> None:
        """May be repeated."""
        if body and (timer := self._timers.pop(body, None)):
            timer.cancel()
            if not self._timers:
                self._none.set()

    def wait(self) -> None:
        """On another thread than the loop's."""
        self._none.wait(_LONGEST_WAIT_S)
