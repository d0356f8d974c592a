"""The contract of a log's feed, on this folder's `location`."""

import asyncio

from swarmlog.events import types as ev
from swarmlog.events.log import ERASURES, Append, Summary
from swarmlog.events.types.base import new_commit_id

ERASED = ev.Erased(scope="session", sha256="", streams=0)


def notes(*names):
    commit = new_commit_id()
    return [ev.Custom(name=name, commit=commit) for name in names]


def opening(session, *names, client="ann", **more):
    summary = Summary("shop", client, "done")
    return Append(f"session/{session}", 0, notes(*names), summary=summary, **more)


async def names_in(log, after=0, limit=500):
    return [getattr(each.event, "name", None) for each in await log.feed(after, limit)]


async def test_the_feed_has_every_event_in_the_order_of_the_commits(log):
    assert (await log.last_position(), await log.feed()) == (0, [])
    await log.append(opening("a", "a1", "a2"))
    await log.append(opening("b", "b1", client="bob"))
    await log.append(Append("session/a", 2, notes("a3")))
    items = await log.feed()
    assert [(e.session, e.client, e.swarm, e.event.seq, e.event.name) for e in items] == [
        ("a", "ann", "shop", 1, "a1"),
        ("a", "ann", "shop", 2, "a2"),
        ("b", "bob", "shop", 1, "b1"),
        ("a", "ann", "shop", 3, "a3"),
    ]
    assert await names_in(log, items[0].position, 2) == ["a2", "b1"]
    assert await log.last_position() == items[-1].position
    assert await log.feed(2**70) == []


async def test_an_erasure_moves_no_position_and_frees_none(log):
    await log.append(opening("a", "a1"))
    await log.append(opening("b", "b1", "b2"))
    kept, *gone = await log.feed()
    await log.erase(ERASED, None, ["session/b"])
    await log.append(opening("b", "b1"))
    first, record, again = await log.feed()
    assert first == kept and record.stream == ERASURES
    assert gone[-1].position < record.position < again.position
    assert again.id not in {each.id for each in gone}
    assert not await log.faults()


async def test_a_wanted_position_is_given_only_if_it_is_still_ahead(log):
    await log.append(opening("a", "a1", "a2", position=10), opening("b", "b1", position=20))
    await log.append(Append("session/a", 2, notes("a3"), position=5))
    await log.append(opening("c", "c1"))
    assert [each.position for each in await log.feed()] == [10, 11, 20, 21, 22]


async def test_a_follower_is_woken_by_another_connection(log, connect, location):
    waiting = asyncio.create_task(log.wait_for_position(0))
    await (await connect(location)).append(opening("a", "a1"))
    assert await waiting == (await log.feed())[0].position


async def test_a_follower_misses_nothing_while_others_write(log, connect, location):
    async def write(name):
        writer = await connect(location)
        await writer.append(opening(name, "0"))
        for seq in range(1, 20):
            await writer.append(Append(f"session/{name}", seq, notes(str(seq))))

    writers, seen = asyncio.gather(*map(write, "abc")), []
    while len(seen) < 60:
        seen += await log.feed(seen[-1].position if seen else 0)
    await writers
    assert seen == await log.feed()
    for name in "abc":
        assert [each.event.seq for each in seen if each.session == name] == [*range(1, 21)]
