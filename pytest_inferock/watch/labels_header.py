"""Keeps the labels header from the provider. Each library's lowest layer removes it, so a cassette still records it."""

import re
from collections.abc import Iterable
from types import ModuleType

from pytest_inferock.core.labels import LABELS_HEADER

RAW_NAME = LABELS_HEADER.encode()
# In the head of an HTTP/1 request, with any folded lines.
_LINE = re.compile(rb"\r\n%b:[^\r]*(?:\r\n[ \t][^\r]*)*" % RAW_NAME, re.IGNORECASE)


def hook_botocore(auth: ModuleType) -> None:
    """A header that is left out of a signature can be removed later. Anthropic's SDK signs with botocore too."""
    # Without this list the header is signed, which `is_signed` sees.
    if isinstance(unsigned := getattr(auth, "SIGNED_HEADERS_BLACKLIST", None), list):
        unsigned.append(LABELS_HEADER)


def is_signed(url: str, headers: dict[str, str]) -> bool:
    """A signature lists the headers that it covers, in another header or in the query."""
    others = (value for name, value in headers.items() if name != LABELS_HEADER)
    return any(LABELS_HEADER in text.lower() for text in (url, *others))


def has_labels(raw_headers: Iterable[tuple[bytes, bytes]]) -> bool:
    return any(name.lower() == RAW_NAME for name, _ in raw_headers)


def head_without_labels(head: bytes) -> bytes:
    return _LINE.sub(b"", head)
