"""Costs, and the calls behind each of its figures. One server and one home serve the tests of the page."""

import asyncio
import html
import json
import random
import re
from datetime import timedelta
from decimal import Decimal
from itertools import pairwise
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from pytest_inferock.core.encoding import new_id
from pytest_inferock.core.errors import InputError, StoreError
from pytest_inferock.core.home import Home
from pytest_inferock.dashboard import periods
from pytest_inferock.dashboard.call_filter import CallFilter
from pytest_inferock.dashboard.cost_queries import cost_page
from pytest_inferock.dashboard.cost_view import CostView
from pytest_inferock.dashboard.counted_calls import counted_calls
from pytest_inferock.dashboard.periods import Period
from pytest_inferock.dashboard.readers import Readers
from pytest_inferock.grading.charge import with_charge
from pytest_inferock.records.asked import Asked
from pytest_inferock.records.call import Charge
from pytest_inferock.store.store import Store
from tests.support.browser import see
from tests.support.calls import at, make_call, store_run
from tests.support.costs import UNPRICED, priced, run
from tests.support.dashboard import Dashboard, text_of, words_of
from tests.support.proxy import LOCAL_KEY

DAY = 86_400
PERIOD = "since=2026-12-20&until=2026-12-31"
TEAMS = ["search", "a,b", "-", "100%2C", "<b>x", "growth", "legal", None]


def made_up_calls():
    """Each costs a whole number of dimes, so that the page's amounts are exact."""
    rng = random.Random(16)
    return [
        make_call(
            **priced({"input": 50_000 * rng.randint(1, 9), "output": 10_000}),
            run_id="proxy",
            started_at=at(-rng.randint(1, 3) * DAY + number),
            served_model=f"model-{number % 3}",
            task=f"t.py::test[{number % 35}]",
            labels={"team": team} if (team := rng.choice(TEAMS)) else {},
        )
        for number in range(70)
    ]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    home, spent = Home(tmp_path_factory.mktemp("costs") / "home"), made_up_calls()

    def extra(seconds, **fields):
        return make_call(**priced({"input": 100_000}) | {"run_id": "proxy", "started_at": at(seconds)} | fields)

    asked = {model: Asked(f"request-{model}", "reply", "fixed") for model in ("model-0", "model-1")}
    repeats = [extra(-DAY + 600 * n, asked=asked[model], served_model=model) for n in (1, 2, 3) for model in asked]
    overcharged = with_charge(extra(-DAY), Charge(Decimal("0.5")))
    # The proxy saw it just after the midnight that ends the watched test's day.
    watched = extra(-1.5 * DAY - 0.001, run_id="watch")
    copy = replace(watched, id=new_id(), run_id="proxy", started_at=at(-1.5 * DAY + 0.001))
    unknown, mocked = extra(-5 * DAY, **UNPRICED), extra(-DAY, mocked=True)
    with Store(home) as store:
        left_out = [copy, mocked, extra(0, started_at=None), extra(-40 * DAY)]
        store_run(store, [*spent, *repeats, overcharged, unknown, *left_out], id="proxy")
        store_run(store, [watched], id="watch", mode="watch")
        store_run(store, [extra(-DAY, run_id="audit")], id="audit", mode="audit")
    calls = {call.id: call for call in (*spent, *repeats, overcharged, unknown, watched)}
    with Dashboard({"INFEROCK_HOME": str(home.path)}, cwd=home.path.parent) as dashboard:
        yield SimpleNamespace(
            dashboard=dashboard, home=home, calls=calls, repeats=repeats, overcharged=overcharged, copy=copy
        )
    assert "Traceback" not in dashboard.output, dashboard.output


def links_in(markup):
    return [
        (html.unescape(url), words_of(text)) for url, text in re.findall(r'<a [^>]*href="(.*?)".*?>(.*?)</a>', markup)
    ]


def listed(site, url):
    """The ids on every page of a list."""
    markup = site.dashboard.get(url).body.decode()
    older = [link for link, text in links_in(markup) if text == "Older"]
    return re.findall(r'href="/calls/(\w+)"', markup) + (listed(site, older[0]) if older else [])


def cost_of(site, ids):
    assert len(ids) == len(set(ids))
    return sum(site.calls[call_id].cost_usd or 0 for call_id in ids)


def dollars(text):
    return Decimal(re.search(r"\$([\d.]+)", text)[1])


def rows_of(site, by):
    markup = site.dashboard.get(f"/costs?{PERIOD}&by={by}").body.decode()
    assert "<b>" not in markup
    table = re.search(r'(?s)<table id="groups".*?<tbody>(.*?)</tbody>', markup)[1]
    return [(links_in(row)[0][0], re.findall(r"<t[hd].*?>(.*)</t[hd]>", row)) for row in table.split("</tr>")[:-1]]


def test_the_rows_are_the_commands_and_each_lists_the_calls_that_it_counted(site, monkeypatch):
    monkeypatch.setenv("INFEROCK_HOME", str(site.home.path))
    command = run("costs", "--since", "2026-12-20", "--until", "2026-12-31", "--by", "team", "--format", "json")
    *rows, (everything, total) = rows_of(site, "label:team")
    for (url, cells), group in zip(rows, json.loads(command.out), strict=True):
        team, ids = group["group"]["team"], listed(site, url)
        assert (words_of(cells[0]), int(cells[2])) == (team or "(no team)", len(ids))
        assert dollars(cells[3]) == Decimal(group["spent_usd"]) == cost_of(site, ids)
        assert set(ids) == {call.id for call in site.calls.values() if call.labels.get("team") == team}
    assert sorted(listed(site, everything)) == sorted(site.calls)
    assert list(map(words_of, total[3:])) == [f"≥ ${cost_of(site, site.calls):.2f}", "≥ $0.300", "$0.800"]
    assert listed(site, links_in(total[4])[0][0]) == [site.overcharged.id]
    assert set(listed(site, links_in(total[5])[0][0])) == {call.id for call in site.repeats[2:]}


def test_the_segments_share_out_every_priced_call_and_the_last_row_holds_the_other_groups(site):
    markup = site.dashboard.get(f"/costs?{PERIOD}&by=test").body.decode()
    segments = re.findall(r'<a href="([^"]*)" tabindex="-1"><title>([^<]*)</title><rect', markup)
    seen = []
    for url, title in segments:
        seen += (ids := listed(site, html.unescape(url)))
        assert dollars(title) == cost_of(site, ids)
        assert all(f"{site.calls[call_id].started_at:%F}" in title for call_id in ids)
    assert sorted(seen) == sorted(call.id for call in site.calls.values() if call.cost_usd)

    *named, (url, cells), _ = rows_of(site, "test")
    assert (len(named), words_of(cells[0])) == (30, "(6 more)")
    ids = listed(site, url)
    assert dollars(cells[3]) == cost_of(site, ids)
    assert not {site.calls[call_id].task for call_id in ids} & {words_of(cells[0]) for _, cells in named}


def test_findings_parts_and_what_is_left_out(site):
    page = site.dashboard.get(f"/costs?{PERIOD}")
    links, said = links_in(page.body.decode()), text_of(page)
    findings = {frozenset(listed(site, url)) for url, text in links if text == "See its 2 calls"}
    assert findings == {frozenset(call.id for call in site.repeats[start::2]) for start in (2, 3)}
    output = next(url for url, text in links if text == "Output")
    assert "Output: $7.00, in 70 calls" in text_of(site.dashboard.get(output))
    for words in (
        "mystery 1 unknown unknown unknown",
        "2026-12-27: the cost of 1 call is not known",
        "not spent: 1 call , which would have cost $0.20",
        "in no period: 1 call",
        "likely refundable, not yet claimed",
        f"draft a claim: INFEROCK_HOME={site.home.path} inferock claim --since ",
        "Audits of recordings (1 in this home)",
    ):
        assert words in said
    assert "$0.00 " not in said


def test_the_plain_list_marks_the_copy_of_a_call(site):
    rows = site.dashboard.get("/calls?until=2026-12-31T01:00").body.decode().split("</tr>")
    assert [site.copy.id in row for row in rows if "Copy: another run" in row] == [True]


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/costs?since=2020-01-01&until=2020-01-31", 200, "Its calls are from 2026-11-22 to 2026-12-31"),
        ("/costs?since=0001-01-01&until=9999-12-30", 200, "Spend per day"),
        ("/costs?since=soon", 400, "Since cannot read"),
        ("/costs?since=2027-01-02&until=2027-01-01", 400, "Swap them"),
        ("/costs?by=team", 400, "as in label:team"),
        ("/calls?counted=spent", 400, "Choose one under Costs"),
        ("/calls?counted=spent&period=x..y", 400, "Since cannot read"),
    ],
)
def test_an_odd_choice_says_what_to_do(site, path, status, words):
    answer = site.dashboard.get(path)
    assert (answer.status, words in text_of(answer)) == (status, True)


@pytest.mark.parametrize(("days", "step"), [(1, "hour"), (62, "day"), (400, "week"), (800, "month"), (4000, "year")])
def test_a_chart_of_any_length_has_few_columns_that_add_up(days, step):
    calls = [make_call(started_at=at(-(n % days) * DAY), task=f"test_{n}") for n in range(0, 4000, 13)]
    with Store(Home()) as store:
        store_run(store, calls)
        found = cost_page(store, Period.typed(f"{at((1 - days) * DAY):%F}", "2027-01-01"), "test")
    chart = CostView(found.spending, "test").chart()
    heights = [segment.height for column in chart.columns for segment in column.segments]
    assert (chart.step, len(chart.legend)) == (step, 6)
    assert len(chart.columns) <= 62
    assert 3 <= sum(bool(column.label) for column in chart.columns) <= 5
    assert sum(heights) * float(dollars(chart.ticks[0])) == pytest.approx(len(calls) * 0.0002)


def test_a_period_past_the_limit_is_narrowed_to_whole_days_and_a_link_lists_no_later_call(monkeypatch):
    monkeypatch.setattr(periods, "MOST_CALLS", 25)
    with Store(Home()) as store:
        for name in "ab":
            store_run(store, [make_call(run_id=name, started_at=at(n // 5 * DAY + n)) for n in range(20)], id=name)
        found = cost_page(store, Period.typed("1970-01-01", ""), "model")
        assert (str(found.period), found.spending.total.calls) == ("2027-01-03 to now", 20)

        store.put([make_call(run_id="a", started_at=at(3 * DAY + 19) + timedelta(milliseconds=1))])
        period = "..".join(found.spending.counted.bounds)
        assert counted_calls(store, CallFilter(counted="spent", period=period)).total.calls == 20
        with pytest.raises(InputError, match="over 25 calls"):
            counted_calls(store, CallFilter(counted="spent", period="1970-01-01.."))


def test_slow_queries_take_turns_are_shared_and_do_not_pile_up():
    readers, steps = Readers(Home()), []

    async def slow(_, number):
        steps.append(number)
        await asyncio.sleep(0)
        steps.append(number)
        return number

    async def ask():
        first = asyncio.create_task(readers.in_turn(len, 0))
        while not steps:
            await asyncio.sleep(0)
        return await asyncio.gather(
            first, *(readers.in_turn(len, n) for n in (1, 2, 3, 4, 5, 5)), return_exceptions=True
        )

    readers.slow = slow
    answers = [None if isinstance(answer, StoreError) else answer for answer in asyncio.run(ask())]
    assert answers == [0, None, None, 3, 4, 5, 5]
    assert steps == [0, 0, 3, 3, 4, 4, 5, 5]


@pytest.mark.program
def test_on_a_phone_a_split_and_a_bar_lead_to_a_call(page, site):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{site.dashboard.url}/costs?{PERIOD}#key={LOCAL_KEY}")
    page.get_by_role("link", name="Label: team").click()
    see(page, "Spend per day, by team")

    def boxes(selector):
        return page.locator(selector).evaluate_all("all => all.map(each => each.getBoundingClientRect().toJSON())")

    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert all(box["right"] <= 390 for box in boxes("nav a, #groups .number"))
    assert len({box["top"] for box in boxes("nav a")}) == 1
    assert page.locator("#groups .total .number a").first.evaluate("total => total.getClientRects().length") == 1
    labels = boxes(".foot text")
    assert all(left["right"] < right["left"] for left, right in pairwise(labels))
    marks = page.locator("[id^=series-]").evaluate_all("all => all.map(pattern => pattern.innerHTML)")
    assert len(set(marks)) == page.locator(".legend a").count() == 6

    bar = page.locator(".stacked a:has(rect)").first
    amount, calls = re.search(r": (\$\S+), (\d+) call", bar.locator("title").text_content()).groups()
    bar.click()
    see(page, f"Spent: {amount}, in {calls} call")
    assert page.locator("tr.linked").count() == int(calls)
    page.locator("tr.linked a").first.click()
    page.wait_for_url(re.compile("/calls/"))
