"""Invoices, from an empty home to a claim, and to the corrected export that withdraws it."""

import csv
import re

import pytest

from pytest_inferock.core.home import Home
from pytest_inferock.store.store import Store
from tests.support.browser import see
from tests.support.calls import store_run
from tests.support.costs import run
from tests.support.dashboard import dashboard_of, text_of
from tests.support.exports import NOON, honest, openai_costs_csv, priced_call
from tests.support.proxy import LOCAL_KEY


def doubled(_, usd):
    return 2 * usd


def reconcile(folder, name, calls, cost):
    (folder / name).write_text(openai_costs_csv(calls, cost))
    run("reconcile", folder / name, "--report", folder / f"{name}-report")


def stored(calls):
    with Store(Home()) as store:
        store_run(store, calls)
    return calls


@pytest.mark.program
def test_a_claim_can_be_read_and_downloaded_until_a_corrected_export_replaces_it(page, tmp_path):
    with dashboard_of(tmp_path) as (dashboard, _):
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto(f"{dashboard.url}/invoices#key={LOCAL_KEY}")
        see(page, f"reads the home {Home().path}")
        page.get_by_role("link", name="Costs").click()
        see(page, "No spend is recorded yet")
        see(page, f"reads the home {Home().path}")

        calls = stored([priced_call("openai", uncached=1_000_000, output=200_000) for _ in range(2)])
        reconcile(tmp_path, "first.csv", calls, doubled)
        page.get_by_role("link", name="Invoices").first.click()
        see(page, "A claim is ready to send to OpenAI")
        assert page.locator("tbody .number").all_inner_texts() == ["$8.00", "$4.00", "$4.00"]
        assert page.evaluate("document.documentElement.scrollWidth") == 390

        page.get_by_role("link", name="Read the claim").click()
        page.get_by_role("heading", name="Billing claim to OpenAI: $4.00").wait_for()
        assert page.locator("table").last.evaluate("it => it.scrollWidth <= it.clientWidth")
        page.emulate_media(media="print")
        assert page.locator("nav:visible, .button:visible").count() == 0
        page.emulate_media(media="screen")
        claim_url, files = page.url, {}
        for name in ("letter", "CSV"):
            with page.expect_download() as download:
                page.get_by_role("link", name=f"Download the {name}").click()
            files[download.value.suggested_filename] = download.value.path().read_bytes()
        assert files == {path.name: path.read_bytes() for path in (tmp_path / "first.csv-report").glob("claim-*")}
        rows = csv.DictReader(files["claim-openai.csv"].decode("utf-8-sig").splitlines())
        assert [float(row["claimed_usd"]) for row in rows] == [2, 2]

        reconcile(tmp_path, "corrected.csv", calls, honest)
        page.get_by_role("link", name="Back to Invoices").click()
        page.get_by_role("heading", name="first.csv Replaced").wait_for()
        assert page.locator("s").all_inner_texts() == ["$4.00"]
        assert page.locator("a[href^='/invoices/']").count() == 0
        page.goto(claim_url)
        see(page, "a later export replaced it")


def test_a_letter_that_was_since_credited_is_not_offered(tmp_path):
    reconcile(tmp_path, "first.csv", stored([priced_call("openai")]), doubled)
    (tmp_path / "refund.csv").write_text("start_time,amount_value,line_item\n2026-12-20,-0.02,Credit")
    run("reconcile", tmp_path / "refund.csv")
    with dashboard_of(tmp_path) as (dashboard, _):
        text = text_of(dashboard.get("/invoices"))
    assert "overcharged $0.03 after $0.02 already credited" in text
    assert "also show $0.02 of credits" in text
    assert re.search(r"\$0.030* \$0.020* credited", text)
    assert f"INFEROCK_HOME={Home().path} inferock claim --reconciliation " in text
    assert "ready to send" not in text


def test_a_lost_csv_is_said_and_a_partly_replaced_letter_is_not_offered(tmp_path):
    calls = stored([priced_call("openai", started_at=NOON.replace(day=day)) for day in (14, 15)])
    reconcile(tmp_path, "![x](y)<i>.csv", calls, doubled)
    next(tmp_path.glob("*-report/claim-openai.csv")).unlink()
    with dashboard_of(tmp_path) as (dashboard, _):
        page = dashboard.get("/invoices")
        assert "Its CSV is no longer in the report's folder" in text_of(page)
        claim = "/invoices/" + page.body.decode().split('href="/invoices/')[1].partition('"')[0]
        assert "![x](y)<i>.csv" in text_of(dashboard.get(claim))
        assert [dashboard.get(f"{claim}/claim.{kind}").status for kind in ("md", "csv")] == [200, 400]

        reconcile(tmp_path, "corrected.csv", calls[:1], honest)
        page = dashboard.get("/invoices")
        assert f"run INFEROCK_HOME={Home().path} inferock claim --reconciliation {claim.split('/')[2]}" in text_of(page)
        assert (claim.encode() in page.body, dashboard.get(f"{claim}/claim.md").status) == (False, 400)


def test_a_claim_under_a_cent_is_not_called_ready_to_send(tmp_path):
    reconcile(tmp_path, "small.csv", stored([priced_call("openai", uncached=4_000, output=100)]), doubled)
    with dashboard_of(tmp_path) as (dashboard, _):
        text = text_of(dashboard.get("/invoices"))
    assert "too small to be worth sending" in text
    assert "ready to send" not in text
    assert "Billed Due at most Excess" in text
