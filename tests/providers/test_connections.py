import asyncio
import resource
import threading
from contextlib import ExitStack

import pytest

from swarmlog import Agent, Runtime
from tests.providers.server import Say, Server


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


async def test_one_connection_serves_every_key_and_is_closed_at_the_end(server, talk):
    server.default = "Hello."
    session = await talk()
    for key in "one", "two":
        await session.send("Hi.", options={"api_key": key})
    assert [each.headers["authorization"] for each in server.requests] == [
        "Bearer one",
        "Bearer two",
    ]
    assert len({each.port for each in server.requests}) == server.connections == 1
    await talk()
    await until(lambda: server.connections == 0)


async def test_idle_clients_make_room_and_a_busy_one_stays(store, monkeypatch):
    monkeypatch.setattr("swarmlog.providers.connections.MAX_CLIENTS", 2)
    hold = threading.Event()
    with ExitStack() as stack:
        busy, *others = [stack.enter_context(Server()) for _ in range(4)]
        busy.script(Say("one two", hold=hold))
        async with Runtime(Agent("guide", "openai/m"), store, "inline") as runtime:
            await runtime.session("busy").start("Hi.", options={"base_url": busy.url})
            await until(lambda: busy.requests)
            for other in others:
                other.script("Hello.")
                await runtime.session("other").send("Hi.", options={"base_url": other.url})
            await until(lambda: [each.connections for each in others] == [0, 0, 1])
            hold.set()
            assert (await runtime.session("busy").wait()).text == "one two"


@pytest.fixture
def many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


async def test_more_than_a_thousand_streams_are_open_at_once(server, store, many_files):
    count, all_came = 1010, asyncio.Event()

    async def once_all_have_come(_):
        if len(server.requests) == count:
            all_came.set()
        await all_came.wait()
        return "Hello."

    server.default = once_all_have_come
    agent = Agent("guide", "openai/m", options={"base_url": server.url})
    async with Runtime(agent, store, "inline") as runtime:
        replies = await asyncio.gather(*[runtime.session(str(n)).send("Hi.") for n in range(count)])
    assert {reply.text for reply in replies} == {"Hello."}


async def test_a_crowd_is_spread_over_clients_and_keeps_its_connections(server, store):
    count = 120  # More than one client keeps open.
    together = asyncio.Barrier(count)

    async def once_all_have_come(_):
        await together.wait()
        return "Hello."

    server.default = once_all_have_come
    agent = Agent("guide", "openai/m", options={"base_url": server.url})
    async with Runtime(agent, store, "inline") as runtime:
        for _ in range(2):
            await asyncio.gather(*[runtime.session(str(n)).send("Hi.") for n in range(count)])
    assert (len(server.requests), len({each.port for each in server.requests})) == (240, count)
    await until(lambda: server.connections == 0)
