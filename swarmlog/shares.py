"""Holding each tenant to `max_tenant_turns`, so that a flood is refused before it slows others.

The count is kept where the messages are sent, so a refusal costs no actor anything. A caller that
waits for its reply is counted exactly. One that does not, as with `start`, leaves a turn whose end
nobody here sees. Those turns are taken to run on, and the store is asked only when that would
refuse a message.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from swarmlog.events.errors import Overloaded

Running = Callable[[], Awaitable[set[str]]]
"""Asks the store for the tenant's sessions that have a running turn."""


@dataclass(slots=True)
class _Share:
    awaited: dict[object, str] = field(default_factory=dict)
    """The session of each message whose caller is still waiting."""
    left: int = 0
    """At most so many other turns run."""
    recounts: int = 0


class FairShares:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._shares = defaultdict[str, _Share](_Share)
        self._queues = WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], asyncio.Lock]()
        """A message that waits for the store must not be overtaken by a later one."""

    def __reduce__(self) -> tuple[Any, ...]:
        return FairShares, (self.limit,)

    @asynccontextmanager
    async def turn(
        self, tenant: str, session: str, running: Running, is_awaited: bool
    ) -> AsyncIterator[None]:
        """Surround the sending of a message. With `is_awaited`, its turn is at rest by the end."""
        share, ticket = self._shares[tenant], object()
        recounts = share.recounts
        async with self._queues.setdefault((asyncio.get_running_loop(), tenant), asyncio.Lock()):
            room = self.limit - len(share.awaited)
            if 0 < room <= share.left and share.recounts == recounts:
                await _recount(share, running)
            if len(share.awaited) + share.left >= self.limit:
                raise Overloaded(
                    f"The tenant has {self.limit:,} turns under way (max_tenant_turns). Try later."
                )
            share.awaited[ticket] = session
        may_run_on = True
        try:
            yield
            may_run_on = not is_awaited
        finally:
            del share.awaited[ticket]
            share.left += may_run_on


async def _recount(share: _Share, running: Running) -> None:
    share.recounts += 1
    before, awaited = share.left, {*share.awaited.values()}
    found = await running()
    share.left = len(found - awaited) + max(share.left - before, 0)
