"""Priced calls, and commands run in this process, for the tests of costs and of the cost gate."""

import sys
from decimal import Decimal
from typing import NamedTuple
from unittest import mock

from click.testing import CliRunner

from pytest_inferock.cli.main import main
from pytest_inferock.core.home import Home
from pytest_inferock.records.call import LineItem, Price, Usage
from pytest_inferock.store.store import Store
from tests.support.calls import make_call, store_run

# Dollars a million tokens.
RATES = {
    "input": 2,
    "cache_read": "0.2",
    "cache_write": "2.5",
    "output": 10,
    "output_reasoning": 20,
    "web_search": 10_000,
}
UNPRICED = {"served_model": "mystery", "cost_usd": None, "price": None, "unpriced_reason": "no price for mystery"}


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def lines(self):
        return [" ".join(line.split()) for line in self.out.splitlines()]


def run(*args):
    with CliRunner().isolation() as (out, err, _), mock.patch.object(sys, "argv", ["inferock", *map(str, args)]):
        code = main()
        sys.stdout.flush()
        sys.stderr.flush()
        return Ran(code, out.getvalue().decode(), err.getvalue().decode())


def priced(tokens, *, times=1, reasoning=0, **fields):
    """The fields of a call with these line items, at `times` the usual rates."""
    items = tuple(LineItem(kind, number, Decimal(RATES[kind]) * times) for kind, number in tokens.items())
    price = Price(source="made up", items=items)
    usage = Usage(input=tokens.get("input", 0), output=tokens.get("output", 0), reasoning=reasoning)
    return {"price": price, "cost_usd": price.expected_usd, "usage": usage, **fields}


def store_calls(run_id, calls, **run):
    with Store(Home()) as store:
        store_run(store, [make_call(run_id=run_id, **fields) for fields in calls], id=run_id, **run)
