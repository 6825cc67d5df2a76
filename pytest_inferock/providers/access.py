"""Where each provider is, and the key for it, read from the variables that its own SDK reads."""

import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit, urlunsplit

from msgspec import Struct
from msgspec.structs import replace

from pytest_inferock.core.errors import SettingsError
from pytest_inferock.core.names import Provider, Wire
from pytest_inferock.core.secrets import Secret
from pytest_inferock.core.settings import Settings, url_problem
from pytest_inferock.providers.registry import BRANCHES, BUILT_IN, PROVIDERS, Entry, entry_of, registry
from pytest_inferock.providers.signing import Signer

# Every place where a client may put a key.
KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
KEY_PARAMETER = "key"
_SIGNED_BY = re.compile(r"AWS4-\S+ Credential=(\S+?)/\d{8}/")
USUAL_KEYS = {name for provider in PROVIDERS for name in BUILT_IN[provider].key_variables}


class Access(Struct, frozen=True):
    entry: Entry
    # With no trailing slash, and never with a password or a query, so it is safe to show.
    base_url: str
    key: Secret | None
    # The variable that held the key, or else the one to set.
    key_variable: str
    # The variable that held the base URL, if one did.
    url_variable: str | None = None
    region: str | None = None
    project: str | None = None
    api_version: str = ""
    # Those of the entry's shared credentials that are there, by name.
    shared: tuple[str, ...] = ()
    signer: Signer | None = None

    @property
    def provider(self) -> Provider:
        return self.entry.id

    @property
    def official(self) -> bool:
        """The base URL is one that we ship, in any region. Any other is shown at consent, and is in the hash."""
        return self.base_url in (entry_of(self.provider).base_url, _regional_url(self.entry, self.region))

    @property
    def has_credentials(self) -> bool:
        return bool(self.key or (self.signer and self.shared))

    @property
    def found(self) -> bool:
        """The environment shows that someone uses it. A key that is also a usual provider's shows nothing."""
        borrowed = self.key_variable in USUAL_KEYS and self.key and not self.entry.by_default
        return self.url_variable is not None or (self.has_credentials and not (borrowed and self.region is None))

    @property
    def address_variable(self) -> str:
        """The variable to set when there is no base URL."""
        return (*self.entry.region_variables, self.entry.base_url_variable)[0]

    def in_region(self, region: str) -> "Access":
        """A base URL of the user's own serves every region."""
        own = self.url_variable or not self.official
        return replace(self, region=region, base_url=self.base_url if own else _regional_url(self.entry, region))


def access_of(entry: Entry, environ: Mapping[str, str] = os.environ, wire: Wire | None = None) -> Access:
    """With a wire, the branch that serves it, if there is one: Claude on Azure has its own address and key."""
    if not entry.base_url:
        entry = next((branch for branch in BRANCHES if branch.id == entry.id and wire in branch.wires), entry)
    variable = _first_set(environ, entry.key_variables)
    key = _key(typed_value(environ, variable), variable) if variable else None
    region = None
    if region_variable := _first_set(environ, entry.region_variables):
        region = typed_value(environ, region_variable).lower()
        # It becomes part of the name of the host that gets the key.
        if not re.fullmatch(r"[a-z0-9][a-z0-9-]*", region):
            raise SettingsError(f"{region_variable} may hold only letters, digits and hyphens. Correct it.")
    if url_variable := _first_set(environ, (entry.base_url_variable, *entry.fallback_variables)):
        base_url = _base_url(typed_value(environ, url_variable), url_variable)
        # Groq's SDK takes the host alone, and adds the path.
        if entry.client_paths.get(url_variable) == "" and not base_url.endswith("/v1"):
            base_url += entry.base_path
    elif region and entry.base_url == entry_of(entry.id).base_url:
        base_url = _regional_url(entry, region)
    else:
        base_url = entry.base_url and _base_url(entry.base_url, f"The base_url of {entry.id}")
    return Access(
        entry,
        base_url,
        key,
        variable or entry.key_variable,
        url_variable,
        region,
        project=typed_value(environ, _first_set(environ, entry.project_variables) or "") or None,
        api_version=typed_value(environ, entry.version_variable),
        shared=tuple(name for name in entry.shared_credentials if _is_there(environ, name)),
        signer=Signer(entry.signs_as, environ) if entry.signs_as and not key else None,
    )


def _regional_url(entry: Entry, region: str | None) -> str:
    urls = entry.regional_urls
    return urls.get(region, urls["*"]).replace("*", region) if region else entry_of(entry.id).base_url


def accesses_of(settings: Settings, environ: Mapping[str, str] = os.environ) -> list[Access]:
    """The providers that are offered with or without a key: the usual ones, and the user's own."""
    entries = registry(settings).values()
    return [access_of(entry, environ) for entry in entries if entry.by_default or entry.id in settings.providers]


def every_access(settings: Settings, environ: Mapping[str, str] = os.environ) -> list[Access]:
    """All that the proxy carries, branches included."""
    accesses = []
    for entry in (*registry(settings).values(), *BRANCHES):
        try:
            accesses.append(access_of(entry, environ))
        except SettingsError:
            # With no key beside it, a variable such as META_BASE_URL may well be some other program's.
            keyed = _first_set(environ, set(entry.key_variables) - USUAL_KEYS)
            if entry.by_default or entry.id in settings.providers or keyed:
                raise
    return accesses


def worth_showing(accesses: Iterable[Access], settings: Settings) -> list[Access]:
    return [each for each in accesses if each.entry.by_default or each.entry.name in settings.providers or each.found]


def joined(base_url: str, path: str) -> str:
    """People often end a base URL with the version that Anthropic's and Gemini's paths begin with."""
    return (base_url.removesuffix("/v1").removesuffix("/v1beta") if path.startswith("/v1") else base_url) + path


def request_headers(access: Access, method: str, url: str, headers: Mapping[str, str], body: bytes) -> dict[str, str]:
    """`headers`, whose names are in lower case, with the key or a signature added. Call it for each attempt.

    The first signature may block while credentials are looked up, and raises SettingsError if there are none.
    """
    if access.signer:
        return {**headers, **access.signer.sign(method, url, headers, body, access.region)}
    return {**headers, **auth_headers(access)}


def keys_in(headers: Mapping[str, str]) -> list[str]:
    """The keys that a request carries. A signature changes with each attempt, so its access key id stands for it."""
    return [signer_in(sent) or sent.rpartition(" ")[2] for sent in map(headers.get, KEY_HEADERS) if sent]


def signer_in(authorization: str) -> str | None:
    """The access key id of a signature for AWS."""
    return found[1] if (found := _SIGNED_BY.match(authorization)) else None


def auth_headers(access: Access) -> dict[str, str]:
    if access.key is None:
        return {}
    if header := access.entry.key_headers.get(access.key_variable):
        return {header: access.key.reveal()}
    return {"authorization": f"Bearer {access.key.reveal()}"}


def typed_value(environ: Mapping[str, str], variable: str) -> str:
    # `docker --env-file` and Windows' `set` keep the quotes.
    return environ.get(variable, "").strip().strip("\"'").strip()


def _first_set(environ: Mapping[str, str], variables: Iterable[str]) -> str | None:
    return next((name for name in variables if typed_value(environ, name)), None)


def _is_there(environ: Mapping[str, str], name: str) -> bool:
    home = environ.get("HOME") or environ.get("USERPROFILE")
    # Path.exists raises in a folder that may not be searched.
    return bool(home and os.path.exists(home + name[1:]) if name.startswith("~") else typed_value(environ, name))  # noqa: PTH110


def _key(value: str, variable: str) -> Secret:
    key = Secret(value)
    if not (value.isascii() and value.isprintable()):
        raise SettingsError(f"{variable} holds a line break or a character that no key has. Copy the key again.")
    return key


def _base_url(typed: str, variable: str) -> str:
    if problem := url_problem(typed):
        raise SettingsError(f"{variable} {problem}.")
    url = urlsplit(typed)
    return urlunsplit((url.scheme, url.netloc.lower(), url.path.rstrip("/"), "", ""))
