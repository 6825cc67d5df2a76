"""A made-up run with something in every part of a receipt."""

from decimal import Decimal

from msgspec.structs import replace

from pytest_inferock.ledger.model import Avoidable
from pytest_inferock.records.call import LineItem, Price, Timing, Usage
from pytest_inferock.records.overcount import overcount_signal
from pytest_inferock.records.reason import reason
from pytest_inferock.records.signal import signal
from pytest_inferock.report.report import publish
from pytest_inferock.store.store import Store
from tests.support.calls import at, make_call, store_run

RUN = "20270101-120000-abc123"
OUTPUT_RATE = Decimal(10)


def overbilled(number, extra_tokens, **fields):
    """A reply of 200 tokens, at $10 a million, that was billed for more."""
    billed = 200 + extra_tokens
    price = Price(
        source="made up", items=(LineItem("input", 1000, Decimal(1)), LineItem("output", billed, OUTPUT_RATE))
    )
    return make_call(
        id=f"over-{number:04}",
        request_id=f"req_{number:032}",
        started_at=at(number),
        price=price,
        cost_usd=price.expected_usd,
        usage=Usage(input=1000, output=billed),
        signals=[
            overcount_signal(
                "OPENAI_TOKEN_RECOUNT_MISMATCH", price, billed=billed, recounted=200, tolerance=16, method="o200k_base"
            )
        ],
        **fields,
    )


def troubled_calls():
    """49 calls overbilled by $0.02 each, and a broken stream that cost $0.02: so 98% of a loss of $1."""
    tests = ("tests/test_search.py::test_ranks_the_results_of_a_long_query", "tests/test_faq.py::test_answers")
    calls = [
        overbilled(n, 2000, task=tests[n % 3 == 0], labels={"team": ("search", "faq")[n % 3 == 0]}) for n in range(49)
    ]
    price = Price(source="made up", items=(LineItem("input", 20_000, Decimal(1)),))
    cut = signal("STREAM_TERMINATION", "floor", "The stream closed before its end marker.")
    return [
        *calls,
        make_call(id="cut", started_at=at(50), outcome="cut", price=price, cost_usd=Decimal("0.02"), signals=[cut]),
        make_call(id="slow", started_at=at(60), timing=Timing(30_000)),
        make_call(
            id="cached",
            started_at=at(70),
            usage=Usage(input=100_000, cache_read=100_000),
            exposure_usd=Decimal("0.09"),
            checks=("output", "cache"),
        ),
    ]


def report_of(calls, folder, **run):
    with Store(None) as store:
        return publish(store_run(store, [replace(call, run_id=RUN) for call in calls], id=RUN, **run), folder)


def with_avoidable(receipt):
    what, arithmetic, change = (
        reason("note.text", text=text) for text in ("Sent <b>twice</b>.", "2 × $0.125 = $0.25", "Keep the first reply.")
    )
    item = Avoidable(
        kind="repeated_request",
        provider="openai",
        model="gpt-6-luna",
        calls=2,
        usd=Decimal("0.25"),
        what=what,
        arithmetic=arithmetic,
        change=change,
        where=["test_repeats"],
    )
    return replace(receipt, avoidable=[item], totals=replace(receipt.totals, avoidable_usd=item.usd))
