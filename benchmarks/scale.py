"""Check swarmlog at scale, on Ray: `python benchmarks/scale.py CHECK [--scale F]`.

live      10,000 sessions, each with a full window, fit in 2 GB for the whole process tree.
stored    With 100,000 sessions in the store, start-up and a cold turn are as quick as with 100.
overload  Ten times the load that can be served gets `Overloaded`, with flat memory and latency.
churn     10,000 sessions come and go. Memory and Ray's table of dead actors stay flat.

The turn is that of `turns.py`. Prints one JSON line, and exits with 1 unless it says `"met": true`.
"""

import argparse
import asyncio
import itertools
import json
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from statistics import median

from timing import Result, spread
from turns import PAST, SETTINGS, build_agent, running, talk, tree_mib

from swarmlog import Agent, Overloaded, Runtime
from swarmlog.events.codec import Blob
from swarmlog.events.log import Append, read_all, session_stream
from swarmlog.events.references import blobs_named
from swarmlog.events.stores.locations import open_log
from swarmlog.projections.loading import load_state

AT_ONCE = 500
FLAT = 1.1
"""How much memory may grow, once it has settled, and still count as flat."""
NOISE = 1.25
"""How much two timings may differ and still count as the same."""


async def talk_in_all(runtime: Runtime, conversations: Iterable[int], turns: int) -> None:
    waiting = iter(conversations)

    async def work() -> None:
        for conversation in waiting:
            await talk(runtime, conversation, range(turns))

    await asyncio.gather(*(work() for _ in range(AT_ONCE)))


async def live(scale: float, folder: Path) -> Result:
    count = round(10_000 * scale)
    async with running("ray", folder) as runtime:
        empty = tree_mib()
        await talk_in_all(runtime, range(count), PAST + 1)
        full = tree_mib()
    return {
        "sessions": count,
        "empty_mib": empty,
        "full_mib": full,
        "kib_per_session": (full - empty) * 1024 / count,
        "met": full * 2**20 <= 2e9,
    }


async def fill(folder: Path, count: int, real: int) -> None:
    """Run a turn in `real` sessions, and copy one for the rest, which is much quicker."""
    async with running("inline", folder) as runtime:
        await talk_in_all(runtime, range(real), 1)
    log, source = await open_log(str(folder / "log.db")), session_stream("0")
    try:
        events, summary = await read_all(log, source), (await load_state(log, source)).summary()
        digests = {digest for event in events for digest in blobs_named(event)}
        blobs = [Blob(digest, await log.blob(digest)) for digest in digests]
        for start in range(real, count, AT_ONCE):
            streams = map(session_stream, map(str, range(start, min(start + AT_ONCE, count))))
            await log.append(*(Append(each, 0, events, blobs, summary) for each in streams))
    finally:
        await log.close()


async def stored(scale: float, folder: Path) -> Result:
    sizes, rounds, each = {"small": 100, "large": max(100, round(100_000 * scale))}, 5, 20
    for name, count in sizes.items():
        await fill(folder / name, count, rounds * each)
    async with running("ray", folder):  # Ray's own start is the same for any store.
        pass
    times: dict[str, list[float]] = {}
    for number, name in itertools.product(range(rounds), sizes):
        start = time.perf_counter()
        async with running("ray", folder / name) as runtime:
            times.setdefault(f"{name}_start_ms", []).append((time.perf_counter() - start) * 1000)
            for conversation in range(number * each, (number + 1) * each):
                cold = await talk(runtime, conversation, range(1, 2))
                times.setdefault(f"{name}_turn_ms", []).extend(cold)
    ms = {name: median(some) for name, some in times.items()}
    met = all(ms[f"large_{of}_ms"] <= NOISE * ms[f"small_{of}_ms"] for of in ("start", "turn"))
    return {"sessions": sizes["large"], **ms, "met": met}


class Flood:
    """Starts a turn in a new session at a steady rate, whatever becomes of the earlier ones."""

    def __init__(self, runtime: Runtime, rate: float) -> None:
        self._runtime, self._rate = runtime, rate
        self.offered = self.refused = 0
        self.times: list[float] = []

    async def run(self, seconds: float) -> None:
        start = time.monotonic()
        async with asyncio.TaskGroup() as turns:
            while (passed := time.monotonic() - start) < seconds:
                while self.offered < passed * self._rate:
                    turns.create_task(self._turn(self.offered))
                    self.offered += 1
                await asyncio.sleep(0.02)

    async def _turn(self, conversation: int) -> None:
        try:
            times = await talk(self._runtime, conversation, range(1))
        except Overloaded:
            self.refused += 1
        else:
            self.times += times


async def overload(scale: float, folder: Path) -> Result:
    """The model bounds what can be served, so that the callers need not fight for the CPUs."""
    slots, delay, actors, max_busy, seconds = 100, 0.25, 2, 500, 90 * scale
    capacity, plain = slots / (2 * delay), build_agent(delay)
    agent = Agent(
        "bench", plain.model, tools=plain.tools.values(), settings=SETTINGS, max_concurrency=slots
    )
    limits = {"session_actors": actors, "max_busy": max_busy, "max_sessions": 2 * max_busy}
    async with Runtime(agent, folder / "log.db", **limits) as runtime:
        flood, memory = Flood(runtime, 10 * capacity), []
        flooding = asyncio.create_task(flood.run(seconds))
        for _ in range(3):
            await asyncio.sleep(seconds / 3)
            memory.append(await asyncio.to_thread(tree_mib))
        await flooding
        kept = len(await runtime.sessions())
    times, queue_ms = spread(flood.times), 1000 * actors * max_busy / capacity
    bounded = memory[-1] <= FLAT * memory[0] and times["p99_ms"] <= 2 * queue_ms
    return {
        "offered": flood.offered,
        "refused": flood.refused,
        **times,
        "queue_ms": queue_ms,
        "mib": [round(each) for each in memory],
        "met": bounded and flood.refused > 0 and kept == len(flood.times),
    }


def dead_actors() -> int:
    from swarmlog.actors.hosts.ray.internals import dead_actor_count

    return dead_actor_count()


async def churn(scale: float, folder: Path) -> Result:
    wave, memory, dead = round(1000 * scale), [], []
    async with Runtime(build_agent(0), folder / "log.db", idle_timeout=1) as runtime:
        for number in range(10):
            await talk_in_all(runtime, range(number * wave, (number + 1) * wave), 1)
            await asyncio.sleep(2)
            memory.append(tree_mib())
            dead.append(dead_actors())
    return {
        "sessions": 10 * wave,
        "mib": [round(each) for each in memory],
        "dead_actors": dead,
        "met": memory[-1] <= FLAT * memory[2] and dead[-1] == dead[0],
    }


CHECKS = {check.__name__: check for check in (live, stored, overload, churn)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=CHECKS)
    parser.add_argument("--scale", type=float, default=1, help="multiplies sessions or seconds")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        result = asyncio.run(CHECKS[args.check](args.scale, Path(folder)))
    rounded = {key: round(v, 1) if isinstance(v, float) else v for key, v in result.items()}
    print(json.dumps({"check": args.check, "scale": args.scale} | rounded))
    sys.exit(not result["met"])


if __name__ == "__main__":
    main()
