"""Anthropic's SDK. Events stay plain data: its typed models cost more than all the rest."""

import anthropic
import httpx2

from swarmlog.definitions.providers import SAMPLING, Endpoint
from swarmlog.providers.failures import Disconnected, Rejected
from swarmlog.providers.protocol import (
    ApiClient,
    Json,
    ReplyReader,
    headers_for,
    http_settings,
    read,
)

_SAMPLING_VERSION = "2023-06-01"
"""The SDK's own version of the API has no `temperature`, `top_p` or `top_k`, on any model."""


class AnthropicClient(ApiClient):
    def __init__(self, url: str) -> None:
        self._sdk = anthropic.AsyncAnthropic(
            base_url=url,
            api_key="unused",  # Given none, the SDK looks for tokens and profiles.
            max_retries=0,
            http_client=anthropic.DefaultAsyncHttpxClient(**http_settings()),
        )

    async def exchange(
        self, path: str, body: Json, endpoint: Endpoint, reader: ReplyReader
    ) -> None:
        headers = headers_for(endpoint, self._sdk.default_headers, anthropic.omit)
        if body.keys() & SAMPLING:
            headers.setdefault("anthropic-version", _SAMPLING_VERSION)
        try:
            stream = await self._sdk.post(
                path,
                body=body,
                options={"headers": headers},
                cast_to=object,
                stream=True,
                stream_cls=anthropic.AsyncStream[object],
            )
            async with stream:
                await read(stream.response, stream, reader)
        except anthropic.APIStatusError as error:
            raise Rejected(error.body, error.status_code, error.response.headers) from None
        except (anthropic.APIConnectionError, httpx2.RequestError) as error:
            raise Disconnected(endpoint, error) from None

    async def close(self) -> None:
        await self._sdk.close()
