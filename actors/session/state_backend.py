"""A session's own state and storage, which stand in its stream."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Protocol

from swarmlog.actors.requests import Address
from swarmlog.actors.state import backends
from swarmlog.actors.turn.journal import Command, Facts
from swarmlog.events.codec import Blob
from swarmlog.events.errors import RuntimeClosed
from swarmlog.events.types import Event
from swarmlog.projections.scope_state import Kept
from swarmlog.projections.state import SessionState


class Host(Protocol):
    id: str

    async def resume(self, session: str) -> None: ...

    async def look(self, address: Address) -> SessionState: ...

    async def steer(
        self, address: Address, command: Command, *, origins: Collection[int]
    ) -> SessionState: ...


class SessionShelf:
    def __init__(self, host: Host, place: backends.Place) -> None:
        self._host, self._address = host, Address(place.home, place.client)
        self._origins = [origin for _, origin in place.through]

    async def read(self) -> Kept:
        state = await self._host.look(self._address)
        if state.owner == self._host.id:  # It trusts its own copy, but others may change state.
            with suppress(RuntimeClosed):  # Tools that are being drained still read.
                await self._host.resume(self._address.session)
                state = await self._host.look(self._address)
        return state.kept

    async def write(self, command: backends.Command, blobs: Sequence[Blob] = ()) -> Sequence[Event]:
        events: Sequence[Event] = ()

        def facts(state: SessionState) -> Facts:
            nonlocal events
            events = command(state.kept)
            return [*blobs, *events]

        await self._host.steer(self._address, facts, origins=self._origins)
        return events
