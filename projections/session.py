"""The fold that gives a session's state. Its cases are in `folds`, a module for each subject."""

from collections.abc import Iterable

from swarmlog.events.types import Event
from swarmlog.projections import folds  # noqa: F401  (fills the tables)
from swarmlog.projections.state import SESSION_FOLDS, TURN_FOLDS, SessionState


def apply(state: SessionState, event: Event) -> SessionState:
    turn = state.turn
    for change in TURN_FOLDS.get(type(event), ()):
        turn = change(turn, event)
    state = state._replace(seq=event.seq, turn=turn, last_commit=event.commit)
    for change in SESSION_FOLDS.get(type(event), ()):
        state = change(state, event)
    return state


def fold(state: SessionState, events: Iterable[Event]) -> SessionState:
    for event in events:
        state = apply(state, event)
    return state
