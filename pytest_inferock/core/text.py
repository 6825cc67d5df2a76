"""Small pieces of wording, and making other people's text safe to show."""

import re

from pytest_inferock.core.secrets import redact

# Control codes, lone surrogates and direction overrides: each can make a terminal or a page lie.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")
# Where a space stops a CI runner from reading a command. GitHub reads "::" at the start of a line, and wrapping can
# start one anywhere. Inside a word only its own commands are parted, since a test's id holds "::" too.
_LOG_COMMAND = re.compile(
    r"##(?=\w*\[)|(?<!\S):(?=:[a-z])"
    r"|:(?=:(?:error|warning|notice|debug|echo|(?:end)?group|(?:add|remove|set|save|stop)-[a-z]+)(?:::|\s))",
    re.IGNORECASE,
)
# A local server names its model by a path, which on Windows has backslashes. An escape is no part of a name.
_EMAIL = re.compile(r"\w@[\w-]+\.[a-z]{2}", re.IGNORECASE)
_NAME = re.compile(r"(?:[\w.:/@+~=#\[\]-]++|\\(?![ux][0-9a-fA-F]{2}))++", re.ASCII)
_LONGEST_KEY = 512


def printable(text: str) -> str:
    # Every call's names and ids come through here, and the tests are far quicker than the patterns.
    text = text if text.isprintable() else _UNPRINTABLE.sub(" ", text)
    return _LOG_COMMAND.sub(r"\g<0> ", text) if "::" in text or "##" in text else text


def is_name(text: str) -> bool:
    """Whether it is written as models, ids and hosts are. Anything else in such a field may be someone's words."""
    return _NAME.fullmatch(text) is not None and not ("@" in text and _EMAIL.search(text))


def plain_path(path: str) -> str:
    """A URL's path, with a star for each part that is no name."""
    return "/".join(part if not part or is_name(part) else "*" for part in path.partition("#")[0].split("/"))


def excerpt(text: str, limit: int = 160) -> str:
    """One short, redacted line. Redaction comes first, so that the cut cannot leave half a key."""
    line = " ".join(printable(redact(text[: limit + _LONGEST_KEY])).split())
    return line if len(line) <= limit and len(text) <= limit + _LONGEST_KEY else line[: limit - 1] + "…"


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(milliseconds: float) -> str:
    if milliseconds == 0:
        return "0 s"
    if milliseconds < 1000:
        return f"{milliseconds:.0f} ms"
    if milliseconds < 120_000:
        return f"{milliseconds / 1000:.1f} s"
    if milliseconds < 7_200_000:
        return f"{milliseconds / 60_000:.1f} min"
    return f"{milliseconds / 3_600_000:.1f} h"
