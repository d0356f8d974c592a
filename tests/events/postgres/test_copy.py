"""`agents copy`."""

import asyncio

import pytest

from swarmlog import InvalidRequest, Runtime, StoreError
from swarmlog.events.codec import Blob
from swarmlog.events.log import Append, Snapshot, Summary, read_all
from swarmlog.events.types import ToolResult
from swarmlog.history.copying import Copied, Copy
from tests.actors.lifecycle.looking import faults
from tests.cli.conftest import agents  # noqa: F401
from tests.events.samples import keyed, note, texts
from tests.events.test_lifecycle import RECORD
from tests.events.test_log import ODD_TEXT
from tests.puppet import lines, script, use
from tests.shop import clerk

BLOB = Blob.of("value")
LONG = "session/long"


@pytest.fixture
async def source(connect, store):
    log = await connect(store)
    for time, text in enumerate(ODD_TEXT):
        summary = Summary(text, text, "done", tokens=5, parent="long")
        await log.append(Append(f"session/{text}", 0, [keyed(text), note(text, time)], (), summary))
    events = [note(str(number), number + 100) for number in range(200)]
    events[150] = ToolResult(call_id="c", outcome="ok", content="", whole=BLOB.digest)
    running = Summary("w", "c", "running", "o", 7.5)
    await log.append(
        Append(LONG, 0, events, [BLOB], running, Snapshot(190, b"state")),
        Append("state", 0, [note()], client=""),
        Append("erased", 0, [note()]),
    )
    await log.erase(RECORD, None, ["erased"])
    return log


async def contents(log):
    return (
        await log.sessions(),
        await log.feed(),
        {
            name: [await ask(name) for ask in (log.entry, log.snapshot, log.client_of)]
            + await read_all(log, name)
            for name in await log.streams()
        },
    )


async def copied(source, target, warning=None):
    warnings = []
    result = await Copy(source, target, warnings.append).run()
    assert [warning in each for each in warnings] == [True] * bool(warning)
    return result


async def test_everything_goes_there_and_back(source, log, connect, tmp_path):
    back = await connect(tmp_path / "back.db")
    count = 2 * len(ODD_TEXT) + 202
    assert await copied(source, log) == Copied(len(ODD_TEXT) + 3, count, count)
    await copied(log, back)
    assert await contents(source) == await contents(log) == await contents(back)
    assert await back.blob(BLOB.digest) == BLOB.data
    assert (await copied(source, log)).added == 0


async def test_an_interrupted_copy_goes_on(source, log, monkeypatch):
    append = log.append

    async def failing(*appends):
        if appends[0].expected == 151:
            raise StoreError("interrupted")
        await append(*appends)

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="interrupted"):
        patch.setattr(log, "append", failing)
        patch.setattr("swarmlog.history.copying._BLOB_BYTES", 0)  # The blob then ends a commit.
        await copied(source, log)
    assert await log.heads([LONG]) == {LONG: 151} and await log.owners() == []
    await source.append(Append("state", 1, [note("later")]))
    await copied(source, log)
    assert await contents(source) == await contents(log)


async def test_a_different_stream_of_the_same_name_is_refused(source, log):
    await log.append(Append("state", 0, [note()]))
    with pytest.raises(InvalidRequest, match="different stream named 'state'"):
        await copied(source, log)
    assert await log.streams() == ["state"]


async def test_a_copy_that_has_gone_on_is_kept_unless_both_have(source, log):
    await copied(source, log)
    await log.append(Append("state", 1, [note("theirs")]))
    await copied(source, log)
    await source.append(Append("state", 1, [note("ours"), note("too")]))
    with pytest.raises(InvalidRequest, match="different stream"):
        await copied(source, log)
    assert await texts(log, "state") == ["hello", "theirs"]


async def test_an_erasure_is_neither_undone_nor_passed_over(source, log):
    await copied(source, log)
    await source.erase(RECORD, None, ["state"])
    await copied(source, log, "erase it from postgresql://")
    await log.erase(RECORD, None, [LONG])
    with pytest.raises(InvalidRequest, match="could bring back"):
        await copied(source, log)


async def test_erasing_all_that_was_copied_is_warned_of(connect, store, log):
    source = await connect(store)
    await source.append(Append("a", 0, [note()]))
    await copied(source, log)
    await source.erase(RECORD, None, ["a"])
    await source.append(Append("b", 0, [note()]))
    await copied(source, log, "erase it from postgresql://")


async def test_the_only_stream_is_not_brought_back(connect, store, log):
    source = await connect(store)
    await source.append(Append("a", 0, [note()]))
    await copied(source, log)
    await log.erase(RECORD, None, ["a"])
    with pytest.raises(InvalidRequest, match="could bring back"):
        await copied(source, log)
    assert await log.heads(["a"]) == {}


async def test_a_live_owner_is_warned_of(source, log):
    lock = await source.hold("o")
    await copied(source, log, "is in use")
    lock.release()


async def test_a_wrong_copy_is_noticed(source, log, monkeypatch):
    append = log.append

    async def garbling(first, *others):
        await append(first._replace(events=[*first.events[:-1], note("wrong")]), *others)

    monkeypatch.setattr(log, "append", garbling)
    with pytest.raises(StoreError, match="differs from the original"):
        await copied(source, log)


async def test_a_copy_of_a_store_in_use_is_sound_and_catches_up(store, connect, log, monkeypatch):
    async with Runtime(clerk(instructions="Serve."), store, "inline") as runtime:
        await runtime.session("a").send("One.")
        source = await connect(store)
        entry = source.entry

        async def after_more_turns(stream):
            monkeypatch.setattr(source, "entry", entry)
            for name in "ab":
                await runtime.session(name).send("Two.")
            return await entry(stream)

        monkeypatch.setattr(source, "entry", after_more_turns)
        assert (await copied(source, log)).streams == 1
    assert not await faults(log)
    assert (await copied(source, log)).streams == 2
    assert await log.feed() == await source.feed() and not await faults(log)


def test_a_waiting_turn_goes_on_in_the_copy(agents, store, location, ledger):  # noqa: F811
    message = script(use("receipt"), use("pay_approved", ledger=ledger))

    async def send(where):
        async with Runtime(clerk(instructions="Serve."), where, "inline") as runtime:
            reply = await runtime.session("s").send(message, key="k")
            if where == location:
                return await runtime.session("s").approve(reply.pending[0].call_id, by="me")
            return reply

    assert asyncio.run(send(store)).status == "waiting"
    ran = agents("copy", store, location)
    assert (ran.status, ran.err) == (0, "") and ran.out.startswith("Copied and checked.")
    assert agents("copy", store, location, "--json").json["added"] == 0
    assert agents("verify", "--store", location).status == 0
    reply = asyncio.run(send(location))
    assert (reply.status, reply.turn, len(lines(ledger))) == ("done", 1, 1)
    assert "SECRET" not in agents("copy", location, location).error(2)


def test_a_missing_source_creates_nothing(agents, store, tmp_path):  # noqa: F811
    assert "There is no store" in agents("copy", store, tmp_path / "to.db").error()
    assert "FROM and TO" in agents("copy", "", tmp_path / "to.db").error(2)
    assert not list(tmp_path.glob("*.db"))
