"""Time streamed turns through OpenAI's SDK: `python benchmarks/wire.py [--scale F]`.

The turn of `turns.py`, in 100 sessions at once, with `model_server.py` as the model and every
piece of text checked. Prints one JSON line, with the fields of `peers.py openai-agents wire`.
"""

import argparse
import asyncio
import os
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from model_server import answer, serving
from timing import Result, Size, Turn, add_size_options, measure, print_line, question
from turns import SETTINGS, shown_messages

from swarmlog import Agent, Runtime


def build_agent() -> Agent:
    runs: Counter[tuple[int, int]] = Counter()

    async def add(a: int, b: int) -> int:
        """Add two integers."""
        runs[a, b] += 1
        return a + b if runs[a, b] == 1 else -1  # A second run spoils the answer.

    return Agent("bench", "openai/bench", tools=[add], settings=SETTINGS)


def turn_of(runtime: Runtime) -> Turn:
    async def turn(conversation: int, number: int) -> None:
        chunks = runtime.session(str(conversation)).stream(
            question(conversation, number), "messages"
        )
        *pieces, last = [chunk async for chunk in chunks]
        expected = answer(conversation + number, shown_messages(number))
        if not "".join(each.text for each in pieces) == last.reply.text == expected:
            raise AssertionError(f"turn {conversation}/{number}: {last.reply}")

    return turn


async def run(kind: Any, size: Size, store: Path) -> Result:
    async with Runtime(build_agent(), store / "log.db", kind) as runtime:
        return await measure(turn_of(runtime), "wire", size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_size_options(parser)
    parser.add_argument("--runtime", choices=["ray", "inline"], default="ray")
    args = parser.parse_args()
    size = Size.of(args)
    with serving() as url, tempfile.TemporaryDirectory() as store:
        os.environ.update(OPENAI_BASE_URL=url, OPENAI_API_KEY="none")
        result = asyncio.run(run(args.runtime, size, Path(store)))
    print_line("swarmlog" if args.runtime == "ray" else "swarmlog-inline", "wire", size, result)


if __name__ == "__main__":
    main()
