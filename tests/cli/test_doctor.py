import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner

from pytest_inferock.cli import doctor
from pytest_inferock.core.home import Home
from pytest_inferock.pricing.loading import load_table
from pytest_inferock.store.store import Store
from tests.support.calls import make_call, store_run

posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX users and limits")


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "400")
    with Store(Home()) as store:
        store_run(store, [make_call(id=f"call-{number}") for number in range(200)])
    return Home()


def examine():
    """The exit code and the page. No file in the home may change."""

    def files():
        return {path: path.is_file() and path.read_bytes() for path in Home().path.rglob("*")}

    before = files()
    done = CliRunner().invoke(doctor.command, standalone_mode=False, catch_exceptions=False)
    assert files() == before
    return done.return_value, done.output


def execute(home, statement):
    with closing(sqlite3.connect(home.database, isolation_level=None)) as db:
        db.execute(statement)


def in_a_process(script, home):
    env = os.environ | {"INFEROCK_HOME": str(home)}
    return subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True, check=True).stdout


def test_a_healthy_home_has_no_problem(home):
    code, page = examine()
    assert (code, "1 run and 200 calls" in page, "No problem found" in page) == (0, True, True)


def test_calls_that_only_the_journal_holds_are_counted(home):
    with Store(home) as store:
        for call_id in ("call-7", "sent", "sent", "sent too"):
            store.journal(make_call(id=call_id, outcome="pending"))
    code, page = examine()
    assert (code, "200 calls" in page, "2 more calls in the journal" in page) == (0, True, True)


def test_an_empty_database_is_a_new_one(home):
    home.database.write_bytes(b"")
    code, page = examine()
    assert (code, "nothing stored yet" in page) == (0, True)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) // 2],
        lambda content: content[:50],
        lambda content: b"not a database" * 99,
        lambda content: content[:-16384] + bytes(16384),
    ],
    ids=["halved", "header only", "another file", "a page lost"],
)
def test_a_damaged_database_is_a_problem(home, damage):
    home.database.write_bytes(damage(home.database.read_bytes()))
    code, page = examine()
    assert (code, f"PROBLEM: Cannot read {home.database}" in page) == (1, True)


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("PRAGMA user_version = 999", "from a newer release"),
        ("UPDATE calls SET body = x'ff00' WHERE id = 'call-7'", "1 damaged row: call call-7"),
        ("UPDATE calls SET body = 5", "200 damaged rows"),
        ("UPDATE runs SET body = '{}'", "1 damaged row: run "),
        ("DROP TABLE calls", "no such table"),
    ],
)
def test_what_cannot_be_read_is_named(home, statement, words):
    execute(home, statement)
    code, page = examine()
    assert (code, words in page) == (1, True)


@pytest.mark.parametrize("index_kept", [True, False])
def test_the_log_of_a_killed_run_is_read_and_left_alone(home, index_kept):
    script = f"""
import os, sqlite3
db = sqlite3.connect({str(home.database)!r}, isolation_level=None)
db.execute("DELETE FROM calls WHERE id = 'call-7'")
os._exit(0)
"""
    in_a_process(script, home.path)
    if not index_kept:
        Path(f"{home.database}-shm").unlink()
    code, page = examine()
    assert (code, "199 calls" in page) == (0, True)


@posix_only
@pytest.mark.parametrize("locked", [None, ".", "runs", "journal", "inferock.db"])
def test_a_read_only_home_is_a_problem(home, locked):
    # Mode bits do not stop root, so the second pass, with everything imported, runs as another user.
    script = """
import contextlib, io, os
from pytest_inferock.cli.doctor import command
with contextlib.redirect_stdout(io.StringIO()):
    command.callback()
os.chdir(os.environ["INFEROCK_HOME"])
os.environ["TIKTOKEN_CACHE_DIR"] = "."
if os.geteuid() == 0:
    os.seteuid(65534)
command.callback()
"""
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(home.path, folder, dirs_exist_ok=True)
        for name in (".", "runs", "journal", "inferock.db"):
            Path(copy, name).chmod(0o555 if name == locked else 0o777)
        page = in_a_process(script, copy)
    assert ("cannot be written: Permission denied" in page) == bool(locked)


@posix_only
def test_a_home_that_takes_no_more_bytes_is_a_problem(home):
    script = """
import resource
from pytest_inferock.cli.doctor import command
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
command.callback()
"""
    assert "cannot be written: File too large" in in_a_process(script, home.path)


def test_a_file_in_the_homes_place_is_a_problem(home, monkeypatch):
    monkeypatch.setenv("INFEROCK_HOME", str(home.database / "home"))
    code, page = examine()
    assert (code, "cannot be written" in page) == (1, True)


@pytest.mark.parametrize("days", [60, 61])
def test_the_price_tables_date_comes_with_advice(home, monkeypatch, days):
    as_of = load_table("openai").as_of
    monkeypatch.setattr(doctor, "today", lambda: as_of + timedelta(days))
    _, page = examine()
    assert f"as of {as_of} ({days} days old)" in page
    assert ("inferock prices update" in page, "support no claim" in page) == (True, days > 60)
