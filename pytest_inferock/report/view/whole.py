"""The whole receipt. Its fields are in the order in which every renderer shows them."""

import shlex
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from pytest_inferock.core.money import usd
from pytest_inferock.core.text import count
from pytest_inferock.ledger.losses import Loss
from pytest_inferock.ledger.model import Receipt
from pytest_inferock.ledger.tally import dearest_first
from pytest_inferock.report import wording
from pytest_inferock.report.view import figures, findings, grid, providers, spending


class Heading(NamedTuple):
    title: str
    intro: str = ""


class Notice(NamedTuple):
    title: str
    lines: list[str]


@dataclass(frozen=True)
class View:
    title: str
    subject: str
    status: str
    # "SIMULATED", or nothing.
    label: str | None
    # Pairs of a name and a fact: which run, and when.
    facts: list[tuple[str, str]]
    headline: str
    figures: list[figures.Figure]
    small_print: list[str]
    findings: list[findings.FindingView]
    notices: list[Notice]
    savings: list[spending.Saving]
    # By test, then by each label.
    spend: list[spending.SpendTable]
    # A sentence, and the command that it leads to.
    more_costs: tuple[str, str] | None
    grid: grid.Grid
    providers: list[providers.ProviderView]
    # Only the pages have room for these.
    further_spend: list[spending.SpendTable]
    notes: list[str]
    credit: str
    headings: dict[str, Heading]


def view_of(
    receipt: Receipt,
    losses: list[Loss] | None = None,
    folder: Path | None = None,
    rows: int = spending.ROWS_SHOWN,
    home: Path | None = None,
) -> View:
    """`folder` and `home` are for its commands. A file is given neither, since it is read on other machines."""
    totals, source = receipt.totals, _source(receipt, folder)
    of_a_suite = any(run.suite for run in receipt.runs)
    tests = [("test", [] if of_a_suite else receipt.tasks), *receipt.labels.items()]
    models = dearest_first(model for section in receipt.providers for model in section.models)
    further = [("task", receipt.tasks) if of_a_suite else ("model", models)]
    costs_command = wording.in_home(home, f"inferock costs {source} --by model")
    more_costs = "To split the spend by model, test or label:", costs_command
    return View(
        title=wording.title(receipt),
        subject=wording.subject(receipt),
        status=wording.status(receipt),
        label=receipt.label,
        facts=_facts(receipt),
        headline=wording.headline(totals),
        figures=figures.four_figures(receipt),
        small_print=figures.small_print(totals),
        findings=findings.findings(receipt, losses, source, home),
        notices=_notices(receipt),
        savings=spending.savings(receipt),
        spend=[spending.spend_table(by, found, totals, rows) for by, found in tests if found],
        more_costs=more_costs if totals.spent_usd and not of_a_suite else None,
        grid=grid.grid(receipt),
        providers=providers.providers(receipt),
        further_spend=[spending.spend_table(by, found, totals, rows) for by, found in further if found],
        notes=[
            f"In all: {count(totals.calls, 'call')} · {totals.tokens.input:,} billed tokens in, "
            f"{totals.tokens.output:,} out · {count(totals.signals, 'signal')}",
            *receipt.notes,
        ],
        credit=f"Graded by The Inferock Standard, {receipt.standard}.",
        headings={
            "findings": Heading("Findings", _verdict(receipt)),
            "savings": Heading(f"Avoidable spend: {usd(totals.avoidable_usd)}", spending.AVOIDABLE_INTRO),
            "grid": Heading("What was checked", grid.INTRO),
            "closed": Heading("Not openable, and why"),
            "providers": Heading("Providers"),
            "calls": Heading("The calls behind the findings", findings.calls_intro(losses)),
            "notes": Heading("Notes (SIMULATED)" if receipt.label else "Notes"),
        },
    )


def _source(receipt: Receipt, folder: Path | None) -> str:
    """What names these calls to a command. A simulated run is in no store."""
    whole_run = len(receipt.runs) == 1 and not (receipt.since or receipt.until or receipt.label)
    if whole_run and (folder is None or folder.name == receipt.runs[0].id):
        return receipt.runs[0].id
    return shlex.quote(str(folder)) if folder else "REPORT_FOLDER"


def _verdict(receipt: Receipt) -> str:
    if receipt.totals.signals:
        return "What went wrong: money lost comes first, then time lost, then possible losses."
    if not receipt.providers:
        return "No provider call was seen, so no surface was watched."
    rows = [row for section in receipt.providers for row in section.surfaces if row.applies]
    if not (watched := sum(row.state != "not-openable" for row in rows)):
        return "Nothing could be checked, so this is no evidence that all was well."
    closed = f" {len(rows) - watched:,} more could not run." if watched < len(rows) else ""
    return f"No fault was found by the {count(watched, 'check')} that ran.{closed}"


def _notices(receipt: Receipt) -> list[Notice]:
    totals = receipt.totals
    incomplete = "This run is incomplete" if len(receipt.runs) == 1 else "These runs are not all complete"
    notices = (
        Notice(incomplete, receipt.problems),
        Notice(f"Failed calls: {totals.failed_calls:,} of {totals.calls:,}", providers.failed_lines(receipt)),
    )
    return [notice for notice in notices if notice.lines]


def _facts(receipt: Receipt) -> list[tuple[str, str]]:
    runs, moments, last = receipt.runs, receipt.timeline.moments, receipt.timeline.last_at
    facts = [("Run", runs[0].id) if len(runs) == 1 else ("Runs", f"{len(runs):,}")]
    facts += [("Date", _span(runs[0].started_at, runs[-1].started_at))] if runs else []
    facts += [(name, _span(at, at)) for name, at in (("Since", receipt.since), ("Until", receipt.until)) if at]
    # Recordings are older than their audit, and a proxy can run for weeks.
    if last and {moments[0].start.date(), last.date()} - {run.started_at.date() for run in runs}:
        facts.append(("Calls made", _span(moments[0].start, last)))
    if len(runs) == 1 and runs[0].cap_usd is not None:
        facts.append(("Spend cap", usd(runs[0].cap_usd)))
    for suite in (run.suite for run in runs if run.suite):
        facts.append(("Suite", f"{suite.version}, generator={suite.generator}"))
        if suite.agent:
            facts.append(("Agent", f"{suite.agent.name} {suite.agent.version} ({suite.agent.source})"))
    return list(dict.fromkeys(facts))


def _span(first: datetime, last: datetime) -> str:
    return " to ".join(dict.fromkeys(f"{at.astimezone(UTC):%Y-%m-%d %H:%M}" for at in (first, last))) + " UTC"
