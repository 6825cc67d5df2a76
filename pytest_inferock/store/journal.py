"""Files that hold each call from before it is sent until the database has it.

Appending to one waits for no other process, and takes a tenth of the time of a commit.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pytest_inferock.core.encoding import to_json
from pytest_inferock.records.call import Call, decode_call


class Journal:
    """One writer's view of a folder that any number may share. Safe to call from any thread."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._mutex = threading.RLock()
        # By run, the file that is being added to.
        self._open: dict[str, Path] = {}
        self._own: list[Path] = []
        self._begun = 0

    def add(self, call: Call) -> None:
        # The line break comes first, so that a line which was cut short spoils no other.
        line = b"\n" + to_json(call)
        with self._mutex:
            if not (path := self._open.get(call.run_id)):
                self._begun += 1
                path = self._open[call.run_id] = self._folder / f"{call.run_id}.{self._begun}"
                self._own.append(path)
            with path.open("ab", len(line) + 1) as file:
                file.write(line)

    def close_files(self) -> list[Path]:
        """This writer's files that are not yet removed. Later calls go to new ones."""
        with self._mutex:
            self._open.clear()
            return list(self._own)

    def files(self, run_id: str = "*") -> list[Path]:
        """Whoever wrote them."""
        return list(self._folder.glob(f"{run_id}.*"))

    def remove(self, files: Iterable[Path]) -> None:
        for path in files:
            # On Windows a reader may have it open. A later call of `remove` tries again.
            with suppress(PermissionError):
                path.unlink(missing_ok=True)
                with self._mutex, suppress(ValueError):
                    self._own.remove(path)


def calls_in(files: Iterable[Path]) -> Iterator[Call]:
    for path in files:
        # Its writer removes a file once the database has its calls.
        with suppress(FileNotFoundError):
            for line in path.read_bytes().splitlines():
                # A call is sent only once its whole line is written.
                with suppress(ValueError):
                    yield decode_call(line)
