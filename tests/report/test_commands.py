"""inferock receipt, verify and history."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest

from pytest_inferock.core.home import Home
from pytest_inferock.grading.charge import with_charge
from pytest_inferock.records.call import Charge, Timing
from pytest_inferock.records.signal import signal
from pytest_inferock.report.report import receipt_digest
from pytest_inferock.store.store import Store
from tests.support.calls import at, failed_call, make_call, store_run
from tests.support.cli import inferock

DAY = 86_400
HOSTILE = "<img src=x> [link](http://a.example) | \x1b[31m[bold]"


def store_calls(run_id, calls, **run):
    with Store(Home()) as store:
        store_run(store, [make_call(run_id=run_id, **fields) for fields in calls], id=run_id, **run)


def read(folder):
    return json.loads((folder / "receipt.json").read_text())


@pytest.fixture
def report(tmp_path):
    failed = failed_call(id="failed")
    calls = [
        failed,
        make_call(id="retry", operation_id="failed", attempt=1, started_at=at(2)),
        make_call(id="empty", started_at=at(3), task=HOSTILE, signals=[signal("BILLED_EMPTY", "floor", HOSTILE)]),
        make_call(id="slow", started_at=at(4), timing=Timing(30_000)),
        make_call(id="plain", started_at=at(5)),
    ]
    with Store(Home()) as store:
        store_run(store, calls)
    shown = inferock("receipt", "--report", tmp_path / "report")
    assert shown.returncode == 0, shown.stderr
    assert "spent $0.0008 · money loss $0.0002 · time loss 17.4 s · invoice-check exposure $0.00" in shown.stdout
    assert "\x1b" not in shown.stdout
    assert "[bold]" in shown.stdout
    return tmp_path / "report"


def test_provider_text_stays_text_in_markdown(report):
    page = (report / "receipt.md").read_text()
    assert r"&lt;img src=x&gt; \[link\](http\://a.example) \|" in page
    assert "<img" not in page


def test_gates(report):
    assert inferock("receipt", "--fail-on", "loss").returncode == 1
    assert inferock("receipt", "--require", "served_model").returncode == 0
    required = inferock("receipt", "--require", "Cache-Integrity")
    assert (required.returncode, "cache_integrity is required" in required.stdout) == (1, True)
    mistyped = inferock("receipt", "--require", "served_modle")
    assert (mistyped.returncode, "Did you mean 'served_model'?" in mistyped.stderr) == (4, True)


def test_an_untouched_report_verifies_whatever_the_prices_and_line_endings(report, tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.inferock.prices]\ngpt-6-luna = { input = 99, output = 99 }")
    for file in report.iterdir():
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    verified = inferock("verify", report, cwd=tmp_path)
    assert verified.returncode == 0, verified.stdout


def line_of(text, call_id):
    return next(line for line in text.splitlines(keepends=True) if f'{{"id":"{call_id}"' in line)


@pytest.mark.parametrize(
    ("file", "change", "named"),
    [
        ("calls.jsonl", lambda text: text.replace(line_of(text, "plain"), ""), "Call plain was dropped"),
        (
            "calls.jsonl",
            lambda text: text + line_of(text, "plain").replace("plain", "new"),
            "Call new (line 6) was added",
        ),
        ("calls.jsonl", lambda text: text + line_of(text, "plain"), "Call plain (line 6) was added"),
        ("calls.jsonl", lambda text: text.replace('"status":503', '"status":500'), "Call failed (line 1) was edited"),
        ("calls.jsonl", lambda text: text.replace('"0.0002"', '"0.2"', 1), "Call retry: cost_usd is $0.20"),
        ("calls.jsonl", lambda text: text.replace('"0.0002"', '"NaN"', 1), "Call retry (line 2) was edited"),
        ("calls.jsonl", lambda text: text.replace(":02Z", ":02"), "Call retry (line 2) was edited"),
        ("calls.jsonl", lambda text: text.replace(":503", ':"503"'), "Call failed (line 1) was edited"),
        ("calls.jsonl", lambda text: text[:-30], "Line 5 of calls.jsonl is not a call"),
        ("receipt.json", lambda text: text.replace('"0.0008"', '"0.08"', 1), "totals.spent_usd is 0.08"),
        ("receipt.json", lambda text: text.replace("not-openable", "watched-clean", 1), "surfaces[1].state is watched"),
        ("receipt.json", lambda text: text.replace('"mode"', '"refund": 9, "mode"', 1), "refund is 9"),
        ("receipt.json", lambda text: text.replace('"cap_usd": null', '"cap_usd": "1"'), "digest does not match"),
        ("receipt.json", lambda text: text.replace('"calls": 5', '"calls": "five"', 1), "totals.calls"),
        ("receipt.md", lambda text: text.replace("$0.0002", "$200"), "receipt.md does not say"),
        ("inferock-receipt-run.html", lambda text: text.replace("$0.0002", "$200"), "receipt-run.html does not say"),
    ],
)
def test_verify_names_what_changed(report, file, change, named):
    (report / file).write_text(change((report / file).read_text()))
    verified = inferock("verify", report)
    assert (verified.returncode, verified.stderr) == (1, "")
    assert named in verified.stdout


def test_a_script_that_rewrites_every_line_is_blamed_only_for_what_it_changed(report):
    def verified_after(change):
        calls = map(json.loads, (report / "calls.jsonl").read_text().splitlines())
        (report / "calls.jsonl").write_text("\n".join(json.dumps(change(call), sort_keys=True) for call in calls))
        return inferock("verify", report)

    assert verified_after(lambda call: call).returncode == 0
    edited = verified_after(lambda call: call | {"refund": 9} if call["id"] == "slow" else call)
    assert (edited.returncode, edited.stdout.count("was edited"), "Call slow" in edited.stdout) == (1, 1, True)


def test_a_reconciled_charge_survives_a_merge_with_an_earlier_report(tmp_path):
    store_calls("run", [{"id": "call"}])
    inferock("receipt", "--report", tmp_path / "before")
    # Neither the digests nor the order of the folders may decide.
    for usd in ("0.1", "0.2", "0.3"):
        with Store(Home()) as store:
            store.put([with_charge(store.call("call"), Charge(Decimal(usd), "costs.csv"))])
        inferock("receipt", "--report", tmp_path / "after")
        inferock("receipt", tmp_path / "after", tmp_path / "before", "--report", tmp_path / "merged")
        assert read(tmp_path / "merged")["totals"]["spent_usd"] == usd


def test_a_report_is_not_overwritten_by_a_part_of_itself(report):
    refused = inferock("receipt", report, "--since", "2027-01-01T12:00:04", "--report", report)
    assert (refused.returncode, read(report)["totals"]["calls"]) == (4, 5)


def test_merging_keeps_runs_apart_and_counts_no_call_twice(report, tmp_path):
    store_calls("other", [{}, {"provider": "gemini"}], started_at=at(60))
    assert inferock("receipt", "other", "--report", tmp_path / "other").returncode == 0
    shutil.copytree(report, tmp_path / "copy")
    merged = tmp_path / "merged"
    fresh = {"INFEROCK_HOME": str(tmp_path / "fresh")}
    assert (
        inferock("receipt", report, tmp_path / "copy", tmp_path / "other", "--report", merged, env=fresh).returncode
        == 0
    )
    receipt = read(merged)
    assert [part["run_id"] for part in receipt["providers"]] == ["run-openai", "other-openai", "other-gemini"]
    assert (receipt["totals"]["calls"], Decimal(receipt["totals"]["spent_usd"])) == (7, Decimal("0.0012"))
    assert inferock("verify", merged).returncode == 0


def test_an_edited_or_simulated_folder_is_not_merged(report, tmp_path):
    store_calls("demo", [{}], mode="offline")
    inferock("receipt", "demo", "--report", tmp_path / "demo")
    assert "is SIMULATED, and cannot be merged" in inferock("receipt", report, tmp_path / "demo").stderr
    (report / "calls.jsonl").write_text("")
    refused = inferock("receipt", report)
    assert (refused.returncode, "was dropped" in refused.stderr) == (4, True)


def test_a_period_covers_real_traffic_once(tmp_path):
    seen_by_both = {"started_at": at(DAY), "response_id": "r", "fingerprint": "f"}
    store_calls("proxy", [{"started_at": at(0)}, seen_by_both, {"started_at": at(2 * DAY)}])
    store_calls("watch", [seen_by_both, {"started_at": at(DAY + 5)}], mode="watch")
    store_calls("audit", [{"started_at": at(DAY)}], mode="audit")
    assert inferock("receipt", "--since", "2027-01-02", "--until", "2027-01-02", "--report", tmp_path).returncode == 0
    assert (read(tmp_path)["totals"]["calls"], len(read(tmp_path)["providers"])) == (2, 1)
    assert inferock("verify", tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["receipt"], "No run is stored"),
        (["receipt", "reprot"], "There is no folder 'reprot'"),
        (["receipt", "--since", "01/02/2027"], "Give 2027-01-31"),
        (["receipt", "--since", "1d", "--until", "2d"], "Swap them"),
        (["verify", "nowhere"], "Name a report folder"),
        (["history", "one"], "Name two runs"),
    ],
)
def test_bad_input_names_the_fix(arguments, said):
    refused = inferock(*arguments)
    assert refused.returncode == 4
    assert said in refused.stderr
    assert "Traceback" not in refused.stderr


def test_history_lists_and_compares_runs_and_follows_amendments():
    store_calls("first", [{"id": "amended"}])
    store_calls("second", [{"timing": Timing(2000)}] * 3, started_at=at(60))
    listed = inferock("history").stdout.splitlines()
    assert " ".join(listed[2].split()) == "second proxy complete openai 3 $0.0006 none found 0 s 2.0 s –"
    assert "spent $0.0002 $0.0006 +$0.0004" in " ".join(inferock("history", "first", "second").stdout.split())

    with Store(Home()) as store:
        store.put([make_call(id="amended", run_id="first", cost_usd=Decimal(5))])
    assert json.loads(inferock("history", "--json").stdout)[0]["totals"]["spent_usd"] == "5"


def resealed(report, change):
    """As another release would have written it: with a digest that holds."""
    receipt = change(read(report))
    calls = hashlib.sha256((report / "calls.jsonl").read_bytes()).hexdigest()
    old, receipt["digest"] = receipt["digest"], receipt_digest(receipt, calls)
    (report / "receipt.json").write_text(json.dumps(receipt))
    for page in receipt["pages"]:
        (report / page).write_text((report / page).read_text().replace(old, receipt["digest"]))
    return inferock("verify", report)


def as_another_release(receipt):
    del receipt["totals"]["usable_calls"]
    (section,) = receipt["providers"]
    section["surfaces"] = [row | {"reason": "In other words."} for row in reversed(section["surfaces"])]
    section["findings"][0]["examples"][0]["signal"]["trace"] = "in other words"
    return receipt | {"written_by": "pytest-inferock 9", "a_new_field": 1}


def test_other_words_fields_and_row_order_still_verify_and_merge(report, tmp_path):
    verified = resealed(report, as_another_release)
    assert (verified.returncode, "every figure follows" in verified.stdout) == (0, True), verified.stdout
    assert inferock("receipt", report, "--report", tmp_path / "again").returncode == 0
    (report / "receipt.md").write_text((report / "receipt.md").read_text().replace("not-openable", "watched-clean"))
    assert "receipt.md does not say" in inferock("verify", report).stdout


def test_under_other_rules_the_sums_are_checked_and_the_rest_is_named(report):
    def with_totals(**totals):
        return resealed(report, lambda old: old | {"rules_version": 99, "totals": old["totals"] | totals})

    verified = with_totals(time_loss_ms=1)
    assert (verified.returncode, "Left out: Its signals" in verified.stdout) == (0, True)
    assert "totals.money_loss_usd is 5" in with_totals(money_loss_usd="5").stdout


@pytest.mark.parametrize("body", [b"{broken", "text", b"", b'{"id": 1}', b"\xff\x00"])
@pytest.mark.parametrize("table", ["calls", "runs"])
def test_a_damaged_row_is_named_and_the_rest_is_read(tmp_path, table, body):
    shared = {"response_id": "r", "operation_id": "o"}
    store_calls("first", [{"id": "hurt", **shared}, shared, {}])
    store_calls("second", [{}], started_at=at(60))
    with closing(sqlite3.connect(Home().database)) as db, db:
        db.execute(f"UPDATE {table} SET body = ? WHERE id IN ('hurt', 'first')", (body,))
    named = "1 damaged call in the store (hurt)" if table == "calls" else "record of run first is damaged"

    listed = inferock("history")
    assert (listed.returncode, named in listed.stderr, "second" in listed.stdout) == (0, True, True)
    shown = inferock("receipt", "first", "second", "--report", tmp_path)
    assert (shown.returncode, named in shown.stdout, shown.stderr) == (2, True, "")
    assert (read(tmp_path)["totals"]["calls"], read(tmp_path)["totals"]["lower_bound"]) == (3 + (table == "runs"), True)
    assert inferock("verify", tmp_path).returncode == 0
