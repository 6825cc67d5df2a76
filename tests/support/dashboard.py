"""`inferock serve` with its dashboard, in front of a loopback provider."""

import html
import re
from contextlib import contextmanager
from urllib.parse import urlencode

from pytest_inferock.providers.registry import BUILT_IN
from tests.support.provider import LoopbackProvider
from tests.support.proxy import Served, until


class Dashboard(Served):
    def get(self, path, headers=None):
        return self.send(path, None, headers, "GET")

    def post(self, path, form, headers=None):
        """A built-in provider's id stands for its tick box."""
        form = {f"use_{name}" if name in BUILT_IN else name: value for name, value in form.items()}
        answer = self.send(
            path, urlencode(form), {"content-type": "application/x-www-form-urlencoded", **(headers or {})}
        )
        # The estimate is at an address of its own.
        return self.get(answer.headers["location"]) if (path, answer.status) == ("/test/estimate", 303) else answer

    def ended(self):
        """What the progress page answers once the run is over."""

        def last_answer():
            answer = self.get("/test/progress")
            return answer if b"data-live" not in answer.body else None

        return until(last_answer)

    def receipt_path(self):
        return self.ended().headers["location"]

    def consent_form(self, **choices):
        """The fields that the consent page would send."""
        page = self.post("/test/estimate", choices)
        assert page.status == 200, text_of(page)
        fields = re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', page.body.decode())
        return {name: html.unescape(value) for name, value in fields}


def words_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def text_of(answer):
    return words_of(answer.body.decode())


@contextmanager
def dashboard_of(folder, *providers, env=None, **behaviour):
    """Gives the dashboard and the provider. With no provider named, it has no key."""
    with LoopbackProvider(**behaviour) as provider:
        keys = provider.env(*providers) if providers else {}
        with Dashboard({**keys, **(env or {})}, cwd=folder) as dashboard:
            yield dashboard, provider
        assert "Traceback" not in dashboard.output, dashboard.output
