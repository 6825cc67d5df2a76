"""The change in cost between two runs, for a terminal or as a pull request's comment."""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from rich.console import RenderableType
from rich.table import Table

from pytest_inferock.core.money import ZERO, usd
from pytest_inferock.core.text import count, printable
from pytest_inferock.ledger.causes import Cause
from pytest_inferock.ledger.growth import Change, Figures, Growth
from pytest_inferock.report import markdown, wording
from pytest_inferock.report.terminal import heading, line

# With these, a comment stays under GitHub's limit of 65,536 characters even if every character needs escaping.
_TESTS_SHOWN = 10
_REMARKS_SHOWN = 5
_LONGEST_NAME = 100
_LONGEST_REMARK = 400
_MOST_MODEL_CHARACTERS = 40
_TITLES = {
    "grew": "Tests that grew",
    "unknown": "Tests of unknown cost",
    "new": "New tests",
    "removed": "Removed tests, or ones that made no call",
    "shrank": "Tests that shrank",
}
_COLUMNS = ("test", "base", "head", "change", "why")


class _Listed(NamedTuple):
    title: str
    rows: list[tuple[str, ...]]
    # How many were left out, as a sentence.
    more: str


def verdict(growth: Growth) -> str:
    """Empty with no limit to hold."""
    limit = " and ".join(growth.fail_over)
    if growth.verdict == "failed":
        tests = sum(change.over_limit and change.test is not None for change in growth.tests)
        untested = not growth.total.over_limit and any(c.over_limit and c.test is None for c in growth.tests)
        over = ["the total"] * growth.total.over_limit + ["the calls of no test"] * untested
        return f"Failed: {' and '.join(over + [count(tests, 'test')] * bool(tests))} grew by more than {limit}."
    if growth.verdict == "not_compared":
        return f"Not passed: the costs could not all be compared, so the limit of {limit} could not be held."
    return f"Passed: neither the total nor any test on both sides grew by more than {limit}." if limit else ""


def blocks(growth: Growth) -> Iterator[RenderableType]:
    yield heading("Cost (SIMULATED)" if growth.simulated else "Cost")
    yield from map(line, _summary(growth))
    for listed in _lists(growth):
        yield heading(listed.title)
        table = Table(box=None, pad_edge=False)
        for name in _COLUMNS:
            is_text = name in ("test", "why")
            table.add_column(name, justify="left" if is_text else "right", no_wrap=not is_text, overflow="fold")
        for row in listed.rows:
            table.add_row(*map(printable, row))
        yield table
        yield from [line(listed.more, "dim", indent=0)] * bool(listed.more)
    if growth.gaps:
        yield heading("Could not compare", "bold red")
        yield from map(line, growth.gaps)
    if growth.notes:
        yield ""
        yield from (line(note, "dim", indent=0) for note in growth.notes)
    if growth.verdict:
        yield heading(verdict(growth), "green" if growth.verdict == "passed" else "bold red")


def comment(growth: Growth) -> str:
    total, *rest = _summary(growth)
    parts = [
        f"### LLM cost: {markdown.escape(total)}",
        f"> **{wording.SIMULATED}**" if growth.simulated else "",
        f"**{markdown.escape(verdict(growth))}**" if growth.verdict else "",
        markdown.bullets(rest),
    ]
    if growth.gaps:
        parts += ["#### Could not compare", _remarks(growth.gaps)]
    for listed in _lists(growth):
        rows = [(_shortened(name, _LONGEST_NAME), *cells) for name, *cells in listed.rows]
        parts += [f"#### {listed.title}", markdown.table(map(str.capitalize, _COLUMNS), rows), listed.more]
    parts.append(_remarks([*growth.notes, f"Base: {growth.base}. Head: {growth.head}."]))
    return "\n\n".join(filter(None, parts)) + "\n"


def _remarks(said: list[str]) -> str:
    more = [f"and {len(said) - _REMARKS_SHOWN:,} more"] * (len(said) > _REMARKS_SHOWN)
    return markdown.bullets([_shortened(each, _LONGEST_REMARK) for each in said[:_REMARKS_SHOWN]] + more)


def _shortened(text: str, limit: int) -> str:
    """The end of a test's id says the most, so the cut is in the middle."""
    return text if len(text) <= limit else f"{text[: limit // 3]}…{text[limit // 3 + 1 - limit :]}"


def _summary(growth: Growth) -> list[str]:
    total = growth.total
    said = [f"{_cost(total.base)} → {_cost(total.head)} ({_difference(total)})"]
    said += [f"Why: {why}"] if (why := _why(total)) else []
    same = sum(change.state == "same" and change.test is not None for change in growth.tests)
    return said + [f"{count(same, 'test')} cost the same."] * bool(same)


def _lists(growth: Growth) -> Iterator[_Listed]:
    if all(change.test is None for change in growth.tests):
        return
    for state, title in _TITLES.items():
        changes = [change for change in growth.tests if change.state == state]
        changes.sort(key=lambda change: (not change.over_limit, -abs(change.change_usd or ZERO)))
        if changes:
            rest = changes[_TESTS_SHOWN:]
            more = f"And {len(rest):,} more; `--format json` lists them all." if rest else ""
            yield _Listed(title, list(map(_row, changes[:_TESTS_SHOWN])), more)


def _row(change: Change) -> tuple[str, ...]:
    difference = _difference(change) + (", over the limit" if change.over_limit else "")
    why = (
        _why(change)
        if change.base.calls and change.head.calls
        else count(change.base.calls + change.head.calls, "call")
    )
    return change.test or "(no test)", _cost(change.base), _cost(change.head), difference, why


def _cost(side: Figures) -> str:
    return (
        wording.amount(side.cost_usd or ZERO, lower_bound=bool(side.unknown_cost_calls)) if side.calls else "no calls"
    )


def _signed(amount: Decimal) -> str:
    return ("+" if amount > 0 else "−") + usd(abs(amount))


def _difference(change: Change) -> str:
    if not change.change_usd:
        return "change unknown" if change.change_usd is None else "no change"
    if not (change.base.cost_usd and change.head.calls):
        return _signed(change.change_usd)
    percent = change.change_usd / change.base.cost_usd * 100
    share = f"{percent:+,.{0 if abs(percent) >= 1000 else 1}f}".removesuffix(".0").replace("-", "−")
    share = share if abs(percent) >= Decimal("0.1") else "under 0.1"
    return f"{_signed(change.change_usd)}, {share}%"


def _why(change: Change) -> str:
    """The largest cause first."""
    causes = sorted((change.causes or {}).items(), key=lambda item: -abs(item[1]))
    return "; ".join(f"{cause} {_signed(amount)}{_detail(cause, change)}" for cause, amount in causes if amount)


def _detail(cause: Cause, change: Change) -> str:
    def shown(side: Figures) -> str:
        return {
            "calls": f"{side.calls:,}",
            "input": f"{side.input_tokens / (side.calls or 1):,.0f}",
            "output": f"{side.output_tokens / (side.calls or 1):,.0f}",
            "price": _shortened(", ".join(side.models), _MOST_MODEL_CHARACTERS),
        }.get(cause, "")

    if cause == "other":
        return " (fees, or the provider's own charge)"
    old, new = shown(change.base), shown(change.head)
    # Over all tests, an average says nothing of the few that changed.
    if old == new or (change.test is None and cause != "calls"):
        return ""
    return f" ({old} → {new}{' tokens a call' if cause in ('input', 'output') else ''})"
