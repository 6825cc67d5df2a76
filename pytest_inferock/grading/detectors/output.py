"""output_integrity: truncated, empty and broken output."""

from pytest_inferock.grading.case import (
    Case,
    ended_freely,
    has_content,
    has_text,
    may_have_hit_a_stop_sequence,
    reply_is_due,
)
from pytest_inferock.grading.detectors.evidence import quote, reasons
from pytest_inferock.grading.detectors.runaway import runaway
from pytest_inferock.grading.detectors.schemas import judge_json
from pytest_inferock.pricing.limits import limits_of
from pytest_inferock.pricing.loading import load_table
from pytest_inferock.pricing.names import listed_name, plain_name
from pytest_inferock.records.asked import Cut
from pytest_inferock.records.call import Usage
from pytest_inferock.records.output_limit import falls_short, is_near
from pytest_inferock.records.signal import Signal, signal

# A health check sets the lowest limit allowed, on purpose. On Responses that is 16.
_PROBE_LIMIT = 16
_CUTS = ("TRUNCATED", "RUNAWAY_OUTPUT")
_SIGNS_OF_A_CUT = ("BILLED_EMPTY", "BROKEN_OUTPUT", "TOOL_CALL_INVALID")


def find_truncation_or_emptiness(case: Case) -> None:
    if case.request.prewarm:
        return
    choices = case.reply.choices
    endings = {choice.finish for choice in choices}
    if "length" in endings:
        found: Signal | None = runaway(case) or _truncated(case)
    elif "context_window" in endings:
        evidence = "The reply was cut off because the request filled the model's context window."
        found = runaway(case) or signal("TRUNCATED", "triage", evidence, liability="customer")
    elif any(map(has_content, choices)):
        if any(has_text(choice) or not choice.opaque for choice in choices):
            case.checks.append("output")
        return
    else:
        found = _empty(case)
    if found:
        case.checks.append("output")
        case.signals.append(found)


def find_unlabelled_truncation(case: Case) -> None:
    """Some hosts call a cut reply finished. Faulty output that ends exactly at the limit was cut by it."""
    limit, usage, choices = case.request.max_output_tokens, case.call.usage, case.reply.choices
    if not limit or not usage or not any(found.code in _SIGNS_OF_A_CUT for found in case.signals):
        return
    # Some hosts put reasoning outside the limit.
    counts, limit = (usage.output, usage.output - usage.reasoning), limit * len(choices)
    if limit not in counts:
        if not case.exchange.contract.suite_task and any(is_near(count, limit) for count in counts):
            case.signals = [_in_doubt(found, limit) for found in case.signals]
        return
    case.signals = [found for found in case.signals if found.code not in (*_SIGNS_OF_A_CUT, *_CUTS)]
    case.checks = [check for check in case.checks if check not in ("output", "schema", "tools")]
    for choice in choices:
        if choice.finish != "refusal":
            choice.finish = "length"
    find_truncation_or_emptiness(case)


def cut_by_own_limit(case: Case) -> Cut | None:
    """What was left of a reply that the caller's limit cut, unless it was a health check."""
    request, choices, usage = case.request, case.reply.choices, case.call.usage
    at_limit = any(found.code == "TRUNCATED" and found.liability == "customer" for found in case.signals)
    if not at_limit or (request.max_output_tokens or 0) <= _PROBE_LIMIT or any(c.finish != "length" for c in choices):
        return None
    if not any(map(has_content, choices)):
        return "reasoning" if (usage and usage.reasoning) or choices[0].reasoned else "structure"
    # Of several tool calls, the earlier ones are whole.
    calls = max(len(choice.tool_calls) for choice in choices)
    return "structure" if calls == 1 or (not calls and request.wants_json) else "text"


def _in_doubt(found: Signal, limit: int) -> Signal:
    if found.code not in _SIGNS_OF_A_CUT:
        return found
    evidence = f"{found.evidence} It ended near the request's limit of {limit:,} tokens, which may have cut it."
    return signal(found.code, "possible", evidence)


def _may_be_models_limit(case: Case, usage: Usage) -> bool:
    """A request may ask for more than the model can write, or than its window has room for."""
    if not case.is_strict:
        return True
    model, table = case.call.model or "", load_table(case.call.provider)
    listed = listed_name(table, plain_name(model))
    window = table.entry(listed).window if listed else None
    ends = ((usage.output, limits_of(model).largest_output), (usage.input + usage.output, window))
    return any(limit and not falls_short(tokens, limit) for tokens, limit in ends)


def _truncated(case: Case) -> Signal:
    limit, usage = case.request.max_output_tokens, None if case.reply.usage_partial else case.call.usage
    cut = f"The reply was cut off after {usage.output:,} output tokens" if usage else "The reply was cut off"
    if limit is None:
        return signal("TRUNCATED", "possible", f"{cut}. The request shows no limit, so a default one may apply.")
    if usage and falls_short(usage.output, limit):
        short = f"{cut}, well short of the request's limit of {limit:,}."
        if _may_be_models_limit(case, usage):
            return signal("TRUNCATED", "possible", f"{short} The model's own maximum or its window may explain that.")
        return signal("TRUNCATED", "floor", short)
    if case.exchange.contract.suite_task:
        return signal("TRUNCATED", "floor", f"{cut}; the task needs far fewer than its limit of {limit:,}.")
    advice = " Raise that limit." if limit > _PROBE_LIMIT else ""
    return signal(
        "TRUNCATED", "triage", f"{cut}, at the request's own limit of {limit:,}.{advice}", liability="customer"
    )


def _empty(case: Case) -> Signal | None:
    request, usage, choices = case.request, case.call.usage, case.reply.choices
    # A stop sequence can match at once, and a prefilled answer can already be whole.
    explained = may_have_hit_a_stop_sequence(case) or request.prefilled
    if explained or not all(map(ended_freely, choices)) or (usage and not usage.input + usage.output):
        return None
    if not usage:
        if case.reply.usage_due and case.is_strict:
            # The missing usage has its own signal.
            return None
        return signal(
            "BILLED_EMPTY", "possible", "The reply has no text, tool call or media, and does not say its cost."
        )
    evidence = (
        f"{usage.input:,} input and {usage.output:,} output tokens were billed for a reply with no text, tool call or "
        f"media{reasons(choices[0].finish_reason)}."
    )
    if reply_is_due(case):
        return signal("BILLED_EMPTY", "floor", evidence)
    advice = "The prompt may have asked for that. If yours never do, set expect_replies = true."
    return signal("BILLED_EMPTY", "possible", f"{evidence} {advice}")


def find_broken_output(case: Case) -> None:
    request = case.request
    declared = request.wants_json or request.output_schema is not None
    checked = False
    for choice in case.reply.choices:
        # Text that comes with a tool call is not the final answer.
        interim = choice.tool_calls or choice.opaque or (choice.builtin_tool_use and request.builtin_tools)
        if choice.finish == "bad_output":
            evidence = f"The provider itself reports unusable output{reasons(choice.finish_reason)}."
        elif declared and ended_freely(choice) and choice.answer.strip() and not interim:
            verdict = judge_json(choice.answer, request.output_schema)
            # The rest of a prefilled answer, or one ended by a stop sequence, need not be JSON by itself.
            if verdict.fault is None or request.prefilled or may_have_hit_a_stop_sequence(case):
                checked |= verdict.checked and verdict.fault is None
                continue
            what = "a schema" if request.output_schema else "JSON"
            evidence = f"The request declared {what}, but the text {verdict.fault}{quote(case, verdict.text)}."
        else:
            continue
        case.signals.append(signal("BROKEN_OUTPUT", "floor", evidence))
        checked = declared
        break
    if checked:
        case.checks.append("schema")
