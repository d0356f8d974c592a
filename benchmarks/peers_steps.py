"""DBOS's steps a second, for `workflows.py`: `python peers_steps.py FOLDER STEPS`.

It runs in the peers' environment, and gives the faster of a sync and an async workflow. The async
one, which is what swarmlog's workflows are, is also given by itself.
"""

import asyncio
import json
import sqlite3
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from dbos import DBOS

TOGETHER = 20


def add_one(number: int) -> int:
    return number + 1


async def add_one_async(number: int) -> int:
    return number + 1


step, async_step = DBOS.step()(add_one), DBOS.step()(add_one_async)


def count(steps: int) -> int:
    number = 0
    for _ in range(steps):
        number = step(number)
    return number


async def count_async(steps: int) -> int:
    number = 0
    for _ in range(steps):
        number = await async_step(number)
    return number


def rate(run: Callable[[int], int], steps: int) -> int:
    run(20)
    began = time.perf_counter()
    assert run(steps) == steps
    return round(steps / (time.perf_counter() - began))


def main(folder: str, steps: str) -> None:
    store = Path(folder) / "dbos.db"
    with closing(sqlite3.connect(store)) as setup:
        setup.execute("PRAGMA journal_mode=WAL")  # DBOS leaves it off, and it sticks to the file.
    DBOS(
        config={"name": "bench", "system_database_url": f"sqlite:///{store}", "enable_otlp": False}
    )
    in_thread, on_loop = DBOS.workflow()(count), DBOS.workflow()(count_async)
    DBOS.launch()

    async def side_by_side(total: int) -> int:
        return sum(await asyncio.gather(*(on_loop(total // TOGETHER) for _ in range(TOGETHER))))

    with asyncio.Runner() as runner:
        rates = rate(in_thread, int(steps)), rate(lambda n: runner.run(on_loop(n)), int(steps))
        together = rate(lambda n: runner.run(side_by_side(n)), int(steps) // TOGETHER * TOGETHER)
        DBOS.destroy()
    alone = {"dbos_steps_per_s": max(rates), "dbos_async_steps_per_s": rates[1]}
    print(json.dumps(alone | {"dbos_together_steps_per_s": together}))


if __name__ == "__main__":
    main(*sys.argv[1:])
