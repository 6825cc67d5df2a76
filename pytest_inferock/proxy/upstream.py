"""One provider as the proxy reaches it, and what changes in a request or a reply on the way."""

import asyncio
import re
from functools import lru_cache
from urllib.parse import urljoin
from urllib.request import getproxies, proxy_bypass

from aiohttp import ClientResponse, web
from msgspec.structs import replace
from multidict import CIMultiDict
from yarl import URL

from pytest_inferock.core.errors import SettingsError
from pytest_inferock.core.labels import LABELS_HEADER
from pytest_inferock.core.secrets import Secret
from pytest_inferock.providers.access import KEY_HEADERS, Access, joined, keys_in, request_headers, signer_in
from pytest_inferock.providers.addresses import is_this_machine
from pytest_inferock.providers.registry import BUILT_IN
from pytest_inferock.providers.routes import owner_of
from pytest_inferock.providers.signing import SIGNATURE_HEADERS
from pytest_inferock.proxy.addresses import LOCAL_KEY_VARIABLE, is_usable, prefix_of, what_to_set
from pytest_inferock.proxy.guard import LocalKey
from pytest_inferock.proxy.refusals import Refusal
from pytest_inferock.proxy.scrub import mask, spellings
from pytest_inferock.records.exchange import Exchange

_HOP_BY_HOP = ("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection")
_FRAMING = ("te", "trailer", "transfer-encoding", "upgrade")
# Every service on 127.0.0.1 shares one set of cookies, so none of them is the provider's business.
_NOT_SENT = frozenset(
    (*_HOP_BY_HOP, *_FRAMING, *KEY_HEADERS, *SIGNATURE_HEADERS, "host", "expect", "content-length", "cookie")
)
_NOT_RETURNED = frozenset((*_HOP_BY_HOP, *_FRAMING, "set-cookie", "alt-svc"))
# A client follows these, and holds no key that the provider would take.
_LINKS = ("location", "x-goog-upload-url")
_GEMINI_AS_OPENAI = re.compile(r"/v1\w*/openai/")


class Upstream:
    def __init__(self, access: Access, key: Secret, proxy_url: str, host: str) -> None:
        """Raises SettingsError if requests would come straight back to `proxy_url`, or to its port on `host`."""
        self.access = access
        self.local_url = proxy_url + prefix_of(access.entry)
        # Pointing OpenAI's SDK at OpenRouter does not make the call OpenAI's.
        self.billed_by = (access.provider in BUILT_IN and owner_of(access.base_url)) or access.provider
        self._local_key = LocalKey(key)
        self._path_starts = tuple(
            f"{start}/" for start in (access.entry.base_path, *access.entry.client_paths.values())
        )
        self._via = lru_cache(64)(_network_proxy)

        base = URL(access.base_url)
        variable = access.url_variable or access.entry.base_url_variable
        if (base.host == host or is_this_machine(base.host or "")) and base.port == URL(proxy_url).port:
            raise SettingsError(
                f"{variable} points at this proxy, which cannot be its own upstream. That setting is for clients: "
                f"unset it where the proxy starts, and give {access.key_variable} the provider's own key."
            )
        if access.key and access.key.reveal() == key.reveal():
            raise SettingsError(
                f"{LOCAL_KEY_VARIABLE} is the same as {access.key_variable}, so clients would hold the provider's key. "
                f"Give {access.key_variable} the provider's own key, and {LOCAL_KEY_VARIABLE} any other."
            )

    def leg_for(self, request: web.Request) -> "Leg":
        """Raises Refusal if the request may not go."""
        access, entry = self.access, self.access.entry
        root = f"/{entry.name}"
        path = request.rel_url.raw_path.removeprefix(root)
        if ticketed := self._local_key.is_ticket(segment := path[1:].partition("/")[0]):
            root, path = f"{root}/{segment}", path[len(segment) + 1 :]
        else:
            self._local_key.check(request)
        for wrong, right in entry.path_fixes.items():
            if f"{path}/".startswith(f"{wrong}/"):
                path = right + path.removeprefix(wrong)
        if not path.startswith(self._path_starts):
            raise Refusal(404, "unknown_path", f"The base URL for {entry.title} is {self.local_url}.")
        authorization = request.headers.get("authorization", "")
        if entry.region_in_request and (found := re.search(entry.region_in_request, f"{path} {authorization}")):
            access = access.in_region(found[1])

        brought = ticketed and not self._local_key.is_carried_by(request)
        # A token goes on as it is. A signature covers our address, so the proxy must make another.
        signed = brought and signer_in(authorization)
        own = {name: request.headers[name] for name in KEY_HEADERS if brought and name in request.headers}
        if not (own or is_usable(access)) or not access.base_url:
            variable = access.address_variable if own else what_to_set(access)
            advice = f"Set {variable} where the proxy starts, and start it again."
            raise Refusal(401, "no_provider_key", f"The proxy has no key or no address for {entry.title}. {advice}")
        if request.headers.get("upgrade", "").lower() == "websocket":
            # On this status, and no other, Codex falls back to HTTP.
            raise Refusal(426, "websocket", "The proxy does not carry WebSockets. Use the HTTP API, or go direct.")
        if not (signed or access.has_credentials) or (own and not signed):
            access = replace(access, key=None, signer=None)

        if path.startswith(entry.base_path + "/"):
            url = joined(access.base_url, path.removeprefix(entry.base_path))
        else:
            url = access.base_url.removesuffix(entry.base_path) + path
        if (query := request.rel_url.raw_query_string) and (query := self._local_key.removed_from(query)):
            url += f"?{query}"
        local_url = f"http://{request.host}{root}{entry.base_path}"
        return Leg(access, url, local_url, self._via(access.base_url), {} if signed else own)

    def keyless_headers(self, request: web.Request) -> dict[str, str]:
        """The client's headers that go on, and its labels, with their names in lower case."""
        headers: dict[str, str] = {}
        holds_key = self._local_key.is_in
        for name, value in request.headers.items():
            name = name.lower()
            if name not in _NOT_SENT and not holds_key(value):
                headers[name] = f"{headers[name]}, {value}" if name in headers else value
        return headers


class Leg:
    """One request's way from the proxy to the provider, and back."""

    def __init__(self, access: Access, url: str, local_url: str, via: str | None, own: dict[str, str]) -> None:
        """`url` has no key in it. `own` are the headers with the client's own credentials, if those go on."""
        self.access, self.url, self.local_url, self.via = access, url, local_url, via
        self._own = own
        # The headers that held a key, once the request has gone.
        self.credentials: dict[str, str] = {}
        self._secrets = [access.key, *map(Secret, keys_in(own))]

    async def prepare(self, *, whole: bool) -> None:
        """Raises Refusal if the request cannot be signed. Credentials may be slow to find, so that is done now."""
        if signer := self.access.signer:
            if not whole:
                raise Refusal(400, "too_large", "The request is too large for the proxy to sign.")
            try:
                await asyncio.to_thread(signer.sign, "GET", self.url, {}, b"", self.access.region)
            except SettingsError as error:
                raise Refusal(401, "no_provider_key", str(error)) from None

    def headers(self, method: str, exchange: Exchange) -> dict[str, str]:
        unlabelled = {name: value for name, value in exchange.request_headers.items() if name != LABELS_HEADER}
        signed = exchange.whole().request_body if self.access.signer else b""
        sent = request_headers(self.access, method, exchange.url, unlabelled, signed)
        if self.access.signer:
            self._secrets += self.access.signer.secrets
        # Gemini's OpenAI-compatible paths take the key as OpenAI does.
        if "x-goog-api-key" in sent and _GEMINI_AS_OPENAI.search(exchange.url):
            sent["authorization"] = f"Bearer {sent.pop('x-goog-api-key')}"
        # A plain reply can be searched for the key as it passes.
        sent |= {**self._own, "accept-encoding": "identity"}
        self.credentials = {name: sent[name] for name in KEY_HEADERS if name in sent}
        return sent

    def keys_to_mask(self, *, in_error: bool) -> tuple[bytes, ...]:
        return tuple(text for secret in self._secrets for text in spellings(secret, in_error=in_error))

    def reply_headers(self, reply: ClientResponse) -> CIMultiDict[str]:
        headers: CIMultiDict[str] = CIMultiDict()
        keys = self.keys_to_mask(in_error=True)
        for raw_name, raw_value in reply.raw_headers:
            name = raw_name.decode("latin-1")
            if name.lower() not in _NOT_RETURNED:
                headers.add(name, mask(raw_value, keys).decode(errors="replace"))
        for name in _LINKS:
            if name in headers and (link := urljoin(str(reply.url), headers[name])).startswith(
                self.access.base_url + "/"
            ):
                headers[name] = self.local_url + link.removeprefix(self.access.base_url)
        return headers


def _network_proxy(base_url: str) -> str | None:
    """HTTPS_PROXY and its kin, read once: aiohttp would read them, and .netrc, on a thread for every request."""
    base, proxies = URL(base_url), getproxies()
    via = proxies.get(base.scheme) or proxies.get("all")
    if not via or is_this_machine(base.host or "") or proxy_bypass(base.raw_authority):
        return None
    return via if "://" in via else f"http://{via}"
