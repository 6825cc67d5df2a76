"""Requests to a provider's billing API, with paging and retries. The only code that sends an admin key."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httpx2

from pytest_inferock import __version__
from pytest_inferock.core.errors import InferockError, SettingsError
from pytest_inferock.core.secrets import REDACTED, SHORTEST_KEY
from pytest_inferock.core.text import duration, excerpt
from pytest_inferock.providers.access import Access, auth_headers, joined
from pytest_inferock.reconcile.exports.files import MAX_JSON_BYTES
from pytest_inferock.reconcile.sources import SOURCES, Query
from pytest_inferock.wire.retrying import LONGEST_WAIT_S, wait_asked

ATTEMPTS = 5
MOST_PAGES = 1_000
TIMEOUT_S = 120
_CONNECT_TIMEOUT_S = 10
_FIRST_WAIT_S = 0.5
_SMALLER = "Fetch fewer days at a time."


class FetchError(InferockError):
    """The provider gave no complete answer."""


class Page(NamedTuple):
    body: bytes
    fields: dict[str, Any]


class _Passing(FetchError):
    """A failure that another attempt may not meet."""

    def __init__(self, what: str, fix: str, wait_s: float | None = None) -> None:
        self.what, self.fix, self.wait_s = what, fix, wait_s


class AdminApi:
    def __init__(self, access: Access, tell: Callable[[str], None]) -> None:
        assert access.key
        self._access, self._key, self._tell = access, access.key, tell
        self._source, self._host = SOURCES[access.provider], urlsplit(access.base_url).netloc
        headers = {**auth_headers(access), **self._source.headers}
        headers |= {"accept": "application/json", "user-agent": f"inferock/{__version__}"}
        try:
            self._client = httpx2.Client(
                headers=headers,
                follow_redirects=False,
                # HTTPS_PROXY sees only a tunnel, but HTTP_PROXY would see the key.
                trust_env=access.base_url.startswith("https:"),
                timeout=httpx2.Timeout(TIMEOUT_S, connect=_CONNECT_TIMEOUT_S),
            )
        except (OSError, ValueError, ImportError, httpx2.InvalidURL) as error:
            raise SettingsError(
                f"Cannot set up a connection: {excerpt(str(error))}. Check HTTPS_PROXY and SSL_CERT_FILE."
            ) from None

    def close(self) -> None:
        self._client.close()

    def pages(self, path: str, query: Query) -> Iterator[Page]:
        cursors: set[str] = set()
        while len(cursors) < MOST_PAGES:
            page = self._page(path, query)
            yield page
            has_more, cursor = page.fields.get("has_more"), page.fields.get("next_page")
            if has_more is False or not (has_more or cursor):
                return
            if not cursor or not isinstance(cursor, str):
                raise FetchError(f"{self._host} says that {path} has more pages, but names none. Try again later.")
            if cursor in cursors:
                raise FetchError(f"{self._host} gives the pages of {path} in a loop. Try again later.")
            cursors.add(cursor)
            query = query | {"page": cursor}
        raise FetchError(f"{self._host} gives over {MOST_PAGES:,} pages of {path}, which is the limit. {_SMALLER}")

    def _page(self, path: str, query: Query) -> Page:
        for attempt in count(1):
            try:
                return self._attempt(path, query)
            except _Passing as failure:
                wait_s = max(failure.wait_s or 0, _FIRST_WAIT_S * 2 ** (attempt - 1))
                if attempt == ATTEMPTS:
                    raise FetchError(f"{failure.what}, on the last of {ATTEMPTS} attempts. {failure.fix}") from None
                if wait_s > LONGEST_WAIT_S:
                    raise FetchError(
                        f"{failure.what}, and asks for a wait of {duration(wait_s * 1000)}. "
                        f"The limit is {LONGEST_WAIT_S} s. Try again then."
                    ) from None
                self._tell(f"{failure.what}. Trying again in {duration(wait_s * 1000)}.")
                time.sleep(wait_s)
        raise AssertionError

    def _attempt(self, path: str, query: Query) -> Page:
        try:
            with self._client.stream("GET", joined(self._access.base_url, path), params=query) as reply:
                body = self._read(reply)
        except (httpx2.InvalidURL, UnicodeError) as error:
            raise FetchError(
                f"Cannot ask {self._host} for {path}: {excerpt(str(error))}. Check the base URL."
            ) from None
        except httpx2.HTTPError as error:
            what = f"No whole reply came from {self._host} ({excerpt(str(error)) or type(error).__name__})"
            raise _Passing(what, "Check the network, HTTPS_PROXY and the base URL.") from None
        fields = None
        with suppress(ValueError, RecursionError):
            fields = json.loads(body, parse_float=str, parse_int=str)
        if reply.is_success and isinstance(fields, dict) and isinstance(fields.get("data"), list):
            return Page(body, fields)
        raise self._failure(reply, path, fields)

    def _read(self, reply: httpx2.Response) -> bytes:
        body, deadline = bytearray(), time.monotonic() + TIMEOUT_S
        for chunk in reply.iter_bytes():
            body += chunk
            if len(body) > MAX_JSON_BYTES:
                raise FetchError(f"{self._host} gives a page of over {MAX_JSON_BYTES // 2**20} MiB. {_SMALLER}")
            if time.monotonic() > deadline:
                raise httpx2.ReadTimeout(f"it took over {TIMEOUT_S} s")
        # Pages are saved, and a gateway may echo the request.
        key = self._key.reveal().encode()
        return bytes(body.replace(key, REDACTED.encode()) if len(key) >= SHORTEST_KEY else body)

    def _failure(self, reply: httpx2.Response, path: str, fields: object) -> FetchError:
        status, is_json = reply.status_code, isinstance(fields, dict)
        error = fields.get("error") if isinstance(fields, dict) else None
        message = error.get("message") if isinstance(error, dict) else error
        what = f"{self._host} answered {path} with {status}"
        if isinstance(message, str):
            what += f" ({excerpt(message, 300)})"
        elif not is_json and reply.status_code // 100 != 3:
            what += " and a web page" if "html" in reply.headers.get("content-type", "") else " and no JSON"
        if status in (408, 409, 429) or status >= 500:
            return _Passing(what, "Try again later.", wait_asked(reply.headers))
        if status // 100 == 3:
            fix = "That is a redirect, and an admin key follows none. Check the base URL."
        elif status in (401, 403) and is_json:
            wanted = f"Set {self._source.key_variables[0]} to {self._source.key_title}."
            fix = f"The key in {self._access.key_variable} was refused. {wanted}"
        elif message:
            fix = "If this account cannot use that route, export from the provider's console and name the files."
        else:
            fix = "That is not the billing API's reply. Check the base URL, and any proxy or sign-in page in between."
        return FetchError(f"{what}. {fix}")
