import os
import subprocess
import sys

from tests.support import preloaded


def inferock(*args, cwd=None, env=None):
    """Run the command as a user would. `env` adds to the environment."""
    command = [sys.executable, "-m", "pytest_inferock", *map(str, args)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environ = {**os.environ, "COLUMNS": "120", **(env or {})}
    with preloaded.Popen(command, cwd=cwd, env=environ, encoding="utf-8", **streams) as process:
        try:
            stdout, stderr = process.communicate(timeout=300)
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)
