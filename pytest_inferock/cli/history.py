import click

from pytest_inferock.cli.options import echo_tables
from pytest_inferock.cli.stored import StoredCalls, no_runs, open_existing_store
from pytest_inferock.core.encoding import to_pretty_json
from pytest_inferock.core.errors import ExitCode, SettingsError
from pytest_inferock.core.home import Home
from pytest_inferock.core.text import printable
from pytest_inferock.ledger.growth import Limit, Side, compare, parse_limit, read_side
from pytest_inferock.ledger.history import RunSummary, summarize, summary_of
from pytest_inferock.report.growth import blocks, comment, verdict
from pytest_inferock.report.history import comparison, listing


@click.command("history")
@click.argument("names", nargs=-1, metavar="[BASE HEAD]")
@click.option("--limit", type=click.IntRange(min=1), default=20, show_default=True, metavar="N", help="Runs to list.")
@click.option(
    "--fail-over",
    multiple=True,
    metavar="LIMIT",
    help="Fail if the total or any test grew by more than a percentage (20%) or dollars (0.50). Given twice, growth "
    "must exceed both.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(("table", "markdown", "json"), case_sensitive=False),
    help="Markdown suits a pull request's comment. Default: table.",
)
@click.option("--json", "as_json", is_flag=True, help="Print each run's own figures as JSON, with no comparison.")
def command(
    names: tuple[str, ...], limit: int, fail_over: tuple[str, ...], form: str | None, as_json: bool
) -> ExitCode:
    """List past runs, or compare the cost of two.

    BASE and HEAD are report folders or runs. Name a run by its id, or by a unique start or end of the id.
    """
    if len(names) != 2 and (names or fail_over or form == "markdown"):
        raise SettingsError(
            "Name two runs or report folders to compare them, or none to list the runs. --fail-over and "
            "--format markdown need two. `inferock receipt RUN` shows one."
        )
    if as_json and form not in (None, "json"):
        raise SettingsError(f"--json and --format {form} ask for different things. Leave one out.")
    if names:
        return _compare(
            names, list(dict.fromkeys(map(parse_limit, fail_over))), form or ("runs" if as_json else "table")
        )
    _list(limit, as_json or form == "json")
    return ExitCode.PASSED


def _list(limit: int, as_json: bool) -> None:
    runs, summaries = [], []
    if Home().database.exists():
        with open_existing_store() as store:
            runs = store.runs()
            summaries = summarize(store, runs[-limit:])
    _warn([damage for summary in summaries for damage in summary.damage])
    if as_json:
        click.echo(to_pretty_json(summaries), nl=False)
    elif not summaries:
        click.echo(str(no_runs()))
    else:
        echo_tables(listing(summaries))
        if len(runs) > limit:
            click.echo(f"The latest {limit} of {len(runs)} runs; --limit shows more.")


def _compare(names: tuple[str, ...], limits: list[Limit], form: str) -> ExitCode:
    (base, before), (head, after) = map(_read, names)
    growth = compare(base, head, limits)
    if form == "table":
        echo_tables(iter([*comparison(before, after), *blocks(growth)]))
        return growth.exit_code
    click.echo(
        comment(growth) if form == "markdown" else to_pretty_json(growth if form == "json" else [before, after]),
        nl=False,
    )
    # The output goes to a file, and the log must still say why the job failed.
    _warn([*growth.gaps, verdict(growth)])
    return growth.exit_code


def _read(name: str) -> tuple[Side, RunSummary]:
    if not name.strip():
        raise SettingsError("BASE or HEAD is empty, as from a variable that is not set. Name a run or a report folder.")
    with StoredCalls((name,)).open() as opened:
        side = read_side(name, opened.selection, opened.assumptions)
        return side, summary_of(side.costs.receipt, sum(opened.store.revision(run.id) for run in opened.selection.runs))


def _warn(said: list[str]) -> None:
    for each in filter(None, said):
        click.echo(printable(each), err=True)
