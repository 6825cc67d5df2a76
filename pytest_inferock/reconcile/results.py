"""Stored reconciliations and their letters. A letter that no longer stands is marked."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pytest_inferock.core.encoding import to_pretty_json
from pytest_inferock.core.errors import StoreError
from pytest_inferock.core.files import write_file
from pytest_inferock.core.home import Home
from pytest_inferock.core.money import ZERO, usd
from pytest_inferock.core.names import Provider
from pytest_inferock.core.text import count
from pytest_inferock.reconcile import letter
from pytest_inferock.reconcile.claim import Claim, letter_path, standing_command
from pytest_inferock.reconcile.exports.billers import Key, place_of
from pytest_inferock.reconcile.model import DOCUMENT_KIND, Owed, Place, Reconciliation, Relisted, stored_reconciliations
from pytest_inferock.reconcile.standing import apply_credits, split_off, which_stands
from pytest_inferock.store.store import Store

RESULT_FILE = "reconciliation.json"
SCOPE = "the days in your export"
_LETTERS = "reconciliation letter"
# Apart from the result, which a user may send on: a path can name them.
_FOLDERS = "reconciliation folders"
# Those of `inferock claim`, by path: the heading, and the days and models whose overcharges it asks for.
_CLAIMS = "claim letter"
_Written = tuple[str, list[Place]]


def default_folder(home: Home, result_id: str) -> Path:
    return home.path / "reconciliations" / result_id


def sources_of(result: Reconciliation, provider: Provider) -> list[str]:
    return [f"{f.format}: {f.name}, SHA-256 {f.sha256}" for f in result.files if f.provider == provider]


def stored_letter(store: Store, result: Reconciliation, provider: Provider) -> str | None:
    """The letter in Markdown, with a notice on top if it was replaced. None if this provider overcharged nothing."""
    lines = [line for line in result.lines if line.provider == provider and line.verdict == "overcharged"]
    if not any(line.overcharge_usd or line.credited_by for line in lines):
        return None
    if body := store.document(_LETTERS, f"{result.id} {provider}"):
        text = msgspec.json.decode(body, type=str)
    else:
        # Earlier releases kept no letter, so this one lists the days without their calls.
        text = letter.render(Claim(provider, SCOPE, lines=lines, sources=dict.fromkeys(sources_of(result, provider))))
    later = _replacers(result, provider)
    return letter.marked_replaced(text, later, standing_command(result.id)) if later else text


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


def keep_claim(claim: Claim, path: Path, store: Store) -> None:
    """So that a later export can mark the letter."""
    store.put_document(_CLAIMS, str(path.resolve()), (letter.heading(claim), sorted(claim.places)))


def settle(
    result: Reconciliation, restated: set[Key], relisted: dict[Owed, Relisted], store: Store, home: Home
) -> Iterator[str]:
    """Weighs a new result against the stored ones, marks what no longer stands, and yields what to tell the user.

    `restated` are the days and models whose calls all had their charges proven or withdrawn.
    """
    stored = stored_reconciliations(store)
    before = {id(line): (line.replaced_by, line.credited_usd) for earlier in stored for line in earlier.lines}
    yield from _replace(result, stored, set(map(place_of, restated)), relisted)
    apply_credits([result, *(earlier for earlier in stored if earlier.id != result.id)])
    changed: set[Place] = set()
    for earlier in stored:
        lines = [line for line in earlier.lines if before.get(id(line)) != (line.replaced_by, line.credited_usd)]
        if not lines:
            continue
        if gone := [line for line in lines if line.replaced_by]:
            yield f"This replaces {count(len(gone), 'line')} of {_named(earlier)}, and their claim."
        if credited := [line for line in lines if not line.replaced_by]:
            left = sum(earlier.claimed_usd.values(), ZERO)
            yield f"After credits, {usd(left)} is left to claim of {_named(earlier)}."
        if earlier.claimed_usd:
            yield f"For what still stands of it: {standing_command(earlier.id)}"
        for line in credited:
            line.credited_by = result.id
        changed.update(line.place for line in lines)
        store.put_document(DOCUMENT_KIND, earlier.id, earlier)
        for folder in {default_folder(home, earlier.id), *map(Path, _folders(store, earlier.id))}:
            try:
                _mark_folder(earlier, folder)
            except (OSError, StoreError, UnicodeError):
                yield f"The claim in {folder} could not be marked as replaced. Do not send it."
    yield from _mark_claims(changed, result.id, store)


def _replace(
    result: Reconciliation, stored: list[Reconciliation], restated: set[Place], relisted: dict[Owed, Relisted]
) -> Iterator[str]:
    now = defaultdict(list)
    for line in result.lines:
        now[line.place].append(line)
    for earlier in stored:
        beside = smaller = 0
        for line in [line for line in earlier.lines if line.excess_usd and not line.replaced_by]:
            if earlier.id == result.id:
                # The same files may be judged otherwise now, as after a contract's prices were added.
                if all(later.excess_usd != line.excess_usd for later in now[line.place]):
                    line.replaced_by = result.id
                continue
            part = None
            if line.is_standing and not line.rates:
                part = relisted.pop(Owed(line.place, earlier.id), None) or relisted.pop(Owed(line.place), None)
            if part:
                split_off(part, line, earlier).replaced_by = result.id
                continue
            for later in now[line.place]:
                stands = which_stands(line, earlier, later, is_restated=line.place in restated)
                if stands == "later":
                    line.replaced_by = result.id
                elif stands == "earlier":
                    later.replaced_by = earlier.id
                    smaller += 1
            beside += bool(now[line.place]) and line.is_claimed
        if beside:
            yield (
                f"This does not correct {count(beside, 'overcharge')} of {_named(earlier)} on the same days: it may be "
                "of other traffic, or proves nothing there. A correction must have the same filters."
            )
        if smaller:
            yield f"{count(smaller, 'overcharge')} here may be a part of those, and so will not be claimed."


def _named(result: Reconciliation) -> str:
    return f"reconciliation {result.id} ({', '.join(dict.fromkeys(file.name for file in result.files))})"


def _mark_claims(changed: set[Place], later: str, store: Store) -> Iterator[str]:
    for name, body in store.documents(_CLAIMS).items():
        (heading, places), path = msgspec.json.decode(body, type=_Written), Path(name)
        try:
            # The letter may be gone, or be another by now.
            text = path.read_text(encoding="utf-8") if changed.intersection(places) and path.exists() else ""
            if heading in text.splitlines():
                write_file(path, letter.marked_replaced(text, [later], None).encode())
                yield f"Do not send {path}: it is marked as replaced. Run the same `inferock claim` command again."
        except (OSError, StoreError, UnicodeError):
            yield f"Do not send {path}. It could not be marked as replaced."


def _holds(folder: Path, result: Reconciliation) -> bool:
    """The folder may be gone, or hold another result by now."""
    path = folder / RESULT_FILE
    return path.exists() and f'"id": "{result.id}"'.encode() in path.read_bytes()


def _mark_folder(result: Reconciliation, folder: Path) -> None:
    if not _holds(folder, result):
        return
    write_file(folder / RESULT_FILE, to_pretty_json(result))
    for provider in {line.provider for line in result.lines if line.replaced_by or line.credited_by}:
        if (path := letter_path(folder, provider)).exists():
            text, later = path.read_text(encoding="utf-8"), _replacers(result, provider)
            write_file(path, letter.marked_replaced(text, later, standing_command(result.id)).encode())


def _replacers(result: Reconciliation, provider: Provider) -> list[str]:
    lines = (line for line in result.lines if line.provider == provider and line.verdict == "overcharged")
    return sorted({later for line in lines for later in (line.replaced_by, line.credited_by) if later})


def _folders(store: Store, result_id: str) -> list[str]:
    return msgspec.json.decode(store.document(_FOLDERS, result_id) or b"[]", type=list[str])
