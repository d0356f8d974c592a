"""`Event` as users see it."""

from typing import TYPE_CHECKING, TypeAlias

from swarmlog.events import types

# Only a union narrows on `type`, and only a class can stand in a `match` or be validated against.
if TYPE_CHECKING:
    Event: TypeAlias = types.AnyEvent
    """Any event. Testing its `type` tells a type checker which class it has."""
else:
    Event = types.Event
