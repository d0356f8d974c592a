"""The model of the `wire` workload: a lean server of OpenAI's Responses protocol.

It asks for add(a, b), then streams the answer in 40 deltas, each in a write of its own. It needs
only the standard library, so that it runs in the peers' environment too.
"""

import asyncio
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

Json = dict[str, Any]
DELTAS, LENGTH = 40, 400
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
USAGE = {
    "input_tokens": 500,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": DELTAS,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 500 + DELTAS,
}


def answer(total: object, shown: int) -> str:
    """Name the tool's result and the history's length, so that both get checked."""
    return f"{total} {shown} ".ljust(LENGTH, "a")


def _call(content: str | list[Json]) -> Iterator[Json]:
    a, b, _ = (content if isinstance(content, str) else content[0]["text"]).split()
    arguments = json.dumps({"a": int(a), "b": int(b)})
    item = {"type": "function_call", "id": f"fc_{b}", "call_id": f"call_{b}", "name": "add"}
    place = {"item_id": item["id"]}
    yield {"type": "output_item.added", "item": item | {"arguments": "", "status": "in_progress"}}
    yield {"type": "function_call_arguments.delta", "delta": arguments, **place}
    yield {"type": "function_call_arguments.done", "arguments": arguments, **place}
    yield {
        "type": "output_item.done",
        "item": item | {"arguments": arguments, "status": "completed"},
    }


def _message(text: str, id: str) -> Iterator[Json | tuple[str, str]]:
    item = {"type": "message", "id": id, "role": "assistant"}
    part = {"type": "output_text", "text": text, "annotations": []}
    place, step = {"item_id": id, "content_index": 0}, LENGTH // DELTAS
    yield {"type": "output_item.added", "item": item | {"content": [], "status": "in_progress"}}
    yield {"type": "content_part.added", "part": part | {"text": ""}, **place}
    yield from ((text[at : at + step], id) for at in range(0, LENGTH, step))
    yield {"type": "output_text.done", "text": text, "logprobs": [], **place}
    yield {"type": "content_part.done", "part": part, **place}
    yield {"type": "output_item.done", "item": item | {"content": [part], "status": "completed"}}


def _chunk(event: Json, number: int) -> bytes:
    event = event | {"type": f"response.{event['type']}", "sequence_number": number}
    data = f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(data), data)


@lru_cache(10_000)
def _delta(text: str, id: str, number: int) -> bytes:
    """The server shares the cores with what is measured, so it encodes as little as it can."""
    place = {"item_id": id, "content_index": 0, "output_index": 0}
    return _chunk({"type": "output_text.delta", "delta": text, "logprobs": [], **place}, number)


def _writes(request: Json) -> Iterator[bytes]:
    items, last = request["input"], request["input"][-1]
    if last.get("type") == "function_call_output":
        steps = _message(answer(last["output"], len(items)), f"msg_{last['call_id']}")
    else:
        steps = _call(last["content"])
    response = {"id": "resp_1", "object": "response", "created_at": 0, "model": request["model"]}
    response |= {"tools": request["tools"], "tool_choice": "auto", "parallel_tool_calls": True}
    begun = response | {"status": "in_progress", "output": []}
    yield HEAD + _chunk({"type": "created", "response": begun}, 0)
    for number, step in enumerate(steps, 1):
        is_delta = isinstance(step, tuple)
        yield _delta(*step, number) if is_delta else _chunk(step | {"output_index": 0}, number)
    ending = {"status": "completed", "output": [step["item"]], "usage": USAGE}
    yield _chunk({"type": "completed", "response": response | ending}, number + 1) + b"0\r\n\r\n"


class _Connection(asyncio.Protocol):
    def __init__(self, replies: dict[Any, Iterator[bytes]]) -> None:
        self._replies, self._read = replies, b""

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        self._replies.pop(self._transport, None)

    def data_received(self, data: bytes) -> None:
        self._read += data
        head, has_ended, body = self._read.partition(b"\r\n\r\n")
        if has_ended and len(body) == int(re.findall(rb"(?i)content-length: (\d+)", head)[0]):
            if not self._replies:
                asyncio.get_running_loop().call_soon(_write_round, self._replies)
            self._replies[self._transport], self._read = _writes(json.loads(body)), b""


def _write_round(replies: dict[Any, Iterator[bytes]]) -> None:
    """Each open reply gets one event, so that replies interleave as a real server's do."""
    for transport, writes in list(replies.items()):
        if data := next(writes, None):
            transport.write(data)
        else:
            del replies[transport]
    if replies:
        asyncio.get_running_loop().call_soon(_write_round, replies)


async def _main() -> None:
    replies: dict[Any, Iterator[bytes]] = {}
    server = await asyncio.get_running_loop().create_server(
        lambda: _Connection(replies), "127.0.0.1", 0, backlog=4096
    )
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await asyncio.to_thread(sys.stdin.read)  # It ends with its parent, however that ends.


@contextmanager
def serving() -> Iterator[str]:
    """Run it in a process of its own, and give its address."""
    command, pipe = [sys.executable, __file__], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


if __name__ == "__main__":
    asyncio.run(_main())
