"""What fails around a payment neither invites a second one nor passes for its result."""

import asyncio

import pytest

from swarmlog import Agent, Embedder, Runtime, State, Storage, Swarm, ToolContext, tool
from tests.puppet import Puppet, outcomes, script, use


async def paid_twice(afterwards, swarm=None, **rules):
    """The model calls twice. Gives the turn's status, the outcomes and the number of payments."""
    payments = []

    async def pay(ctx: ToolContext):
        payments.append(ctx.call_id)
        await afterwards(ctx, session)

    agent = Agent("a", Puppet(), tools=[tool(pay, **rules)])
    async with Runtime(Swarm("s", [agent], **swarm or {}), ":memory:", "inline") as runtime:
        session = runtime.session("s")
        reply = await session.send(script(use("pay"), use("pay")))
        return reply.status, await outcomes(session), len(payments)


HELD_UP = "waiting", ["unknown"], 1
COUNT = {"states": [State("count", 0, scope="client")]}


def down(*_):
    raise LookupError("It is down.")


async def stale_set(ctx, session):
    count = await ctx.state("count").get()
    await session.state("count").set(count + 10)
    await ctx.state("count").set(count + 1)


@pytest.mark.parametrize(
    "rules", [{"approval": lambda: False}, {"reconcile": lambda: None}, {"idempotent": True}]
)
async def test_a_stale_write_holds_up_the_repeat_of_a_tool_with_a_declared_effect(rules):
    assert await paid_twice(stale_set, COUNT, **rules) == HELD_UP


async def test_a_state_adapter_that_fails():
    swarm = COUNT | {"hooks": {"state_adapter": {"get": down}}}
    assert await paid_twice(lambda ctx, _: ctx.state("count").set(1), swarm) == HELD_UP


async def test_an_embedder_that_fails():
    swarm = {"storages": [Storage("receipts", embedder=Embedder(down))]}
    item = {"id": 1, "text": "Paid."}
    assert await paid_twice(lambda ctx, _: ctx.storage("receipts").upsert(item), swarm) == HELD_UP


async def test_a_request_that_is_cancelled_under_the_tool():
    async def request(*_):
        task = asyncio.create_task(asyncio.Event().wait())
        asyncio.get_running_loop().call_soon(task.cancel)
        await task

    assert await paid_twice(request) == HELD_UP


@pytest.mark.parametrize("nothing", [False, [], ""])
async def test_a_lookup_that_finds_nothing_is_no_result(nothing):
    async def time_out(*_):
        raise TimeoutError

    assert await paid_twice(time_out, reconcile=lambda: nothing) == HELD_UP


async def hang():
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("approval", "reason"),
    [
        (lambda: "It is over the limit.", "It is over the limit."),
        (lambda: (False, "small"), "needs approval"),
        (hang, "took over"),
    ],
)
async def test_an_approval_function_that_gives_no_plain_no_makes_the_call_wait(approval, reason):
    agent = Agent("a", Puppet(), tools=[tool(lambda: "Paid.", name="pay", approval=approval)])
    async with Runtime(agent, ":memory:", "inline") as runtime, asyncio.timeout(10):
        reply = await runtime.session("s").send(script(use("pay")), settings={"tool_timeout": 1})
    assert reason in reply.pending[0].reason
