"""The project as users get it: from a wheel, from a git URL, and as a fresh clone."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.provider import LoopbackProvider
from tests.support.suite import Project

pytestmark = pytest.mark.program
ROOT = Path(__file__).parents[2]


def run(*command, cwd, env=None, code=0):
    done = subprocess.run(command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, encoding="utf-8")
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + (done.stderr if code else "")


@pytest.fixture
def repository(tmp_path):
    """The working tree, less what git ignores, as a repository of its own."""
    copy = tmp_path / "repository"
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    run("git", "init", "-q", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-qm", "Copy", cwd=copy)
    return copy


def installed(tmp_path, repository, source, extra=""):
    """The folder of its programs, and an empty one to work in."""
    programs, empty = tmp_path / "venv" / "bin", tmp_path / "empty"
    run(sys.executable, "-m", "venv", programs.parent, cwd=tmp_path)
    if source == "wheel":
        run(programs / "pip", "wheel", "-q", "--no-deps", repository, cwd=tmp_path)
        [wheel] = tmp_path.glob("*.whl")
        address = wheel.as_uri()
    else:
        address = f"git+file://localhost{repository}"
    run(programs / "pip", "install", "-q", f"pytest-inferock[{extra}] @ {address}", cwd=tmp_path)
    shutil.rmtree(repository)
    empty.mkdir()
    return programs, empty


@pytest.mark.parametrize(("source", "extra"), [("wheel", "serve"), ("git", "bedrock"), ("wheel", "otel")])
def test_each_extra_is_enough_by_itself_and_the_others_are_named(tmp_path, repository, source, extra):
    programs, empty = installed(tmp_path, repository, source, extra)
    log = ROOT / "docs" / "guides" / "examples" / "made-up-log.jsonl"
    with LoopbackProvider() as server:
        env = server.env("openai") | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"{server.url}/openai"}
        env |= {"AWS_ACCESS_KEY_ID": "AKIAMADEUP0000000000", "AWS_SECRET_ACCESS_KEY": "made-up-cloud-key-7Qm2Xv9Lk4Tz"}
        env |= {"AWS_REGION": "eu-west-1", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": f"{server.url}/bedrock"}
        accepted = Project(empty).plan(env, providers=("bedrock",)).estimate.hash
        commands = {
            "serve": (programs / "inferock", "run", "--", "true"),
            "bedrock": (programs / "pytest", "--inferock", "--providers=bedrock", f"--accept-estimate={accepted}"),
            "otel": (programs / "inferock", "audit", log, "--otel", "--fail-on=never"),
        }
        run(*commands.pop(extra), cwd=empty, env=env)
        assert bool(server.requests) == (extra != "serve")
        for missing, command in commands.items():
            assert f"pytest-inferock[{missing}]" in run(*command, cwd=empty, env=env, code=4)
    if extra == "serve":
        run(programs / "python", "-c", "import pytest_inferock.dashboard.app", cwd=empty)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_from_an_empty_folder_once_installed(tmp_path, repository, source):
    programs, empty = installed(tmp_path, repository, source)
    offline = run(programs / "pytest", "--inferock-offline", "--inferock-report=offline", cwd=empty)
    assert "SIMULATED" in offline
    receipt = json.loads((empty / "offline" / "receipt.json").read_bytes())
    assert [part["surfaces_watched"] for part in receipt["providers"]] == [12, 12, 11, 11]
    assert (empty / "offline" / "receipt.html").stat().st_size > 0

    with LoopbackProvider() as server:
        live = (programs / "pytest", "--inferock", "--inferock-report=live")
        assert "shipped, measured on" in run(*live, "--inferock-estimate", cwd=empty, env=server.env("openai"))
        estimate = json.loads((empty / "live" / "estimate.json").read_bytes())
        run(*live, f"--accept-estimate={estimate['hash']}", cwd=empty, env=server.env("openai"))
        assert len(server.calls) == estimate["planned_calls"]
    run(programs / "inferock", "verify", "live", cwd=empty)


def test_the_demo_sets_up_a_fresh_clone_once(repository):
    demo = (sys.executable, "scripts/dev.py", "demo")
    assert "SIMULATED suite run, complete" in run(*demo, cwd=repository)
    # With no index, a second installation would fail.
    assert "70 calls" in run(*demo, "--providers=gemini", cwd=repository, env={"PIP_NO_INDEX": "1"})
    assert run("git", "status", "--porcelain", cwd=repository) == ""
