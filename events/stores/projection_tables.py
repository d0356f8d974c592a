"""The reads and writes of stored projections, whose SQL is alike in SQLite and PostgreSQL.

Their rows are derived from events, except the usage of erased sessions. A write moves a checkpoint
and its rows in one transaction. It names the epoch in which its events were read, and each erasure
or redaction begins a new epoch, so nothing that was read before one is stored after it.
"""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from operator import add
from typing import Any, NamedTuple

from swarmlog.events.codec import pack, unpack
from swarmlog.events.consumers import Checkpoint, new_delivery_id
from swarmlog.events.feed import FeedPage
from swarmlog.events.log import Log, session_of, session_stream
from swarmlog.events.stores.consumer_tables import REGISTER, REPORTS, move_checkpoint
from swarmlog.events.stores.projection_schema import (
    ADD_TO_TOTALS,
    COUNTS,
    SUMS,
)
from swarmlog.events.stores.revisions import REVISION
from swarmlog.events.stores.sql import Row, Sql, as_bytes, as_text, slices
from swarmlog.events.stores.tables import Tables
from swarmlog.events.tenants import qualified

QUARTER = 900
"""Usage is summed by quarters of an hour, since the day of every time zone begins at one."""
USAGE = "usage"
"""The checkpoint of the usage tables."""
_ROWS_PER_STATEMENT = 100
_MOST_TOKENS = 2**40
"""A provider may report any number, and sums must fit 64 bits."""

_POSITION = "SELECT coalesce(max(position), 0) FROM checkpoints WHERE consumer = ?"
_COUNTS = ", ".join(COUNTS)


class ProjectionCheckpoint(NamedTuple):
    position: int
    epoch: int | None
    """None if the store's format has no tables for projections."""


class Insert(NamedTuple):
    table: str
    values: str
    """The expressions of one row, with a `?` for each of its values."""
    rows: Sequence[Row]
    conflict: str = ""


class CallKind(NamedTuple):
    """What many model calls have in common. It names no client and no session."""

    swarm: str
    agent: str
    model: str
    purpose: str
    tier: int
    version: str = ""
    tenant: str | None = None


class UsageSum(NamedTuple):
    """One or more model calls. What they differ in, or what has been erased, is None."""

    session: str | None
    client: str | None
    time: float
    kind: CallKind
    counts: Sequence[int]
    """The number of calls, and then each of `COUNTS`."""


class TextSignature(NamedTuple):
    """Which runs of characters may be in the texts of a session's events, both ends included."""

    session: str
    first: int
    last: int
    data: bytes


class ProjectionTables:
    def __init__(self, log: Log) -> None:
        assert isinstance(log, Tables)
        self._query, self._transact, self._among = log._query, log._transact, log._among
        self._whose = log._whose
        self._id = f"(SELECT id FROM streams WHERE {self._among('name')})"
        self.exist = log.revision == REVISION
        """Whether the store has the tables. One of an older format is read without them."""
        self._is_shared, self.may_write = log.shared, log._may_write

    async def checkpoint(self, report: str) -> ProjectionCheckpoint:
        if not self.exist:
            return ProjectionCheckpoint(0, None)
        query = f"SELECT ({_POSITION}), epoch FROM projection_epoch"
        return ProjectionCheckpoint(*(await self._query(query, as_bytes(REPORTS + report)))[0])

    async def advance(
        self, report: str, seen: ProjectionCheckpoint, page: FeedPage, inserts: Sequence[Insert]
    ) -> bool:
        """Store all of it or, if the checkpoint is no longer the one that was seen, none.

        An event that cannot be read becomes a delivery, so it stays due and holds up no other.
        """
        checkpoint = Checkpoint(REPORTS + report, seen.position)
        unread = {each.position: new_delivery_id() for each in page.damage}

        def work(sql: Sql) -> bool:
            if not _is_current(sql, seen, page):
                return False
            sql(REGISTER, as_bytes(checkpoint.consumer), 0, None)
            if has_moved := move_checkpoint(sql, checkpoint, page.end, unread):
                _insert(sql, *inserts)
            return has_moved

        return await self._transact(work)

    async def unread(self, report: str, last: int) -> list[int]:
        """The positions up to `last` that the report has passed without reading their events."""
        query = "SELECT position FROM deliveries WHERE consumer = ? AND position <= ? ORDER BY 1"
        rows = await self._query(query, as_bytes(REPORTS + report), last) if last else []
        return [position for (position,) in rows]

    async def index_positions(self) -> None:
        """Let `Log.scan` find a session's, a client's or a tenant's events, and pass no others.

        PostgreSQL's erasure needs that index anyway. On SQLite it would slow every turn a little,
        so only a store whose users have such projections, or read a tenant's feed, gets it.
        """
        exists = "SELECT 1 FROM sqlite_master WHERE name = 'positions_by_stream'"
        if not (self._is_shared or await self._query(exists)):  # A write waits for all others.
            query = "CREATE INDEX IF NOT EXISTS positions_by_stream ON positions (stream)"
            await self._transact(lambda sql: sql(query))

    async def value(self, key: bytes) -> tuple[ProjectionCheckpoint, bytes | None]:
        """A value of a user's projection. Each has a checkpoint of its own, in its row."""
        ((position, epoch, data),) = await self._query(
            "SELECT coalesce(position, 0), epoch, data FROM projection_epoch "
            "LEFT JOIN projection_values ON key = ?",
            key,
        )
        return ProjectionCheckpoint(position, epoch), data

    async def set_value(
        self,
        key: bytes,
        session: str | None,
        client: str | None,
        seen: ProjectionCheckpoint,
        page: FeedPage,
        data: bytes,
    ) -> None:
        """The erasure of that session or client, or with neither any erasure, deletes it."""
        whose = (
            None if session is None else _name(session),
            None if client is None else as_bytes(client),
        )
        insert = Insert(
            "projection_values",
            f"?, {self._id}, ?, ?, ?",
            [(key, *whose, page.end, data)],
            "ON CONFLICT (key) DO UPDATE SET position = excluded.position, data = excluded.data "
            "WHERE projection_values.position <= excluded.position",
        )
        await self._transact(
            lambda sql: _insert(sql, insert) if _is_current(sql, seen, page) else None
        )

    def add_calls(self, calls: Iterable[tuple[int, UsageSum]]) -> list[Insert]:
        """Each call follows its event's position."""
        kinds: dict[CallKind, int] = {}
        totals: dict[tuple[int, int], list[int]] = {}
        rows = []
        for position, call in calls:
            kind = kinds[call.kind] = kinds.get(call.kind) or _id_of(call.kind)
            quarter = int(call.time // QUARTER)
            counts = [max(min(count, _MOST_TOKENS), 0) for count in call.counts]
            rows.append(
                (_name(call.session or ""), position, call.time, quarter, kind, *counts[1:])
            )
            before = totals.get((quarter, kind), [0] * len(counts))
            totals[quarter, kind] = [a + b for a, b in zip(before, counts, strict=True)]
        marks = ", ".join("?" * len(COUNTS))
        sums = [(*key, *counts) for key, counts in totals.items()]
        return [
            _add_kinds(kinds),
            Insert("usage_calls", f"{self._id}, ?, ?, ?, ?, {marks}", rows),
            Insert("usage_totals", f"0, ?, ?, 0, ?, {marks}", sums, ADD_TO_TOTALS),
        ]

    async def usage(
        self,
        *,
        by_session: bool,
        by_client: bool,
        period: int,
        since: float,
        tenant: str | None,
        client: str | None,
        sessions: Collection[str] | None,
    ) -> tuple[int, list[UsageSum]]:
        """The position that the tables have reached, and their sums for each `period` of seconds.

        It is one query, since a checkpoint that moved between two would count calls twice.
        """
        first, step = int(since // QUARTER), period // QUARTER
        start = f"quarter / {step} * {step}"
        tests, values = self._calls_of(since, tenant, client)
        if sessions is not None:
            tests += f" AND {self._among('name', len(sessions))}"
            values += map(_name, sessions)
        is_narrowed = client is not None or sessions is not None
        # Without names, the totals serve for all but the quarter in which `since` falls.
        has_names = by_session or by_client or is_narrowed
        tests += "" if has_names else f" AND quarter = {first}"
        who = f"{'name' if by_session else 'client'}, client" if has_names else "0, 0"
        parts = [
            f"SELECT {who}, {start}, kind, count(*), {SUMS} FROM usage_calls "
            f"JOIN streams ON id = session WHERE {tests} GROUP BY 1, 2, 3, 4",
            f"SELECT NULL, NULL, position, NULL{', 0' * (1 + len(COUNTS))} "
            "FROM checkpoints WHERE consumer = ?",
        ]
        values.append(as_bytes(REPORTS + USAGE))
        if not is_narrowed:
            live = "" if has_names else f" OR (erased = 0 AND quarter > {first} AND calls > 0)"
            its_kinds, names = self._whose(None, tenant)
            parts.append(
                f"SELECT NULL, NULL, {start}, kind, sum(calls), {SUMS} FROM usage_totals "
                f"WHERE ((erased = 1 AND latest >= ?){live}) "
                f"AND kind IN (SELECT id FROM usage_kinds WHERE {its_kinds}) GROUP BY 3, 4"
            )
            values += since, *names
        rows = await self._query(" UNION ALL ".join(parts), *values)
        kinds, position, sums = await self._kinds(tenant), 0, []
        for name, whose, quarter, kind, *counts in rows:
            if kind is None:
                position = quarter
                continue
            if kind not in kinds:  # Its tenant has been erased between the two queries.
                continue
            session = _session(name) if by_session and name else None
            whose = qualified(as_text(whose), kinds[kind].tenant) if by_client and whose else None
            sums.append(
                UsageSum(session, whose, quarter * QUARTER, kinds[kind], [*map(int, counts)])
            )
        return position, sums

    async def heaviest(
        self, count: int, since: float, client: str | None, tenant: str | None = None
    ) -> list[str]:
        """The sessions whose calls have the most tokens."""
        tests, values = self._calls_of(since, tenant, client)
        rows = await self._query(
            "SELECT name FROM streams JOIN (SELECT session FROM usage_calls "
            f"WHERE {tests} GROUP BY session "
            "ORDER BY sum(input_tokens + output_tokens) DESC LIMIT ?) AS top ON id = session",
            *values,
            count,
        )
        return [_session(name) for (name,) in rows]

    async def erased_usage(self) -> list[Row]:
        """What erasures have left of usage, in the form that `set_erased_usage` takes."""
        query = f"SELECT kind, quarter, latest, calls, {_COUNTS} FROM usage_totals WHERE erased = 1"
        rows, kinds = await self._query(query), await self._kinds()
        merged: dict[tuple[CallKind, int], list[Any]] = {}  # Erased tenants leave equal kinds.
        for kind, quarter, latest, *counts in rows:
            last, *sums = merged.get((kinds[kind], quarter), [0.0] + [0] * len(counts))
            merged[kinds[kind], quarter] = [max(last, latest), *map(add, sums, counts)]
        return [(*key, *rest) for key, rest in merged.items()]

    async def set_erased_usage(self, rows: list[Row]) -> None:
        kinds = {kind: _id_of(kind) for kind, *_ in rows}
        totals = Insert(
            f"usage_totals (erased, kind, quarter, latest, calls, {_COUNTS})",
            f"1, ?, ?, ?, ?{', ?' * len(COUNTS)}",
            [(kinds[kind], *rest) for kind, *rest in rows],
            "ON CONFLICT DO NOTHING",
        )
        await self._transact(lambda sql: _insert(sql, _add_kinds(kinds), totals))

    async def forging(self) -> list[tuple[str, str, bytes]]:
        """The id, the swarm and the data of each session that has had a forged tool."""
        rows = await self._query(
            "SELECT name, swarm, data FROM forging_sessions JOIN streams ON id = stream "
            "ORDER BY updated DESC, id DESC"
        )
        return [(_session(name), as_text(swarm), data) for name, swarm, data in rows]

    async def among_forging(self, sessions: Collection[str]) -> set[str]:
        rows = await self._query(
            "SELECT name FROM forging_sessions JOIN streams ON id = stream "
            f"WHERE {self._among('name', len(sessions))}",
            *map(_name, sessions),
        )
        return {_session(name) for (name,) in rows}

    def set_forging(self, data: dict[str, bytes]) -> Insert:
        rows = [(_name(session), each) for session, each in data.items()]
        replace = "ON CONFLICT (stream) DO UPDATE SET data = excluded.data"
        return Insert("forging_sessions", f"{self._id}, ?", rows, replace)

    async def signatures(self, after: Row, limit: int) -> list[Row]:
        """Rows of a stream's number, the first and last `seq`, and the data, in that order."""
        return await self._query(
            "SELECT stream, first_seq, last_seq, data FROM search_signatures "
            "WHERE (stream, first_seq) > (?, ?) ORDER BY stream, first_seq LIMIT ?",
            *after[:2],
            limit,
        )

    async def named(self, rows: list[Row]) -> list[TextSignature]:
        """The signatures of these rows, for the sessions that are still there."""
        ids = ",".join(str(int(id)) for id in {row[0] for row in rows}) or "0"
        found = await self._query(f"SELECT id, name FROM streams WHERE id IN ({ids})")
        names: dict[int, bytes] = dict(found)
        return [TextSignature(_session(names[id]), *rest) for id, *rest in rows if id in names]

    def add_signatures(self, signatures: Iterable[TextSignature]) -> Insert:
        rows = [(_name(session), *rest) for session, *rest in signatures]
        return Insert("search_signatures", f"{self._id}, ?, ?, ?", rows)

    def _calls_of(
        self, since: float, tenant: str | None, client: str | None
    ) -> tuple[str, list[object]]:
        tests, values = "time >= ?", list[object]([since])
        if since > 0:
            tests += f" AND quarter >= {int(since // QUARTER)}"
        if client is not None or tenant is not None:
            whose, names = self._whose(client, tenant)
            tests += f" AND session IN (SELECT id FROM streams WHERE {whose})"
            values += names
        return tests, values

    async def _kinds(self, tenant: str | None = None) -> dict[int, CallKind]:
        whose, names = self._whose(None, tenant)
        rows = await self._query(f"SELECT id, data, tenant FROM usage_kinds WHERE {whose}", *names)
        return {
            id: CallKind(*unpack(data))._replace(tenant=its and as_text(its))
            for id, data, its in rows
        }


def _add_kinds(kinds: dict[CallKind, int]) -> Insert:
    """The tenant has a column of its own, which its erasure empties."""
    rows = [
        (id, pack([*kind[:-1]]), kind.tenant and as_bytes(kind.tenant))
        for kind, id in kinds.items()
    ]
    return Insert("usage_kinds", "?, ?, ?", rows, "ON CONFLICT DO NOTHING")


def _is_current(sql: Sql, seen: ProjectionCheckpoint, page: FeedPage) -> bool:
    """Whether no erasure and no failover has taken the page's events since they were read."""
    sql("UPDATE projection_epoch SET epoch = epoch")  # Erasures and other writers now wait.
    query = "SELECT crc FROM positions LEFT JOIN events USING (stream, seq) WHERE position = ?"
    is_there = sql(query, page.end) == [(page.crc,)]
    return is_there and sql("SELECT epoch FROM projection_epoch") == [(seen.epoch,)]


def _insert(sql: Sql, *inserts: Insert) -> None:
    for table, values, rows, conflict in inserts:
        for some in slices(rows, _ROWS_PER_STATEMENT):
            listed = ",".join([f"({values})"] * len(some))
            sql(f"INSERT INTO {table} VALUES {listed} {conflict}", *chain(*some))


def _id_of(kind: CallKind) -> int:
    return int.from_bytes(hashlib.sha256(pack([*kind])).digest()[:8], signed=True)


def _name(session: str) -> bytes:
    return as_bytes(session_stream(session))


def _session(name: bytes) -> str:
    return session_of(as_text(name)) or ""
