import asyncio

import pytest

from swarmlog import Agent, Flow, InvalidRequest, Swarm, ToolContext, tool, workflow
from swarmlog.testing import ScriptedModel
from tests.actors.workflows.conftest import reply as by_name

B1 = {"booking": "B1"}
ALL = ["freeze B1", "hold B1", "charge B1"]
UNDONE = ["credit B1", "release B1", "unfreeze B1"]


def booking(air, **rules):
    pairs = [(air.freeze, air.unfreeze), (air.hold, air.release), (air.charge, air.credit)]

    @workflow(**rules)
    async def book(flow: Flow, booking: str):
        for step, undo in pairs:
            await flow.call(step, {"booking": booking}, undo=undo)
        raise RuntimeError(await flow.wait("end"))

    return book


async def test_a_raise_undoes_the_calls_that_were_ok_last_first(air):
    air.faults["charge"] = ValueError("Declined.")
    async with air.running(booking(air)) as session:
        reply = await session.start_tool("book", B1)
    assert reply.status == "failed" and "Declined." in reply.error
    assert air.done == ALL + UNDONE[1:]


async def test_a_cancel_undoes_before_it_returns(air):
    async with air.running(booking(air)) as session:
        await session.send("book")
        assert (await session.cancel()).status == "cancelled"
        assert air.done == ALL + UNDONE


async def test_a_background_workflow_is_undone_when_its_wait_is_denied(air):
    async with air.running(booking(air, background=True)) as session:
        await session.send("book")
        await session.signal("unrelated")
        [pending] = await air.runtime.pending(kind="signal")
        assert "ended as error" in (await session.deny(pending.call_id)).text
    assert air.done == ALL + UNDONE


@pytest.mark.parametrize("by_step", [False, True])
async def test_a_background_workflow_that_sleeps_is_cancelled_and_undone(air, by_step):
    @workflow(background=True)
    async def book(flow: Flow, booking: str):
        await flow.call(air.freeze, B1, undo=air.unfreeze)
        await flow.sleep(1000)
        await flow.call(air.charge, B1)

    async with air.running(book) as session:
        await session.send("book")
        await session.signal("unrelated")
        await session.cancel()
    async with air.running(book) as session:
        calls = [each.call_id for each in await session.events() if each.type == "tool-call"]
        for _ in "12":
            assert "ended as cancelled" in (await session.cancel(calls[by_step])).text
        assert not await air.runtime.pending()
        with pytest.raises(InvalidRequest, match="no background call 'other'"):
            await session.cancel("other")
    assert air.done == ["freeze B1", "unfreeze B1"]


async def test_a_background_workflow_is_cancelled_in_a_step(air):
    air.faults["charge"] = asyncio.Event()
    async with air.running(booking(air, background=True)) as session:
        await session.send("book")
        await air.entered.wait()
        [moved] = [each for each in await session.events() if each.type == "call-backgrounded"]
        [pending] = (await session.cancel(moved.call_id)).pending
        assert (pending.tool, air.done) == ("credit", ALL)
    async with air.running(booking(air, background=True)) as session:
        assert "ended as cancelled" in (await session.approve(pending.call_id)).text
    assert air.done == ALL + UNDONE


@pytest.mark.parametrize(("approval", "outcome"), [(True, "cancelled"), (False, "unknown")])
async def test_any_background_call_can_be_cancelled(air, approval, outcome):
    air.faults["charge"] = asyncio.Event()
    async with air.running(air.tool("charge", background=True, approval=approval)) as session:
        await session.send("charge")
        if not approval:
            await air.entered.wait()
        [moved] = [each for each in await session.events() if each.type == "call-backgrounded"]
        assert f"ended as {outcome}" in (await session.cancel(moved.call_id)).text


async def test_no_deadline_skips_an_undo(air):
    air.release = air.tool("release", approval=True)
    desk = Agent("desk", "mock/echo", tools=[booking(air)], settings={"wait_timeout": 60})
    async with air.running(swarm=Swarm("air", [desk])) as session:
        await session.start_tool("book", B1)
        [pending] = (await session.signal("end")).pending
        await air.clock.advance(100)
        await session.approve(pending.call_id)
    assert air.done == ALL + UNDONE


@pytest.mark.parametrize("verdict", ["approve", "deny"])
@pytest.mark.parametrize("cause", ["lost", "cancelled"])
async def test_an_unknown_call_is_undone_only_if_a_person_says_that_it_ran(air, verdict, cause):
    async with air.running(booking(air)) as session:
        if cause == "lost":
            air.loses("charge")
            reply = await session.send("book")
        else:
            air.faults["charge"] = asyncio.Event()
            await session.start("book")
            await air.entered.wait()
            reply = await session.cancel()
        assert (reply.status, reply.pending[0].tool, air.done) == ("waiting", "credit", ALL)
    async with air.running(booking(air)) as session:
        reply = await getattr(session, verdict)(reply.pending[0].call_id)
    assert reply.status == ("done" if cause == "lost" else "cancelled")
    assert air.done == ALL + UNDONE[verdict == "deny" :]


async def test_an_undo_that_a_crash_cuts_off_does_not_run_again(air):
    air.faults["release"] = asyncio.Event()
    async with air.running(booking(air)) as session:
        await session.start_tool("book", B1)
        signalling = asyncio.create_task(session.signal("end", "Stop."))
        await air.entered.wait()
    await asyncio.gather(signalling, return_exceptions=True)
    async with air.running(booking(air)) as session:
        assert "'release' ended as unknown" in (await session.wait()).error
    assert air.done == ALL + UNDONE


async def test_an_undo_gets_the_corrected_arguments_and_may_need_approval(air):
    air.freeze, air.unfreeze = (air.tool(each, approval=True) for each in ("freeze", "unfreeze"))
    async with air.running(booking(air)) as session:
        [pending] = (await session.start_tool("book", B1)).pending
        await session.approve(pending.call_id, arguments={"booking": "B2"})
        [pending] = (await session.cancel()).pending
        assert (await session.approve(pending.call_id)).status == "cancelled"
    assert (air.done[0], air.done[-1]) == ("freeze B2", "unfreeze B2")


async def test_a_failure_in_gather_undoes_its_siblings(air):
    air.faults["hold"] = ValueError("No seats.")

    @workflow
    async def both(flow: Flow):
        await flow.gather(
            flow.call(air.freeze, B1, undo=air.unfreeze),
            flow.call(air.hold, B1, undo=air.release),
            flow.call(air.charge, B1, undo=air.credit),
        )

    async with air.running(both) as session:
        assert "No seats." in (await session.start_tool("both")).error
    assert air.done[3:] == ["credit B1", "unfreeze B1"]


async def test_a_workflow_in_a_workflow_is_undone_with_it(air):
    inner = booking(air)

    @workflow
    async def outer(flow: Flow):
        await flow.call(air.freeze, {"booking": "B0"}, undo=air.unfreeze)
        await flow.call(inner, B1)

    async with air.running(outer) as session:
        await session.start_tool("outer")
        await session.cancel()
    assert air.done == ["freeze B0", *ALL, *UNDONE, "unfreeze B0"]


@pytest.mark.parametrize("background", [True, False])
async def test_an_undo_waits_for_deps_that_a_restart_has_lost(air, background):
    @tool
    def credit(booking: str, ctx: ToolContext) -> None:
        air.done.append(f"credit {ctx.deps}")

    air.credit = credit
    async with air.running(booking(air, background=background)) as session:
        await session.send("book", deps="B1")
        await session.signal("unrelated")
    async with air.running(booking(air, background=background)) as session:
        [pending] = (await session.signal("end")).pending
        assert (await session.approve(pending.call_id, deps="B1")).status == "done"
    assert air.done == ALL + UNDONE


@pytest.mark.parametrize("timeout", [None, 2])
async def test_the_undo_of_a_stopped_childs_workflow_waits_in_the_parent(air, timeout):
    air.faults["charge"] = asyncio.Event()
    child = Agent("clerk", ScriptedModel(by_name), tools=[booking(air)]).as_tool(timeout=timeout)
    async with air.running(child) as session:
        starting = asyncio.create_task(session.start_tool("clerk", {"input": "book"}))
        if not timeout:
            await air.entered.wait()
            await session.cancel()
        [pending] = (await starting).pending
        assert (pending.tool, air.done) == ("credit", ALL)
        assert (await session.approve(pending.call_id)).status in ("cancelled", "failed")
    assert air.done == ALL + UNDONE


async def test_a_long_workflow_is_undone_from_a_snapshot(air):
    @workflow
    async def many(flow: Flow):
        for number in range(80):
            await flow.call(air.hold, {"booking": str(number)}, undo=air.release)
        await flow.wait("go")
        await flow.wait("end")

    async with air.running(many) as session:
        await session.start_tool("many")
    async with air.running(many) as session:
        assert (await session.signal("go")).status == "waiting"
        await session.cancel()
    assert air.done[80:] == [f"release {number}" for number in reversed(range(80))]
