"""The schema of a PostgreSQL store, and opening one without touching a schema that is not ours.

A new store is an empty one of format 1 that is migrated, so every store has the same tables.
"""

import logging
import time

from swarmlog.events.errors import NoStore, StoreError
from swarmlog.events.stores import consumer_tables, waits
from swarmlog.events.stores.migration import IN_SLICE, MigrationProgress, Step, statements
from swarmlog.events.stores.postgres import positions
from swarmlog.events.stores.postgres.connection import LONG_SECONDS, Connection
from swarmlog.events.stores.postgres.owners import verdicts
from swarmlog.events.stores.projection_schema import projection_schema
from swarmlog.events.stores.revisions import (
    BY_CHANGE,
    EXIT_SECONDS,
    FORMAT,
    REVISION,
    check_format,
    marks_a_fork,
    still_in_use,
    tenants_migration,
)

logger = logging.getLogger("swarmlog")

MARKS_A_FORK = marks_a_fork("decode('{}', 'hex')")
# The first halves of advisory locks' keys. A holder's lock has a random key of 64 bits instead.
STREAM_LOCKS = 0x53574C47  # "SWLG"
_OTHER_LOCKS = STREAM_LOCKS + 1
NAMED_LOCKS = STREAM_LOCKS + 2
STORE_LOCK, _JUDGE_LOCK, _SCHEMA_LOCK = (f"{_OTHER_LOCKS}, {number}" for number in range(3))
NUMBERING_LOCK = f"{_OTHER_LOCKS}, 3"

# Names are indexed by their hashes, because an index entry ends at 2,704 bytes and an id does not.
_FORMAT_1 = """
CREATE TABLE swarmlog_format AS SELECT 1 AS version;
CREATE TABLE streams (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name bytea NOT NULL,
    origin bigint NOT NULL, head bigint NOT NULL, swarm bytea, client bytea, parent bytea,
    status text, owner text, deadline float8, tokens bigint,
    created float8 NOT NULL, updated float8 NOT NULL
) WITH (fillfactor = 70);
CREATE UNIQUE INDEX streams_by_name ON streams (sha256(name));
CREATE INDEX streams_by_client ON streams (sha256(client));
CREATE INDEX streams_by_parent ON streams (sha256(parent)) WHERE parent IS NOT NULL;
CREATE INDEX streams_by_owner ON streams (owner) WHERE owner IS NOT NULL;
CREATE INDEX streams_by_deadline ON streams (deadline) WHERE deadline IS NOT NULL;
CREATE TABLE events (
    stream bigint, seq bigint, crc bigint NOT NULL, data bytea NOT NULL, PRIMARY KEY (stream, seq)
);
CREATE TABLE keys (stream bigint NOT NULL, key bytea NOT NULL, seq bigint NOT NULL);
CREATE UNIQUE INDEX keys_by_key ON keys (stream, sha256(key));
ALTER TABLE keys REPLICA IDENTITY FULL;
CREATE TABLE blobs (digest text COLLATE "C" PRIMARY KEY, data bytea NOT NULL);
CREATE TABLE blob_uses (stream bigint, digest text COLLATE "C", PRIMARY KEY (stream, digest));
CREATE INDEX blob_uses_by_digest ON blob_uses (digest);
CREATE TABLE snapshots (stream bigint PRIMARY KEY, seq bigint NOT NULL, data bytea NOT NULL);

-- The planner's samples would outlast an erasure.
ALTER TABLE events ALTER data SET STATISTICS 0;
ALTER TABLE blobs ALTER data SET STATISTICS 0;
ALTER TABLE snapshots ALTER data SET STATISTICS 0;

-- What came of each writer's last commit, for one that did not hear the answer.
CREATE TABLE receipts (
    writer bigint PRIMARY KEY, number bigint NOT NULL, outcome text, written timestamptz NOT NULL
) WITH (fillfactor = 10);

CREATE TABLE holders (
    id bigint PRIMARY KEY, machine text, pid integer NOT NULL, lease float8,
    died timestamptz, stopped timestamptz
);
CREATE TABLE owners (
    name bytea PRIMARY KEY, holder bigint NOT NULL REFERENCES holders ON DELETE CASCADE
);
-- A crash or a failover empties this table, and a restart changes the server's `start`.
CREATE UNLOGGED TABLE beats (
    holder bigint PRIMARY KEY, start timestamptz NOT NULL, heard timestamptz, asked timestamptz
) WITH (fillfactor = 10);
"""

# `swarmlog_format` is altered last, since that holds up whoever opens the store. Under a logical
# publication it cannot be updated without a primary key.
_FORKS_AND_COMMITS = (
    "ALTER TABLE streams ADD last_commit bigint NOT NULL DEFAULT 0, "
    "ADD terminal boolean NOT NULL DEFAULT false, ADD fork boolean NOT NULL DEFAULT false",
    "UPDATE streams SET fork = true "
    f"WHERE id IN (SELECT stream FROM events WHERE stream {IN_SLICE} AND {MARKS_A_FORK})",
    "ALTER TABLE swarmlog_format ADD PRIMARY KEY (version), ADD revision integer",
)

_PROJECTIONS = f"""
{projection_schema("bytea", "")};
ALTER TABLE projection_values ALTER data SET STATISTICS 0, ALTER client SET STATISTICS 0;
ALTER TABLE forging_sessions ALTER data SET STATISTICS 0;
ALTER TABLE search_signatures ALTER data SET STATISTICS 0;
"""

_CONSUMERS = (
    f"{consumer_tables.schema('bytea')} ALTER TABLE deliveries ALTER error SET STATISTICS 0"
)

_TENANTS = f"""
{tenants_migration("bytea", "sha256({})")};
ALTER TABLE streams ALTER tenant SET STATISTICS 0;
ALTER TABLE usage_kinds ALTER tenant SET STATISTICS 0
"""

MIGRATIONS: list[Step] = [
    _FORMAT_1,
    _FORKS_AND_COMMITS,
    positions.MIGRATION,
    _PROJECTIONS,
    _CONSUMERS,
    waits.MIGRATION,
    BY_CHANGE,
    _TENANTS,
]
"""The steps from an empty schema to today's tables. `REVISION` says how to add one.

Every migration also replaces the functions below.
"""

# A commit is one call, so no lock is held while the server waits for a client. `batch` holds the
# writer's preconditions and the rows to write if they hold, and points into `bytes` for the values.
_COMMIT = f"""
CREATE OR REPLACE FUNCTION commit_batch(
    me bigint, this bigint, fenced boolean, batch jsonb, bytes bytea
) RETURNS text LANGUAGE plpgsql SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    receipt receipts;
    result text = 'written';
    -- Once, since `->` copies what it gives.
    all_changes jsonb = batch->'changes';
    places jsonb = batch->'places';
BEGIN
    IF batch->'revision' IS DISTINCT FROM '{REVISION}' THEN  -- The writer is of an older release.
        RAISE 'it has been migrated to a newer format. Upgrade swarmlog';
    END IF;
    INSERT INTO receipts VALUES (me, 0, NULL, now())
    ON CONFLICT (writer) DO UPDATE SET written = now() RETURNING * INTO receipt;
    IF receipt.number >= this THEN
        RETURN receipt.outcome;
    END IF;

    IF batch->'locks' = 'null' THEN
        PERFORM pg_advisory_xact_lock({STORE_LOCK});
    ELSE
        PERFORM pg_advisory_xact_lock_shared({STORE_LOCK});
        PERFORM CASE WHEN writes THEN pg_advisory_xact_lock({STREAM_LOCKS}, key)
            ELSE pg_advisory_xact_lock_shared({STREAM_LOCKS}, key) END
        FROM jsonb_to_recordset(batch->'locks') AS (key integer, writes boolean);
    END IF;

    IF fenced AND NOT EXISTS (SELECT FROM holders WHERE id = me AND died IS NULL FOR SHARE) THEN
        result = 'fenced';
    ELSIF EXISTS (
        SELECT FROM jsonb_to_recordset(batch->'premises')
            AS p (name bytea, head int8, origin int8, last_commit int8)
        LEFT JOIN streams s ON sha256(s.name) = sha256(p.name)
        WHERE p.head <> coalesce(s.head, 0)
            OR (p.last_commit > 0 AND p.last_commit IS DISTINCT FROM s.last_commit)
            OR (p.origin IS NOT NULL AND p.origin IS DISTINCT FROM s.origin)
    ) OR EXISTS (
        SELECT FROM jsonb_to_recordset(batch->'keys') AS new (name bytea, key bytea)
        JOIN streams s ON sha256(s.name) = sha256(new.name),
        LATERAL (SELECT FROM keys WHERE stream = s.id AND sha256(key) = sha256(new.key) LIMIT 1) k
    ) THEN
        result = 'stale';
    ELSE
        INSERT INTO blobs SELECT digest, substr(bytes, at, size)
        FROM jsonb_to_recordset(batch->'blobs') AS (digest text, at integer, size integer)
        ON CONFLICT DO NOTHING;

        WITH changes AS (
            SELECT * FROM jsonb_to_recordset(all_changes) AS (
                name bytea, origin int8, head int8, swarm bytea, client bytea, parent bytea,
                status text, owner text, deadline float8, tokens int8, created float8,
                updated float8, last_commit int8, fork boolean, terminal boolean,
                waiting_since float8, waits text, tenant bytea,
                runs jsonb, events jsonb, keys jsonb, digests jsonb, snapshot jsonb
            )
        ), made AS (
            INSERT INTO streams (name, origin, head, swarm, client, parent, status, owner,
                deadline, tokens, created, updated, last_commit, fork, terminal,
                waiting_since, waits, tenant)
            SELECT name, origin, head, swarm, client, parent, status, owner,
                deadline, tokens, created, updated, last_commit, fork, terminal,
                waiting_since, waits, tenant
            FROM changes WHERE created IS NOT NULL RETURNING id, name
        ), moved AS (
            UPDATE streams s SET head = c.head, status = coalesce(c.status, s.status),
                owner = CASE WHEN c.status IS NULL THEN s.owner ELSE c.owner END,
                deadline = CASE WHEN c.status IS NULL THEN s.deadline ELSE c.deadline END,
                waiting_since = CASE WHEN c.status IS NULL THEN s.waiting_since
                    ELSE c.waiting_since END,
                waits = CASE WHEN c.status IS NULL THEN s.waits ELSE c.waits END,
                tokens = coalesce(c.tokens, s.tokens), updated = c.updated,
                last_commit = c.last_commit
            FROM changes c WHERE c.created IS NULL AND sha256(s.name) = sha256(c.name)
            RETURNING s.id, c.runs, c.events, c.keys, c.digests, c.snapshot
        ), written AS (
            SELECT * FROM moved UNION ALL
            SELECT id, own->'runs', own->'events', own->'keys', own->'digests', own->'snapshot'
            FROM made, LATERAL (
                SELECT all_changes->(places->>encode(name, 'hex'))::int OFFSET 0
            ) AS place (own)
        ), new_events AS (
            INSERT INTO events
            SELECT id, (e->0)::int8, (e->1)::int8, substr(bytes, (e->2)::int, (e->3)::int)
            FROM written, jsonb_array_elements(events) e
        ), new_runs AS (
            INSERT INTO unnumbered (stream, seq, count, wanted)
            SELECT id, (r->1)::int8, (r->2)::int8, (r->3)::int8
            FROM written, jsonb_array_elements(runs) r ORDER BY (r->0)::int
        ), new_keys AS (
            INSERT INTO keys SELECT id, decode(key, 'hex'), value::int8
            FROM written, jsonb_each(keys)
        ), new_uses AS (
            INSERT INTO blob_uses SELECT id, jsonb_array_elements_text(digests) FROM written
            ON CONFLICT DO NOTHING
        )
        INSERT INTO snapshots
        SELECT id, (snapshot->0)::int8, substr(bytes, (snapshot->1)::int, (snapshot->2)::int)
        FROM written WHERE snapshot IS NOT NULL
        ON CONFLICT (stream) DO UPDATE SET seq = excluded.seq, data = excluded.data;

        IF batch ? 'deliveries' THEN
            INSERT INTO deliveries (id, consumer, stream, seq, owner, position)
            SELECT d.id, d.consumer, s.id, d.seq, d.owner, d.position
            FROM jsonb_to_recordset(batch->'deliveries')
                AS d (id int8, consumer bytea, stream bytea, seq int8, owner text, position int8)
            JOIN streams s ON sha256(s.name) = sha256(d.stream) ON CONFLICT DO NOTHING;
        END IF;
    END IF;

    UPDATE receipts SET number = this, outcome = result WHERE writer = me;
    RETURN result;
END $$;
"""

# `owners.py` explains these functions. The lock on a holder's row in `beats` serialises them.
_LIVENESS = f"""
CREATE OR REPLACE FUNCTION beat(me bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO beats VALUES (me, pg_postmaster_start_time(), clock_timestamp(), NULL)
    ON CONFLICT (holder) DO UPDATE SET start = excluded.start, heard = excluded.heard, asked = NULL;
    RETURN EXISTS (SELECT FROM holders WHERE id = me AND died IS NULL);
END $$;

CREATE OR REPLACE FUNCTION judge(
    whom bigint, is_gone boolean, silence float8, cut float8, restart float8, answer float8
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    latest beats;
    is_free boolean;
    quiet float8;
    grace float8;
BEGIN
    PERFORM pg_advisory_xact_lock({_JUDGE_LOCK});
    IF NOT EXISTS (SELECT FROM holders WHERE id = whom AND died IS NULL) THEN
        RETURN 'dead';
    END IF;
    IF NOT EXISTS (SELECT FROM beats WHERE holder = whom AND start = pg_postmaster_start_time())
    THEN
        INSERT INTO beats SELECT id, pg_postmaster_start_time(), NULL, clock_timestamp()
        FROM holders WHERE died IS NULL
        ON CONFLICT (holder) DO UPDATE SET start = excluded.start, heard = NULL,
            asked = excluded.asked WHERE beats.start <> excluded.start;
    END IF;
    SELECT * INTO latest FROM beats WHERE holder = whom FOR UPDATE;
    is_free = pg_try_advisory_xact_lock(whom);
    quiet = extract(epoch FROM clock_timestamp() - latest.heard);
    IF NOT is_free AND quiet < silence THEN
        RETURN 'alive';
    END IF;
    grace = CASE WHEN quiet IS NULL THEN restart WHEN is_free THEN cut ELSE answer END;
    IF (is_free AND is_gone) OR latest.asked + grace * interval '1 s' < clock_timestamp() THEN
        UPDATE holders SET died = clock_timestamp(), stopped = CASE
            WHEN is_free AND is_gone THEN clock_timestamp()
            WHEN is_free AND quiet < silence THEN latest.heard + lease * interval '1 s' END
        WHERE id = whom;
        DELETE FROM beats WHERE holder = whom;
        RETURN 'dead';
    END IF;
    IF latest.asked IS NULL THEN  -- All are asked, so that those who died together wait together.
        UPDATE beats SET asked = clock_timestamp() WHERE asked IS NULL;
    END IF;
    RETURN CASE WHEN is_free THEN 'doubtful' ELSE 'alive' END;
END $$;
"""

_TIDY = """
DELETE FROM receipts WHERE written < now() - interval '30 days';
DELETE FROM holders WHERE died < now() - interval '30 days'
    OR id IN (SELECT holder FROM beats WHERE asked < now() - interval '30 days');
DELETE FROM beats WHERE coalesce(heard, asked) < now() - interval '30 days'
    AND holder NOT IN (SELECT id FROM holders);
"""


def open_store(db: Connection, title: str, create: bool) -> int:
    """Give the store's revision. A writer passes `create`, which creates or migrates the store."""
    with db.transaction():
        revision = _revision_of(db, title)
    if not create:
        if not revision:
            raise NoStore.at(title)
        return revision
    deadline = time.monotonic() + EXIT_SECONDS
    while revision < REVISION:
        found = verdicts(db) if revision else set()  # This also records which holders have died.
        is_refused = "alive" in found and time.monotonic() > deadline
        if (revision := _migrate(db, title)) < REVISION:
            if is_refused:
                raise still_in_use(title)
            time.sleep(0.05)
    with db.transaction():
        db.rows(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")
        db.execute(_TIDY)
    if db.rows("SHOW fsync") == [("off",)]:
        logger.warning("%s runs with fsync = off, so a power cut can lose accepted turns.", title)
    return revision


def _migrate(db: Connection, title: str) -> int:
    """Give the resulting revision, which is the old one while an older runtime may be alive.

    All steps are one transaction, so a kill leaves the store in its old format.
    """
    db.seconds = LONG_SECONDS
    with db.transaction():
        db.rows(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")
        if (revision := _revision_of(db, title)) == REVISION:
            return revision
        last_id, progress = 0, None
        if revision:
            if db.rows("SELECT FROM holders WHERE died IS NULL LIMIT 1"):
                return revision
            db.rows(f"SELECT pg_advisory_xact_lock({STORE_LOCK})")
            query = "SELECT coalesce(max(id), 0), coalesce(sum(head), 0)::bigint FROM streams"
            ((last_id, events),) = db.rows(query)
            progress = MigrationProgress(title, events)
        # IF NOT EXISTS would want the right to create one, even where it has been made for us.
        elif not db.rows("SELECT FROM pg_namespace WHERE nspname = 'swarmlog'"):
            db.execute("CREATE SCHEMA swarmlog")
        functions = _COMMIT, _LIVENESS, positions.function(NUMBERING_LOCK)
        db.execute("SET LOCAL enable_seqscan = on")
        script = statements([*MIGRATIONS[revision:], functions], last_id)
        for done, statement in enumerate(script, 1):
            db.execute(statement)
            if progress:
                progress.report(done, len(script))
        db.rows("UPDATE swarmlog_format SET version = $1, revision = $2", FORMAT, REVISION)
    return REVISION


def _revision_of(db: Connection, title: str) -> int:
    """Give the number of steps that the store has had. A foreign or newer schema raises."""
    rows = db.rows(
        "SELECT relname FROM pg_depend JOIN pg_namespace n ON refobjid = n.oid "
        "LEFT JOIN pg_class c ON classid = 'pg_class'::regclass AND objid = c.oid "
        "WHERE refclassid = 'pg_namespace'::regclass AND nspname = 'swarmlog' AND deptype = 'n'"
    )
    if not rows:
        return 0
    if ("swarmlog_format",) not in rows:
        raise StoreError(
            f"{title} has a schema named swarmlog that is not a swarmlog store. "
            "Name another database."
        )
    ((version,),) = db.rows("SELECT max(version) FROM swarmlog.swarmlog_format")
    check_format(title, version)
    if version < 2:
        return int(version)
    ((revision,),) = db.rows("SELECT max(revision) FROM swarmlog.swarmlog_format")
    check_format(title, version, revision)
    return int(revision)
