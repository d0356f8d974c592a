"""An agent that tells which processes serve it."""

import json
import os
import signal
from contextlib import suppress
from functools import partial

import psutil
from ray.exceptions import RayError

from swarmlog import ToolContext, tool
from tests.puppet import ECHO, lines, note, of_type, script, until, use
from tests.shop import TOOLS, clerk


@tool
def process(variable: str = "") -> dict:
    return {"pid": os.getpid(), "folder": os.getcwd(), "value": os.environ.get(variable)}


@tool
async def forward(ctx: ToolContext) -> str:
    return (await ctx.deps.send("forwarded")).text


@tool
def forward_blocking(ctx: ToolContext) -> str:
    return ctx.deps.send_sync("forwarded").text


@tool
async def forward_wrongly(ctx: ToolContext) -> str:
    return ctx.deps.send_sync("forwarded").text


@tool
def measure(ctx: ToolContext) -> int:
    return len(ctx.deps)


def probe(**more):
    """Its instructions run where the session lives."""
    tools = [*TOOLS, process, forward, forward_blocking, forward_wrongly, measure]
    return clerk(tools=tools, instructions=lambda: f"pid={os.getpid()}=", **more)


def _noting(ledger, fails_if):
    if fails_if and fails_if.exists():
        raise ConnectionError("no database")
    note(ledger, f"open {os.getpid()}")
    try:
        yield
    finally:
        note(ledger, f"close {os.getpid()}")


def noted_lifespan(ledger, fails_if=None):
    return partial(_noting, ledger, fails_if)


def noted(ledger, word):
    return sorted(int(line.split()[1]) for line in lines(ledger) if line.startswith(word))


async def result_of(session, call, **keywords):
    (await session.send(script(call), **keywords)).raise_for_status()
    return (await of_type(session, "tool-result"))[-1].content


async def session_pid(session):
    return int((await session.send(script(ECHO))).text.split("pid=")[1].split("=")[0])


async def agent_pid(session):
    return json.loads(await result_of(session, use("process")))["pid"]


async def supervisor_pid(runtime):
    """None while it is being restarted."""
    with suppress(RayError):
        return await runtime._ref.open._supervisor.__ray_call__.remote(lambda _: os.getpid())


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def gone(*pids):
    await until(lambda: all(map(is_gone, pids)), 30)


async def kill(pid):
    os.kill(pid, signal.SIGKILL)
    await gone(pid)
