"""Where a fork leaves its source."""

from swarmlog.events import types as ev
from swarmlog.projections.state import SessionState, on_session


@on_session
def _forked(state: SessionState, event: ev.Forked | ev.ForkInherited) -> SessionState:
    return state._replace(in_fork=True, copied_tokens=state.tokens)
