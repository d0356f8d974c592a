"""The tables of a SQLite store, and the migrations that bring them to today's format.

A new store is an empty one of format 1 that is migrated, so every store has the same tables.
"""

import sqlite3

from swarmlog.events.stores.projection_tables import projection_schema
from swarmlog.events.stores.tables import FORMAT, REVISION, check_format, marks_a_fork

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

_FORKS_AND_COMMITS = f"""
CREATE TABLE swarmlog_format AS SELECT 0 AS revision;
ALTER TABLE streams ADD COLUMN last_commit INTEGER NOT NULL DEFAULT 0;
ALTER TABLE streams ADD COLUMN terminal INTEGER NOT NULL DEFAULT 0;
ALTER TABLE streams ADD COLUMN fork INTEGER NOT NULL DEFAULT 0;
UPDATE streams SET fork = 1 WHERE id IN (SELECT stream FROM events WHERE {MARKS_A_FORK})
"""

# Writers take turns, so a trigger can number each event as it is inserted. SQLite gives out the
# highest number plus one, and an erasure adds its record first, so no number is used twice. The
# row ids of `events` are in the order of the commits, but an erasure frees the last ones.
_POSITIONS = """
CREATE TABLE positions (
    position INTEGER PRIMARY KEY, stream INTEGER NOT NULL, seq INTEGER NOT NULL
);
INSERT INTO positions SELECT rowid, stream, seq FROM events NOT INDEXED ORDER BY rowid;
CREATE TRIGGER number_event AFTER INSERT ON events BEGIN
    INSERT INTO positions (stream, seq) VALUES (new.stream, new.seq);
END
"""
BEFORE_MIGRATION = (
    "SELECT rowid AS position, stream, seq FROM events WHERE rowid > ? ORDER BY rowid LIMIT ?",
    "SELECT coalesce(max(rowid), 0) FROM events",
)

MIGRATIONS = [_FORMAT_1, _FORKS_AND_COMMITS, _POSITIONS, projection_schema("BLOB", "WITHOUT ROWID")]
"""The steps from an empty file to today's tables. `REVISION` says how to add one."""


def revision_of(db: sqlite3.Connection, title: str) -> int:
    """Give the number of steps that the store has had. A newer store raises."""
    (version,) = db.execute("PRAGMA user_version").fetchone()
    check_format(title, version)
    if version < 2:
        return int(version)
    (revision,) = db.execute("SELECT revision FROM swarmlog_format").fetchone()
    check_format(title, version, revision)
    return int(revision)


def migrate(db: sqlite3.Connection, revision: int) -> None:
    """All steps are one transaction, so a kill leaves the store as it was."""
    stamp = f"UPDATE swarmlog_format SET revision = {REVISION}; PRAGMA user_version = {FORMAT}"
    try:
        db.executescript(";".join(["BEGIN IMMEDIATE", *MIGRATIONS[revision:], stamp, "COMMIT"]))
    finally:
        db.rollback()
