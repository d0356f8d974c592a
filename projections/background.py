"""Folding the calls that go on beside a session's turns.

Each keeps a copy of the turn that made it. Its events are folded into that copy by the cases that
serve any turn, so a workflow's inner calls, steps and waits need no cases of their own.
"""

from collections.abc import Callable

from swarmlog.events import types as ev
from swarmlog.events.log import CHILD
from swarmlog.events.values import TurnOptions
from swarmlog.projections.state import BackgroundCall, SessionState, Turn, as_said

Apply = Callable[[SessionState, ev.Event], SessionState]
_OUTCOME = "outcome-"


def outcome_key(result: ev.ToolResult) -> str:
    """The key of the notice of a result. No client can guess it, and so take it first."""
    return f"{_OUTCOME}{result.call_id}-{result.commit}"


def is_outcome(ask: TurnOptions) -> bool:
    return ask.notice and ask.key.startswith(_OUTCOME)


def background_of(state: SessionState, event: ev.Event) -> BackgroundCall | None:
    """The background call that an event belongs to, if it belongs to one that is open."""
    fields = vars(event)
    if type(event) is ev.ToolCall:
        call_id = event.parent
    elif type(event) is ev.ChildEnded:
        call_id = event.session.removeprefix(CHILD)
    else:
        call_id = fields.get("call_id") or (fields.get("step") or "").partition("/")[0]
    return state.background_call(call_id) if call_id else None


def backgrounded(state: SessionState, event: ev.CallBackgrounded) -> SessionState:
    turn, ids = state.turn, {event.call_id}
    for each in turn.calls:  # A call comes after the one whose workflow made it.
        if each.call.parent in ids:
            ids.add(each.call.call_id)
    top, *inner = (each for each in turn.calls if each.call.call_id in ids)
    own = Turn(
        *(turn.number, turn.ask, top.call.agent, turn.owner),
        said=turn.said[:1],
        calls=(top._replace(in_background=True), *inner),
        step_results=tuple(e for e in turn.step_results if (e.step or "").split("/")[0] in ids),
        is_background=True,
        began=turn.began,
    )
    rest = tuple(each for each in turn.calls if each.call.call_id not in ids)
    return state._replace(
        turn=turn._replace(calls=rest, said=(*turn.said, as_said(event)), stalls=0),
        background=(*state.background, BackgroundCall(top.asked or top.call, _released(own))),
    )


def resumed(turn: Turn, event: ev.CallResumed) -> Turn:
    turn = turn._replace(owner=event.owner)
    return turn.resumed_after_crash() if event.after == "crash" else turn


def apply_beside(state: SessionState, event: ev.Event, apply: Apply) -> SessionState:
    """Apply an event to a session that has background calls."""
    if not (old := background_of(state, event)):
        return _with_ended_followed(apply(state, event), event)
    after = apply(state._replace(turn=old.turn), event)
    changed = tuple(each.call_id for each in after.unknown if each not in state.unknown)
    if type(event) is ev.ToolResult and (ended := old.turn.call(event.call_id)) and ended.waiting:
        changed += ended.waiting.repeats  # The model may answer a denial by asking again.
    new = old._replace(turn=_released(after.turn), unknown=(*old.unknown, *changed))
    if type(event) is ev.ToolResult and event.background:
        new = new._replace(result=event)
    kept = None if new.result and new.result.withdrawn else new
    return _held_in_this_turn(_with(after._replace(turn=state.turn), old, kept), changed)


def _released(turn: Turn) -> Turn:
    """A call that can only wait holds no process."""
    return turn if turn.ready_calls else turn._replace(owner=None, stalls=0)


def _with(state: SessionState, old: BackgroundCall, new: BackgroundCall | None) -> SessionState:
    calls = (new if each is old else each for each in state.background)
    return state._replace(background=tuple(filter(None, calls)))


def _with_ended_followed(state: SessionState, event: ev.Event) -> SessionState:
    """A call that has ended is kept until a request shows the model its outcome."""
    for each in state.background:
        if not each.result:
            continue
        if type(event) is ev.MessageReceived and event.ask.key == outcome_key(each.result):
            state = _with(state, each, each._replace(is_announced=True))
        elif type(event) is ev.FileCreated and event.call_id == each.call.call_id:
            rest = each.turn._replace(files=each.turn.files[1:])
            state = _with(state, each, each._replace(turn=rest))
        elif type(event) is ev.TurnStarted:
            state = _held_in_this_turn(state, each.unknown)
        elif type(event) is ev.Forked or (
            type(event) is ev.ModelRequested and has_been_told(state, each)
        ):
            state = _with(state, each, None)
    return state


def has_been_told(state: SessionState, call: BackgroundCall) -> bool:
    """Whether a turn has taken in the notice of the call's outcome."""
    if not (call.result and call.is_announced):
        return False
    return all(each.ask.key != outcome_key(call.result) for each in state.inbox)


def _held_in_this_turn(state: SessionState, ids: tuple[str, ...]) -> SessionState:
    """The turn in which the model learns of an outcome is the one in which it would try again."""
    number = state.turn.number
    unknown = (
        each.model_copy(update={"turn": number, "denied_in": each.denied_in and number})
        if each.call_id in ids
        else each
        for each in state.unknown
    )
    return state._replace(unknown=tuple(unknown)) if ids else state
