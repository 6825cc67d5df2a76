"""The user's own labels for calls, such as `team=search,feature=faq`: how they are written, and their limits."""

import os
import re
import unicodedata
from collections.abc import Iterable
from urllib.parse import unquote

from pytest_inferock.core.errors import SettingsError
from pytest_inferock.core.secrets import redact

LABELS_VARIABLE = "INFEROCK_LABELS"
LABELS_HEADER = "x-inferock-labels"
MOST_LABELS = 10
LONGEST_NAME = 40
LONGEST_VALUE = 80

Labels = dict[str, str]

# Persian and the Indic scripts spell with these, though Unicode does not count them as printable.
_JOINERS = re.compile("[\u200c\u200d]")
# Where the formats keep a prompt.
_PROMPT_FIELDS = ("messages", "input", "prompt", "system", "instructions", "contents", "inputText")


def label_of(name: str, value: object) -> tuple[str, str] | None:
    """A label as it is stored, or None if it breaks a rule."""
    if not isinstance(value, str | int):
        return None
    name, text = _tidy(name), _tidy(str(value).lower() if isinstance(value, bool) else str(value))
    if not (0 < len(name) <= LONGEST_NAME and 0 < len(text) <= LONGEST_VALUE):
        return None
    # Vowel signs are marks, which are neither letters nor digits.
    is_name = all(each in "_.-" or unicodedata.category(each)[0] in "LMN" for each in _JOINERS.sub("", name))
    if not (is_name and _JOINERS.sub("", text).isprintable()) or redact(name) != name:
        return None
    return name.lower(), redact(text)


def pairs_in(text: str) -> list[tuple[str, str]]:
    """Not yet checked. Bytes that are not UTF-8 become surrogates, which no label may hold."""
    parts = (part.partition("=") for part in text.split(",") if part.strip())
    return [(_unquoted(name), _unquoted(value)) for name, _, value in parts]


def checked_labels(pairs: Iterable[tuple[object, object]], where: str) -> Labels:
    """For labels that are given before any call, when a mistake can still be refused."""
    found = [label_of(name, value) if isinstance(name, str) else None for name, value in pairs]
    labels = dict(filter(None, found))
    if len(labels) > MOST_LABELS or not all(found):
        raise SettingsError(
            f"{where} takes up to {MOST_LABELS} labels, as in team=search,feature=faq. A name has 1 to {LONGEST_NAME} "
            f"letters, digits, dots, dashes or underscores. A value has 1 to {LONGEST_VALUE} printable characters."
        )
    return labels


def parse_labels(text: str, where: str) -> Labels:
    return checked_labels(pairs_in(text), where)


def labels_of_run(from_option: Labels) -> Labels:
    from_variable = parse_labels(os.environ.get(LABELS_VARIABLE, ""), LABELS_VARIABLE)
    return checked_labels((from_variable | from_option).items(), f"{LABELS_VARIABLE}, together with the option,")


def name_of_field(field: str) -> str:
    return field.rpartition(".")[2]


def fields_problem(fields: tuple[str, ...]) -> str | None:
    """Why these are no value for the setting `label_fields`."""
    if len(fields) > MOST_LABELS or not all(all(f.split(".")) and label_of(name_of_field(f), "x") for f in fields):
        return f"must hold up to {MOST_LABELS} fields of a request, such as user or metadata.team"
    if prompt := next((field for field in fields if field in _PROMPT_FIELDS), None):
        return f"names {prompt}, which holds the prompt, and no prompt is stored. Remove it"
    return None


def _tidy(text: str) -> str:
    """One spelling for what looks the same. Japanese and French have spaces of their own."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _unquoted(text: str) -> str:
    return unquote(text, errors="surrogateescape")
