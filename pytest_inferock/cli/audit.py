"""`inferock audit`: grade recorded traffic."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from pytest_inferock.cli.options import ReceiptOptions, label_option, otel_option, receipt_options
from pytest_inferock.core.errors import ExitCode
from pytest_inferock.core.home import Home
from pytest_inferock.core.labels import Labels
from pytest_inferock.core.settings import load_settings
from pytest_inferock.store.store import Store


@click.command("audit")
@click.argument("paths", metavar="PATH…", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@label_option
@otel_option
@receipt_options("loss")
def command(paths: tuple[Path, ...], labels: Labels, otel: bool, output: ReceiptOptions) -> ExitCode:
    """Check recorded traffic, with no key and no spend.

    Each PATH is a vcrpy, Ruby VCR or go-vcr cassette, a HAR file, JSON Lines of requests and responses, or a folder of
    them. Any file may be gzipped. Each call is priced at the date of its recording.
    """
    from pytest_inferock.audit.run import Audit
    from pytest_inferock.recording.otel.export import ExportAtEnd

    export = ExportAtEnd() if otel else None
    audit = Audit(paths, load_settings(), on_unlisted=lambda problem: print(problem, file=sys.stderr), labels=labels)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Store(Home()) as store:
        with _progress_bar(audit.total_bytes) as advance:
            selection = audit.conduct(store, advance, export)
        return output.conclude(selection)


@contextmanager
def _progress_bar(total_bytes: int) -> Iterator[Callable[[int], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    columns = (*Progress.get_default_columns(), DownloadColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        # A pipe has no size.
        task = progress.add_task("Auditing", total=total_bytes or None)
        yield lambda size: progress.advance(task, size)
