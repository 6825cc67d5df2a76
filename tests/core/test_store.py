import random
import shutil
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import pytest

from pytest_inferock.core.home import Home
from pytest_inferock.core.secrets import Secret
from pytest_inferock.core.text import excerpt
from pytest_inferock.records.run import Run
from pytest_inferock.store.store import Store
from tests.support.calls import make_call
from tests.support.cli import inferock

WRITER = """
import sys
from pytest_inferock.core.home import Home
from pytest_inferock.records.run import Run
from pytest_inferock.store.store import Store
from tests.support.calls import make_call
store, run = Store(Home()), Run(mode="proxy")
store.begin(run)
for _ in range(50):
    store.put([make_call(run_id=run.id)])
print(flush=True)
sys.stdin.read()
"""


def test_processes_share_a_new_home_and_a_killed_one_is_told_from_a_running_one(request):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": request.config.rootpath}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER], **pipes) for _ in range(4)]
    try:
        assert [writer.stdout.readline().strip() for writer in writers] == [b""] * 4
        writers[0].kill()
        writers[0].wait()
        with Store(Home()) as store:
            assert sorted(run.state for run in store.runs()) == ["killed", "running", "running", "running"]
            assert store.select(store.runs()).count() == 200
    finally:
        for writer in writers:
            writer.communicate()


@pytest.mark.parametrize("seed", range(10))
def test_a_reader_sees_each_journalled_call_once_in_its_latest_state_whenever_the_writer_ends(seed):
    chance, expected = random.Random(seed), {}

    def seen():
        return {call.id: call.outcome for call in reader.select(reader.runs()).calls()}

    with Store(Home()) as reader:
        with Store(Home()) as writer:
            writer.begin(run := Run(mode="proxy"))
            for number in range(60):
                waiting = [call_id for call_id, outcome in expected.items() if outcome == "pending"]
                step = chance.choice(["send", "send", "settle", "discard", "read"]) if waiting else "send"
                if step == "send":
                    writer.journal(make_call(id=str(number), run_id=run.id, outcome="pending"))
                    expected[str(number)] = "pending"
                elif step == "settle":
                    writer.put([make_call(id=(call_id := chance.choice(waiting)), run_id=run.id)])
                    expected[call_id] = "delivered"
                elif step == "discard":
                    writer.discard(call_id := chance.choice(waiting))
                    del expected[call_id]
                else:
                    assert seen() == expected
            if seed % 2:
                writer.finish(run)
        assert seen() == expected
        assert reader.run(run.id).state == ("finished" if seed % 2 else "killed")
    assert list(Home().journal.iterdir()) == []


def test_a_journal_line_that_was_cut_short_costs_no_other_call():
    with Store(Home()) as writer:
        writer.begin(run := Run(mode="proxy"))
        writer.journal(make_call(id="before", run_id=run.id, outcome="pending"))
        (path,) = Home().journal.iterdir()
        path.write_bytes(path.read_bytes() + b'\n{"id":"cut","run_id":"\xe2\x82')
        writer.journal(make_call(id="later", run_id=run.id, outcome="pending"))
    with Store(Home()) as reader:
        assert {call.id for call in reader.select(reader.runs()).calls()} == {"before", "later"}


def test_a_journalled_call_changes_the_revision_that_a_reader_polls():
    with Store(Home()) as writer, Store(Home()) as reader:
        writer.begin(run := Run(mode="proxy"))
        before = reader.revision(run.id)
        writer.journal(make_call(run_id=run.id, outcome="pending"))
        assert reader.revision(run.id) > before


def test_a_finished_runs_calls_are_listed_while_the_store_is_held_and_another_run_journals():
    with Store(Home()) as store, Store(Home()) as other, closing(sqlite3.connect(Home().database)) as holder:
        store.begin(run := Run(mode="watch"))
        store.put([make_call(run_id=run.id)])
        store.finish(run)
        other.begin(running := Run(mode="proxy"))
        other.journal(make_call(id="sent", run_id=running.id, outcome="pending"))
        holder.execute("BEGIN IMMEDIATE")
        store.rows("PRAGMA busy_timeout = 0")
        assert store.select([store.run(run.id)]).count() == 1


def test_a_call_is_kept_though_its_journal_file_is_deleted():
    with Store(Home()) as writer:
        writer.begin(run := Run(mode="proxy"))
        writer.journal(make_call(id="before", run_id=run.id, outcome="pending"))
        shutil.rmtree(Home().journal)
        writer.journal(make_call(id="later", run_id=run.id, outcome="pending"))
        writer.finish(run)
        assert {call.id for call in writer.select([run]).calls()} == {"before", "later"}


def test_the_home_is_private_and_ignores_itself():
    home = Home()
    Store(home).close()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (home.path, home.database)] == [0o700, 0o600]
    assert (home.path / ".gitignore").read_text() == "*\n"


def test_a_newer_or_broken_store_is_refused_and_left_alone():
    home = Home()
    Store(home).close()
    newer = sqlite3.connect(home.database)
    newer.execute("PRAGMA user_version = 99")
    newer.close()
    assert "Upgrade pytest-inferock" in inferock("receipt").stderr
    home.database.write_text("not a database, " * 100)
    assert "move that file aside" in inferock("receipt").stderr
    assert home.database.read_text() == "not a database, " * 100


def test_an_excerpt_holds_no_part_of_a_key():
    key = Secret("an-unusual-key-0123456789")
    shown = excerpt(f"{'x' * 150} {key.reveal()} then AIza{'k' * 35} at https://me:pass@host/?key=abc", 300)
    assert shown.endswith("[redacted] then [redacted] at https://[redacted]@host/?key=[redacted]")
    assert "an-unu" not in excerpt(f"{'x' * 150} {key.reveal()}")
