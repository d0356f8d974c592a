"""One event in full: its fields, the state that it leaves, and the model request that it made."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from difflib import unified_diff
from typing import Any

from swarmlog.events import types as ev
from swarmlog.events.codec import event_json, unpack
from swarmlog.events.log import CHILD, Log, child_of, session_stream
from swarmlog.events.values import Attachment
from swarmlog.inspector import tokens
from swarmlog.inspector.outline import cut, json_text, signature
from swarmlog.inspector.sessions import LoadedSession, NotFound
from swarmlog.projections.loading import in_full, request_at
from swarmlog.projections.request import ModelMessage, ModelRequest, render, within
from swarmlog.projections.state import OpenCall, Said, all_said

_ITEMS = 50
_MOST = 1_000_000  # characters of one value. A browser is slow to lay out more.

_TIMES = ("due", "deadline", "time")
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""The kinds of image that can hold no script."""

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
        if name not in ("seq", "type", "turn", "commit", *_TIMES)
        if value is not None and value != ()
        if value is not False or type(event).model_fields[name].is_required()
    }
    child = None
    if call := session.calls.get(fields.get("call_id", "")):
        shown = {"tool": call.tool, "arguments": call.arguments} | shown
        for id in filter(None, (call.parent, call.call_id)):  # A child's wait is its parent's too.
            if await log.heads([session_stream(child_of(session.id, id))]):
                child = CHILD + id
    seen = session.event(seq)
    return {
        "fields": _fields(shown),
        "times": [(name, at) for name in _TIMES if (at := vars(event).get(name)) is not None],
        "images": [each.name for each in _images(event)],
        "child": child,
        "seen": len(seen.content) if type(seen) is ev.ToolResult and seen.whole else None,
    }


def _images(event: ev.Event) -> list[Attachment]:
    files = (event.file,) if type(event) is ev.FileCreated else vars(event).get("files", ())
    return [each for each in files if each.media_type in _IMAGES]


async def image_at(log: Log, session: LoadedSession, seq: int, place: int) -> tuple[bytes, str]:
    """One of the event's images, and its media type."""
    if not 0 <= place < len(images := _images(session.event(seq))):
        raise NotFound(f"Event {seq} has no such image.")
    return unpack(await log.blob(images[place].data)), images[place].media_type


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
        "tokens": tokens.totals((e for e in session.spent() if e.seq <= seq), session.copied),
        "calls": [
            {"text": cut(signature(each.call.tool, each.call.arguments)), "at": each.call.seq}
            | {"progress": _progress(each) + ", in the background" * each.in_background}
            for each in state.open_calls
        ],
        "doubtful": [*dict.fromkeys(each.tool for each in state.unsettled)],
        "queued": [cut(each.text) for each in state.unread],
        "timers": [
            {"key": each.key, "due": each.due, "text": cut(each.text), "at": each.seq}
            for each in state.timers
        ],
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
    request = await request_at(log, session.events, asked)
    view |= {"at": asked.seq} | _contents(request)
    if type(asked) is ev.ModelRequested:  # A consultation stands outside the conversation.
        for compared in range(number - 1, 0, -1):
            if type(earlier := requests[compared - 1]) is ev.ModelRequested:
                before = await request_at(log, session.events, earlier)
                said = all_said(session.events[: asked.seq])
                had = dict(
                    zip(_origins(said, earlier), map(_message, before.messages), strict=True)
                )
                has = dict(zip(_origins(said, asked), view["messages"], strict=True))
                changes = [*_changes(request, before), *_changed_messages(has, had)]
                return view | {"compared": compared, "changes": changes}
    return view


def _origins(said: list[Said], asked: ev.ModelRequested) -> Iterator[tuple[str, int]]:
    """For each message of the request, the event that it was made from.

    Equal texts do not make one message, so the request is rendered with each text's `seq` for it.
    """

    def tagged(event: Said) -> Said:
        fields = vars(event)
        names = [n for n in ("text", "reason", "content", "tool") if n in fields]
        if type(event) is ev.ReplyRejected and not event.text.strip():  # It gives no message.
            names.remove("text")
        return event.model_copy(update={name: f"{event.seq} {name}" for name in names})

    events = [*map(tagged, within(said, asked.context))]
    seen = Counter[str]()
    for each in render(events, defaultdict(str), asked.model_copy(update={"cuts": ()})):
        origin = each.text or (each.calls[0].tool if each.calls else "")
        seen[origin] += 1
        yield origin, seen[origin]


def _changed_messages(has: dict[Any, Any], had: dict[Any, Any]) -> Iterator[dict[str, Any]]:
    """Mark the messages of `has` that are new or changed, and list what `had` held instead."""
    dropped = [each for origin, each in had.items() if origin not in has]
    changed = [each for origin, each in had.items() if has.get(origin, each) != each]
    for origin, each in has.items():
        each["changed"] = had.get(origin, each) != each
        each["new"] = origin not in had
    counts = {"new": len(has.keys() - had), "changed": len(changed), "no longer sent": len(dropped)}
    if text := ", ".join(f"{count} {how}" for how, count in counts.items() if count):
        yield {"what": "Messages", "text": text}
    for what, messages in (("No longer sent", dropped), ("Before the change", changed)):
        if messages:
            yield {"what": what, "messages": messages}


def _contents(request: ModelRequest) -> dict[str, Any]:
    return {
        "agent": request.agent,
        "model": request.model,
        "purpose": request.purpose,
        "system": request.system,
        "messages": [*map(_message, request.messages)],
        "tools": [
            {"name": each["name"], "description": each.get("description", "")}
            | {"schema": json_text(each.get("parameters"), 2)}
            for each in request.tools
        ],
        "options": json_text(request.options, 2) if request.options else None,
        "output": json_text(request.output, 2) if request.output else None,
        "changes": [],
        "json": json_text(request.as_json(), 2),
    }


def _message(message: ModelMessage) -> dict[str, Any]:
    return {
        "role": "notice" if message.notice else message.role,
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
