from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest import mock

import pytest

from pytest_inferock.core.errors import StoreError
from pytest_inferock.core.settings import Settings
from pytest_inferock.grading.grader import Grader
from pytest_inferock.recording.active_run import LocalRun
from pytest_inferock.recording.recorder import Recorder
from pytest_inferock.records.exchange import Exchange, Origin
from pytest_inferock.records.run import Run
from pytest_inferock.store.store import Store
from tests.support.calls import START
from tests.support.proxy import chat

GRADER = Grader(Settings(), may_download=False)


@pytest.fixture
def active_run():
    with Store(None, in_memory=True) as store:
        yield LocalRun(store, Run(id="run", mode="proxy"))


def rejected():
    return Exchange(
        origin=Origin(run_id="run"),
        provider="openai",
        route="openai_chat",
        url="https://api.openai.com/v1/chat/completions",
        request_headers={},
        request_body=chat(),
        started_at=START,
        status=400,
    )


def outcomes(active_run):
    return [call.outcome for call in active_run.store.select([active_run.run]).calls()]


def test_a_journal_entry_never_replaces_its_reply(active_run):
    def call(exchange):
        recorder.journal(exchange)
        recorder.record(exchange)
        recorder.flush()
        return active_run.store.call(exchange.origin.id).outcome

    with closing(Recorder(active_run, GRADER)) as recorder, ThreadPoolExecutor(8) as pool:
        assert set(pool.map(call, [rejected() for _ in range(300)])) == {"failed"}
    assert outcomes(active_run) == ["failed"] * 300


def test_closing_leaves_a_call_in_flight_pending_until_it_ends(active_run):
    exchange = rejected()
    with closing(Recorder(active_run, GRADER)) as recorder:
        recorder.journal(exchange)
    assert outcomes(active_run) == ["pending"]
    recorder.record(exchange)
    assert outcomes(active_run) == ["failed"]


@pytest.mark.parametrize(("words", "bounded"), [(5, True), (2**16, False)])
def test_a_journal_entry_is_stored_at_once_and_a_large_request_is_not_read_for_it(active_run, words, bounded):
    exchange = rejected()
    exchange.request_body = chat("word " * words)
    with closing(Recorder(active_run, GRADER)) as recorder:
        recorder.journal(exchange)
        entry = active_run.store.call(exchange.origin.id)
    assert (entry.outcome, entry.reserved_usd is not None) == ("pending", bounded)


def test_a_fault_of_ours_hangs_nobody_and_makes_the_run_incomplete(active_run):
    with closing(Recorder(active_run, GRADER, on_graded=lambda calls: 1 / 0)) as recorder:
        for _ in range(2):
            recorder.record(rejected())
            recorder.flush()
    assert active_run.stopped
    assert outcomes(active_run) == ["failed"] * 2
    assert ["ZeroDivisionError" in str(problem) for problem in active_run.run.problems] == [True]


@pytest.mark.parametrize("recovers", [True, False])
def test_a_call_that_was_never_sent_is_on_no_receipt_though_the_disk_filled(active_run, recovers):
    with closing(Recorder(active_run, GRADER)) as recorder:
        reservation = recorder.journal(rejected())
    with mock.patch.object(active_run.store, "put", side_effect=StoreError("The disk is full.")) as put:
        reservation.withdraw()
        put.side_effect = None if recovers else put.side_effect
        assert list(active_run.finish().calls()) == []
