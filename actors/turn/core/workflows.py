"""What a workflow needs of the core: its undos, its halts, and the signals that end its waits.

Undoing follows from the recorded calls alone, so it runs none of the workflow's own code.
"""

import hashlib

from swarmlog.actors.requests import NewSignal
from swarmlog.actors.turn.core.call import Call
from swarmlog.actors.turn.core.changes import Changes, result
from swarmlog.actors.turn.core.env import Env
from swarmlog.events import types as ev
from swarmlog.events.errors import InvalidRequest, Overloaded, safe_to_store
from swarmlog.events.values import Outcome
from swarmlog.projections.state import OpenCall, SessionState

_AT_DEADLINE: dict[str, tuple[Outcome, str]] = {
    "sleep": ("ok", "The time has passed."),
    "signal": ("error", "No signal came in time."),
}
_HALTED = (
    "Nothing has been run or undone because of it. The workflow goes on when its earlier code is "
    "back, or at a retry. To give it up and undo it, deny this call."
)


def id_of(step: str) -> str:
    """A step's name starts with the id of its workflow's call, so it is unique in the store."""
    return hashlib.sha256(step.encode("utf-8", "surrogatepass")).hexdigest()[:24]


def undo_next(call: Call) -> Changes:
    """The call of the next undo or, with none left, the workflow's result."""
    progress = call.open.progress
    if not progress.undoable:
        text = "\n".join([progress.error or "The workflow was cancelled.", *progress.notes])
        outcome: Outcome = "error" if progress.error else "cancelled"
        return call.result("unknown" if progress.in_doubt else outcome, text)
    done, is_unknown = progress.undoable[-1]
    assert done.undo
    step, tool = f"{call.id}/undo {done.call_id}", call.agent.tool(done.undo)
    undo = ev.ToolCall(
        call_id=id_of(step),
        tool=done.undo,
        arguments=done.arguments,
        agent=done.agent,
        step=step,
        parent=call.id,
        undoes=done.call_id,
    )
    if not is_unknown:
        return [undo]
    reason = (
        f"The call of '{done.tool}' may or may not have taken effect, and its workflow is being "
        f"undone. If it did, approve, and '{done.undo}' runs. If it did not, deny."
    )
    waiting = ev.CallWaiting(
        call_id=undo.call_id,
        kind="approval",
        reason=reason,
        signature=tool.fingerprint if tool else "",
        repeats=(done.call_id,),
    )
    return [undo, waiting]


def halt(call: Call, cause: str) -> Changes:
    """Make the call wait for other code. It waits in a call of its own, and so keeps its state."""
    asked, step = call.open.call, f"{call.id}/halt {call.state.seq}"
    question = ev.ToolCall(
        call_id=id_of(step),
        tool=asked.tool,
        arguments={},
        agent=asked.agent,
        step=step,
        parent=call.id,
        question=True,
    )
    waiting = ev.CallWaiting(
        call_id=question.call_id,
        kind="code",
        reason=safe_to_store(f"{cause} {_HALTED}"),
        signature=call.setups.code_fingerprint,
    )
    return [question, waiting]


def for_missing_tool(call: Call) -> Changes:
    """An error in place of the step would have the workflow undone because of a deploy."""
    name = call.open.call.tool
    if call.open.progress.error:
        return call.result("denied", f"There is no tool '{name}', and its call was given up.")
    return halt(call, f"Today's code has no tool '{name}'. If it is renamed, give former_names.")


def lift_halts(state: SessionState, env: Env) -> Changes:
    calls = state.open_calls[0 if state.turn.is_open else len(state.turn.calls) :]
    halts = [each for each in calls if each.waiting and each.waiting.kind == "code"]
    return [change for each in halts for change in _lifted(state, each, env)]


def _lifted(state: SessionState, call: OpenCall, env: Env) -> Changes:
    return result(call, "ok", "The workflow is tried again.", env.settings(state))


def receive(state: SessionState, signal: NewSignal, env: Env) -> Changes:
    settings = env.settings(state)
    if state.parent:
        raise InvalidRequest(f"Session '{env.session}' serves a call. Signal '{state.parent}'.")
    if len(signal.content.encode("utf-8", "surrogatepass")) > settings.max_result_bytes:
        raise InvalidRequest(
            f"The signal's value is over {settings.max_result_bytes:,} bytes (max_result_bytes)."
        )
    is_awaited = any(_awaits(each, signal.name) for each in state.open_calls)
    if len(state.signals) >= settings.max_queued and not is_awaited:
        raise Overloaded(
            f"Session '{env.session}' keeps {len(state.signals)} signals that no workflow has "
            "waited for (max_queued)."
        )
    return [ev.SignalReceived(**signal._asdict())]


def around_wait(state: SessionState, name: str) -> SessionState:
    """The state as the workflow that waits for this signal sees it."""
    waits = (each.call.call_id for each in state.open_calls if _awaits(each, name))
    return state.around(next(waits, ""))


def _awaits(call: OpenCall, name: str) -> bool:
    return bool(call.waiting and call.waiting.kind == "signal" and call.call.tool == name)


def ended_waits(state: SessionState, env: Env) -> Changes:
    """End the turn's waits that have their signal, their time, or other code than halted them."""
    changes: Changes = []
    turn, signals = state.turn, [*state.signals]
    for call in turn.calls:
        if not (wait := call.waiting) or (turn.stop and not turn.is_undoing(call)):
            continue
        if wait.kind == "code" and wait.signature != env.latest.code_fingerprint:
            changes += _lifted(state, call, env)
        elif signal := next((each for each in signals if _awaits(call, each.name)), None):
            signals.remove(signal)
            beside = turn.calls[0].call.call_id if turn.is_background else None
            changes.append(ev.SignalTaken(call_id=wait.call_id, signal=signal.seq, beside=beside))
            settings = env.settings(state)
            changes += result(call, "ok", signal.content, settings, is_text=signal.is_text)
        elif wait.kind in _AT_DEADLINE and wait.deadline and wait.deadline <= env.now:
            changes += result(call, *_AT_DEADLINE[wait.kind], env.settings(state), expired=True)
    return changes
