"""inferock costs. Amounts are worked out from RATES in tests/support/costs.py."""

import csv
import io
import json
from datetime import timedelta, timezone
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_inferock.core.spreadsheet import write_csv
from pytest_inferock.ledger import costs as grouping
from pytest_inferock.ledger.costs import Grouping, group_costs
from pytest_inferock.records.asked import Asked
from pytest_inferock.records.call import Charge
from pytest_inferock.records.reason import reason
from pytest_inferock.records.signal import signal
from pytest_inferock.store.store import Store
from tests.support.calls import START, at, make_call, store_run
from tests.support.costs import RATES, UNPRICED, priced, run, store_calls

PARTS = ("input", "cache_read", "cache_write", "output", "reasoning", "other")
SEARCH, ADS = {"team": "search"}, {"team": "ads"}
EMPTY = [signal("BILLED_EMPTY", "floor", "empty")]
DAY = 86_400


def rows(*args):
    ran = run("costs", *args, "--format", "json")
    assert ran.code == 0, ran.err
    return {tuple(row["group"].values()): row for row in json.loads(ran.out)}


def split(row, prefix=""):
    return [row[f"{prefix}{part}_usd"] for part in PARTS]


def test_each_amount_is_split_into_parts_that_add_up():
    everything = {"input": 1000, "cache_read": 5000, "cache_write": 2000, "output": 300, "web_search": 1}
    charged = {"cost_usd": Decimal("0.0015"), "charge": Charge(Decimal("0.0015"))}
    store_calls(
        "one",
        [
            priced(everything, reasoning=100, labels=SEARCH),
            priced({"output": 100, "output_reasoning": 50}, reasoning=50, labels=SEARCH, signals=EMPTY),
            priced({"input": 1000}, labels=ADS, **charged),
            priced({"input": 4000}, labels=ADS, mocked=True, signals=EMPTY),
            {"price": None, **charged},
        ],
    )
    found = rows("--by", "Team")
    assert list(found) == [("search",), ("ads",), (None,)]
    search, ads, unlabelled = found.values()
    # Output: (200 + 100) × $10/M. Reasoning: 100 × $10/M + 50 × $20/M. One search: $0.01.
    assert split(search) == ["0.002", "0.001", "0.005", "0.003", "0.002", "0.01"]
    assert (search["calls"], search["spent_usd"], search["money_loss_usd"]) == (2, "0.023", "0.002")
    assert split(ads) == ["0.002", "0", "0", "0", "0", "-0.0005"]
    assert (ads["calls"], ads["spent_usd"], ads["money_loss_usd"], ads["mocked_usd"]) == (2, "0.0015", "0", "0.008")
    assert split(ads, "mocked_") == ["0.008", "0", "0", "0", "0", "0"]
    assert split(unlabelled) == ["0", "0", "0", "0", "0", "0.0015"]

    shown = run("costs", "--by", "team").lines
    assert "total 4 $0.0260 $0.00400 $0.00100 $0.00500 $0.00300 $0.00200 $0.01100 $0.00200 not checked" in shown
    assert shown[-2] == "ads 1 $0.00800 $0.00800 $0.00 $0.00 $0.00 $0.00"


def test_totals_are_the_receipts_with_copies_and_derived_signals(tmp_path):
    seen_twice = {"response_id": "same", "fingerprint": "f", "signals": EMPTY}
    # Two bills for one operation, which only the ledger can see. The charge proves the second.
    again = {"operation_id": "once", "charge": Charge(Decimal("0.0002"), "export")}
    store_calls("watched", [seen_twice, {"mocked": True}], mode="watch")
    store_calls("proxy", [seen_twice, {"id": "once", **again}, {"attempt": 1, "started_at": at(1), **again}])
    run("receipt", "--since", "2026-01-01", "--report", tmp_path)
    totals = json.loads((tmp_path / "receipt.json").read_text())["totals"]
    assert (totals["calls"], totals["spent_usd"], totals["money_loss_usd"]) == (4, "0.0006", "0.0004")
    for named in (["--since", "2026-01-01"], ["watched", "proxy"], [tmp_path]):
        found = rows(*named, "--by", "run,provider").values()
        for name in ("calls", "spent_usd", "money_loss_usd", "avoidable_usd", "mocked_usd"):
            assert sum(Decimal(row[name] or 0) for row in found) == Decimal(totals[name])


def test_an_unknown_cost_is_never_shown_as_zero():
    store_calls("one", [{}, UNPRICED, UNPRICED | {"mocked": True}])
    mystery = rows()["mystery",]
    assert [mystery[name] for name in ("spent_usd", "input_usd", "money_loss_usd", "mocked_usd")] == [None] * 4
    assert (mystery["unknown_cost_calls"], mystery["mocked_unknown_cost_calls"]) == (1, 1)
    shown = run("costs").lines
    assert "mystery 1 unknown – – – – – unknown unknown" in shown
    assert any(line.startswith("total 2 ≥ $0.000200 ") for line in shown)
    exported = run("costs", "--format", "csv")
    assert exported.lines[2].startswith("mystery,2,,,")
    assert "pricing unknown" in exported.err
    assert "1 mocked call had no price" in exported.err


@pytest.mark.parametrize(
    ("later", "is_skipped"),
    [({}, True), ({"mode": "watch"}, False), ({"problems": [reason("problem.text", text="The disk is full.")]}, False)],
)
def test_an_idle_proxy_is_not_the_latest_run(later, is_skipped):
    store_calls("one", [{}])
    store_calls("two", [], started_at=at(DAY), **later)
    assert len(json.loads(run("costs", "--format", "json").out)) == is_skipped


def test_avoidable_spend_is_zero_only_where_it_was_checked():
    store_calls("one", [{"labels": SEARCH, "asked": Asked("request", "reply")}, {"labels": ADS}])
    assert {key: row["avoidable_usd"] for key, row in rows("--by", "team").items()} == {
        ("search",): "0",
        ("ads",): None,
    }
    assert " ".join(run("costs", "--by", "team").out.split()).count("none found, part not checked") == 1


def test_days_and_hours_are_utc_and_in_order():
    late = START.astimezone(timezone(timedelta(hours=13)))
    store_calls("one", [priced({"output": 900}, started_at=at(DAY)), {"started_at": late}, {"started_at": None}])
    assert list(rows("--by", "day,hour")) == [
        (None, None),
        ("2027-01-01", "2027-01-01T12:00Z"),
        ("2027-01-02", "2027-01-02T12:00Z"),
    ]
    assert list(rows("--by", "day", "--since", "2027-01-02")) == [("2027-01-02",)]
    empty = run("costs", "--by", "team", "--since", "2030-01-01", "--format", "json")
    assert (empty.code, empty.out, "no call" in empty.err) == (0, "[]\n", True)


def test_an_unknown_name_says_which_labels_exist():
    store_calls("one", [{"labels": {"team": "search", "model": "mine", "calls": "few"}}])
    refused = run("costs", "--by", "model,teem")
    assert (refused.code, refused.out) == (4, "")
    assert "'teem'. Their labels: calls, label:model, team." in refused.err
    exported = run("costs", "--by", "model", "--by", "label:model,calls", "--format", "csv").lines
    assert exported[0].startswith("model,label:model,label:calls,calls,spent_usd,")
    assert exported[1].startswith("gpt-6-luna,mine,few,1,0.0002,")


def test_names_stay_text_and_an_incomplete_run_says_so():
    store_calls("one", [{"task": "=cmd|' /C calc'!A0\x1b[31m\n[bold]"}], problems=[reason("problem.tests_interrupted")])
    exported, shown = run("costs", "--by", "test", "--format", "csv"), run("costs", "--by", "test")
    assert list(csv.reader(io.StringIO(exported.out)))[1][0] == "'=cmd|' /C calc'!A0 [31m [bold]"
    assert "A0 [31m [bold]" in shown.out
    assert (exported.code, shown.code, "Incomplete:" in exported.err, "Incomplete:" in shown.out) == (2, 2, True, True)


@given(st.text(' =+-@;"\t\r\n,a1', max_size=8))
def test_no_text_cell_is_a_formula_at_either_separator(text):
    file = io.StringIO()
    write_csv(file, [[text, Decimal("-1E-9"), None]])
    ((cell, number, unknown),) = csv.reader(io.StringIO(file.getvalue()))
    assert (number, unknown) == ("-0.000000001", "")
    assert cell.replace("'", "").split() == text.split()
    assert not any(piece.lstrip(' "').startswith(tuple("=+-@")) for piece in cell.split(";"))


def test_simulated_figures_are_marked_in_every_format():
    store_calls("one", [{}], mode="offline")
    assert "SIMULATED" in run("costs").out
    assert rows()["gpt-6-luna",]["simulated"] is True
    assert run("costs", "--format", "csv").lines[1].endswith(",true")


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_reports_of_every_version_are_read(version):
    folder = Path(__file__).parents[1] / "formats" / version / "report"
    spent = json.loads((folder / "receipt.json").read_text())["totals"]["spent_usd"]
    assert sum(Decimal(row["spent_usd"] or 0) for row in rows(folder).values()) == Decimal(spent)
    total = json.loads(run("history", folder, folder, "--format", "json").out)["total"]
    assert total["base"]["cost_usd"] == spent


def test_groups_past_the_limit_are_summed_and_their_calls_can_be_found(monkeypatch):
    monkeypatch.setattr(grouping, "MOST_GROUPS", 2)
    store_calls("one", [{"task": name, "started_at": at(index)} for index, name in enumerate("abcda")])
    ran = run("costs", "--by", "test", "--format", "csv")
    assert [line.split(",")[:2] for line in ran.lines[1:]] == [["a", "2"], ["b", "1"], ["(other groups)", "2"]]
    assert "summed as (other groups)" in ran.err
    assert "pairs of test and model" in run("history", "one", "one").out


def test_a_long_table_keeps_its_total():
    store_calls("one", [{"task": f"test_{number}"} for number in range(205)])
    shown = run("costs", "--by", "test").lines
    assert [line.split(" $")[:2] for line in shown[-4:-2]] == [
        ["(5 more groups) 5", "0.00100"],
        ["total 205", "0.04100"],
    ]


def test_avoidable_spend_goes_to_the_calls_group_whenever_it_comes():
    groups, search, ads = Grouping(["team"]), make_call(labels=SEARCH), make_call(labels=ADS)
    groups.add_avoidable(search, Decimal("0.0001"))
    groups.add([search, ads])
    groups.add_avoidable(search, Decimal("0.00005"))
    assert {group.key: group.avoidable_usd for group in groups.groups()} == {
        ("search",): Decimal("0.00015"),
        ("ads",): 0,
    }


CALLS = st.builds(
    priced,
    st.dictionaries(st.sampled_from(list(RATES)), st.integers(0, 10**6)),
    times=st.sampled_from([1, Decimal("0.137")]),
    reasoning=st.integers(0, 10**6),
    labels=st.sampled_from([SEARCH, ADS, {}]),
    mocked=st.booleans(),
    signals=st.sampled_from([(), EMPTY]),
)


@settings(max_examples=30)
@given(st.lists(CALLS, max_size=8))
def test_each_group_is_the_sum_of_the_calls_that_have_its_key(fields):
    calls = [make_call(**each) for each in fields]
    with Store(None, in_memory=True) as store:
        costs = group_costs(store_run(store, calls), ["team"])
    assert sum(group.money_loss_usd for group in costs.groups) == costs.receipt.totals.money_loss_usd
    assert sum(group.calls for group in costs.groups) == len(calls)
    for group in costs.groups:
        real = [call for call in calls if (call.labels.get("team"),) == group.key and not call.mocked]
        fees = sum(item.usd for call in real for item in call.price.items if item.kind == "web_search")
        parts = group.spent.parts()
        assert sum(parts.values()) == group.spent.usd == sum(call.cost_usd for call in real)
        assert (parts["other"], min(parts.values()) >= 0) == (fees, True)
