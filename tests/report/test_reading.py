"""The terminal, the Markdown and the page say the same things in the same order."""

import random
import re
from decimal import Decimal
from typing import get_args

import pytest

from pytest_inferock.core.home import Home
from pytest_inferock.ledger.build import build_ledger
from pytest_inferock.records.run import Run
from pytest_inferock.records.signal import signal
from pytest_inferock.records.surfaces import Code
from pytest_inferock.report import charts, html, markdown, terminal, verify
from pytest_inferock.report.explanations import explain
from pytest_inferock.report.folder import ReportFolder
from pytest_inferock.report.report import Report, publish
from pytest_inferock.store.store import Store
from tests.support.calls import START, failed_call, make_call, store_run
from tests.support.costs import UNPRICED
from tests.support.dashboard import words_of
from tests.support.receipts import RUN, overbilled, report_of, troubled_calls, with_avoidable


def three_texts(report):
    page = html.render(report.receipt, report.losses).partition("<body>")[2]
    plain = re.sub(r"[\\*`]", "", markdown.render(report.receipt, report.losses))
    return [" ".join(terminal.render(report, width=100, colour=False).split()), words_of(plain), words_of(page)]


def test_one_order_and_one_set_of_words(tmp_path):
    report = report_of(troubled_calls(), tmp_path / RUN, mode="watch")
    in_order = [
        "$0.98 likely refundable, not yet claimed",
        "Good news, the cache is working",
        "1. Overbilled output tokens",
        "98% of the money loss. Only the overcharge counts as lost (a “delta”).",
        "The provider's. The text was counted again",
        f"inferock claim {RUN}",
        "2. Replies that broke off midway",
        "3. Slow replies",
        "Avoidable spend: $0.25",
        "Sent <b>twice</b>.",
        "2 × $0.125 = $0.25",
        "test_repeats",
        "Keep the first reply.",
        "Cost by test",
        "Cost by team",
        f"inferock costs {RUN}",
        "What was checked",
        "Tool calls (tool_call_validity) on OpenAI: No reply called a declared tool",
        "Providers",
        "Notes",
    ]
    for text in three_texts(Report(with_avoidable(report.receipt), report.folder, losses=report.losses)):
        places = [text.index(words) for words in in_order]
        assert places == sorted(places)
        assert "traffic opens this row" not in text
        assert "AT_RISK" not in text


@pytest.mark.parametrize("code", get_args(Code))
def test_every_signal_has_its_words(code):
    words = explain(signal(code, "triage", ""))
    assert all((words.title, words.what, words.next_step, words.fault.removeprefix("The provider's.")))


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"signals": [signal("BILLED_EMPTY", "possible", "")]}, "Not known. Some prompts rightly get no answer."),
        ({"signals": [signal("TRUNCATED", "triage", "", liability="customer")]}, "Yours. It stopped at the limit"),
        ({"signals": [signal("BILLED_EMPTY", "floor", "")], "mocked": True}, "No money counts as lost"),
        ({"signals": [signal("BILLED_EMPTY", "floor", "")], "cost_usd": None, "price": None}, "amount is unknown"),
        ({"signals": [signal("BILLED_EMPTY", "possible", "")]}, "possible loss: it counts as spent"),
        ({"signals": [signal("BILLED_EMPTY", "possible", "")], "cost_usd": Decimal(0)}, "No money counts as lost"),
        ({"signals": [signal("CHARGE_MISMATCH", "triage", "")]}, "has since credited all of it"),
    ],
)
def test_no_claim_is_advised_without_a_proven_loss(tmp_path, fields, said):
    for text in three_texts(report_of([make_call(**fields)], tmp_path)):
        assert said in text
        assert "inferock claim" not in text


def test_a_run_that_checked_nothing_is_not_called_faultless(tmp_path):
    for text in three_texts(report_of([failed_call("customer", "bad_key")], tmp_path)):
        assert "Nothing could be checked" in text
        assert "No fault" not in text


def test_the_page_lists_the_largest_losses_and_accounts_for_the_rest(tmp_path):
    extras = random.Random(16).sample(range(100, 5000), 900)
    report_of([overbilled(number, extra) for number, extra in enumerate(extras)], tmp_path)
    page = (tmp_path / "receipt.html").read_text()
    ranked = sorted(range(900), key=lambda number: -extras[number])
    assert [int(number) for number in re.findall(r"over-(\d{4})", page)] == ranked[:200]
    rest = sum(extras[number] for number in ranked[200:]) * Decimal(10) / 1_000_000
    assert f"Not listed: 700 more calls, which lost ${rest:.2f}." in page


def test_a_long_table_of_costs_still_adds_up(tmp_path):
    calls = [make_call(task=f"test_{number}", cost_usd=Decimal(number)) for number in range(1, 31)]
    text = terminal.render(report_of(calls, tmp_path, mode="watch"), width=100, colour=False)
    amounts = re.findall(r"^ +\$([\d.]+)  \d+ call", text, re.MULTILINE)
    assert (len(amounts), sum(map(Decimal, amounts))) == (11, 30 * 31 // 2)


def test_a_report_replaces_the_copy_that_the_last_one_left_unless_it_was_edited(tmp_path):
    def copies_after(run_id):
        with Store(None) as store:
            publish(store_run(store, [make_call(run_id=run_id)], id=run_id), tmp_path)
        assert verify.differences(ReportFolder(tmp_path)) == []
        return sorted(path.stem.removeprefix("inferock-receipt-") for path in tmp_path.glob("inferock-*"))

    assert [copies_after("first"), copies_after("second")] == [["first"], ["second"]]
    (tmp_path / "inferock-receipt-second.html").write_text("my own notes")
    assert copies_after("third") == ["second", "third"]


def test_a_simulated_loss_leads_to_no_claim(tmp_path):
    for text in three_texts(report_of([overbilled(1, 2000)], tmp_path, mode="offline")):
        assert "In a real run" in text
        assert "inferock claim" not in text


def test_a_run_that_is_still_going_is_not_called_complete(tmp_path):
    with Store(Home()) as store:
        store.begin(run := Run(id="run", mode="proxy", started_at=START))
        store.put([make_call()])
        report = publish(store.select([run]), tmp_path)
    assert report.receipt.status == "complete"
    for text in three_texts(report):
        assert "still running" in text[:80]
        assert "complete" not in text[:80]


def test_sets_of_labels_are_told_apart(tmp_path):
    receipt = with_avoidable(report_of([make_call()], tmp_path).receipt)
    receipt.avoidable[0].where = ["feature=faq,team=a", "feature=summary,team=a"]
    for text in three_texts(Report(receipt, tmp_path)):
        assert "feature=faq,team=a; feature=summary,team=a" in text


def test_an_axis_ends_near_its_tallest_bar_and_its_ticks_are_exact():
    rng = random.Random(16)
    for most in (14, *(10 ** rng.uniform(-5, 5) for _ in range(300))):
        top = charts.round_top(most)
        assert most <= top <= most * 4 / 3
        half = charts.usd_axis(top)(Decimal(top / 2))
        assert float(half[1:].replace(",", "")) == pytest.approx(top / 2)
    assert all(charts.round_top(calls, whole=True) % 2 == 0 for calls in range(1, 200))


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (failed_call("customer", "bad_key"), "Money loss not checked"),
        (make_call(**UNPRICED), "Spent unknown.*tool.inferock.prices.*Money loss unknown.*exposure unknown"),
    ],
)
def test_a_figure_that_is_not_known_is_in_words_everywhere(tmp_path, call, said):
    for text in three_texts(report_of([call], tmp_path)):
        assert re.search(said, text.replace(":", ""))


def test_calls_outside_any_test_or_label_have_a_row(tmp_path):
    calls = [make_call(task="test_a", labels={"team": "a"}), make_call(cost_usd=Decimal(7))]
    text, *others = three_texts(report_of(calls, tmp_path, mode="watch"))
    for name in ("(no test)", "(no team)"):
        assert f"$7.0000 1 call {name}" in text
        assert all(name in other for other in others)


def test_a_next_step_fits_whose_fault_it_was(tmp_path):
    calls = [make_call(signals=[signal("TRUNCATED", "floor", "")]), failed_call("customer", "rate_limit")]
    for text in three_texts(report_of(calls, tmp_path)):
        assert "Set an output limit" not in text
        assert "Whose fault: yours. Send fewer calls" in text


def test_no_price_is_asked_for_a_path_that_is_not_graded(tmp_path):
    call = make_call(outcome="ungraded", usage=None, price=None, cost_usd=None, checks=())
    assert not any("inferock.prices" in text for text in three_texts(report_of([call], tmp_path)))


def test_the_timeline_marks_each_call_that_failed_or_has_a_signal_once():
    flagged = {"signals": [signal("BILLED_EMPTY", "triage", "Nothing came.")]}
    calls = [make_call(), make_call(**flagged), failed_call("customer"), failed_call("customer", **flagged)]
    with Store(None) as store:
        (column,) = charts.timeline(build_ledger(store_run(store, calls)).receipt.timeline).columns
    assert (column.value, column.flagged) == (4, 3)
