"""Who counts as alive, and who as stopped, when connections come and go."""

import asyncio
import signal
from contextlib import asynccontextmanager

import pytest

from swarmlog import StoreError
from swarmlog.events.log import Append
from tests.events.postgres.server import sql
from tests.events.samples import child, heard, note
from tests.puppet import until

HOLDER = """
    from swarmlog.events.stores.postgres import owners as postgres_owners
    postgres_owners.LEASE_SECONDS = float(arguments[0]) or 600
    log = await open_log(location, expendable=arguments[0] != "0")
    await log.hold("o")
    say("held")
    sys.stdin.readline()
    try:
        await log.append(Append("a", 0, [note()]))
        say("stored")
    except StoreError as error:
        say(error)
    sys.stdin.readline()
"""


@asynccontextmanager
async def holder(location, lease=0):
    """With a lease, it is expendable."""
    async with child(HOLDER, location, lease) as process:
        assert await heard(process) == "held"
        yield process


async def appended(process):
    process.stdin.write(b"\n")
    return await heard(process)


async def death(log):
    async def is_dead():
        return not await log.is_alive("o")

    await until(is_dead, 30)


@pytest.mark.parametrize("crash", [False, True])
async def test_a_restart_kills_nobody(log, server, location, crash):
    async with holder(location, 30) as process:
        process.send_signal(signal.SIGSTOP)  # so that the question comes before its return
        server.restart(crash)
        asking = asyncio.create_task(log.is_alive("o"))
        await until(lambda: sql(location, "SELECT 1 FROM swarmlog.beats WHERE heard IS NULL"))
        process.send_signal(signal.SIGCONT)
        assert await asking
        assert await appended(process) == "stored"


async def test_a_cut_connection_kills_nobody(log, proxy):
    async with holder(proxy.url, 30) as process:
        for _ in range(3):
            proxy.cut()
            await asyncio.sleep(0)
            assert await log.is_alive("o")
        assert await appended(process) == "stored"


async def test_one_that_dies_during_a_restart_is_noticed(log, server, location, hasty, elsewhere):
    async with holder(location, 30):
        server.stop()
    server.start()
    assert not await log.is_alive("o")
    assert not await log.has_stopped("o")


async def test_a_killed_neighbour_has_stopped_at_once(log, location):
    async with holder(location):
        assert await log.is_alive("o")
    await death(log)
    assert await log.has_stopped("o")


async def test_one_that_is_cut_off_has_ended_before_it_counts_as_stopped(log, proxy, elsewhere):
    async with holder(proxy.url, 3) as process:
        proxy.cut(refuse=True)
        await death(log)
        assert await log.has_stopped("o")
        assert process.returncode == 1


async def test_the_dead_stay_dead_and_write_nothing(log, server, proxy):
    async with holder(proxy.url) as process:
        proxy.cut(refuse=True)
        await death(log)
        server.restart(crash=True)
        proxy.mend()
        assert "took it for dead" in await appended(process)
        assert not await log.is_alive("o") and not await log.has_stopped("o")
        assert await log.heads(["a"]) == {}


async def test_the_server_fences_one_that_has_not_yet_heard(log, location, monkeypatch):
    monkeypatch.setattr(type(log._holder), "_keep_beating", lambda _: None)
    lock = await log.hold("o")
    sql(location, "UPDATE swarmlog.holders SET died = now()")
    assert not log.lost.done()
    with pytest.raises(StoreError, match="took it for dead"):
        await log.append(Append("a", 0, [note()]))
    assert log.lost.done() and await log.heads(["a"]) == {}
    lock.release()


async def test_a_silent_one_dies_but_may_still_be_running(log, proxy, hasty):
    async with holder(proxy.url, 30) as process:
        proxy.fall_silent()
        await death(log)
        assert not await log.has_stopped("o")
        proxy.mend()
        assert await process.wait() == 1


async def test_a_frozen_one_that_wakes_ends_without_writing(log, location, hasty):
    async with holder(location, 30) as process:
        process.send_signal(signal.SIGSTOP)
        await death(log)
        assert not await log.has_stopped("o")
        process.stdin.write(b"\n")
        process.send_signal(signal.SIGCONT)
        assert await process.wait() == 1
    assert await log.heads(["a"]) == {}


@pytest.mark.parametrize(
    "limit",
    ["IN ROLE pg_read_all_data", "SUPERUSER; ALTER ROLE {} SET default_transaction_read_only = on"],
)
async def test_one_who_may_only_read_can_ask_and_judges_nobody(
    log, server, location, connect, limit
):
    role = f"reader_{location.rpartition('/')[2]}"
    sql(location, f"CREATE ROLE {role} LOGIN PASSWORD '{server.password}' {limit.format(role)}")
    reader = await connect(location.replace("tester", role), create=False)
    async with holder(location):
        assert await reader.is_alive("o")
    await death(log)
    assert not await reader.is_alive("o")


async def test_a_lock_outlasts_its_log_for_a_tool_that_will_not_stop(log, connect, location):
    closed = await connect(location)
    lock = await closed.hold("o")
    await closed.close()
    assert await log.is_alive("o")
    lock.release()
    assert not await log.is_alive("o") and await log.has_stopped("o")
