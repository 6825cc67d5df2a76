"""How a live test fails: with what was expected and what came, and with no traceback, which could show a key."""

import pytest

from pytest_inferock.core.text import excerpt

_MOST_SHOWN = 5


def expect(subjects, compare, *, needs):
    """`compare` gives (expected, got) for a subject that differs. With no subject, the test is skipped, not passed."""
    # So that a skip is reported at the test's own line.
    __tracebackhide__ = True
    subjects = list(subjects)
    if not subjects:
        pytest.skip(f"not checked: it needs {needs}")
    found = [(subject, *difference) for subject in subjects if (difference := compare(subject))]
    lines = [f"{len(found)} of {len(subjects)} differed"]
    for subject, expected, got in found[:_MOST_SHOWN]:
        # This also removes keys, which a provider's error may repeat.
        where, expected, got = (excerpt(str(each), 600) for each in (subject, expected, got))
        lines += [where, f"  expected: {expected}", f"  got:      {got}"]
    if found:
        pytest.fail("\n".join(lines), pytrace=False)
