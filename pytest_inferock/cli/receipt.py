import click

from pytest_inferock.cli.options import ReceiptOptions, receipt_options
from pytest_inferock.cli.stored import StoredCalls, stored_calls
from pytest_inferock.core.errors import ExitCode


@click.command("receipt")
@stored_calls
@receipt_options("never")
def command(stored: StoredCalls, output: ReceiptOptions) -> ExitCode:
    """Print the receipt for a past run, a period, or several report folders.

    With no argument, the latest run. Times are in UTC unless they name an offset.
    """
    with stored.open(report_dir=output.report_dir) as opened:
        return output.conclude(opened.selection, opened.assumptions)
