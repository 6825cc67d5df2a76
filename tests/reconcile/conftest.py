from itertools import count

import pytest
from msgspec.structs import replace

from pytest_inferock.core.home import Home
from pytest_inferock.core.settings import Settings
from pytest_inferock.ledger.build import build_ledger
from pytest_inferock.reconcile.compare import reconcile
from pytest_inferock.store.store import Store
from tests.support.calls import store_run


class Workspace:
    """A home, and a folder to save exports in."""

    def __init__(self, folder):
        self.folder = folder
        self.numbers = count()

    def record(self, calls, mode="proxy"):
        run_id = f"run-{next(self.numbers)}"
        with Store(Home()) as store:
            store_run(store, [replace(call, run_id=run_id) for call in calls], id=run_id, mode=mode)
        return calls

    def save(self, *texts):
        paths = [self.folder / f"export-{next(self.numbers)}" for _ in texts]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return paths

    def reconcile(self, *texts, **options):
        return self.compare(self.save(*texts), **options)

    def compare(self, paths, settings=None, report="report", **options):
        return reconcile(paths, Home(), settings or Settings(), self.folder / report, **options).result

    def calls(self):
        with Store(Home()) as store:
            return {call.id: call for call in store.select(store.runs()).calls()}

    def receipt(self):
        with Store(Home()) as store:
            return build_ledger(store.select(store.runs())).receipt


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)
