"""The loop around the core: catch up, decide, commit, start and cancel effects, and try again."""

import asyncio
import logging
import weakref
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from contextvars import Context
from dataclasses import dataclass, replace

from swarmlog.actors.agent.host import AgentHost
from swarmlog.actors.session import event_logging, told_hooks
from swarmlog.actors.session.post_turn import start_post_turn
from swarmlog.actors.turn.core import steps
from swarmlog.actors.turn.core.changes import MAX_STALLS, Changes, Stale, UnitOfWork
from swarmlog.actors.turn.core.commands import (
    Command,
    EffectDone,
    EffectFailed,
    Open,
    Store,
    Suspect,
    Tick,
)
from swarmlog.actors.turn.core.decide import Decision, decide, is_expected
from swarmlog.actors.turn.core.effects import Effect
from swarmlog.actors.turn.core.env import Prepared
from swarmlog.actors.turn.core.full_disk import without_bulk
from swarmlog.actors.turn.core.steps import Step, own_steps
from swarmlog.actors.turn.journal import Journal
from swarmlog.actors.turn.live_text import Signal
from swarmlog.actors.turn.step_context import CLOSED, Executor, HostContext, StepContext, Unfinished
from swarmlog.events import ambient
from swarmlog.events.errors import (
    DiskFull,
    Outage,
    RuntimeClosed,
    RuntimeGone,
    StoreError,
    SwarmlogError,
)
from swarmlog.events.log import Conflict
from swarmlog.events.tenants import tenant_of
from swarmlog.projections.state import SessionState, Turn, debounced_until
from swarmlog.tracing import traces

logger = logging.getLogger("swarmlog")

_Job = tuple[Step, Effect]
_GOES_ON = " The turn goes on once it can be."
_AFRESH_SECONDS = 0.25
GONE_SECONDS = 60.0
"""No actor outlives its supervisor by this long, so the runtime that is gone must be another.
A stop that the store fails is tried for as long."""


class Driver:
    """Drives one session for as long as this process owns its turns."""

    def __init__(self, session: str, host: HostContext, executor: Executor) -> None:
        self.journal = Journal(host.log, session, host.setups.horizon)
        # A cycle would keep an idle session in memory until a full collection, which is rare.
        driver = weakref.ref(self)
        self.journal.on_rewound = lambda error: it._start_over(error) if (it := driver()) else None
        self.ctx = StepContext(
            session=session, setups=host.setups, host=host, journal=self.journal, executor=executor
        )
        self.settled = Signal()
        """Fires when a turn may have ended or begun to wait."""
        self.jobs: dict[Step, asyncio.Task[None]] = {}
        """The task of each step whose effect is running."""
        self._lock = asyncio.Lock()
        tenant = tenant_of(session)
        self._share = nullcontext() if tenant is None else host.tenant_commits.of(tenant)
        self._dead_owner: str | None = None
        self._blocked: tuple[tuple[Step, str], ...] = ()
        self._prepared: Prepared | None = None
        self._doubted_end: Step | None = None
        """The step whose job the commit in doubt would have ended."""
        self._is_behind = False
        """Whether steps may be unplanned, since a command failed or was refused."""
        self._held_up: dict[Step, tuple[type[Exception], float]] = {}
        """What keeps making each step start afresh, and since when."""

    @property
    def state(self) -> SessionState:
        return self.journal.state

    @property
    def is_recording(self) -> bool:
        return self._lock.locked()

    @property
    def is_debouncing(self) -> bool:
        return (debounced_until(self.state) or 0) > ambient.now()

    @property
    def is_unattended(self) -> bool:
        """Whether there may be work that only a refresh would start."""
        if self._is_behind or self.journal.in_doubt:
            return True
        return (
            any(not self.jobs or each != self.ctx.host.owner for each in self.state.owners)
            and not self.is_debouncing
        )

    async def refresh(self) -> None:
        """See what other processes have written, and take over from an owner that has died."""
        await self.record(Tick(), refresh=True)

    async def record(
        self,
        command: Command,
        refresh: bool = False,
        opening: Callable[[], Awaitable[Changes]] | None = None,
    ) -> Decision:
        """Must not be cancelled: it would leave events stored that nothing acts on.

        `opening` gives the session's first events, should it be new.
        """
        async with self._lock:
            before, decision = self.state, None
            try:
                if refresh or not self.journal.awake or self.journal.in_doubt:
                    await self._catch_up()
                first = await opening() if opening and not self.state.seq else None
                command = Open(first, command) if first else command
                async with self._share:  # No user's code runs here, so none can wait for itself.
                    self.journal.check()  # The session may have been erased during the wait.
                    while decision is None:
                        decision = await self._try_to_commit(command)
                self._is_behind = False
                return decision
            finally:
                self._move_on(before, decision)

    def interrupt(self, error: Exception, for_good: bool = False) -> None:
        """Tell those who wait why the turn is not going on."""
        self.settled.fire(error, for_good)
        self.ctx.live.moved.fire(error, for_good)

    def give_up_if_stuck(self) -> None:
        """In a runtime that is closing, a turn with nothing in flight will get no further."""
        if not self.jobs and not self.state.is_idle:
            self.interrupt(RuntimeClosed(CLOSED), for_good=True)

    async def _catch_up(self) -> None:
        self._is_behind = True
        if stored := await self.journal.catch_up():
            self._follow_up(stored)
            if self._doubted_end in self.jobs:
                self._drop_job(self._doubted_end)
        host = self.ctx.host
        for (
            owner
        ) in self.state.owners:  # One is taken over at a time, and the next refresh goes on.
            if owner == self._dead_owner or not (
                owner == host.owner or await host.log.is_alive(owner)
            ):
                self._dead_owner = owner
                break

    async def _try_to_commit(self, command: Command) -> Decision | None:
        """None after a conflict, with the state brought up to date."""
        ended = command.step if isinstance(command, (EffectDone, EffectFailed)) else None
        if ended and not self._is_own_job(ended):  # The job has been dropped in the meantime.
            command, ended = Tick(), None
        decision = self._decide(command)
        unit = decision.unit
        if decision.bans:
            unit.add(self.ctx.bans(unit.state).appending(decision.bans.events))
        try:
            if unit.events or unit.others:
                await told_hooks.commit(self.ctx, unit)
                self._follow_up(unit)
        except Conflict as conflict:
            (stream,), bans = conflict.args, self.ctx.bans(unit.state)
            if stream == self.journal.stream:
                await self._catch_up()
            elif stream == bans.name:
                await bans.refresh()
            else:
                raise Stale from None
            return None
        except StoreError:
            self._doubted_end = ended
            raise
        task = self.jobs.pop(ended, None) if ended else None
        # Reusing the task saves time, but its context variables must not reach another turn.
        if task and decision.effects and unit.state.turn.number == unit.base.turn.number:
            self.jobs[next(iter(decision.effects))] = task
        return decision

    def _decide(self, command: Command) -> Decision:
        ctx, state = self.ctx, self.state
        env = ctx.env(
            state,
            in_flight=self.jobs,
            dead_owner=self._dead_owner,
            blocked=self._blocked,
            prepared=self._prepared,
        )
        decision = decide(state, command, env)
        env = decision.env
        self._blocked, self._prepared = env.blocked, env.prepared
        ctx.privates.update(env.privates)
        if env.setups is not ctx.setups:
            self.ctx = replace(ctx, setups=env.setups)
        for fault in decision.faults:
            self._log_if_a_bug(fault)
        if decision.refusal:
            raise decision.refusal
        return decision

    def _move_on(self, before: SessionState, decision: Decision | None) -> None:
        """Cancel the effects that are no longer wanted, start the new ones, and wake callers."""
        ctx, state = self.ctx, self.state
        if decision:
            wanted, effects = decision.wanted, decision.effects
        else:
            wanted, effects = own_steps(state, ctx.host.owner, self._dead_owner), {}
        for step in [*self.jobs]:
            if step not in wanted:
                self._drop_job(step)
        if self._held_up:
            self._held_up = {step: by for step, by in self._held_up.items() if step in wanted}
        for step, effect in effects.items():
            if step not in self.jobs:  # Another client may have caused it, so it inherits nothing.
                self.jobs[step] = asyncio.create_task(self._run((step, effect)), context=Context())
        if ctx.privates and self.journal.awake and not self.journal.in_doubt:
            ctx.release_privates()
        if state.seq != before.seq:
            ctx.live.moved.fire()
            has_moved_on = state.turn.number != before.turn.number or before.inbox
            if state.turn.status != "running" or has_moved_on:
                self.settled.fire()
        if ctx.host.closing:
            self.give_up_if_stuck()

    def _follow_up(self, unit: UnitOfWork) -> None:
        """Start what follows a commit off the turn's path."""
        ctx = self.ctx
        ctx.live.keep(unit.events)
        for each in unit.base.open_calls:  # A runner keeps a result until it is safe in the log.
            call_id = each.call.call_id
            if each.started and not unit.state.around(call_id).turn.call(call_id):
                agent = ctx.setups.swarm.agent(each.call.agent)
                if runner := ctx.ready_runner(agent):
                    runner.tell(AgentHost.forget, call_id)
        if not (ctx.setups.has_hooks and ctx.hooks(unit.state).logger):  # That hook is told first.
            event_logging.report(ctx, unit)
        traces.finish_spans(ctx.session, unit.base, unit.events)
        for ended in unit.done:
            start_post_turn(ctx, ended, lambda changes: self.record(Store(changes)))

    def _start_over(self, error: Outage) -> None:
        """The store has lost events, so the jobs and the callers may rest on some that are gone."""
        for step in [*self.jobs]:
            self._drop_job(step)
        self.ctx.live.tail = []
        self.interrupt(error)

    def _is_own_job(self, step: Step) -> bool:
        return self.jobs.get(step) is asyncio.current_task()

    def _drop_job(self, step: Step) -> None:
        if (task := self.jobs.pop(step)) is not asyncio.current_task():
            task.cancel()

    async def _run(self, job: _Job | None) -> None:
        suspects = self.ctx.host.suspects
        try:
            while job:
                turn = steps.state_for(job[0], self.state).turn
                mark = _Mark.of(self, turn) if turn.is_suspect else None
                await suspects.enter(mark, is_last_try=turn.stalls >= MAX_STALLS)
                command = await self._perform(*job)
                job = await self._store(job[0], command) if command else None
        finally:
            suspects.leave()

    async def _store(self, step: Step, command: Command) -> _Job | None:
        """Store what came of an effect, and give the job that this task takes next."""
        pause = 0.05
        while True:
            try:
                job = next(iter((await self.record(command)).effects.items()), None)
                return job if job and self._is_own_job(job[0]) else None
            except Stale:
                command = EffectDone(step, [])
            except StoreError as error:  # What has happened is kept until the store takes it.
                if isinstance(error, DiskFull) and isinstance(command, EffectDone):
                    less = without_bulk(self.state, command.changes)
                    if less is not None:
                        command = EffectDone(step, less)
                        continue
                self._tell_of_outage(error)
                await asyncio.sleep(pause := min(pause * 2, 2))
            except Exception as error:
                self._log_if_a_bug(error)
                command = EffectFailed(step, error)
                await asyncio.sleep(pause := min(pause * 2, 2))
            if not self._is_own_job(step):  # Nothing would cancel it now. A refresh does the rest.
                return None

    async def _perform(self, step: Step, effect: Effect) -> EffectDone | EffectFailed | None:
        """None if the step is left to the next runtime."""
        try:
            changes = await self.ctx.executor.perform(self.ctx, effect)
        except Exception as raised:
            error, changes = raised.args if isinstance(raised, Unfinished) else (raised, [])
            if isinstance(error, RuntimeClosed) and self.ctx.host.closing:
                self.jobs.pop(step, None)
                self.give_up_if_stuck()
                return None
            if not self._can_wait_out(step, error):
                self._log_if_a_bug(error)
                return EffectFailed(step, error)
            await asyncio.sleep(_AFRESH_SECONDS)
        else:
            self._held_up.pop(step, None)
        return EffectDone(step, changes)

    def _can_wait_out(self, step: Step, error: Exception) -> bool:
        """Whether the error is no fault of the turn's, and may pass."""
        # A stop that is given up leaves its call running, so it outlasts a locked file too.
        # Each resume starts its clock anew, so the limit on resumes ends it as well.
        must_go_on = isinstance(step, steps.StopTool) and self.state.turn.stalls <= MAX_STALLS
        passing = StoreError if must_go_on else Outage
        if not isinstance(error, passing | RuntimeGone):
            return False
        if step not in self._held_up or self._held_up[step][0] is not type(error):
            self._held_up[step] = type(error), ambient.monotonic()
            logger.warning("Session %r is held up: %s", self.ctx.session, error)
        if not isinstance(error, Outage):
            return ambient.monotonic() - self._held_up[step][1] < GONE_SECONDS
        self._tell_of_outage(error)
        return True

    def _tell_of_outage(self, error: StoreError) -> None:
        self.interrupt(Outage(f"{str(error).removesuffix(_GOES_ON)}{_GOES_ON}"))

    def _log_if_a_bug(self, error: Exception) -> None:
        if not is_expected(error):
            logger.error("A step of session %r failed.", self.ctx.session, exc_info=error)


@dataclass(frozen=True)
class _Mark:
    """Stores whether a death of this process is to count against a turn or a background call."""

    driver: Driver
    call_id: str | None

    @classmethod
    def of(cls, driver: Driver, turn: Turn) -> "_Mark":
        return cls(driver, turn.calls[0].call.call_id if turn.is_background else None)

    @property
    def stream(self) -> str:
        return self.driver.journal.stream

    async def __call__(self, suspected: bool) -> None:
        turn = self.driver.state.around(self.call_id or "").turn
        # A driver with no jobs may have left memory, and must then start nothing.
        if self.driver.jobs and turn.is_suspect and turn.is_marked != suspected:
            # An erasure cancels the chore, and `shield` would pass that on to another's task.
            await asyncio.wait([self.driver.ctx.chore(self._record(suspected))])

    async def _record(self, suspected: bool) -> None:
        with suppress(SwarmlogError):  # At worst, one death is counted wrongly.
            await self.driver.record(Suspect(self.call_id, suspected))
