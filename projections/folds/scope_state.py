"""State and storage of the session's own scope."""

from swarmlog.events import types as ev
from swarmlog.projections.scope_state import fold_kept
from swarmlog.projections.state import SessionState, on_session


@on_session
def _changed(
    state: SessionState, event: ev.StateChanged | ev.ItemsUpserted | ev.ItemsRemoved
) -> SessionState:
    return state._replace(kept=fold_kept(state.kept, [event]))
