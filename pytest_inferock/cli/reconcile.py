"""`inferock reconcile`."""

from pathlib import Path

import click

from pytest_inferock.cli.options import report_option, screen
from pytest_inferock.core.encoding import to_pretty_json
from pytest_inferock.core.errors import ExitCode
from pytest_inferock.core.home import Home
from pytest_inferock.core.settings import load_settings


@click.command("reconcile")
@click.argument("files", nargs=-1, required=True, metavar="FILE...", type=click.Path(path_type=Path))
@report_option
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option("--usd", is_flag=True, help="Confirm that '$' in a Cloud Billing export means US dollars.")
@click.option("--same-filters", is_flag=True, help="Confirm that the usage and cost exports cover the same keys.")
def command(files: tuple[Path, ...], report_dir: Path | None, as_json: bool, usd: bool, same_filters: bool) -> ExitCode:
    """Compare a provider's own export with the recorded calls, and its rates with the dated prices.

    Each FILE is a usage or cost export of OpenAI, Anthropic, Google Cloud Billing or OpenRouter, as CSV or as the
    usage API's JSON. Proven charges become evidence on later receipts. Exits 1 on an overcharge, and writes a claim.
    """
    from pytest_inferock.reconcile import terminal
    from pytest_inferock.reconcile.compare import reconcile

    report = reconcile(files, Home(), load_settings(), report_dir, usd=usd, same_filters=same_filters)
    click.echo(to_pretty_json(report.result).rstrip() if as_json else terminal.render(report, **screen()))
    return ExitCode.GATE_FAILED if report.result.totals.overcharged_usd else ExitCode.PASSED
