"""A receipt says what failed and what it could not price, and a gate with nothing to check does not pass."""

import json
import re
from datetime import date
from decimal import Decimal

import pytest
from msgspec.structs import replace

from pytest_inferock.core.home import Home
from pytest_inferock.records.call import Failure
from pytest_inferock.records.signal import signal
from pytest_inferock.store.store import Store
from tests.support.calls import at, failed_call, make_call, store_run
from tests.support.cli import inferock


@pytest.fixture
def shown(tmp_path):
    """Gives the exit code, receipt.json, and the text of the terminal and of each page."""

    def show(calls, *options, **run):
        with Store(Home()) as store:
            store_run(store, calls, **run)
        done = inferock("receipt", "--report", tmp_path, *options)
        assert inferock("verify", tmp_path).returncode == 0
        pages = [(tmp_path / name).read_text() for name in ("receipt.md", "receipt.html")]
        return done.returncode, json.loads((tmp_path / "receipt.json").read_text()), [done.stdout, *pages]

    return show


def refused_key():
    return failed_call(status=401, failure=Failure("customer", "bad_key", "HTTP 401", code="invalid_api_key"))


@pytest.mark.parametrize(("refused", "code", "status"), [(9, 2, "incomplete"), (1, 0, "complete")])
def test_failed_calls_are_shown_by_cause(shown, refused, code, status):
    exit_code, receipt, texts = shown([refused_key() if number < refused else make_call() for number in range(10)])
    assert (exit_code, receipt["status"], receipt["totals"]["signals"]) == (code, status, 0)
    for text in texts:
        assert f"Failed calls: {refused} of 10" in text
        assert "the key was refused (HTTP 401, invalid_api_key)" in text


def test_a_run_in_which_no_connection_was_made_is_incomplete(shown):
    exit_code, _, texts = shown([failed_call("unknown", "unreachable", status=None) for _ in range(3)])
    assert (exit_code, "3 calls, the host could not be reached" in texts[0]) == (2, True)


@pytest.mark.parametrize(
    ("options", "cap", "codes"), [((), None, [0, 0]), (("--fail-on=loss",), None, [1, 0]), ((), Decimal(1), [1, 0])]
)
def test_a_gate_or_a_cap_needs_a_usable_call(shown, options, cap, codes):
    ungraded = make_call(outcome="ungraded", usage=None, price=None, cost_usd=None, checks=())
    assert [shown([call], *options, cap_usd=cap)[0] for call in (ungraded, make_call())] == codes


def test_a_cost_that_is_unknown_or_partly_known_is_marked(shown):
    partly = replace(make_call().price, left_out="the image tool's fee is not known", doubt="a fee")
    calls = [
        make_call(task="test_unknown", cost_usd=None, price=None),
        make_call(task="test_partly", price=partly),
        make_call(task="test_known"),
    ]
    _, receipt, texts = shown(calls, mode="watch")
    costs = {line.split()[-1]: line[:14].strip() for line in texts[0].splitlines() if " test_" in line}
    assert costs == {"test_unknown": "unknown", "test_partly": "≥ $0.000200", "test_known": "$0.000200"}
    assert receipt["totals"]["underpriced_calls"] == 1
    assert all("the cost is a lower bound, because the image tool" in text for text in texts)


def test_the_price_tables_date_and_a_doubt_are_said_without_a_lower_bound(shown):
    price = replace(make_call().price, as_of=date(2026, 12, 30), doubt="the date is assumed")
    _, receipt, texts = shown([make_call(price=price)])
    assert not receipt["totals"]["lower_bound"]
    assert all("last checked 2026-12-30" in text and "the date is assumed" in text for text in texts)


def test_a_possible_loss_is_shown_and_passes_the_default_gate(shown):
    calls = [make_call(signals=[signal("BILLED_EMPTY", "possible", "Nothing came.")])]
    exit_code, receipt, texts = shown(calls, "--fail-on=loss")
    assert (exit_code, receipt["totals"]["money_loss_usd"], receipt["totals"]["possible_loss_usd"]) == (
        0,
        "0",
        "0.0002",
    )
    assert all("Possible loss $0.0002" in text for text in texts)
    assert inferock("receipt", "--fail-on=signal").returncode == 1


@pytest.mark.parametrize(("owner", "kind", "code"), [("unknown", "unreadable", 2), ("provider", "server", 0)])
def test_a_run_of_mostly_foreign_failures_is_incomplete_but_an_outage_is_measured(shown, owner, kind, code):
    assert shown([make_call(), *(failed_call(owner, kind, status=502) for _ in range(9))])[0] == code


def test_attempts_that_a_retry_recovered_leave_the_run_complete(shown):
    failed = [failed_call("customer", "rate_limit", operation_id="one", attempt=number) for number in range(2)]
    assert shown([*failed, make_call(operation_id="one", attempt=2)])[0] == 0


def test_a_lower_bound_that_is_too_small_for_its_column_is_still_an_amount(shown):
    tiny = make_call(provider="gemini", cost_usd=Decimal("0.00002"), price=None, usage_partial=True)
    _, _, texts = shown([tiny, make_call(cost_usd=Decimal(5), price=None)])
    for text in texts:
        assert "≥ $0.00002" in text
        assert not re.search("≥ (<|&lt;)", text)


def test_the_period_of_the_calls_ends_with_the_last_one(shown):
    _, _, texts = shown([make_call(), make_call(started_at=at(20 * 86_400 + 7 * 60))])
    assert all("2027-01-01 12:00 to 2027-01-21 12:07 UTC" in " ".join(text.split()) for text in texts)
