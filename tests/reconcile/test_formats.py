"""What must hold for every provider's export."""

import json
from datetime import timedelta
from decimal import Decimal

import pytest
from msgspec.structs import replace
from openai.types.admin.organization import UsageCompletionsResponse, UsageCostsResponse

from pytest_inferock.core.home import Home
from pytest_inferock.reconcile.model import stored_reconciliations
from pytest_inferock.store.store import Store
from tests.support import exports
from tests.support.cli import inferock
from tests.support.exports import NOON, STATEMENTS, honest, priced_call

every_format = pytest.mark.parametrize(("provider", "writers"), STATEMENTS.values(), ids=STATEMENTS)


def traffic(provider):
    """$0.05 + $0.07 on one day, and $0.14 on the next. The cache saved $0.18 and $0.63."""
    return [
        priced_call(provider),
        priced_call(provider, cache_read=200_000, started_at=NOON + timedelta(minutes=5)),
        priced_call(provider, 50_000, 700_000, started_at=NOON + timedelta(days=1)),
    ]


def no_cache_discount(token_class, usd):
    return usd * 10 if token_class == "cache_read" else usd


def texts(writers, calls, cost=honest):
    return [write(calls, cost) for write in writers]


def codes(call):
    return [signal.code for signal in call.signals]


@every_format
def test_a_faithful_export_reconciles_to_zero_and_removes_exposure(workspace, provider, writers):
    calls = workspace.record(traffic(provider))
    exposure = workspace.receipt().totals.exposure_usd
    assert exposure == (0 if provider == "openrouter" else Decimal("0.81"))

    totals = workspace.reconcile(*texts(writers, calls)).totals

    assert totals.lines == {"matched": 2}
    assert totals.billed_usd == totals.expected_usd == Decimal("0.26")
    assert totals.overcharged_usd == totals.undercharged_usd == totals.unseen_usd == 0
    assert (totals.recorded_calls, totals.proven_calls, totals.settled_exposure_usd) == (3, 3, exposure)
    after = workspace.receipt().totals
    assert (after.spent_usd, after.exposure_usd, after.money_loss_usd, after.signals) == (Decimal("0.26"), 0, 0, 0)
    assert [path.name for path in (workspace.folder / "report").iterdir()] == ["reconciliation.json"]


@every_format
def test_a_planted_overcharge_is_found_to_the_digit_and_reaches_later_receipts(workspace, provider, writers):
    calls = workspace.record(traffic(provider))

    result = workspace.reconcile(*texts(writers, calls, no_cache_discount))

    found = [line.overcharge_usd for line in result.lines if line.verdict == "overcharged"]
    assert found == [Decimal("0.18"), Decimal("0.63")]
    after = workspace.receipt().totals
    assert after.money_loss_usd == after.provider_recognized_usd == result.totals.overcharged_usd == Decimal("0.81")
    assert (after.spent_usd, after.exposure_usd) == (Decimal("1.07"), 0)
    stored = workspace.calls()
    assert codes(stored[calls[1].id]) == codes(stored[calls[2].id]) == ["CACHE_RATE_ANOMALY"]
    # Only this export does not say which class or call the excess is in.
    assert codes(stored[calls[0].id]) == (["CHARGE_MISMATCH"] if exports.openrouter_activity_json in writers else [])


@every_format
def test_unrelated_traffic_on_the_same_key_raises_no_claim(workspace, provider, writers):
    calls = workspace.record(traffic(provider))
    others = [priced_call(provider, 900_000), priced_call(provider, 100_000, started_at=NOON + timedelta(days=1))]
    before = workspace.calls()

    totals = workspace.reconcile(*texts(writers, calls + others)).totals

    assert (totals.overcharged_usd, totals.unseen_usd, totals.lines["unseen"]) == (0, Decimal("1.04"), 2)
    assert workspace.calls() == before


@every_format
def test_importing_again_or_with_an_overlap_changes_nothing(workspace, provider, writers):
    calls = workspace.record(traffic(provider))
    whole = workspace.save(*texts(writers, calls, no_cache_discount))
    first, stored = workspace.compare(whole), workspace.calls()

    assert workspace.compare(whole + whole) == first
    with Store(Home()) as store:
        assert stored_reconciliations(store) == [first]
    for part in (calls[:1], calls[:2], calls[2:]):
        overlap = workspace.save(*texts(writers, part, no_cache_discount))
        assert workspace.compare(overlap + whole).totals == first.totals
        workspace.compare(overlap)
        assert workspace.calls() == stored


@every_format
def test_a_corrected_export_withdraws_the_claim(workspace, provider, writers):
    calls = workspace.record(traffic(provider))
    workspace.reconcile(*texts(writers, calls, no_cache_discount))
    assert (workspace.folder / "report" / f"claim-{provider}.md").exists()

    assert workspace.reconcile(*texts(writers, calls)).totals.lines == {"matched": 2}

    totals = workspace.receipt().totals
    assert (totals.spent_usd, totals.money_loss_usd) == (Decimal("0.26"), 0)
    assert not (workspace.folder / "report" / f"claim-{provider}.md").exists()


@every_format
def test_an_undercharge_is_reported_and_is_no_loss(workspace, provider, writers):
    calls = workspace.record([priced_call(provider, 600_000, output=80_000)])
    totals = workspace.reconcile(*texts(writers, calls, lambda _, usd: usd / 2)).totals
    assert (totals.lines, totals.undercharged_usd) == ({"undercharged": 1}, Decimal("0.5"))
    assert (workspace.receipt().totals.spent_usd, workspace.receipt().totals.money_loss_usd) == (Decimal("0.5"), 0)


@every_format
def test_only_real_calls_count_and_each_only_once(workspace, provider, writers):
    calls = workspace.record(traffic(provider), mode="watch")
    copies = workspace.record([replace(call, id=f"copy-{call.id}", timing=None) for call in calls], mode="audit")
    unreal = workspace.record(
        [priced_call(provider, mocked=True), replace(calls[0], id="replay", mocked=True)], "watch"
    )
    unreal += workspace.record([priced_call(provider)], mode="offline")
    before = workspace.calls()

    totals = workspace.reconcile(*texts(writers, calls, no_cache_discount)).totals

    assert (totals.recorded_calls, totals.overcharged_usd) == (3, Decimal("0.81"))
    stored = workspace.calls()
    assert [stored[call.id].cost_usd for call in calls] == [stored[copy.id].cost_usd for copy in copies]
    assert all(stored[call.id] == before[call.id] for call in unreal)


def test_the_openai_samples_have_the_shapes_of_its_sdk():
    calls = traffic("openai")
    usage = UsageCompletionsResponse.model_validate_json(exports.openai_usage_json(calls)).data[0].results[0]
    cost = UsageCostsResponse.model_validate_json(exports.openai_costs_json(calls)).data[0].results[0]
    assert (usage.input_cached_tokens, cost.amount.value) == (200_000, 0.06)
    assert not usage.model_extra
    assert not cost.model_extra


def test_the_command_exits_1_and_writes_a_claim_in_which_provider_text_stays_text(workspace):
    hostile = "req_<img src=x>|[a](http://b)\x1b[2J"
    calls = workspace.record([priced_call("openai", cache_read=123_457, request_id=hostile)])
    (path,) = workspace.save(exports.openai_costs_csv(calls, no_cache_discount))
    path = path.rename(path.with_name("[red]*costs*.csv"))

    done = inferock("reconcile", path, "--report", workspace.folder / "out")

    assert (done.returncode, done.stderr) == (1, "")
    assert "overcharged $0.111\n" in done.stdout
    assert "[red]*costs*.csv: OpenAI costs (CSV), 3 rows" in done.stdout
    assert "cache read (differs)" in done.stdout
    claim = (workspace.folder / "out" / "claim-openai.md").read_text()
    assert claim.startswith("# Billing claim to OpenAI: $0.11\n")
    assert f"| {calls[0].response_id} | 2026-12-15 20:00:00 |" in claim
    assert "$0.173457 billed − $0.0623457 expected = $0.1111113" in claim
    assert "123,457 cache_read × $0.1/M + 4,000 output × $5/M (made up)" in claim
    assert r"req\_&lt;img src=x&gt;\|\[a\]" in claim
    assert "\x1b" not in claim + done.stdout
    (listed,) = map(json.loads, (workspace.folder / "out" / "overcharged.jsonl").read_text().splitlines())
    assert (listed["call_id"], listed["billed_usd"]) == (calls[0].id, "0.173457")
    printed = json.loads(inferock("reconcile", path, "--json").stdout)
    assert printed == json.loads((workspace.folder / "out" / "reconciliation.json").read_text())


def test_the_command_says_so_when_it_had_nothing_to_compare(workspace):
    done = inferock("reconcile", *workspace.save(exports.openrouter_activity_json(traffic("openrouter"))))
    assert done.returncode == 0
    assert "Nothing could be checked: it is not known whether the $0.26 billed is right." in done.stdout
    assert "overcharged" not in done.stdout
    assert "Nothing was compared" in done.stdout


def test_a_bad_file_is_refused_before_a_good_one_changes_anything(workspace):
    calls = workspace.record(traffic("openai"))
    before = workspace.calls()
    done = inferock("reconcile", *workspace.save(exports.openai_costs_csv(calls), "a,b\n1,2\n"))
    assert done.returncode == 4
    assert "has no header of a known export" in done.stderr
    assert "Traceback" not in done.stderr
    assert workspace.calls() == before


def test_a_usage_export_alone_shows_no_amount_as_zero(workspace):
    done = inferock("reconcile", *workspace.save(exports.openai_usage_csv(workspace.record(traffic("openai")))))
    assert "No dollar amount was compared" in done.stdout
    assert "overcharged $0.00" not in done.stdout
