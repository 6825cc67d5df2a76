"""Which test of a base is which of a head, when tests move and parametrized cases are named by their position."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

from pytest_inferock.core.encoding import to_json
from pytest_inferock.ledger.cost_split import Cost
from pytest_inferock.ledger.costs import Key

# By test, and then by provider and model. Calls that no test made are under the empty name.
ByTest = dict[str, dict[Key, Cost]]
# As in test_a[prompt0-gpt-4o] and test_a_0.
POSITION = re.compile(r"(?<=[^\W\d])\d+(?=(?:-[^\[]*)?\]$)|(?<=_)\d+$")


def function_of(test: str) -> str:
    return test.partition("[")[0]


def renamed(before: ByTest, after: ByTest) -> ByTest:
    """The base under the head's names."""
    # What a move changes: the folder, or else the file and the class.
    for place in (r".*/", r".*::"):
        before = _following_moves(before, after, re.compile(place))
    names: dict[str, str] = {}
    for old, new in _grouped(before, after, lambda test: POSITION.sub("#", test)):
        names.update(_paired({test: before[test] for test in old}, {test: after[test] for test in new}))
    return {names.get(test, f"{test} in the base" if test in after else test): cost for test, cost in before.items()}


def _grouped(old: Iterable[str], new: Iterable[str], key: Callable[[str], str]) -> Iterable[tuple[list[str], ...]]:
    """The names of each side that share a key, in the order of their positions."""
    groups: defaultdict[str, tuple[list[str], ...]] = defaultdict(lambda: ([], []))
    for side, tests in enumerate((old, new)):
        for test in sorted(tests, key=lambda test: [*map(int, POSITION.findall(test))]):
            groups[key(test)][side].append(test)
    return groups.values()


def _following_moves(before: ByTest, after: ByTest, place: re.Pattern[str]) -> ByTest:
    old, new = ({function_of(test) for test in side if test} for side in (before, after))
    namesakes = _grouped(old - new, new - old, lambda function: place.sub("", function))
    moves = {gone[0]: come[0] for gone, come in namesakes if len(gone) == len(come) == 1}
    return {moves.get(name := function_of(test), name) + test[len(name) :]: cost for test, cost in before.items()}


def _paired(old: ByTest, new: ByTest) -> dict[str, str]:
    """Cases that cost exactly the same are one. Between those, the others keep their order."""
    pairs = {test: test for test in old if old[test] == new.get(test)}
    twins = defaultdict(list)
    for test in reversed(new):
        if test not in pairs:
            twins[_likeness(new[test])].append(test)
    for test in old:
        if test not in pairs and (found := twins[_likeness(old[test])]):
            pairs[test] = found.pop()
    for gone, come in zip(_between(old, set(pairs)), _between(new, set(pairs.values())), strict=True):
        pairs.update(zip(_nearest(gone, come), _nearest(come, gone), strict=True))
    return pairs


def _likeness(models: dict[Key, Cost]) -> frozenset[bytes]:
    return frozenset(map(to_json, models.items()))


def _between(cases: ByTest, paired: set[str]) -> Iterator[dict[str, float]]:
    """What the other cases cost, in the stretches before, between and after the paired ones."""
    stretch: dict[str, float] = {}
    for test, models in cases.items():
        if test in paired:
            yield stretch
            stretch = {}
        else:
            stretch[test] = float(sum(cost.usd for cost in models.values()))
    yield stretch


def _nearest(cases: dict[str, float], others: dict[str, float]) -> list[str]:
    """No more cases than there are others: those whose costs, in order, are nearest to the others'."""
    costs = list(cases.values())
    # For each number of cases left out so far: the least distance, and a bit for each case that was taken.
    best = [(0.0, 0)] * (len(cases) - len(others) + 1)
    for start, other in enumerate(others.values()):
        steps = (
            (distance + abs(costs[at] - other) / (max(costs[at], other) or 1), taken | 1 << at)
            for at, (distance, taken) in enumerate(best, start)
        )
        best = list(accumulate(steps, min))
    return [test for at, test in enumerate(cases) if not best or best[-1][1] >> at & 1]
