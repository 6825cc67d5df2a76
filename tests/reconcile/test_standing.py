"""What credits and later exports do to an overcharge, and to the letters that ask for it."""

import csv
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from pytest_inferock.core.home import Home
from pytest_inferock.grading.charge import with_charge
from pytest_inferock.reconcile.losses import write_claims
from pytest_inferock.reconcile.model import Line, Reconciliation, Totals, stored_reconciliations
from pytest_inferock.reconcile.results import stored_letter
from pytest_inferock.reconcile.standing import apply_credits
from pytest_inferock.reconcile.summary import headline
from pytest_inferock.records.call import Charge
from pytest_inferock.store.store import Store
from tests.support.cli import inferock
from tests.support.costs import run
from tests.support.exports import NOON, openai_costs_csv, openrouter_activity_json, openrouter_csv, priced_call

D = Decimal
ITEM = "gpt-5.4-mini, cached input"
# It costs $0.075 a million. Priority doubles that, and a region adds a tenth.
DEAREST = D("0.075") * 2 * D("1.1")
EXCESS = 600 - 800 * DEAREST
BANNER = "> **REPLACED. Do not send"


def row(usd, millions=0, item=ITEM, day=15, key=""):
    return f'2026-12-{day},{D(usd):.4f},"{item}",{millions * 10**6 or ""},{key}'


def export(*rows):
    return "\n".join(["start_time,amount_value,line_item,quantity,api_key_id", *rows])


OVER = row(600, 800)


def claim(workspace, folder="claim"):
    """The letters' total, once the CSVs are seen to agree with it."""
    with Store(Home()) as store:
        letters = write_claims(store.select(store.runs()), workspace.folder / folder, store, with_exports=True)
    total = sum(each.usd for each in letters.claims)
    assert listed(workspace.folder / folder) == total
    return total


def listed(folder):
    texts = (path.read_text(encoding="utf-8-sig") for path in folder.glob("*.csv"))
    return sum(D(each["claimed_usd"]) for text in texts for each in csv.DictReader(text.splitlines()))


def letter(workspace, folder):
    return (workspace.folder / folder / "claim-openai.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("credit", "taken"),
    [
        (row(-540, day=17), EXCESS),
        (row(-100), 100),
        (row("-0.01", item="Promotional credit"), D("0.01")),
        (row(-100, item=f"Refund of {ITEM}", day=20), 100),
        (row(-540, day=14), 0),
        (row(1, 10, "gpt-6-luna, input") + "\n" + row(-1, item="gpt-6-luna, input", day=17), 0),
    ],
)
def test_a_credit_is_taken_off_what_it_may_refund(workspace, credit, taken):
    result = workspace.reconcile(export(OVER, credit))
    assert result.totals.overcharged_usd == listed(workspace.folder / "report") == claim(workspace) == EXCESS - taken
    assert (f"after ${taken:.2f} already credited" in headline(result)) == bool(taken)
    if taken == EXCESS:
        assert list(workspace.folder.glob("*/claim-*")) == []
        with Store(Home()) as store:
            assert stored_letter(store, result, "openai") is None
    elif taken:
        assert f"Credits already given: less ${taken:.2f}" in letter(workspace, "report")


@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_refund_in_later_exports_counts_once_and_marks_the_letters(workspace, is_recorded):
    calls = workspace.record([priced_call("openai")] * is_recorded)
    workspace.reconcile(openai_costs_csv(calls, lambda _, usd: usd * 2) if calls else export(OVER), report="first")
    excess = D("0.05") if calls else EXCESS
    assert claim(workspace, "early") == excess

    refund = row("-0.02", item="Credit", day=28)
    workspace.reconcile(export(refund))
    workspace.reconcile(export(refund, row(1, 20, day=29)))

    assert claim(workspace) == excess - D("0.02")
    assert letter(workspace, "first").startswith(BANNER)
    assert letter(workspace, "early").startswith(BANNER)


def test_a_receipt_does_not_ask_for_money_that_came_back(workspace):
    # Each call should cost $0.05, and was billed $0.10.
    over = openai_costs_csv(workspace.record([priced_call("openai"), priced_call("openai")]), lambda _, usd: usd * 2)
    first = workspace.reconcile(over)
    workspace.reconcile(export(row("-0.07", item="Credit", day=20)))
    workspace.reconcile(over)
    totals = workspace.receipt().totals
    assert (totals.spent_usd, totals.money_loss_usd, claim(workspace)) == (D("0.13"), D("0.03"), D("0.03"))
    inferock("claim", "--reconciliation", first.id, "--report", workspace.folder / "standing")
    assert listed(workspace.folder / "standing") == D("0.03")

    workspace.reconcile(export(row("-0.03", item="Credit", day=21)))

    said = inferock("receipt", "--report", workspace.folder / "receipt").stdout
    assert "spent $0.10 · money loss $0.00" in said
    assert "has since credited $0.05" in said
    assert "inferock claim" not in said
    assert inferock("verify", workspace.folder / "receipt").returncode == 0


def test_a_credit_that_moves_to_a_nearer_overcharge_leaves_the_earlier_calls(workspace):
    early, late = workspace.record([priced_call("openai"), priced_call("openai", started_at=NOON.replace(day=18))])
    workspace.reconcile(export(row("-0.05", item="Credit", day=20)))
    for call in (early, late):
        workspace.reconcile(openai_costs_csv([call], lambda _, usd: usd * 2))
    assert [workspace.calls()[call.id].cost_usd for call in (early, late)] == [D("0.10"), D("0.05")]


@settings(max_examples=50, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(1, 4), st.sampled_from("ab"), st.integers(-9, 9)), unique_by=lambda each: each[:2])
)
def test_credits_are_never_used_twice_nor_left_unused(entries):
    fixed = {"provider": "openai", "zone": "UTC", "reason": "", "billed_requests": None, "recorded_calls": 0}
    lines = [
        Line(
            **fixed,
            day=NOON.date().replace(day=day),
            model=model,
            verdict="overcharged" if usd > 0 else "unproven",
            billed_usd=D(10),
            expected_usd=None,
            overcharge_usd=D(max(usd, 0)),
            credit_usd=D(max(-usd, 0)),
        )
        for day, model, usd in entries
    ]
    result = Reconciliation(id="r", reconciled_at=NOON, files=[], totals=Totals(), lines=lines, notes=[])
    owed = {"a": 0, "b": 0}
    for _, model, usd in sorted(entries):
        owed[model] = max(owed[model] + usd, 0)
    for _ in range(2):
        apply_credits([result])
        assert result.totals.overcharged_usd == sum(owed.values())


@pytest.mark.parametrize(
    ("earlier_key", "later", "left", "is_marked"),
    [
        # Corrected; corrected beside a row that cannot be read; and the same bill with a small credit.
        ("", [row(60, 800)], 0, True),
        ("", [row(60, 800), row(1, 1, "o3, input").replace("1.0000", "?"), row(1, 20, day=16)], 0, True),
        ("", [OVER, row("-0.01", item="Promotional credit")], EXCESS - D("0.01"), True),
        # It proves nothing, or it is some other traffic.
        ("", [row(600)], EXCESS, False),
        ("", [row("0.75", 10)], EXCESS, False),
        ("", [row(600, 8000)], EXCESS, False),
        ("a", [row(60, 800, key="b")], EXCESS, False),
        ("a", [row(600, 8000, key="a")], 0, True),
        # Two overcharges add up only if they cannot overlap.
        ("a", [row(300, 400, key="b")], EXCESS * D("1.5"), False),
        ("", [row(300, 400)], EXCESS, False),
        ("", [row(1200, 1600)], EXCESS * 2, True),
    ],
)
def test_only_a_correction_or_a_larger_overcharge_replaces_one(workspace, earlier_key, later, left, is_marked):
    workspace.reconcile(export(row(600, 800, key=earlier_key)), report="first")
    claim(workspace, "early")
    workspace.reconcile(export(*later))
    assert claim(workspace) == left
    assert [letter(workspace, folder).startswith(BANNER) for folder in ("first", "early")] == [is_marked] * 2


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("usd", "left"), [(50, D("0.05")), (600, 600 - 100 * 5)])
def test_our_keys_proof_and_a_larger_export_are_never_both_claimed(workspace, order, usd, left):
    calls = workspace.record([priced_call("openai")])
    # The recorded call paid $5 a million for output, which explains that rate in any export.
    everyones = export(row(10, 100, "gpt-6-luna, input"), row(usd, 100, "gpt-6-luna, output"))
    for text in [openai_costs_csv(calls, lambda _, usd: usd * 2), everyones][::order]:
        workspace.reconcile(text)
    assert claim(workspace) == left


def test_fetches_of_two_keys_add_up(workspace):
    workspace.reconcile(export(OVER), key_ids=["a"])
    workspace.reconcile(export(row(601, 800)), key_ids=["b"])
    assert claim(workspace) == 2 * EXCESS + 1


def test_an_export_of_the_days_other_generations_replaces_nothing(workspace):
    for call in workspace.record([priced_call("openrouter"), priced_call("openrouter")]):
        workspace.reconcile(openrouter_csv([call], lambda _, usd: usd * 2))
    with Store(Home()) as store:
        assert [result.replaced_by for result in stored_reconciliations(store)] == [[], []]
    assert claim(workspace) == 2 * D("0.05")


def openrouter_credit(usd):
    call = priced_call("openrouter", started_at=NOON.replace(day=20))
    return openrouter_activity_json([call], lambda name, _: -D(usd) * (name == "input"))


def standing(workspace, result):
    """What the CSV of a reconciliation's claim adds up to."""
    run("claim", "--reconciliation", result.id, "--report", workspace.folder / result.id)
    return listed(workspace.folder / result.id)


@pytest.mark.parametrize("as_listed", [{"started_at": NOON.replace(day=16)}, {"served_model": "openai/luna-6"}])
def test_a_credit_finds_a_generation_that_the_export_dates_or_names_otherwise(workspace, as_listed):
    (call,) = workspace.record([priced_call("openrouter")])
    first = workspace.reconcile(openrouter_csv([replace(call, **as_listed)], lambda _, usd: usd * 2))
    workspace.reconcile(openrouter_credit("0.02"))
    assert workspace.receipt().totals.money_loss_usd == claim(workspace) == standing(workspace, first) == D("0.03")
    assert "Left out" not in run("claim", "--report", workspace.folder / "run").out


def test_two_exports_of_one_day_each_claim_only_their_own_generations(workspace):
    calls = workspace.record([priced_call("openrouter"), priced_call("openrouter")])
    results = [workspace.reconcile(openrouter_csv([call], lambda _, usd: usd * 2)) for call in calls]
    workspace.reconcile(openrouter_credit("0.02"))
    left = [workspace.calls()[call.id].cost_usd - D("0.05") for call in calls]
    assert [standing(workspace, result) for result in results] == left
    assert sorted(left) == [D("0.03"), D("0.05")]


def test_records_from_before_a_credit_do_not_bring_the_money_back(workspace):
    calls = workspace.record([with_charge(priced_call("openrouter"), Charge(D("0.10")))])
    workspace.reconcile(openrouter_csv(calls, lambda _, usd: usd * 2))
    folders = [workspace.folder / f"after-{credits}" for credits in range(3)]
    for folder, credit in zip(folders, ("0", "0.01", "0.02"), strict=True):
        workspace.reconcile(openrouter_credit(credit))
        run("receipt", "--report", folder)
    assert "spent $0.08 · money loss $0.03" in run("receipt", *folders).out

    run("claim", folders[0], "--report", workspace.folder / "old")
    (item,) = csv.DictReader((workspace.folder / "old" / "claim-openrouter.csv").read_text("utf-8-sig").splitlines())
    assert (D(item["claimed_usd"]), D(item["billed_usd"])) == (D("0.03"), D("0.10"))

    # The same call, in a run that was recorded later.
    workspace.record([replace(calls[0], id="0")], "watch")
    assert workspace.receipt().totals.money_loss_usd == claim(workspace) == D("0.03")


@pytest.mark.parametrize("first_export", [openrouter_csv, openrouter_activity_json])
@pytest.mark.parametrize(
    ("credit", "factor", "left"),
    # Each call should cost $0.05, and was billed $0.10. Then one of the three is listed again.
    [("0.15", 2, "0"), ("0.06", 2, "0.09"), ("0.06", 1, "0.04"), ("0.06", 3, "0.14"), ("0", 1, "0.10")],
)
def test_an_export_of_some_generations_replaces_only_those(workspace, first_export, credit, factor, left):
    calls = workspace.record([priced_call("openrouter") for _ in range(3)])
    whole = first_export(calls, lambda _, usd: usd * 2)
    first = workspace.reconcile(whole, report="first")
    workspace.reconcile(openrouter_credit(credit))
    one = openrouter_csv(calls[:1], lambda _, usd: usd * factor)

    for text in (one, one, one + "\n"):
        later = workspace.reconcile(text)
        assert workspace.receipt().totals.money_loss_usd == claim(workspace) == D(left)
        assert standing(workspace, first) + standing(workspace, later) == D(left)
    assert (workspace.folder / "first" / "claim-openrouter.md").read_text("utf-8").startswith(BANNER)
    if credit == "0":
        assert "| $0.20 | $0.10 | $0.10 |" in (workspace.folder / first.id / "claim-openrouter.md").read_text("utf-8")

    workspace.reconcile(whole)
    assert claim(workspace) == standing(workspace, first) == D("0.15") - D(credit)


def test_generations_that_are_corrected_one_by_one_leave_nothing(workspace):
    calls = workspace.record([priced_call("openrouter") for _ in range(2)])
    first = workspace.reconcile(openrouter_csv(calls, lambda _, usd: usd * 2))
    for call, left in zip(calls, (D("0.05"), 0), strict=True):
        workspace.reconcile(openrouter_csv([call]))
        assert claim(workspace) == standing(workspace, first) == left
