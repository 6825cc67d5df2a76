"""The proxy as tests use it: in this process with `proxying`, or as the `inferock serve` command with `Served`."""

import http.client
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from typing import NamedTuple

from pytest_inferock.core.home import Home
from pytest_inferock.core.secrets import Secret
from pytest_inferock.core.settings import Settings
from pytest_inferock.grading.grader import Grader
from pytest_inferock.ledger.build import build_ledger
from pytest_inferock.providers.access import every_access
from pytest_inferock.proxy.server import Listener, Proxy
from pytest_inferock.recording.active_run import LocalRun
from pytest_inferock.records.run import Run
from pytest_inferock.store.store import Store
from tests.support import preloaded

LOCAL_KEY = "local-key-for-tests-5Hq8"
PROMPT = "Name the harbour where the Zephyrine docks."
CHAT_PATH = "/openai/v1/chat/completions"


def chat(prompt=PROMPT, **fields):
    messages = [{"role": "user", "content": prompt}]
    return json.dumps({"model": "gpt-6-luna", "max_completion_tokens": 200, "messages": messages, **fields}).encode()


def until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Door:
    """A plain HTTP client of the proxy, and a view of what it stored."""

    url: str

    def open(self, path=CHAT_PATH, body=None, headers=None, method="POST"):
        """Send a request, and give its connection. A header whose value is None is left out."""
        connection = http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=60)
        headers = {"authorization": f"Bearer {LOCAL_KEY}", "content-type": "application/json", **(headers or {})}
        body = chat() if body is None and method == "POST" else body
        connection.request(method, path, body, {name: value for name, value in headers.items() if value is not None})
        return connection

    def send(self, *request, **options):
        with closing(self.open(*request, **options)) as connection:
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def stored(self):
        with Store(Home()) as store:
            return list(store.select(store.runs()[-1:]).calls())

    def receipt(self):
        with Store(Home()) as store:
            return build_ledger(store.select(store.runs()[-1:])).receipt

    def codes(self):
        """How often each signal is on the receipt."""
        found = {}
        for finding in (finding for section in self.receipt().providers for finding in section.findings):
            found[finding.code] = found.get(finding.code, 0) + finding.count
        return found


class Embedded(Door):
    def __init__(self, proxy):
        self.proxy, self.url = proxy, proxy.url


@contextmanager
def proxying(environ, cap_usd=None, **options):
    """Look at `stored()` and `receipt()` after the block, when every call is in."""
    listener = Listener(every_access(Settings(), environ), Secret(LOCAL_KEY))
    with Store(Home()) as store:
        active_run = LocalRun(store, Run(mode="proxy", cap_usd=cap_usd))
        with Proxy(listener, active_run, Grader(Settings(), may_download=False), **options) as proxy:
            yield Embedded(proxy)
        active_run.finish()


class Served(Door):
    """After the block, `output` is all that it printed and `process.returncode` how it ended."""

    def __init__(self, env, *arguments, **options):
        self.process = preloaded.Popen(
            [sys.executable, "-m", "pytest_inferock", "serve", "--port", "0", *map(str, arguments)],
            env={**os.environ, "INFEROCK_LOCAL_KEY": LOCAL_KEY, "COLUMNS": "200", **env},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            **options,
        )
        self.output = ""

    def __enter__(self):
        self.read_to("Ctrl-C")
        self.url = re.search(r"http://\S+", self.output)[0]
        return self

    def __exit__(self, *_):
        with self.process:
            if self.process.poll() is None:
                self.process.send_signal(signal.SIGTERM)
            self.output += self.process.stdout.read()

    def read_to(self, text):
        while text not in self.output:
            line = self.process.stdout.readline()
            assert line, self.output
            self.output += line


def confined(server, home):
    """Variables for a real client: a scratch home, no look-ups, and a web proxy that carries nothing anywhere."""
    return {
        **dict.fromkeys(
            ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"), server.url
        ),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
        "HOME": str(home),
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
        "DO_NOT_TRACK": "1",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }
