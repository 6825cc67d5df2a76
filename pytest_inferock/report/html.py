"""The receipt as one page that needs no network and no script. The dashboard shares its templates and styles."""

import hashlib
from base64 import b64encode
from contextlib import suppress
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined
from jinja2 import __version__ as jinja_version
from jinja2.bccache import Bucket

from pytest_inferock import __version__
from pytest_inferock.core.money import exact_usd, usd, usd_column
from pytest_inferock.core.text import count, duration, printable
from pytest_inferock.ledger.losses import Loss
from pytest_inferock.ledger.model import Receipt
from pytest_inferock.providers.registry import TITLES
from pytest_inferock.report import charts, wording
from pytest_inferock.report.explanations import arithmetic, explain
from pytest_inferock.report.view import figures
from pytest_inferock.report.view.whole import view_of

STYLESHEET = Path(__file__).parent / "static" / "receipt.css"


def render(receipt: Receipt, losses: list[Loss] | None = None) -> str:
    styles = STYLESHEET.read_text(encoding="utf-8")
    styles_hash = b64encode(hashlib.sha256(styles.encode()).digest()).decode()
    page = templates().get_template("receipt.html")
    return page.render(receipt=receipt, losses=losses, styles=styles, styles_hash=styles_hash)


class _Compiled(FileSystemBytecodeCache):
    """A cache that cannot be used only costs time."""

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(Exception):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


def _compiled_templates() -> _Compiled | None:
    """Compiling them is a quarter of a small command's time. Jinja keeps them in a private temporary folder."""
    try:
        return _Compiled(pattern=f"inferock-{__version__}-jinja-{jinja_version}-%s")
    except (OSError, RuntimeError):
        return None


@cache
def templates(*more_folders: Path) -> Environment:
    """Every value is escaped."""
    environment = Environment(
        loader=FileSystemLoader([*more_folders, Path(__file__).parent / "templates"]),
        bytecode_cache=_compiled_templates(),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(wording=wording, charts=charts, count=count, TITLES=TITLES, usd_column=usd_column)
    environment.globals.update(view_of=view_of, figures=figures, explain=explain, arithmetic=arithmetic)
    environment.filters.update(usd=usd, exact_usd=exact_usd, duration=duration, text=printable, number="{:,}".format)
    return environment
