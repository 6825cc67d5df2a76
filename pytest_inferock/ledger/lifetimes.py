"""When a call can have used a cache, and how long what it left there is sure to last."""

from datetime import datetime, timedelta

from pytest_inferock.ledger.derived import MILLISECOND, Interval, span
from pytest_inferock.records.call import Call

# A request can wait in a queue while its prefix expires.
_SURE_SHARE_OF_LIFETIME = 0.9
# The longest that a call with no timing is taken to have run, on either side of its date.
_UNTIMED_MS, _UNTIMED_MS_PER_TOKEN = 10_000, 50


def widest_span(call: Call, at: datetime) -> Interval:
    """The earliest that a call of this date began, and the latest that it ended."""
    if timed := span(call):
        return timed
    margin = (_UNTIMED_MS + _UNTIMED_MS_PER_TOKEN * (call.usage.output if call.usage else 0)) * MILLISECOND
    return at - margin, at + margin / 2


def sure_until(start: datetime, seconds: int) -> datetime:
    return start + timedelta(seconds=seconds * _SURE_SHARE_OF_LIFETIME)
