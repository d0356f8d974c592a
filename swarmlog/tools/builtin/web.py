"""`http_request`."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

from swarmlog.definitions.tool_kinds import OutcomeUnknown
from swarmlog.events.causes import GATEWAY_FAILURES
from swarmlog.events.errors import InvalidRequest, describe
from swarmlog.events.plain import well_formed
from swarmlog.tools.builtin import addresses

if TYPE_CHECKING:
    from httpx2 import URL, Response

MAX_BYTES = 2**20
MAX_SECONDS = 30.0
MAX_REDIRECTS = 5
_CONNECT_SECONDS = 10
_SAFE_METHODS = ("GET", "HEAD")
_PORTS = {"http": 80, "https": 443}


class _Hop(NamedTuple):
    method: str
    url: "URL"
    headers: dict[str, str]
    body: bytes | None

    def redirected(self, status: int, location: str) -> "_Hop":
        url = self.url.join(location)
        # They may hold credentials, which are for the host that they were given for.
        stays = (url.scheme, url.netloc) == (self.url.scheme, self.url.netloc)
        hop = self._replace(url=url, headers=self.headers if stays else {})
        if status in (307, 308) or self.method == "HEAD":
            return hop
        return (
            hop._replace(method="GET", body=None) if status == 303 or self.method == "POST" else hop
        )


class Web:
    def __init__(self, allowed_hosts: Sequence[str] = ()) -> None:
        self._allowed = [addresses.Allowance.of(each) for each in allowed_hosts]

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
        # Raised out here, it has no time-out in its chain to make a lookup's outcome unknown.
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
        for address in await addresses.permitted(
            host, url.port or _PORTS[url.scheme], self._allowed
        ):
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
                        if response.has_redirect_location:
                            return hop.redirected(
                                response.status_code, response.headers["location"]
                            )
                        shown = await _shown(response)
                        if (
                            response.status_code in GATEWAY_FAILURES
                            and hop.method not in _SAFE_METHODS
                        ):
                            raise OutcomeUnknown(shown[:2000])
                        return shown
                except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
                    failure = describe(error)
        raise InvalidRequest(f"No connection could be made to '{host}': {failure}")


async def _shown(response: "Response") -> str:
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
    return f"{head}\n\n" + ("[The response is not text.]" if "\0" in text else text)
