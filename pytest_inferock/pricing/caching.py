"""Which prompts a caller can have cached, from data/caching.toml."""

import re
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from pytest_inferock.core.names import Provider, Wire
from pytest_inferock.pricing.names import makers_name


class CacheRule(NamedTuple):
    least_tokens: int
    seconds: int
    marks_the_end: bool


class _Cache(Struct, frozen=True, forbid_unknown_fields=True):
    providers: list[Provider]
    wires: list[Wire]
    seconds: int
    least_tokens: dict[str, int]
    marks_the_end: bool = False


class _Caches(Struct, frozen=True, forbid_unknown_fields=True):
    checked: date
    caches: list[_Cache]


_CACHES = msgspec.toml.decode((Path(__file__).parent / "data" / "caching.toml").read_bytes(), type=_Caches).caches


@lru_cache(maxsize=1024)
def cache_rule(provider: Provider, wire: Wire | None, model: str) -> CacheRule | None:
    name = makers_name(model)
    for cache in _CACHES:
        for pattern, least in cache.least_tokens.items():
            if provider in cache.providers and wire in cache.wires and re.fullmatch(pattern, name):
                return CacheRule(least, cache.seconds, cache.marks_the_end)
    return None
