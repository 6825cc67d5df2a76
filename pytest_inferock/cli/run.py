import os
import shutil
from decimal import Decimal

import click

from pytest_inferock.cli.options import ReceiptOptions, label_option, otel_option, receipt_options
from pytest_inferock.cli.proxying import cap_option, opened_proxy, port_option, require_serve_extra, say
from pytest_inferock.core.errors import InputError, Refused
from pytest_inferock.core.labels import Labels
from pytest_inferock.core.settings import load_settings
from pytest_inferock.providers.access import every_access, worth_showing
from pytest_inferock.proxy.addresses import (
    chosen_local_key,
    client_environment,
    is_usable,
    new_local_key,
    told_of_proxy,
    ways_around,
)
from pytest_inferock.proxy.child import run_child
from pytest_inferock.records.reason import reason

# For calls of processes that the program left behind.
_GRACE_S = 2


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("program", nargs=-1, required=True, metavar="-- COMMAND…")
@port_option(0)
@cap_option
@label_option
@otel_option
@receipt_options("never")
def command(
    program: tuple[str, ...], port: int, cap_usd: Decimal | None, labels: Labels, otel: bool, output: ReceiptOptions
) -> int:
    """Run a program through the proxy, and print its receipt.

    The program gets the SDKs' variables pointed at the proxy, and a local key in place of each provider's. The
    receipt goes to stderr. The exit code is the program's own if it failed, and otherwise the receipt's.
    """
    require_serve_extra()
    settings = load_settings()
    accesses = every_access(settings)
    if not (executable := shutil.which(program[0])):
        raise InputError(
            f"Cannot run '{program[0]}': no such program is on PATH, or it is not executable. Give the program and "
            "its arguments as separate words, as in `inferock run -- python app.py`."
        )
    # A cloud's client may bring credentials that only it can find.
    if not any(each.found or is_usable(each) or each.region or each.shared for each in accesses):
        variables = ", ".join(access.key_variable for access in worth_showing(accesses, settings))
        raise Refused(f"The proxy has no provider key to attach. Set one of {variables} in this environment.")
    key = chosen_local_key() or new_local_key()
    with opened_proxy(settings, accesses, key, port, cap_usd, labels=labels, otel=otel) as proxy:
        proxy.active_run.run.notes.append(ways := ways_around(os.environ, accesses))
        say(str(ways))
        proxy.start()
        try:
            environ = client_environment(os.environ, proxy.url, key, accesses)
            code = run_child(*told_of_proxy([executable, *program[1:]], environ), proxy.expect_hang_ups)
        finally:
            proxy.close(_GRACE_S)
            if not proxy.active_run.calls and not proxy.active_run.run.problems:
                proxy.active_run.report(reason("note.nothing_proxied"))
            selection = proxy.active_run.finish()
        verdict = output.conclude(selection, err=True)
    return code or verdict
