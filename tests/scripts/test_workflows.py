"""Every GitHub Actions workflow in the README and the docs."""

import re
import subprocess
from pathlib import Path

import pytest

from scripts.actionlint import install

ROOT = Path(__file__).parents[2]
WORKFLOWS = {
    f"{page.relative_to(ROOT)}-{number}": block
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
    for number, block in enumerate(re.findall(r"```ya?ml\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL), 1)
    if re.search(r"^\s*(- )?(jobs|steps|uses):", block, re.MULTILINE)
}
# The first major versions that run on Node 24. GitHub's runners no longer have Node 20, and actionlint does not say so.
ON_NODE_24 = {"checkout": 5, "setup-python": 6, "cache": 5, "upload-artifact": 6, "download-artifact": 7, "attest": 4}


def faults_in(workflow):
    # Without these two, the result would depend on what else is installed.
    command = [install(), "-shellcheck=", "-pyflakes=", "-no-color", "-"]
    done = subprocess.run(command, input=workflow, capture_output=True, encoding="utf-8", check=False)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.program
@pytest.mark.parametrize("name", WORKFLOWS)
def test_a_workflow_passes_actionlint(name):
    assert faults_in(WORKFLOWS[name]) == (0, "")
    assert "unexpected key" in faults_in(WORKFLOWS[name].replace("runs-on:", "run-on:"))[1]


def test_every_action_runs_on_node_24():
    used = set(re.findall(r"uses: actions/([\w-]+)@v(\d+)", "".join(WORKFLOWS.values())))
    assert used
    assert [(name, major) for name, major in used if int(major) < ON_NODE_24[name]] == []
