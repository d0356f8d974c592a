"""The transactions that change a SQLite store: a group of appends, or an erasure."""

import sqlite3
import zlib
from collections.abc import Collection, Sequence
from itertools import chain

from swarmlog.events.codec import encode
from swarmlog.events.log import ERASURES, PAGE, Append, Redaction, new_incarnation
from swarmlog.events.stores.group_commit import Batch, Request, StreamHead, StreamWrite
from swarmlog.events.stores.tables import Row, as_bytes, as_text, marks, slices
from swarmlog.events.types import Erased

_ROWS_PER_STATEMENT = 64


def write(db: sqlite3.Connection, group: list[Request]) -> list[Exception | None]:
    with _atomically(db):
        return _write(db, group)


def delete(
    db: sqlite3.Connection,
    record: Erased,
    client: str | None,
    streams: Collection[str],
    redactions: Sequence[Redaction],
) -> list[str]:
    with _atomically(db):
        erased = _streams_to_erase(db, client, streams)
        if not erased:
            return []
        for redaction in redactions:
            _redact(db, redaction)
        for ids in slices(list(erased), PAGE):
            for table in ("events", "keys", "snapshots", "blob_uses"):
                db.execute(f"DELETE FROM {table} WHERE stream IN ({marks(len(ids))})", ids)
            db.execute(f"DELETE FROM streams WHERE id IN ({marks(len(ids))})", ids)
        db.execute("DELETE FROM blobs WHERE digest NOT IN (SELECT digest FROM blob_uses)")
        query = "SELECT coalesce(max(head), 0) FROM streams WHERE name = ?"
        (head,) = db.execute(query, [as_bytes(ERASURES)]).fetchone()
        record = record.model_copy(update={"streams": len(erased)})
        _write(db, [[(Append(ERASURES, head, [record]), [encode(record)])]])
    return list(erased.values())


def _redact(db: sqlite3.Connection, redaction: Redaction) -> None:
    if refusal := _write(db, [[(redaction.check, [])]])[0]:
        raise refusal
    if not redaction.events:
        return
    query = "SELECT id FROM streams WHERE name = ?"
    (id,) = db.execute(query, [as_bytes(redaction.check.stream)]).fetchone()
    db.execute("UPDATE streams SET origin = ? WHERE id = ?", (new_incarnation(), id))
    db.execute("DELETE FROM snapshots WHERE stream = ?", [id])
    query = "UPDATE events SET crc = ?, data = ? WHERE stream = ? AND seq = ?"
    for event in redaction.events:
        data = encode(event)
        db.execute(query, (zlib.crc32(data), data, id, event.seq))


def _streams_to_erase(
    db: sqlite3.Connection, client: str | None, streams: Collection[str]
) -> dict[int, str]:
    def having(column: str, texts: Collection[str]) -> dict[int, str]:
        query = f"SELECT id, name FROM streams WHERE {column} = ?"
        rows = (row for text in texts for row in db.execute(query, [as_bytes(text)]))
        return {id: as_text(name) for id, name in rows}

    erased: dict[int, str] = {}
    found = having("name", streams) | having("client", [] if client is None else [client])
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
    _change(db, {ids.get(name) or _create(db, each): each for name, each in batch.changes.items()})
    return batch.refusals


def _create(db: sqlite3.Connection, change: StreamWrite) -> int:
    names = [None if name is None else as_bytes(name) for name in change.ownership]
    created = change.first.events[0].time
    cursor = db.execute(
        "INSERT INTO streams (name, swarm, client, parent, fork, terminal, origin, created, "
        "updated, head) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?8, 0)",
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
        heads.append((change.head, *progress, change.updated, change.last_commit, id))
        if change.snapshot:
            db.execute("REPLACE INTO snapshots VALUES (?, ?, ?)", (id, *change.snapshot))
    _insert(db, "INSERT INTO events", events)
    _insert(db, "INSERT INTO keys", keys)
    _insert(db, "INSERT OR IGNORE INTO blob_uses", uses)
    db.executemany(
        "UPDATE streams SET head = ?1, status = coalesce(?2, status), "
        "owner = CASE WHEN ?2 IS NULL THEN owner ELSE ?3 END, "
        "deadline = CASE WHEN ?2 IS NULL THEN deadline ELSE ?4 END, "
        "tokens = coalesce(?5, tokens), updated = ?6, last_commit = ?7 WHERE id = ?8",
        heads,
    )


def _insert(db: sqlite3.Connection, statement: str, rows: list[Row]) -> None:
    # Python gives up the interpreter lock for each statement, and then has to win it back.
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        some = rows[start : start + _ROWS_PER_STATEMENT]
        values = ",".join([f"({marks(len(some[0]))})"] * len(some))
        db.execute(f"{statement} VALUES {values}", list(chain(*some)))
