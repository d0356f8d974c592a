import asyncio
import os
import signal
from pathlib import Path

import pytest

from swarmlog import InvalidRequest, Runtime
from tests.actors.state.pantry import Database, pantry, plus_one
from tests.puppet import arrival, held, lines, of_type, outcomes, script, until, use


def only_on_ray(kind):
    if kind != "ray":
        pytest.skip("Only Ray's actors can be killed.")


async def test_each_scope_reaches_as_far_as_it_says(runtime, session, scope):
    sibling, stranger = (
        runtime.session(f"{session.id}2", session.id),
        runtime.session(f"{session.id}3"),
    )
    await session.state(scope).set(7)
    await session.memory(scope).write(a=1)
    assert await session.memory(scope).write({"b": 2}) == {"a": 1, "b": 2}
    seen = [await each.state(scope).get() for each in (session, sibling, stranger)]
    assert seen == {"session": [7, 0, 0], "client": [7, 7, 0], "shared": [7, 7, 7]}[scope]
    assert bool(await sibling.memory(scope).read()) == (scope != "session")


async def test_a_thousand_increments_from_handles_tools_and_two_runtimes(
    runtime, neighbour, session, scope
):
    ids = [session.id if scope == "session" else f"{session.id}{n}" for n in range(4)]
    calls = [use("count", name=scope, times=50)] * 2

    async def one_by_one(handle):
        for _ in range(10):
            await handle.state(scope).update(plus_one)

    handles = [each.session(id, session.id) for each in (runtime, neighbour) for id in ids]
    await asyncio.gather(
        *(each.send(script(calls)) for each in handles[:3] + handles[-1:]),
        *(each.state(scope).update(plus_one) for each in handles for _ in range(25)),
        *(one_by_one(each) for each in handles for _ in range(5)),
    )
    assert await session.state(scope).get() == 1000
    assert await neighbour.session(session.id).state(scope).get() == 1000


async def test_increments_outlive_their_home_actor(kind, runtime, session, scope):
    only_on_ray(kind)
    pids = set()
    for number in range(2):  # New sessions go to each actor in turn.
        with pytest.raises(InvalidRequest) as refusal:
            await runtime.session(f"{session.id}{number}").storage("pid").search("which")
        pids.add(int(str(refusal.value).split("=")[1]))
    assert len(pids) == 2

    async def work():
        for _ in range(50):
            if await session.state(scope).update(plus_one) == 500:
                for pid in pids:
                    os.kill(pid, signal.SIGKILL)

    await asyncio.gather(*(work() for _ in range(20)))
    assert await session.state(scope).get() == 1000


async def test_a_tools_change_commits_with_its_result(session, gate):
    await session.start(script([use("count", name="session", gate=gate)] * 3))
    await arrival(gate, 3)
    assert await session.state("session").get() == 0
    await session.state("session").set(10)
    gate.touch()
    await session.wait()
    events = [
        each for each in await session.events() if each.type in ("state-changed", "tool-result")
    ]
    assert [each.value for each in events[1::2]] == [11, 12, 13]
    assert [each.time for each in events[1::2]] == [each.time for each in events[2::2]]


async def overtaken(session, gate, ledger, otherwise):
    await session.start(
        script(use("count_from_zero", gate=gate, otherwise=otherwise, ledger=ledger))
    )
    await arrival(gate)
    await session.state("session").set(10)
    gate.touch()


@pytest.mark.parametrize(
    ("otherwise", "outcome", "said"),
    [
        ("raise", "unknown", "change of state failed: ValueError: It has been counted."),
        ("closed", "unknown", "Another runtime has closed."),
        ("hang", "unknown", "change of state failed: it took over 3 s."),
        ("die", "unknown", "lost its process"),
    ],
)
async def test_an_update_that_fails_on_the_new_value_changes_nothing(
    kind, session, gate, ledger, otherwise, outcome, said
):
    if otherwise == "die":
        only_on_ray(kind)
    await overtaken(session, gate, ledger, otherwise)
    assert (await session.wait()).status == "done"
    (result,) = await of_type(session, "tool-result")
    assert result.outcome == outcome and said in result.content
    assert (await session.state("session").get(), lines(ledger)) == (10, ["ran"])


async def test_an_update_that_is_overtaken_again_and_again_gives_up(session, gate, ledger):
    await overtaken(session, gate, ledger, "overtaken")
    waiting = asyncio.create_task(session.wait())
    for count in range(10, 30):
        await until(lambda count=count: waiting.done() or lines(f"{gate}{count}.arrived"))
        if waiting.done():
            break
        await session.state("session").set(count + 1)
        Path(f"{gate}{count}").touch()
    assert (await waiting).status == "done"
    (result,) = await of_type(session, "tool-result")
    assert result.outcome == "unknown" and "the state kept changing for 3 s." in result.content
    assert await session.state("session").get() == count


@pytest.mark.parametrize(
    ("otherwise", "said"), [("overtaken", "it took over 2 s."), ("gone", "has gone.")]
)
async def test_a_cancel_does_not_wait_long_for_an_update(session, gate, ledger, otherwise, said):
    await overtaken(session, gate, ledger, otherwise)
    if otherwise == "gone":
        await until(lambda: "again" in lines(ledger))
    else:
        await arrival(f"{gate}10")
    assert (await session.cancel()).status == "cancelled"
    (result,) = await of_type(session, "tool-result")
    assert result.content.startswith("The tool ran") and said in result.content
    assert len(await of_type(session, "stop-requested")) == 1
    assert await session.state("session").get() == 10


async def test_a_cancelled_tool_changes_nothing(session, gate):
    await session.start(script(use("count", name="session", gate=gate)))
    await arrival(gate)
    await session.cancel()
    assert await session.state("session").get() == 0


@pytest.mark.parametrize(
    ("name", "outcome", "total"), [("count_and_die", "unknown", 0), ("count_again", "ok", 1)]
)
async def test_a_killed_attempt_changes_nothing(kind, session, ledger, name, outcome, total):
    only_on_ray(kind)
    await session.send(script(use(name, ledger=ledger)))
    assert (await outcomes(session), await session.state("session").get()) == ([outcome], total)


async def test_a_sync_tool_writes_with_or_without_running_the_call(session):
    await session.send(script(use("count_blocking")))
    assert (await of_type(session, "tool-result"))[0].content == '[2, {"seen": true}]'
    assert await session.state("session").get() == 2
    assert await session.storage("session").list() == [{"id": 1, "text": "tea"}]


async def test_another_runtimes_change_is_seen_during_a_turn(session, neighbour, gate):
    await session.state("session").set(5)
    await session.start(script(held(gate)))
    await arrival(gate)
    other = neighbour.session(session.id).state("session")
    await other.set(6)
    await session.state("session").set(5)
    assert await other.get() == 5


async def test_values_are_copies(runtime, session):
    cart, given = session.state("cart"), {"items": ["tea"]}
    (await cart.get())["items"].append("stray")
    assert await cart.get() == {"items": []}
    (await cart.set(given))["items"].append("stray")
    given["items"].append("stray")
    with pytest.raises(ZeroDivisionError):
        await cart.update(lambda value: (value["items"].clear(), 1 / 0))
    assert await cart.get() == {"items": ["tea"]}


async def test_a_bad_value_fails_alone(session, scope):
    state = session.state(scope)
    results = await asyncio.gather(
        state.update(plus_one),
        state.set("x" * 100_001),
        state.set(object()),
        state.update(lambda _: state.set(1)),
        state.update(3),
        state.update(plus_one),
        return_exceptions=True,
    )
    assert all(type(each) is InvalidRequest and f"'{scope}'" in str(each) for each in results[1:5])
    assert await state.get() == 2


async def test_wrong_names_are_refused(runtime, session):
    with pytest.raises(InvalidRequest, match=r"no state 'carts'\. Did you mean 'cart'"):
        await session.state("carts").get()
    with pytest.raises(InvalidRequest, match=r"no storage 'plane'\. Did you mean 'plain'"):
        await session.storage("plane").list()
    with pytest.raises(InvalidRequest, match="through a session"):
        await runtime.state("client").get()


async def test_adapters_give_the_start_and_hear_each_change(session, scope, configure, ledger):
    if scope == "shared":  # It has a value from other tests, so its adapter is not asked.
        await session.state(scope).set(40)
    await configure(state_adapter=Database(ledger, 40))
    await asyncio.gather(*(session.state(scope).get() for _ in range(5)))
    assert await session.state(scope).update(plus_one) == 41
    await session.send(script(use("count", name=scope)))
    who = f"{'' if scope == 'shared' else session.id} {scope}"
    await until(lambda: f"set {who} 42" in lines(ledger))
    assert lines(ledger) == [f"get {who}", f"set {who} 41", f"set {who} 42"][scope == "shared" :]


async def test_a_storage_adapters_items_can_be_searched(session, configure, ledger):
    await configure(storage_adapter=Database(ledger, [{"id": 1, "text": "tea"}]))
    storage = session.storage("client")
    assert await storage.search("tea") == [{"id": 1, "text": "tea"}]
    await storage.remove(1)
    assert await storage.list() == []
    assert lines(ledger) == [f"get {session.id} client", f"set {session.id} client []"]


@pytest.mark.parametrize("setting", ["persist", "persist_memory"])
async def test_what_is_not_persisted_stays_in_its_actor(neighbour, session, configure, setting):
    await configure(**{setting: False})
    await session.send(script(use("count_blocking")))

    async def seen(handle):
        found = await handle.storage("session").list()
        return await handle.state("session").get(), len(found), await handle.memory.read()

    assert await seen(session) == (2, 1, {"seen": True})
    stored = (0, 0, {"seen": True}) if setting == "persist" else (2, 1, {})
    assert await seen(neighbour.session(session.id)) == stored


async def test_idle_clients_leave_memory_and_come_back(store):
    async with Runtime(pantry(), store, "inline", max_sessions=5) as runtime:
        for number in range(20):
            await runtime.session(str(number)).state("client").set(number)
        state_service = (await runtime._ref.hosting().locate("")).host.state_service
        await until(lambda: len(state_service.caches) <= 5)
        assert await runtime.session("1").state("client").get() == 1
