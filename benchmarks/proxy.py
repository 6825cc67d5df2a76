"""The proxy, grading and storing every call, beside a direct call, a bare pass-through and LiteLLM's proxy.

The provider is a loopback server that answers at once with simulated replies, so only overhead is measured.
LiteLLM takes part once `python scripts/litellm_proxy.py` has installed it.
"""

import asyncio
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import uvloop

from benchmarks.harness import Figure
from benchmarks.proxy_peers import PLAIN, STREAMED
from benchmarks.proxy_servers import HEADERS, LITELLM, inferock, litellm, peer
from benchmarks.stores import fill
from pytest_inferock.core.home import Home

STORED_CALLS = 100_000
CONNECTIONS = 32
ROUNDS, CALLS_A_ROUND = 10, 100
# Long enough for the proxy's backlog to fill, so that what follows is the rate at which it grades and stores.
WARM_S, LOAD_S = 3, 4


def measure(scratch: Path) -> Iterator[Figure]:
    empty, full = Home(scratch / "empty"), Home(scratch / "full")
    fill(full, STORED_CALLS)
    client = Client()
    with ExitStack() as stack:
        provider = stack.enter_context(peer("provider"))
        proxies = [stack.enter_context(inferock(provider, home)) for home in (empty, full)]
        urls = {
            "direct": f"{provider}/v1",
            "bare": stack.enter_context(peer("bare", provider)) + "/v1",
            "ours": proxies[0].url,
            "full": proxies[1].url,
        }
        if LITELLM.exists():
            urls["litellm"] = stack.enter_context(litellm(provider, scratch))
        whole, first = (uvloop.run(client.latencies(urls, body)) for body in (PLAIN, STREAMED))
        rates = {name: uvloop.run(client.rate(urls[name])) for name in ("bare", "ours", "litellm") if name in urls}
        for proxy in proxies:
            proxy.answered = client.answered[proxy.url]

    def compared(work: str, samples: dict[str, list[float]], name: str, floor: str, target: float | None) -> Figure:
        floor_name = {"direct": "a direct call", "ours": "an empty store"}[floor]
        return Figure(
            work, floor_name, statistics.median(samples[name]), statistics.median(samples[floor]), "ms", target
        )

    yield compared("Proxy, median per call", whole, "ours", "direct", 4)
    yield compared("Proxy, median to a stream's first byte", first, "ours", "direct", 4)
    slowest = [statistics.quantiles(whole[name], n=100)[-1] for name in ("ours", "direct")]
    yield Figure("Proxy, 99th percentile per call", "a direct call", *slowest, "ms")
    yield compared(f"Proxy, median per call after {STORED_CALLS:,} stored", whole, "full", "ours", 1.1)
    yield compared(f"Proxy, median to first byte after {STORED_CALLS:,} stored", first, "full", "ours", 1.1)
    yield compared("Bare pass-through, median per call", whole, "bare", "direct", None)
    bare = "a bare aiohttp pass-through"
    yield Figure(f"Proxy, sustained at {CONNECTIONS} connections", bare, rates["ours"], rates["bare"], "/s", 0.25, True)
    if "litellm" in urls:
        yield compared("LiteLLM's proxy, median per call", whole, "litellm", "direct", None)
        yield compared("LiteLLM's proxy, median to a stream's first byte", first, "litellm", "direct", None)
        yield Figure(f"LiteLLM's proxy at {CONNECTIONS} connections", bare, rates["litellm"], rates["bare"], "/s")


class Client:
    def __init__(self, headers: dict[str, str] = HEADERS) -> None:
        self._headers = headers
        self.answered: Counter[str] = Counter()

    async def latencies(self, urls: dict[str, str], body: bytes) -> dict[str, list[float]]:
        """Calls one after another. The servers take turns, and the first round only warms them."""
        samples: dict[str, list[float]] = {name: [] for name in urls}
        async with aiohttp.ClientSession(headers=self._headers) as session:
            for number in range(ROUNDS + 1):
                for name, url in urls.items():
                    calls = CALLS_A_ROUND // 10 if name == "litellm" else CALLS_A_ROUND
                    taken = [await self.call(session, url, body) for _ in range(calls)]
                    samples[name] += taken if number else []
                    # What one server has left to do must not fall on the next.
                    await asyncio.sleep(0.1 if number else 1)
        return samples

    async def rate(self, url: str) -> float:
        async def keep_calling() -> int:
            counted = 0
            while time.perf_counter() < end:
                await self.call(session, url, PLAIN)
                counted += end - LOAD_S <= time.perf_counter() < end
            return counted

        async with aiohttp.ClientSession(headers=self._headers) as session:
            end = time.perf_counter() + WARM_S + LOAD_S
            counts = await asyncio.gather(*(keep_calling() for _ in range(CONNECTIONS)))
        await asyncio.sleep(1)
        return sum(counts) / LOAD_S

    async def call(self, session: aiohttp.ClientSession, url: str, body: bytes) -> float:
        """Milliseconds to the whole reply or, for a stream, to the first byte of its body."""
        started = time.perf_counter()
        async with session.post(f"{url}/chat/completions", data=body, raise_for_status=True) as reply:
            await (reply.content.readany() if body is STREAMED else reply.content.read())
            elapsed = time.perf_counter() - started
            await reply.content.read()
        self.answered[url] += 1
        return elapsed * 1000
