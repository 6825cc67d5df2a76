"""The receipt as someone who was sent it reads it: on a screen, on a phone and on paper."""

import io
import shutil
from decimal import Decimal

import pytest

from pytest_inferock.records.reason import reason
from tests.support.calls import make_call
from tests.support.dashboard import dashboard_of
from tests.support.proxy import LOCAL_KEY, chat
from tests.support.receipts import RUN, report_of, troubled_calls

pytestmark = pytest.mark.program

RED = "rgb(179, 38, 30)"
# The text of each amount that a reader would have to scroll sideways to see.
OFF_SCREEN = """cells => cells.filter(cell => {
    const box = cell.getBoundingClientRect();
    return box.left < 0 || box.right > innerWidth || cell.scrollWidth > cell.clientWidth + 1;
}).map(cell => cell.textContent)"""


@pytest.fixture(scope="module")
def sent(tmp_path_factory):
    """The copy for sending, away from its folder."""
    cut = reason("problem.cut", provider="OpenAI", calls=1)
    folder = report_of(troubled_calls(), tmp_path_factory.mktemp("report"), mode="watch", problems=[cut]).folder
    (copy,) = folder.glob(f"*{RUN}*")
    return folder.joinpath(shutil.copy(copy, tmp_path_factory.mktemp("inbox")))


@pytest.fixture
def page(browser, sent):
    with browser.new_page() as page:
        page.goto(sent.as_uri())
        yield page


def figure(page, name):
    return page.locator(".figures > div").filter(has=page.get_by_text(name, exact=True))


def test_the_dearest_finding_comes_first_with_why_and_how_to_claim(page):
    first = page.locator("#findings article").first
    for words in ("Overbilled output tokens", "$0.98", "98% of the money loss", "The provider's", f"claim {RUN}"):
        assert words in first.inner_text()
    assert "Only the overcharge counts as lost (a “delta”)" in first.inner_text()
    run_again = page.locator(".notice", has_text="Run again")
    assert first.bounding_box()["y"] < run_again.bounding_box()["y"]
    assert first.locator(".amount strong").evaluate("it => getComputedStyle(it).color") == RED
    assert run_again.evaluate("it => getComputedStyle(it).borderLeftColor") != RED


def test_the_headline_promises_no_credit(page):
    said = figure(page, "Money loss").inner_text()
    assert said.index("$0.98 likely refundable, not yet claimed") < said.index("provider-recognized")
    assert "No credit has been agreed" in said


@pytest.mark.parametrize("paper", ["A4", "Letter", "A5"])
def test_paper_has_every_call_that_lost_money_and_no_stranded_heading(page, paper):
    from pypdf import PdfReader

    def squeezed(text):
        return "".join(text.split())

    headings = tuple(map(squeezed, page.locator("h2, h2 + p, h3, thead").all_inner_texts()))
    sheets = [squeezed(sheet.extract_text()) for sheet in PdfReader(io.BytesIO(page.pdf(format=paper))).pages]
    printed = "".join(sheets)
    assert all(f"req_{number:032}" in printed and f"over-{number:04}" in printed for number in range(49))
    assert printed.count(squeezed("= 2,000 tokens × $10/M (made up) = $0.02")) == 49
    assert squeezed("$0.02 = 20,000 input × $1/M") in printed
    assert squeezed("up to the 200 largest") in printed
    assert squeezed("compared with the requested model") in printed, "a row of the grid is closed"
    for number, sheet in enumerate(sheets, 1):
        folio = f"Page{number}of{len(sheets)}"
        assert folio in sheet
        assert not sheet.replace(folio, "").endswith(headings)


def test_the_page_stands_alone(page, sent):
    assert sent.name == f"inferock-receipt-{RUN}.html"
    assert f"{RUN} Date 2027-01-01 12:00 UTC" in " ".join(page.locator(".masthead").inner_text().split())
    assert page.locator("#calls tbody tr:visible").count() == 49 + 1 + 1
    assert "calls.jsonl" not in page.locator("body").inner_text()


def test_amounts_are_on_screen_on_a_phone(page, tmp_path):
    def check(words):
        page.get_by_text(words).first.wait_for()
        amounts = page.locator(".number:visible, .figure, .amount")
        assert "$" in "".join(amounts.all_inner_texts())
        assert amounts.evaluate_all(OFF_SCREEN) == []
        assert page.evaluate("document.documentElement.scrollWidth") == 390

    page.set_viewport_size({"width": 390, "height": 800})
    check("Cost by test")
    with dashboard_of(tmp_path, "openai", "gemini") as (dashboard, _):
        dashboard.send(body=chat())
        page.goto(f"{dashboard.url}/#key={LOCAL_KEY}")
        page.locator("td.number").first.wait_for()
        check("Recent calls")
        page.goto(f"{dashboard.url}/runs")
        check("Money loss")
        page.get_by_role("link", name="Run test").click()
        page.get_by_role("button", name="See the estimate").click()
        check("Step 2 of 2")


def test_the_possible_bill_of_an_aborted_run_is_beside_the_spend(page, tmp_path):
    unsettled = {"outcome": "pending", "usage": None, "price": None, "cost_usd": None, "checks": ()}
    in_flight = [make_call(reserved_usd=Decimal("0.0007"), **unsettled) for _ in range(4)]
    report_of([make_call(), *in_flight], tmp_path, problems=[reason("problem.aborted")])
    page.goto((tmp_path / "receipt.html").as_uri())
    said = figure(page, "Spent").inner_text()
    assert "≥ $0.0002" in said
    assert "Possible bill $0.003: the $0.0002 spent, plus up to $0.0028 for calls" in said


def test_a_cache_that_works_is_good_news(page):
    said = figure(page, "Invoice-check exposure").inner_text()
    assert all(words in said for words in ("$0.09", "Not a loss", "Good news", "Verify your invoice"))
    assert "AT_RISK" not in page.content()
    assert "watched-clean" in page.locator("#cache_integrity summary").inner_text()


def test_a_long_label_name_leaves_the_amounts_on_screen(page, tmp_path):
    report_of([make_call(labels={"customer_success_and_revenue_operations": "a"}, cost_usd=Decimal(250_000))], tmp_path)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((tmp_path / "receipt.html").as_uri())
    assert page.locator(".number:visible").evaluate_all(OFF_SCREEN) == []
