"""Starting and closing a swarm's actors on a store."""

import asyncio
import atexit
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from datetime import timedelta
from typing import Any, Literal, NoReturn, Self, get_args

from swarmlog import blocking
from swarmlog.actors.feed.status import SubscriptionStatus, statuses
from swarmlog.actors.feed.subscriptions import register
from swarmlog.actors.hosts.hosting import Deployment, Hosting
from swarmlog.actors.hosts.inline import InlineHosting
from swarmlog.actors.session.cache import Capacity
from swarmlog.actors.session.erasure import erase_tenant
from swarmlog.actors.turn.step_context import CLOSED
from swarmlog.definitions.agent import AgentDefinition
from swarmlog.definitions.checks import check_type
from swarmlog.definitions.model import Model
from swarmlog.definitions.swarm import Swarm
from swarmlog.definitions.workflow_checks import check_steps
from swarmlog.events.errors import (
    ConfigurationError,
    InvalidRequest,
    RuntimeClosed,
    StoreError,
    check_choice,
    quoted,
)
from swarmlog.events.log import Log, session_of
from swarmlog.events.stores.locations import MEMORY, locate_store, open_log
from swarmlog.events.values import new_id
from swarmlog.fake_clock import FakeClock
from swarmlog.namespace import Namespace, Tenant
from swarmlog.read_models.upkeep import upkeep
from swarmlog.runtime_ref import RuntimeRef
from swarmlog.shares import FairShares
from swarmlog.tracing import traces

Kind = Literal["ray", "inline"]
_MIN_SEND_SLOTS = 10_000


class Runtime(Namespace):
    """Runs a swarm, or a single agent, on a store.

    Use it in `async with` or `with`, or await its `start()` and `close()`.

    Args:
        store: Where the log is kept: a SQLite file, a postgresql:// URL, or ":memory:" for a store
            that ends with the runtime. By default it is the environment variable AGENTS_STORE, or
            else `.swarmlog/log.db`.
        runtime: "ray" runs sessions and agents in worker processes, which Ray calls actors.
            "inline" runs everything in this process, on the event loop that starts the runtime, and
            ignores `session_actors`, `runtime_env` and the agents' `replicas`.
        model: A model that replaces every agent's, for tests.
        session_actors: How many actors hold the sessions, or "dedicated" to give each session its
            own. By default there is one for each CPU of the cluster.
        runtime_env: Ray's runtime environment for the actors. Its `working_dir` and `py_modules`
            may be local folders.
        resume: Whether this runtime looks for work by itself: turns that other runtimes left
            unfinished, timers that are due, and waits that are past their deadline. With False,
            these are handled only when their session is next used.
        drain: The seconds for which `close` lets running model calls and tool calls finish.
        idle_timeout: The seconds after which an unused session is removed from memory. It is loaded
            from the log when it is next used.
        max_sessions: The most sessions that one actor keeps in memory. Beyond that, the idle
            sessions that were used least recently are removed. With "dedicated", it is the most
            session actors, and a further session raises `Overloaded`.
        max_busy: The most sessions in which one actor runs turns at once. Beyond that, `send`
            raises `Overloaded` and stores nothing. It also does so when one caller has more
            messages under way than three times this number, or than 10,000 if that is more. A new
            turn waits behind the busy ones, so set this to the turns that an actor completes in a
            second, times the seconds of waiting that you can accept.
        clock: A `FakeClock` that replaces the real clock, for tests on the inline runtime.
    """

    def __init__(
        self,
        swarm: Swarm | AgentDefinition,
        store: str | os.PathLike[str] | None = None,
        runtime: Kind = "ray",
        model: str | Model | None = None,
        *,
        session_actors: int | Literal["dedicated"] | None = None,
        runtime_env: Mapping[str, Any] | None = None,
        resume: bool = True,
        drain: float = 30,
        idle_timeout: float = 900,
        max_sessions: int = 10_000,
        max_busy: int = 10_000,
        clock: FakeClock | None = None,
    ) -> None:
        check_choice(runtime, get_args(Kind), "runtime", ConfigurationError)
        counted = type(session_actors) is int and session_actors > 0
        if not counted and session_actors not in (None, "dedicated"):
            raise ConfigurationError('session_actors must be 1 or more, or "dedicated".')
        _check_number("drain", drain, 0)
        _check_number("idle_timeout", idle_timeout, 0.001)
        _check_number("max_sessions", max_sessions, 1)
        _check_number("max_busy", max_busy, 1)
        self.swarm = Swarm.of(swarm) if model is None else Swarm.of(swarm).with_model(model)
        for agent in self.swarm.hosted.values():  # Only now is all of the app's code defined.
            check_steps(agent)
        if self.swarm.in_force.settings.process_id is None:
            named = self.swarm.configuration.changed({"process_id": new_id()[:12]})
            self.swarm = self.swarm.with_configuration(named)
        capacity = Capacity(idle_timeout, max_sessions, max_busy)
        check_type(resume, bool, "resume", "True or False")
        check_type(runtime_env, Mapping | None, "runtime_env", "a dictionary")
        self._deployment = Deployment(self.swarm, locate_store(store), capacity, resume)
        check_type(clock, FakeClock | None, "clock", "a swarmlog.testing.FakeClock")
        if clock and runtime != "inline":
            raise ConfigurationError('A clock cannot reach Ray\'s processes. Use runtime="inline".')
        self._kind, self._drain, self._clock = runtime, drain, clock
        self._session_actors: int | Literal["dedicated"] | None = session_actors
        self._runtime_env = runtime_env
        slots, shares = max(3 * max_busy, _MIN_SEND_SLOTS), FairShares(self._tenant_turns)
        self._ref = RuntimeRef(self.start, slots, self.swarm.types, shares)
        self._lifecycle_lock = threading.Lock()
        self._opened = AsyncExitStack()

    def __reduce__(self) -> NoReturn:
        raise InvalidRequest(
            "A Runtime cannot leave its process. Pass a session handle, to a tool in `deps`."
        )

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __enter__(self) -> Self:
        return blocking.run(self.start())

    def __exit__(self, *_: object) -> None:
        blocking.run(self.close())

    async def start(self) -> Self:
        """Open the store and start the actors. Turns that were left unfinished then go on."""
        async with self._exclusively():
            if self._ref.open is None:
                await self._start()
        return self

    async def close(self) -> None:
        """Let running steps finish, and leave unfinished turns to the next runtime."""
        if self._ref.is_inherited:
            return
        async with self._exclusively():
            try:
                await self._opened.aclose()
            finally:
                self._ref.open, self._ref.closed = None, True
                atexit.unregister(self._ref.abandon)

    def tenant(self, id: str) -> Tenant:
        """Return a handle on one tenant's sessions and data. The id may be any text.

        This stores nothing, so you can call it for every request.
        """
        return Tenant(self, id)

    async def erase(
        self,
        client: str | None = None,
        session: str | None = None,
        *,
        idle_for: timedelta | None = None,
        tenant: str | None = None,
    ) -> int:
        """Permanently delete all data of a client, or one session and its children.

        It deletes from every swarm in the store, and returns the number of sessions that it
        deleted.

        Args:
            idle_for: Pass this instead of `client` or `session` to delete this swarm's sessions in
                which no turn has run for that long.
            tenant: With another argument, it restricts the deletion to that tenant. By itself, it
                deletes the whole tenant, including its shared state and its bans.
        """
        if tenant is None:
            return await super().erase(client, session, idle_for=idle_for)
        within = self.tenant(tenant)
        if not (client is None and session is None and idle_for is None):
            return await within.erase(client, session, idle_for=idle_for)
        with self._store() as log:
            return sum(session_of(each) is not None for each in await erase_tenant(log, tenant))

    async def configure(self, **changes: Any) -> None:
        """Change the swarm's settings and hooks, which you pass as keyword arguments.

        The change applies from each session's next turn, and lasts until this runtime closes.
        """
        async with self._exclusively():
            before = self.swarm.configuration
            configuration = before.changed(changes)
            swarm = self.swarm.with_configuration(configuration)
            if hosting := self._ref.open:
                try:
                    await hosting.configure(configuration)
                except ConfigurationError:
                    await hosting.configure(before)
                    raise
            self.swarm = swarm
            self._deployment = self._deployment._replace(swarm=self.swarm)
            self._ref.shares.limit = self._tenant_turns

    async def subscriptions(self) -> list[SubscriptionStatus]:
        """Report how far each of the swarm's subscriptions has got, and why any is stuck."""
        with self._store() as log:
            return await statuses(log, self.swarm.name)

    @property
    def _tenant_turns(self) -> int:
        chosen = self.swarm.in_force.settings.max_tenant_turns
        return chosen or max(int(min(self._deployment.capacity.max_busy, 2**40)) // 10, 1)

    @contextmanager
    def _store(self) -> Iterator[Log]:
        self._ref.hosting()
        try:
            yield self._log
        except StoreError:
            if self._lifecycle_lock.locked() or not self._ref.open:
                raise RuntimeClosed(CLOSED) from None
            raise

    @asynccontextmanager
    async def _exclusively(self) -> AsyncIterator[None]:
        """Allow one start, close or reconfiguration at a time, from any thread or event loop."""
        self._ref.check_not_inherited()
        while not self._lifecycle_lock.acquire(blocking=False):
            await asyncio.sleep(0.01)
        try:
            self._ref.process = os.getpid()
            yield
        finally:
            self._ref.process = self._ref.process if self._ref.open else None
            self._lifecycle_lock.release()

    async def _start(self) -> None:
        async with AsyncExitStack() as stack:
            deployment = self._deployment
            if deployment.store == MEMORY:  # Actors are processes, so even this must be a file.
                folder = tempfile.mkdtemp(prefix="swarmlog-")
                stack.callback(weakref.finalize(self, _remove, folder, os.getpid()))
                deployment = deployment._replace(store=os.path.join(folder, "log.db"))
            await stack.enter_async_context(traces.exporting(self.swarm.name))
            self._log = await open_log(deployment.store)
            stack.push_async_callback(self._log.close)
            for name in self.swarm.subscriptions:  # This comes before any turn is resumed.
                await register(self._log, self.swarm, name)
            await stack.enter_async_context(upkeep(self._log, self.swarm))
            hosting = await self._host(deployment, self._log, stack)
            stack.push_async_callback(hosting.close, self._drain)
            self._opened, self._ref.open = stack.pop_all(), hosting

    async def _host(self, deployment: Deployment, log: Log, stack: AsyncExitStack) -> Hosting:
        if self._kind == "inline":
            hosting = InlineHosting(deployment, log)
            if self._clock:
                stack.enter_context(self._clock.serving(self.swarm.name, log, hosting))
            return await hosting.start()
        from swarmlog.actors.hosts.ray.hosting import start_on_ray  # Ray is slow to import.

        return await start_on_ray(deployment, log, self._session_actors, self._runtime_env)


def _check_number(name: str, value: object, least: float) -> None:
    if isinstance(value, bool) or not (isinstance(value, int | float) and value >= least):
        raise ConfigurationError(
            f"{name} must be a number, {least:g} or more, not {quoted(value)}."
        )


def _remove(folder: str, process: int) -> None:
    if os.getpid() == process:  # A forked child runs its parent's exit handlers too.
        shutil.rmtree(folder, ignore_errors=True)
