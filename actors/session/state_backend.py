"""A session's own state and storage, which stand in its stream."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Protocol

from swarmlog.actors.requests import Address
from swarmlog.actors.state import backends
from swarmlog.actors.turn.core.changes import Changes
from swarmlog.events.codec import Blob
from swarmlog.events.errors import RuntimeClosed
from swarmlog.events.types import Event
from swarmlog.projections.scope_state import ScopeState
from swarmlog.projections.state import SessionState


class _SessionWriter(Protocol):
    id: str

    async def resume(self, session: str) -> None: ...

    async def look(self, address: Address) -> SessionState: ...

    async def write_state(
        self,
        address: Address,
        changes_for: Callable[[SessionState], Changes],
        incarnations: Collection[int],
    ) -> None: ...


class SessionBackend:
    def __init__(self, host: _SessionWriter, ref: backends.StateRef) -> None:
        self._host, self._address = host, Address(ref.scope_id, ref.client)
        self._incarnations = [incarnation for _, incarnation in ref.requesters]

    async def read(self) -> ScopeState:
        state = await self._host.look(self._address)
        if state.owner == self._host.id:  # It trusts its own copy, but others may change state.
            with suppress(RuntimeClosed):  # Tools that are being drained still read.
                await self._host.resume(self._address.session)
                state = await self._host.look(self._address)
        return state.scope_state

    async def write(self, command: backends.Command, blobs: Sequence[Blob] = ()) -> Sequence[Event]:
        events: Sequence[Event] = ()

        def changes(state: SessionState) -> Changes:
            nonlocal events
            events = command(state.scope_state)
            return [*blobs, *events]

        await self._host.write_state(self._address, changes, self._incarnations)
        return events
