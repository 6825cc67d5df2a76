"""Runs, Costs, the receipt and the terminal say the same of a run, and drop none of its warnings."""

import re
from decimal import Decimal

import pytest

from pytest_inferock.core.home import Home
from pytest_inferock.dashboard.queries import history
from pytest_inferock.dashboard.trends import trends
from pytest_inferock.records.signal import signal
from pytest_inferock.store.store import Store
from tests.support.calls import at, make_call, store_run
from tests.support.costs import UNPRICED, run
from tests.support.dashboard import Dashboard, text_of, words_of

BROKEN = {"signals": [signal("BROKEN_OUTPUT", "floor", "")]}
DOUBTFUL = {"signals": [signal("BILLED_EMPTY", "possible", "")]}
GIVEN_UP = {"outcome": "abandoned", "cost_usd": None, "price": None, "usage": None, "checks": (), "timing": None}
GIVEN_UP["reserved_usd"] = Decimal("0.5")
# Each run's calls, its money loss, and what must stand beside its figures. A call costs $0.25.
RUNS = {
    "clean": ([{}], "none found", ""),
    "aborted": ([GIVEN_UP], "not checked", "Possible bill $0.50"),
    "doubtful": ([DOUBTFUL], "none proven", "Possible loss $0.25"),
    "unpriced": ([BROKEN | UNPRICED], "unknown", ""),
    "partly": ([BROKEN, BROKEN | UNPRICED, GIVEN_UP], "≥ $0.25", "Possible bill $0.75"),
    "mostly": ([{}, BROKEN | UNPRICED], "none found, part unknown", ""),
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("figures") / "my home")
    with Store(home) as store:
        for day, (name, (calls, _, _)) in enumerate(RUNS.items()):
            usual = {"run_id": name, "started_at": at(-day * 86_400), "cost_usd": Decimal("0.25")}
            made = [make_call(**usual | {"id": f"{name}{n}"} | fields) for n, fields in enumerate(calls)]
            store_run(store, made, id=name)
    with Dashboard({"INFEROCK_HOME": str(home.path)}, cwd=home.path.parent) as dashboard:
        yield dashboard, home


def costs_of(name):
    day = f"{at(-list(RUNS).index(name) * 86_400):%F}"
    return f"/costs?since={day}&until={day}"


@pytest.mark.parametrize("name", RUNS)
def test_a_money_loss_and_its_warnings_read_the_same_everywhere(site, name, monkeypatch):
    (dashboard, home), (_, loss, warning) = site, RUNS[name]
    monkeypatch.setenv("INFEROCK_HOME", str(home.path))
    (row,) = (row for row in dashboard.get("/runs").body.decode().split("<tr") if f'"/runs/{name}"' in row)
    assert words_of(re.findall(r"<td.*?>(.*)</td>", row)[-2]).startswith(loss)
    assert warning in words_of(row)
    for page in (text_of(dashboard.get(path)) for path in (f"/runs/{name}", costs_of(name))):
        assert f"Money loss {loss} " in page
        assert warning in page
    assert loss in next(line for line in run("history").lines if line.startswith(name))
    table = run("costs", name, "--by", "provider")
    assert loss in next(line for line in table.lines if line.startswith("total"))
    assert warning in table.out


def test_spend_that_was_not_checked_for_waste_is_not_called_clean(site, monkeypatch):
    """A suite's calls, like these, keep no hash of their prompts."""
    monkeypatch.setenv("INFEROCK_HOME", str(site[1].path))
    assert "Avoidable spend not checked" in text_of(site[0].get(costs_of("clean")))
    assert run("costs", "clean").lines[-1].endswith("none found not checked")


def test_a_comparison_shows_no_unknown_cost_as_a_saving(site, monkeypatch):
    monkeypatch.setenv("INFEROCK_HOME", str(site[1].path))
    assert {"spent $0.25 unknown", "money loss none found unknown"} <= set(run("history", "clean", "unpriced").lines)


def test_calls_of_unknown_cost_are_counted_alike(site):
    for path in ("/runs/partly", costs_of("partly")):
        assert re.search("3 calls. 2 had no known cost.*add model price", text_of(site[0].get(path)))


def test_a_pages_commands_name_the_home_and_a_files_do_not(site):
    dashboard, home = site
    for path in ("/runs/partly", "/calls/partly0"):
        said = text_of(dashboard.get(path))
        assert f"INFEROCK_HOME='{home.path}' inferock claim partly" in said
        assert not re.search("(?<!' )inferock (claim|costs)", said)
    for name in ("receipt.html", "receipt.md"):
        written = dashboard.get(f"/runs/partly/{name}").body.decode()
        assert "inferock claim partly" in written
        assert home.path.parent.name not in written


def test_a_trend_does_not_pass_off_an_older_figure_as_the_latest():
    with Store(Home()) as store:
        store_run(store, [make_call(run_id="a")], id="a")
        store_run(store, [make_call(run_id="b"), make_call(run_id="b", **GIVEN_UP)], id="b", started_at=at(60))
        (series,) = trends(history(store, Home()))
    assert [trend.latest for trend in series.trends] == ["unknown", "800 ms"]
