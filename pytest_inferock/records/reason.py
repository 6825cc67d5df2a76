"""Why a receipt says what it says, as a code with arguments. The words are in data/reasons.toml, and may change."""

import tomllib
from collections.abc import Iterable
from decimal import Decimal
from functools import cache
from pathlib import Path
from string import Formatter
from typing import Any

from msgspec import Struct

from pytest_inferock.core.money import digits, usd
from pytest_inferock.core.text import count


class Reason(Struct, frozen=True, omit_defaults=True):
    code: str
    args: dict[str, str | int] = {}

    def __hash__(self) -> int:
        return hash((self.code, *sorted(self.args.items())))

    def __str__(self) -> str:
        """A code from a later release, or one whose arguments do not fit its words, is shown as it is."""
        try:
            return _Filler().vformat(words_by_code()[self.code], (), self.args)
        except (KeyError, ValueError, ArithmeticError):
            return f"{self.code}: {self.args}"

    def without_amounts(self) -> "Reason":
        """What stays the same when a problem happens again."""
        return Reason(self.code, {name: value for name, value in self.args.items() if not name.endswith("_usd")})


def reason(code: str, /, **args: str | int | Decimal) -> Reason:
    return Reason(code, {name: digits(value) if isinstance(value, Decimal) else value for name, value in args.items()})


def sentence(clauses: Iterable[Reason]) -> str:
    text = "; ".join(map(str, clauses)).removesuffix(".")
    return f"{text[:1].upper()}{text[1:]}."


class _Filler(Formatter):
    """`{n:#call}` and `{n:#reply/replies}` count things, and `{amount:usd}` writes dollars."""

    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec.startswith("#"):
            return count(value, *format_spec[1:].split("/"))
        return usd(Decimal(value)) if format_spec == "usd" else format(value, format_spec)


@cache
def words_by_code() -> dict[str, str]:
    tables = tomllib.loads((Path(__file__).parent / "data" / "reasons.toml").read_text(encoding="utf-8"))
    return {f"{table}.{name}": words for table, entries in tables.items() for name, words in entries.items()}
