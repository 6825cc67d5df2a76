"""The numbers behind the charts. The templates draw them."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from math import floor, log10

from pytest_inferock.core.money import usd
from pytest_inferock.core.text import count, duration
from pytest_inferock.ledger.model import THRESHOLD_SHARES, Latency, Timeline

_FEWEST_STEPS = 24
# The first column past the threshold.
THRESHOLD_SLOT = THRESHOLD_SHARES.index(1.0) + 1


@dataclass(frozen=True)
class Column:
    position: int
    value: float
    # The part of `value` to draw as trouble.
    flagged: float
    title: str


@dataclass(frozen=True)
class ColumnChart:
    columns: list[Column]
    slots: int
    # Said above the chart, and along its foot.
    peak: str
    axis: list[str]
    # Writes a value on the vertical axis.
    write: Callable[[float], str]
    # What the foot measures.
    axis_title: str = ""

    @property
    def highest(self) -> float:
        return round_top(max((column.value for column in self.columns), default=0) or 1, whole=True)

    @property
    def ticks(self) -> list[str]:
        """Of the vertical axis, from the top."""
        return [self.write(self.highest * share) for share in (1, 0.5, 0)]


def round_top(most: float, *, whole: bool = False) -> float:
    """For the top of a vertical axis: a round number whose half is round too. With `whole`, a count's half is whole."""
    unit = 10.0 ** floor(log10(most))
    steps = (2, 4, 6, 8) if whole and unit == 1 else (1, 1.2, 1.6, 2, 2.4, 3, 4, 5, 6, 8)
    return next((step for step in steps if step * unit >= most), 10) * unit


def usd_axis(top: float) -> Callable[[Decimal], str]:
    """Writes an axis that ends at `top`, with the decimals that its half needs."""
    places = max(0, -int(Decimal(f"{top / 2:.2e}").normalize().as_tuple().exponent))
    return lambda tick: f"${tick:,.{places and max(places, 2)}f}"


def _whole(value: float) -> str:
    return f"{value:,.0f}"


def timeline(calls: Timeline) -> ColumnChart:
    start, step = calls.moments[0].start, timedelta(milliseconds=calls.step_ms)
    clock = "%H:%M:%S" if calls.moments[-1].start - start < timedelta(hours=12) else "%Y-%m-%d %H:%M"
    columns = [
        Column(
            (moment.start - start) // step,
            moment.calls,
            moment.with_signals + moment.failed - moment.failed_with_signals,
            f"{moment.start:{clock}} UTC: {count(moment.calls, 'call')}, {moment.with_signals:,} with a signal, "
            f"{moment.failed:,} failed, {usd(moment.spent_usd)}",
        )
        for moment in calls.moments
    ]
    slots = max(columns[-1].position + 1, _FEWEST_STEPS)
    span = min(slots * step, datetime.max.replace(tzinfo=UTC) - start)
    axis = [f"{start + offset:{clock}}" for offset in (timedelta(), span // 2, span)]
    return ColumnChart(
        columns, slots, f"Calls per {duration(calls.step_ms)}", axis, _whole, f"UTC, from {start:%Y-%m-%d}"
    )


def threshold_shares(segments: list[Latency]) -> ColumnChart:
    """Calls by the share of their own threshold that they took."""
    counts = [sum(bucket) for bucket in zip(*(segment.by_threshold_share for segment in segments), strict=True)]
    names = [*(f"up to {share * 100:g}%" for share in THRESHOLD_SHARES), f"over {THRESHOLD_SHARES[-1]:.0%}"]
    columns = [
        Column(position, calls, calls if position >= THRESHOLD_SLOT else 0, f"{count(calls, 'call')} took {name}")
        for position, (calls, name) in enumerate(zip(counts, names, strict=True))
    ]
    axis = [*(f"{share * 100:g}" for share in THRESHOLD_SHARES), "more"]
    return ColumnChart(columns, len(columns), "Calls", axis, _whole, "Time taken, as a percentage of the time allowed")
