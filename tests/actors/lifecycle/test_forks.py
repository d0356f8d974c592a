import pytest

from swarmlog import Agent, Runtime, Swarm
from swarmlog.actors.session.forks import fork
from swarmlog.definitions.agent import WorkflowTool
from swarmlog.events.errors import InvalidRequest
from tests.actors.lifecycle.looking import faults
from tests.puppet import ECHO, Puppet, arrival, held, lines, of_type, outcomes, said, script, use
from tests.shop import TOOLS, pay


async def _pay_by_steps(flow, arguments):
    return await flow.call("pay", arguments)


def office(**settings):
    payer = Agent("payer", Puppet(), tools=[pay]).as_tool(name="payer")
    composed = WorkflowTool("composed", "Pays.", {"type": "object"}, _pay_by_steps)
    front = Agent("front", Puppet(), tools=[*TOOLS, payer, composed], handoffs=["back"])
    settings |= {"max_tool_calls": 4}
    return Swarm("office", [front, Agent("back", Puppet())], settings=settings)


@pytest.fixture
async def runtime(store):
    async with Runtime(office(), store, "inline") as running:
        yield running


async def test_a_fork_goes_its_own_way(runtime):
    session = runtime.session("s", "alice")
    await session.send("one")
    copied = await session.events()
    await session.send("two")
    branch = await session.fork("f", at=len(copied))
    assert (await branch.events())[:-1] == copied
    await branch.send("other")
    assert [text for _, text in await said(branch)] == ["one", "heard one", "other", "heard other"]
    assert len(await session.history()) == 4
    assert await said(await session.fork("whole")) == await said(session)
    assert {each.client for each in await runtime.sessions()} == {"alice"}


async def test_a_fork_at_any_event_is_at_rest_and_can_go_on(runtime, log, gate, ledger):
    session, paying = runtime.session("s"), use("pay", ledger=ledger)
    calls = [use("look"), use("composed", ledger=ledger), use("payer", input=script(paying))]
    await session.start(script(held(gate, ["Well.", *calls]), use("pay_approved", ledger=ledger)))
    await arrival(gate)
    await session.start("queued")
    await session.start(script([use("receipt"), use("transfer_to_back")]))
    gate.touch()
    (waiting,) = (await session.wait()).pending
    await session.approve(waiting.call_id)
    assert (await session.wait()).agent == "back"
    for at in range(1, len(await session.events()) + 1):
        branch = await session.fork(f"f{at}", at=at)
        events = await branch.events()
        kinds = [each.type for each in events]
        assert kinds[at] == "forked"
        assert kinds.count("tool-call") == kinds.count("tool-result")
        assert kinds.count("turn-started") == kinds.count("turn-ended")
        assert {each.outcome for each in events[at:] if each.type == "tool-result"} <= {"cancelled"}
        reply = await branch.send(script(ECHO), on_busy="reject")  # The puppet checks its request.
        assert reply.status == "done", (at, reply)
        was_said = any(each.type == "message" and each.text == "queued" for each in events[:at])
        assert ('"queued"' in reply.text) == was_said
    assert len(lines(ledger)) == 3
    assert await runtime.pending() == []
    assert await faults(log) == []


@pytest.mark.parametrize("way", ["direct", "composed", "child"])
async def test_an_effect_in_a_fork_waits_for_approval(runtime, ledger, way):
    await runtime.session("s").send("hello")
    branch = await runtime.session("s").fork("f")
    call = {
        "direct": use("pay", ledger=ledger),
        "composed": use("composed", ledger=ledger),
        "child": use("payer", input=script(use("pay", ledger=ledger))),
    }[way]
    (waiting,) = (await branch.send(script(use("look"), call))).pending
    assert (waiting.tool, waiting.kind, lines(ledger)) == ("pay", "approval", [])
    assert "fork" in waiting.reason
    assert (await branch.approve(waiting.call_id)).status == "done"
    assert len(lines(ledger)) == 1
    assert (await runtime.session("s").send(script(call))).status == "done"


async def test_approving_a_copied_call_runs_nothing(runtime, ledger):
    session = runtime.session("s")
    (waiting,) = (await session.send(script(use("pay_approved", ledger=ledger)))).pending
    branch = await session.fork("f")
    assert (await branch.approve(waiting.call_id)).status == "cancelled"
    assert (await outcomes(branch), lines(ledger)) == (["cancelled"], [])
    assert [each.session for each in await runtime.pending()] == ["s"]


async def test_the_fork_of_a_child_takes_messages(runtime):
    await runtime.session("s").send(script(use("payer", input="hello")))
    (child,) = await of_type(runtime.session("s"), "child-ended")
    reply = await (await runtime.session(child.session).fork("f")).send("again")
    assert (reply.agent, reply.text) == ("payer", "heard again")


async def test_copied_tokens_are_not_counted_twice(store, log):
    async with Runtime(Agent("a", "mock/echo"), store, "inline") as runtime:
        spent = (await runtime.session("s").send("some words")).usage.total
        branch = await (await runtime.session("s").fork("f")).fork("g")
        assert await log.tokens(runtime.swarm.name, "s") == spent > 0
        spent += (await branch.send("more words")).usage.total
        assert await log.tokens(runtime.swarm.name, "s") == spent


async def test_a_fork_outlives_its_source(runtime, log):
    reply = await runtime.session("s").send(script(use("repeat", text="x", times=60_000)))
    branch = await runtime.session("s").fork("f")
    assert await runtime.erase(session=reply.session) == 1
    assert (await of_type(branch, "tool-result"))[0].content == "x" * 60_000
    assert await faults(log) == []


async def test_refusals_store_nothing(runtime, log):
    session = runtime.session("s", "alice")
    await session.send("hello")
    for at in (0, -1, 10**30, "2", 2.0, True):
        with pytest.raises(InvalidRequest, match="no event"):
            await session.fork("f", at=at)
    for handle, new, message in [
        (session, "s", "'s' already"),
        (session, "", "session id"),
        (runtime.session("none"), "f", "no session 'none'"),
        (runtime.session("s", "bob"), "f", "another client"),
    ]:
        with pytest.raises(InvalidRequest, match=message):
            await handle.fork(new)
    assert await log.streams() == ["session/s"]
    assert await fork(log, "s", "f", 2, 7) == await fork(log, "s", "f", 2, 7) == 2
    with pytest.raises(InvalidRequest, match="'f' already"):
        await session.fork("f")
