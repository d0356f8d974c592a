"""OpenAI's SDK. Events stay plain data, since compatible servers do not keep to its types."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any

import httpx2
import openai

from swarmlog.definitions.model import ProviderError
from swarmlog.definitions.providers import Endpoint
from swarmlog.projections.request import ModelFile
from swarmlog.providers.chat import DONE
from swarmlog.providers.failures import Disconnected, Rejected
from swarmlog.providers.protocol import Json, ReplyReader, headers_for, http_settings, read

_EXTENSIONS = {"audio/mpeg": "mp3", "audio/wav": "wav", "audio/mp4": "m4a", "audio/ogg": "ogg"}


class _EventStream(openai.AsyncStream[object]):
    """The SDK hides `[DONE]`, which is the only end that some servers give a reply."""

    done = False

    async def _iter_events(self) -> AsyncIterator[Any]:
        async for event in super()._iter_events():
            self.done = event.data.startswith("[DONE]")
            if event.data.strip() and event.event != "ping":
                yield event


class OpenAIClient:
    def __init__(self, url: str) -> None:
        self._sdk = openai.AsyncOpenAI(
            base_url=url,
            api_key="unused",  # Given none, the SDK takes one from the environment.
            admin_api_key="unused",
            max_retries=0,
            http_client=openai.DefaultAsyncHttpxClient(**http_settings()),
        )

    async def exchange(
        self, path: str, body: Json, endpoint: Endpoint, reader: ReplyReader
    ) -> None:
        with _translated(endpoint):
            stream = await self._sdk.post(
                path,
                body=body,
                options={"headers": headers_for(endpoint, self._sdk.default_headers, openai.omit)},
                cast_to=object,
                stream=True,
                stream_cls=_EventStream,
            )
            async with stream:
                await read(stream.response, stream, reader)
            if stream.done:
                reader.event(DONE)

    async def transcribe(self, model: str, audio: ModelFile, endpoint: Endpoint) -> str:
        # Servers go by the extension, which the user's name for the file may lack or get wrong.
        file = f"audio.{_EXTENSIONS[audio.media_type]}", audio.data, audio.media_type
        headers = headers_for(endpoint, self._sdk.default_headers, openai.omit)
        with _translated(endpoint):
            heard = await self._sdk.audio.transcriptions.create(
                model=model, file=file, extra_headers=headers
            )
        if not isinstance(text := getattr(heard, "text", None), str):
            raise ProviderError("The answer holds no transcript. Check the address.")
        return text

    async def embed(self, body: Json, endpoint: Endpoint) -> bytes:
        headers = headers_for(endpoint, self._sdk.default_headers, openai.omit)
        with _translated(endpoint):
            return await self._sdk.post(
                "/embeddings", body=body, options={"headers": headers}, cast_to=bytes
            )

    async def close(self) -> None:
        await self._sdk.close()


@contextmanager
def _translated(endpoint: Endpoint) -> Iterator[None]:
    try:
        yield
    except openai.APIStatusError as error:
        raise Rejected(error.body, error.status_code, error.response.headers) from None
    except (openai.APIConnectionError, httpx2.RequestError) as error:
        raise Disconnected(endpoint, error) from None
    except openai.APIError as error:
        raise Rejected(error.body) from None
