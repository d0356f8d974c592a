import asyncio
import pickle
import threading

import pytest

from swarmlog import Agent, ConfigurationError, Runtime, RuntimeClosed, Swarm
from tests.actors.hosts.probes import gone, noted, noted_lifespan, probe
from tests.puppet import (
    Puppet,
    arrival,
    held,
    lines,
    of_type,
    outcomes,
    pass_gate,
    script,
    until,
    use,
)


async def refuses(runtime):
    try:
        await runtime.session("latecomer").wait()
    except Exception as error:
        return isinstance(error, RuntimeClosed)


async def test_closing_lets_a_step_finish_and_the_next_runtime_ends_the_turn(
    kind, store, gate, ledger
):
    runtime = Runtime(probe(), store, kind, session_actors=1)
    await asyncio.gather(runtime.start(), runtime.start())
    session = runtime.session("a")
    handles = [session, pickle.loads(pickle.dumps(session))] if kind == "ray" else [session]
    sender = asyncio.create_task(session.send(script(use("pay", ledger=ledger, before=gate))))
    await arrival(gate)
    assert await handles[-1].history()
    closers = [asyncio.create_task(runtime.close()) for _ in range(2)]
    await until(lambda: refuses(runtime))
    assert not any(each.done() for each in closers)
    gate.touch()
    await asyncio.gather(*closers)
    for call in (sender, runtime.sessions(), *(each.send("late") for each in handles)):
        with pytest.raises(RuntimeClosed):
            await asyncio.wait_for(call, 10)
    async with Runtime(probe(), store, "inline", resume=False) as bystander:
        await bystander.session("b").send("hello")
        assert (await bystander.session("a").events())[-1].type == "tool-result"
    async with runtime:
        await until(lambda: of_type(session, "turn-ended"))
        assert (await outcomes(session), len(lines(ledger))) == (["ok"], 1)


@pytest.mark.parametrize("how", ["drain ends", "cancelled"])
async def test_a_close_that_cannot_wait_still_frees_the_turn(kind, how, store, gate, ledger):
    drain = 0.1 if how == "drain ends" else 100
    runtime = await Runtime(probe(), store, kind, session_actors=1, drain=drain).start()
    paying = script(use("pay", ledger=ledger, after=gate))
    sender = asyncio.create_task(runtime.session("a").send(paying))
    await arrival(gate)
    closing = asyncio.create_task(runtime.close())
    if how == "cancelled":
        await until(lambda: refuses(runtime))
        closing.cancel()
    await asyncio.wait([closing])
    with pytest.raises(RuntimeClosed):
        await sender
    async with Runtime(probe(), store, "inline") as successor:
        assert (await successor.session("a").wait()).status == "done"
        assert (await outcomes(successor.session("a")), len(lines(ledger))) == (["unknown"], 1)


@pytest.mark.parametrize("how", ["cancelled", "closed"])
async def test_a_start_that_is_called_off_leaves_nothing_running(kind, how, store, gate):
    async def slow():
        await pass_gate(gate)
        yield

    runtime = Runtime(probe(lifespan=slow), store, kind, session_actors=1)
    starting = asyncio.create_task(runtime.start())
    pid = await arrival(gate)
    if how == "cancelled":
        starting.cancel()
        await asyncio.wait([starting])
    closing = asyncio.create_task(runtime.close())
    gate.touch()
    await asyncio.wait([starting, closing])
    assert await refuses(runtime)
    if kind == "ray":
        await gone(pid)


async def test_a_failing_lifespan_is_one_error_and_closes_the_others(kind, store, ledger, tmp_path):
    good = Agent("good", Puppet(), lifespan=noted_lifespan(ledger))
    swarm = Swarm("shop", [good, probe(lifespan=noted_lifespan(ledger, tmp_path))])
    with pytest.raises(ConfigurationError) as raised:
        await Runtime(swarm, store, kind, session_actors=1).start()
    assert str(raised.value) == "Agent 'clerk' could not start: ConnectionError: no database"
    assert len(noted(ledger, "open")) == 1
    assert noted(ledger, "open") == noted(ledger, "close")


def test_a_lifespan_that_fails_to_close_is_reported(kind, caplog):
    def leaky():
        yield
        raise OSError("still in use")

    with Runtime(probe(lifespan=leaky), ":memory:", kind, session_actors=1) as runtime:
        assert runtime.session("a").send_sync("hello").text == "heard hello"
    assert caplog.messages == ["Agent 'clerk' did not close cleanly: OSError: still in use"]


def test_an_inline_runtime_ends_with_its_event_loop(store, gate):
    runtime = Runtime(probe(), store, "inline")

    async def forgetful():
        await runtime.start()
        await runtime.session("a").start(script(held(gate)))
        await arrival(gate)

    asyncio.run(forgetful())
    with pytest.raises(RuntimeClosed, match="event loop"):
        runtime.session("a").send_sync("hello")
    gate.touch()
    with Runtime(probe(), store, "inline") as successor:
        assert successor.session("a").send_sync("hello").turn == 2
    asyncio.run(runtime.close())


@pytest.mark.ray
async def test_a_swarm_that_cannot_be_pickled_is_one_error(store):
    lock = threading.Lock()
    agent = Agent("locked", Puppet(), instructions=lambda: str(lock))
    with pytest.raises(ConfigurationError, match=r"Swarm 'locked' cannot be sent.*lock.*lifespan"):
        await Runtime(agent, store).start()
