"""A follower gets the first text at once, and costs few calls and no reads of the log."""

import asyncio
import tracemalloc

from swarmlog import Agent, Runtime, State, Swarm
from swarmlog.actors.agent.pacing import Pace, TextBuffer
from swarmlog.actors.session import streaming
from swarmlog.events.stores.sqlite.log import SqliteLog
from swarmlog.testing import ScriptedModel, call


async def test_the_first_text_goes_at_once_and_the_next_together():
    sent = asyncio.Queue()
    buffer = TextBuffer(sent.put_nowait, Pace(0.001, is_eager=True))
    for piece in "abc":
        buffer.add(piece)
    assert (sent.get_nowait(), sent.empty()) == ("a", True)
    assert await sent.get() == "bc"
    for piece in "d", None, "e":
        buffer.add(piece)
    assert (sent.get_nowait(), sent.get_nowait()) == (None, "e")
    buffer.drop()


async def test_a_follower_of_text_is_not_woken_for_steps_and_reads_nothing(tmp_path, monkeypatch):
    def look() -> str:
        """Look it up."""
        return "found"

    agent = Agent("guide", ScriptedModel(["Hello.", call("look"), "Found."]), tools=[look])
    updates, reads, poll, read = [], [], streaming.poll, SqliteLog.read

    async def counted(*arguments):
        updates.append(await poll(*arguments))
        return updates[-1]

    async with Runtime(agent, tmp_path / "log.db", "inline") as runtime:
        session = runtime.session("ann")
        first = [chunk async for chunk in session.stream("Hi.")]
        monkeypatch.setattr(streaming, "poll", counted)
        monkeypatch.setattr(SqliteLog, "read", lambda *a, **k: reads.append(a) or read(*a, **k))
        chunks = [chunk async for chunk in session.stream("Look.", "messages")]
        seen = [event for update in updates for event in update.events]
        assert all(update.text or update.replies for update in updates)
        assert not [each for each in reads if each[2] < first[-1].seq + 3]
        assert "".join(each.text for each in chunks) == "Found."
        stored = await session.events(after=first[-1].seq)
        assert seen[-1] == stored[-1] and all(each in stored for each in seen)


async def test_a_followed_session_does_not_keep_old_values_in_memory(tmp_path):
    swarm = Swarm("shop", [Agent("guide", "mock/echo")], states=[State("cart")])
    async with Runtime(swarm, tmp_path / "log.db", "inline") as runtime:
        session = runtime.session("ann")
        assert [chunk async for chunk in session.stream("Hi.")]
        tracemalloc.start()
        try:
            for letter in "abcdefghijklmnop":
                await session.state("cart").set(letter * 10**6)
            assert tracemalloc.get_traced_memory()[0] < 8 * 10**6
        finally:
            tracemalloc.stop()
