"""Which process spends a turn's CPU time: `python benchmarks/cpu.py WORKLOAD [--runtime inline]`.

It runs a workload of `turns.py`, or `wire`. Prints one JSON line, with the milliseconds of CPU a
turn for each kind of process. Other work on the machine disturbs these less than it does a rate.
"""

import argparse
import asyncio
import itertools
import os
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import support
import turns
import wire
from model_server import serving
from timing import ALONE, CROWDS, Result, Size, add_size_options, measure, print_line

from swarmlog import Runtime

KINDS = {"SessionActor": "sessions", "AgentActor": "agents", "model_server": "server"}


def cpu_seconds() -> Counter[str]:
    me = psutil.Process()
    spent = Counter({"caller": sum(me.cpu_times()[:2])})
    for child in me.children(recursive=True):
        with suppress(psutil.Error):
            title = " ".join(child.cmdline())
            kind = next((kind for name, kind in KINDS.items() if name in title), "other")
            spent[kind] += sum(child.cpu_times()[:2])
    return spent


async def run(kind: Any, workload: str, size: Size, store: Path) -> Result:
    if workload == "wire":
        app, turn_of = wire.build_agent(), wire.turn_of
    elif workload == "support":
        app, turn_of = support.build_swarm(), support.turn_of
    else:
        app, turn_of = turns.build_agent(0.2 if workload == "crowd" else 0), turns.turn_of
    async with Runtime(app, store / "log.db", kind) as runtime:
        turn, counter = turn_of(runtime), itertools.count()

        async def counted(conversation: int, number: int) -> None:
            await turn(conversation, number)
            next(counter)

        await asyncio.gather(*(turn(-each, 0) for each in range(1, 11)))  # Actors start and import.
        before = cpu_seconds()
        await measure(counted, workload, size)
        spent, count = cpu_seconds() - before, next(counter)
    each = {f"{name}_ms": seconds * 1000 / count for name, seconds in sorted(spent.items())}
    return {"turns": count, "cpu_ms": sum(each.values())} | each


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=[*CROWDS, *ALONE])
    add_size_options(parser)
    parser.add_argument("--runtime", choices=["ray", "inline"], default="ray")
    args = parser.parse_args()
    size = Size.of(args)
    with serving() as url, tempfile.TemporaryDirectory() as store:
        os.environ.update(OPENAI_BASE_URL=url, OPENAI_API_KEY="none")
        result = asyncio.run(run(args.runtime, args.workload, size, Path(store)))
    peer = "swarmlog" if args.runtime == "ray" else "swarmlog-inline"
    print_line(peer, args.workload, size, result)


if __name__ == "__main__":
    main()
