"""Suite runs as a user starts them: pytest in a subprocess, in a folder of its own."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from pytest_inferock.core.settings import load_settings
from pytest_inferock.suite.plan.model import Choices
from pytest_inferock.suite.plan.plan import make_plan
from tests.support import preloaded
from tests.support.provider import KEYS

OUR_PLUGINS_ONLY = {
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTEST_PLUGINS": "pytest_inferock.plugin.entry,xdist.plugin",
}


@dataclass
class Finished:
    code: int
    output: str
    folder: Path

    @property
    def receipt(self):
        return json.loads((self.folder / "report" / "receipt.json").read_text())

    @property
    def calls(self):
        return [json.loads(line) for line in (self.folder / "report" / "calls.jsonl").read_text().splitlines()]

    @property
    def problems(self):
        return "\n".join(self.receipt["problems"])

    def states(self, provider):
        section = next(section for section in self.receipt["providers"] if section["provider"] == provider)
        return {row["id"]: row["state"] for row in section["surfaces"]}

    def shows_a_key(self):
        """In the output, or in any file of the project or the home."""
        files = [path for root in (self.folder, Path(os.environ["INFEROCK_HOME"])) for path in root.rglob("*")]
        texts = [self.output.encode(), *(path.read_bytes() for path in files if path.is_file())]
        return any(key.encode() in text for key in KEYS.values() for text in texts)


class Project:
    def __init__(self, folder, *, every_plugin=False):
        """Loading every installed plugin takes as long as a small run, so only tests about them ask for it."""
        self.folder = folder
        self._plugins = {} if every_plugin else OUR_PLUGINS_ONLY
        self._popen = subprocess.Popen if every_plugin else preloaded.Popen

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def start(self, *args, env=None, launcher=("-m", "pytest"), **popen):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return self._popen(
            [sys.executable, *launcher, *map(str, args)],
            cwd=self.folder,
            env={**os.environ, "COLUMNS": "160", **self._plugins, **(env or {})},
            encoding="utf-8",
            start_new_session=True,
            **streams | popen,
        )

    def wait(self, process, timeout=120):
        try:
            output, _ = process.communicate(timeout=timeout)
        finally:
            process.kill()
        return Finished(process.returncode, output, self.folder)

    def pytest(self, *args, **options):
        return self.wait(self.start(*args, **options))

    def offline(self, *args, **options):
        return self.pytest("--inferock-offline", "--inferock-report=report", *args, **options)

    def plan(self, env, **choices):
        return make_plan(Choices(**choices), load_settings(self.folder), env)

    def consent(self, env, cap_usd=None):
        """The options of a live run of every provider in `env`, with its estimate accepted."""
        accepted = self.plan(env, cap_usd=cap_usd).estimate.hash
        cap = [f"--spend-cap={cap_usd}"] if cap_usd else []
        return ["--inferock", "--inferock-report=report", "--accept-estimate", accepted, *cap]

    def live(self, env, *args, cap_usd=None, **options):
        return self.pytest(*self.consent(env, cap_usd), *args, env=env, **options)
