"""Installs actionlint, a linter of GitHub Actions workflows, into .tools/actionlint. It needs micromamba."""

import shutil
import subprocess
import sys
from pathlib import Path

PREFIX = Path(__file__).resolve().parent.parent / ".tools" / "actionlint"
PROGRAM = PREFIX / "bin" / "actionlint"


def install() -> Path:
    if not PROGRAM.exists():
        if not shutil.which("micromamba"):
            sys.exit("actionlint is installed with micromamba, which is not on PATH. Install it, and run this again.")
        shutil.rmtree(PREFIX, ignore_errors=True)
        subprocess.run(["micromamba", "create", "-qy", "-p", PREFIX, "-c", "conda-forge", "actionlint"], check=True)
    return PROGRAM


if __name__ == "__main__":
    print(install())
