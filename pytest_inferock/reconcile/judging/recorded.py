"""The calls that really reached a provider, each once, and what they should have cost."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import groupby
from typing import NamedTuple

from pytest_inferock.core.money import MILLION, ZERO
from pytest_inferock.core.names import Provider
from pytest_inferock.grading.charge import with_credit
from pytest_inferock.grading.detectors.cache import cache_discount
from pytest_inferock.reconcile.exports.billers import token_class
from pytest_inferock.reconcile.exports.figures import Tokens, add_each
from pytest_inferock.reconcile.model import TokenClass
from pytest_inferock.records.billing import IMAGE_TOOL
from pytest_inferock.records.call import Call, Usage
from pytest_inferock.records.run import Run
from pytest_inferock.store.selection import Selection, provider_id
from pytest_inferock.store.store import Store


class Recorded(NamedTuple):
    call: Call
    # The same call as other runs recorded it, such as a watched test's in an audited cassette.
    copies: tuple[Call, ...] = ()
    # Another, different reply has the same id.
    id_is_shared: bool = False
    # It is not the first of those replies.
    is_later_reply: bool = False


def real_calls(selection: Selection, providers: set[Provider]) -> Iterator[Recorded]:
    """As billed, before credits. The database sorts the few calls that share an id, and the rest stream past."""
    yield from (Recorded(with_credit(call, ZERO)) for call in selection.seen_once() if call.provider in providers)
    repeated = (calls for calls in selection.repeated_replies() if calls[0].provider in providers)
    for _, same_id in groupby(repeated, key=lambda calls: (calls[0].provider, provider_id(calls[0]))):
        replies = [[with_credit(call, ZERO) for call in calls] for calls in same_id]
        for place, (call, *copies) in enumerate(replies):
            yield Recorded(call, tuple(copies), len(replies) > 1, place > 0)


def real_runs(store: Store) -> list[Run]:
    return [run for run in store.runs() if run.mode != "offline"]


def tokens_of(usage: Usage) -> Tokens:
    return {
        "input": usage.input - usage.cache_read - usage.cache_write,
        "cache_read": usage.cache_read,
        "cache_write": usage.cache_write,
        "output": usage.output,
    }


def tokens_like(recorded: Tokens, billed: Tokens) -> Tokens:
    """The recorded tokens in the classes of the export. A cache class that it lacks counts as input."""
    tokens = dict.fromkeys(billed, 0)
    for name, number in recorded.items():
        tokens[name if name in billed else "input"] += number
    return tokens


def exposure_of(call: Call) -> Decimal:
    """The exposure before any export proved the charge. It is zero if the reply stated its charge."""
    if quoted_usd(call) is not None:
        return ZERO
    return cache_discount(call.price) if call.charge and call.price else call.exposure_usd


def quoted_usd(call: Call) -> Decimal | None:
    """The charge that the reply itself stated."""
    if call.charge is None:
        return None
    return call.charge.usd if call.charge.source == "reply" else call.charge.quoted_usd


class Expectation(NamedTuple):
    """What a call should have cost, whatever an export has said since."""

    # Fees are under "other".
    classes: dict[TokenClass, Decimal]
    usd: Decimal
    doubt: str | None = None


def expectation(call: Call) -> Expectation | None:
    price, quoted = call.price, quoted_usd(call)
    if quoted is not None and (price is None or price.doubt or quoted < price.expected_usd):
        return Expectation({"other": quoted}, quoted)
    if price is None:
        return None
    classes: dict[TokenClass, Decimal] = {}
    for item in () if price.free_rule else price.items:
        name = "other" if item.kind.startswith(IMAGE_TOOL) else token_class(item.kind)
        classes[name] = classes.get(name, ZERO) + item.quantity * item.rate / MILLION
    return Expectation(classes, sum(classes.values(), ZERO), price.doubt)


def was_rejected(call: Call) -> bool:
    """The call got an error status or never connected, so no export counts its tokens."""
    return call.usage is None and call.cost_usd == 0


@dataclass
class RecordedTotals:
    """Recorded calls, summed."""

    calls: int = 0
    tokens: Tokens = field(default_factory=lambda: tokens_of(Usage()))
    expected: dict[TokenClass, Decimal] = field(default_factory=dict)
    unpriced: int = 0
    unknown_usage: int = 0
    # Why a price may not be the one on the invoice.
    doubt: str | None = None

    def add(self, call: Call, expected: Expectation | None) -> None:
        self.calls += 1
        self.unknown_usage += call.usage is None or call.usage_partial
        if call.usage:
            add_each(self.tokens, tokens_of(call.usage))
        if expected:
            add_each(self.expected, expected.classes)
            self.doubt = self.doubt or expected.doubt
        elif call.usage:
            self.unpriced += 1

    @property
    def expected_usd(self) -> Decimal:
        return sum(self.expected.values(), ZERO)

    @property
    def is_priced(self) -> bool:
        return not (self.unpriced or self.unknown_usage)
