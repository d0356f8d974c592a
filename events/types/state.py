"""Changes to state and storage, in the stream of their scope."""

from typing import Any, Literal

from swarmlog.events.types.base import Event
from swarmlog.events.values import Digest


class Change(Event):
    name: str
    """The name of the state or the storage."""
    key: str | None = None
    """An id that keeps the change from being applied twice."""
    loaded: bool = False
    """Whether this is the starting value, which an adapter's `get` returned."""

    def lookup_key(self) -> str | None:
        return self.key and change_key(self.key)


def change_key(key: str) -> str:
    return f"c{key}"


class StateChanged(Change):
    """A state has a new value."""

    type: Literal["state-changed"] = "state-changed"
    value: Any
    shape: int = 1
    """The `version` of the `State` that the value was written under."""


class ItemsUpserted(Change):
    """Items have been added to a storage, or replaced in it."""

    type: Literal["items-upserted"] = "items-upserted"
    items: list[dict[str, Any]]
    vectors: Digest | None = None
    """The blob with the items' embeddings, if the setting `persist_embeddings` is on."""


class ItemsRemoved(Change):
    """Items have been removed from a storage."""

    type: Literal["items-removed"] = "items-removed"
    ids: list[str | int] | None = None
    """The ids of the removed items. None means that all items were removed."""
