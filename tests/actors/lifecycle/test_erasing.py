import asyncio
import random
import uuid

import pytest

from swarmlog import Agent, Policy, Runtime, State, Storage, Swarm, ToolContext, tool
from swarmlog.actors.requests import Address
from swarmlog.actors.session import cache
from swarmlog.actors.session.erasure import hashed
from swarmlog.actors.session.host import SessionHost
from swarmlog.actors.session.streaming import Cursor
from swarmlog.events.codec import unpack
from swarmlog.events.errors import InvalidRequest, SessionErased
from swarmlog.events.log import ERASURES, read_all
from tests.actors.lifecycle.looking import faults, holds
from tests.actors.state.pantry import words
from tests.puppet import (
    ECHO,
    Puppet,
    arrival,
    held,
    lines,
    note,
    pass_gate,
    pass_gate_blocking,
    said,
    script,
    until,
    use,
)
from tests.shop import TOOLS


@tool
async def linger(gate: str, ledger: str) -> None:
    try:
        await pass_gate(gate)
    except asyncio.CancelledError:
        note(ledger, "cancelled")
        raise


@tool
def write_late(ctx: ToolContext, gate: str, ledger: str, text: str) -> None:
    pass_gate_blocking(gate)
    for write in (
        lambda: ctx.state("own").set(text),
        lambda: ctx.storage("pad").upsert({"id": text}),
    ):
        try:
            write()
        except SessionErased:
            note(ledger, "refused")


@tool(timeout=0.05)
def overstay(ctx: ToolContext, gate: str, ledger: str, text: str) -> None:
    pass_gate_blocking(gate)
    for name in ("own", "passing"):
        try:
            ctx.state(name).set(text)
            note(ledger, "written")
        except SessionErased:
            note(ledger, "refused")


def house(name="house", **keywords):
    helper = Agent("helper", Puppet(), tools=TOOLS).as_tool(name="helper")
    return Swarm(
        name,
        [Agent("host", Puppet(), tools=[*TOOLS, helper, linger, write_late, overstay])],
        states=[
            *(State("here", ""), State("own", "", "client"), State("all", "", "shared")),
            *(State("brief", "", persist=False), State("passing", "", "client", persist=False)),
        ],
        storages=[Storage("notes", embedder=words, scope="client"), Storage("pad")],
        **keywords,
    )


@pytest.fixture(scope="module", params=["inline", "ray"])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("erasing") / "log.db"


@pytest.fixture(scope="module")
def runtime(kind, shared):
    with Runtime(house(), shared, kind) as running:
        yield running


@pytest.fixture(scope="module")
def neighbour(shared):
    with Runtime(house(), shared, "inline", resume=False) as running:
        yield running


@pytest.fixture
def id():
    return uuid.uuid4().hex


@pytest.fixture
def marker():
    return uuid.uuid4().hex


async def test_a_client_is_in_no_byte_and_the_others_are_whole(
    runtime, shared, connect, id, marker, tmp_path
):
    (own := tmp_path / "own.txt").write_text(f"{marker} " * 5000)
    (common := tmp_path / "common.txt").write_text(f"both have {id}")
    alice, bob, chance = (
        runtime.session(f"{id}-a", id),
        runtime.session(f"{id}-b"),
        random.Random(1),
    )
    await bob.send("hello", files=[common])
    await alice.send(marker, files=[own, common])
    await alice.send(script(use("helper", input=marker), use("repeat", text=marker, times=2000)))
    for turn in range(40):  # Their rows share pages, which are split, and there is a snapshot.
        await alice.send(marker * chance.randrange(1, 9), key=f"{marker}{turn}")
        await bob.send("b" * chance.randrange(1, 300))
    for name in ("here", "own", "brief", "passing"):
        await alice.state(name).set(marker)
    await alice.state("all").set(id)
    await alice.storage("notes").upsert({"id": 1, "text": marker})
    await (await alice.fork(f"{id}-f")).send(marker)
    await runtime.ban(id)
    async with Runtime(house("other"), shared, "inline") as other:
        await other.session(f"{id}-o", id).state("own").set(marker)
        await other.session(f"{id}-o", id).send(marker)
        before = await bob.events()
        assert holds(shared, marker)
        assert await runtime.erase(client=id) == 4
        assert not holds(shared, marker)
    assert await bob.events() == before
    assert await one_file(await connect(shared), before) == f"both have {id}"
    assert (await bob.send("still")).text == "heard still"
    assert await runtime.sessions(client=id) == await alice.events() == []
    values = [await alice.state(name).get() for name in ("here", "own", "brief", "passing", "all")]
    assert values == ["", "", "", "", id]
    assert await alice.storage("notes").search(marker) == []
    assert (await alice.send("again")).status == "refused"
    log = await connect(shared)
    record = (await read_all(log, ERASURES))[-1]
    assert (record.scope, record.sha256, record.streams) == ("client", hashed(id), 6)
    assert await faults(log) == []
    assert not holds(shared, marker)


async def one_file(log, events):
    (file,) = [file for each in events if each.type == "message" for file in each.files]
    return unpack(await log.blob(file.data)).decode()


async def test_a_session_goes_with_its_children_and_leaves_the_client(runtime, shared, id, marker):
    first, second = runtime.session(f"{id}-1", id), runtime.session(f"{id}-2", id)
    await first.send(script(use("helper", input=marker)))
    await second.state("own").set("kept")
    await second.send("hello")
    child = next(each.id for each in await runtime.sessions(client=id) if "child" in each.id)
    for wrong, message in [
        ({}, "Name the client"),
        ({"client": ""}, "A client"),
        ({"client": "bob", "session": first.id}, "another client"),
        ({"session": child}, "Erase that session"),
    ]:
        with pytest.raises(InvalidRequest, match=message):
            await runtime.erase(**wrong)
    assert await runtime.erase(client=id, session=first.id) == 2
    assert await runtime.erase(session=first.id) == 0
    assert not holds(shared, marker)
    assert [each.id for each in await runtime.sessions(client=id)] == [second.id]
    assert await first.state("own").get() == "kept"


@pytest.mark.parametrize("busy_in", ["model", "tool", "child"])
async def test_a_running_turn_stops_and_its_callers_are_told(
    runtime, neighbour, shared, id, marker, gate, ledger, busy_in
):
    async def listen(chunks):
        return [chunk async for chunk in chunks]

    session = runtime.session(id)
    step = {
        "model": held(gate, marker),
        "tool": use("linger", gate=gate, ledger=ledger),
        "child": use("helper", input=script(held(gate, marker))),
    }[busy_in]
    callers = [asyncio.create_task(session.send(script(step, marker)))]
    await arrival(gate)
    callers.append(asyncio.create_task(listen(session.stream(marker))))
    callers.append(asyncio.create_task(neighbour.session(id).send(marker)))

    async def both_are_queued():
        return [each.type for each in await session.events()].count("message-queued") == 2

    await until(both_are_queued)
    await neighbour.erase(client=id)
    for caller in callers:
        with pytest.raises(SessionErased, match="has been erased"):
            await caller
    assert await session.state("own").get() == ""
    if busy_in == "tool":
        await until(lambda: lines(ledger) == ["cancelled"])
    gate.touch()
    assert (await session.send("anew")).turn == 1
    assert await said(session) == [("user", "anew"), ("assistant", "heard anew")]
    assert not holds(shared, marker)


async def test_a_thread_that_goes_on_writes_nothing_back(runtime, shared, id, marker, gate, ledger):
    await runtime.session(id).start(
        script(use("write_late", gate=gate, ledger=ledger, text=marker))
    )
    await arrival(gate)
    await runtime.erase(client=id)
    gate.touch()
    await until(lambda: lines(ledger) == ["refused"] * 2)
    assert await runtime.sessions(client=id) == []
    assert not holds(shared, marker)


@pytest.mark.parametrize("has_successor", [False, True])
async def test_a_tool_that_had_timed_out_writes_nothing_back(
    runtime, shared, id, marker, gate, ledger, has_successor
):
    session = runtime.session(id)
    await session.send(script(use("overstay", gate=gate, ledger=ledger, text=marker)))
    await runtime.erase(client=id)
    if has_successor:
        await session.state("here").set("anew")
    gate.touch()
    await until(lambda: len(lines(ledger)) == 2)
    assert lines(ledger) == ["refused"] * 2
    assert not holds(shared, marker)


async def test_a_hooks_thread_writes_nothing_back(store, marker, gate, ledger):
    def check(text, ctx):
        pass_gate_blocking(gate)
        try:
            ctx.state("here").set(text)
            note(ledger, "written")
        except SessionErased:
            note(ledger, "refused")

    async with Runtime(house(policies=[Policy("slow", check)]), store, "inline") as runtime:
        await runtime.session("s").start(marker)
        await arrival(gate)
        await runtime.erase(client="s")
        gate.touch()
        await until(lambda: lines(ledger))
        assert (lines(ledger), await runtime.sessions()) == (["refused"], [])
        assert not holds(store, marker)


@pytest.mark.parametrize("name", ["here", "own", "brief", "passing"])
async def test_a_first_update_that_is_under_way_is_dropped(runtime, shared, id, marker, gate, name):
    async def slowly(_):
        await pass_gate(gate)
        return marker

    await (session := runtime.session(id)).send("hello")
    changing = asyncio.create_task(session.state(name).update(slowly))
    await arrival(gate)
    await runtime.erase(client=id)
    gate.touch()
    with pytest.raises(SessionErased):
        await changing
    assert (await session.state(name).get(), await runtime.sessions(client=id)) == ("", [])
    assert not holds(shared, marker)


async def test_an_erased_sessions_update_takes_no_other_with_it(store, gate):
    async def slowly(text):
        await pass_gate(gate)
        return text + "a"

    async with Runtime(house(), store, "inline") as runtime:
        gone, stays = runtime.session("gone", "alice"), runtime.session("stays", "alice")
        await asyncio.gather(gone.send("hello"), stays.send("hello"))
        first = asyncio.create_task(stays.state("own").update(slowly))
        await arrival(gate)
        updates = [each.state("own").update(lambda text: text + "b") for each in (gone, stays)]
        together = asyncio.gather(*updates, return_exceptions=True)
        await stays.send("Meanwhile they have queued up.")
        await runtime.erase(session="gone")
        gate.touch()
        refused, stored = await together
        assert (await first, type(refused), stored) == ("a", SessionErased, "ab")


async def test_a_waiting_call_cannot_be_approved_afterwards(runtime, neighbour, id, ledger):
    session = runtime.session(id)
    (waiting,) = (await session.send(script(use("pay_approved", ledger=ledger)))).pending
    await neighbour.erase(session=id)
    with pytest.raises(InvalidRequest, match="no session"):
        await session.approve(waiting.call_id)
    assert await runtime.pending(client=id) == lines(ledger) == []


@pytest.mark.parametrize("turns", [0, 1, 2])
@pytest.mark.parametrize("client", ["alice", "bob"])
async def test_a_stale_copy_never_meets_its_successor(store, monkeypatch, marker, turns, client):
    """With one turn, the successor is exactly as long."""
    monkeypatch.setattr(cache, "WATCH_SECONDS", 3600)
    async with Runtime(house(), store, "inline") as stale, Runtime(house(), store, "inline") as new:
        await stale.session("s", "alice").send(marker)
        await stale.session("s", "alice").state("own").set(marker)
        await new.erase(client="alice")
        for _ in range(turns):
            await new.session("s", client).send("fresh")
            await new.session("s", client).state("own").set("fresh")
        reply = await stale.session("s", client).send(script(ECHO))
        assert (reply.turn, reply.text.count("heard fresh")) == (turns + 1, turns)
        own = await stale.session("s", client).state("own").update(lambda text: text + "!")
        assert own == "fresh" * bool(turns) + "!"
        assert not holds(store, marker)


async def test_a_model_reply_that_comes_before_the_watch_is_dropped(store, monkeypatch, gate):
    monkeypatch.setattr(cache, "WATCH_SECONDS", 3600)
    async with Runtime(house(), store, "inline") as runtime:
        sending = asyncio.create_task(runtime.session("s").send(script(held(gate))))
        await arrival(gate)
        await runtime.erase(session="s")
        gate.touch()
        with pytest.raises(SessionErased):
            await sending
        await until(lambda: not any("_perform" in repr(each) for each in asyncio.all_tasks()))
        assert await runtime.sessions() == []


async def test_a_change_that_is_under_way_is_dropped(runtime, shared, id, marker, gate):
    session = runtime.session(id)
    await session.state("own").set(marker)

    async def slowly(text):
        await pass_gate(gate)
        return marker + "!"

    item = {"id": marker, "text": f"gate {gate}"}
    writes = session.state("own").update(slowly), session.storage("notes").upsert(item)
    changing = asyncio.gather(*writes, return_exceptions=True)
    await arrival(gate, 2)
    await runtime.erase(client=id)
    gate.touch()
    assert [type(each) for each in await changing] == [SessionErased] * 2
    assert not holds(shared, marker)


async def test_a_slow_reader_never_gets_the_next_session_of_that_id(runtime, id):
    await runtime.session(id).send("first")
    host = await runtime._ref.hosting().locate(id)
    update = await host.call(SessionHost.poll, Address(id), Cursor(0), None)
    await runtime.erase(session=id)
    for text in ("another's", "secret"):
        await runtime.session(id).send(text)
    with pytest.raises(SessionErased):
        await host.call(SessionHost.poll, Address(id), update.cursor, None)
