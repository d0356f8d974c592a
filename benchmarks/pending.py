"""Time `runtime.pending`: `python benchmarks/pending.py [--sessions N] [--waiting N]`.

An empty list is timed in a store of N idle sessions, and again at ten times that. Then the first
and the last page of a long queue are timed. Prints one JSON line, with medians in milliseconds.
"""

import argparse
import asyncio
import json
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from swarmlog import Agent, Runtime, tool
from swarmlog.testing import ModelRequest, ScriptedModel, call

PAGE, AT_ONCE, REPEATS = 20, 200, 25


@tool(approval=True)
def refund() -> str:
    return "Paid."


def reply(request: ModelRequest) -> Any:
    return call("refund") if request.messages[-1].text == "Refund." else "Hello."


async def fill(runtime: Runtime, text: str, numbers: range) -> None:
    for start in range(0, len(numbers), AT_ONCE):
        some = numbers[start : start + AT_ONCE]
        await asyncio.gather(*(runtime.session(f"{text}{each}").send(text) for each in some))


async def timed(runtime: Runtime, expected: int, **filters: Any) -> float:
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        found = await runtime.pending(**filters)
        times.append((time.perf_counter() - began) * 1000)
        assert len(found) == expected
    return round(median(times), 3)


async def measure(sessions: int, waiting: int, store: Path) -> dict[str, Any]:
    figures: dict[str, Any] = {"sessions": sessions, "waiting": waiting}
    async with Runtime(
        Agent("a", ScriptedModel(reply), tools=[refund]), store, "inline"
    ) as runtime:
        await fill(runtime, "Hi.", range(sessions))
        figures["empty_ms"] = await timed(runtime, 0)
        await fill(runtime, "Hi.", range(sessions, 10 * sessions))
        figures["empty_at_ten_times_ms"] = await timed(runtime, 0)
        await fill(runtime, "Refund.", range(waiting))
        figures["first_page_ms"] = await timed(runtime, PAGE, limit=PAGE)
        before_last = (await runtime.pending())[-PAGE - 1]
        figures["last_page_ms"] = await timed(runtime, PAGE, limit=PAGE, after=before_last)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=2000)
    parser.add_argument("--waiting", type=int, default=5000, help=f"more than {PAGE}")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "log.db")
        print(json.dumps(asyncio.run(measure(given.sessions, given.waiting, store))))


if __name__ == "__main__":
    main()
