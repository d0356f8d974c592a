"""An event that cannot be read fails no other session, and is never left out in silence."""

import asyncio
import sqlite3
import zlib
from contextlib import closing

import pytest

from swarmlog import Agent, Projection, Runtime, StoreError, Subscription, Swarm
from tests.features.forging.smithy import doubling, running
from tests.inspector.samples import damage
from tests.puppet import until

pytestmark = pytest.mark.usefixtures("checkpoints")
SCOPES = ("session", "client", "shared")


def shop(store, **more):
    projections = [
        Projection(scope, [], lambda seen, item: [*seen, item.session], ["model-replied"], scope)
        for scope in SCOPES
    ]
    swarm = Swarm("shop", [Agent("clerk", "mock/echo")], projections=projections, **more)
    return Runtime(swarm, store, "inline")


@pytest.fixture
async def broken(store):
    """The item of session `bad` that is damaged. It is the one before that session's reply."""
    async with shop(store) as runtime:
        for session, client in ("first", "bob"), ("bad", "ann"), ("last", "ann"):
            await runtime.session(session, client=client).send("hi")
        _, item, _ = [each async for each in runtime.feed(types=["model-replied"])]
    damage(store, "bad", item.event.seq)
    return item


def repair(store):
    with closing(sqlite3.connect(store)) as db, db:
        db.create_function("crc32", 1, zlib.crc32)
        db.execute("UPDATE events SET crc = crc32(data)")


async def calls(runtime, **only):
    return {row["session"]: row["calls"] for row in await runtime.usage(**only)}


async def test_usage_counts_the_others_and_says_what_it_lacks(store, broken, caplog, agents):
    async with shop(store) as runtime:
        assert await calls(runtime, client="bob") == {"first": 1} and not caplog.text
        for _ in "12":
            assert await calls(runtime) == {"first": 1, "last": 1}
        assert caplog.text.count("'session/bad' is damaged") == 2
        assert await runtime.subscriptions() == []
    ran = await asyncio.to_thread(agents, "usage", "--store", store)
    assert ran.status == 0 and ran.err.count("'session/bad' is damaged") == 1
    repair(store)
    caplog.clear()
    async with shop(store) as runtime:
        assert await calls(runtime) == {"first": 1, "bad": 1, "last": 1} and not caplog.text


async def test_an_erasure_after_damage_keeps_the_totals(store, broken, caplog):
    async with shop(store) as runtime:
        await runtime.erase("ann")
        caplog.clear()
        assert await calls(runtime) == {"first": 1, None: 1} and not caplog.text


async def test_only_the_damaged_sessions_own_projection_fails(store, broken, caplog):
    async with shop(store) as runtime:
        last = runtime.session("last")
        for _ in "12":
            values = [await last.projection(scope).get() for scope in SCOPES]
            assert values == [["last"], ["last"], ["first", "last"]]
        assert caplog.text.count("'session/bad' is damaged") == 4
        with pytest.raises(StoreError, match="damaged"):
            await runtime.session("bad").projection("session").get()
    repair(store)
    async with shop(store) as runtime:
        assert await runtime.projection("shared").get() == ["first", "bad", "last"]


async def test_tools_lists_the_other_sessions(store, agents):
    async with running(store) as runtime:
        for session in "bad", "good":
            await runtime.session(session).forge(doubling())
    damage(store, "bad", 1)
    for _ in "12":
        ran = await asyncio.to_thread(agents, "tools", "--json", "--store", store)
        assert [each["session"] for each in ran.json] == ["good"]
        assert ran.err.count("'session/bad' is damaged") == 1


@pytest.mark.parametrize("checkpoints", ["folded in memory"], indirect=True)
async def test_the_feed_reads_up_to_damage_and_says_how_to_pass_it(store, broken, checkpoints):
    read, told = [], []
    async with shop(store) as runtime:
        with pytest.raises(StoreError, match=f"after position {broken.position}"):
            async for item in runtime.feed(types=["reply"]):
                read.append(item.session)
        read += [each.session async for each in runtime.feed(broken.position, ["reply"])]
    assert read == ["first", "bad", "last"]
    chat = Subscription("chat", lambda item: told.append(item.session), ["reply"], "beginning")
    async with shop(store, subscriptions=[chat]):
        await until(lambda: sorted(told) == ["first", "last"])
