"""Plain HTTP clients, wherever a test suite uses them. These also prove each private hook that watching relies on."""

import pytest

from tests.support.provider import KEYS, LoopbackProvider
from tests.support.watch import PRIVATE, codes, run_project
from tests.support.watch_script import by_header


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with LoopbackProvider(script=by_header()) as server:
        files = {"conftest.py": "from asking import post\npost()\n"}
        return run_project(tmp_path_factory.mktemp("libraries"), server, project="libraries", files=files, fresh=True)


def test_the_users_tests_pass(run):
    assert run.code == 0, run.output
    assert run.receipt["problems"] == []
    assert not any(call.mocked for call in run.calls)


@pytest.mark.parametrize(
    ("task", "number"),
    [
        ("test_httpx[1]", 4),
        ("test_httpx[2]", 4),
        ("test_aiohttp", 6),
        ("test_requests", 3),
        ("test_threads", 8),
        ("test_fixtures", 2),
        ("shared (session fixture)", 1),
        ("test_libraries.py (collection)", 1),
        ("(outside any test)", 1),
        ("test_not_a_provider", 0),
    ],
)
def test_calls_are_graded_under_whatever_made_them(run, task, number):
    calls = run.calls_of(task)
    assert [call.outcome for call in calls] == ["delivered"] * number
    assert all(call.cost_usd > 0 for call in calls)
    assert codes(calls) == []


def test_aiohttp_endings(run):
    dropped, severed, rejected = run.calls_of("test_aiohttp_endings")
    assert (dropped.outcome, rejected.outcome, rejected.status) == ("abandoned", "failed", 503)
    # aiohttp gives none of a reply whose end had broken before it was read.
    assert severed.outcome in ("cut", "failed")


def test_what_the_caller_broke_is_not_blamed_on_the_provider(run):
    assert [(call.outcome, call.signals) for call in run.calls_of("test_own_doing")] == [("abandoned", ())] * 2


def test_a_timeout_is_one_in_every_library(run):
    assert [(call.failure.kind, call.cost_usd) for call in run.calls_of("test_timeouts")] == [("timeout", None)] * 3


def test_an_unreachable_provider_costs_nothing_in_every_library(run):
    assert [(call.failure.kind, call.cost_usd) for call in run.calls_of("test_unreachable")] == [("unreachable", 0)] * 3


def test_another_post_is_counted_but_not_graded(run):
    assert [(call.outcome, call.path) for call in run.calls_of("test_other_paths")] == [
        ("ungraded", "/openai/v1/audio/speech")
    ]


def test_a_reply_past_the_size_limit_arrives_but_is_not_graded(run):
    assert [(call.outcome, call.cost_usd) for call in run.calls_of("test_huge")] == [("ungraded", None)]


def test_a_stream_left_open_is_abandoned(run):
    assert [(call.outcome, call.signals) for call in run.calls_of("test_left_open")] == [("abandoned", ())]


def test_ids_keep_labels_and_models_but_no_prompt_or_key(run):
    assert {call.task.rpartition("::")[2] for call in run.calls if "test_by_" in call.task} == {
        *(f"test_by_value[gpt-4o-mini-prompt{number}]" for number in range(3)),
        "test_by_derived_id[case0]",
        "test_by_label[travel-tips]",
        "test_by_enum[TRAVEL]",
        "test_by_enum[SHORT]",
        "test_by_expansion_0",
    }
    for private in (PRIVATE, KEYS["openai"]):
        assert private.encode() not in run.written()


def test_the_summary_puts_the_dearest_test_first_and_names_a_signals_test(run):
    assert run.receipt["tasks"][0]["name"] == "test_libraries.py::test_dearest"
    assert set(codes(run.calls_of("test_dearest"))) == {"BILLED_EMPTY"}
    summary = run.output.partition("= inferock =")[2]
    assert summary.count("test_dearest") >= 2
    assert "test_threads" in summary
