"""The published files: their schemas, and the page."""

import json
import re

from jsonschema import Draft202012Validator

from pytest_inferock.records.signal import signal
from pytest_inferock.report.report import publish
from pytest_inferock.store.store import Store
from scripts.schemas import FOLDER, schemas
from tests.support.calls import at, make_call, store_run
from tests.support.suite import Project


def test_the_published_schemas_are_current():
    for path, content in schemas().items():
        assert json.loads(path.read_bytes()) == json.loads(content), "run python scripts/schemas.py"


def test_a_report_fits_the_published_schemas(tmp_path):
    run = Project(tmp_path).offline("--providers=openrouter", "--inferock-fault=charge_mismatch,retry_amplification")
    estimate = json.loads((tmp_path / "report" / "estimate.json").read_text())
    assert run.receipt["totals"]["signals"] == 2
    for name, documents in {"receipt": [run.receipt], "call": run.calls, "estimate": [estimate]}.items():
        validator = Draft202012Validator(json.loads((FOLDER / f"{name}.schema.json").read_text()))
        for document in documents:
            validator.validate(document)


def test_the_page_stays_small_and_needs_nothing_else(tmp_path):
    faults = [signal("BILLED_EMPTY", "floor", "Nothing came.")]
    calls = [
        make_call(started_at=at(number), task=f"test_{number}", served_model=f"model-{number % 500}", signals=faults)
        for number in range(4000)
    ]
    with Store(None) as store:
        publish(store_run(store, calls), tmp_path)
    page = (tmp_path / "receipt.html").read_text()
    assert len(page) < 200_000
    assert (tmp_path / "receipt.json").stat().st_size < 200_000
    assert f"Not listed: 3,800 more calls, which lost ${3800 * 0.0002:.2f}." in page
    assert not re.search(r"<script|<link|<img|src=|href=\"[^#]|url\([^#]|@import", page)


def test_a_run_that_made_no_call_still_gets_its_page(tmp_path):
    run = Project(tmp_path).offline("--providers=gemini", "--spend-cap=0.00001")
    assert (run.code, run.receipt["totals"]["calls"]) == (2, 0)
    assert "This run is incomplete" in (tmp_path / "report" / "receipt.html").read_text()
