"""The rates that a model's day may rightly be billed at, when nothing says how its calls were made."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from pytest_inferock.core.names import Provider
from pytest_inferock.core.settings import Settings
from pytest_inferock.pricing.book import PriceBook, served_as, tier_name
from pytest_inferock.pricing.names import listed_name
from pytest_inferock.pricing.rates import USER_SOURCE, Listing, Rates, Unpriced
from pytest_inferock.pricing.rules import rules_of
from pytest_inferock.pricing.table import FRESH_DAYS, UPDATE
from pytest_inferock.providers.registry import entry_of
from pytest_inferock.reconcile.billers import Day, Key, model_key
from pytest_inferock.reconcile.figures import MEDIA
from pytest_inferock.reconcile.model import TokenClass

ClassRates = dict[TokenClass, Decimal]

PRICE_CHANGED = "the model's price changed about then"
_CONTRACT = "the contract's prices"
# The least that the longest-lived cache write costs, as a multiple of input, where a table has no rate for it.
_LONG_WRITE = Decimal(2)
_CHEAPER_TIERS = ("batch", "flex")


class DayRates(NamedTuple):
    """Dollars per million tokens."""

    standard: ClassRates
    dearest: ClassRates
    source: str
    # The public rates, where the user's contract is lower and no surcharge on it comes to the same.
    public: ClassRates | None = None


class RateFinder:
    def __init__(self, prices: PriceBook, settings: Settings) -> None:
        self._prices, self._public = prices, PriceBook(Settings())
        self._own_names = [name.strip().lower() for name in settings.prices]
        self._names = cache(self._names_by_key)

    def of(self, key: Key, input_tokens: int) -> DayRates:
        """Raises Unpriced, with the reason, unless the rates are sure."""
        day, model = key
        if entry_of(day.provider).router:
            raise Unpriced("its hosts set their own prices, so only an export by generation can be checked")
        batch = model.endswith(" (batch)")
        names = self._names(day.provider).get(model.removesuffix(" (batch)"))
        if not names:
            raise Unpriced("the model has no known price; add it to [tool.inferock.prices]")
        found = [self._of_name(day, name, input_tokens, batch=batch) for name in names]
        # An export's line may hold several snapshots, and they need not cost the same.
        plainest = min(found, key=lambda rates: rates.standard["output"])
        public = plainest.public if all(rates.source == _CONTRACT for rates in found) else None
        return plainest._replace(dearest=dearest_of(*(rates.dearest for rates in found)), public=public)

    def _names_by_key(self, provider: Provider) -> dict[str, list[str]]:
        """One name for each of the table's entries, the user's own where they gave it a price."""
        table = self._prices.table(provider)
        own = [name.removeprefix(f"{provider}:") for name in self._own_names]
        found: defaultdict[str, dict[object, str]] = defaultdict(dict)
        for name in (*own, *(entry.id for entry in table.entries), *table.names):
            if not MEDIA.search(name):
                listed = listed_name(table, name)
                found[model_key(provider, name)].setdefault(table.names[listed] if listed else name, name)
        return {key: list(names.values()) for key, names in found.items()}

    def _of_name(self, day: Day, name: str, input_tokens: int, *, batch: bool) -> DayRates:
        provider, on = day.provider, day.date
        name = served_as(provider, name, on)
        listing = self._prices.listing(provider, name, on)
        if doubt := listing.doubt or listing.left_out or listing.free_rule:
            raise Unpriced(doubt)
        if listing.as_of and (on - listing.as_of).days > FRESH_DAYS:
            raise Unpriced(f"the price table was over {FRESH_DAYS} days old on that day; run {UPDATE}")
        if price_changes(self._prices, day, name):
            raise Unpriced(PRICE_CHANGED)
        tiers = [listing.rates, *self._dearer_tiers(provider, name, on, listing)]
        if batch:
            # A batch rate that is not sure is bounded by the standard one.
            cheaper = self._prices.listing(provider, name, on, "batch")
            tiers = [listing.rates if cheaper.doubt or cheaper.left_out else cheaper.rates]
            listing = cheaper
        regions = [Decimal(1), self._dearest_region(provider, name, on)]
        options = [rates.times(factor) for rates in tiers for factor in regions]
        lengths = [each for rates in options for each in (rates, rates.at(input_tokens))]
        dearest = dearest_of(*(_dearest_kinds(provider, rates) for rates in lengths))
        if listing.source != USER_SOURCE:
            return DayRates(_plain_kinds(listing.rates), dearest, listing.source)
        public = None
        with suppress(Unpriced):
            listed = self._public.listing(provider, name, on, listing.tier).rates
            if all((rates.input, rates.output) != (listed.input, listed.output) for rates in options):
                public = _plain_kinds(listed)
        return DayRates(_plain_kinds(listing.rates), dearest, _CONTRACT, public)

    def _dearer_tiers(self, provider: Provider, name: str, on: date, standard: Listing) -> Iterator[Rates]:
        rules, table = rules_of(provider), self._public.table(provider)
        listed = listed_name(table, name)
        offered = table.entry(listed).tiers if listed else {}
        general = [tier for tier in rules.tiers if re.match(rules.tier_models.get(tier, ""), standard.model)]
        for tier in {*offered, *general} - {*_CHEAPER_TIERS}:
            if not tier_name(tier):
                continue
            # A contract names no tier, so the public list says how much dearer one is.
            book = self._public if listed else self._prices
            at_tier = book.listing(provider, name, on, tier)
            if at_tier.left_out and at_tier.unknown_factor == 1:
                raise Unpriced(f"its rate at the {tier} tier is not known for that day")
            rates = at_tier.rates.times(at_tier.unknown_factor)
            if standard.source == USER_SOURCE:
                plain = book.listing(provider, name, on).rates
                ratios = [dear / low for dear, low in ((rates.input, plain.input), (rates.output, plain.output)) if low]
                rates = standard.rates.times(max(ratios, default=Decimal(1)))
            yield rates

    def _dearest_region(self, provider: Provider, name: str, on: date) -> Decimal:
        geos = rules_of(provider).geos
        if not geos:
            return Decimal(1)
        geo = max(geos, key=geos.__getitem__)
        is_exempt = self._prices.listing(provider, name, on, geo=geo) == self._prices.listing(provider, name, on)
        return Decimal(1) if is_exempt else geos[geo]


def price_changes(prices: PriceBook, day: Day, model: str) -> bool:
    """Providers date a new price, but seldom say at what hour or in which zone it starts."""
    # A day west of Greenwich ends in the next UTC day.
    dates = (day.date, day.date + timedelta(1 if day.midnight(0).utcoffset() else -1))
    try:
        one, other = (prices.listing(day.provider, model, on).rates for on in dates)
    except Unpriced:
        return False
    return one != other


def dearest_of(*several: ClassRates) -> ClassRates:
    return {name: max(rates.get(name, rate) for rates in several) for name, rate in several[0].items()}


def _plain_kinds(rates: Rates) -> ClassRates:
    return {
        "input": rates.input,
        "cache_read": rates.input if rates.cache_read is None else rates.cache_read,
        "cache_write": rates.input if rates.cache_write is None else rates.cache_write,
        "output": rates.output,
    }


def _dearest_kinds(provider: Provider, rates: Rates) -> ClassRates:
    """An export's class may hold any kind of token that belongs to it."""
    long_write = rates.input * max([_LONG_WRITE, *rules_of(provider).cache_write_12h.values()])
    kinds: dict[TokenClass, tuple[Decimal | None, ...]] = {
        "input": (rates.input_audio, rates.input_image, rates.input_video),
        "cache_read": (rates.cache_audio_read,),
        "cache_write": (rates.cache_write_1h, rates.cache_write_12h, long_write),
        "output": (rates.output_audio, rates.output_image, rates.output_reasoning),
    }
    return {name: max([rate, *filter(None, kinds[name])]) for name, rate in _plain_kinds(rates).items()}
