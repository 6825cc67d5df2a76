"""Options that the commands share, and how they print a receipt."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from pytest_inferock.core.encoding import new_id
from pytest_inferock.core.errors import ExitCode
from pytest_inferock.core.home import Home
from pytest_inferock.core.labels import parse_labels
from pytest_inferock.ledger.gates import FailOn, parse_surfaces
from pytest_inferock.records.surfaces import Surface

if TYPE_CHECKING:
    from rich.console import RenderableType

    from pytest_inferock.core.settings import Assumptions
    from pytest_inferock.store.selection import Selection

Command = Callable[..., int]
# A figure that is cut short is worse than a line that wraps.
_LEAST_TABLE_WIDTH = 160

report_option = click.option(
    "--report",
    "report_dir",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write the report here. Default: a folder in the home.",
)

label_option = click.option(
    "--label",
    "--inferock-label",
    "labels",
    multiple=True,
    metavar="NAME=VALUE",
    callback=lambda _context, _option, values: parse_labels(",".join(values), "--label"),
    help="Put this label on every call. Repeatable.",
)

otel_option = click.option(
    "--otel",
    "--inferock-otel",
    "otel",
    is_flag=True,
    help="Send each call, without its text, to an OpenTelemetry collector.",
)


@dataclass(frozen=True)
class ReceiptOptions:
    report_dir: Path | None
    fail_on: FailOn
    require: tuple[Surface, ...]

    def conclude(self, selection: "Selection", assumptions: "Assumptions | None" = None, err: bool = False) -> ExitCode:
        """Write the report, print the receipt and apply the gates."""
        from pytest_inferock.recording.finishing import finish

        result = finish(selection, self.report_dir or _default_folder(selection), assumptions)
        click.echo(result.text(self.fail_on, self.require, **screen(err=err)), err=err)
        return result.exit_code(self.fail_on, self.require)


def receipt_options(default: FailOn) -> Callable[[Command], Command]:
    """--report, --fail-on and --require, which the command gets as one argument, `output`."""
    fail_on = click.option(
        "--fail-on",
        "--inferock-fail-on",
        "fail_on",
        type=click.Choice(get_args(FailOn), case_sensitive=False),
        default=default,
        show_default=True,
        help="Fail on any signal, on a money loss, or never.",
    )
    require = click.option(
        "--require",
        "--inferock-require",
        "require",
        multiple=True,
        metavar="SURFACE,…",
        callback=lambda _context, _option, values: parse_surfaces(",".join(values)),
        help="Fail if one of these could not be checked.",
    )

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathered(report_dir: Path | None, fail_on: FailOn, require: tuple[Surface, ...], **rest: object) -> int:
            return command(output=ReceiptOptions(report_dir, fail_on, require), **rest)

        return report_option(fail_on(require(gathered)))

    return decorate


def screen(*, err: bool = False) -> dict[str, Any]:
    """The width and colour to render for."""
    stream = sys.stderr if err else sys.stdout
    return {
        "width": shutil.get_terminal_size((120, 24)).columns,
        "colour": stream.isatty() and not os.environ.get("NO_COLOR"),
    }


def echo_tables(blocks: Iterator["RenderableType"]) -> None:
    from pytest_inferock.report.terminal import to_text

    click.echo(to_text(blocks, width=max(_LEAST_TABLE_WIDTH, screen()["width"]), colour=screen()["colour"]))


def _default_folder(selection: "Selection") -> Path:
    home = Home()
    home.create()
    if len(selection.runs) == 1 and not (selection.since or selection.until):
        return home.run_folder(selection.runs[0].id)
    return home.path / "receipts" / new_id()
