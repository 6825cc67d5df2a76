"""From a table's entry, or the user's own price, to the rates of one date, tier and region."""

import re
from datetime import date, time
from decimal import Decimal
from typing import Any

from msgspec.structs import replace

from pytest_inferock.core.money import ZERO
from pytest_inferock.core.names import Provider
from pytest_inferock.core.settings import UserPrice
from pytest_inferock.core.text import excerpt
from pytest_inferock.pricing.rates import FEES, Listing, Rates, Unpriced
from pytest_inferock.pricing.rules import ProviderRules, rules_of
from pytest_inferock.pricing.table import Entry, Period, Steps

_NO_REGION = ("", "global", "not_available")


def in_force(periods: list[Period], on: date, at: time | None = None) -> Period:
    """With no time, the day's dearest."""
    if at is None:
        changes = [time.min, *(edge for period in periods for edge in period.hours or ())]
        return max((in_force(periods, on, edge) for edge in changes), key=lambda each: each.steps.get("input", []))
    return next((period for period in reversed(periods) if period.start <= on and period.covers(at)), periods[0])


def rates_of(steps: Steps, rules: ProviderRules, model: str) -> Rates:
    def above(tokens: int) -> Rates:
        rates = {"input": ZERO, "output": ZERO}
        for kind, fee in (
            ("web_search", rules.web_search_per_thousand),
            ("file_search", rules.file_search_per_thousand),
        ):
            if fee is not None:
                rates[kind] = fee * 1000
        for kind, ladder in steps.items():
            if kind in Rates.__struct_fields__:
                rates[kind] = [rate for threshold, rate in ladder if threshold <= tokens][-1]
        if model in rules.cache_read:
            rates.setdefault("cache_read", rates["input"] * rules.cache_read[model])
        if model in rules.cache_write_12h:
            rates["cache_write_12h"] = rates["input"] * rules.cache_write_12h[model]
        return Rates(**rates, above=())

    thresholds = sorted({threshold for ladder in steps.values() for threshold, _ in ladder} - {0})
    return replace(above(0), above=tuple((threshold, above(threshold)) for threshold in thresholds))


def own_rates(own: UserPrice) -> dict[str, Any]:
    """Every token rate is replaced; the table's fees stay."""
    kinds = [kind for kind in Rates.__struct_fields__ if kind not in (*FEES, "above")]
    rates = dict.fromkeys(kinds) | vars(own)
    for kind in ("cache_read", "cache_write", "cache_write_1h"):
        rates[kind] = own.input if rates[kind] is None else rates[kind]
    return rates | {"cache_write_12h": rates["cache_write_1h"], "input_audio": own.input, "output_audio": own.output}


def at_listed_tier(found: Listing, entry: Entry, rules: ProviderRules, on: date, at: time | None) -> Listing:
    period, steps = in_force(entry.tiers[found.tier or ""], on, at), in_force(entry.standard, on, at).steps
    listed = replace(found, rates=rates_of(steps | period.steps, rules, entry.id))
    if period.start <= on:
        return listed
    later = "the tier's rate is known only from a later date"
    if in_force(entry.standard, period.start, at).steps == steps:
        return replace(listed, doubt=later)
    # The model was repriced in between, so the later rate is no guide.
    least = rules.tiers.get(found.tier or "", Decimal(1))
    return replace(found, rates=rates_of(steps, rules, entry.id).times(least)).leaving_out(later)


def at_general_tier(standard: Listing, provider: Provider) -> Listing:
    tier, rules = standard.tier, rules_of(provider)
    if tier is None:
        return standard
    if (factor := rules.tiers.get(tier)) is None:
        raise Unpriced(f"{standard.source} has no rate for {standard.model} at tier '{excerpt(tier, 32)}'")
    listing = replace(standard, rates=standard.rates.times(factor))
    if dearest := rules.dearest_tiers.get(tier):
        return listing.leaving_out(f"the model's rate at tier {tier} is not known", dearest / factor)
    return replace(listing, doubt="the tier's rate is the provider's general one")


def in_region(listing: Listing, rules: ProviderRules, geo: str | None) -> Listing:
    geo = (geo or "").lower()
    factor = 1 if geo in _NO_REGION else rules.geos.get(geo)
    if (
        factor == 1
        or listing.free_rule
        or (rules.geo_exempt_models and re.match(rules.geo_exempt_models, listing.model))
    ):
        return listing
    if factor is None or not re.match(rules.geo_models, listing.model):
        dearest = Decimal(factor or max(rules.geos.values(), default=1))
        return listing.leaving_out("the region's rate is not known", dearest)
    return replace(listing, rates=listing.rates.times(Decimal(factor)), tier=f"{listing.tier or 'standard'}, {geo}")
