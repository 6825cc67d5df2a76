"""Which of a test's requests go to a provider."""

import os
from collections.abc import Callable, Mapping
from functools import lru_cache

import msgspec

from pytest_inferock.core.names import Provider, Wire
from pytest_inferock.core.settings import Settings
from pytest_inferock.providers.registry import entry_of, registry, url_variables_of
from pytest_inferock.providers.routes import AMBIGUOUS, Hosts, host_of, route_of
from pytest_inferock.wire.paths import is_free
from pytest_inferock.wire.results import fetch_of

_REMEMBERED_URLS = 256
# Bound now, since tests mock these and count the calls.
_getenv = os.environ.get
# Each call looks at about a hundred variables, and the public mapping takes a microsecond for each.
_get_encoded = vars(os.environ)["_data"].get

Destination = tuple[Provider, Wire | None]


class Recognizer:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Refuses a bad [tool.inferock.hosts] now, and not in the middle of a test.
        Hosts(settings)
        self._variables = list(url_variables_of(registry(settings).values()))
        self._encoded = list(map(os.environ.encodekey, self._variables))
        self._destination = lru_cache(_REMEMBERED_URLS)(self._find)

    def destination(self, url: str, headers: Mapping[str, str], has_model: Callable[[], bool]) -> Destination | None:
        """Where a POST goes, unless it is no provider's or is free. A test may have changed the variables."""
        found, certain = self._destination(
            url, _is_model_sdk(headers), "x-stainless-lang" in headers, *map(_get_encoded, self._encoded)
        )
        return found if found and (certain or has_model()) else None

    def is_provider(self, url: str, headers: Mapping[str, str]) -> bool:
        """Whether any request goes to a provider, even a free one such as a token count."""
        if _is_model_sdk(headers) or self.destination(url, headers, lambda: True):
            return True
        return Hosts(self._settings, self._base_urls()).provider_of(url) is not None

    def _base_urls(self) -> dict[str, str]:
        return {name: base for name in self._variables if (base := _getenv(name))}

    def _find(self, url: str, from_sdk: bool, stainless: bool, *_variables: object) -> tuple[Destination | None, bool]:
        """Where it would go, and whether it is a call whatever its body says."""
        named = Hosts(self._settings, self._base_urls()).provider_of(url)
        if (is_free("POST", url) and not fetch_of("POST", url)) or not (provider := named or host_of(url)):
            return None, False
        route = route_of(provider, "POST", url)
        if from_sdk or (named and not entry_of(named).other_services):
            return (provider, route), True
        # Frameworks put their own name in the user agent of OpenAI's SDK, so its maker's header counts too. But the
        # same maker builds the SDKs for other services.
        return (provider, route) if route else None, route not in AMBIGUOUS or (stainless and not named)


class _Naming(msgspec.Struct):
    model: str = ""
    # Claude on a cloud has this instead, with the model in the path.
    anthropic_version: str = ""


def names_model(body: bytes) -> bool:
    try:
        return msgspec.json.decode(body, type=_Naming) != _Naming()
    except (ValueError, msgspec.DecodeError, RecursionError):
        return False


def _is_model_sdk(headers: Mapping[str, str]) -> bool:
    agent = headers.get("user-agent", "")
    return (
        "anthropic-version" in headers
        or agent.startswith(("Anthropic", "AsyncAnthropic"))
        or "OpenAI/Python" in agent
        or "google-genai-sdk" in headers.get("x-goog-api-client", "")
        or "/bedrock/aws4_request" in headers.get("authorization", "")
    )
