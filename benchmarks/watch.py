"""OpenAI's SDK calling a loopback server that answers at once, under pytest with and without --inferock-watch.

A figure is the mean over calls made back to back, so that it includes the grading and storing that go on beside them.
Processor time also includes the last batch, which is graded after the last call.
"""

import json
import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure, run_python
from benchmarks.proxy_peers import PLAIN, STREAMED
from benchmarks.proxy_servers import peer

ROUNDS, WARMING_CALLS, TIMED_CALLS = 3, 50, 800
MODES = {
    "unwatched": (),
    "watched": ("--inferock-watch", "--inferock-report=report"),
    "capped": ("--inferock-watch", "--inferock-report=report", "--inferock-spend-cap=1000"),
}

_TEST = f"""
import json, pathlib, time
import openai

def test_calls():
    client, times = openai.OpenAI(), {{}}
    for kind, request in (("call", json.loads({PLAIN!r})), ("stream", json.loads({STREAMED!r}))):
        for calls in ({WARMING_CALLS}, {TIMED_CALLS}):
            wall, processor = time.perf_counter(), time.process_time()
            for _ in range(calls):
                list(client.chat.completions.create(**request))
            times[kind] = (time.perf_counter() - wall) / calls * 1000
            time.sleep(0.6)
            times[kind + ", processor time"] = (time.process_time() - processor) / calls * 1000
    pathlib.Path("times.json").write_text(json.dumps(times))
"""


def measure(scratch: Path) -> Iterator[Figure]:
    (scratch / "test_calls.py").write_text(_TEST)
    with peer("provider") as provider:
        rounds = [{mode: _times(scratch, provider, mode) for mode in MODES} for _ in range(ROUNDS)]
    for mode, label in (("watched", "Watch mode"), ("capped", "Watch mode under a cap")):
        for kind in rounds[0][mode]:
            measured, floor = (statistics.median(times[name][kind] for times in rounds) for name in (mode, "unwatched"))
            target = None if "processor" in kind else 1.5
            yield Figure(f"{label}, per SDK {kind}", "unwatched", measured, floor, "ms", target)


def _times(scratch: Path, provider: str, mode: str) -> dict[str, float]:
    env = {"OPENAI_BASE_URL": f"{provider}/v1", "OPENAI_API_KEY": "sk-benchmark", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run_python("-m", "pytest", "-p", "pytest_inferock.plugin.entry", *MODES[mode], cwd=scratch, env=env)
    if mode != "unwatched":
        totals = json.loads((scratch / "report" / "receipt.json").read_text())["totals"]
        if totals["calls"] != 2 * (WARMING_CALLS + TIMED_CALLS) or totals["lower_bound"]:
            raise RuntimeError(f"Not every call was graded: {totals}")
    return json.loads((scratch / "times.json").read_text())
