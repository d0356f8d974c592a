"""The log, read without a runtime. Only a command that writes creates a store."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from difflib import get_close_matches
from pathlib import Path
from typing import TypeVar

from swarmlog.events.errors import InvalidRequest, NoStore
from swarmlog.events.log import Log, session_stream
from swarmlog.events.stores.locations import MEMORY, locate_store, open_log
from swarmlog.events.tenants import sought, tenant_of
from swarmlog.projections.loading import load_state
from swarmlog.projections.state import SessionState

T = TypeVar("T")
_COMPARED = 2000  # This many of the latest sessions are searched for a similar id.


async def store_exists(store: str | None) -> bool:
    location = locate_store(store)
    if "://" in location:
        with suppress(NoStore):
            async with opened(store):
                return True
        return False
    return location != MEMORY and Path(location).exists() and Path(location).stat().st_size > 0


@asynccontextmanager
async def opened(store: str | None, writing: bool = False) -> AsyncIterator[Log]:
    log = await open_log(locate_store(store), create=writing)
    try:
        yield log
    finally:
        await log.close()


def run(store: str | None, work: Callable[[Log], Awaitable[T]]) -> T:
    """Call `work` with the log, which is open for that long, and wait for its result."""

    async def with_log() -> T:
        async with opened(store) as log:
            return await work(log)

    return asyncio.run(with_log())


async def stream_of(log: Log, session: str) -> str:
    """The stream of a session that must exist."""
    if await log.heads([stream := session_stream(session)]):
        return stream
    latest = await log.sessions(tenant=(tenant := tenant_of(session)), limit=_COMPARED)
    ids = [str(each.id) for each in latest if each.tenant == tenant]
    begun = [each for each in ids if each.lower().startswith(session.lower())]
    near = begun or get_close_matches(str(session), ids, n=1)
    way_out = f"Did you mean '{near[0]}'?" if near else "`agents sessions` lists them."
    way_out = await tenant_hint(log, None, session) or way_out
    raise InvalidRequest(f"There is no session '{session}'. {way_out}")


async def tenant_hint(log: Log, client: str | None, session: str | None) -> str:
    """The way out if an id was given without --tenant, and a tenant has it. Otherwise nothing."""
    if tenant_of(session or client) is None:
        for each in await log.sessions(client=sought(client, None), limit=_COMPARED):
            if each.tenant and session in (None, str(each.id)):
                return f"Tenant {each.tenant!r} has one with that id. Name it with --tenant."
    return ""


async def state_of(log: Log, session: str) -> SessionState:
    return await load_state(log, await stream_of(log, session))


async def state_or_empty(store: str | None, session: str) -> SessionState:
    """The session's state, or an empty one if the session or the store does not exist yet."""
    if not await store_exists(store):
        return SessionState(horizon=0)
    async with opened(store) as log:
        return await load_state(log, session_stream(session))
