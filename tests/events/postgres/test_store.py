"""Opening a store, and writing to it from many processes."""

import asyncio
import random
import re
import socket
import sys
import traceback
from contextlib import suppress

import psutil
import pytest

from swarmlog import StoreError, SwarmlogError
from swarmlog.events.codec import Blob
from swarmlog.events.log import Append, Conflict, Summary
from swarmlog.events.stores.locations import locate_store, open_log
from swarmlog.events.types import send_key
from tests.cli.conftest import agents  # noqa: F401
from tests.docs.pages import DOCS
from tests.events.postgres.server import sql
from tests.events.samples import keyed, note, output_of, texts
from tests.events.test_lifecycle import RECORD
from tests.puppet import until

CONNECTIONS = (
    "SELECT count(*) FROM pg_stat_activity "
    "WHERE application_name = 'swarmlog' AND datname = current_database()"
)


async def test_eight_processes_create_it_at_once(location, connect):
    body = """
        log = await open_log(location)
        await log.append(Append(arguments[0], 0, [note()]))
        await log.close()
    """
    await asyncio.gather(*(output_of(body, location, number) for number in range(8)))
    assert sorted(await (await connect(location)).streams()) == list("01234567")


async def test_a_users_tables_are_left_alone(location, connect):
    sql(location, "CREATE TABLE events AS SELECT 1 AS mine")
    await (await connect(location)).append(Append("a", 0, [note()]))
    assert sql(location, "SELECT * FROM events") == [(1,)]


@pytest.mark.parametrize("theirs", ["TABLE swarmlog.events ()", "TYPE swarmlog.a AS ENUM ()"])
async def test_a_foreign_schema_is_refused(location, theirs):
    sql(location, f"CREATE SCHEMA swarmlog; CREATE {theirs}")
    before = sql(location, "SELECT count(*) FROM pg_class")
    with pytest.raises(StoreError, match="not a swarmlog store"):
        await open_log(location)
    assert sql(location, "SELECT count(*) FROM pg_class") == before


async def test_a_newer_store_is_refused(log, location):
    sql(location, "UPDATE swarmlog.swarmlog_format SET version = version + 1")
    with pytest.raises(StoreError, match="Upgrade swarmlog"):
        await open_log(location)


async def test_reading_creates_nothing(location):
    with pytest.raises(StoreError, match="There is no store"):
        await open_log(location, create=False)
    assert sql(location, "SELECT 1 FROM pg_namespace WHERE nspname = 'swarmlog'") == []


async def test_an_ordinary_role_needs_only_an_empty_schema(server, location, connect):
    sql(location, f"CREATE ROLE app LOGIN PASSWORD '{server.password}'")
    sql(location, "CREATE SCHEMA swarmlog; GRANT ALL ON SCHEMA swarmlog TO app")
    log = await connect(location.replace("tester", "app"))
    lock = await log.hold("o")
    await log.append(Append("a", 0, [note()]))
    assert await log.is_alive("o") and await log.erase(RECORD, None, ["a"]) == ["a"]
    lock.release()


async def test_a_missing_database_or_right_comes_with_the_way_out(server, location):
    with pytest.raises(StoreError, match=r'"none" does not exist\. Create it'):
        await open_log(server.url("none"))
    sql(location, f"CREATE ROLE nobody LOGIN PASSWORD '{server.password}'")
    with pytest.raises(StoreError, match=r"permission denied for database.*Grant"):
        await open_log(location.replace("tester", "nobody"))


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://tester:SECRETwrong@{up}/postgres",
        "postgres://tester:{password}@{up}/none",
        "postgresql://tester:SECRET@{down}/db",
        "postgresql://{down}/db?user=tester&password=SECRET",
        "postgresql://{down}/db?password=a&SECRET=b",
        "postgresql://tester:a@SECRET@{down}/db",
        "postgresql://tester:1/SECRET@{down}/db",
        "postgresql://tester:SECRET%zz@{down}/db",
        "postgresql://127.0.0.1:SECRET/db",
        "postgresql://tester:SECRET@no..name/db",
        "postgresql:/tester:SECRET@{down}/db",
        "postgresql+psycopg://tester:SECRET@{down}/db",
        "host=127.0.0.1 password=SECRET",
    ],
)
async def test_no_error_holds_the_password(server, url):
    with socket.socket() as down, pytest.raises(SwarmlogError) as caught:
        down.bind(("127.0.0.1", 0))
        places = {"up": f"127.0.0.1:{server.port}", "down": f"127.0.0.1:{down.getsockname()[1]}"}
        await open_log(locate_store(url.format(password=server.password, **places)))
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


def test_the_refusal_of_a_url_shows_the_right_form_whole(agents):  # noqa: F811
    error = agents("sessions", "--store", "postgresql://tester:a@b@127.0.0.1/db").error()
    assert "%40" in error and "[hidden]" not in error


async def test_the_missing_extra_is_named(location, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "swarmlog.events.stores.postgres.log", raising=False)
    with pytest.raises(StoreError, match=r'pip install "\.\[postgres\]"'):
        await open_log(location)


async def test_a_crash_loses_no_commit_though_the_server_would_not_sync(log, server):
    for seq in range(20):
        await log.append(Append("a", seq, [note()]))
    server.restart(crash=True)
    assert await log.heads(["a"]) == {"a": 20}


async def test_a_group_takes_one_statement_and_a_log_three_connections(proxy, connect, location):
    log = await connect(proxy.url)
    locks = [await log.hold(name) for name in "op"]
    await asyncio.gather(*(log.append(Append(str(n), 0, [keyed("k")])) for n in range(100)))
    await asyncio.gather(*(log.read(str(n)) for n in range(100)))
    assert proxy.commits == 1
    await until(lambda: sql(location, CONNECTIONS) == [(3,)], 20)
    await log.close()
    for lock in locks:
        await asyncio.to_thread(lock.release)
    await until(lambda: sql(location, CONNECTIONS) == [(0,)], 20)


async def test_a_crowd_of_new_streams_costs_the_server_about_what_old_ones_do(log, location):
    await log.append(Append("first", 0, [note()]))
    query = "SELECT pid FROM pg_stat_activity WHERE query LIKE 'SELECT commit_batch%'"
    ((pid,),) = sql(location, f"{query} AND datname = current_database()")
    backend, costs = psutil.Process(pid), []
    for seq in (0, 1):
        before = sum(backend.cpu_times())
        await log.append(*(Append(str(n), seq, [note()]) for n in range(10_000)))
        costs.append(sum(backend.cpu_times()) - before)
    assert costs[0] < 3 * costs[1]


async def test_long_names_that_do_not_compress_and_times_without_end(log):
    name = "".join(map(chr, random.Random(0).choices(range(0x10000, 0x20000), k=3000)))
    summary = Summary(name, name, "waiting", deadline=float("inf"), parent=name)
    await log.append(Append(name, 0, [keyed(name), note(time=0.1 + 0.2)], summary=summary))
    assert (await log.entry(name)).summary == summary
    assert (await log.find(name, send_key(name))).seq == 1
    assert [each.updated for each in await log.sessions(client=name)] == [0.1 + 0.2]


@pytest.mark.parametrize("others", [0, 200])
async def test_a_check_is_serialised_with_a_write_in_another_process(
    log, connect, location, others
):
    """Each writes only if the other has not. With many streams, a group locks differently."""
    second = await connect(location)
    padding = [Append(f"absent {number}", 0) for number in range(others)]
    for number in range(40):
        a, b = f"a{number}", f"b{number}"
        results = await asyncio.gather(
            log.append(Append(a, 0), Append(b, 0, [note()]), *padding),
            second.append(Append(b, 0), Append(a, 0, [note()])),
            return_exceptions=True,
        )
        assert [type(each) for each in results if each] == [Conflict]


async def test_groups_that_cross_neither_deadlock_nor_lose_anything(connect, location):
    logs, stored = [await connect(location) for _ in range(4)], {name: [] for name in "abcdefgh"}

    async def write(seed):
        chance, log = random.Random(seed), logs[seed % 4]
        for number in range(25):
            names, text = chance.sample(list(stored), 2), f"{seed} {number}"
            heads, blobs = await log.heads(names), [Blob.of([number, n]) for n in range(4)]
            chance.shuffle(blobs)
            with suppress(Conflict):
                await log.append(*(Append(n, heads.get(n, 0), [note(text)], blobs) for n in names))
                for name in names:
                    stored[name].append((heads.get(name, 0), text))

    await asyncio.gather(*map(write, range(12)))
    for name, written in stored.items():
        assert list(enumerate(await texts(logs[0], name))) == sorted(written) != []


async def test_after_erasing_and_the_advised_vacuum_no_table_file_holds_it(
    log, server, location, caplog
):
    def files_with(text):
        sql(location, "CHECKPOINT")
        ((oid,),) = sql(location, "SELECT oid FROM pg_database WHERE datname = current_database()")
        return [p for p in (server.folder / f"data/base/{oid}").iterdir() if text in p.read_bytes()]

    summary = Summary("w", "client-marker", "done")
    events = [keyed("key-marker"), note("text-marker")]
    await log.append(Append("session/id-marker", 0, events, [Blob.of("blob-marker")], summary))
    await log.append(Append("session/other", 0, [keyed("other")]))
    sql(location, "ANALYZE")
    await log.erase(RECORD, "client-marker", [])
    assert files_with(b"-marker")
    (statement,) = re.findall("VACUUM .*;", caplog.text)
    sql(location, statement)
    assert not files_with(b"-marker")
    assert statement in " ".join((DOCS / "guides/using-postgresql.md").read_text().split())


async def test_a_server_that_refuses_a_write_stores_none_of_it(log, location):
    sql(location, "ALTER TABLE swarmlog.events ADD CHECK (seq < 2)")
    with pytest.raises(StoreError, match="cannot be written"):
        await log.append(Append("a", 0, [note(), note()]))
    await log.append(Append("a", 0, [note()]))


def test_commands_take_a_new_database_as_they_take_a_new_file(agents, location):  # noqa: F811
    assert agents("tools", "--json", "--store", location).json == []
    assert "There is no store" in agents("sessions", "--store", location).error()
    assert agents("tell", "hello", "--actor", "mock/echo", "--store", location).status == 0
    assert len(agents("sessions", "--json", "--store", location).json) == 1
