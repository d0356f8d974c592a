"""The feed: all of a store's events in one order, and the filter that picks among them."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from swarmlog.events import types as ev
from swarmlog.events.codec import TYPES, event_json, pack
from swarmlog.events.errors import InvalidRequest, StoreError, quoted
from swarmlog.events.union import Event

FEED_PAGE = 500
REPLY = "reply"
MAX_NAME_CHARS = 200
BUILT_IN = frozenset([*TYPES, REPLY])
"""The names that `types` never takes for a custom event's."""
_CUSTOM = "custom:"
_LIKELY_CUSTOM = ("ban", "noted")
"""Ordinary names such as `bank` and `note` are only a letter away from these."""


@dataclass(frozen=True, slots=True)
class FeedItem:
    """An event from the feed, with its position and the session that it belongs to."""

    id: str
    """An id that no other event ever has. Use it as the idempotency key of what you send on."""
    position: int
    """The event's place in the feed. To resume, pass the last one that you handled as `after`."""
    session: str | None
    """The event's session. It is None for bans, and for state with a wider scope."""
    client: str | None
    """The event's client. It is None for state of the scopes `shared` and `global`."""
    event: Event
    """The event itself. A long tool result in it is not shortened."""
    stream: str = ""
    swarm: str | None = None
    parent: str | None = None
    """If the session is a child, the id of the session whose tool call started it."""
    fork: bool = False
    """Whether the session is a fork, or a child of one."""
    copied: bool = False
    """Whether the event is a fork's copy of an event of its source."""
    is_reply: bool = False
    tenant: str | None = None
    """The tenant whose event it is, if it has one."""

    def as_json(self) -> dict[str, Any]:
        names = (
            "id",
            "position",
            "tenant",
            "session",
            "client",
            "swarm",
            "parent",
            "fork",
            "copied",
        )
        return {name: getattr(self, name) for name in names} | {"event": event_json(self.event)}


class Damage(NamedTuple):
    """An event that cannot be read."""

    position: int
    seq: int
    error: StoreError
    stream: str = ""
    """It is empty if the stream is lost too."""
    session: str | None = None
    client: str | None = None
    swarm: str | None = None


class FeedPage(NamedTuple):
    items: list[FeedItem]
    damage: list[Damage]
    end: int
    """The position that has been read up to, whether or not its event is among the items."""
    is_full: bool
    crc: int | None = None
    """The checksum of the event at `end`. After a failover, another event may be there."""

    def check(self) -> None:
        if self.damage:
            raise self.damage[0].error


def item_id(stream: str, event: ev.Event, forked: ev.Event | None) -> str:
    """The id rests on the random id of a commit, so it outlasts a copy and a redaction.

    Args:
        forked: For a fork's copy, the event that ends the copies. Their own commits are the
            source's, which a later fork of the same name would have too.
    """
    origin = forked or event
    return hashlib.sha256(pack([stream, event.seq, origin.commit, origin.time])).hexdigest()[:32]


def is_reply(event: ev.Event, previous: ev.Event | None) -> bool:
    """Whether an event of a session that is no child or fork is text for the client.

    Refused and rejected text never becomes a `message`, so it needs no case here.
    """
    if not isinstance(event, ev.Message) or event.role != "assistant" or event.loaded:
        return False
    # `add_message` changes what the model remembers, and says nothing to the client.
    is_added = isinstance(previous, ev.CommandAccepted) and previous.commit == event.commit
    return bool(event.by) or not is_added


class TypeFilter:
    """Picks items by event types, names of custom events and `reply`. None picks all."""

    def __init__(
        self, types: Iterable[str] | str | None, error: type[Exception] = InvalidRequest
    ) -> None:
        self.names = None if types is None else _checked(types, error)
        given = self.names or ()
        self._built_in = BUILT_IN.intersection(given)
        self.custom = {each.removeprefix(_CUSTOM) for each in given if each not in BUILT_IN}

    @property
    def stored(self) -> set[str] | None:
        """The types of the events that it may pick."""
        if self.names is None:
            return None
        types = {"message" if each == REPLY else each for each in self._built_in}
        return types | {"custom"} if self.custom else types

    @classmethod
    def parse(cls, text: str | None, error: type[Exception] = InvalidRequest) -> Self:
        """The filter for names with commas between them."""
        return cls(None if text is None else [each.strip() for each in text.split(",")], error)

    def __call__(self, item: FeedItem) -> bool:
        event = item.event
        return (
            self.names is None
            or event.type in self._built_in
            or (item.is_reply and REPLY in self._built_in)
            or (isinstance(event, ev.Custom) and event.name in self.custom)
        )


def _checked(types: object, error: type[Exception]) -> tuple[str, ...]:
    is_many = isinstance(types, Iterable) and not isinstance(types, str)
    names = list(types) if is_many and isinstance(types, Iterable) else [types]
    if not names:
        raise error("types is empty, so it would pick nothing. Leave it out to get every event.")
    for name in names:
        if not isinstance(name, str) or not name.removeprefix(_CUSTOM).strip():
            raise error(
                f"types must hold names such as 'reply' or 'tool-result', not {quoted(name)}."
            )
        if len(name.removeprefix(_CUSTOM)) > MAX_NAME_CHARS:
            raise error(f"An event's name has at most {MAX_NAME_CHARS} characters.")
        if "," in name and not name.startswith(_CUSTOM):
            raise error(f"types takes a list of names, not {name!r}. Give each name by itself.")
        if name not in BUILT_IN and (meant := _meant(name)):
            raise error(
                f"Unknown event type {quoted(name)}. Did you mean '{meant}'? "
                f"For a custom event of that name, write '{_CUSTOM}{name}'."
            )
    return tuple(sorted(set(map(str, names))))


def _meant(name: str) -> str | None:
    """A custom event may have any name, so only a near miss of a built-in one is a mistake."""
    if name.startswith(_CUSTOM):
        return None
    spellings = {each.replace("-", ""): each for each in sorted(BUILT_IN)}
    spellings |= {"replies": REPLY, "bans": "ban"}
    letters = "".join(filter(str.isalnum, name.lower()))
    near = (
        meant
        for spelling, meant in spellings.items()
        if (meant not in _LIKELY_CUSTOM and _is_a_slip(letters, spelling))
        or ("-" in name and meant.startswith(name))
    )
    return spellings.get(letters) or next(near, None)


def _is_a_slip(typed: str, name: str) -> bool:
    """Whether a letter is missing or added, two are swapped or, in a long name, one is wrong."""
    if len(typed) != len(name):
        short, long = sorted((typed, name), key=len)
        return len(long) - len(short) == 1 and any(
            long[:at] + long[at + 1 :] == short for at in range(len(long))
        )
    wrong = sum(a != b for a, b in zip(typed, name, strict=True))
    return (wrong == 2 and sorted(typed) == sorted(name)) or (wrong == 1 and len(name) > 7)
