"""Anthropic's SDK. Events stay plain data: its typed models cost more than all the rest."""

from importlib.util import find_spec
from typing import Any

import anthropic
import httpx2

from swarmlog.definitions.model import ProviderError
from swarmlog.definitions.providers import SAMPLING, Cloud, Endpoint
from swarmlog.events.plain import well_formed
from swarmlog.providers.protocol import ApiClient, Json, ReplyReader
from swarmlog.providers.transport import HttpClient

_SAMPLING_VERSION = "2023-06-01"
"""The SDK's own version of the API has no `temperature`, `top_p` or `top_k`, on any model."""
_CLOUD_SAMPLING_VERSIONS = {"bedrock": "bedrock-2023-05-31", "vertex": "vertex-2023-10-16"}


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


class _WithoutCredentials:
    """Left alone, a cloud's client looks for this machine's credentials, and signs with those."""

    async def _prepare_request(self, request: httpx2.Request) -> None:
        pass


class _BedrockByKey(_WithoutCredentials, anthropic.AsyncAnthropicBedrock):
    pass


class _VertexByKey(_WithoutCredentials, anthropic.AsyncAnthropicVertex):
    pass


class CloudClient(ApiClient):
    """Claude on Bedrock or Vertex. The SDK knows their paths, signatures and streams."""

    _sdk = anthropic

    def __init__(self, url: str, cloud: Cloud) -> None:
        self._cloud = cloud
        _check_installed(cloud)
        usual: dict[str, Any] = {"base_url": url, "max_retries": 0, "http_client": HttpClient()}
        if cloud.name == "bedrock":
            bedrock = anthropic.AsyncAnthropicBedrock if cloud.uses_credentials else _BedrockByKey
            self._client = bedrock(aws_region=cloud.region, **usual)
        else:
            vertex = anthropic.AsyncAnthropicVertex if cloud.uses_credentials else _VertexByKey
            self._client = vertex(region=cloud.region, project_id=cloud.project, **usual)

    async def exchange(
        self, path: str, body: Json, endpoint: Endpoint, reader: ReplyReader
    ) -> None:
        if body.keys() & SAMPLING:
            body = {"anthropic_version": _CLOUD_SAMPLING_VERSIONS[self._cloud.name], **body}
        with self._translated(endpoint):
            events = await self._client.post(
                path,
                body=well_formed(body),
                options={"headers": self._headers(endpoint, body)},
                cast_to=object,
                stream=True,
                stream_cls=anthropic.AsyncStream[object],
            )
            async with events:
                async for event in events:
                    reader.event(event)


def _check_installed(cloud: Cloud) -> None:
    """Bedrock's streams need its library even with a key."""
    if cloud.name == "bedrock":
        is_missing = not find_spec("boto3")
    else:
        is_missing = cloud.uses_credentials and not (
            find_spec("google") and find_spec("google.auth")
        )
    if is_missing:
        raise ProviderError(
            "The cloud's library is missing. "
            f'In a clone of swarmlog, run: pip install ".[{cloud.name}]"'
        )
