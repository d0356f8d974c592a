"""Stopping a call is tried for a while, and its turn ends even if that never works."""

import asyncio

from swarmlog import Agent, Runtime, StoreError
from swarmlog.actors.session import driver
from swarmlog.actors.turn.calls.children import Child
from tests.puppet import Puppet, arrival, held, of_type, script, use
from tests.shop import clerk


async def test_a_child_is_stopped_after_a_store_error_that_passes(store, gate, monkeypatch):
    stop, errors = Child.stop, [StoreError("The store is locked.")]

    async def locked_once(child):
        if errors:
            raise errors.pop()
        return await stop(child)

    monkeypatch.setattr(Child, "stop", locked_once)
    desk = Agent("desk", Puppet(), tools=[clerk().as_tool()])
    async with Runtime(desk, store, "inline", drain=1) as runtime:
        session = runtime.session("s")
        await session.start(script(use("clerk", input=script(held(gate)))))
        await arrival(gate)
        assert (await session.cancel()).status == "cancelled"
        (ended,) = await of_type(session, "child-ended")
        (ending,) = await of_type(runtime.session(ended.session), "turn-ended")
        assert ending.status == "cancelled" and not errors
        assert len(await of_type(session, "stop-requested")) == 1


async def test_a_call_whose_stop_fails_has_an_unknown_outcome(store, gate, monkeypatch):
    async def damaged(child):
        raise StoreError("The child's stream is damaged.")

    monkeypatch.setattr(Child, "stop", damaged)
    monkeypatch.setattr(driver, "GONE_SECONDS", 0.6)
    desk = Agent("desk", Puppet(), tools=[clerk().as_tool()])
    async with Runtime(desk, store, "inline", drain=1) as runtime:
        session = runtime.session("s")
        await session.start(script(use("clerk", input=script(held(gate)))))
        await arrival(gate)
        assert (await asyncio.wait_for(session.cancel(), 20)).status == "cancelled"
        gate.touch()
        (result,) = await of_type(session, "tool-result")
        assert result.outcome == "unknown" and "stream is damaged" in result.content
        assert len(await of_type(session, "stop-requested")) == 1
        assert (await session.send("hello")).status == "done"


async def test_a_failing_stop_is_given_up_after_three_resumes(store, gate, monkeypatch):
    tried = asyncio.Event()

    async def damaged(child):
        tried.set()
        raise StoreError("The child's stream is damaged.")

    monkeypatch.setattr(Child, "stop", damaged)
    monkeypatch.setattr(driver, "GONE_SECONDS", 3600)
    desk = Agent("desk", Puppet(), tools=[clerk().as_tool()])
    for life in range(4):
        tried.clear()
        async with Runtime(desk, store, "inline", drain=0) as runtime:
            session = runtime.session("s")
            if life == 0:
                await session.start(script(use("clerk", input=script(held(gate)))))
                await arrival(gate)
            cancelling = asyncio.create_task(session.cancel())
            await asyncio.wait_for(tried.wait(), 20)
            assert cancelling.cancel()
    async with Runtime(desk, store, "inline", drain=0) as runtime:
        session = runtime.session("s")
        assert (await asyncio.wait_for(session.wait(), 20)).status == "cancelled"
        (result,) = await of_type(session, "tool-result")
        assert result.outcome == "unknown" and "stream is damaged" in result.content
