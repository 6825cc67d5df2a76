"""The Standard's four figures, each with what it means."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from pytest_inferock.core.money import PRICING_UNKNOWN, usd
from pytest_inferock.core.settings import DEFAULT_HOURLY_RATE_USD
from pytest_inferock.core.text import count, duration
from pytest_inferock.ledger.model import Receipt, Totals
from pytest_inferock.report import wording

Tone = Literal["plain", "good", "caution", "bad"]
REFUNDABLE = "likely refundable, not yet claimed"


class Remark(NamedTuple):
    """A lead to catch the eye, and the rest of its sentence."""

    lead: str
    rest: str
    tone: Tone = "plain"

    def __str__(self) -> str:
        return f"{self.lead}: {self.rest}"


@dataclass(frozen=True)
class Figure:
    name: str
    value: str
    tone: Tone
    meaning: str
    remarks: list[Remark]


def four_figures(receipt: Receipt) -> list[Figure]:
    totals = receipt.totals
    exposure = wording.amount(totals.exposure_usd, lower_bound=totals.lower_bound)
    bill = possible_bill(totals, running=wording.is_running(receipt))
    # No price would help a call whose path is not graded.
    if any(note.code == "note.unpriced" for note in receipt.note_codes):
        how = "put it under [tool.inferock.prices] in pyproject.toml for later calls, and restart any proxy."
        bill.append(Remark(PRICING_UNKNOWN.capitalize(), how, "caution"))
    untimed = totals.calls and not totals.time_loss_ms and not any(part.latency for part in receipt.providers)
    return [
        Figure("Spent", wording.cost(totals), "plain", spent_meaning(totals.calls, totals), bill),
        Figure(
            "Money loss",
            wording.money_loss(totals),
            "bad" if totals.money_loss_usd else "plain",
            "Spend that was overbilled, or paid for a failed reply.",
            _money(totals),
        ),
        Figure(
            "Time loss",
            wording.time_loss(totals),
            "bad" if totals.time_loss_ms else "plain",
            f"{'No reply was timed. ' if untimed else ''}Waiting caused by slow replies, retries and outages.",
            _time(receipt),
        ),
        Figure(
            "Invoice-check exposure",
            exposure,
            "plain",
            "A cache discount that only an invoice can confirm. Not a loss.",
            _cache(receipt),
        ),
    ]


def small_print(totals: Totals) -> list[str]:
    lines = ["This receipt follows the rules of The Inferock Standard, whose four figures are never added together."]
    if totals.lower_bound:
        lines[0] += " Some calls have no known cost, so the amounts are lower bounds (≥)."
    if checked := wording.checked_line(totals):
        lines.append(
            f"Billed tokens were counted again (recounted) or held to a limit (bounded) where possible: {checked}."
        )
    return lines


def spent_meaning(calls: int, totals: Totals) -> str:
    said = f"The cost of {count(calls, 'call')}."
    if totals.mocked_calls:
        said += f" A mock or a cassette answered {count(totals.mocked_calls, 'call')}, at no cost."
    unknown = totals.unpriced_calls + totals.unknown_usage_calls + totals.underpriced_calls
    return f"{said} {unknown:,} had no known cost." if unknown else said


def possible_bill(totals: Totals, *, running: bool = False) -> list[Remark]:
    advice = "That includes any still in flight." if running else "Check your invoice."
    if more := totals.may_have_been_billed_usd:
        parts = f"the {usd(totals.spent_usd)} spent, plus up to {usd(more)}" if totals.spent_usd else "all of it is"
        why = f"{parts} for calls whose final cost has not arrived."
        return [Remark(f"Possible bill {usd(totals.spent_usd + more)}", f"{why} {advice}", "caution")]
    if calls := totals.unknown_usage_calls:
        why = f"{count(calls, 'call')} reported no final usage, and may have been billed."
        return [Remark("Possible bill unknown", f"{why} {advice}", "caution")]
    return []


def possible_loss(totals: Totals) -> list[Remark]:
    why = "the evidence does not show whose fault it was, so it counts as spent and not as money loss."
    return [Remark(f"Possible loss {usd(amount)}", why, "caution")] if (amount := totals.possible_loss_usd) else []


def _money(totals: Totals) -> list[Remark]:
    remarks = []
    if amount := totals.provider_recognized_usd:
        why = "the provider's own rules support it (“provider-recognized”). No credit has been agreed."
        remarks.append(Remark(f"{usd(amount)} {REFUNDABLE}", why))
    if amount := totals.recognition_gap_usd:
        remarks.append(Remark(f"{usd(amount)} with no refund promised", "no rule covers it (the “recognition gap”)."))
    return remarks + possible_loss(totals)


def _time(receipt: Receipt) -> list[Remark]:
    totals, rate = receipt.totals, receipt.assumptions.hourly_rate_usd
    if not totals.time_loss_ms:
        return []
    whose = "a default assumption" if rate == DEFAULT_HOURLY_RATE_USD else "your assumption"
    remarks = [Remark(f"About {usd(totals.time_value_usd)}", f"at {usd(rate)} an hour ({whose}), in no other figure.")]
    if covered := totals.time_recognized_ms:
        remarks.append(Remark(f"{duration(covered)} may earn a credit", "under the terms that you set (“recognized”)."))
    if gap := totals.time_gap_ms:
        remarks.append(Remark(f"{duration(gap)} with no credit promised", "no terms cover it (the “time gap”)."))
    return remarks


def _cache(receipt: Receipt) -> list[Remark]:
    if not receipt.totals.exposure_usd:
        return []
    check = "it should have saved you this much. Verify your invoice: cached tokens belong at the lower cache rate."
    if any(section.row("cache_integrity").signals for section in receipt.providers):
        return [Remark("The cache was used, with findings", check)]
    return [Remark("Good news, the cache is working", check, "good")]
