"""Runs `inferock reconcile --fetch`, which calls no model, and keeps its result and the pages that it saved."""

import json
import re
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from pytest_inferock.core.home import Home
from pytest_inferock.reconcile.model import Reconciliation
from pytest_inferock.reconcile.sources import midnight
from pytest_inferock.store.store import Store


@dataclass(repr=False)
class Fetched:
    provider: str
    # What the command said on its error stream, with keys removed.
    said: str
    result: Reconciliation | None
    # The `data` of every page.
    rows: list[dict]
    # Of the calls in the home, on each day that was fetched.
    recorded_tokens: Counter[date]

    def __str__(self):
        return f"inferock reconcile --fetch {self.provider}"


def fetch(provider):
    with TemporaryDirectory() as folder:
        command = ["reconcile", "--fetch", provider, "--since", "7d", "--json", "--report", folder]
        done = subprocess.run(
            [sys.executable, "-m", "pytest_inferock", *command], capture_output=True, encoding="utf-8", check=False
        )
        files = {path.name: path.read_text(encoding="utf-8") for path in Path(folder).glob(f"{provider}-*.json")}
    if not done.stdout:
        return Fetched(provider, done.stderr, None, [], Counter())
    rows = [row for text in files.values() for page in _pages(text) for row in page["data"]]
    # A file's name has the first and last day that were fetched.
    first, last = map(date.fromisoformat, re.findall(r"\d{4}-\d\d-\d\d", next(iter(files))))
    result = msgspec.json.decode(done.stdout, type=Reconciliation)
    return Fetched(provider, done.stderr, result, rows, _recorded_tokens(provider, first, last))


def _recorded_tokens(provider, first, last):
    """From the store, since a reconciliation has no line for a day that the export lacks."""
    tokens = Counter()
    with Store(Home()) as store:
        for call in store.real_traffic(midnight(first), midnight(last + timedelta(1))).calls():
            if call.provider == provider and call.usage and not (call.mocked or call.route == "embeddings"):
                tokens[call.started_at.date()] += call.usage.input + call.usage.output
    return tokens


def _pages(text):
    while text := text.lstrip():
        page, end = json.JSONDecoder().raw_decode(text)
        yield page
        text = text[end:]
