"""One event in full, and the state that it leaves."""

from typing import Any

from swarmlog.events import types as ev
from swarmlog.events.log import CHILD, Log, session_stream
from swarmlog.history.reports import event_json
from swarmlog.inspector.outline import cut, json_text, signature
from swarmlog.inspector.sessions import LoadedSession
from swarmlog.projections.loading import in_full
from swarmlog.projections.state import OpenCall

_ITEMS = 50
_MOST = 1_000_000  # characters of one value. A browser is slow to lay out more.


def _fields(fields: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        (name, cut(value if isinstance(value, str) else json_text(value, 2), _MOST))
        for name, value in fields.items()
    ]


async def event_at(log: Log, session: LoadedSession, seq: int) -> dict[str, Any]:
    event = await in_full(log, session.event(seq))
    fields = event_json(event)
    shown = {
        name: value
        for name, value in fields.items()
        if name not in ("seq", "type", "turn", "commit") and value is not None and value != ()
    }
    child = None
    if call := session.calls.get(fields.get("call_id", "")):
        shown = {"tool": call.tool, "arguments": call.arguments} | shown
        if await log.heads([session_stream(CHILD + call.call_id)]):
            child = CHILD + call.call_id
    shown["time"] = shown.pop("time")
    seen = session.event(seq)
    return {
        "fields": _fields(shown),
        "child": child,
        "seen": len(seen.content) if type(seen) is ev.ToolResult and seen.whole else None,
    }


def _progress(call: OpenCall) -> str:
    if call.waiting and call.needs_answer:
        return f"waiting ({call.waiting.kind})"
    return "started" if call.started else "approved" if call.approved else "not started"


def state_at(session: LoadedSession, seq: int) -> dict[str, Any]:
    state = session.state(session.event(seq).seq)
    turn = state.turn
    storages = {name: items.values() for name, items in state.scope_state.storages.items()}
    return {
        "turn": turn.number,
        "status": state.summary().status,
        "error": turn.error,
        "agent": state.answering or turn.agent,
        "stack": state.stack,
        "tokens": state.tokens,
        "calls": [
            {"text": cut(signature(each.call.tool, each.call.arguments)), "at": each.call.seq}
            | {"progress": _progress(each)}
            for each in turn.calls
        ],
        "doubtful": [*dict.fromkeys(each.tool for each in state.unsettled)],
        "queued": [cut(each.text) for each in state.queue],
        "summary": state.forgotten.summary and state.forgotten.summary.text,
        "states": _fields({name: each.value for name, each in state.scope_state.states.items()}),
        "storages": [
            {"name": name, "size": len(items), "shown": min(len(items), _ITEMS)}
            | {"text": cut(json_text([each.fields for each in items[-_ITEMS:]], 2), _MOST)}
            for name, items in storages.items()
        ],
    }
