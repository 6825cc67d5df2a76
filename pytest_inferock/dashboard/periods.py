"""The period that Costs covers: which calls are in it, how many it may hold, and the steps of its chart."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from dateutil.relativedelta import relativedelta

from pytest_inferock.core.errors import InputError, SettingsError
from pytest_inferock.core.moments import parse_moment
from pytest_inferock.store.paging import start_of_nth_newest
from pytest_inferock.store.selection import Selection
from pytest_inferock.store.store import Store

# A page reads every call of its period, so a fuller one is narrowed.
MOST_CALLS = 250_000
EARLIEST = datetime.min.replace(tzinfo=UTC)
_MOST_COLUMNS = 62


@dataclass(frozen=True)
class Period:
    since: datetime
    # Not included. None for no end.
    until: datetime | None

    @classmethod
    def typed(cls, since: str, until: str) -> "Period":
        """As `--since` and `--until` take them."""
        period = cls(parse_moment(since, "Since"), parse_moment(until, "Until", whole_day=True) if until else None)
        if period.until and period.since >= period.until:
            raise SettingsError("Since is not before Until, so the period is empty. Swap them.")
        return period

    @property
    def bounds(self) -> tuple[str, str]:
        """What `typed` reads back. A bare date as the end is the last whole day."""
        if self.until is None:
            return _written(self.since), ""
        is_midnight = self.until == _midnight(self.until)
        return _written(self.since), _written(self.until - timedelta(days=is_midnight))

    def __str__(self) -> str:
        since, until = (bound.replace("T", " ").partition(".")[0] for bound in self.bounds)
        return since if since == until else f"{since} to {until or 'now'}"


def traffic_of(store: Store, period: Period) -> Selection:
    """What `inferock costs --since --until` reads."""
    return store.real_traffic(period.since, period.until)


def narrowed(store: Store, period: Period) -> Period:
    """The latest part that holds no more than MOST_CALLS, from as round a moment as keeps most of them."""
    run_ids = [run.id for run in store.runs() if run.mode != "audit"]
    left_out = start_of_nth_newest(store, run_ids, period.since, period.until, MOST_CALLS + 1)
    if left_out is None:
        return period
    middle = start_of_nth_newest(store, run_ids, period.since, period.until, MOST_CALLS // 2) or left_out
    starts = (step.floor(left_out) + step.length for step in (DAY, HOUR, SECOND))
    if since := next((start for start in starts if start <= middle), None):
        return Period(since, period.until)
    raise InputError(f"Over {MOST_CALLS // 2:,} calls started in one second. Use `inferock costs`, which has no limit.")


class Step(NamedTuple):
    name: str
    length: relativedelta
    floor: Callable[[datetime], datetime]
    # How a column is named on the axis, and in full.
    short: str
    full: str


def _midnight(moment: datetime) -> datetime:
    return moment.replace(hour=0, minute=0, second=0, microsecond=0)


def _monday(moment: datetime) -> datetime:
    return _midnight(moment) - timedelta(days=moment.weekday())


SECOND = Step("second", relativedelta(seconds=1), lambda at: at.replace(microsecond=0), "%T", "%F %T")
HOUR = Step("hour", relativedelta(hours=1), lambda at: _midnight(at).replace(hour=at.hour), "%H:%M", "%F %H:%M")
DAY = Step("day", relativedelta(days=1), _midnight, "%d %b", "%a %F")
_WEEK = Step("week", relativedelta(weeks=1), _monday, "%d %b", "Week of %F")
_MONTH = Step("month", relativedelta(months=1), lambda at: _midnight(at).replace(day=1), "%b %Y", "%B %Y")
_YEAR = Step("year", relativedelta(years=1), lambda at: _midnight(at).replace(month=1, day=1), "%Y", "%Y")


def columns_of(first: datetime, last: datetime) -> tuple[Step, list[datetime]]:
    """The finest step that leaves the columns wide enough to read, and when each column starts."""
    for step in (HOUR, DAY, _WEEK, _MONTH):
        if len(starts := _starts(step, first, last, _MOST_COLUMNS + 1)) <= _MOST_COLUMNS:
            return step, starts
    return _YEAR, _starts(_YEAR, first, last, last.year)


def _starts(step: Step, first: datetime, last: datetime, most: int) -> list[datetime]:
    starts = [step.floor(first)]
    # The calendar ends with the year 9999.
    with suppress(ValueError, OverflowError):
        while len(starts) < most and (following := starts[-1] + step.length) <= last:
            starts.append(following)
    return starts


def _written(moment: datetime) -> str:
    return moment.replace(tzinfo=None).isoformat().removesuffix("T00:00:00")
