"""The states and storages of one scope: a session, a client, or all of a swarm."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

from swarmlog.events import types as ev
from swarmlog.events.values import Digest


class Versioned(NamedTuple):
    version: int
    """How often the state has changed."""
    value: Any
    shape: int = 1
    """The `version` of the `State` that the value was written under."""


class HeldChange(NamedTuple):
    """A tool's change to its session's state, which holds if that is still at this version."""

    name: str
    based_on: int
    value: Any
    shape: int


Id = str | int


class Item(NamedTuple):
    fields: dict[str, Any]
    vectors: Digest | None = None
    position: int = 0
    """Orders the items by when they were added. Replacing one keeps its place."""


Layer = dict[Id, Item | None]
"""None hides an item that a lower layer has."""


class Items(NamedTuple):
    """A map that never changes, and shares most of itself with its earlier versions.

    Each layer is under half the size of the one below, so there are few, and a change copies a few
    entries on average however many there are. `rpds.HashTrieMap` cannot serve here: it has no way
    to compare two versions without visiting every item, which a search would do after each change.
    """

    layers: tuple[Layer, ...] = ()
    added: int = 0

    def get(self, id: Id) -> Item | None:
        return next((layer[id] for layer in reversed(self.layers) if id in layer), None)

    def values(self) -> list[Item]:
        merged: Layer = {}
        for layer in self.layers:
            merged |= layer
        return sorted(filter(None, merged.values()), key=lambda item: item.position)

    def changed_since(self, other: "Items") -> list[Id]:
        """The ids whose items differ. Only the layers that the maps do not share are read."""
        shared = sum(a is b for a, b in zip(self.layers, other.layers, strict=False))
        ids = dict.fromkeys(chain(*self.layers[shared:], *other.layers[shared:]))
        return [id for id in ids if self.get(id) is not other.get(id)]

    def after(self, event: ev.ItemsUpserted | ev.ItemsRemoved) -> "Items":
        top: Layer = {}
        added = self.added
        if isinstance(event, ev.ItemsUpserted):
            for fields in event.items:
                before = top.get(fields["id"]) or self.get(fields["id"])
                position = before.position if before else added
                top[fields["id"]] = Item(fields, event.vectors, position)
                added += before is None
        elif event.ids is None:
            return Items()
        else:
            top = dict.fromkeys(event.ids)
        layers = list(self.layers)
        while layers and len(top) * 2 >= len(layers[-1]):
            top = layers.pop() | top
        if not layers:
            top = {id: item for id, item in top.items() if item}
        return Items((*layers, top) if top else tuple(layers), added)


class ScopeState(NamedTuple):
    """A change makes new dictionaries, so one that is the same object has the same content."""

    states: dict[str, Versioned] = {}  # noqa: RUF012
    storages: dict[str, Items] = {}  # noqa: RUF012

    def version(self, state: str) -> int:
        return self.states[state].version if state in self.states else 0

    def items(self, storage: str) -> Items:
        return self.storages.get(storage, Items())


def fold_scope_state(state: ScopeState, events: Iterable[ev.Event]) -> ScopeState:
    state = ScopeState(dict(state.states), dict(state.storages))
    for event in events:
        if isinstance(event, ev.StateChanged):
            version = state.version(event.name) + 1
            state.states[event.name] = Versioned(version, event.value, event.shape)
        elif isinstance(event, ev.ItemsUpserted | ev.ItemsRemoved):
            state.storages[event.name] = state.items(event.name).after(event)
    return state
