"""How turns start, wait, resume and end, and what is said in them."""

from swarmlog.events import types as ev
from swarmlog.projections.past import with_turn, with_turn_ended
from swarmlog.projections.state import Said, SessionState, Turn, on_session, on_turn

_MOST_INTERRUPTED = 100


@on_session
def _created(state: SessionState, event: ev.SessionCreated) -> SessionState:
    state = state._replace(swarm=event.swarm, client=event.client, parent=event.parent)
    return state._replace(agent=event.agent or "", default_agent=event.agent or "", door=event.door)


@on_session
def _door_inferred(state: SessionState, event: ev.TurnStarted) -> SessionState:
    """Format 1 records no door, but its HTTP server gave every message the surface `web`."""
    if state.door:
        return state
    is_from_web = event.ask is not None and event.ask.surface == "web"
    return state._replace(door="client" if is_from_web else "code")


@on_session
def _queued(state: SessionState, event: ev.MessageQueued) -> SessionState:
    return state._replace(queue=(*state.queue, event))


@on_session
def _started(state: SessionState, event: ev.TurnStarted) -> SessionState:
    ask, queue = (event.ask, state.queue) if event.ask else (state.queue[0].ask, state.queue[1:])
    last = state.turn
    turn = Turn(event.turn, ask, event.agent, event.owner, unchecked=event.unchecked)
    if event.unchecked:
        interrupted = _interrupted(last) if event.ask is None else ()
        follows_refusal = bool(last.said) and type(last.said[0]) is ev.Refused
        turn = turn._replace(interrupted=interrupted, follows_refusal=follows_refusal)
    return with_turn_ended(state, event.seq)._replace(turn=turn, queue=queue)


def _interrupted(turn: Turn) -> tuple[ev.Message, ...]:
    """The messages whose check was cancelled while another message was waiting."""
    if not (turn.unchecked and turn.status == "cancelled"):
        return ()
    own = [each for each in turn.said[:1] if type(each) is ev.Message and each.role == "user"]
    return (*turn.interrupted, *own)[-_MOST_INTERRUPTED:]


@on_session
def _interrupted_checked(state: SessionState, event: ev.InterruptedChecked) -> SessionState:
    turn, past, seq = state.turn, state.past, event.message
    if event.policy is None and (said := [each for each in turn.interrupted if each.seq == seq]):
        past = with_turn(past, said, ((seq, seq),), answered=False)
    rest = tuple(each for each in turn.interrupted if each.seq > seq)
    follows_refusal = turn.follows_refusal or event.policy is not None
    turn = turn._replace(interrupted=rest, follows_refusal=follows_refusal, stalls=0)
    return state._replace(past=past, turn=turn)


def _was_refused(said: tuple[Said, ...]) -> bool:
    return len(said) == 1 and type(said[0]) is ev.Refused


@on_session
def _queue_released(state: SessionState, event: ev.TurnWaiting) -> SessionState:
    # Their callers are told `waiting` and go away, so whoever ends the wait runs them.
    return state._replace(
        queue=tuple(each.model_copy(update={"owner": None}) for each in state.queue)
    )


@on_turn
def _waiting(turn: Turn, event: ev.TurnWaiting) -> Turn:
    return turn._replace(status="waiting", owner=None, stalls=0)


@on_turn
def _resumed(turn: Turn, event: ev.TurnResumed) -> Turn:
    # An unanswered request is dropped, so that it is made again from today's code.
    turn = turn._replace(status="running", owner=event.owner, request=None)
    if event.after != "failure":
        return turn._replace(stalls=turn.stalls + (event.after == "crash"))
    turn = turn._replace(model_calls=0, invalid=0, stalls=0, rescued_after=None, too_long=None)
    return turn._replace(stop=None, error=None, text="", answered=False)


@on_session
def _retried(state: SessionState, event: ev.TurnResumed) -> SessionState:
    """Code may have moved the session since its turn failed."""
    if event.after != "failure" or not state.agent:
        return state
    return state._replace(turn=state.turn._replace(agent=state.agent))


@on_turn
def _stop_requested(turn: Turn, event: ev.StopRequested) -> Turn:
    return turn._replace(stop=turn.stop or event)


@on_turn
def _ended(turn: Turn, event: ev.TurnEnded) -> Turn:
    return turn._replace(status=event.status, error=event.error, request=None)


@on_turn
def _message(turn: Turn, event: ev.Message) -> Turn:
    if event.role != "assistant" or not turn.is_open:
        return turn._replace(said=(*turn.said, event))
    said = turn.said if _was_refused(turn.said) else (*turn.said, event)
    return turn._replace(said=said, text=event.text, answered=True)


@on_turn
def _passed(turn: Turn, event: ev.InputPassed) -> Turn:
    return turn._replace(unchecked=False, stalls=0)


@on_turn
def _refused(turn: Turn, event: ev.Refused) -> Turn:
    if event.file:
        return turn._replace(refused_file=turn.refused_file or event)
    return turn if event.cause == "output" else turn._replace(said=(event,), unchecked=False)
