"""Avoidable spend, from the exchange to the receipt. Rates are dollars per million tokens."""

import json
import stat
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from pytest_inferock.core.encoding import new_id
from pytest_inferock.core.hashing import Hasher
from pytest_inferock.core.home import Home
from pytest_inferock.ledger.build import build_ledger
from pytest_inferock.ledger.costs import Grouping
from pytest_inferock.ledger.waste import writes
from pytest_inferock.records.asked import SYSTEM
from pytest_inferock.records.call import Charge, Timing
from pytest_inferock.records.exchange import Contract
from pytest_inferock.report.folder import ReportFolder
from pytest_inferock.report.verify import differences
from pytest_inferock.store.store import Store
from pytest_inferock.wire.contents import Contents
from pytest_inferock.wire.prefixes import Parts
from tests.support import recordings, wire
from tests.support.calls import at, store_run
from tests.support.cli import inferock
from tests.support.grading import every_route, grade, grader

HAIKU, M = "claude-haiku-4-5", 10**6
INPUT, WRITE, READ, OUTPUT = map(Decimal, ("1", "1.25", "0.1", "5"))
RULES = "Zebra rules apply. " * 2000
MARK = {"cache_control": {"type": "ephemeral"}}


def text(words, marked=False):
    return {"type": "text", "text": words} | (MARK if marked else {})


def asked(*turns, system=RULES, marked=False, **options):
    """`marked` marks the last message."""
    messages = [{"role": ("user", "assistant")[n % 2], "content": [text(turn)]} for n, turn in enumerate(turns)]
    messages[-1]["content"][0] |= MARK if marked else {}
    return {"model": HAIKU, "max_tokens": 500, "system": system, "messages": messages} | options


def answer(plain=0, write=0, read=0, model=HAIKU, said="Yes"):
    usage = {"input_tokens": plain, "output_tokens": 5}
    usage |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": write}
    return wire.message(text(said), model=model, usage=usage, id=f"msg_q{new_id()}")


def timed(second):
    return {"started_at": at(second), "timing": Timing(2000)}


def claude(second, request, plain=5, write=0, read=0, **fields):
    reply = answer(plain, write, read, request["model"])
    return grader().grade(wire.exchange("anthropic_messages", reply, request, **timed(second) | fields))


def resent(*seconds, tokens=10_000, **options):
    return [claude(second, asked(f"Question {second:05}?", **options), tokens) for second in seconds]


def least_tokens(request, billed):
    """The input, less a token for each byte that is not the system prompt."""
    return billed - (len(wire.as_bytes(request)) - len(json.dumps(request["system"])))


def system_tokens(call):
    return max(point.tokens for point in call.asked.cache.points if point.part == SYSTEM)


def plain(second, route="openai_chat", **details):
    call = grade(route, **timed(second) | details)
    return replace(call, response_id=f"reply-{new_id()}")


def receipt_of(*calls, **options):
    with Store(None, in_memory=True) as store:
        return build_ledger(store_run(store, list(calls)), **options).receipt


def wasted(*calls):
    return [(found.what.code.removeprefix("wasted."), found.calls, found.usd) for found in receipt_of(*calls).avoidable]


def test_an_app_that_resends_one_uncached_system_prompt():
    calls = [replace(call, task="test_faq") for call in resent(*range(0, 600, 10))]
    receipt, tokens = receipt_of(*calls), least_tokens(asked("Question 00000?"), 10_000)
    (found,) = receipt.avoidable
    # The first call writes, and the other 59 read.
    assert found.usd == (59 * tokens * (INPUT - READ) - tokens * (WRITE - INPUT)) / M
    assert found.usd == receipt.totals.avoidable_usd == receipt.providers[0].totals.avoidable_usd
    assert (found.kind, found.calls, found.where) == ("uncached_prefix", 59, ["test_faq"])
    assert f"{59 * tokens:,} tokens (an estimate) × ($1/M paid − $0.1/M to read)" in str(found.arithmetic)
    assert "system prompt" in str(found.what)
    totals = receipt.totals
    assert totals.spent_usd == 60 * (10_000 * INPUT + 5 * OUTPUT) / M
    assert (totals.money_loss_usd, totals.possible_loss_usd, totals.signals, receipt.status) == (0, 0, 0, "complete")


@pytest.mark.parametrize(("seconds", "reads", "writes"), [((0, 1, 1.5, 10), 1, 3), ((0, 400, 410), 1, 2)])
def test_calls_that_ran_together_or_too_late_would_each_have_written(seconds, reads, writes):
    tokens = least_tokens(asked("Question 00000?"), 10_000)
    usd = tokens * (reads * (INPUT - READ) - writes * (WRITE - INPUT)) / M
    assert wasted(*resent(*seconds)) == [("uncached", reads, usd)]


def test_a_cache_that_would_have_cost_more_or_not_applied_saves_nothing():
    assert wasted(*resent(0, 400, 800, 1200, 1210)) == []
    assert wasted(*resent(0, 10, tokens=4000)) == []
    assert len(wasted(*resent(0, 10, tokens=4000, model="claude-haiku-5-5"))) == 1
    assert wasted(*resent(0, 10, model="claude-unheard-of")) == []
    other_key = claude(10, asked("How?"), 10_000, request_headers={"x-api-key": "another-made-up-key"})
    assert wasted(*resent(0), other_key) == []
    assert wasted(*(replace(call, charge=Charge(Decimal("0.001"))) for call in resent(0, 10))) == []


def test_a_miss_on_a_marked_prefix_is_not_the_customers():
    system = [text(RULES, True)]
    assert wasted(*resent(0, 10, system=system)) == []
    assert wasted(*(claude(n, asked(f"{n}?", system=system), write=10_000) for n in (0, 10, 1000))) == []


def test_a_growing_conversation_would_have_read_each_previous_turn():
    first, second = asked(RULES, system="Be brief."), asked(RULES, "Fine.", RULES + "And?", system="Be brief.")
    tokens = least_tokens(first, 10_000) + len(wire.as_bytes(first["messages"][0]))
    calls = claude(0, first, 10_000), claude(10, second, 20_000)
    # Both would have written what they did not read, the last one in vain.
    written = calls[1].asked.cache.points[-1].tokens
    assert 19_800 < written < 20_000
    assert wasted(*calls) == [("uncached", 1, (tokens * (INPUT - READ) - written * (WRITE - INPUT)) / M)]


def test_writes_that_come_after_the_last_read_are_paid_for_too():
    assert wasted(*resent(0, 30, 60, *range(600, 6000, 600))) == []
    chats = [claude(n, asked(f"{n} {RULES}", system="Be brief."), 10_000) for n in range(30)]
    assert wasted(*chats, claude(60, asked(f"0 {RULES}", "Fine.", "And?", system="Be brief."), 10_010)) == []


def test_a_conversation_past_a_cached_system_prompt_is_still_waste():
    def turn(n, **cache):
        request = asked(*[RULES, "Fine."] * n, RULES, system=[text(RULES, True)])
        return claude(30 * n, request, 10_000 * (n + 1), **cache)

    calls = [turn(0, write=10_000), turn(1, read=10_000), turn(2, read=10_000)]
    first, second, last = (call.asked.cache.points[-1].tokens - 10_000 for call in calls)
    assert 29_800 < last < 30_000
    assert wasted(*calls) == [("uncached", 2, ((first + second) * (INPUT - READ) - last * (WRITE - INPUT)) / M)]


@pytest.mark.parametrize(("kind", "reads"), [("tool_result", 2), ("text", 0)])
def test_reasoning_stays_in_the_prefix_only_until_the_next_question(kind, reads):
    def turn(n):
        request = asked("Go.", system="Be brief.")
        thought = {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": "abc"}]}
        said = {"type": kind, "text" if kind == "text" else "content": RULES}
        request["messages"] += [thought, {"role": "user", "content": [said]}] * n
        return claude(30 * n, request, 10_000 * n)

    assert sum(calls for _, calls, _ in wasted(turn(2), turn(3), turn(4))) == reads


def openai(second, model, ask=None, **details):
    usage = {"prompt_tokens": 10_000, "completion_tokens": 1, "prompt_tokens_details": details}
    messages = [{"role": "system", "content": RULES}, {"role": "user", "content": f"{second}?"}]
    return plain(second, model=model, usage=usage, ask={"messages": messages} | (ask or {}))


def test_openais_own_breakpoint_misses_a_shared_prefix_and_each_token_counts_once():
    calls = [openai(second, "gpt-6-luna", cache_write_tokens=10_000) for second in (10, 20, 30)]
    tokens = system_tokens(calls[0])
    assert 9800 < tokens < 10_000
    assert wasted(*calls, plain(9000)) == [("uncached", 2, 2 * tokens * (Decimal("0.125") - Decimal("0.01")) / M)]


@pytest.mark.parametrize("field", ["user", "safety_identifier"])
def test_who_asked_is_no_part_of_a_prompt(field):
    calls = [openai(second, "gpt-6-luna", {field: f"u{second}"}, cache_write_tokens=10_000) for second in (10, 20)]
    assert [(what, count) for what, count, _ in wasted(*calls)] == [("uncached", 1)]
    first, again = (plain(n, ask={field: f"u{n}", "metadata": {"trace": f"{n}"}}) for n in (0, 10))
    assert wasted(first, again) == [("repeated", 1, again.cost_usd)]


def test_what_could_not_be_checked_is_said():
    automatic = receipt_of(openai(0, "gpt-4.1"), openai(10, "gpt-4.1"))
    undated = receipt_of(*(replace(call, started_at=None) for call in resent(0, 10)))
    assert automatic.avoidable == undated.avoidable == []
    assert "2 long prompts had no cache read and were not checked" in " ".join(automatic.notes)
    assert "2 calls had no date" in " ".join(undated.notes)


def test_the_estimate_allows_for_what_a_provider_adds_about_tools_and_for_media():
    tools = [{"name": "plan", "input_schema": {}}]
    request = asked("Question 00000?", tools=tools)
    assert system_tokens(*resent(0, tools=tools)) == (least_tokens(request, 10_000) + len(json.dumps(tools)) - 1000)
    request["messages"][0]["content"].append({"type": "image", "source": {"type": "base64", "data": "AAAA"}})
    # Every word but the first follows a space.
    assert system_tokens(claude(0, request, 10_000)) == pytest.approx(len(RULES.split()) - 1, abs=3)


@pytest.mark.parametrize("escaped", [False, True])
@pytest.mark.parametrize("words", ["返品は三十日以内です", " ναι" * 5])
def test_a_prompt_in_another_script_is_sized_though_the_question_is_long(words, escaped):
    def call(second):
        request = asked(f"{second}{words * 400}", system=words * 1000)
        body = json.dumps(request, ensure_ascii=escaped).encode()
        return grader().grade(wire.exchange("anthropic_messages", answer(10_000), body, **timed(second)))

    usd = 5000 * (INPUT - READ - (WRITE - INPUT)) / M
    assert wasted(call(0), call(10)) == [("uncached", 1, pytest.approx(usd, rel=Decimal("0.001")))]


def test_bedrock_converse():
    def call(second):
        request = {"system": [{"text": RULES}], "messages": [{"role": "user", "content": [{"text": f"{second}?"}]}]}
        reply = wire.conversed({"text": "Yes"}, usage={"inputTokens": 10_000, "outputTokens": 5})
        url = f"{wire.BEDROCK}/global.anthropic.claude-haiku-4-5-20251001-v1:0/converse"
        graded = grader().grade(wire.exchange("bedrock_converse", reply, request, url=url, **timed(second)))
        return graded, least_tokens(request, 10_000)

    (first, tokens), (second, _) = call(10), call(20)
    assert wasted(first, second) == [("uncached", 1, tokens * (INPUT - READ - (WRITE - INPUT)) / M)]


@pytest.mark.parametrize(
    ("part", "request_at"),
    [
        ("the tools", lambda n: asked("Why?", marked=True, tools=[{"name": f"plan{n}", "input_schema": {}}])),
        ("the system prompt", lambda n: asked(f"Why {n}?", system=[text(f"It is {n}. {RULES}", True)])),
        ("message 3", lambda n: asked("A", "B", f"{n} {RULES}", "D", "E", system="Be brief.", marked=True)),
    ],
)
def test_writes_that_are_never_read_name_the_part_that_changed(part, request_at):
    (found,) = receipt_of(*(claude(n, request_at(n), write=10_000) for n in (0, 10, 20))).avoidable
    # The last may yet be read.
    assert (found.kind, found.calls, found.usd) == ("unread_cache_write", 2, 2 * 10_000 * (WRITE - INPUT) / M)
    assert str(found.what).endswith(f"{part}.")


def test_a_timestamp_after_shared_tools_is_named_and_each_token_counts_once():
    def call(n):
        tools = [{"name": "plan", "description": RULES}]
        return claude(n, asked("Why?", system=[text(f"It is {n}. {RULES}", True)], tools=tools), write=20_000)

    # The tools have 5,999 words after a space.
    assert wasted(call(0), call(10)) == [
        ("uncached", 1, 5999 * (WRITE - READ) / M),
        ("changed", 1, (20_000 - 5999) * (WRITE - INPUT) / M),
    ]


@pytest.mark.parametrize(
    "request_at", [lambda n: asked("Why?", system=f"{RULES}It is {n}."), lambda n: asked(f"{RULES}{n}?", system="Hi")]
)
def test_a_shared_text_is_found_in_one_string_with_what_changes(request_at):
    # It is cut after 35,873 bytes, with three words in every 19.
    (found,) = receipt_of(*(claude(n, request_at(n), 7000) for n in (0, 10, 20))).avoidable
    tokens = found.arithmetic.args["tokens"] // 2
    assert tokens == pytest.approx(35_873 * 3 // 19, abs=10)
    assert found.usd == tokens * (2 * (INPUT - READ) - (WRITE - INPUT)) / M


def test_a_marker_on_too_short_a_prefix_hides_nothing():
    def call(n):
        request = asked(RULES, system=[text("Be brief.", True)])
        request["messages"][0]["content"].append(text(f"{n:02}?"))
        return claude(n, request, 10_000)

    first, second = call(0), call(10)
    tokens = first.asked.cache.points[-2].tokens
    assert 9700 < tokens < 10_000
    assert wasted(first, second) == [("uncached", 1, tokens * (INPUT - READ - (WRITE - INPUT)) / M)]


def test_openai_also_writes_what_follows_the_callers_breakpoint():
    def call(second, **details):
        system = {"role": "system", "content": [text(RULES) | {"prompt_cache_breakpoint": {"mode": "explicit"}}]}
        return openai(
            second, "gpt-6-luna", {"messages": [system, {"role": "user", "content": f"{second}?"}]}, **details
        )

    first = call(0, cache_write_tokens=10_000)
    later = (call(second, cached_tokens=9000, cache_write_tokens=1000) for second in (10, 20))
    # The first write's shared part was read.
    assert wasted(first, *later) == [("changed", 2, 2 * 1000 * (Decimal("0.125") - Decimal("0.1")) / M)]
    # A miss at the breakpoint is not the caller's doing.
    assert wasted(first, call(10, cache_write_tokens=10_000)) == []


def test_parallel_calls_write_one_prefix_several_times():
    calls = [claude(n, asked(f"{n}?", system=[text(RULES, True)]), write=10_000) for n in (0, 0.5, 1, 10)]
    # The first ended after 2 seconds, so the last one's miss is not the caller's doing.
    (found,) = receipt_of(*calls).avoidable
    assert (found.calls, found.usd) == (2, 2 * 10_000 * (WRITE - INPUT) / M)
    assert "first request finish" in str(found.change)
    assert wasted(*(replace(call, timing=None) for call in calls)) == []


def test_a_write_counts_though_it_is_shorter_than_the_minimum_that_we_assume():
    write = claude(0, asked("A", marked=True), write=2000)
    assert wasted(write, plain(400)) == [("unread", 1, 2000 * (WRITE - INPUT) / M)]


def test_a_write_is_unread_only_once_its_lifetime_is_over_and_nothing_can_have_read_it():
    write, unread = claude(0, asked("A", marked=True), write=10_000), 10_000 * (WRITE - INPUT) / M
    assert wasted(write, plain(100)) == []
    assert wasted(write, plain(400)) == [("unread", 1, unread)]
    unrelated = claude(10, asked("B", system="Other rules", marked=True), write=5000)
    assert wasted(write, unrelated, plain(305)) == [("unread", 1, unread)]
    # An earlier marker of the same write.
    assert wasted(write, claude(10, asked("B", system=[text(RULES, True)]), read=6000), plain(400)) == [
        ("unread", 1, unread * 4 / 10)
    ]
    assert wasted(write, replace(claude(10, asked("B")), usage=None, asked=None), plain(400)) == []


def test_the_last_turn_of_a_cached_conversation_is_no_waste_but_an_edited_history_is():
    turns = [
        claude(0, asked("A", marked=True), write=10_000),
        claude(10, asked("A", "B", "C", marked=True), write=2000, read=10_000),
    ]
    assert wasted(*turns, plain(900)) == []
    edited = claude(20, asked("A", "b", "C", "D", "E", marked=True), write=3000, read=10_000)
    (found,) = receipt_of(*turns, edited).avoidable
    assert (found.what.args["part"], found.usd) == ("message 2", 2000 * (WRITE - INPUT) / M)


def test_only_so_many_writes_are_followed(monkeypatch):
    monkeypatch.setattr(writes, "MOST_WRITES", 2)
    receipt = receipt_of(*(claude(n, asked("A", system=[text(f"{n}", True)]), write=10_000) for n in range(5)))
    assert [found.calls for found in receipt.avoidable] == [2]
    assert "3 cache writes were not followed" in " ".join(receipt.notes)


def test_identical_requests_are_paid_for_again():
    cost = (1000 * Decimal("0.1") + 5 * Decimal("0.5")) / M
    billed = {"usage": (1000, 5), "prompt": "word " * 990}
    assert wasted(*(plain(n, **billed) for n in (0, 10, 20, 4000))) == [("repeated", 2, 2 * cost)]
    greedy = [plain(n, **billed, text=f"Yes {n}", ask={"temperature": 0}) for n in (0, 10)]
    assert wasted(*greedy) == [("repeated", 1, cost)]
    # Most of what a short prompt was billed is a possible loss, and so is not avoidable too.
    totals = receipt_of(*(plain(n, usage=(1000, 5)) for n in (0, 10))).totals
    assert 0 < totals.avoidable_usd == cost - totals.possible_loss_usd / 2 < cost


@every_route
def test_a_repeat_is_seen_on_every_route(route):
    first, other, again = plain(0, route), plain(5, route, prompt="Bye"), plain(10, route)
    assert wasted(first, other, again) == [("repeated", 1, again.cost_usd)]


def test_sampling_is_listed_and_not_counted():
    assert wasted(plain(0, text="Yes"), plain(10, text="No")) == [("resampled", 1, 0)]
    assert wasted(*(plain(n, ask={"temperature": 0.7}) for n in (0, 10))) == [("resampled", 1, 0)]


def test_what_only_looks_like_a_repeat():
    first, again = plain(0), plain(10)
    assert wasted(first, replace(first, id="copy", started_at=at(10))) == []
    assert len(receipt_of(first, again, replace(again, id="copy")).avoidable[0].call_ids) == 1
    assert wasted(first, plain(1)) == []
    assert wasted(first, replace(again, attempt=1)) == []
    assert wasted(first, replace(again, mocked=True)) == []
    assert wasted(plain(0, text="", ask={"temperature": 0}), plain(10, ask={"temperature": 0})) == []
    assert wasted(*(plain(n, "openai_responses", ask={"conversation": "c"}) for n in (0, 10))) == []
    assert wasted(*(plain(n, contract=Contract(suite_task=True, reruns=2)) for n in (0, 10))) == []


def cut(second, text, limit=200, reasoning=0, **details):
    usage = {"prompt_tokens": 10, "completion_tokens": limit}
    usage["completion_tokens_details"] = {"reasoning_tokens": reasoning}
    return plain(second, text=text, finish="length", limit=limit, usage=usage, **details)


def test_replies_cut_at_the_callers_own_limit():
    cost, prose = (10 * Decimal("0.1") + 200 * Decimal("0.5")) / M, " ".join(map(str, range(100)))
    assert wasted(cut(0, "", reasoning=200)) == [("cut_in_reasoning", 1, cost)]
    assert wasted(cut(0, "", reasoning=200, started_at=None)) == [("cut_in_reasoning", 1, cost)]
    assert wasted(cut(0, '{"a": "' + prose, schema={"type": "object"})) == [("cut_in_structure", 1, cost)]
    assert wasted(cut(0, prose)) == [("cut_in_text", 1, 0)]
    assert wasted(cut(0, prose), plain(10, limit=900)) == [("cut_and_asked_again", 1, cost)]
    assert wasted(cut(0, "", limit=16, reasoning=16)) == []


def cut_claude(second, request, plain=0, write=0):
    reply = answer(plain, write, said=" ".join(map(str, range(250)))) | {"stop_reason": "max_tokens"}
    reply["usage"]["output_tokens"] = 500
    return grader().grade(wire.exchange("anthropic_messages", reply, request, **timed(second)))


def test_a_prompt_that_was_asked_again_is_not_also_an_uncached_one():
    calls = cut_claude(0, asked("Why?"), 10_000), claude(10, asked("Why?", max_tokens=900), 10_000)
    assert wasted(*calls) == [("cut_and_asked_again", 1, (10_000 * INPUT + 500 * OUTPUT) / M)]


@pytest.mark.parametrize(("second", "usage", "rate"), [(10, {"read": 10_000}, READ), (900, {"write": 10_000}, WRITE)])
def test_a_cut_calls_write_is_no_waste_if_the_next_call_would_have_had_to_make_it(second, usage, rate):
    first = cut_claude(0, asked("Why?", marked=True), write=10_000)
    again = claude(second, asked("Why?", marked=True, max_tokens=900), **usage)
    assert wasted(first, again) == [("cut_and_asked_again", 1, (10_000 * rate + 500 * OUTPUT) / M)]


def test_a_loss_that_only_a_later_call_shows_is_not_also_avoidable():
    first, again = (replace(call, charge=Charge(call.cost_usd), operation_id="one") for call in (plain(0), plain(10)))
    totals = receipt_of(first, again).totals
    assert (totals.money_loss_usd, totals.avoidable_usd) == (again.cost_usd, 0)


@cache
def kinds_of_call():
    marked = [claude(0, asked("A", system=[text(f"{n}{RULES}", True)]), write=10_000) for n in range(2)]
    limit = {"ask": {"system": RULES}, "usage": (10_000, 200), "text": " ".join(map(str, range(100)))}
    return [
        *resent(0, 1),
        *marked,
        claude(0, asked("A", system=[text(f"0{RULES}", True)]), read=10_000),
        *(plain(0, "anthropic_messages", limit=200, finish="length", prompt=prompt, **limit) for prompt in "AB"),
        plain(0, "anthropic_messages", limit=900, prompt="A", **limit),
        cut(0, "", reasoning=200),
        plain(0, ask={"temperature": 0}, schema={"type": "object"}, text="{}"),
        plain(0, ask={"temperature": 0}, schema={"type": "object"}, text="broken"),
    ]


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 10), st.integers(0, 700), st.booleans(), st.booleans()), max_size=25))
def test_the_amounts_add_up_and_never_pass_a_calls_cost_less_its_loss(drawn):
    calls = []
    for n, (kind, second, charged, mocked) in enumerate(drawn):
        call = replace(kinds_of_call()[kind], id=f"c{n}", response_id=f"r{n}", started_at=at(second))
        proven = {"charge": Charge(call.cost_usd), "operation_id": f"o{n % 5}"} if charged else {}
        calls.append(replace(call, mocked=mocked and not n % 4, **proven))
    by_call = Grouping(["test"])
    with Store(None, in_memory=True) as store:
        ledger = build_ledger(store_run(store, [replace(call, task=call.id) for call in calls]), observer=by_call)
    amounts = Counter({group.key[0]: group.avoidable_usd for group in by_call.groups()})
    for call in (ledger.amended.get(call.id, call) for call in calls):
        loss = sum((found.money_loss_usd or 0) + (found.possible_loss_usd or 0) for found in call.signals)
        assert 0 <= amounts[call.id] <= (0 if call.mocked else call.cost_usd - loss)
    totals = ledger.receipt.totals
    assert totals.avoidable_usd == amounts.total() == sum(found.usd for found in ledger.receipt.avoidable)
    without = receipt_of(*(replace(call, asked=None) for call in calls)).totals
    assert replace(totals, avoidable_usd=Decimal(0)) == without
    for found in ledger.receipt.avoidable:
        assert not any(words.code in str(words) for words in (found.what, found.arithmetic, found.change))


@given(
    st.lists(st.tuples(st.text(), st.booleans()), min_size=1, max_size=4),
    st.sampled_from([{}, {"indent": 1}, {"separators": (",", ":"), "sort_keys": True}]),
    st.booleans(),
)
def test_a_marker_is_no_part_of_a_prompts_hash(blocks, style, converse):
    def parts(marking):
        content = []
        for words, marked in blocks:
            point = [{"cachePoint": {"type": "default"}}] if marked and marking else []
            content += [{"text": words}, *point] if converse else [text(words, marked and marking)]
        body = json.dumps({"messages": [{"role": "user", "content": content}]}, **style).encode()
        return Parts(Contents(body), None, Hasher(b"made up"), split=True, marked=marking)

    marked, bare = parts(True), parts(False)
    assert marked.hash(marked.end) == bare.hash(bare.end)
    assert len(marked.markers) == sum(marked for _, marked in blocks)


def test_processes_of_one_home_are_compared_and_the_report_verifies_without_the_secret(tmp_path):
    url, request = wire.ROUTES["anthropic_messages"][1], asked("Question 0?")
    for n in range(2):
        date = datetime(2027, 1, 2, 12, n, tzinfo=UTC).isoformat()
        line = recordings.line(url, asked(f"Question {n}?"), answer(10_000), recorded_at=date)
        (tmp_path / "calls.jsonl").write_text(recordings.json_lines(line))
        inferock("audit", "calls.jsonl", "--report", n, cwd=tmp_path)
    inferock("receipt", 0, 1, "--report", "both", cwd=tmp_path)
    path, secret = tmp_path / "both" / "receipt.json", Home().path / "secret"
    usd = json.loads(path.read_text())["totals"]["avoidable_usd"]
    assert Decimal(usd) == least_tokens(request, 10_000) * (INPUT - READ - (WRITE - INPUT)) / M
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    for written in (file.read_bytes() for file in path.parent.iterdir()):
        assert not any(private in written for private in (b"Zebra", Home().key(), Home().key().hex().encode()))

    secret.unlink()
    assert differences(ReportFolder(path.parent)) == []
    path.write_text(path.read_text().replace(f'"avoidable_usd": "{usd}"', '"avoidable_usd": "9"'))
    assert f"totals.avoidable_usd is 9, but the calls give {usd}." in differences(ReportFolder(path.parent))
