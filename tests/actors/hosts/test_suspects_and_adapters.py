"""An adapter's `set` dies twice along with other work, so that both are suspects."""

import subprocess
import sys

import pytest

APP = """
import asyncio, os, sys
from swarmlog import Agent, Hooks, Policy, Runtime, State, Swarm
from swarmlog.actors.feed import consumer

consumer._CUT_OFF_PAUSE = 0.1
store, reader, run = sys.argv[1:]
entered, has_read, order = asyncio.Event(), asyncio.Event(), []

async def save():
    if run == "crash":
        await entered.wait()
        deliveries = 2 if reader == "hook" else 1
        while sum(bool(each.held_up) for each in await runtime.subscriptions()) < deliveries:
            await asyncio.sleep(0.01)
        os._exit(0)
    order.append("saved")

async def read(session):
    entered.set()
    if not await session.state("written").get():
        await session.state("written").set(1)
    await session.state("read").get()
    has_read.set()

async def check(ctx):
    global other
    if reader == "turn":
        await read(ctx)
    elif reader == "neighbour":
        order.append("begun")
        other = asyncio.create_task(read(runtime.session("other", client="ann")))
        await asyncio.sleep(60 if run == "crash" else 1.5)
        order.append("checked")
    return True

async def on_event(event):
    if event.seq == 1:
        await read(runtime.session("s"))

async def main():
    global runtime
    swarm = Swarm(
        "s",
        [Agent("a", "mock/echo")],
        states=[State(name, 0, "client") for name in ("written", "read")],
        policies=[Policy("p", check_input=check)],
        hooks=Hooks(
            state_adapter={"get": lambda default: default, "set": save},
            on_event=on_event if reader == "hook" else None,
        ),
        settings={"tool_timeout": 30},  # This is less than a suspect may hold up the next.
    )
    async with Runtime(swarm, store, "inline") as runtime:
        reply = await runtime.session("s", client="ann").send("Hello.", key="k")
        await asyncio.wait_for(has_read.wait(), 40)
        print(reply.status, *order)

asyncio.run(main())
"""


def after_two_crashes(reader, folder):
    for run in ["crash", "crash", "last"]:
        command = [sys.executable, "-c", APP, folder / "log", reader, run]
        printed = subprocess.check_output(command, text=True)
    return printed.strip()


@pytest.mark.parametrize("reader", ["turn", "hook"])
def test_the_delivery_passes_a_suspect_that_waits_for_it(reader, tmp_path):
    assert after_two_crashes(reader, tmp_path) == "done saved"


def test_the_delivery_passes_no_suspect_for_the_sake_of_another_session(tmp_path):
    apart = "done begun checked saved", "done saved begun checked"
    assert after_two_crashes("neighbour", tmp_path) in apart
