"""Anthropic's SDK. Events stay plain data: its typed models cost more than all the rest."""

import anthropic

from swarmlog.definitions.providers import SAMPLING, Endpoint
from swarmlog.providers.protocol import ApiClient, Json
from swarmlog.providers.transport import HttpClient

_SAMPLING_VERSION = "2023-06-01"
"""The SDK's own version of the API has no `temperature`, `top_p` or `top_k`, on any model."""


class AnthropicClient(ApiClient):
    _sdk = anthropic

    def __init__(self, url: str) -> None:
        self._client = anthropic.AsyncAnthropic(
            base_url=url,
            api_key="unused",  # Given none, the SDK looks for tokens and profiles.
            max_retries=0,
            http_client=HttpClient(),
        )

    def _headers(self, endpoint: Endpoint, body: Json) -> Json:
        headers = super()._headers(endpoint, body)
        if body.keys() & SAMPLING:
            headers.setdefault("anthropic-version", _SAMPLING_VERSION)
        return headers
