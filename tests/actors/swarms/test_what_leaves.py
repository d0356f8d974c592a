"""What must not reach a client, a log handler or the real client's records."""

import asyncio
import logging
import threading

import pytest

from swarmlog import Agent, Policy, Runtime, Swarm, tool
from swarmlog.testing import ScriptedModel, call

CARD = "4111 1111 1111 1111"


async def test_a_rollup_is_held_to_validate_output():
    @tool(rollup=lambda text: text)
    def look(text: str) -> str:
        return text

    model = ScriptedModel([call("look", text=CARD), "It ends in 1111.", call("look", text="Fine.")])
    hooks = {"validate_output": lambda text: "No cards." if CARD in text else None}
    async with Runtime(Agent("a", model, tools=[look], hooks=hooks), ":memory:", "inline") as rt:
        chunks = [each async for each in rt.session("s").stream("Card?", modes="messages")]
        assert "".join(each.text for each in chunks) == "It ends in 1111."
        assert (await rt.session("s").send("And?")).text == "Fine."


@pytest.mark.parametrize("in_child", [False, True])
@pytest.mark.parametrize("text", [CARD, "Hello."])
async def test_output_policies_check_what_the_front_end_is_given(in_child, text):
    @tool(external="client")
    def show(lines: list[str]) -> str: ...

    agent = Agent("a", ScriptedModel([call("show", lines=[text])]), tools=[show])
    if in_child:
        agent = Agent("p", ScriptedModel([call("a", input="Go."), "No."]), tools=[agent.as_tool()])
    swarm = Swarm("s", [agent], policies=[Policy("p", check_output=lambda text: CARD not in text)])
    async with Runtime(swarm, ":memory:", "inline") as runtime:
        reply = await runtime.session("s").send("Show it.")
    assert bool(reply.pending) == (text != CARD)


async def test_a_forks_moves_are_not_told_as_the_clients():
    told = []
    hooks = {
        "on_agent_changed": lambda agent: told.append(agent),
        "on_stack_changed": lambda stack: told.append(stack),
    }
    swarm = Swarm("s", [Agent(name, "mock/echo") for name in "abc"], hooks=hooks)
    async with Runtime(swarm, ":memory:", "inline") as runtime:
        await (session := runtime.session("s")).go_to("b")
        await (await session.fork("f")).go_to("c")
    assert told == ["b", ["b"]]


@pytest.mark.parametrize(
    "quoted",
    [
        "https://h/x?token={}",
        "host=h password={} user=u",
        "host=h password='a {}'",
        "jdbc:sqlserver://h;user=u;Password={};x=1",
    ],
)
async def test_no_traceback_shows_an_addresses_secret(caplog, quoted):
    secret = "hunter" + "2"

    def fetch() -> str:
        raise LookupError("No luck.") from ValueError(quoted.format(secret))

    def on_event(event):
        raise ValueError(quoted.format(secret))

    caplog.set_level(logging.INFO, "swarmlog")
    model = ScriptedModel([call("fetch"), "Sorry."])
    agent = Agent("a", model, tools=[fetch], hooks={"on_event": on_event})
    async with Runtime(agent, ":memory:", "inline") as runtime:
        await runtime.session("s").send("Go.")
    assert "in fetch" in caplog.text and secret not in caplog.text
    assert secret not in str([each.exc_info for each in caplog.records])


async def test_runtimes_that_ban_at_once_lose_no_client(store):
    await ban_at_once(store)


async def ban_at_once(store):
    listed = []

    async def slow_set(clients):
        await asyncio.sleep(0.05)  # This is the database's latency, in which the other one reads.
        listed[:] = clients

    async def ban(client):
        hooks = {"ban_adapter": {"get": lambda: [*listed], "set": slow_set}}
        async with Runtime(Agent("a", "mock/echo", hooks=hooks), store, "inline") as runtime:
            await asyncio.to_thread(ready.wait, 30)
            await runtime.ban(client)

    ready = threading.Barrier(2)
    await asyncio.gather(*(asyncio.to_thread(asyncio.run, ban(each)) for each in "xy"))
    assert sorted(listed) == ["x", "y"]
