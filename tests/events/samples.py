"""Events to store, and other processes to store them from."""

import asyncio
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import PIPE
from textwrap import dedent, indent

from swarmlog.events.log import read_all
from swarmlog.events.types import Message, TurnStarted
from swarmlog.events.values import TurnOptions

_PROGRAM = """
import asyncio, os, sys
from swarmlog import StoreError
from swarmlog.events.log import *
from swarmlog.events.stores.locations import open_log
from tests.events.samples import *

async def main(location, *arguments):
{}

asyncio.run(main(*sys.argv[1:]))
"""


def note(text="hello", time=0.0):
    return Message(role="user", text=text, agent="a", time=time)


def keyed(key):
    return TurnStarted(owner="o", agent="a", ask=TurnOptions(key=key))


async def texts(log, stream):
    return [event.text for event in await read_all(log, stream)]


def say(*words):
    print(*words, flush=True)


@asynccontextmanager
async def child(body, *arguments, under=()):
    """A process that runs the body of a coroutine, with `location` and `arguments`."""
    code = _PROGRAM.format(indent(dedent(body), "    "))
    process = await asyncio.create_subprocess_exec(
        *map(str, [*under, sys.executable, "-c", code, *arguments]),
        stdin=PIPE,
        stdout=PIPE,
        cwd=Path(__file__).parents[2],
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def heard(process):
    return (await process.stdout.readline()).decode().strip()


async def output_of(body, *arguments, under=()):
    async with child(body, *arguments, under=under) as process:
        output = await process.stdout.read()
        assert await process.wait() == 0
    return output.decode().splitlines()
