"""One of the supervisor's actors, through its starts, deaths and close."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError

from swarmlog.actors.hosts.ray.rpc import until_death
from swarmlog.actors.hosts.ray.watchdogs import kill_when_silent
from swarmlog.events.errors import ConfigurationError, SwarmlogError

logger = logging.getLogger("swarmlog")

Spawn = Callable[[str | None], tuple[str, Any, Any]]
"""Makes an actor in place of the named one. Gives its name, its handle, and its start call."""

CLOSE_SECONDS = 10
"""How long an actor may take to close, beyond the drain, before it is killed."""
_STARTS = 3
"""How many actors in a row may die as they start before callers hear of it."""


class SupervisedActor:
    """One live actor, which is replaced when it dies.

    Each replacement gets a new name: a name is also a lock, and Ray may hold on to a dead one.
    """

    def __init__(self, spawn: Spawn, title: str, patience: float, is_lazy: bool = False) -> None:
        """The actor may be silent for `patience` seconds. A lazy one starts once it is wanted."""
        self.sessions = 0
        self.is_lazy, self._patience = is_lazy, patience
        self.allowed_silence = patience
        """It is above `patience` while the actor runs a call with a longer timeout."""
        self.takes_work = True
        """False for either actor of a move, while the other one serves."""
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

    def successor(self) -> "SupervisedActor":
        """Start another actor of the same kind, beside this one."""
        return SupervisedActor(self._spawn, self._title, self._patience)

    async def retire(self) -> None:
        """Have the actor's callers look for another, and wait until its work has ended."""
        with suppress(RayError):
            await self._actor.retire.remote()

    async def keep_wanted(self) -> None:
        """Have a failed start tried again, for an actor that nobody calls."""
        reported = None
        while self.takes_work:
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
        if self.is_lazy:
            await self._wanted.wait()
        while True:
            self._started.set_result(started := await self._start())
            if isinstance(started, str):
                pause = 0.25
                watching = asyncio.create_task(
                    kill_when_silent(self._actor, lambda: self.allowed_silence)
                )
                try:
                    await until_death(self._actor)
                finally:
                    watching.cancel()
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
            self.allowed_silence = self._patience
            self.latest, self._actor, starting = self._spawn(self.latest)
            try:
                error: SwarmlogError | None = await starting
                return error or self.latest
            except RayError as death:
                cause = str(death)
                ray.kill(self._actor)
        return ConfigurationError(f"{self._title} died {_STARTS} times as it started. {cause}")
