"""Moments, as users type them."""

import re
from datetime import UTC, datetime, timedelta

from pytest_inferock.core.errors import SettingsError

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def in_utc(moment: datetime) -> datetime:
    """One with no offset is taken to be in UTC already."""
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def parse_moment(text: str, option: str, *, whole_day: bool = False) -> datetime:
    """In UTC unless it names an offset. With `whole_day`, a bare date means the end of that day."""
    word, now = text.strip().lower(), datetime.now(UTC)
    word = {"today": f"{now:%F}", "yesterday": f"{now - timedelta(days=1):%F}"}.get(word, word)
    try:
        if ago := re.fullmatch(r"(\d{1,5}) ?([mhdw])", word):
            return now - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        moment = datetime.fromisoformat(word.upper().replace("/", "-"))
        if whole_day and len(word) <= len("2027-01-02"):
            moment += timedelta(days=1)
        return in_utc(moment)
    except (ValueError, OverflowError):
        raise SettingsError(
            f"{option} cannot read {text!r}. Give 2027-01-31, 2027-01-31T14:00 (UTC unless it has an offset), "
            "today, yesterday, or an age such as 90m, 12h, 7d or 2w."
        ) from None
