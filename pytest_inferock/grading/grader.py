"""Turns an Exchange into a Call: reads it, prices it, and runs the detectors. Safe to call from any thread."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date
from functools import cached_property, lru_cache
from urllib.parse import parse_qs

from msgspec.structs import replace

from pytest_inferock.core.hashing import Hasher
from pytest_inferock.core.home import Home
from pytest_inferock.core.labels import Labels
from pytest_inferock.core.money import MILLION, ZERO
from pytest_inferock.core.names import Provider
from pytest_inferock.core.secrets import note_sent_key
from pytest_inferock.core.settings import Settings
from pytest_inferock.core.text import excerpt, is_name, plain_path
from pytest_inferock.grading.case import Case
from pytest_inferock.grading.charge import with_charge
from pytest_inferock.grading.detectors.accounting import is_countable
from pytest_inferock.grading.detectors.identity import attempt_of
from pytest_inferock.grading.detectors.registry import DETECTORS
from pytest_inferock.grading.labelling import Labeller
from pytest_inferock.grading.prefix import note_prompt
from pytest_inferock.grading.tokens.counting import Tokenizers, openai_vocabulary
from pytest_inferock.pricing.bill import price_rejection, price_reply
from pytest_inferock.pricing.book import PriceBook
from pytest_inferock.pricing.rates import Unpriced
from pytest_inferock.providers.access import keys_in
from pytest_inferock.providers.adapters import failure_of, read_reply, read_request
from pytest_inferock.providers.catalog import family_of
from pytest_inferock.providers.routes import host_of, is_official
from pytest_inferock.records.booking import book
from pytest_inferock.records.call import Call, Charge, Failure, Outcome, Segment, segment_of
from pytest_inferock.records.exchange import Contract, Exchange
from pytest_inferock.records.reply import Reply
from pytest_inferock.records.request import Request
from pytest_inferock.wire.contents import Contents
from pytest_inferock.wire.errors import OverLimit
from pytest_inferock.wire.paths import bare_path
from pytest_inferock.wire.results import creates_batch, results_of

_LONGEST_NAME = 96
# Long ids can share their start, so cutting them would make duplicates.
_LONGEST_ID = 200
_BATCH_COST = "a batch's cost arrives with its results"
_STILL_QUEUED = "a background response was queued, and not seen to finish"


class Grader:
    def __init__(self, settings: Settings, *, may_download: bool, labels: Labels | None = None) -> None:
        self.prices = PriceBook(settings)
        self._settings = settings
        self.labeller = Labeller(settings.label_fields, labels or {})
        self._tokenizers = Tokenizers(may_download=may_download)
        self._home = Home()

    @cached_property
    def _hasher(self) -> Hasher:
        """Not made at the start, when the home may not exist yet."""
        return Hasher(self._home.key())

    def warm(self, provider: Provider, model: str) -> None:
        """Load what grading this model needs, so that no timed call waits for it."""
        _ = self._hasher
        with suppress(Unpriced):
            self.prices.listing(provider, model)
        family = family_of(provider, model)
        if family == "gpt":
            self._tokenizers.get(openai_vocabulary(model) or "o200k_base")
        elif family == "claude":
            self._tokenizers.get("claude")

    def pending(self, exchange: Exchange) -> Call:
        """The journal entry of a call that has no reply yet, with its worst case if it has one."""
        call = _bare_call(exchange, "pending", self.labeller)
        call.reserved_usd = None
        if exchange.route is None:
            call.unpriced_reason = (
                _BATCH_COST if creates_batch(exchange.url) else f"{call.path} is not a path that is priced"
            )
            return call
        request = self._request(exchange)
        call.requested_model = _name(request.model)
        try:
            call.reserved_usd = self.prices.bound(exchange.provider, request, _day(call))
        except Unpriced as reason:
            call.unpriced_reason = str(reason)
        return call

    def explain_bound(self, exchange: Exchange) -> str:
        """What the worst case of a call that has one is made of, and what would lower it."""
        return self.prices.explain_bound(exchange.provider, self._request(exchange), exchange.started_at)

    def calls_in(self, exchange: Exchange) -> Iterator[Call]:
        """One call, or for a fetch, one for each reply that it brought. A fetch that failed is no call."""
        if not exchange.fetched:
            yield self.grade(exchange)
            return
        _learn_keys(exchange)
        try:
            for result, known_as in results_of(exchange):
                call = self.grade(result)
                call.labels, call.labels_dropped = self.labeller.labels_of(exchange)
                if call.response_id or call.usage or result.fetched == "batch" or call.outcome == "ungraded":
                    # The request id is the download's.
                    yield replace(
                        call, fetched=result.fetched, response_id=call.response_id or _id(known_as), request_id=None
                    )
        except OverLimit as limit:
            yield replace(_bare_call(exchange, "ungraded", self.labeller), unpriced_reason=str(limit))

    def grade(self, exchange: Exchange) -> Call:
        """Never raises: a call that was paid for must be recorded, even if grading it goes wrong."""
        try:
            return self._grade(exchange)
        except Exception as error:
            call = _bare_call(exchange, "ungraded", self.labeller)
            fault = f"grading failed with {type(error).__name__}, which is a fault in pytest-inferock"
            call.unpriced_reason = "there was not enough memory to grade it" if type(error) is MemoryError else fault
            return call

    def _grade(self, exchange: Exchange) -> Call:
        call = _bare_call(exchange, "ungraded", self.labeller)
        if exchange.route is None:
            if not _price_rejection(call, exchange, failure_of(exchange)) and creates_batch(exchange.url):
                call.outcome, call.unpriced_reason = "queued", _BATCH_COST
            return call
        request = self._request(exchange)
        reply = self._reply(exchange, request)
        _describe(call, request, reply)
        if exchange.fetched:
            # A bill has it on the day when it was made.
            call.started_at = reply.date or call.started_at
        if _price_rejection(call, exchange, reply.failure):
            return call

        billing = reply.billing
        if billing is None or is_countable(billing):
            self._price(call, request, reply)
        if call.outcome == "queued":
            call.unpriced_reason = _STILL_QUEUED
        call.segment = _segment(request, reply, call)
        contents = Contents(request.body)
        case = Case(exchange, request, reply, call, self._tokenizers, self._settings, self._hasher, contents)
        for detect, outcomes in DETECTORS:
            if reply.outcome in outcomes:
                detect(case)
        if reply.outcome == "delivered":
            call.checks = tuple(case.checks)
        call.signals = tuple(case.signals)
        note_prompt(case, self.prices)
        charged = billing.charge_usd if billing else None
        if charged is not None and charged.is_finite() and 0 <= charged <= MILLION:
            return with_charge(call, Charge(charged))
        return book(call, call.signals) if call.signals else call

    def _request(self, exchange: Exchange) -> Request:
        request = read_request(exchange)
        request.model = self._model(request.model)
        request.batch |= exchange.fetched in ("background", "batch")
        request.tier, request.speed, request.geo = map(_option, (request.tier, request.speed, request.geo))
        return request

    def _reply(self, exchange: Exchange, request: Request) -> Reply:
        if self._settings.excerpts:
            # A failure is then quoted, as on the suite's own traffic.
            exchange = replace(exchange, contract=Contract(suite_task=True))
        reply = read_reply(exchange, request)
        reply.model = self._model(reply.model)
        if billing := reply.billing:
            parts = tuple(replace(part, model=_option(part.model)) if part.model else part for part in billing.parts)
            tier, speed, geo = map(_option, (billing.tier, billing.speed, billing.geo))
            # OpenAI's results name the default tier.
            tier = "batch" if exchange.fetched == "batch" else tier
            reply.billing = replace(billing, parts=parts, tier=tier, speed=speed, geo=geo)
        return reply

    def _model(self, text: str | None) -> str | None:
        """A model is shown in evidence and in reasons, so words in its place are dropped before either is written."""
        if not text or is_name(text) or self._settings.excerpts:
            return text
        return text if any(name.lower().endswith(text.lower()) for name in self._settings.prices) else None

    def _price(self, call: Call, request: Request, reply: Reply) -> None:
        call.usage = reply.billing.usage if reply.billing else None
        # Every request has some input, so a count of none means that it went unreported.
        reply.usage_partial |= call.usage is not None and call.usage.input == 0 and not reply.cache_hit
        reply.usage_partial |= reply.outcome == "queued"
        call.usage_partial = reply.usage_partial and call.usage is not None
        try:
            call.price = price_reply(self.prices, call.provider, request, reply, call.started_at)
        except Unpriced as reason:
            call.unpriced_reason = str(reason)
        if call.price:
            call.cost_usd = call.price.expected_usd
            if call.price.free_rule or not call.usage_partial:
                call.reserved_usd, call.usage_partial = None, False
        elif call.usage is None and reply.outcome == "delivered":
            call.usage_unasked = call.route == "openai_chat" and request.readable and not request.usage_asked
            if (most := self.prices.delivered_bound(call.provider, request, reply, call.started_at)) is not None:
                call.reserved_usd, call.estimated = most, True


def _price_rejection(call: Call, exchange: Exchange, failure: Failure | None) -> bool:
    """Whether no reply came that could be priced."""
    status = exchange.status or 0
    if exchange.ending != "never_connected" and status < 300:
        return False
    # Behind a gateway's error, the provider may have finished the call and billed it. A 503 says that none was made.
    if not (status >= 500 and status != 503 and failure and failure.owner == "unknown"):
        call.cost_usd, call.reserved_usd = ZERO, None
        call.price = price_rejection(exchange.provider, exchange.status)
    return True


def _learn_keys(exchange: Exchange) -> None:
    """From now on the request's key is redacted, whatever its shape, should a reply echo it."""
    for value in keys_in(exchange.request_headers):
        note_sent_key(value)
    if "key=" in exchange.url:
        for value in parse_qs(exchange.url.partition("?")[2]).get("key", ()):
            note_sent_key(value)


def _bare_call(exchange: Exchange, outcome: Outcome, labeller: Labeller) -> Call:
    _learn_keys(exchange)
    labels, labels_dropped = labeller.labels_of(exchange)
    origin = exchange.origin
    return Call(
        id=origin.id,
        run_id=origin.run_id,
        source_id=_id(origin.source_id),
        provider=exchange.provider,
        route=exchange.route,
        started_at=exchange.started_at,
        response_id=None,
        requested_model=None,
        served_model=None,
        status=exchange.status,
        cost_usd=None,
        usage=None,
        signals=(),
        labels=labels,
        labels_dropped=labels_dropped,
        outcome=outcome,
        reserved_usd=origin.reserved_usd,
        timing=exchange.timing,
        host=_foreign_host(exchange.provider, exchange.url.partition("?")[0]),
        path=None if exchange.route else _path(exchange.url),
        operation_id=None if origin.operation_id == origin.id else origin.operation_id,
        attempt=attempt_of(exchange) or 0,
        source=origin.source,
        task=origin.task,
        traffic=origin.traffic,
        mocked=origin.mocked,
    )


def _describe(call: Call, request: Request, reply: Reply) -> None:
    call.outcome, call.failure, call.unpriced_reason = reply.outcome, reply.failure, reply.ungraded_reason
    call.started_at = call.started_at or reply.date
    call.requested_model, call.served_model = _name(request.model), _name(reply.model)
    call.served_host = _name(reply.served_host)
    call.response_id, call.request_id = _id(reply.response_id), _id(reply.request_id)


def _name(text: str | None, limit: int = _LONGEST_NAME) -> str | None:
    return (text and excerpt(text, limit)) or None


def _option(text: str | None) -> str | None:
    """A price's reasons name these. One that we cannot show must still not pass for the default."""
    return "unreadable" if text and not is_name(text) else text


def _id(text: str | None) -> str | None:
    return _name(text, _LONGEST_ID) if text and is_name(text) else None


def _day(call: Call) -> date | None:
    return call.started_at.astimezone(UTC).date() if call.started_at else None


def _segment(request: Request, reply: Reply, call: Call) -> Segment:
    billed = call.usage is not None and call.usage.reasoning > 0
    reasoning = request.reasoning or billed or any(choice.reasoned for choice in reply.choices)
    served_as_batch = reply.billing is not None and reply.billing.tier in ("flex", "batch")
    return segment_of(batch=request.batch or served_as_batch, reasoning=reasoning)


@lru_cache(maxsize=256)
def _foreign_host(provider: Provider, url: str) -> str | None:
    host = host_of(url) or "an unreadable address"
    return None if is_official(provider, url) or host == provider else _name(host)


def _path(url: str) -> str | None:
    return _name(plain_path("/" + bare_path(url).split("://")[-1].partition("/")[2]))
