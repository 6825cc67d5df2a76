"""When an amount proves something, and when it only looks as if it did."""

import json
import os
import tempfile
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from pytest_inferock.core.home import Home
from pytest_inferock.core.settings import Settings
from pytest_inferock.grading.charge import with_charge
from pytest_inferock.reconcile.compare import reconcile
from pytest_inferock.records.call import Charge, LineItem, Price, Timing, Usage
from pytest_inferock.records.signal import signal
from pytest_inferock.store.store import Store
from tests.support.calls import failed_call, store_run
from tests.support.exports import (
    MODELS,
    NOON,
    anthropic_costs_csv,
    anthropic_costs_json,
    anthropic_usage_csv,
    anthropic_usage_json,
    cloud_billing_csv,
    openai_costs_csv,
    openai_costs_json,
    openai_usage_csv,
    openrouter_activity_json,
    openrouter_csv,
    priced_call,
)

MIDNIGHT = datetime(2026, 12, 16, tzinfo=UTC)


def dear_output(token_class, usd):
    return usd * 3 if token_class == "output" else usd


def assert_no_claim(workspace, result, why):
    assert result.totals.overcharged_usd == 0
    assert any(why in line.reason for line in result.lines), [line.reason for line in result.lines]
    assert workspace.receipt().totals.money_loss_usd == 0


def test_classes_that_differ_are_shown_although_the_totals_match(workspace):
    workspace.record([priced_call("openai", 1_000, 19_000)])
    (line,) = workspace.reconcile(openai_usage_csv([priced_call("openai", 20_000)])).lines
    assert (line.verdict, line.overcharge_usd) == ("differs", 0)
    shown = [(row.token_class, row.billed_tokens, row.recorded_tokens, row.differs) for row in line.classes]
    assert shown == [("input", 20_000, 1_000, True), ("cache_read", 0, 19_000, True), ("output", 4_000, 4_000, False)]


def test_cached_tokens_billed_as_uncached_are_an_overcharge_on_the_calls_that_had_them(workspace):
    plain, cached = workspace.record([priced_call("openai"), priced_call("openai", 1_000, 19_000)])
    result = workspace.reconcile(openai_costs_csv([plain, priced_call("openai", 20_000)]))
    assert result.totals.overcharged_usd == Decimal("0.0171")
    stored = workspace.calls()
    assert stored[plain.id].signals == ()
    assert [(s.code, s.money_loss_usd) for s in stored[cached.id].signals] == [
        ("CACHE_RATE_ANOMALY", Decimal("0.0171"))
    ]


def test_extra_output_is_proven_only_by_the_count_of_requests(workspace):
    workspace.record([priced_call("openai")])
    billed = [priced_call("openai", output=5_001)]
    assert_no_claim(workspace, workspace.reconcile(openai_costs_csv(billed)), "more than was recorded")
    assert workspace.reconcile(openai_costs_csv(billed), openai_usage_csv(billed)).totals.overcharged_usd == Decimal(
        "0.005005"
    )


def test_as_many_requests_with_other_tokens_are_someone_elses(workspace):
    workspace.record([priced_call("openai")])
    billed = [priced_call("openai", 31_000, output=9_000)]
    assert_no_claim(
        workspace, workspace.reconcile(openai_costs_csv(billed), openai_usage_csv(billed)), "more than was recorded"
    )


@pytest.mark.parametrize("order", [1, -1])
def test_usage_and_costs_may_be_imported_apart(workspace, order):
    calls = workspace.record([priced_call("anthropic")])
    first, second = [anthropic_usage_json(calls), anthropic_costs_csv(calls, dear_output)][::order]
    assert workspace.reconcile(first).totals.overcharged_usd == 0
    result = workspace.reconcile(second)
    assert result.totals.overcharged_usd == Decimal("0.04")
    assert "earlier import" in result.notes[-1]


def test_pages_count_once_whether_in_one_file_or_several(workspace):
    calls = workspace.record([priced_call("openai", started_at=NOON + timedelta(days=n)) for n in range(2)])
    one, two = (openai_costs_json([call], dear_output) for call in calls)
    one = one.replace('"has_more": false', '"has_more": true')
    for texts in ([one, two], [one + two], [f"[{one},{two},{two}]"], [one, one + two]):
        assert workspace.reconcile(*texts).totals.overcharged_usd == Decimal("0.08")
    assert "has_more" in workspace.reconcile(one).notes[0]


def hourly(calls, hours):
    page = json.loads(anthropic_usage_json(calls))
    results = page["data"][0]["results"]
    start = MIDNIGHT - timedelta(days=1)
    page["data"] = [
        {
            "starting_at": (start + timedelta(hours=hour)).isoformat(),
            "ending_at": (start + timedelta(hours=hour + 1)).isoformat(),
            "results": results if hour == NOON.hour else [],
        }
        for hour in hours
    ]
    return json.dumps(page)


def test_a_day_that_is_covered_only_in_part_proves_nothing_until_the_other_pages_come(workspace):
    calls = workspace.record([priced_call("anthropic")])
    costs = anthropic_costs_json(calls, dear_output)
    assert_no_claim(workspace, workspace.reconcile(hourly(calls, range(12, 24)), costs), "only part of that day")
    whole = workspace.reconcile(hourly(calls, range(12)), hourly(calls, range(12, 24)), costs)
    assert whole.totals.overcharged_usd == Decimal("0.04")


def test_usage_saved_before_the_day_ended_cannot_vouch_for_later_costs(workspace):
    calls = workspace.record([priced_call("anthropic")])
    usage, costs = workspace.save(anthropic_usage_csv(calls), anthropic_costs_csv([*calls, priced_call("anthropic")]))
    os.utime(usage, (0, NOON.timestamp() + 600))
    assert_no_claim(workspace, workspace.compare([usage, costs]), "saved before that day ended")


def test_organization_wide_costs_beside_one_keys_usage_are_no_overcharge(workspace):
    calls = workspace.record([priced_call("anthropic"), priced_call("anthropic")])
    usage = anthropic_usage_json(calls)
    for others in ([priced_call("anthropic", 7_001, output=913)], [priced_call("anthropic", 300, output=9)], calls[:1]):
        result = workspace.reconcile(usage, anthropic_costs_json(calls + others))
        assert_no_claim(workspace, result, "--same-filters")
        assert workspace.receipt().totals.spent_usd == Decimal("0.1")


def test_a_markup_that_no_traffic_could_cause_needs_no_word_on_filters(workspace):
    calls = workspace.record([priced_call("anthropic"), priced_call("anthropic", 1_001, output=77)])
    costs = anthropic_costs_json(calls, lambda _, usd: usd * Decimal("1.5"))
    assert workspace.reconcile(anthropic_usage_json(calls), costs).totals.overcharged_usd == Decimal("0.025693")


def test_a_claim_on_the_users_word_is_withdrawn_once_the_total_shows_other_traffic(workspace):
    calls = workspace.record([priced_call("anthropic", cache_read=10_000)])
    before, everyones = workspace.calls(), [*calls, priced_call("anthropic")]
    costs = anthropic_costs_json(everyones)
    vouched = workspace.reconcile(anthropic_usage_json(calls), costs, same_filters=True)
    assert vouched.totals.overcharged_usd == workspace.receipt().totals.money_loss_usd == Decimal("0.05")
    assert_no_claim(workspace, workspace.reconcile(anthropic_usage_json(everyones), costs), "more than was recorded")
    assert workspace.calls() == before


def test_an_export_needs_only_the_columns_that_are_compared(workspace):
    routed, _ = workspace.record([priced_call("openrouter", response_id="gen-abc"), priced_call("openai")])
    result = workspace.reconcile("generation_id,cost_total\ngen-abc,0.070000\ngen-other,1.00\n")
    assert (result.totals.overcharged_usd, result.totals.unseen_usd) == (Decimal("0.02"), 1)
    assert (result.lines[0].day, result.lines[0].model) == (NOON.date(), routed.model)
    by_model = workspace.reconcile("start_time,amount_value,line_item\n1797292800,0.050000,gpt-6-luna\n")
    assert by_model.totals.lines == {"matched": 1}


@pytest.mark.parametrize("difference", ["key", "model", "class"])
def test_usage_filtered_to_our_key_cannot_vouch_for_everyones_costs(workspace, difference):
    calls = workspace.record([priced_call("anthropic")])
    other = priced_call("anthropic", cache_read=900_000 if difference == "class" else 0)
    costs = anthropic_costs_csv([*calls, other])
    if difference == "key":
        costs = anthropic_costs_csv(calls) + anthropic_costs_csv([other]).replace(",ci,", ",prod,")
    elif difference == "model":
        costs = anthropic_costs_csv([*calls, other, priced_call("anthropic", served_model="Claude Opus 5.5")])
    assert_no_claim(workspace, workspace.reconcile(anthropic_usage_csv(calls), costs), "same filters")


def test_cost_exports_pasted_together_prove_nothing_twice(workspace):
    calls = workspace.record([priced_call("anthropic"), priced_call("anthropic")])
    usage, costs = anthropic_usage_csv(calls), anthropic_costs_csv(calls)
    assert workspace.reconcile(usage, costs + costs).totals.lines == {"matched": 1}
    assert_no_claim(workspace, workspace.reconcile(usage, anthropic_costs_csv(calls[:1]) + costs), "pasted together")


def test_a_call_at_midnight_proves_nothing_on_either_day(workspace):
    late = priced_call("anthropic", started_at=MIDNIGHT - timedelta(minutes=3), timing=Timing(200_000))
    calls = workspace.record([late, priced_call("anthropic", started_at=NOON + timedelta(days=1))])
    moved = [replace(late, started_at=MIDNIGHT), calls[1]]
    for usage in (calls, moved):
        result = workspace.reconcile(anthropic_usage_json(usage), anthropic_costs_json(moved))
        assert_no_claim(workspace, result, "near midnight")
        assert result.totals.unseen_usd == 0


@pytest.mark.parametrize(("moment", "day"), [("2026-12-16T07:30Z", "2026-12-15"), ("2026-07-16T07:30Z", "2026-07-16")])
def test_cloud_billing_days_are_pacific_and_follow_daylight_saving(workspace, moment, day):
    calls = workspace.record([priced_call("gemini", started_at=datetime.fromisoformat(moment))])
    (line,) = workspace.reconcile(cloud_billing_csv(calls)).lines
    assert (str(line.day), line.verdict) == (day, "matched")


def test_a_price_that_changes_during_the_billing_day_proves_nothing(workspace):
    eve = datetime(2027, 1, 1, 3, tzinfo=UTC)
    calls = workspace.record([priced_call("gemini", started_at=eve, served_model="gemini-3.8-flash")])
    assert_no_claim(workspace, workspace.reconcile(cloud_billing_csv(calls, dear_output)), "price changed")


def test_another_currency_is_never_compared_with_dollars(workspace):
    calls = workspace.record([priced_call("gemini"), priced_call("openai")])
    yen = cloud_billing_csv(calls[:1], lambda _, usd: usd * 150).replace("($)", "(¥)")
    euro = openai_costs_csv(calls[1:], dear_output).replace(",usd,", ",eur,")
    result = workspace.reconcile(yen, euro)
    assert_no_claim(workspace, result, "not in US dollars")
    assert (result.totals.billed_usd, result.totals.proven_calls) == (0, 0)


def test_googles_dollar_sign_may_be_another_dollar(workspace):
    calls = workspace.record([priced_call("gemini")])
    australian = cloud_billing_csv(calls, lambda _, usd: usd * Decimal("1.52"))
    assert_no_claim(workspace, workspace.reconcile(australian), "pass --usd")
    assert workspace.reconcile(australian, usd=True).totals.overcharged_usd == Decimal("0.026")


def test_a_refunded_or_discounted_day_raises_no_claim_and_proves_no_charge(workspace):
    calls = workspace.record([priced_call("gemini"), priced_call("openai")])
    google = cloud_billing_csv(calls[:1], dear_output).replace("count,0.00", "count,-0.01")
    openai = openai_costs_csv(calls[1:], dear_output)
    times = ",".join(openai.splitlines()[1].split(",")[:4])
    result = workspace.reconcile(google, f"{openai}{times},-0.04,usd,,,refund\n")
    assert_no_claim(workspace, result, "credits or discounts of $0.02")
    assert result.lines[0].credited_usd == Decimal("0.04")
    assert (result.totals.credits_usd, result.totals.proven_calls) == (Decimal("0.06"), 0)


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"price": None, "cost_usd": None}, "pricing unknown"),
        ({"doubt": "the region's rate is not known"}, "region's rate"),
    ],
)
def test_a_call_of_unsure_price_blocks_its_day(workspace, fields, why):
    workspace.record([priced_call("openai"), priced_call("openai", **fields)])
    assert_no_claim(workspace, workspace.reconcile(openai_costs_csv([priced_call("openai")] * 2, dear_output)), why)


def test_a_call_that_may_have_been_billed_leaves_only_the_rates_to_check_but_a_rejected_one_does_not(workspace):
    calls = workspace.record([priced_call("openai")])
    workspace.record([failed_call(started_at=NOON)])
    export = openai_costs_csv(calls, dear_output)
    (line,) = workspace.reconcile(export).lines
    assert (line.overcharge_usd, line.rates) == (Decimal("0.04"), None)
    workspace.record([failed_call(started_at=NOON, outcome="pending", cost_usd=None, failure=None, status=None)])
    (line,) = workspace.reconcile(export).lines
    assert (line.overcharge_usd, line.rates.most_usd) == (Decimal("0.04"), Decimal("0.05"))


def test_a_total_that_names_no_model_can_match_but_never_accuse(workspace):
    calls = workspace.record([priced_call("openai"), priced_call("openai", served_model="gpt-5.4-mini")])
    total = "start_time,amount_value,line_item\n1797292800,{},\n".format
    assert workspace.reconcile(total("0.100000")).totals.lines == {"matched": 1}
    assert_no_claim(workspace, workspace.reconcile(total("0.150000"), openai_usage_csv(calls)), "not grouped by model")


def test_batch_work_fees_and_other_services_stay_out_of_a_models_total(workspace):
    call = priced_call("openai")
    price = replace(call.price, items=(*call.price.items, LineItem("web_search", 1, Decimal(10_000))))
    workspace.record([replace(call, price=price, cost_usd=price.expected_usd)])
    export = openai_costs_csv([call], dear_output)
    times = ",".join(export.splitlines()[1].split(",")[:4])
    export += f'{times},0.010000,usd,1,,web search tool calls\n{times},7.00,usd,9,tokens,"batch | gpt-6-luna, input"\n'
    verdicts = {line.model: line.verdict for line in workspace.reconcile(export).lines}
    assert verdicts == {"gpt-6-luna": "overcharged", "other charges": "matched", "gpt-6-luna (batch)": "unseen"}
    assert workspace.receipt().totals.spent_usd == Decimal("0.1")

    vertex = cloud_billing_csv([priced_call("gemini")]).replace("Gemini API", "Vertex AI")
    result = workspace.reconcile(vertex)
    assert result.lines == []
    assert "left out 2 rows" in result.notes[-1]


@pytest.mark.parametrize(
    ("served", "sku"),
    [
        ("gemini-3.1-flash-lite", "gemini 3.1 flash lite preview text"),
        ("gemini-3-flash-preview", "for gemini 3 flash"),
        ("gemini-2.5-flash", "Gemini 2.5 Flash."),
        ("gemini-2.5-pro", "Gemini 2.5 Pro short output text"),
        ("gemini-2.0-flash-001", "for_Gemini_2.0_Flash"),
    ],
)
def test_skus_name_their_models(workspace, served, sku):
    workspace.record([priced_call("gemini", 0, served_model=served)])
    export = f"Date,SKU description,Usage amount,Subtotal ($)\n2026-12-15,Output token count {sku},4000,0.02"
    assert workspace.reconcile(export).totals.lines == {"matched": 1}


@pytest.mark.parametrize(
    ("served", "shown", "verdicts"),
    [
        ("claude-3-5-haiku-20241022", "Claude Haiku 3.5", {"matched": 1}),
        ("claude-3-5-sonnet-20241022", "Claude 3.5 Sonnet 2024-10-22", {"matched": 1}),
        ("claude-sonnet-4-0", "Claude Sonnet 4", {"matched": 1}),
        ("claude-sonnet-5-5", "Claude Sonnet 5", {"unseen": 1, "unbilled": 1}),
    ],
)
def test_display_names_name_their_models(workspace, served, shown, verdicts):
    workspace.record([priced_call("anthropic", served_model=served)])
    export = anthropic_costs_csv([priced_call("anthropic", served_model=shown)])
    assert workspace.reconcile(export).totals.lines == verdicts


def test_rounding_up_is_no_overcharge_and_too_coarse_to_remove_exposure(workspace):
    calls = workspace.record([priced_call("anthropic", 5_100, 2_000, 1_020)])
    result = workspace.reconcile(anthropic_usage_csv(calls), anthropic_costs_csv(calls))
    assert (result.totals.billed_usd, result.totals.expected_usd) == (Decimal("0.02"), Decimal("0.0104"))
    assert_no_claim(workspace, result, "too coarse")
    assert workspace.receipt().totals.exposure_usd == Decimal("0.0018")


def test_a_rounded_export_does_not_displace_an_exact_one(workspace):
    calls = workspace.record([priced_call("anthropic", 31_234, output=4_321)])
    usage = anthropic_usage_csv(calls)
    exact, rounded = anthropic_costs_json(calls, dear_output), anthropic_costs_csv(calls, dear_output)
    for texts in ([exact], [rounded], [rounded, exact]):
        workspace.reconcile(usage, *texts)
        assert workspace.receipt().totals.money_loss_usd == Decimal("0.04321")


def test_a_difference_inside_three_percent_is_shown_and_is_no_claim(workspace):
    calls = workspace.record([priced_call("openai")])
    assert_no_claim(
        workspace, workspace.reconcile(openai_costs_csv(calls, lambda _, usd: usd * Decimal("1.03"))), "within 3%"
    )
    assert workspace.receipt().totals.spent_usd == Decimal("0.0515")


def test_a_charge_for_a_call_that_should_be_free_is_provider_recognized(workspace):
    paid, listed = priced_call("anthropic", 9_000_000), priced_call("anthropic", 1_234, output=0)
    free = Price(source="a documented rule", items=(), free_rule="Refusals are free")
    refusal = (signal("REFUSAL_BILLED", "floor", "Refused."),)
    workspace.record(
        [paid, priced_call("anthropic", 1_234, output=0, price=free, cost_usd=Decimal(0), signals=refusal)]
    )
    usage = anthropic_usage_json([paid, listed])
    assert workspace.reconcile(usage, anthropic_costs_json([paid])).totals.lines == {"matched": 1}
    assert workspace.reconcile(usage, anthropic_costs_json([paid, listed])).totals.overcharged_usd == Decimal(
        "0.001234"
    )
    totals = workspace.receipt().totals
    assert totals.money_loss_usd == totals.provider_recognized_usd == Decimal("0.001234")
    assert "Refusals are free." in (workspace.folder / "report" / "claim-anthropic.md").read_text()


def test_an_id_proves_an_overcharge_among_other_traffic_against_the_replys_own_cost(workspace):
    calls = workspace.record([priced_call("openrouter", doubt="hosts set their own prices")])
    export = openrouter_csv([*calls, priced_call("openrouter")], dear_output)
    for _ in range(2):
        totals = workspace.reconcile(export, openrouter_activity_json(calls)).totals
        assert (totals.overcharged_usd, totals.unseen_usd) == (Decimal("0.04"), Decimal("0.09"))
        assert totals.billed_usd == Decimal("0.18")
        assert workspace.receipt().totals.money_loss_usd == Decimal("0.04")


def test_a_host_that_charged_under_its_ceiling_is_held_to_what_it_said(workspace):
    calls = workspace.record([priced_call("openrouter", charge=Charge(Decimal("0.025")), cost_usd=Decimal("0.025"))])
    assert workspace.reconcile(openrouter_csv(calls, lambda _, usd: usd / 2)).totals.lines == {"matched": 1}
    assert workspace.reconcile(openrouter_csv(calls)).totals.overcharged_usd == Decimal("0.025")


def test_an_export_that_corrects_a_replys_overcharge_clears_it(workspace):
    call = priced_call("openrouter")
    workspace.record([with_charge(call, Charge(Decimal("0.09")))])
    assert workspace.reconcile(openrouter_csv([call], dear_output)).totals.overcharged_usd == Decimal("0.04")
    assert workspace.reconcile(openrouter_csv([call])).totals.lines == {"matched": 1}
    assert workspace.receipt().totals.money_loss_usd == 0


def test_an_id_gives_a_call_of_unknown_usage_its_cost_and_no_claim(workspace):
    call = priced_call("openrouter")
    workspace.record([replace(call, usage=None, price=None, charge=None, cost_usd=None, outcome="abandoned")])
    assert_no_claim(workspace, workspace.reconcile(openrouter_csv([call])), "no usage")
    assert workspace.calls()[call.id].cost_usd == Decimal("0.05")


def test_openrouters_charge_for_a_failed_generation_breaks_its_own_rule(workspace):
    call = priced_call("openrouter")
    free = Price(source="a documented rule", items=(), free_rule="Errors are free")
    workspace.record([replace(call, price=free, charge=None, cost_usd=Decimal(0), usage=Usage(30_000, 0, 0, 4_000))])
    assert workspace.reconcile(openrouter_csv([call])).totals.overcharged_usd == Decimal("0.05")
    assert workspace.receipt().totals.provider_recognized_usd == Decimal("0.05")


def test_an_estimate_of_what_your_own_upstream_key_paid_is_no_claim(workspace):
    calls = workspace.record([priced_call("openrouter")])
    export = openrouter_csv(calls).replace("0.050000,,0,", "0.002500,,0.07,")
    assert_no_claim(workspace, workspace.reconcile(export), "own upstream key")
    assert MODELS["openrouter"] == workspace.reconcile(export).lines[0].model


_calls = st.lists(
    st.tuples(*[st.integers(1_000, 90_000), st.integers(0, 90_000), st.integers(100, 9_000)]), min_size=1, max_size=8
)


def _reconciled(counts, *writers, cost):
    calls = [priced_call("anthropic", *count) for count in counts]
    with tempfile.TemporaryDirectory() as folder:
        home, paths = Home(Path(folder, "home")), [Path(folder, str(n)) for n in range(len(writers))]
        for path, write in zip(paths, writers, strict=True):
            path.write_text(write(calls, cost), encoding="utf-8")
        with Store(home) as store:
            selection = store_run(store, calls)
            return reconcile(paths, home, Settings()).result.totals, list(selection.calls())


@settings(max_examples=40)
@given(_calls)
def test_rounding_to_the_cent_never_becomes_a_difference(counts):
    totals, calls = _reconciled(counts, anthropic_usage_csv, anthropic_costs_csv, cost=lambda _, usd: usd)
    assert totals.lines == {"matched": 1}
    assert all(call.cost_usd == call.price.expected_usd and not call.signals for call in calls)


@settings(max_examples=60)
@given(_calls, st.sampled_from(["input", "cache_read", "output"]), st.decimals("0.1", "9", places=1))
def test_the_shares_add_up_to_the_bill_and_the_losses_to_the_claim(counts, dear, factor):
    def cost(token_class, usd):
        return usd * factor if token_class == dear else usd

    totals, calls = _reconciled(counts, anthropic_usage_json, anthropic_costs_json, cost=cost)
    assert sum(call.cost_usd for call in calls) == totals.billed_usd
    assert sum(found.money_loss_usd for call in calls for found in call.signals) == totals.overcharged_usd
