"""What callers can ask of the sessions of one process. Each call is safe to repeat."""

from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import suppress
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from swarmlog.actors.requests import Address, Answer, Incoming, Private
from swarmlog.actors.session import forks, streaming
from swarmlog.actors.session.cache import Capacity, Residents
from swarmlog.actors.session.driver import Driver
from swarmlog.actors.session.intake import made_ready
from swarmlog.actors.session.opening import opening
from swarmlog.actors.session.state_backend import SessionShelf
from swarmlog.actors.session.streaming import Accepted, Cursor, Update
from swarmlog.actors.state.backends import Place, Shelf
from swarmlog.actors.state.service import Identity, Keeper
from swarmlog.actors.turn import commands
from swarmlog.actors.turn.commands import check_address
from swarmlog.actors.turn.journal import Command, Facts, StaleCopy, erased
from swarmlog.actors.turn.setups import Setups
from swarmlog.actors.turn.step_context import Home, Runners
from swarmlog.definitions.changes import Configuration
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
from swarmlog.projections.replay import in_full
from swarmlog.projections.reply import Reply
from swarmlog.projections.snapshot import load_state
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
        self.keeper = Keeper(swarm, log, self)
        self._home = Home(owner, log, Setups(swarm), runners, self)
        self._capacity = capacity
        self._residents = Residents(self._home, capacity)

    @property
    def setups(self) -> Setups:
        return self._home.setups

    async def start(self) -> None:
        self._lock = await self._home.log.hold(self.id)
        await self._residents.start()

    async def close(self, drain: float) -> None:
        await self._residents.close(drain)
        self._lock.release()
        await self.keeper.close()

    async def configure(self, configuration: Configuration) -> None:
        self._home.setups = Setups(self.setups.swarm.with_configuration(configuration))
        self.keeper.configure(self.setups.swarm)

    @_afresh
    async def send(self, address: Address, message: Incoming) -> Reply:
        await self._check_room(address, message)
        with self._residents.using(address.session) as driver:
            accepted = await self._residents.unbroken(
                driver, self._accept(driver, address, message)
            )
            return await streaming.wait_for_reply(driver, accepted)

    @_afresh
    async def accept(self, address: Address, message: Incoming, followed: bool) -> Accepted:
        await self._check_room(address, message)
        with self._residents.using(address.session) as driver:
            driver.scene.live.followed |= followed
            return await self._residents.unbroken(driver, self._accept(driver, address, message))

    async def current_turn(self, address: Address) -> int:
        """Read from the log, since waking the session could resume a turn that is to be stopped."""
        return (await load_state(self._home.log, session_stream(address.session))).turn.number

    @_afresh
    async def wait(self, address: Address, private: Private | None) -> Reply:
        with self._residents.using(address.session) as driver:
            state = await self._command(driver, address, lambda _: [], private)
            return await streaming.wait_for_reply(driver, Accepted(state.last_accepted, 0))

    @_afresh
    async def cancel(self, address: Address, turn: int) -> Reply:
        with self._residents.using(address.session) as driver:
            await self._command(driver, address, partial(commands.cancel, turn))
            return await streaming.wait_for_reply(driver, Accepted(turn, 0))

    @_afresh
    async def retry(self, address: Address, private: Private | None) -> Reply:
        with self._residents.using(address.session) as driver:
            command = partial(commands.retry, driver.scene)
            state = await self._command(driver, address, command, private)
            return await streaming.wait_for_reply(driver, Accepted(state.last_accepted, 0))

    @_afresh
    async def answer(self, address: Address, given: Answer, private: Private | None) -> Reply:
        with self._residents.using(address.session) as driver:
            command = partial(commands.answer, driver.scene, given)
            state = await self._command(driver, address, command, private)
            turn = state.turn.number
            if not state.turn.call(given.call_id):
                key = ev.answer_key(given.call_id)
                if (answered := await self._home.log.find(driver.journal.stream, key)) is None:
                    raise InvalidRequest(
                        f"Session '{address.session}' has no call '{given.call_id}' that waits."
                    )
                turn = answered.turn
            return await streaming.wait_for_reply(driver, Accepted(turn, 0))

    @_afresh
    async def poll(self, address: Address, cursor: Cursor, only: Accepted | None) -> Update:
        with self._residents.using(address.session) as driver:
            if not driver.journal.awake or driver.state.owner != self.id:
                try:
                    await self._residents.unbroken(driver, driver.refresh())
                except StaleCopy:
                    if only or cursor.seq:  # Its place is in the session that has gone.
                        raise SessionErased(erased(address.session)) from None
                    raise
            check_address(address, self.setups.swarm.name, driver.state)
            origin = driver.journal.origin
            if (only and not driver.state.seq) or cursor.origin not in (None, origin):
                raise SessionErased(erased(address.session))
            if cursor.seq > (last := driver.state.seq):
                raise InvalidRequest(f"There is no event {cursor.seq}: the session has {last}.")
            update = await streaming.poll(driver, cursor._replace(origin=None), only)
            return update._replace(cursor=update.cursor._replace(origin=driver.journal.origin))

    async def read(self, address: Address, after: int, whole: bool) -> list[ev.Event]:
        """A page of events, straight from the log. It wakes and resumes nothing."""
        log = self._home.log
        await self._check_recorded(address)
        events = await log.read(session_stream(address.session), after)
        return [await in_full(log, event) for event in events] if whole else events

    async def fork(self, address: Address, new: str, at: int | None, origin: int) -> None:
        await self._check_recorded(address)
        await forks.fork(self._home.log, address.session, new, at, origin)

    async def file(self, digest: str) -> bytes:
        return bytes(unpack(await self._home.log.blob(digest)))

    @_afresh
    async def resume(self, session: str) -> None:
        """Take the session over if its owner has died, or act on a deadline that has passed."""
        with self._residents.using(session) as driver:
            await self._residents.unbroken(driver, driver.refresh())

    async def awake(self) -> list[str]:
        """The sessions, and the streams of state, that have their home here."""
        return [*self._residents, *self.keeper.homes()]

    @_afresh
    async def look(self, address: Address) -> SessionState:
        with self._residents.using(address.session, while_closing=True) as driver:
            if not driver.journal.awake or driver.state.owner != self.id:
                await self._residents.unbroken(driver, driver.refresh())
            check_address(address, self.setups.swarm.name, driver.state)
            return driver.state

    @_afresh
    async def steer(
        self, address: Address, command: Command, key: str = "", origins: Collection[int] = ()
    ) -> SessionState:
        """Carry out a command, on a session that may be new, and give the state after it.

        Args:
            origins: Those that the session had when the command was thought of.
        """

        def checked(state: SessionState) -> Facts:
            if any(each != driver.journal.origin for each in origins):
                raise SessionErased(erased(address.session))
            check_address(address, self.setups.swarm.name, state)
            if facts := command(state):
                commands.check_writer(address, state)
            return [ev.Steered(key=key), *facts] if key and facts else facts

        with self._residents.using(address.session, while_closing=not key) as driver:
            first = partial(self._opening, driver, address)
            with suppress(DuplicateKey):
                await self._residents.unbroken(driver, driver.record(checked, True, first))
            await driver.notices.catch_up()
            return driver.state

    def shelf(self, place: Place) -> Shelf:
        return SessionShelf(self, place)

    @_afresh
    async def identify(
        self, session: str, client: str | None, origin: int | None, writing: bool = False
    ) -> Identity:
        """A session that lacks the given origin has been erased."""
        await self.notice_erasures()
        with self._residents.using(session, while_closing=True) as driver:
            state = await self.look(Address(session, client if origin is None else None))
            if origin not in (None, driver.journal.origin):
                raise SessionErased(erased(session))
            if self._residents.driver(session) is not driver:
                raise StaleCopy(erased(session))
            if writing:
                commands.check_writer(Address(session, client), state)
            client = state.client or client or session
            return Identity(client, driver.journal.origin, state.parent, state.in_fork)

    async def notice_erasures(self) -> None:
        await self._residents.notice_erasures()

    async def _check_recorded(self, address: Address) -> None:
        for first in await self._home.log.read(session_stream(address.session), 0, 1):
            assert isinstance(first, ev.SessionCreated)
            check_address(address, self.setups.swarm.name, first)

    async def _opening(self, driver: Driver, address: Address) -> Facts:
        """A child begins only while its parent is there to be erased with."""
        facts = await opening(driver.scene, address)
        if address.parent is None:
            return facts
        if (parent := self._residents.driver(address.parent)) is None:
            raise SessionErased(erased(address.parent))
        facts += [ev.ForkInherited()] if parent.state.in_fork else []
        return [*facts, Append(parent.journal.stream, ANYWHERE, origin=parent.journal.origin)]

    async def _accept(self, driver: Driver, address: Address, message: Incoming) -> Accepted:
        arriving = driver.scene.arriving
        if not (message.uploads or message.errand or arriving.locked()):
            return await self._store(driver, address, message)
        async with arriving:  # A later message must not overtake one whose files are being read.
            message = await made_ready(driver.scene, await self.look(address), message)
            return await self._store(driver, address, message)

    async def _store(self, driver: Driver, address: Address, message: Incoming) -> Accepted:
        accepted = Accepted(0, 0)

        def command(state: SessionState) -> Facts:
            nonlocal accepted
            check_address(address, self.setups.swarm.name, state)
            accepted = Accepted(state.last_accepted + 1, driver.state.seq)
            return commands.send(driver.scene, address, message, state)

        try:
            # A refusal must rest on fresh state. An acceptance is checked by its commit.
            first = partial(self._opening, driver, address)
            await driver.record(command, not driver.state.is_idle, first)
            return accepted
        except (InvalidRequest, ConfigurationError):
            await driver.journal.confirm()
            raise
        except (DuplicateKey, SessionBusy, Overloaded):
            sent = await self._home.log.find(driver.journal.stream, ev.send_key(message.key))
            if sent is None:
                raise
        await driver.refresh()
        return Accepted(sent.turn, sent.seq - 1)

    async def _command(
        self, driver: Driver, address: Address, command: Command, private: Private | None = None
    ) -> SessionState:
        """Carry out a command on a session that exists, and give the state that it met."""
        met = driver.state

        def checked(state: SessionState) -> Facts:
            nonlocal met
            if not state.seq:
                raise InvalidRequest(f"There is no session '{address.session}'.")
            check_address(address, self.setups.swarm.name, met := state)
            if private is None:
                return command(state)
            driver.blocked.clear()
            return [*commands.supply(driver.scene, private, state), command]

        await self._residents.unbroken(driver, driver.record(checked, refresh=True))
        return met

    async def _check_room(self, address: Address, message: Incoming) -> None:
        limit = self._capacity.max_busy
        if self._residents.has_room_for(address.session):
            return
        if not await self._home.log.find(session_stream(address.session), ev.send_key(message.key)):
            raise Overloaded(f"{limit:,} sessions are busy in this actor (max_busy). Try later.")
