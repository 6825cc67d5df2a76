"""The proxy at the sizes that coding agents bring, and beside Portkey's gateway, with every check on.

The provider is a loopback server that parses each request and answers with a simulated reply.
Portkey takes part once `python -m scripts.portkey_gateway` has installed it.
"""

import asyncio
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, median

import aiohttp
import uvloop

from benchmarks.conversations import TOOLS, Conversation
from benchmarks.harness import Figure
from benchmarks.proxy import Client
from benchmarks.proxy_peers import PLAIN
from benchmarks.proxy_servers import HEADERS, PORTKEY, Ours, inferock, peer, portkey, portkey_headers
from pytest_inferock.core.home import Home

OPEN_CALLS, SMALL_CALLS = 80, 500
TURNS_A_ROUND, ROUNDS = 40, 5
STREAMS, LATER_TURNS = 200, 3
MOST_MB = 300

# The provider's events, and the seconds between them.
_AT_ONCE = {"x-events": "1", "x-gap-s": "0"}
_TWO_SECONDS = {"x-events": "100", "x-gap-s": "0.02"}
_HELD_OPEN = {"x-events": "3000", "x-gap-s": "0.2", "x-held": "true"}
_DIRECT = "a direct call"


def measure(scratch: Path) -> Iterator[Figure]:
    with peer("provider") as provider:
        for work in (_beside_portkey, _one_conversation, _beside_open_calls, _many_streams):
            # A proxy for each, so that none finds its conversations already counted.
            with inferock(provider, Home(scratch / work.__name__)) as ours:
                figures = uvloop.run(work(provider, ours, scratch))
            yield from figures


async def _beside_portkey(provider: str, ours: Ours, scratch: Path) -> list[Figure]:
    if not PORTKEY.exists():
        print("Portkey is left out. Install it with `python -m scripts.portkey_gateway`.", file=sys.stderr)
        return []
    client = Client(HEADERS | portkey_headers(provider))
    with portkey(scratch) as theirs:
        samples = await client.latencies({"direct": f"{provider}/v1", "ours": ours.url, "theirs": theirs}, PLAIN)
    ours.answered = client.answered[ours.url]
    added = [median(samples[name]) - median(samples["direct"]) for name in ("ours", "theirs")]
    return [Figure("Proxy, time added to a small call", "what Portkey's gateway adds", *added, "ms", 0.4)]


async def _one_conversation(provider: str, ours: Ours, _: Path) -> list[Figure]:
    """Each turn follows the last at once, so it meets whatever work the last one left."""
    conversation = Conversation(0)
    samples: dict[str, list[float]] = {f"{provider}/v1": [], ours.url: []}
    async with _session() as session:
        await _stream(session, ours.url, conversation.body, _AT_ONCE)
        for _round in range(ROUNDS):
            turns = [conversation.grow() or conversation.body for _ in range(TURNS_A_ROUND)]
            for url, taken in samples.items():
                ours.wait_for_grading()
                # The mean, since a median would hide work that falls on a few of the turns.
                taken.append(mean([(await _stream(session, url, body, _AT_ONCE))[1] * 1000 for body in turns]))
    ours.answered = 1 + ROUNDS * TURNS_A_ROUND
    direct, proxied = map(median, samples.values())
    return [Figure(f"Proxy, a growing 2 MB conversation with {TOOLS} tools", _DIRECT, proxied, direct, "ms", 2)]


async def _beside_open_calls(provider: str, ours: Ours, _: Path) -> list[Figure]:
    bodies = [Conversation(seed).body for seed in range(OPEN_CALLS)]
    client = Client()
    async with _session() as session:

        async def small_calls() -> list[float]:
            return [await client.call(session, ours.url, PLAIN) for _ in range(SMALL_CALLS)]

        await small_calls()
        ours.wait_for_grading()
        alone = await small_calls()
        replies = await asyncio.gather(*(_post(session, ours.url, body, _HELD_OPEN) for body in bodies))
        beside = await small_calls()
        await session.post(f"{provider}/release")
        await asyncio.gather(*(reply.read() for reply in replies))
        graded_meanwhile = await small_calls()
    ours.answered = client.answered[ours.url] + OPEN_CALLS
    work = f"Proxy, a small call while {OPEN_CALLS} calls of 2 MB are"
    return [
        Figure(f"{work} open", "alone", median(beside), median(alone), "ms", 2),
        Figure(f"{work} graded", "alone", median(graded_meanwhile), median(alone), "ms"),
    ]


async def _many_streams(provider: str, ours: Ours, _: Path) -> list[Figure]:
    conversations = [Conversation(seed) for seed in range(STREAMS)]

    async def turn(url: str) -> tuple[float, float, float]:
        """Seconds to the median first byte, to the end of the last stream, and until every call is graded."""
        async with _session() as session:
            started = time.perf_counter()
            taken = await asyncio.gather(*(_stream(session, url, each.body, _TWO_SECONDS) for each in conversations))
            ended = time.perf_counter()
        ours.wait_for_grading()
        return median(first for first, _ in taken), ended - started, time.perf_counter() - started

    async with _session() as session:
        # It loads the vocabulary, as the first turn of any conversation would have.
        await Client().call(session, ours.url, PLAIN)
    turns = []
    for _turn in range(1 + LATER_TURNS):
        turns.append((*await turn(f"{provider}/v1"), *await turn(ours.url)))
        for conversation in conversations:
            conversation.grow()
    ours.answered = 1 + STREAMS * len(turns)
    direct_first, direct, _, first, proxied, graded = map(median, zip(*turns[1:], strict=True))
    *_, new, new_graded = turns[0]
    work = f"Proxy, {STREAMS} such streams of 2 s at once"
    figures = [
        Figure(work, "direct calls", proxied, direct, "s", 1.5),
        Figure("Their median first byte", "direct calls", first, direct_first, "s"),
        Figure("Until all are graded", "direct calls", graded, direct, "s"),
        Figure(f"{work}, none seen before", "direct calls", new, direct, "s", 1.5),
        Figure("Until all are graded", "direct calls", new_graded, direct, "s"),
    ]
    if peak := ours.peak_mb():
        figures.append(Figure("The proxy's peak memory over those turns", "the limit", peak, MOST_MB, "MB", 1))
    return figures


def _session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(headers=HEADERS, connector=aiohttp.TCPConnector(limit=0), raise_for_status=True)


async def _post(session: aiohttp.ClientSession, url: str, body: bytes, pace: dict[str, str]) -> aiohttp.ClientResponse:
    return await session.post(f"{url}/chat/completions", data=body, headers=pace)


async def _stream(session: aiohttp.ClientSession, url: str, body: bytes, pace: dict[str, str]) -> tuple[float, float]:
    """Seconds to its first byte, and to its end."""
    started = time.perf_counter()
    async with await _post(session, url, body, pace) as reply:
        await reply.content.readany()
        first = time.perf_counter() - started
        await reply.content.read()
    return first, time.perf_counter() - started
