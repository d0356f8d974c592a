"""Search in one storage of one home. It follows the items, whoever changes them."""

import asyncio
import copy
import threading
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from swarmlog.actors.state.embedding import Embedding, Terms, Vectors, digest
from swarmlog.actors.state.matrix import Matrix
from swarmlog.definitions.state import Storage
from swarmlog.events.codec import Blob
from swarmlog.events.errors import InvalidRequest, describe
from swarmlog.events.log import Log
from swarmlog.events.plain import to_text
from swarmlog.projections.scope_state import Item, Items
from swarmlog.tools import user_code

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
        self._turn = asyncio.Lock()
        """Never held while anything is embedded."""
        self._in_use = threading.Lock()
        """A thread goes on when its caller is cancelled."""
        self._catching_up = asyncio.Lock()

    async def embed(self, items: Sequence[Item], terms: Terms) -> Embedded:
        """Asks the embedder only for what neither the matrix nor the log has."""
        texts = partial(_texts, self._storage, items)
        try:
            async with asyncio.timeout(terms.settings.tool_timeout):
                keys, wanted = await user_code.call(texts)
        except TimeoutError:
            raise InvalidRequest(
                f"The index of storage '{self._storage.name}' took too long (tool_timeout)."
            ) from None
        async with self._turn:
            known = await self._run(self._matrix.held, (each.fields["id"] for each in items))
        for blob in {each.vectors for each in items if each.vectors}:
            known |= await asyncio.to_thread(self._embedding.from_blob, await self._log.blob(blob))
        new = {key: text for key, text in wanted.items() if key not in known}
        known |= await self._embedding.vectors(new, terms)
        return Embedded(items, keys, {key: known[key] for key in wanted})

    async def blob(self, embedded: Embedded) -> Blob:
        return await asyncio.to_thread(self._embedding.to_blob, embedded.vectors)

    async def follow(self, read: Read, embedded: Embedded = NOTHING) -> None:
        """Take a change in. What others have changed is noted, and left to the next search."""

        def take(items: Items) -> None:
            self._matrix.track(items)
            self._matrix.fill(*embedded)

        async with self._turn:
            await self._run(take, await read())

    async def search(
        self, read: Read, query: str, limit: int, similarity: float, terms: Terms
    ) -> list[tuple[Item, float]]:
        # First, for it also tells the size that stored vectors must have.
        (vector,) = (await self._embedding.vectors({digest(query): query}, terms)).values()

        def lacking(items: Items) -> list[Item]:
            self._matrix.track(items)
            return self._matrix.behind()

        async with self._catching_up:
            async with self._turn:
                behind = await self._run(lacking, await read())
            if behind:
                await self.follow(read, await self.embed(behind, terms))
        async with self._turn:
            return await self._run(self._matrix.best, vector, limit, similarity)

    async def _run(self, work: Callable[..., T], *args: Any) -> T:
        def alone() -> T:
            with self._in_use:
                return work(*args)

        return await asyncio.to_thread(alone)


def _texts(storage: Storage, items: Sequence[Item]) -> tuple[list[dict[str, str]], dict[str, str]]:
    keys = [
        {digest(text): text for text in _own_texts(storage, each.fields) if text.strip()}
        for each in items
    ]
    return keys, {key: text for own in keys for key, text in own.items()}


def _own_texts(storage: Storage, fields: dict[str, Any]) -> list[str]:
    if storage.index is None:
        values = [each for name in fields if name != "id" for each in _several(fields[name])]
        return ["\n".join(each for each in values if isinstance(each, str))]
    if not callable(storage.index):
        return [to_text(each) for name in storage.index for each in _several(fields.get(name))]
    subject = f"The index of storage '{storage.name}', given item {fields['id']!r},"
    try:
        texts = _several(storage.index(copy.deepcopy(fields)))
    except Exception as error:
        raise InvalidRequest(f"{subject} raised {describe(error)}") from error
    if not all(isinstance(each, str) for each in texts):
        raise InvalidRequest(f"{subject} must give a text or a list of texts.")
    return texts


def _several(value: Any) -> list[Any]:
    values = value if isinstance(value, list | tuple) else [value]
    return [each for each in values if each is not None]
