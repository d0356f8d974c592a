"""The HTTP client that both SDKs are given. It speaks through aiohttp, whose parser is in C.

The SDKs' own aiohttp clients would keep cookies across API keys, and cannot use a SOCKS proxy.
"""

import asyncio
import os
import socket
import ssl
from collections.abc import AsyncIterator
from functools import cache, cached_property
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import aiohttp
import httpx2
from yarl import URL

_CONNECT_SECONDS = 10  # `model_timeout` bounds the rest.
_IDLE_SECONDS = 5
_PROBE_SECONDS = 60
_CHECK_SECONDS = 1
_LONGEST_HEADER = 100 * 1024
_TIMEOUT = aiohttp.ClientTimeout(connect=_CONNECT_SECONDS)


class HttpClient(httpx2.AsyncClient):
    """A request that goes through a proxy still takes httpx's own transport."""

    def __init__(self) -> None:
        super().__init__(
            # Each stream needs a connection, and `max_concurrency` is what bounds them.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=100),
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            verify=_certificates(os.getenv("SSL_CERT_FILE"), os.getenv("SSL_CERT_DIR")),
            follow_redirects=False,  # They would take `extra_headers` to another host.
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())),  # Keys share a client.
        )

    def _init_transport(self, *_: Any, **settings: Any) -> httpx2.AsyncBaseTransport:
        # Passing `transport=` instead would turn the proxy variables off.
        return _Transport(settings["verify"])


@cache
def _certificates(*_variables: str | None) -> ssl.SSLContext:
    """Load the CA certificates once, since that is most of the cost of making a client."""
    return httpx2.create_ssl_context()


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self, certificates: ssl.SSLContext) -> None:
        self._certificates = certificates

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """It needs the running loop, and clients are made in a thread."""
        connector = aiohttp.TCPConnector(
            limit=0, ssl=self._certificates, keepalive_timeout=_IDLE_SECONDS, socket_factory=_socket
        )
        return aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=_TIMEOUT,
            auto_decompress=False,
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            response = await self._session.request(
                request.method,
                # httpx has already turned a user and a password into a header.
                URL(str(request.url), encoded=True).with_user(None),
                headers=request.headers.multi_items(),
                data=await request.aread(),
                allow_redirects=False,
            )
        except aiohttp.ClientConnectorError as error:
            raise httpx2.ConnectError(str(error.os_error)) from None
        except aiohttp.ClientError as error:
            raise _broken(error) from None
        return httpx2.Response(
            response.status, headers=response.raw_headers, stream=_Body(response)
        )

    async def aclose(self) -> None:
        await self._session.close()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self._check_later()

    def _check_later(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_CHECK_SECONDS, self._check)

    def _check(self) -> None:
        """At a malformed chunk, aiohttp closes the connection and leaves the reader waiting."""
        content, connection = self._response.content, self._response.connection
        if content.is_eof() or content.exception():
            return
        if connection and not connection.closed:
            self._check_later()
        else:
            content.set_exception(aiohttp.ClientPayloadError("The answer's HTTP is malformed"))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while data := await self._response.content.readany():
                yield data
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            raise _broken(error) from None

    async def aclose(self) -> None:
        self._timer.cancel()
        self._response.release()  # A connection whose body has not ended is closed.


def _broken(error: Exception) -> httpx2.TransportError:
    """Some of aiohttp's errors hold the request's headers, so only the message is kept."""
    return httpx2.NetworkError(str(error) or type(error).__name__)


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Probes keep a connection open through routers while a model thinks in silence."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    idle = getattr(socket, "TCP_KEEPIDLE", None) or getattr(socket, "TCP_KEEPALIVE")  # noqa: B009
    made.setsockopt(socket.IPPROTO_TCP, idle, _PROBE_SECONDS)
    return made
