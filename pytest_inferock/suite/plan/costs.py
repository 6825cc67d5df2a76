"""What one provider's part of a plan is expected to cost, and the most that it can."""

from decimal import ROUND_CEILING, Decimal

from msgspec import Struct
from msgspec.structs import replace

from pytest_inferock.core.money import CENT, PRICING_UNKNOWN, ZERO, digits
from pytest_inferock.core.text import excerpt
from pytest_inferock.pricing.book import PriceBook, served_as, today
from pytest_inferock.pricing.rates import Listing, Rates, Unpriced
from pytest_inferock.pricing.table import FRESH_DAYS, UPDATE
from pytest_inferock.providers.access import Access
from pytest_inferock.providers.adapters import build, read_request
from pytest_inferock.records.call import Usage
from pytest_inferock.records.exchange import Exchange
from pytest_inferock.suite.baseline import Baseline
from pytest_inferock.suite.errors import PricingUnknown
from pytest_inferock.suite.plan.agent import dearest_request
from pytest_inferock.suite.plan.model import AgentBudget, PlannedCall, ProviderPlan

# The suite sends only text, so a change in any other rate or fee must not change the hash.
_RATES_USED = ("input", "cache_read", "cache_write", "output", "output_reasoning", "request")


class Bound(Struct, frozen=True, kw_only=True):
    # One attempt of each call, rounded up to a cent.
    worst_case_usd: Decimal
    dearest_call_usd: Decimal
    # In words, for the hash and for saying what changed.
    rates: str
    source: str
    # The region that the base URL chooses.
    geo: str | None


def bound_of(part: ProviderPlan, access: Access, agent: AgentBudget | None, book: PriceBook) -> Bound:
    """Prices the very requests that the runner will send, as it will when it reserves them."""
    requests = [read_request(exchange_of(call, part, access)) for task in part.tasks for call in task.calls]
    geo = requests[0].geo
    if agent:
        requests += [replace(dearest_request(agent, part.model), geo=geo)] * agent.calls
    try:
        listing = book.listing(part.provider, served_as(part.provider, part.model), geo=geo)
        amounts = [book.bound(part.provider, request) for request in requests]
    except Unpriced as reason:
        raise _pricing_unknown(part, str(reason)) from None

    # Long-context rates count only where a request is large enough to reach them.
    reachable = dict.fromkeys((listing.rates.at(0), listing.rates.at(max(request.size for request in requests))))
    return Bound(
        worst_case_usd=sum(amounts, ZERO).quantize(CENT, ROUND_CEILING),
        dearest_call_usd=max(amounts),
        rates="; long context: ".join(map(_in_words, reachable)),
        source=_dated_source(listing),
        geo=geo,
    )


def _dated_source(listing: Listing) -> str:
    if listing.as_of is None:
        return listing.source
    advice = f" (over {FRESH_DAYS} days old: run {UPDATE})" if (today() - listing.as_of).days > FRESH_DAYS else ""
    return f"{listing.source}, as of {listing.as_of}{advice}"


def expected_usd(part: ProviderPlan, baseline: Baseline, bound: Bound, book: PriceBook) -> Decimal:
    # Another server's cache hits say nothing about this one's.
    usages = [
        Usage(input=each.input, output=each.output) if baseline.rough else each for each in baseline.tasks.values()
    ]
    model = served_as(part.provider, part.model)
    return sum((book.cost(part.provider, model, usage, geo=bound.geo) for usage in usages), ZERO)


def exchange_of(call: PlannedCall, part: ProviderPlan, access: Access) -> Exchange:
    exchange = build(call.route, call.prompt, part.model, access, part.pin).exchange(part.provider, call.route)
    return replace(exchange, contract=call.contract)


def _in_words(rates: Rates) -> str:
    used = ((kind, getattr(rates, kind)) for kind in _RATES_USED)
    return ", ".join(f"{kind} {digits(rate)}" for kind, rate in used if rate is not None)


def _pricing_unknown(part: ProviderPlan, reason: str) -> PricingUnknown:
    return PricingUnknown(
        f"{PRICING_UNKNOWN}: {reason}, so spend cannot be capped. Check the model's id, or add its dollars per "
        f'million tokens to pyproject.toml:\n  [tool.inferock.prices."{excerpt(part.model, 200)}"]\n'
        "  input = DOLLARS\n  output = DOLLARS"
    )
