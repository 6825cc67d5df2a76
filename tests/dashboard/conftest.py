from urllib.parse import urlsplit

import pytest

from tests.support.browser import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """It fails its test on a script error, a breach of the security policy, or a request to another host."""
    page, complaints = browser.new_page(), []
    page.set_default_timeout(60_000)
    page.on("pageerror", complaints.append)
    page.on("console", lambda message: "Content Security" in message.text and complaints.append(message.text))
    page.on("request", lambda sent: urlsplit(sent.url).hostname in (None, "127.0.0.1") or complaints.append(sent.url))
    yield page
    page.close()
    assert complaints == []
