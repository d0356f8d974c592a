"""The whole decision: from a state and a command to events to store and effects to start."""

from dataclasses import dataclass, field, replace
from typing import assert_never

from swarmlog.actors.requests import Answer, NewSignal, Private
from swarmlog.actors.turn.core import (
    background,
    commands,
    inbox,
    navigation,
    steps,
    takeover,
    timers,
    workflows,
)
from swarmlog.actors.turn.core.call import Call
from swarmlog.actors.turn.core.changes import (
    STALLED,
    AppendBans,
    Autoban,
    Changes,
    Detach,
    FeatureStateIs,
    HandOver,
    Merge,
    Stale,
    StateVersionIs,
    UnitOfWork,
    UnknownCallsAre,
    Withdraw,
    failure,
    has_stalled,
    result,
)
from swarmlog.actors.turn.core.commands import (
    Command,
    EffectDone,
    EffectFailed,
    Open,
    Send,
    SessionCommand,
    Store,
    Suspect,
    Tick,
    ToExisting,
)
from swarmlog.actors.turn.core.effects import Effect
from swarmlog.actors.turn.core.env import Env, Prepared
from swarmlog.actors.turn.core.planning import plan_step, resume_turn
from swarmlog.actors.turn.core.steps import Step, next_steps, own_steps, state_for
from swarmlog.definitions.context import UnstoredValueLost
from swarmlog.definitions.model import ProviderError
from swarmlog.events import types as ev
from swarmlog.events.codec import Blob
from swarmlog.events.errors import SwarmlogError, describe
from swarmlog.events.failures import code_of
from swarmlog.events.log import Append
from swarmlog.events.values import Outcome
from swarmlog.projections.bans import banning
from swarmlog.projections.state import SessionState, debounced_until

_NEW_WORK = (
    steps.StartTurn,
    steps.CheckInput,
    steps.DropTurns,
    steps.MergeMessage,
    steps.PrepareRequest,
    steps.AdmitCall,
)
"""The steps that a closing runtime leaves to the next one."""
LACKS_DEPS = "A restart has lost the deps that this step needs. Approve it with deps=…."
_UNAPPROVED: tuple[Outcome, str] = "denied", "Nobody approved the call in time."
_UNANSWERED: tuple[Outcome, str] = "unknown", "No result came in time."


@dataclass
class Decision:
    unit: UnitOfWork
    """The events to append."""
    env: Env
    """What the process knows from now on: its `setups`, `privates`, `blocked` and `prepared`."""
    met: SessionState
    """The state that the command met."""
    effects: dict[Step, Effect] = field(default_factory=dict)
    """The effects to start once the events are stored."""
    wanted: list[Step] = field(default_factory=list)
    """The steps that are next by then. The effect of any other step is to be cancelled."""
    bans: AppendBans | None = None
    refusal: SwarmlogError | None = None
    """The error for the caller, if the command is refused. Nothing is then stored or started."""
    faults: list[Exception] = field(default_factory=list)
    """The errors that have failed a step while it was planned."""

    @classmethod
    def empty(cls, state: SessionState, env: Env) -> "Decision":
        return cls(UnitOfWork(state, env.now, env.commit), env, state)

    def add(self, changes: Changes) -> None:
        """Raises `Stale` if a precondition does not hold."""
        for change in changes:
            match change:
                case ev.Event() | Blob() | Append():
                    self.unit.add(change)
                case Prepared():
                    if change != self.env.prepared:
                        self.env = replace(self.env, prepared=change)
                case AppendBans():
                    self.bans = AppendBans((self.bans or AppendBans()).events + change.events)
                case UnknownCallsAre() | StateVersionIs() | FeatureStateIs():
                    if not change.holds(self.unit.state):
                        raise Stale
                case HandOver():
                    self.add(navigation.hand_off(self.unit.state, *change, self.env))
                case Detach():
                    self.add(background.detach(self.unit.state, change, self.env))
                case Withdraw():
                    self.add(background.withdraw(self.unit.state, change.call, self.env))
                case Merge():
                    self.add(inbox.merge(self.unit.state, self.env))
                case Autoban():
                    self.add(_autoban(self.unit.state.client, change.policy, self.env))
                case _:
                    assert_never(change)


def decide(state: SessionState, command: Command, env: Env) -> Decision:
    """The events to append, and the effects to start once they are stored. Pure.

    Raises `Stale` if the command's changes rest on something that no longer holds.
    """
    decision = Decision.empty(state, env)
    if env.blocked:
        wanted = own_steps(state, env.owner, env.dead_owner)
        decision.env = replace(env, blocked=tuple(e for e in env.blocked if e[0] in wanted))
    if not state.turn.is_open:
        _use_latest_setups(decision)
    if _expired(state, env):
        decision.add(_claim(state, decision.env))  # A late answer must find its wait ended.
    for each in state.background:
        decision.add(_expired(decision.unit.state._replace(turn=each.turn), decision.env))
    try:
        _carry_out(decision, command)
    except SwarmlogError as refusal:
        # The process keeps the `deps` of a refused message, which may be a running turn's repeat.
        return replace(Decision.empty(state, decision.env), refusal=refusal)
    ended = command.step if isinstance(command, (EffectDone, EffectFailed)) else None
    while _take_step(decision, ended):
        pass
    return decision


def _use_latest_setups(decision: Decision) -> None:
    if decision.env.setups is not decision.env.latest:
        decision.env = replace(decision.env, setups=decision.env.latest)


# Commands.


def _carry_out(decision: Decision, command: Command) -> None:
    state = decision.met = decision.unit.state
    env = decision.env
    match command:
        case EffectDone():
            if command.step in own_steps(state, env.owner, env.dead_owner):
                decision.add(inbox.held_if_overtaken(state, command.step, command.changes, env))
        case EffectFailed():
            if command.step in own_steps(state, env.owner, env.dead_owner):
                fail_step(decision, command.step, command.error)
        case Send(address, message):
            ask, private = commands.checked_message(state, address, message, env)
            if private:
                _hold(decision, ask.key, private)
            decision.add(commands.send(state, address, message, ask, env))
        case ToExisting(address, request, private):
            commands.check_exists(state, address, env)
            if isinstance(request, Answer):
                state = state.around(request.call_id)
            elif isinstance(request, NewSignal):
                state = workflows.around_wait(state, request.name)
            if private:
                _hold(decision, state.turn.ask.key, commands.supplied(state, private, env))
                decision.env = replace(decision.env, blocked=())
                decision.add(commands.retry(state, env) if state.turn.is_suspended else [])
            decision.add(commands.serve(decision.unit.state, request, decision.env))
        case SessionCommand():
            decision.add(commands.change_session(state, command, env))
        case Store():
            decision.add(command.changes)
        case Open():
            decision.add([] if state.seq else command.first)
            _carry_out(decision, command.then)
        case Suspect():
            decision.add(commands.suspect(state, command, env))
        case Tick():
            pass
        case _:
            assert_never(command)


def _hold(decision: Decision, key: str, private: Private) -> None:
    decision.env = replace(decision.env, privates={**decision.env.privates, key: private})


def _autoban(client: str, policy: str, env: Env) -> Changes:
    reason = "A message was refused."
    new = banning(env.bans, client, policy, reason)
    # An adapter may have lifted the ban that the log holds, and must hear of this one.
    return [ev.Ban(client=client, policy=policy, reason=reason), AppendBans(tuple(new))]


# Steps.


def _take_step(decision: Decision, ended: Step | None) -> bool:
    """Add the changes of the first step that has some. If none has, name the effects instead."""
    if decision.unit.state.background:
        _attend_to_background(decision)
    if claim := _claim(decision.unit.state, decision.env):
        decision.add(claim)
    while fired := timers.fire_next(decision.unit.state, decision.env):
        decision.add(fired)
    state, env = decision.unit.state, decision.env
    wanted, blocked = own_steps(state, env.owner, env.dead_owner), dict(env.blocked)
    if (
        len(wanted) > 1
        and type(wanted[-2]) is steps.MergeMessage
        and inbox.held_reply(wanted[-1], env)
    ):
        wanted.pop()  # The reply waits for the verdict on the message that may replace it.
    of_turn = [each for each in wanted if state_for(each, state) is state] if blocked else ()
    if of_turn and all(step in blocked for step in of_turn):
        # The turn is suspended only once nothing else can go on, so no running call is cut off.
        why = blocked[of_turn[0]]
        decision.add(
            [ev.StopRequested(status="failed", error=why, code="values_lost", suspends=True)]
        )
        return True
    effects = {}
    for step in wanted:
        is_held = (blocked and step in blocked) or (env.closing and isinstance(step, _NEW_WORK))
        if is_held or (step in env.in_flight and step != ended):
            continue
        if isinstance(step, steps.StartTurn):
            if (debounced_until(state) or 0) > env.now:
                continue
            _use_latest_setups(decision)
        try:
            plan = plan_step(state, step, decision.env)
        except Exception as error:
            turn = state_for(step, state).turn
            if (turn.stop or not turn.is_open) and not _lone_call(state, step, env):
                raise  # Failing the turn would not help.
            decision.faults.append(error)
            fail_step(decision, step, error)
            return True
        if isinstance(plan, list):
            decision.add(plan)
            return True
        effects[step] = plan
    decision.effects, decision.wanted = effects, wanted
    return False


def _attend_to_background(decision: Decision) -> None:
    """Claim the background calls that have no live owner, and announce those that have ended."""
    for each in decision.unit.state.background:
        decision.add(_expired(decision.unit.state._replace(turn=each.turn), decision.env))
    for each in decision.unit.state.background:
        decision.add(background.claim(decision.unit.state, each, decision.env))
    for each in decision.unit.state.background:
        for change in background.announce(decision.unit.state, each, decision.env):
            held = decision.env.privates.get(each.turn.ask.key)
            if held and isinstance(change, ev.MessageReceived):  # It has the `deps` of the call.
                _hold(decision, change.ask.key, held._replace(output=None))
            decision.add([change])


def fail_step(decision: Decision, step: Step, error: Exception) -> None:
    why = str(error) if is_expected(error) else describe(error)
    state, env = decision.unit.state, decision.env
    if isinstance(step, steps.StopTool):  # Failing the turn would only plan this step again.
        call = Call.of(state, step.call_id, env.setups)
        decision.add(call.abandoned(why))
    elif lone := _lone_call(state, step, env):
        is_lost = isinstance(error, UnstoredValueLost)
        if is_lost and lone.is_in_workflow and not lone.open.started:
            decision.add(lone.waiting("approval", LACKS_DEPS, env.now))
        else:
            decision.add(lone.failed(why, "values_lost" if is_lost else code_of(error)))
    elif isinstance(error, UnstoredValueLost):
        if env.deps_lost(state) or env.secrets_lost(state):  # A caller may just have brought them.
            decision.env = replace(env, blocked=(*env.blocked, (step, why)))
    else:
        decision.add(failure(why, code_of(error)))


def _lone_call(state: SessionState, step: Step, env: Env) -> Call | None:
    """The step's call, if that has no turn to fail with."""
    if not isinstance(step, steps.AdmitCall | steps.RunTool):
        return None
    return call if (call := Call.of(state, step.call_id, env.setups)).fails_alone else None


def is_expected(error: Exception) -> bool:
    """Whether the error's own words say enough. Any other is a bug, and deserves a traceback."""
    return isinstance(error, SwarmlogError | ProviderError | UnstoredValueLost)


# Take-over and deadlines.


def _claim(state: SessionState, env: Env) -> Changes:
    """Become the owner of a turn that has work and nobody to do it, and end overdue waits.

    A closing runtime also claims a turn whose wait has ended, since no sweep finds an unowned one.
    """
    turn = state.turn
    if turn.status == "running" and turn.owner == env.dead_owner and not env.closing:
        given_up = failure(STALLED, "stalled") if has_stalled(turn) else []
        return [*resume_turn("crash", env), *given_up]
    if turn.is_suspended and state.next_message and any(each.is_workflow for each in turn.calls):
        # Only an open turn can run an undo, or wait for one.
        return [*resume_turn("failure", env), ev.StopRequested(status="cancelled")]
    expired = _expired(state, env)
    if turn.status == "waiting" and (expired or next_steps(state) or takeover.is_due(state, env)):
        return [*resume_turn("wait", env), *expired]
    return expired


def _expired(state: SessionState, env: Env) -> Changes:
    if not (state.turn.calls and state.turn.is_open):
        return []
    changes = workflows.ended_waits(state, env)
    for call in state.turn.calls:
        wait = None if call.waiting and call.waiting.kind in ("signal", "sleep") else call.waiting
        if wait and call.needs_answer and wait.deadline and wait.deadline <= env.now:
            ending = _UNAPPROVED if wait.kind == "approval" else _UNANSWERED
            changes += result(call, *ending, env.settings(state), expired=True)
    return changes
