"""Runs a user's project, from tests/watch/projects, under pytest in a process of its own."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from pytest_inferock.records.call import decode_call
from tests.support import preloaded

PROJECTS = Path(__file__).parents[1] / "watch" / "projects"
# No prompt of these projects lacks it, so it must be nowhere in a home.
PRIVATE = "zanzibar"


@dataclass
class Watched:
    folder: Path
    code: int
    output: str

    @property
    def receipt(self):
        return json.loads((self.folder / "report" / "receipt.json").read_text())

    @property
    def calls(self):
        return [decode_call(line) for line in (self.folder / "report" / "calls.jsonl").read_bytes().splitlines()]

    def calls_of(self, test):
        return [call for call in self.calls if call.task.rpartition("::")[2] == test]

    @property
    def failures(self):
        """What each test that failed said, by its name."""
        cases = ElementTree.parse(self.folder / "junit.xml").iter("testcase")
        return {case.get("name"): fault.text for case in cases for fault in case if fault.tag in ("failure", "error")}

    def written(self):
        """Every byte of the home and the report."""
        files = [path for name in ("home", "report") for path in (self.folder / name).rglob("*") if path.is_file()]
        return b"".join(path.read_bytes() for path in files)


def run_project(
    folder, server, *args, project=None, files=None, watch=True, plugins=(), env=None, meanwhile=None, fresh=False
):
    """Only the plugins that are named are loaded, which is quicker. `meanwhile` is given the running process.

    A `fresh` interpreter has imported no HTTP library yet.
    """
    shutil.copy(PROJECTS / "asking.py", folder)
    if project:
        shutil.copy(PROJECTS / f"{project}.py", folder / f"test_{project}.py")
    for name, text in (files or {}).items():
        (folder / name).write_text(text)
    command = [sys.executable, "-m", "pytest", "--junitxml=junit.xml", "--strict-markers", *args]
    command += [f"-p{plugin}" for plugin in ("pytest_inferock.plugin.entry", *plugins)]
    command += ["--inferock-watch", "--inferock-report=report"] if watch else []
    own = {"INFEROCK_HOME": str(folder / "home"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "SERVER": server.url}
    environ = {**os.environ, **server.env(), **own, "COLUMNS": "120", **(env or {})}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    with (subprocess if fresh else preloaded).Popen(command, cwd=folder, env=environ, **options) as process:
        try:
            if meanwhile:
                meanwhile(process)
            output, _ = process.communicate(timeout=300)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    return Watched(folder, process.returncode, output)


def codes(calls):
    return [signal.code for call in calls for signal in call.signals]
