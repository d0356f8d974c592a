"""Sessions and agents in the calling process, on the event loop that started them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from typing import Concatenate, Generic, NoReturn, ParamSpec, Self, TypeVar

from swarmlog.actors.agent.host import AgentHost
from swarmlog.actors.feed.subscriptions import SubscriptionHost
from swarmlog.actors.hosts.hosting import Deployment
from swarmlog.actors.hosts.sweep import keep_sweeping
from swarmlog.actors.remote import Remote, on_loop
from swarmlog.actors.session.host import SessionHost
from swarmlog.actors.turn.step_context import CLOSED
from swarmlog.definitions.configuration import Configuration
from swarmlog.events.errors import InvalidRequest, RuntimeClosed, StoreError
from swarmlog.events.log import Log, owner_name
from swarmlog.events.values import new_id

logger = logging.getLogger("swarmlog")
P = ParamSpec("P")
T = TypeVar("T")
Host = TypeVar("Host")


class InlineRemote(Generic[Host]):
    def __init__(self, host: Host, id: str, log: Log) -> None:
        self.host, self.id, self._lost = host, id, log.lost
        self._loop = asyncio.get_running_loop()
        self.is_closed = False

    async def call(
        self,
        method: Callable[Concatenate[Host, P], Awaitable[T]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        try:
            return await on_loop(self._loop, lambda: method(self.host, *args, **kwargs))
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise self._closed() from None  # The host's work was cut off, not the caller.
        except RuntimeClosed:
            if self._lost.done():
                raise self._closed() from None
            raise
        except StoreError as error:
            if self.is_closed:  # The store was closed while this call was reading it.
                raise self._closed() from error
            raise

    def _closed(self) -> RuntimeClosed:
        return RuntimeClosed(str(self._lost.result()) if self._lost.done() else CLOSED)

    def tell(self, method: Callable[[Host, str], None], argument: str) -> None:
        method(self.host, argument)


class InlineHosting:
    are_in_process = True

    def __init__(self, deployment: Deployment, log: Log) -> None:
        self._loop = asyncio.get_running_loop()
        self._id = new_id()
        self._closed = False
        self._deployment, self._log = deployment, log
        self._agents: dict[str, InlineRemote[AgentHost]] = {}
        for number, name in enumerate(deployment.swarm.hosted, 1):
            runner = owner_name(self._id, number)
            agent = AgentHost(deployment.swarm, name, runner, self.locate)
            self._agents[name] = InlineRemote(agent, runner, log)
        owner = owner_name(self._id, 0)
        host = SessionHost(deployment.swarm, log, owner, self, deployment.capacity)
        self._sessions = InlineRemote(host, owner, log)
        self._subscriptions = [
            SubscriptionHost(
                deployment.swarm, name, owner_name(self._id, f"s{number}"), log, host.suspects
            )
            for number, name in enumerate(deployment.swarm.subscriptions)
        ]

    async def start(self) -> Self:
        async with AsyncExitStack() as stack:
            for each in self._agents.values():
                await each.host.start(self._log)
                stack.push_async_callback(self._close_agent, each.host)
            for subscription in self._subscriptions:
                await subscription.start()
                stack.push_async_callback(subscription.close)
            await self._sessions.host.start()
            self._started = stack.pop_all()
        self._sweep = asyncio.create_task(self._keep_sweeping())
        self._log.lost.add_done_callback(self._stop)
        return self

    async def close(self, drain: float) -> None:
        async def close() -> None:
            self._sweep.cancel()
            await self._close(drain)
            self._sessions.is_closed = True

        if not self._closed:
            await on_loop(self._loop, close)
        elif self._log.lost.done() and not self._sweep.done():  # It is closing by itself.
            await on_loop(self._loop, lambda: asyncio.wait([self._sweep]))

    def needs(self, loop: asyncio.AbstractEventLoop) -> bool:
        return loop is self._loop

    async def locate(self, session: str) -> InlineRemote[SessionHost]:
        return self._sessions

    def ready(self, agent: str, session: str) -> InlineRemote[AgentHost]:
        return self._agents[agent]

    async def find(
        self, agent: str, session: str, runner: str | None = None
    ) -> InlineRemote[AgentHost]:
        return self._agents[agent]

    async def replicas(self, agent: str) -> list[Remote[AgentHost]]:
        return [self._agents[agent]]

    async def configure(self, configuration: Configuration) -> None:
        await self._sessions.call(SessionHost.configure, configuration)

    async def until_recorded(self) -> None:
        await self._sessions.call(SessionHost.until_recorded)

    async def run_due(self, session: str) -> None:
        await self._sessions.call(SessionHost.run_due, session)

    def _stop(self, lost: Future[StoreError]) -> None:
        """Close, since the locks are lost and others may take the turns. Any thread may call it."""
        if not self._closed:
            logger.error("%s", lost.result())
            with suppress(RuntimeError):  # The loop has been closed.
                self._loop.call_soon_threadsafe(self._sweep.cancel)

    async def _keep_sweeping(self) -> None:
        swarm, others = self._deployment.swarm.name, self._deployment.resume
        try:
            await keep_sweeping(self._log, swarm, self._id, others, self._sessions.host.resume)
        except asyncio.CancelledError:
            if not self._closed:  # The loop is ending, or the locks are lost.
                await self._close(0)
            raise

    async def _close(self, drain: float) -> None:
        self._closed = True
        async with self._started:
            try:
                await self._sessions.host.close(drain)
            except asyncio.CancelledError:
                await self._sessions.host.close(0)
                raise
            await asyncio.gather(*(each.drain(drain) for each in self._subscriptions))

    async def _close_agent(self, host: AgentHost) -> None:
        if fault := await host.close():
            logger.warning("%s", fault)

    def __reduce__(self) -> NoReturn:
        raise InvalidRequest('A handle cannot leave an inline runtime. Use runtime="ray".')
