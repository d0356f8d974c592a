import asyncio
import json
from contextlib import AsyncExitStack

import pytest

from swarmlog import SwarmlogError
from tests.features.forging.smithy import composed, cues, doubling, running, sandboxed, used
from tests.puppet import arrival, lines, of_type, until


def purposes(requests):
    return [json.loads(each)["purpose"] for each in lines(requests)]


async def fails(session, name):
    with pytest.raises(SwarmlogError, match="ZeroDivision"):
        await session.call_tool(name, {"n": 0})


async def test_four_of_five_is_promoted_for_all_sessions(runtime, session, requests):
    await session.forge(sandboxed())
    await fails(session, "halve")
    await used(session, "halve", 3)
    with pytest.raises(SwarmlogError, match="4 uses and 3 successes"):
        await session.promote("halve")
    await used(session, "halve", 1)
    await until(lambda: of_type(session, "tool-removed"))
    assert await runtime.session("other").call_tool("halve", {"n": 2}) == {"half": 5}
    assert await session.promote("halve") == {"name": "halve", "tier": "agent"}
    assert purposes(requests) == ["judge", "safety", "correctness"]


async def test_three_of_five_is_not(session):
    await session.forge(sandboxed())
    await fails(session, "halve")
    await fails(session, "halve")
    await used(session, "halve", 3)
    with pytest.raises(SwarmlogError, match="threshold gate"):
        await session.promote("halve")


async def test_review_is_off_the_replys_path_and_promote_waits_for_it(session, requests, gate):
    await session.forge(doubling(description=cues(safety=["gate", gate, None])))
    await used(session, "double", 6)
    await arrival(gate)
    promoting = asyncio.create_task(session.promote("double"))

    async def asked():
        return (await of_type(session, "tool-call"))[-1].tool == "promote_tool"

    await until(asked)
    assert not promoting.done()
    gate.touch()
    assert (await promoting)["tier"] == "agent"
    assert purposes(requests) == ["judge", "safety", "correctness"]


@pytest.mark.parametrize("role", ["safety", "correctness"])
async def test_after_either_refusal_it_waits_for_as_many_uses_again(session, requests, role):
    await session.forge(doubling(description=cues(**{role: "no"})))
    for uses, reviews in [(5, 1), (4, 1), (1, 2)]:
        await used(session, "double", uses)
        with pytest.raises(SwarmlogError, match=f"{role} reviewer refused: Too risky"):
            await session.promote("double")
        assert purposes(requests).count("safety") == reviews


async def test_the_agents_quota_holds_under_a_race_of_two_runtimes(store, gate):
    config = {"max_agent_tools": 2, "promotion_threshold": {"uses": 1}}
    async with AsyncExitStack() as stack:
        both = [await stack.enter_async_context(running(store, **config)) for _ in range(2)]
        sessions = {f"t{n}": both[n % 2].session(f"s{n}") for n in range(6)}
        for name, session in sessions.items():
            await session.forge(sandboxed(name, description=cues(correctness=["gate", gate, None])))
            await used(session, name, 1)
        await arrival(gate, 6)
        gate.touch()
        promotions = (session.promote(name) for name, session in sessions.items())
        results = await asyncio.gather(*promotions, return_exceptions=True)
        assert sum(isinstance(each, dict) for each in results) == 2
        assert sum("max_agent_tools" in str(each) for each in results) == 4
        won, lost = (
            [name for name, it in zip(sessions, results, strict=True) if isinstance(it, kind)]
            for kind in (dict, SwarmlogError)
        )
        await sessions[won[0]].evict(won[0])
        assert (await sessions[lost[0]].promote(lost[0]))["tier"] == "agent"


async def test_a_tool_is_not_promoted_without_its_steps_or_over_another(runtime, session):
    other = runtime.session("other")
    for each in (session, other):
        await each.forge(doubling())
    await used(other, "double")
    await other.promote("double")
    await used(session, "double")
    with pytest.raises(SwarmlogError, match="name gate"):
        await session.promote("double")
    await session.forge(composed("c", ("double", {"n": 0}), expected={"sum": 0, "terms": [0, 0]}))
    await used(session, "c")
    with pytest.raises(SwarmlogError, match="Promote that first"):
        await session.promote("c")


@pytest.mark.parametrize("persist", [True, False])
async def test_after_a_restart(store, persist, agents):
    config = {"persist_sandbox_source": persist, "max_session_tools": 1, "max_agent_tools": 1}
    async with running(store, **config) as runtime:
        session = runtime.session("s")
        await session.forge(sandboxed())
        await used(session, "halve", 45)  # past a snapshot
        await session.promote("halve")
        await session.forge(sandboxed("own"))
    listed = (await asyncio.to_thread(agents, "tools", "--json", "--store", store)).json
    assert [each["status"] for each in listed] == ["available" if persist else "unavailable"] * 2
    async with running(store, **config) as runtime:
        session = runtime.session("s")
        for each, name in [(runtime.session("new"), "halve"), (session, "own")]:
            if persist:
                assert await each.call_tool(name, {"n": 1}) == {"half": 10}
            else:
                with pytest.raises(SwarmlogError, match="unavailable"):
                    await each.call_tool(name, {"n": 1})
        if not persist:  # What is gone holds no name, and no place in either tier.
            await session.forge(sandboxed("own"))
            await used(session, "own")
            await session.promote("own")


async def test_the_command_lists_and_retires(runtime, session, store, agents):
    def tools(*arguments):
        return asyncio.to_thread(agents, "tools", "--store", store, *arguments)

    other = runtime.session("other")
    await session.forge(sandboxed())
    await used(session, "halve")
    await session.promote("halve")
    await fails(other, "halve")
    for each in (session, other):
        await each.forge(composed("c", ("halve", {"n": 1}), expected={"half": 10}))
    first, *rest = (await tools("--json")).json
    assert (first["tier"], first["uses"], first["successes"]) == ("agent", 6, 5)
    assert (first["status"], first["source"]["code"]) == ("available", None)
    assert {each["session"] for each in rest} == {"s", "other"}
    assert "judge yes 0.90, safety yes 0.90, correctness yes 0.90" in (await tools()).out
    assert "2 tools are named" in (await tools("--retire", "c")).error()
    assert "Did you mean 'halve'" in (await tools("--retire", "halv")).error()
    assert (await tools("--retire", "c", "--session", "s")).status == 0
    assert (await tools("--retire", "halve")).status == 0
    assert [each["session"] for each in (await tools("--json")).json] == ["other"]
    for name in ("c", "halve"):
        with pytest.raises(SwarmlogError, match="no tool"):
            await session.call_tool(name, {"n": 1})


def test_the_command_makes_no_store(agents, store):
    assert (agents("tools", "--json", "--store", store).json, store.exists()) == ([], False)
