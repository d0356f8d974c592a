"""The real driver on a scratch log, whose steps end in the order in which they were recorded.

A step is planned when it was then, and is held until the recording comes to its events. What it
makes is compared with those, and it is those that are stored: so ids, times and numbers stay the
recording's, and an ignored difference has no consequences.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from swarmlog.actors.session.driver import Driver, Opening
from swarmlog.actors.turn.calls import running
from swarmlog.actors.turn.calls.call import Call
from swarmlog.actors.turn.core import navigation, steps
from swarmlog.actors.turn.core.setups import Setups
from swarmlog.actors.turn.core.steps import Step, next_steps
from swarmlog.actors.turn.journal import Changes, Command, UnitOfWork
from swarmlog.actors.turn.policies import check_input
from swarmlog.actors.turn.step_context import Job, Plan, performed
from swarmlog.definitions.agent import Delegate, WorkflowTool
from swarmlog.definitions.model import IN_PROCESS
from swarmlog.definitions.settings import Settings
from swarmlog.definitions.swarm import Swarm
from swarmlog.events import types as ev
from swarmlog.events.values import Digest
from swarmlog.history import differences
from swarmlog.history.comparing import Comparison
from swarmlog.history.differences import Difference, Mismatch
from swarmlog.history.recording import Recording, ScratchLog
from swarmlog.history.stand_ins import Nobody, RecordedContext, lonely_host
from swarmlog.history.tape import Tape
from swarmlog.projections.state import SessionState
from swarmlog.providers.scripted import ScriptedModel


class Rerun(Driver):
    """
    Args:
        above: For a child, the sessions above it, as they were when it began.
    """

    ctx: RecordedContext

    def __init__(
        self,
        swarm: Swarm,
        recording: Recording,
        session: str,
        above: Mapping[str, Sequence[ev.Event]],
        ignored: frozenset[str],
        deps: Any,
    ) -> None:
        log, nobody = ScratchLog({**above, session: []}, recording.blobs), Nobody()
        super().__init__(session, lonely_host(log, Setups(swarm), nobody))
        self._recording, self._session, self._ignored = recording, session, ignored
        self._tape = Tape(recording.sessions[session])
        for event in self._tape.events:
            if type(event) is ev.Forked:  # Its copies were made under that name.
                log.alias(event.source, session)
        self.ctx = nobody.ctx = RecordedContext(self.ctx, self._tape, deps)
        self.ctx.session = self._tape.source(0) or session
        self._cues: defaultdict[Step, asyncio.Event] = defaultdict(asyncio.Event)
        self._setups: dict[Digest | None, Setups] = {None: self.ctx.setups}
        self.difference: Difference | None = None
        self.excused: list[int] = []
        """The first events of the steps that differ, but that the recording cannot decide."""

    async def play(self) -> None:
        try:
            while self._tape.next(self.state.seq) and not self.difference:
                await self._play_next()
        finally:
            await self._drop_jobs()

    async def record(
        self,
        command: Command,
        refresh: bool = False,
        opening: Opening | None = None,
        ends: Step | None = None,
    ) -> None:
        await super().record(partial(self._compared, command) if ends else command, ends=ends)

    async def _play_next(self) -> None:
        seq = self.state.seq
        given = self._tape.from_outside(self.state)
        step = None if given or not self.jobs else self._tape.author(seq, self.jobs)
        if step is None or isinstance(step, steps.StartTurn):
            await self._give(given or [self._tape.events[seq]])
            return
        for _ in range(2):  # A step that was stale has been planned afresh.
            if self.state.seq == seq and not self.difference:
                self.ctx.begin_step()
                self._cues[step].set()
                await self.jobs[step]
        if self.state.seq == seq and not self.difference:
            await self._give(self._tape.step(seq))

    async def _give(self, events: list[ev.Event]) -> None:
        first = events[0]
        if isinstance(first, ev.TurnStarted | ev.TurnResumed):
            await self._drop_jobs()
            self.ctx.has_crashed = isinstance(first, ev.TurnResumed) and first.after == "crash"
            noted = next((each.value for each in events if type(each) is ev.Noted), None)
            self.ctx.setups = self.ctx.host.setups = self._overridden(noted)
            hooks = self._recording.value(noted)["hooks"] if noted else ()
            self.ctx.configured = {*hooks} - {*self.ctx.setups.swarm.configured_hooks}
        elif isinstance(first, ev.Forked):
            self.ctx.session = self._tape.source(first.seq) or self._session
        agent = navigation.active(self.ctx.setups.swarm, self.state)
        await self.record(lambda _: [*events])
        if isinstance(first, ev.TurnStarted):
            await self._check_start(first, agent)

    async def _check_start(self, started: ev.TurnStarted, agent: str) -> None:
        """Today's code may begin with another agent, or check a message that then had no check."""
        comparison, following = self._comparison(), self._tape.next(self.state.seq)
        self.ctx.begin_step()
        if agent != started.agent:
            comparison.differs(started, [Mismatch("agent", started.agent, agent)])
        is_new = self.ctx.setups.checks_input and not (started.unchecked or self.state.parent)
        if is_new and following and not comparison.found:
            unit = UnitOfWork(self.state)
            try:
                unit.add(await check_input(self.ctx, self.state))
            except Exception as error:
                unit.add(self._failed(error))
            if type(first := unit.events[0]) is not ev.InputPassed:
                change = differences.in_type(following, first)._replace(kind="policy")
                comparison.differs(following, [change])
        self._conclude(comparison, started.seq)

    def _overridden(self, noted: Digest | None) -> Setups:
        if noted and noted not in self._setups:
            swarm, overrides = self._setups[None].swarm, self._recording.value(noted)
            known = {k: v for k, v in overrides["settings"].items() if k in Settings.model_fields}
            swarm = swarm.with_configuration(swarm.configuration.changed(known))
            if model := overrides["model"]:
                swarm = swarm.with_model(ScriptedModel([]) if model == IN_PROCESS else model)
            self._setups[noted] = Setups(swarm)
        return self._setups[noted]

    async def _drop_jobs(self) -> None:
        jobs, self.jobs = self.jobs, {}
        for task in jobs.values():
            task.cancel()
        await asyncio.gather(*jobs.values(), return_exceptions=True)

    def _comparison(self) -> Comparison:
        return Comparison(self.ctx, self._recording, self._tape, self._ignored)

    def _compared(self, command: Command, state: SessionState) -> Changes:
        unit, comparison = UnitOfWork(state), self._comparison()
        unit.add([command])
        comparison.take(unit)
        self._conclude(comparison, state.seq + 1)
        return [] if comparison.found else [*comparison.taken]

    def _conclude(self, comparison: Comparison, seq: int) -> None:
        if comparison.found:
            self.difference = Difference(self._session, *comparison.found)
        elif comparison.is_excused:
            self.excused.append(seq)

    def _plan(self, state: SessionState, step: Step) -> Plan:
        """Always a job. One that needs no waiting is worked out in its turn, as it was then."""
        with suppress(Exception):  # It is raised again by the job, and fails the turn there.
            if callable(plan := self._planned(state, step)):
                return plan
        return lambda: performed(self._planned(self.state, step))

    def _planned(self, state: SessionState, step: Step) -> Plan:
        match step:
            case steps.RunTool():
                return Call(self.ctx, state, step.call_id).plan(self._run)
            case steps.StopTool():
                return [*self._tape.attempt(state.seq)]
            case steps.CallModel() if self.ctx.setup is None:  # Today's code made no request.
                return [*self._tape.step(state.seq)]
            case steps.StartTurn():
                return []
        return super()._plan(state, step)

    def _run(self, call: Call) -> Plan:
        if isinstance(call.tool, WorkflowTool | Delegate):
            return running.run(call)
        return [*self._tape.attempt(self.state.seq)]

    async def _perform(self, step: Step, job: Job) -> None:
        await self._cues[step].wait()
        del self._cues[step]
        await super()._perform(step, job)

    def _own_steps(self, state: SessionState) -> list[Step]:
        return next_steps(state)

    def _claim(self, state: SessionState) -> Changes:
        return []  # Who resumed a turn, and when, is in the recording.

    def _follow_up(self, unit: UnitOfWork) -> None:
        """Nobody is told, and nothing is done after a turn."""
