"""What callers can ask of the sessions of one process. Each call is safe to repeat."""

from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import nullcontext, suppress
from functools import partial, wraps
from typing import Any, Literal, NamedTuple, ParamSpec, TypeVar

from swarmlog.actors.feed.consumer import Deliver
from swarmlog.actors.feed.hook_consumers import HookConsumers
from swarmlog.actors.requests import (
    Address,
    Answer,
    NewSignal,
    Private,
    Rating,
    SendRequest,
    Transcript,
)
from swarmlog.actors.session import forks, streaming, told_hooks
from swarmlog.actors.session.answering import (
    outermost_call,
    reply_to_answer,
    reply_to_cancel,
    reply_to_signal,
)
from swarmlog.actors.session.cache import Capacity, SessionCache
from swarmlog.actors.session.caller_history import import_earlier
from swarmlog.actors.session.driver import Driver
from swarmlog.actors.session.front_end import checked_answer
from swarmlog.actors.session.importing import import_transcript
from swarmlog.actors.session.intake import made_ready, opening
from swarmlog.actors.session.redaction import Redactor
from swarmlog.actors.session.streaming import Accepted, Cursor, Update
from swarmlog.actors.state.backends import StateRef, StateWrite
from swarmlog.actors.state.service import Identity, StateService
from swarmlog.actors.suspects import Suspects
from swarmlog.actors.turn import bans
from swarmlog.actors.turn.calls.children import ChildSessions
from swarmlog.actors.turn.core import commands, navigation
from swarmlog.actors.turn.core.changes import Changes
from swarmlog.actors.turn.core.commands import (
    AddMessage,
    Cancel,
    CancelCall,
    Navigate,
    Retry,
    Say,
    Send,
    SessionChange,
    SessionCommand,
    Store,
    ToExisting,
    check_address,
)
from swarmlog.actors.turn.core.setups import Setups
from swarmlog.actors.turn.executor import LiveExecutor
from swarmlog.actors.turn.journal import StaleCopy, erased
from swarmlog.actors.turn.policies import check_said
from swarmlog.actors.turn.step_context import Executor, HostContext, Runners
from swarmlog.definitions.configuration import Configuration
from swarmlog.definitions.swarm import Swarm
from swarmlog.events import ambient
from swarmlog.events import types as ev
from swarmlog.events.codec import unpack
from swarmlog.events.errors import (
    ConfigurationError,
    InvalidRequest,
    Overloaded,
    RuntimeClosed,
    SessionBusy,
    SessionErased,
    suggestion,
)
from swarmlog.events.log import (
    ANYWHERE,
    Append,
    DuplicateKey,
    Log,
    Page,
    session_of,
    session_stream,
)
from swarmlog.events.tenants import beside
from swarmlog.projections.loading import in_full, load_state
from swarmlog.projections.reply import Reply
from swarmlog.projections.scope_state import ScopeState
from swarmlog.projections.state import SessionState
from swarmlog.read_models.values import projection_named, value_of

P = ParamSpec("P")
T = TypeVar("T")


def _afresh(method: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Repeat a call that met an erased session in memory, so that it reaches the current one."""

    @wraps(method)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        while True:
            try:
                return await method(*args, **kwargs)
            except StaleCopy:
                continue

    return call


async def _until_arrived(driver: Driver) -> None:
    """Wait until the messages that are being made ready have been stored or refused."""
    async with driver.ctx.arriving:
        pass


class Position(NamedTuple):
    agent: str
    stack: list[str]


class SessionHost:
    def __init__(
        self,
        swarm: Swarm,
        log: Log,
        owner: str,
        runners: Runners,
        capacity: Capacity,
        executor: Callable[[ChildSessions], Executor] = LiveExecutor,
    ) -> None:
        """`executor` is called once for each session that wakes, and performs its effects."""
        self.id = owner
        self._consumers = HookConsumers(
            log, swarm.name, owner, self._reader, suspects := Suspects()
        )
        self.state_service = StateService(swarm, log, self, self._consumers)
        self._context = HostContext(
            owner, log, Setups(swarm), runners, consumers=self._consumers, suspects=suspects
        )
        self._capacity = capacity
        self._cache = SessionCache(
            self._context, capacity, self.state_service, partial(executor, self)
        )

    @property
    def setups(self) -> Setups:
        return self._context.setups

    @property
    def log(self) -> Log:
        return self._context.log

    @property
    def suspects(self) -> Suspects:
        return self._context.suspects

    async def start(self) -> None:
        self._lock = await self._context.log.hold(self.id)
        await self._cache.start()
        self._consumers.serve(self.setups.hooks.values())

    async def close(self, drain: float) -> None:
        deadline = ambient.monotonic() + drain
        await self._cache.close(drain)
        await self._consumers.close(deadline - ambient.monotonic())
        self._lock.release()
        await self.state_service.close()

    async def configure(self, configuration: Configuration) -> None:
        self._context.setups = Setups(self.setups.swarm.with_configuration(configuration))
        self.state_service.configure(self.setups.swarm)
        self._consumers.serve(self.setups.hooks.values())

    async def change_bans(self, change: bans.BanChange) -> None:
        await bans.change_bans(self._context.log, self.setups.swarm, self._consumers, change)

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
        return (await load_state(self._context.log, session_stream(address.session))).turn.number

    @_afresh
    async def wait(self, address: Address, private: Private | None) -> Reply:
        with self._cache.using(address.session) as driver:
            state = await self._command(driver, address, None, private)
            return await streaming.wait_for_reply(driver, Accepted.last(state))

    @_afresh
    async def cancel(self, address: Address, turn: int) -> Reply:
        with self._cache.using(address.session) as driver:
            if address.parent:  # A child that begins after its stop would run unwatched.
                await self._cache.shielded(driver, _until_arrived(driver))
            await self._command(driver, address, Cancel(turn))
            return await streaming.wait_for_reply(driver, Accepted(turn, 0))

    @_afresh
    async def cancel_call(self, address: Address, call_id: str) -> Reply:
        with self._cache.using(address.session) as driver:
            call_id = await outermost_call(driver, call_id)
            state = await self._command(driver, address, CancelCall(call_id))
            return await reply_to_cancel(driver, state, call_id)

    @_afresh
    async def retry(self, address: Address, private: Private | None) -> Reply:
        with self._cache.using(address.session) as driver:
            state = await self._command(driver, address, Retry(), private)
            return await streaming.wait_for_reply(driver, Accepted(state.last_accepted, 0))

    @_afresh
    async def answer(self, address: Address, given: Answer, private: Private | None) -> Reply:
        with self._cache.using(address.session) as driver:
            state = await self._store_answer(driver, address, given, private)
            return await reply_to_answer(driver, state, given.call_id)

    @_afresh
    async def accept_answer(self, address: Address, given: Answer, private: Private | None) -> None:
        """Return once the answer is stored, for a caller who follows the turn."""
        with self._cache.using(address.session) as driver:
            driver.ctx.live.followed = True
            await self._store_answer(driver, address, given, private)

    @_afresh
    async def signal(self, address: Address, signal: NewSignal, private: Private | None) -> Reply:
        with self._cache.using(address.session) as driver:
            try:
                await self._command(driver, address, signal, private)
            except (DuplicateKey, Overloaded):
                if not await self._context.log.find(
                    driver.journal.stream, ev.signal_key(signal.key)
                ):
                    raise
                await self._command(driver, address, None, private)
            return await reply_to_signal(driver, signal.key)

    @_afresh
    async def rate(self, address: Address, rating: Rating) -> None:
        comment = await self.redacted(address, rating.comment or "") or None
        with self._cache.using(address.session) as driver, suppress(DuplicateKey):
            await self._command(driver, address, rating._replace(comment=comment))
            await told_hooks.catch_up(driver.ctx)

    @_afresh
    async def poll(self, address: Address, cursor: Cursor, only: Accepted | None) -> Update:
        with self._cache.using(address.session) as driver:
            is_owner = driver.journal.awake and driver.state.owner == self.id
            if not (is_owner or streaming.has_just_ended(driver, cursor, only)):
                try:
                    await self._cache.shielded(driver, driver.refresh())
                except StaleCopy:
                    if only or cursor.seq:  # The cursor points into the erased session.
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

    async def read(
        self, address: Address, after: int, whole: bool, types: Collection[str] | None = None
    ) -> Page:
        """A page of events, straight from the log. It wakes and resumes nothing."""
        log = self._context.log
        await self._check_recorded(address)
        page = await log.read(session_stream(address.session), after, by_bytes=True, types=types)
        return Page([await in_full(log, event) for event in page], page.next) if whole else page

    async def stored(self, address: Address) -> SessionState:
        """The state without earlier turns, straight from the log. It wakes and resumes nothing."""
        state = await load_state(self._context.log, session_stream(address.session))
        check_address(address, self.setups.swarm.name, state)
        return state

    async def projection(self, address: Address, name: str) -> Any:
        """Read from the log, so it wakes and resumes nothing."""
        swarm, log = self.setups.swarm, self._context.log
        projection = projection_named(swarm, name)
        await self._check_recorded(address)
        client = await log.client_of(session_stream(address.session)) or address.client
        owners = {"session": address.session, "client": client or address.session}
        whose = owners.get(projection.scope, beside(address.session, ""))
        return await value_of(log, swarm.name, projection, whose)

    async def fork(self, address: Address, new: str, at: int | None, incarnation: int) -> None:
        await self._check_recorded(address)
        await forks.fork(
            self._context.log, address.session, new, at, incarnation, self.setups.horizon
        )

    async def import_transcript(self, address: Address, transcript: Transcript) -> None:
        await import_transcript(self._context.log, self.setups, address, transcript)

    async def redacted(self, address: Address, text: str, deps: Any = None) -> str:
        """A client's text that is no message, as the hook `transform_input` leaves it."""
        if not (text and self.setups.transforms_input):
            return text
        state = await load_state(self._context.log, session_stream(address.session))
        async with self.suspects.other_work():
            return await Redactor.of(self.setups, address, state, state.answering, deps).apply(text)

    async def file(self, digest: str) -> bytes:
        return bytes(unpack(await self._context.log.blob(digest)))

    @_afresh
    async def resume(self, session: str) -> None:
        """Take the session over if its owner has died, or act on a deadline that has passed."""
        with self._cache.using(session) as driver:
            await self._cache.shielded(driver, driver.refresh())

    @_afresh
    async def run_due(self, session: str) -> None:
        """Act on what is due, and return once the session has nothing more to do for now."""
        with self._cache.using(session) as driver:
            await self._cache.shielded(driver, driver.refresh())
            while (driver.state.owner and not driver.is_debouncing) or any(
                each.is_running_workflow for each in driver.state.background
            ):
                await driver.settled.wait()
            await told_hooks.catch_up(driver.ctx)

    async def until_recorded(self) -> None:
        await self._cache.until_recorded()

    async def awake(self) -> list[str]:
        """The sessions, and the streams of state, that live here."""
        return [*self._cache, *self.state_service.scope_ids()]

    async def in_use(self) -> list[str]:
        """The sessions that have work here, or `deps` or keys that only this process holds."""
        return self._cache.in_use()

    @_afresh
    async def look(self, address: Address) -> SessionState:
        with self._cache.using(address.session, while_closing=True) as driver:
            if not driver.journal.awake or driver.state.owner != self.id:
                await self._cache.shielded(driver, driver.refresh())
            check_address(address, self.setups.swarm.name, driver.state)
            return driver.state

    async def position(self, address: Address) -> Position:
        hooks = self.setups.wide_hooks
        if hooks.default_agent or hooks.default_stack:  # Their answers must be stored.
            return self._position(await self.run_command(address, Store([])))
        return self._position(await self.look(address))

    async def go(
        self, address: Address, way: Literal["to", "back", "default"], name: str, key: str
    ) -> Position:
        swarm = self.setups.swarm
        if way == "to" and name not in swarm.agents:
            raise InvalidRequest(
                f"Swarm '{swarm.name}' has no agent {name!r}. {suggestion(name, swarm.agents)}"
            )
        # A running turn is never waited for, since its own tool or hook may be the caller.
        has_operators = any(each.operator for each in swarm.agents.values())
        has_waited = has_operators and (await self.look(address)).turn.status == "waiting"
        state = await self.run_command(address, Navigate(way, name), key)
        turn = state.turn
        if has_waited and turn.status == "running" and swarm.agent(turn.agent).operator:
            with self._cache.using(address.session) as driver:  # `pending` must list the turn.
                await streaming.wait_for_reply(driver, Accepted(turn.number, 0))
        return self._position(state)

    async def say(self, address: Address, text: str, by: str, key: str, deps: Any) -> None:
        commands.check_text(text, self.setups.wide_settings)
        if self.setups.checks_output:
            state = await self.look(address)
            state = state._replace(client=state.client or address.client or address.session)
            with self._cache.using(address.session) as driver:
                await check_said(driver.ctx, state, text, deps)
        await self.run_command(address, Say(text, by), key)

    async def add_message(
        self, address: Address, role: Literal["system", "assistant"], text: str, key: str
    ) -> None:
        commands.check_text(text, self.setups.wide_settings)
        await self.run_command(address, AddMessage(role, text), key)

    async def emit(self, address: Address, event: ev.Custom, key: str) -> None:
        bounds, subject = self.setups.wide_settings.value_bounds, f"Event '{event.name}'"
        if bounds.check(event.data, subject) + len(event.name) > bounds.size:
            raise bounds.refusal(subject)
        await self.run_command(address, Store([event]), key)

    @_afresh
    async def change_timer(
        self, address: Address, change: ev.TimerSet | ev.TimerCancelled, key: str
    ) -> bool:
        """Whether there was anything to change."""
        if type(change) is ev.TimerCancelled and not (await self.stored(address)).seq:
            return False  # A cancel creates no session.
        with self._cache.using(address.session) as driver:
            stored = await self._change(driver, SessionCommand(address, change, key))
        return stored is None or any(type(each) is type(change) for each in stored)

    async def flush(self, address: Address, key: str) -> None:
        await self.run_command(address, Store([ev.HistoryFlushed()]), key)

    @_afresh
    async def run_command(
        self, address: Address, change: SessionChange, key: str = ""
    ) -> SessionState:
        """Make a change to a session that may be new, and give the state after it."""
        with self._cache.using(address.session, while_closing=not key) as driver:
            await self._change(driver, SessionCommand(address, change, key))
            return driver.state

    @_afresh
    async def write_state(self, write: StateWrite) -> bool:
        address = Address(write.ref.scope_id, write.ref.client)
        with self._cache.using(address.session, while_closing=True) as driver:
            stored = await self._change(driver, SessionCommand(address, write))
        return stored is None or any(isinstance(each, ev.Change) for each in stored)

    async def read_state(self, ref: StateRef) -> ScopeState:
        state = await self.look(address := Address(ref.scope_id, ref.client))
        if state.owner == self.id:  # It trusts its own copy, but others may change state.
            with suppress(RuntimeClosed):  # Tools that are being drained still read.
                await self.resume(address.session)
                state = await self.look(address)
        return state.scope_state

    @_afresh
    async def identify(
        self, session: str, client: str | None, incarnation: int | None, writing: bool = False
    ) -> Identity:
        """A session that lacks the given incarnation has been erased."""
        await self.notice_erasures()
        with self._cache.using(session, while_closing=True) as driver:
            state = await self.look(Address(session, client if incarnation is None else None))
            if incarnation not in (None, driver.journal.incarnation):
                raise SessionErased(erased(session))
            if self._cache.driver(session) is not driver:
                raise StaleCopy(erased(session))
            if writing:
                commands.check_writer(Address(session, client), state)
            client = beside(session, state.client or client or session)
            return Identity(client, driver.journal.incarnation, state.parent, state.in_fork)

    async def notice_erasures(self) -> None:
        await self._cache.notice_erasures()

    def _reader(self, receiver: str, stream: str) -> Deliver:
        """What tells a hook or an adapter of those events of a stream that are not in memory."""
        if (session := session_of(stream)) is not None:
            return told_hooks.ReadBack(receiver, partial(self._cache.context, session))
        if receiver == "ban_adapter":
            return lambda due: bans.tell_stored_ban(self._context.log, self.setups.swarm, due)
        return self.state_service.tell_stored_change

    def _position(self, state: SessionState) -> Position:
        swarm = self.setups.swarm
        return Position(navigation.active(swarm, state), [*map(swarm.current_name, state.stack)])

    async def _check_recorded(self, address: Address) -> None:
        for first in await self._context.log.read(session_stream(address.session), 0, 1):
            assert isinstance(first, ev.SessionCreated)
            check_address(address, self.setups.swarm.name, first)

    async def _opening(self, driver: Driver, address: Address) -> Changes:
        """A child begins only while its parent is there to be erased with."""
        async with self.suspects.other_work() if self.setups.has_hooks else nullcontext():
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
        is_slow = message.uploads or message.errand or message.earlier or message.edits is not None
        if not (is_slow or self.setups.transforms_input or arriving.locked()):
            return await self._store(driver, address, message)
        async with arriving:  # A later message must not overtake one whose files are being read.
            state = await self.look(address)
            async with self.suspects.other_work():
                message = await made_ready(driver.ctx, address, state, message)
                if message.earlier and not state.seq:
                    message = await import_earlier(driver.ctx, address, message)
                    await driver.refresh()
            return await self._store(driver, address, message)

    async def _store(self, driver: Driver, address: Address, message: SendRequest) -> Accepted:
        try:
            # A refusal must rest on fresh state. An acceptance is checked by its commit.
            first = partial(self._opening, driver, address)
            decision = await driver.record(Send(address, message), not driver.state.is_idle, first)
            for event in decision.unit.events:
                if type(event) is ev.MessageReceived and event.ask.key == message.key:
                    return Accepted.of(event)
            return Accepted(decision.met.last_accepted + 1, decision.unit.base.seq)
        except (InvalidRequest, ConfigurationError):
            await driver.journal.confirm()
            raise
        except (DuplicateKey, SessionBusy, Overloaded):
            sent = await self._context.log.find(driver.journal.stream, ev.send_key(message.key))
            if sent is None:
                raise
        await driver.refresh()
        return Accepted.of(sent)

    async def _store_answer(
        self, driver: Driver, address: Address, given: Answer, private: Private | None
    ) -> SessionState:
        has_checks = self.setups.checks_input or self.setups.transforms_input
        # A child is given only what its parent has checked.
        if has_checks and given.verdict != "approve" and not address.parent:
            state, deps = await self.look(address), private and private.deps
            async with self.suspects.other_work():
                given = await checked_answer(driver.ctx, address, state, given, deps)
        return await self._command(driver, address, given, private)

    async def _command(
        self,
        driver: Driver,
        address: Address,
        request: commands.Request,
        private: Private | None = None,
    ) -> SessionState:
        """Serve a request to a session that exists, and give the state that it met."""
        recording = driver.record(ToExisting(address, request, private), refresh=True)
        return (await self._cache.shielded(driver, recording)).met

    async def _change(self, driver: Driver, command: SessionCommand) -> list[ev.Event] | None:
        """The events of the commit, or None if the change had been made before."""
        first, stored = partial(self._opening, driver, command.address), None
        with suppress(DuplicateKey):
            decision = await self._cache.shielded(driver, driver.record(command, True, first))
            stored = decision.unit.events
        if not (isinstance(command.change, StateWrite) and command.change.ref.being_told):
            await told_hooks.catch_up(driver.ctx)
        return stored

    async def _check_room(self, address: Address, message: SendRequest) -> None:
        limit = self._capacity.max_busy
        if self._cache.has_room_for(address.session):
            return
        if not await self._context.log.find(
            session_stream(address.session), ev.send_key(message.key)
        ):
            raise Overloaded(f"{limit:,} sessions are busy in this actor (max_busy). Try later.")
