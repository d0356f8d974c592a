"""Gives each request the store that is at the inspector's location by then."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from swarmlog.events.errors import StoreError
from swarmlog.events.log import Log
from swarmlog.events.stores.locations import open_log


class InspectedStore:
    """A file is open only while requests use it.

    A file that stayed open would still be read after it had been replaced, and would keep its WAL
    in place, for SQLite to apply to the file that replaced it.
    """

    def __init__(self, location: str) -> None:
        self._location = location
        self._log: Log | None = None
        self._users = 0
        self._changing = asyncio.Lock()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Log]:
        async with self._changing:
            log = self._log = self._log or await open_log(self._location, create=False)
            self._users += 1
        try:
            yield log
        finally:
            self._users -= 1
            if not log.shared:
                await self.close()

    async def close(self) -> None:
        async with self._changing:
            if self._log and not self._users:
                log, self._log = self._log, None
                await log.close()


class StoreOpener:
    """Keeps `app.state.log` open until a response has been sent to its end."""

    def __init__(self, app: ASGIApp, store: InspectedStore) -> None:
        self._app, self._store = app, store

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        async with AsyncExitStack() as stack:
            if scope.get("path", "").startswith("/api/"):
                try:
                    scope["app"].state.log = await stack.enter_async_context(self._store.opened())
                except StoreError as error:
                    app = JSONResponse({"error": str(error)}, 409)
            await app(scope, receive, send)
