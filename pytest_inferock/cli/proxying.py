"""What `inferock serve` and `inferock run` share: their options, and a proxy with a run of its own."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from decimal import Decimal
from importlib.util import find_spec
from typing import TYPE_CHECKING

import click

from pytest_inferock.core.errors import Refused, needs_extra
from pytest_inferock.core.home import Home
from pytest_inferock.core.labels import Labels
from pytest_inferock.core.money import parse_usd
from pytest_inferock.core.secrets import Secret, redact
from pytest_inferock.core.settings import Settings
from pytest_inferock.core.text import printable
from pytest_inferock.providers.access import Access
from pytest_inferock.proxy.addresses import HOST
from pytest_inferock.records.reason import Reason

if TYPE_CHECKING:
    from pytest_inferock.proxy.server import Proxy

cap_option = click.option(
    "--spend-cap",
    "--inferock-spend-cap",
    "cap_usd",
    metavar="USD",
    callback=lambda _context, _option, text: None if text is None else parse_usd(text, "--spend-cap"),
    help="Refuse any call whose worst case would pass this total. Default: no cap.",
)


def port_option(default: int) -> Callable[[Callable[..., int]], Callable[..., int]]:
    return click.option(
        "--port",
        type=click.IntRange(0, 65535),
        default=default,
        show_default=True,
        metavar="PORT",
        help="The port on 127.0.0.1. With 0, the system picks one.",
    )


def has_serve_extra() -> bool:
    return find_spec("aiohttp") is not None


def require_serve_extra() -> None:
    if not has_serve_extra():
        raise Refused(needs_extra("The proxy", "serve"))


def say(message: str) -> None:
    """On stderr. A closed terminal, or a log on the disk that has just filled, must not stop the proxy."""
    with suppress(OSError):
        click.echo(f"inferock: {printable(redact(message))}", err=True)


@contextmanager
def opened_proxy(
    settings: Settings,
    accesses: list[Access],
    key: Secret,
    port: int,
    cap_usd: Decimal | None,
    host: str = HOST,
    *,
    labels: Labels,
    otel: bool,
) -> Iterator["Proxy"]:
    """A proxy that has not started yet. Its store stays open until the block ends, for the receipt."""
    from pytest_inferock.grading.grader import Grader
    from pytest_inferock.proxy.refusals import MOST_REASONS, Refusal
    from pytest_inferock.proxy.server import Listener, Proxy
    from pytest_inferock.recording.active_run import LocalRun
    from pytest_inferock.recording.otel.export import LiveExport
    from pytest_inferock.records.run import Run
    from pytest_inferock.store.store import Store

    said: set[Reason] = set()

    def say_once(refusal: Refusal) -> None:
        if (gist := refusal.reason.without_amounts()) not in said and len(said) < MOST_REASONS:
            said.add(gist)
            say(f"answered {refusal.status}. {refusal}")

    grader = Grader(settings, may_download=True, labels=labels)
    export = LiveExport(say) if otel else None
    listener = Listener(accesses, key, port, host)
    with closing(listener), Store(Home()) as store:
        active_run = LocalRun(store, Run(mode="proxy", assumptions=settings.assumptions, cap_usd=cap_usd))
        active_run.export = export
        with closing(Proxy(listener, active_run, grader, on_refusal=say_once)) as proxy:
            yield proxy
