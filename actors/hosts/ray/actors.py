"""The Ray actors that hold the hosts of sessions, agents and subscriptions, and their settings."""

import asyncio

from ray import cloudpickle

from swarmlog.actors.agent.host import AgentHost
from swarmlog.actors.feed.subscriptions import SubscriptionHost
from swarmlog.actors.hosts.ray import internals
from swarmlog.actors.hosts.ray.directory import NAMESPACE, Directory
from swarmlog.actors.hosts.ray.log_forwarding import LogForwarder
from swarmlog.actors.hosts.ray.rpc import RpcServer
from swarmlog.actors.hosts.ray.tasks import host_sandbox_on_ray
from swarmlog.actors.hosts.ray.watchdogs import watch_own_actor
from swarmlog.actors.hosts.ray.worker_environment import WorkerEnvironment
from swarmlog.actors.session.host import SessionHost
from swarmlog.definitions.configuration import Configuration
from swarmlog.events.codec import TYPES
from swarmlog.events.errors import ConfigurationError, SwarmlogError, describe
from swarmlog.events.stores.locations import open_log
from swarmlog.projections.reply import Reply

serving: set[asyncio.AbstractEventLoop] = set()
"""The event loop of the actor that this process is, if it is one."""


class SessionActor(RpcServer):
    host: SessionHost

    async def start(
        self, name: str, environment: WorkerEnvironment, supervisor: str
    ) -> SwarmlogError | None:
        serving.add(asyncio.get_running_loop())
        host_sandbox_on_ray()
        for kind in TYPES.values():  # Otherwise the first turns would wait for these.
            kind.model_rebuild()
        Reply.model_rebuild()
        try:
            self._forwarder = LogForwarder(supervisor, environment.is_traced)
            deployment = environment.unpack()
            self._forwarder.take_over_logger(environment.log_level)
            self._log = await open_log(deployment.store, expendable=True)
            replicas = {name: each.replicas for name, each in deployment.swarm.hosted.items()}
            runners = Directory(supervisor, replicas)
            self.host = SessionHost(deployment.swarm, self._log, name, runners, deployment.capacity)
            self._runtime = supervisor
            await self.host.start()
            watch_own_actor(name, supervisor, deployment.swarm)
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
        await self._forwarder.drain()


class AgentActor(RpcServer):
    host: AgentHost

    async def start(
        self, name: str, environment: WorkerEnvironment, supervisor: str, agent: str
    ) -> SwarmlogError | None:
        serving.add(asyncio.get_running_loop())
        host_sandbox_on_ray()
        try:
            self._forwarder = LogForwarder(supervisor, environment.is_traced)
            deployment = environment.unpack()
            self._forwarder.take_over_logger(environment.log_level)
            self._log = await open_log(deployment.store, expendable=True)
            self.host = AgentHost(deployment.swarm, agent, name, Directory(supervisor).locate)
            await self.host.start(self._log)
            watch_own_actor(name, supervisor, deployment.swarm)
        except SwarmlogError as error:
            return error
        return None

    def is_busy(self) -> bool:
        return super().is_busy() or self.host.runs_tools

    async def close(self, drain: float) -> str | None:
        fault = await self.host.close()
        await self._log.close()
        await self._forwarder.drain()
        return fault


class SubscriptionActor(RpcServer):
    host: SubscriptionHost

    async def start(
        self, name: str, environment: WorkerEnvironment, supervisor: str, subscription: str
    ) -> SwarmlogError | None:
        serving.add(asyncio.get_running_loop())
        try:
            self._forwarder = LogForwarder(supervisor, environment.is_traced)
            deployment = environment.unpack()
            self._forwarder.take_over_logger(environment.log_level)
            self._log = await open_log(deployment.store, expendable=True)
            self.host = SubscriptionHost(deployment.swarm, subscription, name, self._log)
            await self.host.start()
            watch_own_actor(name, supervisor, deployment.swarm)
        except SwarmlogError as error:
            return error
        return None

    async def close(self, drain: float) -> None:
        await self.host.drain(drain)
        await self.host.close()
        await self._log.close()
        await self._forwarder.drain()


def publish(runtime: str, configuration: Configuration) -> None:
    """Keep a runtime's latest configuration in the cluster, so that it outlives any actor."""
    try:
        data = cloudpickle.dumps(configuration)
    except Exception as error:
        raise ConfigurationError(
            f"A hook cannot be sent to Ray's actors: {describe(error)}"
        ) from error
    internals.kv_put(runtime, data, namespace=NAMESPACE)


def published(runtime: str) -> Configuration | None:
    data = internals.kv_get(runtime, namespace=NAMESPACE)
    try:
        configuration: Configuration | None = cloudpickle.loads(data) if data else None
    except (Exception, SystemExit) as error:  # An exit would leave the actor hanging.
        raise ConfigurationError(f"An actor could not load a hook: {describe(error)}") from error
    return configuration


def withdraw(runtime: str) -> None:
    internals.kv_delete(runtime, namespace=NAMESPACE)
