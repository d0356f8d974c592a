"""Finding a runtime's actors, from any process of its cluster."""

import asyncio
import time
import zlib
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import ray
from ray.exceptions import ActorDiedError, RayError

from swarmlog.actors.agent.host import AgentHost
from swarmlog.actors.hosts.ray.rpc import RpcClient
from swarmlog.actors.remote import ActorLost, Remote
from swarmlog.actors.session.host import SessionHost
from swarmlog.actors.turn.step_context import CLOSED
from swarmlog.events.errors import RuntimeClosed, RuntimeGone

T = TypeVar("T")

NAMESPACE = "swarmlog"
_MAX_PLACEMENTS = 50_000


class Placement(NamedTuple):
    actor: str
    lease: float
    """For how many seconds the caller may rely on this placement."""


class Placer(Protocol):
    """What a directory asks the supervisor. `suspect` names an actor that stopped answering."""

    async def place_session(self, session: str, suspect: str | None) -> Placement: ...

    async def place_agent(self, agent: str, replica: int, suspect: str | None) -> str: ...

    async def is_retiring(self, name: str) -> bool: ...


class Directory:
    """One event loop's RPC clients for a runtime's actors. Its placements are only a cache."""

    are_in_process = False

    def __init__(self, supervisor: str, replicas: dict[str, int] | None = None) -> None:
        self._supervisor = supervisor
        self._replicas = replicas or {}
        self._clients: dict[str, RpcClient[Any]] = {}
        self._sessions: dict[str, tuple[RpcClient[SessionHost], float]] = {}
        self._asking: dict[str, asyncio.Task[RpcClient[SessionHost]]] = {}
        self._agents: dict[tuple[str, int], RpcClient[AgentHost]] = {}

    async def locate(self, session: str) -> RpcClient[SessionHost]:
        # Those who ask during a look-up join it, so that a session's calls keep their order.
        if session not in self._asking:
            client, until = self._sessions.get(session, (None, 0))
            if client and not client.broken and time.monotonic() < until:
                return client
            suspect = client.id if client and client.broken else None
            self._asking[session] = asyncio.create_task(self._place(session, suspect))
        return await asyncio.shield(self._asking[session])

    def ready(self, agent: str, session: str) -> RpcClient[AgentHost] | None:
        client = self._agents.get(self._replica(agent, session))
        return None if client is None or client.broken or client.is_retiring else client

    async def find(
        self, agent: str, session: str, runner: str | None = None
    ) -> RpcClient[AgentHost]:
        client = await self._find(self._replica(agent, session))
        if runner and runner != client.id and await self._ask(Placer.is_retiring, runner):
            return self.connect(runner) or client
        return client

    async def replicas(self, agent: str) -> list[Remote[AgentHost]]:
        return [await self._find((agent, number)) for number in range(self._replicas[agent])]

    def connect(self, name: str) -> RpcClient[Any] | None:
        """The client for the named actor, or None if that actor is dead."""
        if name not in self._clients or self._clients[name].broken:
            self._clients = {
                known: client for known, client in self._clients.items() if not client.broken
            }
            try:
                self._clients[name] = RpcClient(ray.get_actor(name, namespace=NAMESPACE), name)
            except ValueError:
                return None
        return self._clients[name]

    async def _find(self, key: tuple[str, int]) -> RpcClient[AgentHost]:
        suspect = self._agents[key].id if key in self._agents else None
        while not (client := self._agents.get(key)) or client.broken or client.is_retiring:
            name = suspect = await self._ask(Placer.place_agent, *key, suspect)
            if (client := self.connect(name)) and self._agents.get(key) is not client:
                self._agents[key] = client
                client.watch()
        return client

    def _replica(self, agent: str, session: str) -> tuple[str, int]:
        count = self._replicas[agent]
        return agent, zlib.crc32(ascii(session).encode()) % count if count > 1 else 0

    async def _place(self, session: str, suspect: str | None) -> RpcClient[SessionHost]:
        try:
            client = None
            while client is None:
                suspect, lease = await self._ask(Placer.place_session, session, suspect)
                client = self.connect(suspect)
            if len(self._sessions) >= _MAX_PLACEMENTS:
                self._sessions.clear()
            self._sessions[session] = client, time.monotonic() + lease
            return client
        finally:
            asyncio.get_running_loop().call_soon(self._asked, session)

    def _asked(self, session: str) -> None:
        # The look-up is dropped after its waiters have gone on, or a newcomer would overtake them.
        self._asking[session].add_done_callback(lambda _: self._asking.pop(session))

    async def _ask(self, method: Callable[..., Awaitable[T]], *args: Any) -> T:
        if not ray.is_initialized():
            raise RuntimeClosed("This process is not connected to the Ray cluster of the runtime.")
        while client := self.connect(self._supervisor):
            try:
                return await client.call(method, *args)
            except ActorLost:
                try:
                    await client.actor.ping.remote()
                except ActorDiedError:
                    break
                except RayError:  # It is being restarted.
                    await asyncio.sleep(0.1)
        raise RuntimeGone(CLOSED)
