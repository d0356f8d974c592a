"""Anthropic's SDK. Events stay plain data: its typed models cost more than all the rest."""

import anthropic

from swarmlog.definitions.providers import SAMPLING, Endpoint
from swarmlog.providers.protocol import ApiClient, Json, http_settings

_SAMPLING_VERSION = "2023-06-01"
"""The SDK's own version of the API has no `temperature`, `top_p` or `top_k`, on any model."""


class AnthropicClient(ApiClient):
    _sdk, _stream_class = anthropic, anthropic.AsyncStream[object]

    def __init__(self, url: str) -> None:
        self._client = anthropic.AsyncAnthropic(
            base_url=url,
            api_key="unused",  # Given none, the SDK looks for tokens and profiles.
            max_retries=0,
            http_client=anthropic.DefaultAsyncHttpxClient(**http_settings()),
        )

    def _headers(self, endpoint: Endpoint, body: Json) -> Json:
        headers = super()._headers(endpoint, body)
        if body.keys() & SAMPLING:
            headers.setdefault("anthropic-version", _SAMPLING_VERSION)
        return headers
