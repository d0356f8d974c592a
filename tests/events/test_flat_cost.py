"""What a call reads does not grow with the store. The work is counted in bytes and steps."""

import tracemalloc

import pytest

from swarmlog import Agent, Runtime, State, Swarm
from swarmlog.events.log import PAGE_BYTES, feed_pages, read_pages, session_stream
from swarmlog.events.stores.sqlite.log import SqliteLog

MB = 10**6
SWARM = Swarm(
    "shop",
    [Agent("a", "mock/echo")],
    states=[State("cart"), State("stock", scope="shared")],
    settings={"keep_messages": 4},
)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "log.db"


@pytest.fixture
def fetched(monkeypatch):
    """The bytes that each query of a store has given."""
    sizes, query = [], SqliteLog._query

    async def counted(log, *arguments, **more):
        rows = await query(log, *arguments, **more)
        sizes.append(sum(len(each) for row in rows for each in row if isinstance(each, bytes)))
        return rows

    monkeypatch.setattr(SqliteLog, "_query", counted)
    return sizes


async def fill(handle, count):
    for number in range(count):
        await handle.set([number, "x" * (2 * MB)])


@pytest.mark.parametrize("name", ["cart", "stock"])
async def test_a_large_state_is_read_from_a_snapshot_after_restarts(store, fetched, name):
    for _ in range(8):  # No one runtime writes enough for a snapshot.
        async with Runtime(SWARM, store, "inline") as runtime:
            await fill(runtime.session("s").state(name), 2)
    async with Runtime(SWARM, store, "inline") as runtime:
        fetched.clear()
        assert (await runtime.session("s").state(name).get())[0] == 1
        assert sum(fetched) < 9 * MB


async def test_pages_end_at_their_bytes_and_lose_no_event(store):
    async with Runtime(SWARM, store, "inline") as runtime:
        session, log = runtime.session("s"), runtime._log
        await fill(session.state("cart"), 24)
        await session.send("Hi.")
        seqs = [each.seq for each in await session.events()]
        assert seqs == list(range(1, len(seqs) + 1)) and len(seqs) > 24
        tracemalloc.start()
        try:
            pages = read_pages(log, session_stream("s"))
            assert [each.seq async for page in pages for each in page] == seqs
            feed = feed_pages(log, 0, await log.last_position())
            assert [each.event.seq async for page in feed for each in page.items] == seqs
            assert tracemalloc.get_traced_memory()[1] < 6 * PAGE_BYTES
        finally:
            tracemalloc.stop()
        assert [each.event.seq async for each in runtime.feed()] == seqs
        assert [each.reply.text async for each in session.follow() if each.reply] != []


async def test_history_and_a_filtered_feed_read_no_value_of_a_state(store, fetched):
    async with Runtime(SWARM, store, "inline") as runtime:
        session, long = runtime.session("s"), "y" * 50_000
        await session.send("First.")
        await fill(session.state("cart"), 5)
        await session.send(long)
        fetched.clear()
        assert [each.text for each in await session.history()][::2] == ["First.", long]
        assert len([each async for each in runtime.feed(types=["reply"])]) == 2
        assert sum(fetched) < MB


async def test_a_new_fork_wakes_from_a_snapshot(store, fetched):
    async with Runtime(SWARM, store, "inline") as runtime:
        session, sizes = runtime.session("s"), []
        for turns in (40, 160):
            for _ in range(turns):
                await session.send("Hi.")
            fork = await session.fork(f"fork{turns}")
            fetched.clear()
            await fork.active_agent()
            sizes.append(sum(fetched))
        assert 0 < sizes[1] < 1.5 * sizes[0]
        assert (await fork.send("Bye.")).text == (await session.send("Bye.")).text


async def test_short_lists_take_no_more_steps_among_more_sessions(store):
    async with Runtime(SWARM, store, "inline") as runtime:
        log, counts, steps = runtime._log, [], []
        for sessions in (range(20), range(20, 200)):
            for number in sessions:
                await runtime.session(f"s{number}").flush()
            log._file.reader.set_progress_handler(lambda: steps.append(1), 10)
            latest = await runtime.sessions(limit=10)
            assert [each.id for each in latest] == [f"s{number - back}" for back in range(10)]
            assert len(await runtime.sessions(client="s0", limit=10)) == 1
            assert await runtime.pending() == await log.sessions(due=1, limit=10) == []
            log._file.reader.set_progress_handler(None, 0)
            counts.append(len(steps))
            steps.clear()
        assert 0 < counts[1] < 2 * counts[0]
