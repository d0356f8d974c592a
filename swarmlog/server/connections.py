"""Keeps connections from using up the process's file descriptors, or from holding one in silence.

A new descriptor has the lowest free number, so its number tells how many are in use at least.
"""

import asyncio
import logging
import resource
import socket
import time
from contextlib import suppress
from typing import Any

from starlette.requests import Request
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from swarmlog.server.errors import Problem, answer_error

logger = logging.getLogger("swarmlog")

_WANTED_FILES = 2**16
_RESERVE = 256
"""Descriptors that are left to the store, the providers and tools, if the limit allows as many."""
_QUIET_SECONDS = 60
_HEAD_TIMEOUTS = 2
"""A request's head may take this many times the keep-alive, which is 5 seconds."""
_REFUSAL = Problem(
    503,
    "overloaded",
    "The server has too many connections. Try later.",
    None,
    {"Connection": "close"},
)


def raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_FILES if hard == resource.RLIM_INFINITY else min(hard, _WANTED_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):  # macOS has a lower maximum than it reports.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _is_past(descriptor: int, share_of_reserve: float) -> bool:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return limit > 0 and descriptor >= limit - min(_RESERVE, limit // 4) * share_of_reserve


class _Warning:
    """Warns once for each spell of refusals."""

    def __init__(self) -> None:
        self._quiet_from = 0.0

    def __call__(self) -> None:
        if (now := time.monotonic()) >= self._quiet_from:
            logger.warning(
                "New connections are refused, since the process is near its limit of %s open "
                "files. Raise it with `ulimit -n`, or add servers.",
                f"{resource.getrlimit(resource.RLIMIT_NOFILE)[0]:,}",
            )
        self._quiet_from = now + _QUIET_SECONDS


_warn = _Warning()


class ListeningSocket(socket.socket):
    """Closes a connection at once if there is no room even to answer it with a 503."""

    def accept(self) -> tuple[socket.socket, Any]:
        connection, address = super().accept()
        if _is_past(connection.fileno(), 0.5):
            connection.close()
            _warn()
            raise ConnectionAbortedError  # The event loop takes this as no connection at all.
        return connection, address


class HttpConnection(H11Protocol):
    """uvicorn times a connection out only between requests, and only until its next byte."""

    _head_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_request()
        if _is_past(transport.get_extra_info("socket").fileno(), 1):
            self._served, self.app = self.app, self._refuse
            _warn()

    def on_response_complete(self) -> None:
        self._expect_request()
        super().on_response_complete()  # type: ignore[no-untyped-call,unused-ignore]

    def connection_lost(self, exc: Exception | None) -> None:
        if self._head_timer:
            self._head_timer.cancel()
        super().connection_lost(exc)

    def _expect_request(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
        seconds = _HEAD_TIMEOUTS * self.timeout_keep_alive
        self._head_timer = self.loop.call_later(seconds, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if not self.cycle or self.cycle.response_complete:
            self.transport.close()

    async def _refuse(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A probe is still answered, or the server would be restarted for being in demand."""
        is_probe = scope["path"] == "/health"
        app = self._served if is_probe else await answer_error(Request(scope), _REFUSAL)
        await app(scope, receive, send)
