"""Listening, on loopback and nowhere else."""

import json
import socket
from contextlib import suppress
from urllib.parse import urlencode

import uvicorn
from starlette.types import ASGIApp

from swarmlog.events.errors import ConfigurationError

_HOST, _USUAL_PORT = "127.0.0.1", 7410


def listen(port: int | None) -> socket.socket:
    """Without a port, the usual one if it is free, so that bookmarks keep working."""
    if port is None:
        with suppress(OSError):
            return socket.create_server((_HOST, _USUAL_PORT))
    try:
        return socket.create_server((_HOST, port or 0))
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise ConfigurationError(
            f"The inspector cannot listen on port {port}: {cause}. Name another with --port."
        ) from error


def address(listener: socket.socket, token: str, session: str | None) -> str:
    root = f"http://{_HOST}:{listener.getsockname()[1]}/?token={token}"
    if session is None:
        return root
    is_plain = session.isprintable() and not session.startswith('"')
    return f"{root}#{urlencode({'session': session if is_plain else json.dumps(session)})}"


async def serve(app: ASGIApp, listener: socket.socket) -> None:
    """Until Ctrl-C or SIGTERM."""
    # asyncio leaves Nagle's delay on for a socket that it did not make: 40 ms a step.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        app, lifespan="off", ws="none", log_level="warning", timeout_graceful_shutdown=1
    )
    await uvicorn.Server(config).serve([listener])
