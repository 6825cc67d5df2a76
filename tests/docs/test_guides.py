"""The commands in the README and the guides print what those pages show."""

import re

import pytest

from tests.support.transcripts import EXAMPLES, PAGES, ROOT, excerpt, refreshed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_shows_what_its_commands_print(page, tmp_path):
    text = page.read_text(encoding="utf-8")
    assert "```console\n$ " in text
    assert text == refreshed(text, tmp_path), "To rewrite the output, run `python -m scripts.doc_outputs`."


def test_the_python_in_the_guides_is_that_of_the_examples():
    examples = "".join(path.read_text(encoding="utf-8") for path in (ROOT / EXAMPLES).glob("*.py"))
    pages = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    blocks = re.findall(r"```python\n(.*?)```", pages, re.DOTALL)
    assert blocks
    assert [part for block in blocks for part in block.split("\n\n\n") if part not in examples] == []


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ("run 20260101-000000-aaaaaa|…|Failed", "run 20260101-000000-aaaaaa|…|Failed"),
        ("…|spent $3|…", "…|spent $2|…"),
        ("…|spent $2|Failed", "…|spent $2|a note|Failed"),
        ("…|a note", "…|a note|Failed"),
        ("…|Failed|…|gone", "…|Failed"),
        ("", "…"),
    ],
)
def test_only_output_that_is_true_is_left_as_it_is(shown, expected):
    printed = ["run 20270102-180700-da55f2", "spent $2", "a note", "Failed"]
    assert excerpt(printed, shown.split("|") if shown else []) == expected.split("|")
