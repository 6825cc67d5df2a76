"""Looks up rates: the user's own first, then genai-prices, then the rules that it leaves out."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import cache, lru_cache, partial

from msgspec.structs import asdict, replace

from pytest_inferock.core.home import Home
from pytest_inferock.core.money import ZERO
from pytest_inferock.core.names import Provider
from pytest_inferock.core.settings import Settings, UserPrice
from pytest_inferock.core.text import excerpt
from pytest_inferock.pricing.bound import (
    Ceiling,
    ceilings_at,
    delivered_tokens,
    in_words,
    require_limits,
    tiers_that_can_apply,
)
from pytest_inferock.pricing.hosts import at_dearest_host, at_most
from pytest_inferock.pricing.items import token_items
from pytest_inferock.pricing.limits import Limits, limits_of
from pytest_inferock.pricing.listings import at_general_tier, at_listed_tier, in_force, in_region, own_rates, rates_of
from pytest_inferock.pricing.loading import load_table
from pytest_inferock.pricing.names import listed_name, plain_name, undated
from pytest_inferock.pricing.rates import CEILING_SOURCE, USER_SOURCE, Listing, Rates, Unpriced
from pytest_inferock.pricing.rules import rules_of
from pytest_inferock.pricing.table import Table
from pytest_inferock.providers.registry import TITLES, entry_of
from pytest_inferock.records.billing import Metered
from pytest_inferock.records.call import Usage
from pytest_inferock.records.reply import Reply
from pytest_inferock.records.request import Request

_STANDARD = (
    None,
    "",
    "default",
    "standard",
    "standard_only",
    "auto",
    "unspecified",
    "service_tier_unspecified",
    "on_demand",
)


def today() -> date:
    return datetime.now(UTC).date()


def day_and_time(on: date | None) -> tuple[date, time | None]:
    """In UTC. The time is known only of a datetime, and is cut to the minute so that look-ups can be cached."""
    if isinstance(on, datetime):
        moment = on.astimezone(UTC)
        return moment.date(), time(moment.hour, moment.minute)
    return on or today(), None


def tier_name(tier: str | None) -> str | None:
    """None for each way of saying "standard"."""
    tier = tier and tier.lower().removeprefix("on_demand_")
    return None if tier in _STANDARD else tier


def served_as(provider: Provider, model: str, on: date | None = None) -> str:
    """The model that answers to this name, and is billed."""
    redirect = rules_of(provider).redirects.get(plain_name(model))
    return redirect.served if redirect and redirect.since <= day_and_time(on)[0] else model


class PriceBook:
    def __init__(self, settings: Settings) -> None:
        self._own = {name.strip().lower().replace("models/", ""): price for name, price in settings.prices.items()}
        self._pins = {plain_name(model): pin for model, pin in settings.pins.items()}
        self._look_up = lru_cache(maxsize=4096)(self._listing_or_reason)
        # The home is found now, since a watched test may change directory. Each table is read once, when first needed.
        self.table: Callable[[Provider], Table] = cache(partial(load_table, home=Home()))

    def listing(
        self,
        provider: Provider,
        model: str,
        on: date | None = None,
        tier: str | None = None,
        *,
        geo: str | None = None,
        asked_as: str | None = None,
        path_start: str | None = None,
    ) -> Listing:
        """Raises Unpriced. `asked_as` is the request's name for the model, under which the user may have priced it.

        Where a price depends on the time of day, `on` must be a datetime, or the dearest applies.
        """
        host = path_start if rules_of(provider).lists_by_path else None
        found = self._look_up(provider, model, *day_and_time(on), tier, geo, asked_as, host)
        if isinstance(found, str):
            raise Unpriced(found)
        return found

    def billed_name(
        self, provider: Provider, request: Request, reply: Reply, on: date | None
    ) -> tuple[str, str | None]:
        """The name that sets a reply's price, and any doubt about it. Raises Unpriced."""
        asked = request.model and served_as(provider, request.model, on)
        given = {"reply": reply.model or asked, "request": asked}
        names = [name for source in rules_of(provider).named_by if (name := given[source])]
        if not names:
            raise Unpriced("neither the request nor the reply names a model")
        # Some replies only repeat the deployment's name.
        if names[0] == request.model and self._is_guess(provider, names[0]):
            return names[0], "a deployment's name is only a guess at its model"
        for name in names:
            with suppress(Unpriced):
                self.listing(provider, name, on, asked_as=request.model, path_start=request.path_start)
                return name, None if name == names[0] else "only the model's other name has a price"
        return names[0], None

    def cost(
        self, provider: Provider, model: str, usage: Usage, on: date | None = None, *, geo: str | None = None
    ) -> Decimal:
        """What these tokens cost at the standard tier. Raises Unpriced."""
        items = token_items(Metered(**asdict(usage)), self.listing(provider, model, on, geo=geo).rates)
        return sum((item.usd for item in items), ZERO)

    def bound(self, provider: Provider, request: Request, on: date | None = None) -> Decimal:
        """The most that the request can cost. Raises Unpriced if nothing bounds it."""
        return sum((each.usd for each in self._ceilings(provider, request, on)), ZERO)

    def explain_bound(self, provider: Provider, request: Request, on: date | None = None) -> str:
        """Two sentences: what `bound` is made of, and what would lower it. Raises Unpriced."""
        return in_words(self._ceilings(provider, request, on), request)

    def delivered_bound(
        self, provider: Provider, request: Request, reply: Reply, on: date | None = None
    ) -> Decimal | None:
        """The most that a finished reply with no usage can have cost. None where what it shows does not bound that."""
        with suppress(Unpriced):
            require_limits(provider, request)
            model, doubt = self.billed_name(provider, request, reply, on)
            limits = limits_of(reply.model or model)
            if not doubt and (tokens := delivered_tokens(request, reply, limits)) is not None:
                if request.max_output_tokens and request.max_output_tokens > 0:
                    tokens = min(tokens, request.max_output_tokens * request.choices)
                done = replace(request, max_output_tokens=tokens, choices=1)
                listings = self._possible(provider, model, done, on)
                return max(each.usd for listing in listings for each in ceilings_at(listing, provider, done, limits))
        return None

    def _ceilings(self, provider: Provider, request: Request, on: date | None) -> list[Ceiling]:
        # A fallback may be billed on top of the attempt that it replaces.
        models = dict.fromkeys((require_limits(provider, request), *request.fallbacks))
        return [max(self._ceilings_of(provider, model, request, on), key=lambda each: each.usd) for model in models]

    def _ceilings_of(self, provider: Provider, model: str, request: Request, on: date | None) -> Iterator[Ceiling]:
        if self._is_guess(provider, model):
            name = excerpt(model, 64)
            raise Unpriced(
                f"the deployment '{name}' may run any model, so its name gives no safe bound: "
                f'add its price as "{provider}:{name}" in {USER_SOURCE}'
            )
        # A redirected name is billed as the model that answers, but a gateway may still serve the old one.
        for name in dict.fromkeys((model, served_as(provider, model, on))):
            for listing in self._possible(provider, name, request, on):
                if entry_of(provider).deployments:
                    yield from ceilings_at(replace(listing, window=None), provider, request, Limits())
                else:
                    yield from ceilings_at(listing, provider, request, limits_of(listing.model))

    def _is_guess(self, provider: Provider, asked: str) -> bool:
        return entry_of(provider).deployments and self._own_price(provider, asked, None) is None

    def _possible(self, provider: Provider, model: str, request: Request, on: date | None) -> Iterator[Listing]:
        # The day alone, since a call may run into the dearest hours.
        listing = partial(
            self.listing,
            provider,
            model,
            day_and_time(on)[0],
            geo=request.geo or rules_of(provider).default_geo,
            asked_as=request.model if entry_of(provider).deployments else None,
            path_start=request.path_start,
        )
        standard = listing()
        if entry_of(provider).router and not standard.free_rule:
            yield (
                at_most(standard, request.max_price)
                if request.max_price
                else at_dearest_host(standard, rules_of(provider))
            )
            return
        yield standard
        for tier in tiers_that_can_apply(provider, request):
            try:
                yield listing(tier)
            except Unpriced:
                # A default tier that the model does not offer cannot apply; one that was asked for has no bound.
                if tier in (request.tier, request.speed):
                    raise

    def _listing_or_reason(
        self,
        provider: Provider,
        model: str,
        on: date,
        at: time | None,
        tier: str | None,
        geo: str | None,
        asked_as: str | None,
        host: str | None,
    ) -> Listing | str:
        rules = rules_of(provider)
        table = self.table(f"{provider}_{host}" if host else provider)
        try:
            listing = self._listing(provider, table, model, on, at, tier_name(tier), asked_as)
        except Unpriced as reason:
            return str(reason)
        if rules.rate_doubt and listing.source != USER_SOURCE:
            factor = listing.unknown_factor * rules.dearest_rate
            listing = replace(listing, doubt=listing.doubt or rules.rate_doubt, unknown_factor=factor)
        return in_region(replace(listing, doubt=listing.doubt or rules.fee_doubt), rules, geo)

    def _listing(
        self,
        provider: Provider,
        table: Table,
        model: str,
        on: date,
        at: time | None,
        tier: str | None,
        asked_as: str | None,
    ) -> Listing:
        rules, name = rules_of(provider), plain_name(model)
        listed = listed_name(table, name)
        entry = table.entry(listed) if listed else None
        steps = in_force(entry.standard, on, at).steps if entry else {}
        found = Listing(
            rates=Rates(input=ZERO, output=ZERO),
            source=table.source,
            model=entry.id if entry else name,
            window=entry.window if entry else None,
            tier=tier,
            as_of=table.as_of,
        )
        if own := self._own_price(provider, model, asked_as):
            rates = replace(rates_of(steps, rules, found.model), above=(), **own_rates(own))
            found = replace(found, rates=rates, source=USER_SOURCE, as_of=None)
            if tier and tier not in rules.tiers:
                return found.leaving_out("your price names no tier")
            return at_general_tier(found, provider)
        if rules.free_models and re.search(rules.free_models, name) and (entry or entry_of(provider).router):
            return replace(found, free_rule=rules.free_models_rule)
        # The library gives a model that it has no rate for the same empty price as a free one.
        if entry is None or not any(rate for _, rate in steps.get("input", ())):
            if pin := self._pins.get(name) if entry_of(provider).router else None:
                rates = Rates(input=pin.max_input, output=pin.max_output)
                return replace(found, rates=rates, source=CEILING_SOURCE, as_of=None, doubt="the host may charge less")
            raise Unpriced(f"{table.source} has no price for {TITLES[provider]} model '{excerpt(model, 80)}'")
        if at is None and in_force(entry.standard, on).hours:
            found = replace(found, doubt="the price depends on the time of day, which is not known")
        if tier and tier in entry.tiers:
            return at_listed_tier(found, entry, rules, on, at)
        return at_general_tier(replace(found, rates=rates_of(steps, rules, entry.id)), provider)

    def _own_price(self, provider: Provider, model: str, asked_as: str | None) -> UserPrice | None:
        if not self._own:
            return None
        table, name = self.table(provider), plain_name(model)
        names = [model.strip().lower(), name, undated(name)]
        if asked_as and entry_of(provider).deployments:
            names.insert(0, plain_name(asked_as))
        elif asked_as:
            served, asked = listed_name(table, name), listed_name(table, asked_as)
            if served and asked and table.names[served] == table.names[asked]:
                names.append(plain_name(asked_as))
        keys = (key for name in names for key in (f"{provider}:{name}", name))
        return next((self._own[key] for key in keys if key in self._own), None)
