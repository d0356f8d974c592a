"""The log in one SQLite file, for any number of processes on one machine."""

import asyncio
import sqlite3
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any, Self, TypeVar

from swarmlog.events.codec import encode
from swarmlog.events.errors import DiskFull, StoreError
from swarmlog.events.log import ERASURES, PAGE, Append, Lock, Redaction, new_incarnation
from swarmlog.events.stores import waits
from swarmlog.events.stores.consumer_tables import ConsumerTables, insertion
from swarmlog.events.stores.group_commit import (
    Batch,
    GroupCommit,
    Request,
    Run,
    StreamHead,
    StreamWrite,
)
from swarmlog.events.stores.projection_schema import (
    on_erasure,
    on_redaction,
    on_tenant_erasure,
)
from swarmlog.events.stores.sql import Row, Sql, as_bytes, as_text, marks, slices
from swarmlog.events.stores.sqlite import file
from swarmlog.events.stores.sqlite.schema import BEFORE_MIGRATION, MARKS_A_FORK
from swarmlog.events.tenants import tenant_of
from swarmlog.events.types import Erased

T = TypeVar("T")

MAX_VALUE_BYTES = 999_000_000
"""SQLite's rows end at 10**9 bytes."""

_ROWS_PER_STATEMENT = 64
_LARGE_COMMIT = 2**20


class _Worker:
    """A thread that does jobs in order, at a fraction of what `run_in_executor` costs for each."""

    def __init__(self, name: str) -> None:
        self._jobs = jobs = SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None]()

        def serve() -> None:
            while job := jobs.get():
                _do(*job)
                del job  # It may hold a large value.

        self._thread = Thread(target=serve, name=name, daemon=True)
        self._thread.start()

    def run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        self._jobs.put((work, done := asyncio.get_running_loop().create_future()))
        return done

    def shutdown(self) -> None:
        self._jobs.put(None)
        self._thread.join()

    def __del__(self) -> None:
        self._jobs.put(None)


def _do(work: Callable[[], Any], done: asyncio.Future[Any]) -> None:
    if done.cancelled():
        return
    try:
        settle, outcome = done.set_result, work()
    except BaseException as error:
        settle, outcome = done.set_exception, error
    with suppress(RuntimeError):  # The caller's loop has closed.
        done.get_loop().call_soon_threadsafe(lambda: done.cancelled() or settle(outcome))


class SqliteLog(ConsumerTables):
    shared = False
    _DATA = "CAST(data AS BLOB)"  # Damage may change a value's type as well as its bytes.
    _START = "start_of_event(events.rowid)"  # SQLite's `substr` loads the whole value.
    _MARKS_A_FORK = MARKS_A_FORK
    _BEFORE_MIGRATION = BEFORE_MIGRATION

    def __init__(self, path: Path, create: bool) -> None:
        self._path = path = path.resolve()
        self.title = str(path)
        self.lost: Future[StoreError] = Future()  # A file's lock is lost only with the process.
        with self._translated("opened"):
            self._file = file.SqliteFile(path, create)
        self._reading, self._writing = _Worker("swarmlog-read"), _Worker("swarmlog-write")
        self._commits = GroupCommit(self._commit)
        self._closed = False

    @classmethod
    async def open(cls, path: Path, create: bool) -> Self:
        log = cls(path, create)
        try:
            if create:
                await log._run(log._writing, "opened", log._file.prepare_to_write)
        except BaseException:
            await log.close()
            raise
        return log

    @property
    def revision(self) -> int:
        return self._file.revision

    async def append(self, *appends: Append) -> None:
        request: Request = []
        size = 0
        for each in appends:
            values = encoded = list(map(encode, each.events))
            if each.blobs or each.snapshot:
                values = [*encoded, *(big.data for big in (*each.blobs, each.snapshot) if big)]
            # The size is checked here, or SQLite would refuse the whole group for it.
            if values and max(map(len, values)) > MAX_VALUE_BYTES:
                raise StoreError(f"A value for {each.stream!r} is over {MAX_VALUE_BYTES:,} bytes.")
            request.append((each, encoded))
            size += sum(map(len, values))
        if size >= _LARGE_COMMIT:
            with self._translated("written"):
                file.check_room(self._path, size)
        await self._commits.submit(request)

    async def erase(
        self,
        record: Erased,
        client: str | None,
        streams: Collection[str],
        redactions: Sequence[Redaction] = (),
        tenant: str | None = None,
    ) -> list[str]:
        def work() -> list[str]:  # This is one job, so that a cancel cannot skip the wipe.
            with self._file.writing() as db:
                erased = delete(db, record, client, streams, redactions, tenant)
            try:
                with self._file.writing() as db:
                    file.wipe(db)
            except sqlite3.Error as error:
                raise StoreError(
                    f"The events are deleted, but their bytes may still be in {self._path}: "
                    f"{error}. Erase again to wipe them."
                ) from error
            return erased

        return await self._run(self._writing, "written", work)

    async def faults(self) -> list[str]:
        found = [text for (text,) in await self._query("PRAGMA integrity_check") if text != "ok"]
        return found + await super().faults()

    async def hold(self, owner: str) -> Lock:
        with self._translated("locked"):
            return self._file.owners.hold(owner)

    async def try_lock(self, name: str) -> Lock | None:
        with self._translated("locked"):
            return self._file.owners.try_lock(name)

    async def is_alive(self, owner: str) -> bool:
        with self._translated("read"):
            return self._file.owners.is_alive(owner)

    async def has_stopped(self, owner: str) -> bool:
        return not await self.is_alive(owner)

    async def close(self) -> None:
        await self._commits.flush()
        if self._closed:
            return
        self._closed = True

        def work() -> None:
            self._reading.shutdown()
            self._file.close()

        with self._translated("closed"):
            await self._writing.run(work)
        self._writing.shutdown()

    async def _query(self, query: str, *values: object, stream: str | None = None) -> list[Row]:
        verb = "read" if stream is None else f"read at {stream!r}"
        return await self._run(
            self._reading, verb, lambda: self._file.reader.execute(query, values).fetchall()
        )

    async def _transact(self, work: Callable[[Sql], T]) -> T:
        def job() -> T:
            with self._file.writing() as db:
                return transact(db, work)

        return await self._run(self._writing, "written", job)

    async def _may_write(self) -> bool:
        return await self._run(self._writing, "read", self._file.is_free_to_write)

    async def _commit(self, group: list[Request]) -> list[Exception | None]:
        def work() -> list[Exception | None]:
            with self._file.writing() as db:
                return write(db, group)

        return await self._run(self._writing, "written", work)

    async def _run(self, thread: _Worker, verb: str, work: Callable[[], T]) -> T:
        if self._closed:
            raise StoreError(f"The store {self._path} cannot be {verb}: it has been closed.")
        try:
            return await thread.run(work)
        except Exception:
            with self._translated(verb):
                raise

    @contextmanager
    def _translated(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
                raise file.not_ours(self._path) from error
            kind = DiskFull if file.is_for_lack_of_room(error) else StoreError
            raise kind(f"The store {self._path} cannot be {verb}: {error}.") from error


def write(db: sqlite3.Connection, group: list[Request]) -> list[Exception | None]:
    with _atomically(db):
        return _write(db, group)


def transact(db: sqlite3.Connection, work: Callable[[Sql], T]) -> T:
    with _atomically(db):
        return work(_sql_of(db))


def _sql_of(db: sqlite3.Connection) -> Sql:
    return lambda query, *values: db.execute(query, values).fetchall()


def delete(
    db: sqlite3.Connection,
    record: Erased,
    client: str | None,
    streams: Collection[str],
    redactions: Sequence[Redaction],
    tenant: str | None = None,
) -> list[str]:
    with _atomically(db):
        erased = _streams_to_erase(db, client, streams, tenant)
        if not erased and tenant is None:
            return []
        if refusal := _write(db, [[(each.check, []) for each in redactions]])[0]:
            raise refusal
        for redaction in redactions:
            _redact(db, redaction)
        # The record comes first, so that its position is above those that are about to be freed.
        query = "SELECT coalesce(max(head), 0) FROM streams WHERE name = ?"
        (head,) = db.execute(query, [as_bytes(ERASURES)]).fetchone()
        record = record.model_copy(update={"streams": len(erased)})
        _write(db, [[(Append(ERASURES, head, [record]), [encode(record)])]])
        for ids in slices(list(erased), PAGE):
            for statement in on_erasure(ids):
                db.execute(statement)
            for table in ("events", "keys", "snapshots", "blob_uses", "deliveries"):
                db.execute(f"DELETE FROM {table} WHERE stream IN ({marks(len(ids))})", ids)
            db.execute(f"DELETE FROM streams WHERE id IN ({marks(len(ids))})", ids)
        if tenant is not None:
            on_tenant_erasure(_sql_of(db), tenant)
        db.execute("DELETE FROM blobs WHERE digest NOT IN (SELECT digest FROM blob_uses)")
        db.execute("DELETE FROM positions WHERE stream NOT IN (SELECT id FROM streams)")
    return list(erased.values())


def _redact(db: sqlite3.Connection, redaction: Redaction) -> None:
    if not redaction.events:
        return
    query = "SELECT id FROM streams WHERE name = ?"
    (id,) = db.execute(query, [as_bytes(redaction.check.stream)]).fetchone()
    db.execute("UPDATE streams SET origin = ? WHERE id = ?", (new_incarnation(), id))
    db.execute("DELETE FROM snapshots WHERE stream = ?", [id])
    for statement in on_redaction(id):
        db.execute(statement)
    query = "UPDATE events SET crc = ?, data = ? WHERE stream = ? AND seq = ?"
    for event in redaction.events:
        data = encode(event)
        db.execute(query, (zlib.crc32(data), data, id, event.seq))


def _streams_to_erase(
    db: sqlite3.Connection, client: str | None, streams: Collection[str], tenant: str | None
) -> dict[int, str]:
    def having(column: str, texts: Collection[str], *more: str | None) -> dict[int, str]:
        query = f"SELECT id, name FROM streams WHERE {column} = ?" + " AND tenant IS ?" * len(more)
        rest = [each and as_bytes(each) for each in more]
        rows = (row for text in texts for row in db.execute(query, [as_bytes(text), *rest]))
        return {id: as_text(name) for id, name in rows}

    erased: dict[int, str] = {}
    found = having("name", streams) | having("tenant", [] if tenant is None else [tenant])
    found |= having("client", [] if client is None else [client], tenant_of(client))
    while new := {id: name for id, name in found.items() if id not in erased}:
        erased |= new
        found = having("parent", new.values())
    return erased


def _atomically(db: sqlite3.Connection) -> sqlite3.Connection:
    """Leaving the connection's `with` commits, or rolls back if the block or the commit fails."""
    db.execute("BEGIN IMMEDIATE")
    return db


def _write(db: sqlite3.Connection, group: list[Request]) -> list[Exception | None]:
    ids, stored = {}, {}
    for names in slices([as_bytes(each.stream) for each, _ in chain(*group)], PAGE):
        query = "SELECT name, id, head, origin, last_commit FROM streams WHERE name IN "
        for name, id, *head_row in db.execute(f"{query}({marks(len(names))})", names):
            stream = as_text(name)
            ids[stream], stored[stream] = id, StreamHead(*head_row)

    def has_key(stream: str, key: str) -> bool:
        query = "SELECT 1 FROM keys WHERE stream = ? AND key = ?"
        return bool(db.execute(query, (ids[stream], as_bytes(key))).fetchone())

    batch = Batch(group, stored, has_key)
    _insert(db, "INSERT OR IGNORE INTO blobs", list(batch.blobs.items()))
    ids |= {name: _create(db, each) for name, each in batch.changes.items() if name not in ids}
    _change(db, {ids[name]: each for name, each in batch.changes.items()})
    if any(run.wanted for run in batch.runs):
        _renumber(db, batch.runs, ids)
    for query, *values in map(insertion, batch.deliveries):
        db.execute(query, values)
    return batch.refusals


def _renumber(db: sqlite3.Connection, runs: list[Run], ids: dict[str, int]) -> None:
    """Replace the positions that the trigger has just given with those that a copy asks for."""
    (last,) = db.execute("SELECT max(position) FROM positions").fetchone()
    last -= sum(run.length for run in runs)
    db.execute("DELETE FROM positions WHERE position > ?", [last])
    rows: list[Row] = []
    for stream, seq, length, wanted in runs:
        first = max(wanted, last + 1)
        rows += [(first + step, ids[stream], seq + step) for step in range(length)]
        last = first + length - 1
    _insert(db, "INSERT INTO positions", rows)


def _create(db: sqlite3.Connection, change: StreamWrite) -> int:
    names = [None if name is None else as_bytes(name) for name in change.ownership]
    created = change.first.events[0].time
    cursor = db.execute(
        "INSERT INTO streams (name, swarm, client, parent, tenant, fork, terminal, origin, "
        "created, updated, head) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?9, 0)",
        (as_bytes(change.first.stream), *names, *change.flags, change.incarnation, created),
    )
    return cursor.lastrowid or 0


def _change(db: sqlite3.Connection, changes: dict[int, StreamWrite]) -> None:
    events: list[Row] = []
    keys: list[Row] = []
    uses: list[Row] = []
    heads: list[Row] = []
    for id, change in changes.items():
        numbered = enumerate(change.events, change.first.expected + 1)
        events += [(id, seq, zlib.crc32(data), data) for seq, data in numbered]
        for key, seq in change.keys.items():
            keys.append((id, as_bytes(key), seq))
        for digest in change.digests:
            uses.append((digest, id))
        progress = change.summary[2:6] if change.summary else (None,) * 4
        heads.append(
            (
                change.head,
                *progress,
                change.updated,
                change.last_commit,
                id,
                *waits.columns(change.summary),
            )
        )
        if change.snapshot:
            db.execute("REPLACE INTO snapshots VALUES (?, ?, ?)", (id, *change.snapshot))
    _insert(db, "INSERT INTO events", events)
    _insert(db, "INSERT INTO keys", keys)
    _insert(db, "INSERT OR IGNORE INTO blob_uses", uses)
    db.executemany(
        "UPDATE streams SET head = ?1, status = coalesce(?2, status), "
        "owner = CASE WHEN ?2 IS NULL THEN owner ELSE ?3 END, "
        "deadline = CASE WHEN ?2 IS NULL THEN deadline ELSE ?4 END, "
        "waiting_since = CASE WHEN ?2 IS NULL THEN waiting_since ELSE ?9 END, "
        "waits = CASE WHEN ?2 IS NULL THEN waits ELSE ?10 END, "
        "tokens = coalesce(?5, tokens), updated = ?6, last_commit = ?7 WHERE id = ?8",
        heads,
    )


def _insert(db: sqlite3.Connection, statement: str, rows: list[Row]) -> None:
    # Python gives up the interpreter lock for each statement, and then has to win it back.
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        some = rows[start : start + _ROWS_PER_STATEMENT]
        values = ",".join([f"({marks(len(some[0]))})"] * len(some))
        db.execute(f"{statement} VALUES {values}", list(chain(*some)))
