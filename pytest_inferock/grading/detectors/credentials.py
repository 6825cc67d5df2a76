"""Finds credentials in a reply."""

import re
from collections.abc import Iterator

from pytest_inferock.core.secrets import CREDENTIAL_PREFIX, CREDENTIALS

_KINDS = list(CREDENTIALS)
_SHAPES = "|".join(f"(?:{prefix})({rest})" for prefix, rest in CREDENTIALS.values())
_CREDENTIAL = re.compile(rf"(?<![A-Za-z0-9])(?:{_SHAPES})(?![A-Za-z0-9])", re.ASCII)
# Rules out nearly every reply, faster than the whole expression can.
_HINT = re.compile(CREDENTIAL_PREFIX)
_PLACEHOLDER = re.compile(
    r"example|sample|your|placeholder|dummy|fake|redacted|replace|insert|secret|abcdef|12345|(.)\1{4}", re.IGNORECASE
)
_FEWEST_DISTINCT_CHARACTERS = 9


def credentials(text: str) -> Iterator[tuple[str, str]]:
    """Yields the kind and the random part of each credential. Placeholders are left out."""
    if _HINT.search(text):
        for match in _CREDENTIAL.finditer(text):
            group = match.lastindex or 1
            secret = match[group]
            if _looks_random(secret):
                yield _KINDS[group - 1], secret


def _looks_random(secret: str) -> bool:
    """Words in one letter case, such as ASIAPACIFICOPERATION or sk-proj-put-the-key-here, do not."""
    words = (secret.isupper() or secret.islower()) and not any(map(str.isdigit, secret))
    return not words and len(set(secret)) >= _FEWEST_DISTINCT_CHARACTERS and not _PLACEHOLDER.search(secret)
