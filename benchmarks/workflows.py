"""Measure workflows: `python benchmarks/workflows.py [--steps N] [--waiting N] [--dbos PYTHON]`.

One workflow takes N steps, and its last steps are compared with its first in time and in bytes.
Twenty workflows then share N steps, side by side. Then many wait for a signal, while processes,
tasks and CPU time are counted. With `--dbos`, the Python of the peers' environment runs as many
steps in DBOS, on SQLite as well.
Prints one JSON line, and exits with 1 unless it says `"met": true`.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

from timers import AT_ONCE, NOISE, idle, settle

from swarmlog import Agent, Flow, Runtime, tool, workflow
from swarmlog.events.codec import encode

SAMPLE = 200
"""So many steps are averaged at each end, which includes the snapshots that fall among them."""
FLAT = 1.3
TOGETHER = 20


@tool
async def add_one(number: int) -> int:
    return number + 1


@workflow
async def count(flow: Flow, steps: int) -> int:
    number = 0
    for _ in range(steps):
        number = await flow.call(add_one, {"number": number})
    return number


@workflow
async def wait(flow: Flow) -> Any:
    await flow.call(add_one, {"number": 0})
    return await flow.wait("go", timeout=86_400)


AGENT = Agent("bench", "mock/echo", tools=[count, wait])


async def long_one(runtime: Runtime, steps: int) -> dict[str, Any]:
    await runtime.session("warm").call_tool("count", {"steps": 20})
    session, began = runtime.session("long"), time.perf_counter()
    assert await session.call_tool("count", {"steps": steps}) == steps
    rate, events = steps / (time.perf_counter() - began), await session.events()
    starts = [each for each in events if each.type == "tool-call"][1:]
    costs = [
        (b.time - a.time, sum(len(encode(each)) for each in events[a.seq - 1 : b.seq - 1]))
        for a, b in pairwise(starts)
    ]
    sample = min(SAMPLE, steps // 4)
    early, late = ([*map(fmean, zip(*e, strict=True))] for e in (costs[:sample], costs[-sample:]))
    return {
        "steps_per_s": round(rate),
        "first_steps_ms": round(early[0] * 1000, 3),
        "last_steps_ms": round(late[0] * 1000, 3),
        "first_steps_bytes": round(early[1]),
        "last_steps_bytes": round(late[1]),
    }


async def short_ones(runtime: Runtime, steps: int) -> dict[str, Any]:
    each, began = steps // TOGETHER, time.perf_counter()
    sessions = (runtime.session(f"short-{number}") for number in range(TOGETHER))
    await asyncio.gather(*(one.call_tool("count", {"steps": each}) for one in sessions))
    return {"together_steps_per_s": round(each * TOGETHER / (time.perf_counter() - began))}


async def waiting_ones(
    runtime: Runtime, store: Path, waiting: int, seconds: float
) -> dict[str, Any]:
    numbers = iter(range(waiting))

    async def work() -> None:
        for number in numbers:
            assert (await runtime.session(f"w{number}").start_tool("wait")).status == "waiting"

    await settle(store)
    processes_before, cpu_before = await idle(seconds)
    tasks_before = len(asyncio.all_tasks())
    await asyncio.gather(*(work() for _ in range(AT_ONCE)))
    await settle(store)
    processes, cpu = await idle(seconds)
    more_tasks = len(asyncio.all_tasks()) - tasks_before
    assert (await runtime.session("w0").signal("go", "done")).text == "done"
    return {
        "waiting": waiting,
        "more_processes": processes - processes_before,
        "more_tasks": more_tasks,
        "more_idle_cores": round(cpu - cpu_before, 3),
    }


async def measure(given: argparse.Namespace, folder: Path) -> dict[str, Any]:
    async with Runtime(AGENT, store := folder / "log.db", given.runtime) as runtime:
        result = {"runtime": given.runtime, "steps": given.steps}
        result |= await long_one(runtime, given.steps)
        result |= await short_ones(runtime, given.steps)
        return result | await waiting_ones(runtime, store, given.waiting, given.idle)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--waiting", type=int, default=10_000)
    parser.add_argument("--idle", type=float, default=3, help="seconds of each idle measurement")
    parser.add_argument("--runtime", choices=["ray", "inline"], default="inline")
    parser.add_argument("--dbos", metavar="PYTHON")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        result = asyncio.run(measure(given, Path(folder)))
        if given.dbos:
            peer = [
                given.dbos,
                Path(__file__).with_name("peers_steps.py"),
                folder,
                str(given.steps),
            ]
            result |= json.loads(subprocess.check_output(peer).splitlines()[-1])
    result["met"] = (
        all(result[f"last_steps_{e}"] <= FLAT * result[f"first_steps_{e}"] for e in ("ms", "bytes"))
        and max(result["more_processes"], result["more_tasks"]) <= 0
        and result["more_idle_cores"] <= NOISE
        and all(
            result[e] >= result.get(f"dbos_{e}", 0) for e in ("steps_per_s", "together_steps_per_s")
        )
    )
    print(json.dumps(result))
    sys.exit(not result["met"])


if __name__ == "__main__":
    main()
