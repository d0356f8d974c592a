"""One session's stream, with the state that it folds to."""

import logging
from collections.abc import Callable
from contextlib import suppress

from swarmlog.actors.turn.core.changes import UnitOfWork
from swarmlog.events.errors import Outage, SessionErased, StoreError
from swarmlog.events.log import (
    Append,
    Gone,
    Log,
    Rewound,
    new_incarnation,
    read_pages,
    session_stream,
)
from swarmlog.events.tenant_log import log_for
from swarmlog.projections.loading import load_state
from swarmlog.projections.session import fold
from swarmlog.projections.snapshot import SNAPSHOT_EVERY, Unsaved, to_snapshot
from swarmlog.projections.state import Horizon, SessionState

logger = logging.getLogger("swarmlog")


class StaleCopy(SessionErased):
    """The session in memory had been erased. Nothing was stored, so a call can start afresh."""


def erased(session: str) -> str:
    return f"Session '{session}' has been erased."


class Journal:
    """`state` holds only what is on disk. It may lag behind what other processes have written."""

    def __init__(self, log: Log, session: str, horizon: Horizon) -> None:
        self.log, self._session = log_for(log, session), session
        self.stream = session_stream(session)
        self.state, self._horizon = SessionState(*horizon), horizon
        self.awake = False
        self.in_doubt: UnitOfWork | None = None
        """A commit that has failed, yet may be stored. `catch_up` must come before another."""
        self._was_unanswered = False
        self.incarnation: int | None = None
        """The incarnation that `state` was folded from. A journal never serves a second one."""
        self.on_erased: Callable[[], None] = lambda: None
        self.on_rewound: Callable[[Outage], None] = lambda error: None
        """Called when `state` has been reloaded from a store that has lost some of its events."""
        self._is_erased = False
        self._snapshot_after = 0
        self._unsaved = Unsaved()

    async def catch_up(self) -> UnitOfWork | None:
        """Gives the commit that was in doubt, if it turns out to be stored."""
        self.check()
        if (doubted := self.in_doubt) and self._was_unanswered:
            await self.log.append()  # The server may still be working on it.
        try:
            if self.incarnation is None:
                await self._wake()
            else:
                await self._read_on()
        except Gone:
            self.lose()
        is_stored = doubted and await self._holds(doubted)
        self.check()
        self.in_doubt = None
        return doubted if is_stored else None

    async def confirm(self) -> None:
        """Raise `StaleCopy` if the session has been erased. It folds nothing."""
        held, stored = self.incarnation, await self.log.incarnations([self.stream])
        if held not in (None, stored.get(self.stream)):
            self.lose()
        self.check()

    async def widened(self, horizon: Horizon) -> SessionState:
        """The state with more of its past, for a caller who keeps more than usual."""
        held = self.state.horizon, self.state.token_horizon
        horizon = Horizon(*map(max, horizon, held))
        try:
            state = await load_state(self.log, self.stream, horizon, self.incarnation)
        except Gone:
            self.lose()
        self.check()
        if state.seq == self.state.seq:
            self.state = state
        return state

    async def commit(self, unit: UnitOfWork) -> None:
        """Raises `Conflict` if another process has written since the unit's base."""
        self.check()
        state, expected = unit.state, unit.base.seq
        due = state.seq // SNAPSHOT_EVERY > expected // SNAPSHOT_EVERY
        self._unsaved.add(unit.events)
        snapshot = None
        if unit.events and (self._unsaved.is_much or (due and state.seq > self._snapshot_after)):
            snapshot = self._unsaved.saved(made := to_snapshot(state))
            # A large state is saved seldom, so that a turn's share of it stays flat.
            self._snapshot_after = state.seq + len(made.data) // 10_000
        incarnation = new_incarnation() if self.incarnation is None else self.incarnation
        own = self.stream, expected, unit.events, unit.blobs, state.summary(), snapshot
        try:
            await self.log.append(
                Append(*own, None, incarnation, unit.base.last_commit), *unit.others
            )
        except Gone as gone:
            if gone.args == (self.stream,):
                self.lose()
                self.check()
            raise SessionErased(erased(self._session)) from None  # It would have been a child.
        except StoreError as error:
            self.in_doubt, self._was_unanswered = unit, isinstance(error, Outage)
            raise
        if self._is_erased:  # It was stored and then erased, so it must not be asked for again.
            raise SessionErased(erased(self._session))
        self.state = state
        if unit.events:
            self.incarnation = incarnation

    def lose(self) -> None:
        """Note that the stream has been erased, and drop its state."""
        if not self._is_erased:
            self._is_erased = True
            self.on_erased()
            self.state = SessionState(*self._horizon)

    def check(self) -> None:
        """Raise `StaleCopy` if the session is known to have been erased."""
        if self._is_erased:
            raise StaleCopy(erased(self._session))

    async def _holds(self, unit: UnitOfWork) -> bool:
        """A commit is stored whole or not at all, and its id tells it from a rival's."""
        if not unit.events or self.state.seq < unit.state.seq:
            return False
        stored = await self.log.read(self.stream, unit.base.seq, 1)
        return any(each.commit == unit.events[0].commit for each in stored)

    async def _read_on(self) -> None:
        seq, last_commit = self.state.seq, self.state.last_commit
        try:
            async for page in read_pages(self.log, self.stream, seq, self.incarnation, last_commit):
                self.check()
                self.state = fold(self.state, page)
                self._unsaved.add(page)
        except Rewound:
            state = await load_state(self.log, self.stream, self._horizon, self.incarnation)
            self.check()
            self.state, self._snapshot_after = state, 0
            loss = (
                f"The store {self.log.title} has lost the latest events of session "
                f"{self._session!r}, as after a failover to a standby that was behind."
            )
            logger.warning("%s The session has been reloaded.", loss)
            self.on_rewound(Outage(f"{loss} Send the message again with the same key."))

    async def _wake(self) -> None:
        while (
            incarnation := (await self.log.incarnations([self.stream])).get(self.stream)
        ) is not None:
            with suppress(Gone):
                self.state = await load_state(
                    self.log, self.stream, self._horizon, incarnation, self._unsaved
                )
                break
        self.incarnation, self.awake = incarnation, True
