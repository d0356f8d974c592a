"""Time what must not grow with a store: `python benchmarks/flat.py [--scale X] [--store URL]`.

Each call is timed at one size and at ten times that: `sessions(limit=10)` and an empty `pending()`
by the number of sessions, waking a new fork by its turns, and `history()` and reading a shared
state after a restart by the size and the number of the state's values. Prints one JSON line, with
medians in milliseconds and their ratios.
"""

import argparse
import asyncio
import json
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from swarmlog import Agent, Runtime, State, Swarm

REPEATS, AT_ONCE, SETS = 9, 200, 20
SWARM = Swarm(
    "flat",
    [Agent("a", "mock/echo")],
    states=[State("cart"), State("stock", scope="shared")],
    settings={"keep_messages": 20},
)


async def seconds(call: Callable[[], Awaitable[object]]) -> float:
    began = time.perf_counter()
    await call()
    return time.perf_counter() - began


async def timed(call: Callable[[], Awaitable[object]]) -> float:
    return median([await seconds(call) for _ in range(REPEATS)])


async def figures_at(store: str, scale: float, times: int) -> dict[str, float]:
    sessions, turns = max(10, int(1000 * scale)) * times, max(1, int(200 * scale)) * times
    found, value = {}, "x" * int(200_000 * scale)
    async with Runtime(SWARM, store, "inline") as runtime:
        for start in range(0, sessions, AT_ONCE):
            some = range(start, min(start + AT_ONCE, sessions))
            await asyncio.gather(*(runtime.session(f"s{each}").send("Hi.") for each in some))
        found["sessions"] = await timed(partial(runtime.sessions, limit=10))
        found["pending"] = await timed(runtime.pending)
        long, large = runtime.session(f"long{times}"), runtime.session(f"large{times}")
        for _ in range(turns):
            await long.send("Hi.")
        forks = [await long.fork(f"fork{times}-{each}") for each in range(3)]
        found["fork_wake"] = median([await seconds(each.active_agent) for each in forks])
        for number in range(SETS):
            await large.send("Hi.")
            await large.state("cart").set([number, value * times])
        found["history"] = await timed(large.history)
        for number in range(SETS // 2 * times):
            await runtime.state("stock").set([number, value * 10])
    restarts = []
    for _ in range(3):
        async with Runtime(SWARM, store, "inline") as runtime:
            restarts.append(await seconds(runtime.state("stock").get))
    return found | {"state_after_restart": median(restarts)}


async def measure(store: str, scale: float) -> dict[str, Any]:
    small, large = await figures_at(store, scale, 1), await figures_at(store, scale, 10)
    return {
        name: {
            "ms": round(small[name] * 1000, 3),
            "at_ten_times_ms": round(large[name] * 1000, 3),
            "ratio": round(large[name] / small[name], 2),
        }
        for name in small
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--store", help="an empty PostgreSQL database, in place of SQLite")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        store = given.store or str(Path(folder, "log.db"))
        print(json.dumps(asyncio.run(measure(store, given.scale))))


if __name__ == "__main__":
    main()
