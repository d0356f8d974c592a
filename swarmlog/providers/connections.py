"""The open SDK clients of one agent actor."""

import asyncio
import itertools
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from swarmlog.definitions.model import Model
from swarmlog.definitions.providers import PROVIDERS, Endpoint, endpoint, split_model
from swarmlog.providers.http_model import HttpModel, UnsupportedFields
from swarmlog.providers.protocol import ApiClient
from swarmlog.providers.scripted import MockModel

MAX_CLIENTS = 16
"""Each call may name an address of its own. Past this many, idle clients are closed."""
CALLS_PER_CLIENT = 32
"""Through a proxy, a client scans all its connections twice per call, so many calls get several."""

_Address = tuple[str, str, int]
"""A protocol, a URL, and the number of the client among those for that URL."""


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
        found = endpoint(name, options, has_own_key)
        if found.protocol == "mock":
            return MockModel()
        return HttpModel(found, self.borrow, self._unsupported, is_fallback)

    def warm(self, name: str) -> None:
        """Import what this model needs, so that its first call is not slow."""
        if (protocol := PROVIDERS[split_model(name)[0]].protocol) != "mock":
            _sdk(protocol)

    async def close(self) -> None:
        while self._clients:
            await self._clients.popitem()[1].close()

    @asynccontextmanager
    async def borrow(self, endpoint: Endpoint) -> AsyncIterator[ApiClient]:
        addresses = ((endpoint.protocol, endpoint.url, number) for number in itertools.count())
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
        protocol, url, _ = address
        async with self._opening:
            if address not in self._clients:
                # Importing the SDK and loading certificates would block every other stream.
                self._clients[address] = await asyncio.to_thread(lambda: _sdk(protocol)(url))

    def _oldest_idle(self) -> _Address | None:
        return next((each for each in self._clients if each not in self._borrowed), None)


def _sdk(protocol: str) -> Callable[[str], ApiClient]:
    if protocol == "messages":
        from swarmlog.providers import anthropic_client

        return anthropic_client.AnthropicClient
    from swarmlog.providers import openai_client

    return openai_client.OpenAIClient
