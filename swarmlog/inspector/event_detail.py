"""One event in full: its fields, the state that it leaves, and the model request that it made."""

from bisect import bisect_right
from collections import Counter
from difflib import unified_diff
from typing import Any

from swarmlog.events import types as ev
from swarmlog.events.codec import event_json
from swarmlog.events.log import CHILD, Log, session_stream
from swarmlog.inspector.outline import cut, json_text, signature
from swarmlog.inspector.sessions import LoadedSession
from swarmlog.projections.loading import in_full, request_at
from swarmlog.projections.request import ModelMessage, ModelRequest
from swarmlog.projections.state import OpenCall

_ITEMS = 50
_MOST = 1_000_000  # characters of one value. A browser is slow to lay out more.

_DIFFED_LINES = 5000  # Comparing more can take minutes.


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
            for each in state.open_calls
        ],
        "doubtful": [*dict.fromkeys(each.tool for each in state.unsettled)],
        "queued": [cut(each.text) for each in state.unread],
        "summary": state.forgotten.summary and state.forgotten.summary.text,
        "states": _fields({name: each.value for name, each in state.scope_state.states.items()}),
        "storages": [
            {"name": name, "size": len(items), "shown": min(len(items), _ITEMS)}
            | {"text": cut(json_text([each.fields for each in items[-_ITEMS:]], 2), _MOST)}
            for name, items in storages.items()
        ],
    }


async def request_view(log: Log, session: LoadedSession, seq: int) -> dict[str, Any]:
    """The last model request up to that event. `number` is that of `agents replay --request`."""
    requests = session.requests
    number = bisect_right(requests, session.event(seq).seq, key=lambda each: each.seq)
    view: dict[str, Any] = {
        "number": number,
        "of": len(requests),
        "previous": requests[number - 2].seq if number > 1 else None,
        "next": requests[number].seq if number < len(requests) else None,
    }
    if not number:
        return view
    asked = requests[number - 1]
    request, before = await request_at(log, session.events, asked), None
    if type(asked) is ev.ModelRequested:  # A consultation stands outside the conversation.
        earlier = (n for n in range(number - 1, 0, -1) if type(requests[n - 1]) is type(asked))
        if compared := next(earlier, None):
            before = await request_at(log, session.events, requests[compared - 1])
            view["compared"] = compared
    return view | {"at": asked.seq} | _contents(request, before)


def _contents(request: ModelRequest, before: ModelRequest | None) -> dict[str, Any]:
    messages = [_message(each) for each in request.messages]
    changes: list[dict[str, Any]] = []
    if before:
        changes = _changes(request, before)
        old = [json_text(_message(each)) for each in before.messages]
        left = Counter(old)
        for message in messages:
            key = json_text(message)
            message["new"] = not left[key]
            left[key] -= not message["new"]
        counts = {"new": sum(each["new"] for each in messages), "no longer sent": left.total()}
        if text := ", ".join(f"{count} {how}" for how, count in counts.items() if count):
            changes.append({"what": "Messages", "text": text})
    return {
        "agent": request.agent,
        "model": request.model,
        "purpose": request.purpose,
        "system": request.system,
        "messages": messages,
        "tools": [
            {"name": each["name"], "description": each.get("description", "")}
            | {"schema": json_text(each.get("parameters"), 2)}
            for each in request.tools
        ],
        "options": json_text(request.options, 2) if request.options else None,
        "output": json_text(request.output, 2) if request.output else None,
        "changes": changes,
        "json": json_text(request.as_json(), 2),
    }


def _message(message: ModelMessage) -> dict[str, Any]:
    return {
        "role": message.role,
        "text": message.text,
        "calls": [(each.call_id, signature(each.tool, each.arguments)) for each in message.calls],
        "call": message.call_id,
        "outcome": message.outcome,
        "files": [f"{each.name} ({len(each.data):,} bytes)" for each in message.files],
        "native": message.native and json_text(message.native.parts, 2),
    }


def _changes(request: ModelRequest, before: ModelRequest) -> list[dict[str, Any]]:
    changes: list[dict[str, Any]] = [
        {"what": what, "text": f"{old} → {new}"}
        for what, old, new in (
            ("Agent", before.agent, request.agent),
            ("Model", before.model, request.model),
            ("Calls a reply", before.max_tool_calls, request.max_tool_calls),
        )
        if old != new
    ]
    had, has = ({tool["name"]: tool for tool in each.tools} for each in (before, request))
    moved = {"-": [n for n in had if n not in has], "+": [n for n in has if n not in had]}
    if lines := [sign + ", ".join(names) for sign, names in moved.items() if names]:
        changes.append({"what": "Tools", "diff": lines})
    texts = [
        ("Instructions", before.system, request.system),
        *((f"Tool {n}", json_text(had[n], 2), json_text(has[n], 2)) for n in has if n in had),
        ("Options", json_text(before.options, 2), json_text(request.options, 2)),
        ("Output", json_text(before.output, 2), json_text(request.output, 2)),
    ]
    return changes + [_diff(what, old, new) for what, old, new in texts if old != new]


def _diff(what: str, old: str, new: str) -> dict[str, Any]:
    had, has = old.split("\n"), new.split("\n")
    if max(len(had), len(has)) > _DIFFED_LINES:
        return {"what": what, "text": f"changed: {len(had):,} lines → {len(has):,}"}
    lines = list(unified_diff(had, has, n=1, lineterm=""))[3:]
    return {"what": what, "diff": [" …" if each.startswith("@@") else each for each in lines]}
