"""A process that closes one of a SQLite store's files loses its POSIX locks, but no commit."""

import asyncio
import sqlite3
from contextlib import AsyncExitStack, closing

import pytest

from swarmlog import StoreError
from swarmlog.events.log import Append
from swarmlog.events.stores.sqlite import file
from tests.actors.lifecycle.looking import faults
from tests.events.samples import child, heard, note, output_of, texts

READS_EVERY_FILE = """
    from pathlib import Path
    from swarmlog import Agent, Runtime, tool
    from swarmlog.testing import ScriptedModel, call

    @tool
    def search() -> int:
        files = filter(Path.is_file, Path(location).parent.rglob("*"))
        return sum(len(each.read_bytes()) for each in files)

    model = ScriptedModel([call("search"), *["Yes."] * 6])
    async with Runtime(Agent("a", model, tools=[search]), location, "inline") as runtime:
        await runtime.session("s").send("Search.")
        say("searched")
        input()
        for number in range(5):
            await runtime.session("s").send(str(number))
        os.kill(os.getpid(), 9)
"""
LISTS_SESSIONS = """
    log = await open_log(location, create=False)
    await log.sessions()
    await log.close()
"""


async def test_turns_survive_a_tool_that_reads_every_file(store, connect):
    async with child(READS_EVERY_FILE, store) as process:
        assert await heard(process) == "searched"
        await output_of(LISTS_SESSIONS, store)
        process.stdin.write(b"\n")
        assert await process.wait() == -9
    events = await (await connect(store)).read("session/s")
    assert sum(each.type == "turn-ended" for each in events) == 6


async def test_writers_that_keep_losing_their_locks_lose_no_commit(store, connect):
    body = """
        import threading
        log = await open_log(location)

        def read_files():
            while True:
                for suffix in ("", "-shm", "-wal"):
                    open(location + suffix, "rb").close()

        threading.Thread(target=read_files, daemon=True).start()
        say("ready")
        input()
        for seq in range(100):
            await log.append(Append(arguments[0], seq, [note("x" * 30_000)]))
        os._exit(0)
    """
    async with AsyncExitStack() as stack:
        writers = [await stack.enter_async_context(child(body, store, name)) for name in "abc"]
        assert [await heard(each) for each in writers] == ["ready"] * 3
        for each in writers:
            each.stdin.write(b"\n")
        assert [await each.wait() for each in writers] == [0] * 3
    log = await connect(store)
    assert await log.heads("abc") == dict.fromkeys("abc", 100)
    assert not await faults(log)


async def test_no_commit_is_made_during_a_checkpoint(store, connect, monkeypatch):
    """That would meet SQLite's WAL-reset bug, though a passive checkpoint blocks no writer."""
    log = await connect(store)
    monkeypatch.setattr(file, "BUSY_SECONDS", 0.05)
    with closing(file.SqliteFile(store, create=True)) as other, other.writing() as db:
        db.execute("PRAGMA wal_checkpoint(PASSIVE)")
        with pytest.raises(StoreError, match="database is locked"):
            await log.append(Append("a", 0, [note()]))
    await log.append(Append("a", 0, [note()]))


async def test_closing_one_log_leaves_the_locks_of_another(store, connect):
    log = await connect(store)
    await (await connect(store)).close()
    await output_of(LISTS_SESSIONS, store)
    await log.append(Append("a", 0, [note()]))
    assert await output_of('say(*await texts(await open_log(location), "a"))', store) == ["hello"]


async def test_the_last_to_close_leaves_one_whole_file(store, connect):
    logs = [await connect(store) for _ in range(2)]
    await logs[0].append(Append("a", 0, [note()]))
    await asyncio.gather(*(each.close() for each in logs))
    assert [each.name for each in store.parent.iterdir()] == [store.name]
    assert await texts(await connect(store), "a") == ["hello"]


async def test_a_reader_of_a_backup_keeps_no_writer_out(store, connect, tmp_path):
    await (await connect(store)).close()
    with closing(sqlite3.connect(store)) as db:
        db.execute(f"VACUUM INTO '{tmp_path / 'backup.db'}'")
    reader = await connect(tmp_path / "backup.db", create=False)
    await (await connect(tmp_path / "backup.db")).append(Append("a", 0, [note()]))
    assert await texts(reader, "a") == ["hello"]
