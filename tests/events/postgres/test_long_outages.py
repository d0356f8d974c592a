"""Turns, when the server stays away for longer than a call keeps trying."""

import asyncio
from contextlib import suppress

import psycopg
import pytest

from swarmlog import Agent, Hooks, Runtime, State, StoreError, Swarm, ToolContext, tool
from swarmlog.actors.session import driver
from swarmlog.events.errors import RuntimeGone
from swarmlog.events.stores.postgres import connection
from swarmlog.events.stores.postgres.log import PostgresLog
from swarmlog.events.stores.postgres.schema import STORE_LOCK
from tests.puppet import (
    Puppet,
    arrival,
    held,
    lines,
    note,
    of_type,
    outcomes,
    pass_gate,
    script,
    until,
    use,
)
from tests.shop import clerk


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(connection, "PATIENCE", 0.3)


async def is_done(log):
    return {each.status for each in await log.sessions()} == {"done"}


async def in_doubt(proxy, call):
    """The call's commit is stored, and the server goes away before it can say so."""
    proxy.lose, proxy.refuse_then = "answer", True
    calling = asyncio.create_task(call)
    await until(lambda: proxy.refusing)
    proxy.cut(refuse=True)
    with pytest.raises(StoreError, match="may have been stored"):
        await calling


async def through_an_outage(log, proxy, session, gate, text):
    """The server is away from when the turn passes the gate until its caller has been told."""
    sending = asyncio.create_task(session.send(text))
    await arrival(gate)
    proxy.cut(refuse=True)
    gate.touch()
    with pytest.raises(StoreError):
        await sending
    await asyncio.sleep(1.5)  # for several tries
    proxy.mend()
    await until(lambda: is_done(log), 20)


def lose_one_answer(monkeypatch, proxy, kind):
    """The first commit with such an event is stored, and fails."""
    append, failures = PostgresLog.append, []

    async def lossy(log, *appends):
        if failures or not any(event.type == kind for each in appends for event in each.events):
            return await append(log, *appends)
        proxy.lose, proxy.refuse_then = "answer", True
        failures.extend(await asyncio.gather(append(log, *appends), return_exceptions=True))
        proxy.mend()
        raise failures[0]

    monkeypatch.setattr(PostgresLog, "append", lossy)
    return failures


@pytest.mark.parametrize("is_new", [True, False])
async def test_a_send_in_doubt_that_was_stored_finishes_unasked(log, proxy, is_new):
    async with Runtime(clerk(), proxy.url, "inline") as runtime:
        if not is_new:
            await runtime.session("s").send("first")
        await in_doubt(proxy, runtime.session("s").send("hello"))
        assert not await is_done(log)
        proxy.mend()
        await until(lambda: is_done(log), 20)


async def test_a_step_that_reads_in_a_long_outage_is_tried_again(proxy, monkeypatch, ledger, gate):
    failed, blob = [], PostgresLog.blob

    async def read_once_cut_off(log, digest):
        if gate.exists() and not failed:
            proxy.cut(refuse=True)
            failed.extend(await asyncio.gather(blob(log, digest), return_exceptions=True))
            proxy.mend()
            raise failed[0]
        return await blob(log, digest)

    monkeypatch.setattr(PostgresLog, "blob", read_once_cut_off)
    async with Runtime(clerk(), proxy.url, "inline") as runtime:
        session = runtime.session("s")
        await session.send("Keep this.", files=("note.txt", b"It is read for each request."))
        await session.start(script(use("pay", ledger=ledger, before=gate)))
        await arrival(gate)
        gate.touch()
        await until(lambda: failed)
        assert (await session.wait()).status == "done"
        assert "cannot be read" in str(failed[0])
        assert await outcomes(session) == ["ok"] and len(lines(ledger)) == 1


@pytest.mark.parametrize("is_new", [True, False])
async def test_a_send_that_is_stored_after_it_has_failed_finishes(
    log, location, monkeypatch, is_new
):
    async with Runtime(clerk(), location, "inline") as runtime:
        if not is_new:
            await runtime.session("s").send("first")
        monkeypatch.setattr(connection, "ANSWER_SECONDS", 1)
        with psycopg.connect(location, autocommit=True) as db:
            db.execute(f"SELECT pg_advisory_lock({STORE_LOCK})")  # as a long erasure holds it
            with pytest.raises(StoreError, match="may have been stored"):
                await runtime.session("s").send("hello")
            await asyncio.sleep(1)  # The session is read, and nothing is there yet.

        async def is_answered():
            said = await of_type(runtime.session("s"), "message")
            return [each.text for each in said[-2:]] == ["hello", "heard hello"]

        await until(is_answered, 20)


async def test_refreshes_do_not_queue_up_while_writes_are_blocked(location, monkeypatch):
    refresh, under_way, most = driver.Driver.refresh, [], []

    async def counted(self):
        under_way.append(self)
        most.append(len(under_way))
        try:
            await refresh(self)
        finally:
            under_way.pop()

    async with Runtime(clerk(), location, "inline") as runtime:
        await runtime.session("s").send("first")
        monkeypatch.setattr(connection, "ANSWER_SECONDS", 1)
        with psycopg.connect(location, autocommit=True) as db:
            db.execute(f"SELECT pg_advisory_lock({STORE_LOCK})")
            with pytest.raises(StoreError, match="may have been stored"):
                await runtime.session("s").send("hello")
            monkeypatch.setattr(driver.Driver, "refresh", counted)
            await until(lambda: len(most) > 1, 20)
    assert max(most) == 1


async def test_a_send_in_doubt_does_not_fail_the_caller_of_a_running_turn(
    location, monkeypatch, gate
):
    refresh, failures = driver.Driver.refresh, []

    async def noted(self):
        try:
            await refresh(self)
        except StoreError as error:
            failures.append(error)
            raise

    monkeypatch.setattr(driver.Driver, "refresh", noted)
    async with Runtime(clerk(), location, "inline") as runtime:
        first = asyncio.create_task(runtime.session("s").send(script(held(gate))))
        await arrival(gate)
        monkeypatch.setattr(connection, "ANSWER_SECONDS", 1)
        with psycopg.connect(location, autocommit=True) as db:
            db.execute(f"SELECT pg_advisory_lock({STORE_LOCK})")
            with pytest.raises(StoreError, match="may have been stored"):
                await runtime.session("s").start("second")
            await until(lambda: failures, 20)
            monkeypatch.undo()
        await runtime.session("other").send("Writes work again.")
        gate.touch()
        assert (await first).status == "done"


async def test_a_send_in_doubt_keeps_its_deps(proxy):
    seen = []

    @tool
    async def whose(ctx: ToolContext) -> None:
        seen.append(ctx.deps)

    async with Runtime(Agent("a", Puppet(), tools=[whose]), proxy.url, "inline") as runtime:
        await in_doubt(proxy, runtime.session("s").send(script(use("whose")), deps="token"))
        proxy.mend()
        await until(lambda: seen, 20)
    assert seen == ["token"]


async def test_a_step_in_doubt_is_stored_once(log, proxy, monkeypatch):
    failures = lose_one_answer(monkeypatch, proxy, "model-consulted")
    agent = Agent("a", Puppet(), settings={"compact": True, "keep_messages": 2})
    async with Runtime(agent, proxy.url, "inline") as runtime:
        session = runtime.session("s")
        for number in range(6):
            with suppress(StoreError):
                await session.send(f"message {number}")
            await until(lambda: is_done(log), 20)
        steps = [(each.turn, each.step) for each in await of_type(session, "model-consulted")]
    assert failures and steps == list(dict.fromkeys(steps))


async def test_hooks_are_told_of_a_commit_in_doubt_once(proxy, monkeypatch, ledger):
    failures, told = lose_one_answer(monkeypatch, proxy, "call-waiting"), []
    swarm = Swarm("shop", [clerk()], hooks=Hooks(on_waiting=lambda pending: told.append(pending)))
    async with Runtime(swarm, proxy.url, "inline") as runtime:
        session = runtime.session("s")
        await session.start(script(use("pay_approved", ledger=ledger)))
        await until(lambda: told, 20)
        assert (await session.approve(told[0].call_id)).status == "done"
    assert failures and len(told) == len(lines(ledger)) == 1


async def test_a_parent_outlasts_its_childs_outage(log, proxy, ledger, gate):
    desk = Agent("desk", Puppet(), tools=[clerk().as_tool()])
    text = script(use("clerk", input=script(use("pay", ledger=ledger, before=gate))))
    async with Runtime(desk, proxy.url, "inline") as runtime:
        session = runtime.session("s")
        await through_an_outage(log, proxy, session, gate, text)
        assert await outcomes(session) == ["ok"] and len(lines(ledger)) == 1


async def test_a_tool_keeps_its_result_and_its_change_of_state(log, proxy, ledger, gate):
    @tool
    async def pay(ctx: ToolContext) -> str:
        note(ledger, "paid")
        await ctx.state("paid").update(lambda count: count + 1)
        await pass_gate(gate)
        return "receipt 42"

    swarm = Swarm("shop", [Agent("a", Puppet(), tools=[pay])], states=[State("paid", 0)])
    async with Runtime(swarm, proxy.url, "inline") as runtime:
        session = runtime.session("s")
        await through_an_outage(log, proxy, session, gate, script(use("pay")))
        (result,) = await of_type(session, "tool-result")
        assert (result.outcome, result.content) == ("ok", "receipt 42")
        assert await session.state("paid").get() == len(lines(ledger)) == 1


async def test_a_tool_that_has_returned_does_not_time_out_in_an_outage(
    log, proxy, gate, monkeypatch
):
    @tool(timeout=2)
    async def pay(ctx: ToolContext) -> str:
        await ctx.state("paid").update(lambda count: count + 1)
        proxy.cut(refuse=True)
        await pass_gate(gate)
        return "receipt 42"

    monkeypatch.setattr(connection, "PATIENCE", 30)
    gate.touch()
    swarm = Swarm("shop", [Agent("a", Puppet(), tools=[pay])], states=[State("paid", 0)])
    async with Runtime(swarm, proxy.url, "inline") as runtime:
        session = runtime.session("s")
        await session.start(script(use("pay")))
        await arrival(gate)
        await asyncio.sleep(5)  # past its timeout, and the time that it then has to stop
        proxy.mend()
        await until(lambda: is_done(log), 20)
        assert (await outcomes(session), await session.state("paid").get()) == (["ok"], 1)


async def test_an_approval_check_that_reads_is_asked_again(log, proxy, gate):
    async def is_large(ctx: ToolContext):
        await pass_gate(gate)
        return await ctx.state("paid").get() > 100

    @tool(approval=is_large)
    def pay() -> str:
        return "paid"

    swarm = Swarm("shop", [Agent("a", Puppet(), tools=[pay])], states=[State("paid", 0)])
    async with Runtime(swarm, proxy.url, "inline") as runtime:
        session = runtime.session("s")
        await through_an_outage(log, proxy, session, gate, script(use("pay")))
        assert await outcomes(session) == ["ok"]


async def test_a_reply_whose_hook_reads_is_paid_for_once(log, proxy, gate, tmp_path):
    async def signed(text, ctx):
        return f"{text} {await ctx.state('name').get()}"

    agent, hooks = Agent("a", Puppet(tmp_path / "requests")), Hooks(transform_output=signed)
    swarm = Swarm("shop", [agent], states=[State("name", "Shop")], hooks=hooks)
    async with Runtime(swarm, proxy.url, "inline") as runtime:
        session = runtime.session("s")
        await through_an_outage(log, proxy, session, gate, script(held(gate)))
        assert (await session.wait()).text.endswith(" Shop")
    assert len(lines(tmp_path / "requests")) == 1


async def test_a_hook_that_needs_a_dead_runtime_fails_its_turn(location, monkeypatch, tmp_path):
    async def relay(text, ctx):
        await ctx.state("tries").update(lambda count: count + 1)
        raise RuntimeGone("Another runtime has gone.")

    monkeypatch.setattr(driver, "GONE_SECONDS", 0.6)
    agent = Agent("a", Puppet(tmp_path / "requests"))
    swarm = Swarm("shop", [agent], states=[State("tries", 0)], hooks=Hooks(transform_output=relay))
    async with Runtime(swarm, location, "inline") as runtime:
        reply = await asyncio.wait_for(runtime.session("s").send("hello"), 20)
    assert (reply.status, reply.error) == ("failed", "Another runtime has gone.")
    assert len(lines(tmp_path / "requests")) == 1


async def test_an_approval_check_that_needs_a_closed_runtime_asks_a_person(location, store):
    async with Runtime(clerk(), store, "inline") as other:
        adviser = other.session("adviser")

    async def is_risky():
        return (await adviser.send("Is it risky?")).text == "yes"

    @tool(approval=is_risky)
    def pay() -> str:
        return "paid"

    async with Runtime(Agent("a", Puppet(), tools=[pay]), location, "inline") as runtime:
        assert (await runtime.session("s").send(script(use("pay")))).status == "waiting"
