"""Where the money went: calls grouped by label, test, model, provider, time or run, in the receipt's own pass."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC
from decimal import Decimal
from operator import attrgetter

from msgspec import Struct, field

from pytest_inferock.core.money import ZERO
from pytest_inferock.core.settings import Assumptions
from pytest_inferock.ledger.build import Observer, build_ledger
from pytest_inferock.ledger.cost_split import Cost, sum_costs
from pytest_inferock.ledger.model import Receipt, Totals
from pytest_inferock.records.call import Call
from pytest_inferock.store.selection import Selection

# Memory follows the number of groups. Calls of any later group share one, with this for each of its values.
MOST_GROUPS = 50_000
OVERFLOW = "(other groups)"
# Before a label's name, where a field has that name too.
LABEL_PREFIX = "label:"

# A value for each name that the calls are grouped by. None where a call has no such label, test, model or date.
Key = tuple[str | None, ...]


def _day(call: Call) -> str | None:
    return call.started_at.astimezone(UTC).date().isoformat() if call.started_at else None


def _hour(call: Call) -> str | None:
    return call.started_at.astimezone(UTC).isoformat(timespec="hours")[:13] + ":00Z" if call.started_at else None


FIELDS: dict[str, Callable[[Call], str | None]] = {
    "test": attrgetter("task"),
    "model": attrgetter("model"),
    "provider": attrgetter("provider"),
    "day": _day,
    "hour": _hour,
    "run": attrgetter("run_id"),
}


class Group(Struct, kw_only=True):
    key: Key
    spent: Cost = field(default_factory=Cost)
    # What the mocked and replayed calls would have cost. It is no part of what was spent.
    mocked: Cost = field(default_factory=Cost)
    money_loss_usd: Decimal = ZERO
    possible_loss_usd: Decimal = ZERO
    avoidable_usd: Decimal = ZERO
    # Of the real calls: those whose reply was graded, those that could show avoidable spend, and their signals.
    usable_calls: int = 0
    asked_calls: int = 0
    signals: int = 0

    @property
    def calls(self) -> int:
        return self.spent.calls + self.mocked.calls

    @property
    def totals(self) -> Totals:
        """What it knows of its real calls, in the receipt's terms."""
        return Totals(
            calls=self.spent.calls,
            usable_calls=self.usable_calls,
            lower_bound=bool(self.spent.unknown_calls),
            spent_usd=self.spent.usd,
            money_loss_usd=self.money_loss_usd,
            possible_loss_usd=self.possible_loss_usd,
            signals=self.signals,
        )


class Grouping(Observer):
    """Sums calls by the names in `by`. A name that is not in FIELDS is a label's."""

    def __init__(self, by: Sequence[str]) -> None:
        self.by = tuple(by)
        self.overflow: Group | None = None
        self._readers = [FIELDS.get(name) or _label_reader(name) for name in by]
        self._groups: dict[Key, Group] = {}

    def key_of(self, call: Call) -> Key:
        """The key of the group that a call is in. It also works with no calls added, to find those behind a figure."""
        key = tuple([read(call) for read in self._readers])
        return key if len(self._groups) < MOST_GROUPS or key in self._groups else (OVERFLOW,) * len(key)

    def add(self, calls: list[Call]) -> None:
        for call in calls:
            group = self._group_of(call)
            (group.mocked if call.mocked else group.spent).add(call)
            group.usable_calls += not call.mocked and call.outcome in ("delivered", "cut")
            # An agent's calls belong to a suite run, which is not checked.
            group.asked_calls += call.asked is not None and not (call.mocked or call.traffic)

    def add_signals(self, call: Call) -> None:
        if not call.mocked:
            group = self._group_of(call)
            group.signals += len(call.signals)
            group.money_loss_usd += sum(signal.money_loss_usd or ZERO for signal in call.signals)
            group.possible_loss_usd += sum(signal.possible_loss_usd or ZERO for signal in call.signals)

    def add_avoidable(self, call: Call, usd: Decimal) -> None:
        self._group_of(call).avoidable_usd += usd

    def groups(self) -> list[Group]:
        """In time order if grouped by day or hour, and then dearest first."""
        times = [index for index, name in enumerate(self.by) if name in ("day", "hour")]

        def rank(group: Group) -> tuple[object, ...]:
            names = [value or "" for value in group.key]
            return group is self.overflow, [names[index] for index in times], -group.spent.usd, -group.mocked.usd, names

        return sorted(self._groups.values(), key=rank)

    def costs_of(self, selection: Selection, assumptions: Assumptions | None = None) -> "Costs":
        receipt = build_ledger(selection, assumptions, observer=self).receipt
        return Costs(self.by, self.groups(), self.overflow is not None, receipt)

    def _group_of(self, call: Call) -> Group:
        key = self.key_of(call)
        if (group := self._groups.get(key)) is None:
            group = self._groups[key] = Group(key=key)
            self.overflow = group if len(self._groups) > MOST_GROUPS else None
        return group


@dataclass(frozen=True)
class Costs:
    by: tuple[str, ...]
    groups: list[Group]
    # There were more than MOST_GROUPS, and the last group holds the rest.
    overflowed: bool
    # Over the same calls. The groups add up to its totals, and its `labels` has the names that there are to group by.
    receipt: Receipt


def group_costs(selection: Selection, by: Sequence[str], assumptions: Assumptions | None = None) -> Costs:
    return Grouping(by).costs_of(selection, assumptions)


def sum_groups(groups: Iterable[Group], key: Key = ()) -> Group:
    groups = list(groups)
    return Group(
        key=key,
        spent=sum_costs(group.spent for group in groups),
        mocked=sum_costs(group.mocked for group in groups),
        money_loss_usd=sum((group.money_loss_usd for group in groups), ZERO),
        possible_loss_usd=sum((group.possible_loss_usd for group in groups), ZERO),
        avoidable_usd=sum((group.avoidable_usd for group in groups), ZERO),
        usable_calls=sum(group.usable_calls for group in groups),
        asked_calls=sum(group.asked_calls for group in groups),
        signals=sum(group.signals for group in groups),
    )


def _label_reader(name: str) -> Callable[[Call], str | None]:
    label = name.removeprefix(LABEL_PREFIX)
    return lambda call: call.labels.get(label)
