"""OpenAI's SDK. Events stay plain data, since compatible servers do not keep to its types."""

from collections.abc import AsyncIterator
from typing import Any

import openai

from swarmlog.definitions.model import ProviderError
from swarmlog.definitions.providers import Endpoint
from swarmlog.projections.request import ModelFile
from swarmlog.providers.chat import DONE
from swarmlog.providers.protocol import ApiClient, http_settings

_EXTENSIONS = {"audio/mpeg": "mp3", "audio/wav": "wav", "audio/mp4": "m4a", "audio/ogg": "ogg"}


class _EventStream(openai.AsyncStream[object]):
    """The SDK hides `[DONE]`, which is the only end that some servers give a reply."""

    done = False

    async def _iter_events(self) -> AsyncIterator[Any]:
        async for event in super()._iter_events():
            self.done = event.data.startswith("[DONE]")
            if event.data.strip() and event.event != "ping":
                yield event

    async def __aiter__(self) -> AsyncIterator[object]:
        async for event in self._iterator:
            yield event
        if self.done:
            yield DONE


class OpenAIClient(ApiClient):
    _sdk, _stream_class = openai, _EventStream

    def __init__(self, url: str) -> None:
        self._client = openai.AsyncOpenAI(
            base_url=url,
            api_key="unused",  # Given none, the SDK takes one from the environment.
            admin_api_key="unused",
            max_retries=0,
            http_client=openai.DefaultAsyncHttpxClient(**http_settings()),
        )

    async def transcribe(self, model: str, audio: ModelFile, endpoint: Endpoint) -> str:
        # Servers go by the extension, which the user's name for the file may lack or get wrong.
        file = f"audio.{_EXTENSIONS[audio.media_type]}", audio.data, audio.media_type
        with self._translated(endpoint):
            heard = await self._client.audio.transcriptions.create(
                model=model, file=file, extra_headers=self._headers(endpoint, {})
            )
        if not isinstance(text := getattr(heard, "text", None), str):
            raise ProviderError("The answer holds no transcript. Check the address.")
        return text
