"""Authentication: finds out who is asking, from the token and the `identify` hook."""

import hmac
import inspect
import re
from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request

from swarmlog.definitions.checks import check_type
from swarmlog.events.errors import ConfigurationError
from swarmlog.sending import checked_id, optional_id

LOCAL = "local"


@dataclass(frozen=True)
class Caller:
    """Who sent an HTTP request. Your `identify` function returns one.

    Args:
        client: The client whose sessions the caller may reach. New sessions belong to this client.
        tenant: The only tenant that the caller may reach. An operator with no tenant may reach all
            tenants.
        operator: Whether the caller may reach all clients' sessions, see everything in them, and
            decide on calls that wait.
        deps: The `deps` for the turns that this request starts. They are never stored.
    """

    client: str
    _: KW_ONLY
    tenant: str | None = None
    operator: bool = False
    deps: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        checked_id(self.client, "A client")
        optional_id(self.tenant, "A tenant")
        check_type(self.operator, bool, "operator", "True or False")  # The text "no" is true.


Identify = Callable[[Request], Caller | Awaitable[Caller | None] | None]


class Rights(NamedTuple):
    client: str | None
    """The client is None only for the holder of the token."""
    operator: bool
    deps: Any = None
    markers: bool = False
    """Whether the swarm has turned `[info]` and `[debug]` on for remote callers."""
    tenant: str | None = None
    """The tenant that the request is about."""
    is_visiting: bool = False
    """Whether an operator of no tenant has named that one, and so is none of its clients."""

    def within(self, tenant: str | None) -> "Rights":
        """The rights of a request that names this tenant. No refusal tells whether it exists."""
        if tenant is None or tenant == self.tenant:
            return self
        if self.tenant is not None or not self.operator:
            raise HTTPException(403, "Only an operator of no tenant may name a tenant.")
        return self._replace(tenant=checked_id(tenant, "A tenant"), is_visiting=True)


class Authenticator:
    def __init__(self, token: str | None, identify: Identify | None) -> None:
        if token is not None and not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token)):
            raise ConfigurationError(
                "The token must be one word of visible ASCII characters, so that a header can "
                "carry it. Make one with: openssl rand -hex 32"
            )
        if identify is not None and not callable(identify):
            raise ConfigurationError("identify must be a function from a request to a Caller.")
        self._token, self._identify = token, identify
        self.is_open = token is None and identify is None

    async def admit(self, request: Request) -> Rights:
        if self._token:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(given.strip().encode(), self._token.encode())
            if scheme.lower() != "bearer" or not is_right:
                raise _unauthorized(
                    "Send the server's token in the header `Authorization: Bearer`."
                )
        if self._identify is None:
            # Without a token, the caller could be any local program, even an agent's own tool.
            return Rights(None, True) if self._token else Rights(LOCAL, False)
        is_async = inspect.iscoroutinefunction(identify := self._identify)
        found = identify(request) if is_async else await run_in_threadpool(identify, request)
        caller = await found if inspect.isawaitable(found) else found
        if caller is None:
            raise _unauthorized("The request does not show who is asking.")
        if not isinstance(caller, Caller):
            raise ConfigurationError(
                f"identify must return a Caller or None, not {type(caller).__name__}."
            )
        return Rights(caller.client, caller.operator, caller.deps, tenant=caller.tenant)


def _unauthorized(message: str) -> HTTPException:
    return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
