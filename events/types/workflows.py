"""The results of a workflow's steps, so that none runs twice. `step` is the step's name.

A workflow's failure and its signals are here too.
"""

from typing import Literal

from swarmlog.events.types.base import Event, received_key
from swarmlog.events.values import NO_USAGE, Digest, FailureCode, StopReason, UnknownCall, Usage

OVERRIDES = "runtime"
"""The `step` under which a turn notes what its runtime has changed in the swarm."""


class ModelConsulted(Event):
    """A model call outside the conversation, such as a summary or a verdict."""

    type: Literal["model-consulted"] = "model-consulted"
    step: str | None = None
    """This is None for a call after the turn's end, which is not counted as a reply."""
    agent: str
    purpose: str
    model: str
    request: Digest
    """The blob that holds the request."""
    text: str
    stop: StopReason = "end"
    usage: Usage = NO_USAGE
    app_version: str | None = None


class Noted(Event):
    """A workflow has been told something that might differ next time, as by a clock or a server."""

    type: Literal["noted"] = "noted"
    step: str
    """The step's name. Under `runtime`, the value is what `configure` or `model=` overrode."""
    value: Digest
    """The blob that holds the answer."""


class NodeEntered(Event):
    """A graph has reached a node."""

    type: Literal["node-entered"] = "node-entered"
    step: str
    agent: str
    node: str


class ChildEnded(Event):
    """An agent that ran as a tool has finished. Its model calls are in its own session."""

    type: Literal["child-ended"] = "child-ended"
    session: str
    usage: Usage = NO_USAGE
    unknown: tuple[UnknownCall, ...] = ()
    """The child's calls whose effect the parent's model cannot know."""


class WorkflowRaised(Event):
    """The workflow takes no further step. Its undos follow, and then its result."""

    type: Literal["workflow-raised"] = "workflow-raised"
    call_id: str
    error: str
    code: FailureCode | None = None
    """The kind of failure, if it was not the workflow's own code that raised."""


class SignalReceived(Event):
    """The session keeps the signal until a workflow waits for one of that name."""

    type: Literal["signal-received"] = "signal-received"
    name: str
    content: str
    """The value: as it is if it is text, and otherwise as JSON."""
    is_text: bool = False
    key: str

    def lookup_key(self) -> str:
        return signal_key(self.key)


class SignalTaken(Event):
    """The result of the wait follows in the same commit."""

    type: Literal["signal-taken"] = "signal-taken"
    call_id: str
    signal: int
    """The `seq` of the `signal-received` event."""
    beside: str | None = None
    """The background call that the wait belongs to, if it belongs to one."""

    def lookup_key(self) -> str:
        return received_key(self.signal)


def signal_key(key: str) -> str:
    return f"g{key}"
