"""What all events share."""

from typing import ClassVar, Self

from swarmlog.events import ambient
from swarmlog.events.values import Value

_NONE_SET: set[str] = set()


class Event(Value):
    """Something that has happened, as the log stores it. Every event has these fields."""

    version: ClassVar[int] = 1

    seq: int = 0
    """The event's number in its stream, from 1. Order comes from this alone."""
    type: str
    """The kind of event, which says what further fields it has."""
    time: float = 0.0
    """The Unix time of its commit. Times may stand still or step back, so they order nothing."""
    turn: int = 0
    """The number of the turn that the event belongs to."""
    commit: int = 0
    """A random number that the events of one commit share, in every stream that it covers.

    A fork's copies keep theirs. An event of format 1 gets a negative one, derived from its time.
    """

    def stamped(self, seq: int, time: float, turn: int, commit: int) -> Self:
        # What `model_copy` does, in a third of its time: every event passes through here.
        copy, put = object.__new__(self.__class__), object.__setattr__
        fields = self.__dict__.copy()
        fields["seq"], fields["time"], fields["commit"] = seq, time, commit
        fields["turn"] = fields["turn"] or turn
        put(copy, "__dict__", fields)
        put(copy, "__pydantic_fields_set__", _NONE_SET)
        put(copy, "__pydantic_extra__", None)
        put(copy, "__pydantic_private__", None)
        return copy

    def lookup_key(self) -> str | None:
        """The name under which the log indexes this event, unique in its stream."""
        return None


def new_commit_id() -> int:
    """A commit id is random, and small enough for every reader of JSON to keep it exact."""
    return ambient.random().getrandbits(52) + 1


def send_key(key: str) -> str:
    return f"s{key}"


def received_key(seq: int) -> str:
    """The key of the event that takes a `message-received` out of the inbox."""
    return f"i{seq}"


def answer_key(call_id: str) -> str:
    return f"a{call_id}"
