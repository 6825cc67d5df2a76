"""Whether a report's files are as they were written."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from decimal import ROUND_HALF_EVEN, Decimal
from functools import partial
from typing import Any
from zlib import crc32

import msgspec

from pytest_inferock.core.encoding import to_json
from pytest_inferock.core.money import exact_usd, usd
from pytest_inferock.records.call import decode_call
from pytest_inferock.report.folder import ReportFolder
from pytest_inferock.report.report import (
    CALLS_FILE,
    INDEX_FILE,
    PAGES,
    RECEIPT_FILE,
    STANDALONE,
    page_hash,
    receipt_digest,
)

_DOLLARS = re.compile(r"\$\d(?:[\d,]*\d)?(?:\.\d+)?")
_AMOUNT_FIELD = re.compile(r'usd":"(\d{1,12}(?:\.\d{1,15})?)\d*"')


class _Named(msgspec.Struct):
    """A call, however badly the rest of it was edited."""

    id: str


def digest_holds(folder: ReportFolder) -> bool:
    def holds_for(lines: Iterable[bytes]) -> bool:
        hasher = hashlib.sha256()
        for line in lines:
            hasher.update(line + b"\n")
        return receipt_digest(folder.as_written, hasher.hexdigest()) == folder.receipt.digest

    return holds_for(line for _, line in folder.lines()) or holds_for(_compact(line) for _, line in folder.lines())


def changed_calls(folder: ReportFolder) -> Iterator[str]:
    """For a folder whose digest does not hold."""
    index = folder.path / INDEX_FILE
    if not index.is_file():
        yield f"{INDEX_FILE} is missing, so a changed call can be named only where it changes a figure."
        return
    with index.open(encoding="utf-8", errors="replace") as file:
        expected = dict(entry.strip().rpartition(" ")[::2] for entry in file if entry.strip())
    for number, line in folder.lines():
        try:
            call_id = msgspec.json.decode(line, type=_Named).id
        except (ValueError, RecursionError):
            yield f"Line {number} of {CALLS_FILE} is not a call."
            continue
        if call_id not in expected:
            yield f"Call {call_id} (line {number}) was added."
        elif expected.pop(call_id) not in (str(crc32(line)), str(crc32(_compact(line)))):
            yield f"Call {call_id} (line {number}) was edited."
    yield from (f"Call {call_id} was dropped." for call_id in expected)


def changed_pages(folder: ReportFolder) -> Iterator[str]:
    """A page that is not there misleads nobody."""
    receipt = folder.receipt
    for name in (*PAGES, *filter(STANDALONE.fullmatch, receipt.pages)):
        if (folder.path / name).is_file():
            page, digest = (folder.path / name).read_text(encoding="utf-8-sig", errors="replace"), str(receipt.digest)
            hashed = receipt.pages.get(name)
            if digest not in page or not (page_hash(page, digest) == hashed if hashed else _same_amounts(page, folder)):
                yield f"{name} does not say what {RECEIPT_FILE} says."


def _same_amounts(page: str, folder: ReportFolder) -> bool:
    """All that can be checked of a page with no hash: it shows the totals, and no amount that the receipt lacks."""
    document, totals = to_json(folder.as_written).decode(), folder.receipt.totals
    # Only version 1 has such pages, and this is how it rounded.
    rounded = partial(usd, rounding=ROUND_HALF_EVEN)
    known = {write(Decimal(amount)) for amount in _AMOUNT_FIELD.findall(document) for write in (rounded, exact_usd)}
    headline = re.search(r"money loss\D*?(" + _DOLLARS.pattern + ")", page, re.IGNORECASE)
    shown = set(_DOLLARS.findall(page))
    return (
        shown <= known.union(_DOLLARS.findall(document))
        and rounded(totals.spent_usd) in shown
        and (headline is not None and headline[1] == rounded(totals.money_loss_usd))
    )


def _compact(line: bytes) -> bytes:
    """The same content with our spacing, escapes and order of keys: a script that edits one call rewrites them all."""
    try:
        return to_json(_in_order(msgspec.json.decode(line), msgspec.to_builtins(decode_call(line))))
    except (ValueError, ArithmeticError, RecursionError):
        return line


def _in_order(value: Any, model: Any) -> Any:
    if isinstance(value, dict) and isinstance(model, dict):
        return {key: _in_order(value[key], model.get(key)) for key in model | value if key in value}
    if isinstance(value, list) and isinstance(model, list | tuple):
        return [_in_order(*pair) for pair in zip(value, model, strict=True)]
    return value
