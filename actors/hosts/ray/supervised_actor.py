"""Keeping one actor alive by replacing it when it dies, and choosing the node for each new one."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError

from swarmlog.actors.hosts.ray.rpc import until_death
from swarmlog.events.errors import ConfigurationError, SwarmlogError

Spawn = Callable[[str | None], tuple[str, Any, Any]]
"""Makes an actor in place of the named one. Gives its name, its handle, and its start call."""

CLOSE_SECONDS = 10
"""How long an actor may take to close, beyond the drain, before it is killed."""
_STARTS = 3
"""How many actors in a row may die as they start before callers hear of it."""
SUSPECT_SECONDS = 90
"""Ray may list a dead node as alive for a minute, and an actor that is sent there just waits."""


class SupervisedActor:
    """One live actor, which is replaced when it dies.

    Each replacement gets a new name: a name is also a lock, and Ray may hold on to a dead one.
    """

    def __init__(self, spawn: Spawn, title: str) -> None:
        self.sessions = 0
        self.latest: str | None = None
        """The name of the latest actor, which may be starting or dead."""
        self._spawn, self._title = spawn, title
        self._actor: Any = None
        self._started: asyncio.Future[str | SwarmlogError] = asyncio.Future()
        self._wanted = asyncio.Event()
        self._supervising = asyncio.create_task(self._supervise())

    async def name(self, suspect: str | None = None) -> str:
        """Wait for a live actor, and return its name. Raise if none could be started."""
        while True:
            self._wanted.set()
            started = await asyncio.shield(self._started)
            if isinstance(started, SwarmlogError):
                raise started.with_traceback(None)
            if started != suspect:
                return started
            try:
                await self._actor.ping.remote()
                suspect = None
            except RayError:
                await asyncio.sleep(0.01)

    async def reconfigure(self) -> SwarmlogError | None:
        """Have the actor reread the configuration. If it dies, the next one reads it anyway."""
        try:
            await self.name()
            error: SwarmlogError | None = await self._actor.reconfigure.remote()
        except (RayError, SwarmlogError):
            return None
        return error

    async def close(self, drain: float) -> str | None:
        """Close the actor, and return the text of any error."""
        self._supervising.cancel()
        if not (self._started.done() and isinstance(self._started.result(), str)):
            return None
        try:
            closing = self._actor.close.remote(drain)
            fault: str | None = await asyncio.wait_for(closing, drain + CLOSE_SECONDS)
        except TimeoutError:
            return f"{self._title} did not close in {CLOSE_SECONDS} s, and was killed."
        except RayError:
            return None
        return fault

    def kill(self) -> None:
        self._supervising.cancel()
        if self._actor:
            ray.kill(self._actor)

    async def replace_unless(self, is_alive: Callable[[str], Awaitable[bool]]) -> None:
        """Ray is slow to give up on a node that has fallen silent, and never on a frozen actor."""
        actor, name = self._actor, self._started.done() and self._started.result()
        if isinstance(name, str) and not await is_alive(name):
            ray.kill(actor)

    async def _supervise(self) -> None:
        pause = 0.25
        while True:
            self._started.set_result(started := await self._start())
            if isinstance(started, str):
                pause = 0.25
                await until_death(self._actor)
                ray.kill(self._actor)
                self._started = asyncio.Future()
            else:
                ray.kill(self._actor)
                await asyncio.sleep(pause := min(pause * 2, 10))
                self._started = asyncio.Future()  # Later callers must not get this failure.
                self._wanted.clear()  # A try costs a process, so it waits for a caller.
                await self._wanted.wait()

    async def _start(self) -> str | SwarmlogError:
        for _ in range(_STARTS):
            self.latest, self._actor, starting = self._spawn(self.latest)
            try:
                error: SwarmlogError | None = await starting
                return error or self.latest
            except RayError as death:
                cause = str(death)
                ray.kill(self._actor)
        return ConfigurationError(f"{self._title} died {_STARTS} times as it started. {cause}")


class ClusterNode(NamedTuple):
    id: str
    machine: str
    cpus: float

    @classmethod
    def of(cls, listed: Mapping[str, Any]) -> "ClusterNode":
        cpus = listed["Resources"].get("CPU", 0)
        return cls(listed["NodeID"], listed["NodeManagerHostname"], cpus)


class NodeBalancer:
    """Spreads actors by the nodes' CPUs, and keeps them from nodes that may have died."""

    def __init__(self) -> None:
        self._actors: dict[str, str] = {}  # the node of each actor
        self._deaths: dict[str, float] = {}  # the time of the last death on each node

    def place(
        self, actor: str, nodes: Iterable[ClusterNode], replaces: str | None = None
    ) -> ClusterNode:
        now, left = time.monotonic(), self._actors.pop(replaces or "", None)
        self._deaths = {id: at for id, at in self._deaths.items() if now - at < SUSPECT_SECONDS}
        if left:
            self._deaths[left] = now
        counts = Counter(self._actors.values())

        def cost(node: ClusterNode) -> tuple[bool, bool, float]:
            is_suspect = node.id == left or (node.id in self._deaths and not counts[node.id])
            # No CPUs is Ray's way to say of a head that work belongs elsewhere.
            return not node.cpus, is_suspect, counts[node.id] / (node.cpus or 1)

        chosen = min(nodes, key=cost)
        self._actors[actor] = chosen.id
        return chosen

    def forget(self, actor: str | None) -> None:
        self._actors.pop(actor or "", None)
