"""Which calls a list shows, as its URL says it."""

import re
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Literal
from urllib.parse import urlencode

from pytest_inferock.core.moments import parse_moment
from pytest_inferock.core.validation import NO_OTHER_KEYS, WrongValue
from pytest_inferock.records.call import Call
from pytest_inferock.store.paging import Position
from pytest_inferock.store.selection import microseconds

# In place of a model, a test or a label's value: the calls that have none.
NONE = "-"
_LATEST = 2**62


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

    def __post_init__(self) -> None:
        if not all(map(all, self._labels)):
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
            self.provider in ("", call.provider)
            and self.model in ("", call.model or NONE)
            and self.test in ("", call.task or NONE)
            and (self.show != "failed" or has_failed(call))
            and all(call.labels.get(name, NONE) == value for name, value in self._labels)
        )

    def admits_signals(self, call: Call) -> bool:
        return self.show in ("", "failed") or bool(call.signals) or (self.show == "problems" and has_failed(call))

    @cached_property
    def _labels(self) -> list[tuple[str, str]]:
        pairs = (pair.partition("=") for pair in self.label.split(",") if pair.strip())
        return [(name.strip().lower(), value.strip()) for name, _, value in pairs]


def calls_url(**fields: str) -> str:
    """The address of the list with these fields of a CallFilter."""
    return f"/calls?{urlencode({name: value for name, value in fields.items() if value})}".removesuffix("?")


def has_failed(call: Call) -> bool:
    return call.failure is not None or call.outcome == "cut"
