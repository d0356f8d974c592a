"""Time an idle subscription: `python benchmarks/subscription.py [--events N] [--store URL]`.

Events are emitted one at a time, at random moments, and each is timed from just before its commit
until its handler is called. `--postgres` starts a server of the tests' making. Prints one JSON
line, and fails if the median is 100 ms or more.
"""

import argparse
import asyncio
import json
import random
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from swarmlog import Agent, FeedItem, Runtime, Subscription, Swarm

TARGET_MS = 100


async def arrived(notes: Path, item: FeedItem) -> None:
    """On Ray this runs in another process, so it reports through a file."""
    with notes.open("a") as file:
        file.write(f"{(time.time() - item.event.time) * 1000}\n")


async def measure(kind: Any, store: str, count: int, notes: Path) -> list[float]:
    subscription = Subscription("bench", partial(arrived, notes), types=["tick"])
    swarm = Swarm("bench", [Agent("bench", "mock/echo")], subscriptions=[subscription])
    notes.touch()
    async with Runtime(swarm, store, kind, session_actors=1) as runtime:
        for number in range(count):
            await asyncio.sleep(random.uniform(0.05, 0.15))
            await runtime.session("bench").emit("tick", number)
            async with asyncio.timeout(30):
                while notes.read_text().count("\n") <= number:
                    await asyncio.sleep(0.02)
    return [float(line) for line in notes.read_text().split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=200)
    parser.add_argument("--runtime", choices=["ray", "inline"], default="ray")
    parser.add_argument("--store")
    parser.add_argument("--postgres", action="store_true")
    given = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=".")))
        store = given.store or str(folder / "log.db")
        if given.postgres:
            from compare import start_postgres

            if (server := start_postgres(stack)) is None:
                sys.exit("PostgreSQL's programs are not installed.")
            store = server.database()
        notes = folder.resolve() / "notes"
        delays = asyncio.run(measure(given.runtime, store, given.events, notes))
    result = {
        "runtime": given.runtime,
        "store": "postgres" if "://" in store else "sqlite",
        "events": len(delays),
        "median_ms": round(median(delays), 1),
        "p95_ms": round(quantiles(delays, n=20, method="inclusive")[-1], 1),
    }
    print(json.dumps(result))
    if median(delays) >= TARGET_MS:
        sys.exit(f"The median is not under {TARGET_MS} ms.")


if __name__ == "__main__":
    main()
