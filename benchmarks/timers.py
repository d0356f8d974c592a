"""Measure pending timers: `python benchmarks/timers.py [--timers N] [--runtime inline]`.

Two runtimes share a store, first with no timers and then with N, each in a session of its own. They
stand idle while their processes and CPU time are counted, and then must fire 20 more timers once
each, within a second. Prints one JSON line, and exits with 1 unless it says `"met": true`.
"""

import argparse
import asyncio
import gc
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import psutil

from swarmlog import Agent, Runtime
from swarmlog.events.stores.locations import open_log
from swarmlog.read_models.reports import catch_up
from swarmlog.read_models.upkeep import REPORTS

AGENT = Agent("bench", "mock/echo")
AT_ONCE, FIRED, DAY = 500, 20, 86_400
NOISE = 0.02
"""The share of a core by which two measurements of idle runtimes may differ."""


async def fill(store: Path, count: int) -> None:
    waiting = iter(range(count))

    async def work() -> None:
        for number in waiting:
            await runtime.session(f"pending-{number}").schedule("Follow up.", after=DAY)

    async with Runtime(AGENT, store, "inline") as runtime:
        await asyncio.gather(*(work() for _ in range(AT_ONCE)))
    await settle(store)


async def settle(store: Path) -> None:
    """Finish what new sessions leave to do once, which is no part of the cost of their waiting.

    A runtime would fold them into its reports in bursts, and one burst may fill a measurement.
    """
    log = await open_log(str(store))
    try:
        for report in REPORTS:
            await catch_up(log, report)
    finally:
        await log.close()
    gc.collect()


async def idle(seconds: float) -> tuple[int, float]:
    """How many processes there are, and what share of a core they use."""
    await asyncio.sleep(seconds)  # Processes that have just started are still importing.
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    before = sum(sum(each.cpu_times()[:2]) for each in processes)
    await asyncio.sleep(seconds)
    return len(processes), (sum(sum(each.cpu_times()[:2]) for each in processes) - before) / seconds


async def delays(runtime: Runtime, name: str) -> list[float]:
    """How late each firing was."""
    sessions = [runtime.session(f"{name}-{number}") for number in range(FIRED)]
    timers = [await each.schedule("Due.", after=1 + n / FIRED) for n, each in enumerate(sessions)]
    await asyncio.sleep(4)
    late = []
    for session, timer in zip(sessions, timers, strict=True):
        events = await session.events()
        fired = [each.time for each in events if each.type == "timer-fired"]
        if len(fired) != 1 or sum(each.type == "turn-ended" for each in events) != 1:
            sys.exit(f"The timer of {session.id} fired {len(fired)} times, or had no single turn.")
        late.append(fired[0] - timer.due.timestamp())
    return late


async def measure(kind: Any, count: int, seconds: float, store: Path) -> dict[str, Any]:
    async with Runtime(AGENT, store, kind) as first, Runtime(AGENT, store, kind):
        await delays(first, "warm")
        processes_before, cpu_before = await idle(seconds)
        await fill(store, count)
        processes, cpu = await idle(seconds)
        latest = max(await delays(first, "due"))
    return {
        "runtime": kind,
        "timers": count,
        "processes_without": processes_before,
        "processes": processes,
        "idle_cores_without": round(cpu_before, 3),
        "idle_cores": round(cpu, 3),
        "latest_s": round(latest, 2),
        "met": processes <= processes_before and cpu <= cpu_before + NOISE and latest < 1,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timers", type=int, default=100_000)
    parser.add_argument("--idle", type=float, default=4, help="seconds of each idle measurement")
    parser.add_argument("--runtime", choices=["ray", "inline"], default="ray")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder) / "log.db"
        result = asyncio.run(measure(given.runtime, given.timers, given.idle, store))
    print(json.dumps(result))
    sys.exit(not result["met"])


if __name__ == "__main__":
    main()
