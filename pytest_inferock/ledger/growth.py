"""How the cost of each test changed between two runs, and the gate on it.

A mocked or replayed call counts at what it would have cost, so that a pull request needs no key.
"""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Literal, NamedTuple

from msgspec import Struct

from pytest_inferock.core.errors import ExitCode, SettingsError
from pytest_inferock.core.money import ZERO, digits, exact_usd
from pytest_inferock.core.settings import Assumptions
from pytest_inferock.core.text import count
from pytest_inferock.ledger.causes import CAUSES, INPUT_PARTS, OUTPUT_PARTS, ByModel, Cause, causes_of, tokens_of
from pytest_inferock.ledger.cost_split import sum_costs
from pytest_inferock.ledger.costs import MOST_GROUPS, Costs, group_costs
from pytest_inferock.ledger.pairing import POSITION, ByTest, function_of, renamed
from pytest_inferock.records.reason import reason
from pytest_inferock.store.selection import Selection

Verdict = Literal["passed", "failed", "not_compared"]
_EXIT_CODES = {"failed": ExitCode.GATE_FAILED, "not_compared": ExitCode.INCOMPLETE}
_TESTS_FAILED = reason("watch.tests_failed")
_LIMIT = re.compile(r"(\$)?\s*(\d{1,9}(?:\.\d{0,12})?|\.\d{1,12})\s*(%)?", re.ASCII)


class Limit(NamedTuple):
    size: Decimal
    is_percent: bool

    def __str__(self) -> str:
        return f"{digits(self.size)}%" if self.is_percent else exact_usd(self.size)

    def is_exceeded(self, before: Decimal, after: Decimal) -> bool:
        return after - before > (before * self.size / 100 if self.is_percent else self.size)


def parse_limit(text: str) -> Limit:
    found = _LIMIT.fullmatch(text.strip())
    # A bare whole number may be a percentage that lost its sign. Read as dollars, it would let everything pass.
    if not found or (found[1] and found[3]) or not (found[1] or found[3] or "." in found[2]):
        raise SettingsError(
            f"--fail-over needs a percentage, such as 20%, or dollars with a point, such as 0.50; got {text!r}."
        )
    return Limit(Decimal(found[2]), bool(found[3]))


class Figures(Struct, kw_only=True):
    """One test, or all of them, on one side."""

    calls: int
    # Spent and mocked together. None if nothing is known of it.
    cost_usd: Decimal | None
    # If there are any, the cost is a lower bound.
    unknown_cost_calls: int
    # Those that had a rate. Input includes cached tokens, and output includes reasoning.
    input_tokens: int
    output_tokens: int
    models: list[str]


class Change(Struct, kw_only=True):
    # None for the total, and for calls that no test made.
    test: str | None
    state: Literal["grew", "shrank", "same", "new", "removed", "unknown"]
    base: Figures
    head: Figures
    # These two are None where a side has calls of unknown cost. The causes add up to the change.
    change_usd: Decimal | None
    causes: dict[Cause, Decimal] | None
    over_limit: bool


class Growth(Struct, kw_only=True):
    base: str
    head: str
    simulated: bool
    fail_over: list[str]
    # None with no limit to hold.
    verdict: Verdict | None
    # Why the comparison cannot be relied on, each with what to do.
    gaps: list[str]
    notes: list[str]
    total: Change
    # Those over the limit first, then by how much they grew.
    tests: list[Change]

    @property
    def exit_code(self) -> ExitCode:
        return _EXIT_CODES.get(self.verdict or "", ExitCode.PASSED)


class Side(NamedTuple):
    # As the user named it.
    name: str
    costs: Costs


def read_side(name: str, selection: Selection, assumptions: Assumptions | None = None) -> Side:
    return Side(name, group_costs(selection, ("test", "provider", "model"), assumptions))


def compare(base: Side, head: Side, limits: Sequence[Limit] = ()) -> Growth:
    """Growth fails if it exceeds every limit. A new test has nothing to grow from, and counts only in the total."""
    after = _by_test(head.costs)
    before = renamed(_by_test(base.costs), after)
    tests = []
    for test in {*before, *after}:
        old, new = before.get(test, {}), after.get(test, {})
        tests.append(_change(test or None, old, new, causes_of(old, new), limits))
    tests.sort(key=lambda change: (not change.over_limit, -(change.change_usd or ZERO), change.test or ""))
    causes = {cause: sum((test.causes[cause] for test in tests if test.causes), ZERO) for cause in CAUSES}
    total = _change(None, _pooled(before), _pooled(after), causes, limits)

    gaps = [*_gaps("base", base), *_gaps("head", head)]
    # A test whose cassette no longer matches makes no call, and would look like a saving. In the base it hides none.
    if _TESTS_FAILED in head.costs.receipt.note_codes:
        gaps.append(
            "Tests failed in the head, so their calls may be missing. Fix them, or record their cassettes again."
        )
    if base.costs.receipt.label != head.costs.receipt.label:
        gaps.append("One side is SIMULATED and the other is not. Compare two of a kind.")
    named = [{function_of(test) for test in side if test} for side in (before, after)]
    if any(named) and before and after and not named[0] & named[1]:
        gaps.append("No test made calls on both sides. Run the same tests on both.")
    failed = any(change.over_limit for change in (total, *tests))
    verdict: Verdict = "not_compared" if gaps else "failed" if failed else "passed"
    return Growth(
        base=base.name,
        head=head.name,
        simulated=any(side.costs.receipt.label for side in (base, head)),
        fail_over=list(map(str, limits)),
        verdict=verdict if limits else None,
        gaps=gaps,
        notes=list(_notes(base, head, tests)),
        total=total,
        tests=tests,
    )


def _by_test(costs: Costs) -> ByTest:
    tests: ByTest = {}
    for group in costs.groups:
        tests.setdefault(group.key[0] or "", {})[group.key[1:]] = sum_costs((group.spent, group.mocked))
    return tests


def _pooled(tests: ByTest) -> ByModel:
    return {(test, *model): cost for test, models in tests.items() for model, cost in models.items()}


def _change(
    test: str | None, before: ByModel, after: ByModel, causes: dict[Cause, Decimal], limits: Sequence[Limit]
) -> Change:
    base, head = _figures(before), _figures(after)
    old, new = base.cost_usd or ZERO, head.cost_usd or ZERO
    known = not (base.unknown_cost_calls or head.unknown_cost_calls)
    change = Change(
        test=test,
        state="unknown",
        base=base,
        head=head,
        change_usd=new - old if known else None,
        causes=causes if known else None,
        over_limit=False,
    )
    if not (base.calls and head.calls):
        change.state = "new" if head.calls else "removed" if base.calls else "same"
    elif known:
        change.state = "grew" if new > old else "shrank" if new < old else "same"
        change.over_limit = bool(limits) and all(limit.is_exceeded(old, new) for limit in limits)
    return change


def _figures(models: ByModel) -> Figures:
    cost = sum_costs(models.values())
    return Figures(
        calls=cost.calls,
        cost_usd=None if cost.is_unknown else cost.usd,
        unknown_cost_calls=cost.unknown_calls,
        input_tokens=tokens_of(cost, INPUT_PARTS),
        output_tokens=tokens_of(cost, OUTPUT_PARTS),
        models=sorted({name for key in models if (name := key[-1])}),
    )


def _gaps(role: str, side: Side) -> Iterator[str]:
    receipt, groups = side.costs.receipt, side.costs.groups
    yield from (f"The {role} is incomplete: {problem}" for problem in receipt.problems)
    if any(run.state == "running" and run.mode == "proxy" for run in receipt.runs):
        yield f"The {role} is still serving. Stop it first."
    if not groups:
        yield f"The {role} has no calls. Check that its tests ran, with a client that is watched."
    elif not receipt.totals.usable_calls:
        yield f"No call of the {role} got a reply. Check that its cassettes match its requests."
    if unknown := [group for group in groups if group.spent.unknown_calls or group.mocked.unknown_calls]:
        calls = sum(group.spent.unknown_calls + group.mocked.unknown_calls for group in unknown)
        test, provider, model = unknown[0].key
        yield (
            f"The {role} has {count(calls, 'call')} of unknown cost, such as to {model or provider}"
            f"{f' in {test}' if test else ''}. A price, a fee or a reply's usage is missing. "
            "Add the price, ask for usage in streams, or leave the test out."
        )
    if side.costs.overflowed:
        yield f"The {role} has over {MOST_GROUPS:,} pairs of test and model. Compare it in parts."


def _notes(base: Side, head: Side, tests: list[Change]) -> Iterator[str]:
    changed = [change for change in tests if change.test and change.state != "same"]
    if any(POSITION.search(change.test or "") for change in changed):
        yield "Numbered cases are matched by cost and order, which can pair the wrong ones. Give them `ids` in words."
    if {"new", "removed"} <= {change.state for change in changed}:
        yield "A renamed test is listed as removed and as new, so its growth counts only in the total."
    receipts = {"base": base.costs.receipt, "head": head.costs.receipt}
    if any(receipt.totals.mocked_calls for receipt in receipts.values()):
        shares = " and ".join(
            f"{receipt.totals.mocked_calls:,} of {receipt.totals.calls:,} in the {role}"
            for role, receipt in receipts.items()
        )
        yield f"Mocked or replayed calls count at what they would have cost, going by their recorded usage: {shares}."
    if {run.id for run in receipts["base"].runs} == {run.id for run in receipts["head"].runs}:
        yield "The base and the head are the same run."
    for role, receipt in receipts.items():
        if failed := receipt.totals.failed_calls:
            yield f"The {role} has {count(failed, 'failed call')}, so its tests may have cost less than usual."
        # These tell of calls that may be missing.
        for note in receipt.note_codes:
            if note.code.startswith("watch.") and (role, note) != ("head", _TESTS_FAILED):
                yield f"In the {role}: {note}"
