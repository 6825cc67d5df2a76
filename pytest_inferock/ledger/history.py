"""Each stored run in a few figures. A finished run is worked out once, and again only if its calls change."""

from contextlib import suppress
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from pytest_inferock import __version__
from pytest_inferock.core.names import Provider
from pytest_inferock.core.text import count
from pytest_inferock.ledger.build import build_ledger
from pytest_inferock.ledger.model import Battery, Receipt, State, Totals
from pytest_inferock.records.run import RULES_VERSION, Mode, Run
from pytest_inferock.records.surfaces import Surface
from pytest_inferock.store.store import Store

# Another release works the figures out for itself.
_KIND = f"run-summary {__version__}, rules {RULES_VERSION}"


class ProviderSummary(Struct, kw_only=True):
    provider: Provider
    models: list[str]
    hosts: list[str]
    totals: Totals
    # Of the segment with the most calls.
    median_ms: int | None
    p95_ms: int | None
    battery: Battery | None
    surfaces_watched: int
    surfaces: dict[Surface, State]


class RunSummary(Struct, kw_only=True):
    id: str
    mode: Mode
    started_at: datetime
    status: str
    totals: Totals
    providers: list[ProviderSummary]
    revision: int
    # What could not be read from the store.
    damage: list[str] = []


def summarize(store: Store, runs: list[Run]) -> list[RunSummary]:
    kept = store.documents(_KIND)
    summaries = []
    for run in runs:
        revision = store.revision(run.id)
        summary = None
        with suppress(KeyError, ValueError):
            summary = msgspec.json.decode(kept[run.id], type=RunSummary)
        if summary is None or summary.revision != revision or run.damage:
            summary = summary_of(build_ledger(store.select([run])).receipt, revision)
            if run.state != "running" and not summary.damage:
                store.put_document(_KIND, run.id, summary)
        summaries.append(summary)
    return summaries


def summary_of(receipt: Receipt, revision: int) -> RunSummary:
    """A merged report has several runs, and that of an empty period has none."""
    runs = receipt.runs
    providers = []
    for section in receipt.providers:
        latency = max(section.latency, key=lambda segment: segment.calls, default=None)
        providers.append(
            ProviderSummary(
                provider=section.provider,
                models=[model.name for model in section.models],
                hosts=section.hosts,
                totals=section.totals,
                median_ms=latency.median_ms if latency else None,
                p95_ms=latency.p95_ms if latency else None,
                battery=section.battery,
                surfaces_watched=section.surfaces_watched,
                surfaces={row.id: row.state for row in section.surfaces},
            )
        )
    return RunSummary(
        id=runs[0].id if len(runs) == 1 else count(len(runs), "run"),
        mode=receipt.mode,
        started_at=runs[0].started_at if runs else datetime.fromtimestamp(0, UTC),
        status="running" if any(run.state == "running" for run in runs) else receipt.status,
        totals=receipt.totals,
        providers=providers,
        revision=revision,
        damage=[str(damage) for run in runs for damage in run.damage],
    )
