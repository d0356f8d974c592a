"""Serves the inspector on loopback, to the holder of its token."""

import hashlib
import hmac
import json
import re
import socket
from contextlib import suppress
from urllib.parse import urlencode

import uvicorn
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from swarmlog.events.errors import ConfigurationError

_HOST, _USUAL_PORT = "127.0.0.1", 7410
# Any port will do, since a tunnel may change it. A site that rebinds its name still sends the name.
_LOCAL = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-store"),
]


def listen(port: int | None) -> socket.socket:
    """Listen on loopback. The default port comes first, so that bookmarks keep working."""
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


def address(
    listener: socket.socket, token: str, session: str | None, tenant: str | None = None
) -> str:
    root = f"http://{_HOST}:{listener.getsockname()[1]}/?token={token}"
    place = {
        name: id if id.isprintable() and not id.startswith('"') else json.dumps(id)
        for name, id in (("session", session), ("tenant", tenant))
        if id is not None
    }
    return f"{root}#{urlencode(place)}" if place else root


async def serve(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until Ctrl-C or SIGTERM."""
    # asyncio leaves Nagle's delay on for a socket that it did not make: 40 ms a step.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        app, lifespan="off", ws="none", log_level="warning", timeout_graceful_shutdown=1
    )
    await uvicorn.Server(config).serve([listener])


class TokenGuard:
    """Keeps other users and web sites out of the log, and the log's text from acting as a page."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token
        # Cookies know no ports, so each inspector's has a name of its own.
        self._cookie = f"inspector-{hashlib.sha256(token.encode()).hexdigest()[:8]}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        added = [*_HEADERS]

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *added]
            await send(message)

        app = self._app
        if scope["type"] == "http":
            headers = (request := HTTPConnection(scope)).headers
            is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
            if not _LOCAL.fullmatch(headers.get("host", "")):
                app = PlainTextResponse("The inspector answers only as localhost.", 403)
            elif is_foreign and scope["path"].startswith("/api/"):
                app = PlainTextResponse("The inspector answers only its own page.", 403)
            elif self._is_token(request.query_params.get("token")):
                cookie = f"{self._cookie}={self._token}; Path=/; HttpOnly; SameSite=Strict"
                added.append((b"set-cookie", cookie.encode()))
            elif not self._is_token(request.cookies.get(self._cookie)):
                app = PlainTextResponse("Open the address that `agents inspect` printed.", 403)
        await app(scope, receive, with_headers)

    def _is_token(self, given: str | None) -> bool:
        return hmac.compare_digest((given or "").encode(errors="replace"), self._token.encode())
