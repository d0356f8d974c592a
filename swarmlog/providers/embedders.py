"""One batch of texts through an embedder of any kind. None of them blocks the event loop."""

import asyncio
import json
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from swarmlog.definitions.embedder import LOCAL, Embedder
from swarmlog.definitions.endpoints import Endpoint, endpoint
from swarmlog.definitions.model import ProviderError
from swarmlog.definitions.providers import split_model
from swarmlog.definitions.settings import Settings
from swarmlog.events.plain import well_formed
from swarmlog.providers.failures import Rejected, masked
from swarmlog.providers.local_embedder import embed_locally
from swarmlog.providers.retries import Tries, persist
from swarmlog.providers.wire import present

if TYPE_CHECKING:
    from swarmlog.providers.openai_client import SdkClient


class ServedEmbedder:
    def __init__(self, model: str, embedder: Embedder) -> None:
        self._model, self._embedder = model, embedder
        self._client: SdkClient | None = None
        self._opening = asyncio.Lock()

    async def embed(self, settings: Settings, texts: list[str]) -> list[Any]:
        found = endpoint(self._model, self._embedder.options)
        tries = Tries.of(settings)
        try:
            return await persist(
                [self._model], lambda _: self._once(found, texts, tries.timeout), tries
            )
        except ProviderError as error:
            raise error.reworded(masked(str(error), found)) from None

    async def close(self) -> None:
        if client := self._client:
            self._client = None
            await client.close()

    async def _once(self, found: Endpoint, texts: list[str], timeout: float) -> list[Any]:
        async with self._opening:
            client = self._client = self._client or await asyncio.to_thread(_client, found)
        body = present(
            model=split_model(self._model)[1],
            input=well_formed(texts),
            encoding_format="float",
            dimensions=self._embedder.dimensions,
        )
        try:
            async with asyncio.timeout(timeout):
                return await asyncio.to_thread(_vectors, await client.embed(body, found))
        except TimeoutError:
            raise ProviderError(f"No reply came within {timeout:g} s.", transient=True) from None
        except Rejected as error:
            raise error.explained(self._model, found) from None


def _client(found: Endpoint) -> "SdkClient":
    from swarmlog.providers.openai_client import SdkClient

    return SdkClient(found.url)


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


def runner(embedder: Embedder) -> ServedEmbedder | Callable[[list[str]], Any]:
    """A function that it gives may block."""
    if callable(model := embedder.model):
        return model
    provider, _, name = model.partition("/")
    return partial(embed_locally, name) if provider == LOCAL else ServedEmbedder(model, embedder)
