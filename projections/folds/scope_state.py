"""State and storage of the session's own scope."""

from swarmlog.events import types as ev
from swarmlog.projections.scope_state import fold_scope_state
from swarmlog.projections.state import SessionState, on_session


@on_session
def _changed(
    state: SessionState, event: ev.StateChanged | ev.ItemsUpserted | ev.ItemsRemoved
) -> SessionState:
    return state._replace(scope_state=fold_scope_state(state.scope_state, [event]))
