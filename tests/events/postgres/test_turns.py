"""The runtimes' contract on PostgreSQL, and turns that meet its faults."""

import asyncio
import os
import signal
import uuid

import pytest

from swarmlog import Runtime, RuntimeClosed
from tests.actors.contract.test_turns import *  # noqa: F403
from tests.actors.contract.test_waiting import *  # noqa: F403
from tests.actors.hosts.probes import gone, kill
from tests.events.postgres.server import sql
from tests.markers import needs
from tests.puppet import arrival, lines, of_type, outcomes, script, until, use
from tests.shop import clerk


@pytest.fixture(scope="module")
def shared(server):
    return server.database()


@pytest.fixture(scope="module")
@needs("ray")
def runtime(shared):
    with Runtime(clerk(instructions="Serve."), shared, "ray", session_actors=1) as running:
        yield running


@pytest.fixture(scope="module")
def neighbour(runtime, shared):
    with Runtime(clerk(instructions="Serve."), shared, "inline") as running:
        yield running


@pytest.fixture
def session(runtime):
    return runtime.session(uuid.uuid4().hex)


@pytest.mark.parametrize("crash", [False, True])
async def test_a_restart_disturbs_no_turn(server, session, ledger, gate, crash):
    paying = use("pay_reconciled", ledger=ledger, before=gate)
    sending = asyncio.create_task(session.send(script(paying)))
    await arrival(gate)
    server.kill() if crash else server.stop()
    gate.touch()
    await asyncio.to_thread(server.start)
    assert (await sending).status == "done"
    assert await outcomes(session) == ["ok"] and len(lines(ledger)) == 1
    assert await of_type(session, "turn-resumed") == []


async def test_a_killed_tool_is_reconciled(session, ledger, gate):
    await session.start(script(use("pay_reconciled", ledger=ledger, after=gate)))
    await kill(await arrival(gate))
    assert (await session.wait()).status == "done"
    assert await outcomes(session) == ["ok"] and len(lines(ledger)) == 1


async def test_a_frozen_actor_is_replaced_and_its_tool_is_not_run_twice(session, ledger, gate):
    await session.start(script(use("pay_reconciled", ledger=ledger, before=gate)))
    os.kill(frozen := await arrival(gate), signal.SIGSTOP)
    gate.touch()
    assert (await session.wait()).status == "done"
    await gone(frozen)
    assert len(lines(ledger)) <= 1


async def test_actors_that_were_taken_for_dead_are_replaced(shared, session, ledger, gate):
    await session.start(script(use("pay", ledger=ledger, before=gate)))
    actor = await arrival(gate)
    sql(shared, "UPDATE swarmlog.holders SET died = now() WHERE pid <> %s", os.getpid())
    await gone(actor)
    assert (await session.wait()).status == "done"
    assert await outcomes(session) == ["unknown"] and lines(ledger) == []


async def test_a_turn_waits_for_an_agent_that_cannot_open_the_store(shared, session, ledger, gate):
    await session.start(script(use("pay", ledger=ledger, before=gate)))
    actor = await arrival(gate)
    query = "SELECT xact_rollback FROM pg_stat_database WHERE datname = current_database()"
    ((refusals,),) = sql(shared, query)
    sql(shared, "UPDATE swarmlog.swarmlog_format SET version = version + 1")  # as a long outage
    try:
        await kill(actor)
        await until(lambda: sql(shared, query)[0][0] > refusals, 60)
    finally:
        sql(shared, "UPDATE swarmlog.swarmlog_format SET version = version - 1")
    assert (await session.wait()).status == "done"
    assert await outcomes(session) == ["unknown"]


async def test_an_inline_runtime_that_was_taken_for_dead_says_so(location, ledger, gate):
    async with Runtime(clerk(), location, "inline") as runtime:
        paying = script(use("pay", ledger=ledger, before=gate))
        sending = asyncio.create_task(runtime.session("s").send(paying))
        await arrival(gate)
        sql(location, "UPDATE swarmlog.holders SET died = now()")
        for call in (sending, runtime.session("t").send("hello")):
            with pytest.raises(RuntimeClosed, match="took it for dead"):
                await call
    async with Runtime(clerk(), location, "inline") as runtime:
        assert (await runtime.session("s").wait()).status == "done"
        assert await outcomes(runtime.session("s")) == ["unknown"] and lines(ledger) == []
