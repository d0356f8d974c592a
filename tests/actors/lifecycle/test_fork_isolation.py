"""A fork changes nothing that the real client, or anybody else, would notice."""

import pytest

from swarmlog import Agent, Policy, Runtime, State, Storage, Swarm, ToolContext, tool
from tests.puppet import Puppet, of_type, script, use

SCOPES = ("session", "client", "shared")


@tool(read_only=True)
async def change(ctx: ToolContext, scope: str) -> int:
    await ctx.storage(scope).upsert({"id": 2})
    await ctx.memory(scope).write(tried=True)
    return await ctx.state(scope).update(lambda count: count + 1)


def swarm(**more):
    helper = Agent("helper", Puppet(), tools=[change])
    return Swarm(
        "shop",
        [Agent("clerk", Puppet(), tools=[change, helper.as_tool(name="ask")])],
        states=[State(scope, 0, scope) for scope in SCOPES],
        storages=[Storage(scope, scope=scope) for scope in SCOPES],
        **more,
    )


async def held(session, scope):
    ids = [each["id"] for each in await session.storage(scope).list()]
    return await session.state(scope).get(), ids, await session.memory(scope).read()


@pytest.mark.parametrize("persist", [True, False])
@pytest.mark.parametrize("scope", ["client", "shared"])
async def test_a_fork_and_its_children_change_a_copy(store, scope, persist):
    async with Runtime(swarm(settings={"persist": persist}), store, "inline") as runtime:
        real = runtime.session("real", client="ann")
        await real.send("Hello")
        fork = await real.fork("trial")
        await real.state(scope).set(5)
        await real.storage(scope).upsert({"id": 1})
        assert await held(fork, scope) == (5, [1], {})
        call = use("change", scope=scope)
        reply = await fork.send(script(call, use("ask", input=script(call))))
        while reply.status == "waiting":
            reply = await fork.approve(reply.pending[0].call_id)
        assert await held(fork, scope) == (7, [1, 2], {"tried": True})
        assert await held(real, scope) == (5, [1], {})


@pytest.mark.parametrize("persist", [True, False])
async def test_a_fork_tells_no_adapter_and_bans_nobody(store, persist):
    told = []
    names = ("history", "state", "storage", "ban")
    hooks = {f"{name}_adapter": {"set": lambda *_, kind=name: told.append(kind)} for name in names}
    hooks["state_adapter"]["get"] = lambda client: len(client)
    policies = [Policy.rate_limit(5), Policy("civil", lambda text: text != "darn", autoban=True)]
    served = swarm(hooks=hooks, policies=policies, settings={"persist": persist})
    async with Runtime(served, store, "inline") as runtime:
        real = runtime.session("real", client="ann")
        await real.send("Hello")
        fork = await real.fork("trial")
        for scope in SCOPES:
            await fork.send(script(use("change", scope=scope)))
        assert [each.content for each in await of_type(fork, "tool-result")] == ["4", "4", "1"]
        assert (await fork.send("darn")).status == "refused"
        assert (await real.send("Hello again")).status == "done"
    assert told == ["history"] * 4
