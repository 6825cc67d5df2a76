"""Files that hold each call from before it is sent until the database has it.

Appending to one waits for no other process, and takes a tenth of the time of a commit.
"""

import os
import threading
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path

from pytest_inferock.core.encoding import to_json
from pytest_inferock.records.call import Call, decode_call


class Journal:
    """One writer's view of a folder that any number may share. Safe to call from any thread.

    A watched test may mock the file system. So writing reads nothing back, and uses nothing that can be patched later.
    """

    _unlink = staticmethod(os.unlink)

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._prefix = f"{folder}{os.sep}"
        self._mutex = threading.RLock()
        # By run, the file that is being added to.
        self._open: dict[str, str] = {}
        # The calls in each file of this writer's that is not yet removed.
        self._own: dict[str, list[Call]] = {}
        self._begun = 0

    def add(self, call: Call) -> bool:
        """Whether all of it was written."""
        # The line break comes first, so that a line which was cut short spoils no other.
        line = b"\n" + to_json(call)
        with self._mutex, suppress(OSError):
            if not (path := self._open.get(call.run_id)):
                self._begun += 1
                path = self._open[call.run_id] = f"{self._prefix}{call.run_id}.{self._begun}"
            calls = self._own.setdefault(path, [])
            with FileIO(path, "a") as file:
                written = file.write(line)
            if written == len(line):
                calls.append(call)
                return True
        return False

    def close_files(self) -> tuple[list[str], list[Call]]:
        """This writer's files that are not yet removed, and their calls. Later calls go to new ones."""
        with self._mutex:
            self._open.clear()
            return list(self._own), [call for calls in self._own.values() for call in calls]

    def files(self, run_ids: Container[str] | None = None) -> list[Path]:
        """Whoever wrote them."""
        return [path for path in self._folder.glob("*.*") if run_ids is None or path.stem in run_ids]

    def remove(self, files: Iterable[str]) -> None:
        """Once the database has their calls."""
        for path in files:
            # On Windows a reader may have it open. A later call of `remove` tries again.
            with suppress(OSError):
                with suppress(FileNotFoundError):
                    self._unlink(path)
                with self._mutex:
                    self._own.pop(path, None)


def calls_in(files: Iterable[Path]) -> Iterator[Call]:
    for path in files:
        # Its writer removes a file once the database has its calls.
        with suppress(FileNotFoundError):
            for line in path.read_bytes().splitlines():
                # A call is sent only once its whole line is written.
                with suppress(ValueError):
                    yield decode_call(line)
