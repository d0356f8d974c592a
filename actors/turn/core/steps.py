"""What a session needs next. Pure, so that live, resumed and replayed turns agree."""

import re
from dataclasses import dataclass

from swarmlog.events.types import Noted
from swarmlog.events.values import Ending, FailureCode, TurnOptions
from swarmlog.projections.state import OpenCall, SessionState, Turn

_LED = re.compile(r"\d+/[^/]+/(operator|[^/]+/lead)/")
_MOST_MERGED = 100
"""A turn takes in no more messages than this, so that it ends. The rest go to the next turn."""

# An effect runs under its step, is cancelled when that step is no longer next, and has its changes
# stored only if it still is. A step may take several effects, one after the other.


@dataclass(frozen=True, slots=True)
class StartTurn:
    turn: int


@dataclass(frozen=True, slots=True)
class CheckInput:
    turn: int


@dataclass(frozen=True, slots=True)
class MergeMessage:
    """Check the first of the inbox, and add it to the running turn."""

    received: int


@dataclass(frozen=True, slots=True)
class DropTurns:
    turn: int


@dataclass(frozen=True, slots=True)
class PrepareRequest:
    """Prepare a model request, or let whoever else leads the turn take its next step."""

    turn: int
    agent: str
    merged: int
    """A request that is being prepared when a message joins must be prepared afresh."""
    pending: tuple[tuple[str, bool], ...] = ()
    """So must one whose list of background calls is outdated: each id, and whether it waits."""


@dataclass(frozen=True, slots=True)
class CallModel:
    request: int


@dataclass(frozen=True, slots=True)
class AdmitCall:
    """Decide whether a call starts, waits or is turned down."""

    call_id: str
    approved: bool


@dataclass(frozen=True, slots=True)
class RunTool:
    call_id: str
    attempt: int


@dataclass(frozen=True, slots=True)
class StopTool:
    call_id: str


@dataclass(frozen=True, slots=True)
class UndoWorkflow:
    """Call the next undo of a workflow that has failed or is stopped, or else end it."""

    call_id: str


@dataclass(frozen=True, slots=True)
class Wait:
    pass


@dataclass(frozen=True, slots=True)
class EndTurn:
    status: Ending
    error: str | None = None
    code: FailureCode | None = None


Step = (
    StartTurn
    | CheckInput
    | MergeMessage
    | DropTurns
    | PrepareRequest
    | CallModel
    | AdmitCall
    | RunTool
    | StopTool
    | UndoWorkflow
    | Wait
    | EndTurn
)


def next_steps(state: SessionState) -> list[Step]:
    """Several only where tool calls go side by side, and none when the session is at rest."""
    turn = state.turn
    if not turn.is_open:
        # A suspended turn keeps its open calls until another turn is to start.
        return (_stops(turn) or [StartTurn(turn.number + 1)]) if state.next_message else []
    if turn.stop and (turn.stop.suspends or not turn.calls):
        return [EndTurn(turn.stop.status, turn.stop.error, turn.stop.code)]
    if turn.calls:
        return call_steps(turn) or ([Wait()] if turn.status == "running" else [])
    if turn.answered:
        return [EndTurn("done")]
    if turn.unchecked:
        return [CheckInput(turn.number)]
    if turn.must_drop:
        return [DropTurns(turn.number)]
    merge: list[Step] = [MergeMessage(state.inbox[0].seq)] if can_merge(state) else []
    if turn.request:  # The call goes on during the check, since the message may be refused.
        return [*merge, CallModel(turn.request.seq)]
    return merge or [PrepareRequest(turn.number, turn.agent, turn.merged, _pending(state))]


def _pending(state: SessionState) -> tuple[tuple[str, bool], ...]:
    if not state.background:
        return ()
    calls = (each.turn.calls[0] for each in state.background if not each.result)
    return tuple((each.call.call_id, each.needs_answer) for each in calls)


def can_merge(state: SessionState) -> bool:
    """Whether a turn with no open calls can take in the first of the inbox."""
    if not state.inbox or (state.turn.request and all(each.ask.notice for each in state.inbox)):
        return False  # A notice is no reason to drop a reply.
    return may_join(state.turn, state.inbox[0].ask)


def may_join(turn: Turn, ask: TurnOptions) -> bool:
    """Whether the turn would read this message, if it were to ask its model again."""
    if not turn.is_open or turn.stop or turn.refused_file or turn.merged >= _MOST_MERGED:
        return False
    # A notice's turn lacks what a client brings, and its own `deps` are not the client's.
    lends_deps = turn.ask.has_deps and not ask.notice
    if turn.ask.notice and (lends_deps or ask.has_deps or ask.secrets or ask.output):
        return False
    # An operator or a graph that has begun to answer would never read the message.
    is_led = any(_LED.match(e.step or "") for e in turn.step_results if type(e) is not Noted)
    return not (turn.ask.errand or is_led)


def own_steps(state: SessionState, owner: str, dead_owner: str | None) -> list[Step]:
    """The next steps, if it is for this process to take them."""
    if state.turn.is_open:
        is_own = state.turn.owner == owner
    else:
        first = state.next_message
        is_own = first is not None and first.owner in (owner, None, dead_owner)
    own = next_steps(state) if is_own else []
    if not state.background:
        return own
    turns = (each.turn for each in state.background if each.turn.owner == owner)
    return [*(step for turn in turns for step in call_steps(turn)), *own]


def all_steps(state: SessionState) -> list[Step]:
    """The next steps of the background calls and of the turn, whoever is to take them."""
    beside = (step for each in state.background for step in call_steps(each.turn))
    return [*beside, *next_steps(state)]


def call_steps(turn: Turn) -> list[Step]:
    if turn.stop:
        return _stops(turn)
    return [_call_step(each) for each in turn.innermost_calls if not each.needs_answer]


def state_for(step: Step, state: SessionState) -> SessionState:
    """The state as the step sees it."""
    return state.around(getattr(step, "call_id", "")) if state.background else state


def _stops(turn: Turn) -> list[Step]:
    """An undo goes on as in any turn, and so may wait for a person."""
    steps: list[Step] = []
    for each in turn.innermost_calls:
        if not turn.is_undoing(each):
            steps.append((UndoWorkflow if each.is_workflow else StopTool)(each.call.call_id))
        elif not each.needs_answer:
            steps.append(_call_step(each))
    return steps


def _call_step(call: OpenCall) -> Step:
    if call.started:
        if call.progress.error and call.is_workflow:
            return UndoWorkflow(call.call.call_id)
        return RunTool(call.call.call_id, call.attempts)
    return AdmitCall(call.call.call_id, call.approved)
