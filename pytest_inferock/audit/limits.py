"""How much of a recording is read, and what is raised when it cannot be."""

import re

# One exchange as it is written in the file, in characters. Each body also has the limits of every other door.
MAX_RECORD = 128 * 2**20
# One emoji makes Python keep a whole text at four bytes a character.
MAX_WITH_EMOJI = MAX_RECORD // 4
# How much of a long exchange is read at a time.
BLOCK = 2**22
# Parsed values take far more memory than their text.
MAX_VALUES = 4_000_000
MAX_YAML_DEPTH = 200
# All that a file's aliases expand to, and all that its anchors hold.
MAX_ALIASED = 256 * 2**20
# Real traffic shrinks 3 to 20 times under gzip.
MAX_INFLATION = 500
INFLATION_FREE_BYTES = 16 * 2**20

TOO_LARGE = f"an exchange is over the limit of {MAX_RECORD // 2**20} MiB"
TOO_MANY = f"an exchange is over the limit of {MAX_VALUES:,} values"
TOO_WIDE = f"an exchange is over the limit of {MAX_WITH_EMOJI // 2**20} MiB for text with an emoji or a rare character"
TOO_DEEP = "it is nested too deeply"
NO_MEMORY = "there is not enough memory for an exchange"

# As JSON and YAML escape one.
_ESCAPED_EMOJI = re.compile(r"\\(?:u[dD][89abAB]|U000[1-9a-fA-F])")
_EMOJI = re.compile("[\U00010000-\U0010ffff]")


class Unreadable(Exception):
    """The message completes "Cannot read FILE:LINE: …", and quotes nothing from the file."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason)
        self.line = line


class Length:
    """Of one exchange, measured as it is read, so that one past the limit is never held whole."""

    def __init__(self) -> None:
        self._characters = 0
        self._emoji = False

    def add(self, text: str) -> str:
        self._characters += len(text)
        self._emoji = self._emoji or _has_emoji(text)
        if self._characters > (MAX_WITH_EMOJI if self._emoji else MAX_RECORD):
            raise Unreadable(TOO_WIDE if self._emoji else TOO_LARGE)
        return text


def check_body(body: bytes) -> bytes:
    """Base64 or compression may have hidden its emoji until now."""
    if len(body) > MAX_WITH_EMOJI:
        length = Length()
        for start in range(0, len(body), BLOCK):
            length.add(body[start : start + BLOCK].decode(errors="ignore"))
    return body


def _has_emoji(text: str) -> bool:
    return bool(_ESCAPED_EMOJI.search(text) or (not text.isascii() and _EMOJI.search(text)))
