"""Starts the servers that the proxy's benchmarks call, each in a process of its own, on loopback."""

import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

from benchmarks.proxy_peers import MODEL
from pytest_inferock.core.home import Home
from pytest_inferock.store.store import Store
from scripts.litellm_proxy import PROGRAM as LITELLM
from scripts.portkey_gateway import PROGRAM as PORTKEY

ROOT = Path(__file__).parent.parent
_KEY = "sk-benchmark-local-key"
HEADERS = {"authorization": f"Bearer {_KEY}", "content-type": "application/json", "x-stainless-retry-count": "0"}

# Portkey has no option for the address, and would listen on every one.
_ON_LOOPBACK = """data:text/javascript,import net from "node:net"; const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port, _, ready) { return listen.call(this, port, "127.0.0.1", ready) }"""


class Ours:
    """A running `inferock serve`. Whoever calls it adds to `answered`."""

    def __init__(self, url: str, pid: int, home: Home) -> None:
        self.url, self.pid, self._home = url, pid, home
        self.answered = 0

    def wait_for_grading(self) -> None:
        with Store(self._home) as store:
            pending = """SELECT 1 FROM calls WHERE instr(body, '"outcome":"pending"') LIMIT 1"""
            while any(self._home.journal.iterdir()) or store.rows(pending):
                time.sleep(0.2)

    def check_all_were_graded(self) -> None:
        with Store(self._home) as store:
            graded = sum(
                bool(call.cost_usd) and call.counts == ("recounted", "recounted") and not call.signals
                for call in store.select(store.runs()[-1:]).calls()
            )
        if graded != self.answered:
            raise RuntimeError(f"The proxy answered {self.answered} calls, but {graded} are priced and recounted.")

    def peak_mb(self) -> float | None:
        """Of the proxy and every process that it started. None except on Linux."""
        return _peak_mb(self.pid) if sys.platform == "linux" else None


def _peak_mb(pid: int | str) -> float:
    own = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 10**6
    children = (
        child for listed in Path(f"/proc/{pid}/task").glob("*/children") for child in listed.read_text().split()
    )
    return own + sum(map(_peak_mb, children))


@contextmanager
def _process(command: list[object], env: dict[str, str], **options: object) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(list(map(str, command)), env={**os.environ, **env}, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.communicate()


@contextmanager
def peer(*arguments: str) -> Iterator[str]:
    command = [sys.executable, "-m", "benchmarks.proxy_peers", *arguments]
    with _process(command, {}, cwd=ROOT, stdout=subprocess.PIPE) as process:
        yield process.stdout.readline().strip()


@contextmanager
def inferock(provider: str, home: Home, *options: str) -> Iterator[Ours]:
    """Raises at the end unless every answered call was priced, and recounted on both sides."""
    env = {
        "OPENAI_BASE_URL": f"{provider}/v1",
        "OPENAI_API_KEY": "sk-benchmark-" + "provider-key" * 12,
        "INFEROCK_LOCAL_KEY": _KEY,
        "INFEROCK_HOME": str(home.path),
    }
    command = [sys.executable, ROOT / "benchmarks" / "as_openai.py", "serve", "--port", 0, *options]
    with _process(command, env, cwd=home.path.parent, stdout=subprocess.PIPE) as process:
        ours = Ours(re.search(r"http://\S+", process.stdout.readline())[0] + "/openai/v1", process.pid, home)
        yield ours
    ours.check_all_were_graded()


@contextmanager
def litellm(provider: str, scratch: Path) -> Iterator[str]:
    """One worker, as ours has, with no database and no logging callback."""
    config = scratch / "litellm.yaml"
    config.write_text(
        f"model_list:\n- model_name: {MODEL}\n"
        f"  litellm_params: {{model: openai/{MODEL}, api_base: '{provider}/v1', api_key: sk-benchmark}}\n"
        f"general_settings: {{master_key: {_KEY}}}\nlitellm_settings: {{telemetry: false}}\n"
    )
    port = _free_port()
    # Each of these is a file that it would otherwise fetch.
    local = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
    env = {f"LITELLM_LOCAL_{name}": "True" for name in local} | {"LITELLM_TELEMETRY": "False", "LITELLM_LOG": "ERROR"}
    command = [LITELLM, "--config", config, "--host", "127.0.0.1", "--port", port, "--telemetry", "False"]
    with _started(command, env, scratch, f"http://127.0.0.1:{port}/health/liveliness"):
        yield f"http://127.0.0.1:{port}/v1"


@contextmanager
def portkey(scratch: Path) -> Iterator[str]:
    """With no console, log or cache. It has no key, and calls only the host in `portkey_headers`."""
    port = _free_port()
    command = ["node", "--import", _ON_LOOPBACK, PORTKEY, f"--port={port}", "--headless"]
    with _started(command, {"NODE_ENV": "production", "DO_NOT_TRACK": "1"}, scratch, f"http://127.0.0.1:{port}/"):
        yield f"http://127.0.0.1:{port}/v1"


def portkey_headers(provider: str) -> dict[str, str]:
    return {"x-portkey-provider": "openai", "x-portkey-custom-host": f"{provider}/v1"}


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def _started(command: list[object], env: dict[str, str], scratch: Path, health: str) -> Iterator[None]:
    log = scratch / f"{Path(command[0]).name}.log"
    with log.open("w") as output, _process(command, env, cwd=scratch, stdout=output, stderr=output) as process:
        deadline = time.monotonic() + 180
        while True:
            try:
                httpx.get(health).raise_for_status()
                break
            except httpx.HTTPError:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-3000:]}") from None
                time.sleep(0.5)
        yield
