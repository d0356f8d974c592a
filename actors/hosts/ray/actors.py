"""The Ray actors that hold session hosts and agent hosts."""

import asyncio

from swarmlog.actors.agent.host import AgentHost
from swarmlog.actors.hosts.hosting import close_agent
from swarmlog.actors.hosts.ray.configuration import published
from swarmlog.actors.hosts.ray.directory import Directory
from swarmlog.actors.hosts.ray.link import Served
from swarmlog.actors.hosts.ray.luggage import Luggage
from swarmlog.actors.hosts.ray.records import Forwarder
from swarmlog.actors.hosts.ray.tasks import host_sandbox_on_ray
from swarmlog.actors.session.host import SessionHost
from swarmlog.events.codec import TYPES
from swarmlog.events.errors import SwarmlogError
from swarmlog.events.stores.locations import open_log
from swarmlog.projections.reply import Reply

serving: set[asyncio.AbstractEventLoop] = set()
"""The event loop of the actor that this process is, if it is one."""


class SessionActor(Served):
    host: SessionHost

    async def start(self, name: str, luggage: Luggage, supervisor: str) -> SwarmlogError | None:
        serving.add(asyncio.get_running_loop())
        host_sandbox_on_ray()
        for kind in TYPES.values():  # Or the first turns would wait while these are built.
            kind.model_rebuild()
        Reply.model_rebuild()
        try:
            deployment = luggage.unpack()
            self._records = Forwarder(supervisor, luggage.log_level)
            self._log = await open_log(deployment.store, expendable=True)
            replicas = {name: each.replicas for name, each in deployment.swarm.hosted.items()}
            runners = Directory(supervisor, replicas)
            self.host = SessionHost(deployment.swarm, self._log, name, runners, deployment.capacity)
            self._runtime = supervisor
            await self.host.start()
            return await self.reconfigure()
        except SwarmlogError as error:
            return error

    async def reconfigure(self) -> SwarmlogError | None:
        try:
            if configuration := published(self._runtime):
                await self.host.configure(configuration)
        except SwarmlogError as error:
            return error
        return None

    async def close(self, drain: float) -> None:
        await self.host.close(drain)  # The log stays open for other actors' tools that use state.
        await self._records.send_the_rest()


class AgentActor(Served):
    host: AgentHost

    async def start(
        self, name: str, luggage: Luggage, supervisor: str, agent: str
    ) -> SwarmlogError | None:
        serving.add(asyncio.get_running_loop())
        host_sandbox_on_ray()
        self._agent = agent
        try:
            deployment = luggage.unpack()
            self._records = Forwarder(supervisor, luggage.log_level)
            self._log = await open_log(deployment.store, expendable=True)
            self.host = AgentHost(deployment.swarm, agent, name, Directory(supervisor).locate)
            await self.host.start(self._log)
        except SwarmlogError as error:
            return error
        return None

    async def close(self, drain: float) -> str | None:
        fault = await close_agent(self._agent, self.host)
        await self._log.close()
        await self._records.send_the_rest()
        return fault
