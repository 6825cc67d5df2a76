"""The receipt as one page that needs no network and no script. The dashboard shares its templates and styles."""

import hashlib
from base64 import b64encode
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pytest_inferock.core.money import exact_usd, usd, usd_column
from pytest_inferock.core.text import count, duration, printable
from pytest_inferock.ledger.losses import Loss
from pytest_inferock.ledger.model import Receipt
from pytest_inferock.providers.registry import TITLES
from pytest_inferock.records.surfaces import SURFACES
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


@cache
def templates(*more_folders: Path) -> Environment:
    """Every value is escaped."""
    environment = Environment(
        loader=FileSystemLoader([*more_folders, Path(__file__).parent / "templates"]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(wording=wording, charts=charts, count=count, SURFACES=SURFACES, TITLES=TITLES)
    environment.globals.update(usd_column=usd_column)
    environment.globals.update(view_of=view_of, figures=figures, explain=explain, arithmetic=arithmetic)
    environment.filters.update(usd=usd, exact_usd=exact_usd, duration=duration, text=printable, number="{:,}".format)
    return environment
