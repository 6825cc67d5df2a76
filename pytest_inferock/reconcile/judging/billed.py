"""Joins a day's usage and costs by model, and says when the two may be of different traffic.

Anthropic's usage can be filtered to a key and its cost API cannot, and neither file says how it was filtered.
"""

from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from pytest_inferock.reconcile.exports.billers import ALL_MODELS, BATCH, OTHER_CHARGES, Day
from pytest_inferock.reconcile.exports.figures import Figures, name_the_same_keys, sides
from pytest_inferock.reconcile.exports.statement import DayFigures, Statement
from pytest_inferock.store.store import Store

# Two exports saved this close together saw the same traffic.
_SAVED_TOGETHER = timedelta(minutes=1)
_OTHER_SCOPE = "the cost export covers traffic that the usage export leaves out; give both the same filters"
_UNKNOWN_SCOPE = (
    "the costs count no tokens and may cover keys that the usage export leaves out; "
    "if both had the same key and workspace filters, pass --same-filters"
)


class Billed(NamedTuple):
    figures: Figures
    sources: list[str]
    # The tokens come from one export and the amounts from another.
    is_paired: bool = False
    # Why the two may be of different traffic.
    gap: str | None = None
    # The day was still going when the costs were saved, and they lag the usage.
    is_early: bool = False
    # That day has a credit that names no model.
    may_be_credited: bool = False


class Bills:
    """The statement's days. Where it has only a day's usage or only its costs, an earlier import gives the other."""

    def __init__(self, statement: Statement, store: Store, *, same_filters: bool) -> None:
        self._same_filters = same_filters
        self._given = statement.figures
        self._earlier = {kind: store.documents(f"billed {kind}") for kind in ("usage", "costs")}
        self.days = sorted({day for _, day in self._given})
        # The files of earlier imports that were used.
        self.recalled: set[str] = set()

    def remember(self, store: Store) -> None:
        for (kind, day), given in self._given.items():
            earlier = self._recall(kind, day)
            if earlier is None or (earlier != given and given.saved_at >= earlier.saved_at):
                store.put_document(f"billed {kind}", _key(day), given)

    def of(self, day: Day) -> Iterator[tuple[str, Billed]]:
        usage, costs = self._figures("usage", day), self._figures("costs", day)
        used, paid = (stated.models if stated else {} for stated in (usage, costs))
        credited = any(paid[name].credit_usd for name in (ALL_MODELS, OTHER_CHARGES) if name in paid)
        for model in sorted(used.keys() | paid.keys()):
            if usage and costs and model in used and model in paid:
                billed = _pair(day, model, usage, costs, self._same_filters)
            elif stated := costs if model in paid else usage:
                billed = Billed(stated.models[model].doubting(_partial(stated)), stated.sources)
            yield model, billed._replace(may_be_credited=credited)

    def _figures(self, kind: str, day: Day) -> DayFigures | None:
        if given := self._given.get((kind, day)):
            return given
        if earlier := self._recall(kind, day):
            self.recalled.update(earlier.sources)
        return earlier

    def _recall(self, kind: str, day: Day) -> DayFigures | None:
        body = self._earlier[kind].get(_key(day))
        return msgspec.json.decode(body, type=DayFigures) if body else None


def _key(day: Day) -> str:
    return f"{day.provider} {day.date}"


def _partial(stated: DayFigures) -> str | None:
    return None if stated.whole_day else "the export covers only part of that day"


def _pair(day: Day, model: str, usage: DayFigures, costs: DayFigures, same_filters: bool) -> Billed:
    used, paid = usage.models[model], costs.models[model]
    paid = replace(paid, qualifiers=paid.qualifiers | used.qualifiers)
    if paid.tokens is not None:
        # The cost rows count their own tokens. The requests are theirs only if both exports saw the same traffic.
        same = used.tokens is not None and sides(used.tokens) == sides(paid.tokens)
        figures = replace(paid, requests=used.requests if same else None)
        return Billed(figures.doubting(_partial(costs)), costs.sources + usage.sources * same)
    end, gap = day.midnight(1), None
    if usage.saved_at < min(end, costs.saved_at - _SAVED_TOGETHER):
        gap = "the usage export was saved before that day ended, and the costs later; save the usage again"
    elif _costs_name_other_models(usage, costs) or _costs_reach_further(used, paid):
        gap = _OTHER_SCOPE
    elif not (same_filters or name_the_same_keys(used.scopes, paid.scopes)):
        gap = _UNKNOWN_SCOPE
    doubt = used.doubt or _partial(usage) or _partial(costs)
    if model + BATCH in usage.models.keys() - costs.models.keys():
        doubt = doubt or "the usage lists batch work apart and the costs do not"
    figures = replace(paid, tokens=used.tokens, requests=used.requests).doubting(doubt)
    return Billed(figures, costs.sources + usage.sources, is_paired=True, gap=gap, is_early=costs.saved_at < end)


def _costs_name_other_models(usage: DayFigures, costs: DayFigures) -> bool:
    unused = costs.models.keys() - usage.models.keys() - {ALL_MODELS, OTHER_CHARGES}
    return any(costs.models[name].usd for name in unused if "embedding" not in name)


def _costs_reach_further(used: Figures, paid: Figures) -> bool:
    """Whether the costs name a token class, a key or a workspace that the usage does not."""
    tokens = used.tokens or {}
    if any(amount.usd and tokens.get(name) == 0 for name, amount in (paid.amounts or {}).items()):
        return True
    columns = {scope.partition("=")[0] for scope in used.scopes}
    if any(scope.partition("=")[0] in columns for scope in paid.scopes - used.scopes):
        return True
    # The usage may name keys in one way and the costs in another: then only their number can be compared.
    return 0 < _keys(used) < _keys(paid)


def _keys(figures: Figures) -> int:
    return max(sum(scope.startswith(column) for scope in figures.scopes) for column in ("api_key=", "api_key_id="))
