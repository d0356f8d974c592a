"""A tool call, from the model's wish to its result."""

from collections.abc import Callable
from functools import reduce

from swarmlog.events import types as ev
from swarmlog.events.values import UnknownCall
from swarmlog.projections.folds.models import marked_invalid
from swarmlog.projections.state import OpenCall, SessionState, Turn, on_session, on_turn

_MOST_UNKNOWN = 20
"""How many unknown calls of one tool are told apart. Past that, every call of the tool waits."""


@on_turn
def _called(turn: Turn, event: ev.ToolCall) -> Turn:
    said = turn.said if event.step else (*turn.said, event)
    return turn._replace(said=said, calls=(*turn.calls, OpenCall(event)), answered=False)


def _with_call(turn: Turn, call_id: str, change: Callable[[OpenCall], OpenCall]) -> Turn:
    calls = [change(each) if each.call.call_id == call_id else each for each in turn.calls]
    return turn._replace(calls=tuple(calls))


@on_turn
def _waiting(turn: Turn, event: ev.CallWaiting) -> Turn:
    return _with_call(turn, event.call_id, lambda c: c._replace(waiting=event, approved=False))


@on_turn
def _approved(turn: Turn, event: ev.CallApproved) -> Turn:
    return _with_call(
        turn, event.call_id, lambda c: c._replace(approved=True, approved_by=event.by)
    )


@on_turn
def _started(turn: Turn, event: ev.ToolStarted) -> Turn:
    return _with_call(
        turn, event.call_id, lambda c: c._replace(started=event, attempts=c.attempts + 1)
    )


@on_session
def _repeat_approved(state: SessionState, event: ev.CallApproved) -> SessionState:
    call = state.turn.call(event.call_id)
    return _settled(state, call.waiting.repeats) if call and call.waiting else state


@on_session
def _reconciled(state: SessionState, event: ev.CallReconciled) -> SessionState:
    """The model made the other open calls before it could learn of the effect, so they wait too."""
    if not event.took_effect:
        return _settled(state, (event.call_id,))
    found = {"took_effect": True}
    unknown = (
        e.model_copy(update=found) if e.call_id == event.call_id else e for e in state.unknown
    )
    return state._replace(unknown=tuple(unknown))


@on_session
def _child_ended(state: SessionState, event: ev.ChildEnded) -> SessionState:
    return reduce(_with_unknown, event.unknown, state)


@on_session
def _ended(state: SessionState, event: ev.ToolResult) -> SessionState:
    if event.outcome != "ok" and (ended := state.turn.call(event.call_id)):
        if event.outcome == "unknown" and not ended.call.question:
            runner = ended.started.runner if ended.started else None
            state = _with_unknown(state, ended.call.as_unknown(runner))
        elif event.outcome == "denied" and ended.waiting and not event.expired:
            state = _denied(state, ended.waiting.repeats)
    state = state._replace(turn=_with_result(state.turn, event))
    if state.unknown and not state.turn.calls:
        return _settled(state, tuple(each.call_id for each in state.unknown if each.took_effect))
    return state


def _settled(state: SessionState, ids: tuple[str, ...]) -> SessionState:
    return state._replace(unknown=tuple(each for each in state.unknown if each.call_id not in ids))


def _denied(state: SessionState, ids: tuple[str, ...]) -> SessionState:
    """A denial counts from the next turn on, or the model could get past it by asking again."""
    denial = {"denied_in": state.turn.number}
    unknown = (e.model_copy(update=denial) if e.call_id in ids else e for e in state.unknown)
    return state._replace(unknown=tuple(unknown))


def _with_unknown(state: SessionState, call: UnknownCall) -> SessionState:
    unknown = [*state.unsettled, call]
    same_tool = [each for each in unknown if each.tool == call.tool]
    if len(same_tool) > _MOST_UNKNOWN:
        merged = same_tool[1].model_copy(update={"arguments": None, "denied_in": None})
        unknown = [merged, *(each for each in unknown if each not in same_tool[:2])]
    return state._replace(unknown=tuple(unknown))


def _with_result(turn: Turn, event: ev.ToolResult) -> Turn:
    calls = tuple([each for each in turn.calls if each.call.call_id != event.call_id])
    if event.step:
        return turn._replace(step_results=(*turn.step_results, event), calls=calls, stalls=0)
    turn = turn._replace(said=(*turn.said, event), calls=calls, stalls=0)
    return marked_invalid(turn) if event.invalid else turn


@on_turn
def _file_created(turn: Turn, event: ev.FileCreated) -> Turn:
    return turn._replace(files=(*turn.files, event.file))
