"""How turns start, wait, resume and end, and what is said in them."""

from itertools import pairwise

from swarmlog.events import types as ev
from swarmlog.projections.state import Said, SessionState, Turn, on_session, on_turn
from swarmlog.projections.window import without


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
    past, said, forgotten = state.past, state.turn.said, state.forgotten
    if state.turn.unchecked and said and _is_users(said[0]):  # No policy has passed it.
        said = (ev.Refused(seq=said[0].seq, policy=None, cause="input"), *said[1:])
    if state.turn.rescued_after is not None:
        said = _less_invalid_calls(said)
    if said and not (_was_refused(said) and past and _was_refused(past[-1])):
        past = (*past, said) if state.turn.number else _as_turns(said)
    if start := _first_needed(past, state.horizon):
        forgotten = forgotten._replace(dropped=past[start - 1][-1].seq)
    turn = Turn(event.turn, ask, event.agent, event.owner, unchecked=event.unchecked)
    return state._replace(past=past[start:], turn=turn, queue=queue, forgotten=forgotten)


def _less_invalid_calls(said: tuple[Said, ...]) -> tuple[Said, ...]:
    """A model that needed a rescue would take its own mistakes as examples."""
    invalid = {each.seq for each in said if type(each) is ev.ToolResult and each.invalid}
    kept = {each.seq for each in without(list(said), invalid)}
    return tuple(
        each if each.seq in kept else ev.Refused(seq=each.seq, policy=None, cause="output")
        for each in said
    )


def _is_users(event: Said) -> bool:
    return type(event) is ev.Message and event.role == "user"


def _as_turns(said: tuple[Said, ...]) -> tuple[tuple[Said, ...], ...]:
    """What came before the first turn, from a history adapter, can be cut where turns can."""
    starts = [place for place, event in enumerate(said) if not place or _is_users(event)]
    return tuple(said[start:end] for start, end in pairwise([*starts, len(said)]))


def _was_refused(said: tuple[Said, ...]) -> bool:
    return len(said) == 1 and type(said[0]) is ev.Refused


def _first_needed(past: tuple[tuple[Said, ...], ...], horizon: int) -> int:
    """From there, the turns hold `horizon` messages of text, which no default filter hides."""
    for start in range(len(past) - 1, 0, -1):
        horizon -= [type(event) for event in past[start]].count(ev.Message)
        if horizon <= 0:
            return start
    return 0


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
    turn = turn._replace(model_calls=0, invalid=0, stalls=0, rescued_after=None)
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
    return turn if event.cause == "output" else turn._replace(said=(event,), unchecked=False)
