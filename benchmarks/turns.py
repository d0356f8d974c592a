"""Time swarmlog's turns: `python benchmarks/turns.py WORKLOAD [--scale F] [--runtime inline]`.

A turn is a 200-character message, one call of add(a, b) and a 400-character answer, through the
public API with default settings. Prints one JSON line, with the fields of `peers.py`, or fails if
any turn was wrong. The store goes under TMPDIR, which must be on the disk to be measured.
`--store URL` names an empty PostgreSQL database instead, whose server's memory is not counted.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import psutil
import support
from timing import (
    ALONE,
    Result,
    Size,
    Turn,
    add_size_options,
    measure,
    print_line,
    question,
    stored_bytes,
    timed,
)

from swarmlog import Agent, Runtime, Swarm
from swarmlog.testing import ModelRequest, ScriptedModel, call

SETTINGS = {"keep_messages": 15}
PAST = 3  # The model sees this many earlier turns whole, and one more without its call.


def shown_messages(number: int) -> int:
    """Count the messages of that turn's last request, three of which are its own."""
    return 4 * min(number, PAST) + 2 * (number > PAST) + 3


def answer(total: object, shown: int, runs: int) -> str:
    """Name the tool's result, the history's length and the tool's runs, so all get checked."""
    return f"{total} {shown} {runs} ".ljust(400, "a")


def build_agent(delay: float) -> Agent:
    runs: Counter[tuple[int, int]] = Counter()  # in the agent actor, beside the tool and the model

    async def add(a: int, b: int) -> int:
        """Add two integers."""
        runs[a, b] += 1
        return a + b

    def script(request: ModelRequest) -> object:
        last = request.messages[-1]
        if last.role == "tool":
            given = request.messages[-2].calls[0].arguments
            return answer(last.text, len(request.messages), runs[given["a"], given["b"]])
        a, b, _ = last.text.split()
        return call("add", a=int(a), b=int(b))

    return Agent("bench", ScriptedModel(script, delay=delay), tools=[add], settings=SETTINGS)


@asynccontextmanager
async def running(
    kind: Any, store: Path | str, delay: float = 0, swarm: Swarm | None = None
) -> AsyncIterator[Runtime]:
    location = store / "log.db" if isinstance(store, Path) else store
    async with Runtime(swarm or build_agent(delay), location, kind) as runtime:
        if isinstance(store, str) and await runtime.sessions():
            sys.exit("--store must name an empty database.")
        yield runtime


def turn_of(runtime: Runtime) -> Turn:
    async def turn(conversation: int, number: int) -> None:
        reply = await runtime.session(str(conversation)).send(question(conversation, number))
        if reply.text != answer(conversation + number, shown_messages(number), 1):
            raise AssertionError(f"turn {conversation}/{number}: {reply}")

    return turn


async def talk(runtime: Runtime, conversation: int, numbers: range) -> list[float]:
    """Run and check these turns of one conversation, and give each one's milliseconds."""
    return [await timed(turn_of(runtime), conversation, number) for number in numbers]


def tree_mib() -> float:
    """The memory of this process and all of Ray's, with shared pages counted once."""
    me = psutil.Process()
    each = [process.memory_full_info() for process in (me, *me.children(recursive=True))]
    return sum(getattr(memory, "pss", memory.uss) for memory in each) / 2**20


async def run(kind: str, workload: str, size: Size, store: Path | str) -> Result:
    swarm = support.build_swarm() if workload == "support" else None
    async with running(kind, store, 0.2 if workload == "crowd" else 0, swarm) as runtime:
        result = await measure((support.turn_of if swarm else turn_of)(runtime), workload, size)
        if workload not in ALONE:
            return result | {"peak_rss_mib": tree_mib()}
    if isinstance(store, Path):
        result["bytes_per_turn"] = stored_bytes(store) // result["stored_turns"]
    if workload == "long" and size.repeats == 1:  # One more turn runs in a new process.
        again = [sys.executable, __file__, "long", "--runtime", kind, "--reopen", str(store)]
        result |= json.loads(subprocess.check_output([*again, str(result["last_turn"])]))
    return result


async def reopen(kind: str, store: Path, number: int) -> Result:
    start = time.perf_counter()
    async with running(kind, store) as runtime:
        ready_ms = (time.perf_counter() - start) * 1000
        (turn_ms,) = await talk(runtime, 0, range(number, number + 1))
    return {"fresh_setup_ms": ready_ms, "fresh_turn_ms": turn_ms}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=["latency", "throughput", "crowd", "long", "support"])
    add_size_options(parser)
    parser.add_argument("--runtime", choices=["ray", "inline"], default="ray")
    parser.add_argument("--reopen", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--store", metavar="URL", help="an empty PostgreSQL database")
    args = parser.parse_args()
    if args.store and args.workload == "long":
        parser.error("long measures a SQLite file, so it takes no --store")
    if args.reopen:
        store, number = args.reopen
        print(json.dumps(asyncio.run(reopen(args.runtime, Path(store), int(number)))))
        return
    size = Size.of(args)
    with tempfile.TemporaryDirectory() as store:
        result = asyncio.run(run(args.runtime, args.workload, size, args.store or Path(store)))
    peer = "swarmlog" if args.runtime == "ray" else "swarmlog-inline"
    print_line(peer, args.workload, size, result)


if __name__ == "__main__":
    main()
