"""Stored reconciliations and their letters. Of two that state one model's day, only the later is claimed."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pytest_inferock.core.encoding import to_pretty_json
from pytest_inferock.core.errors import StoreError
from pytest_inferock.core.files import write_file
from pytest_inferock.core.home import Home
from pytest_inferock.core.names import Provider
from pytest_inferock.core.text import count
from pytest_inferock.reconcile import letter
from pytest_inferock.reconcile.billers import Key
from pytest_inferock.reconcile.claim import Claim, letter_path
from pytest_inferock.reconcile.model import DOCUMENT_KIND, Line, Reconciliation, stored_reconciliations
from pytest_inferock.store.store import Store

RESULT_FILE = "reconciliation.json"
SCOPE = "the days in your export"
_LETTERS = "reconciliation letter"
# Apart from the result, which a user may send on: a path can name them.
_FOLDERS = "reconciliation folders"


def default_folder(home: Home, result_id: str) -> Path:
    return home.path / "reconciliations" / result_id


def sources_of(result: Reconciliation, provider: Provider) -> list[str]:
    return [f"{f.format}: {f.name}, SHA-256 {f.sha256}" for f in result.files if f.provider == provider]


def stored_letter(store: Store, result: Reconciliation, provider: Provider) -> str | None:
    """The letter in Markdown, with a notice on top if it was replaced. None if this provider overcharged nothing."""
    lines = [line for line in result.lines if line.provider == provider and line.verdict == "overcharged"]
    if not lines:
        return None
    if body := store.document(_LETTERS, f"{result.id} {provider}"):
        text = msgspec.json.decode(body, type=str)
    else:
        # Earlier releases kept no letter, so this one lists the days without their calls.
        text = letter.render(Claim(provider, SCOPE, lines=lines, sources=dict.fromkeys(sources_of(result, provider))))
    later = _replacers(result, provider)
    return letter.marked_replaced(text, later) if later else text


def stored_listing(store: Store, result: Reconciliation, provider: Provider, letter_text: str) -> Path | None:
    """The CSV that goes with a stored letter. It is only in the report's folder, which may hold another by now."""
    heading = letter_text.partition("\n")[0].encode()
    for folder in map(Path, _folders(store, result.id)):
        path = letter_path(folder, provider)
        with suppress(OSError):
            if _holds(folder, result) and heading in path.read_bytes() and path.with_suffix(".csv").is_file():
                return path.with_suffix(".csv")
    return None


def keep(result: Reconciliation, claims: list[Claim], folder: Path, store: Store) -> Reconciliation:
    """The same files with the same outcome leave the stored result as it is."""
    store.put_document(_FOLDERS, result.id, sorted({*_folders(store, result.id), str(folder.resolve())}))
    for claim in claims:
        store.put_document(_LETTERS, f"{result.id} {claim.provider}", letter.render(claim))
    for earlier in stored_reconciliations(store):
        if replace(result, reconciled_at=earlier.reconciled_at) == earlier:
            return earlier
    store.put_document(DOCUMENT_KIND, result.id, result)
    return result


def replace_earlier(result: Reconciliation, restated: set[Key], store: Store, home: Home) -> Iterator[str]:
    """Marks what this result takes the place of, and yields what to tell the user.

    An overcharge that is on the calls stands until their charges are `restated`. One that was found from rates is
    nowhere else, so any later amount for its day replaces it.
    """
    on_calls = {(day.provider, day.date, model) for day, model in restated}
    stated = {_place(line) for line in result.lines if line.billed_usd is not None}
    for earlier in stored_reconciliations(store):
        gone = [line for line in earlier.lines if line.overcharge_usd and not line.replaced_by]
        if earlier.id == result.id:
            # The same files may be judged otherwise now, as after a contract's prices were added.
            amounts = {(_place(line), line.overcharge_usd) for line in result.lines}
            gone = [line for line in gone if (_place(line), line.overcharge_usd) not in amounts]
        else:
            gone = [line for line in gone if _place(line) in (stated if line.rates else on_calls)]
        if not gone:
            continue
        for line in gone:
            line.replaced_by = result.id
        store.put_document(DOCUMENT_KIND, earlier.id, earlier)
        names = ", ".join(dict.fromkeys(file.name for file in earlier.files))
        yield f"This replaces {count(len(gone), 'line')} of reconciliation {earlier.id} ({names}), and their claim."
        for folder in {default_folder(home, earlier.id), *map(Path, _folders(store, earlier.id))}:
            try:
                _mark_folder(earlier, folder)
            except (OSError, StoreError, UnicodeError):
                yield f"The claim in {folder} could not be marked as replaced. Do not send it."


def _holds(folder: Path, result: Reconciliation) -> bool:
    """The folder may be gone, or hold another result by now."""
    path = folder / RESULT_FILE
    return path.exists() and f'"id": "{result.id}"'.encode() in path.read_bytes()


def _mark_folder(result: Reconciliation, folder: Path) -> None:
    if not _holds(folder, result):
        return
    write_file(folder / RESULT_FILE, to_pretty_json(result))
    for provider in {line.provider for line in result.lines if line.replaced_by}:
        if (path := letter_path(folder, provider)).exists():
            marked = letter.marked_replaced(path.read_text(encoding="utf-8"), _replacers(result, provider))
            write_file(path, marked.encode())


def _replacers(result: Reconciliation, provider: Provider) -> list[str]:
    lines = (line for line in result.lines if line.provider == provider and line.verdict == "overcharged")
    return sorted({line.replaced_by for line in lines if line.replaced_by})


def _folders(store: Store, result_id: str) -> list[str]:
    return msgspec.json.decode(store.document(_FOLDERS, result_id) or b"[]", type=list[str])


def _place(line: Line) -> tuple[Provider, date, str]:
    return line.provider, line.day, line.model
