"""Setting, cancelling and firing a session's timers."""

from swarmlog.actors.turn.core.changes import Changes
from swarmlog.actors.turn.core.env import Env
from swarmlog.actors.turn.core.inbox import notice
from swarmlog.events import types as ev
from swarmlog.projections.state import SessionState


def cancelled_by_message(state: SessionState) -> Changes:
    return [ev.TimerCancelled(key=each.key) for each in state.timers if each.cancel_on_message]


def fire_next(state: SessionState, env: Env) -> Changes:
    """Of two processes that fire a timer, one meets a conflict, and then finds it gone."""
    if not state.timers or env.closing or (timer := state.timers[0]).due > env.now:
        return []
    key = f"timer-{timer.seq}-{timer.commit}"
    return [ev.TimerFired(key=timer.key), *notice(state, timer.text, key, env)]
