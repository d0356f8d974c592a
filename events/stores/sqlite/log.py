"""The log in one SQLite file, for any number of processes on one machine."""

import asyncio
import sqlite3
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any, Self, TypeVar

from swarmlog.events.codec import encode
from swarmlog.events.errors import StoreError
from swarmlog.events.log import Append, Lock, Redaction
from swarmlog.events.stores.group_commit import GroupCommit, Request
from swarmlog.events.stores.sqlite import file
from swarmlog.events.stores.sqlite.schema import MARKS_A_FORK
from swarmlog.events.stores.sqlite.writing import delete, write
from swarmlog.events.stores.tables import Row, Tables
from swarmlog.events.types import Erased

T = TypeVar("T")

MAX_VALUE_BYTES = 999_000_000
"""SQLite's rows end at 10**9 bytes."""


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


class SqliteLog(Tables):
    shared = False
    _DATA = "CAST(data AS BLOB)"  # Damage may change a value's type as well as its bytes.
    _MARKS_A_FORK = MARKS_A_FORK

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
        for each in appends:
            values = encoded = list(map(encode, each.events))
            if each.blobs or each.snapshot:
                values = [*encoded, *(big.data for big in (*each.blobs, each.snapshot) if big)]
            # The size is checked here, or SQLite would refuse the whole group for it.
            if values and max(map(len, values)) > MAX_VALUE_BYTES:
                raise StoreError(f"A value for {each.stream!r} is over {MAX_VALUE_BYTES:,} bytes.")
            request.append((each, encoded))
        await self._commits.submit(request)

    async def erase(
        self,
        record: Erased,
        client: str | None,
        streams: Collection[str],
        redactions: Sequence[Redaction] = (),
    ) -> list[str]:
        def work() -> list[str]:  # This is one job, so that a cancel cannot skip the wipe.
            with self._file.writing() as db:
                erased = delete(db, record, client, streams, redactions)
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
            raise StoreError(f"The store {self._path} cannot be {verb}: {error}.") from error
