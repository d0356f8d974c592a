"""The open SDK clients of one agent actor."""

import asyncio
import itertools
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from swarmlog.definitions.model import Model
from swarmlog.definitions.providers import CUSTOM, Cloud, Endpoint, endpoint, provider_of
from swarmlog.events.errors import ConfigurationError
from swarmlog.providers.http_model import HttpModel, UnsupportedFields
from swarmlog.providers.protocol import ApiClient
from swarmlog.providers.scripted import MockModel

MAX_CLIENTS = 16
"""Each call may name an address of its own. Past this many, idle clients are closed."""
CALLS_PER_CLIENT = 32
"""Through a proxy, a client scans all its connections twice per call, so many calls get several."""

_Address = tuple[str, str, Cloud | None, int]
"""A protocol, a URL, its cloud, and the number of the client among those for that URL."""


class Connections:
    def __init__(self) -> None:
        self._clients: dict[_Address, ApiClient] = {}  # least recently used first
        self._borrowed: Counter[_Address] = Counter()
        self._opening = asyncio.Lock()
        self._unsupported = UnsupportedFields()
        self.omit_think_opener: set[tuple[str, str | None]] = set()
        """The models, each with its `base_url`, whose last reply had only a closing think tag."""

    def model(
        self,
        name: str,
        options: Mapping[str, Any],
        is_fallback: bool = False,
        has_own_key: bool = False,
    ) -> Model:
        if name.startswith(f"{CUSTOM}/"):
            raise ConfigurationError("It is the name of a Model. Give the agent that object.")
        found = endpoint(name, options, has_own_key)
        if found.protocol == "mock":
            return MockModel()
        return HttpModel(found, self.borrow, self._unsupported, is_fallback)

    def warm(self, name: str) -> None:
        """Import what this model needs, so that its first call is not slow."""
        if (protocol := provider_of(name).protocol) != "mock":
            _sdk(protocol)

    async def close(self) -> None:
        while self._clients:
            await self._clients.popitem()[1].close()

    @asynccontextmanager
    async def borrow(self, endpoint: Endpoint) -> AsyncIterator[ApiClient]:
        place = endpoint.protocol, endpoint.url, endpoint.cloud
        addresses = ((*place, number) for number in itertools.count())
        address = next(each for each in addresses if self._borrowed[each] < CALLS_PER_CLIENT)
        self._borrowed[address] += 1
        try:
            if address not in self._clients:
                await self._open(address)
            client = self._clients[address] = self._clients.pop(address)
            yield client
        finally:
            self._borrowed -= Counter([address])
            while len(self._clients) > MAX_CLIENTS and (idle := self._oldest_idle()):
                await self._clients.pop(idle).close()

    async def _open(self, address: _Address) -> None:
        protocol, url, cloud, _ = address
        async with self._opening:
            if address not in self._clients:
                # Importing the SDK and loading certificates would block every other stream.
                self._clients[address] = await asyncio.to_thread(_client, protocol, url, cloud)

    def _oldest_idle(self) -> _Address | None:
        return next((each for each in self._clients if each not in self._borrowed), None)


def _client(protocol: str, url: str, cloud: Cloud | None) -> ApiClient:
    if cloud:
        from swarmlog.providers import anthropic_client

        return anthropic_client.CloudClient(url, cloud)
    return _sdk(protocol)(url)


def _sdk(protocol: str) -> Callable[[str], ApiClient]:
    if protocol == "messages":
        from swarmlog.providers import anthropic_client

        return anthropic_client.AnthropicClient
    from swarmlog.providers import openai_client

    return openai_client.OpenAIClient
