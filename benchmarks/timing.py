"""How turns are timed, for swarmlog and its peers alike. It needs only the standard library."""

import argparse
import asyncio
import itertools
import json
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

Result = dict[str, Any]
Turn = Callable[[int, int], Awaitable[None]]
"""Runs and checks one turn, given the numbers of its conversation and of the turn in that."""

CROWDS = {"wire": (100, 5), "support": (100, 10), "throughput": (100, 10), "crowd": (1000, 2)}
"""How many conversations go on at once, and how many turns each has."""
ALONE = {"latency": 200, "long": 1000}
"""How many turns the one conversation has."""
WARM_UP = 10


class Size(NamedTuple):
    scale: float
    seconds: float
    repeats: int

    @classmethod
    def of(cls, args: argparse.Namespace) -> "Size":
        return cls(args.scale, args.seconds, args.repeats)

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))


def add_size_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scale", type=float, default=1, help="multiplies turns or conversations")
    parser.add_argument("--seconds", type=float, default=0, help="go on for at least this long")
    parser.add_argument("--repeats", type=int, default=1, help="give the median of so many runs")


def question(conversation: int, number: int) -> str:
    return f"{conversation} {number} ".ljust(200, "q")


def spread(times: list[float]) -> Result:
    p99 = sorted(times)[(len(times) * 99 - 1) // 100]  # nearest rank
    return {"count": len(times), "p50_ms": median(times), "p99_ms": p99}


def medians(runs: list[Result]) -> Result:
    middle = {name: median(each[name] for each in runs) for name in runs[0]}
    return middle | ({"runs": runs} if len(runs) > 1 else {})


def print_line(peer: str, workload: str, size: Size, result: Result) -> None:
    head = {"peer": peer, "workload": workload, "scale": size.scale}
    rounded = {key: round(v, 3) if isinstance(v, float) else v for key, v in result.items()}
    print(json.dumps(head | rounded))


def stored_bytes(store: Path) -> int:
    """The size of a closed store, with no write-ahead log left over."""
    for path in store.glob("*.db"):
        with closing(sqlite3.connect(path)) as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return sum(path.stat().st_size for path in store.rglob("*") if path.is_file())


async def timed(turn: Turn, conversation: int, number: int) -> float:
    start = time.perf_counter()
    await turn(conversation, number)
    return (time.perf_counter() - start) * 1000


async def measure(turn: Turn, workload: str, size: Size) -> Result:
    """Each run has new conversations, in the same processes and the same store."""
    conversations = itertools.count()
    if workload in ALONE:
        runs = [
            await _alone(turn, next(conversations), workload, size) for _ in range(size.repeats)
        ]
        return medians(runs) | {"stored_turns": sum(each["last_turn"] for each in runs)}
    at_once, turns = CROWDS[workload]
    at_once = size.scaled(at_once)
    await asyncio.gather(*(turn(next(conversations), 0) for _ in range(min(WARM_UP, at_once))))
    return medians(
        [await _crowd(turn, conversations, at_once, turns, size) for _ in range(size.repeats)]
    )


async def _crowd(
    turn: Turn, conversations: Iterator[int], at_once: int, turns: int, size: Size
) -> Result:
    """With `seconds`, a new conversation follows each that ends, and no turn starts after them."""
    times: list[float] = []
    start = time.perf_counter()

    async def client() -> None:
        while True:
            conversation = next(conversations)
            for number in range(turns):
                times.append(await timed(turn, conversation, number))
                if size.seconds and time.perf_counter() - start >= size.seconds:
                    return
            if not size.seconds:
                return

    await asyncio.gather(*(client() for _ in range(at_once)))
    seconds = time.perf_counter() - start
    return spread(times) | {"turns_per_s": len(times) / seconds, "seconds": seconds}


async def _alone(turn: Turn, conversation: int, workload: str, size: Size) -> Result:
    """The conversation goes on until it has both its turns and its seconds."""
    untimed = WARM_UP if workload == "latency" else 0
    times = [await timed(turn, conversation, number) for number in range(untimed)]
    start, wanted = time.perf_counter(), untimed + size.scaled(ALONE[workload])
    while len(times) < wanted or time.perf_counter() - start < size.seconds:
        times.append(await timed(turn, conversation, len(times)))
    return spread(times[untimed:]) | {
        "seconds": time.perf_counter() - start,
        "first_ms": times[0],
        "turn_10_ms": median(times[5:15] or times),
        "last_ms": median(times[-25:]),
        "last_turn": len(times),
    }
