"""How callers reach sessions, and sessions reach agents, wherever a host has put them."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from swarmlog.events.errors import RuntimeClosed, SwarmlogError
from swarmlog.events.failures import with_code

P = ParamSpec("P")
T = TypeVar("T")
Host = TypeVar("Host", covariant=True)

_MAX_LOSSES = 20


class ActorLost(Exception):
    """The actor went away. What it was asked to do may or may not have been done."""


class Remote(Protocol[Host]):
    """A handle to a host, which may be in this process or in a Ray actor."""

    id: str
    """The name of the lock that the host holds while it lives."""

    async def call(
        self,
        method: Callable[Concatenate[Host, P], Awaitable[T]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Call a method of the host, or a function that takes the host.

        The method may report through a `progress` keyword, which is called back in the caller.
        """

    def tell(self, method: Callable[[Host, str], None], argument: str) -> None:
        """Call a method along with whatever is sent next, and expect nothing back."""


Locate = Callable[[str], Awaitable[Remote[Any]]]
"""Gives the session host that serves a session or a state's stream."""


async def call_with_retry(
    locate: Locate, key: str, method: Callable[..., Awaitable[T]], *args: Any, **kwargs: Any
) -> T:
    """Every call of a session host is safe to repeat, so a lost actor costs only time."""
    for _ in range(_MAX_LOSSES):
        host = await locate(key)
        try:
            return await host.call(method, *args, **kwargs)
        except ActorLost as error:
            lost = error
    raise with_code(
        "actor_lost", SwarmlogError(f"The actor of '{key}' died {_MAX_LOSSES} times.")
    ) from lost


async def on_loop(loop: asyncio.AbstractEventLoop, work: Callable[[], Awaitable[T]]) -> T:
    """Await `work` on the given event loop, from that loop or from another thread's."""
    if loop is asyncio.get_running_loop():
        return await work()
    if not loop.is_running():
        raise RuntimeClosed("The event loop on which this inline runtime started has stopped.")

    async def run() -> T:
        return await work()

    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run(), loop))
