"""Time `evaluate` with a scripted model, and compare its peak memory at two sizes.

    python benchmarks/evaluation.py [--turns 10000]

Each session has ten turns, each with a tool call. Each run has a process of its own, so that the
peak memory is its alone. The smaller run has a tenth of the turns.
"""

import argparse
import asyncio
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from swarmlog import Agent, Runtime
from swarmlog.evaluation import evaluate
from swarmlog.testing import ScriptedModel, call

TURNS = 10


async def find_order(order_id: str) -> dict[str, object]:
    """Look an order up."""
    return {"id": order_id, "status": "shipped", "items": ["kettle", "two cups"], "total": 59.9}


def model(request):
    if (last := request.messages[-1]).role == "user":
        return call("find_order", order_id=last.text.split()[-1])
    return f"I have looked it up, and this is what I found for you: {last.text}"


AGENT = Agent("clerk", ScriptedModel(model), instructions="Look after orders.", tools=[find_order])


async def fill(store: Path, sessions: int) -> None:
    async def talk(id: int) -> None:
        for turn in range(TURNS):
            await runtime.session(f"s{id}").send(f"Where is order {id}-{turn}")

    async with Runtime(AGENT, store, "inline") as runtime:
        await asyncio.gather(*map(talk, range(sessions)))


async def measure(store: str, turns: int) -> dict[str, float]:
    began = time.perf_counter()
    report = await evaluate(AGENT, store, limit=turns // TURNS)
    seconds = time.perf_counter() - began
    assert report.summary.verdicts["same"] == turns, report
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"turns": turns, "turns_a_second": round(turns / seconds), "peak_mb": round(peak, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=10_000, help="a multiple of 100")
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.job:
        job, store = given.job
        work = fill(store, given.turns // TURNS) if job == "fill" else measure(store, given.turns)
        print(json.dumps(asyncio.run(work)))
        return
    with tempfile.TemporaryDirectory() as folder:

        def run(job: str, turns: int) -> dict[str, float]:
            flags = "--turns", str(turns), "--job", job, f"{folder}/log.db"
            return json.loads(subprocess.check_output([sys.executable, __file__, *flags]))

        run("fill", given.turns)
        small, large = run("measure", given.turns // 10), run("measure", given.turns)
    ratio = round(large["peak_mb"] / small["peak_mb"], 2)
    print(json.dumps({"small": small, "large": large, "memory_ratio": ratio}))


if __name__ == "__main__":
    main()
