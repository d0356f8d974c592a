"""What happens to a session as a whole: forks, erasures and moves between agents."""

import hashlib
from typing import Literal

from swarmlog.events.tenants import tenant_of
from swarmlog.events.types.base import Event


class Forked(Event):
    """The events before this one are copies of another session's."""

    type: Literal["forked"] = "forked"
    source: str


class ForkInherited(Event):
    """This child session works for a fork, so its tools wait for approval as the fork's do."""

    type: Literal["fork-inherited"] = "fork-inherited"


class Erased(Event):
    """The record of an erasure, in a stream of its own. It holds only a hash of the erased id."""

    type: Literal["erased"] = "erased"
    scope: Literal["client", "session", "idle", "tenant"]
    sha256: str
    streams: int
    sessions: tuple[str, ...] = ()
    """If idle sessions were erased, the start of each one's hash, and `sha256` is empty."""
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
    """`forward` and `back` are hand-offs within a turn, and `code` is a move by the app.
    `edit` takes back the hand-offs of dropped turns."""


class StackChanged(Event):
    """The agents that the session can go back to have changed."""

    type: Literal["stack-changed"] = "stack-changed"
    stack: list[str]
