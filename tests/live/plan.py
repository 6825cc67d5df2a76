"""What the live tests send: the suite's own plan, with a few more calls on its price tag and in its hash."""

from dataclasses import replace as replace_fields
from decimal import Decimal

from msgspec.structs import replace

from pytest_inferock.core.encoding import digest
from pytest_inferock.core.home import Home
from pytest_inferock.core.money import ZERO
from pytest_inferock.pricing.book import PriceBook
from pytest_inferock.providers.catalog import route_for
from pytest_inferock.records.exchange import Contract
from pytest_inferock.records.prompt import Prompt
from pytest_inferock.suite.plan.costs import bound_of
from pytest_inferock.suite.plan.model import PlannedCall, PlannedTask
from pytest_inferock.suite.plan.plan import make_plan
from pytest_inferock.suite.plan.scope import accesses_in_scope

CAP_FOR_EACH_PROVIDER = Decimal("0.10")
LOW_LIMIT = 128
AT_THE_LIMIT = "live_output_limit"
_OTHER_SCRIPTS = (
    "川について、日本語で三文書いてください。",
    "नदी के बारे में हिंदी में तीन वाक्य लिखिए।",
    "Напишите три предложения о реке.",
)


def live_plan(choices, settings, environ):
    """Sends nothing. Raises what `make_plan` raises."""
    # A first run must not leave its drift baselines in the clone.
    settings = replace_fields(settings, baselines=str(Home().path / "live-baselines"))
    accesses = accesses_in_scope(choices, settings, environ)
    if choices.cap_usd is None:
        choices = replace(choices, cap_usd=CAP_FOR_EACH_PROVIDER * len(accesses))
    plan = make_plan(choices, settings, environ)
    added = [_more_tasks(part) for part in plan.providers]
    parts = [replace(part, tasks=(*part.tasks, *more)) for part, more in zip(plan.providers, added, strict=True)]

    book = PriceBook(settings)
    estimates = [
        replace(each, planned_calls=part.calls, worst_case_usd=bound_of(part, access, None, book).worst_case_usd)
        for each, part, access in zip(plan.estimate.providers, parts, accesses, strict=True)
    ]
    calls = sum(part.calls for part in parts)
    terms = plan.estimate.terms | {"live tests": digest(added)}
    notice = (
        f"The live tests add {calls - plan.estimate.planned_calls} short calls to the suite. They are in the calls and "
        "the worst case above, and not in the tokens or the rough cost. They also send each provider one request with "
        "a made-up key and model, and ask OpenRouter for its record of one call. Neither is billed."
    )
    estimate = replace(
        plan.estimate,
        hash=digest(terms),
        terms=terms,
        providers=tuple(estimates),
        planned_calls=calls,
        worst_case_usd=sum((each.worst_case_usd for each in estimates), ZERO),
        warnings=(*plan.estimate.warnings, notice),
    )
    return replace(plan, estimate=estimate, providers=tuple(parts))


def _more_tasks(part):
    """What the suite never does: reach a limit, stream on every route, stream a tool call, or leave English."""
    prompts = {task.id: task.calls[0].prompt for task in part.tasks}
    routes = dict.fromkeys(call.route for task in part.tasks for call in task.calls)

    def task(name, asked):
        calls = tuple(
            PlannedCall(prompt, Contract(), route or route_for(part.entry, part.model, prompt))
            for prompt, route in asked
        )
        return PlannedTask(name, (), False, calls)

    long_reply = replace(prompts["long_stream_review"], max_output_tokens=LOW_LIMIT)
    return (
        task(AT_THE_LIMIT, [(long_reply, route) for route in routes]),
        task("live_streamed_tool", [(replace(prompts["tool_schema_plan"], stream=True), None)]),
        task("live_other_scripts", [(Prompt(text=text, max_output_tokens=2048), None) for text in _OTHER_SCRIPTS]),
    )
