"""Events get their positions after their commit, from whichever process comes first."""

import psycopg

from swarmlog.events.stores.postgres.writer import Writer
from tests.events.postgres.server import sql
from tests.events.test_positions import ERASED, names_in, opening


async def test_a_reader_numbers_what_a_dead_writer_left(log, connect, location, monkeypatch):
    monkeypatch.setattr(Writer, "number", lambda self: None)
    await log.append(opening("a", "a1", "a2"))
    await log.append(opening("gone", "secret"))
    await log.erase(ERASED, None, ["session/gone"])
    await log.close()
    reader = await connect(location, create=False)
    assert not sql(location, "TABLE swarmlog.positions") and not await reader.faults()
    assert await names_in(reader) == ["a1", "a2", None]


async def test_a_commit_that_lands_late_comes_after_those_that_were_seen(log, location):
    await log.append(opening("slow", "s1"))
    await log.last_position()
    with psycopg.connect(location) as slow:  # Its row is the older one, but is not yet visible.
        slow.execute(
            "SET search_path = swarmlog; UPDATE streams SET head = 2;"
            "INSERT INTO events SELECT stream, 2, crc, data FROM events;"
            "INSERT INTO unnumbered (stream, seq, count, wanted) SELECT id, 2, 1, 0 FROM streams"
        )
        await log.append(opening("quick", "q1"))
        *_, seen = await log.feed()
    assert (seen.session, await names_in(log, seen.position)) == ("quick", ["s1"])


async def test_a_role_that_may_only_read_follows_too(log, connect, location):
    sql(location, "CREATE ROLE follower; GRANT pg_read_all_data TO follower")
    joint = "&" if "?" in location else "?"
    reader = await connect(f"{location}{joint}options=-crole%3Dfollower", create=False)
    await log.append(opening("a", "a1"))
    await reader.wait_for_position(0)
    assert await names_in(reader) == ["a1"]
