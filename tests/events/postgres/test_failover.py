"""A server that is reconfigured, turns read-only, or gives way to a standby that is behind."""

import asyncio
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from swarmlog import Agent, Policy, Runtime, State, StoreError, Swarm, tool
from swarmlog.events.log import Append, read_all
from swarmlog.testing import ScriptedModel, call
from tests.actors.lifecycle.looking import faults
from tests.events.postgres.server import Server, binaries, sql
from tests.events.samples import note
from tests.puppet import until

pytestmark = pytest.mark.postgres


@pytest.fixture(scope="module")
def server():
    with Server() as running:
        with (running.folder / "data/pg_hba.conf").open("a") as rules:
            rules.write("host replication all all scram-sha-256\n")
        sql(running.url(), "SELECT pg_reload_conf()")
        yield running


@contextmanager
def reloaded(server, setting, value):
    sql(server.url(), f"ALTER SYSTEM SET {setting} = {value}")
    sql(server.url(), "SELECT pg_reload_conf()")
    try:
        while sql(server.url(), f"SHOW {setting}") != [(value,)]:
            pass
        yield
    finally:
        sql(server.url(), f"ALTER SYSTEM RESET {setting}")
        sql(server.url(), "SELECT pg_reload_conf()")


def standby_of(server):
    """Gives a function that kills the server, and starts in its place a copy of it as it is now."""
    data, copy = server.folder / "data", server.folder / "standby"
    command = [binaries() / "pg_basebackup", "-d", server.url(), "-D", copy, "-N", "-c", "fast"]
    subprocess.run(command, check=True, cwd=server.folder, **server._user)

    def fail_over():
        server.kill()
        shutil.rmtree(data)
        copy.rename(data)
        server.start()

    return fail_over


async def history(session):
    return [each.text for each in await session.history() if each.role == "user"]


async def test_a_reload_cannot_turn_synchronous_commits_off(server, log):
    await log.append(Append("a", 0, [note()]))
    with reloaded(server, "synchronous_commit", "off"):
        for seq in range(1, 21):
            await log.append(Append("a", seq, [note()]))
        server.restart(crash=True)
    assert await log.heads(["a"]) == {"a": 21}


async def test_a_read_only_server_is_waited_out(server, location):
    def refusals():
        return (server.folder / "server.log").read_text().count("read-only transaction")

    async with Runtime(Agent("a", "mock/echo"), location, "inline") as runtime:
        await runtime.session("s").send("one")
        with reloaded(server, "default_transaction_read_only", "on"):
            before = refusals()
            sending = asyncio.create_task(runtime.session("s").send("two"))
            await until(lambda: refusals() > before + 10 or sending.done())
        assert (await sending).status == "done"
        assert await history(runtime.session("s")) == ["one", "two"]


async def test_a_session_its_bans_and_its_state_are_reloaded(server, location, connect, caplog):
    swarm = Swarm(
        "shop",
        [Agent("a", "mock/echo")],
        policies=[Policy("manners", lambda text: text != "Rude.", autoban=True)],
        states=[State("count", 0, scope="client")],
    )
    async with Runtime(swarm, location, "inline") as runtime:
        session = runtime.session("s")
        await session.send("one")
        await session.state("count").set(1)
        fail_over = standby_of(server)
        await session.send("Rude.")
        await runtime.unban("s")
        await session.send("lost")
        await session.state("count").set(2)
        fail_over()
        async with asyncio.timeout(60):
            assert (await session.send("two")).status == "done"
            await session.state("count").update(lambda count: count + 10)
        assert await history(session) == ["one", "two"]
        assert await session.state("count").get() == 11
    assert "lost the latest events of session 's'" in caplog.text
    assert not await faults(await connect(location))


@pytest.mark.parametrize("rivals", [["b"], ["b", "c"]])
async def test_a_session_that_another_runtime_has_refilled_is_reloaded(server, location, rivals):
    def quote(request):
        return " ".join(each.text for each in request.messages if each.role == "user")

    agent = Agent("a", ScriptedModel(quote))
    async with (
        Runtime(agent, location, "inline") as first,
        Runtime(agent, location, "inline") as second,
    ):
        await first.session("s").send("a")
        fail_over = standby_of(server)
        await first.session("s").send("lost")
        fail_over()
        for text in rivals:
            await second.session("s").send(text)
        assert (await first.session("s").send("z")).text.split() == ["a", *rivals, "z"]


async def test_a_caller_whose_turn_is_lost_is_told(server, location):
    thinking, failed_over = asyncio.Event(), asyncio.Event()

    async def think(request):
        if request.messages[-1].text == "lost":
            thinking.set()
            await failed_over.wait()
        return "Yes."

    async with Runtime(Agent("a", ScriptedModel(think)), location, "inline") as runtime:
        session = runtime.session("s")
        await session.send("one")
        fail_over = standby_of(server)
        sending = asyncio.create_task(session.send("lost", key="k"))
        await thinking.wait()
        fail_over()
        failed_over.set()
        with pytest.raises(StoreError, match="again with the same key"):
            await asyncio.wait_for(sending, 20)
        assert (await session.send("lost", key="k")).status == "done"
        assert await history(session) == ["one", "lost"]


async def test_a_tool_whose_result_is_lost_does_not_run_again(server, location, connect):
    paid = []

    @tool
    def pay() -> str:
        paid.append(standby_of(server))
        return "Paid."

    model = ScriptedModel(lambda request: call("pay") if request.number == 1 else "Done.")
    async with Runtime(Agent("a", model, tools=[pay]), location, "inline") as runtime:
        await runtime.session("s").send("Pay.")
        paid[0]()
        assert (await runtime.session("s").send("Thanks.")).status == "done"
    events = await read_all(await connect(location), "session/s")
    assert [each.outcome for each in events if each.type == "tool-result"] == ["unknown"]
    assert len(paid) == 1


async def test_a_runtime_that_the_standby_never_heard_of_goes_on(server, location, connect):
    agent = Agent("a", "mock/echo")
    async with Runtime(agent, location, "inline") as runtime:
        await runtime.session("s").send("one")
    fail_over = standby_of(server)
    async with Runtime(agent, location, "inline") as runtime:
        session = runtime.session("s")
        await session.send("lost")
        fail_over()
        assert (await session.send("two")).status == "done"
        assert await history(session) == ["one", "two"]
        *_, started = (each for each in await session.events() if each.type == "turn-started")
        assert await (await connect(location)).is_alive(started.owner)


async def test_a_session_that_is_lost_whole_is_told_from_an_erased_one(server, location, caplog):
    async with Runtime(Agent("a", "mock/echo"), location, "inline") as runtime:
        await runtime.session("erased").send("one")
        await runtime.erase(session="erased")
        await runtime.session("erased").send("two")
        fail_over = standby_of(server)
        await runtime.session("s").send("lost")
        fail_over()
        assert (await runtime.session("s").send("two")).status == "done"
        await until(lambda: "lost the whole of session 's'" in caplog.text, 10)
    assert "session 'erased'" not in caplog.text
