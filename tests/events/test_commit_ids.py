"""A commit is known by its id, so a clock that stands still changes nothing."""

import asyncio
import time
from itertools import groupby

import pytest

from swarmlog import Agent, Hooks, Policy, Runtime, StoreError, Swarm, tool
from swarmlog.actors.feed import consumer, hook_consumers
from swarmlog.actors.turn.core.changes import UnitOfWork
from swarmlog.actors.turn.journal import Journal
from swarmlog.cli.program import run
from swarmlog.events import types as ev
from swarmlog.events.codec import decode, encode, pack
from swarmlog.events.log import read_all
from swarmlog.projections.state import Horizon
from swarmlog.testing import ScriptedModel, assert_replays, call


@pytest.fixture(autouse=True)
def still_clock(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000.0)


@tool
def add(a: int, b: int) -> int:
    return a + b


@tool(approval=True)
def pay() -> str:
    return "Paid."


def commits(events):
    return [[each.type for each in some] for _, some in groupby(events, lambda each: each.commit)]


async def test_a_turn_with_one_call_is_four_commits(store):
    agent = Agent("a", ScriptedModel([call("add", a=1, b=2), "3"]), tools=[add])
    async with Runtime(agent, store, "inline") as runtime:
        await runtime.session("s").send("Add.")
        events = await runtime.session("s").events()
    assert [each[-1] for each in commits(events)] == [
        *("model-requested", "tool-started", "model-requested", "turn-ended")
    ]
    assert len({each.commit for each in events}) == 4


async def test_a_commit_has_one_id_in_all_of_its_streams(store, connect):
    policy = Policy("manners", lambda text: False, autoban=True)
    swarm = Swarm("shop", [Agent("a", "mock/echo")], policies=[policy])
    async with Runtime(swarm, store, "inline") as runtime:
        await runtime.session("s").send("Rude.")
    log = await connect(store)
    streams = [await read_all(log, each) for each in await log.streams()]
    first, second = (each.commit for events in streams for each in events if each.type == "ban")
    assert first == second


async def test_a_session_replays(store, tmp_path):
    script = [call("add", a=1, b=2), call("pay"), "Done.", "Hello.", call("pay"), "Bye."]
    agent = Agent("a", ScriptedModel(script), tools=[add, pay])
    async with Runtime(agent, store, "inline") as runtime:
        session = runtime.session("s")
        (pending,) = (await session.send("Add and pay.")).pending
        await session.send("Hi.")
        await session.approve(pending.call_id)
        await session.wait()
        fork = await session.fork("f")
        await fork.send("Pay.")
        await fork.cancel()
        await fork.send("Bye.")
    export = ["export", "f", "--to", str(tmp_path / "f.jsonl"), "--store", str(store)]
    await asyncio.to_thread(run, export)
    assert_replays(agent, tmp_path / "f.jsonl")


async def test_a_rivals_commit_is_not_taken_for_one_that_is_in_doubt(log):
    ours, theirs = Journal(log, "s", Horizon(0, 0)), Journal(log, "s", Horizon(0, 0))
    drafts = [
        UnitOfWork(ours.state, time=1.0, commit=1),
        UnitOfWork(theirs.state, time=1.0, commit=2),
    ]
    for draft in drafts:
        draft.add(ev.SessionCreated(swarm="shop", client="c"))
    await theirs.commit(drafts[1])
    ours.in_doubt = drafts[0]
    assert await ours.catch_up() is None


async def test_hooks_that_fall_behind_are_told_commit_by_commit(store, monkeypatch):
    monkeypatch.setattr(consumer, "MAX_KEPT", 0)
    monkeypatch.setattr(hook_consumers, "PATIENCE", 0)
    released, told = asyncio.Event(), []

    async def on_waiting(pending):
        told.append(pending.call_id)

    async def on_event():
        await released.wait()

    agent = Agent("a", ScriptedModel(["Hi.", call("pay"), "Done."]), tools=[pay])
    swarm = Swarm("shop", [agent], hooks=Hooks(on_event=on_event, on_waiting=on_waiting))
    async with Runtime(swarm, store, "inline") as runtime:
        session = runtime.session("s")
        await session.send("Hi.")
        (pending,) = (await session.send("Pay.")).pending
        await session.approve(pending.call_id)
        released.set()
    assert told == [pending.call_id]


def test_events_of_format_1_share_an_id_where_they_share_a_time_and_keep_their_bytes():
    times = [1798233271.0662842, 1798233271.0662842, 1798233271.0662844]
    stored = [pack({"type": "turn-waiting", "time": each, "turn": 1}) for each in times]
    events = [decode(data, "s", 1) for data in stored]
    assert events[0].commit == events[1].commit != events[2].commit
    assert list(map(encode, events)) == stored


@pytest.mark.parametrize(
    "fields",
    [
        {"type": "turn-waiting", "priority": 1},
        {"type": "turn-started", "owner": "o", "agent": "a", "ask": {"key": "k", "priority": 1}},
        {"type": "turn-ended", "status": "postponed"},
    ],
)
def test_a_field_or_a_value_from_a_later_release_asks_for_an_upgrade(fields):
    with pytest.raises(StoreError, match=r"Event 4 of 's' .*(priority|status).* Upgrade swarmlog"):
        decode(pack(fields), "s", 4)
