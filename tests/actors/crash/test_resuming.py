"""A turn that was cut off goes on under today's code."""

import asyncio

from swarmlog import Agent, Runtime, tool
from swarmlog.definitions.swarm import Swarm
from tests.puppet import Puppet, arrival, held, lines, note, of_type, outcomes, script, until, use
from tests.shop import clerk, nothing


def running(agent, store):
    return Runtime(Swarm("shop", [agent]), store, "inline", drain=0)


async def test_three_resumes_without_progress_fail_the_turn(store, gate):
    for life in range(1, 5):
        async with running(clerk(), store) as runtime:
            await runtime.session("s").start(script(held(gate)), key="k")
            await arrival(gate, life)
    async with running(clerk(), store) as runtime:
        reply = await runtime.session("s").wait()
        assert (reply.status, "3 times without progress" in reply.error) == ("failed", True)
        gate.touch()
        assert (await runtime.session("s").retry()).status == "done"


async def test_a_runtimes_overrides_are_no_progress(store, gate):
    def overridden():
        return Runtime(Swarm("shop", [clerk()]), store, "inline", Puppet(), drain=0)

    for life in range(1, 5):
        async with overridden() as runtime:
            await runtime.session("s").start(script(held(gate)), key="k")
            await arrival(gate, life)
    async with overridden() as runtime, asyncio.timeout(20):
        assert "3 times without progress" in (await runtime.session("s").wait()).error
        assert await of_type(runtime.session("s"), "noted")


async def test_a_missing_tool_gives_an_error_and_a_missing_agent_the_default(store, ledger):
    async with running(clerk(), store) as runtime:
        reply = await runtime.session("s").send(script(use("pay_approved", ledger=ledger)))
    async with running(Agent("other", Puppet(), tools=[nothing]), store) as runtime:
        session = runtime.session("s")
        await session.approve(reply.pending[0].call_id)
        assert (await outcomes(session), lines(ledger)) == (["error"], [])
        assert (await session.history())[-1].agent == "other"


async def test_an_approval_holds_only_for_the_schema_that_it_was_asked_under(store, ledger):
    @tool(approval=True)
    def pay_approved(ledger: str, currency: str = "EUR") -> None:
        note(ledger, currency)

    async with running(clerk(), store) as runtime:
        reply = await runtime.session("s").send(script(use("pay_approved", ledger=ledger)))
    async with running(clerk(tools=[pay_approved]), store) as runtime:
        session = runtime.session("s")
        (again,) = (await session.approve(reply.pending[0].call_id)).pending
        assert ("changed" in again.reason, lines(ledger)) == (True, [])
        assert ((await session.approve(again.call_id)).status, lines(ledger)) == ("done", ["EUR"])


async def test_an_approval_that_is_stored_as_its_runtime_closes_is_acted_on(store, ledger):
    runtime = await Runtime(clerk(), store, "inline").start()
    (pending,) = (
        await runtime.session("s").send(script(use("pay_approved", ledger=ledger)))
    ).pending
    approving = asyncio.create_task(runtime.session("s").approve(pending.call_id))
    await asyncio.sleep(0)  # The approval is let in, and is stored only once the closing has begun.
    await runtime.close()
    await asyncio.gather(approving, return_exceptions=True)
    async with Runtime(clerk(), store, "inline") as runtime:
        assert await of_type(runtime.session("s"), "call-approved")
        assert await runtime.sessions(status="waiting") == []
        await until(lambda: lines(ledger))
