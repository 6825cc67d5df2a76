"""Which Gemini model a Cloud Billing SKU is for.

Source: invoice lines published in github.com/saross/map-reader-llm, December 2025 to September 2026, read 2027-01-02.
"""

import re
from datetime import date
from functools import lru_cache
from itertools import takewhile

from pytest_inferock.pricing.names import undated
from pytest_inferock.pricing.rules import RULES, rules_of

_STAGES = frozenset(("latest", "preview", "exp", "ga"))
_MEDIA = frozenset(("text", "image", "audio", "video"))
# These describe the tokens. Any other word stays in the name, so an unknown variant is never taken for its base model.
_DESCRIBING = _MEDIA | {
    *("input", "output", "token", "tokens", "count", "short", "long", "context", "batch", "flex", "priority"),
    *("caching", "cached", "thinking", "non", "generation", "global", "predictions"),
}
# Models that are billed under another model's SKUs.
_BILLED_AS = {"gemini-3.1-pro": "gemini-3-pro"}


def gemini_name(name: str) -> str:
    """One spelling for a model's id and for its SKUs. `name` is in lower case, with hyphens between words."""
    before, gemini, after = undated(RULES.aliases.get(name, name)).partition("gemini")
    words = [word for word in (gemini + after or before).split("-") if word and word not in _STAGES]
    every = [*before.split("-"), *words]
    if "input" in every or "output" in every:
        words = _model_words(words, every)
    name = re.sub(r"(?<=\d)\.0\b", "", undated("-".join(words))).replace("-native-image", "-image")
    return _BILLED_AS.get(name, name)


def _model_words(words: list[str], every: list[str]) -> list[str]:
    start = list(takewhile(lambda word: word not in _DESCRIBING, words))
    rest = words[len(start) :]
    # "3 flash image flex" is a text model's image input, but "text input ... 3 Pro Image" is the image model's text.
    names_image_model = rest[:1] == ["image"] and ("output" in every or sum(word in _MEDIA for word in every) > 1)
    is_name = names_image_model or (start[-1:] == ["native"] and bool(rest))
    return [*start, *rest[: int(is_name)], *(word for word in rest if word not in _DESCRIBING)]


@lru_cache(maxsize=4096)
def is_shared(model: str, day: date) -> bool:
    """Whether a SKU that has this `gemini_name` may be for more than one model on that day."""
    retired = (name for name, redirect in rules_of("gemini").redirects.items() if redirect.since <= day)
    return model in _BILLED_AS.values() or model in map(gemini_name, retired)
