"""What is particular to a store in a SQLite file."""

import os
import re
import shutil
import sqlite3
import tempfile
from contextlib import AsyncExitStack, closing
from pathlib import Path

import pytest

from swarmlog import Agent, Runtime, StoreError
from swarmlog.events.codec import Blob
from swarmlog.events.log import Append
from swarmlog.events.stores.revisions import FORMAT
from swarmlog.events.stores.sqlite.schema import APPLICATION_ID
from swarmlog.events.types import send_key
from tests.events.samples import child, heard, keyed, note, output_of, texts
from tests.programs import program

BLOB = Blob.of("value")


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def contents(folder):
    """A `-shm` file is only shared memory, which every reader writes to."""
    paths = [path for path in folder.rglob("*") if not path.name.endswith("-shm")]
    return {path: path.is_file() and path.read_bytes() for path in paths}


async def fill(connect, path):
    log = await connect(path)
    await log.append(Append("a", 0, [note("1"), keyed("k"), note("3")], [BLOB]))
    await log.close()


async def test_eight_processes_open_new_stores_at_once_and_write(connect, tmp_path):
    body = """
        while say("ready") or (name := input()):
            log = await open_log(f"{location}/{name}/log.db")
            lock = await log.hold(arguments[0])
            while True:
                head = (await log.heads(["a"])).get("a", 0)
                try:
                    await log.append(Append("a", head, [note(arguments[0])]))
                    break
                except Conflict:
                    pass
            await log.close()
    """
    async with AsyncExitStack() as stack:
        eight = [await stack.enter_async_context(child(body, tmp_path, n)) for n in range(8)]
        for name in [*map(str, range(15)), ""]:
            assert [await heard(each) for each in eight] == ["ready"] * 8
            for each in eight:
                each.stdin.write(f"{name}\n".encode())
        assert [await each.wait() for each in eight] == [0] * 8
    for name in range(15):
        log = await connect(tmp_path / str(name) / "log.db")
        assert sorted(await texts(log, "a")) == list("01234567")


def database(*statements, crashed=False):
    def make(path):
        with tempfile.TemporaryDirectory() as folder:
            with closing(sqlite3.connect(Path(folder, path.name), isolation_level=None)) as db:
                for statement in statements:
                    db.execute(statement)
                if crashed:  # The files as they are while it runs.
                    shutil.copytree(folder, path.parent, dirs_exist_ok=True)
                    return
            shutil.copytree(folder, path.parent, dirs_exist_ok=True)

    return make


WAL, TABLE = "PRAGMA journal_mode = WAL", "CREATE TABLE events (x)"
SPILL = "PRAGMA cache_size = 1", "BEGIN", "INSERT INTO events VALUES (zeroblob(1000000))"
NEWER = f"PRAGMA application_id = {APPLICATION_ID}", f"PRAGMA user_version = {FORMAT + 1}"
FOREIGN = {
    "text": lambda path: path.write_text("Dear diary,\n" * 50),
    "one byte": lambda path: path.write_text("\n"),
    "folder": Path.mkdir,
    "pipe": os.mkfifo,
    "database": database(TABLE),
    "database in WAL mode": database(WAL, TABLE),
    "database with a WAL to recover": database(WAL, TABLE, crashed=True),
    "database with a journal to roll back": database(TABLE, *SPILL, crashed=True),
    "newer": database(WAL, *NEWER),
    "newer with a WAL to recover": database(WAL, *NEWER, crashed=True),
}


@pytest.mark.parametrize("create", [True, False])
@pytest.mark.parametrize("kind", FOREIGN)
async def test_a_file_that_is_not_ours_is_refused_and_left_alone(connect, store, kind, create):
    FOREIGN[kind](store)
    before = contents(store.parent)
    words = "newer than this release" if "newer" in kind else "is not a swarmlog store"
    with pytest.raises(StoreError, match=f"{re.escape(str(store))} .*{words}"):
        await connect(store, create)
    assert contents(store.parent) == before


async def test_a_reader_creates_nothing(connect, tmp_path):
    with pytest.raises(StoreError, match="There is no store"):
        await connect(tmp_path / "new" / "log.db", create=False)
    assert contents(tmp_path) == {}


async def test_an_empty_file_becomes_a_store(connect, store):
    store.touch()
    await fill(connect, store)
    assert await (await connect(store)).heads(["a"]) == {"a": 3}


@pytest.mark.parametrize("name", ["a b?mode=ro#c%41.db", "日誌/log", "file:x"])
async def test_a_new_store_has_the_name_given_and_is_private(connect, tmp_path, name):
    await fill(connect, tmp_path / name)
    assert sql(tmp_path / name, "SELECT count(*) FROM events") == [(3,)]
    assert (tmp_path / name).stat().st_mode & 0o777 == 0o600


async def test_a_link_to_a_store_shares_its_locks(connect, store, tmp_path):
    lock = await (await connect(store)).hold("o")
    (tmp_path / "link").symlink_to(store)
    assert await (await connect(tmp_path / "link")).is_alive("o")
    lock.release()


@pytest.mark.parametrize("in_use", [False, True])
@pytest.mark.parametrize("folder_mode", [0o555, 0o777])
async def test_a_read_only_store_can_be_read(connect, folder_mode, in_use):
    body = """
        await (await open_log(location + ".own")).close()  # imports all, while it still may
        note()
        location, = arguments
        if os.getuid() == 0:  # to whom nothing is read-only
            os.setuid(65534)
        log = await open_log(location, create=False)
        say(*await texts(log, "a"))
        for attempt in (log.append(Append("b", 0, [note()])), open_log(location)):
            try:
                await attempt
            except StoreError as error:
                say(error)
        await log.close()
    """
    with tempfile.TemporaryDirectory() as name:  # Others cannot reach pytest's own folders.
        folder = Path(name, "store")
        log = await connect(folder / "log.db")
        await log.append(Append("a", 0, [note("kept")]))
        if not in_use:
            await log.close()
        files = list(folder.iterdir())
        for path in files:
            path.chmod(0o444)
        folder.chmod(folder_mode)
        folder.parent.chmod(0o755)
        read, *refusals = await output_of(body, folder, folder / "log.db")
        assert sorted(folder.iterdir()) == sorted(files)
        await log.close()
    assert read == "kept"
    assert [bool(re.search("cannot be written.*read-?only", each)) for each in refusals] == [1, 1]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("UPDATE events SET data = substr(data, 2) WHERE seq = 2", "Event 2 of 'a' is damaged"),
        ("UPDATE events SET data = data || 'x' WHERE seq = 2", "Event 2 of 'a' is damaged"),
        ("UPDATE events SET data = 7 WHERE seq = 3", "Event 3 of 'a' is damaged"),
        ("DELETE FROM events WHERE seq = 2", "Event 2 of 'a' is missing"),
        ("DELETE FROM events WHERE seq = 3", "Event 3 of 'a' is missing"),
        ("DELETE FROM events", "Event 1 of 'a' is missing"),
    ],
)
async def test_damage_is_named_by_stream_and_event(connect, store, damage, words):
    await fill(connect, store)
    sql(store, damage)
    log = await connect(store)
    with pytest.raises(StoreError, match=words):
        await log.read("a")
    await log.append(Append("b", 0, [note()]))
    assert await texts(log, "b") == ["hello"]


async def test_a_key_whose_event_is_lost_does_not_pass_for_unused(connect, store):
    await fill(connect, store)
    sql(store, "DELETE FROM events WHERE seq = 2")
    with pytest.raises(StoreError, match="Event 2 of 'a'"):
        await (await connect(store)).find("a", send_key("k"))


@pytest.mark.parametrize("value", ["x'00'", "'text'", "7"])
async def test_a_damaged_blob_is_named(connect, store, value):
    await fill(connect, store)
    sql(store, f"UPDATE blobs SET data = {value}")
    with pytest.raises(StoreError, match=BLOB.digest):
        await (await connect(store)).blob(BLOB.digest)


async def test_a_damaged_page_is_named_by_stream(connect, store):
    await fill(connect, store)
    [(page,)] = sql(store, "SELECT rootpage FROM sqlite_master WHERE name = 'events'")
    with store.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))
    with pytest.raises(StoreError, match=r"read at 'a'.*malformed"):
        await (await connect(store)).read("a")


async def test_a_blob_takes_room_once(connect, store):
    log, blob = await connect(store), Blob.of("x" * 2**20)
    for name in "abcde":
        await log.append(Append(name, 0, [note()], [blob]))
    await log.close()
    assert 2**20 < store.stat().st_size < 1.2 * 2**20


async def test_a_backup_of_a_store_in_use_is_a_store(connect, store, tmp_path):
    log, backup = await connect(store), tmp_path / "backup.db"
    await log.append(Append("a", 0, [note("1")]))
    sql(store, f"VACUUM INTO '{backup}'")
    restored = await connect(backup)
    await restored.append(Append("a", 1, [note("2")]))
    assert await texts(restored, "a") == ["1", "2"]
    assert sql(backup, "PRAGMA journal_mode") == [("wal",)]


FILL_THE_DISK = """
    import resource
    from swarmlog import Agent, Runtime
    from swarmlog.testing import ScriptedModel

    def room(size):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def model(request):
        if request.number == 2 and arguments == ("reply",) and not filled:
            filled.append(room(os.path.getsize(location + "-wal") + 10_000))
        return "reply" * 20_000

    filled = []
    async with Runtime(Agent("a", ScriptedModel(model)), location, "inline") as runtime:
        session = runtime.session("s")
        await session.send("first")
        if arguments == ("message",):
            room(os.path.getsize(location + "-wal") + 10_000)
        try:
            await session.send("second" * 20_000)
        except StoreError as error:
            say(error)
        room(resource.RLIM_INFINITY)
        say((await session.send("third")).status)
"""


@pytest.mark.parametrize(
    ("during", "asked"),
    [("message", ["first", "third"]), ("reply", ["first", "second" * 20_000, "third"])],
    ids=["message", "reply"],
)
async def test_a_full_disk_fails_the_send_and_loses_nothing_accepted(store, during, asked):
    error, status = await output_of(FILL_THE_DISK, store, during)
    assert f"The store {store} cannot be written" in error
    assert status == "done"
    assert sql(store, "PRAGMA integrity_check") == [("ok",)]
    async with Runtime(Agent("a", "mock/echo"), store, "inline") as runtime:
        history = [message.text for message in await runtime.session("s").history()]
    assert history[::2] == asked
    assert history[1::2] == ["reply" * 20_000] * len(asked)


async def test_an_append_returns_after_its_sync_and_those_that_wait_share_one(store, tmp_path):
    body = """
        log = await open_log(location)
        os.write(1, b"mark\\n")
        for seq in range(3):
            await log.append(Append("a", seq, [note()]))
            os.write(1, b"mark\\n")
        await asyncio.gather(*(log.append(Append(str(n), 0, [note()])) for n in range(100)))
        os.write(1, b"mark\\n")
    """
    trace = tmp_path / "trace"
    strace = program("strace", "apt-get install strace")
    calls = "trace=write,pwrite64,fsync,fdatasync"
    await output_of(body, store, under=[strace, "-fye", calls, "-o", trace])
    commits = trace.read_text().split('"mark\\n"')[1:-1]
    assert len(commits) == 4
    for commit in commits:
        on_wal = re.findall(r"(write|sync)(?:64)?\(\d+<[^>]*-wal>", commit)
        assert on_wal == ["write"] * (len(on_wal) - 1) + ["sync"]
