"""The log in a PostgreSQL database, for processes on any number of machines."""

import asyncio
import logging
import time
import zlib
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Self, TypeVar

import psycopg

from swarmlog.events.codec import encode
from swarmlog.events.errors import StoreError
from swarmlog.events.feed import FEED_PAGE, FeedItem
from swarmlog.events.log import Append, Lock, Redaction
from swarmlog.events.stores.consumer_tables import ConsumerTables
from swarmlog.events.stores.group_commit import GroupCommit, Request
from swarmlog.events.stores.postgres import connection, owners, positions
from swarmlog.events.stores.postgres.connection import (
    Connection,
    RetryingConnection,
    ServerAddress,
    numbered,
    sql_of,
)
from swarmlog.events.stores.postgres.owners import Holder
from swarmlog.events.stores.postgres.schema import (
    MARKS_A_FORK,
    NAMED_LOCKS,
    open_store,
)
from swarmlog.events.stores.postgres.writer import Writer, size
from swarmlog.events.stores.revisions import HAS_POSITIONS, REVISION
from swarmlog.events.stores.sql import Row, Sql
from swarmlog.events.types import Erased

logger = logging.getLogger("swarmlog")
T = TypeVar("T")

MAX_APPEND_BYTES = 500_000_000
"""`pg_dump` cannot write a larger value."""
_BYTES_STAY = (
    "The erased text stays in the files of %s until their space is used again, and in its WAL "
    "archives, replicas and backups. To remove it from the tables' files, which blocks the store "
    "meanwhile, run in psql: VACUUM (FULL, ANALYZE) swarmlog.streams, swarmlog.events, "
    "swarmlog.keys, swarmlog.blobs, swarmlog.blob_uses, swarmlog.snapshots, swarmlog.deliveries, "
    "swarmlog.usage_kinds, swarmlog.projection_values, swarmlog.forging_sessions, "
    "swarmlog.search_signatures, pg_statistic;"
)
"""`pg_statistic` comes last, since analysing the others leaves their old samples in its file."""


class _NamedLock(RetryingConnection):
    """An advisory lock on a connection of its own, which is released when that closes."""

    def release(self) -> None:
        self.close()


class PostgresLog(ConsumerTables):
    """The log keeps at most three connections: to read, to write, and for its owners' lock."""

    shared = True
    revision = 0
    _INDEXED = "sha256({})"
    _MARKS_A_FORK = MARKS_A_FORK
    _UNNUMBERED = "(SELECT coalesce(sum(count), 0) FROM unnumbered u WHERE u.stream = streams.id)"
    _STREAMS_AT_ONCE = 2000
    _BEFORE_MIGRATION = positions.BEFORE_MIGRATION, positions.LAST_BEFORE_MIGRATION

    def __init__(self, url: str, create: bool, expendable: bool) -> None:
        self._address = ServerAddress(url, writes=create)
        self.title = self._address.title
        self._holder = Holder(self._address, expendable)
        self.lost = self._holder.lost
        self._reader = RetryingConnection(self._address)
        self._writer = Writer(self._address, self._holder)
        self._reading = ThreadPoolExecutor(1, "swarmlog-read")
        self._writing = ThreadPoolExecutor(1, "swarmlog-write")
        self._commits = GroupCommit(self._commit)
        self._numbering: asyncio.TimerHandle | None = None
        self._closed = False

    @classmethod
    async def open(cls, url: str, create: bool, expendable: bool) -> Self:
        log = cls(url, create, expendable)
        # A wrong address is reported at once. Only an actor retries: its address has worked before.
        until = time.monotonic() + connection.PATIENCE * expendable

        def work() -> int:
            with closing(log._reader) as reader:  # Some processes never read.
                return reader.call_with_retry(lambda db: open_store(db, log.title, create), until)

        try:
            log.revision = await log._run(log._reading, "opened", work)
        except BaseException:
            await log.close()
            raise
        return log

    async def append(self, *appends: Append) -> None:
        request = [(each, list(map(encode, each.events))) for each in appends]
        if size(request) > MAX_APPEND_BYTES:
            raise StoreError(
                f"A write to {appends[0].stream!r} is over {MAX_APPEND_BYTES:,} bytes."
            )
        if self.lost.done():
            raise self._holder.give_up()
        await self._commits.submit(request)

    async def erase(
        self,
        record: Erased,
        client: str | None,
        streams: Collection[str],
        redactions: Sequence[Redaction] = (),
        tenant: str | None = None,
    ) -> list[str]:
        erased = await self._write(
            lambda: self._writer.erase(record, client, streams, redactions, tenant)
        )
        if erased:
            logger.warning(_BYTES_STAY, self.title)
        return erased

    async def feed(self, after: int = 0, limit: int = FEED_PAGE) -> list[FeedItem]:
        return await super().feed(after, limit) if await self.last_position() > after else []

    async def last_position(self) -> int:
        if self.revision < HAS_POSITIONS:
            return await super().last_position()
        return int((await self._query("SELECT number_events(true)"))[0][0])

    async def faults(self) -> list[str]:
        found = await super().faults()
        query = "SELECT FROM positions WHERE position > coalesce((TABLE last_position), 0) LIMIT 1"
        if self.revision >= HAS_POSITIONS and await self._query(query):
            found.append("The table last_position is behind, so new events can get no positions.")
        return found

    async def hold(self, owner: str) -> Lock:
        return await self._write(lambda: self._holder.hold(owner), "locked")

    async def try_lock(self, name: str) -> Lock | None:
        lock, key = _NamedLock(self._address), zlib.crc32(name.encode("utf-8", "replace")) >> 1
        query = f"SELECT pg_try_advisory_lock({NAMED_LOCKS}, {key})"
        until = time.monotonic() + connection.PATIENCE

        def work() -> Lock | None:
            if lock.call_with_retry(lambda db: db.rows(query), until)[0][0]:
                return lock
            lock.release()
            return None

        return await self._run(self._reading, "locked", work)

    async def is_alive(self, owner: str) -> bool:
        while (said := await self._ask(lambda db: owners.verdict(db, owner))) == "doubtful":
            await asyncio.sleep(0.05)
        return said == "alive"

    async def has_stopped(self, owner: str) -> bool:
        while (left := await self._ask(lambda db: owners.stops_in(db, owner))) is not None:
            if left <= 0:
                return True
            await asyncio.sleep(min(left, 0.25))
        return False

    async def close(self) -> None:
        await self._commits.flush()
        if self._closed:
            return
        self._closed = True
        self._reader.is_closing = True
        self._number()
        await asyncio.wrap_future(self._writing.submit(self._writer.server.close))
        await asyncio.wrap_future(self._writing.submit(self._holder.close))
        await asyncio.wrap_future(self._reading.submit(self._reader.close))
        self._reading.shutdown()
        self._writing.shutdown()

    async def _query(self, query: str, *values: object, stream: str | None = None) -> list[Row]:
        verb = "read" if stream is None else f"read at {stream!r}"
        return await self._ask(lambda db: db.rows(numbered(query), *values), verb)

    async def _transact(self, work: Callable[[Sql], T]) -> T:
        def job(db: Connection) -> T:
            with db.transaction():
                return work(sql_of(db))

        return await self._write(lambda: self._writer.server.call_with_retry(job))

    async def _may_write(self) -> bool:
        rows = await self._query(
            "SELECT current_setting('transaction_read_only') = 'off' "
            "AND has_table_privilege('events', 'INSERT')"
        )
        return bool(rows[0][0])

    async def _ask(self, work: Callable[[Connection], T], verb: str = "read") -> T:
        until = time.monotonic() + connection.PATIENCE  # Time in the queue counts.
        return await self._run(
            self._reading, verb, lambda: self._reader.call_with_retry(work, until)
        )

    async def _commit(self, group: list[Request]) -> list[Exception | None]:
        return await self._write(lambda: self._writer.write(group))

    async def _write(self, work: Callable[[], T], verb: str = "written") -> T:
        def migrated() -> T:
            if self.revision < REVISION:
                opening = partial(open_store, title=self.title, create=True)
                self.revision = self._writer.server.call_with_retry(opening)
            return work()

        try:
            return await self._run(self._writing, verb, migrated)
        finally:
            if not (self._numbering or self._closed):
                later = asyncio.get_running_loop().call_later
                self._numbering = later(positions.NUMBERING_SECONDS, self._number)

    def _number(self) -> None:
        if self._numbering:
            self._numbering.cancel()
            self._numbering = None
            self._writing.submit(self._writer.number)

    async def _run(self, thread: ThreadPoolExecutor, verb: str, work: Callable[[], T]) -> T:
        if self._closed:
            raise StoreError(f"The store {self.title} cannot be {verb}: it has been closed.")
        try:
            return await asyncio.get_running_loop().run_in_executor(thread, work)
        except psycopg.Error as error:
            # Not chained: a connection's error carries its parameters, the password among them.
            failure = self._address.failure(verb, error)
        raise failure
