"""Giving events their positions after their commit, since commits become visible out of order.

A commit only adds rows to `unnumbered`. `number_events` takes a lock, and moves the rows that it
can see to `positions`. So positions become visible in their own order, and writers never wait for
one another. Any process may call it, which is why a writer's death holds nothing up.
"""

from swarmlog.events.stores.migration import IN_SLICE

NUMBERING_SECONDS = 0.05
"""How long after a commit its writer numbers it, for the readers that may not write."""

# A stream's lock is held until its commit is visible, so `id` follows the order of its events.
_TABLES = """
CREATE TABLE positions (position bigint PRIMARY KEY, stream bigint NOT NULL, seq bigint NOT NULL);
CREATE INDEX positions_by_stream ON positions (stream);
CREATE TABLE last_position (position bigint PRIMARY KEY) WITH (fillfactor = 10);
CREATE TABLE unnumbered (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, stream bigint NOT NULL,
    seq bigint NOT NULL, count bigint NOT NULL, wanted bigint NOT NULL
) WITH (vacuum_truncate = false);
"""
_OLD_EVENTS = f"""
INSERT INTO positions
SELECT (SELECT coalesce(max(position), 0) FROM positions) + before + seq, id, seq FROM (
    SELECT id, head, sum(head) OVER (ORDER BY id) - head AS before FROM streams WHERE id {IN_SLICE}
) s, generate_series(1, head) AS seq
"""
_LAST = "INSERT INTO last_position SELECT coalesce(max(position), 0) FROM positions"
MIGRATION = _TABLES, _OLD_EVENTS, _LAST

BEFORE_MIGRATION = """
SELECT before + seq AS position, id AS stream, seq FROM (
    SELECT id, head, (sum(head) OVER (ORDER BY id) - head)::bigint AS before FROM streams
) s, (SELECT ?::bigint AS after, ?::bigint AS most) asked,
generate_series(greatest(after - before, 0) + 1, least(head, after - before + most)) AS seq
ORDER BY 1
"""
"""A page of the positions that `MIGRATION` would give. Format 1 has no order across streams."""
LAST_BEFORE_MIGRATION = "SELECT coalesce(sum(head), 0)::bigint FROM streams"


def function(lock: str) -> str:
    """A row starts at its `wanted` position if that is still ahead, and else at the next one."""
    return f"""
CREATE OR REPLACE FUNCTION number_events(waits boolean) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM unnumbered) AND current_setting('transaction_read_only') = 'off'
        AND has_table_privilege('positions', 'INSERT')
    THEN
        IF waits THEN
            PERFORM pg_advisory_xact_lock({lock});
        ELSIF NOT pg_try_advisory_xact_lock({lock}) THEN
            RETURN NULL;
        END IF;
        WITH taken AS (
            DELETE FROM unnumbered RETURNING *
        ), counted AS (
            SELECT *, sum(count) OVER (ORDER BY id) - count AS before FROM taken
        ), placed AS (
            SELECT *, before + greatest(
                (SELECT position + 1 FROM last_position), max(wanted - before) OVER (ORDER BY id)
            ) AS first FROM counted
        ), numbered AS (
            INSERT INTO positions SELECT first + step, stream, seq + step
            FROM placed, generate_series(0, count - 1) AS step RETURNING position
        )
        UPDATE last_position SET position = new.position
        FROM (SELECT max(position) AS position FROM numbered) new WHERE new.position IS NOT NULL;
    END IF;
    RETURN coalesce((SELECT max(position) FROM positions), 0);
END $$;
"""
