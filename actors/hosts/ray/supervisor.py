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
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from swarmlog.actors.feed.subscriptions import MAX_DRAIN
from swarmlog.actors.hosts.ray.actors import AgentActor, SessionActor, SubscriptionActor
from swarmlog.actors.hosts.ray.balancer import ClusterNode, NodeBalancer
from swarmlog.actors.hosts.ray.directory import NAMESPACE, Directory, Placement
from swarmlog.actors.hosts.ray.log_forwarding import MAX_RECORDS
from swarmlog.actors.hosts.ray.rpc import RpcServer
from swarmlog.actors.hosts.ray.supervised import SupervisedActor
from swarmlog.actors.hosts.ray.worker_environment import WorkerEnvironment
from swarmlog.actors.hosts.sweep import keep_sweeping
from swarmlog.actors.remote import ActorLost
from swarmlog.actors.session.cache import Capacity
from swarmlog.actors.session.host import SessionHost
from swarmlog.actors.turn.step_context import CLOSED
from swarmlog.events.errors import (
    Overloaded,
    RuntimeClosed,
    StoreError,
    SwarmlogError,
)
from swarmlog.events.log import Log, owner_name
from swarmlog.events.stores.locations import open_log
from swarmlog.events.values import new_id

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
_SHORT_LEASE = 1.0
"""Callers ask so often where a session is whose actor may have to move."""
_MOVE_SECONDS = 2
_MOVE_AGAIN_SECONDS = 30


class SupervisorConfig(NamedTuple):
    """Plain data only: the supervisor never loads users' code, so that code cannot kill it."""

    name: str
    """The name of both the supervisor and the runtime, whose lock it holds."""
    swarm: str
    replicas: dict[str, int]
    eager: list[str]
    """The agents whose actors start with the runtime. The others start when they are first used."""
    subscriptions: list[str]
    session_actors: int | None
    """The size of the pool, or None if each session has its own actor."""
    pool_grows: bool
    """Whether the pool keeps up with the cluster's CPU count."""
    patience: float
    """The swarm's longest timeout, and so the longest that an actor is usually silent."""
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
        self._moving: list[SupervisedActor] = []
        """The actors of agents and subscriptions that are about to serve, or have ceased to."""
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
            *(each.name() for each in self._actors() if not each.is_lazy), return_exceptions=True
        )
        return next((end for end in ends if isinstance(end, SwarmlogError)), None)

    async def close(self, drain: float) -> list[str]:
        """Close every actor, and return the texts of any errors."""
        for task in self._background:
            task.cancel()
        faults = await asyncio.gather(*(actor.close(drain) for actor in self._pool))
        faults += await asyncio.gather(*(actor.close(drain) for actor in self._subscriptions))
        self._closing = True  # This is set late, since draining tools may need their state.
        faults += await asyncio.gather(
            *(actor.close(0) for actor in (*self._agents.values(), *self._moving))
        )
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
        if session not in self._placed and (actor := self._by_hash(session)):
            return self._placement(await actor.name(suspect))
        actor = self._placed.pop(session)[0] if session in self._placed else self._assign()
        self._placed[session] = actor, time.monotonic()
        name = await actor.name(suspect)
        if session in self._placed:  # The lease runs from now, however long the actor took.
            self._placed[session] = self._placed[session][0], time.monotonic()
        return self._placement(name)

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

    async def allow_silence(self, name: str, seconds: float) -> None:
        for actor in self._actors():
            if actor.latest == name:
                actor.allowed_silence = seconds

    async def is_retiring(self, name: str) -> bool:
        return any(actor.latest == name for actor in self._moving)

    def _placement(self, name: str) -> Placement:
        lease = self._config.capacity.idle_timeout / 2
        may_move = self._balancer.lacks_cpus(name)
        return Placement(name, min(lease, _SHORT_LEASE) if may_move else lease)

    def _actors(self) -> list[SupervisedActor]:
        return [*self._pool, *self._agents.values(), *self._subscriptions, *self._moving]

    def _serving(self) -> list[SupervisedActor]:
        return [each for each in self._pool if each.takes_work]

    def _nodes(self) -> list[ClusterNode]:
        here = ray.get_runtime_context().get_node_id()
        nodes = [ClusterNode.of(each) for each in ray.nodes() if each["Alive"]]
        return [each for each in nodes if self._remote or each.id == here]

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
                self._agents[agent, replica] = SupervisedActor(
                    spawn, title, config.patience, agent not in config.eager
                )
        for name in config.subscriptions:
            spawn = partial(self._spawn, _SUBSCRIPTION, [name])
            self._subscriptions.append(
                SupervisedActor(spawn, f"The actor of subscription '{name}'", config.patience)
            )
        for _ in range(config.session_actors or _SPARE):
            self._grow()
        sweep = keep_sweeping(log, config.swarm, config.name, config.resume, self._resume)
        self._background = [asyncio.create_task(sweep), asyncio.create_task(self._keep_expiring())]
        self._background += [asyncio.create_task(e.keep_wanted()) for e in self._subscriptions]
        if log.shared:
            self._background.append(asyncio.create_task(self._keep_replacing()))
            self._background.append(asyncio.create_task(self._keep_spreading()))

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
        node = self._balancer.place(name, self._nodes(), replaces)
        strategy = NodeAffinitySchedulingStrategy(node.id, soft=False)
        actor = kind.options(name=name, scheduling_strategy=strategy, **ACTOR_OPTIONS).remote()
        environment = self._environment_for(node.machine)
        return name, actor, actor.start.remote(name, environment, config.name, *role)

    def _environment_for(self, machine: str) -> WorkerEnvironment:
        return self._local if machine == self._config.machine else self._remote or self._local

    def _grow(self) -> None:
        spawn = partial(self._spawn, _SESSIONS, [])
        self._pool.append(SupervisedActor(spawn, "A session actor", self._config.patience))

    def _discard(self, actor: SupervisedActor) -> None:
        for group in (self._pool, self._moving):
            if actor in group:
                group.remove(actor)
        self._balancer.forget(actor.latest)
        actor.kill()

    def _assign(self) -> SupervisedActor:
        if self._config.session_actors is None:
            if len(self._placed) >= (limit := self._config.capacity.max_sessions):
                raise Overloaded(f"{limit:,} sessions have dedicated actors (max_sessions).")
            while len(self._serving()) <= len(self._placed) + 1:
                self._grow()
        actor = min(self._serving(), key=lambda each: each.sessions)
        actor.sessions += 1
        return actor

    def _by_hash(self, session: str) -> SupervisedActor | None:
        """With the table full, the id alone picks the actor, so that a flood costs no memory."""
        capacity, now = self._config.capacity, time.monotonic()
        is_full = len(self._placed) >= capacity.max_sessions or now < self._hashing_until
        if not is_full or self._config.session_actors is None:
            return None
        self._hashing_until = now + 2 * capacity.idle_timeout  # A live session must not move.
        pool = self._serving()
        return pool[zlib.crc32(ascii(session).encode()) % len(pool)]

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
                if self._placed.get(session) == (actor, since) and session not in awake[actor]:
                    del self._placed[session]
                    actor.sessions -= 1
            if self._config.session_actors is None:
                for actor in [each for each in self._serving() if not each.sessions][_SPARE:]:
                    self._discard(actor)

    async def _keep_spreading(self) -> None:
        """Use the nodes that join: grow the pool, and move actors off a head that has no CPUs."""
        while True:
            await asyncio.sleep(_MOVE_SECONDS)
            if not (cpus := int(sum(node.cpus for node in self._nodes()))):
                continue
            stranded = [
                each
                for each in (*self._pool, *self._agents.values(), *self._subscriptions)
                if self._balancer.lacks_cpus(each.latest) and each.takes_work
            ]
            if not all(await asyncio.gather(*map(self._move, stranded))):
                await asyncio.sleep(_MOVE_AGAIN_SECONDS)
            elif self._config.pool_grows and time.monotonic() > self._hashing_until:
                for _ in range(cpus - len(self._serving())):
                    self._grow()

    async def _move(self, old: SupervisedActor) -> bool:
        """New work goes to a new actor, once that has started. The old one finishes what it has."""
        new = old.successor()
        new.takes_work = False
        (self._pool if old in self._pool else self._moving).append(new)
        try:
            await new.name()
        except SwarmlogError as error:
            logger.warning("An actor stays on a node with no CPUs. %s", error)
            self._discard(new)
            return False
        new.takes_work, old.takes_work = True, False
        if new in self._pool:
            self._background.append(asyncio.create_task(self._retire_sessions(old)))
            return True
        self._moving[self._moving.index(new)] = old
        self._agents = {key: new if each is old else each for key, each in self._agents.items()}
        if old in self._subscriptions:
            self._subscriptions[self._subscriptions.index(old)] = new
            self._background.append(asyncio.create_task(new.keep_wanted()))
        self._background.append(asyncio.create_task(self._retire(old)))
        return True

    async def _retire(self, actor: SupervisedActor) -> None:
        await actor.retire()
        if fault := await actor.close(MAX_DRAIN):
            logger.warning("%s", fault)
        self._discard(actor)

    async def _retire_sessions(self, actor: SupervisedActor) -> None:
        """A session stays for as long as it would lose something by moving."""
        quiet = 0
        while quiet < 3:  # By then every caller's lease has run out.
            await asyncio.sleep(_SHORT_LEASE)
            kept = await self._awake(actor, SessionHost.in_use)
            quiet = 0 if kept else quiet + 1
            for session in [s for s, (at, _) in self._placed.items() if at is actor]:
                if session not in kept:
                    del self._placed[session]
        self._discard(actor)

    async def _awake(
        self,
        actor: SupervisedActor,
        which: Callable[[SessionHost], Awaitable[list[str]]] = SessionHost.awake,
    ) -> set[str]:
        try:
            client = self._directory.connect(await actor.name())
            return set(await client.call(which)) if client else set()
        except (ActorLost, SwarmlogError):
            return set()
