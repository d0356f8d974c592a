import asyncio
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray

from swarmlog import InvalidRequest, Runtime
from tests.actors.hosts.probes import probe, result_of
from tests.puppet import arrival, held, lines, of_type, said, script, until, use


@pytest.fixture
def either(kind, runtime, store):
    if kind == "ray":
        yield runtime
    else:
        with Runtime(probe(), store, kind) as inline:
            yield inline


async def test_a_handle_works_in_ray_tasks_and_actors(session):
    @ray.remote(num_cpus=0)
    def task(handle):
        return [handle.send_sync("a").text, asyncio.run(handle.send("b")).text]

    @ray.remote(num_cpus=0)
    class Caller:
        async def call(self, handle):
            last = [chunk async for chunk in handle.stream("c")][-1]
            return [last.reply.text, handle.send_sync("d").text]

    caller = Caller.remote()
    replies = await task.remote(session) + await caller.call.remote(session)
    assert replies == [f"heard {text}" for text in "abcd"]
    assert len(await session.history()) == 8


def test_one_handle_serves_many_threads_and_event_loops(either):
    session = either.session("threads")

    def talk(number):
        text = str(number)
        return session.send_sync(text) if number % 2 else asyncio.run(session.send(text))

    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(talk, range(40)))
    assert [reply.text for reply in replies] == [f"heard {number}" for number in range(40)]
    assert sorted(reply.turn for reply in replies) == list(range(1, 41))


@pytest.mark.parametrize("name", ["forward", "forward_blocking"])
async def test_a_tool_sends_through_a_handle_in_deps(either, name):
    session, other = either.session(name), either.session(f"{name} target")
    assert await result_of(session, use(name), deps=other) == "heard forwarded"
    assert (await said(other))[0] == ("user", "forwarded")


async def test_send_sync_in_an_async_tool_is_refused_not_deadlocked(either):
    session, other = either.session("wrongly"), either.session("untouched")
    assert "Use `await send`" in await result_of(session, use("forward_wrongly"), deps=other)
    assert await other.events() == []


async def test_what_cannot_travel_says_so(runtime, store):
    async with Runtime(probe(), store, "inline") as inline:
        with pytest.raises(InvalidRequest, match='Use runtime="ray"'):
            pickle.dumps(inline.session("a"))
    with pytest.raises(InvalidRequest, match="Pass a session handle"):
        pickle.dumps(runtime)


class _Unloadable:
    def __init__(self, code):
        self.code = code

    def __reduce__(self):
        return exec, (self.code,)


@pytest.mark.parametrize(
    "deps",
    [threading.Lock(), _Unloadable("import nowhere"), _Unloadable("raise SystemExit")],
    ids=["lock", "import", "exit"],
)
async def test_deps_that_cannot_travel_are_one_error_and_store_nothing(session, deps):
    with pytest.raises(InvalidRequest, match="deps"):
        await session.send("hello", deps=deps)
    assert await session.events() == []


async def test_tens_of_megabytes_cross_the_link(session, new_session):
    size = 30 * 2**20
    assert await result_of(session, use("measure"), deps=bytes(size)) == str(size)
    assert await result_of(session, use("repeat", text="x", times=size)) == "x" * size
    reply = await new_session().send("y" * size, settings={"max_message_bytes": size})
    assert len(reply.text) == len("heard ") + size


async def test_over_a_thousand_waiting_calls_leave_room_for_the_one_they_need(session, gate):
    await session.start(script(held(gate)))
    waiting = [asyncio.create_task(session.wait()) for _ in range(2500)]
    await arrival(gate)
    await session.events()
    await session.cancel()
    assert {reply.status for reply in await asyncio.gather(*waiting)} == {"cancelled"}


async def test_blocked_sync_tools_delay_no_other_session(new_session, gate, ledger):
    blocked = [new_session() for _ in range(50)]  # more than a default pool has threads
    paying = script(use("pay_blocking", ledger=ledger, before=gate))
    replies = asyncio.gather(*(each.send(paying) for each in blocked))
    await arrival(gate, 50)
    assert await result_of(new_session(), use("nothing")) == "ran"
    assert lines(ledger) == []
    gate.touch()
    assert {reply.status for reply in await replies} == {"done"}


async def test_nobody_takes_over_a_turn_whose_tool_runs_on(session, shared_store, gate, ledger):
    await session.start(script(use("pay_blocking", ledger=ledger, before=gate)))
    await arrival(gate)
    async with Runtime(probe(), shared_store, "inline") as neighbour:
        queued = asyncio.create_task(neighbour.session(session.id).send("next"))
        clock = neighbour.session(f"{session.id} clock")  # Only a sweep ends its wait.
        await clock.send(script(use("ask_browser", question="?")), settings={"wait_timeout": 0.6})
        await until(lambda: of_type(clock, "turn-ended"))
        gate.touch()
        assert (await queued).text == "heard next"
    assert await of_type(session, "turn-resumed") == []
    assert len(lines(ledger)) == 1
