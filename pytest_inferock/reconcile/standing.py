"""Which overcharges still stand, given every export that the home has seen."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from typing import Literal

from msgspec.structs import replace

from pytest_inferock.core.money import ZERO
from pytest_inferock.core.names import Provider
from pytest_inferock.grading.charge import TOLERANCE
from pytest_inferock.reconcile.exports.billers import ALL_MODELS, BATCH, OTHER_CHARGES, Day
from pytest_inferock.reconcile.exports.figures import NEARLY_ALL, name_other_traffic, name_the_same_keys
from pytest_inferock.reconcile.model import Line, Place, Reconciliation, Relisted


def which_stands(
    earlier: Line, imported: Reconciliation, later: Line, *, is_restated: bool
) -> Literal["earlier", "later", "both"]:
    """Of two lines for one model's day. The earlier is from `imported`. `is_restated`: its calls have new charges.

    Exports seldom say how they were filtered, so the later may be a correction, a fuller copy or another key's.
    """
    if not earlier.rates and is_restated:
        return "later"
    if name_other_traffic(earlier.scopes, later.scopes):
        return "both"
    if earlier.rates and _corrects(earlier, imported, later):
        return "later"
    if earlier.is_standing and later.is_standing and (earlier.rates or later.rates):
        # One may be a part of the other.
        return "later" if later.excess_usd >= earlier.excess_usd else "earlier"
    return "both"


def _corrects(earlier: Line, imported: Reconciliation, later: Line) -> bool:
    before, now = _sides(earlier), _sides(later)
    if not later.is_checked:
        return before == now and later.billed_usd is not None and later.billed_usd < (earlier.billed_usd or ZERO)
    if any(new < old * NEARLY_ALL for old, new in zip(before, now, strict=True)):
        return False
    was_unfinished = imported.reconciled_at < Day(earlier.provider, earlier.day).midnight(1)
    is_alike = all(old >= new * NEARLY_ALL for old, new in zip(before, now, strict=True))
    return is_alike or was_unfinished or name_the_same_keys(earlier.scopes, later.scopes)


def _sides(line: Line) -> tuple[int, int]:
    output = sum(row.billed_tokens or 0 for row in line.classes if row.token_class == "output")
    return line.billed_tokens - output, output


def split_off(part: Relisted, line: Line, result: Reconciliation) -> Line:
    """Moves these calls to a line of their own, and returns it. That is the whole line if the rest is no overcharge."""
    due = part.billed_usd - part.excess_usd
    billed, expected = (line.billed_usd or ZERO) - part.billed_usd, (line.expected_usd or ZERO) - due
    if part.calls >= line.recorded_calls or line.excess_usd - part.excess_usd <= expected * TOLERANCE:
        return line
    own = replace(
        line,
        billed_requests=line.billed_requests and part.calls,
        recorded_calls=part.calls,
        billed_usd=part.billed_usd,
        expected_usd=due,
        overcharge_usd=part.excess_usd,
        credited_usd=ZERO,
        credit_usd=ZERO,
        unseen_usd=ZERO,
        classes=[],
    )
    line.billed_requests = line.billed_requests and line.billed_requests - part.calls
    line.recorded_calls -= part.calls
    line.billed_usd, line.expected_usd = billed, expected
    line.overcharge_usd -= part.excess_usd
    result.lines.insert(result.lines.index(line), own)
    result.totals.lines[own.verdict] += 1
    return own


def apply_credits(results: list[Reconciliation]) -> None:
    """Takes each credit, once, off the overcharges of its day and of earlier days, the nearest first.

    A credit for a model goes only to that model. No export says what a credit is for, so any may be a refund.
    """
    lines = [line for result in results for line in result.lines]
    billed = {_model(line.place) for line in lines if line.billed_usd and line.model not in (ALL_MODELS, OTHER_CHARGES)}
    # By provider and model, or by provider alone. The latest day is last.
    credits: defaultdict[tuple[Provider, str | None], list[tuple[date, Decimal]]] = defaultdict(list)
    for place, usd in sorted(_credits(results).items()):
        credits[_model(place) if _model(place) in billed else (place[0], None)].append((place[1], usd))
    for line in sorted((line for line in lines if line.is_standing), key=lambda line: line.place, reverse=True):
        excess = left = line.excess_usd
        for given in (credits[_model(line.place)], credits[line.provider, None]):
            while left and given and given[-1][0] >= line.day:
                day, usd = given.pop()
                if usd > left:
                    given.append((day, usd - left))
                left -= min(left, usd)
        line.overcharge_usd, line.credited_usd = left, excess - left
    for result in results:
        result.totals.overcharged_usd = sum((max(line.overcharge_usd, ZERO) for line in result.lines), ZERO)


def _credits(results: Iterable[Reconciliation]) -> dict[Place, Decimal]:
    """Exports that overlap list the same credit."""
    found: defaultdict[Place, Decimal] = defaultdict(Decimal)
    for result in results:
        listed: defaultdict[Place, Decimal] = defaultdict(Decimal)
        for line in result.lines:
            if line.credit_usd:
                listed[line.place] += line.credit_usd
                found[line.place] = max(found[line.place], listed[line.place])
    return found


def _model(place: Place) -> tuple[Provider, str]:
    return place[0], place[2].removesuffix(BATCH)
