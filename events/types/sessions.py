"""What happens to a session as a whole: forks, erasures and moves between agents."""

import hashlib
from typing import Literal

from swarmlog.events.tenants import tenant_of
from swarmlog.events.types.base import Event


class Forked(Event):
    """This session is a fork. The events before this one are copies from another session."""

    type: Literal["forked"] = "forked"
    source: str
    """The id of the session that was forked."""


class ForkInherited(Event):
    """This child session works for a fork, so its tools wait for approval as the fork's do."""

    type: Literal["fork-inherited"] = "fork-inherited"


class Erased(Event):
    """Data has been erased.

    This record is in a stream of its own, and holds only hashes of the erased ids.
    """

    type: Literal["erased"] = "erased"
    scope: Literal["client", "session", "idle", "tenant"]
    """What was erased: a client, a session, sessions that were idle, or a tenant."""
    sha256: str
    """The hash of the erased id. It is empty if `scope` is `idle`."""
    streams: int
    """The number of streams that were deleted."""
    sessions: tuple[str, ...] = ()
    """If `scope` is `idle`, the start of the hash of each erased session's id."""
    tenant_sha256: str | None = None
    """If the erasure was of one tenant or within one, the hash of that tenant's id."""


def hashed(id: str) -> str:
    """How an erasure's record names an id. A tenant's id and the byte 0xFF come before its own."""
    parts = [id] if (tenant := tenant_of(id)) is None else [tenant, id]
    data = b"\xff".join(each.encode("utf-8", "surrogatepass") for each in parts)
    return hashlib.sha256(data).hexdigest()


class AgentChanged(Event):
    """Another agent has become the session's active one."""

    type: Literal["agent-changed"] = "agent-changed"
    agent: str
    previous: str
    by: Literal["forward", "back", "code", "edit"] = "code"
    """What caused the change.

    `forward` and `back` are hand-offs within a turn. `code` is a call such as `session.go_to`.
    `edit` means that an edit has taken back the hand-offs of the turns that it dropped.
    """


class StackChanged(Event):
    """The stack has changed, which lists the agents that the session can go back through."""

    type: Literal["stack-changed"] = "stack-changed"
    stack: list[str]
    """The agents' names, oldest first."""
