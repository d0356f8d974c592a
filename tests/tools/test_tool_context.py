"""`tool_context` lets a test call a tool with no runtime."""

import asyncio
from decimal import Decimal
from types import SimpleNamespace

import pytest

from swarmlog import Agent, InvalidRequest, State, Storage, Swarm, ToolContext, tool
from swarmlog.testing import tool_context

SCOPES = ["session", "client", "shared", "global"]


@tool
def charge(ctx: ToolContext, amount: int) -> str:
    ctx.state("total").update(lambda total: total + amount)
    ctx.memory.write(last=amount)
    ctx.emit("charged", {"amount": Decimal(amount)})
    ctx.attach("receipt.txt", b"Paid")
    for key, seconds in (("late", 90), ("gone", 1), ("soon", 60)):
        ctx.schedule("Ask", after=seconds, key=key)
    ctx.unschedule("gone")
    return f"{ctx.client} {ctx.deps} {ctx.resources} {ctx.metadata} {ctx.call_id}"


def test_a_sync_test_sees_all_that_a_tool_did(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    total = State("total", 1, type=Decimal)
    ctx = tool_context(
        deps="db", resources="pool", metadata={"a": 1}, session="ann", call_id="c", states=[total]
    )
    assert isinstance(ctx, ToolContext)
    assert charge(ctx, 2) == "ann db pool {'a': 1} c"
    assert repr(asyncio.run(ctx.state(total).get())) == "Decimal('3')"
    assert asyncio.run(ctx.memory.read()) == {"last": 2}
    assert [(each.name, each.data) for each in ctx.events] == [("charged", {"amount": "2"})]
    assert [(each.media_type, each.data) for each in ctx.files] == [("text/plain", b"Paid")]
    assert [each.key for each in ctx.timers] == ["soon", "late"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("scope", SCOPES)
async def test_an_async_test_may_call_a_sync_tool_and_contexts_share_nothing(scope):
    states = [State("total", 0, scope, persist=True)]
    ctx, other = tool_context(states=states), tool_context(states=states)
    charge(ctx, 2)
    await asyncio.gather(*(ctx.state("total").update(lambda n: n + 1) for _ in range(3)))
    await ctx.memory(scope).write(seen=True)
    assert (await ctx.state("total").get(), await other.state("total").get()) == (5, 0)
    assert await other.memory(scope).read() == {}
    assert ctx.call_id != other.call_id


@pytest.mark.parametrize("scope", SCOPES)
async def test_a_swarm_gives_its_storages_and_no_adapter_is_called(scope):
    def embed(texts):
        return [[text.count("refund"), text.count("parcel")] for text in texts]

    faq = Storage("faq", "question", embed, scope)
    adapter = SimpleNamespace(get=pytest.fail, set=pytest.fail)
    swarm = Swarm(
        "shop",
        [Agent("clerk", "mock/echo")],
        states=[State("total", 0, scope)],
        storages=[faq],
        hooks={"state_adapter": adapter, "storage_adapter": adapter},
        settings={"search_pool": 1},
    )
    ctx = tool_context(swarm, states=[State("total", 9)], tenant="acme")
    await ctx.storage("faq").upsert(
        [{"id": 1, "question": "refund"}, {"id": 2, "question": "parcel"}]
    )

    assert (ctx.swarm, ctx.agent, await ctx.state("total").get()) == ("shop", "clerk", 9)
    assert [each["id"] for each in await faq.as_tool()(ctx, "my parcel")] == [2]
    assert ctx.tenant == "acme"
    await ctx.storage("faq").remove(2)
    assert len(await ctx.storage("faq").list()) == 1


async def test_it_refuses_what_a_runtime_would():
    ctx = tool_context(states=[State("total", 0)])
    with pytest.raises(InvalidRequest, match="Did you mean 'total'"):
        await ctx.state("totl").get()
    with pytest.raises(InvalidRequest, match="cannot be stored"):
        await ctx.state("total").set(object())
    with pytest.raises(InvalidRequest, match="cannot change a state"):
        await ctx.state("total").update(lambda _: ctx.state("total").set(1))
    with pytest.raises(InvalidRequest, match="own event types"):
        ctx.emit("message")


async def test_a_sync_tool_reads_and_writes_in_a_thread():
    def count(ctx: ToolContext) -> dict:
        ctx.memory.write(seen=1)
        return asyncio.run(ctx.memory.read())

    assert await asyncio.to_thread(count, tool_context()) == {"seen": 1}
