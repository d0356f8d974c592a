"""What a session needs next. Pure, so that live, resumed and replayed turns agree."""

from collections.abc import Sequence
from dataclasses import dataclass

from swarmlog.events.values import Ending, FailureCode
from swarmlog.projections.state import OpenCall, SessionState, Turn

# An effect runs under its step, is cancelled when that step is no longer next, and has its changes
# stored only if it still is. A step may take several effects, one after the other.


@dataclass(frozen=True, slots=True)
class StartTurn:
    turn: int


@dataclass(frozen=True, slots=True)
class CheckInput:
    turn: int


@dataclass(frozen=True, slots=True)
class PrepareRequest:
    """Prepare a model request, or let whoever else leads the turn take its next step."""

    turn: int
    agent: str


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
    | PrepareRequest
    | CallModel
    | AdmitCall
    | RunTool
    | StopTool
    | Wait
    | EndTurn
)


def next_steps(state: SessionState) -> list[Step]:
    """Several only where tool calls go side by side, and none when the session is at rest."""
    turn = state.turn
    if not turn.is_open:
        # A suspended turn keeps its open calls until another turn is to start.
        return (_stops(turn) or [StartTurn(turn.number + 1)]) if state.queue else []
    if turn.stop:
        stops = [] if turn.stop.suspends else _stops(turn)
        return stops or [EndTurn(turn.stop.status, turn.stop.error, turn.stop.code)]
    if turn.calls:
        steps = [_call_step(each) for each in _unblocked(turn.calls) if not each.needs_answer]
        return steps or ([Wait()] if turn.status == "running" else [])
    if turn.answered:
        return [EndTurn("done")]
    if turn.request:
        return [CallModel(turn.request.seq)]
    return [CheckInput(turn.number) if turn.unchecked else PrepareRequest(turn.number, turn.agent)]


def own_steps(state: SessionState, owner: str, dead_owner: str | None) -> list[Step]:
    """The next steps, if it is for this process to take them."""
    if state.turn.is_open:
        is_own = state.turn.owner == owner
    else:
        is_own = bool(state.queue) and state.queue[0].owner in (owner, None, dead_owner)
    return next_steps(state) if is_own else []


def _stops(turn: Turn) -> list[Step]:
    return [StopTool(each.call.call_id) for each in _unblocked(turn.calls)]


def _unblocked(calls: tuple[OpenCall, ...]) -> Sequence[OpenCall]:
    """A workflow waits for the call that it has made, and a hand-off for all the others."""
    if len(calls) < 2:
        return calls
    parents = {each.call.parent for each in calls}
    return [each for each in calls if each.call.call_id not in parents and not each.call.handoff]


def _call_step(call: OpenCall) -> Step:
    if call.started:
        return RunTool(call.call.call_id, call.attempts)
    return AdmitCall(call.call.call_id, call.approved)
