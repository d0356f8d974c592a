"""Checking today's code against a recording, up to the first difference.

The core and an executor run on a scratch log. A step is planned when it was then, and is held until
the recording comes to its events. What it makes is compared with those, and it is those that are
stored: so ids, times and numbers stay the recording's, and an ignored difference has no
consequences. For that, steps are taken one at a time, where `decide` would join them. Who took a
turn over, and when, is in the recording.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from swarmlog.actors.turn.core import effects, navigation, steps
from swarmlog.actors.turn.core.changes import Stale, UnitOfWork
from swarmlog.actors.turn.core.decide import Decision, fail_step
from swarmlog.actors.turn.core.effects import Effect, Plan
from swarmlog.actors.turn.core.env import Env, Prepared
from swarmlog.actors.turn.core.planning import plan_step
from swarmlog.actors.turn.core.setups import Setup, Setups
from swarmlog.actors.turn.core.steps import Step, all_steps
from swarmlog.actors.turn.journal import Journal
from swarmlog.actors.turn.step_context import StepContext, Unfinished
from swarmlog.definitions.model import IN_PROCESS
from swarmlog.definitions.settings import Settings
from swarmlog.definitions.swarm import Swarm
from swarmlog.events import types as ev
from swarmlog.events.codec import unpack
from swarmlog.events.errors import Outage, RuntimeGone, StoreError, describe
from swarmlog.events.log import Append, session_stream
from swarmlog.events.scratch_log import ScratchLog
from swarmlog.events.tenants import beside
from swarmlog.events.types import Event
from swarmlog.events.values import Digest
from swarmlog.history import differences
from swarmlog.history.differences import Difference, Mismatch
from swarmlog.history.replay_executor import ReplayExecutor
from swarmlog.history.tape import NOTES, Tape, is_accident, opens_step
from swarmlog.projections.session import apply, fold
from swarmlog.projections.state import SessionState
from swarmlog.providers.scripted import ScriptedModel
from swarmlog.recording import Recording, children_of

_FROM_CODE_ALONE = ("tools", "model", "options", "settings")
_HOOKS_CAN_CHANGE = {
    "history_filter": ("context", "steps"),
    "validate_tool_call": ("calls", "approval", "agent", "steps"),
    "map_tool_calls": ("calls", "output", "steps"),
    **dict.fromkeys(
        ("map_output", "transform_output", "validate_output", "rescue"),
        ("output", "calls", "policy", "steps"),
    ),
}


@dataclass
class CheckResult:
    events: int = 0
    difference: Difference | None = None
    unchecked: dict[str, list[int]] = field(default_factory=dict)
    """For each session, the events at which a step began that the recording cannot decide."""

    def doubts(self) -> list[str]:
        return [
            f"Session '{session}' could not be checked in full at event "
            f"{', '.join(map(str, seqs))}: the recording lacks what a hook or a function was given."
            for session, seqs in self.unchecked.items()
        ]


async def check(
    swarm: Swarm, recording: Recording, ignored: frozenset[str] = frozenset(), deps: Any = None
) -> CheckResult:
    """Check each session of the recording, where a parent comes before its children."""
    verdict = CheckResult()
    due: dict[str, Mapping[str, Sequence[Event]]] = {recording.session: {}}
    for session, events in recording.sessions.items():
        _check_order(session, events)
        above = due.get(session, {})
        rerun = Rerun(swarm, recording, session, above, ignored, deps)
        await rerun.play()
        verdict.events += rerun.state.seq
        if rerun.excused:
            verdict.unchecked[session] = rerun.excused
        if rerun.difference:
            verdict.difference = rerun.difference
            break
        for child, seq in children_of(events).items():
            if (child := beside(session, child)) in recording.sessions:
                due[child] = {**above, session: events[:seq]}
    return verdict


def _check_order(session: str, events: Sequence[Event]) -> None:
    """An event that cannot be folded is reported as damage, and not as a difference."""
    state = SessionState(horizon=0)
    for event in events:
        try:
            state = apply(state, event)
        except Exception as error:
            raise StoreError(
                f"Event {event.seq} of {session_stream(session)!r} is damaged: it cannot follow "
                f"those before it ({describe(error)})."
            ) from error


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
            if type(event) is ev.Forked:  # The copied events name the source session.
                log.alias(beside(session, event.source), session)
        setups = Setups(swarm)
        self._journal = Journal(log, session, setups.horizon)
        self._executor = ReplayExecutor(self._journal, self._tape, deps)
        self._ctx = StepContext(
            session=beside(session, self._tape.source(0) or session),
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
            possible = [] if given else self._tape.possible_authors(self.state, self._planned)
            step = self._tape.author(seq, possible) if possible else None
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
        # Today's code has made no request, so the recorded reply stands.
        if isinstance(step, steps.CallModel) and not self._prepared:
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
            for step in all_steps(self.state)
        }

    def _effect_of(self, step: Step) -> Effect | None:
        # An error is raised again when the step is taken, and fails the turn there.
        with suppress(Exception):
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
            source = self._tape.source(first.seq) or self._session
            self._ctx = replace(ctx, session=beside(self._session, source))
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

    def _comparison(self) -> "Comparison":
        return Comparison(self._ctx, self._executor, self._recording, self._tape, self._ignored)

    def _conclude(self, comparison: "Comparison", seq: int) -> None:
        if comparison.found:
            self.difference = Difference(self._session, *comparison.found)
        elif comparison.is_excused:
            self.excused.append(seq)


class Comparison:
    """Compares the events of one step with the recorded ones.

    `taken` holds the recorded events that the step accounts for, and `found` the first difference.
    """

    def __init__(
        self,
        ctx: StepContext,
        replay: ReplayExecutor,
        recording: Recording,
        tape: Tape,
        ignored: frozenset[str],
    ) -> None:
        self._ctx, self._recording, self._tape, self._ignored = ctx, recording, tape, ignored
        self._replay, self._state = replay, ctx.journal.state
        self._setup: Setup | None = None
        self._blobs: dict[Digest, bytes] = {}
        self.taken: list[ev.Event] = []
        self.found: tuple[ev.Event, list[Mismatch]] | None = None
        self.has_parted = False
        """Whether today's code has gone another way, so that its request is of no more use."""
        self.is_excused = False
        """Whether something differed that the recording holds too little to judge."""

    def take(self, unit: UnitOfWork, prepared: Prepared | None) -> None:
        setup = self._setup = prepared.setup if prepared else None
        self._blobs = dict([*unit.blobs, *(setup.blobs if setup else ())])
        made = [each for each in unit.events if not isinstance(each, (*NOTES, ev.SetupChanged))]
        is_refusal = any(type(each) is ev.Refused for each in made)
        for today in made:
            if not (recorded := self._next()):
                return
            if type(today) is ev.ModelRequested and not (recorded := self._past_setup(recorded)):
                return
            if type(recorded) is not type(today):
                self._part_ways(recorded, today)
                return
            kind = "policy" if is_refusal else differences.kind_of(recorded)
            if self.differs(recorded, self._changes(recorded, today, kind)):
                return
            if isinstance(recorded, ev.CallWaiting) and isinstance(today, ev.CallWaiting):
                # Otherwise an ignored change of a tool would have its approval asked for again.
                recorded = recorded.model_copy(update={"signature": today.signature})
            self.taken.append(recorded)

    def differs(self, recorded: ev.Event, changes: Iterable[Mismatch]) -> bool:
        counted = [each for each in changes if each.kind not in self._ignored]
        sure = [each for each in counted if self._is_sure(each)]
        self.is_excused |= len(sure) < len(counted)
        if sure:
            self.found = recorded, sure
        return bool(sure)

    @property
    def _seq(self) -> int:
        return self._state.seq + len(self.taken)

    def _next(self) -> ev.Event | None:
        """The next recorded event, or None if a fork or the recording's end cut the step short."""
        while isinstance(event := self._tape.next(self._seq), NOTES):
            self.taken.append(event)
        return None if type(event) is ev.Forked else event

    def _past_setup(self, recorded: ev.Event) -> ev.Event | None:
        """A setup is stored only when it changes, so the one in force is what counts."""
        if not isinstance(recorded, ev.SetupChanged | ev.ModelRequested):
            return recorded
        setup = recorded if isinstance(recorded, ev.SetupChanged) else self._state.setup
        assert setup and self._setup
        if self.differs(recorded, differences.in_setup(setup, self._setup.event, self._value)):
            return None
        if setup is recorded:
            self.taken.append(recorded)
        return self._next()

    def _part_ways(self, recorded: ev.Event, today: ev.Event) -> None:
        """Note an event of another type. If that is ignored, the session goes on as recorded."""
        change = differences.in_type(recorded, today)
        if not is_accident(recorded, self._state) and self.differs(recorded, [change]):
            return
        has_written = any(not isinstance(each, NOTES) for each in self.taken)
        is_later = self.taken and self.taken[-1].commit != recorded.commit
        if not (has_written and (opens_step(recorded) or is_later)):
            self.taken += self._tape.step(self._seq)
        self.has_parted = True

    def _changes(self, recorded: ev.Event, today: Any, kind: str) -> Iterator[Mismatch]:
        match recorded:
            case ev.ModelRequested():
                return differences.in_context(recorded, today, self._tape.events, self._value)
            case ev.ModelConsulted():
                return differences.in_consultation(recorded, today, self._value)
            case ev.Message() if self._is_placeholder(recorded, today):
                today = today.model_copy(update={"text": recorded.text})
            case ev.ToolCall() if not recorded.step and not self._maps_calls():
                # The recorded arguments may have been redacted.
                today = today.model_copy(update={"arguments": recorded.arguments})
            case ev.StopRequested() if is_accident(recorded, self._state):
                today = recorded
        return differences.in_fields(recorded, today, kind)

    def _is_placeholder(self, recorded: ev.Message, today: ev.Message) -> bool:
        drawn_from = self._ctx.settings(self._state).placeholders
        return not self._state.turn.request and {recorded.text, today.text} <= {*drawn_from}

    def _is_sure(self, change: Mismatch) -> bool:
        if self._replay.is_choice_unsure and change.kind in ("model", "options"):
            return False
        if self._replay.is_unsure:
            return change.kind in _FROM_CODE_ALONE
        if any(change.kind in _HOOKS_CAN_CHANGE.get(name, ()) for name in self._replay.configured):
            return False
        # A reply's calls are stored as these two hooks left them, and not at all if one failed.
        hooks, ahead = self._ctx.hooks(self._state), self._replay.ahead()
        if not (self._state.turn.request and self._maps_calls()):
            return True
        if any(type(each) is ev.StopRequested and each.code == "mapper" for each in ahead):
            return False
        if not any(type(each) is ev.ToolCall for each in ahead):
            return True
        may_have_had_no_text = hooks.map_output and not getattr(ahead[0], "written", None)
        return change.kind != "calls" and not may_have_had_no_text

    def _maps_calls(self) -> bool:
        hooks = self._ctx.hooks(self._state)
        return bool(hooks.map_output or hooks.map_tool_calls)

    def _value(self, digest: Digest) -> Any:
        return unpack(self._blobs.get(digest) or self._recording.blobs[digest])
