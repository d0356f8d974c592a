"""The trail that routines leave in a turn."""

from swarmlog.events import types as ev
from swarmlog.projections.state import SessionState, Turn, on_session, on_turn


@on_turn
def _traced(turn: Turn, event: ev.ModelConsulted | ev.Noted | ev.NodeEntered | ev.Briefed) -> Turn:
    return turn._replace(step_results=(*turn.step_results, event), stalls=0) if event.step else turn


@on_turn
def _paid_for(turn: Turn, event: ev.ModelConsulted | ev.ChildEnded) -> Turn:
    if isinstance(event, ev.ModelConsulted) and not event.step:
        return turn
    return turn._replace(usage=turn.usage + event.usage)


@on_session
def _counted(state: SessionState, event: ev.ModelConsulted | ev.ChildEnded) -> SessionState:
    is_reply = isinstance(event, ev.ModelConsulted) and bool(event.step)
    return state._replace(replies=state.replies + is_reply, tokens=state.tokens + event.usage.total)
