"""Checking an export's rates when the recorded calls are few or none. The rates here are the real list prices."""

import json
from datetime import timedelta
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from pytest_inferock.core.home import Home
from pytest_inferock.core.settings import Settings, UserPrice
from pytest_inferock.grading.charge import with_charge
from pytest_inferock.pricing.loading import load_table
from pytest_inferock.pricing.rates import USER_SOURCE
from pytest_inferock.reconcile.model import stored_reconciliations
from pytest_inferock.reconcile.results import stored_letter
from pytest_inferock.reconcile.summary import coverage, headline
from pytest_inferock.records.call import Charge
from pytest_inferock.store.store import Store
from tests.support.cli import inferock
from tests.support.exports import (
    NOON,
    STATEMENTS,
    anthropic_costs_json,
    anthropic_usage_json,
    honest,
    openai_costs_csv,
    openrouter_activity_json,
    priced_call,
)

M = 10**6
D = Decimal
# Dollars per million tokens. Priority doubles them, a region adds a tenth, and long prompts double the input.
LUNA = {"input": D("0.1"), "output": D("0.5")}


def costs(*rows, model="gpt-6-luna", day=NOON):
    """Each row is a kind of token, their number and their dollars."""
    lines = (f'{day:%F},{usd:.8f},"{model}, {kind}",{tokens},tokens' for kind, tokens, usd in rows)
    return "\n".join(["start_time,amount_value,line_item,quantity,quantity_unit", *lines])


def contract(**rates):
    return Settings(prices={"gpt-6-luna": UserPrice(**{name: D(rate) for name, rate in rates.items()})})


def times(factor):
    return lambda _, usd: usd * D(factor)


def test_a_rate_that_nothing_explains_is_claimed_with_no_home_and_reaches_a_claim(workspace):
    export = costs(("input", 500 * M, 500 * LUNA["input"]), ("output", 100 * M, D(200)))
    dearest = D("0.75") * 2 * D("1.1")
    excess = 200 - 100 * dearest
    assert not Home().database.exists()

    done = inferock("reconcile", *workspace.save(export), "--report", workspace.folder / "out")

    assert (done.returncode, done.stderr) == (1, "")
    assert f"billed $250.00 · overcharged ${excess:.2f}" in done.stdout
    (line,) = json.loads((workspace.folder / "out" / "reconciliation.json").read_text())["lines"]
    assert (D(line["overcharge_usd"]), D(line["rates"]["standard_usd"])) == (excess, 50 + 50)
    arithmetic = f"$200.00 billed − 100,000,000 tokens × $1.65/M at most ($165.00) = ${excess:.2f}"
    assert arithmetic in (workspace.folder / "out" / "claim-openai.md").read_text()
    claimed = inferock("claim", "--since", "2026-12-15", "--until", "2026-12-15", "--report", workspace.folder / "c")
    assert f"OpenAI: ${excess:.2f} =" in claimed.stdout
    assert arithmetic in (workspace.folder / "c" / "claim-openai.csv").read_text()
    assert "Nothing to claim" in inferock("claim", "--since", "2026-12-16").stdout


def test_long_prompts_explain_nothing_on_a_day_too_small_to_hold_one(workspace):
    (line,) = workspace.reconcile(costs(("input", 200_000, D("0.06")))).lines
    assert line.overcharge_usd == D("0.06") - 200_000 * LUNA["input"] * 2 * D("1.1") / M


@settings(max_examples=25, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(st.integers(1, M), st.integers(1, 10**5), st.sampled_from(["0.5", "1", "2"]), st.booleans()),
        min_size=1,
        max_size=6,
    )
)
def test_no_mix_of_tiers_regions_and_lengths_is_an_overcharge(workspace, calls):
    tokens, usd = {"input": 0, "output": 0}, {"input": D(0), "output": D(0)}
    for prompt, reply, tier, in_europe in calls:
        rates = {"input": D("0.2"), "output": D("0.75")} if prompt > 272_000 else LUNA
        for kind, number in (("input", prompt), ("output", reply)):
            tokens[kind] += number
            usd[kind] += number * rates[kind] * D(tier) * (D("1.1") if in_europe else 1) / M
    (line,) = workspace.reconcile(costs(*((kind, tokens[kind], usd[kind]) for kind in tokens))).lines
    assert (line.is_checked, line.overcharge_usd) == (True, 0)


def test_an_explained_surcharge_is_shown_and_not_claimed(workspace):
    result = workspace.reconcile(costs(("input", 100 * M, D(20))) + "\n2026-12-15,5.00,web search tool calls,,")
    assert headline(result).startswith("billed $25.00 · checked $20.00 · not checked $5.00 · overcharged $0.00")
    assert "$10.00 of it is above the standard price and is not claimed" in " ".join(coverage(result))


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"model": "gpt-unlisted"}, "no known price"),
        ({"model": "gpt-4o audio"}, "rates of their own"),
        ({"model": "gpt-5.6-sol", "day": NOON.replace(day=1)}, "price changed"),
        ({"day": load_table("openai").as_of + timedelta(61)}, "over 60 days old"),
    ],
)
def test_a_doubtful_price_proves_nothing(workspace, options, why):
    result = workspace.reconcile(costs(("input", M, D(40)), **options))
    assert why in result.lines[0].reason
    assert headline(result).startswith("Nothing could be checked")


def test_a_dearer_snapshot_and_a_count_in_thousands_are_no_overcharge(workspace):
    assert workspace.reconcile(costs(("input", M, D("8.75")), model="gpt-4o-2024-05-13")).lines[0].overcharge_usd == 0
    assert "single tokens" in workspace.reconcile(costs(("input", 1_000, D("0.1")))).lines[0].reason


@pytest.mark.parametrize(
    ("rate", "billed", "excess"),
    [
        # Billed at the public price; as agreed; at a priority that happens to equal the public price; far above.
        ("0.08", "10", 10 - 100 * D("0.08")),
        ("0.08", "8", 0),
        ("0.05", "10", 0),
        ("0.08", "50", 50 - 100 * D("0.08") * 2 * 2 * D("1.1")),
        ("1", "100", 0),
    ],
)
def test_contract_prices_are_honoured(workspace, rate, billed, excess):
    agreed = contract(input=rate, output=D(rate) * 5)
    (line,) = workspace.reconcile(costs(("input", 100 * M, D(billed))), settings=agreed).lines
    assert (line.is_checked, line.overcharge_usd) == (True, excess)


ANTHROPIC_USAGE = (
    "usage_date_utc,model_version,{},usage_input_tokens_no_cache,usage_output_tokens\n2026-12-15,{},{},{},{}"
)
ANTHROPIC_COSTS = (
    "usage_date_utc,model,{0},token_type,cost_usd\n2026-12-15,{1},{2},input_no_cache,{3}\n2026-12-15,{1},{2},output,{4}"
)


@pytest.mark.parametrize(("input_usd", "excess"), [("540.00", 0), ("700.00", 700 - 100 * D("2.7") * 2 * D("1.1"))])
def test_a_flat_contract_price_leaves_the_lists_premium_for_long_prompts(workspace, input_usd, excess):
    row = ("context_window", "claude-sonnet-4-5", "200k-1M")
    agreed = Settings(prices={row[1]: UserPrice(input=D("2.7"), output=D("13.5"))})
    texts = ANTHROPIC_USAGE.format(*row, 100 * M, M), ANTHROPIC_COSTS.format(*row, input_usd, "20.25")
    (line,) = workspace.reconcile(*texts, settings=agreed, same_filters=True).lines
    assert (line.is_checked, line.overcharge_usd) == (True, excess)


@pytest.mark.parametrize(("prompt", "is_accused"), [(300_000, False), (30_000, True)])
def test_a_long_call_recorded_at_a_flat_contract_price_may_pay_the_premium(workspace, prompt, is_accused):
    call = priced_call("openai", prompt)
    call.price = replace(call.price, source=USER_SOURCE)
    export = openai_costs_csv(workspace.record([call]), times("1.5"))
    (line,) = workspace.reconcile(export, settings=contract(input="1", output="5")).lines
    assert (line.is_checked, line.is_claimed) == (True, is_accused)


@pytest.mark.parametrize("is_recorded", [False, True])
@pytest.mark.parametrize(
    ("item", "word"),
    [
        ("ultrafast | gpt-6-luna, output", "ultrafast"),
        ("priority | apac | gpt-6-luna, output", "apac"),
        ("gpt-6-luna, output, sovereign", "sovereign"),
        ("gpt-4.1, output, long context", "long"),
        ("priority | eu | gpt-6-luna, output, long context", None),
    ],
)
def test_a_row_that_names_what_has_no_price_is_not_checked(workspace, item, word, is_recorded):
    model = item.rpartition("| ")[2].partition(",")[0]
    workspace.record([priced_call("openai", 0, output=M, served_model=model)] * is_recorded)
    (line,) = workspace.reconcile(f'start_time,amount_value,line_item,quantity\n2026-12-15,40.00,"{item}",{M}').lines
    assert (line.is_checked, line.is_claimed, f"says '{word}'" in line.reason) == (not word, not word, bool(word))


@pytest.mark.parametrize(
    ("column", "value", "is_checked"),
    [
        ("inference_geo", "eu", False),
        ("speed", "fast", False),
        ("inference_geo", "us", True),
        ("speed", "standard", True),
    ],
)
def test_a_column_that_names_what_has_no_price_is_not_checked(workspace, column, value, is_checked):
    row = (column, "claude-haiku-4-5", value)
    texts = ANTHROPIC_USAGE.format(*row, M, M), ANTHROPIC_COSTS.format(*row, "6.00", "30.00")
    assert workspace.reconcile(*texts, same_filters=True).lines[0].is_claimed == is_checked


@pytest.mark.parametrize(("column", "is_same"), [("note", False), ("api_key_id", False), ("api_key", True)])
def test_costs_of_one_key_are_the_usages_only_if_it_names_that_key(workspace, column, is_same):
    usage = ANTHROPIC_USAGE.format(column, "claude-haiku-4-5", "prod", 10 * M, M)
    (line,) = workspace.reconcile(usage, ANTHROPIC_COSTS.format("api_key", "claude-haiku-4-5", "prod", 913, 377)).lines
    assert line.overcharge_usd == is_same * (913 + 377 - (10 + 5) * D("1.1"))
    assert ("--same-filters" in line.reason) != is_same


def test_googles_dollar_needs_confirming_unless_a_rate_shows_it(workspace):
    def export(input_usd):
        sku = "2026-12-15,{} token count gemini 3.1 flash lite text,1000000,{}\n".format
        return f"Date,SKU description,Usage amount,Subtotal ($)\n{sku('Input', input_usd)}{sku('Output', '6.00')}"

    excess = 6 - D("1.5") * D("1.8")
    assert "pass --usd" in workspace.reconcile(export("0.38")).lines[0].reason
    assert workspace.reconcile(export("0.38"), usd=True).totals.overcharged_usd == excess
    assert workspace.reconcile(export("0.25")).totals.overcharged_usd == excess


def skus(*rows):
    """Each row is a kind of token, their number and their dollars, in a batch of Gemini 3.8 Flash."""
    lines = (f"2026-12-15,{kind} token count gemini 3.8 flash text batch,{n},{usd}" for kind, n, usd in rows)
    return "\n".join(["Date,SKU description,Usage amount,Subtotal ($)", *lines])


@pytest.mark.parametrize(
    ("export", "excess"),
    [
        # A cache read costs $0.075 a million outside a batch, and input $0.375 in one.
        (skus(("Cached input", 100 * M, "7.50")), 0),
        (skus(("Input", 100 * M, "75.00")), 75 - D("37.5")),
        # Long prompts cost $60 a million, half of that in a batch, and a tenth more in a region.
        (costs(("input", M, 30), model="batch | gpt-5.5-pro"), 0),
        (costs(("input", M, 60), model="batch | gpt-5.5-pro"), 60 - 33),
        # Half the public price, which is more than half the contract's.
        (costs(("input", 100 * M, 5), model="batch | gpt-6-luna"), 0),
    ],
)
def test_batch_work_is_not_held_to_discounts_that_may_not_add_up(workspace, export, excess):
    (line,) = workspace.reconcile(export, settings=contract(input="0.08", output="0.4"), usd=True).lines
    assert (line.is_checked, line.overcharge_usd) == (True, excess)


def test_a_rounded_cent_does_not_show_which_dollar_it_is(workspace):
    # $37.50 and $0.0075, at 1.37 Canadian dollars each.
    (line,) = workspace.reconcile(skus(("Input", 100 * M, "51.38"), ("Output", 4_000, "0.01"))).lines
    assert (line.overcharge_usd, "pass --usd" in line.reason) == (0, True)


def test_an_adjustment_is_not_added_to_the_price_of_the_tokens(workspace):
    (line,) = workspace.reconcile(costs(("input", 100 * M, 10), ("input", 0, 90))).lines
    assert (line.billed_usd, line.is_checked, line.overcharge_usd) == (100, False, 0)


def test_one_keys_usage_beside_everyones_costs_is_no_rate(workspace):
    ours, theirs = priced_call("anthropic"), priced_call("anthropic", 70_001, output=913)
    usage = anthropic_usage_json([ours])
    assert "--same-filters" in workspace.reconcile(usage, anthropic_costs_json([ours, theirs])).lines[0].reason
    result = workspace.reconcile(usage, anthropic_costs_json([ours], times(2)), same_filters=True)
    assert result.totals.overcharged_usd == D("0.05") * (2 - D("1.1"))


def test_batch_work_that_only_the_usage_lists_apart_is_no_rate(workspace):
    call = priced_call("anthropic")
    usage = json.loads(anthropic_usage_json([call]))
    results = usage["data"][0]["results"]
    results.append({**results[0], "service_tier": "batch"})
    result = workspace.reconcile(json.dumps(usage), anthropic_costs_json([call], times("1.5")), same_filters=True)
    assert result.totals.overcharged_usd == 0


def test_one_unrecorded_call_leaves_an_overcharge_proven(workspace):
    calls = workspace.record([priced_call("anthropic", 3 * M, output=400_000)])
    billed = [*calls, priced_call("anthropic", 15, output=5)]

    result = workspace.reconcile(anthropic_usage_json(billed), anthropic_costs_json(billed, times("1.08")))

    recorded, unrecorded = D(3 + 2), D(15 + 5 * 5) / M
    excess = (recorded + unrecorded) * D("1.08") - recorded - unrecorded * D("1.1")
    assert [line.overcharge_usd for line in result.lines] == [excess]
    assert "The 1 recorded call covers over 99.9% of the tokens billed." in coverage(result)


@pytest.mark.parametrize("name", [name for name in STATEMENTS if name != "openrouter-activity"])
def test_one_unrecorded_call_changes_a_claim_by_no_more_than_its_own_cost(workspace, name):
    provider, writers = STATEMENTS[name]
    billed = [*workspace.record([priced_call(provider, 3 * M, output=400_000)]), priced_call(provider, 15, output=5)]
    totals = workspace.reconcile(*(write(billed, times("1.5")) for write in writers), usd=True).totals
    assert abs(totals.overcharged_usd - (3 + 2) * D("0.5")) < D("0.0001")


def test_openrouters_day_with_an_unrecorded_call_shows_what_only_fees_could_explain(workspace):
    billed = [*workspace.record([priced_call("openrouter", 3 * M, output=400_000)])]
    billed.append(priced_call("openrouter", 15, output=5))
    assert workspace.reconcile(openrouter_activity_json(billed)).totals.lines == {"unseen": 1}
    (line,) = workspace.reconcile(openrouter_activity_json(billed, times("1.5"))).lines
    # $7.50006 billed, less $5 for the recorded call, and 15 × $4/M + 5 × $7.5/M: ten times the long-prompt rates,
    # with the input doubled again as a long-lived cache write.
    assert (line.verdict, line.overcharge_usd) == ("unproven", 0)
    assert "it is $2.4999625 above" in line.reason
    assert line.reason.endswith("export by generation.")


def test_an_overcharge_that_replies_state_stands_beside_unrecorded_calls(workspace):
    # It should cost $3 + $2, and its own reply says $7.50.
    calls = workspace.record([with_charge(priced_call("openrouter", 3 * M, output=400_000), Charge(D("7.5")))])
    for other in (priced_call("openrouter", 15, output=5), priced_call("openrouter", 9 * M)):
        result = workspace.reconcile(openrouter_activity_json([*calls, other], times("1.5")))
        assert result.totals.overcharged_usd == workspace.receipt().totals.money_loss_usd == D("2.5")


def test_an_export_of_a_credit_alone_questions_no_bill(workspace):
    result = workspace.reconcile(costs(("input", 0, -5)))
    assert [headline(result), *coverage(result)] == ["No dollar amount was compared.", "The export lists only credits."]


def test_a_few_recorded_calls_do_not_price_the_rest(workspace):
    calls = workspace.record([priced_call("anthropic")])
    billed = [*calls, priced_call("anthropic", 90_000, output=12_000)]
    texts = anthropic_usage_json(billed), anthropic_costs_json(billed, times("1.1"))
    result = workspace.reconcile(*texts, same_filters=True)
    assert (result.totals.overcharged_usd, result.recorded_share) == (0, D("0.25"))


def standing():
    with Store(Home()) as store:
        results = stored_reconciliations(store)
        return [line.overcharge_usd for result in results for line in result.lines if line.is_claimed]


@pytest.mark.parametrize("factor", [1, 2])
def test_a_fuller_export_replaces_what_was_proven_on_the_calls(workspace, factor):
    calls = workspace.record([priced_call("openai")])
    workspace.reconcile(openai_costs_csv(calls, times(2)))
    assert workspace.receipt().totals.money_loss_usd == D("0.05")

    workspace.reconcile(openai_costs_csv([*calls, priced_call("openai", 15, output=5)], times(factor)))

    assert standing() == [D("0.05004")] * (factor - 1)
    assert workspace.receipt().totals.money_loss_usd == 0


def test_a_fuller_export_that_shows_nothing_leaves_a_proof_standing(workspace):
    calls = workspace.record([priced_call("anthropic")])
    for billed in (calls, [*calls, priced_call("anthropic", 90_000)]):
        workspace.reconcile(
            anthropic_usage_json(billed), anthropic_costs_json(billed, times("1.08")), same_filters=True
        )
    assert standing() == [workspace.receipt().totals.money_loss_usd] == [D("0.05") * D("0.08")]


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_corrected_export_marks_the_earlier_result_and_its_letter(workspace, is_recorded):
    calls = [priced_call("anthropic", started_at=NOON + timedelta(days)) for days in range(2)]
    workspace.record(calls if is_recorded else [])

    def export(billed, cost, report):
        texts = anthropic_usage_json(billed), anthropic_costs_json(billed, cost)
        return workspace.reconcile(*texts, report=report, same_filters=True)

    export(calls, times(2), "first")
    later = export(calls[:1], honest, "second")

    one_day = D("0.05") * (1 if is_recorded else 2 - D("1.1"))
    assert standing() == [one_day]
    letter = (workspace.folder / "first" / "claim-anthropic.md").read_text()
    assert letter.startswith("> **REPLACED. Do not send")
    written = json.loads((workspace.folder / "first" / "reconciliation.json").read_text())
    assert [line["replaced_by"] for line in written["lines"]] == [later.id, None]
    with Store(Home()) as store:
        assert [stored_letter(store, result, "anthropic") for result in stored_reconciliations(store)] == [None, letter]
    assert f"Anthropic: ${one_day.normalize()} =" in inferock("claim", "--since", "2026-12-01").stdout


def test_adding_a_contract_withdraws_the_letter_for_the_same_file(workspace):
    paths = workspace.save(costs(("input", M, D(1))))
    workspace.compare(paths, report="first")
    workspace.compare(paths, contract(input="1", output="5"), report="second")
    assert standing() == []
    assert "REPLACED" in (workspace.folder / "first" / "claim-openai.md").read_text()
