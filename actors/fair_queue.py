"""Keeping each tenant's backlog in a queue of its own, and so from ahead of the others' work."""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from weakref import WeakValueDictionary

COMMITS_AT_ONCE = 64
"""How many commits of one tenant a host has under way. Its further commands wait.

That is enough to fill a group commit, and few enough that the event loop and the store soon come
to another tenant's. A turn that waits for its model or its tool holds none.
"""


class TenantLimits:
    """A semaphore for each tenant, which lasts while it is in use."""

    def __init__(self, each: int) -> None:
        self._each, self._held = each, WeakValueDictionary[str | None, asyncio.Semaphore]()

    def of(self, tenant: str | None) -> asyncio.Semaphore:
        return self._held.setdefault(tenant, asyncio.Semaphore(self._each))


class FairQueue:
    """Lets tenants start by turns, since only the first of each tenant's queue competes.

    Args:
        limit: How many slots all tenants together may hold.
    """

    def __init__(self, limit: int | None) -> None:
        self._free, self._first = asyncio.Semaphore(limit) if limit else None, TenantLimits(1)

    def slot(self, tenant: str | None) -> AbstractAsyncContextManager[None]:
        """It may be entered any number of times."""
        if tenant is None and self._free is None:
            return nullcontext()
        return _Slot(self._first.of(tenant), self._free, yields=tenant is not None)


@dataclass(slots=True)
class _Slot:
    first: asyncio.Semaphore
    free: asyncio.Semaphore | None
    yields: bool

    async def __aenter__(self) -> None:
        async with self.first:
            if self.yields:  # An idle loop comes back at once, and a busy one does its work first.
                await asyncio.sleep(0)
            if self.free:
                await self.free.acquire()

    async def __aexit__(self, *_: object) -> None:
        if self.free:
            self.free.release()
