"""Which test of a base is which of a head, when tests move and parametrized cases are named by their position."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from math import expm1, log, sqrt

from pytest_inferock.ledger.cost_split import Cost
from pytest_inferock.ledger.costs import Key

# By test, and then by provider and model. Calls that no test made are under the empty name.
ByTest = dict[str, dict[Key, Cost]]
# As in test_a[prompt0-gpt-4o] and test_a_0.
POSITION = re.compile(r"(?<=[^\W\d])\d+(?=(?:-[^\[]*)?\]$)|(?<=_)\d+$")
# How close two costs must be to count as alike, on a logarithmic scale. The last keeps every case in its place.
_TOLERANCES = (1e-9, 0.005, 0.02, 0.08, 0.32, 100)
# The weight of an edit. A change of cost weighs up to 1, so it is never less likely than a removal and an addition.
_ADDED_OR_REMOVED, _MOVED = 0.5, 0.4
# Nothing but its cost shows that a case moved, so that may differ by a tenth at most.
_MOST_CHANGE_IN_A_MOVE = 0.3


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
    """Of several ways to line the cases up, the one that takes the least editing."""
    if old == new or not (old and new) or len(old) == len(new) == 1:
        return dict(zip(old, new, strict=False))
    costs = [[log(float(sum(c.usd for c in case.values())) + 1e-12) for case in side.values()] for side in (old, new)]
    # A change to every prompt shifts all costs, but leaves each case its rank.
    ranks = list(map(_ranks, costs))
    fewest = min(len(old), len(new))

    def change(a: int, b: int) -> float:
        by_cost, by_rank = -expm1(-abs(costs[0][a] - costs[1][b])), abs(ranks[0][a] - ranks[1][b]) + 1 / fewest
        return sqrt(min(by_cost, by_rank))

    def editing(way: tuple[dict[int, int], int]) -> float:
        pairs, moves = way
        left_out = len(old) + len(new) - 2 * len(pairs)
        return sum(change(*pair) for pair in pairs.items()) + moves * _MOVED + left_out * _ADDED_OR_REMOVED

    ways = (
        _lined_up(change, *([int(value // tolerance) for value in side] for side in scale))
        for scale in (costs, ranks)
        for tolerance in _TOLERANCES
    )
    gone, come = list(old), list(new)
    return {gone[a]: come[b] for a, b in min(ways, key=editing)[0].items()}


def _ranks(values: list[float]) -> list[float]:
    ordered = sorted(values)
    return [bisect_left(ordered, value) / len(values) for value in values]


def _lined_up(change: Callable[[int, int], float], old: list[int], new: list[int]) -> tuple[dict[int, int], int]:
    """Pairs of positions, and how many of them are moves. Levels are alike if they differ by one at most."""
    kept = list(_in_order(old, new))
    pairs = dict(kept)
    free = defaultdict(list)
    for b in sorted({*range(len(new))} - {*pairs.values()}, reverse=True):
        free[new[b]].append(b)
    for level, a in sorted((level, a) for a, level in enumerate(old) if a not in pairs):
        for alike in (free[level - 1], free[level], free[level + 1]):
            if alike and change(a, alike[-1]) <= _MOST_CHANGE_IN_A_MOVE:
                pairs[a] = alike.pop()
                break
    moves, taken = len(pairs) - len(kept), {*pairs.values()}
    if moves > len(kept):
        # They were shuffled, so neighbours show nothing.
        return pairs, moves
    # What is left between the same neighbours changed in its place.
    for (a, b), (next_a, next_b) in pairwise([(-1, -1), *kept, (len(old), len(new))]):
        gone = [at for at in range(a + 1, next_a) if at not in pairs]
        pairs.update(zip(gone, (at for at in range(b + 1, next_b) if at not in taken), strict=False))
    return pairs, moves


def _in_order(old: list[int], new: list[int]) -> Iterator[tuple[int, int]]:
    """A longest common subsequence. A row of its table is one integer, which keeps thousands of cases quick."""
    places: defaultdict[int, int] = defaultdict(int)
    for bit, level in enumerate(reversed(old)):
        places[level] |= 1 << bit
    rows = [everything := (1 << len(old)) - 1]
    for level in reversed(new):
        alike = rows[-1] & (places[level - 1] | places[level] | places[level + 1])
        rows.append((rows[-1] + alike | rows[-1] - alike) & everything)

    def longest(a: int, b: int) -> int:
        return len(old) - a - (rows[len(new) - b] & everything >> a).bit_count()

    a = b = 0
    left = longest(0, 0)
    while left:
        if abs(old[a] - new[b]) <= 1:
            yield a, b
            a, b, left = a + 1, b + 1, left - 1
        else:
            # Both step on where that loses nothing, so that a case that grew among equals stays in its place.
            a, b = next(step for step in ((a + 1, b + 1), (a + 1, b), (a, b + 1)) if longest(*step) == left)
