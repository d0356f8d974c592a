"""Reports on a session's state and requests, from its stream and its blobs alone."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from swarmlog.events import types as ev
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.log import Log
from swarmlog.history.usage import usage_by_model
from swarmlog.projections.history import history
from swarmlog.projections.loading import request_at
from swarmlog.projections.reply import pending_calls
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
        "session": session,
        "swarm": state.swarm,
        "client": state.client,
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
            for each in turn.calls
        ],
        "pending": [each.model_dump() for each in pending_calls(session, turn)],
        "queued": [each.text for each in state.queue],
        "requests": len(_requests(events)),
        "usage": {model: used.model_dump() for model, used in usage_by_model(events).items()},
    }


def iso_time(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="microseconds")


def event_json(event: ev.Event) -> dict[str, Any]:
    return event.model_dump() | {"time": iso_time(event.time)}
