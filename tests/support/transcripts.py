"""Runs a page's commands in order, in a copy of the examples, and brings the output that it shows up to date.

A `console` block has commands after `$ `, each with its output, where a line of … stands for lines left out. An `sh`
block has commands that must succeed. Exporting a provider's key points that provider at the simulator on loopback.
"""

import os
import pty
import re
import shlex
import shutil
import subprocess
import sys
from difflib import SequenceMatcher
from itertools import groupby
from pathlib import Path

from pytest_inferock.providers.registry import PROVIDERS, entry_of
from tests.support import preloaded
from tests.support.provider import LoopbackProvider

ROOT = Path(__file__).parents[2]
EXAMPLES = Path("docs", "guides", "examples")
PAGES = (ROOT / "README.md", *sorted((ROOT / "docs" / "guides").glob("*.md")))
GAP = "…"
SHOWN_FOLDER = "/home/you/pytest-inferock"
# tests/scripts/test_installing.py installs the project and runs the demo, and the test command runs this file.
_SET_UP = re.compile(r"pip install .*|python scripts/dev\.py (demo|test)")
_MODULES = {"pytest": "pytest", "inferock": "pytest_inferock"}
# A run's id, a time of day, how long pytest took, and a hash.
_VARYING = re.compile(r"\d{8}-\d{6}-\w{6}|\d{4}-\d\d-\d\d \d\d:\d\d UTC| in [\d.]+s.*|sha256:\w+")


class Shell:
    def __init__(self, folder, server):
        shutil.copytree(ROOT / EXAMPLES, folder / EXAMPLES, ignore=_left_by_a_reader)
        self._root = self._cwd = folder.resolve()
        self._server, self._code = server, 0
        self._env = {name: value for name, value in os.environ.items() if name != "INFEROCK_HOME"} | {
            "COLUMNS": "100",
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
            # Of the plugins that are installed here, only those that a reader has.
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_PLUGINS": "pytest_inferock.plugin.entry,pytest_recording.plugin",
        }

    def run(self, line, *, codes=(0,)):
        """The lines that the command prints."""
        words, env = shlex.split(line, comments=True), {}
        while "=" in words[0]:
            env.update([words.pop(0).split("=", 1)])
        match words:
            case ["cd", folder]:
                self._cwd /= folder
            case ["export", assignment]:
                (provider,) = [each for each in PROVIDERS if assignment.split("=")[0] in entry_of(each).key_variables]
                self._env |= self._server.env(provider)
            case ["echo", "$?"]:
                return [str(self._code)]
            case [program, *arguments] if program in _MODULES:
                self._code, output = self._start([sys.executable, "-m", _MODULES[program], *arguments], env)
                assert self._code in codes, f"`{line}` exited {self._code}:\n{output}"
                return [each.rstrip() for each in output.replace(str(self._root), SHOWN_FOLDER).splitlines()]
            case _:
                assert _SET_UP.fullmatch(" ".join(words)), f"No test runs `{line}`."
        return []

    def _start(self, command, env):
        # The reader is at a terminal, and agrees to the estimate.
        keyboard, terminal = pty.openpty()
        os.write(keyboard, b"RUN\n")
        streams = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with preloaded.Popen(command, cwd=self._cwd, env=self._env | env, encoding="utf-8", **streams) as process:
            try:
                output, _ = process.communicate(timeout=300)
            finally:
                process.kill()
                os.close(keyboard)
                os.close(terminal)
        return process.returncode, output


def _left_by_a_reader(folder, names):
    return [name for name in names if Path(folder, name).is_dir() and "cassettes" not in Path(folder, name).parts]


def refreshed(page, folder):
    """The same text, if all of the output that it shows is what the program prints."""

    def block(found):
        kind, body = found.groups()
        if kind == "sh":
            for line in body.splitlines():
                shell.run(line)
            return found[0]
        lines = []
        for command, *shown in map(str.splitlines, re.split(r"^\$ ", body, flags=re.MULTILINE)[1:]):
            # Many examples show a gate that fails.
            lines += [f"$ {command}", *excerpt(shell.run(command, codes=(0, 1)), shown)]
        return "\n".join(["```console", *lines, "```"])

    with LoopbackProvider() as server:
        shell = Shell(folder, server)
        return re.sub(r"^```(sh|console)\n(.*?)^```", block, page, flags=re.DOTALL | re.MULTILINE)


def excerpt(printed, shown):
    """The parts of `printed` that `shown` quotes. A line that differs only in what varies stays as it was shown."""
    as_shown = {_steady(line): line for line in shown}
    passages = [list(lines) for is_gap, lines in groupby(shown, GAP.__eq__) if not is_gap]
    result, position = [], 0
    for passage in passages:
        if position == len(printed):
            break
        start = position if not result and shown[0] != GAP else _most_like(passage[0], printed, position)
        to_the_end = passage is passages[-1] and shown[-1] != GAP
        position_after = len(printed) if to_the_end else _most_like(passage[-1], printed, start) + 1
        result += [GAP] * (start > position)
        result += [as_shown.get(_steady(line), line) for line in printed[start:position_after]]
        position = position_after
    return result + [GAP] * (position < len(printed))


def _steady(line):
    return _VARYING.sub("", line)


def _most_like(line, printed, start):
    likeness = [SequenceMatcher(None, _steady(line), _steady(each)).ratio() for each in printed[start:]]
    return start + likeness.index(max(likeness))
