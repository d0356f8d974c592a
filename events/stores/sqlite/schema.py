"""The tables of a SQLite store, and the migrations that bring them to today's format.

A new store is an empty one of format 1 that is migrated, so every store has the same tables.
"""

import sqlite3

from swarmlog.events.stores import consumer_tables, waits
from swarmlog.events.stores.migration import IN_SLICE, MigrationProgress, Step, statements
from swarmlog.events.stores.projection_schema import projection_schema
from swarmlog.events.stores.revisions import (
    BY_CHANGE,
    FORMAT,
    REVISION,
    check_format,
    marks_a_fork,
    tenants_migration,
)

APPLICATION_ID = 0x53574C47  # "SWLG"
MARKS_A_FORK = marks_a_fork("x'{}'")

# Names are BLOBs because ids are any text, NUL and half surrogates included. Events are in a rowid
# table so that one commit for many streams fills a few pages at the end, not a page for each.
_FORMAT_1 = f"""
CREATE TABLE streams (
    id INTEGER PRIMARY KEY, name BLOB NOT NULL UNIQUE, origin INTEGER NOT NULL,
    head INTEGER NOT NULL, swarm BLOB, client BLOB, parent BLOB, status TEXT, owner TEXT,
    deadline REAL, tokens INTEGER, created REAL NOT NULL, updated REAL NOT NULL
);
CREATE INDEX streams_by_client ON streams (client);
CREATE INDEX streams_by_parent ON streams (parent) WHERE parent IS NOT NULL;
CREATE INDEX streams_by_owner ON streams (owner) WHERE owner IS NOT NULL;
CREATE INDEX streams_by_deadline ON streams (deadline) WHERE deadline IS NOT NULL;
CREATE TABLE events (
    stream INTEGER NOT NULL, seq INTEGER NOT NULL, crc INTEGER NOT NULL, data BLOB NOT NULL,
    UNIQUE (stream, seq)
);
CREATE TABLE keys (
    stream INTEGER, key BLOB, seq INTEGER NOT NULL, PRIMARY KEY (stream, key)
) WITHOUT ROWID;
CREATE TABLE blobs (digest TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE blob_uses (digest TEXT, stream INTEGER, PRIMARY KEY (digest, stream)) WITHOUT ROWID;
CREATE TABLE snapshots (stream INTEGER PRIMARY KEY, seq INTEGER NOT NULL, data BLOB NOT NULL);
PRAGMA application_id = {APPLICATION_ID}
"""

_NEW_COLUMNS = """
CREATE TABLE swarmlog_format AS SELECT 0 AS revision;
ALTER TABLE streams ADD COLUMN last_commit INTEGER NOT NULL DEFAULT 0;
ALTER TABLE streams ADD COLUMN terminal INTEGER NOT NULL DEFAULT 0;
ALTER TABLE streams ADD COLUMN fork INTEGER NOT NULL DEFAULT 0
"""
_FORKS_AND_COMMITS = (
    _NEW_COLUMNS,
    "UPDATE streams SET fork = 1 "
    f"WHERE id IN (SELECT stream FROM events WHERE rowid {IN_SLICE} AND {MARKS_A_FORK})",
)

# Writers take turns, so a trigger can number each event as it is inserted. SQLite gives out the
# highest number plus one, and an erasure adds its record first, so no number is used twice. The
# row ids of `events` are in the order of the commits, but an erasure frees the last ones.
_POSITIONS = (
    "CREATE TABLE positions "
    "(position INTEGER PRIMARY KEY, stream INTEGER NOT NULL, seq INTEGER NOT NULL)",
    f"INSERT INTO positions SELECT rowid, stream, seq FROM events WHERE rowid {IN_SLICE}",
    "CREATE TRIGGER number_event AFTER INSERT ON events BEGIN "
    "INSERT INTO positions (stream, seq) VALUES (new.stream, new.seq); END",
)
BEFORE_MIGRATION = (
    "SELECT rowid AS position, stream, seq FROM events WHERE rowid > ? ORDER BY rowid LIMIT ?",
    "SELECT coalesce(max(rowid), 0) FROM events",
)

MIGRATIONS: list[Step] = [
    _FORMAT_1,
    _FORKS_AND_COMMITS,
    _POSITIONS,
    projection_schema("BLOB", "WITHOUT ROWID"),
    consumer_tables.schema("BLOB"),
    waits.MIGRATION,
    BY_CHANGE,
    tenants_migration("BLOB", "{}"),
]
"""The steps from an empty file to today's tables. `REVISION` says how to add one."""


def revision_of(db: sqlite3.Connection, title: str) -> int:
    """Give the number of steps that the store has had. A newer store raises."""
    (version,) = db.execute("PRAGMA user_version").fetchone()
    check_format(title, version)
    if version < 2 and not is_restored(db):
        return int(version)
    (revision,) = db.execute("SELECT revision FROM swarmlog_format").fetchone()
    check_format(title, version, revision)
    return int(revision)


def is_restored(db: sqlite3.Connection) -> bool:
    """Whether the store was read back from SQLite's `.dump`, which leaves out the file's header."""
    query = (
        "SELECT 1 FROM sqlite_master, pragma_application_id, pragma_user_version "
        "WHERE name = 'swarmlog_format' AND application_id = 0 AND user_version = 0"
    )
    return bool(db.execute(query).fetchall())


def migrate(db: sqlite3.Connection, revision: int, title: str = "") -> None:
    """All steps are one transaction, so a kill leaves the store as it was."""
    stamp = (
        f"UPDATE swarmlog_format SET revision = {REVISION}; "
        f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}"
    )
    if 0 < revision < REVISION:
        query = "SELECT (SELECT max(rowid) FROM events), sum(head) FROM streams"
        last_id, events = db.execute(query).fetchone()
        db.create_function("report", 2, MigrationProgress(title, events or 0).report)
        parts = statements(MIGRATIONS[revision:], last_id or 0)
        script = [f"{sql}; SELECT report({at}, {len(parts)})" for at, sql in enumerate(parts, 1)]
    else:
        script = statements(MIGRATIONS[revision:], 0)
    try:
        # A second call of `executescript` would commit what the first has done.
        db.executescript(";".join(["BEGIN IMMEDIATE", *script, stamp, "COMMIT"]))
    finally:
        db.rollback()
