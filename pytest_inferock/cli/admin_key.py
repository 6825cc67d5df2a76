"""The admin key for `reconcile --fetch`, and the one address that may be sent it."""

import os
from collections.abc import Mapping
from urllib.parse import urlsplit

from msgspec.structs import replace

from pytest_inferock.core.errors import SettingsError
from pytest_inferock.core.names import Provider
from pytest_inferock.core.settings import url_problem
from pytest_inferock.providers.access import Access, access_of, typed_value
from pytest_inferock.providers.addresses import is_this_machine
from pytest_inferock.providers.registry import TITLES, entry_of
from pytest_inferock.providers.routes import is_official
from pytest_inferock.proxy.addresses import DEFAULT_PORT, LOCAL_KEY_PREFIX, LOCAL_KEY_VARIABLE
from pytest_inferock.reconcile.sources import SOURCES


def admin_access(provider: Provider, base_url: str | None, environ: Mapping[str, str] = os.environ) -> Access:
    """`base_url` was typed for this command, so it may name any host. A variable was set for model calls."""
    entry, source = entry_of(provider), SOURCES[provider]
    admin = replace(entry, key_variables=source.key_variables)
    if base_url is None:
        access = access_of(admin, environ)
    elif problem := url_problem(base_url):
        raise SettingsError(f"--base-url {problem}.")
    else:
        access = access_of(replace(admin, base_url_variable="--base-url"), {**environ, "--base-url": base_url})
    _check_address(access, environ, is_typed=base_url is not None)
    fix = f"Set {source.key_variables[0]} to {source.key_title}."
    if access.key is None:
        raise SettingsError(f"There is no key for {entry.title}'s billing API. {fix}")
    for other in SOURCES.keys() - {provider}:
        if access.key.reveal().startswith(SOURCES[other].key_prefixes):
            raise SettingsError(f"{access.key_variable} holds a key of {TITLES[other]}, so it was not sent. {fix}")
    return access


def _check_address(access: Access, environ: Mapping[str, str], *, is_typed: bool) -> None:
    url, entry = urlsplit(access.base_url), entry_of(access.provider)
    is_local = is_this_machine(url.hostname or "")
    direct = f"Pass --base-url {entry.base_url} to ask {entry.title} itself"
    if url.scheme == "http" and not is_local:
        raise SettingsError(
            f"{access.url_variable} is plain http to another machine, which would expose the admin key. {direct}."
        )
    has_local_key = typed_value(environ, LOCAL_KEY_VARIABLE) or any(
        typed_value(environ, name).startswith(LOCAL_KEY_PREFIX) for name in entry.key_variables
    )
    if is_local and url.path.startswith(f"/{entry.name}") and (has_local_key or url.port == DEFAULT_PORT):
        raise SettingsError(f"{access.url_variable} points at inferock's proxy, which takes no admin key. {direct}.")
    if not (is_typed or is_local or is_official(access.provider, access.base_url)):
        raise SettingsError(
            f"{access.url_variable} points at {url.netloc}, which is not {entry.title}, so the admin key was not "
            f"sent. {direct}, or --base-url {access.base_url} to trust that host with it."
        )
