"""Time replay, Parquet export, `verify` and `erase` on a store of a million events.

    python benchmarks/replay.py [EVENTS]

The store holds copies of one real session, with tool calls. Each job runs in a process of its own,
so that the peak memory is its alone. It exits with 1 if a limit is passed.
"""

import asyncio
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from swarmlog import Agent, Runtime, tool
from swarmlog.actors.session.erasure import erase
from swarmlog.events.codec import Blob
from swarmlog.events.log import Append, Log, read_all, read_pages, session_stream
from swarmlog.events.references import blobs_named
from swarmlog.events.stores.locations import open_log
from swarmlog.history.parquet import write_parquet
from swarmlog.history.verify import Verifier
from swarmlog.projections.loading import load_state
from swarmlog.projections.session import fold
from swarmlog.projections.state import SessionState
from swarmlog.testing import ScriptedModel, call

TURNS = 500
LEAST_RATE, MOST_MEGABYTES = 50_000, 300


@tool(idempotent=True)
async def find_order(order_id: str) -> dict[str, object]:
    """Look an order up."""
    return {"id": order_id, "status": "shipped", "items": ["kettle", "two cups"], "total": 59.9}


def model(request):
    if (last := request.messages[-1]).role == "user":
        return call("find_order", order_id=last.text.split()[-1])
    return f"I have looked it up, and this is what I found for you: {last.text}"


async def fill(store: Path, count: int) -> None:
    agent = Agent(
        "clerk",
        ScriptedModel(model),
        instructions="Be of use.",
        tools=[find_order],
        settings={"keep_messages": 15},
    )
    async with Runtime(agent, store, "inline") as runtime:
        for number in range(TURNS):
            await runtime.session("0").send(f"Could you tell me where my order is? It is {number}")
    log = await open_log(str(store))
    events = await read_all(log, session_stream("0"))
    digests = {digest for event in events for digest in blobs_named(event)}
    blobs = [Blob(digest, await log.blob(digest)) for digest in digests]
    summary = (await load_state(log, session_stream("0"))).summary()
    for number in range(1, -(-count // len(events))):
        await log.append(Append(session_stream(str(number)), 0, events, blobs, summary))
    await log.close()


async def replay(log: Log, folder: Path) -> int:
    count = 0
    for stream in await log.streams():
        state = SessionState(horizon=15)
        async for page in read_pages(log, stream):
            state = fold(state, page)
        assert state.turn.number == TURNS
        count += state.seq
    return count


async def export(log: Log, folder: Path) -> int:
    return await write_parquet(log, None, folder / "events.parquet")


async def verify(log: Log, folder: Path) -> int:
    verifier = Verifier(log)
    assert not [fault async for fault in verifier.faults()]
    return verifier.events


async def erase_one(log: Log, folder: Path) -> int:
    count = sum(each.seq for each in await log.sessions())
    assert await erase(log, None, "0")
    return count


JOBS = {job.__name__: job for job in (replay, export, verify, erase_one)}


async def measure(job: str, store: Path) -> None:
    log = await open_log(str(store))
    start, used = time.perf_counter(), time.process_time()
    count = await JOBS[job](log, store.parent)
    times = time.perf_counter() - start, time.process_time() - used
    await log.close()
    # Unlike ru_maxrss, this owes nothing to the process that started this one.
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(json.dumps([count, *times, int(peak) * 1024 / 1e6]))


def main(events: int) -> int:
    misses = 0
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(fill(store := Path(folder) / "log.db", events))
        print(f"The store has {store.stat().st_size / 1e6:.0f} MB.")
        for job in JOBS:
            output = subprocess.check_output([sys.executable, __file__, job, store])
            count, seconds, used, megabytes = json.loads(output)
            print(
                f"{job:9} {count:,} events in {seconds:.1f} s ({used:.1f} s of CPU): "
                f"{count / seconds:,.0f} a second, in {megabytes:.0f} MB"
            )
            misses += megabytes >= MOST_MEGABYTES
            misses += job == "replay" and count / seconds < LEAST_RATE
    return int(misses > 0)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        asyncio.run(measure(sys.argv[1], Path(sys.argv[2])))
    else:
        sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000))
