"""What happens to a session as a whole: forks, erasures and moves between agents."""

from typing import Literal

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
    scope: Literal["client", "session", "idle"]
    sha256: str
    streams: int
    sessions: tuple[str, ...] = ()
    """If idle sessions were erased, the start of each one's hash, and `sha256` is empty."""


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
