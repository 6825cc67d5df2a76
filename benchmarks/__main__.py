"""Print each speed figure as a ratio to a floor measured in the same run.

python -m benchmarks [GROUP…]
"""

import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from tests.support.environment import isolate

# Each module's `measure(scratch)` yields Figures.
GROUPS = ("suite", "proxy", "agents", "watch", "audit", "receipt", "costs_page", "commands")
# It takes as long as several of the others, so it runs only when it is named.
SLOW_GROUPS = ("million",)


def main(groups: list[str]) -> None:
    if unknown := set(groups) - {*GROUPS, *SLOW_GROUPS}:
        sys.exit(f"No benchmark group {', '.join(sorted(unknown))}. Choose from: {', '.join(GROUPS + SLOW_GROUPS)}.")
    isolate(os.environ)
    print("| Work | Measured | Floor | Ratio | Target |\n|---|--:|---|--:|---|")
    for group in groups or GROUPS:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["INFEROCK_HOME"] = str(Path(scratch) / "home")
            for figure in import_module(f"benchmarks.{group}").measure(Path(scratch)):
                measured, floor = (f"{_number(value)} {figure.unit}" for value in (figure.measured, figure.floor))
                cells = (figure.work, measured, f"{figure.floor_name}: {floor}", f"{figure.ratio:.2f}×", figure.verdict)
                print(f"| {' | '.join(cells)} |", flush=True)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


main(sys.argv[1:])
