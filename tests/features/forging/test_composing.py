import pytest

from swarmlog import Agent, Hooks, SwarmlogError
from tests.events.samples import child
from tests.features.forging.smithy import composed, doubling, running, sandboxed
from tests.puppet import arrival, lines, of_type, script, use


def paying(ledger, *tools, **more):
    steps = [(each, {"ledger": str(ledger), **more}) for each in tools]
    return composed("pays", *steps, expected="paid", results=["paid"] * len(tools))


async def test_steps_pass_values_on_and_each_is_a_call_in_the_log(session):
    await session.forge(sandboxed())
    steps = (
        ("add", {"a": "$input.deep.n", "b": 1}),
        ("halve", {"n": "$prev.sum"}),
        ("add", {"a": "$steps[0].terms.0", "b": "$prev.half"}),
    )
    expected = {"sum": 6, "terms": [1, 5]}
    await session.forge(composed("chain", *steps, input={"deep": {"n": 1}}, expected=expected))
    assert await session.call_tool("chain", {"deep": {"n": 4}}) == {"sum": 6, "terms": [4, 2]}
    whole, *parts = (await of_type(session, "tool-call"))[-4:]
    assert [(it.tool, it.parent) for it in parts] == [(it[0], whole.call_id) for it in steps]


async def test_a_test_runs_no_step_that_has_an_effect(store, ledger):
    async with running(store, tools=[Agent("helper").as_tool()]) as runtime:
        session = runtime.session("s")
        await session.forge(paying(ledger, "pay"))
        for step in [("pay", {"ledger": str(ledger)}), ("pays", {}), ("helper", {"input": "Go"})]:
            with pytest.raises(SwarmlogError, match="step_results"):
                await session.forge(composed("c", step, expected="paid"))
        await session.forge(composed("c", ("pays", {}), expected="x", results={"s0": "x"}))
        assert not lines(ledger)
        assert (await session.call_tool("c"), len(lines(ledger))) == ("paid", 1)


async def test_a_step_waits_for_approval_and_a_denial_stops_the_rest(session, ledger):
    await session.forge(paying(ledger, "pay_approved", "pay"))
    (pending,) = (await session.send(script(use("pays")))).pending
    await session.deny(pending.call_id)
    assert (pending.tool, lines(ledger)) == ("pay_approved", [])
    (pending,) = (await session.send(script(use("pays")))).pending
    await session.approve(pending.call_id)
    assert len(lines(ledger)) == 2


KILLED = """
from swarmlog.actors.turn.journal import Journal
from tests.features.forging.smithy import running
from tests.puppet import lines, script, use
commit = Journal.commit

async def die_before_the_second_step(journal, draft):
    if lines(arguments[0]) and any(each.type == "tool-call" for each in draft.events):
        os.kill(os.getpid(), 9)
    await commit(journal, draft)

Journal.commit = die_before_the_second_step
async with running(location) as runtime:
    await runtime.session("s").send(script(use("pays")))
"""


async def test_killed_between_steps_it_repeats_none(store, ledger):
    async with running(store) as runtime:
        await runtime.session("s").forge(paying(ledger, "pay", "pay"))
    async with child(KILLED, store, ledger) as process:
        assert await process.wait() == -9
    assert len(lines(ledger)) == 1
    async with running(store) as runtime:
        await runtime.session("s").wait()
        assert (await of_type(runtime.session("s"), "tool-result"))[-1].content == "paid"
    assert len(lines(ledger)) == len(set(lines(ledger))) == 2


async def test_cut_off_inside_a_step_its_outcome_is_unknown(store, ledger, gate):
    async with running(store) as runtime:
        await runtime.session("s").forge(paying(ledger, "pay", "pay", after=str(gate)))
        await runtime.session("s").start(script(use("pays")))
        await arrival(gate)
    async with running(store) as runtime:
        await runtime.session("s").wait()
        assert (await of_type(runtime.session("s"), "tool-result"))[-1].outcome == "unknown"
    assert len(lines(ledger)) == 1


async def test_it_reaches_no_tool_that_its_agent_cannot_call(store, ledger):
    def wire(ledger: str) -> str:
        return "paid"

    async with running(store, tools=[wire]) as runtime:
        await runtime.session("s").forge(paying(ledger, "pay", "wire"))
        await runtime.session("s").forge(doubling())
    agent = {"hooks": Hooks(validate_tool_call=lambda tool: tool != "add"), "handoffs": ["bank"]}
    async with running(store, others=[Agent("bank", tools=[wire])], agent=agent) as runtime:
        session = runtime.session("s")
        with pytest.raises(SwarmlogError, match="'wire', which this agent cannot call"):
            await session.call_tool("pays")
        with pytest.raises(SwarmlogError, match="not allowed"):
            await session.call_tool("double", {"n": 1})
        with pytest.raises(SwarmlogError, match="cannot call"):
            await session.forge(composed("c", ("transfer_to_bank", {}), expected=1))
    assert not lines(ledger)


async def test_no_cycle_can_be_closed_later(session):
    await session.forge(composed("inner", ("look", {}), expected="seen"))
    await session.forge(composed("outer", ("inner", {}), expected="seen"))
    await session.evict("inner")
    with pytest.raises(SwarmlogError, match="itself"):
        await session.forge(composed("inner", ("outer", {}), expected="seen"))
