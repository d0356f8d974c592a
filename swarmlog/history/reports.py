"""Reports on a session's state and requests, from its stream and its blobs alone.

A child's model calls are in its own stream, and are counted there.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from swarmlog.events import types as ev
from swarmlog.events.codec import iso_time
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.log import Log
from swarmlog.events.values import NO_USAGE, Usage
from swarmlog.projections.history import history
from swarmlog.projections.loading import request_at
from swarmlog.projections.reply import all_pending
from swarmlog.projections.request import ModelRequest
from swarmlog.projections.session import fold
from swarmlog.projections.state import SessionState


async def recorded_request(log: Log, events: Sequence[ev.Event], number: int) -> ModelRequest:
    """The session's Nth model request, from 1."""
    requests = _requests(events)
    if not 1 <= number <= len(requests):
        raise InvalidRequest(f"There is no request {number}: the session has {len(requests)}.")
    return await request_at(log, events, requests[number - 1])


def _requests(events: Sequence[ev.Event]) -> list[ev.ModelRequested | ev.ModelConsulted]:
    return [each for each in events if isinstance(each, ev.ModelRequested | ev.ModelConsulted)]


def state_report(session: str, events: Sequence[ev.Event]) -> dict[str, Any]:
    """The state after these events, as plain data."""
    state = fold(SessionState(horizon=0), events)
    turn = state.turn
    return {
        "session": str(session),
        "tenant": state.tenant,
        "swarm": state.swarm,
        "client": str(state.client),
        "seq": state.seq,
        "turn": turn.number,
        "status": state.summary().status,
        "error": turn.error,
        "agent": state.answering or turn.agent,
        "stack": list(state.stack),
        "state": {name: each.value for name, each in state.scope_state.states.items()},
        "storage": {
            name: [item.fields for item in items.values()]
            for name, items in state.scope_state.storages.items()
        },
        "history": [each.model_dump(include={"role", "text", "agent"}) for each in history(events)],
        "open_calls": [
            each.call.model_dump(include={"call_id", "tool", "arguments"})
            | {"started": each.started is not None}
            for each in state.open_calls
        ],
        "pending": [each.model_dump() for each in all_pending(session, state)],
        "queued": [each.text for each in state.unread],
        "timers": [
            {"key": each.key, "text": each.text, "due": iso_time(each.due)} for each in state.timers
        ],
        "requests": len(_requests(events)),
        "usage": {model: used.model_dump() for model, used in usage_by_model(events).items()},
    }


def usage_by_model(events: Iterable[ev.Event]) -> dict[str, Usage]:
    totals: dict[str, Usage] = {}
    for event in events:
        if isinstance(event, ev.ModelReplied | ev.ModelConsulted | ev.ReplyDropped):
            totals[event.model] = totals.get(event.model, NO_USAGE) + event.usage
    return totals
