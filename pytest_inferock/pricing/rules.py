"""Billing rules that the price table leaves out, from data/rules.toml."""

from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from pytest_inferock.core.names import Provider


class Redirect(Struct, frozen=True, forbid_unknown_fields=True):
    served: str
    since: date


class NoCharge(Struct, frozen=True, forbid_unknown_fields=True):
    """The provider's documented rules that make a call free, each in words with its source."""

    refusal: str | None = None
    refusal_categories: tuple[str, ...] = ()
    no_completion: str | None = None
    error: str | None = None
    error_statuses: tuple[int, ...] = ()


class ProviderRules(Struct, frozen=True, forbid_unknown_fields=True):
    tiers: dict[str, Decimal] = {}
    default_tiers: tuple[str, ...] = ()
    dearest_tiers: dict[str, Decimal] = {}
    # For a tier that only some models offer: how their names start.
    tier_models: dict[str, str] = {}
    geos: dict[str, Decimal] = {}
    default_geo: str | None = None
    geo_models: str = ""
    geo_exempt_models: str | None = None
    redirects: dict[str, Redirect] = {}
    largest_output: int | None = None
    # The request's limit bounds only the visible output.
    reasons_past_limit: bool = False
    unbounded_models: str | None = None
    # Whose names for the model may set the price, in order. The second is used with a doubt.
    named_by: tuple[Literal["reply", "request"], ...] = ("reply", "request")
    # The first part of a URL's path names the host that serves the call, and each has its own price list.
    lists_by_path: bool = False
    # Why the table's rates may not be the invoice's, and the most that those can be, as a multiple.
    rate_doubt: str | None = None
    dearest_rate: Decimal = Decimal(1)
    fee_doubt: str | None = None
    web_search_per_thousand: Decimal | None = None
    file_search_per_thousand: Decimal | None = None
    preview_search_per_thousand: Decimal | None = None
    preview_search_models: tuple[str, ...] = ()
    search_per_prompt: tuple[str, ...] = ()
    cache_read: dict[str, Decimal] = {}
    cache_write_12h: dict[str, Decimal] = {}
    disputed_cache_write_12h: tuple[str, ...] = ()
    dearest_host: Decimal = Decimal(1)
    writes_unasked: bool = False
    audio_needs_rate: bool = False
    free_models: str | None = None
    free_models_rule: str | None = None
    no_charge: NoCharge = NoCharge()


class Rules(Struct, frozen=True, forbid_unknown_fields=True):
    checked: date
    aliases: dict[str, str]
    providers: dict[Provider, ProviderRules]


RULES = msgspec.toml.decode((Path(__file__).parent / "data" / "rules.toml").read_bytes(), type=Rules)
_NO_RULES = ProviderRules()


def rules_of(provider: Provider) -> ProviderRules:
    return RULES.providers.get(provider, _NO_RULES)
