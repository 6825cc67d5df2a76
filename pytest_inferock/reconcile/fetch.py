"""Fetches a provider's final days into files, which are then read like any saved export."""

from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from pytest_inferock.core.errors import SettingsError
from pytest_inferock.core.files import replacing
from pytest_inferock.core.secrets import redact
from pytest_inferock.providers.access import Access
from pytest_inferock.reconcile.admin_api import AdminApi, FetchError
from pytest_inferock.reconcile.exports.files import MAX_JSON_BYTES, refreshed_at
from pytest_inferock.reconcile.sources import SOURCES, Query, Route, Source, midnight

_DAY = timedelta(days=1)


class _NotFinal(Exception):
    def __init__(self, first_open_day: date) -> None:
        self.first_open_day = first_open_day


def fetch(
    access: Access,
    since: datetime,
    until: datetime | None,
    folder: Path,
    key_ids: Sequence[str] = (),
    tell: Callable[[str], None] = lambda _: None,
) -> tuple[list[Path], list[str]]:
    """Saves the period's final UTC days in `folder`, and gives the files and notes. Raises FetchError if any fail."""
    source, title, now = SOURCES[access.provider], access.entry.title, datetime.now(UTC)
    keys = _key_filter(source, key_ids)
    asked_first, asked_end = since.date(), (min(until or now, now) - timedelta.resolution).date() + _DAY
    oldest = max(source.first_day, now.date() - _DAY * source.days_kept if source.days_kept else date.min)
    if asked_end <= oldest:
        raise SettingsError(f"{title}'s API goes back only to {oldest}. For earlier days, export from its console.")
    first = max(asked_first, oldest)
    end = min(asked_end, (now if source.says_when_refreshed else now - source.lag).date())
    with closing(AdminApi(access, tell)) as api:
        while first < end:
            try:
                paths = [_save(api, access, route, keys, first, end, folder) for route in source.routes]
                break
            except _NotFinal as found:
                # Asking again leaves the saved pages exactly as the provider wrote them.
                end = found.first_open_day
        else:
            raise SettingsError(
                f"{title} has no final figures for {_days(first, max(asked_end, first + _DAY))} yet. "
                "Give an earlier --since, or try again tomorrow."
            )
    whose = f"only {', '.join(key_ids)}" if key_ids else "all keys"
    notes = [f"Fetched {_days(first, end)} (UTC, {whose}) from {access.base_url}."]
    if asked_first < first:
        notes.append(f"Left out {_days(asked_first, first)}: {title}'s API does not go back that far.")
    if end < asked_end:
        notes.append(f"Left out {_days(end, asked_end)}: {title}'s figures are not final yet.")
    return paths, notes


def _key_filter(source: Source, key_ids: Sequence[str]) -> Query:
    if any(redact(key_id) != key_id or not key_id.strip() for key_id in key_ids):
        raise SettingsError("--key-id takes a key's id, as the provider's console lists it, and never the key itself.")
    if len(key_ids) > 1 and not source.key_filter.endswith("[]"):
        raise SettingsError("This provider filters by one key at a time. Give one --key-id, or none.")
    return {source.key_filter: list(key_ids)} if key_ids else {}


def _save(api: AdminApi, access: Access, route: Route, keys: Query, first: date, end: date, folder: Path) -> Path:
    """All pages go in one file, because a day's rows may be spread over several."""
    source = SOURCES[access.provider]
    path = folder / f"{access.provider}-{route.name}-{first}-to-{end - _DAY}.json"
    with replacing(path) as file:
        for offset in range(0, (end - first).days, source.most_days):
            start = first + _DAY * offset
            span = source.span(start, min(start + _DAY * source.most_days, end))
            for page in api.pages(route.path, route.query | span | keys):
                final_until = refreshed_at(page.fields) or datetime.now(UTC) - source.lag
                if final_until < midnight(end):
                    raise _NotFinal(final_until.date())
                file.write(page.body + b"\n")
                if file.tell() > MAX_JSON_BYTES:
                    raise FetchError(f"{path.name} is over {MAX_JSON_BYTES // 2**20} MiB. Fetch fewer days at a time.")
    return path


def _days(first: date, end: date) -> str:
    return str(first) if end - first == _DAY else f"{first} to {end - _DAY}"
