"""Finds a model in the price table: by its name, an alias or a dated snapshot, and never by resemblance."""

import re
from functools import lru_cache

from pytest_inferock.pricing.rules import RULES
from pytest_inferock.pricing.table import Table

_MONTH, _DAY = r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_SNAPSHOT = re.compile(
    rf"[-@](?:20\d\d-?{_MONTH}-?{_DAY}|{_MONTH}-20\d\d|{_MONTH}-?{_DAY}|2\d{_MONTH}|00\d)$", re.ASCII
)
_STAGE = re.compile(r"-(?:latest|preview|exp)$")
# OpenRouter's suffixes that choose a host or add a plugin, and leave the model as it is.
_ROUTING = re.compile(r"(?::(?:nitro|floor|exacto|online))+$")
# Bedrock's ids: an ARN or none, an inference profile's region or none, the vendor, the model and its version.
_BEDROCK_ID = re.compile(
    r"(?:arn:[^/]*:(?:inference-profile|foundation-model)/)?(?P<profile>(?:global|us-gov|apac|[a-z]{2})\.)?"
    r"(?P<vendor>[a-z]+\d*\.)(?P<model>[a-z].*?)(?P<version>-v1(?::0)?)?"
)
# Vertex's, for a model's second release.
_RELEASE = re.compile(r"-v2(?=@)")


@lru_cache(maxsize=1024)
def plain_name(model: str) -> str:
    """Without letter case, Gemini's prefix, a routing suffix, or the owner and id of a fine-tune."""
    name = _ROUTING.sub("", model.strip().lower().removeprefix("models/"))
    return ":".join(name.split(":")[:2]) if name.startswith("ft:") else name


def undated(name: str) -> str:
    return _SNAPSHOT.sub("", name)


@lru_cache(maxsize=1024)
def makers_name(model: str) -> str:
    """Without its date, or what a host or a fine-tune puts around it."""
    return undated(without_bedrock_parts(plain_name(model).removeprefix("ft:").rpartition("/")[2]))


def without_bedrock_parts(name: str) -> str:
    name = name.removeprefix("regional.")
    return parts["model"] if (parts := _BEDROCK_ID.fullmatch(name)) else name


def listed_name(table: Table, model: str) -> str | None:
    name = _RELEASE.sub("", plain_name(model))
    family = undated(name)
    for candidate in (name, *_bedrock_names(name), family):
        candidate = RULES.aliases.get(candidate, candidate)
        if candidate in table.names:
            return candidate
    stem = _STAGE.sub("", family)
    stem = RULES.aliases.get(stem, stem)
    if stem in table.stems or (stem in table.names and stem in RULES.aliases.values()):
        return stem
    return next((listed for pattern, listed in table.patterns.items() if re.fullmatch(pattern, name)), None)


def _bedrock_names(name: str) -> list[str]:
    """With the profile first, since `global.` has its own price. The table calls every other one `regional.`."""
    if not (parts := _BEDROCK_ID.fullmatch(name)):
        return []
    profile, vendor, model, version = parts.groups("")
    return [f"{start}{vendor}{model}{end}" for start in (profile, "regional.", "") for end in (version, "")]
