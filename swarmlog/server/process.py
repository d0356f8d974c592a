"""Listening, and draining at a signal."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from swarmlog.events.errors import ConfigurationError
from swarmlog.runtime import Runtime
from swarmlog.server.connections import HttpConnection, ListeningSocket, raise_file_limit
from swarmlog.server.middleware import is_loopback

_FLUSH_SECONDS = 3


def listen(host: str, port: int, has_token: bool) -> socket.socket:
    if not has_token and not is_loopback(host):
        raise ConfigurationError(
            f"Other machines could reach {host!r}, so it needs a token. "
            "Set AGENTS_TOKEN, or pass --token-file."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise ConfigurationError(f"Cannot listen on {host!r}, port {port}: {cause}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    raise_file_limit()
    return ListeningSocket(fileno=listener.detach())


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    """At a signal, closes the runtime while it waits for the connections, since that ends them."""

    def __init__(self, app: ASGIApp, runtime: Runtime, tell: Callable[[str], None]) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                lifespan="off",
                ws="none",
                http=HttpConnection,
                log_config=None,
                server_header=False,
            )
        )
        self._runtime, self._tell = runtime, tell
        self._is_hurried = False

    async def run_on(self, listener: socket.socket) -> None:
        async with self._runtime:
            self._lost = self._runtime._log.lost
            await self.serve([listener])
        if self._lost.done():
            raise self._lost.result()

    async def on_tick(self, counter: int) -> bool:
        """A process that others took for dead exits, so that its service manager starts another."""
        return await super().on_tick(counter) or self._lost.done()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._is_hurried, self.should_exit = self.should_exit, True

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            self._tell(f"Serving '{self._runtime.swarm.name}' at {address_of(listener)}")

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._tell("Letting running steps finish. Another signal cuts that short.")
        leaving = asyncio.create_task(super().shutdown(sockets))
        closing = asyncio.create_task(self._runtime.close())
        while not (closing.done() or self._is_hurried):
            await asyncio.wait([closing], timeout=0.1)
        closing.cancel()
        with suppress(asyncio.CancelledError):
            await closing
        await asyncio.wait([leaving], timeout=_FLUSH_SECONDS)
        for connection in list(self.server_state.connections):  # These clients have stalled.
            connection.transport.abort()
        await asyncio.wait([leaving], timeout=_FLUSH_SECONDS)
