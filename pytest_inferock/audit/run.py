"""An audit from beginning to end: read, grade and store, a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pytest_inferock.audit.copies import Copies
from pytest_inferock.audit.files import SUFFIXES, find_files
from pytest_inferock.audit.reader import FORMATS, Reader
from pytest_inferock.core.errors import InputError
from pytest_inferock.core.labels import Labels
from pytest_inferock.core.settings import Settings
from pytest_inferock.core.text import printable
from pytest_inferock.grading.grader import Grader
from pytest_inferock.providers.routes import Hosts
from pytest_inferock.recording.active_run import Export, LocalRun
from pytest_inferock.records.call import Call
from pytest_inferock.records.reason import reason
from pytest_inferock.records.run import Run
from pytest_inferock.store.selection import Selection
from pytest_inferock.store.store import Store

MOST_PROBLEMS_LISTED = 20

_BATCH = 1000


class Audit:
    """Making one finds its files. `on_unlisted` hears of each problem that the receipt has no room for."""

    def __init__(
        self,
        paths: Sequence[Path],
        settings: Settings,
        on_unlisted: Callable[[str], None],
        labels: Labels | None = None,
    ) -> None:
        self._run = Run(mode="audit", assumptions=settings.assumptions)
        self._hosts = Hosts(settings)
        self._grader = Grader(settings, may_download=True, labels=labels)
        self._on_unlisted = on_unlisted
        self._unlisted = 0
        self._files = find_files(paths, lambda error: self._report(f"Cannot read {error.filename}: {error.strerror}."))
        if not (self._files or self._run.problems):
            raise InputError(
                f"Found no file in {', '.join(map(str, paths))} that ends in {', '.join(SUFFIXES)}, with or without "
                ".gz. A file with another ending must be named itself."
            )
        self.total_bytes = sum(file.size for file in self._files)

    def conduct(self, store: Store, on_read: Callable[[int], None], export: Export | None = None) -> Selection:
        """Ctrl-C ends it early, with a receipt of what was graded."""
        active_run = LocalRun(store, self._run)
        active_run.export = export
        reader = Reader(self._run.id, self._hosts, self._report, on_read)
        batch: list[Call] = []
        try:
            for call in self._calls(reader):
                batch.append(call)
                if len(batch) == _BATCH:
                    full, batch = batch, []
                    active_run.record(full)
                    if active_run.store_failed:
                        break
        except KeyboardInterrupt:
            active_run.report(reason("problem.audit_interrupted"))
        active_run.record(batch)
        if self._unlisted:
            active_run.report(reason("problem.more_unread", number=self._unlisted))
        if reader.census.calls + reader.census.fetches == reader.census.replies_not_saved and not self._run.problems:
            active_run.report(reason("problem.nothing_audited", formats=FORMATS))
        self._run.notes += reader.census.notes()
        return active_run.finish()

    def _calls(self, reader: Reader) -> Iterator[Call]:
        copies = Copies()
        for file in self._files:
            copies.next_file()
            for exchange in reader.exchanges(file):
                reader.census.fetches += bool(exchange.fetched)
                for call in self._grader.calls_in(exchange):
                    reader.census.calls += bool(exchange.fetched)
                    if call.failure and not call.fetched and copies.is_copy(exchange, call):
                        reader.census.copied_failures += 1
                    else:
                        yield call

    def _report(self, problem: str) -> None:
        if len(self._run.problems) < MOST_PROBLEMS_LISTED:
            self._run.problems.append(reason("problem.text", text=printable(problem)))
        else:
            self._unlisted += 1
            self._on_unlisted(printable(problem))
