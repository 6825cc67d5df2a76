import sys

import click

from pytest_inferock.cli.options import echo_tables
from pytest_inferock.cli.stored import StoredCalls, stored_calls
from pytest_inferock.core.encoding import to_pretty_json
from pytest_inferock.core.errors import ExitCode, SettingsError
from pytest_inferock.core.text import printable
from pytest_inferock.ledger.costs import FIELDS, LABEL_PREFIX, Costs, group_costs
from pytest_inferock.report import wording
from pytest_inferock.report.costs import as_csv, as_json, blocks, caveats

_LABELS_NAMED = 50


@click.command("costs")
@stored_calls
@click.option(
    "--by",
    multiple=True,
    metavar="NAME,…",
    help=f"Group by any of your labels, or by {', '.join(FIELDS)}. Default: model.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(("table", "csv", "json"), case_sensitive=False),
    default="table",
    show_default=True,
    help="How to print the costs.",
)
def command(stored: StoredCalls, by: tuple[str, ...], form: str) -> ExitCode:
    """Show where the money went, by label, test, model, provider, day or run.

    With no argument, the latest run. Times, days and hours are in UTC.
    """
    names = list(dict.fromkeys(",".join(by).lower().replace(",", " ").split())) or ["model"]
    with stored.open() as opened:
        costs = group_costs(opened.selection, names, opened.assumptions)
    _refuse_unknown_names(costs)
    if form == "table":
        echo_tables(blocks(costs))
    else:
        if form == "csv":
            as_csv(costs, sys.stdout)
        else:
            click.echo(to_pretty_json(as_json(costs)), nl=False)
        for caveat in [wording.SIMULATED] * bool(costs.receipt.label) + caveats(costs):
            click.echo(printable(caveat), err=True)
    return ExitCode.INCOMPLETE if costs.receipt.problems else ExitCode.PASSED


def _refuse_unknown_names(costs: Costs) -> None:
    """A period with no calls has no labels, which says nothing about the name."""
    labels = costs.receipt.labels
    for name in costs.by:
        if costs.groups and name not in FIELDS and name.removeprefix(LABEL_PREFIX) not in labels:
            known = [LABEL_PREFIX + label if label in FIELDS else label for label in labels]
            more = ", …" if len(known) > _LABELS_NAMED else ""
            theirs = (
                f"Their labels: {', '.join(known[:_LABELS_NAMED])}{more}."
                if known
                else "They have no labels; INFEROCK_LABELS=team=search adds one to later calls."
            )
            raise SettingsError(
                f"None of these calls has a label '{name}'. {theirs} --by also takes {', '.join(FIELDS)}."
            )
