"""Who may use the proxy: a client that holds the local key, on this machine unless the user said otherwise."""

import hmac
import ipaddress
import re
from urllib.parse import unquote_plus

from aiohttp import web

from pytest_inferock.core.secrets import SHORTEST_KEY, Secret
from pytest_inferock.providers.access import KEY_PARAMETER, keys_in
from pytest_inferock.proxy.addresses import HOST, ticket_of
from pytest_inferock.proxy.refusals import Refusal

# With any port, since a tunnel may change it.
_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost\.?|\[::1\])(:\d+)?", re.IGNORECASE)


def check_host(request: web.Request) -> None:
    """A web page can point its own name at 127.0.0.1, but cannot change the Host that its browser sends."""
    if not _LOCAL_HOST.fullmatch(request.headers.get("host", "")):
        raise Refusal(403, "foreign_host", "This proxy answers only to 127.0.0.1 and localhost. Use one of those.")


def check_connection(request: web.Request) -> None:
    """Any client can write any Host, but only one on this machine can connect to 127.0.0.1 from loopback."""
    ours = request.get_extra_info("sockname") or ("",)
    if ours[0] != HOST or not (request.remote and ipaddress.ip_address(request.remote).is_loopback):
        raise Refusal(403, "foreign_host", f"Only the providers' paths are served here. The dashboard is on {HOST}.")


class LocalKey:
    def __init__(self, key: Secret) -> None:
        self._key = key
        self._ticket = Secret(ticket_of(key))

    def is_carried_by(self, request: web.Request) -> bool:
        """A client that signs for AWS gives it as its access key id."""
        return any(map(self._is, keys_in(request.headers))) or self._is(request.query.get(KEY_PARAMETER, ""))

    def is_ticket(self, segment: str) -> bool:
        return segment.isascii() and hmac.compare_digest(segment, self._ticket.reveal())

    def check(self, request: web.Request) -> None:
        if not self.is_carried_by(request):
            raise Refusal(
                401,
                "local_key",
                "The request does not carry the proxy's local key. Use the key that `inferock serve` printed, or that "
                "`inferock run` set. The provider's own key belongs in the proxy's environment only.",
            )

    def is_in(self, text: str) -> bool:
        key = self._key.reveal()
        return key in text if len(key) >= SHORTEST_KEY else key == text.rpartition(" ")[2]

    def removed_from(self, query: str) -> str:
        """The other parameters, spelled exactly as they came."""
        return "&".join(
            pair
            for pair in query.split("&")
            if unquote_plus(pair.partition("=")[0]) != KEY_PARAMETER
            and not self.is_in(unquote_plus(pair.partition("=")[2]))
            and not self.is_in(pair)
        )

    def _is(self, offered: str) -> bool:
        return offered.isascii() and hmac.compare_digest(offered, self._key.reveal())
