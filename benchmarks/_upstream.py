"""A scripted chat completions server that costs next to nothing: `python -m benchmarks._upstream PORT`.

It answers with the name of the model asked for. A stream whose prompt is a number pauses until that many are
open, which proves that they were all held at once.
"""

import asyncio
import json
import sys

from aiohttp import web

USAGE = {"prompt_tokens": 20, "completion_tokens": 20, "total_tokens": 40}
_barriers: dict[int, asyncio.Barrier] = {}


async def complete(request: web.Request) -> web.StreamResponse:
    chat = await request.json()
    head, words = {"id": "chatcmpl-1", "created": 1, "model": chat["model"]}, [chat["model"], *[" word"] * 19]
    if not chat.get("stream"):
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": "".join(words)},
            "finish_reason": "stop",
        }
        return web.json_response({**head, "object": "chat.completion", "choices": [choice], "usage": USAGE})

    async def send(**fields: object) -> None:
        await stream.write(
            f"data: {json.dumps({**head, 'object': 'chat.completion.chunk', **fields})}\n\n".encode()
        )

    stream = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await stream.prepare(request)
    for number, word in enumerate(words):
        await send(choices=[{"index": 0, "delta": {"content": word}, "finish_reason": None}])
        if number == 0 and (prompt := chat["messages"][-1]["content"]).isdecimal():
            await _barriers.setdefault(int(prompt), asyncio.Barrier(int(prompt))).wait()
    await send(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
    if chat.get("stream_options", {}).get("include_usage"):
        await send(choices=[], usage=USAGE)
    await stream.write(b"data: [DONE]\n\n")
    return stream


if __name__ == "__main__":
    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), backlog=1024, print=None, access_log=None)
