"""Notes what the ledger needs to compare one call's prompt with another's."""

import re
from decimal import Decimal

from msgspec.structs import replace

from pytest_inferock.grading.case import Case
from pytest_inferock.grading.detectors.output import cut_by_own_limit
from pytest_inferock.pricing.bill import price_reply
from pytest_inferock.pricing.book import PriceBook
from pytest_inferock.pricing.caching import CacheRule, cache_rule
from pytest_inferock.providers.access import keys_in
from pytest_inferock.providers.catalog import family_by_name
from pytest_inferock.records.asked import (
    OPTIONS_CHARACTERS,
    OUTLINED_MESSAGES,
    SYSTEM,
    Asked,
    Cacheable,
    Point,
    Sampling,
)
from pytest_inferock.records.call import Prefix, Usage
from pytest_inferock.wire.paths import bare_path
from pytest_inferock.wire.prefixes import Parts, Place

_SENT_HEADERS = ("anthropic-beta", "anthropic-workspace-id", "openai-organization", "openai-project")
# A recorder that removes the key may leave these.
_ACCOUNT_HEADERS = ("anthropic-organization-id", "anthropic-workspace-id", "openai-organization", "openai-project")
_CITING = re.compile(rb'"citations":\s*\{\s*"enabled":\s*true')
_EARLIER_REASONING = (b'"signature"', b'"redacted_thinking"', b'"encrypted_content"')
# With these, the model does not read all that the request holds.
_LEFT_UNREAD = (b'"defer_loading"', b'"context_management"', b'"cited_text"')
# Anthropic allows no more.
_MOST_MARKERS = 4
# The most that a provider adds about tools or a schema. Some of it can come after any prefix.
_ADDED_TOKENS = 1000
_CLOSE_ENOUGH = 0.8
_SECONDS = {"1h": 3600, "12h": 43_200}


def note_prompt(case: Case, prices: PriceBook) -> None:
    request, call, billing, usage = case.request, case.call, case.reply.billing, case.call.usage
    if not (call.outcome == "delivered" and request.readable and request.body and billing and usage):
        return
    # The provider then caches what the request does not hold, or runs it at a time that we do not know.
    unseen = request.server_tools or request.stored_context or request.remote_media or request.batch
    comparable = not unseen and len(billing.parts) == 1
    marked = comparable and bool(request.cache_ttl and (usage.cache_read or usage.cache_write))
    # A replayed call is no spend, and the suite's prompts are not the customer's to change.
    own = bool(call.cost_usd) and not (call.mocked or case.exchange.contract.suite_task)
    if not (marked or own):
        return
    rule = cache_rule(call.provider, call.route, call.model or "") if own and comparable else None
    # Our minimum can be above the provider's own.
    rule = rule if rule and (usage.input >= rule.least_tokens or usage.cache_write or usage.cache_read) else None
    try:
        split = marked or rule is not None
        scope = _scope(case, cached=split)
        parts = Parts(case.contents, scope, case.hasher, split=split, marked=split and bool(request.cache_ttl))
    except (ValueError, RecursionError):
        return
    if marked and parts.markers:
        call.prefix = _prefix(case, parts, usage, prices)
    if own:
        said = repr([(choice.text, choice.tool_calls) for choice in case.reply.choices]).encode()
        call.asked = Asked(
            parts.hash(parts.end) + case.hasher.short(parts.options, OPTIONS_CHARACTERS),
            case.hasher.short(said, 4),
            _sampling(case, parts),
            cut_by_own_limit(case),
            _cacheable(case, parts, usage, rule, prices) if rule else None,
        )


def _scope(case: Case, *, cached: bool) -> object:
    """Each account, place and model has a cache of its own, and an image or citations anywhere can empty it."""
    exchange, call = case.exchange, case.call
    return (
        bare_path(exchange.url).rpartition("/")[0],
        keys_in(exchange.request_headers),
        [exchange.request_headers.get(name) for name in _SENT_HEADERS],
        [exchange.response_headers.get(name) for name in _ACCOUNT_HEADERS],
        (call.requested_model, call.served_model, call.served_host, case.request.media),
        cached and bool(_CITING.search(case.request.body)),
    )


def _prefix(case: Case, parts: Parts, usage: Usage, prices: PriceBook) -> Prefix:
    # Later turns can drop the reasoning from an earlier prefix, which the model then sees changed.
    markers = parts.markers[-1 if case.request.reasoning else -_MOST_MARKERS :]
    return Prefix(
        tuple(parts.hash(marker.place, b"%d%b" % (marker.seconds, parts.end_user)) for marker in markers),
        markers[-1].seconds,
        family_by_name(case.call.model or "") == "claude",
        _rates(case, prices)[0] if usage.cache_write else None,
    )


def _sampling(case: Case, parts: Parts) -> Sampling | None:
    request, temperature = case.request, parts.temperature
    if request.server_tools or request.stored_context or request.remote_media or request.prewarm:
        return "live"
    if case.call.route == "embeddings" or temperature == 0:
        return "fixed"
    unread = any(choice.media or choice.opaque for choice in case.reply.choices)
    return "varied" if temperature or request.choices > 1 or unread else None


def _cacheable(case: Case, parts: Parts, usage: Usage, rule: CacheRule, prices: PriceBook) -> Cacheable:
    request, previous = case.request, parts.previous_turn()
    marks = [parts.end_of(place.part) if closes else place for place, _, closes in parts.markers]
    if rule.marks_the_end and b'"explicit"' not in parts.settings and parts.end not in marks:
        marks.append(parts.end)
    start = next(iter(request.tools), None) or "".join(request.texts[:1])[:64]
    found = Cacheable(
        case.hasher.short(start.encode(errors="replace"), 4),
        _SECONDS.get(request.cache_ttl or "", rule.seconds),
        parts.hash(marks[-1]) if marks else None,
        parts.hash(previous) if previous and marks else None,
    )
    if usage.cache_write:
        outline = parts.outline(SYSTEM + OUTLINED_MESSAGES + 1)
        found = replace(found, outline=outline, parts=(marks or [parts.end])[-1].part + 1)
    if not (points := _unmarked_points(case, parts, marks, previous, usage, rule.least_tokens)):
        return found
    read, write = _rates(case, prices)
    return found if read is None or write is None else replace(found, points=points, rates=(read, write))


def _unmarked_points(
    case: Case, parts: Parts, marks: list[Place], previous: Place | None, usage: Usage, least: int
) -> tuple[Point, ...]:
    """If nothing was read, those up to the first marker that is long enough. And those well past markers that worked.

    A miss at that marker is not the caller's doing, so it is a point too, with all of its tokens cached.
    """
    body, cached = case.request.body, usage.cache_read + usage.cache_write
    has_rest = bool(marks and cached) and usage.input - cached >= least
    if (usage.cache_read and not has_rest) or any(name in body for name in _LEFT_UNREAD):
        return ()
    places = sorted(parts.likely_shared(previous))
    reasoned = previous is not None and any(name in body for name in _EARLIER_REASONING)
    # A new question drops the reasoning before it, and so changes the prefix. A tool's result does not.
    if reasoned and not parts.ends_with_tool_result():
        places = [place for place in places if place.part <= SYSTEM + 1]
    after = [place for place in places if place > marks[-1]] if has_rest else []
    before = [] if usage.cache_read else sorted({*places, *marks}.difference(after))
    sizes = _least_tokens(case, parts, before + after, usage.input, least, by_words=not reasoned)
    first = next((mark for mark in marks if sizes.get(mark, 0) >= least), None)
    if first and not cached:
        return ()
    if marks and cached and before:
        sizes[marks[-1]], first = cached, first or marks[-1]
        before = before[: before.index(first) + 1]
    points = []
    for place in before + after:
        tokens, already = sizes.get(place, 0), cached if place in after else 0
        if place == first:
            points.append(Point(parts.hash(place), place.part, tokens, tokens))
        elif tokens - already >= least:
            points.append(Point(parts.hash(place), place.part, tokens, already))
        elif place == previous:
            # The request that ended there gave a closer estimate.
            points.append(Point(parts.hash(place), place.part, 0, already))
    return tuple(points) if any(point.tokens for point in points) else ()


def _least_tokens(
    case: Case, parts: Parts, places: list[Place], billed: int, least: int, *, by_words: bool
) -> dict[Place, int]:
    """No usage gives a prefix's size. It is at least its words, or the input less a token for each other byte."""
    request, sizes = case.request, {}
    added = _ADDED_TOKENS if request.tools or request.output_schema else 0
    for place in places:
        if (size := parts.size(place)) >= least:
            # Nothing bounds the tokens of media that may come after it.
            sizes[place] = 0 if request.media and place != parts.end else billed - added - (len(request.body) - size)
    # Counting words is the slower way, and would count reasoning that the model never reads again.
    countable = [place for place in sizes if by_words or place.part <= SYSTEM + 1]
    loose = [place for place in countable if sizes[place] < billed * _CLOSE_ENOUGH]
    for place, words in zip(loose, parts.words(loose), strict=True):
        sizes[place] = max(sizes[place], words if words < billed else 0)
    return sizes


def _rates(case: Case, prices: PriceBook) -> tuple[Decimal | None, Decimal | None]:
    """To read, and to write at a known premium. A call's own price holds only the rates that it paid."""
    call, billing = case.call, case.reply.billing
    if not (billing and call.price):
        return None, None
    both = replace(billing.parts[0], cache_read=1, cache_write=1, cache_write_1h=0, cache_write_12h=0)
    reply = replace(case.reply, billing=replace(billing, parts=(both,)))
    if not (price := price_reply(prices, call.provider, case.request, reply, call.started_at)):
        return None, None
    write = price.rate("cache_write")
    return price.rate("cache_read"), None if write == price.rate("input") else write
