"""The calls that lost most money, for the page that lists them. receipt.json holds only a few of each finding."""

from decimal import Decimal
from typing import NamedTuple

from pytest_inferock.core.money import ZERO
from pytest_inferock.core.names import Provider
from pytest_inferock.ledger.model import Example
from pytest_inferock.ledger.tally import example_of
from pytest_inferock.records.call import Call
from pytest_inferock.store.selection import microseconds

MOST_LOSSES = 200


class Loss(NamedTuple):
    provider: Provider
    example: Example


class LargestLosses:
    def __init__(self) -> None:
        self._kept: list[Loss] = []

    def add(self, call: Call) -> None:
        if not call.mocked:
            self._kept += [Loss(call.provider, example_of(call, s)) for s in call.signals if s.money_loss_usd]
        if len(self._kept) > 4 * MOST_LOSSES:
            self._kept = self.dearest_first()

    def dearest_first(self) -> list[Loss]:
        return sorted(self._kept, key=rank)[:MOST_LOSSES]


def rank(loss: Loss) -> tuple[Decimal, int, Decimal, int, str]:
    """Dearest first, then earliest."""
    example, signal = loss.example, loss.example.signal
    money, possible = signal.money_loss_usd or ZERO, signal.possible_loss_usd or ZERO
    return -money, -signal.time_loss_ms, -possible, microseconds(example.started_at), example.call_id
