"""Sends, cancels, approvals and crashes in any order, from two runtimes on one store."""

import asyncio
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swarmlog import Agent, InvalidRequest, Runtime, RuntimeClosed, ToolContext, tool
from swarmlog.actors.hosts import sweep
from swarmlog.actors.session import cache
from swarmlog.actors.turn import journal
from swarmlog.events.log import read_all, session_stream
from swarmlog.events.stores.locations import open_log
from swarmlog.events.stores.sqlite.log import SqliteLog
from swarmlog.history.reports import recorded_request
from swarmlog.projections.session import fold
from swarmlog.projections.state import SessionState
from swarmlog.testing import ScriptedModel, call
from tests.puppet import check_well_formed, until

REPLIES = {
    "answer": "An answer.",
    "empty": "",
    "look": call("look"),
    "pay": ["Paying.", call("pay")],
    "refund": call("refund"),
    "several": [call("pay"), call("refund"), call("look")],
    "unknown": call("missing"),
}
ACTIONS = ["send", "send", "interrupt", "cancel", "approve", "deny", "retry", "crash"]


class World:
    def __init__(self, store, replies):
        self.store, self.replies = store, replies
        self.requests, self.runs, self.accepted, self.tasks = [], Counter(), [], []

    async def start(self):
        async def work(ctx: ToolContext):
            self.runs[ctx.call_id] += 1
            await asyncio.sleep(0.002)

        tools = [
            tool(work, name="look", idempotent=True),
            tool(work, name="pay"),
            tool(work, name="refund", approval=True),
        ]
        limits = {"keep_messages": 6, "max_tool_calls": 2}
        agent = Agent("a", ScriptedModel(self.reply), tools=tools, settings=limits)
        # With no time to drain, closing cuts off whatever is in flight, as a crash does.
        return await Runtime(agent, self.store, "inline", drain=0).start()

    async def reply(self, request):
        self.requests.append(request)
        await asyncio.sleep(0.001)
        left = self.replies[request.number - 1 :]
        return REPLIES[left[0] if left else "answer"]

    async def act(self, runtime, action, text):
        session = runtime.session("s")
        with suppress(RuntimeClosed, InvalidRequest):
            if action in ("send", "interrupt"):
                busy = "queue" if action == "send" else action
                self.accepted.append((await session.start(text, on_busy=busy), text))
            elif action in ("cancel", "retry"):
                await getattr(session, action)()
            else:
                for pending in (await runtime.pending())[:1]:
                    await getattr(session, action)(pending.call_id)

    async def play(self, moves):
        runtimes = [await self.start(), await self.start()]
        await self.act(runtimes[0], "send", "first")
        for number, (action, side, pause) in enumerate(moves):
            if action == "crash":
                await runtimes[side].close()
                runtimes[side] = await self.start()
            else:
                self.tasks.append(
                    asyncio.create_task(self.act(runtimes[side], action, f"m{number}"))
                )
            await asyncio.sleep(pause / 1000)
        return runtimes

    async def settle(self, runtime):
        session = runtime.session("s")

        async def at_rest():
            reply = await session.wait()
            for pending in reply.pending:
                await session.approve(pending.call_id)
            return reply.status != "waiting" and all(task.done() for task in self.tasks)

        await until(at_rest, 20)
        await asyncio.gather(*self.tasks)
        await until(at_rest, 20)


def check_turns(world, events):
    asked = [(e.turn, e.text) for e in events if e.type == "message" and e.role == "user"]
    assert [turn for turn, _ in asked] == list(range(1, len(asked) + 1))
    assert len({text for _, text in asked}) == len(asked)
    assert set(world.accepted) <= set(asked)
    assert {e.turn for e in events if e.type == "turn-ended"} == {turn for turn, _ in asked}


def check_calls(world, events):
    calls = {e.call_id: e.tool for e in events if e.type == "tool-call"}
    results = [e for e in events if e.type == "tool-result"]
    approved = {e.call_id for e in events if e.type == "call-approved"}
    assert sorted(each.call_id for each in results) == sorted(calls)
    for result in results:
        runs, name = world.runs[result.call_id], calls[result.call_id]
        if name != "look":
            assert runs in {"ok": [1], "unknown": [0, 1]}.get(result.outcome, [0])
        assert not (runs and name == "refund") or result.call_id in approved


async def check_replay(world, runtime):
    log = await open_log(str(world.store))
    events = await read_all(log, session_stream("s"))
    count = sum(event.type == "model-requested" for event in events)
    replayed = [await recorded_request(log, events, n + 1) for n in range(count)]
    await log.close()
    for request in replayed:
        check_well_formed(request.messages)
    assert all(request in replayed for request in world.requests)
    live = (await runtime._ref.hosting().locate("s")).host._cache._sessions["s"].driver.state
    assert live == fold(SessionState(live.horizon, live.token_horizon), events)
    return events


@pytest.fixture(scope="module", autouse=True)
def hurried():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(journal, "SNAPSHOT_EVERY", 7)
        patch.setattr(sweep, "SWEEP_SECONDS", 0.01)
        patch.setattr(cache, "WATCH_SECONDS", 0.005)
        yield


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(list(REPLIES)), min_size=4, max_size=16),
    st.lists(
        st.tuples(st.sampled_from(ACTIONS), st.integers(0, 1), st.integers(0, 6)),
        min_size=4,
        max_size=14,
    ),
)
def test_the_promises_hold_in_any_order(tmp_path_factory, replies, moves):
    async def run(folder):
        world = World(Path(folder) / "log.db", replies)
        first, second = await world.play(moves)
        async with first, second:
            await world.settle(first)
            events = await check_replay(world, first)
        check_turns(world, events)
        check_calls(world, events)

    with tempfile.TemporaryDirectory(dir=tmp_path_factory.getbasetemp()) as folder:
        asyncio.run(run(folder))


async def test_a_cancel_that_the_close_overtakes_is_told_of_the_close(store, monkeypatch):
    runtime = await Runtime(Agent("a", "mock/echo"), store, "inline").start()
    await runtime.session("s").send("Hi.")
    read = SqliteLog.read

    async def close_and_read(*arguments, **more):
        monkeypatch.undo()
        await runtime.close()
        return await read(*arguments, **more)

    monkeypatch.setattr(SqliteLog, "read", close_and_read)
    with pytest.raises(RuntimeClosed):
        await runtime.session("s").cancel()
