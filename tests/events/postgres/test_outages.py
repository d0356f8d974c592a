"""Calls while the server restarts, or the way to it fails."""

import asyncio
import signal

import pytest

from swarmlog import StoreError
from swarmlog.events.log import Append, Conflict
from swarmlog.events.stores.postgres import connection, positions
from tests.events.postgres.server import Server, sql
from tests.events.samples import note, texts
from tests.puppet import until


@pytest.mark.parametrize("crash", [False, True])
async def test_appends_and_reads_ride_out_a_restart(log, server, crash):
    counts, going = dict.fromkeys("abcd", 0), True

    async def write(name):
        while going:
            await log.append(Append(name, counts[name], [note(str(counts[name]))]))
            counts[name] += 1
            assert await log.heads([name]) == {name: counts[name]}

    writers = asyncio.gather(*map(write, counts))
    await until(lambda: min(counts.values()) > 5)
    await asyncio.to_thread(server.restart, crash)
    going = False
    await writers
    for name, count in counts.items():
        assert await texts(log, name) == list(map(str, range(count)))


@pytest.mark.parametrize("create", [True, False])
async def test_of_several_hosts_a_standby_is_passed_over(log, server, location, connect, create):
    other = Server()
    other.password = server.password
    with other:
        sql(other.url(), f"CREATE DATABASE {location.rpartition('/')[2]}")
        other.stop()
        (other.folder / "data/standby.signal").touch()
        other.start()
        both = await connect(location.replace("@", f"@{other.host}:{other.port},"), create)
        assert f"//{other.host}:{other.port},{server.host}:{server.port}/" in both.title
        await both.append(Append("a", 0, [note()]))
        assert await texts(both, "a") == await texts(log, "a") == ["hello"]


@pytest.mark.parametrize("part", ["question", "answer"])
async def test_a_commit_that_is_cut_is_stored_once(proxy, connect, part):
    log = await connect(proxy.url)
    proxy.lose = part
    await log.append(Append("a", 0, [note()]))
    assert proxy.lose is None
    assert await texts(log, "a") == ["hello"]


@pytest.mark.parametrize("part", ["question", "answer"])
async def test_a_rivals_equal_event_is_not_taken_for_ones_own(log, proxy, connect, part):
    cut_off = await connect(proxy.url)
    proxy.lose, proxy.refuse_then = part, True
    first = asyncio.create_task(cut_off.append(Append("a", 0, [note()])))
    await until(lambda: proxy.refusing)
    (rival,) = await asyncio.gather(log.append(Append("a", 0, [note()])), return_exceptions=True)
    proxy.mend()
    (ours,) = await asyncio.gather(first, return_exceptions=True)
    winner, loser = (ours, rival) if part == "answer" else (rival, ours)
    assert winner is None and isinstance(loser, Conflict)


async def test_a_long_outage_gives_an_error_that_says_what_is_known(proxy, connect, monkeypatch):
    monkeypatch.setattr(connection, "PATIENCE", 0.5)
    log = await connect(proxy.url)
    proxy.lose, proxy.refuse_then = "answer", True
    with pytest.raises(StoreError, match="may have been stored"):
        await log.append(Append("a", 0, [note()]))
    with pytest.raises(StoreError, match="cannot be written"):
        await log.append(Append("b", 0, [note()]))
    with pytest.raises(StoreError, match="cannot be read"):
        await log.read("a")
    proxy.mend()
    await log.append(Append("a", 1, [note()]))
    assert await log.heads(["a", "b"]) == {"a": 2}


@pytest.mark.parametrize("numbering_first", [False, True])
async def test_nothing_hangs_on_a_frozen_server(log, server, monkeypatch, numbering_first):
    """If the numbering of earlier events meets the silence first, the append must connect anew."""
    monkeypatch.setattr(positions, "NUMBERING_SECONDS", 3600)
    await log.append(Append("a", 0, [note()]))
    await log.read("a")
    monkeypatch.setattr(connection, "PATIENCE", 0.1)
    monkeypatch.setattr(connection, "ANSWER_SECONDS", 0.5)
    server.signal(signal.SIGSTOP)
    try:
        if numbering_first:
            log._number()
        calls = log.append(Append("a", 1, [note()])), *(log.read("a") for _ in range(50))
        written, *read = await asyncio.gather(*calls, return_exceptions=True)
    finally:
        server.signal(signal.SIGCONT)
    assert ("connection timeout" if numbering_first else "has not answered") in str(written)
    assert all("has not answered" in str(error) for error in read)
