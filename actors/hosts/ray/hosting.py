"""A runtime's handle to its Ray actors. It pickles as a name, so it works across the cluster."""

import asyncio
import logging
import socket
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

import ray
from ray.exceptions import RayError
from ray.runtime_env import RuntimeEnv
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from swarmlog.actors.hosts.hosting import Deployment
from swarmlog.actors.hosts.ray import cluster, internals
from swarmlog.actors.hosts.ray.actors import publish, serving, withdraw
from swarmlog.actors.hosts.ray.directory import Directory
from swarmlog.actors.hosts.ray.log_forwarding import handle_logs
from swarmlog.actors.hosts.ray.rpc import RpcClient
from swarmlog.actors.hosts.ray.supervisor import ACTOR_OPTIONS, Supervisor, SupervisorConfig
from swarmlog.actors.hosts.ray.watchdogs import longest_timeout, restart_when_silent
from swarmlog.actors.hosts.ray.worker_environment import WorkerEnvironment, pickled
from swarmlog.actors.session.host import SessionHost
from swarmlog.definitions.agent import AgentDefinition, Capability
from swarmlog.definitions.configuration import Configuration
from swarmlog.definitions.swarm import Swarm
from swarmlog.events.errors import ConfigurationError, StoreError, describe
from swarmlog.events.log import Log
from swarmlog.events.values import new_id

logger = logging.getLogger("swarmlog")


class RayHosting:
    def __init__(self, name: str, supervisor: Any = None, holding: Any = None) -> None:
        self._name = name
        self._supervisor, self._holding = supervisor, holding
        self._log_thread = threading.Thread(target=handle_logs, args=[supervisor], daemon=True)
        if supervisor:
            self._log_thread.start()
        self._closed = threading.Event()
        self._directories: dict[asyncio.AbstractEventLoop, Directory] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _by_name, (self._name,)

    def watch_supervisor(self) -> None:
        watched = self._supervisor, self._closed
        threading.Thread(target=restart_when_silent, args=watched, daemon=True).start()

    async def locate(self, session: str) -> RpcClient[SessionHost]:
        cluster.check_not_inherited()
        loop = asyncio.get_running_loop()
        if (directory := self._directories.get(loop)) is None:
            for known in list(self._directories):
                if known.is_closed():
                    self._directories.pop(known, None)
            directory = self._directories[loop] = Directory(self._name)
        return await directory.locate(session)

    async def configure(self, configuration: Configuration) -> None:
        publish(self._name, configuration)
        with suppress(RayError):  # After a restart, the new actors read what was published.
            if error := await self._supervisor.reconfigure.remote():
                raise error

    def needs(self, loop: asyncio.AbstractEventLoop) -> bool:
        return loop in serving

    async def close(self, drain: float) -> None:
        if not ray.is_initialized():
            return
        try:
            with suppress(RayError):
                for fault in await self._supervisor.close.remote(drain):
                    logger.warning("%s", fault)
                await self._holding  # Ray would print a notice if the kill cut this call off.
                self._log_thread.join(1)  # Not in another thread: this may run at exit.
        finally:
            self._closed.set()
            ray.kill(self._supervisor)
            withdraw(self._name)


@lru_cache(maxsize=64)
def _by_name(name: str) -> RayHosting:
    return RayHosting(name)


def _uploaded(runtime_env: Mapping[str, Any]) -> dict[str, Any]:
    """Ray sends local folders to the cluster for a whole job, but not for one actor."""
    try:
        checked: dict[str, Any] = RuntimeEnv(**runtime_env)
        with tempfile.TemporaryDirectory(prefix="swarmlog-") as scratch:
            checked = internals.upload_folders(checked, scratch)
    except Exception as error:
        raise ConfigurationError(f"Ray refuses the runtime_env: {describe(error)}") from error
    return dict(checked)


def _is_eager(swarm: Swarm, agent: AgentDefinition) -> bool:
    """What an agent opens as it starts may fail, and must then fail the runtime's start."""
    has_service = any(type(each).service is not Capability.service for each in agent.capabilities)
    return bool(agent.name == swarm.default.name or agent.lifespan or has_service)


async def start_on_ray(
    deployment: Deployment,
    log: Log,
    session_actors: int | Literal["dedicated"] | None,
    runtime_env: Mapping[str, Any] | None,
) -> RayHosting:
    data = pickled(deployment)  # First, since it may fail and Ray takes seconds to start.
    await asyncio.to_thread(cluster.connect)
    if not log.shared and sum(node["Alive"] for node in ray.nodes()) > 1:
        raise StoreError(
            "A SQLite store cannot serve a Ray cluster of several nodes. Give a postgresql:// URL."
        )
    if pool_grows := session_actors is None:
        session_actors = max(1, int(ray.cluster_resources().get("CPU", 1)))
    swarm = deployment.swarm
    runtime_env = await asyncio.to_thread(_uploaded, runtime_env) if runtime_env else None
    local = WorkerEnvironment.pack(data, deployment.store, runtime_env or {})
    context = ray.get_runtime_context()
    job_env = context.runtime_env
    remote = await asyncio.to_thread(local.for_other_machines, job_env) if log.shared else None
    config = SupervisorConfig(
        name=new_id(),
        swarm=swarm.name,
        replicas={name: agent.replicas for name, agent in swarm.hosted.items()},
        eager=[name for name, agent in swarm.hosted.items() if _is_eager(swarm, agent)],
        subscriptions=list(swarm.subscriptions),
        session_actors=None if session_actors == "dedicated" else session_actors,
        pool_grows=pool_grows,
        patience=longest_timeout(swarm),
        capacity=deployment.capacity,
        resume=deployment.resume,
        machine=socket.gethostname(),
    )
    options = ACTOR_OPTIONS | {"name": config.name, "max_restarts": -1, "runtime_env": runtime_env}
    # All actors die with the supervisor, so it goes on the caller's node, which they need anyway.
    here = context.get_node_id()
    options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(here, soft=False)
    supervisor: Any = ray.remote(Supervisor).options(**options).remote(config)
    holding = supervisor.hold_environments.options(max_task_retries=-1).remote(local, remote)
    hosting = RayHosting(config.name, supervisor, holding)
    try:
        if error := await supervisor.start.remote():
            raise error
    except BaseException as error:
        await hosting.close(0)
        if isinstance(error, RayError):
            raise ConfigurationError(f"The runtime's actors did not start: {error}") from error
        raise
    hosting.watch_supervisor()
    return hosting
