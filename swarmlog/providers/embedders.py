"""Embedding a batch of texts with a provider, a local ONNX model or a user's function."""

import asyncio
import json
from collections.abc import Callable
from typing import Any

from swarmlog.definitions.embedder import LOCAL, Embedder
from swarmlog.definitions.model import ProviderError
from swarmlog.definitions.providers import Endpoint, endpoint, split_model
from swarmlog.definitions.settings import Settings
from swarmlog.events.plain import well_formed
from swarmlog.providers.connections import Connections
from swarmlog.providers.failures import Rejected, masked
from swarmlog.providers.local_embedder import LocalEmbedder
from swarmlog.providers.protocol import present
from swarmlog.providers.retries import RetryPolicy, call_with_retries


class HttpEmbedder:
    def __init__(self, model: str, embedder: Embedder) -> None:
        self._model, self._embedder = model, embedder
        self._connections = Connections()

    async def embed(self, settings: Settings, texts: list[str]) -> list[Any]:
        found = endpoint(self._model, self._embedder.options)
        tries = RetryPolicy.of(settings)
        try:
            return await call_with_retries(
                [self._model], lambda _: self._once(found, texts, tries.timeout), tries
            )
        except ProviderError as error:
            raise error.reworded(masked(str(error), found)) from None

    async def close(self) -> None:
        await self._connections.close()

    async def _once(self, found: Endpoint, texts: list[str], timeout: float) -> list[Any]:
        body = present(
            model=split_model(self._model)[1],
            input=well_formed(texts),
            encoding_format="float",
            **{found.provider.renames.get("dimensions", "dimensions"): self._embedder.dimensions},
        )
        try:
            async with self._connections.borrow(found) as client, asyncio.timeout(timeout):
                return await asyncio.to_thread(_vectors, await client.embed(body, found))
        except TimeoutError:
            raise ProviderError(f"No reply came within {timeout:g} s.", transient=True) from None
        except Rejected as error:
            raise error.explained(self._model, found) from None


def _vectors(answer: bytes) -> list[Any]:
    try:
        body = json.loads(answer)
        if body.get("error"):
            raise Rejected(body)
        # Gemini leaves an index of 0 out.
        rows = sorted(body["data"], key=lambda row: row.get("index") or 0)
        return [row["embedding"] for row in rows]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ProviderError("The answer holds no embeddings. Check the address.") from None


def runner(embedder: Embedder) -> HttpEmbedder | Callable[[list[str]], Any]:
    """Return what embeds texts for an embedder. If that is a plain function, it may block."""
    if callable(model := embedder.model):
        return model
    provider, _, name = model.partition("/")
    return LocalEmbedder(name) if provider == LOCAL else HttpEmbedder(model, embedder)
