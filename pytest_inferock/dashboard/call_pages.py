"""Calls: the list with its filters, and one call."""

from aiohttp import web

from pytest_inferock.core.errors import InputError, SettingsError
from pytest_inferock.dashboard import call_queries
from pytest_inferock.dashboard.call_filter import CallFilter
from pytest_inferock.dashboard.counted_calls import counted_calls
from pytest_inferock.dashboard.readers import Readers
from pytest_inferock.dashboard.rendering import page, parsed, query_of
from pytest_inferock.ledger.model import FailedCalls
from pytest_inferock.records.booking import cost_trace
from pytest_inferock.records.call import Call
from pytest_inferock.report.view.providers import failure_in_words


async def listing(readers: Readers, request: web.Request) -> web.Response:
    form = query_of(request)
    try:
        wanted = parsed(CallFilter, form)
        if wanted.counted:
            counted = await readers.in_turn(counted_calls, wanted)
            return page("counted", wanted=wanted, found=counted.page, total=counted.total)
        found = await readers.slow(call_queries.call_page, readers.home, wanted)
    except (SettingsError, InputError) as error:
        return page("calls", status=400, form=form, problem=str(error))
    return page("calls", form=form, problem=None, wanted=wanted, found=found, size=call_queries.PAGE_SIZE)


async def one(readers: Readers, request: web.Request) -> web.Response:
    run_id = query_of(request).get("run", "")
    found = await readers.slow(call_queries.one_call, readers.home, request.match_info["call"], run_id)
    return page(
        "call", found=found, home=readers.home.path, cost_trace=cost_trace(found.call), cause=_cause(found.call)
    )


def _cause(call: Call) -> str | None:
    if (why := call.failure) is None:
        return None
    alone = FailedCalls(kind=why.kind, owner=why.owner, status=call.status, type=why.type, code=why.code, calls=1)
    said = failure_in_words(alone).removeprefix("1 call, ")
    return said[0].upper() + said[1:]
