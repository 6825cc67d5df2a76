"""`inferock audit` as a user runs it."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import preloaded
from tests.support import recordings as r
from tests.support.cli import inferock

COMMAND = [sys.executable, "-m", "pytest_inferock", "audit"]
KEY = "sk-proj-Zr8Qw3Lm5Xv7Tn2Kp9Bd4Hs6"
NOT_JSON = r.line(
    asked=r.ASKED | {"response_format": {"type": "json_object"}}, sent_headers={"authorization": f"Bearer {KEY}"}
)


def receipt():
    return json.loads(Path("out/receipt.json").read_text())


@pytest.mark.parametrize(
    ("lines", "options", "code", "said"),
    [
        ([r.line()], [], 0, "spent $0.000101"),
        ([NOT_JSON], [], 1, "a.jsonl:1: The request declared JSON"),
        ([NOT_JSON], ["--fail-on=never"], 0, "BROKEN_OUTPUT"),
        ([r.line()], ["--require=stream_termination"], 1, "stream_termination is required"),
        ([NOT_JSON, "{"], [], 2, "Cannot read a.jsonl:2"),
        ([r.line("https://example.com")], [], 2, "Nothing was checked"),
    ],
)
def test_gates(lines, options, code, said):
    Path("a.jsonl").write_text(r.json_lines(*lines))
    done = inferock("audit", "a.jsonl", "--report=out", *options)
    assert (done.returncode, done.stderr) == (code, "")
    assert said in done.stdout
    written = [
        path for root in ("out", os.environ["INFEROCK_HOME"]) for path in Path(root).rglob("*") if path.is_file()
    ]
    assert not any(KEY.encode() in path.read_bytes() for path in written)


@pytest.mark.parametrize(("path", "said"), [("absent.har", "Cannot read absent.har"), (".", "Found no file in .")])
def test_nothing_to_read_is_refused_before_a_run_begins(path, said):
    done = inferock("audit", path)
    assert (done.returncode, said in done.stderr) == (4, True)
    assert not Path(os.environ["INFEROCK_HOME"]).exists()


def test_the_run_is_stored_and_every_broken_line_is_named():
    Path("a.jsonl").write_text(r.json_lines(NOT_JSON, *["{]"] * 30))
    done = inferock("audit", "a.jsonl")
    assert all(f"a.jsonl:{number}:" in done.stdout + done.stderr for number in range(2, 32))
    inferock("receipt", "--report=out")
    assert (receipt()["mode"], receipt()["totals"]["money_loss_usd"]) == ("audit", r.COST)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_a_receipt(stop):
    os.mkfifo("endless.jsonl")
    with preloaded.Popen([*COMMAND, "endless.jsonl", "--report=out"], stdout=subprocess.DEVNULL) as process:
        with Path("endless.jsonl").open("w") as pipe:
            pipe.write(r.json_lines(r.line()) * 2000)
            process.send_signal(stop)
            pipe.buffer.raw.close()
        assert process.wait(60) == 2
    assert receipt()["totals"]["calls"] > 0
    assert "interrupted" in receipt()["problems"][0]


def test_a_terminal_gets_a_progress_bar():
    Path("a.har").write_text(r.LAYOUTS["chrome.har"])
    screen, terminal = pty.openpty()
    shown = b""
    with subprocess.Popen(
        [*COMMAND, "a.har"], stdout=subprocess.DEVNULL, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ):
        os.close(terminal)
        with suppress(OSError):
            while more := os.read(screen, 4096):
                shown += more
    os.close(screen)
    assert b"Auditing" in shown
    assert b"100%" in shown


def test_calls_of_one_second_keep_the_order_of_their_file():
    names = [f"line-{number}" for number in range(20)]
    lines = [r.line(id=name, recorded_at="2026-12-30T10:00:00Z", answer=r.ANSWER | {"id": name}) for name in names]
    Path("same.jsonl").write_text(r.json_lines(*lines))
    inferock("audit", "same.jsonl", "--report", "out")
    assert [json.loads(line)["source_id"] for line in Path("out/calls.jsonl").read_text().splitlines()] == names
