"""CACHE_REWRITTEN, from the exchange to the receipt."""

import json
from decimal import Decimal

import pytest
from msgspec.structs import replace

from pytest_inferock.core.encoding import to_json
from pytest_inferock.ledger.build import build_ledger
from pytest_inferock.ledger.rewrites import MOST_PREFIXES
from pytest_inferock.records.call import Timing
from pytest_inferock.store.store import Store
from tests.support import recordings, wire
from tests.support.calls import at, store_run
from tests.support.cli import inferock
from tests.support.grading import grader

MODEL = "claude-haiku-4-5"
MARKER = {"cache_control": {"type": "ephemeral"}}
WRITE, READ = (0, 10_000), (10_000, 0)


def text(words, marked=False, **marker):
    return {"type": "text", "text": words} | ({"cache_control": {"type": "ephemeral", **marker}} if marked else {})


def asked(*question, system=None, **options):
    messages = [{"role": "user", "content": list(question) or [text("Why?")]}]
    return {"model": MODEL, "system": [system or text("Zebra rules " * 3000, True)], "messages": messages} | options


def answer(cache, number):
    usage = {"input_tokens": 5, "output_tokens": 5}
    usage |= {"cache_read_input_tokens": cache[0], "cache_creation_input_tokens": cache[1]}
    return wire.message(text("Yes"), model=MODEL, usage=usage, id=f"msg_q{number}")


def graded(route, reply, request, second, **fields):
    fields = {"started_at": at(second), "timing": Timing(2000)} | fields
    return grader().grade(wire.exchange(route, reply, request, **fields))


def claude(second, cache=WRITE, request=None, **fields):
    return graded("anthropic_messages", answer(cache, second), request or asked(), second, **fields)


def bedrock(second, cache):
    usage = {"inputTokens": 5, "outputTokens": 5, "cacheReadInputTokens": cache[0], "cacheWriteInputTokens": cache[1]}
    tools = [{"toolSpec": {"name": "plan"}}, {"cachePoint": {"type": "default"}}]
    request = {"toolConfig": {"tools": tools}, "messages": [{"role": "user", "content": [{"text": f"{second}?"}]}]}
    signed = {"authorization": f"AWS4-HMAC-SHA256 Credential=AKIAMADEUP/20270101/us-east-1/x, Signature=f{second}"}
    url = f"{wire.BEDROCK}/global.anthropic.claude-haiku-4-5-20251001-v1:0/converse"
    reply = wire.conversed({"text": "Yes"}, usage=usage)
    return graded("bedrock_converse", reply, request, second, url=url, request_headers=signed)


def chat(second, cache, route="openai_chat", model="gpt-6-luna", marker=None, **reply):
    details = {"cached_tokens": cache[0], "cache_write_tokens": cache[1]}
    usage = {"prompt_tokens": sum(cache) + 5, "completion_tokens": 1, "prompt_tokens_details": details}
    parts = [text("Rules") | (marker or {"prompt_cache_breakpoint": {"mode": "explicit"}}), text(f"{second}?")]
    request = {"model": model, "messages": [{"role": "user", "content": parts}]}
    body = wire.chat({"content": "Yes"}, model=model, usage=usage, id=f"chatcmpl-q{second}", **reply)
    return graded(route, body, request, second)


def rewrites(*calls):
    with Store(None) as store:
        store_run(store, list(calls))
        amended = build_ledger(store.select(store.runs())).amended
        return [found for call in amended.values() for found in call.signals if found.code == "CACHE_REWRITTEN"]


def test_the_possible_loss_is_the_write_less_a_read():
    (found,) = rewrites(claude(0), claude(10, READ), claude(20, request=asked(text("How?"), max_tokens=9)))
    assert (found.booking, found.liability, found.money_loss_usd) == ("possible", "unknown", 0)
    assert found.possible_loss_usd == 10_000 * (Decimal("1.25") - Decimal("0.1")) / 10**6


def test_on_bedrock_and_through_a_router_whose_hosts_each_have_a_cache():
    assert len(rewrites(bedrock(0, WRITE), bedrock(10, READ), bedrock(20, WRITE))) == 1

    def routed(second, host):
        return chat(second, WRITE, "openrouter_chat", "anthropic/claude-haiku-4.5", MARKER, provider=host)

    assert len(rewrites(routed(0, "Anthropic"), routed(10, "Google"), routed(20, "Anthropic"))) == 1


def test_a_model_that_also_caches_past_its_marker_needs_a_read_and_then_a_whole_miss():
    assert rewrites(chat(0, WRITE), chat(10, WRITE), chat(20, READ), chat(30, (5000, 5000))) == []
    assert len(rewrites(chat(0, WRITE), chat(10, READ), chat(1000, WRITE))) == 1


def test_a_growing_conversation_counts_only_what_was_cached():
    first, grown = claude(0, request=asked(text("A", True))), asked(text("A", True), text("B", True))
    assert rewrites(first, claude(10, (10_000, 3000), grown)) == []
    (found,) = rewrites(first, claude(10, (4000, 9000), grown))
    assert found.evidence.startswith("6,000 tokens")


def test_each_use_renews_the_lifetime_that_the_marker_asks_for():
    assert rewrites(claude(0), claude(301)) == []
    assert len(rewrites(claude(0), claude(200, READ), claude(400))) == 1
    hour = asked(system=text("Rules", True, ttl="1h"))
    assert len(rewrites(claude(0, request=hour), claude(3000, request=hour))) == 1


@pytest.mark.parametrize(
    "change",
    [
        {"request": asked(system=text("Zebra rules.", True))},
        {"request": asked(system=text("Zebra rules", True, ttl="1h"))},
        {"request": asked(tools=[{"name": "plan", "input_schema": {}}])},
        {"request": asked(tool_choice={"type": "none"})},
        {"request": asked(thinking={"type": "adaptive"})},
        {"request": asked({"type": "image", "source": {"type": "base64", "data": "AAAA"}})},
        {"request_headers": {"x-api-key": "another-made-up-key"}},
        {"response_headers": {"anthropic-organization-id": "another"}},
        {"url": "https://gateway.example/v1/messages"},
    ],
    ids=["text", "lifetime", "tools", "choice", "thinking", "image", "key", "account", "host"],
)
def test_any_change_that_can_empty_a_cache_explains_the_write(change):
    assert rewrites(claude(0), claude(10, **change)) == []


def test_a_marker_that_is_not_understood_leaves_the_prefix_unknown():
    def nested(words):
        return asked({"type": "tool_result", "content": [text(words, True)]})

    assert rewrites(claude(0, request=nested("A")), claude(10, (2000, 8000), nested("B"))) == []


def test_parallel_replayed_and_mocked_calls_are_no_rewrites():
    assert rewrites(claude(0), claude(1), claude(1.5)) == []
    assert rewrites(claude(0, timing=None), claude(8, timing=None)) == []
    assert rewrites(claude(0), replace(claude(0), started_at=at(10))) == []
    assert rewrites(claude(0), replace(claude(10), mocked=True)) == []


def test_only_so_many_prefixes_are_remembered():
    first, again = claude(0), claude(20)
    others = [
        replace(first, id=f"c{n}", response_id=None, started_at=at(10), prefix=replace(first.prefix, hashes=(str(n),)))
        for n in range(MOST_PREFIXES)
    ]
    assert [len(rewrites(first, *between, again)) for between in (others[1:], others)] == [1, 0]


def test_a_stored_hash_cannot_be_made_again_from_the_prompt_and_the_report_still_verifies(tmp_path):
    def line(minute):
        date = {"date": f"Sat, 02 Jan 2027 12:0{minute}:00 GMT"}
        return recordings.line(wire.ROUTES["anthropic_messages"][1], asked(), answer(WRITE, minute), headers=date)

    (tmp_path / "calls.jsonl").write_text(recordings.json_lines(line(0), line(1)))
    hashes = set()
    for report in ("one", "two"):
        audited = inferock(
            "audit", "calls.jsonl", "--report", report, cwd=tmp_path, env={"INFEROCK_HOME": f"{report}.d"}
        )
        assert "CACHE_REWRITTEN" in audited.stdout
        stored = (tmp_path / report / "calls.jsonl").read_text()
        hashes |= {json.loads(call)["prefix"][0][0] for call in stored.splitlines()}
        assert "Zebra" not in stored
    assert len(hashes) == 2
    assert inferock("verify", "one", cwd=tmp_path).returncode == 0
    assert len(to_json(claude(0).prefix)) < 50


def test_turning_citations_on_empties_the_cache():
    source = {"type": "text", "media_type": "text/plain", "data": "Stripes"}
    cited = asked({"type": "document", "source": source, "citations": {"enabled": True}})
    assert not rewrites(claude(0), claude(10, request=cited))


def test_a_possible_loss_is_not_also_avoidable():
    # The same request again is avoidable, and its second write is a possible loss that only the first call shows.
    first, again = claude(0), claude(10)
    with Store(None) as store:
        ledger = build_ledger(store_run(store, [first, again, claude(20, READ, asked(text("How?")))]))
    totals = ledger.receipt.totals
    assert totals.possible_loss_usd == 10_000 * (Decimal("1.25") - Decimal("0.1")) / 10**6
    assert totals.avoidable_usd == again.cost_usd - totals.possible_loss_usd
