"""The rates that a call paid for its prompt."""

from decimal import Decimal
from typing import NamedTuple

from pytest_inferock.grading.charge import TOLERANCE
from pytest_inferock.records.call import Call


class Paid(NamedTuple):
    input: Decimal
    # The lowest, where it paid several. The input rate if it wrote nothing.
    write: Decimal


def paid_rates(call: Call) -> Paid | None:
    """None where they are not known, or the provider's own charge shows that lower ones applied."""
    price = call.price
    if not price or (plain := price.rate("input")) is None:
        return None
    if call.charge and call.charge.usd < price.expected_usd * (1 - TOLERANCE):
        return None
    return Paid(plain, min((item.rate for item in price.items if item.kind.startswith("cache_write")), default=plain))
