"""A stop must not overtake the first message of the child that it is meant for."""

import asyncio

from swarmlog import Agent, Runtime, Swarm, tool
from swarmlog.actors.session import host
from swarmlog.actors.session.intake import made_ready
from swarmlog.testing import ScriptedModel, call
from tests.puppet import of_type, until


async def test_a_child_whose_message_is_still_on_its_way_is_stopped_with_its_parent(
    store, monkeypatch
):
    held, free, paid = [], asyncio.Event(), []

    async def slowly(ctx, address, *rest):
        if address.parent:
            held.append(address)
            await free.wait()
        return await made_ready(ctx, address, *rest)

    monkeypatch.setattr(host, "made_ready", slowly)

    @tool
    async def pay() -> str:
        paid.append(True)
        return "Paid."

    child = Agent("payer", ScriptedModel([call("pay"), "Done."]), tools=[pay])
    desk = Agent("desk", ScriptedModel([call("payer", input="Pay.")]), tools=[child.as_tool()])
    swarm = Swarm("shop", [desk], hooks={"transform_input": str.strip})
    async with Runtime(swarm, store, "inline") as runtime:
        await (session := runtime.session("s")).start("Go.")
        await until(lambda: held, 30)
        cancelling = asyncio.ensure_future(session.cancel())
        await asyncio.wait([cancelling], timeout=0.2)
        free.set()
        assert (await cancelling).status == "cancelled"
        assert await of_type(session, "child-ended")
        assert {each.status for each in await runtime.sessions()} == {"cancelled"}
    assert paid == []
