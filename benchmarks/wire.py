"""Time streamed turns through OpenAI's SDK: `python benchmarks/wire.py [--scale F]`.

The turn of `turns.py`, in 100 sessions at once, with `model_server.py` as the model and every
piece of text checked. Prints one JSON line, with the fields of `peers.py openai-agents wire`.
"""

import argparse
import asyncio
import json
import os
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from model_server import answer, serving
from turns import SETTINGS, Result, question, shown_messages, spread

from swarmlog import Agent, Runtime

TURNS = 5


def build_agent() -> Agent:
    runs: Counter[tuple[int, int]] = Counter()

    async def add(a: int, b: int) -> int:
        """Add two integers."""
        runs[a, b] += 1
        return a + b if runs[a, b] == 1 else -1  # A second run spoils the answer.

    return Agent("bench", "openai/bench", tools=[add], settings=SETTINGS)


async def talk(runtime: Runtime, conversation: int, turns: int) -> list[float]:
    times, session = [], runtime.session(str(conversation))
    for number in range(turns):
        start = time.perf_counter()
        *pieces, last = [
            chunk async for chunk in session.stream(question(conversation, number), "messages")
        ]
        times.append((time.perf_counter() - start) * 1000)
        expected = answer(conversation + number, shown_messages(number))
        if not "".join(each.text for each in pieces) == last.reply.text == expected:
            raise AssertionError(f"turn {conversation}/{number}: {last.reply}")
    return times


async def measure(kind: Any, conversations: int, store: Path) -> Result:
    async with Runtime(build_agent(), store / "log.db", kind) as runtime:
        await talk(runtime, conversations, 1)  # warm up
        start = time.perf_counter()
        each = await asyncio.gather(*(talk(runtime, c, TURNS) for c in range(conversations)))
        rate = conversations * TURNS / (time.perf_counter() - start)
    return spread([ms for conversation in each for ms in conversation]) | {"turns_per_s": rate}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies conversations")
    parser.add_argument("--runtime", choices=["ray", "inline"], default="ray")
    args = parser.parse_args()
    conversations = max(1, round(100 * args.scale))
    with serving() as url, tempfile.TemporaryDirectory() as store:
        os.environ.update(OPENAI_BASE_URL=url, OPENAI_API_KEY="none")
        result = asyncio.run(measure(args.runtime, conversations, Path(store)))
    peer = "swarmlog" if args.runtime == "ray" else "swarmlog-inline"
    head = {"peer": peer, "workload": "wire", "scale": args.scale}
    print(json.dumps(head | {key: round(value, 3) for key, value in result.items()}))


if __name__ == "__main__":
    main()
