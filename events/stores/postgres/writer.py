"""Appending to a log in PostgreSQL, and erasing from it.

A group of appends is first sent optimistically, in one round trip, and the server writes it only if
every append's expectation holds. Otherwise the streams are read, and the group is checked anew.
"""

import itertools
import json
import time
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import psycopg

from swarmlog.events.codec import encode
from swarmlog.events.errors import Outage, StoreError
from swarmlog.events.log import ANYWHERE, ERASURES, Append, Redaction, new_incarnation
from swarmlog.events.stores import waits
from swarmlog.events.stores.group_commit import Batch, Request, StreamHead, StreamWrite
from swarmlog.events.stores.postgres import connection
from swarmlog.events.stores.postgres.connection import (
    LONG_SECONDS,
    Connection,
    RetryingConnection,
    ServerAddress,
    sql_of,
)
from swarmlog.events.stores.postgres.owners import Holder
from swarmlog.events.stores.postgres.schema import (
    NUMBERING_LOCK,
    STORE_LOCK,
)
from swarmlog.events.stores.projection_schema import (
    on_erasure,
    on_redaction,
    on_tenant_erasure,
)
from swarmlog.events.stores.revisions import REVISION
from swarmlog.events.stores.sql import Row, as_bytes, as_text
from swarmlog.events.tenants import tenant_of
from swarmlog.events.types import Erased

_COMMIT_BYTES = 32_000_000
_MAX_LOCKS = 128
"""A group with more streams locks the whole store, since the server has room for few locks."""

_COMMIT = "SELECT commit_batch($1, $2, $3, $4::text::jsonb, $5)"
_HEADS = """
SELECT name, head, origin, last_commit, ARRAY(
    SELECT key FROM keys WHERE stream = id AND sha256(key) = ANY (ARRAY(
        SELECT sha256(decode(jsonb_array_elements_text(value), 'hex'))
    ))
) FROM jsonb_each($1::text::jsonb) AS asked (hex, value)
JOIN streams ON sha256(name) = sha256(decode(hex, 'hex'))
"""
_STREAMS_TO_ERASE = """
WITH RECURSIVE doomed AS (
    SELECT id, name FROM streams
    WHERE (sha256(client) = sha256($1) AND tenant IS NOT DISTINCT FROM $3)
    OR (tenant IS NOT NULL AND sha256(tenant) = sha256($4))
    OR sha256(name) = ANY (ARRAY(SELECT sha256(unnest($2::bytea[]))))
    UNION SELECT s.id, s.name FROM doomed
    JOIN streams s ON s.parent IS NOT NULL AND sha256(s.parent) = sha256(doomed.name)
) SELECT id, name FROM doomed ORDER BY id
"""
_ONLY_THEIR_BLOBS = """
DELETE FROM blobs WHERE digest IN (SELECT digest FROM blob_uses WHERE stream = ANY ($1::bigint[]))
AND NOT EXISTS (SELECT FROM blob_uses WHERE digest = blobs.digest AND stream <> ALL ($1::bigint[]))
"""


class Writer:
    """Writes from one thread. Its commits are numbered, so the server recognises a repeat."""

    def __init__(self, address: ServerAddress, holder: Holder) -> None:
        self._address, self._holder = address, holder
        self.server = RetryingConnection(address)
        self._numbers = itertools.count(1)
        self._is_fenced = False
        """Whether the server refused the last commit because it knew no such living holder."""

    def write(self, group: list[Request]) -> list[Exception | None]:
        until = time.monotonic() + connection.PATIENCE
        refusals: list[Exception | None] = []
        for part in _parts(group):
            try:
                refusals += self._write(part, until)
            except psycopg.Error as error:
                refusals += [self._address.failure("written", error)] * len(part)
            except StoreError as error:
                refusals += [error] * len(part)
        return refusals

    def erase(
        self,
        record: Erased,
        client: str | None,
        streams: Collection[str],
        redactions: Sequence[Redaction],
        tenant: str | None = None,
    ) -> list[str]:
        erased: list[str] = []

        def work(db: Connection) -> None:
            with db.transaction():
                db.rows(f"SELECT pg_advisory_xact_lock({STORE_LOCK})")
                # If a try whose answer was lost did commit, this one finds nothing.
                found = _streams_to_erase(db, client, streams, tenant)
                if found or tenant is not None:
                    checks: Request = [(each.check, []) for each in redactions]
                    if refusal := _as_stored(db, [checks]).refusals[0]:
                        raise refusal
                    for redaction in redactions:
                        _redact(db, redaction)
                    names = _delete(db, found) if found else []
                    if tenant is not None:
                        on_tenant_erasure(sql_of(db), tenant)
                    erased[:] = names
                    self._record(db, record.model_copy(update={"streams": len(names)}))

        self.server.call_with_retry(work, seconds=LONG_SECONDS)
        return erased

    def number(self) -> None:
        """A failure loses nothing: the next writer or reader numbers the same events."""
        if self.server.connection:
            with suppress(psycopg.Error):
                query = "SELECT number_events(false)"
                self.server.once(lambda db: db.rows(query), connection.ANSWER_SECONDS)

    def _record(self, db: Connection, record: Erased) -> None:
        query = "SELECT coalesce(max(head), 0) FROM streams WHERE sha256(name) = sha256($1)"
        ((head,),) = db.rows(query, as_bytes(ERASURES))
        group = [[(Append(ERASURES, head, [record]), [encode(record)])]]
        message = _message(group, _as_expected(group))
        db.rows(_COMMIT, self._holder.id, next(self._numbers), False, *message)

    def _write(self, group: list[Request], until: float) -> list[Exception | None]:
        batch = _as_expected(group)
        if not any(batch.refusals) and self._commit(group, batch, until):
            return batch.refusals
        while True:  # Each round that fails refuses one more request, so this ends.
            batch = self.server.call_with_retry(lambda db: _as_stored(db, group), until)
            if all(batch.refusals) or self._commit(group, batch, until):
                return batch.refusals

    def _commit(self, group: list[Request], batch: Batch, until: float) -> bool:
        """Write the batch, or return False if one of its preconditions does not hold."""
        message = _message(group, batch)
        values = self._holder.id, next(self._numbers), self._holder.has_held, *message
        sent = 0

        def work(db: Connection) -> str:
            nonlocal sent
            sent += 1
            try:
                return str(db.rows(_COMMIT, *values)[0][0])
            except psycopg.errors.ReadOnlySqlTransaction:
                sent -= 1  # The server has answered that it stored nothing.
                raise

        try:
            outcome = self.server.call_with_retry(work, until)
        except psycopg.Error as error:
            if sent > bool(error.sqlstate and self.server.connection):  # A try had no answer.
                raise Outage(
                    f"{self._address.failure('reached', error)} The last write may have been "
                    "stored: a message that is sent again with the same key is not stored twice."
                ) from None
            raise
        was_fenced, self._is_fenced = self._is_fenced, outcome == "fenced"
        if self._is_fenced and (was_fenced or not self._holder.is_still_alive(until)):
            raise self._holder.give_up()
        return outcome == "written"


def size(request: Request) -> int:
    return sum(
        sum(map(len, encoded))
        + sum(len(value.data) for value in (*each.blobs, each.snapshot) if value)
        for each, encoded in request
    )


def _parts(group: list[Request]) -> Iterator[list[Request]]:
    start = total = 0
    for end, request in enumerate(group, 1):
        total += size(request)
        if total > _COMMIT_BYTES or end == len(group):
            yield group[start:end]
            start, total = end, 0


class _Precondition(NamedTuple):
    """What a stream must have before a group. With a default, any value will do."""

    head: int | None = None
    incarnation: int | None = None
    last_commit: int = 0


def _expectations(requests: list[Request]) -> dict[str, _Precondition]:
    expected: dict[str, _Precondition] = {}
    for request in requests:
        placed = set()  # `Batch` checks no incarnation after an append that has a position.
        for append, _ in request:
            head, incarnation, last_commit = expected.get(append.stream, _Precondition())
            is_first = append.stream not in placed
            if is_first and incarnation is None and append.expected and head != 0:
                incarnation = append.incarnation
            if append.expected != ANYWHERE:
                head = append.expected if head is None else head
                if is_first and last_commit <= 0 and append.expected == head:
                    last_commit = append.last_commit
                placed.add(append.stream)
            expected[append.stream] = _Precondition(head, incarnation, last_commit)
    return expected


def _as_expected(group: list[Request]) -> Batch:
    stored = {
        stream: StreamHead(head or 0, incarnation, last_commit)
        for stream, (head, incarnation, last_commit) in _expectations(group).items()
    }
    return Batch(group, stored, lambda stream, key: False)


def _as_stored(db: Connection, group: list[Request]) -> Batch:
    asked: dict[str, list[str]] = {}
    for append, _ in itertools.chain(*group):
        keys = filter(None, (event.lookup_key() for event in append.events))
        asked.setdefault(_hex(append.stream), []).extend(map(_hex, keys))
    rows = db.rows(_HEADS, json.dumps(asked))
    stored = {as_text(name): StreamHead(*head_row) for name, *head_row, _ in rows}
    used = {(as_text(name), as_text(key)) for name, *_, keys in rows for key in keys}
    return Batch(group, stored, lambda stream, key: (stream, key) in used)


def _message(group: list[Request], batch: Batch) -> tuple[str, bytes]:
    """The last two arguments of `commit_batch`."""
    passed = [each for each, refusal in zip(group, batch.refusals, strict=True) if not refusal]
    premises = _expectations(passed)
    locks: dict[int, bool] = {}
    for stream in premises:
        key = zlib.crc32(as_bytes(stream)) >> 1
        locks[key] = locks.get(key, False) or stream in batch.changes
    values = bytearray()
    runs: dict[str, list[tuple[int, ...]]] = {stream: [] for stream in batch.changes}
    for order, run in enumerate(batch.runs):
        runs[run.stream].append((order, run.seq, run.length, run.wanted))
    # All writers take locks, and then insert blobs, in one order. So none can deadlock.
    message = {
        "locks": [{"key": key, "writes": locks[key]} for key in sorted(locks)]
        if len(locks) <= _MAX_LOCKS
        else None,
        "premises": [
            {"name": _bytea(stream), "head": head, "origin": incarnation, "last_commit": commit}
            for stream, (head, incarnation, commit) in premises.items()
        ],
        "keys": [
            {"name": _bytea(stream), "key": _bytea(key)}
            for stream, change in batch.changes.items()
            for key in change.keys
            if change.first.expected
        ],
        "blobs": [
            {"digest": digest, "at": _place(values, data)[0], "size": len(data)}
            for digest, data in sorted(batch.blobs.items())
        ],
        "changes": [
            _row(change, values) | {"runs": runs[stream]}
            for stream, change in batch.changes.items()
        ],
        "places": {
            _hex(stream): place
            for place, (stream, change) in enumerate(batch.changes.items())
            if not change.first.expected
        },
        "revision": REVISION,
    }
    if batch.deliveries:
        message["deliveries"] = [
            each._asdict() | {"consumer": _bytea(each.consumer), "stream": _bytea(each.stream)}
            for each in batch.deliveries
        ]
    return json.dumps(message), bytes(values)


def _row(change: StreamWrite, values: bytearray) -> dict[str, Any]:
    """Times go as text, since JSON has no infinity."""
    row: dict[str, Any] = {
        "name": _bytea(change.first.stream),
        "head": change.head,
        "updated": str(change.updated),
        "last_commit": change.last_commit,
        "events": [
            (seq, zlib.crc32(data), *_place(values, data))
            for seq, data in enumerate(change.events, change.first.expected + 1)
        ],
    }
    if change.keys:
        row["keys"] = {_hex(key): seq for key, seq in change.keys.items()}
    if change.digests:
        row["digests"] = list(change.digests)
    if summary := change.summary:
        deadline = None if summary.deadline is None else str(summary.deadline)
        row.update(status=summary.status, owner=summary.owner, tokens=summary.tokens)
        row["deadline"] = deadline
        since, listed = waits.columns(summary)
        if listed:
            row.update(waiting_since=str(since), waits=listed)
    if snapshot := change.snapshot:
        row["snapshot"] = snapshot.seq, *_place(values, snapshot.data)
    if not change.first.expected:
        names = zip(("swarm", "client", "parent", "tenant"), change.ownership, strict=True)
        row.update((column, _bytea(name)) for column, name in names if name is not None)
        row["fork"], row["terminal"] = change.flags
        row.update(origin=change.incarnation, created=str(change.first.events[0].time))
    return row


def _place(values: bytearray, data: bytes) -> tuple[int, int]:
    """Add the data, and say where it is as SQL's `substr` counts."""
    values += data
    return len(values) - len(data) + 1, len(data)


def _hex(name: str) -> str:
    return as_bytes(name).hex()


def _bytea(name: str) -> str:
    return f"\\x{_hex(name)}"


def _redact(db: Connection, redaction: Redaction) -> None:
    if not redaction.events:
        return
    query = "UPDATE streams SET origin = $1 WHERE sha256(name) = sha256($2) RETURNING id"
    ((id,),) = db.rows(query, new_incarnation(), as_bytes(redaction.check.stream))
    db.rows("DELETE FROM snapshots WHERE stream = $1", id)
    for statement in on_redaction(id):
        db.rows(statement)
    query = "UPDATE events SET crc = $1, data = $2 WHERE stream = $3 AND seq = $4"
    for event in redaction.events:
        data = encode(event)
        db.rows(query, zlib.crc32(data), data, id, event.seq)


def _streams_to_erase(
    db: Connection, client: str | None, streams: Collection[str], tenant: str | None
) -> list[Row]:
    whose, *tenants = (
        None if each is None else as_bytes(each) for each in (client, tenant_of(client), tenant)
    )
    return db.rows(_STREAMS_TO_ERASE, whose, [as_bytes(stream) for stream in streams], *tenants)


def _delete(db: Connection, erased: list[Row]) -> list[str]:
    ids = [id for id, _ in erased]
    for statement in on_erasure(ids):
        db.rows(statement)
    db.rows(_ONLY_THEIR_BLOBS, ids)
    for table in ("events", "keys", "snapshots", "blob_uses", "deliveries"):
        db.rows(f"DELETE FROM {table} WHERE stream = ANY ($1::bigint[])", ids)
    db.rows("DELETE FROM streams WHERE id = ANY ($1::bigint[])", ids)
    db.rows(f"SELECT pg_advisory_xact_lock({NUMBERING_LOCK})")  # Late, since followers wait for it.
    for table in ("unnumbered", "positions"):
        db.rows(f"DELETE FROM {table} WHERE stream = ANY ($1::bigint[])", ids)
    return [as_text(name) for _, name in erased]
