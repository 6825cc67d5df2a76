"""The `inferock` command. A subcommand's module is imported only when it is used."""

from importlib import import_module

import click

from pytest_inferock.core.errors import ExitCode, InferockError
from pytest_inferock.core.secrets import redact
from pytest_inferock.core.text import printable

COMMANDS = ("audit", "receipt", "verify", "costs", "history", "reconcile", "claim", "serve", "run", "prices", "doctor")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"pytest_inferock.cli.{cmd_name}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pytest-inferock")
def inferock() -> None:
    """What your LLM provider billed, what it failed to deliver, and what that cost.

    The test suite itself runs under pytest: start with `pytest --inferock-offline`.
    """


def main() -> int:
    """A command returns its exit code. Click's own code for bad usage, 2, would read as "incomplete"."""
    try:
        return int(inferock.main(prog_name="inferock", standalone_mode=False) or ExitCode.PASSED)
    except click.ClickException as error:
        error.show()
    except InferockError as error:
        click.echo("Error: " + "\n".join(map(printable, redact(str(error)).splitlines())), err=True)
    except click.Abort:
        click.echo("Interrupted.", err=True)
        return ExitCode.INCOMPLETE
    return ExitCode.REFUSED
