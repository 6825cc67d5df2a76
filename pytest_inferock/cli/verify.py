from pathlib import Path

import click

from pytest_inferock.core.errors import ExitCode
from pytest_inferock.core.text import count, printable
from pytest_inferock.report import verify, wording
from pytest_inferock.report.folder import Altered, ReportFolder

_DIFFERENCES_SHOWN = 40


@click.command("verify")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def command(folder: Path) -> ExitCode:
    """Check that a receipt follows from its calls and was not edited.

    Exits 1 if a call or a figure was edited, dropped or added. Today's prices play no part.
    """
    try:
        report = ReportFolder(folder)
        differences = verify.differences(report)
    except Altered as error:
        differences = [str(error)]
    if differences:
        click.echo(f"NOT VERIFIED: {printable(str(folder))}")
        for difference in differences[:_DIFFERENCES_SHOWN]:
            click.echo(f"  {printable(difference)}")
        if len(differences) > _DIFFERENCES_SHOWN:
            click.echo("  and more.")
        return ExitCode.GATE_FAILED
    receipt = report.receipt
    label = " (SIMULATED)" if receipt.label else ""
    left_out = list(verify.left_out(report))
    what = "the costs and sums follow" if left_out else "every figure follows"
    click.echo(f"Verified{label}: {what} from {count(receipt.totals.calls, 'call')}, and the digest matches.")
    click.echo(f"  {wording.headline(receipt.totals)}\n  {receipt.digest}")
    for check in left_out:
        click.echo(f"Left out: {check}")
    click.echo("A digest shows that the files agree, not who wrote them: anyone can edit both and compute a new one.")
    return ExitCode.PASSED
