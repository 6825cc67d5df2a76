"""`inferock reconcile`."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

from pytest_inferock.cli.options import report_option, screen
from pytest_inferock.core.encoding import to_pretty_json
from pytest_inferock.core.errors import ExitCode, InputError, SettingsError
from pytest_inferock.core.files import write_file
from pytest_inferock.core.home import Home
from pytest_inferock.core.moments import parse_moment
from pytest_inferock.core.secrets import redact
from pytest_inferock.core.settings import load_settings
from pytest_inferock.core.text import printable
from pytest_inferock.reconcile.sources import SOURCES

if TYPE_CHECKING:
    from pytest_inferock.reconcile.compare import Report


@click.command("reconcile")
@click.argument("files", nargs=-1, metavar="[FILE…]", type=click.Path(path_type=Path))
@report_option
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option("--usd", is_flag=True, help="Confirm that '$' in a Cloud Billing export means US dollars.")
@click.option("--same-filters", is_flag=True, help="Confirm that the usage and cost exports cover the same keys.")
@click.option(
    "--fetch",
    "provider",
    type=click.Choice(list(SOURCES), case_sensitive=False),
    help="Download the export with this provider's admin key.",
)
@click.option("--since", metavar="WHEN", help="Fetch from this date or age. Default: 30d.")
@click.option("--until", metavar="WHEN", help="Fetch through this date. Default: the last final day.")
@click.option("--key-id", "key_ids", multiple=True, metavar="ID", help="Fetch only this key's traffic. Repeatable.")
@click.option("--base-url", metavar="URL", help="Fetch from this address, which receives the admin key.")
def command(
    files: tuple[Path, ...],
    report_dir: Path | None,
    as_json: bool,
    usd: bool,
    same_filters: bool,
    provider: str | None,
    since: str | None,
    until: str | None,
    key_ids: tuple[str, ...],
    base_url: str | None,
) -> ExitCode:
    """Check a provider's billing export against its prices and your recorded calls.

    Each FILE is a usage or cost export of OpenAI, Anthropic, Google Cloud Billing or OpenRouter, as CSV or as the
    usage API's JSON. Proven charges become evidence on later receipts. Exits 1 on an overcharge, and writes a claim.
    """
    from pytest_inferock.reconcile import terminal
    from pytest_inferock.reconcile.compare import reconcile

    if bool(files) == bool(provider):
        raise click.UsageError("Name the export files, or give --fetch PROVIDER, but not both.")
    if not provider and (since or until or key_ids or base_url):
        raise click.UsageError("--since, --until, --key-id and --base-url go with --fetch. A file is read whole.")
    compare = partial(reconcile, home=Home(), settings=load_settings(), folder=report_dir, usd=usd)
    if not provider:
        report = compare(files, same_filters=same_filters)
    elif (fetched := _fetch_and(compare, provider, since or "30d", until, key_ids, base_url)) is None:
        return ExitCode.INCOMPLETE
    else:
        report = fetched
    click.echo(to_pretty_json(report.result).rstrip() if as_json else terminal.render(report, **screen()))
    return ExitCode.GATE_FAILED if report.result.totals.overcharged_usd else ExitCode.PASSED


def _fetch_and(
    compare: "Callable[..., Report]",
    provider: str,
    since: str,
    until: str | None,
    key_ids: tuple[str, ...],
    base_url: str | None,
) -> "Report | None":
    """None if the provider gave no complete answer. The home is not touched until it has."""
    from pytest_inferock.cli.admin_key import admin_access
    from pytest_inferock.reconcile.admin_api import FetchError
    from pytest_inferock.reconcile.fetch import fetch

    start, end = parse_moment(since, "--since"), parse_moment(until, "--until", whole_day=True) if until else None
    if end and start >= end:
        raise SettingsError(f"--since ({since}) is not before --until, so the period is empty. Give an earlier one.")
    access, tell = admin_access(provider, base_url), partial(click.echo, err=True)
    tell(printable(f"Fetching from {access.base_url} with the key in {access.key_variable}."))
    with TemporaryDirectory() as folder:
        try:
            paths, notes = fetch(access, start, end, Path(folder), key_ids, tell)
            # The usage and the costs were asked for with the same filters.
            report = compare(paths, same_filters=True, key_ids=key_ids, notes=notes)
        except (FetchError, InputError) as error:
            tell(printable(redact(f"Error: {error} Nothing was recorded.".replace(folder + os.sep, ""))))
            return None
        for path in paths:
            write_file(report.folder / path.name, path.read_bytes())
    return report
