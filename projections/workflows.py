"""Folding what a workflow would have to undo, and the signals that are kept for one."""

from operator import attrgetter

from swarmlog.events import types as ev
from swarmlog.projections.state import OpenCall, Progress, SessionState, Turn, Undoable

_MOST_NOTES = 20
_NOTE_CHARS = 300


def signal_received(state: SessionState, event: ev.SignalReceived) -> SessionState:
    return state._replace(signals=(*state.signals, event))


def signal_taken(state: SessionState, event: ev.SignalTaken) -> SessionState:
    return state._replace(signals=tuple(e for e in state.signals if e.seq != event.signal))


def raised(turn: Turn, event: ev.WorkflowRaised) -> Turn:
    call = turn.call(event.call_id)
    assert call
    return _with(turn, call, call.progress._replace(error=event.error))._replace(stalls=0)


def undo_called(turn: Turn, event: ev.ToolCall) -> Turn:
    """An undo leaves the list with its call, which starts at most once like any other."""
    owner = turn.call(event.parent or "")
    assert owner
    return _with(turn, owner, owner.progress._replace(undoable=owner.progress.undoable[:-1]))


def step_ended(turn: Turn, event: ev.ToolResult) -> Turn:
    ended = turn.call(event.call_id)
    if not (ended and (owner := turn.call(ended.call.parent or ""))):
        return turn
    progress = _after(owner.progress, ended, event)
    return turn if progress is owner.progress else _with(turn, owner, progress)


def _after(progress: Progress, ended: OpenCall, event: ev.ToolResult) -> Progress:
    call, wait, outcome = ended.call, ended.waiting, event.outcome
    if call.question:
        is_given_up = wait and wait.kind == "code" and outcome == "denied"
        return (
            progress._replace(error="A person gave the workflow up.") if is_given_up else progress
        )
    if call.undo and outcome in ("ok", "unknown"):
        undoable = [*progress.undoable, Undoable(call, outcome == "unknown")]
        if len(undoable) > 1 and undoable[-2].call.seq > call.seq:  # They ran side by side.
            undoable.sort(key=attrgetter("call.seq"))
        return progress._replace(undoable=tuple(undoable))
    if call.undoes and outcome == "denied" and wait and call.undoes in wait.repeats:
        note = f"A person says that the call which '{call.tool}' would undo did not take effect."
    elif call.undoes and outcome != "ok":
        note = f"The undo '{call.tool}' ended as {outcome}: {event.content[:_NOTE_CHARS]}"
    elif call.undoes:
        note = f"The undo '{call.tool}' has run."
    elif outcome == "unknown":
        note = f"The call of '{call.tool}' may or may not have taken effect, and has no undo."
    else:
        return progress
    notes = tuple(dict.fromkeys([*progress.notes, note]))
    if len(notes) > _MOST_NOTES:
        notes = (*notes[:_MOST_NOTES], "The session's log has the rest.")
    return progress._replace(notes=notes, in_doubt=progress.in_doubt or outcome == "unknown")


def _with(turn: Turn, call: OpenCall, progress: Progress) -> Turn:
    calls = (call._replace(progress=progress) if each is call else each for each in turn.calls)
    return turn._replace(calls=tuple(calls))
