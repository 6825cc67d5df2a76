"""The dates that replies and recordings carry."""

from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from pytest_inferock.core.moments import in_utc

# Tests freeze the clock at 1970 or 2000, and mocks and scrubbers write times such as 0 or 1234567890.
_PLAUSIBLE_YEARS = range(2020, 2100)


def http_date(text: str | None) -> datetime | None:
    try:
        return in_utc(parsedate_to_datetime(text or ""))
    except (ValueError, OverflowError):
        return None


def real_date(written: object) -> datetime | None:
    """From Unix seconds, an HTTP date or ISO 8601. With no zone, it is UTC. None for a placeholder."""
    try:
        if isinstance(written, int | float):
            moment = datetime.fromtimestamp(written, UTC)
        elif isinstance(written, str):
            moment = http_date(written) or datetime.fromisoformat(written.strip().removesuffix(" UTC"))
        else:
            return None
    except (ValueError, OverflowError, OSError):
        return None
    return in_utc(moment) if moment.year in _PLAUSIBLE_YEARS else None
