"""Reads forms and renders pages."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from aiohttp import web

from pytest_inferock.core.errors import SettingsError
from pytest_inferock.core.money import exact_usd
from pytest_inferock.core.secrets import redact
from pytest_inferock.core.validation import sentence_of, validated
from pytest_inferock.dashboard.call_filter import calls_url
from pytest_inferock.dashboard.review import WHOLE_RUN
from pytest_inferock.report.html import templates
from pytest_inferock.report.view.findings import claim_step
from pytest_inferock.report.wording import in_home

_TEMPLATES = templates(Path(__file__).parent / "templates")
_TEMPLATES.globals.update(
    calls_url=calls_url, exact_usd=exact_usd, in_home=in_home, claim_step=claim_step, WHOLE_RUN=WHOLE_RUN
)

Form = dict[str, str]
Shape = TypeVar("Shape")


async def form_of(request: web.Request) -> Form:
    return _cleaned(await request.post())


def query_of(request: web.Request) -> Form:
    return _cleaned(request.query)


def parsed(shape: type[Shape], fields: Mapping[str, object]) -> Shape:
    try:
        return validated(shape, fields, strict=False)
    except ValueError as error:
        raise SettingsError(sentence_of(error)) from None


def page(name: str, *, status: int = 200, **values: object) -> web.Response:
    text = _TEMPLATES.get_template(f"{name}.html").render(values)
    return web.Response(text=text, status=status, content_type="text/html")


def saved_as(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


def see_other(path: str) -> web.Response:
    return web.Response(status=303, headers={"Location": path})


def _cleaned(fields: Mapping[str, object]) -> Form:
    """A key that was pasted into a field is neither used nor shown again."""
    return {name: redact(str(value).strip()) for name, value in fields.items()}
