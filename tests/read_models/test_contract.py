"""What stored projections promise on every log: SQLite, PostgreSQL and the simulator's."""

import asyncio
from itertools import count

import pytest

from swarmlog import Projection, Usage
from swarmlog.actors.session.erasure import erase
from swarmlog.actors.session.retention import erase_idle
from swarmlog.events import types as ev
from swarmlog.events.log import Append, Redaction, Summary, session_stream
from swarmlog.events.stores.projection_tables import ProjectionTables
from swarmlog.read_models import reports, search_index, usage
from swarmlog.read_models.prices import Prices
from swarmlog.read_models.values import value_of

_commits = count(1)


async def add_events(log, session, *events, client="ann", time=1000.0, **summary):
    stream = session_stream(session)
    head = (await log.heads([stream])).get(stream, 0)
    events = [ev.SessionCreated(swarm="shop", client=client)] * (not head) + [*events]
    stamped = [
        each.stamped(seq, time, 1, next(_commits)) for seq, each in enumerate(events, head + 1)
    ]
    summary = Summary(**{"swarm": "shop", "client": client, "status": "done"} | summary)
    await log.append(Append(stream, head, stamped, summary=summary))


def paid(*amounts):
    return [ev.Custom(name="paid", data=each) for each in amounts]


def payments(scope, apply=lambda seen, item: [*seen, item.event.data]):
    return Projection("paid", [], apply, ["paid"], scope)


def replied(tokens):
    return ev.ModelReplied(agent="a", model="mock/x", usage=Usage(input_tokens=tokens))


async def tokens_by(log, *by, **filters):
    rows = await usage.usage_rows(log, by, Prices(), **filters)
    return [(*(row[name] for name in by), row["input_tokens"]) for row in rows]


async def test_each_scope_folds_its_own_events_in_order_and_only_once(log):
    applied = []

    def apply(seen, item):
        applied.append(item.event.data)
        return [*seen, item.event.data]

    async def values():
        whose = {"session": "s", "client": "ann", "shared": ""}
        return [await value_of(log, "shop", payments(each, apply), whose[each]) for each in whose]

    await add_events(log, "s", *paid(1))
    await add_events(log, "t", *paid(2))
    await add_events(log, "u", *paid(3), client="bob")
    await add_events(log, "v", *paid(9), swarm="other")
    assert await values() == [[1], [1, 2], [1, 2, 3]]
    applied.clear()
    await add_events(log, "s", *paid(4))
    assert await values() == await values() == [[1, 4], [1, 2, 4], [1, 2, 3, 4]]
    assert applied == [4, 4, 4]


async def test_readers_that_race_count_nothing_twice(log, connect, location):
    logs = [log, await connect(location)]

    async def work(number):
        each = logs[number % 2]
        await add_events(each, f"s{number}", *paid(number), replied(1))
        await reports.catch_up(each, usage.REPORT, least=1)
        assert number in await value_of(each, "shop", payments("shared"))

    await asyncio.gather(*map(work, range(12)))
    assert sorted(await value_of(log, "shop", payments("shared"))) == [*range(12)]
    assert await tokens_by(log) == await tokens_by(log, client="ann") == [(12,)]


async def test_what_was_read_before_an_erasure_is_not_stored_after_it(log, monkeypatch):
    await add_events(log, "s", *paid(1))
    await add_events(log, "t", *paid(2), client="bob")
    store = ProjectionTables.set_value

    async def erasing_first(*arguments):
        monkeypatch.undo()
        await erase(log, "ann", None)
        await store(*arguments)

    monkeypatch.setattr(ProjectionTables, "set_value", erasing_first)
    assert [await value_of(log, "shop", payments("shared")) for _ in "12"] == [[2], [2]]


async def test_a_page_that_a_failover_has_lost_is_not_stored(log):
    await add_events(log, "s", replied(1))
    tables, _ = ProjectionTables(log), await log.last_position()
    seen, page = await tables.checkpoint("usage"), await log.scan(0)
    assert not await tables.advance("usage", seen, page._replace(crc=page.crc + 1), [])
    assert await tables.advance("usage", seen, page, [])
    assert not await tables.advance("usage", seen, page, [])


async def test_a_redaction_reaches_values_and_the_search(log):
    await add_events(log, "s", *paid("before"))
    await add_events(log, "t", client="bob")
    await reports.catch_up(log, search_index.REPORT, least=1)
    assert await value_of(log, "shop", payments("client"), "ann") == ["before"]
    (old,) = await log.read(session_stream("s"), 1)
    new = Redaction(Append(session_stream("s"), 2), [old.model_copy(update={"data": "after"})])
    await log.erase(ev.Erased(scope="client", sha256="", streams=0), "bob", [], [new])
    assert await value_of(log, "shop", payments("client"), "ann") == ["after"]
    assert [*await search_index.candidates(log, ["after"])] == ["s"]


@pytest.mark.parametrize("is_stored", [False, True])
async def test_usage_is_exact_since_any_moment_and_outlasts_erasure(log, is_stored):
    await add_events(log, "s", replied(1), time=1000.0)
    await add_events(log, "child", replied(2), time=1100.0, parent="s")
    await add_events(log, "t", replied(4), client="bob", time=1200.0)
    await add_events(log, "t", replied(8), client="bob", time=90_000.0)
    if is_stored:
        await reports.catch_up(log, usage.REPORT, least=1)
        assert await ProjectionTables(log).heaviest(1, 0.0, None) == ["t"]
        assert await ProjectionTables(log).heaviest(1, 1.0, "ann") == ["s"]
    assert await tokens_by(log, "session", "client") == [("t", "bob", 12), ("s", "ann", 3)]
    assert await tokens_by(log, "session", sessions={"s"}) == [("s", 3)]
    assert await tokens_by(log, "model", since=1100) == [("mock/x", 14)]
    assert await tokens_by(log, "client", since=1101) == [("bob", 12)]
    assert [tokens for _, tokens in await tokens_by(log, "day")] == [7, 8]
    await erase(log, "ann", None)
    assert await tokens_by(log, "session", "client") == [("t", "bob", 12), (None, None, 3)]
    assert await tokens_by(log, "model") == [("mock/x", 15)]
    assert await tokens_by(log, "model", since=1101) == [("mock/x", 12)]
    assert await tokens_by(log, "model", client="ann") == []


async def test_the_index_passes_over_sessions_without_the_phrase(log):
    for number in range(20):
        said = ev.Message(role="user", text=f"It is about order {(number + 2) ** 60:x}.", agent="a")
        await add_events(log, f"s{number}", said)
    await reports.catch_up(log, search_index.REPORT, least=1)
    assert await search_index.candidates(log, [f"order {7**60:x}."]) == {"s5": [(2, 2)]}
    await erase(log, None, "s5")
    assert await search_index.candidates(log, [f"order {7**60:x}."]) == {}


async def test_only_families_at_rest_are_idle_and_one_that_wakes_stays(log, monkeypatch):
    for session in ("old", "wakes", "parent"):
        await add_events(log, session)
    await add_events(log, "old-child", parent="old")
    await add_events(log, "late-child", parent="parent", time=3000.0)
    await add_events(log, "waits", status="waiting")
    await add_events(log, "timed", deadline=9e9)
    await add_events(log, "foreign", swarm="other")
    erase_now = log.erase

    async def waking_first(*arguments):
        monkeypatch.undo()
        await add_events(log, "wakes", *paid(1), time=3000.0)
        return await erase_now(*arguments)

    monkeypatch.setattr(log, "erase", waking_first)
    assert sorted(await erase_idle(log, 2000.0, "shop")) == ["session/old", "session/old-child"]
    assert len(await log.sessions()) == 6
