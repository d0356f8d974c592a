"""What callers can ask of the sessions of one process. Each call is safe to repeat."""

from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import suppress
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from swarmlog.actors.requests import Address, Answer, Private, SendRequest
from swarmlog.actors.session import commands, forks, streaming
from swarmlog.actors.session.cache import Capacity, SessionCache
from swarmlog.actors.session.commands import check_address
from swarmlog.actors.session.driver import Driver
from swarmlog.actors.session.intake import made_ready, opening
from swarmlog.actors.session.state_backend import SessionBackend
from swarmlog.actors.session.streaming import Accepted, Cursor, Update
from swarmlog.actors.state.backends import StateBackend, StateRef
from swarmlog.actors.state.service import Identity, StateService
from swarmlog.actors.turn.core.setups import Setups
from swarmlog.actors.turn.journal import Changes, Command, StaleCopy, erased
from swarmlog.actors.turn.step_context import HostContext, Runners
from swarmlog.definitions.configuration import Configuration
from swarmlog.definitions.swarm import Swarm
from swarmlog.events import types as ev
from swarmlog.events.codec import unpack
from swarmlog.events.errors import (
    ConfigurationError,
    InvalidRequest,
    Overloaded,
    SessionBusy,
    SessionErased,
)
from swarmlog.events.log import ANYWHERE, Append, DuplicateKey, Log, session_stream
from swarmlog.projections.loading import in_full, load_state
from swarmlog.projections.reply import Reply
from swarmlog.projections.state import SessionState

P = ParamSpec("P")
T = TypeVar("T")


def _afresh(method: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """A call that meets the copy of an erased session is for whatever has that id now."""

    @wraps(method)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        while True:
            try:
                return await method(*args, **kwargs)
            except StaleCopy:
                continue

    return call


class SessionHost:
    def __init__(
        self, swarm: Swarm, log: Log, owner: str, runners: Runners, capacity: Capacity
    ) -> None:
        self.id = owner
        self.state_service = StateService(swarm, log, self)
        self._host = HostContext(owner, log, Setups(swarm), runners, self)
        self._capacity = capacity
        self._cache = SessionCache(self._host, capacity)

    @property
    def setups(self) -> Setups:
        return self._host.setups

    async def start(self) -> None:
        self._lock = await self._host.log.hold(self.id)
        await self._cache.start()

    async def close(self, drain: float) -> None:
        await self._cache.close(drain)
        self._lock.release()
        await self.state_service.close()

    async def configure(self, configuration: Configuration) -> None:
        self._host.setups = Setups(self.setups.swarm.with_configuration(configuration))
        self.state_service.configure(self.setups.swarm)

    @_afresh
    async def send(self, address: Address, message: SendRequest) -> Reply:
        await self._check_room(address, message)
        with self._cache.using(address.session) as driver:
            accepted = await self._cache.shielded(driver, self._accept(driver, address, message))
            return await streaming.wait_for_reply(driver, accepted)

    @_afresh
    async def accept(self, address: Address, message: SendRequest, followed: bool) -> Accepted:
        await self._check_room(address, message)
        with self._cache.using(address.session) as driver:
            driver.ctx.live.followed |= followed
            return await self._cache.shielded(driver, self._accept(driver, address, message))

    async def current_turn(self, address: Address) -> int:
        """Read from the log, since waking the session could resume a turn that is to be stopped."""
        return (await load_state(self._host.log, session_stream(address.session))).turn.number

    @_afresh
    async def wait(self, address: Address, private: Private | None) -> Reply:
        with self._cache.using(address.session) as driver:
            state = await self._command(driver, address, lambda _: [], private)
            return await streaming.wait_for_reply(driver, Accepted(state.last_accepted, 0))

    @_afresh
    async def cancel(self, address: Address, turn: int) -> Reply:
        with self._cache.using(address.session) as driver:
            await self._command(driver, address, partial(commands.cancel, turn))
            return await streaming.wait_for_reply(driver, Accepted(turn, 0))

    @_afresh
    async def retry(self, address: Address, private: Private | None) -> Reply:
        with self._cache.using(address.session) as driver:
            command = partial(commands.retry, driver.ctx)
            state = await self._command(driver, address, command, private)
            return await streaming.wait_for_reply(driver, Accepted(state.last_accepted, 0))

    @_afresh
    async def answer(self, address: Address, given: Answer, private: Private | None) -> Reply:
        with self._cache.using(address.session) as driver:
            command = partial(commands.answer, driver.ctx, given)
            state = await self._command(driver, address, command, private)
            turn = state.turn.number
            if not state.turn.call(given.call_id):
                key = ev.answer_key(given.call_id)
                if (answered := await self._host.log.find(driver.journal.stream, key)) is None:
                    raise InvalidRequest(
                        f"Session '{address.session}' has no call '{given.call_id}' that waits."
                    )
                turn = answered.turn
            return await streaming.wait_for_reply(driver, Accepted(turn, 0))

    @_afresh
    async def poll(self, address: Address, cursor: Cursor, only: Accepted | None) -> Update:
        with self._cache.using(address.session) as driver:
            if not driver.journal.awake or driver.state.owner != self.id:
                try:
                    await self._cache.shielded(driver, driver.refresh())
                except StaleCopy:
                    if only or cursor.seq:  # Its place is in the session that has gone.
                        raise SessionErased(erased(address.session)) from None
                    raise
            check_address(address, self.setups.swarm.name, driver.state)
            incarnation = driver.journal.incarnation
            if (only and not driver.state.seq) or cursor.incarnation not in (None, incarnation):
                raise SessionErased(erased(address.session))
            if cursor.seq > (last := driver.state.seq):
                raise InvalidRequest(f"There is no event {cursor.seq}: the session has {last}.")
            update = await streaming.poll(driver, cursor._replace(incarnation=None), only)
            return update._replace(
                cursor=update.cursor._replace(incarnation=driver.journal.incarnation)
            )

    async def read(self, address: Address, after: int, whole: bool) -> list[ev.Event]:
        """A page of events, straight from the log. It wakes and resumes nothing."""
        log = self._host.log
        await self._check_recorded(address)
        events = await log.read(session_stream(address.session), after)
        return [await in_full(log, event) for event in events] if whole else events

    async def fork(self, address: Address, new: str, at: int | None, incarnation: int) -> None:
        await self._check_recorded(address)
        await forks.fork(self._host.log, address.session, new, at, incarnation)

    async def file(self, digest: str) -> bytes:
        return bytes(unpack(await self._host.log.blob(digest)))

    @_afresh
    async def resume(self, session: str) -> None:
        """Take the session over if its owner has died, or act on a deadline that has passed."""
        with self._cache.using(session) as driver:
            await self._cache.shielded(driver, driver.refresh())

    async def awake(self) -> list[str]:
        """The sessions, and the streams of state, that live here."""
        return [*self._cache, *self.state_service.scope_ids()]

    @_afresh
    async def look(self, address: Address) -> SessionState:
        with self._cache.using(address.session, while_closing=True) as driver:
            if not driver.journal.awake or driver.state.owner != self.id:
                await self._cache.shielded(driver, driver.refresh())
            check_address(address, self.setups.swarm.name, driver.state)
            return driver.state

    @_afresh
    async def run_command(
        self, address: Address, command: Command, key: str = "", incarnations: Collection[int] = ()
    ) -> SessionState:
        """Carry out a command, on a session that may be new, and give the state after it.

        Args:
            origins: Those that the session had when the command was thought of.
        """

        def checked(state: SessionState) -> Changes:
            if any(each != driver.journal.incarnation for each in incarnations):
                raise SessionErased(erased(address.session))
            check_address(address, self.setups.swarm.name, state)
            if changes := command(state):
                commands.check_writer(address, state)
            return [ev.CommandAccepted(key=key), *changes] if key and changes else changes

        with self._cache.using(address.session, while_closing=not key) as driver:
            first = partial(self._opening, driver, address)
            with suppress(DuplicateKey):
                await self._cache.shielded(driver, driver.record(checked, True, first))
            await driver.dispatcher.catch_up()
            return driver.state

    def backend(self, ref: StateRef) -> StateBackend:
        return SessionBackend(self, ref)

    @_afresh
    async def identify(
        self, session: str, client: str | None, incarnation: int | None, writing: bool = False
    ) -> Identity:
        """A session that lacks the given origin has been erased."""
        await self.notice_erasures()
        with self._cache.using(session, while_closing=True) as driver:
            state = await self.look(Address(session, client if incarnation is None else None))
            if incarnation not in (None, driver.journal.incarnation):
                raise SessionErased(erased(session))
            if self._cache.driver(session) is not driver:
                raise StaleCopy(erased(session))
            if writing:
                commands.check_writer(Address(session, client), state)
            client = state.client or client or session
            return Identity(client, driver.journal.incarnation, state.parent, state.in_fork)

    async def notice_erasures(self) -> None:
        await self._cache.notice_erasures()

    async def _check_recorded(self, address: Address) -> None:
        for first in await self._host.log.read(session_stream(address.session), 0, 1):
            assert isinstance(first, ev.SessionCreated)
            check_address(address, self.setups.swarm.name, first)

    async def _opening(self, driver: Driver, address: Address) -> Changes:
        """A child begins only while its parent is there to be erased with."""
        changes = await opening(driver.ctx, address)
        if address.parent is None:
            return changes
        if (parent := self._cache.driver(address.parent)) is None:
            raise SessionErased(erased(address.parent))
        changes += [ev.ForkInherited()] if parent.state.in_fork else []
        return [
            *changes,
            Append(parent.journal.stream, ANYWHERE, incarnation=parent.journal.incarnation),
        ]

    async def _accept(self, driver: Driver, address: Address, message: SendRequest) -> Accepted:
        arriving = driver.ctx.arriving
        if not (message.uploads or message.errand or arriving.locked()):
            return await self._store(driver, address, message)
        async with arriving:  # A later message must not overtake one whose files are being read.
            message = await made_ready(driver.ctx, await self.look(address), message)
            return await self._store(driver, address, message)

    async def _store(self, driver: Driver, address: Address, message: SendRequest) -> Accepted:
        accepted = Accepted(0, 0)

        def command(state: SessionState) -> Changes:
            nonlocal accepted
            check_address(address, self.setups.swarm.name, state)
            accepted = Accepted(state.last_accepted + 1, driver.state.seq)
            return commands.send(driver.ctx, address, message, state)

        try:
            # A refusal must rest on fresh state. An acceptance is checked by its commit.
            first = partial(self._opening, driver, address)
            await driver.record(command, not driver.state.is_idle, first)
            return accepted
        except (InvalidRequest, ConfigurationError):
            await driver.journal.confirm()
            raise
        except (DuplicateKey, SessionBusy, Overloaded):
            sent = await self._host.log.find(driver.journal.stream, ev.send_key(message.key))
            if sent is None:
                raise
        await driver.refresh()
        return Accepted(sent.turn, sent.seq - 1)

    async def _command(
        self, driver: Driver, address: Address, command: Command, private: Private | None = None
    ) -> SessionState:
        """Carry out a command on a session that exists, and give the state that it met."""
        met = driver.state

        def checked(state: SessionState) -> Changes:
            nonlocal met
            if not state.seq:
                raise InvalidRequest(f"There is no session '{address.session}'.")
            check_address(address, self.setups.swarm.name, met := state)
            if private is None:
                return command(state)
            driver.blocked.clear()
            return [*commands.supply(driver.ctx, private, state), command]

        await self._cache.shielded(driver, driver.record(checked, refresh=True))
        return met

    async def _check_room(self, address: Address, message: SendRequest) -> None:
        limit = self._capacity.max_busy
        if self._cache.has_room_for(address.session):
            return
        if not await self._host.log.find(session_stream(address.session), ev.send_key(message.key)):
            raise Overloaded(f"{limit:,} sessions are busy in this actor (max_busy). Try later.")
