"""Where a scope's values are stored: in a session's stream, in their own stream, or in memory."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from swarmlog.actors.aggregate import Aggregate
from swarmlog.definitions.state_handles import Scope
from swarmlog.events import ambient
from swarmlog.events.codec import Blob, pack
from swarmlog.events.errors import InvalidRequest, SessionErased
from swarmlog.events.log import ANYWHERE, Append, Gone, Log, session_stream
from swarmlog.events.plain import nests_deeper
from swarmlog.events.types import Change, Event, StateChanged
from swarmlog.projections.scope_state import ScopeState, fold_scope_state

if TYPE_CHECKING:
    from swarmlog.vector_search.index import Index

Kind = Literal["state", "storage"]
Command = Callable[[ScopeState], Sequence[Event]]


class Bounds(NamedTuple):
    size: int
    nesting: int

    def check(self, value: object, subject: str) -> None:
        if nests_deeper(value, self.nesting):
            raise InvalidRequest(f"{subject} nests more than {self.nesting} deep (max_nesting).")
        if len(pack(value)) > self.size:
            raise InvalidRequest(f"{subject} is over {self.size:,} bytes (max_result_bytes).")


class StateRef(NamedTuple):
    """One state or storage, resolved to the session, client or swarm whose value is meant."""

    kind: Kind
    name: str
    scope: Scope
    scope_id: str
    """The session's id, or else the stream's name. It selects the session host."""
    client: str | None
    is_stored: bool
    bounds: Bounds
    requesters: frozenset[tuple[str, int]] = frozenset()
    """The stream and incarnation of each session that asks. A change fails if one is erased."""
    in_fork: bool = False
    original: "StateRef | None" = None
    """The client's or the swarm's value, of which this is a fork's own copy."""

    @property
    def stream(self) -> str:
        return session_stream(self.scope_id) if self.scope == "session" else self.scope_id

    def erased(self) -> SessionErased:
        return SessionErased(
            f"The session or its client was erased while the {self.kind} '{self.name}' was in use."
        )


class StateBackend(Protocol):
    async def read(self) -> ScopeState: ...

    async def write(self, command: Command, blobs: Sequence[Blob] = ()) -> Sequence[Event]:
        """Run the command on the latest values, and store and return its events."""


class StreamBackend:
    def __init__(self, stream: Aggregate[ScopeState], ref: StateRef) -> None:
        self._stream, self._ref = stream, ref

    async def read(self) -> ScopeState:
        return await self._stream.refresh()

    async def write(self, command: Command, blobs: Sequence[Blob] = ()) -> Sequence[Event]:
        checks = [
            Append(name, ANYWHERE, incarnation=incarnation)
            for name, incarnation in self._ref.requesters
        ]
        try:
            return await self._stream.append(command, blobs, *checks)
        except Gone:
            raise self._ref.erased() from None


class MemoryBackend:
    """Changes that are not stored, on top of whatever was."""

    def __init__(self, below: StateBackend, cache: "ScopeCache") -> None:
        self._below, self._cache = below, cache

    async def read(self) -> ScopeState:
        stored, held = await self._below.read(), self._cache.unstored
        return ScopeState(stored.states | held.states, stored.storages | held.storages)

    async def write(self, command: Command, blobs: Sequence[Blob] = ()) -> Sequence[Event]:
        current = await self.read()
        after, held = fold_scope_state(current, events := command(current)), self._cache.unstored
        for event in events:
            if isinstance(event, StateChanged):
                held.states[event.name] = after.states[event.name]
            elif isinstance(event, Change):
                held.storages[event.name] = after.storages[event.name]
        return events


class ScopeCache:
    """What a session host holds in memory for one session, client or shared stream."""

    def __init__(self, log: Log, ref: StateRef) -> None:
        self.scope, self.scope_id, self.client = ref.scope, ref.scope_id, ref.client
        client = ref.client if ref.scope == "client" else None
        self.stream: Aggregate[ScopeState] | None = None
        if ref.scope != "session":
            self.stream = Aggregate(
                log, ref.scope_id, ScopeState(), fold_scope_state, ScopeState, client
            )
        self.unstored = ScopeState({}, {})
        self.indexes: dict[str, Index] = {}
        self.writing = asyncio.Lock()
        """This is held through a change and its adapter's call, so the adapter hears in order."""
        self.used = ambient.monotonic()
