import asyncio
import http.client
import json
import os
import urllib.request

import aiohttp
import anthropic
import boto3
import httpx
import openai
import pytest
import requests
import urllib3
import vcr
from asking import CANNED, CHAT, CLAUDE, KEY, PROMPT, SERVER, URL, post

LABELS = {"X-Inferock-Labels": "team=search"}
HEADERS = {"authorization": f"Bearer {KEY}", "content-type": "application/json", **LABELS}
BODY = json.dumps(CHAT).encode()

pytestmark = pytest.mark.inferock(labels={"suite": "module", "team": "module"})


def test_httpx():
    with httpx.Client() as client:
        request = client.build_request("POST", URL, content=BODY, headers=HEADERS)
        assert [client.send(request).status_code for _ in range(2)] == [200, 200]


def test_openai():
    async def ask():
        async with openai.AsyncOpenAI(default_headers=LABELS) as client:
            await client.chat.completions.create(**CHAT)

    asyncio.run(ask())


def test_anthropic_and_its_free_count():
    client = anthropic.Anthropic(default_headers=LABELS)
    client.messages.count_tokens(model=CLAUDE["model"], messages=CLAUDE["messages"])
    client.messages.create(**CLAUDE)


def test_requests():
    requests.post(URL, data=iter([BODY]), headers=HEADERS).raise_for_status()
    requests.delete(f"{SERVER}/openai/v1/files/file-1", headers=HEADERS)


def test_urllib():
    assert urllib.request.urlopen(urllib.request.Request(URL, BODY, HEADERS)).read()
    assert urllib3.request("POST", URL, body=BODY, headers=HEADERS).status == 200


def test_aiohttp():
    async def ask():
        async with aiohttp.ClientSession(headers=HEADERS) as session:
            for _ in range(2):
                async with session.post(URL, data=BODY) as response:
                    assert (await response.json())["usage"]

    asyncio.run(ask())


def test_boto3():
    client = boto3.client("bedrock-runtime")
    client.meta.events.register("before-call.*.*", lambda params, **_: params["headers"].update(LABELS))
    client.converse(modelId="amazon.nova-micro-v1:0", messages=[{"role": "user", "content": [{"text": PROMPT}]}])


class Native(httpx.BaseTransport):
    def handle_request(self, request):
        assert "x-inferock-labels" not in request.headers
        return httpx.Response(200, json=CANNED)


class OnHttpClient(httpx.BaseTransport):
    def handle_request(self, request):
        connection = http.client.HTTPConnection(request.url.host, request.url.port)
        connection.request("POST", request.url.path, request.read(), dict(request.headers))
        return httpx.Response(200, content=connection.getresponse().read())


def test_own_transports():
    for transport in (Native(), OnHttpClient()):
        client = httpx.Client(transport=transport)
        request = client.build_request("POST", URL, content=BODY, headers=HEADERS)
        client.send(request)
        assert request.headers["x-inferock-labels"] == "team=search"


def test_recorded_and_replayed():
    for _ in range(2):
        with vcr.use_cassette("cassette.yaml"):
            httpx.post(URL, content=BODY, headers=HEADERS)


def test_signed():
    signature = {"signature-input": 'sig=("@method" "x-inferock-labels")'}
    httpx.post(URL, content=BODY, headers={**HEADERS, **signature}).raise_for_status()


def test_own_service():
    httpx.post(f"{os.environ['OWN_SERVICE']}/openai/orders", json={}, headers=LABELS)


@pytest.mark.inferock(labels={"team": "поиск", "user": "marker"})
def test_marker():
    post(user="u-7")


@pytest.mark.inferock(labels={"no good": "x"})
def test_bad_marker():
    post()
