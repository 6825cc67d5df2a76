"""latency_token_accounting: billed input and output against what the exchange shows."""

import re
from functools import lru_cache

from msgspec.structs import replace

from pytest_inferock.grading.case import Case, has_content
from pytest_inferock.grading.detectors.facts import FACTS
from pytest_inferock.grading.detectors.recount import stop_allowance
from pytest_inferock.grading.tokens.bounds import most_tokens
from pytest_inferock.grading.tokens.counting import openai_vocabulary
from pytest_inferock.grading.tokens.prompts import prompt_size
from pytest_inferock.pricing.limits import limits_of
from pytest_inferock.pricing.names import makers_name
from pytest_inferock.providers.catalog import family_by_name
from pytest_inferock.providers.registry import entry_of
from pytest_inferock.records.billing import Billing, Metered
from pytest_inferock.records.counts import Basis, Unseen
from pytest_inferock.records.overcount import Ceiling, input_overcount, output_overcount
from pytest_inferock.records.reply import Choice

_ALLOWED = FACTS.allowances
# After any other ending, some of what was made may have been held back.
_PLAIN_ENDINGS = ("stop", "stop_sequence", "length", "context_window", None)
# With these, a caller can tell a host to keep an open model's reasoning to itself.
_HIDES_REASONING = (b'"reasoning_format"', b'"include_reasoning"', b'"exclude"')


def find_overcounts(case: Case) -> None:
    call, request, billing = case.call, case.request, case.reply.billing
    if not call.usage or not billing:
        return
    if case.reply.usage_partial:
        call.counts = ("unfinished", "unfinished")
    elif not request.readable or not request.body:
        call.counts = ("unreadable", "unreadable")
    elif _provider_worked(case, billing):
        call.counts = ("provider_tools", "provider_tools")
    else:
        call.counts = (_check_input(case, billing.parts[0]), _check_output(case, billing.parts[0]))


@lru_cache(maxsize=1024)
def _named(pattern: str, model: str | None) -> bool:
    return bool(re.search(pattern, (model or "").lower()))


def _provider_worked(case: Case, billing: Billing) -> bool:
    """It ran turns of its own, which bill both input and output."""
    models = (case.call.requested_model, case.call.served_model)
    return bool(
        len(billing.parts) > 1
        or billing.web_searches + billing.file_searches
        or case.request.reasoning_mode == "pro"
        or any(choice.builtin_tool_use or choice.unseen_tool_use for choice in case.reply.choices)
        or any(_named(FACTS.models_with_own_tools, model) for model in models)
    )


def _check_input(case: Case, part: Metered) -> Basis:
    if case.request.server_tools:
        return "provider_tools"
    ceilings, basis = _local_ceilings(case)
    if (counted := case.exchange.counted_input) is not None and counted > 0:
        tolerance = _ALLOWED.counted + counted * _ALLOWED.percent // 100
        ceilings.append(Ceiling(counted, tolerance, "the provider's own count, evidence grade B", "counted"))
        basis = "recounted"
    passed = [ceiling for ceiling in ceilings if part.input > ceiling.most]
    if passed:
        # What can book money comes before what cannot.
        best = min(passed, key=lambda ceiling: ceiling.proof == "bound")
        case.signals.append(input_overcount(case.call.price, part.input, best))
    return basis


def _local_ceilings(case: Case) -> tuple[list[Ceiling], Basis]:
    call, request = case.call, case.request
    limits = limits_of(call.model or "")
    if unseen := _unseen_input(case, limits.largest_image, any_link=bool(limits.any_link)):
        return [], unseen
    entry, name = entry_of(call.provider), makers_name(call.model or "")
    # Any other server can call its model gpt-4o, or put a prompt of its own before it.
    is_openai = call.host is None and entry.strict and (entry.true_names or family_by_name(name) == "gpt")
    mapped = openai_vocabulary(call.model or "") or openai_vocabulary(name)
    recountable = is_openai and not request.images and not _named(FACTS.open_weight_gpt, name)
    count = case.tokenizers.get(mapped or "o200k_base") if recountable else None
    size = prompt_size(case.contents, count, without_images=bool(request.images))
    if size.unseen:
        return [], size.unseen
    if count is None:
        if recountable and "no_vocabulary" not in case.checks:
            case.checks.append("no_vocabulary")
        shown = size.most + request.images * (limits.largest_image or 0)
        added = max(_ALLOWED.any_input, limits.hidden_prompt or 0)
        # Some hosts bill the prompt once for each choice.
        return [Ceiling(shown * request.choices, added * request.choices, "any tokenizer", "bound")], "bounded"
    added = _ALLOWED.openai_plain if request.plain and not request.wants_json else _ALLOWED.openai_tools
    if not mapped:
        tolerance = added + size.tokens * _ALLOWED.new_tokenizer_percent // 100
        return [Ceiling(size.tokens, tolerance, "o200k_base, which may not be this model's", "bound")], "bounded"
    tolerance = added + size.tokens * _ALLOWED.percent // 100
    method = f"tiktoken {mapped}"
    return [Ceiling(size.tokens, tolerance, method, "tokenizer" if entry.true_names else "bound")], "recounted"


def _unseen_input(case: Case, largest_image: int | None, *, any_link: bool) -> Unseen | None:
    request = case.request
    sent = case.exchange.request_headers.get("content-length", "")
    if sent.isdecimal() and len(sent) < 20 and int(sent) > max(request.size, len(case.exchange.request_body)):
        # A recorder took something out.
        return "unreadable"
    if request.builtin_tools:
        return "provider_tools"
    # An OpenRouter preset, or a prompt that Bedrock keeps.
    stored_prompt = request.routed and ("@preset" in (request.model or "") or case.call.route == "bedrock_converse")
    if request.stored_context or stored_prompt:
        return "stored_context"
    unbounded_images = request.images and (not largest_image or (request.remote_media and any_link))
    return "media" if request.other_media or request.media_output or unbounded_images else None


def _check_output(case: Case, part: Metered) -> Basis:
    call, choices = case.call, case.reply.choices
    # The two recounts keep their own cases.
    if "recount" in case.checks:
        return "recounted"
    if "gross_bound" in case.checks:
        return "provisional" if call.recount else "bounded"
    if not part.output:
        return "bounded"
    if unseen := _unseen_output(case, part):
        return unseen
    reasoning = part.reasoning or 0
    framed = sum(len(choice.tool_calls) + len(choice.citations) for choice in choices)
    tolerance = len(choices) * (_ALLOWED.any_output + stop_allowance(case.request.stop_sequences))
    tolerance += framed * _ALLOWED.each_tool_call + reasoning * _ALLOWED.reasoning_percent // 100
    shown = sum(map(_most_output, choices))
    if _shows_all_reasoning(case):
        # Some hosts report less reasoning than they show.
        shown += max(0, sum(most_tokens(choice.reasoning) for choice in choices) - reasoning)
    ceiling, billed = Ceiling(shown, tolerance, "any tokenizer", "bound"), part.output - reasoning
    if "recount_o200k" in case.checks:
        # Only the ledger knows whether the recount stands, or this bound.
        if call.recount and billed > ceiling.most:
            call.recount = replace(call.recount, bound=(shown, tolerance))
        return "provisional"
    if billed > ceiling.most:
        case.signals.append(output_overcount(call.price, billed, ceiling))
    return "bounded"


def _most_output(choice: Choice) -> int:
    return most_tokens(choice.text) + sum(most_tokens(call.name + call.arguments) for call in choice.tool_calls)


def _shows_all_reasoning(case: Case) -> bool:
    """Open models do. The others show a summary, or nothing."""
    model = case.call.model or ""
    is_open = family_by_name(model) == "unknown" or _named(FACTS.open_weight_gpt, model)
    shown = any(choice.reasoning or "</think>" in choice.text for choice in case.reply.choices)
    return shown and is_open and not _named(FACTS.models_that_summarize, model)


def _unseen_output(case: Case, part: Metered) -> Unseen | None:
    request, choices = case.request, case.reply.choices
    if part.output_audio or part.output_image or any(choice.media for choice in choices):
        return "media"
    if request.server_tools and case.call.route == "openai_chat":
        # Chat's search models work without a trace.
        return "provider_tools"
    if not part.reasoning and not _shows_all_reasoning(case) and _may_have_reasoned(case, part):
        return "reasoning"
    if part.rejected_prediction or len(choices) < request.choices or not all(map(_is_whole, choices)):
        return "withheld"
    return None


def _may_have_reasoned(case: Case, part: Metered) -> bool:
    """Of a reply that reports no reasoning tokens."""
    call, request, entry = case.call, case.request, entry_of(case.call.provider)
    # Only OpenAI's count of 0 is a size: others write 0 for what they were not told.
    if part.reasoning == 0 and entry.exact_reasoning:
        return False
    if any(choice.reasoned for choice in case.reply.choices):
        return True
    # The other formats always show a block or a count.
    if call.route not in ("openai_chat", "openrouter_chat", "openai_responses"):
        return False
    if request.reasoning or any(key in request.body for key in _HIDES_REASONING):
        return True
    would_say = entry.strict and (part.reasoning == 0 or (entry.exact_reasoning and call.host is None))
    return not (would_say or request.reasoning_off) and _named(FACTS.models_that_reason, call.model)


def _is_whole(choice: Choice) -> bool:
    # A tool call that the limit cut is dropped, or loses its arguments.
    cut_call = choice.finish in ("length", "context_window") and choice.tool_calls
    return has_content(choice) and not choice.opaque and choice.finish in _PLAIN_ENDINGS and not cut_call
