"""The results of a workflow's steps, so that none runs twice. `step` is the step's name.

A workflow's failure and its signals are here too.
"""

from typing import Literal

from swarmlog.events.types.base import Event, received_key
from swarmlog.events.values import NO_USAGE, Digest, FailureCode, StopReason, UnknownCall, Usage

OVERRIDES = "runtime"
"""The `step` under which a turn notes what its runtime has changed in the swarm."""


class ModelConsulted(Event):
    """A model was called outside the conversation, for example for a summary or a verdict."""

    type: Literal["model-consulted"] = "model-consulted"
    step: str | None = None
    """The name of the step that made the call. It is None for a call after the turn's end."""
    agent: str
    purpose: str
    """What the call was for. Usage can be grouped by this."""
    model: str
    request: Digest
    """The blob that holds the request."""
    text: str
    stop: StopReason = "end"
    """Why the model stopped. With `invalid`, the provider itself rejected the model's reply."""
    usage: Usage = NO_USAGE
    app_version: str | None = None
    """The `version` of the swarm that made the call."""


class Noted(Event):
    """A step has read a value that might differ next time, such as the time of day.

    The value is stored so that the step gets the same one after a crash, and in a replay.
    """

    type: Literal["noted"] = "noted"
    step: str
    """The step's name.

    Two names are swarmlog's own. `runtime` holds what `configure` or `model=` overrode, and
    `imported` holds the parts of an imported message that no model is shown.
    """
    value: Digest
    """The blob that holds the value."""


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
    """The id of the child's session."""
    usage: Usage = NO_USAGE
    """The tokens that the child has used."""
    unknown: tuple[UnknownCall, ...] = ()
    """The child's calls that may have had an effect of which the parent's model is not told."""


class WorkflowRaised(Event):
    """A workflow has failed, and takes no further step.

    The calls that undo its steps follow, and then its `tool-result`.
    """

    type: Literal["workflow-raised"] = "workflow-raised"
    call_id: str
    error: str
    code: FailureCode | None = None
    """The failure code, unless it was the workflow's own code that raised."""


class SignalReceived(Event):
    """A signal has arrived. The session keeps it until a workflow waits for that name."""

    type: Literal["signal-received"] = "signal-received"
    name: str
    content: str
    """The signal's value. A string is stored as it is, and any other value as JSON."""
    is_text: bool = False
    """Whether the value is a string."""
    key: str
    """An id that keeps a repeated signal from being stored twice."""

    def lookup_key(self) -> str:
        return signal_key(self.key)


class SignalTaken(Event):
    """A workflow that was waiting for a signal has been given one.

    The `tool-result` of that wait follows in the same commit.
    """

    type: Literal["signal-taken"] = "signal-taken"
    call_id: str
    signal: int
    """The `seq` of the `signal-received` event."""
    beside: str | None = None
    """If the workflow runs in the background, the `call_id` of its call."""

    def lookup_key(self) -> str:
        return received_key(self.signal)


def signal_key(key: str) -> str:
    return f"g{key}"
