"""The pages as a new user meets them. One server and one home serve every test that does not stop it."""

import os
import re
import subprocess
import sys
from decimal import Decimal
from types import SimpleNamespace

import pytest

from pytest_inferock.core.home import Home
from pytest_inferock.records.call import Score
from pytest_inferock.records.reason import reason
from pytest_inferock.records.run import Planned, SuiteRun
from pytest_inferock.store.store import Store
from scripts import node_clients
from tests.support.browser import see
from tests.support.calls import at, make_call, store_run
from tests.support.dashboard import Dashboard
from tests.support.provider import KEYS, LoopbackProvider
from tests.support.proxy import LOCAL_KEY, chat, confined

pytestmark = pytest.mark.program

OWN_PROVIDER = """
[tool.inferock.providers.acme]
base_url = "{url}"
key_variable = "ACME_API_KEY"
wire = "openai_responses"
model = "gpt-6-luna"
"""
BARE_CLIENT = "import openai; openai.OpenAI().chat.completions.create(model='{}', messages=[], max_tokens=200)"


def misbehave(request):
    if b"Fail" in request.body:
        return request.error("bad_key")
    return request.with_faults("BROKEN_OUTPUT") if b"Break" in request.body else None


def store_suite_run(store, day, model, usd, answered=50, problems=()):
    """A battery with every answer right, at `usd` a call."""
    fields = {"run_id": f"day-{day}", "requested_model": model, "served_model": model, "started_at": at(day * 86_400)}
    calls = [make_call(**fields, cost_usd=Decimal(usd), score=Score(item, True)) for item in range(answered)]
    planned = [Planned(provider="openai", model=model, calls=50)]
    suite = SuiteRun(version="v1", manifest_hash="m", estimate_hash="e", baseline="b", planned=planned)
    began = fields["started_at"]
    store_run(store, calls, id=f"day-{day}", mode="live", started_at=began, suite=suite, problems=list(problems))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with Store(Home(folder / "home")) as store:
        store_run(store, [], id="idle-server", started_at=at(-9 * 86_400))
        store_suite_run(store, -8, "small", "0.001")
        store_suite_run(store, -7, "small", "0.0011")
        store_suite_run(store, -6, "small", "0.001", answered=15, problems=[reason("problem.aborted")])
        store_suite_run(store, -5, "large", "0.032")
    with LoopbackProvider(script=misbehave) as provider:
        settings = OWN_PROVIDER.format(url=provider.base_url("openai"))
        (folder / "pyproject.toml").write_text(settings)
        keys = provider.env() | {"ACME_API_KEY": KEYS["openai"]}
        with Dashboard(keys | {"INFEROCK_HOME": str(folder / "home")}, cwd=folder) as dashboard:
            dashboard.send(body=chat("Fail"))
            dashboard.send(body=chat("Break", response_format={"type": "json_object"}))
            for _ in range(60):
                dashboard.send()
            yield SimpleNamespace(dashboard=dashboard, provider=provider, folder=folder, keys=keys, settings=settings)
        assert "Traceback" not in dashboard.output, dashboard.output


def visit(page, site, path):
    page.goto(f"{site.dashboard.url}{path}#key={LOCAL_KEY}")
    page.get_by_role("navigation").wait_for()


def press(page, name):
    page.get_by_role("button", name=name).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def shell(site, script, tmp_path, env=None):
    """A new terminal, with the SDKs installed and none of the server's variables."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # noqa: PTH120
    environ = os.environ | confined(site.provider, tmp_path) | {"PATH": path} | (env or {})
    done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environ, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, (script, done.stderr)
    return done.stdout


def test_every_connect_snippet_works_exactly_as_shown(page, site, tmp_path):
    node_clients.install()
    (tmp_path / "node_modules").symlink_to(node_clients.MODULES)
    upstreams = ["openai", "anthropic", "gemini", "openrouter", "openai"]
    visit(page, site, "/connect")
    see(page, "local key")
    for language, file, program in [("Python", "a.py", "python"), ("Node", "a.mjs", "node"), ("Shell", "a.sh", "sh")]:
        follow(page, language)
        page.locator(".tabs [aria-current]", has_text=language).wait_for()
        shown = page.locator("#snippets pre").all_inner_texts()
        for snippet, upstream in zip(shown, upstreams, strict=True):
            (tmp_path / file).write_text(snippet)
            before = len(site.provider.calls)
            printed = shell(site, f"{program} {file}", tmp_path)
            assert [(call.provider, call.key) for call in site.provider.calls[before:]] == [(upstream, KEYS[upstream])]
            assert printed.strip() not in ("", "None", "undefined")
            assert '"error": {' not in printed.replace('":{', '": {')

    # The shell's variables are those that the SDK reads.
    shell(site, f'{shown[3]}\npython -c "{BARE_CLIENT.format("openai/gpt-6-luna")}"', tmp_path)
    assert [call.provider for call in site.provider.calls[-2:]] == ["openrouter"] * 2


def test_a_failed_or_flagged_call_opens_from_live(page, site):
    visit(page, site, "/")
    follow(page, "See the failed and flagged calls")
    page.get_by_role("row").filter(has_text="Failed (HTTP 401)").click()
    see(page, "Check the key")
    with Store(Home(site.folder / "home")) as store:
        calls = list(store.select(run for run in store.runs() if run.state == "running").calls())
    see(page, next(call for call in calls if call.failure).id)

    page.go_back()
    follow(page, "Flagged")
    page.get_by_role("row").filter(has_text="Failed (HTTP 401)").wait_for(state="detached")
    page.get_by_role("row").last.click()
    broken = next(call for call in calls if call.signals)
    for words in (broken.response_id, broken.signals[0].evidence, "Next step", f"{broken.usage.output} output × $"):
        see(page, words)

    follow(page, "This run's calls")
    follow(page, "Older")
    see(page, "Failed (HTTP 401)")
    page.reload()
    see(page, "Failed (HTTP 401)")
    page.get_by_text("Filter").click()
    page.get_by_label("Provider").fill("nobody")
    press(page, "Apply")
    see(page, "No call matches")
    assert "provider=nobody" in page.url


def test_traffic_from_inferock_run_is_linked_from_live(page, site, tmp_path):
    visit(page, site, "/connect")
    advised = page.locator("#unchanged pre").inner_text()
    follow(page, "Live")
    see(page, "Recent calls")
    shell(site, f'{advised} python -c "{BARE_CLIENT.format("gpt-6-luna")}"', tmp_path, site.keys)
    follow(page, "1 call")
    page.get_by_role("heading", name="Calls", exact=True).wait_for()
    assert page.locator("tbody tr").count() == 1


def test_an_open_tab_follows_a_restart(page, site, tmp_path):
    with Dashboard(site.keys, cwd=tmp_path) as first:
        first.send()
        page.goto(f"{first.url}/#key={LOCAL_KEY}")
        see(page, "Recent calls")
        old = page.get_by_role("link", name="Full receipt").get_attribute("href")
    see(page, "cannot reach")
    with Dashboard(site.keys, "--port", first.url.rpartition(":")[2], cwd=tmp_path):
        page.locator(f"#others a[href='{old}']").wait_for()
        assert page.get_by_role("link", name="Full receipt").get_attribute("href") != old
        assert page.get_by_text("cannot reach").is_hidden()


def test_a_simulated_run_is_listed_and_marked_and_in_no_trend(page, site):
    visit(page, site, "/runs")
    trends = page.locator("#trends article", has_text="Suite,").all_inner_texts()
    follow(page, "Run test")
    press(page, "Try the SIMULATED run")
    press(page, "Start the SIMULATED run")
    see(page, "See its calls")
    follow(page, "Runs")
    row = page.get_by_role("row").filter(has_text="SIMULATED")
    row.wait_for()
    assert page.locator("#trends article", has_text="Suite,").all_inner_texts() == trends
    assert "SIMULATED" not in page.locator("#trends").inner_text()
    assert page.locator("a[href='/runs/idle-server']").count() == 0

    row.get_by_role("link", name=re.compile("calls")).click()
    see(page, "No provider was called")
    page.get_by_role("row").last.click()
    see(page, "What happened")
    see(page, "No provider was called")


def test_trends_compare_like_with_like(page, site):
    visit(page, site, "/runs")
    small, large = (
        " ".join(page.locator("#trends article", has_text=f"OpenAI: {model}").inner_text().split())
        for model in ("small", "large")
    )
    assert "Suite, 2 runs" in small
    assert f"${50 * Decimal('0.0011'):.3f} Up 10.0% from ${50 * Decimal('0.001'):.2f} in the run before" in small
    assert "$0.06 $0.03 $0.00" in small
    assert "Right answers, of 50 50 The same as in the run before" in small
    assert "The model changed from small to large" in large
    assert "$1.60 No earlier run to compare with" in large
    see(page, "Left out as incomplete: 1 suite run")


def test_the_estimate_keeps_my_choices_and_says_first_that_a_cap_is_too_small(page, site):
    visit(page, site, "/test")
    page.get_by_role("checkbox", name="Anthropic").uncheck()
    page.get_by_role("checkbox", name="acme").uncheck()
    page.get_by_label("Spend cap").fill("0.0001")
    press(page, "See the estimate")
    see(page, "Step 2 of 2")
    page.reload()
    see(page, "Step 2 of 2")
    said = page.locator("main .notice, main .lead").first.inner_text()
    enough = re.search(r"(?s)cannot finish under a cap of \$0.0001.*A cap of (\S+) covers every call", said)[1]
    assert "complete suite" not in page.locator("main").inner_text()

    follow(page, "Cancel")
    assert page.get_by_label("Spend cap").input_value() == "0.0001"
    assert [page.get_by_role("checkbox", name=name).is_checked() for name in ("OpenAI", "Anthropic")] == [True, False]
    page.go_back()
    follow(page, f"See the estimate with a cap of {enough}")
    see(page, f"The complete suite on OpenAI, Gemini and OpenRouter will cost at most {enough}")


def test_assumptions_confirm_each_save_keep_a_typing_slip_and_freeze_only_what_was_edited(page, site):
    visit(page, site, "/assumptions")
    rate, batch = page.get_by_label("Value of an hour"), page.get_by_label("Batch", exact=True)
    rate.fill("92,50")
    batch.fill("0500")
    press(page, "Save")
    see(page, "Value of an hour must be a number from 0 up, with no comma")
    see(page, "Batch must be a number from 0 up, with no comma and no leading zero")
    assert (rate.input_value(), batch.input_value()) == ("92,50", "0500")

    batch.fill("3600000")
    for value in ("92.50", "120"):
        rate.fill(value)
        assert page.get_by_text("Saved at").is_hidden()
        press(page, "Save")
        see(page, f"Value of an hour is now {value}.")
    (site.folder / "pyproject.toml").write_text(f"{site.settings}[tool.inferock.thresholds]\nbatch_ms = 77\n")
    press(page, "Save")
    see(page, "Nothing had changed")
    page.reload()
    assert (rate.input_value(), batch.input_value(), page.get_by_text("Saved at").count()) == ("120", "77", 0)
    press(page, "Undo my edits")
    see(page, "Value of an hour is now 92.")


@pytest.mark.parametrize("key", ["wrong", f"{LOCAL_KEY}…", "%0A", ""])
def test_a_link_with_a_bad_key_shows_the_form_and_keeps_my_session(page, site, key):
    visit(page, site, "/assumptions")
    page.goto(f"{site.dashboard.url}/connect#key={key}")
    see(page, "That is not this proxy's local key")
    assert page.get_by_text("cannot reach").is_hidden()
    follow(page, "Carry on with this tab's key")
    see(page, "Change nothing")


@pytest.mark.parametrize("path", ["/", "/calls", "/runs", "/test/estimate?use_openai=on&use_gemini=on"])
def test_a_phone_shows_every_amount_and_a_column_has_one_precision(page, site, path):
    page.set_viewport_size({"width": 390, "height": 800})
    visit(page, site, path)
    amounts = page.locator("td", has_text="$")
    amounts.first.wait_for()
    cells = amounts.evaluate_all("all => all.map(td => [td.cellIndex, td.innerText, td.getBoundingClientRect().right])")
    assert all(0 < right <= 390 for _, _, right in cells)
    places = {(column, len(text.strip().partition(".")[2])) for column, text, _ in cells}
    assert len(places) == len(dict(places))
    assert page.evaluate("document.documentElement.scrollWidth") == 390
