"""Live, Runs, a run's receipt and Connect."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import web

from pytest_inferock.core.errors import SettingsError
from pytest_inferock.core.settings import load_settings
from pytest_inferock.dashboard import call_queries, queries
from pytest_inferock.dashboard.call_filter import CallFilter
from pytest_inferock.dashboard.readers import Readers, Refreshed
from pytest_inferock.dashboard.rendering import page, saved_as
from pytest_inferock.dashboard.snippets import LANGUAGES, snippets
from pytest_inferock.dashboard.trends import is_unfinished_suite, trends
from pytest_inferock.providers.access import Access, every_access, worth_showing
from pytest_inferock.proxy.addresses import is_usable, what_to_set
from pytest_inferock.proxy.server import Proxy
from pytest_inferock.report.report import standalone_name
from pytest_inferock.report.view.findings import findings
from pytest_inferock.report.view.providers import failed_lines

_RECENT_CALLS = 25


@dataclass(frozen=True)
class _Connection:
    access: Access
    # None where no default is known.
    model: str | None
    snippets: dict[str, str]
    problem: str | None = None


class Pages:
    def __init__(self, proxy: Proxy, readers: Readers, baseline_notes_on: Callable[[str], list[str]]) -> None:
        self._proxy, self._readers, self._baseline_notes_on = proxy, readers, baseline_notes_on
        self._run = run = proxy.active_run.run
        # Those that the proxy started with: it does not read the settings again.
        settings = load_settings()
        self._accesses = worth_showing(every_access(settings), settings)
        self._receipt = Refreshed(lambda: readers.slow(queries.receipt, run.id))
        # Other processes change these, so they have no version to wait for.
        self._others = Refreshed(lambda: readers.slow(queries.other_runs, run.id))
        self._recent = Refreshed(
            lambda: readers.slow(call_queries.call_page, readers.home, CallFilter(run=run.id), _RECENT_CALLS)
        )

    async def overview(self, _: web.Request) -> web.Response:
        version = await self._readers.quick(queries.run_version, self._run.id)
        return page(
            "overview",
            run=self._run,
            home=self._readers.home.path,
            recent=await self._recent.get(version),
            receipt=await self._receipt.get(version),
            others=await self._others.get(time.monotonic()),
            in_flight=self._proxy.in_flight,
            problems=list(map(str, self._run.problems)),
            accesses=self._accesses,
            keyless=not any(map(is_usable, self._accesses)),
            findings=findings,
            failed_lines=failed_lines,
        )

    async def runs(self, _: web.Request) -> web.Response:
        rows = await self._readers.slow(queries.history, self._readers.home)
        return page(
            "runs",
            rows=rows,
            trends=trends(rows),
            unfinished=sum(map(is_unfinished_suite, rows)),
            most=queries.RUNS_SHOWN,
            home=self._readers.home.path,
        )

    async def receipt(self, request: web.Request) -> web.Response:
        run_id = request.match_info["run"]
        report, edited = await self._readers.slow(queries.report, self._readers.home, run_id)
        return page(
            "run",
            run_id=run_id,
            home=self._readers.home.path,
            receipt=report.receipt,
            # An empty list would hide the examples of a report that was read from its folder.
            losses=report.losses or None,
            html_name=standalone_name(report.receipt),
            edited=edited,
            baseline_notes=self._baseline_notes_on(run_id),
        )

    async def download(self, request: web.Request) -> web.StreamResponse:
        run_id, name = request.match_info["run"], request.match_info["file"]
        report, _ = await self._readers.slow(queries.report, self._readers.home, run_id)
        file_name = standalone_name(report.receipt) if name == "receipt.html" else name
        return web.FileResponse(report.folder / name, headers=saved_as(file_name))

    async def connect(self, request: web.Request) -> web.Response:
        language, models = request.query.get("language"), load_settings().models
        # The address that the browser used, which a tunnel may have changed.
        origin = f"http://{request.host}"
        return page(
            "connect",
            ready=[self._connection(access, origin, models) for access in self._accesses if is_usable(access)],
            off={access.entry.title: what_to_set(access) for access in self._accesses if not is_usable(access)},
            languages=LANGUAGES,
            language=language if language in LANGUAGES else "python",
            home=self._readers.home.path,
        )

    def _connection(self, access: Access, origin: str, models: dict[str, str]) -> _Connection:
        entry = access.entry
        # A branch serves other models than its provider.
        model = (models.get(entry.id) or entry.model) if entry.name == entry.id else None
        try:
            return _Connection(access, model, snippets(access, origin, self._proxy.key.reveal(), model or "MODEL"))
        except SettingsError as error:
            return _Connection(access, model, {}, str(error))
