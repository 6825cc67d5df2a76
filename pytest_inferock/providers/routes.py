"""Which provider a URL belongs to, and which wire it is on."""

import os
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from pytest_inferock.core.errors import SettingsError
from pytest_inferock.core.names import Provider, Wire
from pytest_inferock.core.settings import Settings
from pytest_inferock.core.text import is_name
from pytest_inferock.providers.access import typed_value
from pytest_inferock.providers.registry import BUILT_IN, entry_of, registry, url_variables_of
from pytest_inferock.records.exchange import Exchange
from pytest_inferock.wire.paths import ENDINGS, bare_path, wire_of

# Other APIs have paths that end as these wires' do.
AMBIGUOUS: tuple[Wire, ...] = ("openai_responses", "anthropic_messages", "gemini_interactions", "embeddings")


class _Place(NamedTuple):
    host: str
    port: int
    # Ends with a slash, so that a prefix matches whole segments.
    path: str


def route_of(provider: Provider, method: str, url: str) -> Wire | None:
    return wire_of(method, url, entry_of(provider).wires)


def route_by_body(exchange: Exchange) -> None:
    """Once the request has been read. Only InvokeModel's URL can leave its format to the body."""
    if exchange.route == "bedrock_invoke":
        exchange.route = wire_of("POST", exchange.url, body=exchange.whole().request_body)


def owner_of(url: str) -> Provider | None:
    """The built-in provider whose own host this is."""
    return _owner_and_region(url.partition("?")[0])[0]


def is_official(provider: Provider, url: str) -> bool:
    return owner_of(url) == provider


def region_of(url: str) -> str | None:
    """As in eu.api.openai.com."""
    return _owner_and_region(url.partition("?")[0])[1]


def host_of(url: str) -> Provider | None:
    """The host, with any unusual port. It is the id of a provider that nobody named."""
    place = _place(url) if "://" in url else None
    if place is None or not is_name(place.host):
        return None
    name = place.host if place.port in (80, 443) else f"{place.host}:{place.port}"
    # A container called "openai" is not OpenAI.
    return f"{name}:{place.port}" if name in BUILT_IN else name


@lru_cache(maxsize=1024)
def _owner_and_region(url: str) -> tuple[Provider | None, str | None]:
    if place := _place(url):
        for provider, entry in BUILT_IN.items():
            if found := entry.match_host(place.host):
                return provider, found.groupdict().get("region")
    return None, None


def _place(url: str) -> _Place | None:
    try:
        parts = urlsplit(url if "://" in url else f"https://{url}")
        port = parts.port or (80 if parts.scheme == "http" else 443)
    except ValueError:
        return None
    return _Place(parts.hostname, port, parts.path.rstrip("/") + "/") if parts.hostname else None


class Hosts:
    """The providers' own hosts, those in the settings, and those in their base-URL variables."""

    def __init__(self, settings: Settings, environ: Mapping[str, str] = os.environ) -> None:
        self._entries = registry(settings)
        self._bases: list[tuple[_Place, Provider]] = []
        for url, provider in settings.hosts.items():
            if not (place := _place(url.strip())):
                raise SettingsError(f"[tool.inferock.hosts]: a key for {provider} is no host name or base URL.")
            self._bases.append((place, provider))
        own = [(self._entries[provider].base_url, provider) for provider in settings.providers]
        typed = [
            (typed_value(environ, name), owner) for name, owner in url_variables_of(self._entries.values()).items()
        ]
        self._bases += [(place, provider) for url, provider in (*own, *typed) if (place := _place(url))]
        self._bases.sort(key=lambda base: -len(base[0].path))
        self._own = [(place, provider) for url, provider in own if (place := _place(url))]

    def provider_of(self, url: str) -> Provider | None:
        """None if nobody has named the host."""
        if not (place := _place(url)):
            return None
        # Pointing OpenAI's SDK at OpenRouter does not make the call OpenAI's. Only the user's own entry outranks that.
        owner = owner_of(url)
        bases = self._own if owner else self._bases
        matches = [name for base, name in bases if base[:2] == place[:2] and place.path.startswith(base.path)]
        # One server may stand in for several providers. The one whose own wire this is comes first.
        path = bare_path(url).removesuffix("/count_tokens")
        # AWS_ENDPOINT_URL also serves the rest of AWS.
        for_models = "/model/" in path or wire_of("POST", path)
        matches = [name for name in matches if for_models or not self._entries[name].signs_as]
        speakers = (name for name in matches if path.endswith(ENDINGS[self._entries[name].wires[0]]))
        return next(speakers, matches[0] if matches else owner)
