"""What a reconciliation found and how much of the bill that covers, in sentences."""

from collections.abc import Iterator
from decimal import Decimal

from pytest_inferock.core.money import ZERO, usd
from pytest_inferock.core.text import count
from pytest_inferock.reconcile.model import SURCHARGES, Reconciliation

_TENTH = Decimal("0.001")


def headline(result: Reconciliation) -> str:
    totals, checked = result.totals, result.checked_usd
    if checked is None and not totals.billed_usd:
        return "No dollar amount was compared."
    if checked is None:
        return f"Nothing could be checked: it is not known whether the {usd(totals.billed_usd)} billed is right."
    figures = [f"billed {usd(totals.billed_usd)}"]
    if unchecked := totals.billed_usd - checked:
        figures += [f"checked {usd(checked)}", f"not checked {usd(unchecked)}"]
    elif not any(line.rates for line in result.lines):
        figures.append(f"expected {usd(totals.expected_usd)}")
    figures.append(f"overcharged {usd(totals.overcharged_usd)}")
    if credited := sum((line.credited_usd for line in result.lines), ZERO):
        figures[-1] += f" after {usd(credited)} already credited"
    if totals.undercharged_usd:
        figures.append(f"undercharged {usd(totals.undercharged_usd)}")
    if totals.unseen_usd:
        figures.append(f"not seen here {usd(totals.unseen_usd)}")
    return " · ".join(figures)


def coverage(result: Reconciliation) -> Iterator[str]:
    calls, part = result.totals.recorded_calls, result.recorded_share
    rated = [(line, line.rates) for line in result.lines if line.rates]
    if all(line.credit_usd and not line.billed_usd for line in result.lines) and result.lines:
        yield "The export lists only credits."
    elif not calls:
        yield (
            f"{'No call' if rated else 'Nothing'} was compared: this home has no real call to that provider on those "
            "days. Run this where the calls were recorded, or set INFEROCK_HOME."
        )
    elif part is not None and part < 1:
        yield f"The {count(calls, 'recorded call')} cover{'s' * (calls == 1)} {share(part)} of the tokens billed."
    if rated:
        billed = sum((line.billed_usd or ZERO for line, _ in rated), ZERO)
        yield f"For {usd(billed)} of the bill, only the price per token was checked, and not the number of tokens."
        above = billed - sum((line.excess_usd + rates.standard_usd for line, rates in rated), ZERO)
        if above > billed * _TENTH:
            yield f"{usd(above)} of it is above the standard price and is not claimed: {SURCHARGES} could explain it."


def share(part: Decimal) -> str:
    """A part is never rounded to none or to all."""
    if 0 < part < _TENTH:
        return "under 0.1%"
    return "over 99.9%" if 1 - _TENTH < part < 1 else f"{part:.1%}"
