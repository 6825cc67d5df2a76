import json
import re
from urllib.parse import urlsplit

import pytest

from tests.support.browser import see
from tests.support.dashboard import dashboard_of
from tests.support.provider import reply
from tests.support.proxy import LOCAL_KEY, chat
from tests.support.suite import Project

pytestmark = pytest.mark.program

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def to_the_estimate(page, dashboard):
    page.goto(f"{dashboard.url}/#key={LOCAL_KEY}")
    page.get_by_role("link", name="Run test").click()
    page.get_by_role("button", name="See the estimate").click()
    see(page, "Step 2 of 2")


def consent(page):
    page.get_by_role("button", name="Spend up to").click()


def test_from_estimate_through_consent_to_a_receipt(page, tmp_path):
    with dashboard_of(tmp_path, "openai", "gemini") as (dashboard, provider):
        to_the_estimate(page, dashboard)
        assert LOCAL_KEY not in page.url
        assert provider.requests == []
        page.get_by_role("button", name="Spend up to").dblclick()
        see(page, "12/13 watched")
        with page.expect_download() as download:
            page.get_by_role("link", name="receipt.json").click()
        receipt = json.loads(download.value.path().read_text())
        assert (receipt["status"], receipt["totals"]["calls"]) == ("complete", len(provider.calls))
        assert len(provider.calls) == sum(part["planned_calls"] for part in receipt["providers"])

        page.get_by_role("link", name="Runs").click()
        see(page, "Gemini: gemini-")
        page.go_back()
        see(page, "12/13 watched")


def test_a_cancel_and_a_stale_hash_make_no_call(page, tmp_path):
    with dashboard_of(tmp_path, "openai") as (dashboard, provider):
        to_the_estimate(page, dashboard)
        page.get_by_role("link", name="Cancel").click()
        page.get_by_role("button", name="See the estimate").click()
        see(page, "Step 2 of 2")
        (tmp_path / "pyproject.toml").write_text("[tool.inferock.prices]\ngpt-6-luna = { input = 9, output = 9 }")
        consent(page)
        see(page, "this is not the estimate that you saw")
        see(page, "openai rates:")
    assert provider.requests == []


def test_only_a_click_of_its_own_spends(page, tmp_path):
    with dashboard_of(tmp_path, "openai") as (dashboard, provider):
        posts = []
        page.on("request", lambda sent: sent.method == "POST" and posts.append(urlsplit(sent.url).path))
        to_the_estimate(page, dashboard)
        # The estimate came between the two halves of a double click, and its button is under the pointer.
        page.get_by_role("button", name="Spend up to").hover()
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        page.get_by_role("link", name="Cancel").click()
        page.get_by_role("button", name="See the estimate").focus()
        page.keyboard.down("Enter")
        see(page, "Step 2 of 2")
        page.keyboard.down("Enter")
        page.keyboard.up("Enter")
        page.go_back()
        see(page, "Step 1 of 2")
        page.go_forward()
        see(page, "Step 2 of 2")
    assert (posts, provider.requests) == (["/test/estimate"] * 2, [])


def test_a_run_whose_provider_hangs_says_so_and_can_be_aborted(page, tmp_path):
    def hang_later(request):
        return request.with_faults("hang") if (request.number or 0) >= 10 else None

    with dashboard_of(tmp_path, "gemini", script=hang_later) as (dashboard, provider):
        to_the_estimate(page, dashboard)
        consent(page)
        see(page, "10 of 70 calls")
        see(page, re.compile(r"^\d+:\d\d elapsed · 4 calls in flight"))
        see(page, re.compile(r"No reply for \d+ s. A call is given up after 10.0 min"))
        assert page.get_by_text("0:00 elapsed").count() == 0
        page.get_by_role("button", name="Abort").click()
        see(page, "The run was aborted from the dashboard")
    assert len(provider.calls) <= 14


def test_markup_in_a_model_name_or_an_excerpt_is_shown_as_text(page, tmp_path):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": MARKUP}}
    usage = {"prompt_tokens": 20, "completion_tokens": 15, "total_tokens": 35}
    answer = reply(200, {"id": "chatcmpl-9x8Y7w6V5u", "model": MARKUP, "choices": [choice], "usage": usage})
    (tmp_path / "pyproject.toml").write_text("[tool.inferock]\nexcerpts = true\n")
    with dashboard_of(tmp_path, "openai", script=lambda _: answer) as (dashboard, _):
        page.goto(dashboard.url)
        page.get_by_label("Local key").fill("wrong")
        page.keyboard.press("Enter")
        see(page, "That is not this proxy's local key")
        page.get_by_label("Local key").fill(LOCAL_KEY)
        page.keyboard.press("Enter")
        see(page, "No call yet")
        dashboard.send(body=chat(response_format={"type": "json_object"}))
        see(page, MARKUP)
        assert page.locator("img, b").count() == 0
        page.get_by_role("link", name="Full receipt").click()
        with page.expect_download() as download:
            page.get_by_role("link", name="receipt.html").click()
        assert download.value.suggested_filename == f"inferock-receipt-{dashboard.stored()[0].run_id}.html"
        download.value.save_as(tmp_path / "receipt.html")
        for address in (page.url, (tmp_path / "receipt.html").as_uri()):
            page.goto(address)
            page.get_by_role("link", name="See the call below").first.click()
            page.locator("#calls-1").get_by_text(f"'{MARKUP}'").wait_for()
            assert page.locator("img, b").count() == 0


def test_the_receipt_works_by_keyboard_at_phone_width_in_the_dark(page, tmp_path):
    Project(tmp_path).offline("--inferock-fault=broken_output,latency_billed")
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    page.goto((tmp_path / "report" / "receipt.html").as_uri())
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.url.endswith("#calls-1")
    assert page.get_by_text("the call's cost of").first.is_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(15, 18, 23)"
