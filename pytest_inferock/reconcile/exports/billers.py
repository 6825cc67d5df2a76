"""How each provider's invoice is laid out: when its day starts, and how it names models and token classes."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from pytest_inferock.core.names import Provider
from pytest_inferock.core.text import excerpt
from pytest_inferock.pricing.names import plain_name, undated
from pytest_inferock.reconcile.exports.skus import gemini_name
from pytest_inferock.reconcile.model import Place, TokenClass

# What an export that is not grouped by model calls its total, and its rows that are not a model's tokens.
ALL_MODELS = "all models"
OTHER_CHARGES = "other charges"
# Ends the key of a model's batch work.
BATCH = " (batch)"

_STAGES = ("latest", "preview", "exp")


def _claude_name(name: str) -> str:
    """Both "Claude 3.5 Haiku" and "Claude Haiku 3.5" are claude-3-5-haiku."""
    words = [word for word in re.split(r"[-.]", undated(name)) if word not in (*_STAGES, "0")]
    return "-".join(sorted(words, key=str.isdigit))


class Biller(NamedTuple):
    # Gives one spelling to a model's name, whether a reply or an export wrote it.
    model_name: Callable[[str], str] = undated
    zone: tzinfo = UTC
    zone_title: str = "UTC"
    fees_in_model_rows: bool = False
    # Its exports write "$" for other countries' dollars too.
    ambiguous_dollar: bool = False
    # A service tier that its cost report leaves out.
    unlisted_tier: str | None = None


BILLERS: dict[Provider, Biller] = {
    "openai": Biller(),
    "anthropic": Biller(_claude_name, unlisted_tier="priority"),
    # Source of the zone: cloud.google.com/billing/docs/how-to/reports, read 2027-01-02.
    "gemini": Biller(gemini_name, ZoneInfo("America/Los_Angeles"), "Pacific time", ambiguous_dollar=True),
    "openrouter": Biller(lambda name: undated(name.partition(":")[0]), fees_in_model_rows=True),
}


class Day(NamedTuple):
    provider: Provider
    date: date

    @classmethod
    def at(cls, provider: Provider, moment: datetime) -> "Day":
        return cls(provider, moment.astimezone(BILLERS[provider].zone).date())

    @property
    def biller(self) -> Biller:
        return BILLERS[self.provider]

    def midnight(self, days_later: int) -> datetime:
        return datetime.combine(self.date + timedelta(days_later), time(), self.biller.zone)


# A billing day and a `model_key`.
Key = tuple[Day, str]


def place_of(key: Key) -> Place:
    """As a line of the result has it."""
    day, model = key
    return day.provider, day.date, excerpt(model, 100)


def span_of(places: Iterable[Place]) -> tuple[datetime, datetime]:
    days = [Day(provider, day) for provider, day, _ in places]
    return min(day.midnight(0) for day in days), max(day.midnight(1) for day in days)


@lru_cache(maxsize=4096)
def model_key(provider: Provider, name: str, batch: bool = False) -> str:
    """Snapshots of a model share one key. Batch work has its own, because it is billed apart.

    A wrong key can lose a proof but cannot make a false claim, since token counts must still agree.
    """
    key = BILLERS[provider].model_name(re.sub(r"[\s_]+", "-", plain_name(name.rstrip("."))))
    return key + BATCH if batch else key


@lru_cache(maxsize=4096)
def token_class(words: str) -> TokenClass:
    """From a line item's kind, a token type or a SKU. Output comes first: an output SKU may say "short input"."""
    words = words.lower()
    if "storage" in words:
        return "other"
    if "output" in words:
        return "output"
    if "cach" in words and not re.search(r"uncached|no.cache", words):
        return "cache_write" if re.search("writ|creation", words) else "cache_read"
    return "input" if "input" in words else "other"
