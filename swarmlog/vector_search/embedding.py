"""Turning texts into checked unit vectors, from a cache or else from the embedder."""

import asyncio
import hashlib
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from swarmlog.definitions.embedder import Embedder
from swarmlog.definitions.hooks import Hooks, method
from swarmlog.definitions.model import ProviderError
from swarmlog.definitions.settings import Settings
from swarmlog.events.codec import Blob, unpack
from swarmlog.events.errors import InvalidRequest, describe
from swarmlog.providers.embedders import HttpEmbedder, runner
from swarmlog.providers.local_embedder import LocalEmbedder
from swarmlog.tools import user_code
from swarmlog.tools.hook_calls import HookCaller
from swarmlog.vector_search.splitting import most_tokens, split

Vector = NDArray[np.float32]
Vectors = dict[str, Vector]
"""Vectors by the digest of their text."""

_MAX_RECENT = 4096
_AT_ONCE = 16
_BATCH_BYTES = 250_000
"""A token is a byte or more, and OpenAI takes 300,000 of them in a request."""


def digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


class EmbedderFailed(InvalidRequest):
    """The embedder failed, or gave vectors that cannot be used. No item was stored."""


class EmbeddingContext(NamedTuple):
    """The settings and hooks that are in force for one call."""

    settings: Settings
    hooks: Hooks
    caller: HookCaller


class Embedding:
    """One storage's embedder in one actor, for all sessions and clients."""

    def __init__(self, embedder: Embedder, storage: str) -> None:
        self._name, self._size = embedder._name_in(storage), embedder.dimensions
        self._title = f"The embedder '{self._name}' of storage '{storage}'"
        self._runner, self._batch_size = runner(embedder), embedder.batch_size
        self._max_tokens, self._count = embedder.max_tokens, most_tokens
        self._unloaded = self._runner if isinstance(self._runner, LocalEmbedder) else None
        self._recent: OrderedDict[str, Vector] = OrderedDict()
        self._concurrency = asyncio.Semaphore(_AT_ONCE)

    async def close(self) -> None:
        if isinstance(self._runner, HttpEmbedder):
            await self._runner.close()

    async def load(self, settings: Settings) -> None:
        """Learn a local model's limit and its name's variant. This precedes every other method."""
        if local := self._unloaded:
            model = await self._guarded(partial(user_code.call, local.load), settings)
            if self._unloaded:
                self._unloaded, self._name = None, self._name + model.variant
                self._max_tokens, self._count = min(self._max_tokens, model.max_tokens), model.count

    def pieces(self, text: str) -> dict[str, str]:
        """The parts of a text that are embedded, by their digests. This may block."""
        return {digest(each): each for each in split(text, self._max_tokens, self._count)}

    async def query(self, text: str, context: EmbeddingContext) -> Vector:
        """The vector of a text, or the mean of its pieces' vectors."""
        await self.load(context.settings)
        is_short = most_tokens(text) <= self._max_tokens
        pieces = {digest(text): text} if is_short else await asyncio.to_thread(self.pieces, text)
        first, *rest = (await self.vectors(pieces or {digest(" "): " "}, context)).values()
        return _normalized([sum(rest, first)], 1, self._title)[0] if rest else first

    async def vectors(self, texts: Mapping[str, str], context: EmbeddingContext) -> Vectors:
        found = {key: self._recent[key] for key in texts if key in self._recent}
        for batch in self._batches({key: texts[key] for key in texts if key not in found}):
            async with self._concurrency:
                found |= await self._fetch(batch, context)
        for key in list(found)[-_MAX_RECENT:]:
            self._recent[key] = found[key]
            self._recent.move_to_end(key)
        while len(self._recent) > _MAX_RECENT:
            self._recent.popitem(last=False)
        return found

    def to_blob(self, vectors: Vectors) -> Blob:
        rows = {key: vector.astype("<f4").tobytes() for key, vector in vectors.items()}
        return Blob.of({"embedder": self._name, "size": self._size, "vectors": rows})

    def from_blob(self, data: bytes) -> Vectors:
        """The stored vectors, or none if another embedder made them."""
        stored = unpack(data)
        if (stored["embedder"], stored["size"]) != (self._name, self._size):
            return {}
        return {key: np.frombuffer(row, "<f4") for key, row in stored["vectors"].items()}

    def _batches(self, texts: Mapping[str, str]) -> Iterator[dict[str, str]]:
        batch: dict[str, str] = {}
        bytes_left = _BATCH_BYTES
        for key, text in texts.items():
            size = len(text.encode("utf-8", "surrogatepass"))
            if batch and (len(batch) == self._batch_size or size > bytes_left):
                yield batch
                batch, bytes_left = {}, _BATCH_BYTES
            batch[key], bytes_left = text, bytes_left - size
        if batch:
            yield batch

    async def _fetch(self, texts: dict[str, str], context: EmbeddingContext) -> Vectors:
        found: Vectors = {}
        cache, caller = context.hooks.embedding_cache, context.caller
        if get := method(cache, "get"):
            for key in texts:
                title = "The embedding cache's get"
                given = await caller.decide(title, get, embedder=self._name, digest=key)
                if given is not None:
                    (found[key],) = self._sized(_normalized([given], 1, title), title)
        if not (new := [key for key in texts if key not in found]):
            return found
        given = await self._embed([texts[key] for key in new], context.settings)
        units = await asyncio.to_thread(_normalized, given, len(new), self._title)
        found.update(zip(new, self._sized(units, self._title), strict=True))
        if tell := method(cache, "set"):
            for key in new:
                told = {"vector": found[key].tolist(), "embedder": self._name, "digest": key}
                await caller.notify("The embedding cache's set", tell, **told)
        return found

    async def _embed(self, texts: list[str], settings: Settings) -> Any:
        if isinstance(self._runner, HttpEmbedder):
            return await self._guarded(partial(self._runner.embed, settings, texts), settings)
        return await self._guarded(partial(user_code.call, partial(self._runner, texts)), settings)

    async def _guarded(self, work: Callable[[], Awaitable[Any]], settings: Settings) -> Any:
        is_served = isinstance(self._runner, HttpEmbedder)  # Each attempt has its own limit.
        try:
            async with asyncio.timeout(None if is_served else settings.model_timeout) as limit:
                return await work()
        except Exception as error:
            cause = str(error) if isinstance(error, ProviderError) else describe(error)
            if limit.expired():
                cause = f"It took over {settings.model_timeout:g} s (model_timeout)."
            raise EmbedderFailed(f"{self._title} failed: {cause}") from error

    def _sized(self, vectors: list[Vector], source: str) -> list[Vector]:
        self._size = self._size or len(vectors[0])
        if (size := len(vectors[0])) != self._size:
            raise InvalidRequest(
                f"{source} gave a vector of the wrong size: {size} dimensions, not {self._size}."
            )
        return vectors


def _normalized(given: Any, count: int, source: str) -> list[Vector]:
    """Scale to length 1, so that a product is a cosine. A vector of zeros stays, and scores 0."""
    try:
        rows = [np.asarray(row, np.float64) for row in given]
    except (TypeError, ValueError, OverflowError):
        rows = [np.empty(0)]
    if any(row.ndim != 1 or not row.size for row in rows):
        raise InvalidRequest(f"{source} must give a list of numbers for each text.")
    if len(rows) != count:
        raise InvalidRequest(f"{source} gave {len(rows)} vectors for {count} texts.")
    if len(sizes := sorted({row.size for row in rows})) > 1:
        raise InvalidRequest(
            f"{source} gave a vector of the wrong size: both {sizes[0]} and {sizes[1]} dimensions."
        )
    matrix = np.stack(rows)
    if not np.isfinite(matrix).all():
        raise InvalidRequest(f"{source} gave a vector with NaN or infinity in it.")
    matrix /= np.abs(matrix).max(axis=1, keepdims=True).clip(np.finfo(np.float64).tiny)
    matrix /= np.linalg.norm(matrix, axis=1, keepdims=True).clip(1)
    return [row.astype(np.float32) for row in matrix]
