"""The loop: store facts, decide all that follows from them, commit, then start the effects."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextvars import Context
from functools import partial
from typing import Literal, assert_never

from swarmlog.actors.agent.host import AgentHost
from swarmlog.actors.session.hook_dispatch import HookDispatcher
from swarmlog.actors.session.post_turn import start_post_turn
from swarmlog.actors.turn.calls import running
from swarmlog.actors.turn.calls.admission import admission
from swarmlog.actors.turn.calls.call import Call
from swarmlog.actors.turn.calls.results import result
from swarmlog.actors.turn.core import navigation, steps
from swarmlog.actors.turn.core.steps import Step, next_steps
from swarmlog.actors.turn.journal import Changes, Command, Journal, Stale, UnitOfWork
from swarmlog.actors.turn.live_text import Signal
from swarmlog.actors.turn.model.calling import call_model, interrupted_reply
from swarmlog.actors.turn.model.preparing import prepare_request
from swarmlog.actors.turn.policies import check_input
from swarmlog.actors.turn.step_context import (
    CLOSED,
    MAX_STALLS,
    STALLED,
    HostContext,
    Job,
    Plan,
    StepContext,
    failure,
)
from swarmlog.definitions.context import UnstoredValueLost
from swarmlog.definitions.model import ProviderError
from swarmlog.events import ambient
from swarmlog.events import types as ev
from swarmlog.events.errors import (
    Outage,
    RuntimeClosed,
    RuntimeGone,
    StoreError,
    SwarmlogError,
    describe,
)
from swarmlog.events.log import Conflict
from swarmlog.events.values import Outcome, TurnOptions
from swarmlog.projections.state import SessionState, Turn

logger = logging.getLogger("swarmlog")

Opening = Callable[[], Awaitable[Changes]]

_NEW_WORK = (steps.StartTurn, steps.CheckInput, steps.PrepareRequest, steps.AdmitCall)
_MAY_NEED_DEPS = (*_NEW_WORK[1:], steps.RunTool, steps.StopTool)
_GOES_ON = " The turn goes on once it can be."
_UNAPPROVED: tuple[Outcome, str] = "denied", "Nobody approved the call in time."
_UNANSWERED: tuple[Outcome, str] = "unknown", "No result came in time."
_AFRESH_SECONDS = 0.25
GONE_SECONDS = 60.0
"""No actor outlives its supervisor by this long, so the runtime that is gone must be another.
A stop that the store fails is tried for as long."""


def begin_turn(
    ctx: StepContext, state: SessionState, text: str, ask: TurnOptions | None
) -> Changes:
    setups = ctx.setups = ctx.host.setups
    agent, bans = navigation.active(setups.swarm, state), ctx.bans(state)
    unchecked = not state.parent and (setups.checks_input or bool(bans.state))
    started = ev.TurnStarted(
        owner=ctx.host.owner,
        agent=agent,
        ask=ask,
        process=setups.wide_settings.process_id,
        unchecked=unchecked,
    )
    files = (ask or state.queue[0].ask).files
    said = [ev.Message(role="user", text=text, agent=agent, files=files)] if text else []
    changes: Changes = [started, *said, *ctx.overrides()]
    return changes if unchecked or state.parent else [*changes, bans.appending()]


def resumed(ctx: StepContext, after: Literal["crash", "wait", "failure"]) -> Command:
    process = ctx.host.setups.wide_settings.process_id
    event = ev.TurnResumed(owner=ctx.host.owner, after=after, process=process)
    return lambda _: [event, *ctx.overrides()]


class Driver:
    """Drives one session for as long as this process owns its turns."""

    def __init__(self, session: str, host: HostContext) -> None:
        self.journal = Journal(host.log, session, host.setups.horizon)
        self.journal.on_rewound = self._start_over
        self.ctx = StepContext(session, host, self.journal)
        self.settled = Signal()
        """Fires when a turn may have ended or begun to wait."""
        self.jobs: dict[Step, asyncio.Task[None]] = {}
        self.dispatcher = HookDispatcher(self.ctx)
        self._lock = asyncio.Lock()
        self._dead_owner: str | None = None
        self._steps: tuple[Turn | None, list[Step]] = None, []
        self._doubted_end: Step | None = None
        """The step whose job the commit in doubt would have ended."""
        self._is_behind = False
        """Whether steps may be unplanned, since a command failed or was refused."""
        self._held_up: dict[Step, tuple[type[Exception], float]] = {}
        """What keeps making each step start afresh, and since when."""
        self.blocked: dict[Step, str] = {}
        """The steps that lack the turn's `deps` or key, each with its error. The turn is suspended
        only once no other step can go on, so that no running call is cut off."""

    @property
    def state(self) -> SessionState:
        return self.journal.state

    @property
    def is_recording(self) -> bool:
        return self._lock.locked()

    @property
    def is_unattended(self) -> bool:
        """Whether there may be work that only a refresh would start."""
        if self._is_behind or self.journal.in_doubt:
            return True
        return self.state.owner is not None and not self.jobs

    async def refresh(self) -> None:
        """See what other processes have written, and take over from an owner that has died."""
        await self.record(lambda _: [], refresh=True)

    async def record(
        self,
        command: Command,
        refresh: bool = False,
        opening: Opening | None = None,
        ends: Step | None = None,
    ) -> None:
        """Must not be cancelled: it would leave events stored that nothing acts on.

        Args:
            opening: Gives the session's first events, should it be new.
            ends: The step whose job this is the end of.
        """
        async with self._lock:
            before, planned = self.state, {}
            try:
                if refresh or not self.journal.awake or self.journal.in_doubt:
                    await self._catch_up()
                if not self.state.turn.is_open:
                    self.ctx.setups = self.ctx.host.setups
                first = await opening() if opening and not self.state.seq else []
                planned = await self._commit(first, command, ends)
                self._is_behind = False
            finally:
                self._moved_on(before, planned)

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
        owner = self.state.owner
        foreign = owner not in (None, self.ctx.host.owner, self._dead_owner)
        if owner and foreign and not await self.ctx.host.log.is_alive(owner):
            self._dead_owner = owner

    async def _commit(self, first: Changes, command: Command, ends: Step | None) -> dict[Step, Job]:
        while True:
            unit = UnitOfWork(state := self.state)
            if (deadline := state.deadline) and deadline <= ambient.now():
                unit.add(self._claim(state))  # A late answer must find its wait ended.
            unit.add([command] if state.seq else [*first, command])
            planned = self._decide(unit, ends)
            try:
                if unit.events or unit.others:
                    await self.journal.commit(unit)
                    self._follow_up(unit)
            except Conflict as conflict:
                (stream,) = conflict.args
                if stream == self.journal.stream:
                    await self._catch_up()
                elif not await self.ctx.refresh_bans(stream):
                    raise Stale from None
            except StoreError:
                self._doubted_end = ends
                raise
            else:
                if ends:
                    self.jobs.pop(ends, None)
                return planned

    def _decide(self, unit: UnitOfWork, ends: Step | None) -> dict[Step, Job]:
        """Add to the draft every step that needs no waiting, and give the jobs of the rest."""
        while True:
            if claim := self._claim(unit.state):
                unit.add(claim)
            planned = {}
            wanted = self._own_steps(unit.state)
            if self.blocked and wanted and all(step in self.blocked for step in wanted):
                error = self.blocked[wanted[0]]
                unit.add([ev.StopRequested(status="failed", error=error, suspends=True)])
                continue
            for step in wanted:
                is_under_way = (step in self.jobs and step != ends) or step in self.blocked
                if is_under_way or (self.ctx.host.closing and isinstance(step, _NEW_WORK)):
                    continue
                try:
                    plan = self._plan(unit.state, step)
                except Exception as fault:
                    if unit.state.turn.stop or not unit.state.turn.is_open:
                        raise
                    plan = self._failed(fault, step)
                if isinstance(plan, list):
                    unit.add(plan)
                    break
                planned[step] = plan
            else:
                return planned

    def _plan(self, state: SessionState, step: Step) -> Plan:
        ctx = self.ctx
        if isinstance(step, _MAY_NEED_DEPS) and ctx.can_load_deps(state):
            return partial(ctx.load_deps, state)
        match step:
            case steps.PrepareRequest():
                return prepare_request(ctx, state)
            case steps.CallModel():
                ctx.check_secrets(state)
                return partial(call_model, ctx, state)
            case steps.AdmitCall():
                return admission(Call(ctx, state, step.call_id))
            case steps.RunTool():
                return Call(ctx, state, step.call_id).plan(running.run)
            case steps.EndTurn():
                ended = ev.TurnEnded(status=step.status, error=step.error)
                return [*interrupted_reply(ctx, state), ended]
            case steps.StopTool():
                return Call(ctx, state, step.call_id).plan(running.stop)
            case steps.StartTurn():
                return begin_turn(ctx, state, state.queue[0].text, None)
            case steps.CheckInput():
                return partial(check_input, ctx, state)
            case steps.Wait():
                return [ev.TurnWaiting()]
        assert_never(step)

    def _claim(self, state: SessionState) -> Changes:
        """Become the owner of a turn that has work to do and nobody to do it."""
        turn = state.turn
        if self.ctx.host.closing:
            return []
        if turn.status == "running" and turn.owner == self._dead_owner:
            given_up = failure(STALLED) if turn.stalls >= MAX_STALLS else []
            return [resumed(self.ctx, "crash"), *given_up]
        expired = self._expired(state) if state.deadline else []
        if turn.status == "waiting" and (expired or next_steps(state)):
            return [resumed(self.ctx, "wait"), *expired]
        return expired

    def _expired(self, state: SessionState) -> Changes:
        changes: Changes = []
        for call in state.turn.calls:
            wait = call.waiting
            if wait and call.needs_answer and wait.deadline and wait.deadline <= ambient.now():
                settings = self.ctx.settings(state)
                ending = _UNAPPROVED if wait.kind == "approval" else _UNANSWERED
                changes += result(call, *ending, settings, expired=True)
        return changes

    def _own_steps(self, state: SessionState) -> list[Step]:
        me, turn = self.ctx.host.owner, state.turn
        if turn.is_open:
            if turn is not self._steps[0]:  # Each state is asked about several times.
                self._steps = turn, next_steps(state) if turn.owner == me else []
            return self._steps[1]
        if state.queue and state.queue[0].owner in (me, None, self._dead_owner):
            return next_steps(state)
        return []

    def _moved_on(self, before: SessionState, planned: dict[Step, Job]) -> None:
        state = self.state
        wanted = self._own_steps(state)
        for step in [*self.jobs]:
            if step not in wanted:
                self._drop_job(step)
        if self._held_up:
            self._held_up = {step: by for step, by in self._held_up.items() if step in wanted}
        if self.blocked:
            self.blocked = {step: why for step, why in self.blocked.items() if step in wanted}
        for step, job in planned.items():
            # Whoever causes a step may be another client than the turn's, so it inherits nothing.
            self.jobs[step] = asyncio.create_task(self._perform(step, job), context=Context())
        if self.ctx.privates and not self.journal.in_doubt:
            self.ctx.release_privates()
        if state.seq != before.seq:
            self.ctx.live.moved.fire()
            if state.turn.status != "running" or state.turn.number != before.turn.number:
                self.settled.fire()
        if self.ctx.host.closing:
            self.give_up_if_stuck()

    def _start_over(self, error: Outage) -> None:
        """The store has lost events, so the jobs and the callers may rest on some that are gone."""
        for step in [*self.jobs]:
            self._drop_job(step)
        self.interrupt(error)

    def _drop_job(self, step: Step) -> None:
        if (task := self.jobs.pop(step)) is not asyncio.current_task():
            task.cancel()

    def _follow_up(self, unit: UnitOfWork) -> None:
        ctx = self.ctx
        for each in unit.base.turn.calls:  # A runner keeps a result until it is safe in the log.
            if each.started and not unit.state.turn.call(each.call.call_id):
                agent = ctx.setups.swarm.agent(each.call.agent)
                if not agent.operator and (
                    runner := ctx.host.runners.ready(agent.name, ctx.session)
                ):
                    runner.tell(AgentHost.forget, each.call.call_id)
        self.dispatcher.add(unit)
        for ended in unit.done:
            start_post_turn(ctx, ended, lambda changes: self.record(lambda _: changes))

    async def _perform(self, step: Step, job: Job) -> None:
        try:
            changes = await job()
            self._held_up.pop(step, None)
        except Exception as error:
            if isinstance(error, RuntimeClosed) and self.ctx.host.closing:
                self.jobs.pop(step, None)  # The step is left to the next runtime.
                return self.give_up_if_stuck()
            if self._can_wait_out(step, error):
                await asyncio.sleep(_AFRESH_SECONDS)
                changes = []  # The step is planned afresh, as it would be after a crash.
            else:
                changes = self._failed(error, step)

        def is_mine() -> bool:
            return self.jobs.get(step) is asyncio.current_task()

        def if_still_wanted(state: SessionState) -> Changes:
            return changes if is_mine() and step in self._own_steps(state) else []

        pause = 0.05
        while True:
            try:
                return await self.record(if_still_wanted, ends=step if is_mine() else None)
            except Stale:
                changes = []  # The step is then planned afresh.
            except StoreError as error:  # What has happened is kept until the store takes it.
                self._tell_of_outage(error)
                await asyncio.sleep(pause := min(pause * 2, 2))
            except Exception as error:
                changes = self._failed(error, step)
                await asyncio.sleep(pause := min(pause * 2, 2))
            if not is_mine():  # Nothing would cancel it now, and a refresh does what is left.
                return None

    def _can_wait_out(self, step: Step, error: Exception) -> bool:
        """Whether the error is no fault of the turn's, and may pass."""
        # A stop that is given up leaves its call running, so it outlasts a locked file too.
        # Each resume starts its clock anew, so the limit on resumes ends it as well.
        insists = isinstance(step, steps.StopTool) and self.state.turn.stalls <= MAX_STALLS
        passing = StoreError if insists else Outage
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

    def _failed(self, error: Exception, step: Step | None = None) -> Changes:
        if isinstance(error, UnstoredValueLost) and step and not isinstance(step, steps.StopTool):
            self.blocked[step] = str(error)
            return []
        if isinstance(error, SwarmlogError | ProviderError):
            why = str(error)
        else:
            logger.error("A step of session %r failed.", self.ctx.session, exc_info=error)
            why = describe(error)
        if isinstance(step, steps.StopTool):  # Failing the turn would only plan this step again.
            return [lambda state: running.abandon(Call(self.ctx, state, step.call_id), why)]
        return failure(why)
