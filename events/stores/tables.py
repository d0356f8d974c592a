"""The queries that read a log's tables, which are alike in SQLite and PostgreSQL."""

import asyncio
import hashlib
import zlib
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import ClassVar, NamedTuple, TypeVar, cast

from swarmlog.events import types as ev
from swarmlog.events.codec import TYPES, decode, pack, unpack
from swarmlog.events.errors import Outage, StoreError
from swarmlog.events.feed import FEED_PAGE, Damage, FeedItem, FeedPage, is_reply, item_id
from swarmlog.events.log import (
    ERASURES,
    PAGE,
    PAGE_BYTES,
    Entry,
    Gone,
    Page,
    Rewound,
    SessionHead,
    SessionInfo,
    Snapshot,
    Summary,
    WaitingSession,
    session_of,
    split_stream_name,
)
from swarmlog.events.stores import waits
from swarmlog.events.stores.revisions import (
    HAS_POSITIONS,
    HAS_TENANTS,
    HAS_WAITS,
    REVISION,
)
from swarmlog.events.stores.sql import Row, Sql, as_bytes, as_text, marks, slices
from swarmlog.events.tenants import (
    EVERY_TENANT,
    beside,
    qualified,
    split_tenant,
    tenant_of,
    tenant_of_stream,
    unqualified,
)
from swarmlog.events.types import Event
from swarmlog.events.types.base import answer_key
from swarmlog.events.values import Digest

T = TypeVar("T")
START_BYTES = 40
"""So many of an event's first bytes tell its type."""
_WAITING_PAGE = 200
_PAGE_TRIES = 10
_QUIET_STREAMS, _QUIET_EVENTS = 10_000, 200_000
"""For a larger tenant, it is too slow to look through all of its events for each page."""
POLL_SECONDS = 0.04
"""How often an idle follower asks for the last position."""

_LARGEST = 2**63 - 1
_IS_TENANTS = "coalesce(tenant, NULL) = ?"
"""This test keeps the planner on the small index of owners or of waits, and off the tenant's."""
_TOKENS = "sum(CAST(tokens AS DOUBLE PRECISION))"
_UNWANTED = object()
"""Stands for the data of an event whose type was not asked for."""


class _Choice(NamedTuple):
    """Which of a query's events make a page."""

    limit: int
    room: int | None
    """The bytes at which the page ends."""
    unwanted: tuple[bytes, ...]


class Tables(ABC):
    """The part of `Log` that only reads. Names are bytes, since an id may be any text at all."""

    title: str
    _DATA: ClassVar[str] = "data"
    """The expression that selects the `data` column."""
    _START: ClassVar[str] = f"substr(data, 1, {START_BYTES})"
    """An expression for the start of an event's data, which does not load the rest."""
    _INDEXED: ClassVar[str] = "{}"
    """The expression under which a name is indexed, with `{}` for the name."""
    _MARKS_A_FORK: ClassVar[str]
    """What `marks_a_fork` gives in the store's dialect."""
    _BEFORE_MIGRATION: ClassVar[tuple[str, str]]
    """Queries for a page of the positions that the migration will give, and for the last one."""
    _UNNUMBERED: ClassVar[str] = "0"
    """An expression for how many events of the stream `id` are still to get their positions."""
    _STREAMS_AT_ONCE: ClassVar[int] = _LARGEST // 2
    """How many streams' positions one query checks."""

    @property
    @abstractmethod
    def revision(self) -> int:
        """The tables' revision, which is below `REVISION` only while nothing has been written."""

    @property
    def is_outdated(self) -> bool:
        return self.revision < REVISION

    @abstractmethod
    async def _query(self, query: str, *values: object, stream: str | None = None) -> list[Row]:
        """Each `?` stands for the next value. `stream` is for error messages."""

    @abstractmethod
    async def _transact(self, work: Callable[[Sql], T]) -> T:
        """Do the work in one transaction. If an answer is lost, it may be done a second time."""

    @abstractmethod
    async def _may_write(self) -> bool:
        """Whether a command that only reads may store a checkpoint now, and disturb nobody."""

    async def read(
        self,
        stream: str,
        after: int = 0,
        limit: int = PAGE,
        incarnation: int | None = None,
        last_commit: int = 0,
        *,
        by_bytes: bool = False,
        types: Collection[str] | None = None,
    ) -> Page:
        after = min(max(after, 0), _LARGEST)
        unwanted = () if types is None else _starts_of_others(frozenset(types))
        # The head comes too, since a stream that has lost its end would look whole without it.
        rows, is_cut = await self._page(
            f"head, {self._column('last_commit')}, seq",
            "streams "
            "LEFT JOIN events ON stream = id AND seq > ? AND seq <= ? "
            f"WHERE {self._among('name')} AND origin = coalesce(?, origin) ORDER BY seq",
            (after, min(after + limit, _LARGEST), as_bytes(stream), incarnation),
            _Choice(limit, PAGE_BYTES if by_bytes else None, unwanted),
            stream,
        )
        if incarnation is not None and not rows:
            raise Gone(stream)
        head, found, *_ = rows[0] if rows else (0, 0)
        if last_commit > 0 and head > after:
            last = await self.read(stream, after - 1, 1, incarnation)
            found = last[0].commit if last else 0
        if last_commit and (head < after or 0 < last_commit != found):
            raise Rewound(stream)
        end = min(head, after + (len(rows) if is_cut else limit))
        events = Page((), end if end < head else None)
        for seq, row in zip(range(after + 1, end + 1), chain(rows, [(None,) * 3]), strict=False):
            if row[2] != seq:
                raise StoreError(f"Event {seq} of {stream!r} is missing from {self.title}.")
            if row[4] is not _UNWANTED:
                events.append(self._event(stream, *row[2:]))
        return events

    async def _page(
        self, columns: str, source: str, values: Row, choice: _Choice, stream: str | None = None
    ) -> tuple[list[Row], bool]:
        """Rows of `columns`, which end with `seq`, and then each event's checksum and data.

        Small events come with the first query, and a second gets the large ones that are wanted
        and fit. It also gives whether rows were left off for their size.
        """
        limit, room, unwanted = choice
        if room is None and not unwanted:
            query = f"SELECT {columns}, crc, {self._DATA} FROM {source}"
            return await self._query(query, *values, stream=stream), False
        small = 2 * PAGE_BYTES // max(limit, 1)
        query = (
            f"SELECT events.stream, length(data), {columns}, crc, "
            f"CASE WHEN length(data) <= {small} THEN {self._DATA} "
            f"ELSE {self._START if unwanted else 'NULL'} END FROM {source}"
        )
        for _ in range(_PAGE_TRIES):
            found = await self._query(query, *values, stream=stream)
            rows: list[Row] = []
            large: dict[Row, int] = {}
            total = 0
            for row in found:
                size, data = row[1] or 0, row[-1]
                is_other = unwanted and data and data.startswith(unwanted, 1)
                if is_other and (size > small or zlib.crc32(data) == row[-2]):
                    rows.append((*row[2:-1], _UNWANTED))
                    continue
                if size > small:
                    large[row[0], row[-3], row[-2]] = len(rows)
                rows.append(row[2:])
                if room is not None and (total := total + size) >= room:
                    break
            whole = await self._data_of(large, stream) if large else {}
            if whole.keys() == large.keys():  # Otherwise an erasure has come in between.
                for key, at in large.items():
                    rows[at] = (*rows[at][:-1], whole[key])
                return rows, len(rows) < len(found)
        raise StoreError(f"The index of events is damaged in {self.title}.")

    async def _data_of(self, events: Collection[Row], stream: str | None) -> dict[Row, bytes]:
        """The data of events, each of which is given by its stream's id, `seq` and checksum."""
        places = ",".join(f"({id:d},{seq:d})" for id, seq, _ in events)
        rows = await self._query(
            f"SELECT stream, seq, crc, {self._DATA} FROM (VALUES {places}) wanted "
            "CROSS JOIN events WHERE stream = column1 AND seq = column2",
            stream=stream,
        )
        return {row[:3]: row[3] for row in rows}

    async def feed(self, after: int = 0, limit: int = FEED_PAGE) -> list[FeedItem]:
        page = await self.scan(after, limit)
        page.check()
        return page.items

    async def scan(
        self,
        after: int,
        limit: int = FEED_PAGE,
        *,
        types: Collection[str] | None = None,
        stream: str | None = None,
        client: str | None = None,
        tenant: str | None = None,
    ) -> FeedPage:
        page, names = "SELECT * FROM positions WHERE", list[bytes]()
        if stream is not None:
            whose, names = self._whose(client) if client is not None else ("1 = 0", [])
            tests, names = f"{self._among('name')} OR ({whose})", [as_bytes(stream), *names]
            page += f" stream IN (SELECT id FROM streams WHERE {tests}) AND"
        elif tenant is not None and self.revision >= HAS_POSITIONS:
            whose, names = self._whose(None, tenant)
            tests = f"({whose}) OR {self._among('name')}"
            if await self._is_quiet(tenant, after):
                page += f" stream IN (SELECT id FROM streams WHERE {tests}) AND"
            else:
                page += f" (SELECT {tests} FROM streams WHERE id = stream) AND"
            names.append(as_bytes(ERASURES))
        page += " position > ? ORDER BY position LIMIT ?"
        fork = "fork" if self.revision > 1 else "NULL"
        unwanted = () if types is None else _starts_of_others(frozenset(types))
        rows, is_cut = await self._page(
            f"position, name, swarm, client, parent, {fork}, page.seq",
            f"({page if self.revision >= HAS_POSITIONS else self._BEFORE_MIGRATION[0]}) page "
            "LEFT JOIN streams ON id = page.stream LEFT JOIN events "
            "ON events.stream = page.stream AND events.seq = page.seq ORDER BY position",
            (*names, min(max(after, 0), _LARGEST // 2), limit),
            _Choice(limit, PAGE_BYTES, unwanted),
        )
        # Format 1 finds a fork by going through its events, so each stream is asked about once.
        unknown = {as_text(row[1]) for row in rows if row[1] is not None and row[5] is None}
        query = f"SELECT name, {self._column('fork')} FROM streams WHERE"
        old_forks = await self._numbers(query, "name", unknown)
        items: list[FeedItem] = []
        damage: list[Damage] = []
        latest: dict[str, Event | None] = {}
        forked: dict[str, Event | None] = {}
        for position, name, swarm, client, parent, is_fork, *stored in rows:
            if name is None:
                lost = StoreError(f"The stream of position {position} is lost from {self.title}.")
                damage.append(Damage(position, stored[0], lost))
                continue
            stream, (seq, crc, data) = as_text(name), stored
            if data is _UNWANTED:
                latest[stream] = None
                continue
            session, its_tenant = session_of(stream), tenant_of_stream(stream)
            client = None if client is None else as_text(client)
            if swarm is not None:
                swarm = as_text(swarm)
            elif session is None and ":" in split_tenant(stream)[1]:
                swarm = split_stream_name(stream)[0]
            is_fork = old_forks.get(stream, is_fork)
            try:
                event = self._event(stream, seq, crc, data)
                if is_fork and stream not in forked:
                    forked[stream] = await self._forked(stream)
            except Outage:
                raise
            except StoreError as error:
                who = session, qualified(client, its_tenant)
                damage.append(Damage(position, seq, error, stream, *who, swarm))
                latest[stream] = None
                continue
            copier = end if (end := forked.get(stream)) and event.seq < end.seq else None
            replies = not (is_fork or parent) and is_reply(event, latest.get(stream))
            if replies and stream not in latest and event.seq > 1:
                replies = is_reply(event, await self._if_readable(stream, event.seq - 1))
            latest[stream] = event
            item = FeedItem(
                id=item_id(stream, event, copier),
                position=position,
                session=unqualified(session),
                client=event.client if isinstance(event, ev.Ban | ev.Unban) else client,
                event=cast(ev.AnyEvent, event),
                stream=stream,
                swarm=swarm,
                parent=str(session_of(as_text(parent))) if parent else None,
                fork=bool(is_fork),
                copied=copier is not None,
                is_reply=replies,
                tenant=its_tenant,
            )
            items.append(item)
        end, *_, crc, _ = rows[-1] if rows else (after, None, None)
        return FeedPage(items, damage, end, is_cut or len(rows) == limit, crc)

    async def _is_quiet(self, tenant: str, after: int) -> bool:
        """Whether to find all of the tenant's events costs less than to pass the store's."""
        if (behind := await self.last_position() - after) <= FEED_PAGE:
            return False
        whose, names = self._whose(None, tenant)
        ((streams, events),) = await self._query(
            f"SELECT count(*), sum(head) FROM (SELECT head FROM streams WHERE {whose} LIMIT ?) own",
            *(*names, _QUIET_STREAMS),
        )
        return bool(streams < _QUIET_STREAMS and (events or 0) < min(behind, _QUIET_EVENTS))

    async def last_position(self) -> int:
        query = "SELECT coalesce(max(position), 0) FROM positions"
        query = query if self.revision >= HAS_POSITIONS else self._BEFORE_MIGRATION[1]
        return int((await self._query(query))[0][0])

    async def wait_for_position(self, after: int) -> int:
        if self.revision < HAS_POSITIONS:
            raise StoreError(
                f"The store {self.title} is of an older format, whose feed can be read but not "
                "followed. Stop the older runtimes, and run `agents migrate`."
            )
        while (last := await self.last_position()) <= after:
            await asyncio.sleep(POLL_SECONDS)
        return last

    async def _if_readable(self, stream: str, seq: int) -> Event | None:
        query = f"SELECT seq, crc, {self._DATA} FROM events WHERE {self._of_stream} AND seq = ?"
        for row in await self._query(query, as_bytes(stream), seq, stream=stream):
            with suppress(StoreError):  # The page that holds the damage reports it.
                return self._event(stream, *row)
        return None

    async def _forked(self, stream: str) -> Event | None:
        """The event that ends a fork's copies. Those of a fork's fork hold an earlier one."""
        rows = await self._query(
            f"SELECT seq, crc, {self._DATA} FROM events WHERE {self._of_stream} "
            f"AND {self._MARKS_A_FORK} ORDER BY seq DESC LIMIT 1",
            as_bytes(stream),
            stream=stream,
        )
        mark = self._event(stream, *rows[0]) if rows else None
        return mark if isinstance(mark, ev.Forked) else None

    async def heads(self, streams: Collection[str]) -> dict[str, int]:
        return await self._numbers("SELECT name, head FROM streams WHERE", "name", streams)

    async def incarnations(self, streams: Collection[str]) -> dict[str, int]:
        return await self._numbers("SELECT name, origin FROM streams WHERE", "name", streams)

    async def streams(self, prefix: str = "") -> list[str]:
        query = "SELECT name FROM streams WHERE name >= ? AND name < ? ORDER BY id"
        rows = await self._query(query, as_bytes(prefix), as_bytes(prefix) + b"\xff")
        return [as_text(name) for (name,) in rows]

    async def aggregates(self, kind: str, tenant: str | None = None) -> list[str]:
        whose, values = self._whose(None, tenant)
        query = f"SELECT name FROM streams WHERE swarm IS NULL AND {whose} ORDER BY id"
        names = (as_text(name) for (name,) in await self._query(query, *values))
        return [each for each in names if split_tenant(each)[1].startswith(f"{kind}/")]

    async def stream_pages(self) -> AsyncIterator[list[str]]:
        query, after = f"SELECT id, name FROM streams WHERE id > ? ORDER BY id LIMIT {PAGE}", 0
        while rows := await self._query(query, after):
            yield [as_text(name) for _, name in rows]
            after = rows[-1][0]

    async def find(self, stream: str, key: str) -> Event | None:
        rows = await self._query(
            f"SELECT seq, crc, {self._DATA} FROM keys LEFT JOIN events USING (stream, seq) "
            f"WHERE {self._of_stream} AND {self._among('key')}",
            *(as_bytes(stream), as_bytes(key)),
            stream=stream,
        )
        return self._event(stream, *rows[0]) if rows else None

    async def find_all(self, prefix: str, stream: str | None = None) -> list[tuple[str, Event]]:
        # SQLite joins in this order, and so seeks each stream's keys instead of reading them all.
        test, names = ("", []) if stream is None else (f"AND {self._among('name')}", [stream])
        rows = await self._query(
            f"SELECT name, events.seq, crc, {self._DATA} "
            "FROM streams CROSS JOIN keys CROSS JOIN events "
            "WHERE keys.stream = id AND events.stream = id AND events.seq = keys.seq "
            f"AND key >= ? AND key < ? {test} ORDER BY id, events.seq",
            *(as_bytes(prefix), as_bytes(prefix) + b"\xff", *map(as_bytes, names)),
            stream=stream,
        )
        return [(as_text(name), self._event(as_text(name), *rest)) for name, *rest in rows]

    async def blob(self, digest: Digest) -> bytes:
        rows = await self._query(f"SELECT {self._DATA} FROM blobs WHERE digest = ?", digest)
        if not rows or hashlib.sha256(rows[0][0]).hexdigest() != digest:
            raise StoreError(f"Blob {digest} is missing or damaged in {self.title}.")
        return bytes(rows[0][0])

    async def snapshot(self, stream: str) -> Snapshot | None:
        query = f"SELECT seq, {self._DATA} FROM snapshots WHERE {self._of_stream}"
        rows = await self._query(query, as_bytes(stream), stream=stream)
        return Snapshot(*rows[0]) if rows else None

    async def sessions(
        self,
        *,
        swarm: str | None = None,
        tenant: str | None = None,
        client: str | None = None,
        status: str | None = None,
        since: float | None = None,
        owner: str | None = None,
        due: float | None = None,
        fork: bool | None = None,
        terminal: bool | None = None,
        limit: int | None = None,
    ) -> list[SessionInfo]:
        filters = {
            "swarm = ?": None if swarm is None else as_bytes(swarm),
            "status = ?": status,
            "updated >= ?": since,
            "owner = ?": owner,
            "deadline <= ?": due,
            f"{self._column('fork')} = ?": fork,
            f"{self._column('terminal')} = ?": terminal,
        }
        given = {test: value for test, value in filters.items() if value is not None}
        # The sum keeps the planner off the index of changes, where another index finds fewer rows.
        is_narrow = limit is None or (tenant, client, owner, due) != (None,) * 4
        whose, names = self._whose(client, tenant)
        rows = await self._query(
            "SELECT name, swarm, client, status, head, created, updated FROM streams "
            f"WHERE {' AND '.join(['swarm IS NOT NULL', whose, *given])} "
            f"ORDER BY updated{' + 0' * is_narrow} DESC, id DESC LIMIT ?",
            *names,
            *given.values(),
            _LARGEST if limit is None else min(max(limit, 0), _LARGEST),
        )
        return [_session_info(row) for row in rows]

    async def session_heads(self, swarm: str | None) -> list[SessionHead]:
        rows = await self._query(
            "SELECT name, swarm, client, parent, origin, head, updated, status, owner, deadline, "
            f"{self._wait_columns[0]} FROM streams WHERE swarm = coalesce(?, swarm) ORDER BY id",
            None if swarm is None else as_bytes(swarm),
        )
        heads = []
        for *names, incarnation, head, updated, status, owner, due, waiting_since in rows:
            stream, its_swarm, client, parent = (as_text(each or b"") for each in names)
            id, is_waiting = session_of(stream) or "", waiting_since is not None
            client = beside(id, client)
            summary = Summary(its_swarm, client, status, owner, due, parent=session_of(parent))
            heads.append(SessionHead(id, incarnation, head, updated, summary, is_waiting))
        return heads

    async def waiting(
        self,
        swarm: str | None,
        client: str | None,
        kind: str | None,
        since: float,
        tenant: str | None = None,
    ) -> AsyncGenerator[WaitingSession, None]:
        first, listed = self._wait_columns
        unlisted = f"{listed} = '{waits.UNLISTED}'"
        filters = {
            "swarm = ?": None if swarm is None else as_bytes(swarm),
            f"({listed} LIKE ? OR {unlisted})": kind and f'%"{kind}"%',
        }
        given = {test: value for test, value in filters.items() if value is not None}
        # A session whose first wait is earlier may have a second one.
        whose, names = self._whose(client, tenant)
        if client is None and names:
            whose = _IS_TENANTS
        tests = [whose, *given, f"({first} >= ? OR {listed} LIKE ? OR {unlisted})"]
        query = (
            f"SELECT {first}, id, name, {listed} FROM streams WHERE {first} IS NOT NULL "
            f"AND ({first}, id) > (?, ?) AND {' AND '.join(tests)} "
            f"ORDER BY {first}, id LIMIT {_WAITING_PAGE}"
        )
        last: Row = -1.0, 0
        values = *names, *given.values(), float(since), "%], [%"
        while rows := await self._query(query, *last, *values):
            for began, _, name, text in rows:
                yield WaitingSession(session_of(as_text(name)) or "", began, waits.entries(text))
            if len(rows) < _WAITING_PAGE:
                return
            last = rows[-1][:2]

    async def session_of_call(self, call_id: str, client: str | None = None) -> str | None:
        if not (call_id.isascii() and call_id.isalnum()):  # It would be read as a pattern.
            return None
        first, listed = self._wait_columns
        test, whose = self._whose(client)
        select = f"SELECT name FROM streams WHERE {test} AND "
        is_open = f"{select}{first} IS NOT NULL AND {listed} LIKE ?"
        has_ended = (
            f"{select}EXISTS (SELECT 1 FROM keys WHERE stream = id AND {self._among('key')}) "
            "ORDER BY id LIMIT 1"
        )
        rows = await self._query(is_open, *whose, f'%"{call_id}"%') or await self._query(
            has_ended, *whose, as_bytes(answer_key(call_id))
        )
        return session_of(as_text(rows[0][0])) if rows else None

    async def tokens(self, swarm: str, client: str) -> int:
        whose, names = self._whose(client)
        query = f"SELECT {_TOKENS} FROM streams WHERE {whose} AND swarm = ?"
        return int((await self._query(query, *names, as_bytes(swarm)))[0][0] or 0)

    async def tenant_tokens(self, swarm: str, tenant: str) -> tuple[int, int]:
        whose, names = self._whose(None, tenant)
        rows = await self._query(  # It is one query, since an erasure moves tokens between the two.
            f"SELECT NULL, {_TOKENS}, count(*) FROM streams WHERE {whose} AND swarm = ? UNION ALL "
            "SELECT data, sum(input_tokens + output_tokens), count(*) FROM usage_kinds "
            f"JOIN usage_totals ON kind = id AND erased = 1 WHERE {whose} GROUP BY data",
            *(*names, as_bytes(swarm), *names),
        )
        ours = [tokens or 0 for kind, tokens, _ in rows if not kind or unpack(kind)[0] == swarm]
        return int(sum(ours)), sum(count for *_, count in rows)

    async def running(self, swarm: str, tenant: str) -> set[str]:
        query = (
            "SELECT name FROM streams WHERE owner > '' AND parent IS NULL "
            f"AND swarm = ? AND {_IS_TENANTS}"
        )
        rows = await self._query(query, as_bytes(swarm), as_bytes(tenant))
        return {session_of(as_text(name)) or "" for (name,) in rows}

    async def owners(self) -> list[str]:
        rows = await self._query("SELECT DISTINCT owner FROM streams WHERE owner IS NOT NULL")
        return [owner for (owner,) in rows]

    async def entry(self, stream: str) -> Entry | None:
        rows = await self._query(
            "SELECT origin, head, (SELECT coalesce(max(seq), 0) FROM events WHERE stream = id), "
            "(SELECT count(*) FROM keys WHERE stream = id), swarm, client, parent, "
            f"status, owner, deadline, tokens, {self._column('fork')}, {self._column('terminal')}, "
            f"{self._wait_columns[1]} "
            f"FROM streams WHERE {self._among('name')}",
            as_bytes(stream),
            stream=stream,
        )
        if not rows:
            return None
        *row, listed = rows[0]
        incarnation, head, last, keys, *names, status, owner, due, tokens, fork, terminal = row
        swarm, client, parent = (as_text(each or b"") for each in names)
        fixed = session_of(parent), bool(fork), bool(terminal)
        client = qualified(client, tenant_of_stream(stream))
        summary = Summary(swarm, client, status, owner, due, tokens, *fixed, waits.entries(listed))
        return Entry(incarnation, head, last, None if names[0] is None else summary, keys)

    async def is_fork(self, stream: str) -> bool:
        query = f"SELECT {self._column('fork')} FROM streams WHERE {self._among('name')}"
        return any(fork for (fork,) in await self._query(query, as_bytes(stream), stream=stream))

    async def client_of(self, stream: str) -> str | None:
        query = f"SELECT client FROM streams WHERE {self._among('name')} AND client IS NOT NULL"
        rows = await self._query(query, as_bytes(stream), stream=stream)
        return qualified(as_text(rows[0][0]), tenant_of_stream(stream)) if rows else None

    async def keyed(self, stream: str, keys: Collection[str]) -> dict[str, int]:
        query = f"SELECT key, seq FROM keys WHERE {self._of_stream} AND"
        return await self._numbers(query, "key", keys, as_bytes(stream))

    async def held(self, stream: str, digests: Collection[Digest]) -> set[Digest]:
        held: set[Digest] = set()
        for some in slices(list(digests), PAGE):
            query = f"SELECT digest FROM blob_uses WHERE {self._of_stream} AND digest IN "
            held.update(*await self._query(f"{query}({marks(len(some))})", as_bytes(stream), *some))
        return held

    async def faults(self) -> list[str]:
        strays = await self._query(
            "SELECT count(*) FROM events "
            "WHERE NOT EXISTS (SELECT 1 FROM streams WHERE id = stream) GROUP BY stream"
        )
        found = [f"{count:,} events belong to a stream that is lost." for (count,) in strays]
        return found + (await self._position_faults() if self.revision >= HAS_POSITIONS else [])

    async def _position_faults(self) -> list[str]:
        """A stream that has lost events or its own row is reported as that, and not here."""
        lost = await self._query(
            "SELECT count(*) FROM positions p "
            "WHERE NOT EXISTS (SELECT 1 FROM streams WHERE id = p.stream) "
            "AND NOT EXISTS (SELECT 1 FROM events WHERE stream = p.stream)"
        )
        found = [f"{count:,} positions belong to no event." for (count,) in lost if count]
        ((last,),) = await self._query("SELECT coalesce(max(id), 0) FROM streams")
        for first in range(1, last + 1, self._STREAMS_AT_ONCE):
            some = f"BETWEEN {first} AND {first + self._STREAMS_AT_ONCE - 1}"
            rows = await self._query(
                "SELECT name FROM streams LEFT JOIN ("
                "  SELECT stream, count(*) AS numbered, max(abs(seq - place)) AS astray FROM ("
                "    SELECT stream, seq, row_number() OVER (PARTITION BY stream ORDER BY position)"
                f"   AS place FROM positions WHERE stream {some}"
                f" ) placed GROUP BY stream) counted ON counted.stream = id WHERE id {some} "
                f"AND (astray > 0 OR coalesce(numbered, 0) + {self._UNNUMBERED} <> head) "
                "AND head = (SELECT max(seq) FROM events WHERE events.stream = streams.id)"
            )
            found += [
                f"The positions of {as_text(name)!r} are missing, repeated or out of order."
                for (name,) in rows
            ]
        return found

    @property
    def _of_stream(self) -> str:
        return f"stream = (SELECT id FROM streams WHERE {self._among('name')})"

    @property
    def _wait_columns(self) -> tuple[str, str]:
        return ("waiting_since", "waits") if self.revision >= HAS_WAITS else waits.BEFORE_MIGRATION

    def _column(self, name: str) -> str:
        """A column that format 2 added to `streams` or, in format 1, an expression for it."""
        if self.revision > 1:
            return name
        is_fork = f"EXISTS (SELECT 1 FROM events WHERE stream = id AND {self._MARKS_A_FORK})"
        return {"fork": is_fork, "terminal": "false", "last_commit": "0"}[name]

    def _whose(self, client: str | None, tenant: str | None = None) -> tuple[str, list[bytes]]:
        """A test that a stream is the client's or the tenant's, and its values. None takes any."""
        tests, values = ["1 = 1"], []
        if client is not None:
            tests, values = [self._among("client")], [as_bytes(client)]
            tenant = tenant or tenant_of(client)
        if self.revision < HAS_TENANTS:
            tests += ["1 = 0"] * bool(tenant)
        elif tenant:
            tests.append(f"tenant IS NOT NULL AND {self._among('tenant')}")
            values.append(as_bytes(tenant))
        elif client is not None and tenant != EVERY_TENANT:
            tests.append("tenant IS NULL")
        return " AND ".join(tests), values

    def _among(self, column: str, count: int = 1) -> str:
        """A test that the column holds one of the next `count` values."""
        values = ",".join([self._INDEXED.format("?")] * count)
        return f"{self._INDEXED.format(column)} IN ({values})"

    def _event(self, stream: str, seq: int, crc: int, data: bytes | None) -> Event:
        if data is None or zlib.crc32(data) != crc:
            raise StoreError(f"Event {seq} of {stream!r} is damaged in {self.title}.")
        return decode(data, stream, seq)

    async def _numbers(
        self, query: str, column: str, names: Collection[str], *first: object
    ) -> dict[str, int]:
        """Run a query for names and numbers, adding the test that `column` is one of `names`."""
        found = {}
        for some in slices([as_bytes(name) for name in names], PAGE):
            rows = await self._query(f"{query} {self._among(column, len(some))}", *first, *some)
            found.update({as_text(name): number for name, number in rows})
        return found


def _session_info(row: Row) -> SessionInfo:
    name, swarm, client, status, seq, created, updated = row
    id = session_of(as_text(name)) or ""
    who = as_text(swarm), beside(id, as_text(client))
    return SessionInfo(id, *who, status, seq, created, updated, tenant_of(id))


@lru_cache(64)
def _starts_of_others(types: frozenset[str]) -> tuple[bytes, ...]:
    """How the events of the other types begin, after their first byte. `is_reply` needs one."""
    others = TYPES.keys() - types - {ev.CommandAccepted(key="").type}
    return tuple(pack("type") + pack(name) for name in others)
