"""Timers, which give the agent a notice at a later time."""

from typing import Literal

from swarmlog.events.types.base import Event


class TimerSet(Event):
    """A timer has been set. It replaces a pending timer with the same key."""

    type: Literal["timer-set"] = "timer-set"
    key: str
    text: str
    """The notice that the agent will get."""
    due: float
    """The Unix time at which the timer fires."""
    cancel_on_message: bool = False
    """Whether the client's next message cancels the timer."""


class TimerCancelled(Event):
    """A pending timer has been cancelled."""

    type: Literal["timer-cancelled"] = "timer-cancelled"
    key: str


class TimerFired(Event):
    """A timer has fired. Its notice follows in the same commit."""

    type: Literal["timer-fired"] = "timer-fired"
    key: str
