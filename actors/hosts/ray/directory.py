"""Finding a runtime's actors, from any process of its cluster."""

import asyncio
import time
import zlib
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import ray
from ray.exceptions import ActorDiedError, RayError

from swarmlog.actors.agent.host import AgentHost
from swarmlog.actors.hosts.ray.link import Link
from swarmlog.actors.remote import ActorLost, Remote
from swarmlog.actors.session.host import SessionHost
from swarmlog.actors.turn.step_context import CLOSED
from swarmlog.events.errors import RuntimeClosed, RuntimeGone

T = TypeVar("T")

NAMESPACE = "swarmlog"
_REMEMBERED = 50_000


class Placement(NamedTuple):
    actor: str
    lease: float
    """For how many seconds it may be relied on."""


class Placer(Protocol):
    """The supervisor. `suspect` names an actor that the caller has lost touch with."""

    async def place_session(self, session: str, suspect: str | None) -> Placement: ...

    async def place_agent(self, agent: str, replica: int, suspect: str | None) -> str: ...


class Directory:
    """One event loop's links to a runtime's actors. All that it knows can be asked for again."""

    def __init__(self, supervisor: str, replicas: dict[str, int] | None = None) -> None:
        self._supervisor = supervisor
        self._replicas = replicas or {}
        self._links: dict[str, Link[Any]] = {}
        self._sessions: dict[str, tuple[Link[SessionHost], float]] = {}
        self._asking: dict[str, asyncio.Task[Link[SessionHost]]] = {}
        self._agents: dict[tuple[str, int], Link[AgentHost]] = {}

    async def locate(self, session: str) -> Link[SessionHost]:
        # Those who ask during a look-up join it, so that a session's calls keep their order.
        if session not in self._asking:
            link, until = self._sessions.get(session, (None, 0))
            if link and not link.broken and time.monotonic() < until:
                return link
            suspect = link.id if link and link.broken else None
            self._asking[session] = asyncio.create_task(self._place(session, suspect))
        return await asyncio.shield(self._asking[session])

    def ready(self, agent: str, session: str) -> Link[AgentHost] | None:
        link = self._agents.get(self._replica(agent, session))
        return None if link is None or link.broken else link

    async def find(self, agent: str, session: str) -> Link[AgentHost]:
        return await self._find(self._replica(agent, session))

    async def replicas(self, agent: str) -> list[Remote[AgentHost]]:
        return [await self._find((agent, number)) for number in range(self._replicas[agent])]

    def link(self, name: str) -> Link[Any] | None:
        """None if that actor is dead."""
        if name not in self._links or self._links[name].broken:
            self._links = {known: link for known, link in self._links.items() if not link.broken}
            try:
                self._links[name] = Link(ray.get_actor(name, namespace=NAMESPACE), name)
            except ValueError:
                return None
        return self._links[name]

    async def _find(self, key: tuple[str, int]) -> Link[AgentHost]:
        suspect = self._agents[key].id if key in self._agents else None
        while not (link := self._agents.get(key)) or link.broken:
            name = suspect = await self._ask(Placer.place_agent, *key, suspect)
            if (link := self.link(name)) and self._agents.get(key) is not link:
                self._agents[key] = link
                link.watch()
        return link

    def _replica(self, agent: str, session: str) -> tuple[str, int]:
        count = self._replicas[agent]
        return agent, zlib.crc32(ascii(session).encode()) % count if count > 1 else 0

    async def _place(self, session: str, suspect: str | None) -> Link[SessionHost]:
        try:
            link = None
            while link is None:
                suspect, lease = await self._ask(Placer.place_session, session, suspect)
                link = self.link(suspect)
            if len(self._sessions) >= _REMEMBERED:
                self._sessions.clear()
            self._sessions[session] = link, time.monotonic() + lease
            return link
        finally:
            asyncio.get_running_loop().call_soon(self._asked, session)

    def _asked(self, session: str) -> None:
        # After those who waited have gone on, or a newcomer would get ahead of them.
        self._asking[session].add_done_callback(lambda _: self._asking.pop(session))

    async def _ask(self, method: Callable[..., Awaitable[T]], *args: Any) -> T:
        if not ray.is_initialized():
            raise RuntimeClosed("This process is not connected to the Ray cluster of the runtime.")
        while link := self.link(self._supervisor):
            try:
                return await link.call(method, *args)
            except ActorLost:
                try:
                    await link.actor.ping.remote()
                except ActorDiedError:
                    break
                except RayError:  # It is being restarted.
                    await asyncio.sleep(0.1)
        raise RuntimeGone(CLOSED)
