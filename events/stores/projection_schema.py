"""The tables of stored projections, and what an erasure or a redaction does to them."""

from collections.abc import Sequence

from swarmlog.events import ambient
from swarmlog.events.stores.sql import Sql, as_bytes
from swarmlog.events.values import Usage

COUNTS = tuple(Usage.model_fields)
SUMS = ", ".join(f"sum({name})" for name in COUNTS)
ADD_TO_TOTALS = "ON CONFLICT (erased, quarter, kind) DO UPDATE SET " + ", ".join(
    f"{name} = usage_totals.{name} + excluded.{name}" for name in ("calls", *COUNTS)
)
_NEW_EPOCH = "UPDATE projection_epoch SET epoch = epoch + 1"
_LATEST = (
    "latest = CASE WHEN excluded.latest > usage_totals.latest "
    "THEN excluded.latest ELSE usage_totals.latest END"
)


def projection_schema(binary: str, clustered: str) -> str:
    """
    Args:
        binary: The dialect's type for bytes.
        clustered: What makes a table keep its rows in its primary key.
    """
    counts = ", ".join(f"{name} bigint NOT NULL" for name in COUNTS)
    return f"""
CREATE TABLE projection_epoch (id integer PRIMARY KEY, epoch bigint NOT NULL);
INSERT INTO projection_epoch VALUES (1, 0);
CREATE TABLE projection_values (
    key {binary} PRIMARY KEY, stream bigint, client {binary}, position bigint NOT NULL,
    data {binary} NOT NULL
);
CREATE INDEX projection_values_by_stream ON projection_values (stream);
CREATE TABLE usage_kinds (id bigint PRIMARY KEY, data {binary} NOT NULL);
CREATE TABLE usage_calls (
    session bigint, position bigint, time float8 NOT NULL, quarter bigint NOT NULL,
    kind bigint NOT NULL, {counts}, PRIMARY KEY (session, position)
) {clustered};
CREATE INDEX usage_calls_by_quarter ON usage_calls (quarter);
CREATE TABLE usage_totals (
    erased integer, quarter bigint, kind bigint, latest float8 NOT NULL, calls bigint NOT NULL,
    {counts}, PRIMARY KEY (erased, quarter, kind)
) {clustered};
CREATE TABLE forging_sessions (stream bigint PRIMARY KEY, data {binary} NOT NULL);
CREATE TABLE search_signatures (
    stream bigint, first_seq bigint, last_seq bigint NOT NULL, data {binary} NOT NULL,
    PRIMARY KEY (stream, first_seq)
) {clustered}
"""


def on_erasure(ids: Sequence[int]) -> list[str]:
    """The statements that must run before these streams are deleted."""
    listed = ",".join(map(str, ids))
    theirs = f"FROM usage_calls WHERE session IN ({listed})"
    negated = ", ".join(f"-sum({name})" for name in COUNTS)
    return [
        _NEW_EPOCH,
        f"INSERT INTO usage_totals SELECT 1, quarter, kind, max(time), count(*), {SUMS} {theirs} "
        f"GROUP BY quarter, kind {ADD_TO_TOTALS}, {_LATEST}",
        f"INSERT INTO usage_totals SELECT 0, quarter, kind, 0, -count(*), {negated} {theirs} "
        f"GROUP BY quarter, kind {ADD_TO_TOTALS}",
        f"DELETE {theirs}",
        *_without_values(listed),
        f"DELETE FROM forging_sessions WHERE stream IN ({listed})",
        f"DELETE FROM search_signatures WHERE stream IN ({listed})",
    ]


def on_tenant_erasure(sql: Sql, tenant: str) -> None:
    """The tenant's usage stays in the store's totals, under new kinds that do not name it."""
    # A client that has only bans has no stream by which its projections' values could be found.
    sql("DELETE FROM projection_values WHERE stream IS NULL")
    for (kind,) in sql("SELECT id FROM usage_kinds WHERE tenant = ?", as_bytes(tenant)):
        new = ambient.random().getrandbits(63)
        sql("UPDATE usage_totals SET kind = ? WHERE kind = ?", new, kind)
        sql("UPDATE usage_kinds SET id = ?, tenant = NULL WHERE id = ?", new, kind)


def on_redaction(id: int) -> list[str]:
    """The statements that must run when events of this stream are overwritten.

    An empty signature matches every search, and empty data makes `agents tools` fold the session.
    """
    return [
        _NEW_EPOCH,
        *_without_values(str(id)),
        f"UPDATE forging_sessions SET data = substr(data, 1, 0) WHERE stream = {id}",
        f"UPDATE search_signatures SET data = substr(data, 1, 0) WHERE stream = {id}",
    ]


def _without_values(ids: str) -> list[str]:
    """A fold cannot be undone, so each value that the streams had a part in is built anew."""
    return [
        f"DELETE FROM projection_values WHERE stream IN ({ids})",
        "DELETE FROM projection_values WHERE stream IS NULL AND "
        f"(client IS NULL OR client IN (SELECT client FROM streams WHERE id IN ({ids})))",
    ]
