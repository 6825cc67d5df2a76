"""The `inferock` marker: one test's budget, known answer and labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

import pytest

from pytest_inferock.core.errors import SettingsError, suggest
from pytest_inferock.core.labels import Labels, checked_labels, pairs_in
from pytest_inferock.core.money import parse_usd
from pytest_inferock.records.call import Call
from pytest_inferock.records.exchange import Contract, Fact

MARKER = "inferock"
_ARGUMENTS = ("budget", "known_answer", "forbidden", "labels")
_EXAMPLE = '@pytest.mark.inferock(budget=0.05, known_answer="Paris")'


@dataclass(frozen=True)
class Terms:
    budget_usd: Decimal | None
    contract: Contract | None
    labels: Labels


def terms_of(item: pytest.Item) -> Terms | None:
    """Each argument and label comes from the nearest marker that gives it: the test's, its class's or its module's."""
    markers = list(item.iter_markers(MARKER))
    if not markers:
        return None
    given: dict[str, object] = {}
    labels: list[tuple[object, object]] = []
    for marker in reversed(markers):
        if marker.args or not marker.kwargs:
            raise SettingsError(f"The inferock marker takes named arguments, as in {_EXAMPLE}.")
        given |= marker.kwargs
        labels += _pairs(marker.kwargs.get("labels"))
    for name in given:
        if name not in _ARGUMENTS:
            raise SettingsError(f"The inferock marker has no argument '{name}'. {suggest(name, _ARGUMENTS)}")
    budget, answer = given.get("budget"), given.get("known_answer")
    spellings = [_texts(fact, "known_answer") for fact in _items(answer)]
    if not all(spellings):
        raise SettingsError("The inferock marker's known_answer has a fact with no spelling.")
    facts = tuple(Fact(texts[0], texts) for texts in spellings)
    forbidden = _texts(given.get("forbidden"), "forbidden")
    return Terms(
        None if budget is None else parse_usd(str(budget), "The inferock marker's budget"),
        Contract(known_answer=facts, forbidden=forbidden) if facts or forbidden else None,
        checked_labels(labels, "The inferock marker"),
    )


def breach(calls: list[Call]) -> str | None:
    """Why a test's calls do not meet its known answer. One that nothing was held to is not met."""
    wrong = [s.evidence for call in calls for s in call.signals if s.code == "FACTUALITY_KNOWN_ANSWER_FAIL"]
    if wrong:
        return "\n".join(f"FACTUALITY_KNOWN_ANSWER_FAIL: {evidence}" for evidence in wrong)
    if not any("answer" in call.checks for call in calls):
        return "The inferock marker gives a known answer, but this test got no whole text reply to hold to it."
    return None


def _pairs(labels: object) -> list[tuple[object, object]]:
    if isinstance(labels, Mapping):
        return list(labels.items())
    if not isinstance(labels, str | None):
        raise SettingsError('The inferock marker takes its labels as a dict, as in labels={"team": "search"}.')
    return list(pairs_in(labels or ""))


def _items(value: object) -> list[object]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _texts(value: object, argument: str) -> tuple[str, ...]:
    items = _items(value)
    if not all(isinstance(item, str | int) and str(item).strip() for item in items):
        raise SettingsError(f"The inferock marker's {argument} needs text, or a list of texts, as in {_EXAMPLE}.")
    return tuple(map(str, items))
