"""The proxy's local key and paths, and the variables that point an SDK at them."""

import hashlib
import os
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_inferock.core.errors import SettingsError
from pytest_inferock.core.secrets import Secret
from pytest_inferock.providers.access import Access, typed_value
from pytest_inferock.providers.registry import Entry
from pytest_inferock.providers.routes import is_official
from pytest_inferock.records.reason import Reason, reason

HOST = "127.0.0.1"
DEFAULT_PORT = 4319
LOCAL_KEY_VARIABLE = "INFEROCK_LOCAL_KEY"
LOCAL_KEY_PREFIX = "inferock-"
# A shorter value is a local server's placeholder, and may be an ordinary word.
_SHORTEST_REAL_KEY = 12
# Programs that do not read the SDKs' variables: the arguments and variables that tell them the same.
_PROGRAMS = {"codex": (["-c", 'openai_base_url="{OPENAI_BASE_URL}"'], {"CODEX_API_KEY": "OPENAI_API_KEY"})}


def new_local_key() -> Secret:
    return Secret(f"{LOCAL_KEY_PREFIX}{secrets.token_hex(16)}")


def chosen_local_key(environ: Mapping[str, str] = os.environ) -> Secret | None:
    value = typed_value(environ, LOCAL_KEY_VARIABLE)
    if not (value.isascii() and value.isprintable()) or " " in value:
        raise SettingsError(f"{LOCAL_KEY_VARIABLE} must fit in a header: use ASCII letters, digits and punctuation.")
    return Secret(value) if value else None


def prefix_of(entry: Entry) -> str:
    """The path that stands for the provider's base URL, as its SDK means it."""
    return f"/{entry.name}{entry.client_paths[entry.base_url_variable]}"


def ticket_of(key: Secret) -> str:
    """A path segment that admits a client whose headers hold credentials of its own, and so not the local key."""
    return "ticket-" + hashlib.sha256(key.reveal().encode()).hexdigest()[:32]


def is_usable(access: Access) -> bool:
    """The proxy has all that it needs. A server of the user's own may need no key."""
    if access.has_credentials:
        return bool(access.base_url or access.entry.region_in_request)
    return not (access.official or is_official(access.provider, access.base_url))


def what_to_set(access: Access) -> str:
    return access.key_variable if access.base_url or not access.has_credentials else access.address_variable


def client_environment(environ: Mapping[str, str], url: str, key: Secret, accesses: list[Access]) -> dict[str, str]:
    """A program's environment, with its SDKs pointed at the proxy and no key left that serves only a provider."""
    entries = [access.entry for access in accesses]
    kept = {name for entry in entries for name in entry.shared_credentials}
    variables = {name for entry in entries for name in (*entry.key_variables, *entry.other_variables)} - kept
    hidden = {name: typed_value(environ, name) for name in variables if name in environ}
    real_keys = [value for value in hidden.values() if len(value) >= _SHORTEST_REAL_KEY]
    client = {}
    for name, value in environ.items():
        if name not in hidden:
            # A copy under the program's own name for it keeps working, through the proxy.
            for real_key in real_keys:
                value = value.replace(real_key, key.reveal())
            client[name] = value
    for access in accesses:
        entry = access.entry
        # Even with no key: a program that brings its own then hears why not, instead of going unseen. But an Azure
        # endpoint that was not there before could make it choose Azure.
        if access.base_url or entry.region_in_request:
            root = f"{url}/{entry.name}" + (f"/{ticket_of(key)}" if entry.shared_credentials else "")
            elsewhere = _pointing_elsewhere(environ, access)
            client.update({name: root + path for name, path in entry.client_paths.items() if name not in elsewhere})
            for name in entry.displaced_variables:
                client.pop(name, None)
        # The same names as before, since programs choose a provider by which are set.
        names = [name for name in entry.key_variables if hidden.get(name)]
        if not names and is_usable(access) and not entry.shared_credentials:
            names = [access.key_variable]
        if not entry.signs_as:
            client.update(dict.fromkeys(names, key.reveal()))
        elif names and not access.shared:
            # boto3 sends no bearer key over plain HTTP, so the program signs: with its own credentials, or with these.
            client.update(AWS_ACCESS_KEY_ID=key.reveal(), AWS_SECRET_ACCESS_KEY="unused")
    direct = environ.get("no_proxy") or environ.get("NO_PROXY")
    client["no_proxy"] = client["NO_PROXY"] = direct if direct == "*" else ",".join(filter(None, (direct, HOST)))
    return client


def told_of_proxy(command: Sequence[str], client: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The command and environment for a program that needs more than `client_environment` gave."""
    arguments, copies = _PROGRAMS.get(Path(command[0]).stem.lower(), ([], {}))
    added = {name: client[source] for name, source in copies.items() if source in client}
    return [command[0], *(argument.format_map(client) for argument in arguments), *command[1:]], {**client, **added}


def ways_around(environ: Mapping[str, str], accesses: list[Access]) -> Reason:
    """How a program in `client_environment` could still spend unseen."""
    ways = [reason("proxy.own_key")]
    for access in accesses:
        if access.shared and access.entry.name == access.provider:
            ways.append(reason("proxy.kept", provider=access.entry.title, names=", ".join(access.shared)))
        ways += [reason("proxy.elsewhere", variable=name) for name in _pointing_elsewhere(environ, access)]
    return reason("proxy.ways_around", ways="; ".join(map(str, ways)))


def _pointing_elsewhere(environ: Mapping[str, str], access: Access) -> list[str]:
    """Variables that name another server than the proxy's upstream. To redirect one would change who is called."""
    root = access.base_url.removesuffix(access.entry.base_path)
    return [
        name
        for name, path in access.entry.url_variables.items()
        if name != access.url_variable
        and typed_value(environ, name).rstrip("/") not in ("", root, root + path, access.base_url)
    ]
