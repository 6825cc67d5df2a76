"""Billed input and output against the exchange, and the receipt's split of dollars."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_inferock.core.encoding import to_json
from pytest_inferock.grading.tokens import prompts
from pytest_inferock.grading.tokens.bounds import most_tokens
from pytest_inferock.grading.tokens.prompts import prompt_size
from pytest_inferock.ledger.build import build_ledger
from pytest_inferock.providers.adapters import read_request
from pytest_inferock.report.wording import checked_line
from pytest_inferock.store.store import Store
from pytest_inferock.wire.contents import Contents
from tests.support import wire
from tests.support.calls import store_run
from tests.support.grading import booked, every_route, grade, grader, made_up, needs_vocabularies

pytestmark = needs_vocabularies

# 2,000 tokens in every vocabulary.
PROMPT = " the cat sat down" * 500
LOCAL = "http://127.0.0.1:8080/v1/chat/completions"


def receipt_of(*calls):
    with Store(None) as store:
        for call in calls:
            call.run_id = "run"
        return build_ledger(store_run(store, calls)).receipt


@every_route
def test_tripled_input_is_noticed_and_honest_input_is_not(route):
    assert booked(grade(route, prompt=PROMPT, usage=(2010, 5))) == []
    assert booked(grade(route, prompt=PROMPT, usage=(8030, 5))) == [("INPUT_OVERCOUNT", "possible")]


def test_only_a_verified_tokenizer_books_money():
    call = grade("openai_chat", model="gpt-4o", prompt=PROMPT, usage=(2600, 1))
    (signal,) = call.signals
    assert (signal.code, signal.grade) == ("INPUT_OVERCOUNT", "refundable_candidate")
    assert 400 < signal.money_loss_usd / call.price.rate("input") * 10**6 < 600
    assert booked(grade("openai_chat", model="gpt-4o", prompt=PROMPT, usage=(2600, 1), url=LOCAL)) == []


def test_the_providers_own_count_is_evidence_of_grade_b():
    (signal,) = grade("anthropic_messages", prompt=PROMPT, usage=(2900, 5), counted_input=2600).signals
    assert (signal.code, signal.booking, signal.recognized_by) == ("INPUT_OVERCOUNT", "delta", None)
    assert "grade B" in signal.evidence
    call = grade("anthropic_messages", prompt=PROMPT, usage=(2610, 5), counted_input=2600)
    assert (call.signals, call.counts[0]) == ((), "recounted")


@pytest.mark.parametrize(
    ("details", "why"),
    [
        ({"ask": {"previous_response_id": "resp_1"}}, "stored_context"),
        ({"ask": {"tools": [{"type": "web_search"}]}}, "provider_tools"),
        ({"ask": {"input": [{"type": "reasoning", "encrypted_content": "abc"}]}}, "encrypted_reasoning"),
        ({"ask": {"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "f"}]}]}}, "media"),
    ],
)
def test_input_that_is_out_of_sight_is_unchecked(details, why):
    call = grade("openai_responses", model="gpt-4o", usage=(90_000, 1), **details)
    assert (call.signals, call.counts[0]) == ((), why)
    assert why in receipt_of(call).totals.unchecked_by_reason


def test_an_image_is_bounded_by_its_makers_rule_and_not_by_its_bytes():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "Ab1" * 9000}}
    ask = {"messages": [{"role": "user", "content": [image]}]}
    assert booked(grade("openai_chat", model="gpt-4o", ask=ask, usage=(1450, 1))) == []
    assert booked(grade("openai_chat", model="gpt-4o", ask=ask, usage=(6000, 1))) == [("INPUT_OVERCOUNT", "possible")]


def test_a_definition_may_be_billed_at_each_reference():
    schema = {"$defs": {"A": {"description": PROMPT}}, "properties": {name: {"$ref": "#/$defs/A"} for name in "abc"}}
    ask = {"tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}]}
    call = grade("openai_chat", model="gpt-4o", ask=ask, usage=(6100, 1))
    assert (call.signals, call.counts[0]) == ((), "recounted")


@every_route
def test_a_tool_calls_output_is_bounded(route):
    asked = {"tool": {"type": "object"}, "call": ("f", {"city": "Paris"}), "model": "gpt-4o"}
    assert ("OUTPUT_OVERCOUNT", "possible") not in booked(grade(route, usage=(10, 60), **asked))
    assert ("OUTPUT_OVERCOUNT", "possible") in booked(grade(route, usage=(10, 640), **asked))


def test_an_unconfirmed_tokenizer_still_has_its_bound():
    (section,) = receipt_of(grade("openai_chat", model="gpt-6-luna", usage=(10, 900))).providers
    assert [finding.code for finding in section.findings] == ["OUTPUT_OVERCOUNT"]


def test_a_resent_message_is_counted_once():
    counted = []

    def count(text):
        counted.append(text)
        return 1

    messages = [{"role": "user", "content": f"turn {number}"} for number in range(30)]
    for turn in range(1, 31):
        request = read_request(made_up("openai_chat", ask={"messages": messages[:turn]}))
        assert prompt_size(Contents(request.body), count).tokens == turn
    assert len(counted) == 30


def test_conversations_too_long_to_remember_by_message_are_not_counted_again(monkeypatch):
    monkeypatch.setattr(prompts, "_pieces", prompts._Memory(100))
    counted = []

    def tokens(messages):
        return prompt_size(Contents(to_json({"messages": messages})), count).tokens

    def count(text):
        counted.append(text)
        return len(text)

    conversations = [[f"message {number} of {name}" for number in range(400)] for name in "abcd"]
    for messages in conversations:
        assert tokens(messages) == sum(map(len, messages))
    counted.clear()
    for messages in conversations:
        edited = [*messages[3:200], "shortened", *messages[201:], "a new turn"]
        assert tokens(edited) == sum(map(len, edited))
    assert len(counted) < 4 * 400 / 4


def test_the_receipt_splits_what_was_spent():
    usage = {"prompt_tokens": 2000, "completion_tokens": 101, "completion_tokens_details": {"reasoning_tokens": 100}}
    recounted = grade("openai_chat", model="gpt-5", prompt=PROMPT, usage=usage)
    bounded = grade("gemini_generate")
    receipt = receipt_of(recounted, bounded)
    totals = receipt.totals
    assert (totals.recounted_usd, totals.bounded_usd) == (Decimal("0.00251"), bounded.cost_usd)
    assert totals.unchecked_by_reason == {"reasoning": Decimal("0.001")}
    assert checked_line(totals).endswith("$0.001 unchecked: $0.001 for hidden reasoning")
    assert "$0.001 for hidden reasoning" in receipt.providers[0].row("latency_token_accounting").reason


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(1, 10**5), st.integers(1, 10**4), st.integers(0, 10**6), st.sampled_from(["", "{", "{}"]))
def test_losses_and_the_split_stay_within_what_was_spent(billed_input, billed_output, charge, text):
    usage = {"prompt_tokens": billed_input, "completion_tokens": billed_output, "cost": charge / 10**7}
    call = grade("openrouter_chat", usage=usage, text=text, schema={"type": "object"}, counted_input=10)
    totals = receipt_of(call).totals
    assert totals.money_loss_usd + totals.possible_loss_usd <= totals.spent_usd
    assert totals.recounted_usd + totals.bounded_usd + sum(totals.unchecked_by_reason.values()) == totals.spent_usd


def o200k(text):
    return grader()._tokenizers.get("o200k_base")(text)


def test_a_large_enum_is_no_overcount():
    values = [f"item_{number}" for number in range(400)]
    billed = 40 + o200k(" | ".join(f'"{value}"' for value in values))
    assert booked(grade("openai_chat", model="gpt-4o", tool={"enum": values}, usage=(billed, 1))) == []


def test_a_fine_tune_has_the_tokenizer_of_its_base_model():
    prompt, model = "नमस्ते दुनिया " * 500, "ft:gpt-4.1-2025-04-14:acme::x1"
    found = [booked(grade("openai_chat", model=model, prompt=prompt, usage=(n * o200k(prompt), 1))) for n in (1, 2)]
    assert found == [[], [("INPUT_OVERCOUNT", "delta")]]


@pytest.mark.parametrize("text", ["1 2 3 4 5 6 7 8 9\n" * 100, str(list(range(10)) * 90)])
def test_the_bound_holds_for_digits_between_spaces(text):
    assert most_tokens(text) >= o200k(text)


def test_a_callers_own_signature_field_hides_nothing():
    call = grade("openai_chat", model="gpt-4o", ask={"metadata": {"signature": "Best, Ann"}}, usage=(9000, 1))
    assert booked(call) == [("INPUT_OVERCOUNT", "delta")]


@pytest.mark.parametrize(
    ("given", "billed", "found"),
    [
        ([[54321] * 1000], 1000, []),
        ([[54321] * 1000], 2000, [("INPUT_OVERCOUNT", "delta")]),
        ([{"image": "https://example.com/a.png"}], 9000, []),
    ],
)
def test_an_embeddings_token_ids_are_counted_and_its_media_is_not(given, billed, found):
    model = {"model": "text-embedding-3-small"}
    said = model | {"data": [{"embedding": [0.1]}], "usage": {"prompt_tokens": billed, "total_tokens": billed}}
    sent = wire.exchange("openai_chat", said, model | {"input": given}, url="https://api.openai.com/v1/embeddings")
    sent.route = "embeddings"
    assert booked(grader().grade(sent)) == found
