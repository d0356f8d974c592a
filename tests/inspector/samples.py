"""Sessions for the inspector to show, and the command that shows them."""

import asyncio
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from swarmlog import Agent, Runtime, Swarm
from swarmlog.events import types as ev
from swarmlog.events.log import Append, Summary, read_all, session_stream
from swarmlog.events.stores.locations import open_log
from swarmlog.events.values import Attachment
from swarmlog.testing import ScriptedModel, call
from tests.inspector.support import ROOT

MARKUP = "<img src=x onerror=alert(1)><script>alert(1)</script>"
ODD_ID = f"{MARKUP}/../#?&+ %41'\ud83d"
BIG = 2**70 + 1


def echo(text: str, number: int = 0) -> str:
    return text


def _script(request):
    last = request.messages[-1]
    if last.role == "tool":
        return f"It said: {last.text}"
    if last.text == "ask":
        return call("helper", input="Help!")
    return call("echo", text=last.text, number=BIG)


helper = Agent("helper", ScriptedModel(["Helped."]))
parrot = Agent(
    "parrot", ScriptedModel(_script), instructions=MARKUP, tools=[echo, helper.as_tool()]
)
swarm = Swarm("birds", agents=[parrot])


def run(coroutine):
    with ThreadPoolExecutor(1) as thread:  # Playwright or pytest has this thread's loop.
        thread.submit(asyncio.run, coroutine).result()


async def say(store, session, *texts, client=None):
    async with Runtime(swarm, store, "inline") as runtime:
        for text in texts:
            (await runtime.session(session, client).send(text)).raise_for_status()


async def write(store, session, events, after=0):
    """Append events as they are, for what is slow or roundabout to get from a turn."""
    log = await open_log(str(store))
    summary = Summary("birds", "writer", "done")
    await log.append(Append(session_stream(session), after, events, summary=summary))
    await log.close()


async def events_of(store, session):
    log = await open_log(str(store))
    events = await read_all(log, session_stream(session))
    await log.close()
    return events


def damage(store, session, seq):
    with closing(sqlite3.connect(store)) as db, db:
        db.execute(
            "UPDATE events SET crc = crc + 1 "
            "WHERE seq = ? AND stream = (SELECT id FROM streams WHERE name = ?)",
            (seq, session_stream(session).encode()),
        )


async def add_samples(store):
    await say(store, ODD_ID, MARKUP, client=MARKUP)
    file = Attachment(name=MARKUP, media_type="text/html", size=1, data="0" * 64)
    events = await events_of(store, ODD_ID)
    made = ev.FileCreated(
        call_id=next(e.call_id for e in events if e.type == "tool-call"), file=file
    )
    await write(store, ODD_ID, [made.stamped(0, events[-1].time, 1, 1)], len(events))

    await say(store, "parent", "ask", client="bob")
    async with Runtime(swarm, store, "inline") as runtime:
        await runtime.session("parent").fork("copy")

    await say(store, "broken", "An early word", "A late word")
    damage(store, "broken", 20)


@contextmanager
def inspecting(*arguments):
    """The real command. Gives the address that it printed."""
    command = [sys.executable, "-m", "swarmlog.cli", "inspect", "--port", "0", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()
