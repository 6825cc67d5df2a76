"""Prices and bounds, against recorded calls."""

import base64
import gzip
import json
from decimal import Decimal
from functools import cache

import genai_prices
import pytest
from msgspec.structs import replace

from pytest_inferock.core.settings import Settings
from pytest_inferock.pricing.bill import price_reply
from pytest_inferock.pricing.book import PriceBook
from pytest_inferock.pricing.rates import Unpriced
from pytest_inferock.providers.adapters import read_reply, read_request
from pytest_inferock.providers.registry import entry_of
from pytest_inferock.providers.routes import owner_of
from pytest_inferock.records.billing import Billing, Metered
from pytest_inferock.records.exchange import Exchange, Origin
from pytest_inferock.records.reply import Reply
from pytest_inferock.records.request import Request
from pytest_inferock.wire.paths import wire_of
from tests.support.grading import TODAY
from tests.support.traffic import TRAFFIC

HOSTS = TRAFFIC.with_name("traffic-hosts")
pytestmark = pytest.mark.skipif(not (TRAFFIC.is_dir() and HOSTS.is_dir()), reason="no recorded traffic in ../shared")
BOOK = PriceBook(Settings())


def body_of(message):
    return (
        base64.b64decode(message["body_base64"]) if "body_base64" in message else (message.get("body") or "").encode()
    )


@cache
def labelled(folder):
    """Each exchange on a known host that billed tokens, with its label."""
    labels = {label["id"]: label for label in map(json.loads, (folder / "labels.jsonl").read_bytes().splitlines())}
    found = []
    for path in sorted(folder.glob("*.jsonl.gz")):
        for line in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()):
            asked, answered, label = line["request"], line["response"], labels.get(line["id"], {})
            if label.get("input") is not None and (provider := owner_of(asked["url"])):
                exchange = Exchange(
                    origin=Origin(run_id="run"),
                    provider=provider,
                    route=wire_of("POST", asked["url"], ("openrouter_chat",) if entry_of(provider).router else ()),
                    url=asked["url"],
                    started_at=TODAY,
                    request_headers={},
                    request_body=body_of(asked),
                    status=answered["status"],
                    response_headers=answered["headers"],
                    response_body=body_of(answered),
                )
                found.append((exchange, label))
    return found


def library_price(exchange, label):
    start = exchange.url.split("/")[3]
    provider = f"huggingface_{start}" if exchange.provider == "huggingface" else entry_of(exchange.provider).prices
    names = [None if provider == "aws" else label["served_model"], label["requested_model"]]
    usage = genai_prices.Usage(input_tokens=label["input"], output_tokens=label["output"] or 0)
    for name in filter(None, names):
        try:
            price = genai_prices.calc_price(usage, name, provider_id=provider, genai_request_timestamp=TODAY)
        except LookupError:
            continue
        # It gives a model that it has no rate for a price of zero.
        return price.total_price if price.model_price.input_mtok else None
    return None


def test_all_that_the_library_prices_costs_the_same():
    compared = 0
    for exchange, label in labelled(HOSTS):
        if (expected := library_price(exchange, label)) is not None:
            request = Request(model=label["requested_model"], path_start=exchange.url.split("/")[3])
            billing = Billing(parts=(Metered(input=label["input"], output=label["output"] or 0),))
            reply = Reply(outcome="delivered", model=label["served_model"], billing=billing)
            price = price_reply(BOOK, exchange.provider, request, reply, TODAY)
            assert price.expected_usd == pytest.approx(expected), label["id"]
            compared += 1
    assert compared >= 1785


@pytest.mark.parametrize("folder", [TRAFFIC, HOSTS], ids=lambda folder: folder.name)
def test_no_call_costs_more_than_its_bounds(folder):
    bounded, settled, over = 0, 0, []
    for exchange, label in labelled(folder):
        # Its recorder put these words in place of the prompt that was billed.
        if b"very very long system prompt" in exchange.request_body:
            continue
        provider, request = exchange.provider, read_request(exchange)
        reply = read_reply(exchange, request)
        try:
            price = price_reply(BOOK, provider, request, reply, TODAY)
        except Unpriced:
            continue
        cost = (reply.billing and reply.billing.charge_usd) or (price.expected_usd if price else Decimal(0))
        try:
            before = BOOK.bound(provider, request, TODAY)
        except Unpriced:
            before = None
        after = BOOK.delivered_bound(provider, request, replace(reply, billing=None), TODAY)
        bounded += before is not None
        settled += after is not None
        over += [
            (label["id"], request.model, cost, bound) for bound in (before, after) if bound is not None and cost > bound
        ]
    assert over == []
    assert bounded > 1000
    assert settled > 20
