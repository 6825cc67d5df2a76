"""`inferock serve`, `inferock run` and `inferock doctor`, as a user types them."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import preloaded
from tests.support.cli import inferock
from tests.support.provider import KEYS, LoopbackProvider
from tests.support.proxy import LOCAL_KEY, PROMPT, Door, Served, chat

RUN = [sys.executable, "-m", "pytest_inferock", "run", "--"]
ONE_CALL = f"""
import os, urllib.request as http
request = http.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", {chat()!r})
request.add_header("authorization", "Bearer " + os.environ["OPENAI_API_KEY"])
try:
    with http.urlopen(request) as reply:
        reply.read()
        print(reply.status)
except http.HTTPError as error:
    print(error.status)
"""
THREE_SDKS = f"""
import anthropic, openai
from google import genai
messages = [{{"role": "user", "content": {PROMPT!r}}}]
openai.OpenAI().chat.completions.create(model="gpt-6-luna", messages=messages)
anthropic.Anthropic().messages.create(model="claude-haiku-5-5", max_tokens=200, messages=messages)
with genai.Client() as client:
    client.models.generate_content(model="gemini-3.1-flash-lite", contents={PROMPT!r})
print("only mine")
"""


def everything_in_the_home():
    files = [path for path in Path(os.environ["INFEROCK_HOME"]).rglob("*") if path.is_file()]
    assert {"inferock.db", "receipt.json", "receipt.html", "calls.jsonl"} <= {path.name for path in files}
    return b"".join(path.read_bytes() for path in files).decode("latin-1")


class TestServe:
    def test_it_prints_a_new_key_and_ends_on_a_receipt_that_holds_no_prompt_or_key(self):
        with (
            LoopbackProvider(script=lambda request: request.error("bad_key") if request.number else None) as server,
            Served(server.env("openai", "gemini") | {"INFEROCK_LOCAL_KEY": ""}) as door,
        ):
            key = re.search(r"OPENAI_API_KEY=(\S+)", door.output)[1]
            assert door.send(headers={"authorization": f"Bearer {key}"}).status == 200
            assert door.send(headers={"authorization": f"Bearer {key}"}).status == 401
            question = json.dumps({"contents": [{"parts": [{"text": PROMPT}]}]})
            path = f"/gemini/v1/models/gemini-3.1-flash-lite:generateContent?key={key}"
            assert door.send(path, question, {"authorization": None}).status == 400
            assert b"<html" in door.send("/", method="GET").body
        # Gemini's only call was refused.
        assert door.process.returncode == 2
        assert f"export OPENAI_BASE_URL={door.url}/openai/v1 " in door.output
        assert "Anthropic is off: set ANTHROPIC_API_KEY" in door.output
        assert "3 calls" in door.output
        home = everything_in_the_home()
        assert [text for text in (*KEYS.values(), key, "Zephyrine") if text in home] == []
        assert [text for text in KEYS.values() if text in door.output] == []

    def test_a_chosen_key_and_a_malformed_request_are_never_printed(self):
        with Served({}) as door, closing(door.open("/health", method="GET")) as connection:
            connection.getresponse().read()
            connection.send(f"GET /gemini/?key={LOCAL_KEY} \x01 HTTP/1.1\r\n\r\n".encode())
            assert b" 400 " in connection.sock.recv(100)
        assert LOCAL_KEY not in door.output
        assert "Traceback" not in door.output

    def test_a_stop_lets_a_call_in_flight_finish(self):
        go = threading.Event()

        def script(request):
            go.wait(60)

        with LoopbackProvider(script=script) as server, Served(server.env()) as door, closing(door.open()) as waiting:
            server.wait_for_calls(1)
            door.process.send_signal(signal.SIGINT)
            door.read_to("waiting up to")
            go.set()
            assert b"usage" in waiting.getresponse().read()
            door.read_to("Report:")
        assert [call.outcome for call in door.stored()] == ["delivered"]

    def test_a_second_stop_gives_it_up_and_it_is_still_on_the_receipt(self):
        with LoopbackProvider(["hang"]) as server, Served(server.env()) as door, closing(door.open()):
            server.wait_for_calls(1)
            door.process.send_signal(signal.SIGTERM)
            door.read_to("waiting up to")
            door.process.send_signal(signal.SIGTERM)
            door.read_to("Report:")
        assert [call.outcome for call in door.stored()] == ["abandoned"]
        assert door.codes() == {}
        assert "may have been billed" in door.output

    def test_a_port_in_use_is_refused_and_leaves_no_run(self):
        with socket.create_server(("127.0.0.1", 0)) as taken:
            done = inferock("serve", "--port", taken.getsockname()[1])
        assert (done.returncode, "Choose another with --port" in done.stderr) == (4, True)
        assert not Path(os.environ["INFEROCK_HOME"]).exists()


@pytest.mark.parametrize("arguments", [["serve"], ["run", "--", "true"]])
def test_without_the_extra_it_says_how_to_install_it(arguments):
    program = "import sys; sys.modules['aiohttp'] = None; from pytest_inferock.cli.main import main; sys.exit(main())"
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    assert (done.returncode, "pytest-inferock[serve]" in done.stderr) == (4, True)
    assert "Traceback" not in done.stderr


class TestRun:
    def test_the_three_sdks_need_no_change_and_stdout_is_the_programs_own(self, tmp_path):
        with LoopbackProvider() as server:
            done = inferock("run", "--report", tmp_path, "--", sys.executable, "-c", THREE_SDKS, env=server.env())
        assert (done.returncode, done.stdout) == (0, "only mine\n")
        assert "money loss $0.00" in done.stderr
        receipt = json.loads((tmp_path / "receipt.json").read_text())
        assert (receipt["mode"], receipt["totals"]["calls"], receipt["totals"]["unpriced_calls"]) == ("proxy", 3, 0)
        assert [request.key for request in server.calls] == [KEYS["openai"], KEYS["anthropic"], KEYS["gemini"]]

    def test_the_program_holds_only_the_local_key(self):
        others = {"GEMINI_API_KEY": "second-gemini-key", "OPENAI_ADMIN_KEY": "the-admin-key-1", "NO_PROXY": "a.test"}
        with LoopbackProvider() as server:
            env = server.env("openai", "gemini") | others | {"MY_AUTH": f"Bearer {KEYS['openai']}", "no_proxy": ""}
            env["OPENAI_API_BASE"] = env["OPENAI_BASE_URL"] + "/"
            done = inferock("run", sys.executable, "-c", "import os, json; print(json.dumps({**os.environ}))", env=env)
        seen = json.loads(done.stdout)
        key = seen["OPENAI_API_KEY"]
        assert [text for text in (*KEYS.values(), "second-gemini-key", "the-admin-key") if text in done.stdout] == []
        assert (seen["GOOGLE_API_KEY"], seen["GEMINI_API_KEY"], seen["MY_AUTH"]) == (key, key, f"Bearer {key}")
        assert "ANTHROPIC_API_KEY" not in seen
        assert seen["OPENAI_API_BASE"] == seen["OPENAI_BASE_URL"] != env["OPENAI_BASE_URL"]
        assert seen["NO_PROXY"] == "a.test,127.0.0.1"
        assert "No call went through the proxy" in done.stderr

    @pytest.mark.parametrize(
        ("options", "ending", "printed", "code"),
        [
            ([], "", "200", 0),
            (["--fail-on", "loss"], "", "200", 1),
            (["--fail-on", "loss"], "raise SystemExit(7)", "200", 7),
            (["--spend-cap", "0.0000001"], "", "402", 2),
        ],
    )
    def test_the_exit_code_is_the_programs_if_it_failed_and_else_the_receipts(self, options, ending, printed, code):
        with LoopbackProvider(["served_model_mismatch"]) as server:
            done = inferock("run", *options, "--", sys.executable, "-c", ONE_CALL + ending, env=server.env())
        assert (done.returncode, done.stdout.strip()) == (code, printed)

    @pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
    def test_a_signal_is_passed_on_and_a_receipt_is_still_written(self, number):
        program = [sys.executable, "-uc", ONE_CALL + "input()"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with (
            LoopbackProvider() as server,
            preloaded.Popen([*RUN, *program], env=os.environ | server.env(), **pipes) as process,
        ):
            assert process.stdout.readline() == b"200\n"
            process.send_signal(number)
            assert b"1 call" in process.stderr.read()
        assert process.returncode == 128 + number
        assert Door().receipt().totals.calls == 1

    def test_ctrl_c_at_a_terminal_reaches_the_program_once(self):
        program = (
            "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [2]); print('ready'); "
            "first = signal.sigwaitinfo([2]); print('heard', first.si_pid, signal.sigtimedwait([2], 1))"
        )
        take_terminal = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
        ours, theirs = pty.openpty()
        command = [sys.executable, "-c", take_terminal, *RUN, sys.executable, "-c", program]
        with (
            LoopbackProvider() as server,
            os.fdopen(ours, "r+b", buffering=0) as terminal,
            subprocess.Popen(command, env=os.environ | server.env(), stdin=theirs) as process,
        ):
            os.close(theirs)
            assert b"Still open" in terminal.readline()
            assert b"ready" in terminal.readline()
            terminal.write(b"\x03")
            assert b"heard 0 None" in terminal.readline()
            while b"Report:" not in terminal.readline():
                pass
        assert process.returncode == 0

    @pytest.mark.parametrize(
        ("program", "keyed", "words"), [("python app.py", True, "separate words"), ("true", False, "OPENAI_API_KEY")]
    )
    def test_what_cannot_start_is_refused_and_leaves_no_run(self, program, keyed, words):
        with LoopbackProvider() as server:
            done = inferock("run", "--", program, env=server.env() if keyed else {})
        assert (done.returncode, words in done.stderr) == (4, True)
        assert not Path(os.environ["INFEROCK_HOME"]).exists()


class TestDoctor:
    def test_it_shows_the_set_up_with_no_key_in_full_no_network_and_no_home(self, tmp_path):
        (tmp_path / "pyproject.toml").write_text('[tool.inferock.models]\nopenai = "gpt-5.4-nano"\n')
        with LoopbackProvider() as server:
            env = server.env("openai") | {"TIKTOKEN_CACHE_DIR": str(tmp_path), "COLUMNS": "400"}
            done = inferock("doctor", cwd=tmp_path, env=env)
        assert (done.returncode, server.requests) == (0, [])
        assert KEYS["openai"][:-4] not in done.stdout
        for expected in (
            f"…{KEYS['openai'][-4:]} from OPENAI_API_KEY",
            "not set (GOOGLE_API_KEY or GEMINI_API_KEY)",
            f"{server.base_url('openai')} (not the provider's own",
            "gpt-5.4-nano, retire",
            "2027-04-01",
            "shipped, measured on",
            " old)",
            "o200k_base   missing",
        ):
            assert expected in done.stdout
        assert not Path(os.environ["INFEROCK_HOME"]).exists()

    def test_one_problem_does_not_hide_the_others(self, tmp_path):
        (tmp_path / "pyproject.toml").write_text('[tool.inferock.models]\nopenai = "gpt-5"\ngemini = "made-up"\n')
        env = {"ANTHROPIC_BASE_URL": "https://me:hunter22@gateway.test", "COLUMNS": "400"}
        done = inferock("doctor", cwd=tmp_path, env=env)
        assert done.returncode == 1
        for expected in ("gpt-5 was retired on 2026-12-11", "pricing unknown", "holds a password", "3 problems to fix"):
            assert expected in done.stdout
        assert "hunter22" not in done.stdout
