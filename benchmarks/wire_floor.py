"""The floor of `wire`: its two model calls through OpenAI's bare SDK, with nothing stored.

`python benchmarks/wire_floor.py typed` reads the SDK's own events, as the peers do. `raw` only
takes the bytes. Prints one JSON line, with the CPU time a turn of this process and of the server.
"""

import argparse
import asyncio
import time
from typing import Any

import httpx2
import openai
import psutil
from model_server import serving
from timing import Result, Size, add_size_options, measure, print_line, question


async def run(url: str, how: str, size: Size) -> Result:
    client = openai.AsyncOpenAI(
        base_url=url, api_key="none", http_client=openai.DefaultAioHttpClient()
    )
    turns = 0

    async def ask(item: dict[str, str]) -> None:
        body: Any = {"model": "bench", "tools": [], "input": [item], "stream": True}
        if how == "typed":
            assert [each async for each in await client.responses.create(**body)][-1].response
        else:
            reply = await client.post("/responses", body=body, cast_to=httpx2.Response, stream=True)
            assert b"response.completed" in await reply.aread()

    async def turn(conversation: int, number: int) -> None:
        nonlocal turns
        await ask({"role": "user", "content": question(conversation, number)})
        await ask({"type": "function_call_output", "call_id": f"call_{number}", "output": "3"})
        turns += 1

    async with client:
        await turn(0, 0)  # The SDK imports its types.
        (server,) = psutil.Process().children()
        own, servers = time.process_time(), sum(server.cpu_times()[:2])
        result = await measure(turn, "wire", size)
        own, servers = time.process_time() - own, sum(server.cpu_times()[:2]) - servers
    return result | {"cpu_ms": own * 1000 / turns, "server_cpu_ms": servers * 1000 / turns}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("how", choices=["typed", "raw"])
    add_size_options(parser)
    args = parser.parse_args()
    with serving() as url:
        result = asyncio.run(run(url, args.how, Size.of(args)))
    print_line(f"openai-{args.how}", "wire", Size.of(args), result)


if __name__ == "__main__":
    main()
