"""Setting, cancelling and firing a session's timers."""

from collections.abc import Sequence

from swarmlog.actors.turn.core.changes import Changes
from swarmlog.actors.turn.core.env import Env
from swarmlog.actors.turn.core.inbox import notice
from swarmlog.definitions.settings import Settings
from swarmlog.events import types as ev
from swarmlog.events.errors import InvalidRequest
from swarmlog.projections.state import SessionState


def cancelled_by_message(state: SessionState) -> Changes:
    return [ev.TimerCancelled(key=each.key) for each in state.timers if each.cancel_on_message]


def fire_next(state: SessionState, env: Env) -> Changes:
    """Of two processes that fire a timer, one meets a conflict, and then finds it gone."""
    if not state.timers or env.closing or (timer := state.timers[0]).due > env.now:
        return []
    key = f"timer-{timer.seq}-{timer.commit}"
    return [ev.TimerFired(key=timer.key), *notice(state, timer.text, key, env)]


def check_room(state: SessionState, events: Sequence[ev.Event], settings: Settings) -> None:
    """Refuse the timers among these events if they are too many or too long."""
    keys = {each.key for each in state.timers}
    for event in events:
        if type(event) is ev.TimerCancelled:
            keys.discard(event.key)
        elif type(event) is ev.TimerSet:
            settings.bounds("max_message_bytes").check(event.text, "A timer's text")
            if event.key not in keys and len(keys) >= settings.max_timers:
                raise InvalidRequest(
                    f"The session has {len(keys):,} timers (max_timers). Cancel one first."
                )
            keys.add(event.key)
