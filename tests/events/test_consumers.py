"""The contract for checkpoints and deliveries, which every log keeps."""

import pytest

from swarmlog.events import types as ev
from swarmlog.events.consumers import Backlog, Checkpoint, Delivery
from swarmlog.events.log import ANYWHERE, Append, Conflict, Summary

ERASED = ev.Erased(scope="client", sha256="", streams=0)


def due(id, stream="session/a", seq=1, owner="me", consumer="c"):
    return Delivery(id, consumer, stream, seq, owner, position=id)


async def store_session(log, name="a", client="ann", deliveries=()):
    events = [ev.InputPassed() for _ in range(3)]
    summary = Summary("shop", client, "done")
    await log.append(Append(f"session/{name}", 0, events, summary=summary, deliveries=deliveries))


async def claimed(table, position=0):
    await table.register("c", position)
    await table.claim(await table.checkpoint("c"), "me")
    return await table.checkpoint("c")


async def test_a_checkpoint_moves_with_its_deliveries_and_only_from_where_it_was_seen(log):
    await store_session(log)
    table = log.deliveries
    assert await table.checkpoint("c") is None
    seen, end = await claimed(table), await log.last_position()
    assert await table.advance(seen, end - 1, {end - 1: 7})
    assert not await table.advance(seen, end, {end: 8})
    await table.register("c", 0)
    assert await table.checkpoint("c") == Checkpoint("c", end - 1, "me")
    assert await table.page("c", 0, 9) == [due(7, seq=2)._replace(position=end - 1)]
    assert await table.consumers() == ["c"]
    await table.remove("c")
    assert await table.consumers() == []


async def test_an_event_that_was_read_before_its_erasure_gets_no_delivery(log):
    await store_session(log)
    seen, end = await claimed(log.deliveries), await log.last_position()
    await log.erase(ERASED, "ann", [])
    await store_session(log)
    assert await log.deliveries.advance(seen, end, {end: 1})
    assert await log.deliveries.page("c", 0, 9) == []


async def test_deliveries_are_stored_with_their_commit(log):
    await store_session(log, deliveries=[due(2, seq=2), due(1)])
    late = Append("session/a", ANYWHERE, deliveries=[due(3, seq=3)])
    with pytest.raises(Conflict):
        await log.append(Append("session/a", 2, [ev.InputPassed()]), late)
    assert await log.deliveries.of_stream("c", "session/a", 9) == [due(1), due(2, seq=2)]
    await log.append(Append("session/a", 3, [ev.InputPassed()]), late)
    assert await log.deliveries.backlog("c") == Backlog(3, 1, 0)
    await log.deliveries.delete([1, 2, 99])
    assert await log.deliveries.of_stream("c", "session/a", 9) == [due(3, seq=3)]


async def test_a_failure_puts_off_only_its_own_stream(log):
    table = log.deliveries
    await store_session(log, deliveries=[due(1), due(2, seq=2), due(3, consumer="d")])
    await store_session(log, "b", "bob", [due(4, "session/b")])
    failed = due(1)._replace(attempts=2, error="No \0 \ud800.", due=50)
    await table.note(failed)
    assert await table.due_streams("c", "me", 49, 9) == ["session/b"]
    assert await table.due_streams("c", "me", 50, 9) == ["session/b", "session/a"]
    assert len(await table.due_streams("c", "me", -3600, 9)) == 2  # The clock was set back.
    assert await table.due_streams("d", "me", 0, 9) == ["session/a"]
    assert await table.held_up("c", 9) == [failed] == [await table.first_of_client("c", "ann")]
    assert await table.backlog("c") == Backlog(3, 1, 1)
    await table.skip(failed)
    assert await table.of_stream("c", "session/a", 9) == [due(2, seq=2)]


async def test_only_one_process_takes_over(log):
    table = log.deliveries
    await store_session(log, deliveries=[due(1, owner="dead"), due(2, seq=2, owner="alive")])
    seen = await claimed(table)
    for owner in "first", "second":
        await table.claim(seen, owner)
        await table.adopt("c", "dead", owner)
    assert (await table.checkpoint("c")).owner == "first"
    assert sorted(await table.owners("c")) == ["alive", "first"]
    assert not await table.advance(seen, 1, {})


async def test_a_checkpoint_is_rewound_stopped_and_resumed(log):
    table = log.deliveries
    await store_session(log, deliveries=[due(1), due(3, seq=3)])
    await claimed(table, 3)
    await table.note(due(1)._replace(due=50))
    await table.stop("c", "Gone.")
    for position in 2, 9:
        await table.rewind("c", position)
    seen = await table.checkpoint("c")
    assert (seen.position, seen.stopped, await table.advance(seen, 3, {})) == (2, "Gone.", False)
    await table.resume("c")
    assert (await table.checkpoint("c")).stopped is None
    assert await table.of_stream("c", "session/a", 9) == [due(1)]


async def test_an_erasure_takes_its_streams_deliveries(log):
    await store_session(log, deliveries=[due(1)])
    await store_session(log, "b", "bob", [due(2, "session/b")])
    await log.erase(ERASED, "bob", [])
    await store_session(log, "b", "bob")
    assert await log.deliveries.first_of_client("c", "bob") is None
    assert await log.deliveries.backlog("c") == Backlog(1, 1, 0)
