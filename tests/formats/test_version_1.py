"""What release 0.1.0 stored must open, whole, in every later one. Never regenerate v1/: add a folder instead.

Its calls, invoice and drift baseline are SIMULATED. Its token baseline was recorded on llama.cpp.
"""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from pytest_inferock.core.home import Home
from pytest_inferock.core.settings import Settings
from pytest_inferock.reconcile.model import stored_reconciliations
from pytest_inferock.reconcile.results import stored_letter
from pytest_inferock.records.run import Planned, Run
from pytest_inferock.report.upgrades import upgraded
from pytest_inferock.store.store import Store
from pytest_inferock.suite.baseline import load_baseline
from pytest_inferock.suite.drift import load_drift_baseline
from tests.support.calls import make_call, store_run
from tests.support.cli import inferock

SAMPLES = Path(__file__).parent / "v1"
RECEIPT = json.loads((SAMPLES / "report" / "receipt.json").read_bytes())


def calls_in(folder):
    return [json.loads(line) for line in (folder / "calls.jsonl").read_bytes().splitlines()]


def figures(call):
    """Derived signals are worded by the release that finds them."""
    kept = ("code", "booking", "money_loss_usd", "time_loss_ms")
    return call | {"signals": [{key: s[key] for key in kept} if s["derived"] else s for s in call["signals"]]}


@pytest.fixture
def report(tmp_path):
    return shutil.copytree(SAMPLES / "report", tmp_path / "report")


def test_the_store_gives_the_same_calls_and_figures(tmp_path):
    home = Home()
    home.create()
    home.database.write_bytes(gzip.decompress((SAMPLES / "inferock.db.gz").read_bytes()))
    assert inferock("receipt", "--report", tmp_path).returncode == 0
    assert json.loads((tmp_path / "receipt.json").read_bytes())["totals"].items() >= RECEIPT["totals"].items()
    assert list(map(figures, calls_in(tmp_path))) == list(map(figures, calls_in(SAMPLES / "report")))
    assert [run["totals"]["money_loss_usd"] for run in json.loads(inferock("history", "--json").stdout)] == [
        "0.06",
        "0.000242",
    ]
    with Store(home) as store:
        assert [str(result.totals.overcharged_usd) for result in stored_reconciliations(store)] == ["0.06"]
        (result,) = stored_reconciliations(store)
        assert "to credit **$0.06**" in stored_letter(store, result, result.lines[0].provider)


def test_problems_and_notes_keep_their_words():
    said = {"problems": ['The "cap" of $1 {was} reached.', "Stopped."], "notes": ["[1] café"]}
    old = RECEIPT["runs"][0] | said
    home = Home()
    home.create()
    home.database.write_bytes(gzip.decompress((SAMPLES / "inferock.db.gz").read_bytes()))
    with closing(sqlite3.connect(home.database)) as db, db:
        db.execute("UPDATE runs SET body = ? WHERE id = ?", (json.dumps(old).encode(), old["id"]))
    with Store(home) as store:
        stored = store.run(old["id"])
    assert stored == msgspec.convert(upgraded(RECEIPT | {"runs": [old]})["runs"][0], Run)
    assert {"problems": list(map(str, stored.problems)), "notes": list(map(str, stored.notes))} == said
    assert [each.code for each in stored.problems + stored.notes] == ["problem.text", "problem.text", "note.text"]


@pytest.mark.parametrize("folder", ["report", "report-with-a-half-to-round"])
def test_the_report_still_verifies(folder):
    verified = inferock("verify", SAMPLES / folder)
    assert verified.returncode == 0, verified.stdout
    assert "Left out: Its signals, rows and time loss were not derived again" in verified.stdout


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("receipt.md", "money loss $0.000242", "money loss $0.00", "receipt.md does not say"),
        ("receipt.html", "$0.000242", "$242.00", "receipt.html does not say"),
        ("receipt.json", '"0.000242"', '"242"', "totals.money_loss_usd is 242"),
        ("calls.jsonl", '"status":200', '"status":201', "was edited"),
    ],
)
def test_an_edit_is_still_found(report, file, old, new, named):
    (report / file).write_text((report / file).read_text().replace(old, new, 1))
    verified = inferock("verify", report)
    assert (verified.returncode, named in verified.stdout) == (1, True), verified.stdout


def test_the_report_merges_with_a_current_one(report, tmp_path):
    with Store(Home()) as store:
        store_run(store, [make_call()])
    assert inferock("receipt", "--report", tmp_path / "new").returncode == 0
    merged = inferock("receipt", report, tmp_path / "new", "--report", tmp_path / "merged")
    assert (merged.returncode, "was graded under version 1 of the rules" in merged.stdout) == (0, True)
    assert len(calls_in(tmp_path / "merged")) == RECEIPT["totals"]["calls"] + 1
    assert "every figure follows" in inferock("verify", tmp_path / "merged").stdout


def test_the_baselines_are_still_found_and_read():
    settings = Settings(baselines=str(SAMPLES / "baselines"))
    planned = msgspec.convert(RECEIPT["runs"][0]["suite"]["planned"][0], Planned)
    assert load_drift_baseline(settings, planned) == (RECEIPT["providers"][0]["battery"]["results"],)
    baseline = load_baseline(settings, "anthropic", "smollm2-135m-instruct", None)
    assert "shipped" not in baseline.provenance
    assert sum(usage.input for usage in baseline.tasks.values()) == 27_512
