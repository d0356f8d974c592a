"""A commit that fails in one part of a session leaves the other parts to go on."""

import asyncio

import pytest

from swarmlog import Agent, Hooks, Runtime, SessionBusy, State, StoreError, Swarm, tool
from swarmlog.events.errors import Outage
from swarmlog.events.stores.sqlite.log import SqliteLog
from tests.puppet import Puppet, arrival, lines, note, outcomes, pass_gate, script, until, use


async def test_state_can_be_read_after_a_send_that_a_full_disk_refused(store, gate, monkeypatch):
    read = []

    async def signed(text, ctx):
        await pass_gate(gate)
        read.append(await ctx.state("name").get())
        return f"{text} {read[-1]}"

    def full(db, group):
        raise StoreError("The disk is full.")

    hooks = Hooks(transform_output=signed)
    swarm = Swarm("shop", [Agent("a", Puppet())], states=[State("name", "Shop")], hooks=hooks)
    async with Runtime(swarm, store, "inline") as runtime:
        session = runtime.session("s")
        await session.start("hello")
        await arrival(gate)
        with monkeypatch.context() as patch:
            patch.setattr("swarmlog.events.stores.sqlite.log.write", full)
            with pytest.raises(StoreError, match="full"):
                await session.start("more")
            gate.touch()
            await until(lambda: read, 20)
        await session.send("last")
        assert [each.text for each in await session.history()][:2] == ["hello", "heard hello Shop"]


async def test_a_refused_send_that_settles_a_doubt_holds_up_no_call(
    store, gate, ledger, monkeypatch
):
    append, checked, doubted = SqliteLog.append, [], asyncio.Event()

    async def unanswered(log, *appends):
        await append(log, *appends)
        if checked and not doubted.is_set():
            doubted.set()
            raise Outage("It may have been stored.")

    @tool
    async def linger() -> None:
        await pass_gate(gate)

    async def is_large():
        await arrival(gate)
        checked.append(True)
        return False

    @tool(approval=is_large)
    def pay() -> None:
        note(ledger, "paid")

    monkeypatch.setattr(SqliteLog, "append", unanswered)
    agent = Agent("a", Puppet(), tools=[linger, pay], settings={"max_tool_calls": 2})
    async with Runtime(agent, store, "inline") as runtime:
        session = runtime.session("s")
        await session.start(script([use("linger"), use("pay")]))
        await doubted.wait()
        with pytest.raises(SessionBusy):
            await session.send("more", on_busy="reject")
        await until(lambda: lines(ledger), 20)
        gate.touch()
        assert (await session.wait()).status == "done"
        assert (await outcomes(session), lines(ledger)) == (["ok", "ok"], ["paid"])
