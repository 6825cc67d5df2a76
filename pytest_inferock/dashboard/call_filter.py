"""Which calls a list shows, as its URL says it."""

import re
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Literal
from urllib.parse import quote, unquote, urlencode

from pytest_inferock.core.moments import parse_moment
from pytest_inferock.core.validation import NO_OTHER_KEYS, WrongValue
from pytest_inferock.dashboard.periods import Period
from pytest_inferock.ledger.cost_split import Part
from pytest_inferock.ledger.costs import LABEL_PREFIX
from pytest_inferock.records.call import Call
from pytest_inferock.store.paging import Position
from pytest_inferock.store.selection import microseconds

# In place of a model, a test or a label's value: the calls that have none. A name of dashes takes one more.
NONE = "-"
_LATEST = 2**62
# What Costs splits by, besides labels.
SPLITS = ("model", "provider", "test")
PART_TITLES: dict[Part, str] = {
    "input": "Uncached input",
    "cache_read": "Cache reads",
    "cache_write": "Cache writes",
    "output": "Output",
    "reasoning": "Reasoning",
    "other": "Fees, and charges that differ from the rates",
}
_FIGURES = {
    "spent": "Spent",
    "unknown": "Spent, as far as is known",
    "mocked": "Mocked or replayed, and not spent",
    "loss": "Money loss",
    "avoidable": "Avoidable spend",
    **{str(part): title for part, title in PART_TITLES.items()},
}


@dataclass(frozen=True)
class CallFilter:
    """An empty field lets every call through."""

    __pydantic_config__ = NO_OTHER_KEYS

    run: str = ""
    # As `--since` and `--until` take them.
    since: str = ""
    until: str = ""
    provider: str = ""
    model: str = ""
    test: str = ""
    # As in team=search,feature=faq.
    label: str = ""
    show: Literal["failed", "flagged", "problems", ""] = ""
    # The position of the last call that the page before looked at.
    before: str = ""
    # Only the calls that a figure on Costs counted: one of _FIGURES, or a finding's cause, a colon and a call of it.
    counted: str = ""
    # With `counted`: the whole period of that page, as in 2027-01-01..2027-01-31.
    period: str = ""
    # With `counted`: 5:model leaves out that period's five dearest models.
    rest: str = ""

    def __post_init__(self) -> None:
        rank, _, by = self.rest.partition(":")
        is_rest = not self.rest or (re.fullmatch("[0-9]{1,3}", rank) and is_split(by))
        is_figure = self.figure and ".." in self.period and is_rest and not (self.run or self.show)
        if (self.counted or self.period or self.rest) and not is_figure:
            raise WrongValue("names no figure. Choose one under Costs", "counted")
        if any(not name or value == "" for name, value in self._labels):
            raise WrongValue("must be a name and a value, as in team=search", "label")
        if not re.fullmatch(r"|-?[0-9]{1,19}_.+", self.before) or abs(self.end[0]) > _LATEST:
            raise WrongValue("is no place in the list. Remove it from the address", "before")

    @property
    def url(self) -> str:
        return calls_url(**asdict(self))

    def past(self, position: Position | None) -> "CallFilter":
        """The same filter, from this position back, or from the newest call."""
        return replace(self, before=f"{position[0]}_{position[1]}" if position else "")

    @property
    def figure(self) -> str | None:
        """The name of what `counted` asks for."""
        return _FIGURES.get("avoidable" if re.fullmatch(r"[a-z_]+:.+", self.counted) else self.counted)

    @property
    def chosen(self) -> list[tuple[str, str | None]]:
        """Each field or label that it asks for, with the value. None asks for the calls that have none."""
        fields = (("Provider", self.provider), ("Model", self.model), ("Test", self.test))
        labels = [(f"Label {name}", value) for name, value in self._labels]
        return [(name, value_meant(text)) for name, text in fields if text] + labels

    @property
    def costs_period(self) -> Period:
        since, _, until = self.period.partition("..")
        return Period.typed(since, until)

    @property
    def start(self) -> datetime | None:
        return parse_moment(self.since, "Since") if self.since else None

    @property
    def end(self) -> Position:
        until = microseconds(parse_moment(self.until, "Until", whole_day=True)) if self.until else _LATEST
        at, _, call_id = self.before.partition("_")
        return (int(at), call_id) if self.before and int(at) < until else (until, "")

    def admits(self, call: Call) -> bool:
        """By all but its signals, which take other calls to work out."""
        return (
            self.provider in ("", value_filter(call.provider))
            and self.model in ("", value_filter(call.model))
            and self.test in ("", value_filter(call.task))
            and (self.show != "failed" or has_failed(call))
            and all(call.labels.get(name) == value for name, value in self._labels)
        )

    def admits_signals(self, call: Call) -> bool:
        return self.show in ("", "failed") or bool(call.signals) or (self.show == "problems" and has_failed(call))

    @cached_property
    def _labels(self) -> list[tuple[str, str | None]]:
        pairs = (pair.partition("=") for pair in self.label.split(",") if pair.strip())
        found = ((name.strip().lower(), value.strip()) for name, _, value in pairs)
        return [(name, (meant := value_meant(value)) and unquote(meant)) for name, value in found]


def value_filter(value: str | None) -> str:
    """What a filter says to ask for this value, or for none."""
    return value if value and value.strip(NONE) else NONE + (value or "")


def value_meant(text: str) -> str | None:
    return None if text == NONE else text if text.strip(NONE) else text[1:]


def label_filter(name: str, value: str | None) -> str:
    """Commas are escaped as in the header that sets labels."""
    return f"{name}={re.sub('[%,]', lambda sign: quote(sign[0]), value_filter(value))}"


def is_split(by: str) -> bool:
    return by in SPLITS or bool(re.fullmatch(f"{LABEL_PREFIX}[^=,]+", by) and by == by.lower())


def calls_url(**fields: str) -> str:
    """The address of the list with these fields of a CallFilter."""
    return f"/calls?{urlencode({name: value for name, value in fields.items() if value})}".removesuffix("?")


def has_failed(call: Call) -> bool:
    return call.failure is not None or call.outcome == "cut"
