"""What a client makes of earlier turns: replacing them, and rating them."""

from typing import Any, Literal

from swarmlog.events.types.base import Event
from swarmlog.events.values import Spans, Value

DROP_KEY = "drop/"
RATING_KEY = "rating/"


class TurnsDropped(Event):
    """The turns from `first_turn` up to this one leave the conversation. The log keeps them."""

    type: Literal["turns-dropped"] = "turns-dropped"
    first_turn: int
    since: int
    """The `seq` at which the first dropped turn starts, or any that it had itself replaced."""
    until: int
    """The `seq` at which the replacing turn starts."""
    held_tools: tuple[str, ...] = ()
    """The tools that had effects in the dropped turns. Each call of one now waits for a person."""
    effects: tuple[str, ...] = ()
    """A line on each of those calls, so that a turn which replaces this one can tell of it too."""
    moved_by_code: bool = False
    """Whether the app moved the session in the dropped turns. No later edit takes that back."""

    def lookup_key(self) -> str:
        return f"{DROP_KEY}{self.until}"


class EarlierTurn(Value):
    said: tuple[dict[str, Any], ...]
    """Copies of the events that the turn's messages are made from."""
    spans: Spans
    answered: bool


class WindowRestored(Event):
    """The turns before the dropped ones, which a fold may have let go of by now."""

    type: Literal["window-restored"] = "window-restored"
    earlier: tuple[EarlierTurn, ...] = ()
    omitted: int = 0
    """The `seq` of the last event that is too old for any window."""


class Rated(Event):
    """A person's rating of the turn `turn`. It replaces any that they gave that turn before."""

    type: Literal["feedback"] = "feedback"
    key: str
    score: float
    comment: str | None = None
    by: str
    session: str
    """The session in which it was given, which tells it from a fork's copy."""

    def lookup_key(self) -> str:
        return f"{RATING_KEY}{self.key}"
