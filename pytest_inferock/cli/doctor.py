import os
import platform
import shutil
import sqlite3
import tempfile
import textwrap
from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import click
import msgspec

from pytest_inferock.cli.options import screen
from pytest_inferock.cli.proxying import has_serve_extra
from pytest_inferock.core.errors import ExitCode, InferockError, SettingsError, StoreError, needs_extra
from pytest_inferock.core.home import Home
from pytest_inferock.core.money import PRICING_UNKNOWN, exact_usd
from pytest_inferock.core.secrets import redact
from pytest_inferock.core.settings import Settings, load_settings
from pytest_inferock.core.text import count, excerpt, printable
from pytest_inferock.grading.tokens.vocabularies import VOCABULARIES, Name, cache_folder, is_cached
from pytest_inferock.pricing.book import PriceBook, served_as, today
from pytest_inferock.pricing.loading import fetched_tables
from pytest_inferock.pricing.rates import Unpriced
from pytest_inferock.pricing.table import FRESH_DAYS, UPDATE
from pytest_inferock.providers.access import Access, access_of, every_access
from pytest_inferock.providers.catalog import on_day, retirement
from pytest_inferock.providers.registry import PROVIDERS, Entry, registry
from pytest_inferock.providers.routes import is_official
from pytest_inferock.records.call import BASELINE_RUNS, Call
from pytest_inferock.records.run import Planned, Run
from pytest_inferock.store.journal import Journal, calls_in
from pytest_inferock.store.migrations import MIGRATIONS
from pytest_inferock.suite.baseline import load_baseline
from pytest_inferock.suite.drift import load_drift_baseline
from pytest_inferock.suite.plan.model import Choices
from pytest_inferock.suite.plan.scope import is_own_host, model_of, pin_of

_MOST_ROWS_NAMED = 3
_LABEL_WIDTH = 13


@click.command("doctor")
def command() -> ExitCode:
    """Check the home, and show keys (masked), hosts, models, prices, baselines and tokenizers.

    It changes nothing and makes no network call, so it cannot tell whether a key works.
    It exits 1 if something would stop a run.
    """
    page = _Page()
    page.heading(f"pytest-inferock {version('pytest-inferock')} on Python {platform.python_version()}")
    try:
        settings = load_settings()
        registry(settings)
    except SettingsError as error:
        settings = Settings()
        page.problem("settings", error)
    home = Home()
    page.row("home", partial(_home, home))
    page.row("database", partial(_database, home))
    try:
        fetched_tables(home)
    except StoreError as error:
        page.problem("price file", error)
    page.row("prices", partial(_price_age, settings))
    page.row("proxy", lambda: "installed" if has_serve_extra() else needs_extra("It", "serve"))
    for entry in registry(settings).values():
        if entry.by_default or entry.id in settings.providers:
            _show_provider(page, entry, settings)
    _show_others(page, settings)
    try:
        page.heading(f"\nTokenizers, in {cache_folder()}")
    except OSError:
        page.problem("TMPDIR", StoreError("No temporary folder can be written. Free some space, or set TMPDIR."))
    else:
        for name in VOCABULARIES:
            page.row(name, partial(_tokenizer, name))
    page.heading(f"\n{count(page.problems, 'problem')} to fix." if page.problems else "\nNo problem found.")
    return ExitCode.GATE_FAILED if page.problems else ExitCode.PASSED


class _Page:
    def __init__(self) -> None:
        self.problems = 0
        self.said: set[str] = set()

    def heading(self, text: str) -> None:
        click.secho("\n".join(map(printable, text.split("\n"))), bold=screen()["colour"] or None)

    def row(self, label: str, find: Callable[[], str]) -> None:
        """Prints what `find` returns or the error that it raises, so that one fault does not hide the other rows."""
        try:
            self._print(label, find())
        except InferockError as error:
            self.problem(label, error)

    def problem(self, label: str, error: InferockError) -> None:
        self.problems += 1
        self.said.add(str(error))
        self._print(label, f"PROBLEM: {error}")

    def _print(self, label: str, text: str) -> None:
        lines = textwrap.wrap(
            printable(redact(text)),
            max(60, screen()["width"]),
            initial_indent=f"  {label:<{_LABEL_WIDTH}}",
            subsequent_indent=" " * (_LABEL_WIDTH + 2),
            break_long_words=False,
            break_on_hyphens=False,
        )
        click.echo("\n".join(lines))


def _show_provider(page: _Page, entry: Entry, settings: Settings) -> None:
    provider = entry.id
    page.heading(f"\n{entry.title}")
    page.row("key", partial(_key, entry))
    # Read apart from the key, so that a fault in one does not hide the other.
    address = {name: value for name, value in os.environ.items() if name not in entry.key_variables}
    try:
        access = access_of(entry, address)
    except SettingsError as error:
        page.problem("host", error)
        return
    page.row("host", partial(_host, access))
    if others := [url for url, owner in settings.hosts.items() if owner == provider]:
        page.row("other hosts", lambda: ", ".join(others))
    try:
        model = model_of(entry, Choices(), settings)
        pin = pin_of(provider, model, settings)
    except InferockError as error:
        page.problem("model", error)
        return
    base_url = None if access.official else access.base_url
    planned = Planned(provider=provider, model=model, base_url=base_url, pin=pin.host if pin else None)
    page.row("model", partial(_model, planned))
    page.row("price", partial(_price, planned, settings))
    page.row("baseline", lambda: load_baseline(settings, provider, model, base_url).provenance)
    page.row("drift", lambda: f"{len(load_drift_baseline(settings, planned))} of {BASELINE_RUNS} baseline runs saved")


def _show_others(page: _Page, settings: Settings) -> None:
    """Those that a run takes only when they are named."""
    try:
        accesses = every_access(settings)
    except SettingsError as error:
        # A usual provider's fault has its row already.
        if str(error) not in page.said:
            page.problem("others", error)
        return
    for access in accesses:
        if access.found and not (access.entry.by_default or access.entry.name in settings.providers):
            page.heading(f"\n{access.entry.title}")
            page.row("key", partial(_key, access.entry))
            page.row("host", partial(_host, access))


def _host(access: Access) -> str:
    own = access.official or not access.url_variable or is_official(access.provider, access.base_url)
    source = "" if own else f" (not the provider's own: from {access.url_variable})"
    return access.base_url + source or f"not set ({access.address_variable})"


def _home(home: Home) -> str:
    """Checks by writing a file: permissions do not show a read-only mount or a full disk."""
    try:
        nearest = next(folder for folder in (home.path, *home.path.parents) if os.path.lexists(folder))
        for folder in (nearest, *filter(os.path.lexists, [home.path / "runs", home.journal])):
            with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
                probe.write(b"0")
        for path in home.path.glob(f"{home.database.name}*"):
            if path.name.removeprefix(home.database.name) in ("", "-wal", "-shm"):
                path.open("r+b").close()
    except OSError as error:
        raise StoreError(
            f"{home.path} cannot be written: {error.strerror}. Fix that, or set INFEROCK_HOME to a writable folder."
        ) from None
    return str(home.path)


def _database(home: Home) -> str:
    path = home.database
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises in a folder that may not be searched.
        return "nothing stored yet"
    try:
        # An ordinary reader would leave SQLite's log and its index behind, or fold the log into the database.
        log = Path(f"{path}-wal")
        if not log.exists():
            return _contents(home, f"{path.as_uri()}?immutable=1")
        if Path(f"{path}-shm").exists():
            return _contents(home, f"{path.as_uri()}?mode=ro&readonly_shm=1")
        with tempfile.TemporaryDirectory() as scratch:
            shutil.copyfile(log, Path(scratch, log.name))
            return _contents(home, shutil.copyfile(path, Path(scratch, path.name)).as_uri())
    except (sqlite3.Error, OSError, UnicodeError) as error:
        raise StoreError(
            f"Cannot read {path}: {excerpt(str(error))}. Restore it from a copy, or move it aside to start a new one."
        ) from None


def _contents(home: Home, uri: str) -> str:
    path = home.database
    with closing(sqlite3.connect(uri, uri=True)) as db:
        (format_,) = db.execute("PRAGMA user_version").fetchone()
        if format_ > len(MIGRATIONS):
            raise StoreError(f"{path} has store format {format_}, from a newer release. Upgrade pytest-inferock.")
        if db.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
            raise sqlite3.DatabaseError("it fails SQLite's integrity check")
        if format_ == 0:
            return "nothing stored yet"
        stored, damaged = [], []
        for noun, shape in (("run", Run), ("call", Call)):
            decode, rows = msgspec.json.Decoder(shape).decode, 0
            for row_id, body in db.execute(f"SELECT id, CAST(body AS BLOB) FROM {noun}s"):
                rows += 1
                try:
                    decode(body)
                except (ValueError, TypeError, RecursionError):
                    damaged.append(f"{noun} {excerpt(str(row_id), 64)}")
            stored.append(count(rows, noun))
        ids = {call.id for call in calls_in(Journal(home.journal).files())}
        waiting = sum(not db.execute("SELECT 1 FROM calls WHERE id = ?", (each,)).fetchone() for each in ids)
    if damaged:
        named = ", ".join(damaged[:_MOST_ROWS_NAMED]) + (", …" if len(damaged) > _MOST_ROWS_NAMED else "")
        raise StoreError(
            f"{path} has {count(len(damaged), 'damaged row')}: {named}. Restore it from a copy, or move it aside."
        )
    more = f"; {count(waiting, 'more call')} in the journal, in flight or left by a killed run" if waiting else ""
    return f"{' and '.join(stored)} in {path.stat().st_size / 2**20:,.1f} MB, all readable{more}"


def _price_age(settings: Settings) -> str:
    table = PriceBook(settings).table(PROVIDERS[0])
    days = max(0, (today() - table.as_of).days)
    own = f"; {count(len(settings.prices), 'price')} of your own" if settings.prices else ""
    stale = f" Prices over {FRESH_DAYS} days old support no claim." if days > FRESH_DAYS else ""
    return f"{table.source}, as of {table.as_of} ({count(days, 'day')} old){own}.{stale} Run {UPDATE} for newer ones."


def _key(entry: Entry) -> str:
    names = entry.key_variables
    access = access_of(entry, {name: os.environ.get(name, "") for name in (*names, *entry.shared_credentials, "HOME")})
    if access.signer and access.shared:
        extra = "" if find_spec("botocore") else ". That needs the `bedrock` extra"
        return f"requests are signed, with credentials from {access.shared[0]}{extra}"
    if access.key is None:
        return f"not set ({' or '.join(names)})"
    unused = [name for name in names if name != access.key_variable and os.environ.get(name, "").strip()]
    return f"{access.key.masked()} from {access.key_variable}" + "".join(f"; {name} is not used" for name in unused)


def _model(planned: Planned) -> str:
    name = planned.model + (f" on {planned.pin}" if planned.pin else "")
    if (served := served_as(planned.provider, planned.model)) != planned.model:
        return f"{name}, answered by and billed as {served}"
    ends = retirement(planned.provider, planned.model, planned.pin)
    if ends is None:
        return f"{name}, no retirement date known"
    if ends > today():
        return f"{name}, retires on {ends} (in {count((ends - today()).days, 'day')})"
    if is_own_host(planned):
        raise SettingsError(f"{name} was retired{on_day(ends)}. Name another under [tool.inferock.models].")
    return f"{name}, retired by its provider{on_day(ends)}"


def _price(planned: Planned, settings: Settings) -> str:
    try:
        listing = PriceBook(settings).listing(planned.provider, served_as(planned.provider, planned.model))
    except Unpriced as reason:
        raise SettingsError(f"{PRICING_UNKNOWN} under [tool.inferock.prices]: {reason}.") from None
    rates = listing.rates
    return f"{exact_usd(rates.input)} in, {exact_usd(rates.output)} out, per million tokens ({listing.source})"


def _tokenizer(name: Name) -> str:
    if is_cached(name):
        return "present"
    return f"missing: a live run downloads it when a recount needs it, from {VOCABULARIES[name].url}"
