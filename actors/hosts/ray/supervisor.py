"""The actor that owns a runtime's other actors: it places and replaces them, and assigns sessions.

It is an actor, not a part of the caller, so that it goes on working while the caller is blocked.
"""

import asyncio
import itertools
import logging
import os
import socket
import time
import warnings
import zlib
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from swarmlog.actors.hosts.ray.actors import AgentActor, SessionActor, SubscriptionActor
from swarmlog.actors.hosts.ray.directory import NAMESPACE, Directory, Placement
from swarmlog.actors.hosts.ray.log_forwarding import MAX_RECORDS
from swarmlog.actors.hosts.ray.rpc import RpcServer, until_death
from swarmlog.actors.hosts.ray.worker_environment import WorkerEnvironment
from swarmlog.actors.hosts.sweep import keep_sweeping
from swarmlog.actors.remote import ActorLost
from swarmlog.actors.session.cache import Capacity
from swarmlog.actors.session.host import SessionHost
from swarmlog.actors.turn.step_context import CLOSED
from swarmlog.events.errors import (
    ConfigurationError,
    Overloaded,
    RuntimeClosed,
    StoreError,
    SwarmlogError,
)
from swarmlog.events.log import Log, owner_name
from swarmlog.events.stores.locations import open_log
from swarmlog.events.values import new_id

Spawn = Callable[[str | None], tuple[str, Any, Any]]
"""Makes an actor in place of the named one. Gives its name, its handle, and its start call."""

CLOSE_SECONDS = 10
"""How long an actor may take to close, beyond the drain, before it is killed."""
_STARTS = 3
"""How many actors in a row may die as they start before callers hear of it."""
SUSPECT_SECONDS = 90
"""Ray may list a dead node as alive for a minute, and an actor that is sent there just waits."""

logger = logging.getLogger("swarmlog")

ACTOR_OPTIONS: dict[str, Any] = {
    "namespace": NAMESPACE,
    "num_cpus": 0,  # Actors mostly wait, and must leave the CPUs to users' own tasks.
    "max_concurrency": 100_000,
    "enable_task_events": False,
}
_AGENT, _SESSIONS = ray.remote(AgentActor), ray.remote(SessionActor)
_SUBSCRIPTION = ray.remote(SubscriptionActor)
_SPARE = 2
"""How many unused actors are kept warm when every session has its own."""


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

    async def keep_wanted(self) -> None:
        """Have a failed start tried again, for an actor that nobody calls."""
        reported = None
        while True:
            try:
                await self.name()
                await until_death(self._actor)
            except SwarmlogError as error:
                if str(error) != reported:
                    logger.warning("%s did not start. %s", self._title, reported := str(error))
            await asyncio.sleep(1)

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


class SupervisorConfig(NamedTuple):
    """Plain data only: the supervisor never loads users' code, so that code cannot kill it."""

    name: str
    """The name of both the supervisor and the runtime, whose lock it holds."""
    swarm: str
    replicas: dict[str, int]
    subscriptions: list[str]
    session_actors: int | None
    """The size of the pool, or None if each session has its own actor."""
    capacity: Capacity
    resume: bool
    machine: str
    """The host name of the caller's machine."""


class Supervisor(RpcServer):
    def __init__(self, config: SupervisorConfig) -> None:
        super().__init__()
        self.host = self
        self._config = config
        epoch = new_id()[-8:]  # A restarted supervisor must not reuse its dead actors' names.
        self._names = (owner_name(config.name, f"{epoch}{n}") for n in itertools.count())
        self._directory = Directory(config.name)
        self._balancer = NodeBalancer()
        self._has_environments = asyncio.Event()
        self._pool: list[SupervisedActor] = []
        self._agents: dict[tuple[str, int], SupervisedActor] = {}
        self._subscriptions: list[SupervisedActor] = []
        self._placed: dict[str, tuple[SupervisedActor, float]] = {}
        """Each session's actor, with the time of its last lease."""
        self._hashing_until = 0.0
        self._reported: str | None = None
        self._background: list[asyncio.Task[None]] = []
        self._starting: asyncio.Task[None] | None = None
        self._closing = False
        self._closed = asyncio.Event()
        self._logs: deque[Any] = deque(maxlen=MAX_RECORDS)
        self._has_logs = asyncio.Event()
        # When Ray restarts this actor, nobody else calls `start`.
        ray.get_runtime_context().current_actor.start.remote()

    async def hold_environments(
        self, local: WorkerEnvironment, remote: WorkerEnvironment | None
    ) -> None:
        """Take the worker environments, and wait, so that Ray repeats this call after a restart.

        They hold secrets, which the head would store if they were the constructor's arguments.
        `remote` is for other machines, and is None if those cannot reach the store.
        """
        self._local, self._remote = local, remote
        self._has_environments.set()
        await self._closed.wait()

    async def start(self) -> SwarmlogError | None:
        try:
            await self._started()
        except SwarmlogError as error:
            return error
        # All are waited for, so that one's failure kills no other halfway into its lifespan.
        ends = await asyncio.gather(
            *(each.name() for each in self._actors()), return_exceptions=True
        )
        return next((end for end in ends if isinstance(end, SwarmlogError)), None)

    async def close(self, drain: float) -> list[str]:
        """Close every actor, and return the texts of any errors."""
        for task in self._background:
            task.cancel()
        faults = await asyncio.gather(*(actor.close(drain) for actor in self._pool))
        faults += await asyncio.gather(*(actor.close(drain) for actor in self._subscriptions))
        self._closing = True  # This is set late, since draining tools may need their state.
        faults += await asyncio.gather(*(actor.close(0) for actor in self._agents.values()))
        for actor in self._actors():
            actor.kill()
        if self._background:
            self._lock.release()
        self._closed.set()
        self._has_logs.set()
        return [fault for fault in faults if fault]

    async def put_logs(self, records: list[Any]) -> None:
        self._logs += records
        self._has_logs.set()

    async def get_logs(self) -> list[Any] | None:
        """Wait for log records. Return None once there will be no more."""
        if not self._closed.is_set():
            await self._has_logs.wait()
        self._has_logs.clear()
        records = [self._logs.popleft() for _ in range(len(self._logs))]
        return None if self._closed.is_set() and not records else records

    async def reconfigure(self) -> SwarmlogError | None:
        await self._started()
        errors = await asyncio.gather(*(actor.reconfigure() for actor in self._pool))
        return next(filter(None, errors), None)

    async def place_session(self, session: str, suspect: str | None) -> Placement:
        await self._started()
        if self._closing:
            raise RuntimeClosed(CLOSED)
        lease = self._config.capacity.idle_timeout / 2
        if session not in self._placed and (actor := self._by_hash(session)):
            return Placement(await actor.name(suspect), lease)
        actor = self._placed.pop(session)[0] if session in self._placed else self._assign()
        self._placed[session] = actor, time.monotonic()
        name = await actor.name(suspect)
        if session in self._placed:  # The lease runs from now, however long the actor took.
            self._placed[session] = self._placed[session][0], time.monotonic()
        return Placement(name, lease)

    async def place_agent(self, agent: str, replica: int, suspect: str | None) -> str:
        """Name the agent's actor. Wait out a store's outage, since an error would fail a turn."""
        await self._started()
        while True:
            try:
                return await self._agents[agent, replica].name(suspect)
            except StoreError as error:
                if (reason := str(error)) != self._reported:
                    self._reported = reason
                    logger.warning("An agent's actor waits for the store. %s", reason)
            await asyncio.sleep(0.25)

    def _actors(self) -> list[SupervisedActor]:
        return [*self._pool, *self._agents.values(), *self._subscriptions]

    async def _started(self) -> None:
        self._starting = self._starting or asyncio.create_task(self._start())
        if not self._starting.done():
            await asyncio.wait([self._starting])
        self._starting.result()

    async def _start(self) -> None:
        config = self._config
        await self._has_environments.wait()
        os.environ.update(self._environment_for(socket.gethostname()).variables)  # for PGPASSWORD
        with warnings.catch_warnings(action="ignore"):  # Ray warns of its own use of an old name.
            is_restart = ray.get_runtime_context().was_current_actor_reconstructed
        await self._take_lock(retry=is_restart)
        log = self._log
        for agent, count in config.replicas.items():
            spawn, title = partial(self._spawn, _AGENT, [agent]), f"The actor of agent '{agent}'"
            for replica in range(count):
                self._agents[agent, replica] = SupervisedActor(spawn, title)
        for name in config.subscriptions:
            spawn = partial(self._spawn, _SUBSCRIPTION, [name])
            self._subscriptions.append(
                SupervisedActor(spawn, f"The actor of subscription '{name}'")
            )
        for _ in range(config.session_actors or _SPARE):
            self._grow()
        sweep = keep_sweeping(log, config.swarm, config.name, config.resume, self._resume)
        self._background = [asyncio.create_task(sweep), asyncio.create_task(self._keep_expiring())]
        self._background += [asyncio.create_task(e.keep_wanted()) for e in self._subscriptions]
        if log.shared:
            self._background.append(asyncio.create_task(self._keep_replacing()))

    async def _take_lock(self, retry: bool) -> None:
        """Take the runtime's lock.

        It only selects which process recovers orphaned turns, so it may be taken again once lost.
        """
        while True:
            try:
                async with AsyncExitStack() as stack:
                    log = await open_log(self._local.store)
                    stack.push_async_callback(log.close)
                    self._lock = await log.hold(self._config.name)
                    self._log: Log = log
                    stack.pop_all()
                    return
            except StoreError:
                if not retry:
                    raise
            await asyncio.sleep(1)

    async def _keep_replacing(self) -> None:
        """Replace the actors that the store has taken for dead."""
        log = self._log  # The sweep goes on reading this log after its lock is lost.
        while True:
            await asyncio.sleep(1)
            if (held := self._log).lost.done():
                self._lock.release()
                await self._take_lock(retry=True)
                if held is not log:
                    await held.close()
            checks = (actor.replace_unless(log.is_alive) for actor in self._actors())
            await asyncio.gather(*checks, return_exceptions=True)  # The sweep reports an outage.

    def _spawn(self, kind: Any, role: list[str], replaces: str | None) -> tuple[str, Any, Any]:
        config, name = self._config, next(self._names)
        here = ray.get_runtime_context().get_node_id()
        nodes = [ClusterNode.of(each) for each in ray.nodes() if each["Alive"]]
        usable = [each for each in nodes if self._remote or each.id == here]
        node = self._balancer.place(name, usable, replaces)
        strategy = NodeAffinitySchedulingStrategy(node.id, soft=False)
        actor = kind.options(name=name, scheduling_strategy=strategy, **ACTOR_OPTIONS).remote()
        environment = self._environment_for(node.machine)
        return name, actor, actor.start.remote(name, environment, config.name, *role)

    def _environment_for(self, machine: str) -> WorkerEnvironment:
        return self._local if machine == self._config.machine else self._remote or self._local

    def _grow(self) -> None:
        self._pool.append(SupervisedActor(partial(self._spawn, _SESSIONS, []), "A session actor"))

    def _assign(self) -> SupervisedActor:
        if self._config.session_actors is None:
            if len(self._placed) >= (limit := self._config.capacity.max_sessions):
                raise Overloaded(f"{limit:,} sessions have dedicated actors (max_sessions).")
            while len(self._pool) <= len(self._placed) + 1:
                self._grow()
        actor = min(self._pool, key=lambda each: each.sessions)
        actor.sessions += 1
        return actor

    def _by_hash(self, session: str) -> SupervisedActor | None:
        """With the table full, the id alone picks the actor, so that a flood costs no memory."""
        capacity, now = self._config.capacity, time.monotonic()
        is_full = len(self._placed) >= capacity.max_sessions or now < self._hashing_until
        if not is_full or self._config.session_actors is None:
            return None
        self._hashing_until = now + 2 * capacity.idle_timeout  # A live session must not move.
        return self._pool[zlib.crc32(ascii(session).encode()) % len(self._pool)]

    async def _resume(self, session: str) -> None:
        with suppress(ActorLost):  # The next sweep finds it again.
            await (await self._directory.locate(session)).call(SessionHost.resume, session)

    async def _keep_expiring(self) -> None:
        """Drop the placements of sessions that their actors have evicted."""
        idle = self._config.capacity.idle_timeout
        while True:
            await asyncio.sleep(min(idle / 2, 30))
            before = time.monotonic() - idle
            expired = [each for each in self._placed.items() if each[1][1] < before]
            awake = {actor: await self._awake(actor) for actor in {e[1][0] for e in expired}}
            for session, (actor, since) in expired:
                if self._placed[session][1] == since and session not in awake[actor]:
                    del self._placed[session]
                    actor.sessions -= 1
            if self._config.session_actors is None:
                for actor in [each for each in self._pool if not each.sessions][_SPARE:]:
                    self._pool.remove(actor)
                    self._balancer.forget(actor.latest)
                    actor.kill()

    async def _awake(self, actor: SupervisedActor) -> set[str]:
        try:
            client = self._directory.connect(await actor.name())
            return set(await client.call(SessionHost.awake)) if client else set()
        except (ActorLost, SwarmlogError):
            return set()
