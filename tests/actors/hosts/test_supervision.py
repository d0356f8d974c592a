import asyncio

import pytest

from swarmlog import Runtime
from swarmlog.actors.hosts.inline import InlineHosting
from swarmlog.actors.hosts.ray.directory import Directory
from tests.actors.hosts.probes import (
    agent_pid,
    gone,
    kill,
    noted,
    noted_lifespan,
    probe,
    session_pid,
    supervisor_pid,
)
from tests.puppet import arrival, held, lines, of_type, outcomes, pass_gate, script, until, use

pytestmark = pytest.mark.ray


@pytest.mark.parametrize("pid_of", [session_pid, agent_pid])
async def test_a_dead_actor_is_replaced_unnoticed(session, pid_of):
    await kill(before := await pid_of(session))
    assert (await session.send("again")).text == "heard again"
    assert await pid_of(session) != before


async def test_a_dead_supervisor_is_replaced_unnoticed(runtime, session, new_session):
    # This loop has asked the supervisor exactly once, which the new one must not wait to see.
    actors = await session_pid(session), await agent_pid(session)
    await kill(await supervisor_pid(runtime))
    await until(lambda: supervisor_pid(runtime))
    assert (await new_session().send("new")).text == "heard new"
    await gone(*actors)
    assert (await session.send("old")).text == "heard old"


async def test_turns_outlive_the_supervisor_with_nobody_asking(runtime, session, gate, ledger):
    await session.start(script(use("pay", ledger=ledger, after=gate)))
    await arrival(gate)
    await kill(await supervisor_pid(runtime))
    await until(lambda: of_type(session, "turn-ended"))
    assert (await outcomes(session), len(lines(ledger))) == (["unknown"], 1)


async def test_a_new_session_actor_picks_up_the_real_result(session, gate, ledger):
    pid = await session_pid(session)
    texts = [script(use("pay", ledger=ledger, after=gate), "paid"), "b", "c"]
    replies = asyncio.gather(*map(session.send, texts))
    await arrival(gate)
    await kill(pid)
    await until(lambda: of_type(session, "turn-resumed"))
    gate.touch()
    assert [reply.text for reply in await replies] == ["paid", "heard b", "heard c"]
    assert (await outcomes(session), len(lines(ledger))) == (["ok"], 1)


async def test_other_turns_outlive_a_tool_that_kills_its_process(new_session, gate, tmp_path):
    paid, looked, died = (tmp_path / name for name in ("paid", "looked", "died"))
    cues = [
        use("pay", ledger=paid, after=gate),
        use("pay_reconciled", ledger=paid, after=gate),
        use("look", ledger=looked, gate=gate),
        held(gate),
    ]
    bystanders, killer = [new_session() for _ in cues], new_session()
    sends = [each.send(script(cue)) for each, cue in zip(bystanders, cues, strict=True)]
    replies = asyncio.gather(*sends)
    await arrival(gate, len(cues))
    assert (await killer.send(script(use("die", ledger=died)))).status == "done"
    gate.touch()
    assert {reply.status for reply in await replies} == {"done"}
    assert [await outcomes(each) for each in bystanders] == [["unknown"], ["ok"], ["ok"], []]
    assert (await outcomes(killer), lines(died), len(lines(paid))) == (["unknown"], ["died"], 2)
    first, second = lines(looked)
    assert first == second


async def test_an_idempotent_tool_that_always_kills_is_given_up(session, new_session, gate, ledger):
    bystander = asyncio.create_task(new_session().send(script(held(gate))))
    await arrival(gate)
    reply = await session.send(script(use("die_again", ledger=ledger)))
    assert (reply.status, len(lines(ledger))) == ("failed", 4)
    gate.touch()
    assert (await bystander).status == "done"
    assert (await session.send("again")).text == "heard again"


async def test_an_agent_that_cannot_come_back_fails_turns_until_it_can(store, ledger, tmp_path):
    broken = tmp_path / "broken"
    agent = probe(lifespan=noted_lifespan(ledger, broken))
    async with Runtime(agent, store, session_actors=1) as runtime:
        session = runtime.session("a")
        broken.touch()
        await kill(*noted(ledger, "open"))
        reply = await session.send("hello")
        assert (reply.status, "no database" in reply.error) == ("failed", True)
        broken.unlink()

        async def mended():
            return (await session.retry()).text == "heard hello"

        await until(mended)


async def test_an_actor_that_is_killed_as_it_starts_is_replaced(store, gate):
    async def slow():
        await pass_gate(gate)
        yield

    runtime = Runtime(probe(lifespan=slow), store, session_actors=1)
    starting = asyncio.create_task(runtime.start())
    await kill(await arrival(gate))
    gate.touch()
    async with await starting:
        assert (await runtime.session("a").send("hello")).text == "heard hello"


async def test_an_actor_that_outlives_its_supervisor_fails_no_turn(store, monkeypatch):
    asked = []

    async def gone_for_good(*_):
        asked.append(True)
        return await Directory("no such supervisor", {"probe": 1}).find("probe", "a")

    async with Runtime(probe(), store, session_actors=1, resume=False):  # for the cluster
        with monkeypatch.context() as patch:
            patch.setattr(InlineHosting, "find", gone_for_good)
            async with Runtime(probe(), store, "inline") as runtime:
                await runtime.session("a").start("hello")
                await until(lambda: len(asked) > 1, 10)
    async with Runtime(probe(), store, "inline") as runtime:
        assert (await runtime.session("a").wait()).text == "heard hello"
