"""The proxy is killed, its disk fills, or its store is busy."""

import http.client
import random
import resource
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from pytest_inferock.core.home import Home
from tests.support.cli import inferock
from tests.support.provider import LoopbackProvider
from tests.support.proxy import Served, proxying, until


@pytest.mark.parametrize(("seed", "options"), [(0, []), (1, []), (2, ["--spend-cap", "5"]), (3, ["--spend-cap", "5"])])
def test_after_kill_9_committed_calls_are_there_and_the_receipt_says_what_may_have_been_billed(seed, options):
    chance = random.Random(seed)

    def keep_calling():
        with suppress(OSError, http.client.HTTPException):
            while True:
                door.send()

    with (
        LoopbackProvider(script=lambda request: request.with_faults("hang") if request.number < 2 else None) as server,
        Served(server.env(), *options) as door,
        ThreadPoolExecutor(6) as pool,
    ):
        try:
            for _ in range(6):
                pool.submit(keep_calling)
            until(lambda: any(call.outcome == "delivered" for call in door.stored()))
            committed = {call.id for call in door.stored() if call.outcome == "delivered"}
            server.wait_for_calls(len(server.calls) + chance.randint(1, 60))
        finally:
            door.process.kill()
    with closing(sqlite3.connect(Home().database)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    calls, receipt = door.stored(), door.receipt()
    assert committed <= {call.id for call in calls if call.outcome == "delivered"}
    assert sum(call.outcome == "pending" for call in calls) >= 2
    assert (receipt.status, receipt.totals.may_have_been_billed_usd > 0) == ("incomplete", True)
    assert len(calls) >= len(server.calls)
    done = inferock("receipt", env={"COLUMNS": "400"})
    assert (done.returncode, "was killed" in done.stdout, "may have been billed" in done.stdout) == (2, True, True)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="a running process's file size limit is Linux's")
@pytest.mark.parametrize("options", [[], ["--spend-cap", "5"]])
def test_a_full_disk_stops_spending_and_says_so(options):
    with LoopbackProvider() as server, Served(server.env(), *options) as door:
        assert door.send().status == 200
        until(lambda: [call.outcome for call in door.stored()] == ["delivered"])
        resource.prlimit(door.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        refused = until(lambda: (answer := door.send()).status != 200 and answer)
        sent = len(server.calls)
        assert (refused.status, door.send().status, door.send("/health", method="GET").status) == (402, 402, 503)
        assert "calls cannot be recorded" in refused.json["error"]["message"]
        door.read_to("calls cannot be recorded")
    assert len(server.calls) == sent
    assert door.process.returncode == 2
    assert f"{sent} call" in door.output
    assert "Traceback" not in door.output


def test_a_store_that_another_process_holds_delays_no_call_and_loses_none():
    with (
        LoopbackProvider() as server,
        proxying(server.env()) as door,
        closing(sqlite3.connect(Home().database, isolation_level=None)) as other,
    ):
        other.execute("BEGIN IMMEDIATE")
        assert [door.send().status for _ in range(3)] == [200] * 3
        assert other.execute("SELECT count(*) FROM calls").fetchall() == [(0,)]
        other.execute("COMMIT")
    assert [call.outcome for call in door.stored()] == ["delivered"] * 3
    assert list(Home().journal.iterdir()) == []


def test_a_report_that_cannot_be_written_exits_2(tmp_path):
    (tmp_path / "file").touch()
    report = "--report", tmp_path / "file" / "report"
    with LoopbackProvider() as server:
        with Served(server.env(), *report) as door:
            assert door.send().status == 200
        done = inferock("run", *report, "--", "true", env=server.env())
    assert (door.process.returncode, "Cannot write" in door.output) == (2, True)
    assert (done.returncode, "Cannot write" in done.stderr) == (2, True)
