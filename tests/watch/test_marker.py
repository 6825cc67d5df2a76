"""The marker and the fixture, which work the same with and without --inferock-watch."""

import pytest

from tests.support.provider import LoopbackProvider
from tests.support.watch import run_project
from tests.support.watch_script import by_header


@pytest.mark.parametrize("watch", [True, False])
def test_marker_and_fixture(tmp_path, watch):
    with LoopbackProvider(script=by_header()) as server:
        run = run_project(tmp_path, server, project="marked", watch=watch)
    expected = {
        "test_over_budget": "under this test's own budget",
        "test_wrong": "FACTUALITY_KNOWN_ANSWER_FAIL: The reply lacks known answer 1 of 1.",
        "test_never_asked": "no whole text reply",
        "test_misspelt": "Did you mean 'budget'?",
        "test_negative": "needs dollars above 0",
    }
    assert run.failures.keys() == expected.keys(), run.output
    for test, words in expected.items():
        assert words in run.failures[test]
    assert "the cap is the `budget=` of its marker" in run.failures["test_over_budget"]
    assert run.code == 1
    assert len(server.calls) == 19
    if watch:
        assert (len(run.calls), run.receipt["status"]) == (20, "complete")
        stored = b"".join(path.read_bytes() for path in (tmp_path / "home").rglob("*") if path.is_file())
        assert b"lacks known answer" in stored
        assert b"Rome" not in stored
        assert b"Paris" not in stored
    else:
        assert not (tmp_path / "home").exists()
        assert "= inferock =" not in run.output
