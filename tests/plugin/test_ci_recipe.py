"""The commands in docs/ci.md, run as its workflows would run them."""

import json
import re
import shlex
from pathlib import Path

import yaml

from tests.support.cli import inferock

PAGE = (Path(__file__).parents[2] / "docs" / "ci.md").read_text(encoding="utf-8")
# The cost gate's recipe is run by tests/costs.
SINGLE, MATRIX, _ = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL))


def command(job, program):
    (line,) = [step["run"] for step in job["steps"] if step.get("run", "").startswith(program)]
    return line.removeprefix(program)


def test_the_hash_from_a_laptop_with_no_key_runs_the_workflow(project, server):
    env = server.env("openai", "anthropic")
    hosts = {name: value for name, value in env.items() if name.endswith("BASE_URL")}
    (estimate,) = re.findall(r"^pytest (--inferock-estimate .*)", PAGE, re.MULTILINE)
    accepted = project.pytest(*estimate.split(), env=hosts | {"INFEROCK_HOME": "laptop"}).output.split()[-1]

    line = command(SINGLE["jobs"]["receipt"], "exec pytest").replace("sha256:YOUR_HASH", accepted)
    run = project.pytest(*shlex.split(line), env=env)
    assert run.code == 0, run.output
    assert inferock("verify", "receipt", cwd=project.folder).returncode == 0
    assert len(list((project.folder / "baselines" / "drift").glob("*.json"))) == 2


def test_a_matrix_merges_into_one_receipt(project, server):
    job = MATRIX["jobs"]["receipt"]
    (project.folder / "reports").mkdir()
    for provider in (entry["provider"] for entry in job["strategy"]["matrix"]["include"]):
        env = server.env(provider) | {"INFEROCK_HOME": f"home-{provider}"}
        line = command(job, "exec pytest").replace("${{ matrix.provider }}", provider)
        run = project.pytest(*line.replace("${{ matrix.hash }}", project.plan(env).estimate.hash).split(), env=env)
        assert run.code == 0, run.output
        (project.folder / "receipt").rename(project.folder / "reports" / provider)

    line = command(MATRIX["jobs"]["merge"], "inferock").replace("reports/*", "reports/openai reports/gemini")
    assert inferock(*line.split(), cwd=project.folder).returncode == 0
    merged = json.loads((project.folder / "merged" / "receipt.json").read_text())
    assert merged["totals"]["calls"] == len(server.calls) == 141
