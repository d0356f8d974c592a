"""A swarm with every kind of state and storage."""

import asyncio
import os
import zlib
from pathlib import Path

from swarmlog import Agent, State, Storage, Swarm, ToolContext, tool
from swarmlog.events.errors import RuntimeClosed, RuntimeGone
from tests.puppet import Puppet, lines, note, pass_gate, pass_gate_blocking

SCOPES = ("session", "client", "shared")
ODD = {"short": [1.0], "nan": [float("nan")] * 64, "words": ["a"] * 64}


def words(texts):
    """Counts words. A text can also tell it to fail, or to wait at a gate."""
    vectors = []
    for text in texts:
        if text.startswith("gate "):
            pass_gate_blocking(text.removeprefix("gate "))
        if text == "raise":
            raise OSError("out of order")
        vector = [0.0] * 64
        for word in text.split():
            vector[zlib.crc32(word.encode("utf-8", "replace")) % 64] += 1
        vectors += [] if text == "nothing" else [ODD.get(text, vector)]
    return vectors


def plus_one(count):
    return count + 1


@tool
async def count(ctx: ToolContext, name: str, times: int = 1, gate: str = "") -> int:
    await asyncio.gather(*(ctx.state(name).update(plus_one) for _ in range(times)))
    if gate:
        await pass_gate(gate)
    return await ctx.state(name).get()


@tool
async def count_and_die(ctx: ToolContext, ledger: str) -> None:
    await ctx.state("session").update(plus_one)
    note(ledger, "ran")
    if len(lines(ledger)) == 1:
        os._exit(1)


@tool(timeout=3)
async def count_from_zero(ctx: ToolContext, gate: str, otherwise: str, ledger: str) -> None:
    async def one(count):
        if count and otherwise == "raise":
            raise ValueError("It has been counted.")
        if count and otherwise == "die":
            os._exit(1)
        if count and otherwise == "closed":
            raise RuntimeClosed("Another runtime has closed.")
        if count and otherwise == "gone":
            note(ledger, "again")
            raise RuntimeGone("Another runtime has gone.")
        if count and otherwise == "overtaken":
            await pass_gate(f"{gate}{count}")
            await asyncio.sleep(0.2)
        elif count:
            await asyncio.Event().wait()
        return 1

    note(ledger, "ran")
    await ctx.state("session").update(one)
    await pass_gate(gate)


@tool
def count_blocking(ctx: ToolContext) -> list:
    ctx.state("session").update(plus_one)
    ctx.memory.write(seen=True)
    ctx.storage("session").upsert({"id": 1, "text": "tea"})
    return [asyncio.run(ctx.state("session").update(plus_one)), asyncio.run(ctx.memory.read())]


async def home_pid(value):
    """Gives the process that it runs in as the text of an error."""
    raise OSError(f"pid={os.getpid()}=")


def pantry(**more):
    storages = [Storage(scope, ["text", "also"], words, scope) for scope in SCOPES]
    states = [State(scope, 0, scope) for scope in SCOPES]
    again = tool(count_and_die.function, name="count_again", idempotent=True)
    tools = [count, count_and_die, again, count_from_zero, count_blocking, storages[0].as_tool()]
    return Swarm(
        "pantry",
        [Agent("cook", Puppet(), tools=tools, replicas=2)],
        states=[*states, State("cart", {"items": []}, "session")],
        storages=[
            *storages,
            Storage("plain", scope="session"),
            Storage("pid", None, home_pid, "session"),
        ],
        **{"settings": {"max_tool_calls": 4, "max_result_bytes": 100_000}, **more},
    )


class Database:
    """An adapter that tests can watch from another process."""

    def __init__(self, ledger, start):
        self.ledger, self.start = Path(ledger), start

    def get(self, client, name):
        note(self.ledger, f"get {client} {name}")
        return self.start

    async def set(self, value, client, name):
        note(self.ledger, f"set {client} {name} {value}")
