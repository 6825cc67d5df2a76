"""inferock history BASE HEAD. Amounts are worked out from RATES in tests/support/costs.py."""

import json
import re
import time
from decimal import Decimal
from pathlib import Path
from random import Random

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_inferock.core.errors import SettingsError
from pytest_inferock.ledger.causes import causes_of
from pytest_inferock.ledger.cost_split import Cost
from pytest_inferock.ledger.growth import parse_limit
from pytest_inferock.ledger.pairing import renamed
from pytest_inferock.records.reason import reason
from tests.support.calls import make_call
from tests.support.costs import RATES, UNPRICED, priced, run, store_calls
from tests.support.provider import LoopbackProvider
from tests.support.watch import run_project

# $0.002 in and $0.001 out.
USUAL = {"input": 1000, "output": 100}


def call(test="a", model="small", times=1, **tokens):
    return priced(USUAL | tokens, times=times, task=test, served_model=model, mocked=True)


def compared(base, head, *args, **head_run):
    store_calls("base", base, mode="watch")
    store_calls("head", head, **{"mode": "watch", **head_run})
    ran = run("history", "base", "head", "--format", "json", *args)
    return ran.code, json.loads(ran.out)


@pytest.mark.parametrize(
    ("base", "head", "causes"),
    [
        ([call()], [call()] * 3, {"calls": "0.006"}),
        ([call()], [call(input=9000)], {"input": "0.016"}),
        ([call()], [call(output=400)], {"output": "0.003"}),
        # 900 tokens at $2/M in place of $0.20/M, and the other way.
        ([call(input=100, cache_read=900)], [call()], {"cache": "0.00162"}),
        ([call()], [call(input=100, cache_read=900)], {"cache": "-0.00162"}),
        ([call()], [call(model="large", times=5)], {"price": "0.012"}),
        ([call()], [call(web_search=2)], {"other": "0.02"}),
        # One of two calls moves to a dearer model.
        ([call(), call()], [call(), call(model="large", times=5)], {"price": "0.012"}),
        # The average rate rises, but no price did.
        ([call(), call(model="l", times=5)], [call(), call(model="l", times=5, input=2000)], {"input": "0.01"}),
        # From $0.003: twice the calls, $0.006; twice the input, $0.010; thrice the output, $0.014; half the input
        # cached, $0.0104; twice the rates, $0.0208.
        (
            [call()],
            [call(cache_read=1000, output=300, times=2)] * 2,
            {"calls": "0.003", "input": "0.004", "output": "0.004", "cache": "-0.0036", "price": "0.0104"},
        ),
    ],
)
def test_the_cause_of_a_change_is_named(base, head, causes):
    _, growth = compared(base, head)
    for change in (growth["total"], *growth["tests"]):
        assert {cause: usd for cause, usd in change["causes"].items() if usd != "0"} == causes
        assert Decimal(change["change_usd"]) == sum(map(Decimal, causes.values()))


MANY = [100, *Random(0).choices(range(100, 2000), k=200)]


def cases(*inputs):
    return {f"t.py::a[q{position}]": tokens for position, tokens in enumerate(inputs)}


@pytest.mark.parametrize(
    ("base", "head", "over"),
    [
        pytest.param(cases(100, 900, 300), cases(101, 2000, 909, 303), [], id="inserted, and all 1% longer"),
        pytest.param(cases(100, 900, 3000), cases(909, 3030), [], id="removed, and all 1% longer"),
        pytest.param(cases(*range(500, 6500, 500)), cases(*range(1001, 6500, 500)), [], id="over ten"),
        pytest.param(cases(100, 900, 300), cases(900, 300, 5000), [], id="removed and added"),
        pytest.param(cases(100, 900, 300), cases(909, 303, 5000), [], id="removed and added, and all 1% longer"),
        pytest.param(cases(100, 900, 300), cases(909, 303, 101), [], id="reordered, and all 1% longer"),
        pytest.param(cases(*MANY), cases(*(n + 5 for n in MANY)), [], id="some now cost what others did"),
        pytest.param(cases(*MANY), cases(*(n // 2 for n in MANY)), [], id="all halved"),
        pytest.param(cases(*MANY), cases(*(n + 5 for n in MANY[::2])), [], id="half removed, and all longer"),
        pytest.param(cases(*MANY), cases(1500, *(n + 5 for n in MANY[1:])), [(100, 1500)], id="grew among many"),
        pytest.param(cases(1000, 9000, 500), cases(9000, 1000, 900, 100), [(500, 900)], id="reordered"),
        pytest.param(cases(1000, 500), cases(100, 1000, 5000), [(500, 5000)], id="grew after an inserted one"),
        pytest.param(cases(9000, 1000, 500), cases(1000, 5000), [(500, 5000)], id="grew after a removed one"),
        pytest.param(cases(500, 500, 500), cases(500, 5000, 500, 500), [], id="inserted among equals"),
        pytest.param(cases(500, 500, 500), cases(5000, 500, 500), [(500, 5000)], id="grew among equals"),
        pytest.param({"a[s]": 100, "a[l]": 900}, {"a[s]": 900, "a[l]": 950}, [(100, 900)], id="named by the user"),
        pytest.param(cases(100, 900), {"t.py::a[s]": 100, "t.py::a[l]": 900}, [], id="given names"),
        pytest.param(cases(100), {"u.py::C::a[q0]": 900}, [(100, 900)], id="another file"),
        pytest.param({"t::a": 100, "u::a": 900}, {"x/t::a": 900, "x/u::a": 900}, [(100, 900)], id="another folder"),
    ],
)
def test_a_test_is_held_to_its_own_cost_wherever_it_moved(base, head, over):
    sides = ([call(test, input=tokens) for test, tokens in side.items()] for side in (base, head))
    _, growth = compared(*sides, "--fail-over", "20%")
    failed = [(test["base"], test["head"]) for test in growth["tests"] if test["over_limit"]]
    assert ([(old["input_tokens"], new["input_tokens"]) for old, new in failed], growth["gaps"]) == (over, [])
    assert growth["total"]["base"]["input_tokens"] == sum(base.values())


def test_thousands_of_cases_are_paired_in_seconds():
    def side(amounts):
        return {test: {("openai", "small"): Cost(usd=Decimal(usd))} for test, usd in cases(*amounts).items()}

    amounts = [1000 + 2 * (n * n % 7919) for n in range(10_000)]
    before, after = side(amounts), side(usd + 1 for usd in amounts[::2])
    start = time.process_time()
    paired = renamed(before, after)
    assert time.process_time() - start < 8
    assert all(after[test]["openai", "small"].usd < paired[test]["openai", "small"].usd + 200 for test in after)


def test_what_could_not_be_matched_for_sure_is_said():
    _, growth = compared([call("a[q0]"), call("old")], [call("a[q0]", input=1), call("new")])
    assert [note.split()[:2] for note in growth["notes"][:2]] == [["Numbered", "cases"], ["A", "renamed"]]


TOKENS = st.dictionaries(st.sampled_from(list(RATES)), st.integers(0, 10**6))
SIDES = st.lists(st.tuples(st.sampled_from("abc"), TOKENS), max_size=7)


@settings(max_examples=50)
@given(SIDES, SIDES)
def test_the_causes_add_up_and_unchanged_rates_are_never_one(base, head):
    def summed(side, model_of):
        costs = {}
        for model, tokens in side:
            costs.setdefault((model_of(model),), Cost()).add(make_call(**priced(tokens | {"output_reasoning": 0})))
        return costs

    for model_of in (str, len):
        before, after = summed(base, model_of), summed(head, model_of)
        causes = causes_of(before, after)
        assert sum(causes.values()) == sum(c.usd for c in after.values()) - sum(c.usd for c in before.values())
        assert causes["price"] == 0


@pytest.mark.parametrize(
    ("limits", "code"),
    [(["20%"], 0), (["19.9%"], 1), (["0%"], 1), (["$0.0006"], 0), (["0.0005"], 1), (["10%", "0.01"], 0), ([], 0)],
)
def test_one_test_fails_the_gate_though_the_total_fell(limits, code):
    # From $0.003 to $0.0036.
    base, head = [call(), call("gone")], [call(input=1300)]
    found, growth = compared(base, head, *(f"--fail-over={limit}" for limit in limits))
    assert (found, growth["total"]["change_usd"]) == (code, "-0.0024")
    assert [(test["test"], test["state"], test["over_limit"]) for test in growth["tests"]] == [
        ("a", "grew", bool(code)),
        ("gone", "removed", False),
    ]
    assert run("history", "base", "head", "--json", *(f"--fail-over={limit}" for limit in limits)).code == code


def test_a_new_test_counts_only_in_the_total():
    code, growth = compared([call()], [call(), call("b")], "--fail-over", "100%")
    assert (code, growth["tests"][0]["state"], growth["total"]["causes"]["calls"]) == (0, "new", "0.003")
    failed = run("history", "base", "head", "--fail-over", "99%")
    assert (failed.code, failed.lines[-1]) == (1, "Failed: the total grew by more than 99%.")
    assert [each["id"] for each in json.loads(run("history", "base", "head", "--json").out)] == ["base", "head"]


@pytest.mark.parametrize(
    ("head", "head_run", "said"),
    [
        ([call() | UNPRICED], {}, "1 call of unknown cost, such as to mystery in a"),
        ([call() | UNPRICED | {"mocked": False}], {}, "1 call of unknown cost"),
        ([call() | {"usage_partial": True}], {}, "1 call of unknown cost"),
        ([], {}, "The head has no calls"),
        ([call(input=9000)], {"problems": [reason("problem.tests_interrupted")]}, "The head is incomplete"),
        ([call()], {"mode": "offline"}, "One side is SIMULATED"),
        ([call("b")], {}, "No test made calls on both sides"),
    ],
)
def test_what_cannot_be_compared_does_not_pass(head, head_run, said):
    code, growth = compared([call()], head, "--fail-over", "20%", **head_run)
    assert (code, growth["verdict"]) == (2, "not_compared")
    for form in ("table", "markdown"):
        ran = run("history", "base", "head", "--fail-over", "20%", "--format", form)
        assert (ran.code, said in ran.out, "Passed" in ran.out) == (2, True, False)
    assert run("history", "head", "base", "--fail-over", "20%").code == 2
    ungated = run("history", "base", "head")
    assert (ungated.code, said in ungated.out) == (0, True)


def test_a_comment_is_bounded_and_its_names_stay_text():
    def named(kind, **tokens):
        return [call(f"@team <b>|[x](//e) {kind}{number}" + "&" * 2000, "&" * 200, **tokens) for number in range(30)]

    base = [*named("grew"), *named("shrank"), *named("gone"), *named("unknown")]
    head = [*named("grew", input=2000), *named("shrank", input=1), *named("new")]
    head += [each | UNPRICED for each in named("unknown")]
    compared(base, head, problems=[reason("problem.text", text=f"{number}" + "&" * 5000) for number in range(30)])
    comment = run("history", "base", "head", "--format", "markdown").out
    assert len(comment) < 65_536
    assert comment.count(r"| \@team &lt;b&gt;\|\[x\](//e) ") == 50
    assert comment.count("And 20 more") == 5


@pytest.mark.parametrize("text", ["20", "", "-5%", "$5%", "NaN", "1e3%", "0,5", "bash.50", "20%%"])
def test_a_doubtful_limit_is_refused(text):
    with pytest.raises(SettingsError, match="such as 20%"):
        parse_limit(text)


@given(st.decimals(0, 10**6, places=4), st.booleans())
def test_a_limit_is_read_as_written(size, is_percent):
    assert parse_limit(f"{size:f}" + "%" * is_percent) == (size, is_percent)


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--fail-over", "20%"], "Name two runs"),
        (["", "base"], "is empty"),
        (["base", "nowhere"], "'nowhere' is neither"),
    ],
)
def test_a_gate_with_nothing_to_compare_is_refused(args, said):
    store_calls("base", [call()])
    refused = run("history", *args)
    assert (refused.code, said in refused.err) == (4, True)


PAGE = (Path(__file__).parents[2] / "docs" / "guides" / "gate-a-pull-request.md").read_text(encoding="utf-8")
RECORDING = "pytest_recording.plugin"
TESTS = """
import pytest
from asking import PROMPT, post

@pytest.mark.vcr
def test_steady():
    post()

@pytest.mark.vcr
def test_summary():
    for repeats in %s:
        post(messages=[{"role": "user", "content": PROMPT * repeats}])
"""


def test_the_recipe_gates_replayed_cassettes_with_no_provider(tmp_path, monkeypatch):
    (job,) = yaml.safe_load(re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[-1])["jobs"].values()
    (conftest,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    script = "\n".join(step.get("run", "") for step in job["steps"])
    (replay,) = set(re.findall(r"^pytest (.*) --inferock-watch ", script, re.MULTILINE))
    base, head = re.findall(r"--inferock-report \.\./(\S+)", script)
    (gate,) = re.findall(r"^inferock (.*) >", script, re.MULTILINE)

    def watched(options, repeats, report):
        files = {"test_app.py": TESTS % repeats, "conftest.py": conftest}
        ran = run_project(tmp_path, server, *options.split(), files=files, plugins=[RECORDING], env=job["env"])
        calls = ran.calls_of("test_summary")
        (tmp_path / "report").rename(tmp_path / report)
        return ran.code, calls

    # One cassette holds the short prompt and the long one. The server is gone before they are replayed.
    with LoopbackProvider() as server:
        _, recorded = watched("--record-mode=once", [1, 200], "recorded")
    before, after = (call.usage.input for call in recorded)
    for repeats, report in (([1], base), ([200], head)):
        code, (replayed,) = watched(replay, repeats, report)
        assert (code, replayed.mocked) == (0, True)

    monkeypatch.chdir(tmp_path)
    gated = run(*gate.split())
    assert (gated.code, gated.err) == (1, "Failed: the total and 1 test grew by more than 20%.\n")
    assert re.search(rf"test_app.py::test_summary \|.*over the limit \| input .*\({before} → {after:,} ", gated.out)
    assert "test_steady" not in gated.out
    grown = json.loads(run("history", base, head, "--format", "json").out)["tests"][0]
    # gpt-4o-mini's input costs $0.15 a million tokens.
    assert Decimal(grown["causes"]["input"]) == (after - before) * Decimal("0.15") / 10**6
    assert run("history", head, base, "--fail-over", "20%").code == 0

    # A prompt that was not recorded makes no call, which is no saving.
    assert watched(replay, [300], "stale") == (1, [])
    stale = run("history", base, "stale", "--fail-over", "20%")
    assert (stale.code, "Tests failed in the head" in stale.out) == (2, True)
