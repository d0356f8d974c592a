"""The sessions in one process's memory: waking them, watching them, and letting them go."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from functools import partial
from typing import Any, NamedTuple, TypeVar

from swarmlog.actors.requests import Private
from swarmlog.actors.session.driver import Driver
from swarmlog.actors.session.erasure import erased_by, stop_call
from swarmlog.actors.state.service import StateService
from swarmlog.actors.turn.journal import Journal, erased
from swarmlog.actors.turn.step_context import CLOSED, Executor, HostContext, StepContext
from swarmlog.events import ambient
from swarmlog.events.errors import RuntimeClosed, SessionErased, StoreError
from swarmlog.events.log import ERASURES, read_pages, session_stream

logger = logging.getLogger("swarmlog")
T = TypeVar("T")

WATCH_SECONDS = 0.1


class Capacity(NamedTuple):
    idle_timeout: float
    max_sessions: int
    max_busy: int


class _Waiting(NamedTuple):
    """What a waiting session that has left memory cannot get back from the log."""

    incarnation: int | None
    seq: int
    privates: dict[str, Private]


class _Live:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.callers = 0
        self.before: _Waiting | None = None
        """What the session left behind earlier. It still holds if the store fails the wake-up."""
        self.used = ambient.monotonic()
        self.watched_at = -1
        """The session's `seq` when it was last watched."""

    @property
    def is_busy(self) -> bool:
        driver = self.driver
        return bool(
            self.callers or driver.ctx.chores or driver.state.owners or driver.journal.in_doubt
        )


class SessionCache:
    def __init__(
        self,
        host: HostContext,
        capacity: Capacity,
        state_service: StateService,
        new_executor: Callable[[], Executor],
    ) -> None:
        self._state_service, self._new_executor = state_service, new_executor
        self._host, self._capacity = host, capacity
        self._sessions: OrderedDict[str, _Live] = OrderedDict()  # least recently used first
        self._busy: dict[str, _Live] = {}  # It may hold some that have since become idle.
        self._waiting: dict[str, _Waiting] = {}
        self._waiting_checked = ambient.monotonic()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._erasures = 0  # the last `seq` of their stream that has been acted on
        self._noticing = asyncio.Lock()
        self._stopping: set[asyncio.Task[None]] = set()
        """The tasks that stop the tool calls of erased sessions."""

    def __iter__(self) -> Iterator[str]:
        return iter([*self._sessions, *self._waiting])

    def driver(self, session: str) -> Driver | None:
        return live.driver if (live := self._sessions.get(session)) else None

    def context(self, session: str) -> StepContext:
        """A context for the session's hooks under today's configuration. It wakes nothing."""
        host, driver = self._host, self.driver(session)
        return StepContext(
            session=session,
            setups=host.setups,
            host=host,
            journal=Journal(host.log, session, host.setups.horizon),
            executor=self._new_executor(),
            privates=dict(driver.ctx.privates) if driver else {},
        )

    def in_use(self) -> list[str]:
        drivers = ((session, live.driver) for session, live in self._sessions.items())
        return [*self._waiting] + [
            session
            for session, each in drivers
            if each.jobs or each.is_recording or each.ctx.chores or each.ctx.privates
        ]

    def has_room_for(self, session: str) -> bool:
        return len(self._busy) < self._capacity.max_busy or session in self._busy

    async def start(self) -> None:
        self._erasures = (await self._host.log.heads([ERASURES])).get(ERASURES, 0)
        self._watcher = asyncio.create_task(self._keep_watch())

    async def close(self, drain: float) -> None:
        """Let running steps finish and be stored, start no others, and free the turns."""
        self._host.closing = True
        for live in self._busy.values():
            live.driver.give_up_if_stuck()
        deadline = ambient.monotonic() + drain
        while (work := self._work()) and (left := deadline - ambient.monotonic()) > 0:
            await asyncio.wait(work, timeout=left)
        work = [self._watcher, *self._work()]
        for task in work:
            task.cancel()
        await asyncio.wait(work)
        for live in self._sessions.values():
            live.driver.interrupt(RuntimeClosed(CLOSED), for_good=True)

    def shielded(self, driver: Driver, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Run the work to its end, even if the caller is cancelled."""
        live = self._sessions[driver.ctx.session]
        live.callers += 1
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        def done(task: asyncio.Task[T]) -> None:
            self._tasks.discard(task)
            self._leave(live)
            error = RuntimeClosed(CLOSED) if task.cancelled() else task.exception()
            if outcome.done():
                return
            if error:
                outcome.set_exception(error)
            else:
                outcome.set_result(task.result())

        task = asyncio.create_task(work, context=Context())  # It may run another client's turn.
        self._tasks.add(task)
        task.add_done_callback(done)
        return outcome

    async def until_recorded(self) -> None:
        """Wait until the commands that are under way have been stored or refused."""
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _work(self) -> list[asyncio.Task[Any]]:
        drivers = [live.driver for live in self._busy.values()]
        jobs = [job for each in drivers for job in (*each.jobs.values(), *each.ctx.chores)]
        return [task for task in (*self._tasks, *self._stopping, *jobs) if not task.done()]

    @contextmanager
    def using(self, session: str, while_closing: bool = False) -> Iterator[Driver]:
        if self._host.closing and not while_closing:
            raise RuntimeClosed(CLOSED)
        live = self._sessions.get(session) or self._admit(session)
        self._sessions[session] = self._busy[session] = live
        self._sessions.move_to_end(session)
        live.callers += 1
        try:
            yield live.driver
        finally:
            self._leave(live)

    def _admit(self, session: str) -> _Live:
        live = _Live(Driver(session, self._host, self._new_executor()))
        live.driver.journal.on_erased = partial(self._drop, session)
        if waiting := self._waiting.pop(session, None):
            live.driver.ctx.privates.update(waiting.privates)
            live.before = waiting._replace(privates=live.driver.ctx.privates)
        return live

    def _leave(self, live: _Live) -> None:
        live.callers -= 1
        live.used = ambient.monotonic()
        if not live.is_busy and self._busy.get(session := live.driver.ctx.session) is live:
            del self._busy[session]

    async def notice_erasures(self, heads: dict[str, int] | None = None) -> None:
        """Drop from memory every session and state that any process has erased by now."""
        log = self._host.log
        head = (await log.heads([ERASURES]) if heads is None else heads).get(ERASURES, 0)
        async with self._noticing:
            if head <= self._erasures:
                return
            journals = [live.driver.journal for live in self._sessions.values()]
            known = {each: each.incarnation for each in journals if each.incarnation is not None}
            incarnations = await log.incarnations([each.stream for each in known])
            for journal, incarnation in known.items():
                if incarnations.get(journal.stream) != incarnation:
                    journal.lose()
            await self._check_waiting()
            try:
                async for page in read_pages(log, ERASURES, self._erasures):
                    self._state_service.forget(erased_by(page))
                    head = max(head, page[-1].seq)
            except StoreError:  # Trying again would fail each use of state, for ever.
                logger.warning("The record of an erasure could not be read.", exc_info=True)
            self._erasures = head

    async def _check_waiting(self) -> None:
        """Let go of the `deps` and keys of turns that another process has ended or erased."""
        self._waiting_checked = ambient.monotonic()
        log, sessions = self._host.log, {session_stream(each): each for each in self._waiting}
        incarnations, heads = await log.incarnations(sessions), await log.heads(sessions)
        for stream, session in sessions.items():
            if (waiting := self._waiting.get(session)) is None:
                continue
            if incarnations.get(stream) != waiting.incarnation:
                del self._waiting[session]
            elif heads.get(stream) != waiting.seq and not self._host.closing:
                with self.using(session) as driver:
                    self.shielded(driver, self._refresh(driver)).cancel()  # Nobody waits for it.

    def _drop(self, session: str) -> None:
        """Forget an erased session. Its driver can only raise, and the next caller gets another."""
        self._busy.pop(session, None)
        if (live := self._sessions.pop(session, None)) is None:
            return
        driver, me = live.driver, self._host.owner
        driver.interrupt(SessionErased(erased(session)), for_good=True)
        for task in (*driver.jobs.values(), *driver.ctx.chores):
            task.cancel()
        own = [each.turn for each in driver.state.background if each.turn.owner == me]
        own += [driver.state.turn] if driver.state.owner == me else []
        for call in (call for turn in own for call in turn.calls):
            if call.started and call.started.runner != me:  # Workflows ran in the jobs.
                task = asyncio.create_task(stop_call(self._host, session, call))
                self._stopping.add(task)
                task.add_done_callback(self._stopping.discard)
        task = asyncio.create_task(self._warn_unless_erased(session, self._erasures))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _warn_unless_erased(self, session: str, erasures: int) -> None:
        """The session outlasted that many erasures, so only a later one can have removed it."""
        log = self._host.log
        with suppress(StoreError):
            if (await log.heads([ERASURES])).get(ERASURES, 0) <= erasures:
                logger.warning(
                    "The store %s has lost the whole of session %r, as after a failover to a "
                    "standby that was behind. The next message starts it anew.",
                    *(log.title, session),
                )

    async def _keep_watch(self) -> None:
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            try:
                await self._watch()
            except StoreError:
                logger.warning("The store could not be watched.", exc_info=True)
            self._passivate()

    async def _watch(self) -> None:
        """Notice what other processes do to busy sessions: queue, cancel, answer, or die."""
        quiet = {}
        for session, live in list(self._busy.items()):
            driver = live.driver
            if not live.is_busy:
                del self._busy[session]
            elif live.watched_at == driver.state.seq:  # A commit would have met a conflict.
                quiet[driver.journal.stream] = driver
            live.watched_at = driver.state.seq
        heads = await self._host.log.heads([*quiet, ERASURES])
        await self.notice_erasures(heads)
        if (
            self._waiting
            and ambient.monotonic() - self._waiting_checked > self._capacity.idle_timeout
        ):
            await self._check_waiting()
        for stream, driver in quiet.items():
            state = driver.state
            moved = heads.get(stream, 0) > state.seq or (state.seq and stream not in heads)
            busy = self._busy.get(driver.ctx.session)
            is_free = busy and busy.driver is driver and not driver.is_recording
            if is_free and (moved or driver.is_unattended):
                self.shielded(driver, self._refresh(driver)).cancel()  # Nobody waits for it.

    async def _refresh(self, driver: Driver) -> None:
        try:
            await driver.refresh()
        except StoreError as error:
            if not driver.jobs:  # A job tells of an outage if that holds it up.
                driver.interrupt(error)
        except SessionErased:
            pass  # Its callers have been told.
        except Exception:
            logger.exception("Session %r could not be refreshed.", driver.ctx.session)

    def _passivate(self) -> None:
        excess = len(self._sessions) - self._capacity.max_sessions
        stale = ambient.monotonic() - self._capacity.idle_timeout
        leaving: list[str] = []
        for session, live in self._sessions.items():
            if session not in self._busy:
                if len(leaving) >= excess and live.used > stale:
                    break
                leaving.append(session)
        for session in leaving:
            driver = (live := self._sessions.pop(session)).driver
            if live.before and not driver.journal.awake:
                self._waiting[session] = live.before
            elif driver.ctx.privates and (driver.state.turn.is_open or driver.state.background):
                place = driver.journal.incarnation, driver.state.seq
                self._waiting[session] = _Waiting(*place, driver.ctx.privates)
        self._state_service.evict(stale, self._capacity.max_sessions)
