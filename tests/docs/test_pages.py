"""The manual's generated tables are current, and its links lead somewhere."""

import re
from collections import Counter
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from scripts.doc_tables import PAGES, ROOT, TABLES, filled


@pytest.mark.parametrize("name", TABLES)
def test_a_generated_table_is_in_the_manual_and_current(name):
    texts = [page.read_text(encoding="utf-8") for page in PAGES]
    (text,) = [text for text in texts if f"<!-- generated: {name} -->" in text]
    assert TABLES[name]() in text, "Run `python -m scripts.doc_tables`."
    assert text == filled(text), "Run `python -m scripts.doc_tables`."


@cache
def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors_of(page):
    """As GitHub names them: a repeated heading gets -1, -2 and so on."""
    tokens = tokens_of(page)
    headings = (tokens[at + 1] for at, token in enumerate(tokens) if token.type == "heading_open")
    titles = ("".join(part.content for part in heading.children).lower() for heading in headings)
    counts = Counter(re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles)
    return {f"{name}-{repeat}" if repeat else name for name, count in counts.items() for repeat in range(count)}


def broken_links(page):
    parts = (part for token in tokens_of(page) for part in token.children or ())
    for link in filter(None, (part.attrs.get("href") or part.attrs.get("src") for part in parts)):
        url = urlsplit(link)
        target = page.parent / unquote(url.path) if url.path else page
        if not (url.scheme or (target.exists() and (not url.fragment or unquote(url.fragment) in anchors_of(target)))):
            yield link


@pytest.mark.parametrize("page", [ROOT / "CHANGELOG.md", *PAGES], ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_resolves(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    (page := tmp_path / "a.md").write_text("# The `cap`, too\n[a](#the-cap-too) [b](a.md#cap) ![c](c.png) `[d](d)`")
    assert list(broken_links(page)) == ["a.md#cap", "c.png"]
