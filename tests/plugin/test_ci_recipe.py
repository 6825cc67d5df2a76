"""The commands in docs/ci.md, run as its workflows would run them."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import yaml

from tests.support.cli import inferock

PAGE = (Path(__file__).parents[2] / "docs" / "ci.md").read_text(encoding="utf-8")
SINGLE, MATRIX = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL))


def command(job, program):
    (line,) = [step["run"] for step in job["steps"] if step.get("run", "").startswith(program)]
    return line.removeprefix(program)


def restore(job, artifact, folder):
    """Run that step in a new job's folder, with a stand-in for gh that finds `artifact` if it exists."""
    (step,) = [step for step in job["steps"] if step.get("id") == "restore"]
    gh = 'gh() { if [ "$1" = run ]; then cp -R "$ARTIFACT" "${@: -1}"; elif [ -d "$ARTIFACT" ]; then echo 7; fi; }\n'
    env = {**os.environ, "ARTIFACT": str(artifact), "RUNNER_TEMP": str(artifact.parent)}
    subprocess.run(["bash", "-ec", gh + step["run"]], cwd=folder, env=env, check=True)


def test_the_hash_from_a_laptop_with_no_key_runs_the_workflow(project, server, tmp_path_factory):
    env = server.env("openai", "anthropic")
    hosts = {name: value for name, value in env.items() if name.endswith("BASE_URL")}
    (estimate,) = re.findall(r"^pytest (--inferock-estimate .*)", PAGE, re.MULTILINE)
    accepted = project.pytest(*estimate.split(), env=hosts | {"INFEROCK_HOME": "laptop"}).output.split()[-1]

    job, artifact = SINGLE["jobs"]["receipt"], tmp_path_factory.mktemp("runner") / "artifact"
    restore(job, artifact, project.folder)
    line = command(job, "exec pytest").replace("sha256:YOUR_HASH", accepted)
    run = project.pytest(*shlex.split(line), env=env | job["env"])
    assert run.code == 0, run.output
    assert inferock("verify", "receipt", cwd=project.folder).returncode == 0

    for kept in job["steps"][-1]["with"]["path"].split():
        shutil.copytree(project.folder / kept, artifact / kept, ignore=shutil.ignore_patterns(".*"))
    next_week = tmp_path_factory.mktemp("next")
    restore(job, artifact, next_week)
    assert len(list((next_week / "baselines" / "drift").glob("*.json"))) == 2
    assert len(json.loads(inferock("history", "--json", cwd=next_week, env=job["env"]).stdout)) == 1


def test_a_matrix_merges_into_one_receipt(project, server):
    job = MATRIX["jobs"]["receipt"]
    (project.folder / "reports").mkdir()
    for provider in (entry["provider"] for entry in job["strategy"]["matrix"]["include"]):
        env = server.env(provider) | {"INFEROCK_HOME": f"home-{provider}"}
        line = command(job, "exec pytest").replace("${{ matrix.provider }}", provider)
        run = project.pytest(*line.replace("${{ matrix.hash }}", project.plan(env).estimate.hash).split(), env=env)
        assert run.code == 0, run.output
        (project.folder / "receipt").rename(project.folder / "reports" / provider)

    line = command(MATRIX["jobs"]["merge"], "inferock")
    assert inferock(*line.split(), cwd=project.folder).returncode == 0
    merged = json.loads((project.folder / "merged" / "receipt.json").read_text())
    assert merged["totals"]["calls"] == len(server.calls) == 141

    # When only one job left an artifact, it is downloaded into no folder of its own.
    lone = project.folder / "lone"
    shutil.copytree(project.folder / "reports" / "gemini", lone / "reports")
    assert inferock(*line.split(), cwd=lone).returncode == 0
    merged = json.loads((lone / "merged" / "receipt.json").read_text())
    assert merged["totals"]["calls"] == sum(call.provider == "gemini" for call in server.calls)
