"""The core and an executor on a scratch log, with steps that end in their recorded order.

A step is planned when it was then, and is held until the recording comes to its events. What it
makes is compared with those, and it is those that are stored: so ids, times and numbers stay the
recording's, and an ignored difference has no consequences. For that, steps are taken one at a
time, where `decide` would join them. Who took a turn over, and when, is in the recording.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from swarmlog.actors.turn.core import effects, navigation, steps
from swarmlog.actors.turn.core.changes import Stale
from swarmlog.actors.turn.core.decide import Decision, fail_step
from swarmlog.actors.turn.core.effects import Effect, Plan
from swarmlog.actors.turn.core.env import Env, Prepared
from swarmlog.actors.turn.core.planning import plan_step
from swarmlog.actors.turn.core.setups import Setups
from swarmlog.actors.turn.core.steps import Step, next_steps
from swarmlog.actors.turn.journal import Journal
from swarmlog.actors.turn.step_context import StepContext, Unfinished
from swarmlog.definitions.model import IN_PROCESS
from swarmlog.definitions.settings import Settings
from swarmlog.definitions.swarm import Swarm
from swarmlog.events import types as ev
from swarmlog.events.errors import Outage, RuntimeGone
from swarmlog.events.log import Append
from swarmlog.events.values import Digest
from swarmlog.history import differences
from swarmlog.history.comparing import Comparison
from swarmlog.history.differences import Difference, Mismatch
from swarmlog.history.recording import Recording, ScratchLog
from swarmlog.history.replay_executor import ReplayExecutor
from swarmlog.history.tape import Tape
from swarmlog.projections.session import fold
from swarmlog.projections.state import SessionState
from swarmlog.providers.scripted import ScriptedModel


class Rerun:
    """Compares today's code with one session of a recording.

    Args:
        above: For a child, the sessions above it, as they were when it began.
    """

    def __init__(
        self,
        swarm: Swarm,
        recording: Recording,
        session: str,
        above: Mapping[str, Sequence[ev.Event]],
        ignored: frozenset[str],
        deps: Any,
    ) -> None:
        self._recording, self._session, self._ignored = recording, session, ignored
        self._tape = Tape(recording.sessions[session])
        log: Any = ScratchLog({**above, session: []}, recording.blobs)
        for event in self._tape.events:
            if type(event) is ev.Forked:  # Its copies were made under that name.
                log.alias(event.source, session)
        setups = Setups(swarm)
        self._journal = Journal(log, session, setups.horizon)
        self._executor = ReplayExecutor(self._journal, self._tape, deps)
        self._ctx = StepContext(
            session=self._tape.source(0) or session,
            setups=setups,
            host=self._executor.host(setups),
            journal=self._journal,
            executor=self._executor,
        )
        self._setups: dict[Digest | None, Setups] = {None: setups}
        self._prepared: Prepared | None = None
        self._planned: dict[Step, Effect | None] = {}
        """The next steps. One without an effect is worked out in its turn, as it was then."""
        self.difference: Difference | None = None
        self.excused: list[int] = []
        """The first events of the steps that differ, but that the recording cannot decide."""

    @property
    def state(self) -> SessionState:
        return self._journal.state

    async def play(self) -> None:
        while self._tape.next(seq := self.state.seq) and not self.difference:
            given = self._tape.from_outside(self.state)
            step = None if given or not self._planned else self._tape.author(seq, self._planned)
            if step is None or isinstance(step, steps.StartTurn):
                await self._give(given or [self._tape.events[seq]])
                continue
            for _ in range(2):  # A step that was stale is planned afresh.
                if self.state.seq == seq and not self.difference:
                    await self._take(step)
            if self.state.seq == seq and not self.difference:
                await self._give(self._tape.step(seq))

    async def _take(self, step: Step) -> None:
        """Perform a step, and store the recorded events that it accounts for."""
        seq = self.state.seq
        decision = await self._outcome(step, self._planned.pop(step))
        comparison = self._comparison()
        comparison.take(decision.unit, decision.env.prepared)
        self._prepared = None if comparison.has_parted else decision.env.prepared
        self._conclude(comparison, seq + 1)
        await self._store([] if comparison.found else comparison.taken)

    async def _outcome(self, step: Step, effect: Effect | None) -> Decision:
        self._executor.begin_step()
        decision = Decision.empty(self.state, env := self._env())
        try:
            decision.add(await self._ctx.perform(effect or self._plan(step)))
        except (Stale, Unfinished, Outage, RuntimeGone):
            return Decision.empty(self.state, env)
        except Exception as error:
            fail_step(decision := Decision.empty(self.state, env), step, error)
        return decision

    def _plan(self, step: Step) -> Plan:
        if isinstance(step, steps.StopTool):
            return [*self._tape.attempt(self.state.seq)]
        if (
            isinstance(step, steps.CallModel) and not self._prepared
        ):  # Today's code made no request.
            return [*self._tape.step(self.state.seq)]
        return plan_step(self.state, step, self._env())

    def _env(self) -> Env:
        return self._ctx.env(self.state, prepared=self._prepared)

    async def _store(self, events: Sequence[ev.Event]) -> None:
        journal = self._journal
        await journal.log.append(Append(journal.stream, self.state.seq, events))
        journal.state = fold(self.state, events)
        self._ctx.privates[self.state.turn.ask.key] = self._executor.private(self.state)
        planned = self._planned
        self._planned = {
            step: planned[step] if step in planned else self._effect_of(step)
            for step in next_steps(self.state)
        }

    def _effect_of(self, step: Step) -> Effect | None:
        with suppress(
            Exception
        ):  # It is raised again in the step's turn, and fails the turn there.
            if not isinstance(plan := self._plan(step), list):
                return plan
        return None

    async def _give(self, events: list[ev.Event]) -> None:
        """Store events that no step of today's code accounts for."""
        first, ctx = events[0], self._ctx
        if isinstance(first, ev.TurnStarted | ev.TurnResumed):
            noted = next((each.value for each in events if type(each) is ev.Noted), None)
            self._planned, self._ctx = {}, replace(ctx, setups=self._overridden(noted))
            hooks = self._recording.value(noted)["hooks"] if noted else ()
            self._executor.begin_turn(first, self._ctx.setups, hooks)
        elif isinstance(first, ev.Forked):
            self._ctx = replace(ctx, session=self._tape.source(first.seq) or self._session)
        agent = navigation.active(self._ctx.setups.swarm, self.state)
        await self._store(events)
        if isinstance(first, ev.TurnStarted):
            await self._check_start(first, agent)

    async def _check_start(self, started: ev.TurnStarted, agent: str) -> None:
        """Today's code may begin with another agent, or check a message that then had no check."""
        comparison, following = self._comparison(), self._tape.next(self.state.seq)
        self._executor.begin_step()
        if agent != started.agent:
            comparison.differs(started, [Mismatch("agent", started.agent, agent)])
        is_new = self._ctx.setups.checks_input and not (started.unchecked or self.state.parent)
        if is_new and following and not comparison.found:
            step, effect = steps.CheckInput(started.turn), effects.AskInputPolicies(self.state)
            made = (await self._outcome(step, effect)).unit.events
            if made and type(made[0]) is not ev.InputPassed:
                mismatch = differences.in_type(following, made[0])._replace(kind="policy")
                comparison.differs(following, [mismatch])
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

    def _comparison(self) -> Comparison:
        return Comparison(self._ctx, self._executor, self._recording, self._tape, self._ignored)

    def _conclude(self, comparison: Comparison, seq: int) -> None:
        if comparison.found:
            self.difference = Difference(self._session, *comparison.found)
        elif comparison.is_excused:
            self.excused.append(seq)
