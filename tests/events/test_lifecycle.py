"""The part of every log's contract that erasing and verifying rest on."""

import pytest

from swarmlog.events.codec import Blob
from swarmlog.events.errors import StoreError
from swarmlog.events.log import (
    ANYWHERE,
    ERASURES,
    Append,
    Conflict,
    Entry,
    Gone,
    Snapshot,
    Summary,
    read_all,
)
from swarmlog.events.types import Erased, send_key
from tests.events.samples import keyed, note, texts

RECORD = Erased(scope="client", sha256="0" * 64, streams=0, time=5.0, commit=1)


def session(id, client, parent=None, blobs=()):
    summary = Summary("w", client, "done", parent=parent)
    return Append(f"session/{id}", 0, [keyed("k"), note(id)], blobs, summary, Snapshot(1, b"s"))


async def test_a_client_goes_with_all_that_only_it_used(log):
    own, common = Blob.of("own"), Blob.of("common")
    await log.append(
        session("b", "bob", blobs=[common]),
        Append("bans", 0, [note()]),
        Append("state", 0, [note()], client="alice"),
        session("a", "alice", blobs=[own, common]),
    )
    assert sorted(await log.erase(RECORD, "alice", [])) == ["session/a", "state"]
    assert await log.streams() == ["session/b", "bans", ERASURES]
    assert await log.blob(common.digest) == common.data
    with pytest.raises(StoreError):
        await log.blob(own.digest)
    assert await read_all(log, ERASURES) == [RECORD.model_copy(update={"seq": 1, "streams": 2})]
    await log.append(Append("session/a", 0, [note("new")]))
    assert await texts(log, "session/a") == ["new"]
    assert await log.find("session/a", send_key("k")) is None
    assert await log.snapshot("session/a") is None


async def test_a_session_goes_with_its_descendants(log):
    await log.append(*(session(id, "c", of) for id, of in ["a\0", "ba", "cb", "d\0"]))
    assert await log.erase(RECORD, None, ["session/a"]) == [f"session/{id}" for id in "abc"]
    assert [each.id for each in await log.sessions()] == ["d"]


async def test_erasing_nothing_records_nothing(log):
    assert await log.erase(RECORD, "nobody", ["session/none"]) == []
    assert await log.streams() == []


@pytest.mark.parametrize("comes_again", [False, True])
async def test_an_incarnation_tells_a_stream_from_its_successor(log, comes_again):
    await log.append(Append("s", 0, [note("old")], incarnation=7))
    await log.append(Append("s", ANYWHERE, incarnation=7), Append("s", 1, incarnation=7))
    assert await log.incarnations(["s", "none"]) == {"s": 7}
    assert await log.read("s", 1, incarnation=7) == []
    with pytest.raises(Conflict):
        await log.append(Append("s", 0, [note()], incarnation=8))
    await log.erase(RECORD, None, ["s"])
    if comes_again:
        await log.append(Append("s", 0, [note("new")]))
    for stale in (Append("s", 1, [note()], incarnation=7), Append("s", ANYWHERE, incarnation=7)):
        with pytest.raises(Gone):
            await log.append(Append("other", 0, [note()]), stale)
    with pytest.raises(Gone):
        await log.read("s", 1, incarnation=7)
    assert await texts(log, "s") == ["new"] * comes_again
    assert await log.heads(["other"]) == {}


async def test_it_shows_what_it_keeps_beside_the_events(log):
    blob, other = Blob.of("mine"), Blob.of("theirs")
    append = session("a", "alice", "p", [blob])._replace(incarnation=3)
    await log.append(append, Append("s", 0, [note()], [other], incarnation=4))
    assert await log.entry("session/a") == Entry(3, 2, 2, append.summary, 1)
    assert await log.entry("s") == Entry(4, 1, 1, None, 0)
    assert await log.entry("none") is None
    assert await log.keyed("session/a", [send_key("k"), "x"]) == {send_key("k"): 1}
    assert await log.held("session/a", [blob.digest, other.digest]) == {blob.digest}
    assert await log.faults() == []
