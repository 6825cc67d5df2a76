"""Writes the report folder."""

import hashlib
import os
import re
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zlib import crc32

import msgspec
from msgspec.structs import replace

from pytest_inferock import __version__
from pytest_inferock.core.encoding import digest, new_id, to_json, to_pretty_json
from pytest_inferock.core.errors import StoreError
from pytest_inferock.core.files import replacing, write_file
from pytest_inferock.core.settings import Assumptions
from pytest_inferock.ledger.build import Ledger, build_ledger
from pytest_inferock.ledger.losses import Loss
from pytest_inferock.ledger.model import Receipt
from pytest_inferock.ledger.scratch import ScratchCalls
from pytest_inferock.report import html, markdown
from pytest_inferock.store.selection import Selection

RECEIPT_FILE = "receipt.json"
CALLS_FILE = "calls.jsonl"
# Each call's id and checksum. It proves nothing, but lets `verify` name the call that broke the digest.
INDEX_FILE = "calls.index"
PAGES = {"receipt.md": markdown.render, "receipt.html": html.render}
# The name of the copy of receipt.html that is for sending alone. A name from a receipt is used only if it fits this.
STANDALONE = re.compile(r"inferock-receipt-[\w-]{1,200}\.html")


@dataclass(frozen=True)
class Report:
    receipt: Receipt
    folder: Path
    # Why the folder could not be written. The receipt still stands.
    error: str | None = None
    losses: list[Loss] = field(default_factory=list)


class _Written(msgspec.Struct):
    pages: dict[str, str]
    digest: str


def publish(selection: Selection, folder: Path, assumptions: Assumptions | None = None) -> Report:
    with selection.store.snapshot():
        ledger = build_ledger(selection, assumptions)
        try:
            calls_sha256 = _write_calls(selection, ledger.amended, folder)
            return Report(_write_receipt(ledger, calls_sha256, folder), folder, losses=ledger.losses)
        except StoreError as error:
            return Report(ledger.receipt, folder, str(error), ledger.losses)


def standalone_name(receipt: Receipt) -> str:
    runs = receipt.runs
    parts = [receipt.label, runs[0].id if runs else "no-run", len(runs) > 1 and f"and-{len(runs) - 1}-more"]
    parts += [f"{name}-{at:%Y%m%d}" for name, at in (("since", receipt.since), ("until", receipt.until)) if at]
    return f"inferock-receipt-{'-'.join(part for part in parts if part)}.html"


def receipt_digest(document: dict[str, Any], calls_sha256: str) -> str:
    """Of receipt.json's content as written, whichever release wrote it. That holds the hashes of the pages."""
    return digest({"calls": calls_sha256, "receipt": document | {"digest": None}})


def page_hash(page: str, shown_digest: str) -> str:
    """A page shows the digest, so that is left out. So is spacing, which git and editors change."""
    return hashlib.sha256(" ".join(page.replace(shown_digest, "").split()).encode()).hexdigest()


def _write_receipt(ledger: Ledger, calls_sha256: str, folder: Path) -> Receipt:
    stand_in = new_id()
    receipt = replace(ledger.receipt, written_by=f"pytest-inferock {__version__}", digest=stand_in)
    pages = {name: render(receipt, ledger.losses) for name, render in PAGES.items()}
    pages[standalone_name(receipt)] = pages["receipt.html"]
    _remove_earlier_copy(folder, keep=pages)
    receipt.pages = {name: page_hash(page, stand_in) for name, page in pages.items()}
    receipt.digest = receipt_digest(msgspec.json.decode(to_json(receipt)), calls_sha256)
    write_file(folder / RECEIPT_FILE, to_pretty_json(receipt))
    for name, page in pages.items():
        write_file(folder / name, page.replace(stand_in, receipt.digest).encode())
    return receipt


def _remove_earlier_copy(folder: Path, keep: Container[str]) -> None:
    """A report replaces the one before it, whose copy has another name. One that was edited is the user's own."""
    with suppress(OSError, ValueError, RecursionError):
        earlier = msgspec.json.decode((folder / RECEIPT_FILE).read_bytes(), type=_Written)
        for name in filter(STANDALONE.fullmatch, earlier.pages):
            page = folder / name
            if name not in keep and page_hash(page.read_text(encoding="utf-8"), earlier.digest) == earlier.pages[name]:
                page.unlink()


def append_step_summary(report: Report) -> None:
    """Under GitHub Actions, show the receipt on the job's page."""
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        # A summary is a courtesy: the receipt is in the log and the report, so failing to add it fails nothing.
        with suppress(OSError), Path(path).open("a", encoding="utf-8") as summary:
            summary.write(markdown.render(report.receipt, report.losses) + "\n")


def _write_calls(selection: Selection, amended: ScratchCalls, folder: Path) -> str:
    hasher = hashlib.sha256()
    with replacing(folder / CALLS_FILE) as calls_file, replacing(folder / INDEX_FILE) as index_file:
        for lines, changed in amended.alongside(map(dict, selection.lines())):
            lines |= changed
            chunk = b"\n".join([*lines.values(), b""])
            hasher.update(chunk)
            calls_file.write(chunk)
            index_file.write("".join([f"{call_id} {crc32(line)}\n" for call_id, line in lines.items()]).encode())
    return hasher.hexdigest()
