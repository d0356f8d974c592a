"""Time `agents usage`, `agents tools` and the search: `python benchmarks/reports.py [SESSIONS…]`.

Each store holds copies of one real session, whose messages differ. The reports' checkpoints are
built once, as a runtime does meanwhile. Then 50 more sessions are added, so that each report also
has a tail to fold. Prints one JSON line.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random
from typing import Any

from swarmlog import Agent, Runtime, Usage
from swarmlog.events import types as ev
from swarmlog.events.log import Append, Log, Summary, session_stream
from swarmlog.events.stores.locations import open_log
from swarmlog.inspector.search import Query, search
from swarmlog.read_models.reports import catch_up
from swarmlog.read_models.upkeep import REPORTS

DAYS, TAIL, AT_ONCE = 30, 50, 1000
COMMANDS = {
    "usage": ["usage"],
    "usage_by_model_and_day": ["usage", "--by", "model", "--by", "day"],
    "usage_of_a_client": ["usage", "--client", "c7"],
    "usage_of_every_session": ["usage", "--json"],
    "tools": ["tools"],
}
WORDS = (Path(__file__).parents[1] / "docs/guides/writing-tools.md").read_text().split()


async def one_session() -> list[ev.Event]:
    async with Runtime(Agent("bench", "mock/echo"), ":memory:", "inline") as runtime:
        await runtime.session("s").send("Hello")
        return await runtime.session("s").events()


def copy_of(events: list[ev.Event], number: int, now: float) -> Append:
    random, copies = Random(number), []
    for event in events:
        changes: dict[str, Any] = {"time": now}
        if isinstance(event, ev.Message):
            changes["text"] = (
                f"Order {number}-{number * 7}: {' '.join(random.choices(WORDS, k=25))}"
            )
        elif isinstance(event, ev.ModelReplied):
            used = Usage(input_tokens=random.randrange(9000), output_tokens=random.randrange(400))
            changes |= {"model": "anthropic/claude-sonnet-4-6", "usage": used}
        copies.append(event.model_copy(update=changes))
    summary = Summary("bench", f"c{number // 4}", "done")
    return Append(session_stream(f"s{number}"), 0, copies, summary=summary)


async def fill(log: Log, events: list[ev.Event], numbers: range, count: int) -> None:
    start = time.time() - DAYS * 86_400
    for at in range(0, len(numbers), AT_ONCE):
        some = numbers[at : at + AT_ONCE]
        await log.append(*(copy_of(events, n, start + n / count * DAYS * 86_400) for n in some))


def seconds_of(arguments: list[str], store: Path) -> float:
    began = time.perf_counter()
    command = [sys.executable, "-m", "swarmlog.cli", *arguments, "--store", str(store)]
    subprocess.run(command, check=True, capture_output=True)
    return round(time.perf_counter() - began, 2)


async def measure(count: int, store: Path) -> dict[str, Any]:
    events, log = await one_session(), await open_log(str(store))
    await fill(log, events, range(count - TAIL), count)
    await log.close()
    plain, log = store.stat().st_size, await open_log(str(store))
    figures: dict[str, Any] = {}
    for report in REPORTS:
        began = time.perf_counter()
        await catch_up(log, report, least=1)
        figures[f"build_{report.name.split()[-1]}_s"] = round(time.perf_counter() - began, 2)
    await fill(log, events, range(count - TAIL, count), count)
    began = time.perf_counter()
    found = [line async for line in search(log, Query("order 123-861"))]
    figures["search_s"] = round(time.perf_counter() - began, 2)
    if [line["session"]["id"] for line in found if "session" in line] != ["s123"]:
        sys.exit(f"The search found {found}.")
    await log.close()
    for name, arguments in COMMANDS.items():
        figures[f"{name}_s"] = min(seconds_of(arguments, store) for _ in range(2))
    return figures | {"store_growth": round(store.stat().st_size / plain - 1, 3)}


def main() -> None:
    figures = {}
    for count in [*map(int, sys.argv[1:])] or [10_000, 100_000]:
        with tempfile.TemporaryDirectory() as folder:
            figures[count] = asyncio.run(measure(count, Path(folder) / "log.db"))
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
