"""The tool `http_request`, and the addresses that it may reach: public or allowed ones."""

import asyncio
import re
import socket
from collections.abc import Sequence
from contextlib import aclosing, suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

from swarmlog.definitions.tool import OutcomeUnknown
from swarmlog.events.errors import InvalidRequest, describe
from swarmlog.events.plain import well_formed
from swarmlog.sandbox.causes import GATEWAY_FAILURES

if TYPE_CHECKING:
    from httpx2 import URL, Response

MAX_BYTES = 2**20
MAX_SECONDS = 30.0
MAX_REDIRECTS = 5
_CONNECT_SECONDS = 10
_SAFE_METHODS = ("GET", "HEAD")
_PORTS = {"http": 80, "https": 443}

Address = IPv4Address | IPv6Address

_NAT64 = IPv6Network("64:ff9b::/96")
_SPECIAL = (IPv4Network("192.0.0.0/24"), IPv4Network("168.63.129.16/32"))
"""Clouds keep services for their own machines here, though Python counts them as public."""


class _Hop(NamedTuple):
    method: str
    url: "URL"
    headers: dict[str, str]
    body: bytes | None

    def redirected(self, status: int, location: str) -> "_Hop":
        url = self.url.join(location)
        # Headers may hold credentials, so they do not follow a redirect to another host.
        stays = (url.scheme, url.netloc) == (self.url.scheme, self.url.netloc)
        hop = self._replace(url=url, headers=self.headers if stays else {})
        if status in (307, 308) or self.method == "HEAD":
            return hop
        becomes_get = status == 303 or self.method == "POST"
        return hop._replace(method="GET", body=None) if becomes_get else hop


class Web:
    def __init__(self, allowed_hosts: Sequence[str] = ()) -> None:
        self._allowed = [Allowance.of(each) for each in allowed_hosts]

    async def http_request(
        self,
        url: str,
        method: Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"] = "GET",
        headers: dict[str, str] | None = None,
        body: str | None = None,
    ) -> str:
        """Make an HTTP request, and give the status and the text of the response.

        Args:
            url: An http:// or https:// address on the public internet.
        """
        import httpx2

        own = {
            name: value
            for name, value in (headers or {}).items()
            if name.lower() not in ("host", "content-length", "transfer-encoding")
        }
        data = None if body is None else well_formed(body).encode()
        try:
            async with asyncio.timeout(MAX_SECONDS):
                return await self._follow(_Hop(method, httpx2.URL(url.strip()), own, data))
        except (httpx2.InvalidURL, httpx2.LocalProtocolError, UnicodeError) as error:
            raise InvalidRequest(f"The request is not valid: {error}") from None
        except TimeoutError:
            cause = f"The request took over {MAX_SECONDS:g} s."
        except httpx2.HTTPError as error:
            cause = f"The request failed: {describe(error)}"
        # Raising outside `except` keeps the timeout out of the chain, where it would make the
        # outcome of a GET unknown.
        raise InvalidRequest(cause) if method in _SAFE_METHODS else OutcomeUnknown(cause)

    async def _follow(self, hop: _Hop) -> str:
        import httpx2

        outcome = await self._exchange(hop)
        # A request that was answered with a redirect may have had its effect.
        failure = InvalidRequest if hop.method in _SAFE_METHODS else OutcomeUnknown
        for _ in range(MAX_REDIRECTS):
            if isinstance(outcome, str):
                break
            try:
                outcome = await self._exchange(outcome)
            except (InvalidRequest, httpx2.InvalidURL, UnicodeError) as error:
                cause = f"The server answered with a redirect, which was not followed. {error}"
                raise failure(cause) from None
        if isinstance(outcome, str):
            return outcome
        raise failure(f"The server redirected more than {MAX_REDIRECTS} times.")

    async def _exchange(self, hop: _Hop) -> "str | _Hop":
        import httpx2

        url, host = hop.url, hop.url.raw_host.decode()
        if url.scheme not in _PORTS or not host or (url.port or 0) > 65535:
            raise InvalidRequest("The address must be http:// or https://, with a host.")
        failure = ""
        for address in await permitted(host, url.port or _PORTS[url.scheme], self._allowed):
            # A proxy from the environment would look the name up again, and unchecked.
            timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)
            async with httpx2.AsyncClient(trust_env=False, timeout=timeout) as client:
                request = client.stream(
                    hop.method,
                    url.copy_with(host=str(address)),
                    headers=hop.headers | {"Host": url.netloc.decode()},
                    content=hop.body,
                    extensions={"sni_hostname": host},
                )
                try:
                    async with request as response:
                        return await _outcome(hop, response)
                except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
                    failure = describe(error)
        raise InvalidRequest(f"No connection could be made to '{host}': {failure}")


async def _outcome(hop: _Hop, response: "Response") -> str | _Hop:
    if response.has_redirect_location:
        return hop.redirected(response.status_code, response.headers["location"])
    data = bytearray()
    async with aclosing(cast(Any, response.aiter_bytes())) as parts:
        async for part in parts:
            data += part
            if len(data) > MAX_BYTES:
                break
    head = f"HTTP {response.status_code} {response.reason_phrase}".rstrip()
    if kind := response.headers.get("content-type"):
        head += f"\nContent-Type: {kind}"
    if len(data) > MAX_BYTES:
        head += f"\n[The response is cut at {MAX_BYTES:,} bytes.]"
    text = data[:MAX_BYTES].decode(response.encoding or "utf-8", "replace")
    shown = f"{head}\n\n" + ("[The response is not text.]" if "\0" in text else text)
    if response.status_code in GATEWAY_FAILURES and hop.method not in _SAFE_METHODS:
        raise OutcomeUnknown(shown[:2000])
    return shown


class Allowance(NamedTuple):
    host: str | IPv4Network | IPv6Network
    port: int | None = None

    @classmethod
    def of(cls, entry: str) -> "Allowance":
        """Raises ValueError."""
        with suppress(ValueError):
            return cls(ip_network(entry.strip(), strict=False))
        found = re.fullmatch(r"([\w.-]+|\[[\da-f:.]+\])(?::(\d+))?", entry.strip().lower())
        if not found:
            raise ValueError("Each must be a host, host:port, or a network such as 10.0.0.0/8")
        host, port = found[1].strip("[]."), int(found[2]) if found[2] else None
        with suppress(ValueError):
            return cls(ip_network(host), port)
        return cls(host, port)

    def covers(self, host: str, port: int, address: Address) -> bool:
        is_meant = self.host == host if isinstance(self.host, str) else address in self.host
        return is_meant and self.port in (None, port)


def is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(inner)
        if address.is_site_local:
            return False
    is_special = address.is_multicast or address.is_reserved or any(address in n for n in _SPECIAL)
    return address.is_global and not is_special


async def resolve(host: str, port: int) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(each[4][0]) for each in found))


async def permitted(host: str, port: int, allowed: Sequence[Allowance]) -> list[Address]:
    """The host's addresses that may be used. Connect to these, and never to its name again."""
    try:
        addresses = [ip_address(each) for each in await resolve(host, port)]
    except (OSError, UnicodeError):
        raise InvalidRequest(f"The host '{host}' cannot be found.") from None
    name = host.lower().rstrip(".")
    usable = [
        address
        for address in addresses
        if is_public(address) or any(each.covers(name, port, address) for each in allowed)
    ]
    if not usable:
        raise InvalidRequest(
            f"The request was refused: '{host}' is a loopback, private or link-local address, "
            "and the actor's option allowed_hosts does not list it."
        )
    return usable
