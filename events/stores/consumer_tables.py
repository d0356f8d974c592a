"""The tables `checkpoints` and `deliveries`, which are alike in SQLite and PostgreSQL."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

from swarmlog.events.consumers import FURTHEST, Backlog, Checkpoint, Deliveries, Delivery
from swarmlog.events.stores.revisions import HAS_CONSUMERS
from swarmlog.events.stores.sql import Row, Sql, as_bytes, as_text, marks, slices
from swarmlog.events.stores.tables import Tables

REPORTS = "report/"
"""How the built-in reports' names begin. Their checkpoints stay with their tables, in one store."""
_ROWS_PER_STATEMENT = 250
_INSERT = "INSERT INTO deliveries (id, consumer, stream, seq, owner, position)"
REGISTER = "INSERT INTO checkpoints VALUES (?, ?, NULL, ?) ON CONFLICT DO NOTHING"
_JOINED = "FROM deliveries d JOIN streams s ON s.id = d.stream WHERE d.consumer = ?"
_SAME_STREAM = "(stream, consumer) = (SELECT stream, consumer FROM deliveries WHERE id = ?)"


def schema(name: str) -> str:
    """The tables, given a store's type for names."""
    return f"""
CREATE TABLE checkpoints (
    consumer {name} PRIMARY KEY, position bigint NOT NULL, owner text, stopped {name}
);
CREATE TABLE deliveries (
    id bigint PRIMARY KEY, consumer {name} NOT NULL, stream bigint NOT NULL, seq bigint NOT NULL,
    owner text NOT NULL, position bigint NOT NULL, due double precision NOT NULL DEFAULT 0,
    attempts bigint NOT NULL DEFAULT 0, error {name}, UNIQUE (stream, consumer, seq)
);
CREATE INDEX deliveries_by_owner ON deliveries (consumer, owner, due);
"""


def insertion(new: Delivery, is_named: str = "name = ?") -> Row:
    """The query that stores the delivery, followed by its values."""
    query = (
        f"{_INSERT} SELECT ?, ?, id, ?, ?, ? FROM streams WHERE {is_named} ON CONFLICT DO NOTHING"
    )
    names = as_bytes(new.consumer), as_bytes(new.stream)
    return query, new.id, names[0], new.seq, new.owner, new.position, names[1]


def move_checkpoint(sql: Sql, seen: Checkpoint, position: int, ids: Mapping[int, int]) -> bool:
    """`Deliveries.advance`, as a part of a transaction that may store more."""
    name, owner = as_bytes(seen.consumer), seen.owner or ""
    moved = sql(
        "UPDATE checkpoints SET position = ? WHERE consumer = ? AND position = ? "
        "AND coalesce(owner, '') = ? AND stopped IS NULL RETURNING 1",
        *(position, name, seen.position, owner),
    )
    for some in slices(list(ids.items()), _ROWS_PER_STATEMENT) if moved else ():
        rows = ",".join(["(CAST(? AS bigint), CAST(? AS bigint))"] * len(some))
        sql(
            f"{_INSERT} SELECT column2, ?, stream, seq, ?, position FROM (VALUES {rows}) "
            "AS new CROSS JOIN positions WHERE position = column1 ON CONFLICT DO NOTHING",
            *(name, owner, *chain(*some)),
        )
    return bool(moved)


class ConsumerTables(Tables):
    """The part of `Log` that serves consumers."""

    @property
    def deliveries(self) -> Deliveries:
        return _DeliveryTables(self._query_if_migrated, self._transact, self._among, self._whose)

    async def _query_if_migrated(self, query: str, *values: object) -> list[Row]:
        return await self._query(query, *values) if self.revision >= HAS_CONSUMERS else []


@dataclass(frozen=True)
class _DeliveryTables:
    query: Callable[..., Awaitable[list[Row]]]
    transact: Callable[[Callable[[Sql], Any]], Awaitable[Any]]
    equals: Callable[[str], str]
    """Gives the test that a column of names holds the next value."""
    whose: Callable[[str | None, str | None], tuple[str, list[bytes]]]
    """Gives the test that a stream is the client's or the tenant's, and its values."""

    async def checkpoint(self, consumer: str) -> Checkpoint | None:
        query = "SELECT position, owner, stopped FROM checkpoints WHERE consumer = ?"
        for position, owner, stopped in await self.query(query, as_bytes(consumer)):
            return Checkpoint(consumer, position, owner, stopped and as_text(stopped))
        return None

    async def register(self, consumer: str, position: int) -> None:
        await self.restore(Checkpoint(consumer, position), ())

    async def claim(self, seen: Checkpoint, owner: str) -> None:
        query = "UPDATE checkpoints SET owner = ? WHERE consumer = ? AND coalesce(owner, '') = ?"
        await self._write((query, owner, as_bytes(seen.consumer), seen.owner or ""))

    async def advance(self, seen: Checkpoint, position: int, ids: Mapping[int, int]) -> bool:
        return bool(await self.transact(lambda sql: move_checkpoint(sql, seen, position, ids)))

    async def remove(self, consumer: str) -> None:
        await self._write(
            ("DELETE FROM checkpoints WHERE consumer = ?", as_bytes(consumer)),
            ("DELETE FROM deliveries WHERE consumer = ?", as_bytes(consumer)),
        )

    async def restore(
        self, checkpoint: Checkpoint | None, deliveries: Collection[Delivery]
    ) -> None:
        statements = [
            insertion(each._replace(owner="nobody"), self.equals("name")) for each in deliveries
        ]
        if checkpoint:
            consumer, position, _, stopped = checkpoint
            statements.append(
                (REGISTER, as_bytes(consumer), position, stopped and as_bytes(stopped))
            )
        await self._write(*statements)

    async def rewind(self, consumer: str, position: int) -> None:
        name = as_bytes(consumer)
        back = "UPDATE checkpoints SET position = ? WHERE consumer = ? AND position > ?"
        await self._write(
            (back, position, name, position),
            ("DELETE FROM deliveries WHERE consumer = ? AND position > ?", name, position),
        )

    async def stop(self, consumer: str, reason: str) -> None:
        query = "UPDATE checkpoints SET stopped = ? WHERE consumer = ?"
        await self._write((query, as_bytes(reason), as_bytes(consumer)))

    async def resume(self, consumer: str) -> None:
        await self._write(
            ("UPDATE checkpoints SET stopped = NULL WHERE consumer = ?", as_bytes(consumer)),
            ("UPDATE deliveries SET due = 0 WHERE consumer = ? AND due > 0", as_bytes(consumer)),
        )

    async def of_stream(self, consumer: str, stream: str, limit: int) -> list[Delivery]:
        own = f"d.stream = (SELECT id FROM streams WHERE {self.equals('name')})"
        return await self._select(consumer, f"{own} ORDER BY d.seq", limit, as_bytes(stream))

    async def first_of_client(self, consumer: str, client: str) -> Delivery | None:
        test, names = self.whose(client, None)
        own = f"d.stream IN (SELECT id FROM streams WHERE {test})"
        found = await self._select(consumer, f"{own} ORDER BY d.error IS NULL", 1, *names)
        return found[0] if found else None

    async def page(self, consumer: str, after: int, limit: int) -> list[Delivery]:
        return await self._select(consumer, "d.id > ? ORDER BY d.id", limit, after)

    async def held_up(self, consumer: str, limit: int, tenant: str | None = None) -> list[Delivery]:
        test, names = self.whose(None, tenant)
        rest = f"{test} AND d.error IS NOT NULL ORDER BY d.position, s.id"
        return await self._select(consumer, rest, limit, *names)

    async def backlog(self, consumer: str, tenant: str | None = None) -> Backlog:
        test, names = self.whose(None, tenant)
        query = f"SELECT count(*), min(d.position), count(d.error) {_JOINED} AND {test}"
        rows = await self.query(query, as_bytes(consumer), *names)
        return Backlog(*rows[0]) if rows else Backlog(0, None, 0)

    async def consumers(self) -> list[str]:
        query = "SELECT consumer FROM checkpoints UNION SELECT consumer FROM deliveries ORDER BY 1"
        names = [as_text(name) for (name,) in await self.query(query)]
        return [each for each in names if not each.startswith(REPORTS)]

    async def owners(self, consumer: str) -> list[str]:
        query = "SELECT DISTINCT owner FROM deliveries WHERE consumer = ?"
        return [owner for (owner,) in await self.query(query, as_bytes(consumer))]

    async def due_streams(self, consumer: str, owner: str, now: float, limit: int) -> list[str]:
        rows = await self.query(
            "SELECT name FROM (SELECT stream, max(due) AS due, min(position) AS position "
            "FROM deliveries WHERE consumer = ? AND owner = ? AND (due <= ? OR due > ?) "
            "GROUP BY stream) AS d JOIN streams ON id = stream ORDER BY due, position LIMIT ?",
            *(as_bytes(consumer), owner, float(now), now + FURTHEST, limit),
        )
        return [as_text(name) for (name,) in rows]

    async def adopt(self, consumer: str, dead: str, owner: str) -> None:
        query = "UPDATE deliveries SET owner = ?, due = 0 WHERE consumer = ? AND owner = ?"
        await self._write((query, owner, as_bytes(consumer), dead))

    async def note(self, delivery: Delivery) -> None:
        id, error = delivery.id, delivery.error and as_bytes(delivery.error)
        outcome = "UPDATE deliveries SET attempts = ?, error = ? WHERE id = ?"
        await self._write(
            (outcome, delivery.attempts, error, id),
            (f"UPDATE deliveries SET due = ? WHERE {_SAME_STREAM}", float(delivery.due), id),
        )

    async def delete(self, ids: Collection[int]) -> None:
        parts = slices(sorted(ids), _ROWS_PER_STATEMENT)
        await self._write(
            *((f"DELETE FROM deliveries WHERE id IN ({marks(len(some))})", *some) for some in parts)
        )

    async def skip(self, delivery: Delivery) -> None:
        await self._write(
            (f"UPDATE deliveries SET due = 0 WHERE {_SAME_STREAM}", delivery.id),
            ("DELETE FROM deliveries WHERE id = ?", delivery.id),
        )

    async def _select(
        self, consumer: str, rest: str, limit: int, *values: object
    ) -> list[Delivery]:
        rows = await self.query(
            "SELECT d.id, s.name, d.seq, d.owner, d.position, d.due, d.attempts, d.error "
            f"{_JOINED} AND {rest} LIMIT ?",
            *(as_bytes(consumer), *values, limit),
        )
        return [
            Delivery(id, consumer, as_text(stream), *row)._replace(error=error and as_text(error))
            for id, stream, *row, error in rows
        ]

    async def _write(self, *statements: Row) -> None:
        """Each is a query, followed by its values."""
        await self.transact(lambda sql: [sql(*each) for each in statements])
