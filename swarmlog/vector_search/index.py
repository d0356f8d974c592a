"""The search index of one storage in one scope, which follows the items whoever changes them.

`Index` decides what must be embedded, and `Matrix` holds the vectors and ranks them.
"""

import asyncio
import copy
import threading
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from swarmlog.definitions.item_filter import ItemFilter
from swarmlog.definitions.state import Storage
from swarmlog.events.codec import Blob
from swarmlog.events.errors import InvalidRequest, describe
from swarmlog.events.log import Log
from swarmlog.events.plain import to_text
from swarmlog.projections.scope_state import Id, Item, Items
from swarmlog.tools import user_code
from swarmlog.vector_search.embedding import Embedding, EmbeddingContext, Vector, Vectors

T = TypeVar("T")
Read = Callable[[], Awaitable[Items]]


class Embedded(NamedTuple):
    items: Sequence[Item]
    keys: Sequence[dict[str, str]]
    """Each item's texts, by their digests."""
    vectors: Vectors


NOTHING = Embedded((), (), {})


class Index:
    def __init__(self, storage: Storage, embedding: Embedding, log: Log) -> None:
        self._storage, self._embedding, self._log = storage, embedding, log
        self._matrix = Matrix()
        self._lock = asyncio.Lock()
        """This guards the matrix, and is never held while anything is embedded."""
        self._thread_lock = threading.Lock()
        """This guards it too, since a thread goes on when its caller is cancelled."""
        self._catching_up = asyncio.Lock()

    async def embed(self, items: Sequence[Item], context: EmbeddingContext) -> Embedded:
        """Get the items' vectors, asking the embedder for what the matrix and the log lack."""
        await self._embedding.load(context.settings)
        texts = partial(_texts, self._storage, items)
        try:
            async with asyncio.timeout(context.settings.tool_timeout):
                own_texts = await user_code.call(texts)
        except TimeoutError:
            raise InvalidRequest(
                f"The index of storage '{self._storage.name}' took too long (tool_timeout)."
            ) from None
        keys = await asyncio.to_thread(lambda: list(map(self._pieces, own_texts)))
        wanted = {key: text for own in keys for key, text in own.items()}
        async with self._lock:
            known = await self._run(self._matrix.held, (each.fields["id"] for each in items))
        for blob in {each.vectors for each in items if each.vectors}:
            known |= await asyncio.to_thread(self._embedding.from_blob, await self._log.blob(blob))
        new = {key: text for key, text in wanted.items() if key not in known}
        known |= await self._embedding.vectors(new, context)
        return Embedded(items, keys, {key: known[key] for key in wanted})

    def _pieces(self, texts: list[str]) -> dict[str, str]:
        return {key: it for text in texts for key, it in self._embedding.pieces(text).items()}

    async def blob(self, embedded: Embedded) -> Blob:
        return await asyncio.to_thread(self._embedding.to_blob, embedded.vectors)

    async def follow(self, read: Read, embedded: Embedded = NOTHING) -> None:
        """Add a change to the index. Others' changes are noted, and left to the next search."""

        def take(items: Items) -> None:
            self._matrix.track(items)
            self._matrix.fill(*embedded)

        async with self._lock:
            await self._run(take, await read())

    async def search(
        self,
        read: Read,
        query: str,
        limit: int,
        similarity: float,
        where: ItemFilter,
        context: EmbeddingContext,
    ) -> list[tuple[Item, float]]:
        # The query goes first, since its vector gives the size that stored ones must have.
        vector = await self._embedding.query(query, context)

        def find_stale(items: Items) -> list[Item]:
            self._matrix.track(items)
            return self._matrix.stale()

        async with self._catching_up:
            async with self._lock:
                stale = await self._run(find_stale, await read())
            if stale:
                await self.follow(read, await self.embed(stale, context))
        async with self._lock:
            return await self._run(self._matrix.best, vector, limit, similarity, where)

    async def _run(self, work: Callable[..., T], *args: Any) -> T:
        def alone() -> T:
            with self._thread_lock:
                return work(*args)

        return await asyncio.to_thread(alone)


def _texts(storage: Storage, items: Sequence[Item]) -> list[list[str]]:
    return [[text for text in _own_texts(storage, each.fields) if text.strip()] for each in items]


def _own_texts(storage: Storage, fields: dict[str, Any]) -> list[str]:
    if storage.index is None:
        values = [each for name in fields if name != "id" for each in _as_list(fields[name])]
        return ["\n".join(each for each in values if isinstance(each, str))]
    if not callable(storage.index):
        return [to_text(each) for name in storage.index for each in _as_list(fields.get(name))]
    subject = f"The index of storage '{storage.name}', given item {fields['id']!r},"
    try:
        texts = _as_list(storage.index(copy.deepcopy(fields)))
    except Exception as error:
        raise InvalidRequest(f"{subject} raised {describe(error)}") from error
    if not all(isinstance(each, str) for each in texts):
        raise InvalidRequest(f"{subject} must give a text or a list of texts.")
    return texts


def _as_list(value: Any) -> list[Any]:
    values = value if isinstance(value, list | tuple) else [value]
    return [each for each in values if each is not None]


class _Entry(NamedTuple):
    item: Item
    """The item as it was when its rows were made."""
    rows: dict[str, int]
    """The numbers of its rows, by the digest of their text."""


class Matrix:
    """The items' vectors, a row for each text, changed in place by one thread at a time."""

    def __init__(self) -> None:
        self._seen = Items()
        self._stale: dict[Id, Item] = {}
        """The items whose rows are missing, or those of an earlier version."""
        self._entries: dict[Id, _Entry] = {}
        self._owners: list[tuple[Id, str]] = []
        self._vectors: Vector = np.empty((0, 0), np.float32)
        self._positions = np.empty(0, np.int64)
        self._most_rows = 1

    def track(self, items: Items) -> None:
        for id in items.changed_since(self._seen):
            if item := items.get(id):
                self._stale[id] = item
            else:
                self._stale.pop(id, None)
                self._drop(id)
        self._seen = items
        if len(self._owners) * 4 < len(self._vectors):
            self._resize(len(self._owners) * 2, self._vectors.shape[1])

    def stale(self) -> list[Item]:
        return list(self._stale.values())

    def held(self, ids: Iterable[Id]) -> Vectors:
        rows = (self._entries[id].rows for id in ids if id in self._entries)
        return {key: self._vectors[row].copy() for each in rows for key, row in each.items()}

    def fill(self, items: Sequence[Item], keys: Sequence[Iterable[str]], vectors: Vectors) -> None:
        """Give these items the rows of their texts, unless they have gone or are up to date."""
        for item, own in zip(items, keys, strict=True):
            if (latest := self._stale.get(id := item.fields["id"])) is None:
                continue
            if latest.fields == item.fields:
                del self._stale[id]
            self._drop(id)
            rows = {key: self._add(id, key, vectors[key], latest.position) for key in own}
            self._entries[id] = _Entry(item, rows)
            self._most_rows = max(self._most_rows, len(rows))
        if not self._stale:
            self._stale = {}  # An emptied dictionary keeps its size, and is slow to go through.

    def best(
        self, query: Vector, limit: int, similarity: float, where: ItemFilter
    ) -> list[tuple[Item, float]]:
        """The items nearest to the query. Of equal scores, the earlier item's comes first."""
        if not self._owners:
            return []
        # Rounded, so that a text scores 1 against itself, and a threshold holds as it is written.
        scores = (self._vectors[: len(self._owners)] @ query).astype(np.float64).round(6)
        scores.clip(-1, 1, out=scores)
        if where.allowed:
            taken = [where.takes(self._entries[id].item.fields) for id, _ in self._owners]
            scores[np.logical_not(taken)] = -np.inf
        if (enough := limit * self._most_rows) < len(scores):
            similarity = max(similarity, np.partition(scores, -enough)[-enough])
        rows = np.flatnonzero(scores >= similarity)
        found: dict[Id, float] = {}
        for row in rows[np.lexsort((self._positions[rows], -scores[rows]))]:
            found.setdefault(self._owners[row][0], float(scores[row]))
            if len(found) == limit:
                break
        return [(self._entries[id].item, score) for id, score in found.items()]

    def _add(self, id: Id, key: str, vector: Vector, position: int) -> int:
        if (row := len(self._owners)) == len(self._vectors):
            self._resize(max(4, row * 2), len(vector))
        self._vectors[row], self._positions[row] = vector, position
        self._owners.append((id, key))
        return row

    def _drop(self, id: Id) -> None:
        """Remove an item's rows, and fill each gap with the last row."""
        entry = self._entries.pop(id, None)
        for row in sorted(entry.rows.values(), reverse=True) if entry else ():
            other, key = self._owners.pop()
            if row < (last := len(self._owners)):
                self._vectors[row] = self._vectors[last]
                self._positions[row] = self._positions[last]
                self._owners[row], self._entries[other].rows[key] = (other, key), row

    def _resize(self, capacity: int, size: int) -> None:
        vectors, positions = np.empty((capacity, size), np.float32), np.empty(capacity, np.int64)
        if used := len(self._owners):
            vectors[:used], positions[:used] = self._vectors[:used], self._positions[:used]
        self._vectors, self._positions = vectors, positions
