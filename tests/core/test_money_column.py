import random
from decimal import Decimal

import pytest

from pytest_inferock.core.money import usd_column


@pytest.mark.parametrize(
    ("amounts", "written"),
    [
        (["1234.5", "0"], ["$1,234.50", "$0.00"]),
        (["0.5", "0.00123", "-0.02"], ["$0.5000", "$0.0012", "-$0.0200"]),
        (["12", "0.00000001"], ["$12.000", "< $0.001"]),
        (["0.0000000123"], ["$0.0000000123"]),
    ],
)
def test_a_column_shares_one_precision(amounts, written):
    column = list(map(Decimal, amounts))
    assert list(map(usd_column([*column, None]), column)) == written


def test_no_amount_in_a_column_is_a_false_zero_or_off_by_a_digit():
    rng = random.Random(16)
    for _ in range(300):
        column = [Decimal(rng.randrange(1, 10**6)).scaleb(rng.randrange(-14, 3)) for _ in range(rng.randrange(1, 6))]
        read = [Decimal(text.strip("<$ ").replace(",", "")) for text in map(usd_column(column), column)]
        (exponent,) = {amount.as_tuple().exponent for amount in read}
        assert all(
            shown and abs(shown - amount) < Decimal(10) ** exponent for shown, amount in zip(read, column, strict=True)
        )
