import asyncio
import gc
import json
import os

import pytest

from swarmlog import ConfigurationError, Overloaded, Runtime
from swarmlog.actors.session.driver import Driver
from swarmlog.actors.session.host import SessionHost
from tests.actors.hosts.probes import (
    agent_pid,
    gone,
    is_gone,
    noted,
    noted_lifespan,
    probe,
    result_of,
    session_pid,
    supervisor_pid,
)
from tests.puppet import ECHO, arrival, held, lines, of_type, script, until, use


async def in_memory(runtime, expected):
    async def is_so():
        host = await runtime._ref.open.locate("a")
        return await host.call(SessionHost.awake) == expected

    await until(is_so)


@pytest.mark.ray
async def test_sessions_and_replicas_spread_over_actors_that_end_with_the_runtime(store, ledger):
    agent = probe(replicas=2, lifespan=noted_lifespan(ledger))
    async with Runtime(agent, store, session_actors=2) as runtime:
        sessions = [runtime.session(name) for name in "abcdefgh"]
        homes = [await session_pid(each) for each in sessions]
        assert homes[0] != homes[1]
        assert homes == homes[:2] * 4 == [await session_pid(each) for each in sessions]
        replicas = sorted({await agent_pid(each) for each in sessions})
        assert (len(replicas), noted(ledger, "open"), noted(ledger, "close")) == (2, replicas, [])
        supervisor = await supervisor_pid(runtime)
    assert noted(ledger, "close") == replicas
    await gone(supervisor, *homes, *replicas)


@pytest.mark.ray
async def test_dedicated_actors_are_never_shared_and_end_when_idle(store, gate):
    limits = {"session_actors": "dedicated", "idle_timeout": 2, "max_sessions": 3}
    async with Runtime(probe(), store, **limits) as runtime:
        sessions, homes = [runtime.session(name) for name in "abc"], []
        for each in sessions:
            homes.append(await session_pid(each))
            await each.start(script(held(gate)))
        assert len(set(homes)) == 3
        with pytest.raises(Overloaded, match="max_sessions"):
            await runtime.session("d").send("one too many")
        assert len(await runtime.sessions()) == 3
        gate.touch()
        await until(lambda: any(map(is_gone, homes)))
        assert (await sessions[2].send("back")).turn == 3


async def test_sessions_leave_memory_and_wake_from_the_log(kind, store, gate):
    limits = {"session_actors": 1, "max_sessions": 2, "idle_timeout": 3}
    async with Runtime(probe(), store, kind, **limits) as runtime:
        await runtime.session("busy").start(script(held(gate)))
        for name in "abca":
            await runtime.session(name).send(f"I am {name}")
        await in_memory(runtime, ["busy", "a"])
        await in_memory(runtime, ["busy"])
        reply = await runtime.session("b").send(script(ECHO))
        assert (reply.turn, "heard I am b" in reply.text) == (2, True)
        gate.touch()
        assert (await runtime.session("busy").wait()).status == "done"


async def test_max_busy_refuses_and_max_concurrency_queues(kind, store, gate):
    agent = probe(max_concurrency=2)
    async with Runtime(agent, store, kind, session_actors=1, max_busy=3) as runtime:
        sessions = [runtime.session(name) for name in "abcdef"]
        starts = (each.start(script(held(gate))) for each in sessions)
        ends = await asyncio.gather(*starts, return_exceptions=True)
        assert [type(end) for end in ends] == [int] * 3 + [Overloaded] * 3
        assert sorted(each.id for each in await runtime.sessions()) == ["a", "b", "c"]
        for each in sessions[:3]:
            await until(lambda each=each: of_type(each, "model-requested"))
        await arrival(gate, 2)
        assert len(lines(f"{gate}.arrived")) == 2
        await sessions[0].cancel()
        await sessions[1].cancel()
        await arrival(gate, 3)
        gate.touch()
        assert (await sessions[-1].send("room now")).status == "done"


@pytest.mark.ray
async def test_actors_get_the_folder_and_environment_of_their_own_runtime(
    runtime, session, shared_store, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PLAIN", "caller's")
    monkeypatch.setenv("SET", "caller's")
    given = {"env_vars": {"SET": "given"}}
    async with Runtime(probe(), shared_store, session_actors=1, runtime_env=given) as second:

        async def seen(runtime, variable):
            call = use("process", variable=variable)
            return json.loads(await result_of(runtime.session(session.id), call))

        assert (await seen(second, "PLAIN"))["value"] == "caller's"
        assert (await seen(runtime, "PLAIN"))["value"] is None
        assert (await seen(second, "SET"))["value"] == "given"
        assert (await seen(second, "HOME"))["value"] == os.environ["HOME"]
        assert (await seen(second, ""))["folder"] == str(tmp_path)
        sends = (each.session(session.id).send("both") for each in [runtime, second] * 10)
        assert sorted(reply.turn for reply in await asyncio.gather(*sends)) == list(range(6, 26))


@pytest.mark.ray
async def test_a_local_working_dir_is_sent_to_the_actors(store, tmp_path):
    (folder := tmp_path / "app").mkdir()
    (folder / "prices.txt").write_text("12")
    given = {"working_dir": str(folder)}
    async with Runtime(probe(), store, session_actors=1, runtime_env=given) as runtime:
        copy = json.loads(await result_of(runtime.session("a"), use("process")))["folder"]
        assert (copy != str(folder), os.listdir(copy)) == (True, ["prices.txt"])


@pytest.mark.parametrize(
    "wrong",
    [
        pytest.param({"runtime_env": {"env_vars": {"A": 1}}}, marks=pytest.mark.ray),
        pytest.param({"runtime_env": {"working_dir": "no such folder"}}, marks=pytest.mark.ray),
        {"session_actors": 0},
        {"drain": float("nan")},
        {"max_busy": "3"},
        {"idle_timeout": None},
    ],
    ids=str,
)
async def test_a_wrong_argument_is_named(store, wrong):
    with pytest.raises(ConfigurationError, match=next(iter(wrong))):
        await Runtime(probe(), store, **wrong).start()


async def test_an_idle_session_is_freed_without_the_garbage_collector(store):
    def drivers():
        return sum(type(each) is Driver for each in gc.get_objects())

    async with Runtime(probe(), store, "inline", idle_timeout=0.1) as runtime:
        gc.collect()
        gc.disable()
        try:
            before = drivers()
            await runtime.session("a").send(script(use("process")))
            await until(lambda: drivers() <= before)
        finally:
            gc.enable()
