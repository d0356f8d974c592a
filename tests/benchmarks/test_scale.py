"""What `benchmarks/scale.py` measures in bytes, counted here in the objects that would pile up."""

import asyncio
import gc

import pytest
import ray
from ray._private.state import actors

from swarmlog import Overloaded, Runtime
from swarmlog.actors.hosts.ray.directory import NAMESPACE
from swarmlog.actors.session.driver import Driver
from tests.puppet import arrival, held, script, until
from tests.shop import clerk

pytestmark = pytest.mark.ray


async def listed(runtime):
    supervisor = runtime._ref.open._supervisor
    return await supervisor.__ray_call__.remote(lambda actor: len(actor._placed))


async def homes(runtime, names):
    return [(await runtime._ref.open.locate(name)).id for name in names]


async def in_memory(hosts):
    def count(_):
        gc.collect()
        return sum(type(each) is Driver for each in gc.get_objects())

    handles = [ray.get_actor(name, NAMESPACE) for name in hosts]
    return sum([await each.__ray_call__.remote(count) for each in handles])


async def test_a_flood_is_refused_and_leaves_nothing_behind(store, gate):
    limits = {"session_actors": 2, "max_busy": 10, "max_sessions": 30}
    async with Runtime(clerk(), store, **limits) as runtime:
        names = [str(number) for number in range(400)]
        starts = (runtime.session(name).start(script(held(gate))) for name in names)
        ends = dict(zip(names, await asyncio.gather(*starts, return_exceptions=True), strict=True))
        accepted = {name for name, end in ends.items() if not isinstance(end, Overloaded)}
        assert [ends[name] for name in accepted] == [1] * 20
        assert {each.id for each in await runtime.sessions()} == accepted
        before = await homes(runtime, names)
        assert (await listed(runtime), await in_memory(set(before))) == (30, 20)

        runtime._ref.open._directories.clear()  # Another caller finds them in the same places.
        assert await homes(runtime, names) == before
        assert 150 < before.count(before[0]) < 250
        gate.touch()
        for name in accepted:
            assert (await runtime.session(name).wait()).status == "done"
        assert (await runtime.session(names[-1]).send("room now")).status == "done"


async def test_sessions_come_and_go_and_leave_neither_objects_nor_dead_actors(store):
    async with Runtime(clerk(), store, session_actors=2, idle_timeout=0.3) as runtime:
        hosts, known = set(await homes(runtime, "ab")), set(actors())

        async def all_have_left():
            return (await listed(runtime), await in_memory(hosts)) == (0, 0)

        for wave in range(3):
            sends = (runtime.session(f"{wave} {number}").send("Hi.") for number in range(100))
            assert {reply.status for reply in await asyncio.gather(*sends)} == {"done"}
            await until(all_have_left)
        assert set(actors()) == known


async def test_a_caller_refuses_a_flood_without_waiting_for_its_actors(store, gate, monkeypatch):
    monkeypatch.setattr("swarmlog.runtime._MIN_SEND_SLOTS", 0)
    async with Runtime(clerk(), store, "inline", max_busy=2) as runtime:
        session = runtime.session("a")
        sends = [asyncio.create_task(session.send(script(held(gate)))) for _ in range(6)]
        await arrival(gate)
        with pytest.raises(Overloaded, match="under way"):
            await session.start("One too many.")
        assert await session.history()  # Only messages are refused.
        gate.touch()
        await asyncio.gather(*sends)
        assert (await session.send("Room now.")).turn == 7
