"""What one tool call or hook has read, so that it cannot overwrite a change that it never saw."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from swarmlog.events.codec import Blob
from swarmlog.events.errors import StaleWrite
from swarmlog.events.values import Digest
from swarmlog.projections.scope_state import Id, Items


def _stale(subject: str) -> StaleWrite:
    return StaleWrite(
        f"{subject} was changed by another call after this one read it, so this write was not "
        "stored. What this call did before the write has been done: do not repeat that. "
        "Read the value again, and make the change on what it holds now."
    )


def _digest(value: Any) -> Digest:
    return Blob.of(value).digest


class ExpectedState(NamedTuple):
    name: str
    keys: Collection[str] | None
    """The part of a memory that is written. None stands for the whole value."""
    digest: Digest

    def digest_of(self, value: Any) -> Digest:
        return _digest(value if self.keys is None else [value.get(key) for key in self.keys])

    def check(self, value: Any) -> None:
        if self.digest_of(value) != self.digest:
            raise self.stale()

    def stale(self) -> StaleWrite:
        return _stale(f"State '{self.name}'" if self.keys is None else "The memory")


class ExpectedItems(NamedTuple):
    name: str
    digests: dict[Id, Digest | None]
    """None stands for an item that was not there."""
    is_whole: bool = False
    """Whether the storage must hold no other item."""

    def check(self, items: Items, removing: bool = False) -> None:
        """To remove an item that has gone meanwhile loses nothing."""
        others = [each.fields["id"] for each in items.values()] if self.is_whole else []
        for id in (*self.digests, *others):
            item = items.get(id)
            found = _digest(item.fields) if item else None
            if found != self.digests.get(id) and (item or not removing):
                raise _stale(f"Item {id!r} of storage '{self.name}'")


class Reads:
    def __init__(self) -> None:
        self.states: dict[str, Any] = {}
        self._items: dict[str, dict[Id, Digest | None]] = {}
        self._listed: set[str] = set()

    def expected_state(self, name: str, keys: Collection[str] | None) -> ExpectedState | None:
        if name not in self.states:
            return None
        expected = ExpectedState(name, keys, "")
        return expected._replace(digest=expected.digest_of(self.states[name]))

    def read_items(self, name: str, items: Iterable[dict[str, Any]], asked: Id | None) -> None:
        digests = self._items.setdefault(name, {})
        if asked is not None:
            digests[asked] = None
        digests |= {each["id"]: _digest(each) for each in items}

    def listed(self, name: str, items: Iterable[dict[str, Any]]) -> None:
        self._listed.add(name)
        self._items[name] = {each["id"]: _digest(each) for each in items}

    def expected_items(self, name: str, ids: Iterable[Id] | None) -> ExpectedItems:
        """What the caller last read of these items, or of all items if `ids` is None."""
        digests = self._items.get(name, {})
        if ids is None:
            return ExpectedItems(name, dict(digests), name in self._listed)
        return ExpectedItems(name, {id: digests.get(id) for id in ids if self._has(name, id)})

    def upserted(self, name: str, items: Iterable[dict[str, Any]]) -> None:
        self.read_items(name, [each for each in items if self._has(name, each["id"])], None)

    def removed(self, name: str, ids: Iterable[Id] | None) -> None:
        digests = self._items.get(name, {})
        digests |= dict.fromkeys(digests if ids is None else digests.keys() & ids)

    def _has(self, name: str, id: Id) -> bool:
        return name in self._listed or id in self._items.get(name, ())
