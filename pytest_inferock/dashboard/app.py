"""The dashboard's routes, on the proxy's server."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from aiohttp import web

from pytest_inferock.core.home import Home
from pytest_inferock.dashboard import assumption_pages, call_pages, cost_pages, invoice_pages
from pytest_inferock.dashboard.guard import asset, private
from pytest_inferock.dashboard.pages import Pages
from pytest_inferock.dashboard.queries import RUN_ID
from pytest_inferock.dashboard.readers import Readers
from pytest_inferock.dashboard.run_pages import RunPages
from pytest_inferock.proxy.guard import LocalKey
from pytest_inferock.proxy.server import Proxy
from pytest_inferock.report.html import STYLESHEET

_RUN = f"/runs/{{run:{RUN_ID}}}"
_STATIC = Path(__file__).parent / "static"
_ASSETS = {STYLESHEET: "text/css", _STATIC / "dashboard.css": "text/css", _STATIC / "dashboard.js": "text/javascript"}


def mount(proxy: Proxy, home: Home) -> Callable[[], None]:
    """Adds the routes. Returns a function that aborts a test run, to call as soon as the server starts to stop."""
    readers, key, test = Readers(home), LocalKey(proxy.key), RunPages(home)
    pages = Pages(proxy, readers, test.baseline_notes_on)
    routes = [
        web.get("/", pages.overview),
        web.get("/runs", pages.runs),
        web.get(_RUN, pages.receipt),
        web.get(_RUN + r"/{file:receipt\.(?:html|json|md)|calls\.jsonl}", pages.download),
        web.get("/calls", partial(call_pages.listing, readers)),
        web.get("/calls/{call}", partial(call_pages.one, readers)),
        web.get("/costs", partial(cost_pages.show, readers)),
        web.get("/invoices", partial(invoice_pages.listing, readers)),
        web.get("/invoices/{result}/{provider}", partial(invoice_pages.letter, readers)),
        web.get("/invoices/{result}/{provider}/claim.{kind:md|csv}", partial(invoice_pages.download, readers)),
        web.get("/connect", pages.connect),
        web.get("/assumptions", partial(assumption_pages.show, readers)),
        web.post("/assumptions", partial(assumption_pages.save, readers)),
        web.get("/test", test.choose),
        web.post("/test/estimate", test.submit),
        web.get("/test/estimate", test.estimate),
        web.post("/test/start", test.start),
        web.get("/test/progress", test.progress),
        web.post("/test/abort", test.abort),
    ]
    for route in routes:
        proxy.app.router.add_route(route.method, route.path, partial(private, key, route.handler))
    for path, content_type in _ASSETS.items():
        proxy.app.router.add_get(f"/static/{path.name}", partial(asset, path, content_type))

    async def close(_: web.Application) -> None:
        await test.close()
        readers.close()

    proxy.app.on_shutdown.append(close)
    return test.stop
