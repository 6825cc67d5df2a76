"""What is asked of each provider. Every item goes to a CSV as it comes, and only the largest few stay in memory."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import ROUND_FLOOR, Decimal
from io import TextIOWrapper
from pathlib import Path
from typing import NamedTuple, TextIO
from urllib.parse import quote

from pytest_inferock.core.files import replacing
from pytest_inferock.core.money import CENT, ZERO
from pytest_inferock.core.names import Provider
from pytest_inferock.core.spreadsheet import Cell, write_csv
from pytest_inferock.reconcile.model import Line, Place
from pytest_inferock.records.call import Call

CALLS_SHOWN = 10
OVERCHARGE = "Invoice overcharges"
CREDITED = "Credits already given"
TOO_SMALL = "This claim is under a cent, which is too small to be worth sending."
_COLUMNS = (
    *("supported_by", "finding", "claimed_usd", "billed_usd", "time_utc", "invoice_day", "model", "request_id"),
    *("response_id", "call_id", "via_host", "evidence", "arithmetic", "rule"),
)


class Item(NamedTuple):
    """One finding on one call."""

    call: Call
    finding: str
    usd: Decimal
    billed_usd: Decimal
    evidence: str
    arithmetic: str
    # The provider's own rule that supports it. None where only the Standard does.
    rule: str | None


@dataclass
class Findings:
    """Items of one kind."""

    items: int = 0
    usd: Decimal = ZERO
    largest: list[Item] = field(default_factory=list)
    rules: dict[str, None] = field(default_factory=dict)

    def add(self, item: Item) -> None:
        self.items += 1
        self.usd += item.usd
        if len(self.largest) < CALLS_SHOWN or item.usd > self.largest[-1].usd:
            self.largest = sorted([*self.largest, item], key=lambda each: -each.usd)[:CALLS_SHOWN]
        if item.rule and len(self.rules) < CALLS_SHOWN:
            self.rules[item.rule] = None


@dataclass
class Claim:
    provider: Provider
    # What it covers, to follow "for".
    scope: str
    # By whether the provider's own rule supports them, and by finding.
    findings: dict[tuple[bool, str], Findings] = field(default_factory=dict)
    # Overcharged days of an export, and the calls that make them up, whose amounts are already in those days'.
    lines: list[Line] = field(default_factory=list)
    calls_of_lines: Findings = field(default_factory=Findings)
    # The days and models whose overcharges it holds, as lines or on calls.
    places: set[Place] = field(default_factory=set)
    # The exports that those days are from.
    sources: dict[str, None] = field(default_factory=dict)
    via_other_hosts: bool = False
    # The name of the CSV beside the letter.
    listing: str | None = None

    @property
    def lines_usd(self) -> Decimal:
        return sum((line.excess_usd for line in self.lines), ZERO)

    @property
    def credited_usd(self) -> Decimal:
        return sum((line.credited_usd for line in self.lines), ZERO)

    @property
    def by_rule_usd(self) -> Decimal:
        owed = self.lines_usd - self.credited_usd
        return sum((found.usd for (by_rule, _), found in self.findings.items() if by_rule), owed)

    @property
    def by_standard_usd(self) -> Decimal:
        return sum((found.usd for (by_rule, _), found in self.findings.items() if not by_rule), ZERO)

    @property
    def usd(self) -> Decimal:
        return self.by_rule_usd + self.by_standard_usd


def asked_usd(loss_usd: Decimal) -> Decimal:
    """A provider credits whole cents, and a claim never asks for more than it shows."""
    return loss_usd.quantize(CENT, ROUND_FLOOR)


def standing_command(result_id: str) -> str:
    """It asks for no other money, as a claim for a period would."""
    return f"inferock claim --reconciliation {result_id}"


def letter_path(folder: Path, provider: Provider) -> Path:
    # A provider that nobody named is called after its host and port.
    return folder / f"claim-{quote(provider, safe='')}.md"


class Claims:
    def __init__(self, folder: Path, scope: str, files: ExitStack) -> None:
        self.by_provider: dict[Provider, Claim] = {}
        self._folder, self._scope, self._files = folder, scope, files
        self._listings: dict[Provider, TextIO] = {}

    def add(self, item: Item, *, is_of_a_line: bool = False) -> None:
        call = item.call
        claim = self._claim(call.provider)
        claim.via_other_hosts |= bool(call.host)
        if is_of_a_line:
            claim.calls_of_lines.add(item)
        else:
            claim.findings.setdefault((bool(item.rule), item.finding), Findings()).add(item)
        self._write(
            call.provider,
            ("provider's rule" if item.rule else "Standard only", item.finding),
            (item.usd, item.billed_usd),
            (utc_time(call.started_at), None, call.model, call.request_id, call.response_id, call.id, call.host),
            (item.evidence, item.arithmetic, item.rule),
        )

    def add_line(self, line: Line, sources: list[str]) -> None:
        claim = self._claim(line.provider)
        claim.lines.append(line)
        claim.sources |= dict.fromkeys(sources)
        claim.places.add(line.place)
        # Any other line has rows already: those of its calls.
        if line.rates:
            basis = (line.reason, " ".join(line.rates.arithmetic), f"rates from {line.rates.source}")
            self._write_day(line, OVERCHARGE, line.excess_usd, basis)
        if usd := line.credited_usd:
            self._write_day(line, CREDITED, -usd, ("The export lists a credit on that day or later.", None, None))

    def take_back(self, line: Line) -> None:
        """For a line whose calls are listed, and which another claim turns out to cover."""
        self._write_day(line, "In another claim", -line.excess_usd, (f"Reconciliation {line.replaced_by}", None, None))

    def owed(self) -> list[Claim]:
        return [claim for claim in self.by_provider.values() if claim.usd > 0]

    def _write_day(self, line: Line, finding: str, usd: Decimal, basis: tuple[Cell, ...]) -> None:
        self._write(
            line.provider,
            ("provider's rule", finding, usd, line.billed_usd or ZERO),
            (None, f"{line.day} {line.zone}", line.model, None, None, None, None),
            basis,
        )

    def _claim(self, provider: Provider) -> Claim:
        if provider not in self.by_provider:
            path = letter_path(self._folder, provider).with_suffix(".csv")
            self.by_provider[provider] = Claim(provider, self._scope, listing=path.name)
            # Without the byte-order mark, Excel misreads the signs in the arithmetic.
            text = TextIOWrapper(self._files.enter_context(replacing(path)), "utf-8-sig", newline="")
            self._listings[provider] = self._files.enter_context(text)
            self._write(provider, _COLUMNS)
        return self.by_provider[provider]

    def _write(self, provider: Provider, *parts: tuple[Cell, ...]) -> None:
        write_csv(self._listings[provider], [[cell for part in parts for cell in part]])


@contextmanager
def collecting(folder: Path, scope: str) -> Iterator[Claims]:
    """The CSVs take their places when this ends without an error."""
    with ExitStack() as files:
        claims = Claims(folder, scope, files)
        yield claims
    for provider in claims.by_provider.keys() - {claim.provider for claim in claims.owed()}:
        letter_path(folder, provider).with_suffix(".csv").unlink()


def utc_time(moment: datetime | None) -> str | None:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S}" if moment else None
