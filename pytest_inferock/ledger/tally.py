"""Running sums over calls. Memory follows the number of models and tasks, not of calls."""

from collections import Counter
from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from itertools import islice
from operator import attrgetter

from msgspec.structs import astuple, replace

from pytest_inferock.core.money import CENT, ZERO
from pytest_inferock.core.text import count
from pytest_inferock.ledger.checked import CheckedDollars, largest_first
from pytest_inferock.ledger.model import Example, Exposure, FailedCalls, Finding, Spend, Totals
from pytest_inferock.records.call import Call, FailureKind, Usage
from pytest_inferock.records.counts import Basis
from pytest_inferock.records.signal import Liability, Signal
from pytest_inferock.records.surfaces import Check

EXAMPLES_PER_FINDING = 20
MOST_SPEND_ROWS = 200
MOST_FAILURE_CAUSES = 20
_HOUR_MS = 3_600_000
_ASK_FOR_USAGE = 'stream_options={"include_usage": true}'

# Calls that agree in all of these are summed together, which keeps the work per call out of Python loops.
alike = attrgetter(
    "outcome",
    "checks",
    "counts",
    "requested_model",
    "served_model",
    "task",
    "host",
    "served_host",
    "segment",
    "mocked",
    "traffic",
)


class Tally:
    def __init__(self) -> None:
        self.totals = Totals()
        self.findings: dict[tuple[str, ...], Finding] = {}
        self.models: dict[str, Spend] = {}
        self.tasks: dict[str, Spend] = {}
        self.hosts: set[str] = set()
        self.served_hosts: set[str] = set()
        self.traffic: Counter[str] = Counter()
        self.outcomes: Counter[str] = Counter()
        # Of delivered replies, by model and check.
        self.checks: Counter[tuple[str | None, Check]] = Counter()
        # Of the same replies, by how their input and their output were checked.
        self.counts: Counter[tuple[Basis, Basis]] = Counter()
        self.dollars = CheckedDollars()
        # By what is wrong with the price (unpriced, ungraded, underpriced or doubtful), and why.
        self.pricing_gaps: Counter[tuple[str, str]] = Counter()
        self.price_tables: set[tuple[date, str]] = set()
        # Real calls that were cut, given up or left hanging.
        self.unfinished = 0
        self.retries = 0
        self._failures: Counter[tuple[FailureKind, Liability, int | None, str | None, str | None]] = Counter()
        self.delivered_without_usage = self.estimated_calls = 0
        self.estimated_usd = ZERO
        self._tokens = Usage()
        self._exposed_calls = self._exposed_tokens = 0

    def add_alike(self, calls: list[Call]) -> None:
        """Everything but signals, which may still change. The calls agree under `alike`."""
        first, totals = calls[0], self.totals
        costs = [call.cost_usd for call in calls if call.cost_usd is not None]
        cost = sum(costs, ZERO)
        inexact = [call for call in calls if not call.cost_is_whole]
        totals.calls += len(calls)
        totals.usable_calls += len(calls) if first.outcome in ("delivered", "cut") else 0
        self.price_tables.update([(p.as_of, p.source) for call in calls if (p := call.price) and p.as_of])
        self.outcomes[first.outcome] += len(calls)
        self.hosts.update([first.host] if first.host else ())
        self.served_hosts.update([first.served_host] if first.served_host else ())
        if first.traffic:
            self.traffic[first.traffic] += len(calls)
        usages = [call.usage for call in calls if call.usage is not None]
        if first.outcome == "delivered":
            self.delivered_without_usage += len(calls) - len(usages)
            if first.counts:
                self.counts[first.counts] += len(calls)
            model = first.model
            for check in first.checks:
                # A mock's ids are compared with nothing.
                self.checks[model, check] += 0 if first.mocked and check == "ids" else len(calls)
        for spend in self._spend_rows(first):
            spend.calls += len(calls)
            spend.spent_usd += ZERO if first.mocked else cost
            spend.mocked_usd += cost if first.mocked else ZERO
            spend.lower_bound |= bool(inexact) and not first.mocked
        if first.mocked:
            totals.mocked_calls += len(calls)
            totals.mocked_usd += cost
            return
        totals.spent_usd += cost
        self.dollars.add_alike(calls)
        self.retries += len([call for call in calls if call.attempt])
        self._tokens = _sum_of([self._tokens, *usages])
        if exposed := [call for call in calls if call.exposure_usd]:
            totals.exposure_usd += sum([call.exposure_usd for call in exposed])
            self._exposed_calls += len(exposed)
            self._exposed_tokens += sum([call.usage.cache_read for call in exposed if call.usage])
        self._add_unknown_costs(inexact)
        for call in calls:
            if call.price and call.price.doubt and not call.charge and call.cost_is_whole:
                self.pricing_gaps["doubtful", call.price.doubt] += 1
        if first.outcome == "failed":
            totals.failed_calls += len(calls)
            self._failures.update((f.kind, f.owner, c.status, f.type, f.code) for c in calls if (f := c.failure))
        elif first.outcome in ("cut", "abandoned", "pending"):
            self.unfinished += len(calls)

    def add_signals(self, call: Call) -> None:
        self.totals.signals += len(call.signals)
        for spend in self._spend_rows(call):
            spend.signals += len(call.signals)
        for signal in call.signals:
            loss = ZERO if call.mocked else signal.money_loss_usd or ZERO
            self.totals.money_loss_usd += loss
            self.totals.provider_recognized_usd += loss if signal.recognized_by else ZERO
            possible = ZERO if call.mocked else signal.possible_loss_usd or ZERO
            self.totals.possible_loss_usd += possible
            finding = self._finding(signal)
            finding.possible_loss_usd += possible
            finding.count += 1
            finding.money_loss_usd += loss
            finding.provider_recognized_usd += loss if signal.recognized_by else ZERO
            finding.time_loss_ms += signal.time_loss_ms
            finding.examples.append(example_of(call, signal))
            if len(finding.examples) > 4 * EXAMPLES_PER_FINDING:
                finding.examples = _dearest(finding.examples)

    def sorted_findings(self) -> list[Finding]:
        findings = [replace(f, examples=_dearest(f.examples)) for _, f in sorted(self.findings.items())]
        return sorted(findings, key=lambda f: (-f.money_loss_usd, -f.time_loss_ms, -f.possible_loss_usd))

    def failed_calls(self) -> list[FailedCalls]:
        ranked = sorted(self._failures.items(), key=lambda item: (-item[1], str(item[0])))
        return [
            FailedCalls(kind=kind, owner=owner, status=status, type=type_, code=code, calls=calls)
            for (kind, owner, status, type_, code), calls in ranked[:MOST_FAILURE_CAUSES]
        ]

    def summed(self) -> Totals:
        """The totals, short of what `conclude` adds."""
        return replace(self.totals, tokens=self._tokens)

    def exposure(self) -> Exposure | None:
        if not self._exposed_calls:
            return None
        return Exposure(
            calls=self._exposed_calls,
            cache_read_tokens=self._exposed_tokens,
            usd=self.totals.exposure_usd,
            trace=f"{self._exposed_tokens:,} cache-read tokens in {count(self._exposed_calls, 'call')}"
            " × (input rate − cache-read rate), at each call's own rates",
        )

    def _add_unknown_costs(self, calls: Iterable[Call]) -> None:
        for call in calls:
            self.totals.may_have_been_billed_usd += max(ZERO, (call.reserved_usd or ZERO) - (call.cost_usd or ZERO))
            if call.price and call.price.left_out and not call.usage_partial:
                self.totals.underpriced_calls += 1
                self.pricing_gaps["underpriced", call.price.left_out] += 1
            elif call.cost_usd is not None or (call.usage is None and call.outcome != "ungraded"):
                self.totals.unknown_usage_calls += 1
                if call.estimated:
                    self.estimated_calls += 1
                    self.estimated_usd += call.reserved_usd or ZERO
                if call.usage_unasked:
                    self.pricing_gaps["unasked", _ASK_FOR_USAGE] += 1
                if call.outcome == "queued" and call.unpriced_reason:
                    self.pricing_gaps["underpriced", call.unpriced_reason] += 1
            else:
                self.totals.unpriced_calls += 1
                why = (call.unpriced_reason or "").rstrip(".") or call.path or str(call.model)
                self.pricing_gaps["ungraded" if call.outcome == "ungraded" else "unpriced", why] += 1

    def _spend_rows(self, call: Call) -> list[Spend]:
        named = [(self.models, call.model or "(no model)"), (self.tasks, call.task)]
        return [rows.get(name) or rows.setdefault(name, Spend(name=name)) for rows, name in named if name]

    def _finding(self, signal: Signal) -> Finding:
        key = (signal.code, signal.surface, signal.booking, signal.grade, signal.liability)
        if key not in self.findings:
            self.findings[key] = Finding(
                code=signal.code,
                surface=signal.surface,
                booking=signal.booking,
                grade=signal.grade,
                liability=signal.liability,
            )
        return self.findings[key]


def combine(parts: list[Totals]) -> Totals:
    """The sum of several providers' totals. Time is not additive: `conclude` sets it."""
    summed = {
        name: sum((getattr(part, name) for part in parts), getattr(Totals(), name))
        for name in Totals.__struct_fields__
        if name not in ("tokens", "unchecked_by_reason")
    }
    summed["unchecked_by_reason"] = largest_first(part.unchecked_by_reason for part in parts)
    return Totals(**summed, tokens=_sum_of(part.tokens for part in parts))


def _sum_of(usages: Iterable[Usage]) -> Usage:
    return Usage(*map(sum, zip(*map(astuple, usages), strict=True)))


def conclude(totals: Totals, time_loss_ms: int, time_recognized_ms: int, hourly_rate_usd: Decimal) -> Totals:
    return replace(
        totals,
        lower_bound=bool(
            totals.lower_bound or totals.unpriced_calls or totals.unknown_usage_calls or totals.underpriced_calls
        ),
        recognition_gap_usd=totals.money_loss_usd - totals.provider_recognized_usd,
        time_loss_ms=time_loss_ms,
        time_recognized_ms=time_recognized_ms,
        time_gap_ms=time_loss_ms - time_recognized_ms,
        time_value_usd=(time_loss_ms * hourly_rate_usd / _HOUR_MS).quantize(CENT**3),
    )


def dearest_first(rows: Iterable[Spend]) -> list[Spend]:
    """Rows of one name are added together, and those past the limit become one last row."""
    by_name: dict[str, list[Spend]] = {}
    for row in rows:
        by_name.setdefault(row.name, []).append(row)
    return dearest_of_distinct(sum_spend(name, same) for name, same in by_name.items())


def dearest_of_distinct(rows: Iterable[Spend]) -> list[Spend]:
    """The same for rows that each have their own name. Few are held at once."""
    kept: list[Spend] = []
    rest, others, rows = Spend(name=""), 0, iter(rows)
    while more := list(islice(rows, 10 * MOST_SPEND_ROWS)):
        ranked = sorted(kept + more, key=lambda row: (-row.spent_usd, -row.mocked_usd, row.name))
        kept, cheaper = ranked[:MOST_SPEND_ROWS], ranked[MOST_SPEND_ROWS:]
        others += len(cheaper)
        rest = sum_spend(f"({count(others, 'other')})", [rest, *cheaper])
    return [*kept, rest] if others else kept


def sum_spend(name: str, rows: Iterable[Spend]) -> Spend:
    total = Spend(name=name)
    for row in rows:
        total.calls += row.calls
        total.spent_usd += row.spent_usd
        total.mocked_usd += row.mocked_usd
        total.signals += row.signals
        total.lower_bound |= row.lower_bound
    return total


def example_of(call: Call, signal: Signal) -> Example:
    return Example(
        call_id=call.id,
        where=call.task or call.source,
        model=call.model,
        request_id=call.request_id or call.response_id,
        started_at=call.started_at,
        mocked=call.mocked,
        signal=signal,
    )


def _dearest(examples: list[Example]) -> list[Example]:
    def rank(example: Example) -> tuple[Decimal, int, str, str]:
        signal = example.signal
        return -(signal.money_loss_usd or ZERO), -signal.time_loss_ms, example.where or "", example.call_id

    return sorted(examples, key=rank)[:EXAMPLES_PER_FINDING]
