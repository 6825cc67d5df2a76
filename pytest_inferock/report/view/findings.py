"""The findings, proven losses first, each with the calls behind it."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC
from decimal import Decimal
from pathlib import Path

from msgspec.structs import replace

from pytest_inferock.core.money import PRICING_UNKNOWN, ZERO, usd, usd_column
from pytest_inferock.core.names import Provider
from pytest_inferock.core.text import count, duration
from pytest_inferock.ledger.losses import MOST_LOSSES, Loss, rank
from pytest_inferock.ledger.model import Finding, Receipt
from pytest_inferock.providers.registry import TITLES
from pytest_inferock.records.signal import Signal
from pytest_inferock.report import wording
from pytest_inferock.report.explanations import arithmetic, explain
from pytest_inferock.report.view.figures import REFUNDABLE, Tone

# Of a finding that lost no money.
_EXAMPLES_LISTED = 5

_Write = Callable[[Decimal], str]


@dataclass(frozen=True)
class CallLine:
    # The test or file that made it, or else its id.
    place: str
    time: str
    # Its provider, model and place, then the provider's id and our own.
    about: str
    ids: list[tuple[str, str]]
    evidence: str
    arithmetic: str
    amount: str


@dataclass(frozen=True)
class FindingView:
    number: int
    code: str
    surface: str
    title: str
    # Such as "money loss" and "$1.20". The amount is empty where nothing is counted.
    measure: str
    amount: str
    tone: Tone
    # Which providers, and how many calls of each.
    scope: str
    what: str
    # Pairs of a question and its answer, ending with the next step.
    answers: list[tuple[str, str]]
    # What the next step says to run.
    command: str | None
    count: int
    calls: list[CallLine]
    # What `calls` leaves out, if anything.
    unlisted: str

    def beyond(self, shown: int) -> str:
        """For a renderer with room for only the first few calls."""
        if shown >= self.count:
            return ""
        where = "receipt.html" if len(self.calls) == self.count else "calls.jsonl"
        return f"And {self.count - shown:,} more, in {where}."


def findings(receipt: Receipt, losses: list[Loss] | None, source: str, home: Path | None = None) -> list[FindingView]:
    """One finding covers every provider and run. Without `losses`, only the receipt's own examples are listed."""
    alike: defaultdict[tuple[str, ...], list[tuple[Provider, Finding]]] = defaultdict(list)
    for section in receipt.providers:
        for found in section.findings:
            alike[_kind(found)].append((section.provider, found))
    ranked = sorted(
        ((_sum(found for _, found in parts), parts) for parts in alike.values()),
        key=lambda pair: (-pair[0].money_loss_usd, -pair[0].time_loss_ms, -pair[0].possible_loss_usd),
    )
    write = usd_column(whole.money_loss_usd or whole.possible_loss_usd for whole, _ in ranked)
    views = []
    for number, (whole, parts) in enumerate(ranked, 1):
        words, listed = explain(whole), _listed(whole, parts, losses)
        measure, amount, tone = _measure(whole, write)
        write_call = usd_column(s.money_loss_usd or s.possible_loss_usd for s in (x.example.signal for x in listed))
        claim, command = claim_step(source, home, simulated=bool(receipt.label)) if whole.money_loss_usd else ("", None)
        views.append(
            FindingView(
                number=number,
                code=whole.code,
                surface=whole.surface,
                title=words.title,
                measure=measure,
                amount=amount,
                tone=tone,
                scope=_scope(parts),
                what=words.what,
                answers=[
                    ("How much", _how_much(whole, words.counted, receipt.totals.money_loss_usd)),
                    ("Whose fault", words.fault),
                    ("Next step", f"{words.next_step} {claim}".strip()),
                ],
                command=command,
                count=whole.count,
                calls=[_line(loss, write_call) for loss in listed],
                unlisted=_unlisted(whole, listed),
            )
        )
    return views


def claim_step(source: str, home: Path | None, *, simulated: bool) -> tuple[str, str | None]:
    """What to do about a money loss, and the command that does it."""
    if simulated:
        return "In a real run, you could also draft a claim for the money.", None
    return "To ask for the money back, draft a claim:", wording.in_home(home, f"inferock claim {source}")


def calls_intro(losses: list[Loss] | None) -> str:
    every = f"every call that lost money, up to the {MOST_LOSSES} largest"
    listed = (
        f"These are the largest few of each finding. receipt.html lists {every}."
        if losses is None
        else f"This lists {every}, and up to {_EXAMPLES_LISTED} examples of each other finding."
    )
    return f"{listed} A token is the unit that providers bill in, and /M means per million tokens."


def _kind(found: Finding | Signal) -> tuple[str, ...]:
    return found.code, found.surface, found.booking, found.grade, found.liability


def _sum(parts: Iterable[Finding]) -> Finding:
    first, *rest = parts
    added = ("count", "money_loss_usd", "provider_recognized_usd", "possible_loss_usd", "time_loss_ms")
    return replace(first, **{name: sum(getattr(part, name) for part in (first, *rest)) for name in added})


def _measure(found: Finding | Signal, write: _Write) -> tuple[str, str, Tone]:
    if found.money_loss_usd:
        return "money loss", write(found.money_loss_usd), "bad"
    if found.time_loss_ms:
        return "time loss", duration(found.time_loss_ms), "caution"
    if found.possible_loss_usd:
        return "possible loss", write(found.possible_loss_usd), "caution"
    return PRICING_UNKNOWN if found.grade == "pricing_unknown" else "no amount", "", "plain"


def _scope(parts: list[tuple[Provider, Finding]]) -> str:
    def of(provider: Provider) -> str:
        own = _sum(found for name, found in parts if name == provider)
        share = f" ({usd(own.money_loss_usd)})" if own.money_loss_usd and len(providers) > 1 else ""
        return f"{TITLES[provider]}, {count(own.count, 'call')}{share}"

    providers = dict.fromkeys(provider for provider, _ in parts)
    return " · ".join(map(of, providers))


def _how_much(found: Finding, counted: str, money_loss_usd: Decimal) -> str:
    said = [counted]
    if 0 < found.money_loss_usd < money_loss_usd:
        share = found.money_loss_usd / money_loss_usd
        percent = "Under 1%" if share < Decimal("0.01") else "Over 99%" if share > Decimal("0.99") else f"{share:.0%}"
        said.insert(0, f"{percent} of the money loss.")
    if recognized := found.provider_recognized_usd:
        said.append(f"{'All of it' if recognized == found.money_loss_usd else usd(recognized)} is {REFUNDABLE}.")
    if found.time_loss_ms and found.count > 1:
        said.append("Waits that overlap count once in the total.")
    return " ".join(said)


def _listed(whole: Finding, parts: list[tuple[Provider, Finding]], losses: list[Loss] | None) -> list[Loss]:
    examples = sorted((Loss(provider, example) for provider, found in parts for example in found.examples), key=rank)
    if not whole.money_loss_usd:
        return examples[:_EXAMPLES_LISTED]
    real = [loss for loss in examples if not loss.example.mocked] or examples
    if losses is None:
        return real[:MOST_LOSSES]
    # A finding whose calls are all too small for the list still shows its largest.
    return [loss for loss in losses if _kind(loss.example.signal) == _kind(whole)] or real[:1]


def _unlisted(whole: Finding, listed: list[Loss]) -> str:
    if not (calls := whole.count - len(listed)):
        return ""
    lost = whole.money_loss_usd - sum((x.example.signal.money_loss_usd or ZERO for x in listed), ZERO)
    amount = f", which lost {usd(lost)}" if lost > 0 else ""
    return f"Not listed: {count(calls, 'more call')}{amount}. The report's calls.jsonl has every call."


def _line(loss: Loss, write: _Write) -> CallLine:
    example = loss.example
    ids = (("Provider's id", example.request_id), ("Call id", example.call_id))
    return CallLine(
        place=wording.place(example),
        time=f"{example.started_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC" if example.started_at else "Time unknown",
        about=" · ".join(filter(None, (TITLES[loss.provider], example.model, example.where))),
        ids=[(name, value) for name, value in ids if value],
        evidence=example.signal.evidence,
        arithmetic=arithmetic(example.signal),
        amount="mocked" if example.mocked else _measure(example.signal, write)[1] or "–",
    )
