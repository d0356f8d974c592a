"""Ending the actors that live but no longer answer, so that they are replaced."""

import asyncio
import os
import sys
import threading
import time
import traceback
from collections.abc import AsyncIterator, Callable
from concurrent.futures import wait
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from typing import Any

import ray
from ray.exceptions import RayError

from swarmlog.actors.hosts.ray.directory import NAMESPACE
from swarmlog.actors.turn.core.setups import Setups
from swarmlog.definitions.swarm import Swarm
from swarmlog.projections.state import NO_TURN
from swarmlog.tools import user_code

# Silence is counted in waits, not read from a clock, since the watcher may itself be paused.
_BLOCKED_SECONDS = 3
_SILENT_SECONDS = 12
"""A shorter silence may only mean that the machine is busy."""
_PING_SECONDS = 5


def longest_timeout(swarm: Swarm) -> float:
    setups = Setups(swarm)
    return max(
        setups.wide_settings.tool_timeout,
        *(setups.settings(each, NO_TURN.ask).tool_timeout for each in swarm.everyone.values()),
        *(
            tool.timeout or 0
            for each in swarm.hosted.values()
            for tool in each.tools.values()
            if not tool.external
        ),
        *(each.timeout for each in swarm.subscriptions.values()),
    )


def watch_own_actor(name: str, supervisor: str, swarm: Swarm) -> None:
    loop = asyncio.get_running_loop()
    user_code.watchers[loop] = _LongCalls(name, supervisor, longest_timeout(swarm)).around
    _exit_when_blocked(loop)


class _LongCalls:
    """Tells the supervisor of timeouts above the swarm's, as a send or `configure` may set.

    It does so before the call starts, since an actor that is silent can no longer say why.
    """

    def __init__(self, name: str, supervisor: str, usual: float) -> None:
        self._name, self._supervisor = name, supervisor
        self._usual = self._told = usual
        self._timeouts: list[float] = []
        self._telling = asyncio.Lock()
        self._lowering: asyncio.Task[None] | None = None

    def around(self, timeout: float) -> AbstractAsyncContextManager[None]:
        return self._long(timeout) if timeout > self._usual else nullcontext()

    @asynccontextmanager
    async def _long(self, timeout: float) -> AsyncIterator[None]:
        self._timeouts.append(timeout)
        try:
            if timeout > self._told or self._telling.locked():
                await asyncio.shield(self._tell())
            yield
        finally:
            self._timeouts.remove(timeout)
            self._lowering = self._lowering or asyncio.create_task(self._lower())

    async def _lower(self) -> None:
        await asyncio.sleep(_PING_SECONDS)  # Calls that follow one another are told of once.
        self._lowering = None
        await self._tell()

    async def _tell(self) -> None:
        async with self._telling:
            if (longest := max(self._timeouts, default=self._usual)) != self._told:
                with suppress(RayError, ValueError):  # This actor dies with its supervisor.
                    supervisor = ray.get_actor(self._supervisor, namespace=NAMESPACE)
                    await supervisor.allow_silence.remote(self._name, longest)
                self._told = longest


def _exit_when_blocked(loop: asyncio.AbstractEventLoop) -> None:
    """End this process if users' code holds its event loop past that code's timeout."""
    thread = threading.get_ident()

    def watch() -> None:
        while True:
            time.sleep(1)
            if not user_code.is_overdue(task := asyncio.current_task(loop)):
                continue
            loop.call_soon_threadsafe((has_run := threading.Event()).set)
            is_blocked = not any(has_run.wait(1) for _ in range(_BLOCKED_SECONDS))
            if is_blocked and asyncio.current_task(loop) is task:
                where = traceback.format_stack(sys._current_frames()[thread], limit=5)
                # The logger needs the loop. Ray passes on what an actor prints.
                print(
                    "ERROR: An async function has blocked its actor past its timeout, so the actor "
                    "is replaced. Make the function sync, or use asyncio.to_thread.\n",
                    *where,
                    sep="",
                    file=sys.stderr,
                    flush=True,
                )
                os._exit(1)

    threading.Thread(target=watch, name="swarmlog-watchdog", daemon=True).start()


async def kill_when_silent(actor: Any, seconds: Callable[[], float]) -> None:
    """This covers what the actor cannot see itself, such as code that never frees the GIL."""

    async def ping() -> None:
        with suppress(RayError):
            await actor.ping.remote()

    while True:
        await asyncio.sleep(_PING_SECONDS)
        answer, waited = asyncio.create_task(ping()), 0
        while not (await asyncio.wait([answer], timeout=1))[0]:
            if (waited := waited + 1) > max(seconds() + _BLOCKED_SECONDS, _SILENT_SECONDS):
                ray.kill(actor)
                return


def restart_when_silent(supervisor: Any, closed: threading.Event) -> None:
    """Watch the supervisor from a thread of the caller. One that is starting is left alone."""
    was_up = True
    while not closed.wait(2) and ray.is_initialized():
        answer = supervisor.ping.remote().future()
        if any(wait([answer], 1).done for _ in range(_SILENT_SECONDS)):
            was_up = answer.exception() is None
        elif was_up and not closed.is_set() and ray.is_initialized():
            ray.kill(supervisor, no_restart=False)
            was_up = False
