import ipaddress
import signal
import time
from collections.abc import Callable
from decimal import Decimal
from typing import TYPE_CHECKING

import click

from pytest_inferock.cli.options import ReceiptOptions, label_option, otel_option, receipt_options
from pytest_inferock.cli.proxying import cap_option, opened_proxy, port_option, require_serve_extra, say
from pytest_inferock.core.errors import Refused
from pytest_inferock.core.home import Home
from pytest_inferock.core.labels import Labels
from pytest_inferock.core.money import usd
from pytest_inferock.core.settings import load_settings
from pytest_inferock.core.text import count, printable
from pytest_inferock.providers.access import Access, every_access, worth_showing
from pytest_inferock.proxy.addresses import (
    DEFAULT_PORT,
    HOST,
    LOCAL_KEY_VARIABLE,
    chosen_local_key,
    is_usable,
    new_local_key,
    prefix_of,
    what_to_set,
)

if TYPE_CHECKING:
    from pytest_inferock.proxy.server import Proxy

# Under the 10 s after which Docker kills a container, with time left for the receipt.
GRACE_S = 7
_POLL_S = 0.1
_SHORTEST_NETWORK_KEY = 16


@click.command("serve")
@port_option(DEFAULT_PORT)
@click.option(
    "--host",
    type=lambda text: str(ipaddress.ip_address(text)),
    default=HOST,
    metavar="ADDRESS",
    help=f"Also listen on this IP address, for containers. Needs {LOCAL_KEY_VARIABLE}. The dashboard stays on {HOST}.",
)
@cap_option
@label_option
@otel_option
@receipt_options("never")
def command(port: int, host: str, cap_usd: Decimal | None, labels: Labels, otel: bool, output: ReceiptOptions) -> int:
    """Audit your own traffic through a local proxy, with a dashboard.

    Point each SDK at the base URL that this prints, with the local key in place of the provider's. Ctrl-C stops it
    and prints the receipt.
    """
    require_serve_extra()
    from pytest_inferock.dashboard.app import mount

    settings, chosen = load_settings(), chosen_local_key()
    if host != HOST and (chosen is None or len(chosen.reveal()) < _SHORTEST_NETWORK_KEY):
        raise Refused(
            f"With --host, other machines can reach the proxy. Set {LOCAL_KEY_VARIABLE} to a secret of your own, of "
            f"at least {_SHORTEST_NETWORK_KEY} characters."
        )
    accesses = every_access(settings)
    with opened_proxy(
        settings, accesses, chosen or new_local_key(), port, cap_usd, host, labels=labels, otel=otel
    ) as proxy:
        stop_dashboard = mount(proxy, Home())
        stop_asked = _stop_on_signal(proxy)
        proxy.start()
        if host != HOST:
            say(f"also listening on {host}, in plain HTTP. Whoever has the local key there can spend with your keys.")
        click.echo(_greeting(proxy, worth_showing(accesses, settings), key_is_new=chosen is None))
        while not stop_asked():
            time.sleep(_POLL_S)
        stop_dashboard()
        if proxy.in_flight:
            say(f"waiting up to {GRACE_S} s for {count(proxy.in_flight, 'call')}. Ctrl-C again gives up at once.")
        proxy.close(GRACE_S)
        return output.conclude(proxy.active_run.finish())


def _stop_on_signal(proxy: "Proxy") -> Callable[[], bool]:
    # No Event: a handler that set one could find its lock held by the very wait that it interrupted.
    asked = False

    def stop(*_: object) -> None:
        nonlocal asked
        proxy.stop(0 if asked else GRACE_S)
        asked = True

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, stop)
    return lambda: asked


def _greeting(proxy: "Proxy", accesses: list[Access], *, key_is_new: bool) -> str:
    cap = proxy.active_run.run.cap_usd
    key = proxy.key.reveal() if key_is_new else f"${LOCAL_KEY_VARIABLE}"
    lines = [
        f"inferock is serving on {proxy.url}",
        "",
        f"  Local key  {key}" + (f"  (set {LOCAL_KEY_VARIABLE} to keep one)" if key_is_new else ""),
        f"  Dashboard  {proxy.url}/" + (f"#key={key}" if key_is_new else ""),
        f"  Spend cap  {usd(cap) if cap else 'none'}",
        f"  Home       {printable(str(Home().path))}",
        "",
        "In your program's environment:",
    ]
    for access in accesses:
        title = access.entry.title
        if is_usable(access):
            base = f"{access.entry.base_url_variable}={proxy.url}{prefix_of(access.entry)}"
            target = access.base_url or "the region that each request is signed for"
            # In the environment, these would replace the credentials for every other AWS service.
            signs = f" # Give its client the access key id {key}, and any secret"
            credentials = signs if access.entry.signs_as else f"{access.key_variable}={key}"
            lines += [f"  # {title}, sent on to {target}", f"  export {base} {credentials}"]
        else:
            lines.append(f"  # {title} is off: set {what_to_set(access)} where the proxy starts")
    return "\n".join([*lines, "", "Ctrl-C stops it and prints the receipt."])
