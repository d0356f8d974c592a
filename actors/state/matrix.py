"""The vectors of one storage's items, a row for each text, changed in place."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from swarmlog.actors.state.embedding import Vector, Vectors
from swarmlog.projections.scope_state import Id, Item, Items


class _Entry(NamedTuple):
    item: Item
    """As it was when its rows were made."""
    rows: dict[str, int]
    """By the digest of their text."""


class Matrix:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._seen = Items()
        self._behind: dict[Id, Item] = {}
        """The items whose rows are missing, or those of an earlier version."""
        self._entries: dict[Id, _Entry] = {}
        self._owners: list[tuple[Id, str]] = []
        self._vectors: Vector = np.empty((0, 0), np.float32)
        self._positions = np.empty(0, np.int64)
        self._most_rows = 1

    def track(self, items: Items) -> None:
        for id in items.changed_since(self._seen):
            if item := items.get(id):
                self._behind[id] = item
            else:
                self._behind.pop(id, None)
                self._drop(id)
        self._seen = items
        if len(self._owners) * 4 < len(self._vectors):
            self._resize(len(self._owners) * 2, self._vectors.shape[1])

    def behind(self) -> list[Item]:
        return list(self._behind.values())

    def held(self, ids: Iterable[Id]) -> Vectors:
        rows = (self._entries[id].rows for id in ids if id in self._entries)
        return {key: self._vectors[row].copy() for each in rows for key, row in each.items()}

    def fill(self, items: Sequence[Item], keys: Sequence[Iterable[str]], vectors: Vectors) -> None:
        """Give these items the rows of their texts, unless they have gone or are up to date."""
        for item, own in zip(items, keys, strict=True):
            if (latest := self._behind.get(id := item.fields["id"])) is None:
                continue
            if latest.fields == item.fields:
                del self._behind[id]
            self._drop(id)
            rows = {key: self._add(id, key, vectors[key], latest.position) for key in own}
            self._entries[id] = _Entry(item, rows)
            self._most_rows = max(self._most_rows, len(rows))
        if not self._behind:
            self._behind = {}  # An emptied dictionary keeps its size, and is slow to go through.

    def best(self, query: Vector, limit: int, similarity: float) -> list[tuple[Item, float]]:
        """Of equal scores, the earlier item's comes first."""
        if not self._owners:
            return []
        # Rounded, so that a text scores 1 against itself, and a threshold holds as it is written.
        scores = (self._vectors[: len(self._owners)] @ query).astype(np.float64).round(6)
        if (enough := limit * self._most_rows) < len(scores):
            similarity = max(similarity, np.partition(scores, -enough)[-enough])
        rows = np.flatnonzero(scores.clip(-1, 1, out=scores) >= min(similarity, 1))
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
        """The last row fills each gap."""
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
