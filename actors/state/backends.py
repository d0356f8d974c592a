"""Where a scope's values are stored: in a session's stream, in their own stream, or in memory."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from swarmlog.actors.aggregate import Aggregate, Telling
from swarmlog.actors.state.reads import ExpectedItems
from swarmlog.definitions.state_handles import Scope, StateBounds
from swarmlog.events import ambient
from swarmlog.events.codec import Blob
from swarmlog.events.errors import SessionErased
from swarmlog.events.log import ANYWHERE, Append, Gone, Log, session_stream, stream_name
from swarmlog.events.tenants import qualified, tenant_of_stream
from swarmlog.events.types import Change, ItemsRemoved, StateChanged
from swarmlog.projections.scope_state import ScopeState, fold_scope_state

if TYPE_CHECKING:
    from swarmlog.vector_search.index import Index

Kind = Literal["state", "storage"]


class StateRef(NamedTuple):
    """One state or storage, resolved to the session, client or swarm whose value is meant."""

    kind: Kind
    name: str
    scope: Scope
    scope_id: str
    """The session's id, or else the stream's name. It selects the session host."""
    client: str | None
    is_stored: bool
    bounds: StateBounds
    requesters: frozenset[tuple[str, int]] = frozenset()
    """The stream and incarnation of each session that asks. A change fails if one is erased."""
    in_fork: bool = False
    original: "StateRef | None" = None
    """The client's or the swarm's value, of which this is a fork's own copy."""
    being_told: str | None = None
    """If the caller is a hook or an adapter that is being told, its consumer's name."""
    shape: int = 1
    """The `version` of the `State` in today's code."""

    @property
    def stream(self) -> str:
        return session_stream(self.scope_id) if self.scope == "session" else self.scope_id

    def has_value(self, current: ScopeState) -> bool:
        return self.name in (current.states if self.kind == "state" else current.storages)

    def erased(self) -> SessionErased:
        return SessionErased(
            f"The session or its client was erased while the {self.kind} '{self.name}' was in use."
        )


def shared_stream(kind: Kind, swarm: str, name: str, scope: Scope, tenant: str | None) -> str:
    """The stream of a state or storage whose scope is `shared` or `global`."""
    if scope == "global":
        return stream_name(f"global-{kind}", swarm, name)
    return stream_name(kind, swarm, qualified(name, tenant))


class StateWrite(NamedTuple):
    """A change, with what its writer has read: a state's `version`, or the `expected` items."""

    ref: StateRef
    change: Change
    version: int = 0
    expected: ExpectedItems | None = None
    blobs: Sequence[Blob] = ()

    def events(self, current: ScopeState) -> list[Change]:
        """The change, unless another has overtaken it or it would change nothing. Pure."""
        ref, change = self.ref, self.change
        if change.loaded:
            return [] if ref.has_value(current) else [change]
        if isinstance(change, StateChanged):
            if ref.is_stored and current.version(ref.name) < self.version:
                raise ref.erased()
            return [change] if current.version(ref.name) == self.version else []
        held = current.items(ref.name)
        if isinstance(change, ItemsRemoved) and not (
            held.layers if change.ids is None else any(map(held.get, change.ids))
        ):
            return []
        if self.expected:
            self.expected.check(held, isinstance(change, ItemsRemoved))
        return [change]


class StateBackend(Protocol):
    async def read_state(self, ref: StateRef) -> ScopeState: ...

    async def write_state(self, write: StateWrite) -> bool:
        """Store the write's events for the latest values, and return whether there were any."""


class StreamBackend(NamedTuple):
    stream: Aggregate[ScopeState]
    telling: Telling

    async def read_state(self, ref: StateRef) -> ScopeState:
        return await self.stream.refresh()

    async def write_state(self, write: StateWrite) -> bool:
        checks = [Append(name, ANYWHERE, incarnation=held) for name, held in write.ref.requesters]
        try:
            stream, telling = self
            return bool(await stream.append(write.events, write.blobs, *checks, telling=telling))
        except Gone:
            raise write.ref.erased() from None


class MemoryBackend:
    """Changes that are not stored, on top of whatever was."""

    def __init__(self, below: StateBackend, cache: "ScopeCache") -> None:
        self._below, self._cache = below, cache

    async def read_state(self, ref: StateRef) -> ScopeState:
        stored, held = await self._below.read_state(ref), self._cache.unstored
        return ScopeState(stored.states | held.states, stored.storages | held.storages)

    async def write_state(self, write: StateWrite) -> bool:
        current = await self.read_state(ref := write.ref)
        after = fold_scope_state(current, events := write.events(current))
        if events and ref.kind == "state":
            self._cache.unstored.states[ref.name] = after.states[ref.name]
        elif events:
            self._cache.unstored.storages[ref.name] = after.storages[ref.name]
        return bool(events)


class ScopeCache:
    """What a session host holds in memory for one session, client or shared stream."""

    def __init__(self, log: Log, ref: StateRef) -> None:
        self.scope, self.scope_id, self.client = ref.scope, ref.scope_id, ref.client
        self.tenant = tenant_of_stream(ref.stream)
        client = ref.client if ref.scope == "client" else None
        self.stream: Aggregate[ScopeState] | None = None
        if ref.scope != "session":
            self.stream = Aggregate(
                log, ref.scope_id, ScopeState(), fold_scope_state, ScopeState, client
            )
        self.unstored = ScopeState({}, {})
        self.indexes: dict[str, Index] = {}
        self.writing = asyncio.Lock()
        """This is held through a change, so an adapter hears of unstored ones in order."""
        self.migrating = asyncio.Lock()
        self.used = ambient.monotonic()
