"""Time swarmlog's turns: `python benchmarks/turns.py WORKLOAD [--scale F] [--runtime inline]`.

A turn is a 200-character message, one call of add(a, b) and a 400-character answer, through the
public API with default settings. Prints one JSON line, with the fields of `peers.py`, or fails if
any turn was wrong. The store goes under TMPDIR, which must be on the disk to be measured.
`--store URL` names an empty PostgreSQL database instead, whose server's memory is not counted.
"""

import argparse
import asyncio
import json
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from swarmlog import Agent, Runtime
from swarmlog.testing import ModelRequest, ScriptedModel, call

Result = dict[str, Any]
SETTINGS = {"keep_messages": 15}
PAST = 3  # The model sees this many earlier turns whole, and one more without its call.


def shown_messages(number: int) -> int:
    """Count the messages of that turn's last request, three of which are its own."""
    return 4 * min(number, PAST) + 2 * (number > PAST) + 3


def question(conversation: int, number: int) -> str:
    return f"{conversation} {number} ".ljust(200, "q")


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
async def running(kind: Any, store: Path | str, delay: float = 0) -> AsyncIterator[Runtime]:
    location = store / "log.db" if isinstance(store, Path) else store
    async with Runtime(build_agent(delay), location, kind) as runtime:
        if isinstance(store, str) and await runtime.sessions():
            sys.exit("--store must name an empty database.")
        yield runtime


async def talk(runtime: Runtime, conversation: int, numbers: range) -> list[float]:
    """Run and check these turns of one conversation, and give each one's milliseconds."""
    times, session = [], runtime.session(str(conversation))
    for number in numbers:
        start = time.perf_counter()
        reply = await session.send(question(conversation, number))
        times.append((time.perf_counter() - start) * 1000)
        if reply.text != answer(conversation + number, shown_messages(number), 1):
            raise AssertionError(f"turn {conversation}/{number}: {reply}")
    return times


def spread(times: list[float]) -> Result:
    p99 = sorted(times)[(len(times) * 99 - 1) // 100]  # nearest rank
    return {"count": len(times), "p50_ms": median(times), "p99_ms": p99}


def tree_mib() -> float:
    """The memory of this process and all of Ray's, with shared pages counted once."""
    me = psutil.Process()
    each = [process.memory_full_info() for process in (me, *me.children(recursive=True))]
    return sum(getattr(memory, "pss", memory.uss) for memory in each) / 2**20


async def crowded(runtime: Runtime, conversations: int, turns: int) -> Result:
    await talk(runtime, conversations, range(1))  # warm up
    start = time.perf_counter()
    each = await asyncio.gather(*(talk(runtime, c, range(turns)) for c in range(conversations)))
    rate = conversations * turns / (time.perf_counter() - start)
    times = [ms for conversation in each for ms in conversation]
    return spread(times) | {"turns_per_s": rate, "peak_rss_mib": tree_mib()}


async def measure(kind: str, workload: str, scale: float, store: Path | str) -> Result:
    def scaled(count: int) -> int:
        return max(1, round(count * scale))

    async with running(kind, store, 0.2 if workload == "crowd" else 0) as runtime:
        if workload == "latency":
            return spread((await talk(runtime, 0, range(10 + scaled(200))))[10:])
        if workload == "throughput":
            return await crowded(runtime, scaled(100), 10)
        if workload == "crowd":
            return await crowded(runtime, scaled(1000), 2)
        times = await talk(runtime, 0, range(scaled(1000)))
    return summarise_long(kind, Path(store), times)


def summarise_long(kind: str, store: Path, times: list[float]) -> Result:
    """Size the closed store, then run one more turn on it in a new process."""
    with closing(sqlite3.connect(store / "log.db")) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    size = sum(path.stat().st_size for path in store.rglob("*") if path.is_file())
    again = [sys.executable, __file__, "long", "--runtime", kind, "--reopen", str(store)]
    return {
        "count": len(times),
        "first_ms": times[0],
        "turn_10_ms": median(times[5:15] or times),
        "last_ms": median(times[-25:]),
        "bytes_per_turn": size // len(times),
        **json.loads(subprocess.check_output([*again, str(len(times))])),
    }


async def reopen(kind: str, store: Path, number: int) -> Result:
    start = time.perf_counter()
    async with running(kind, store) as runtime:
        ready_ms = (time.perf_counter() - start) * 1000
        (turn_ms,) = await talk(runtime, 0, range(number, number + 1))
    return {"fresh_setup_ms": ready_ms, "fresh_turn_ms": turn_ms}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=["latency", "throughput", "crowd", "long"])
    parser.add_argument("--scale", type=float, default=1, help="multiplies turns or conversations")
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
    with tempfile.TemporaryDirectory() as store:
        result = asyncio.run(
            measure(args.runtime, args.workload, args.scale, args.store or Path(store))
        )
    peer = "swarmlog" if args.runtime == "ray" else "swarmlog-inline"
    head = {"peer": peer, "workload": args.workload, "scale": args.scale}
    print(json.dumps(head | {key: round(value, 3) for key, value in result.items()}))


if __name__ == "__main__":
    main()
