"""What a client makes of earlier turns: replacing them, and rating them."""

from typing import Any, Literal

from swarmlog.events.types.base import Event
from swarmlog.events.values import Spans, Value

DROP_KEY = "drop/"
RATING_KEY = "rating/"


class TurnsDropped(Event):
    """An edit or a regeneration has removed earlier turns from the conversation.

    They are the turns from `first_turn` to just before this event's `turn`. The log keeps them.
    """

    type: Literal["turns-dropped"] = "turns-dropped"
    first_turn: int
    since: int
    """The `seq` at which the dropped events begin.

    If a dropped turn was itself an edit, the range includes the turns that it had replaced.
    """
    until: int
    """The `seq` at which the new turn starts. Events from this one on are kept."""
    held_tools: tuple[str, ...] = ()
    """The tools that had effects in the dropped turns. In the new turn they need approval."""
    effects: tuple[str, ...] = ()
    """The lines of the note that tells the model what the dropped turns have done."""
    moved_by_code: bool = False
    """Whether your code changed the active agent in the dropped turns. No edit undoes that."""

    def lookup_key(self) -> str:
        return f"{DROP_KEY}{self.until}"


class EarlierTurn(Value):
    said: tuple[dict[str, Any], ...]
    """Copies of the events that the turn's messages are made from."""
    spans: Spans
    answered: bool


class WindowRestored(Event):
    """An edit has brought the turns before the dropped ones back into the context window.

    The event holds copies of them, so that loading the session need not read further back.
    """

    type: Literal["window-restored"] = "window-restored"
    earlier: tuple[EarlierTurn, ...] = ()
    omitted: int = 0
    """The `seq` of the last event that was too old to be brought back."""


class Rated(Event):
    """A person has rated the turn `turn`. This replaces their earlier rating of that turn."""

    type: Literal["feedback"] = "feedback"
    key: str
    """An id that keeps this rating from being stored twice."""
    score: float
    """A number from 0 to 1."""
    comment: str | None = None
    by: str
    """Who gave the rating. By default that is the session's client."""
    session: str
    """The session in which the rating was given. A fork's copy still names that session."""

    def lookup_key(self) -> str:
        return f"{RATING_KEY}{self.key}"
