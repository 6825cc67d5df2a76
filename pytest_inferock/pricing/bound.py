"""The most that a request can cost, at a provider that honours its limits."""

import re
from collections.abc import Iterator
from decimal import Decimal

from msgspec import Struct

from pytest_inferock.core.money import MILLION, ZERO
from pytest_inferock.core.names import Provider
from pytest_inferock.core.text import count, excerpt
from pytest_inferock.pricing.limits import Limits
from pytest_inferock.pricing.rates import USER_SOURCE, Listing, Rates, Unpriced
from pytest_inferock.pricing.rules import RULES, ProviderRules, rules_of
from pytest_inferock.records.reply import Reply
from pytest_inferock.records.request import Request

# No tokenizer makes more than one token of a byte, so the body's size bounds all that the caller wrote.
# These are for what the provider adds, each well above the most seen in recorded traffic.
_FRAMING_TOKENS = 64
_TOOL_OR_SCHEMA_PROMPT_TOKENS = 1024
_PROVIDER_DEFINED_TOOL_TOKENS = 5000
_LARGEST_WINDOW = 2_097_152
_DEAREST_12H_WRITE = max(factor for rules in RULES.providers.values() for factor in rules.cache_write_12h.values())


class Ceiling(Struct, frozen=True, kw_only=True):
    """One model's worst case. Rates are in dollars per million."""

    listing: Listing
    input_tokens: int
    input_rate: Decimal
    # Only the model's window bounds the input.
    fills_window: bool
    output_tokens: int
    output_rate: Decimal
    ignores_limit: bool
    fee: Decimal

    @property
    def usd(self) -> Decimal:
        return (self.input_tokens * self.input_rate + self.output_tokens * self.output_rate + self.fee) / MILLION


def require_limits(provider: Provider, request: Request) -> str:
    """The request's model. Raises Unpriced where no limit bounds the cost."""
    if not request.readable or not request.model:
        raise Unpriced("the request could not be read, or names no model")
    if request.routed:
        raise Unpriced("the provider chooses the model, so its rate is not known in advance")
    unbounded = rules_of(provider).unbounded_models
    if request.server_tools or (unbounded and re.search(unbounded, request.model)):
        raise Unpriced("the provider's own tools add tokens and fees that no limit bounds")
    if request.guarded:
        raise Unpriced("a guardrail adds a fee that is not known")
    if request.reasoning_mode == "pro":
        raise Unpriced("pro reasoning bills work that no limit bounds")
    return request.model


def tiers_that_can_apply(provider: Provider, request: Request) -> list[str | None]:
    """Beside the standard one, to which any request can fall back."""
    asked = [request.speed] if request.speed else []
    if request.tier not in (None, "auto", "standard_only"):
        return [*asked, request.tier]
    return [*asked, *rules_of(provider).default_tiers]


def ceilings_at(listing: Listing, provider: Provider, request: Request, limits: Limits) -> Iterator[Ceiling]:
    """One for each step of the rates that the input can reach."""
    rules, factor = rules_of(provider), listing.unknown_factor
    window = listing.window or _LARGEST_WINDOW
    # A small file can decode to many tokens, so only the model's window bounds it, as it does stored context.
    fills_window = request.stored_context or ((request.media or request.remote_media) and not _bounds(limits, request))
    input_tokens = _written(request) + (limits.hidden_prompt or 0) + request.images * (limits.largest_image or 0)
    input_tokens = max(window, input_tokens) if fills_window else input_tokens
    limit = request.max_output_tokens
    # An embedding has a limit of 0, and does not reason.
    ignores_limit = rules.reasons_past_limit and limit != 0 and limits.reasoning != "never"
    largest = min(window, limits.largest_output or rules.largest_output or window)
    output_tokens = largest if limit is None or limit < 0 or ignores_limit else limit
    for rates in (listing.rates, *(rates for threshold, rates in listing.rates.above if input_tokens > threshold)):
        yield Ceiling(
            listing=listing,
            input_tokens=input_tokens,
            input_rate=_dearest_input(rates, rules, listing, request, any_media=fills_window) * factor,
            fills_window=fills_window,
            output_tokens=output_tokens * max(request.choices, 1),
            output_rate=_dearest_output(rates, listing, request) * factor,
            ignores_limit=ignores_limit,
            fee=(rates.request or ZERO) * factor,
        )


def in_words(ceilings: list[Ceiling], request: Request) -> str:
    """What was reserved, and then what would lower it."""
    main = ceilings[0]
    tier = f"the {excerpt(main.listing.tier, 32)} rates" if main.listing.tier else "the standard rates"
    fee = f", a fee of {_dollars(main.fee / MILLION)}" if main.fee else ""
    fallbacks = f", plus the worst case of {count(len(ceilings) - 1, 'fallback model')}" if ceilings[1:] else ""
    if main.input_tokens * main.input_rate >= main.output_tokens * main.output_rate:
        whole = "Media or stored context can fill the model's window, so only a request without them reserves less"
        advice = whole if main.fills_window else "A shorter input would lower it"
    elif main.ignores_limit:
        advice = "No limit would lower it, since this provider bills reasoning beyond the output limit"
    elif request.max_output_tokens is None or request.max_output_tokens < 0:
        advice = "The request has no output limit: set one, such as max_tokens, to lower it"
    else:
        advice = f"An output limit below {request.max_output_tokens:,} would lower it"
    return (
        f"The worst case is {main.input_tokens:,} input tokens at {_dollars(main.input_rate)} a million{fee} and "
        f"{main.output_tokens:,} output tokens at {_dollars(main.output_rate)} a million, "
        f"from {tier} of {excerpt(main.listing.model, 80)}{fallbacks}. {advice}."
    )


def delivered_tokens(request: Request, reply: Reply, limits: Limits) -> int | None:
    """The most output that a finished reply can have billed. None if some of it may be out of sight."""
    reasons = limits.reasoning != "never" and not (limits.reasoning == "unless_off" and request.reasoning_off)
    # The rejected part of a predicted output is billed and not delivered.
    unseen = reasons or request.media_output or request.fallbacks or b'"prediction"' in request.body
    if unseen or reply.outcome != "delivered" or len(reply.choices) < request.choices:
        return None
    pieces: list[str] = []
    for choice in reply.choices:
        if choice.reasoned or choice.media or choice.opaque or choice.builtin_tool_use or choice.unseen_tool_use:
            return None
        # A stop sequence is generated, and then left out.
        pieces.append("".join((choice.text, choice.refusal or "", *request.stop_sequences)))
        pieces += (call.name + call.arguments for call in choice.tool_calls)
    return sum(len(piece.encode(errors="surrogatepass")) + _FRAMING_TOKENS for piece in pieces)


def _dollars(amount: Decimal) -> str:
    return f"${amount:.2f}" if amount == round(amount, 2) else f"${amount.normalize():f}"


def is_disputed(listing: Listing, rules: ProviderRules) -> bool:
    """Whether sources disagree on the rate for a 12-hour cache write."""
    return listing.source != USER_SOURCE and listing.model in rules.disputed_cache_write_12h


def _bounds(limits: Limits, request: Request) -> bool:
    """Whether all of the media are images with a known maximum."""
    only_images = request.images and not request.other_media and not (request.remote_media and limits.any_link)
    return bool(only_images and limits.largest_image)


def _written(request: Request) -> int:
    written = request.size - request.image_size + _FRAMING_TOKENS
    if request.tools or request.builtin_tools or request.wants_json or request.output_schema:
        written += _TOOL_OR_SCHEMA_PROMPT_TOKENS
        written += _PROVIDER_DEFINED_TOOL_TOKENS * len(request.builtin_tools)
    return written


def _dearest_input(
    rates: Rates, rules: ProviderRules, listing: Listing, request: Request, *, any_media: bool
) -> Decimal:
    possible = [rates.input, rates.cache_read]
    if request.cache_ttl or rules.writes_unasked:
        possible.append(rates.cache_write)
    if request.cache_ttl == "12h":
        known = None if is_disputed(listing, rules) else rates.cache_write_12h
        possible.append(known or rates.input * _DEAREST_12H_WRITE)
    elif request.cache_ttl not in (None, "5m", "30m"):
        possible.append(rates.cache_write_1h or rates.input * 2)
    if any_media:
        possible += [rates.input_audio, rates.input_image, rates.input_video]
    elif request.images:
        possible.append(rates.input_image)
    return max(rate for rate in possible if rate is not None)


def _dearest_output(rates: Rates, listing: Listing, request: Request) -> Decimal:
    # A model that is priced for images may draw one unasked.
    possible = [rates.output, rates.output_reasoning, rates.output_image]
    if request.media_output:
        if rates.output_audio is None and rates.output_image is None and not listing.free_rule:
            raise Unpriced(f"{listing.source} has no rate for sound or images from {listing.model}")
        possible.append(rates.output_audio)
    return max(rate for rate in possible if rate is not None)
