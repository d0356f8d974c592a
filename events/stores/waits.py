"""A session's waits, as two columns beside its stream, so that a list of them needs no fold."""

import json

from swarmlog.events.log import Summary, WaitEntry

UNLISTED = "null"
"""The waits of a session that an earlier release left waiting. Only its events can tell them."""
_WAS_WAITING = "status = 'waiting' AND parent IS NULL"

MIGRATION = f"""
ALTER TABLE streams ADD COLUMN waiting_since float8;
ALTER TABLE streams ADD COLUMN waits text;
UPDATE streams SET waiting_since = 0, waits = '{UNLISTED}' WHERE {_WAS_WAITING};
CREATE INDEX streams_by_wait ON streams (waiting_since, id) WHERE waiting_since IS NOT NULL
"""
BEFORE_MIGRATION = (
    f"CASE WHEN {_WAS_WAITING} THEN CAST(0 AS float8) END",
    f"CASE WHEN {_WAS_WAITING} THEN '{UNLISTED}' END",
)
"""Expressions for the two columns, as the migration will fill them."""


def columns(summary: Summary | None) -> tuple[float | None, str | None]:
    """When the longest wait began, and all of the waits."""
    if summary is None or summary.waits == ():
        return None, None
    return min((each.created for each in summary.waits or ()), default=0), json.dumps(summary.waits)


def entries(waits: str | None) -> tuple[WaitEntry, ...] | None:
    if waits == UNLISTED:
        return None
    return tuple(WaitEntry(*each) for each in json.loads(waits or "[]"))
