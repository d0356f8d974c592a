"""The results of a workflow's steps, so that none runs twice. `step` is the step's name."""

from typing import Literal

from swarmlog.events.types.base import Event
from swarmlog.events.values import NO_USAGE, Digest, StopReason, UnknownCall, Usage


class ModelConsulted(Event):
    """A model call outside the conversation, such as a summary or a verdict."""

    type: Literal["model-consulted"] = "model-consulted"
    step: str | None = None
    """This is None for a call after the turn's end, which is not counted as a reply."""
    agent: str
    purpose: str
    model: str
    request: Digest
    text: str
    stop: StopReason = "end"
    usage: Usage = NO_USAGE


class Noted(Event):
    """An answer that might be different next time, such as a clock's or another stream's."""

    type: Literal["noted"] = "noted"
    step: str
    value: Digest


class NodeEntered(Event):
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
