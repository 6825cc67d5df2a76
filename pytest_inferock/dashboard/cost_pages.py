"""Costs: spend over a period, split by model, provider, test or label."""

import shlex
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

from aiohttp import web

from pytest_inferock.core.errors import InputError, SettingsError
from pytest_inferock.core.validation import NO_OTHER_KEYS, WrongValue
from pytest_inferock.dashboard import cost_queries, periods
from pytest_inferock.dashboard.call_filter import SPLITS, is_split
from pytest_inferock.dashboard.cost_view import SAVINGS_SHOWN, CostView
from pytest_inferock.dashboard.periods import Period
from pytest_inferock.dashboard.readers import Readers
from pytest_inferock.dashboard.rendering import page, parsed, query_of
from pytest_inferock.ledger.costs import LABEL_PREFIX
from pytest_inferock.report.view.spending import AVOIDABLE_INTRO

_DAYS = {"Today": 1, "7 days": 7, "30 days": 30, "90 days": 90}
_ALL_TIME = "1970-01-01"


@dataclass(frozen=True)
class _Choice:
    __pydantic_config__ = NO_OTHER_KEYS

    since: str = ""
    until: str = ""
    by: str = "model"

    def __post_init__(self) -> None:
        if not is_split(self.by):
            raise WrongValue(f"must be {', '.join(SPLITS)} or a label, as in {LABEL_PREFIX}team", "by")


async def show(readers: Readers, request: web.Request) -> web.Response:
    form, today = query_of(request), datetime.now(UTC).date()
    starts = {name: str(today - timedelta(days=days - 1)) for name, days in _DAYS.items()} | {"All": _ALL_TIME}
    # Whole days, so that the first column is not a part of one.
    since = form.get("since") or (_ALL_TIME if form.get("until") else starts["30 days"])
    shown = {"form": form, "starts": starts, "since": since, "costs_url": costs_url, "home": readers.home.path}
    try:
        choice = parsed(_Choice, form)
        asked = Period.typed(since, choice.until)
        found = await readers.in_turn(cost_queries.cost_page, asked, choice.by)
    except (SettingsError, InputError) as error:
        return page("costs", status=400, problem=str(error), by="model", **shown)
    labels = found.spending.receipt.labels if found.spending else {}
    options = zip(("--since", "--until"), found.period.bounds, strict=True)
    dates = shlex.join(word for option in options if option[1] for word in option)
    return page(
        "costs",
        status=200,
        problem=None,
        by=choice.by,
        splits=list(dict.fromkeys([*SPLITS, *(LABEL_PREFIX + name for name in labels), choice.by])),
        found=found,
        is_narrowed=found.period != asked,
        most_calls=periods.MOST_CALLS,
        view=CostView(found.spending, choice.by) if found.spending else None,
        dates=dates,
        command=f"inferock costs {dates} --by {shlex.quote(choice.by)}",
        savings_shown=SAVINGS_SHOWN,
        avoidable_intro=AVOIDABLE_INTRO,
        **shown,
    )


def costs_url(**fields: str) -> str:
    return f"/costs?{urlencode({name: value for name, value in fields.items() if value})}"
