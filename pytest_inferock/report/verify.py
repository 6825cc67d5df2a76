"""Checks that a report is as it was written, and that its figures follow from its calls."""

from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from typing import Any

import msgspec

from pytest_inferock.core.encoding import to_json
from pytest_inferock.core.money import exact_usd
from pytest_inferock.core.text import excerpt
from pytest_inferock.ledger.build import build_ledger
from pytest_inferock.ledger.derived import without_derived
from pytest_inferock.ledger.scratch import ScratchCalls
from pytest_inferock.records.call import Call, decode_call
from pytest_inferock.records.run import RULES_VERSION
from pytest_inferock.report.folder import ReportFolder
from pytest_inferock.report.integrity import changed_calls, changed_pages, digest_holds
from pytest_inferock.report.report import CALLS_FILE, RECEIPT_FILE
from pytest_inferock.store.store import Store

MOST_DIFFERENCES = 1000

_BATCH = 1000
_ABSENT = "nothing"
# Words may change between releases, and the rest follows from no call. The digest covers them all.
_NOT_RECOMPUTED = {
    *("reason", "problems", "notes", "verdict", "evidence", "basis", "trace", "recognized_by"),
    *("schema_version", "runs", "pages", "written_by", "digest"),
}
# What is a plain sum over the calls, whatever the rules.
_SUMS = (
    *("calls", "signals", "tokens", "spent_usd", "mocked_usd", "exposure_usd"),
    *("money_loss_usd", "provider_recognized_usd", "recognition_gap_usd", "possible_loss_usd"),
)


def differences(folder: ReportFolder) -> list[str]:
    """A sentence for each thing that is wrong."""
    intact = digest_holds(folder)
    found = list(islice(changed_pages(folder) if intact else changed_calls(folder), MOST_DIFFERENCES))
    try:
        found += islice(_wrong_figures(folder, intact), MOST_DIFFERENCES)
    except (ArithmeticError, ValueError, TypeError) as error:
        found.append(f"{CALLS_FILE} holds a value that no call can have, so it cannot be recomputed: {error!r}.")
    return found if intact else [*found, f"The digest does not match {RECEIPT_FILE} and {CALLS_FILE}."]


def left_out(folder: ReportFolder) -> Iterator[str]:
    """A sentence for each check that this report does not allow."""
    receipt = folder.receipt
    if receipt.rules_version != RULES_VERSION:
        yield (
            f"Its signals, rows and time loss were not derived again: it was graded under version "
            f"{receipt.rules_version} of the rules, and this release has version {RULES_VERSION}."
        )
    if receipt.rules_version != RULES_VERSION and receipt.totals.avoidable_usd:
        yield "Nor was its avoidable spend worked out again."
    if not receipt.pages:
        yield "Its digest does not cover the pages, so only their dollar amounts were checked, and not their words."


def _wrong_figures(folder: ReportFolder, intact: bool) -> Iterator[str]:
    receipt, written = folder.receipt, folder.as_written
    same_rules, run_ids = receipt.rules_version == RULES_VERSION, {run.id for run in receipt.runs}
    claimed = ScratchCalls()
    with Store(None) as store:
        for run in receipt.runs:
            store.save(run)
        lines = folder.lines()
        while batch := list(islice(lines, _BATCH)):
            stored = []
            for number, line in batch:
                call = _decode(line)
                if call is None or call.run_id not in run_ids:
                    yield f"Line {number} of {CALLS_FILE} is not a call of this receipt."
                    continue
                yield from _wrong_cost(call)
                stored.append(without_derived(call) if same_rules else call)
                if _booked(stored[-1]) != _booked(call):
                    claimed.add(call)
            store.put(stored)
        ledger = build_ledger(
            store.select(receipt.runs, receipt.since, receipt.until), receipt.assumptions, derive=same_rules
        )
    for call_id in chain(claimed, (call_id for call_id in ledger.amended if call_id not in claimed)):
        if _booked(claimed.get(call_id)) != _booked(ledger.amended.get(call_id)):
            yield f"Call {call_id}: its signals do not follow from the calls and their costs."
    recomputed = msgspec.json.decode(to_json(ledger.receipt))
    if not same_rules:
        written, recomputed = _sums(written), _sums(recomputed)
    yield from _compare("", written, recomputed, intact)


def _decode(line: bytes) -> Call | None:
    try:
        return decode_call(line)
    except (ValueError, RecursionError):
        return None


def _booked(call: Call | None) -> list[tuple[object, ...]]:
    """Its signals without their words."""
    return [
        (s.code, s.booking, s.grade, s.liability, s.money_loss_usd, s.possible_loss_usd, s.time_loss_ms)
        for s in (call.signals if call else ())
    ]


def _wrong_cost(call: Call) -> Iterator[str]:
    expected = call.charge.usd if call.charge else call.price.expected_usd if call.price else None
    if expected is not None and expected != call.cost_usd:
        said = "unknown" if call.cost_usd is None else exact_usd(call.cost_usd)
        yield f"Call {call.id}: cost_usd is {said}, but its recorded rates or charge give {exact_usd(expected)}."
    if sum(signal.money_loss_usd or 0 for signal in call.signals) > (call.cost_usd or 0):
        yield f"Call {call.id}: it loses more than it cost."


def _sums(receipt: dict[str, Any]) -> dict[str, Any]:
    def of(part: dict[str, Any]) -> dict[str, Any]:
        return {"totals": {name: value for name, value in part["totals"].items() if name in _SUMS}}

    return of(receipt) | {"providers": {part["run_id"]: of(part) for part in receipt["providers"]}}


def _compare(path: str, written: Any, recomputed: Any, intact: bool) -> Iterator[str]:
    """Only what was written is compared, since another release may have more fields, or fewer."""
    if isinstance(written, dict) and isinstance(recomputed, dict):
        for key in written:
            if key not in _NOT_RECOMPUTED and (key in recomputed or not intact or path == ".providers"):
                yield from _compare(f"{path}.{key}", written[key], recomputed.get(key, _ABSENT), intact)
    elif isinstance(written, list) and isinstance(recomputed, list):
        if path.endswith(".surfaces"):
            rows = {row["id"]: row for row in recomputed}
            recomputed = [rows.get(row["id"], _ABSENT) for row in written]
        for index, (said, found) in enumerate(zip_longest(written, recomputed, fillvalue=_ABSENT)):
            yield from _compare(f"{path}[{index}]", said, found, intact)
    elif written != recomputed:
        said, found = (excerpt(str(value), 80) for value in (written, recomputed))
        yield f"{path.removeprefix('.')} is {said}, but the calls give {found}."
