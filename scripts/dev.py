"""Work on a fresh clone with nothing but Python. Each command first sets up what it needs in .venv.

python scripts/dev.py demo [pytest options]   run the suite on simulated providers: no key, no spend
python scripts/dev.py test [pytest options]   run the project's tests
python scripts/dev.py setup                   install everything, the linters and type checker included
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

# What each command installs. Each holds all that the ones before it do.
NEEDS = {"demo": ".", "test": ".[test]", "setup": ".[dev]"}


def run(*command: object, failure: str) -> None:
    if subprocess.call([str(word) for word in command], cwd=ROOT):
        sys.exit(failure)


def set_up(command: str) -> None:
    """Install what a command needs, unless that was done for this pyproject.toml in this folder."""
    state = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT)).hexdigest()[:16]
    commands = list(NEEDS)
    enough = commands[commands.index(command) :]
    if PYTHON.exists() and any((VENV / f"ready-{done}-{state}").exists() for done in enough):
        return
    print(f"Setting up {VENV}. This happens once.", file=sys.stderr, flush=True)
    if not (PYTHON.exists() and any(VENV.glob("*/pip*"))):
        no_venv = "Could not make .venv. On Debian or Ubuntu, install python3-venv and run this again."
        run(sys.executable, "-m", "venv", VENV, failure=no_venv)
    install = (PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable", NEEDS[command])
    run(*install, failure="pip could not install the project. Fix what it reports above, and run this again.")
    (VENV / f"ready-{command}-{state}").touch()


def main(arguments: "list[str]") -> int:
    if sys.version_info < (3, 11):  # noqa: UP036  This script is the first thing that an older Python meets.
        sys.exit(f"pytest-inferock needs Python 3.11 or newer, and this is {sys.version.split()[0]}.")
    command, *options = arguments or ["--help"]
    if command not in NEEDS:
        print(__doc__)
        return 0 if command in ("-h", "--help") else 2
    set_up(command)
    if command == "demo":
        # The project's own conftest.py needs the test extra.
        options = ["--inferock-offline", "--noconftest", *options]
    else:
        no_vocabularies = "Could not fetch the tokenizer vocabularies that the tests need."
        run(PYTHON, ROOT / "scripts" / "vocabularies.py", failure=no_vocabularies)
    if command == "setup":
        return 0
    if command == "test":
        # Many tests wait, so there are more workers than a small machine has cores. A file's tests share their set-up.
        options = ["-n", "4", "--dist", "loadfile", *options]
    environment = {**os.environ, "PATH": os.pathsep.join([str(PYTHON.parent), *os.get_exec_path()])}
    with subprocess.Popen([PYTHON, "-m", "pytest", *options], cwd=ROOT, env=environment) as pytest:
        try:
            return pytest.wait()
        except KeyboardInterrupt:
            # Ctrl-C reached pytest too, which now writes its report.
            return pytest.wait()


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
