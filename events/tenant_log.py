"""The log as a tenant's session has it, so that an id which has lost its tenant reaches nothing."""

from collections.abc import Iterable
from functools import partial
from typing import Any, cast

from swarmlog.events.log import Append, Log, session_stream
from swarmlog.events.tenants import tenant_of, tenant_prefix

_BY_STREAM = {"read", "find", "snapshot", "entry", "streams", "is_fork", "client_of"}
_BY_STREAMS = {"heads", "incarnations"}
_OF_NO_STREAM = {"title", "shared", "lost", "blob", "is_alive", "has_stopped", "try_lock"}


class OutsideTenant(RuntimeError):
    """A bug has led a tenant's session to data that is not that tenant's. Nothing was touched."""


def log_for(log: Log, session: str) -> Log:
    tenant = tenant_of(session)
    return log if tenant is None else cast(Log, _TenantLog(log, tenant))


class _TenantLog:
    """It has only the methods that are known to stay in the tenant, and so no list and no feed."""

    def __init__(self, log: Log, tenant: str) -> None:
        self._log, self._tenant, self._prefix = log, tenant, tenant_prefix(tenant)

    def __getattr__(self, name: str) -> Any:
        if name in _OF_NO_STREAM:
            return getattr(self._log, name)
        if name in _BY_STREAM or name in _BY_STREAMS:
            return partial(self._checked, name)
        raise AttributeError(f"A tenant's session may not use the log's {name}.")

    def append(self, *appends: Append) -> Any:
        self._check(each.stream for each in appends)
        return self._log.append(*appends)

    def find_all(self, prefix: str, stream: str | None = None) -> Any:
        self._check([stream or ""])
        return self._log.find_all(prefix, stream)

    def tokens(self, swarm: str, client: str) -> Any:
        self._check([session_stream(client)])
        return self._log.tokens(swarm, client)

    def tenant_tokens(self, swarm: str, tenant: str) -> Any:
        self._check([tenant_prefix(tenant)])
        return self._log.tenant_tokens(swarm, tenant)

    def _checked(self, method: str, named: Any, *args: Any, **kwargs: Any) -> Any:
        self._check(named if method in _BY_STREAMS else [named])
        return getattr(self._log, method)(named, *args, **kwargs)

    def _check(self, streams: Iterable[str]) -> None:
        for stream in streams:
            if not stream.startswith(self._prefix):
                raise OutsideTenant(f"{stream!r} is not in tenant {self._tenant!r}.")
