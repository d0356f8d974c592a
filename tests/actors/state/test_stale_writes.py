import uuid

import pytest

from swarmlog import (
    Agent,
    ConfigurationError,
    Runtime,
    State,
    Storage,
    Swarm,
    ToolContext,
    tool,
)
from tests.actors.state.pantry import SCOPES
from tests.puppet import Puppet, arrival, of_type, outcomes, pass_gate, script, use

WAYS = ["state", "memory", "item", "list"]


async def read(keeps, way, scope):
    if way == "state":
        return await keeps.state(scope).get()
    if way == "memory":
        return (await keeps.memory(scope).read()).get("cart", [])
    storage = keeps.storage(scope)
    found = await storage.get(1) if way == "item" else next(iter(await storage.list()), None)
    return found["cart"] if found else []


async def write(keeps, way, scope, cart):
    if way == "state":
        await keeps.state(scope).set(cart)
    elif way == "memory":
        await keeps.memory(scope).write(cart=cart)
    else:
        await keeps.storage(scope).upsert({"id": 1, "cart": cart})


@tool
async def add(ctx: ToolContext, way: str, scope: str, item: str, gate: str, end: str = "") -> None:
    cart = await read(ctx, way, scope)
    await pass_gate(gate)
    await write(ctx, way, scope, [*cart, item])
    await write(ctx, way, scope, [*cart, item, item])
    if end:
        await pass_gate(end)


@tool
async def remember(ctx: ToolContext, key: str, gate: str) -> None:
    await ctx.memory.read()
    await pass_gate(gate)
    await ctx.memory.write({key: True})


@tool
async def check_out(ctx: ToolContext, gate: str) -> None:
    await ctx.storage("client").list()
    await pass_gate(gate)
    await ctx.storage("client").clear()


def shop():
    return Swarm(
        "shop",
        [Agent("clerk", Puppet(), tools=[add, remember, check_out])],
        states=[State(scope, [], scope) for scope in SCOPES],
        storages=[Storage(scope, scope=scope) for scope in SCOPES],
        settings={"max_tool_calls": 2},
    )


@pytest.fixture(scope="module")
def runtime(kind, tmp_path_factory):
    store = tmp_path_factory.mktemp("shop") / "log.db"
    with (
        Runtime(shop(), store, kind) as one,
        Runtime(shop(), store, "inline", resume=False) as other,
    ):
        one.neighbour = other
        yield one


@pytest.fixture
async def session(runtime):
    session = runtime.session(uuid.uuid4().hex)
    for way in WAYS:
        await write(session, way, "shared", [])
    return session


@pytest.mark.parametrize("way", WAYS)
async def test_of_two_calls_side_by_side_the_stale_one_is_an_error(session, way, scope, gate):
    calls = [use("add", way=way, scope=scope, item=item, gate=gate) for item in "ab"]
    await session.start(script(calls))
    await arrival(gate, 2)
    gate.touch()
    await session.wait()
    items = {each.call_id: each.arguments["item"] for each in await of_type(session, "tool-call")}
    results = {each.outcome: each for each in await of_type(session, "tool-result")}
    assert results.keys() == {"ok", "error"}
    assert "changed by another call" in results["error"].content
    assert await read(session, way, scope) == [items[results["ok"].call_id]] * 2


@pytest.mark.parametrize("way", WAYS)
async def test_a_change_from_another_runtime_is_not_overwritten(runtime, session, way, scope, gate):
    await session.start(script(use("add", way=way, scope=scope, item="a", gate=gate)))
    await arrival(gate)
    await write(runtime.neighbour.session(session.id), way, scope, ["b"])
    gate.touch()
    await session.wait()
    assert (await outcomes(session), await read(session, way, scope)) == (["error"], ["b"])


async def test_a_conflict_after_the_write_does_not_invite_a_repeat(session, gate, tmp_path):
    gate.touch()
    end = tmp_path / "end"
    await session.start(
        script(use("add", way="state", scope="session", item="a", gate=gate, end=end))
    )
    await arrival(end)
    await session.state("session").set(["b"])
    end.touch()
    await session.wait()
    assert (await outcomes(session), await session.state("session").get()) == (["unknown"], ["b"])


async def test_calls_one_after_another_do_not_conflict(session, gate):
    gate.touch()
    calls = [use("add", way="state", scope="session", item=item, gate=gate) for item in "ab"]
    await session.send(script(*calls))
    assert await session.state("session").get() == [*"aabb"]


async def test_different_keys_of_the_memory_do_not_conflict(session, gate):
    await session.start(script([use("remember", key=key, gate=gate) for key in "ab"]))
    await arrival(gate, 2)
    gate.touch()
    await session.wait()
    assert await session.memory.read() == {"a": True, "b": True}


async def test_clear_does_not_take_an_item_that_the_call_never_saw(session, gate):
    await session.start(script(use("check_out", gate=gate)))
    await arrival(gate)
    await session.storage("client").upsert({"id": 2})
    gate.touch()
    await session.wait()
    assert await outcomes(session) == ["error"]
    assert await session.storage("client").list() == [{"id": 2}]


@pytest.mark.parametrize(("kind", "declared"), [("state", State), ("storage", Storage)])
async def test_an_adapter_needs_the_scope_to_be_stated(kind, declared):
    def swarm(hooks=None, on_agent=None, **scope):
        agents = [Agent("a", "mock/echo", hooks=on_agent)]
        return Swarm("s", agents, hooks=hooks, **{f"{kind}s": [declared("cart", **scope)]})

    hooks = {f"{kind}_adapter": {"set": print}}
    for where in "hooks", "on_agent":
        with pytest.raises(ConfigurationError, match=f"The {kind} 'cart' needs a scope"):
            swarm(**{where: hooks})
    swarm(hooks, scope="session")
    async with Runtime(swarm(), ":memory:", "inline") as running:
        with pytest.raises(ConfigurationError, match="needs a scope"):
            await running.configure(**hooks)
        assert getattr(running.swarm.hooks, f"{kind}_adapter") is None
