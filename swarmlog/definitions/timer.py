"""A timer as users ask for it and see it."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

from swarmlog.events import ambient
from swarmlog.events.errors import InvalidRequest, quoted
from swarmlog.events.log import CHILD
from swarmlog.events.types import TimerSet
from swarmlog.events.values import Value, new_id
from swarmlog.projections.reply import Encodable

_CHILD_ID = re.compile(CHILD + "[0-9a-f]{24}")
_MAX_KEY_CHARS = 1024
_LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class Timer(Value):
    """A pending timer. At the time `due`, the agent gets `text` as a notice."""

    key: Annotated[str, Encodable]
    text: Annotated[str, Encodable]
    due: datetime
    """When the timer fires, in UTC."""
    cancel_on_message: bool = False

    @classmethod
    def of(cls, event: TimerSet) -> "Timer":
        due, cancels = datetime.fromtimestamp(event.due, UTC), event.cancel_on_message
        return cls(key=event.key, text=event.text, due=due, cancel_on_message=cancels)


def timer_set(
    session: str, text: object, after: object, at: object, key: object, cancel_on_message: object
) -> TimerSet:
    """The event for the arguments of `schedule`, which are checked here."""
    if _CHILD_ID.fullmatch(session):
        raise InvalidRequest(
            "An agent that runs as a tool cannot set a timer, since no client would get its "
            "answer. Give the tool to the agent that talks to the client."
        )
    if not isinstance(text, str) or not text.strip():
        raise InvalidRequest("A timer needs some text, which tells the agent what is due.")
    if not isinstance(cancel_on_message, bool):
        raise InvalidRequest(
            f"cancel_on_message must be True or False, not {quoted(cancel_on_message)}."
        )
    return TimerSet(
        key=new_id() if key is None else checked_key(key),
        text=text,
        due=_due(after, at),
        cancel_on_message=cancel_on_message,
    )


def checked_key(key: object) -> str:
    if not isinstance(key, str) or not 0 < len(key) <= _MAX_KEY_CHARS:
        raise InvalidRequest(f"A timer's key must be text of 1 to {_MAX_KEY_CHARS:,} characters.")
    return key


def _due(after: object, at: object) -> float:
    if (after is None) == (at is None):
        raise InvalidRequest("A timer needs either `after` or `at`, and not both.")
    if at is None:
        seconds = after.total_seconds() if isinstance(after, timedelta) else after
        if isinstance(seconds, bool) or not isinstance(seconds, int | float) or seconds != seconds:
            raise InvalidRequest(f"after must be seconds or a timedelta, not {quoted(after)}.")
        due = ambient.now() + max(-_LATEST, min(seconds, _LATEST))
    elif not isinstance(at, datetime):
        raise InvalidRequest(f"at must be a datetime with a time zone, not {quoted(at)}.")
    elif at.utcoffset() is None:
        raise InvalidRequest(
            f"The time {at.isoformat()} has no time zone, so it could mean any of several moments. "
            "Add one: tzinfo= in code, or Z or an offset such as +01:00 in text."
        )
    else:
        due = at.timestamp()
    if due >= _LATEST:
        raise InvalidRequest("The timer would fire after the year 9998. Choose an earlier time.")
    return max(due, 0.0)
