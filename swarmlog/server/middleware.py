"""Checks each request's host and origin, adds response headers, and answers errors."""

import re
import time
from collections.abc import Iterable
from ipaddress import ip_address
from urllib.parse import quote, unquote

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from swarmlog.events.errors import ConfigurationError
from swarmlog.server.errors import answer_error
from swarmlog.server.metrics import Metrics

_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; sandbox",
}
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://([a-z0-9._-]+|\[[0-9a-f:]+\])(:[0-9]+)?")
_USUAL_PORT = re.compile(r"(http://.*):80|(https://.*):443")
_ONLY_LOCAL = "Without a token, this server answers only on its own machine, as localhost."


def is_loopback(host: str) -> bool:
    """Whether the host is loopback. No name is looked up, since its address could change."""
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def checked_origins(origins: Iterable[str] | str) -> list[str]:
    """The origins, checked and written as browsers send them."""
    checked = []
    for given in [origins] if isinstance(origins, str) else origins:
        if not _ORIGIN.fullmatch(origin := str(given).strip().lower().removesuffix("/")):
            raise ConfigurationError(
                f"{given!r} is no origin. Give a scheme and a host, as in https://shop.example."
            )
        usual = _USUAL_PORT.fullmatch(origin)
        checked.append(usual[1] or usual[2] if usual else origin)
    return checked


class RequestGuard:
    def __init__(
        self, app: ASGIApp, origins: list[str], metrics: Metrics, local_host: bool, local_peer: bool
    ) -> None:
        self._app, self._origins, self._metrics = app, origins, metrics
        self._local_host, self._local_peer = local_host, local_peer
        self._hosts = {each.partition("://")[2] for each in origins}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        scope = {**scope, "path": _still_quoted(scope), "route": None}
        request, began, has_answered = Request(scope), time.monotonic(), False

        async def sending(message: Message) -> None:
            nonlocal has_answered
            if message["type"] == "http.response.start":
                has_answered = True
                MutableHeaders(scope=message).update(_HEADERS)
                self._metrics.count(scope, message["status"], time.monotonic() - began)
            await send(message)

        try:
            self._check(request)
            await self._app(scope, receive, sending)
        except Exception as error:
            if has_answered:
                raise
            await (await answer_error(request, error))(scope, receive, sending)

    def _check(self, request: Request) -> None:
        host = request.headers.get("host", "").lower()
        is_ours = is_loopback(re.sub(r":\d+$", "", host)) or host in self._hosts
        if self._local_host and not is_ours:  # A page can point its own name at loopback.
            raise HTTPException(403, _ONLY_LOCAL)
        if self._local_peer and request.client and _is_remote(request.client.host):
            raise HTTPException(403, _ONLY_LOCAL)
        # Any page can have a browser post a form here, with the user's cookies.
        origin = request.headers.get("origin")
        if origin and origin not in (*self._origins, f"http://{host}", f"https://{host}"):
            raise HTTPException(403, "Pages of that origin may not call this server.")


def _is_remote(peer: str) -> bool:
    try:
        return not ip_address(peer).is_loopback
    except ValueError:  # A Unix socket, or a client in this process.
        return False


def _still_quoted(scope: Scope) -> str:
    """The path to route by. ASGI's own has `%2F` decoded, which would split an id in two."""
    path, root = scope["path"], scope.get("root_path", "")
    root = root if path.startswith(f"{root}/") else ""
    own = path.removeprefix(root)
    raw = (scope.get("raw_path") or b"").decode("latin-1").partition("?")[0]
    start = 0
    for _ in range(root.count("/") + 1):
        if unquote(raw[start:]) == own:
            return f"{root}{raw[start:]}"
        start = raw.find("/", start + 1)
    return f"{root}{quote(own)}"  # Something on the way has rewritten the path.
