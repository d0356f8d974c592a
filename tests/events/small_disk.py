"""Run in a mount namespace, with a folder on a disk of 24 MB. It prints what it finds as JSON."""

import asyncio
import json
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from swarmlog import Agent, Runtime, StoreError, ToolContext, tool
from swarmlog.events.log import read_all
from swarmlog.events.stores.locations import open_log
from swarmlog.testing import ScriptedModel, call

DISK = Path(sys.argv[1])
STORE = DISK / "log.db"
runs = []


@tool
def report(ctx: ToolContext, kind: str) -> str:
    runs.append(kind)
    if kind == "file":
        ctx.attach("report.bin", bytes(30_000_000))
    return "x" * 30_000_000 if kind == "text" else "Attached."


def reply(request):
    last = request.messages[-1].text
    return call("report", kind=last) if last in ("text", "file") else "Hello."


async def main():
    found = {}
    async with Runtime(Agent("a", ScriptedModel(reply), tools=[report]), STORE, "inline") as run:
        for kind in ("text", "file"):
            session = run.session(kind)
            with suppress(StoreError):
                found[kind] = await session.send(kind)
            other, cancelled = await run.session("other").send("Hi."), await session.cancel()
            (result,) = [each for each in await session.events() if each.type == "tool-result"]
            next = await session.send("Hi.")
            found.setdefault(kind, [other.status, cancelled.status, result.outcome, next.status])
            assert "disk had no room" in result.content
        found["used"] = shutil.disk_usage(DISK).used
    with suppress(OSError), (DISK / "filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(2**20))
    try:
        await open_log(str(STORE))
    except StoreError as error:
        found["writer"] = str(error)
    log = await open_log(str(STORE), create=False)
    found["read"] = (await read_all(log, "session/other"))[-1].type
    await log.close()
    print(json.dumps(found | {"runs": runs}))


asyncio.run(main())
