"""Which addresses `http_request` may connect to: public ones, and those on its list."""

import asyncio
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

from swarmlog.events.errors import InvalidRequest

Address = IPv4Address | IPv6Address

_NAT64 = IPv6Network("64:ff9b::/96")
_SPECIAL = (IPv4Network("192.0.0.0/24"), IPv4Network("168.63.129.16/32"))
"""Clouds keep services for their own machines here, though Python counts them as public."""


class Allowance(NamedTuple):
    host: str | IPv4Network | IPv6Network
    port: int | None = None

    @classmethod
    def of(cls, entry: str) -> "Allowance":
        """Raises ValueError."""
        with suppress(ValueError):
            return cls(ip_network(entry.strip(), strict=False))
        if not (
            found := re.fullmatch(r"([\w.-]+|\[[\da-f:.]+\])(?::(\d+))?", entry.strip().lower())
        ):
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
