"""`inferock claim`."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pytest_inferock.cli.options import report_option
from pytest_inferock.cli.stored import StoredCalls, stored_calls
from pytest_inferock.core.encoding import new_id
from pytest_inferock.core.errors import ExitCode, SettingsError
from pytest_inferock.core.home import Home
from pytest_inferock.core.money import usd
from pytest_inferock.core.text import printable
from pytest_inferock.providers.registry import TITLES
from pytest_inferock.store.store import Store

if TYPE_CHECKING:
    from pytest_inferock.reconcile.losses import Letters


@click.command("claim")
@stored_calls
@click.option("--reconciliation", metavar="ID", help="Only what still stands of this reconciliation's claim.")
@report_option
def command(stored: StoredCalls, reconciliation: str | None, report_dir: Path | None) -> ExitCode:
    """Draft a letter that asks each provider for a credit.

    It covers failed deliveries, token overcounts and invoice overcharges. With no argument, the latest run. Nothing
    is sent.
    """
    from pytest_inferock.reconcile.losses import write_claims, write_standing

    if reconciliation is not None and (stored.sources or stored.since or stored.until):
        raise SettingsError("--reconciliation chooses its own days. Give it no run, --since or --until.")
    home = Home()
    folder = report_dir or home.path / "claims" / new_id()
    earlier = sorted(filter(Path.is_file, folder.glob("claim-*.md")))
    with ExitStack() as stack:
        store = stack.enter_context(Store(home)) if home.database.exists() else None
        if reconciliation is not None:
            letters = write_standing(reconciliation, folder, store)
        elif store and not stored.sources and not store.runs():
            # Exports can show an overcharge before any call is recorded.
            letters = write_claims(store.select([], stored.since, stored.until), folder, store, with_exports=True)
        else:
            opened = stack.enter_context(stored.open())
            is_period = not stored.sources and bool(stored.since or stored.until)
            if report_dir is None:
                home.create()
            letters = write_claims(
                opened.selection, folder, store, with_exports=is_period, assumptions=opened.assumptions
            )
    if replaced := [path.name for path in earlier if path in letters.paths or not path.exists()]:
        letters.notes.append(f"Replaced or removed in {folder}: the earlier {', '.join(replaced)}.")
    click.echo("\n".join(map(printable, _summary(letters))))
    return ExitCode.PASSED


def _summary(letters: "Letters") -> Iterator[str]:
    from pytest_inferock.reconcile.claim import TOO_SMALL, asked_usd

    if not letters.claims:
        yield "Nothing to claim in what was covered, so no letter was written."
    for claim, path in zip(letters.claims, letters.paths, strict=True):
        yield (
            f"{TITLES[claim.provider]}: {usd(claim.usd)} = {usd(claim.by_rule_usd)} under its own prices "
            f"and rules + {usd(claim.by_standard_usd)} under the Standard only"
        )
        if not (asked := asked_usd(claim.usd)):
            yield f"  {TOO_SMALL}"
        elif asked != claim.usd:
            yield f"  The letter asks for {usd(asked)}, rounded down to whole cents."
        yield f"  Letter: {path}"
        yield f"  List: {path.with_suffix('.csv')}"
    yield from letters.notes
    if letters.claims:
        yield "An earlier letter may hold some of the same items. Each letter asks the provider to disregard those."
        yield "Nothing was sent, and no provider has agreed to a credit. Read each letter before you send it."
