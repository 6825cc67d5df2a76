"""US dollars as Decimals, and how they are written."""

from collections.abc import Callable, Iterable
from decimal import ROUND_CEILING, ROUND_HALF_UP, Decimal, InvalidOperation

from pytest_inferock.core.errors import SettingsError

ZERO = Decimal(0)
CENT = Decimal("0.01")
MILLION = Decimal(1_000_000)
PRICING_UNKNOWN = "pricing unknown — add model price"
# One tiny amount stretches a column of larger ones no further than these: digits of the largest, and decimals.
_MOST_COLUMN_DIGITS = 5
_MOST_COLUMN_PLACES = 6


def digits(amount: Decimal) -> str:
    """Every digit, with no exponent and no trailing zero: one spelling for each amount."""
    return format(amount.normalize(), "f")


def exact_usd(amount: Decimal) -> str:
    """Dollars to the last digit, for traces and claims."""
    whole, _, fraction = digits(abs(amount)).partition(".")
    return f"{'-' if amount < 0 else ''}${int(whole):,}.{fraction:0<2}"


def usd(amount: Decimal, rounding: str = ROUND_HALF_UP) -> str:
    """Dollars for reading: cents from a dollar up, three significant digits below, so never a false $0.00."""
    return exact_usd(_rounded(amount, _places(amount), rounding))


def usd_column(amounts: Iterable[Decimal | None]) -> Callable[[Decimal], str]:
    """A way to write these amounts with the same number of decimals, and never as a false zero."""
    sizes = [abs(amount) for amount in amounts if amount]
    least, most = min(sizes, default=Decimal(1)), max(sizes, default=Decimal(1))
    for_least = min(1 - least.adjusted(), _MOST_COLUMN_DIGITS - 1 - most.adjusted(), _MOST_COLUMN_PLACES)
    places = max(_places(most), for_least)

    def write(amount: Decimal) -> str:
        sign, rounded = "-" if amount < 0 else "", _rounded(abs(amount), places, ROUND_HALF_UP)
        if amount and not rounded:
            return f"{'>' if sign else '<'} {sign}${Decimal(10) ** -places:f}"
        return f"{sign}${rounded:,f}"

    return write


def rounded_up(amount: Decimal) -> Decimal:
    """To the digits that `usd` shows, for an amount that must be enough as it is read."""
    return _rounded(amount, _places(amount), ROUND_CEILING)


def _rounded(amount: Decimal, places: int, rounding: str) -> Decimal:
    return amount.quantize(Decimal(10) ** -places, rounding)


def _places(amount: Decimal) -> int:
    return max(2, 2 - amount.adjusted())


def parse_usd(text: str, option: str) -> Decimal:
    """A positive amount as typed after a command-line option."""
    try:
        amount = Decimal(text.strip().removeprefix("$"))
    except InvalidOperation:
        amount = ZERO
    if not (amount.is_finite() and 0 < amount <= MILLION):
        raise SettingsError(f"{option} needs dollars above 0 and up to a million, such as 0.50; got {text!r}.")
    return amount
