"""What all events share."""

from typing import ClassVar, Self

from swarmlog.events import ambient
from swarmlog.events.values import Value

_NONE_SET: set[str] = set()


class Event(Value):
    """An event is one fact in the log, such as a message or a tool's result.

    You meet events in `session.events()`, in the feed, in subscriptions and in the hook `on_event`.
    Most apps need only `message`, `tool-call`, `tool-result`, `call-waiting`, `refused`,
    `turn-ended` and `custom`. Many of the others are the records by which swarmlog resumes and
    replays a turn.

    A large value is stored apart from its event, as a blob. A field that names a blob holds its
    hash. Every event has these fields:
    """

    version: ClassVar[int] = 1

    seq: int = 0
    """The event's number in its stream, such as its session, from 1. Sort events by this."""
    type: str
    """The kind of event, which says what further fields it has."""
    time: float = 0.0
    """The Unix time at which it was stored. Clocks can step back, so do not sort by it."""
    turn: int = 0
    """The number of the turn that the event belongs to."""
    commit: int = 0
    """A random number that is the same in all events that were stored together.

    A fork's copies keep the number of their originals. An event from release 0.1.0 has a negative
    one, which is derived from its time.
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
