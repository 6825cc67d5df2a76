"""The rates that a model's day may rightly be billed at, when nothing says how its calls were made."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from pytest_inferock.core.names import Provider
from pytest_inferock.core.settings import Settings
from pytest_inferock.core.text import excerpt
from pytest_inferock.pricing.book import PriceBook, served_as, tier_name
from pytest_inferock.pricing.names import listed_name
from pytest_inferock.pricing.rates import USER_SOURCE, Listing, Rates, Unpriced
from pytest_inferock.pricing.rules import rules_of
from pytest_inferock.pricing.table import FRESH_DAYS, UPDATE
from pytest_inferock.reconcile.exports.billers import BATCH, Day, Key, model_key
from pytest_inferock.reconcile.exports.figures import LONG_RATE, MEDIA, OVER_200K
from pytest_inferock.reconcile.model import TokenClass
from pytest_inferock.records.call import Call

ClassRates = dict[TokenClass, Decimal]

PRICE_CHANGED = "the model's price changed about then"
_CONTRACT = "the contract's prices"
# The least that the longest-lived cache write costs, as a multiple of input, where a table has no rate for it.
_LONG_WRITE = Decimal(2)
_SIDES: tuple[TokenClass, ...] = ("input", "output")
_USUAL_WINDOW = 200_000
_CHEAPER_TIERS = ("batch", "flex")


class DayRates(NamedTuple):
    """Dollars per million tokens."""

    standard: ClassRates
    dearest: ClassRates
    source: str
    # The public rates, where the user's contract is lower and no surcharge on it comes to the same.
    public: ClassRates | None = None


class RateFinder:
    def __init__(self, settings: Settings) -> None:
        self.prices, self._public = PriceBook(settings), PriceBook(Settings())
        self._own_names = [name.strip().lower() for name in settings.prices]
        self._names = cache(self._names_by_key)

    def of(self, key: Key, input_tokens: int) -> DayRates:
        """Raises Unpriced, with the reason, unless the rates are sure."""
        day, model = key
        batch, names = model.endswith(BATCH), self._names_of(key)
        if not names:
            raise Unpriced("the model has no known price; add it to [tool.inferock.prices]")
        found = [self._of_name(day, name, input_tokens, batch=batch) for name in names]
        # An export's line may hold several snapshots, and they need not cost the same.
        plainest = min(found, key=lambda rates: rates.standard["output"])
        public = plainest.public if all(rates.source == _CONTRACT for rates in found) else None
        return plainest._replace(dearest=dearest_of(*(rates.dearest for rates in found)), public=public)

    def doubt(self, key: Key, qualifiers: Iterable[str]) -> str | None:
        """Why the rows' own words put them at a price that is not known."""
        for word in sorted(qualifiers):
            names = self._names_of(key)
            if word not in _CHEAPER_TIERS and not (names and all(word in self._priced(key[0], n) for n in names)):
                return f"the export says '{excerpt(word, 40)}', for which this model has no known price"
        return None

    def may_pay_a_premium(self, call: Call) -> bool:
        """Whether the call was priced at the user's flat rate, where the list charges more for so long a prompt."""
        if not (call.price and call.price.source == USER_SOURCE and call.usage and call.model and call.started_at):
            return False
        listing = self._listed(call.provider, call.model, call.started_at.date())
        return listing is not None and listing.rates.at(call.usage.input) is not listing.rates

    def _names_of(self, key: Key) -> list[str]:
        return self._names(key[0].provider).get(key[1].removesuffix(BATCH), [])

    def _priced(self, day: Day, name: str) -> set[str]:
        name = served_as(day.provider, name, day.date)
        words = {*self._tiers(day.provider, name), *rules_of(day.provider).geos}
        listing = self._listed(day.provider, name, day.date)
        if listing and listing.rates.above:
            words |= {LONG_RATE, OVER_200K}
        elif listing and (listing.window or 0) > _USUAL_WINDOW:
            words.add(OVER_200K)
        return words

    def _listed(self, provider: Provider, name: str, on: date, tier: str | None = None) -> Listing | None:
        try:
            return self._public.listing(provider, name, on, tier)
        except Unpriced:
            return None

    def _names_by_key(self, provider: Provider) -> dict[str, list[str]]:
        """One name for each of the table's entries, the user's own where they gave it a price."""
        table = self.prices.table(provider)
        own = [name.removeprefix(f"{provider}:") for name in self._own_names]
        found: defaultdict[str, dict[object, str]] = defaultdict(dict)
        free = rules_of(provider).free_models
        for name in (*own, *(entry.id for entry in table.entries), *table.names):
            if not (MEDIA.search(name) or (free and re.search(free, name))):
                listed = listed_name(table, name)
                found[model_key(provider, name)].setdefault(table.names[listed] if listed else name, name)
        return {key: list(names.values()) for key, names in found.items()}

    def _of_name(self, day: Day, name: str, input_tokens: int, *, batch: bool) -> DayRates:
        provider, on = day.provider, day.date
        name = served_as(provider, name, on)
        listing = self.prices.listing(provider, name, on)
        if doubt := listing.doubt or listing.left_out or listing.free_rule:
            raise Unpriced(doubt)
        if listing.as_of and (on - listing.as_of).days > FRESH_DAYS:
            raise Unpriced(f"the price table was over {FRESH_DAYS} days old on that day; run {UPDATE}")
        if price_changes(self.prices, day, name):
            raise Unpriced(PRICE_CHANGED)
        full = listing.rates
        if batch:
            # A batch rate that is not sure is bounded by the standard one.
            cheaper = self.prices.listing(provider, name, on, "batch")
            base, listing = listing.rates if cheaper.doubt or cheaper.left_out else cheaper.rates, cheaper
        else:
            base = listing.rates
        # A contract names no tier or prompt length, so the public list says how much dearer each is.
        is_own = listing.source == USER_SOURCE
        listed = self._listed(provider, name, on) if is_own else None
        plain = listed.rates if listed else base
        tiers = [plain]
        if not batch:
            tiers += self._dearer_tiers(provider, name, on, bool(listed) or not is_own)
        elif not is_own:
            tiers.append(_general_batch(provider, full.at(input_tokens)))
        regions = [Decimal(1), self._dearest_region(provider, name, on) * rules_of(provider).dearest_host]
        options = [
            each.times(factor) for rates in tiers for each in (rates, rates.at(input_tokens)) for factor in regions
        ]
        standard = _plain_kinds(listing.rates)
        if not listed:
            dearest = dearest_of(*(_dearest_kinds(provider, rates) for rates in options))
            return DayRates(standard, dearest, _CONTRACT if is_own else listing.source)
        dearest = dearest_of(*(_raised(_dearest_kinds(provider, base), plain, rates) for rates in options))
        public = _plain_kinds(listed.rates)
        agreed = [_raised(standard, plain, rates) for rates in options]
        is_apart = all(rates[side] != public[side] for rates in agreed for side in _SIDES)
        # A contract's discount need not come on top of the batch one.
        return DayRates(standard, dearest, _CONTRACT, public if is_apart and not batch else None)

    def _tiers(self, provider: Provider, name: str) -> set[str]:
        """Those that the model has, and that may cost more than the standard one."""
        rules, table = rules_of(provider), self._public.table(provider)
        listed = listed_name(table, name)
        entry = table.entry(listed) if listed else None
        general = [
            tier for tier in rules.tiers if re.match(rules.tier_models.get(tier, ""), entry.id if entry else name)
        ]
        return set(filter(tier_name, [*(entry.tiers if entry else ()), *general])) - {*_CHEAPER_TIERS}

    def _dearer_tiers(self, provider: Provider, name: str, on: date, is_listed: bool) -> Iterator[Rates]:
        for tier in self._tiers(provider, name):
            at_tier = (self._public if is_listed else self.prices).listing(provider, name, on, tier)
            if at_tier.left_out and at_tier.unknown_factor == 1:
                raise Unpriced(f"its rate at the {tier} tier is not known for that day")
            yield at_tier.rates.times(at_tier.unknown_factor)

    def _dearest_region(self, provider: Provider, name: str, on: date) -> Decimal:
        geos = rules_of(provider).geos
        if not geos:
            return Decimal(1)
        geo = max(geos, key=geos.__getitem__)
        is_exempt = self.prices.listing(provider, name, on, geo=geo) == self.prices.listing(provider, name, on)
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


def _general_batch(provider: Provider, full: Rates) -> Rates:
    """A listed batch rate may lack the long-prompt one, and Google's batch guide bills cache reads in full."""
    return replace(full.times(rules_of(provider).tiers.get("batch", Decimal(1))), cache_read=full.cache_read)


def _raised(own: ClassRates, plain: Rates, dearer: Rates) -> ClassRates:
    """Each of the user's rates, times what the list's rate for that class rises by."""
    low, high = _plain_kinds(plain), _plain_kinds(dearer)
    return {name: rate * high[name] / low[name] if low[name] else rate for name, rate in own.items()}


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
