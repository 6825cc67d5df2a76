"""`inferock claim`."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pytest_inferock.cli.options import report_option
from pytest_inferock.cli.stored import StoredCalls, stored_calls
from pytest_inferock.core.encoding import new_id
from pytest_inferock.core.errors import ExitCode
from pytest_inferock.core.home import Home
from pytest_inferock.core.money import exact_usd
from pytest_inferock.core.text import printable
from pytest_inferock.providers.registry import TITLES
from pytest_inferock.store.store import Store

if TYPE_CHECKING:
    from pytest_inferock.reconcile.losses import Letters


@click.command("claim")
@stored_calls
@report_option
def command(stored: StoredCalls, report_dir: Path | None) -> ExitCode:
    """Draft a letter that asks each provider for a credit.

    It covers failed deliveries, token overcounts and invoice overcharges. With no argument, the latest run. Nothing
    is sent.
    """
    from pytest_inferock.reconcile.losses import write_claims

    home = Home()
    folder = report_dir or home.path / "claims" / new_id()
    with ExitStack() as stack:
        store = stack.enter_context(Store(home)) if home.database.exists() else None
        if store and not stored.sources and not store.runs():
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
    click.echo("\n".join(map(printable, _summary(letters))))
    return ExitCode.PASSED


def _summary(letters: "Letters") -> Iterator[str]:
    if not letters.claims:
        yield "Nothing to claim in what was covered, so no letter was written."
    for claim, path in zip(letters.claims, letters.paths, strict=True):
        yield (
            f"{TITLES[claim.provider]}: {exact_usd(claim.usd)} = {exact_usd(claim.by_rule_usd)} under its own prices "
            f"and rules + {exact_usd(claim.by_standard_usd)} under the Standard only"
        )
        yield f"  Letter: {path}"
        yield f"  List: {path.with_suffix('.csv')}"
    yield from letters.notes
    if letters.claims:
        yield "Nothing was sent, and no provider has agreed to a credit. Read each letter before you send it."
