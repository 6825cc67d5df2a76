"""The servers beside the proxy in its benchmark, each run as a process of its own. Each prints its URL.

provider       answers at once with a simulated chat reply, under a fresh id
               A request with the header x-events gets that many events, x-gap-s seconds apart.
               With x-held too, its stream ends early, at the next request to /release.
bare UPSTREAM  a streaming pass-through on aiohttp that measures nothing: the floor
"""

import asyncio
import itertools
import json
import socket
import sys

import aiohttp
import uvloop
from aiohttp import web

from pytest_inferock.simulator import Simulator

MODEL = "gpt-5.4-mini"
_ASKED = {
    "model": MODEL,
    "max_completion_tokens": 500,
    "messages": [{"role": "user", "content": "Summarise the release notes for the billing service."}],
}
PLAIN = json.dumps(_ASKED).encode()
STREAMED = json.dumps({**_ASKED, "stream": True, "stream_options": {"include_usage": True}}).encode()


def _provider():
    numbers = itertools.count()
    whole, stream = (
        Simulator().answer("openai", "POST", "/v1/chat/completions", {}, body) for body in (PLAIN, STREAMED)
    )
    whole_id = json.loads(whole.body)["id"].encode()
    stream_id = json.loads(stream.chunks[0].removeprefix(b"data: "))["id"].encode()

    released = asyncio.Event()

    async def answer(request):
        if request.path == "/release":
            released.set()
            return web.Response()
        fresh = b"chatcmpl-%029d" % next(numbers)
        model, streamed = map(json.loads(body := await request.read()).get, ("model", "stream"))
        if "x-events" in request.headers:
            return await _paced(request, {"id": fresh.decode(), "model": model}, len(body), released)
        if not streamed:
            return web.Response(body=whole.body.replace(whole_id, fresh), content_type="application/json")
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(stream.chunks[0].replace(stream_id, fresh))
        await response.write_eof(b"".join(stream.chunks[1:]).replace(stream_id, fresh))
        return response

    return answer


async def _paced(request, names, request_bytes, released):
    def event(choices, **more):
        return (
            b"data: %b\n\n"
            % json.dumps({**names, "object": "chat.completion.chunk", "choices": choices, **more}).encode()
        )

    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    word = event([{"index": 0, "delta": {"content": " word"}}])
    await response.write(word)
    events = 1
    while events < int(request.headers["x-events"]) and not ("x-held" in request.headers and released.is_set()):
        events += 1
        await asyncio.sleep(float(request.headers["x-gap-s"]))
        await response.write(word)
    # Somewhat under the true count, and mostly from the cache, as an agent's later turns are.
    tokens = request_bytes // 5
    usage = {
        "prompt_tokens": tokens,
        "completion_tokens": events,
        "total_tokens": tokens + events,
        "prompt_tokens_details": {"cached_tokens": tokens * 9 // 10},
        "completion_tokens_details": {"reasoning_tokens": 0},
    }
    ending = event([{"index": 0, "delta": {}, "finish_reason": "stop"}]) + event([], usage=usage)
    await response.write_eof(ending + b"data: [DONE]\n\n")
    return response


def _bare(upstream):
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), auto_decompress=False)

    async def carry(request):
        headers = {name: value for name, value in request.headers.items() if name.lower() != "host"}
        async with session.post(upstream + request.path, data=await request.read(), headers=headers) as reply:
            response = web.StreamResponse(status=reply.status, headers={"content-type": reply.headers["content-type"]})
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
            return response

    return carry


async def _serve(role, *arguments):
    app = web.Application(client_max_size=2**26)
    app.router.add_post("/{path:.*}", {"provider": _provider, "bare": _bare}[role](*arguments))
    listening = socket.create_server(("127.0.0.1", 0), backlog=1024)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.SockSite(runner, listening, backlog=1024).start()
    print(f"http://127.0.0.1:{listening.getsockname()[1]}", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_serve(*sys.argv[1:]))
