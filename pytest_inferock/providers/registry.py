"""Who bills: the providers in data/providers.toml, and those that the user adds."""

import re
import tomllib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import field
from msgspec.structs import replace

from pytest_inferock.core.errors import SettingsError, suggest
from pytest_inferock.core.names import Family, Provider, Wire
from pytest_inferock.core.settings import Settings
from pytest_inferock.core.text import excerpt
from pytest_inferock.wire.dialect import Dialect


class Entry(Dialect, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: Provider = ""
    # Its id, unless it is a branch: a service of the same biller with an address and a key of its own.
    name: str = ""
    title: str = ""
    # As its SDK means it. Empty where each customer has an address of their own.
    base_url: str = ""
    # A pattern for its own hosts, if there are more than that of `base_url`. A group named `region` affects prices.
    hosts: str = ""
    # Default: ID_BASE_URL.
    base_url_variable: str = ""
    # Read if that one is not set.
    fallback_variables: tuple[str, ...] = ()
    # Every variable from which a client takes its base URL, with the path on the provider's host that it stands for.
    url_variables: dict[str, str] = field(default_factory=dict)
    # A client rejects these beside a base URL.
    displaced_variables: tuple[str, ...] = ()
    # How a path starts when a client means its base URL differently, and how it should start.
    path_fixes: dict[str, str] = field(default_factory=dict)
    region_variables: tuple[str, ...] = ()
    # The base URL in each region. A * stands for any other.
    regional_urls: dict[str, str] = field(default_factory=dict)
    # A pattern that finds the region in a request's path or Authorization header.
    region_in_request: str = ""
    project_variables: tuple[str, ...] = ()
    # The suite's URLs, as providers/addresses.py writes them.
    addressing: Literal["plain", "versioned", "deployment", "project"] = "plain"
    version_variable: str = ""
    # The first that is set wins.
    key_variables: tuple[str, ...] = ()
    # By variable, the header for a key that is no bearer token.
    key_headers: dict[str, str] = field(default_factory=dict)
    # Further credentials, which a proxied program must not see.
    other_variables: tuple[str, ...] = ()
    # Variables and files with credentials that serve other things too, so that a proxied program keeps them.
    shared_credentials: tuple[str, ...] = ()
    # With no key, requests are signed with AWS's SigV4, for this service.
    signs_as: str = ""
    # What the suite may send, its usual format first. Any known wire is read.
    wires: tuple[Wire, ...] = ("openai_chat",)
    # What the suite runs.
    model: str | None = None
    # The family of every model that it serves. Default: each model's name decides.
    family: Family | None = None
    # Its id in genai-prices. Default: its own.
    prices: str = ""
    # It is in a run that names no provider.
    by_default: bool = False
    # The wire on which the coding agent is set up for it.
    agent_wire: Wire | None = None
    # Its hosts serve other things too, so only a request on a known wire is a call.
    other_services: bool = False
    # A request names a deployment, which is any name that its owner chose.
    deployments: bool = False
    # A pattern for the names under which it serves whichever model it chooses.
    aliases: str | None = None
    # Its API promises usage that adds up, an output limit that holds, and a forced tool call. Servers that only
    # copy a format may not, so they are held to these only on the suite's own tasks.
    strict: bool = False
    # A model's name on its own host proves the tokenizer.
    true_names: bool = False
    # Its count of reasoning tokens is exact, and so never above the output.
    exact_reasoning: bool = False
    # It documents that its token counter is free, so the suite asks it.
    counts_tokens: bool = False
    # It passes calls to hosts that set their own prices and count in their own ways.
    router: bool = False

    @property
    def key_variable(self) -> str:
        return self.key_variables[0]

    @property
    def base_path(self) -> str:
        return urlsplit(entry_of(self.id).base_url or self.base_url).path

    @property
    def client_paths(self) -> dict[str, str]:
        return {self.base_url_variable: self.base_path} | self.url_variables

    def match_host(self, host: str) -> re.Match[str] | None:
        return re.fullmatch(self.hosts, host.rstrip(".")) if self.hosts else None


def _completed(provider: Provider, entry: Entry) -> Entry:
    prefix = re.sub(r"\W", "_", provider).upper()
    return replace(
        entry,
        id=provider,
        name=entry.name or provider,
        title=entry.title or provider,
        base_url_variable=entry.base_url_variable or f"{prefix}_BASE_URL",
        key_variables=entry.key_variables or (f"{prefix}_API_KEY",),
        prices=entry.prices or provider,
    )


def _built_in() -> list[Entry]:
    entries = []
    text = (Path(__file__).parent / "data" / "providers.toml").read_text(encoding="utf-8")
    for provider, fields in tomllib.loads(text).items():
        for name, changes in {provider: {}, **fields.pop("branches", {})}.items():
            entry = msgspec.convert(fields | changes, Entry)
            hosts = entry.hosts or re.escape(urlsplit(entry.base_url).netloc)
            entries.append(_completed(provider, replace(entry, name=name, hosts=hosts)))
    return entries


_SHIPPED = _built_in()
BUILT_IN = {entry.id: entry for entry in _SHIPPED if entry.name == entry.id}
BRANCHES = [entry for entry in _SHIPPED if entry.name != entry.id]
# Those of a run that names none.
PROVIDERS = tuple(provider for provider, entry in BUILT_IN.items() if entry.by_default)


@lru_cache(maxsize=1024)
def entry_of(provider: Provider) -> Entry:
    """How a provider behaves. Of one that is not built in, nothing special is assumed."""
    return BUILT_IN.get(provider) or _completed(provider, Entry())


class _Titles:
    def __getitem__(self, provider: Provider) -> str:
        return entry_of(provider).title


TITLES = _Titles()


def in_order(provider: Provider) -> tuple[int, Provider]:
    """A sort key: the built-in ones as they are listed, and then the rest by name."""
    return list(BUILT_IN).index(provider) if provider in BUILT_IN else len(BUILT_IN), provider


def registry(settings: Settings) -> dict[Provider, Entry]:
    """Every provider that has a name, in order. The user's entry for a built-in one changes only what it sets."""
    entries = dict(BUILT_IN)
    for provider, own in sorted(settings.providers.items()):
        known = entry_of(provider)
        if not (own.base_url or provider in BUILT_IN):
            raise SettingsError(f"[tool.inferock.providers.{provider}] needs a base_url, as its SDK would be given.")
        entries[provider] = replace(
            known,
            base_url=(own.base_url or known.base_url).rstrip("/"),
            key_variables=(own.key_variable,) if own.key_variable else known.key_variables,
            key_headers=known.key_headers | _key_header(own.key_variable, own.wire, known),
            wires=(own.wire,) if own.wire else known.wires,
            model=own.model or known.model,
        )
    for provider in (*settings.models, *settings.hosts.values(), *settings.credit_basis):
        named(provider, entries, "[tool.inferock]")
    return entries


def url_variables_of(entries: Iterable[Entry]) -> dict[str, Provider]:
    """Every variable from which a client takes a base URL."""
    return {
        variable: entry.id
        for entry in (*entries, *BRANCHES)
        for variable in (*entry.client_paths, *entry.fallback_variables)
    }


def secret_variables(settings: Settings) -> set[str]:
    """Every variable that holds a provider's key."""
    entries = (*registry(settings).values(), *BRANCHES)
    return {variable for entry in entries for variable in (*entry.key_variables, *entry.other_variables)}


def named(word: str, entries: dict[Provider, Entry], where: str) -> Provider:
    """The provider that a person means."""
    if word.lower() not in entries:
        raise SettingsError(f"{where}: unknown provider '{excerpt(word, 40)}'. {suggest(word, entries)}")
    return word.lower()


def _key_header(variable: str | None, wire: Wire | None, known: Entry) -> dict[str, str]:
    usual = {"anthropic_messages": "x-api-key", "gemini_generate": "x-goog-api-key"}.get(wire or "")
    header = known.key_headers.get(known.key_variable) or usual
    return {variable or known.key_variable: header} if header else {}
