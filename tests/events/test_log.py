"""The contract of `Log`. Every kind of store in the `location` fixture is held to it."""

import asyncio

import pytest

from swarmlog import SessionInfo, StoreError
from swarmlog.events.codec import Blob
from swarmlog.events.log import (
    PAGE,
    Append,
    Conflict,
    DuplicateKey,
    Snapshot,
    Summary,
    WaitEntry,
    read_pages,
    session_stream,
)
from swarmlog.events.types import ToolResult, send_key
from tests.events.samples import child, heard, keyed, note, texts
from tests.puppet import until

ODD_TEXT = [
    *("", " ", "a", "A", "a ", "a\0", "a\0b", "\ud800", "\udc00", "\ud83d\ude00", "😀", "é"),
    *("e\u0301", "%", "_", "'; DROP TABLE events; --", "../../x", "1", "01", "1.0", "字" * 1024),
]


def session(id, time=0.0, expected=0, swarm="s", client="c", status="done", **more):
    summary = Summary(swarm, client, status, **more)
    return Append(session_stream(id), expected, [note(time=time)], summary=summary)


async def listed(log, **filters):
    return [each.id for each in await log.sessions(**filters)]


async def test_each_stream_is_numbered_from_one(log):
    await log.append(Append("a", 0, [note("1"), note("2")]))
    await log.append(Append("b", 0, [note("3")]))
    await log.append(Append("a", 2, [note("4")]))
    assert [(each.seq, each.text) for each in await log.read("a")] == [(1, "1"), (2, "2"), (3, "4")]
    assert await log.heads(["a", "b", "c"]) == {"a": 3, "b": 1}
    assert await log.heads([]) == {}
    assert await log.read("c") == []


@pytest.mark.parametrize(("stream", "expected"), [("a", 0), ("a", 1), ("a", 3), ("new", 1)])
async def test_an_append_must_expect_the_last_event(log, stream, expected):
    await log.append(Append("a", 0, [note(), note()]))
    with pytest.raises(Conflict):
        await log.append(Append(stream, expected, [note()]))
    assert await log.heads(["a", "new"]) == {"a": 2}


async def test_several_streams_are_written_together_or_not_at_all(log):
    blob = Blob.of("value")
    first = session("x", owner="o")._replace(
        events=[keyed("k")], blobs=[blob], snapshot=Snapshot(1, b"state")
    )
    with pytest.raises(Conflict):
        await log.append(first, Append("b", 1, [note()]))
    assert await log.heads([first.stream, "b"]) == {}
    assert await log.sessions() == await log.owners() == []
    assert await log.find(first.stream, send_key("k")) is None
    assert await log.snapshot(first.stream) is None
    with pytest.raises(StoreError, match=blob.digest):
        await log.blob(blob.digest)
    await log.append(first, Append("b", 0, [note()]))
    assert await log.heads([first.stream, "b"]) == {first.stream: 1, "b": 1}


async def test_a_stream_named_twice_in_one_call_is_checked_in_order(log):
    with pytest.raises(Conflict):
        await log.append(Append("a", 0, [note("1")]), Append("a", 0, [note("2")]))
    await log.append(Append("a", 0, [note("3")]), Append("a", 1, [note("4")]))
    assert await texts(log, "a") == ["3", "4"]


async def test_an_append_without_events_only_checks(log):
    await log.append(Append("bans", 0), Append("a", 0, [note("allowed")]))
    assert await log.heads(["bans"]) == {}
    await log.append(Append("bans", 0, [note()]))
    with pytest.raises(Conflict):
        await log.append(Append("bans", 0), Append("a", 1, [note("banned")]))
    assert await texts(log, "a") == ["allowed"]


async def test_a_refused_append_does_not_spoil_those_that_wait_with_it(log):
    results = await asyncio.gather(
        log.append(Append("a", 0, [keyed("k")])),
        log.append(Append("a", 0, [note()])),
        log.append(Append("a", 1, [keyed("k")])),
        log.append(Append("b", 0, [note()], [Blob("0" * 64, bytes(2**30))])),
        log.append(Append("b", 0, [note()])),
        return_exceptions=True,
    )
    refusals = [result and type(result) for result in results]
    assert refusals == [None, Conflict, DuplicateKey, StoreError, None]
    assert await log.heads(["a", "b"]) == {"a": 1, "b": 1}


async def test_a_caller_that_gives_up_does_not_spoil_the_others(log):
    tasks = [asyncio.create_task(log.append(Append(name, 0, [note()]))) for name in "abc"]
    await asyncio.sleep(0)
    tasks[1].cancel()
    await asyncio.gather(tasks[0], tasks[2])
    assert await log.heads(["a", "c"]) == {"a": 1, "c": 1}


async def test_of_writers_who_race_for_a_place_one_wins(connect, location):
    logs = [await connect(location) for _ in range(4)]
    for place in range(20):
        appends = [log.append(Append("a", place, [note(str(n))])) for n, log in enumerate(logs)]
        results = await asyncio.gather(*appends, return_exceptions=True)
        assert [type(each) for each in results if each] == [Conflict] * 3
        assert (await texts(logs[0], "a"))[place:] == [str(results.index(None))]


async def test_a_key_finds_its_event_in_its_own_stream(log):
    await log.append(Append("a", 0, [note(), keyed("k")]), Append("b", 0, [keyed("k")]))
    assert await log.find("a", send_key("k")) == (await log.read("a"))[1]
    assert (await log.find("b", send_key("k"))).seq == 1
    assert await log.find("a", send_key("other")) is None
    assert await log.find("c", send_key("k")) is None


@pytest.mark.parametrize(
    "appends",
    [
        [Append("a", 1, [note(), keyed("old")])],
        [Append("a", 1, [keyed("k"), keyed("k")])],
        [Append("new", 0, [keyed("k"), keyed("k")])],
        [Append("new", 0, [keyed("k")]), Append("new", 1, [keyed("k")])],
    ],
)
async def test_a_key_is_used_once(log, appends):
    await log.append(Append("a", 0, [keyed("old")]))
    with pytest.raises(DuplicateKey):
        await log.append(*appends)
    assert await log.heads(["a", "new"]) == {"a": 1}


async def test_a_prefix_finds_events_in_one_stream_or_in_all(log):
    await log.append(
        Append("a", 0, [keyed("k2"), keyed("j"), keyed("k1")]), Append("b", 0, [keyed("k")])
    )
    found = await log.find_all(send_key("k"))
    assert [(stream, event.seq) for stream, event in found] == [("a", 1), ("a", 3), ("b", 1)]
    assert await log.find_all(send_key("k"), "b") == found[2:]
    assert await log.find_all(send_key("k"), "c") == []


async def test_a_blob_can_be_brought_by_any_number_of_appends(log):
    blob = Blob.of("value")
    await log.append(Append("a", 0, [note()], [blob, blob]), Append("b", 0, [note()], [blob]))
    await log.append(Append("a", 1, [note()], [blob]))
    assert await log.blob(blob.digest) == blob.data


async def test_a_stream_keeps_its_latest_snapshot(log):
    assert await log.snapshot("a") is None
    for seq, snapshot in enumerate([Snapshot(1, b"old"), Snapshot(2, b"\0new"), None]):
        await log.append(Append("a", seq, [note()], snapshot=snapshot))
    assert await log.snapshot("a") == Snapshot(2, b"\0new")


@pytest.mark.parametrize(
    ("after", "limit", "seqs"),
    [(0, 2, [1, 2]), (3, 9, [4, 5]), (5, 9, []), (10**30, 9, []), (-1, 1, [1]), (0, 0, [])],
)
async def test_reading_starts_after_an_event_and_stops_at_a_limit(log, after, limit, seqs):
    await log.append(Append("a", 0, [note()] * 5))
    assert [event.seq for event in await log.read("a", after, limit)] == seqs


@pytest.mark.parametrize("sizes", [[PAGE], [PAGE, PAGE, 1]])
async def test_a_long_stream_comes_in_pages(log, sizes):
    await log.append(Append("a", 0, [note()] * sum(sizes)))
    pages = [page async for page in read_pages(log, "a")]
    assert list(map(len, pages)) == sizes
    assert [event.seq for page in pages for event in page] == list(range(1, sum(sizes) + 1))


async def test_thousands_of_streams_can_be_written_and_asked_about_at_once(log):
    names = [str(number) for number in range(PAGE + 500)]
    await asyncio.gather(*(log.append(Append(name, 0, [note()])) for name in names))
    assert await log.heads(names) == dict.fromkeys(names, 1)


async def test_sessions_are_listed_last_changed_first(log):
    await log.append(session("x", 1), session("y", 2), Append("client/c", 0, [note()]))
    await log.append(session("x", 3, expected=1, status="failed"))
    assert await log.sessions() == [
        SessionInfo("x", "s", "c", "failed", 2, 1, 3),
        SessionInfo("y", "s", "c", "done", 1, 2, 2),
    ]


@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        ({"swarm": "s"}, "yx"),
        ({"client": "ann"}, "zx"),
        ({"swarm": "s", "client": "ann"}, "x"),
        ({"client": ""}, ""),
        ({"status": "waiting"}, "y"),
        ({"since": 2}, "zy"),
        ({"owner": "o"}, "x"),
        ({"due": 50}, "y"),
        ({"due": 49}, ""),
        ({"limit": 2}, "zy"),
        ({"limit": 0}, ""),
        ({"limit": 10**30}, "zyx"),
    ],
)
async def test_lists_are_filtered(log, filters, ids):
    await log.append(
        session("x", 1, client="ann", status="running", owner="o"),
        session("y", 2, status="waiting", deadline=50),
        session("z", 3, client="ann", swarm="other"),
    )
    assert await listed(log, **filters) == list(ids)


async def test_a_summary_stands_until_the_next(log):
    await log.append(session("x", status="running", owner="o", deadline=5))
    await log.append(Append(session_stream("x"), 1, [note()]))
    assert await listed(log, status="running", owner="o", due=5) == ["x"]
    await log.append(session("x", expected=2))
    assert await listed(log, owner="o") == await listed(log, due=5) == []


async def test_owners_are_those_that_a_session_counts_on(log):
    await log.append(session("x", owner="o"), session("y", owner="o"), session("z", owner="p"))
    assert sorted(await log.owners()) == ["o", "p"]
    await log.append(session("x", expected=1), session("z", expected=1))
    assert await log.owners() == ["o"]


async def test_any_text_is_a_name_of_its_own(log):
    for text in ODD_TEXT:
        named = session(text, swarm=text, client=text)
        await log.append(named._replace(events=[note(text), *map(keyed, ODD_TEXT)]))
    for seq, text in enumerate(ODD_TEXT, 2):
        stream = session_stream(text)
        assert (await log.read(stream))[0].text == text
        assert (await log.find(stream, send_key(text))).seq == seq
        assert list(await log.heads([stream])) == [stream]
        assert [each[:3] for each in await log.sessions(client=text)] == [(text, text, text)]
        assert await listed(log, swarm=text) == [text]


async def test_an_owner_is_alive_while_it_holds_its_lock(log, connect, location):
    other = await connect(location)
    assert not await other.is_alive("o")
    first, second = await log.hold("o"), await other.hold("../p")
    assert await log.is_alive("o") and await other.is_alive("o")
    first.release()
    assert not await other.is_alive("o")
    assert await log.is_alive("../p")
    second.release()


async def test_a_killed_process_loses_its_lock_and_nothing_that_it_stored(log, location):
    body = """
        log = await open_log(location)
        lock = await log.hold("o")
        if not os.fork():  # as a tool might. It outlives its parent.
            os.close(1)
            sys.stdin.read()
            os._exit(0)
        for seq in range(10**9):
            await log.append(Append("a", seq, [note(str(seq))]), Append("b", seq, [note(str(seq))]))
            os.write(1, b"%d\\n" % (seq + 1))
    """
    async with child(body, location) as process:
        while (accepted := int(await heard(process))) < 20:
            assert await log.is_alive("o")
        process.kill()

        async def is_dead():
            return not await log.is_alive("o")

        try:
            await until(is_dead, 20)
        finally:
            process.stdin.close()
        accepted = max([accepted, *map(int, (await process.stdout.read()).split())])
    stored = await texts(log, "a")
    assert stored == await texts(log, "b") == [str(seq) for seq in range(len(stored))]
    assert len(stored) >= accepted


async def test_closing_finishes_waiting_appends_and_refuses_later_calls(log, connect, location):
    waiting = asyncio.create_task(log.append(Append("a", 0, [note()])))
    await asyncio.sleep(0)
    await log.close()
    await waiting
    for call in (log.read("a"), log.append(Append("a", 1, [note()]))):
        with pytest.raises(StoreError, match="closed"):
            await call
    assert await texts(await connect(location), "a") == ["hello"]


async def test_an_append_of_nothing_stores_nothing(log):
    await log.append(Append("a", 0, [note()]))
    await asyncio.gather(log.append(), log.append(Append("a", 1, [note()])), log.append())
    await log.append()
    assert await log.heads(["a"]) == {"a": 2}


async def test_waiting_sessions_are_listed_by_their_longest_wait(log):
    async def wait(session, seq, *waits, events=None):
        summary = Summary("w", session, "done", waits=tuple(WaitEntry(*each) for each in waits))
        events = events or [ToolResult(call_id="x", outcome="ok", content="")]
        await log.append(Append(f"session/{session}", seq, events, summary=summary))

    async def listed(client=None, kind=None, since=0):
        return [each.id async for each in log.waiting("w", client, kind, since)]

    await wait("a", 0, (3.25, 1, "a1", "approval"))
    await wait("b", 0)
    await wait("b", 1, (1.5, 1, "b1", "external"), (9.0, 2, "b2", "operator"))
    await wait("c", 0, (5.0, 1, "c1", "approval"))
    assert (await listed(), await listed(since=4)) == (["b", "a", "c"], ["b", "c"])
    assert (await listed(kind="approval"), await listed("c")) == (["a", "c"], ["c"])
    assert (await log.entry("session/a")).summary.waits == ((3.25, 1, "a1", "approval"),)
    await wait("a", 1, events=[ToolResult(call_id="a1", outcome="ok", content="", waited=True)])
    assert await listed() == ["b", "c"]
    assert [await log.session_of_call(each) for each in ("a1", "b2", "z")] == ["a", "b", None]
    assert [await log.session_of_call(each, "a") for each in ("a1", "b2")] == ["a", None]
