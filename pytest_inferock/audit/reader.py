"""From files to Exchanges. What cannot be read is reported, and the rest still comes through."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, TextIO

from pytest_inferock.audit.batches import as_download
from pytest_inferock.audit.census import Census
from pytest_inferock.audit.entries import Target, exchange_of, read_entry, route_by_reply, target_of
from pytest_inferock.audit.files import File, open_text, suffix_of
from pytest_inferock.audit.layouts import Record, records_of
from pytest_inferock.audit.limits import NO_MEMORY, Unreadable
from pytest_inferock.core.encoding import ids_in_order
from pytest_inferock.core.names import Provider, Wire
from pytest_inferock.core.text import count, is_name, plain_path, printable
from pytest_inferock.providers.routes import AMBIGUOUS, Hosts, host_of, route_by_body, route_of
from pytest_inferock.recording.operations import Operations
from pytest_inferock.records.call import Fetched
from pytest_inferock.records.exchange import Exchange, Origin
from pytest_inferock.wire.paths import bare_path, is_token_count
from pytest_inferock.wire.results import creates_batch, fetch_of

FORMATS = "a vcrpy, Ruby VCR or go-vcr cassette, a HAR file, or JSON Lines of requests and responses"

# How a recording begins. In a folder, a file that fails to parse counts as a broken one only if it shows this.
_LOOKS_RECORDED = re.compile(
    r'^(?:(?:http_)?interactions|- request|requests):|"(?:http_)?interactions"\s*:\s*\[|"request"\s*:\s*\{', re.M
)
_EMPTY_RECORDING = re.compile(r'(?:interactions|entries)"?\s*:\s*\[\s*\]')
_REMEMBERED_URLS = 256
_LFS_POINTER = "version https://git-lfs"
_HOST_AND_PATH = re.compile(r"\w+://(?:[^/]*@)?([^/#]+)(.*)", re.DOTALL)


class Reader:
    def __init__(
        self, run_id: str, hosts: Hosts, report: Callable[[str], None], on_read: Callable[[int], None]
    ) -> None:
        self.census = Census()
        self._run_id = run_id
        # Calls of one second are taken in the order of their ids, and a file must give the same findings each time.
        self._ids = ids_in_order()
        self._destination = lru_cache(_REMEMBERED_URLS)(partial(_destination, hosts))
        self._report = report
        self._on_read = on_read

    def exchanges(self, file: File) -> Iterator[Exchange]:
        """The calls in one file, with their retries grouped."""
        reading = _Reading(file)
        try:
            with open_text(file.path, self._on_read) as (head, text):
                yield from self._read(reading, head, text)
        except OSError as error:
            self._report(f"Cannot read {reading.name}: {error.strerror}.")
        except UnicodeError:
            self._give_up(reading, Unreadable("it is not UTF-8 text"))
        except MemoryError:
            self._give_up(reading, Unreadable(NO_MEMORY))
        except Unreadable as error:
            self._give_up(reading, error)
        else:
            self._conclude(reading)
        self.census.files += bool(reading.entries)

    def _read(self, reading: "_Reading", head: str, text: TextIO) -> Iterator[Exchange]:
        if head.startswith(_LFS_POINTER):
            raise Unreadable("it is only a Git LFS pointer; run `git lfs pull`")
        suffix = suffix_of(reading.file.path)
        reading.expected = reading.file.named or suffix == ".har" or bool(_LOOKS_RECORDED.search(head))
        reading.may_be_empty = not reading.file.named or bool(_EMPTY_RECORDING.search(head))
        operations = Operations()
        for record in map(as_download, records_of(head, text, suffix)):
            if isinstance(record.value, Unreadable) and reading.expected:
                self._skip(reading, reading.place(record), record.value)
            elif not (target := target_of(record.value)):
                reading.strangers.add(reading.place(record), "it has no request with a URL")
            elif exchange := self._exchange(reading, record, target):
                if not reading.has_call and reading.skipped.total:
                    self._report(str(reading.skipped))
                reading.has_call = True
                operations.begin(exchange)
                operations.end(exchange)
                yield exchange

    def _exchange(self, reading: "_Reading", record: Record, target: Target) -> Exchange | None:
        place = reading.place(record)
        reading.entries += 1
        reading.expected = True
        self.census.exchanges += 1
        try:
            return self._call_in(record.value, target, place)
        except Unreadable as error:
            self._skip(reading, place, error)
            return None

    def _skip(self, reading: "_Reading", place: str, error: Unreadable) -> None:
        """Until a call is read, the file may be of a kind that we do not read, and one line is enough to say so."""
        if reading.has_call:
            self._report(f"Cannot read {place}: {error}. It was skipped.")
        else:
            reading.skipped.add(place, str(error))

    def _call_in(self, value: Any, target: Target, place: str) -> Exchange | None:
        census, (method, url) = self.census, target
        provider, address, route, fetched = self._destination(method, url)
        if route and not provider and (route not in AMBIGUOUS or _names_a_model(value)):
            provider = host_of(url)
        if provider and not (route or address) and method == "POST":
            route = route_by_reply(read_entry(value), provider)
        if provider and (route or fetched or (method == "POST" and creates_batch(url))):
            entry = read_entry(value)
            own_id = str(entry.id) if isinstance(entry.id, str | int) else None
            origin = Origin(run_id=self._run_id, id=next(self._ids), source=place, source_id=own_id)
            exchange = exchange_of(entry, url, provider, route, origin)
            exchange.fetched = fetched
            route_by_body(exchange)
            census.calls += not fetched
            census.replies_not_saved += exchange.status is None and not fetched
            return exchange
        if provider is None:
            if address and is_name(address[1]):
                census.other_hosts.add(address[1])
            else:
                census.without_host += 1
        elif is_token_count(url):
            census.token_counts += 1
        else:
            census.other_paths.add(f"{plain_path(method)} {plain_path(address[2]) if address else 'to a scrubbed URL'}")
        return None

    def _give_up(self, reading: "_Reading", error: Unreadable) -> None:
        if not reading.expected:
            self.census.other_files.add(reading.name)
            return
        if reading.skipped.total and not reading.has_call:
            self._conclude(reading)
            return
        where = f"{reading.name}:{error.line}" if error.line else reading.name
        outcome = f"Only its first {count(reading.entries, 'exchange')} could be read." if reading.entries else ""
        self._report(f"Cannot read {where}: {error}. {outcome or 'The file was skipped.'}")

    def _conclude(self, reading: "_Reading") -> None:
        if reading.skipped.total and not reading.has_call:
            self._report(f"{reading.skipped} No call was read from the file. It should be {FORMATS}.")
        elif reading.entries and reading.strangers.total:
            self._report(str(reading.strangers))
        elif not reading.entries:
            if not reading.may_be_empty:
                self._report(f"Found no exchange in {reading.name}. It should be {FORMATS}.")
            else:
                self.census.other_files.add(reading.name)


def _destination(
    hosts: Hosts, method: str, url: str
) -> tuple[Provider | None, re.Match[str] | None, Wire | None, Fetched | None]:
    """All that a request's URL says of it."""
    provider = hosts.provider_of(url)
    return provider, _HOST_AND_PATH.match(bare_path(url)), route_of(provider or "", method, url), fetch_of(method, url)


def _names_a_model(value: Any) -> bool:
    request = read_entry(value).request
    return b'"model"' in request.plain_body(request.post_data)


class _Skipped:
    """Records of one file that share a line of the receipt, which names the first."""

    total = 0
    _place = _reason = ""

    def add(self, place: str, reason: str) -> None:
        if not self.total:
            self._place, self._reason = place, reason
        self.total += 1

    def __str__(self) -> str:
        more = f" (and {self.total - 1:,} more in that file)" if self.total > 1 else ""
        return f"Cannot read {self._place}{more}: {self._reason}. It was skipped."


class _Reading:
    """How far one file has got."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.name = printable(str(file.path))
        # It should be a recording, so failing to read it leaves the audit incomplete.
        self.expected = True
        self.may_be_empty = False
        self.entries = 0
        self.has_call = False
        # Records that are not exchanges, and those before the first call that could not be read.
        self.strangers, self.skipped = _Skipped(), _Skipped()
        self._last_line = 0

    def place(self, record: Record) -> str:
        """FILE:LINE, and the exchange's number too where one line holds several."""
        crowded = record.number and (record.line == self._last_line or (record.line == 1 and record.number == 1))
        self._last_line = record.line
        return f"{self.name}:{record.line}#{record.number}" if crowded else f"{self.name}:{record.line}"
