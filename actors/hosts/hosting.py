"""The interface between a `Runtime` and whatever hosts its sessions and agents."""

import asyncio
from typing import NamedTuple, Protocol

from swarmlog.actors.remote import Remote
from swarmlog.actors.session.cache import Capacity
from swarmlog.actors.session.host import SessionHost
from swarmlog.definitions.configuration import Configuration
from swarmlog.definitions.swarm import Swarm


class Deployment(NamedTuple):
    swarm: Swarm
    store: str
    capacity: Capacity
    resume: bool
    """Whether to take up turns that other runtimes have left."""


class Hosting(Protocol):
    async def locate(self, session: str) -> Remote[SessionHost]: ...

    def needs(self, loop: asyncio.AbstractEventLoop) -> bool:
        """Whether turns run on that loop, so that blocking it for one would never end."""

    async def configure(self, configuration: Configuration) -> None:
        """Return once every session host has the configuration."""

    async def close(self, drain: float) -> None: ...
