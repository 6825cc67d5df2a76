"""The providers' current fields and names, and rows that cannot be read."""

import json
from datetime import timedelta
from decimal import Decimal

import pytest
from openai.types.admin.organization import UsageCompletionsResponse, UsageCostsResponse

from pytest_inferock.core.errors import InputError
from tests.support import exports
from tests.support.exports import NOON, priced_call

DAY = timedelta(days=1)


def doubled(_token_class, usd):
    return usd * 2


def verdicts(result):
    return {str(line.day)[5:]: line.verdict for line in result.lines}


def call_to(provider, model, **fields):
    return priced_call(provider, requested_model=model, served_model=model, **fields)


def openai_page(*results):
    bucket = {"object": "bucket", "start_time": 1797292800, "end_time": 1797379200, "results": results}
    return json.dumps({"object": "page", "has_more": False, "data": [bucket]})


def test_openais_current_fields(workspace):
    workspace.record([priced_call("openai", 30_000, 200_000, 4_000, cache_write=8_000)])

    def cost(item, token_type, usd, quantity, unit="tokens"):
        fields = {"line_item": item, "token_type": token_type, "quantity": quantity, "quantity_unit": unit}
        return {"object": "organization.costs.result", "amount": {"value": usd, "currency": "usd"}, **fields}

    costs = openai_page(
        cost("gpt-6-luna, input_tokens", "input", "0.0300000000000000000000000000000000", 30.0, "1000_tokens"),
        cost("gpt-6-luna-2026-09-22, cached input", None, 0.02, 200_000.0),
        cost("gpt-6-luna, writes", "input_cache_write_30m", 0.01, 8_000),
        cost("gpt-6-luna, writes", "input_cache_write_12h", "0E-6176", 0),
        cost("gpt-6-luna, output_tokens", "output", 0.02, 4_000),
        cost("scale tier | gpt-6-luna, input", "input", 100, 5),
        cost("gpt-6-luna, total", "total", 7, 5),
    )
    counts = {"input_tokens": 238_000, "input_cached_tokens": 200_000, "output_tokens": 4_000, "num_model_requests": 1}
    counts |= {"input_cache_write_30m_tokens": 8_000, "input_cache_write_12h_tokens": 0}
    usage = openai_page({"object": "organization.usage.completions.result", "model": "gpt-6-luna", **counts})
    assert not any(row.model_extra for row in UsageCostsResponse.model_validate_json(costs).data[0].results)
    assert not UsageCompletionsResponse.model_validate_json(usage).data[0].results[0].model_extra

    assert workspace.reconcile(usage).totals.lines == {"matched": 1}
    lines = {line.model: (line.verdict, line.billed_usd) for line in workspace.reconcile(costs).lines}
    assert lines == {"gpt-6-luna": ("matched", Decimal("0.08")), "other charges": ("unseen", 107)}


@pytest.mark.parametrize(
    ("provider", "writers"),
    [
        ("openrouter", [exports.openrouter_activity_csv]),
        ("anthropic", [exports.anthropic_usage_csv, exports.anthropic_costs_by_model_csv]),
    ],
)
def test_dashboard_csvs_prove_an_overcharge(workspace, provider, writers):
    calls = workspace.record([priced_call(provider)])
    totals = workspace.reconcile(*(write(calls, doubled) for write in writers), same_filters=True).totals
    assert (totals.billed_usd, totals.overcharged_usd) == (Decimal("0.10"), Decimal("0.05"))


@pytest.mark.parametrize("day", ["date__day", "created_at__day"])
def test_openrouters_dashboard_totals_are_matched_by_title_and_accuse_nobody(workspace, day):
    workspace.record([call_to("openrouter", "anthropic/claude-haiku-4.5", started_at=NOON + DAY * n) for n in (0, 1)])
    header = f"{day},model,total_usage,request_count,tokens_prompt,tokens_completion\n"
    rows = "2026-12-15,Claude Haiku 4.5,0.0500,1,30000,4000\n2026-12-16,Claude Haiku 4.5,0.1000,1,30000,4000\n"
    assert verdicts(workspace.reconcile(header + rows)) == {"12-15": "matched", "12-16": "unproven"}


def test_openrouters_cached_tokens_may_exceed_the_prompts(workspace):
    page = json.loads(exports.openrouter_activity_json(workspace.record([priced_call("openrouter")])))
    page["data"][0]["cached_tokens"] = 10**6
    assert workspace.reconcile(json.dumps(page)).totals.lines == {"matched": 1}


# Google's own names, from published invoice lines.
SKUS = {
    "GenerateContent image input token count for Gemini 2.0 Flash": ("gemini-2-flash", "input"),
    "Generate_content cached text input token count for gemini 3 flash": ("gemini-3-flash", "cache_read"),
    "Generate_content text output token count for gemini 3 flash batch": ("gemini-3-flash (batch)", "output"),
    "Generate content output token count gemini 2.5 flash short input text": ("gemini-2.5-flash", "output"),
    "Generate content output token count gemini 2.5 flash lite short output text non-thinking": (
        "gemini-2.5-flash-lite",
        "output",
    ),
    "Generate_content_cached_input_token_count_gemini_3_pro_short_image": ("gemini-3-pro", "cache_read"),
    "Generate_content image output token count for Gemini 3 Pro Image": ("gemini-3-pro-image", "output"),
    "Generate content input token count gemini 3.1 flash lite preview image": ("gemini-3.1-flash-lite", "input"),
    "Generate content input token count gemini 3.7 flash image flex caching": ("gemini-3.7-flash", "cache_read"),
    "Generate_content audio output token count for Gemini 3.1 flash tts": ("gemini-3.1-flash-tts", "output"),
    "EmbedContent input token count for gemini-embedding-2 text": ("gemini-embedding-2", "input"),
    # Made up: a word that is not known must not be billed as the plain model.
    "Generate content input token count gemini 3.8 flash text turbo": ("gemini-3.8-flash-turbo", "input"),
}


def test_geminis_sku_names(workspace):
    rows = [
        {
            "Date": (NOON - DAY * n).date(),
            "SKU description": sku,
            "Usage amount": 9,
            "Usage unit": "count",
            "Subtotal": 0,
        }
        for n, sku in enumerate(SKUS)
    ]
    lines = sorted(workspace.reconcile(exports.as_csv(rows)).lines, key=lambda line: line.day, reverse=True)
    assert [(line.model, line.classes[0].token_class) for line in lines] == list(SKUS.values())


@pytest.mark.parametrize(
    ("model", "sku", "verdict"),
    [
        ("gemini-3.1-pro-preview", "gemini 3 pro", "unproven"),
        ("gemini-3.7-flash", "gemini 3.7 flash", "unproven"),
        ("gemini-3.1-flash-lite", "gemini 3.1 flash lite preview", "overcharged"),
    ],
)
def test_a_sku_of_several_models_is_matched_but_accuses_nobody(workspace, model, sku, verdict):
    calls = workspace.record([call_to("gemini", model)])
    for cost, expected in ((exports.honest, "matched"), (doubled, verdict)):
        export = exports.cloud_billing_csv(calls, cost).replace(model.replace("-", " "), sku)
        assert workspace.reconcile(export, usd=True).totals.lines == {expected: 1}


def test_anthropics_partial_data_and_split_pages_prove_nothing(workspace):
    calls = workspace.record([priced_call("anthropic"), priced_call("anthropic", started_at=NOON + DAY)])
    usage, costs = exports.anthropic_analytics_usage(calls), exports.anthropic_analytics_costs(calls, doubled)

    early = usage.replace("2027-01-01T00", "2026-12-16T22")
    assert verdicts(workspace.reconcile(early, costs, same_filters=True)) == {
        "12-15": "overcharged",
        "12-16": "unproven",
    }
    first_page = usage.replace('"has_more": false', '"has_more": true')
    assert workspace.reconcile(first_page, costs, same_filters=True).totals.lines == {"unproven": 2}
    assert workspace.reconcile(first_page + '{"data": []}', costs, same_filters=True).totals.lines == {"overcharged": 2}


@pytest.fixture
def three_days(workspace):
    return lambda provider: workspace.record([priced_call(provider, started_at=NOON + DAY * n) for n in range(3)])


@pytest.mark.parametrize(
    ("row", "why", "proven"),
    [
        ("1797292800,,,,-$%1,usd,,,credit", ": amount_value '-$%1' is not a number", ["12-16", "12-17"]),
        ("1797292800,,,,-1,5,usd,,,credit", ": 10 cells under 9 columns", ["12-16", "12-17"]),
        ('1797292800,,,,"-1,usd,,,credit', ": ',' expected after", ["12-16", "12-17"]),
        ("1797292800,,,,,,,,credit", " has no figures", ["12-16", "12-17"]),
        ('1797292800,,,,n/a,usd,9,tokens,"o3, input"', ": amount_value 'n/a' is not an amount", ["12-16", "12-17"]),
        ('1797292800,,,,,usd,9,tokens,"o3, input"', ": amount_value '' is not an amount", ["12-16", "12-17"]),
        ("1797292800,,,,#N/A,usd,,,", " has no figures", ["12-16", "12-17"]),
        ("someday,,,,-1,usd,,,credit", ": start_time 'someday' is not a whole date", []),
        ("1797292800,1799292800,,,-1,usd,,,credit", " runs from 2026-12-15", []),
    ],
)
def test_an_odd_row_is_named_and_its_day_proves_nothing(workspace, three_days, row, why, proven):
    header, rest = exports.openai_costs_csv(three_days("openai"), doubled).split("\n", 1)
    result = workspace.reconcile(f"{header}\n{row}\n{rest}")
    assert verdicts(result) == {d: "overcharged" if d in proven else "unproven" for d in ("12-15", "12-16", "12-17")}
    assert result.totals.overcharged_usd == len(proven) * Decimal("0.05")
    assert any(note.startswith(f"Set aside: export-1, line 2{why}") for note in result.notes)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("date__day,model,total_usage,request_count", "2026-12-{},m,{},5"),
        ("date,model,usage,requests", "2026-12-{},m,{},5"),
        ("generation_id,cost_total,tokens_prompt", "gen-{},{},5"),
        ("usage_date_utc,model,cost_usd,list_price_usd", "2026-12-{},m,{},5"),
        ("usage_date_utc,model,input_no_cache_usd,output_usd,total_usd", "2026-12-{},m,{},0,1.50"),
        ("Date,SKU description,Subtotal ($),Usage amount", "2026-12-{},Input token count gemini 9,{},5"),
    ],
)
def test_an_amount_that_is_not_available_is_named_in_every_format(workspace, header, row):
    result = workspace.reconcile("\n".join([header, row.format(15, "n/a"), row.format(16, "1.50")]))
    assert result.totals.billed_usd == Decimal("1.5")
    assert any("line 2" in note and "'n/a' is not an amount" in note for note in result.notes)


def test_a_file_that_was_cut_short_may_lack_a_credit_for_any_day(workspace, three_days):
    export = exports.openai_costs_csv(three_days("openai"), doubled) + "1797292800,,,,,,,,cred"
    result = workspace.reconcile(export)
    assert result.totals.lines == {"unproven": 3}
    assert "export-1: set aside 1 row, so no claim is made for any of its days." in result.notes


@pytest.mark.parametrize("apart", [False, True])
def test_a_dropped_usage_row_does_not_make_its_cost_an_overcharge(workspace, three_days, apart):
    calls = three_days("anthropic")
    page = json.loads(exports.anthropic_analytics_usage(calls))
    page["data"].insert(0, page["data"][0] | {"usage": page["data"][0]["usage"] | {"output_tokens": "many"}})
    files = [json.dumps(page), exports.anthropic_analytics_costs([*calls, priced_call("anthropic")])]
    if apart:
        workspace.reconcile(files.pop(0))
    result = workspace.reconcile(*files, same_filters=True)
    assert verdicts(result) == {"12-15": "unproven", "12-16": "matched", "12-17": "matched"}
    assert "set aside" in next(line.reason for line in result.lines if line.verdict == "unproven")


@pytest.mark.parametrize(("is_named", "overcharged"), [(True, "0.15"), (False, "0.10")])
def test_an_odd_generation_leaves_its_call_or_else_its_day_unproven(workspace, three_days, is_named, overcharged):
    calls = three_days("openrouter") + workspace.record([priced_call("openrouter")])
    odd = f"{calls[0].response_id * is_named},2026-12-15 20:00:00,refund,,0,1,1,0,openai/gpt-6-luna\n"
    assert workspace.reconcile(exports.openrouter_csv(calls, doubled) + odd).totals.overcharged_usd == Decimal(
        overcharged
    )


def test_many_odd_rows_are_counted_and_a_file_of_mostly_odd_rows_is_refused(workspace):
    def export(good):
        rows = [f"2026-12-15,m{n},{'1.50' if n < good else '?'}\n" for n in range(60)]
        return "usage_date_utc,model,cost_usd\n" + "".join(rows)

    assert "Set aside: 10 more in export-0." in workspace.reconcile(export(30)).notes
    with pytest.raises(InputError, match=r"line 31: cost_usd '\?' is not a number.*31 of 60"):
        workspace.reconcile(export(29))
