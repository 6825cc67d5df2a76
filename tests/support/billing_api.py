"""The three billing APIs on loopback, serving made-up exports two rows to a page, within the real range limits."""

import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from tests.support import exports

ADMIN_KEY = "made-up-admin-key-7Qm2Xv9Lk4Tz"
ROOTS = {"openai": "/v1", "anthropic": "", "openrouter": "/api/v1"}
_WRITERS = {
    "/v1/organization/usage/completions": exports.openai_usage_json,
    "/v1/organization/costs": exports.openai_costs_json,
    "/v1/organizations/analytics/usage": exports.anthropic_analytics_usage,
    "/v1/organizations/analytics/cost": exports.anthropic_analytics_costs,
    "/api/v1/activity": exports.openrouter_activity_json,
}
_COMPARED_HEADERS = ("authorization", "x-api-key", "anthropic-version", "anthropic-beta")


class Request(NamedTuple):
    path: str
    query: dict[str, list[str]]
    headers: dict[str, str]


class BillingApi(HTTPServer):
    """`script(request)` gives (status, headers, body), or None for the usual answer."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls, self.cost, self.requests = [], exports.honest, []
        self.refreshed_at = datetime.now(UTC)
        self.script = lambda request: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, request):
        query = {name: values[0] for name, values in request.query.items()}
        if request.headers.get("authorization") != f"Bearer {ADMIN_KEY}":
            return 401, {}, {"error": {"message": f"Incorrect key: {request.headers}"}}
        if "start_time" in query:
            start, end = (datetime.fromtimestamp(int(query[name]), UTC) for name in ("start_time", "end_time"))
        elif "starting_at" in query:
            start, end = (datetime.fromisoformat(query[name]) for name in ("starting_at", "ending_at"))
        else:
            start = datetime.fromisoformat(f"{query['date']}T00:00Z")
            end = start + timedelta(1)
        if end - start > timedelta(31) or ("date" in query and (datetime.now(UTC) - start).days not in range(1, 31)):
            return 400, {}, {"error": {"message": "The range is not allowed."}}
        page = json.loads(_WRITERS[request.path]([c for c in self.calls if start <= c.started_at < end], self.cost))
        if "has_more" in page:
            first = int(query.get("page", "at 0").split()[1])
            more = first + 2 < len(page["data"])
            page |= {"data": page["data"][first : first + 2], "has_more": more}
            page["next_page"] = f"at {first + 2} &=" if more else None
        if "data_refreshed_at" in page:
            page["data_refreshed_at"] = self.refreshed_at and self.refreshed_at.isoformat()
        return 200, {}, page


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        sent = {name: self.headers[name] for name in _COMPARED_HEADERS if name in self.headers}
        request = Request(url.path, parse_qs(url.query), sent)
        self.server.requests.append(request)
        status, headers, body = self.server.script(request) or self.server.answer(request)
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        kind = "text/html" if isinstance(body, str) else "application/json"
        for name, value in ({"content-type": kind, "content-length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
