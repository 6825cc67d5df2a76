"""`inferock claim`."""

import csv
from datetime import timedelta
from decimal import Decimal

import pytest
from msgspec.structs import replace

from pytest_inferock.core.home import Home
from pytest_inferock.reconcile.claim import CALLS_SHOWN
from pytest_inferock.reconcile.losses import write_claims
from pytest_inferock.records.call import Charge
from pytest_inferock.records.overcount import overcount_signal
from pytest_inferock.records.signal import signal
from pytest_inferock.report.report import publish
from pytest_inferock.store.store import Store
from tests.support.calls import make_call
from tests.support.cli import inferock
from tests.support.costs import run
from tests.support.exports import NOON, honest, openai_costs_csv, openai_usage_csv, openrouter_csv, priced_call

BROKEN = (signal("BROKEN_OUTPUT", "floor", "The JSON does not parse."),)
# 30,000 tokens in at $1 a million, and 4,000 out at $5.
COST = Decimal(30_000 * 1 + 4_000 * 5) / 10**6


def doubled(_, usd):
    return usd * 2


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def letters_for(workspace, folder="out"):
    with Store(Home()) as store:
        return write_claims(store.select(store.runs()), workspace.folder / folder, store, with_exports=True)


def test_each_provider_gets_one_letter_that_agrees_with_the_receipt(workspace):
    recount = {"billed": 4_000, "recounted": 3_000, "tolerance": 5, "method": "o200k_base"}
    overcount = overcount_signal("OPENAI_TOKEN_RECOUNT_MISMATCH", priced_call("openai").price, **recount)
    routed = priced_call("openrouter")
    calls = [
        priced_call("openai", signals=(overcount, *BROKEN), request_id="=cmd|<b>x"),
        *(priced_call("openai", signals=BROKEN) for _ in range(CALLS_SHOWN + 1)),
        priced_call("openai", signals=BROKEN, mocked=True, request_id="req_mocked"),
        priced_call("anthropic", signals=(signal("BILLED_EMPTY", "possible", "It is empty."),)),
        routed,
    ]
    workspace.record(calls)
    workspace.reconcile(openrouter_csv([routed], doubled))
    out = workspace.folder / "out"

    done = inferock("claim", "--since", "2026-12-15", "--report", out)

    assert (done.returncode, done.stderr) == (0, "")
    by_rule, total = Decimal(1_000 * 5) / 10**6, (CALLS_SHOWN + 2) * COST
    assert f"OpenAI: ${total} = ${by_rule} under its own prices and rules + ${total - by_rule} under" in done.stdout
    assert f"Left out: ${COST} of possible loss" in done.stdout
    assert sorted(path.name for path in out.glob("*.md")) == ["claim-openai.md", "claim-openrouter.md"]
    rows = rows_of(out / "claim-openai.csv") + rows_of(out / "claim-openrouter.csv")
    totals = workspace.receipt().totals
    assert sum(Decimal(row["claimed_usd"]) for row in rows) == totals.money_loss_usd == total + COST
    supported = sum(Decimal(row["claimed_usd"]) for row in rows if row["supported_by"] == "provider's rule")
    assert supported == totals.provider_recognized_usd == by_rule + COST
    assert {row["request_id"] for row in rows} == {"'=cmd|<b>x", *(c.request_id for c in (*calls[1:-3], routed))}
    own, standard = (out / "claim-openai.md").read_text().split("## Under the Inferock Standard only")
    assert "no credit has been agreed" in own
    assert "4,000 billed − 3,000 recounted (o200k_base) = 1,000 tokens × $5/M" in own
    assert "does not parse" not in own
    assert standard.count("2026-12-15 20:00:00") == CALLS_SHOWN
    assert "<b>" not in own + standard


def test_simulated_calls_are_never_claimed_and_an_old_letter_is_removed(workspace):
    workspace.record([priced_call("openai", signals=BROKEN)], mode="offline")
    out = workspace.folder / "out"
    out.mkdir()
    (out / "claim-openai.md").write_text("# Billing claim to OpenAI: $1.00")
    (out / "claim-notes.md").write_text("Mine.")
    done = inferock("claim", "--report", out)
    assert done.stdout.startswith("Nothing to claim")
    assert "SIMULATED" in done.stdout
    assert [path.name for path in out.iterdir()] == ["claim-notes.md"]
    assert f"Replaced or removed in {out}: the earlier claim-openai.md.\n" in done.stdout


def test_a_call_that_two_runs_recorded_is_claimed_once_whatever_its_provider_is_called(workspace):
    call = priced_call("openai", signals=BROKEN)
    call.provider = "llm.example.com:8080"
    workspace.record([call], mode="watch")
    call.id = "copy"
    workspace.record([call])
    letters = letters_for(workspace)
    assert [claim.usd for claim in letters.claims] == [COST]
    assert rows_of(letters.paths[0].with_suffix(".csv"))[0]["request_id"] == call.request_id


def test_a_request_that_one_run_holds_twice_is_named_once(workspace):
    call = priced_call("openai", signals=BROKEN, fingerprint="k-1")
    nameless = priced_call("openai", signals=BROKEN, request_id=None, response_id=None, fingerprint="k-2")
    copies = [replace(call, id="b"), replace(call, id="c", response_id=None), replace(nameless, id="d")]
    workspace.record([call, nameless, *copies], mode="audit")
    letters = letters_for(workspace)
    assert [claim.usd for claim in letters.claims] == [2 * COST]
    assert len(rows_of(letters.paths[0].with_suffix(".csv"))) == 2
    assert letters.notes[0].startswith(f"Left out: ${3 * COST} on 3 calls whose request the letter already names")


def test_a_proven_double_billing_names_its_request_again(workspace):
    shared = {"request_id": "req_1", "operation_id": "op", "charge": Charge(COST)}
    first = priced_call("openrouter", signals=BROKEN, fingerprint="k-1", **shared)
    workspace.record([first, priced_call("openrouter", fingerprint="k-2", started_at=NOON + timedelta(0, 9), **shared)])
    assert [claim.usd for claim in letters_for(workspace).claims] == [2 * COST]


def test_proven_money_that_a_claim_lacks_is_named_with_the_command_that_claims_it(workspace):
    calls = workspace.record([priced_call("openai")], mode="audit")
    with Store(Home()) as store:
        publish(store.select(store.runs()), workspace.folder / "run")
    workspace.reconcile(openai_costs_csv(calls, doubled))

    of_folder, of_period = inferock("claim", workspace.folder / "run"), inferock("claim", "--since", "2026-12-01")

    for done in (of_folder, of_period):
        assert f"Left out: ${COST} of proven overcharges" in done.stdout
        assert "To claim them: inferock claim run-0\n" in done.stdout
    assert "Left out: 1 audit with calls in that period" in of_period.stdout
    assert "This claim covers no recorded call." in of_period.stdout
    named = inferock("claim", "run-0").stdout
    assert named.startswith(f"OpenAI: ${COST} =")
    assert "Left out" not in named
    twice = [inferock("claim", "run-0", "--report", workspace.folder / "out").stdout for _ in range(2)]
    assert ["the earlier claim-openai.md" in said for said in twice] == [False, True]


def test_letters_that_share_an_item_name_it_alike_and_ask_for_it_once(workspace):
    (call,) = workspace.record([priced_call("openai")])
    workspace.reconcile(openai_costs_csv([call], doubled))
    done = inferock("claim", "--since", "2026-12-01", "--report", workspace.folder / "month")
    assert "An earlier letter may hold some of the same items" in done.stdout
    for path in (workspace.folder / name / "claim-openai.md" for name in ("report", "month")):
        assert "disregard any item that we have claimed before" in path.read_text(encoding="utf-8")
        assert [(row["call_id"], row["claimed_usd"]) for row in rows_of(path.with_suffix(".csv"))] == [
            (call.id, "0.05")
        ]


def test_a_report_folder_does_not_bring_back_a_corrected_charge(workspace):
    calls = workspace.record([priced_call("openai")])
    workspace.reconcile(openai_costs_csv(calls, doubled))
    with Store(Home()) as store:
        publish(store.select(store.runs()), workspace.folder / "run")
    assert f"OpenAI: ${COST} =" in inferock("claim", workspace.folder / "run").stdout
    workspace.reconcile(openai_costs_csv(calls, honest))
    after = inferock("claim", workspace.folder / "run").stdout
    assert after.startswith("Nothing to claim")
    assert "1 call whose charge has since been corrected" in after


@pytest.mark.parametrize("recorded", [True, False])
def test_what_still_stands_of_an_export_repeats_no_other_letter(workspace, recorded):
    def on(day):
        return priced_call("openai", uncached=1_000_000, output=200_000, started_at=NOON.replace(day=day))

    def times(factor):
        return lambda _, usd: usd * factor

    def reconcile(calls, factor, report):
        exports = [openai_costs_csv(calls, times(factor)), *([] if recorded else [openai_usage_csv(calls)])]
        return workspace.reconcile(*exports, report=report)

    calls, later = [on(day) for day in (10, 11, 12)], on(20)
    if recorded:
        workspace.record([*calls, later])
    workspace.record([priced_call("anthropic", signals=BROKEN, started_at=NOON.replace(day=12))])
    first = reconcile(calls, 10, "first")
    standing = sum(line.overcharge_usd for line in first.lines if line.day.day != 11)
    # Each of these has a letter of its own: a smaller overcharge between the days that stand, and a later one.
    assert reconcile(calls[1:2], 8, "corrected").claimed_usd
    assert reconcile([later], 10, "later").claimed_usd

    banner = (workspace.folder / "first" / "claim-openai.md").read_text().partition("\n")[0]
    out = workspace.folder / "out"
    done = run(*banner.split("`")[1].split()[1:], "--report", out)

    assert done.out.startswith(f"OpenAI: ${standing:.2f} =")
    assert [path.name for path in out.glob("*.md")] == ["claim-openai.md"]
    rows = rows_of(out / "claim-openai.csv")
    assert sum(Decimal(row["claimed_usd"]) for row in rows) == standing
    if recorded:
        assert (standing, {row["request_id"] for row in rows}) == (2 * 9 * 2, {call.request_id for call in calls[::2]})
    reconcile(calls[:1], 1, "again")
    assert "REPLACED" in (out / "claim-openai.md").read_text()


def test_a_runs_claim_says_how_to_claim_an_overcharged_rate_that_it_leaves_out(workspace):
    calls = [priced_call("openai")]
    result = workspace.reconcile(openai_costs_csv(calls, lambda _, usd: usd * 10), openai_usage_csv(calls))
    workspace.record([priced_call("anthropic")])
    said = " ".join(run("claim", "--report", workspace.folder / "out").out.split())
    assert f"To claim it: inferock claim --reconciliation {result.id}" in said


def test_a_wrong_reconciliation_says_what_to_do():
    assert "has no reconciliation" in run("claim", "--reconciliation", "abc").err
    assert "chooses its own days" in run("claim", "--reconciliation", "abc", "--since", "7d").err


@pytest.mark.parametrize(
    ("loss", "read", "asked", "said"),
    [
        ("509.2589585", "$509.26", "$509.25", "rounded down to whole cents"),
        ("0.0001925", "$0.000193", "under $0.01", "too small to be worth sending"),
    ],
)
def test_a_letter_asks_for_whole_cents_and_its_list_stays_exact(workspace, loss, read, asked, said):
    workspace.record([make_call(cost_usd=Decimal(loss), signals=BROKEN)])
    done = run("claim", "--report", workspace.folder)
    letter = (workspace.folder / "claim-openai.md").read_text()
    assert letter.startswith(f"# Billing claim to OpenAI: {asked}\n")
    assert (f"credit **{asked}**" in letter) == ("We ask you to review" in letter) == asked.startswith("$")
    assert said in letter
    assert said in done.out
    assert done.out.startswith(f"OpenAI: {read} =")
    assert f"money loss {read} " in run("receipt").out
    assert [row["claimed_usd"] for row in rows_of(workspace.folder / "claim-openai.csv")] == [loss]
