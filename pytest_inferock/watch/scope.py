"""Whose calls are being made: a test's, a shared fixture's or a module's."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import overload

from pytest_inferock.core.labels import Labels
from pytest_inferock.core.money import ZERO
from pytest_inferock.recording.active_run import LocalRun
from pytest_inferock.records.call import Call
from pytest_inferock.records.exchange import Contract
from pytest_inferock.records.signal import Signal


@dataclass(eq=False)
class Scope:
    # Asked only once a call is made, which most tests never do.
    naming: Callable[[], str]
    contract: Contract = field(default_factory=Contract)
    labels: Labels = field(default_factory=dict)
    # The test's own budget, as a run that is never stored.
    active_run: LocalRun | None = None
    # None unless something will look at them.
    calls: list[Call] | None = None

    @cached_property
    def name(self) -> str:
        return self.naming()


class Calls(Sequence[Call]):
    """A test's calls that have ended so far, graded, in the order in which they began."""

    def __init__(self, fetch: Callable[[], list[Call]]) -> None:
        self._fetch = fetch

    @overload
    def __getitem__(self, index: int) -> Call: ...
    @overload
    def __getitem__(self, index: slice) -> list[Call]: ...
    def __getitem__(self, index: int | slice) -> Call | list[Call]:
        return self._fetch()[index]

    def __iter__(self) -> Iterator[Call]:
        return iter(self._fetch())

    def __len__(self) -> int:
        return len(self._fetch())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._fetch() == list(other)

    def __repr__(self) -> str:
        return f"Calls({[f'{call.model or call.path}: {call.outcome}' for call in self]})"

    @property
    def signals(self) -> list[Signal]:
        return [signal for call in self for signal in call.signals]

    @property
    def spent_usd(self) -> Decimal | None:
        """What the real calls cost. None if one's is not fully known, so that no bound on it passes by accident."""
        real = [call for call in self if not call.mocked]
        return sum((call.cost_usd or ZERO for call in real), ZERO) if all(call.cost_is_whole for call in real) else None
