"""Errors that front ends show as one message, with no traceback.

InferockError
  SettingsError   [tool.inferock], an option or a variable is wrong
  InputError      a file that the user brought cannot be read
  StoreError      the home cannot be opened or written
  Refused         a run may not start, or a call may not be sent
"""

from collections.abc import Iterable
from enum import IntEnum


class ExitCode(IntEnum):
    PASSED = 0
    GATE_FAILED = 1
    INCOMPLETE = 2
    REFUSED = 4


class InferockError(Exception):
    """Its message names the cause and the fix."""


class SettingsError(InferockError):
    pass


class InputError(InferockError):
    pass


class StoreError(InferockError):
    pass


class Refused(InferockError):
    pass


def needs_extra(what: str, extra: str) -> str:
    return f'{what} needs the `{extra}` extra. Install it with `pip install "pytest-inferock[{extra}]"`.'


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else all of them."""
    from difflib import get_close_matches

    choices = list(known)
    nearest = get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."
