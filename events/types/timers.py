"""Timers, which give the agent a notice at a later time."""

from typing import Literal

from swarmlog.events.types.base import Event


class TimerSet(Event):
    """It replaces a pending timer with the same key."""

    type: Literal["timer-set"] = "timer-set"
    key: str
    text: str
    due: float
    cancel_on_message: bool = False


class TimerCancelled(Event):
    type: Literal["timer-cancelled"] = "timer-cancelled"
    key: str


class TimerFired(Event):
    """The timer's notice follows in the same commit."""

    type: Literal["timer-fired"] = "timer-fired"
    key: str
