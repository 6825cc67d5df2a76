"""Gates, exit codes, xdist, and what happens when watching itself goes wrong."""

import json
import os
import socket
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tests.support.cli import inferock
from tests.support.provider import LoopbackProvider
from tests.support.proxy import LOCAL_KEY, proxying
from tests.support.watch import codes, run_project
from tests.support.watch_script import by_header

PASSING = "from asking import post\ndef test_it():\n    assert post().is_success\n"
LOSING = "from asking import post\ndef test_it():\n    post('BILLED_EMPTY', response_format={'type': 'json_object'})\n"
FAILING = "def test_own():\n    assert False\n"
BREAKING = """
import pytest_inferock.{0} as module
def pytest_collection_finish():
    module.{1} = lambda *args: {{}}["boom"]
"""
# The disk is full, but memory is not.
FULL_DISK = """
from pytest_inferock.core.errors import StoreError
from pytest_inferock.store.store import Store
def put(self, calls, real=Store.put):
    if self._home:
        raise StoreError("boom")
    real(self, calls)
Store.put = put
"""


@pytest.fixture
def server():
    with LoopbackProvider(script=by_header()) as server:
        yield server


@pytest.mark.parametrize(
    ("source", "args", "code", "words"),
    [
        (LOSING, [], 0, "BILLED_EMPTY"),
        (LOSING, ["--inferock-fail-on=loss"], 1, "Failed: 1 signal"),
        (PASSING, ["--inferock-fail-on=signal", "--inferock-require=served_model"], 0, "1 passed"),
        (PASSING, ["--inferock-require=tool_call_validity"], 1, "tool_call_validity is required"),
        (PASSING + FAILING, ["--inferock-fail-on=signal"], 1, "1 failed"),
        ("", ["--inferock-require=served_model"], 5, "no tests ran"),
        (PASSING, ["--inferock-spend-cap=lots"], 4, "needs dollars"),
    ],
    ids=["default", "loss", "clean", "require", "own-failure", "no-tests", "bad-cap"],
)
def test_exit_codes(tmp_path, server, source, args, code, words):
    run = run_project(tmp_path, server, *args, files={"test_it.py": source})
    assert run.code == code, run.output
    assert words in run.output


def test_a_report_that_cannot_be_written_exits_2_with_no_gate(tmp_path, server):
    run = run_project(tmp_path, server, files={"test_it.py": PASSING, "report": "a file is in the way"})
    assert (run.code, "Cannot write" in run.output, "1 passed" in run.output) == (2, True, True)


def test_workers_share_one_receipt_and_a_crash_shows_on_it(tmp_path, server):
    source = """
import os, pytest
from asking import post

@pytest.mark.parametrize("number", range(6))
def test_it(number, inferock_calls):
    post()
    assert len(inferock_calls) == 1

def test_crash():
    os._exit(1)
"""
    run = run_project(tmp_path, server, "-n2", files={"test_it.py": source}, plugins=["xdist.plugin"])
    assert sorted(call.task for call in run.calls) == [f"test_it.py::test_it[{number}]" for number in range(6)]
    assert (run.code, run.output.count("= inferock =")) == (1, 1)
    assert "A worker stopped early" in run.receipt["problems"][0]


@pytest.mark.parametrize(
    "conftest",
    [
        BREAKING.format("watch.recognition", "Recognizer.destination"),
        BREAKING.format("recording.operations", "Operations.end"),
        BREAKING.format("grading.grader", "Grader.grade"),
        FULL_DISK,
    ],
    ids=["recognizing", "grouping", "grading", "storing"],
)
def test_our_own_failure_shows_on_the_receipt_and_fails_no_test(tmp_path, server, conftest):
    run = run_project(tmp_path, server, files={"conftest.py": conftest, "test_it.py": PASSING})
    assert (run.code, run.receipt["status"]) == (0, "incomplete"), run.output
    assert "boom" in run.receipt["problems"][0]
    assert "Spending stopped" not in run.output


@pytest.mark.parametrize(
    "upset",
    [
        "shutil.rmtree(os.environ['INFEROCK_HOME'])",
        "os.chdir(os.sep)",
        "resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))",
        "mocks = [stack.enter_context(mock.patch(name)) for name in ('io.open', 'os.open', 'os.write', 'os.unlink')]",
    ],
    ids=["deleted-home", "chdir", "no-descriptors", "mocked-files"],
)
def test_what_a_test_does_to_files_stops_no_call_and_loses_none(tmp_path, server, upset):
    source = f"""
import contextlib, httpx, os, resource, shutil
from unittest import mock
from asking import CHAT, URL, headers
def test_it(inferock_calls):
    mocks, limits = [], resource.getrlimit(resource.RLIMIT_NOFILE)
    with httpx.Client(headers=headers()) as client, contextlib.ExitStack() as stack:
        stack.callback(os.chdir, os.getcwd())
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        client.post(URL, json=CHAT)
        # That waits for the call to be stored, which would otherwise race with what follows.
        assert len(inferock_calls) == 1
        {upset}
        client.post(URL, json=CHAT)
        assert len(inferock_calls) == 2
    assert [each.mock_calls for each in mocks if each.called] == []
"""
    run = run_project(tmp_path, server, "--inferock-spend-cap=5", files={"test_it.py": source})
    assert (run.code, run.receipt["problems"]) == (0, []), run.output
    assert [call.outcome for call in run.calls] == ["delivered"] * 2
    assert list(tmp_path.glob("home/journal/*")) == []


def test_a_library_without_its_hook_is_reported_and_stops_a_capped_run(tmp_path, server):
    files = {"httpx2.py": "__version__ = '99.0'\n", "test_it.py": "import httpx2\n" + PASSING}
    run = run_project(tmp_path, server, files=files, fresh=True)
    assert (run.code, run.receipt["status"], len(run.calls)) == (0, "incomplete", 1), run.output
    assert "httpx2 99.0 was not watched" in run.receipt["problems"][0]

    run = run_project(tmp_path, server, "--inferock-spend-cap=1", files=files, fresh=True)
    assert (run.code, len(server.calls)) == (2, 1)


def test_a_call_from_a_fork_makes_the_receipt_incomplete_and_hangs_nothing(tmp_path, server):
    source = """
import multiprocessing
from asking import post

def test_it(inferock_calls):
    post()
    child = multiprocessing.get_context("fork").Process(target=lambda: (post(), len(inferock_calls)), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
"""
    run = run_project(tmp_path, server, files={"test_it.py": source})
    assert (run.code, len(run.calls), len(server.calls)) == (0, 1, 2), run.output
    assert ["A forked process made calls" in problem for problem in run.receipt["problems"]] == [True]


def test_through_our_proxy_a_call_counts_once_and_its_own_answers_accuse_nobody(tmp_path, server):
    source = """
import os, httpx
from asking import CHAT

def test_it():
    headers = {"x-api-key": os.environ["INFEROCK_LOCAL_KEY"]}
    urls = os.environ["OPENAI_BASE_URL"] + "/chat/completions", os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
    assert [httpx.post(url, json=CHAT, headers=headers).status_code for url in urls] == [200, 502]
"""
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        nowhere = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{unheard.getsockname()[1]}"}
        with proxying(server.env("openai") | nowhere) as door:
            env = {"OPENAI_BASE_URL": f"{door.url}/openai/v1", "ANTHROPIC_BASE_URL": f"{door.url}/anthropic"}
            env |= {"INFEROCK_LOCAL_KEY": LOCAL_KEY, "INFEROCK_HOME": os.environ["INFEROCK_HOME"]}
            run = run_project(tmp_path, server, files={"test_it.py": source}, env=env)
    assert (run.code, codes(run.calls)) == (0, []), run.output
    inferock("receipt", "--since", "1h", "--report", tmp_path / "period")
    period = json.loads((tmp_path / "period" / "receipt.json").read_text())["totals"]
    assert (Decimal(period["spent_usd"]), period["signals"]) == (run.calls[0].cost_usd, 0)


def test_an_interrupt_still_gives_a_receipt(tmp_path, server):
    run = run_project(tmp_path, server, files={"test_it.py": PASSING + "    raise KeyboardInterrupt\n"})
    assert (run.code, run.receipt["status"], len(run.calls)) == (2, "incomplete", 1)


def test_a_frozen_clock_does_not_date_the_call(tmp_path, server):
    source = "import freezegun\n" + PASSING.replace("def ", "@freezegun.freeze_time('2012-01-14')\ndef ")
    before = datetime.now(UTC)
    (call,) = run_project(tmp_path, server, files={"test_it.py": source}).calls
    assert before < call.started_at < datetime.now(UTC)
    assert call.cost_usd > 0


def test_a_host_from_the_settings_is_watched(tmp_path, server):
    settings = f'[tool.inferock.hosts]\n"{server.base_url("openai")}" = "openai"\n'
    files = {"pyproject.toml": settings, "test_it.py": PASSING}
    (call,) = run_project(tmp_path, server, files=files, env={"OPENAI_BASE_URL": ""}).calls
    assert call.host == server.url.removeprefix("http://")
