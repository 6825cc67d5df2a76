"""Assumptions: the hourly rate and the latency thresholds."""

from datetime import UTC, datetime

from aiohttp import web

from pytest_inferock.core.settings import load_settings
from pytest_inferock.dashboard import edits
from pytest_inferock.dashboard.readers import Readers
from pytest_inferock.dashboard.rendering import Form, form_of, page


async def show(readers: Readers, _: web.Request) -> web.Response:
    return _page(await readers.quick(edits.load))


async def save(readers: Readers, request: web.Request) -> web.Response:
    form, before = await form_of(request), await readers.quick(edits.load)
    own = edits.values_of(load_settings().assumptions)
    after, errors = dict(before), {}
    for name in edits.LABELS:
        # A field that was left as shown is no edit, even if pyproject.toml has changed since.
        if name in form and form[name] != form.get(f"shown_{name}"):
            try:
                after[name] = edits.parse(name, form[name])
            except ValueError as error:
                errors[name] = str(error)
    if errors and "reset" not in form:
        return _page(before, typed=form, errors=errors)
    after = {name: value for name, value in after.items() if value != own[name] and "reset" not in form}
    await readers.quick(edits.save, after)
    return _page(after, changed=[name for name in own if (own | before)[name] != (own | after)[name]])


def _page(
    edited: edits.Values,
    *,
    typed: Form | None = None,
    errors: dict[str, str] | None = None,
    changed: list[str] | None = None,
) -> web.Response:
    own = edits.values_of(load_settings().assumptions)
    return page(
        "assumptions",
        status=400 if errors else 200,
        labels=edits.LABELS,
        rate=edits.RATE,
        own={name: f"{value:f}" for name, value in own.items()},
        values={name: f"{value:f}" for name, value in (own | edited).items()},
        edited=edited,
        typed=typed or {},
        errors=errors or {},
        changed=changed,
        now=datetime.now(UTC),
    )
