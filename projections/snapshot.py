"""Waking a session without folding its whole stream."""

from swarmlog.events.log import Log, Snapshot, read_pages
from swarmlog.projections.sealing import seal, unseal
from swarmlog.projections.session import fold
from swarmlog.projections.state import UNLIMITED, Horizon, SessionState

_NO_PAST = Horizon(0, 0)


def to_snapshot(state: SessionState) -> Snapshot:
    return seal(SessionState, state, state.seq)


def from_snapshot(
    snapshot: Snapshot | None, messages: int, tokens: int = UNLIMITED
) -> SessionState:
    """The snapshot's state, or the empty one if it is damaged, outdated or too short-sighted."""
    state = unseal(SessionState, snapshot) if snapshot else None
    if state and state.serves(Horizon(messages, tokens)):
        return state
    return SessionState(messages, tokens)


async def load_state(
    log: Log, stream: str, horizon: Horizon = _NO_PAST, incarnation: int | None = None
) -> SessionState:
    state = from_snapshot(await log.snapshot(stream), *horizon)
    async for page in read_pages(log, stream, state.seq, incarnation):
        state = fold(state, page)
    return state
