"""The fold that gives a session's state: `apply`, and below it the case for each event type."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, NamedTuple, assert_never, cast

from swarmlog.events import types as ev
from swarmlog.events.types.models import LAST_TEXT
from swarmlog.events.values import NO_USAGE, UnknownCall
from swarmlog.projections import background, workflows
from swarmlog.projections.branch import turns_dropped, window_restored
from swarmlog.projections.forged import FORGING, Forged, apply_forging
from swarmlog.projections.past import with_turn, with_turn_ended
from swarmlog.projections.scope_state import fold_scope_state
from swarmlog.projections.state import Forgotten, OpenCall, SessionState, StepResult, Turn, as_said

FEATURE_STATES = {FORGING: Forged}
"""The type of each entry of `SessionState.features`, by which a snapshot is read."""
_MOST_INTERRUPTED = 100
_MOST_UNKNOWN = 20
"""How many unknown calls of one tool are told apart. Past that, every call of the tool waits."""


def apply(state: SessionState, event: ev.Event) -> SessionState:
    if state.background:
        return background.apply_beside(state, event, _apply)
    return _apply(state, event)


def _apply(state: SessionState, event: ev.Event) -> SessionState:
    try:
        on_turn, on_session = _CASES[type(event)]
    except KeyError:
        on_turn, on_session = _CASES[type(event)] = _case(cast(ev.AnyEvent, event))
    turn = on_turn(state.turn, event) if on_turn else state.turn
    state = state._replace(seq=event.seq, turn=turn, last_commit=event.commit)
    return on_session(state, event) if on_session else state


def fold(state: SessionState, events: Iterable[ev.Event]) -> SessionState:
    for event in events:
        state = apply(state, event)
    return state


class _Handlers(NamedTuple):
    """What an event changes: first the turn, and then the session as a whole."""

    turn: Callable[[Turn, Any], Turn] | None = None
    session: Callable[[SessionState, Any], SessionState] | None = None


_CASES: dict[type[ev.Event], tuple[Any, Any]] = {}
"""What `_case` gave for each type, since a long `match` takes more time than most cases do."""


def _case(event: ev.AnyEvent) -> _Handlers:
    """The result is cached by type, so no pattern here may look at an event's fields."""
    match event:
        case ev.SessionCreated():
            return _Handlers(session=_session_created)
        case ev.MessageQueued():
            return _Handlers(session=_message_queued)
        case ev.MessageReceived():
            return _Handlers(session=_message_received)
        case ev.TimerSet():
            return _Handlers(session=_timer_set)
        case ev.TimerCancelled() | ev.TimerFired():
            return _Handlers(session=_timer_ended)
        case ev.TurnStarted():
            return _Handlers(session=_turn_started)
        case ev.InputPassed():
            return _Handlers(turn=_input_passed)
        case ev.InterruptedChecked():
            return _Handlers(session=_interrupted_checked)
        case ev.Refused():
            return _Handlers(turn=_refused, session=_left_inbox)
        case ev.Message():
            return _Handlers(turn=_message, session=_left_inbox)
        case ev.TurnWaiting():
            return _Handlers(turn=_turn_waiting, session=_queue_released)
        case ev.TurnResumed():
            return _Handlers(turn=_turn_resumed, session=_retried)
        case ev.TurnSuspected():
            return _Handlers(turn=_turn_suspected)
        case ev.StopRequested():
            return _Handlers(turn=_stop_requested)
        case ev.TurnEnded():
            return _Handlers(turn=_turn_ended)
        case ev.SetupChanged():
            return _Handlers(session=_setup_changed)
        case ev.ModelRequested():
            return _Handlers(turn=_model_requested)
        case ev.RequestTooLong():
            return _Handlers(turn=_request_too_long)
        case ev.ModelReplied():
            return _Handlers(turn=_model_replied, session=_reply_counted)
        case ev.ReplyDropped():
            return _Handlers(session=_spent)
        case ev.ReplyRejected():
            return _Handlers(turn=_reply_rejected)
        case ev.ReplyInterrupted():
            return _Handlers(turn=_reply_interrupted)
        case ev.Rescued():
            return _Handlers(turn=_rescued)
        case ev.HistoryFlushed():
            return _Handlers(session=_history_flushed)
        case ev.Summarized():
            return _Handlers(session=_summarized)
        case ev.TurnsDropped():
            return _Handlers(session=turns_dropped)
        case ev.WindowRestored():
            return _Handlers(session=window_restored)
        case ev.ToolCall():
            return _Handlers(turn=_tool_called)
        case ev.CallWaiting():
            return _Handlers(turn=_call_waiting)
        case ev.CallApproved():
            return _Handlers(turn=_call_approved, session=_repeat_approved)
        case ev.CallBackgrounded():
            return _Handlers(session=background.backgrounded)
        case ev.CallResumed():
            return _Handlers(turn=background.resumed)
        case ev.ToolStarted():
            return _Handlers(turn=_tool_started, session=apply_forging)
        case ev.ToolResult():
            return _Handlers(session=_tool_result)
        case ev.WorkflowRaised():
            return _Handlers(turn=workflows.raised)
        case ev.SignalReceived():
            return _Handlers(session=workflows.signal_received)
        case ev.SignalTaken():
            return _Handlers(session=workflows.signal_taken)
        case ev.CallReconciled():
            return _Handlers(session=_call_reconciled)
        case ev.FileCreated():
            return _Handlers(turn=_file_created)
        case ev.ChildEnded():
            return _Handlers(session=_child_ended)
        case ev.ModelConsulted():
            return _Handlers(session=_model_consulted)
        case ev.Briefed():
            return _Handlers(turn=_briefed)
        case ev.Noted() | ev.NodeEntered():
            return _Handlers(turn=_step_recorded)
        case ev.AgentChanged():
            return _Handlers(turn=_turn_handed_over, session=_agent_changed)
        case ev.StackChanged():
            return _Handlers(session=_stack_changed)
        case ev.Forked() | ev.ForkInherited():
            return _Handlers(session=_forked)
        case ev.StateChanged() | ev.ItemsUpserted() | ev.ItemsRemoved():
            return _Handlers(session=_scope_state_changed)
        case (
            ev.ToolForged()
            | ev.ToolReviewed()
            | ev.ToolRemoved()
            | ev.ToolsInherited()
            | ev.TraitChanged()
            | ev.SkillSwitched()
            | ev.SelfEvaluated()
            | ev.SelfAdjusted()
        ):
            return _Handlers(session=apply_forging)
        case ev.Custom():
            return _Handlers()  # Only the app's own projections read it.
        case ev.CommandAccepted() | ev.Rated():
            return _Handlers()  # The log's index of keys is all that it changes.
        case ev.Ban() | ev.Unban() | ev.Erased() | ev.ToolPromoted():
            return _Handlers()  # These are stored in other streams.
        case _:
            assert_never(event)


# Turns and messages


def _session_created(state: SessionState, event: ev.SessionCreated) -> SessionState:
    state = state._replace(swarm=event.swarm, client=event.client, parent=event.parent)
    state = state._replace(tenant=event.tenant).with_qualified_ids()
    return state._replace(agent=event.agent or "", default_agent=event.agent or "", door=event.door)


def _message_queued(state: SessionState, event: ev.MessageQueued) -> SessionState:
    return state._replace(queue=(*state.queue, event))


def _message_received(state: SessionState, event: ev.MessageReceived) -> SessionState:
    return state._replace(inbox=(*state.inbox, event))


def _left_inbox(
    state: SessionState, event: ev.TurnStarted | ev.Message | ev.Refused
) -> SessionState:
    if not event.received:
        return state
    return state._replace(inbox=tuple(each for each in state.inbox if each.seq != event.received))


def _timer_set(state: SessionState, event: ev.TimerSet) -> SessionState:
    timers = [*_timer_ended(state, event).timers, event]
    return state._replace(timers=tuple(sorted(timers, key=lambda each: each.due)))


def _timer_ended(
    state: SessionState, event: ev.TimerSet | ev.TimerCancelled | ev.TimerFired
) -> SessionState:
    return state._replace(timers=tuple(each for each in state.timers if each.key != event.key))


def _turn_started(state: SessionState, event: ev.TurnStarted) -> SessionState:
    state = _left_inbox(state, event)
    if not state.door:
        # Format 1 records no door, but its HTTP server gave every message the surface `web`.
        is_from_web = event.ask is not None and event.ask.surface == "web"
        state = state._replace(door="client" if is_from_web else "code")
    ask, queue = (event.ask, state.queue) if event.ask else (state.queue[0].ask, state.queue[1:])
    last = state.turn
    began = event.seq, event.time, event.agent
    turn = Turn(event.turn, ask, event.agent, event.owner, unchecked=event.unchecked, began=began)
    if ask.replaces or ask.held_tools:
        turn = turn._replace(must_drop=bool(ask.replaces), held_tools=ask.held_tools)
    if event.unchecked:
        interrupted = _interrupted(last) if event.ask is None else ()
        follows_refusal = ev.Refused in map(type, last.said)
        turn = turn._replace(interrupted=interrupted, follows_refusal=follows_refusal)
    return with_turn_ended(state, event.seq, ask.replaces == last.number)._replace(
        turn=turn, queue=queue
    )


def _interrupted(turn: Turn) -> tuple[ev.Message, ...]:
    """The messages whose check was cancelled while another message was waiting."""
    if not (turn.unchecked and turn.status == "cancelled"):
        return ()
    own = [each for each in turn.said[:1] if type(each) is ev.Message and each.role == "user"]
    return (*turn.interrupted, *own)[-_MOST_INTERRUPTED:]


def _interrupted_checked(state: SessionState, event: ev.InterruptedChecked) -> SessionState:
    turn, past, seq = state.turn, state.past, event.message
    if event.policy is None and (said := [each for each in turn.interrupted if each.seq == seq]):
        past = with_turn(past, said, ((seq, seq),), answered=False)
    rest = tuple(each for each in turn.interrupted if each.seq > seq)
    follows_refusal = turn.follows_refusal or event.policy is not None
    turn = turn._replace(interrupted=rest, follows_refusal=follows_refusal, stalls=0)
    return state._replace(past=past, turn=turn)


def _queue_released(state: SessionState, event: ev.TurnWaiting) -> SessionState:
    # Callers of queued messages get `waiting` and leave, so whoever ends the wait runs those turns.
    return state._replace(
        queue=tuple(each.model_copy(update={"owner": None}) for each in state.queue),
        inbox=tuple(each.model_copy(update={"owner": None}) for each in state.inbox),
    )


def _turn_waiting(turn: Turn, event: ev.TurnWaiting) -> Turn:
    return turn._replace(status="waiting", owner=None, stalls=0)


def _turn_resumed(turn: Turn, event: ev.TurnResumed) -> Turn:
    # An unanswered request is dropped, so that it is made again from today's code.
    turn = turn._replace(status="running", owner=event.owner, request=None)
    if event.after != "failure":
        return turn.resumed_after_crash() if event.after == "crash" else turn
    turn = turn._replace(model_calls=0, invalid=0, stalls=0, rescued_after=None, too_long=None)
    began = event.seq, event.time, turn.agent
    return turn._replace(stop=None, error=None, text="", answered=False, began=began)


def _retried(state: SessionState, event: ev.TurnResumed) -> SessionState:
    """A retried turn goes to the active agent, which code may have changed since the failure."""
    if event.after != "failure":
        return state
    # The processes that stored notices for a suspended turn have not stayed to watch it.
    inbox = tuple(each.model_copy(update={"owner": None}) for each in state.inbox)
    state = state._replace(inbox=inbox)
    if not state.agent:
        return state
    return state._replace(turn=state.turn._replace(agent=state.agent))


def _turn_suspected(turn: Turn, event: ev.TurnSuspected) -> Turn:
    return turn._replace(is_marked=event.suspected)


def _stop_requested(turn: Turn, event: ev.StopRequested) -> Turn:
    return turn._replace(stop=turn.stop or event)


def _turn_ended(turn: Turn, event: ev.TurnEnded) -> Turn:
    return turn._replace(
        status=event.status, error=event.error, request=None, output_of=event.output_of
    )


def _message(turn: Turn, event: ev.Message) -> Turn:
    if event.received:  # A reply that was asked for without this message is of no use.
        turn = turn._replace(request=None, merged=turn.merged + 1, stalls=0)
    elif event.by:
        turn = turn._replace(merged=turn.merged + 1)
    if event.role != "assistant" or event.by or not turn.is_open:
        return turn._replace(said=(*turn.said, as_said(event)))
    was_refused = bool(turn.said) and type(turn.said[-1]) is ev.Refused
    said = turn.said if was_refused else (*turn.said, event)
    return turn._replace(said=said, text=event.text, answered=True)


def _input_passed(turn: Turn, event: ev.InputPassed) -> Turn:
    return turn._replace(unchecked=False, stalls=0)


def _refused(turn: Turn, event: ev.Refused) -> Turn:
    if event.received:
        return turn._replace(stalls=0)
    if event.file:
        return turn._replace(refused_file=turn.refused_file or event)
    if event.cause == "output":
        return turn
    # The model must still learn what an operator has said, and how its own call has ended.
    is_outcome = background.is_outcome(turn.ask)
    kept = (each for each in turn.said if type(each) is ev.Message and (each.by or is_outcome))
    return turn._replace(said=(*kept, event), unchecked=False)


# Model calls


def _setup_changed(state: SessionState, event: ev.SetupChanged) -> SessionState:
    return state._replace(setup=event)


def _model_requested(turn: Turn, event: ev.ModelRequested) -> Turn:
    return turn._replace(request=event, text="")


def _request_too_long(turn: Turn, event: ev.RequestTooLong) -> Turn:
    return turn._replace(request=None, too_long=event, stalls=0)


def _reply_counted(state: SessionState, event: ev.ModelReplied) -> SessionState:
    # Only a reply shows that the messages were the cause, and not the instructions or the tools.
    if refusal := state.turn.too_long:
        kind = refusal.model, refusal.media
        others = (each for each in state.too_long if (each.model, each.media) != kind)
        state = state._replace(too_long=(refusal, *others))
    return state._replace(replies=state.replies + 1, tokens=state.tokens + event.usage.total)


def _spent(state: SessionState, event: ev.ReplyDropped | ev.ChildEnded) -> SessionState:
    turn = state.turn._replace(usage=state.turn.usage + event.usage)
    return state._replace(turn=turn, tokens=state.tokens + event.usage.total)


def _model_replied(turn: Turn, event: ev.ModelReplied) -> Turn:
    return turn._replace(
        said=(*turn.said, event) if event.native else turn.said,
        request=None,
        truncated=event.stop == "length",
        usage=event.usage if turn.usage is NO_USAGE else turn.usage + event.usage,
        model_calls=turn.model_calls + 1,
        invalid=turn.invalid if turn.last_invalid else 0,
        last_invalid=False,
        stalls=0,
    )


def _marked_invalid(turn: Turn) -> Turn:
    return turn._replace(invalid=turn.invalid + (not turn.last_invalid), last_invalid=True)


def _reply_rejected(turn: Turn, event: ev.ReplyRejected) -> Turn:
    return _marked_invalid(turn._replace(said=(*turn.said, event)))


def _rescued(turn: Turn, event: ev.Rescued) -> Turn:
    if event.strategy == LAST_TEXT:
        texts = [each.text for each in turn.said if type(each) is ev.Message and not each.by]
        return turn._replace(text=texts[-1], answered=True)
    flushed_at = event.seq + 1 if event.strategy == "flush" else turn.flushed_at
    return turn._replace(rescued_after=turn.model_calls, flushed_at=flushed_at)


def _reply_interrupted(turn: Turn, event: ev.ReplyInterrupted) -> Turn:
    return turn._replace(said=(*turn.said, event))


def _history_flushed(state: SessionState, event: ev.HistoryFlushed) -> SessionState:
    turn = state.turn
    if event.seq == turn.flushed_at:
        return state
    through = turn.said[0].seq - 1 if turn.is_open and turn.said else event.seq
    return state._replace(forgotten=Forgotten(flushed=through), too_long=())


def _summarized(state: SessionState, event: ev.Summarized) -> SessionState:
    if event.through <= state.forgotten.flushed:  # A flush has overtaken the summary.
        return state
    return state._replace(forgotten=state.forgotten._replace(summary=event))


# Tool calls


def _tool_called(turn: Turn, event: ev.ToolCall) -> Turn:
    if event.undoes:
        turn = workflows.undo_called(turn, event)
    said = turn.said if event.step else (*turn.said, event)
    return turn._replace(said=said, calls=(*turn.calls, OpenCall(event)), answered=False)


def _with_call(turn: Turn, call_id: str, change: Callable[[OpenCall], OpenCall]) -> Turn:
    calls = [change(each) if each.call.call_id == call_id else each for each in turn.calls]
    return turn._replace(calls=tuple(calls))


def _call_waiting(turn: Turn, event: ev.CallWaiting) -> Turn:
    return _with_call(turn, event.call_id, lambda c: c._replace(waiting=event, approved=False))


def _call_approved(turn: Turn, event: ev.CallApproved) -> Turn:
    def approved(call: OpenCall) -> OpenCall:
        if event.arguments is not None:
            corrected = call.call.model_copy(update={"arguments": event.arguments})
            call = call._replace(call=corrected, asked=call.asked or call.call)
        return call._replace(approved=True, approved_by=event.by)

    return _with_call(turn, event.call_id, approved)


def _tool_started(turn: Turn, event: ev.ToolStarted) -> Turn:
    return _with_call(
        turn, event.call_id, lambda c: c._replace(started=event, attempts=c.attempts + 1)
    )


def _repeat_approved(state: SessionState, event: ev.CallApproved) -> SessionState:
    call = state.turn.call(event.call_id)
    return _settled(state, call.waiting.repeats) if call and call.waiting else state


def _call_reconciled(state: SessionState, event: ev.CallReconciled) -> SessionState:
    """A call that took effect still holds up the open calls: the model made them unaware of it."""
    if not event.took_effect:
        return _settled(state, (event.call_id,))
    return _with_marked(state, (event.call_id,), took_effect=True)


def _child_ended(state: SessionState, event: ev.ChildEnded) -> SessionState:
    return reduce(_with_unknown, event.unknown, _spent(state, event))


def _tool_result(state: SessionState, event: ev.ToolResult) -> SessionState:
    if event.outcome != "ok" and (ended := state.turn.call(event.call_id)):
        if event.outcome == "unknown" and not ended.call.question:
            runner = ended.started.runner if ended.started else None
            state = _with_unknown(state, ended.call.as_unknown(runner, ended.asked))
        elif event.outcome == "denied" and ended.waiting and not event.expired:
            # A denial counts from the next turn on, or the model could get past it by asking again.
            state = _with_marked(state, ended.waiting.repeats, denied_in=state.turn.number)
    state = apply_forging(state._replace(turn=_with_result(state.turn, event)), event)
    if state.unknown and not (state.turn.calls or state.turn.is_background):
        return _settled(state, tuple(each.call_id for each in state.unknown if each.took_effect))
    return state


def _settled(state: SessionState, ids: tuple[str, ...]) -> SessionState:
    return state._replace(unknown=tuple(each for each in state.unknown if each.call_id not in ids))


def _with_marked(state: SessionState, ids: tuple[str, ...], **fields: Any) -> SessionState:
    unknown = (e.model_copy(update=fields) if e.call_id in ids else e for e in state.unknown)
    return state._replace(unknown=tuple(unknown))


def _with_unknown(state: SessionState, call: UnknownCall) -> SessionState:
    unknown = [*state.unsettled, call]
    same_tool = [each for each in unknown if each.tool == call.tool]
    if len(same_tool) > _MOST_UNKNOWN:
        merged = same_tool[1].model_copy(update={"arguments": None, "denied_in": None})
        unknown = [merged, *(each for each in unknown if each not in same_tool[:2])]
    return state._replace(unknown=tuple(unknown))


def _with_result(turn: Turn, event: ev.ToolResult) -> Turn:
    if event.client_tools:
        turn = turn._replace(ask=turn.ask.model_copy(update={"client_tools": event.client_tools}))
    if event.step:
        turn = workflows.step_ended(turn, event)
    calls = tuple([each for each in turn.calls if each.call.call_id != event.call_id])
    if event.step:
        return turn._replace(step_results=(*turn.step_results, event), calls=calls, stalls=0)
    turn = turn._replace(said=(*turn.said, event), calls=calls, stalls=0)
    return _marked_invalid(turn) if event.invalid else turn


def _file_created(turn: Turn, event: ev.FileCreated) -> Turn:
    return turn._replace(files=(*turn.files, event.file))


# Workflows


def _step_recorded(turn: Turn, event: StepResult) -> Turn:
    if not event.step:
        return turn
    # Each resume notes the overrides again, so that note is no progress.
    stalls = turn.stalls if event.step == ev.OVERRIDES else 0
    return turn._replace(step_results=(*turn.step_results, event), stalls=stalls)


def _briefed(turn: Turn, event: ev.Briefed) -> Turn:
    return _step_recorded(turn._replace(said=(*turn.said, event)), event)


def _model_consulted(state: SessionState, event: ev.ModelConsulted) -> SessionState:
    state = state._replace(tokens=state.tokens + event.usage.total)
    if not event.step:  # The call was made after the turn's end.
        return state
    turn = _step_recorded(state.turn._replace(usage=state.turn.usage + event.usage), event)
    return state._replace(turn=turn, replies=state.replies + 1)


# Agents, forks and state


def _turn_handed_over(turn: Turn, event: ev.AgentChanged) -> Turn:
    # The turn keeps its agent while a model is writing, or an operator or workflow has a call open.
    is_led = any(each.call.step and not each.call.parent for each in turn.calls)
    if not turn.is_open or turn.request or is_led:
        return turn
    route = (*turn.route, event.agent) if event.by == "forward" else turn.route
    return turn._replace(agent=event.agent, route=route)


def _agent_changed(state: SessionState, event: ev.AgentChanged) -> SessionState:
    return state._replace(agent=event.agent)


def _stack_changed(state: SessionState, event: ev.StackChanged) -> SessionState:
    return state._replace(stack=tuple(event.stack))


def _forked(state: SessionState, event: ev.Forked | ev.ForkInherited) -> SessionState:
    return state._replace(in_fork=True, copied_tokens=state.tokens, inbox=(), timers=(), signals=())


def _scope_state_changed(state: SessionState, event: ev.Change) -> SessionState:
    return state._replace(scope_state=fold_scope_state(state.scope_state, [event]))
