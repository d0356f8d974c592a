import asyncio
import pickle
import sqlite3
from contextlib import closing

import pytest

from swarmlog import Agent, ConfigurationError, InvalidRequest, Projection, Runtime, Swarm
from swarmlog.read_models import upkeep
from swarmlog.testing import ScriptedModel, call

SCOPES = ("session", "client", "shared")


def listed(seen, item):
    seen.append(item.event.data)  # Changing the value in place must reach no other value.
    return seen


def shop(*projections):
    everywhere = [Projection(scope, [], listed, ["paid"], scope) for scope in SCOPES]
    return Swarm("shop", [Agent("a", "mock/echo")], projections=projections or everywhere)


async def values(session):
    return [await session.projection(scope).get() for scope in SCOPES]


@pytest.mark.parametrize("kind", ["inline", "ray"])
async def test_scopes_forks_and_erasure(store, kind):
    async with Runtime(shop(), store, kind) as runtime:
        s, t, u = runtime.session("s", "ann"), runtime.session("t", "ann"), runtime.session("u")
        assert await values(s) == [[], [], []]
        for session, amount in ((s, 1), (t, 2), (u, 3)):
            await session.emit("paid", amount)
        assert await values(runtime.session("s")) == [[1], [1, 2], [1, 2, 3]]
        assert await values(runtime.session("new", "ann")) == [[], [1, 2], [1, 2, 3]]

        await s.fork("f")
        await (fork := runtime.session("f")).emit("paid", 4)
        assert await values(fork) == [[1, 4], [1, 2, 4], [1, 2, 3, 4]]
        if kind == "ray":
            assert await pickle.loads(pickle.dumps(fork.projection("session"))).get() == [1, 4]

        await runtime.erase(session="t")
        assert await values(s) == [[1], [1, 4], [1, 3, 4]]
        await runtime.erase(client="ann")
        assert await values(s) == [[], [], [3]]
        assert await runtime.projection("shared").get() == [3]


async def test_no_byte_of_an_erased_client_stays(store, checkpoints):
    async with Runtime(shop(), store, "inline") as runtime:
        session = runtime.session("s-marker", "ann-marker")
        await session.emit("paid", "card-marker")
        await session.send("word-marker")
        assert await values(session) == [["card-marker"]] * 3
        await runtime.usage()
        await runtime.erase(client="ann-marker")
        assert await values(session) == [[], [], []]
    assert not [
        f for f in store.parent.glob("log.db*") if f.is_file() and b"-marker" in f.read_bytes()
    ]


async def test_a_new_name_or_version_is_built_from_the_whole_log(store):
    async def total(factor, **more):
        projection = Projection("sum", 0, lambda n, it: n + factor * it.event.data, "paid", **more)
        async with Runtime(shop(projection), store, "inline") as runtime:
            await runtime.session("s").emit("paid", 1)
            return await runtime.session("s").projection("sum").get()

    async with Runtime(shop(), store, "inline") as runtime:
        await runtime.session("s").emit("paid", 1)
    assert [await total(1), await total(10), await total(10, version=2)] == [2, 12, 40]


async def test_replies_and_bans_can_be_folded(store):
    def texts(seen, item):
        return [*seen, getattr(item.event, "text", item.event.type)]

    helper = Agent("helper", ScriptedModel(["Psst."]))
    agent = Agent("a", ScriptedModel([call("helper", input="?"), "Hi."]), tools=[helper.as_tool()])
    told = Projection("told", [], texts, ["reply", "ban"], "client")
    async with Runtime(Swarm("shop", [agent], projections=[told]), store, "inline") as runtime:
        await (session := runtime.session("s", "ann")).send("Hello")
        await session.add_message("Not said.", role="assistant")
        await runtime.ban("ann")
        assert await session.projection("told").get() == ["Hi.", "ban"]


@pytest.mark.parametrize(
    ("apply", "cause"),
    [
        (lambda n, item: n + 1 / item.event.data, "ZeroDivisionError"),
        (lambda n, item: n + 1 if item.event.data else {n}, "holds a set"),
        (lambda n, item: n + 1 if item.event.data else exit(), "SystemExit"),
    ],
)
async def test_a_failing_apply_holds_up_only_its_value_and_loses_nothing(store, apply, cause):
    async with Runtime(shop(Projection("n", 0, apply, ["paid"])), store, "inline") as runtime:
        good, bad = runtime.session("good"), runtime.session("bad")
        for session, amount in ((good, 1), (bad, 1), (bad, 0)):
            await session.emit("paid", amount)
        with pytest.raises(ConfigurationError, match=f"'n'.* event 5 of session 'bad'.*{cause}"):
            await bad.projection("n").get()
        assert await good.projection("n").get() == 1
        assert (await bad.send("Hi")).status == "done"
    mended = Projection("n", 0, lambda n, item: n + 1, ["paid"])
    async with Runtime(shop(mended), store, "inline") as runtime:
        assert await runtime.session("bad").projection("n").get() == 2


async def test_mistakes_are_named():
    async def later(value, item): ...

    for words, mistake in {
        "holds a tuple": {"initial": (0, 0)},
        "not async": {"apply": later},
        "a value and an item": {"apply": lambda item: 0},
        "'client'": {"scope": "clients"},
        "'tool-result'": {"types": ["tool_result"]},
        "version": {"version": 1.5},
    }.items():
        with pytest.raises(ConfigurationError, match=words):
            Projection(**{"name": "n", "initial": 0, "apply": listed} | mistake)
    with pytest.raises(ConfigurationError, match="'n'"):
        shop(Projection("n", 0, listed), Projection("n", 0, listed))
    async with Runtime(shop(), ":memory:", "inline") as runtime:
        with pytest.raises(InvalidRequest, match="Did you mean 'shared'"):
            await runtime.session("s").projection("sharde").get()
        with pytest.raises(InvalidRequest, match="for each client"):
            runtime.projection("client")
        await runtime.session("s", "ann").emit("paid", 1)
        with pytest.raises(InvalidRequest):
            await runtime.session("s", "bob").projection("client").get()


@pytest.mark.parametrize("checkpoints", ["stored"], indirect=True)
async def test_a_runtime_moves_the_checkpoints_on_unasked(store, checkpoints, monkeypatch):
    def rows(table):
        with closing(sqlite3.connect(store)) as db:
            return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]

    monkeypatch.setattr(upkeep, "IDLE_SECONDS", 0.01)
    monkeypatch.setattr(upkeep, "_REST", 0)
    async with Runtime(shop(), store, "inline") as runtime, asyncio.timeout(20):
        await runtime.session("s").send("Hi")
        await runtime.session("s").emit("paid", 1)
        while not all(map(rows, ("usage_calls", "search_signatures", "projection_values"))):
            await asyncio.sleep(0.01)
