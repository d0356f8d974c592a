"""OpenAI's SDK. Events stay plain data, since compatible servers do not keep to its types."""

import openai

from swarmlog.definitions.model import ProviderError
from swarmlog.definitions.providers import Endpoint
from swarmlog.projections.request import ModelFile
from swarmlog.providers.protocol import ApiClient
from swarmlog.providers.transport import HttpClient

_EXTENSIONS = {"audio/mpeg": "mp3", "audio/wav": "wav", "audio/mp4": "m4a", "audio/ogg": "ogg"}


class OpenAIClient(ApiClient):
    _sdk = openai

    def __init__(self, url: str) -> None:
        self._client = openai.AsyncOpenAI(
            base_url=url,
            api_key="unused",  # Given none, the SDK takes one from the environment.
            admin_api_key="unused",
            max_retries=0,
            http_client=HttpClient(),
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
