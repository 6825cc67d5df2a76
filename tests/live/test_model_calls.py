"""What the requests, the readers, the cap and the recounts assume of each provider."""

import json
from collections import Counter
from datetime import datetime
from decimal import Decimal

import pytest

from pytest_inferock.grading.detectors.facts import FACTS
from pytest_inferock.ledger.recounts import (
    ANTHROPIC_TOLERANCE,
    LEAST_CALIBRATION_SAMPLES,
    LEAST_CONFIRMING_INPUTS,
    _calibrated_overhead,
)
from pytest_inferock.providers.adapters import failure_of
from tests.live.differences import expect
from tests.live.plan import AT_THE_LIMIT

pytestmark = pytest.mark.live


def delivered(observed):
    return [each for each in observed.attempts if each.call.outcome == "delivered"]


def metered(observed):
    return [each for each in delivered(observed) if each.call.usage]


def without(expected, *codes):
    """A comparison that finds these signals."""

    def compare(each):
        found = [f"{signal.code}: {signal.evidence}" for signal in each.call.signals if signal.code in codes]
        return found and (expected, " ".join(found))

    return compare


def start_of(exchange):
    return f"HTTP {exchange.status}: {exchange.error or exchange.response_body.decode(errors='replace')}"


def test_every_request_is_accepted(observed):
    """The default model takes our address, key header, effort, schema, tool, cache marker and OpenRouter pin."""

    def answered(each):
        return each.call.outcome not in ("delivered", "cut") and ("a reply that we can read", start_of(each.exchange))

    def all_sent(_):
        sent, planned = len(observed.attempts), observed.part.calls
        return sent < planned and (f"{planned} calls", f"{sent}; the receipt says why the run stopped")

    if observed.attempts:
        expect(observed.attempts, answered, needs="a call")
    expect([observed.part.model], all_sent, needs="a plan")


def test_streams_end_with_their_marker(observed):
    """Text and tool-call streams end with the marker that we look for."""
    streams = [each for each in observed.attempts if each.reply.streamed]
    expect(streams, without("an end marker", "STREAM_TERMINATION"), needs="a stream that began")


def test_usage_is_reported_and_adds_up(observed):
    """Usage is reported, and its parts add up as we read them."""
    expect(delivered(observed), without("usage that adds up", "USAGE_ANOMALY"), needs="a reply")


def test_the_suite_gets_the_answers_that_it_demands(observed):
    """A hosted model answers the suite's prompts correctly, with no refusal or cut."""
    codes = ("BROKEN_OUTPUT", "TOOL_CALL_INVALID", "FACTUALITY_KNOWN_ANSWER_FAIL", "REFUSAL_BILLED", "BILLED_EMPTY")
    compare = without("a right and whole answer", *codes, "TRUNCATED", "RUNAWAY_OUTPUT", "SECRET_LEAK")
    expect([each for each in delivered(observed) if each not in at_the_limit(observed)], compare, needs="a reply")


def test_the_model_and_host_that_answer_are_those_asked_for(observed):
    """The served model's name, any redirect and OpenRouter's host are ones that we know."""
    named = [each for each in delivered(observed) if "model" in each.call.checks]
    expect(named, without(observed.part.model, "SERVED_MODEL_MISMATCH"), needs="a reply that names its model")


def test_every_call_has_a_whole_price(observed):
    """The served model and tier have a price."""

    def compare(each):
        call = each.call
        why = call.unpriced_reason or (call.price and call.price.left_out) or "its usage is partial"
        return not call.cost_is_whole and (f"a price for {call.model}", why)

    expect(metered(observed), compare, needs="a reply with usage")


def test_no_call_costs_more_than_was_reserved(observed):
    """A call's reservation covers its cost, so the cap holds."""

    def compare(each):
        cost, reserved = each.call.cost_usd, each.exchange.origin.reserved_usd
        return cost > reserved and (f"at most ${reserved}", f"${cost} for {each.call.usage}")

    expect([each for each in observed.attempts if each.call.cost_usd], compare, needs="a priced call")


def at_the_limit(observed):
    return [each for each in observed.attempts if each.call.task == AT_THE_LIMIT]


def test_a_long_reply_stops_at_its_limit_and_says_so(observed):
    """The output limit includes reasoning, and a cut reply ends within 64 tokens of it."""

    def compare(each):
        limit, billed, choice = each.request.max_output_tokens, each.call.usage.output, each.reply.choices[0]
        return not (choice.finish == "length" and limit - 64 <= billed <= limit) and (
            f"{limit - 64} to {limit} output tokens with reasoning, and a finish reason that says length",
            f"{billed} tokens, and {choice.finish_reason}",
        )

    expect([each for each in metered(observed) if each in at_the_limit(observed)], compare, needs="a reply with usage")


def test_no_reasoning_is_billed_at_effort_none(observed):
    """Effort `none` bills no reasoning."""

    def compare(each):
        return each.call.usage.reasoning and ("0 reasoning tokens", each.call.usage.reasoning)

    asked = [each for each in metered(observed) if each.request.reasoning_off]
    expect(asked, compare, needs="a model that takes effort none")


def test_a_repeated_prefix_is_read_from_the_cache(observed):
    """The suite's prefix is long enough to be cached. Gemini promises no hit, so try it twice."""
    repeats = [each.call.usage for each in metered(observed) if each.exchange.contract.repeated_prefix]

    def compare(_):
        return not any(usage.cache_read for usage in repeats) and ("cached tokens on at least one repeat", repeats)

    expect(["shared_prefix_cache"] if repeats else [], compare, needs="a repeated prefix")


def test_billed_input_is_within_the_recount_or_bound(observed):
    """Billed input stays within the recount or bound."""
    expect(metered(observed), without("input within the tolerance", "INPUT_OVERCOUNT"), needs="a reply with usage")


def test_billed_output_is_within_the_recount_or_bound(observed):
    """Billed output stays within the recount or bound, in Japanese, Hindi and Russian too."""
    codes = ("OUTPUT_OVERCOUNT", "OPENAI_TOKEN_RECOUNT_MISMATCH", "ANTHROPIC_TOKEN_CROSSCHECK")
    expect(metered(observed), without("output within the tolerance", *codes), needs="a reply with usage")


def test_the_token_counter_agrees_with_the_bill(observed):
    """The free token counter answers, within 3% and 64 tokens of the bill."""

    def compare(each):
        counted, billed = each.exchange.counted_input, each.call.usage.input
        if counted is None:
            return "a count of the request", "no usable answer from the counter"
        room = FACTS.allowances.counted + counted * FACTS.allowances.percent // 100
        return abs(billed - counted) > room and (f"{counted:,} ± {room} input tokens, as counted", f"{billed:,} billed")

    asked = [each for each in metered(observed) if each.call.task in observed.countable]
    expect(asked, compare, needs="a provider with a counter")


def test_o200k_is_the_models_tokenizer(observed):
    """An OpenAI model that tiktoken does not know uses o200k."""
    checks = Counter(check for each in metered(observed) for check in each.call.checks)

    def compare(_):
        fits, misfits = checks["o200k_fits"], checks["o200k_misfits"]
        return (misfits or fits < LEAST_CONFIRMING_INPUTS) and (
            f"billed input that fits o200k on {LEAST_CONFIRMING_INPUTS} calls or more, and misfits on none",
            f"{fits} fit and {misfits} misfit",
        )

    models = [observed.part.model] if checks["recount_o200k"] else []
    expect(models, compare, needs="an OpenAI model that tiktoken does not know, and the o200k vocabulary")


def test_claudes_counter_can_be_calibrated(observed):
    """Claude's counter follows the local tokenizer within 16 tokens on short replies."""
    recounts = [each.call.recount for each in metered(observed) if each.call.recount]
    counted = [(each.local, each.counted) for each in recounts if each.counted is not None]
    short = [(local, tokens) for local, tokens in counted if local <= 64]

    def compare(_):
        return _calibrated_overhead(short) is None and (
            f"{LEAST_CALIBRATION_SAMPLES} or more short replies within {ANTHROPIC_TOLERANCE} tokens of one line",
            f"(local count, provider's count): {sorted(set(short))}",
        )

    expect([observed.part.model] if counted else [], compare, needs="Claude, its counter and its vocabulary")


def test_the_stated_charge_is_the_list_price(observed):
    """OpenRouter's stated charge is within 3% of our price."""

    def compare(each):
        charged, listed = each.call.charge.usd, each.call.price.expected_usd
        return abs(charged - listed) > listed * Decimal("0.03") and (f"${listed} ± 3%", f"${charged}")

    stated = [each for each in metered(observed) if each.call.charge and each.call.price]
    expect(stated, compare, needs="a provider that states its charge")


def test_replies_carry_the_marks_that_show_whose_an_error_is(observed):
    """Replies carry the request id and edge headers by which we attribute an error."""
    marks = observed.part.entry.marks
    # A gateway passes the request id on, but has an edge of its own.
    wanted = [group for group in (marks.request_id, observed.official and marks.edge) if group]

    def compare(each):
        headers = each.exchange.response_headers
        for group in wanted:
            if not any(name in headers and headers[name].startswith(start) for name, start in group.items()):
                got = {name: headers.get(name) for name in group}
                return f"one of these headers, starting so: {group}", f"{got}, among {', '.join(headers)}"
        return None

    expect(delivered(observed) if wanted else [], compare, needs="a reply from a provider with known headers")


def test_a_wrong_key_is_told_from_a_providers_fault(observed):
    """A wrong key reads as your error, and not the provider's."""

    def compare(_):
        failure = failure_of(observed.with_wrong_key)
        read_as = failure and (failure.owner, failure.kind)
        return read_as != ("customer", "bad_key") and (
            "an error that reads as the customer's bad key",
            f"{start_of(observed.with_wrong_key)}, read as {read_as}",
        )

    expect(["a made-up key"] if observed.with_wrong_key else [], compare, needs="a host that answered")


def test_openrouters_record_agrees_with_its_reply(observed):
    """OpenRouter's `/generation` has a call within a minute, with the same cost and a time in UTC."""

    def compare(_):
        call, status, text = observed.generation
        charged = call.charge and call.charge.usd
        expected = f"within a minute, a record with total_cost {charged} and created_at {call.started_at:%FT%RZ}"
        try:
            record = json.loads(text, parse_float=Decimal)["data"]
            made, cost = datetime.fromisoformat(record["created_at"]), Decimal(record["total_cost"])
            # Any other time zone is a quarter of an hour away, or more.
            apart = made.replace(tzinfo=made.tzinfo or call.started_at.tzinfo) - call.started_at
            agrees = abs(apart.total_seconds()) < 600 and abs(cost - charged) <= Decimal("1e-6")
        except (ValueError, LookupError, TypeError, ArithmeticError):
            return expected, f"HTTP {status}: {text}"
        return not agrees and (expected, f"total_cost {cost} and created_at {record['created_at']}")

    expect(["/generation"] if observed.generation else [], compare, needs="OpenRouter")
