"""What is done to whole streams."""

from typing import Literal

from swarmlog.events.types.base import Event


class Forked(Event):
    """The events before this one are copies of another session's."""

    type: Literal["forked"] = "forked"
    source: str


class ForkInherited(Event):
    """This child serves a fork, so its tools wait for approval as the fork's do."""

    type: Literal["fork-inherited"] = "fork-inherited"


class Erased(Event):
    """In a stream of its own. It holds no id, but whoever knows an id can find its erasure."""

    type: Literal["erased"] = "erased"
    scope: Literal["client", "session"]
    sha256: str
    streams: int
