"""A log in memory, with a connection for each process, that fails where it is told to."""

import asyncio
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

from swarmlog import StoreError
from tests.simulator.internals import MemoryTables, Outage, TableReader

OUT_OF_REACH = "The simulated store is out of reach."


class MemoryStore:
    """
    Args:
        latency: Gives the seconds that a request, or its answer, is under way.
        point: Awaited before and after each commit. It may give the name of a fault.
        on_commit: Called with the appends at the moment at which they are stored.
    """

    def __init__(self, latency=lambda: 0, point=None, on_commit=lambda appends: None):
        self.tables = MemoryTables()
        self.latency, self.on_commit = latency, on_commit
        self.point = point or (lambda name: asyncio.sleep(0))
        self.outages = 0
        self.changed = asyncio.Event()
        self.locks = {}
        self.silent = set()
        """The owners that were taken for dead, and may still run."""

    def write(self, appends):
        self.tables.write(appends)
        self.wake_followers()
        self.on_commit(appends)

    def wake_followers(self):
        self.changed.set()
        self.changed = asyncio.Event()


class MemoryLog(TableReader):
    shared = True
    title = "the simulated store"

    def __init__(self, store):
        self._store = store
        self.lost = Future()
        self._is_closed = False
        self._appending = 0
        self._delayed = []
        """Commits whose writer has been told of a failure, and that are still on their way."""

    async def append(self, *appends):
        self._check_open()
        self._appending += 1
        try:
            await self._append(appends)
        finally:
            self._appending -= 1

    async def _append(self, appends):
        store, writes = self._store, any(each.events for each in appends)
        await self._travel()
        fault = await store.point("before commit") if writes else None
        if self.lost.done():
            raise self.lost.result()
        self._deliver()
        if fault == "delay commit":
            self._delayed.append(appends)
            asyncio.get_running_loop().call_later(100 * store.latency(), self._deliver)
        if fault:
            raise Outage(OUT_OF_REACH)
        store.write(appends)
        if writes and await store.point("after commit"):
            raise Outage(OUT_OF_REACH)
        await self._travel()

    def _deliver(self):
        while self._delayed and not self.lost.done():
            with suppress(Exception):  # Nobody is there to hear of a refusal.
                self._store.write(self._delayed.pop(0))

    async def erase(self, record, client, streams, redactions=()):
        self._check_open()
        await self._travel()
        self._store.wake_followers()
        return self._store.tables.delete(record, client, streams, redactions)

    async def wait_for_position(self, after):
        """Polling would keep the virtual clock from skipping ahead."""
        while True:
            changed = self._store.changed
            if (last := await self.last_position()) > after:
                return last
            await changed.wait()

    async def transact(self, work):
        self._check_open()
        await self._travel()
        if await self._store.point("before commit"):
            raise Outage(OUT_OF_REACH)
        result = self._store.tables.transact(work)
        if await self._store.point("after commit"):
            raise Outage(OUT_OF_REACH)
        await self._travel()
        return result

    async def query(self, query, values):
        self._check_open()
        await self._travel()
        rows = self._store.tables.db.execute(query, values).fetchall()
        await asyncio.sleep(self._store.latency())
        return rows

    async def hold(self, owner):
        self._store.locks[owner] = self
        return SimpleNamespace(release=partial(self._store.locks.pop, owner, None))

    async def try_lock(self, name):
        return None if name in self._store.locks else await self.hold(name)

    async def is_alive(self, owner):
        await self._travel()
        return owner in self._store.locks

    async def has_stopped(self, owner):
        return not await self.is_alive(owner) and owner not in self._store.silent

    async def close(self):
        self._is_closed = True
        while self._appending:
            await asyncio.sleep(self._store.latency())
        self.disconnect()

    def disconnect(self):
        """Free the connection's locks, as the end of its process does, and give their names."""
        held = [owner for owner, log in self._store.locks.items() if log is self]
        for owner in held:
            del self._store.locks[owner]
        return held

    def take_for_dead(self):
        self._store.silent.update(self.disconnect())
        if not self.lost.done():
            self.lost.set_result(Outage("This process was silent, and was taken for dead."))

    def _check_open(self):
        if self._is_closed:
            raise StoreError("The simulated store cannot be used: it has been closed.")

    async def _travel(self):
        await asyncio.sleep(self._store.latency())
        if self._store.outages:
            raise Outage(OUT_OF_REACH)
